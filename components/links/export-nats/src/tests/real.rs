//! Against a real nats-server.

use std::thread;
use std::time::Duration;

use bulkhead_ipc::Wake;
use bulkhead_ipc::admin::LinkState;
use bulkhead_link_secrets::Login;
use bulkhead_mqtt::Property;
use bulkhead_outbound::fake::SocketConnector;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_tests::{NatsServer, PATIENCE, ReservedPort};
use serde_json::{Value, json};

type Rig = super::Rig<SocketConnector>;

impl Rig {
    pub(super) fn to(server: &NatsServer, login: Login) -> Self {
        let ports = [server.address().port()];
        Self::start(super::link(), login, |wiring| SocketConnector::attach(wiring, &ports))
    }

    /// The export's time moves only while it pauses, so a busy machine causes no timeout.
    #[track_caller]
    fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let began = std::time::Instant::now();
        let mut idle_polls = 0;
        while !holds(self) {
            assert!(began.elapsed() < PATIENCE, "{:?}", self.report());
            if self.step() | self.connector.poll() {
                idle_polls = 0;
                continue;
            }
            thread::sleep(Duration::from_millis(1));
            idle_polls += 1;
            let attempts = &self.host.component().0.as_ref().unwrap().publisher.attempts;
            if let Some(due) = attempts.pause(self.now).filter(|_| idle_polls > 20) {
                self.now = due;
            } else if let Wake::At(due) = self.host.wake
                && idle_polls > 5000
            {
                self.now = due;
            }
        }
    }

    #[track_caller]
    pub(super) fn drain(&mut self) {
        self.until(|rig| rig.store.queue.is_empty());
    }

    fn push_numbers(&mut self, topics: &[&str], numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| self.push(topics[number % topics.len()], number.to_string()));
    }
}

fn stream(more: Value) -> Value {
    let mut config = json!({ "name": "S", "subjects": ["mqtt.>"] });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

fn server_with_stream(settings: &str, more: Value) -> NatsServer {
    let server = NatsServer::start(settings);
    server.create_stream(&stream(more));
    server
}

fn numbers(server: &NatsServer) -> Vec<usize> {
    let number = |payload: &[u8]| str::from_utf8(payload).unwrap().trim().parse().unwrap();
    server.stored("S").iter().map(|message| number(&message.payload)).collect()
}

#[test]
fn messages_wait_for_their_stream_and_arrive_once_through_cuts_and_restarts() {
    let server = NatsServer::start("");
    let mut rig = Rig::to(&server, Login::default());
    rig.push_numbers(&["a/b", "a/c", "a/b"], 0..600);
    rig.until(|rig| rig.report().failures >= 8);
    assert_eq!(rig.error(), "no stream takes the subject 'mqtt.a.b'");

    server.create_stream(&stream(json!({})));
    rig.store.loses_taken = true;
    rig.until(|rig| rig.report().sent_messages > 0);
    rig.connector.cut();
    rig.until(|rig| rig.report().sent_messages > 100);
    rig.host.restart(rig.part.clone());
    rig.store.poll();
    rig.store.loses_taken = false;
    rig.drain();
    assert_eq!(numbers(&server), Vec::from_iter(0..600));
    assert!(rig.host.counter("recognised_repeats") > 100 && rig.store.set_aside.is_empty());
    assert_eq!(rig.report().state, LinkState::Up);
}

#[test]
fn a_small_message_does_not_overtake_one_for_which_the_stream_is_too_full() {
    let server = server_with_stream("", json!({ "max_bytes": 8000, "discard": "new" }));
    let mut rig = Rig::to(&server, Login::default());
    rig.push_numbers(&["a", "b"], 0..10);
    rig.push("c", format!("{:7000}", 10));
    rig.push_numbers(&["a", "b"], 11..20);
    rig.until(|rig| rig.error().contains("maximum bytes exceeded"));
    assert_eq!(server.count("S"), 10);
    server.update_stream(&stream(json!({ "discard": "new" })));
    rig.drain();
    assert_eq!(numbers(&server), Vec::from_iter(0..20));
}

#[test]
fn a_message_that_is_too_large_is_set_aside_and_the_rest_go_on() {
    let server = server_with_stream("max_payload: 4096", json!({ "max_msg_size": 2000 }));
    let mut rig = Rig::to(&server, Login::default());
    for (numbers, bytes) in [(0..5, 5000), (5..10, 3000)] {
        rig.push_numbers(&["a"], numbers);
        rig.push("a", vec![b'x'; bytes]);
    }
    let mut properties = Vec::new();
    (0..3).for_each(|_| Property::User(("k", &"v".repeat(30_000))).append_to(&mut properties));
    rig.store.push(&Message { topic: "a", properties: &properties, ..Message::default() });
    rig.push_numbers(&["a"], 10..15);
    rig.drain();
    assert_eq!(numbers(&server), Vec::from_iter(0..15));
    let reasons = Vec::from_iter(rig.store.set_aside.iter().map(|(_, reason)| reason));
    for cause in ["max_payload is 4096", "exceeds maximum allowed", "64 KiB"] {
        assert_eq!(reasons.iter().filter(|it| it.contains(cause)).count(), 1, "{reasons:?}");
    }
    assert_eq!(reasons.len(), 3);
}

#[test]
fn a_subject_that_is_denied_or_has_no_stream_does_not_block_the_others() {
    let users = r#"authorization { users: [{ user: u, password: p, permissions: { publish: { deny: "mqtt.a.secret" } } }] }"#;
    let mut server = NatsServer::start(users);
    server.login = json!({ "user": "u", "pass": "p" });
    server.create_stream(&stream(json!({ "subjects": ["mqtt.a.>"] })));
    let mut login = Login::default();
    (login.user, login.password) = (Some("u".into()), Some("p".into()));
    let mut rig = Rig::to(&server, login);
    rig.push("a", "outside");
    rig.push_numbers(&["a/b"], 0..5);
    rig.push("a/secret", "denied");
    rig.push_numbers(&["a/b"], 5..10);
    rig.drain();
    assert_eq!(numbers(&server), Vec::from_iter(0..10));
    let reasons = Vec::from_iter(rig.store.set_aside.iter().map(|(_, reason)| &**reason));
    assert_eq!(
        reasons,
        ["no stream takes the subject 'mqtt.a'", "the login may not publish to 'mqtt.a.secret'"]
    );
}

#[test]
fn two_exports_share_a_stream_and_each_keeps_its_order() {
    let server = server_with_stream("", json!({}));
    let mut rigs = [(); 2].map(|()| Rig::to(&server, Login::default()));
    // The models give the same ids to the same positions.
    rigs[1].push_numbers(&["none"], 0..200);
    rigs[1].store.queue.clear();
    rigs[0].push_numbers(&["a"], 0..1);
    let [first, second] = &mut rigs;
    second.host.context.random = bulkhead_ipc::Context::seeded(2).random;
    first.drain();
    first.push_numbers(&["a"], 1..200);
    second.push_numbers(&["b"], 200..400);
    first.until(|first| {
        second.step();
        second.connector.poll();
        first.store.queue.is_empty()
    });
    second.drain();
    let (low, high): (Vec<_>, Vec<_>) = numbers(&server).into_iter().partition(|&it| it < 200);
    assert_eq!([low, high].concat(), Vec::from_iter(0..400));
}

#[test]
fn any_topic_and_any_property_arrive_as_text_and_a_large_payload_whole() {
    let server = server_with_stream("", json!({}));
    let mut rig = Rig::to(&server, Login::default());
    rig.push("/a.b c//*/>/é%\u{fffd}\r\nPUB/", "");
    let long = format!("a/{}/b", "x".repeat(40_000));
    let large = Vec::from_iter((0..700_000).map(|at| (at % 251) as u8));
    rig.push(&long, &large);
    let mut properties = Vec::new();
    for property in [
        Property::User(("Nats-Rollup", "all\r\nNats-Msg-Id: 1")),
        Property::ContentType("text/plain"),
        Property::CorrelationData(&[0, 255]),
    ] {
        property.append_to(&mut properties);
    }
    let properties = &properties;
    rig.store.push(&Message {
        topic: "p",
        retain: true,
        expires_ms: 9,
        properties,
        ..Message::default()
    });
    rig.drain();

    let [odd, cut, rich] = &server.stored("S")[..] else { panic!("not three") };
    assert_eq!(odd.subject, "mqtt.%.a%2Eb%20c.%.%2A.%3E.é%25%EF%BF%BD%0D%0APUB.%");
    assert!(cut.subject == "mqtt.a.%%" && cut.headers.contains(&format!("\nMqtt-Topic: {long}\r")));
    assert!(cut.payload == large);
    let own =
        Vec::from_iter(rich.headers.lines().filter(|line| !line.starts_with("Nats-Expected")));
    let expected = [
        "NATS/1.0",
        "Nats-Msg-Id: 0000000000005eed0000000000000009",
        "Mqtt-Unix-Ms: 1800000000000",
        "Mqtt-Qos: 0",
        "Mqtt-Retain: 1",
        "Mqtt-Expires-Unix-Ms: 9",
        "Mqtt-User-Property: Nats%2DRollup=all%0D%0ANats%2DMsg-Id: 1",
        "Mqtt-Content-Type: text/plain",
        "Mqtt-Correlation-Data: AP8=",
        "",
    ];
    assert_eq!(own, expected);
}

#[test]
fn a_wrong_token_is_reported_and_a_new_one_is_tried_at_once() {
    let mut server = NatsServer::start("authorization { token: right-token }");
    server.login = json!({ "auth_token": "right-token" });
    server.create_stream(&stream(json!({})));
    let token = |token: &str| Login { token: Some(token.into()), ..Login::default() };
    let mut rig = Rig::to(&server, token("wrong-token"));
    rig.push_numbers(&["a"], 0..1);
    rig.until(|rig| rig.error() == "the server refused the login: 'Authorization Violation'");
    let refused_at = rig.now;
    rig.signer.set_login(token("right-token"));
    rig.drain();
    assert_eq!(rig.now, refused_at);
}

#[test]
fn each_topic_keeps_its_order_when_a_replicated_stream_loses_its_leader() {
    if std::env::var_os("BULKHEAD_LONG_TESTS").is_none() {
        return;
    }
    let ports = [(); 3].map(|()| ReservedPort::any());
    let routes = ports.each_ref().map(|port| format!("nats://{}", port.address())).join(", ");
    let cluster = |port: &ReservedPort| {
        NatsServer::start(&format!(
            "cluster {{ name: c, listen: {}, routes: [{routes}] }}",
            port.address()
        ))
    };
    let mut servers = Vec::from_iter(ports.iter().map(cluster));
    servers[0].create_stream(&stream(json!({ "num_replicas": 3 })));
    let leader = servers[0].stream_info("S")["cluster"]["leader"].clone();
    let leader = servers.iter().position(|it| leader == format!("n{}", it.address().port()));
    let mut leader = servers.remove(leader.unwrap());
    let mut rig = Rig::to(&servers[0], Login::default());
    let topics = ["a", "b", "c", "d", "e"];
    rig.push_numbers(&topics, 0..1000);
    rig.until(|rig| rig.report().sent_messages > 300);
    leader.kill();
    rig.drain();
    let mut stored = numbers(&servers[0]);
    stored.sort_by_key(|number| number % topics.len());
    let mut expected = Vec::from_iter(0..1000);
    expected.sort_by_key(|number| number % topics.len());
    assert_eq!(stored, expected);
}
