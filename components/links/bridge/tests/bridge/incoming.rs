//! Messages from a peer, honest or not.

use std::time::Duration;

use bulkhead_disk_client::model::Operation;
use bulkhead_ipc::admin::LinkState;
use bulkhead_mqtt::{
    Ack, Packet, Property, Publish, QoS, Reason, RetainHandling, SubAck, SubscribeCode,
    SubscriptionId, UnsubAck, find,
};
use bulkhead_outbound::Cause;
use bulkhead_settings::MqttVersion;

use crate::client::{id, message, numbered, payloads, retained};
use crate::node::{MAX_PACKET_BYTES, STATUS, Settings, topics};
use crate::peer::Script;

fn puback(number: u16, reason: Reason) -> Packet<'static> {
    Packet::PubAck(Ack { packet_id: id(number), reason })
}

/// Leaves a persistent session for `in/#`.
fn with_absent_subscriber(settings: Settings) -> Script {
    let mut script = Script::up(settings);
    let sink = script.node.subscriber("sink", "in/#");
    script.node.hang_up(sink);
    script
}

fn stored(script: &mut Script) -> Vec<&'static str> {
    let sink = script.node.connect("sink");
    let messages = script.node.messages(sink);
    script.node.hang_up(sink);
    payloads(&messages)
}

#[test]
fn a_message_is_acknowledged_only_once_it_is_on_disk() {
    let mut script = with_absent_subscriber(Settings::new());
    script.run();
    script.node.store.is_frozen = true;
    script.send(numbered(message("in/a", "x", 1), 7, false));
    assert_eq!(script.take(), []);
    script.node.store.is_frozen = false;
    assert_eq!(script.take(), [puback(7, Reason::Success)]);
    script.node.cut_power();
    assert_eq!(stored(&mut script), ["x"]);
}

#[test]
fn a_message_keeps_its_flags_and_properties_and_does_not_go_back() {
    let mut script = Script::up(Settings::with(|it| {
        it.incoming[0].local_prefix = "hub/".into();
        it.outgoing = topics(&["#"]);
    }));
    let sink = script.node.subscriber("sink", "#");
    let properties = [Property::ContentType("text"), Property::ResponseTopic("r")];
    for qos in 0..=2 {
        let sent =
            Publish { properties: properties[..].into(), ..retained(message("in/a", "x", qos)) };
        script.send(Packet::Publish(sent));
        let [got] = script.node.messages(sink)[..] else { panic!("not one message") };
        assert_eq!(got, Publish { topic: "hub/in/a", delivery: got.delivery, ..sent });
        assert_eq!((got.delivery.qos() as u8, script.messages()), (qos, Vec::new()));
    }
}

#[test]
fn a_packet_id_means_another_message_in_a_new_session_or_at_another_address() {
    let mut script = with_absent_subscriber(Settings::new().with_second_address());
    script.send(numbered(message("in/a", "first", 2), 1, false));
    script.node.cut_power();
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "first", 2), 1, true));

    // The session is lost, and the first connection to the new one breaks at once.
    script.close();
    script.await_connect();
    script.node.store.is_frozen = true;
    script.accept(false, &[]);
    script.close();
    script.node.store.is_frozen = false;
    assert_eq!(script.await_dial(), 1);
    script.node.connector.end(Cause::Refused);
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "second", 2), 1, true));

    script.node.cut_power();
    script.await_dial();
    script.node.connector.end(Cause::Refused);
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "third", 2), 1, true));

    // The peer has gone back to an older copy of the session.
    script.node.restart_bridge();
    script.await_dial();
    script.node.connector.end(Cause::Refused);
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "fourth", 2), 1, false));
    assert_eq!(script.take(), [Packet::PubRec(id(1).into())]);
    assert_eq!(stored(&mut script), ["first", "second", "third", "fourth"]);
}

#[test]
fn what_the_store_refuses_stays_with_the_peer_in_order_while_the_queue_drains() {
    let mut settings = Settings::new();
    settings.role.max_queued_messages = Some(1);
    let mut script = with_absent_subscriber(settings);
    let other = script.node.subscriber("other", "in/a");
    let messages = [("in/a", "a"), ("in/a", "b"), ("outside", "c")];
    for (number, (topic, payload)) in (1..).zip(messages) {
        script.send(numbered(message(topic, payload, 1), number, false));
    }
    assert_eq!(script.take(), [puback(1, Reason::Success)]);
    assert!(script.node.last_error().contains("no room for incoming messages"));
    script.node.publish(&[message("out/a", "up", 1)]);
    assert_eq!(payloads(&script.take_all()), ["up"]);

    assert_eq!(stored(&mut script), ["a"]);
    script.send(numbered(message("in/a", "overtaking", 1), 4, false));
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "b", 1), 2, true));
    assert_eq!(script.take(), [puback(2, Reason::Success)]);
    assert_eq!(payloads(&script.node.messages(other)), ["a", "b"]);
}

#[test]
fn nothing_is_acknowledged_while_the_disk_fails() {
    let mut script = with_absent_subscriber(Settings::new());
    script.run();
    script.node.disk.lock().fail(Operation::Write, 0, u64::MAX);
    script.send(numbered(message("in/a", "x", 2), 1, false));
    assert!(!script.take().iter().any(|it| matches!(it, Packet::PubRec(_))));
    script.node.disk.lock().heal();
    script.pass(Duration::from_secs(20));
    script.pass(Duration::from_secs(20));
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "x", 2), 1, true));
    assert_eq!(script.take(), [Packet::PubRec(id(1).into())]);
    assert_eq!(stored(&mut script), ["x"]);
}

#[test]
fn only_topics_within_in_get_here_and_acknowledgements_keep_their_order() {
    let mut script = Script::up(Settings::new());
    let sinks = [script.node.subscriber("sink", "#"), script.node.subscriber("watcher", STATUS)];
    script.node.messages(sinks[1]);
    let large = "L".repeat(MAX_PACKET_BYTES as usize);
    let cases = [
        ("in/a", "first", Reason::Success),
        ("out/a", "x", Reason::NotAuthorized),
        (STATUS, "0", Reason::NotAuthorized),
        ("$CONTROL/bulkhead/request", "x", Reason::NotAuthorized),
        ("in/a", &large, Reason::ImplementationSpecific),
        ("in/a", "last", Reason::Success),
    ];
    for (number, (topic, payload, _)) in (1..).zip(cases) {
        let packet = numbered(message(topic, payload, 1), number, false);
        script.node.connector.send(&packet.to_vec(script.version));
    }
    let expected = Vec::from_iter((1..).zip(cases).map(|(number, case)| puback(number, case.2)));
    assert_eq!(script.take(), expected);
    assert_eq!(
        sinks.map(|it| payloads(&script.node.messages(it))),
        [vec!["first", "last"], vec![]]
    );
    assert_eq!(script.node.bridge.counter("dropped_incoming"), 4);
    assert!(script.node.last_error().contains("limits.max_packet_bytes"));
}

#[test]
fn garbage_ends_the_connection_and_says_why() {
    let alias = [Property::TopicAlias(1)];
    let aliased =
        Packet::Publish(Publish { properties: alias[..].into(), ..message("in/a", "", 0) });
    let mut script = Script::new(Settings::new());
    for (bytes, words) in [
        (b"HTTP/1.1 400".to_vec(), "not MQTT"),
        (b"\x90\xff\xff\xff\x7f".to_vec(), "SubAck is longer"),
        (b"\x30\x05\0\x02a#\0".to_vec(), "not MQTT"),
        (Packet::PingReq.to_vec(script.version), "unexpected PingReq"),
        (aliased.to_vec(script.version), "topic alias"),
    ] {
        script.connect(false, &[]);
        script.node.connector.send(&bytes);
        script.run();
        assert!(script.node.last_error().contains(words), "{}", script.node.last_error());
        assert_eq!(script.node.report().state, LinkState::Down);
    }
}

#[test]
fn a_peer_that_sends_and_never_reads_is_left() {
    let mut script = Script::up(Settings::new());
    let unwanted = numbered(message("x", "", 1), 1, false).to_vec(script.version);
    script.node.connector.send(&unwanted.repeat(100_000));
    for _ in 0..3 {
        while script.node.step() | script.node.connector.poll() {}
        assert!(script.node.bridge.counter("dropped_incoming") < 50_000);
        script.node.now += Duration::from_secs(61);
    }
    assert!(script.node.last_error().contains("silent"));
}

#[test]
fn a_refused_subscription_is_named_and_asked_for_again() {
    let mut script = Script::new(Settings::with(|it| it.incoming = topics(&["in/#", "secret"])));
    script.await_connect();
    script.accept(false, &[]);
    let [Packet::Subscribe(asked)] = script.take()[..] else { panic!("no SUBSCRIBE") };
    let wish = asked.subscriptions.iter().next().unwrap();
    assert!(
        wish.no_local && wish.retain_as_published && wish.retain_handling == RetainHandling::IfNew
    );
    let codes =
        [SubscribeCode::Granted(QoS::AtLeastOnce), SubscribeCode::Refused(Reason::NotAuthorized)];
    script.send(Packet::SubAck(SubAck { packet_id: asked.packet_id, codes: codes[..].into() }));
    assert_eq!(
        script.node.last_error(),
        "the peer refuses the subscription to \"secret\": not authorized"
    );
    assert_eq!(script.node.report().state, LinkState::Up);

    script.pass(Duration::from_secs(30));
    let [Packet::Subscribe(again)] = script.take()[..] else { panic!("no second try") };
    assert!(again.subscriptions.iter().map(|it| it.filter).eq(["secret"]));
}

#[test]
fn a_filter_that_has_left_the_settings_leaves_the_peers_session() {
    let mut script = Script::up(Settings::with(|it| it.incoming = topics(&["in/#", "old/#"])));
    script.node.apply(Settings::new());
    for is_answered in [false, true] {
        script.node.cut_power();
        script.connect(true, &[]);
        let [Packet::Unsubscribe(asked)] = script.take()[..] else { panic!("no UNSUBSCRIBE") };
        assert!(asked.filters.iter().eq(["old/#"]));
        if is_answered {
            let (packet_id, reasons) = (asked.packet_id, [Reason::Success][..].into());
            script.send(Packet::UnsubAck(UnsubAck { packet_id, reasons }));
        }
    }
    script.node.cut_power();
    script.connect(true, &[]);
    assert_eq!(script.take(), []);
}

#[test]
fn a_3_1_1_session_that_is_present_is_not_subscribed_again() {
    let mut script = Script::new(Settings::with(|it| it.version = MqttVersion::V311));
    for (is_present, expected) in [(true, &["in/#"][..]), (true, &[]), (false, &["in/#"])] {
        assert_eq!(script.connect(is_present, &[]), expected);
        script.close();
    }
}

#[test]
fn a_copy_for_each_overlapping_filter_arrives_once() {
    let mut script = Script::new(Settings::with(|it| it.incoming = topics(&["in/+/x", "in/a/+"])));
    let sink = script.node.subscriber("sink", "in/#");
    script.await_connect();
    script.accept(false, &[]);
    let ids = [(); 2].map(|()| {
        let [Packet::Subscribe(asked)] = script.take()[..] else { panic!("no SUBSCRIBE") };
        let codes = [SubscribeCode::Granted(QoS::ExactlyOnce)][..].into();
        script.send(Packet::SubAck(SubAck { packet_id: asked.packet_id, codes }));
        find!(asked.properties, SubscriptionId).unwrap()
    });
    for (number, SubscriptionId(id)) in (1..).zip(ids.repeat(2)) {
        let properties = [Property::SubscriptionId(SubscriptionId(id)), Property::User(("k", "v"))];
        let copy = Publish { properties: properties[..].into(), ..message("in/a/x", "same", 1) };
        script.send(numbered(copy, number, false));
    }
    assert_eq!(script.take().len(), 4);
    let got = script.node.messages(sink);
    assert!(got.len() == 2 && got[0].properties.iter().eq([Property::User(("k", "v"))]));
}

#[test]
fn a_plain_3_1_1_peers_echo_is_dropped_and_an_equal_message_is_not() {
    let mut script = Script::up(Settings::with(|it| {
        (it.version, it.try_private, it.outgoing) = (MqttVersion::V311, false, topics(&["in/#"]));
    }));
    let sink = script.node.subscriber("sink", "in/#");
    script.node.publish(&[message("in/a", "x", 1)]);
    script.take_all();
    script.close();
    script.pass(Duration::from_secs(3600));
    script.connect(true, &[]);
    for number in [1, 2] {
        script.send(numbered(message("in/a", "x", 1), number, false));
        assert_eq!(script.take(), [puback(number, Reason::Success)]);
        assert_eq!(payloads(&script.node.messages(sink)), ["x"]);
    }
    assert_eq!(script.node.bridge.counter("echoes"), 1);
}

#[test]
fn a_queue_that_stays_full_holds_up_only_its_own_topics() {
    let mut settings = Settings::new();
    settings.role.max_queued_messages = Some(1);
    let mut script = with_absent_subscriber(settings.clone());
    settings.links = Settings::with(|it| it.incoming = topics(&["in/#", "other"])).links;
    script.node.apply(settings);
    script.connect(true, &[]);
    let other = script.node.subscriber("other", "other");
    script.send(numbered(message("in/a", "a", 1), 1, false));
    assert_eq!(script.take(), [puback(1, Reason::Success)]);

    let waiting = [("in/a", "b"), ("in/b", "c"), ("other", "free"), ("in/a", "d")];
    let send_all = |script: &mut Script, is_duplicate| {
        for (number, (topic, payload)) in (2..).zip(waiting) {
            let packet = numbered(message(topic, payload, 1), number, is_duplicate);
            script.node.connector.send(&packet.to_vec(script.version));
        }
        script.take()
    };
    assert_eq!(send_all(&mut script, false), []);
    script.pass(Duration::from_secs(10));
    script.connect(true, &[]);
    assert_eq!(send_all(&mut script, true), [puback(4, Reason::Success)]);
    assert_eq!(payloads(&script.node.messages(other)), ["free"]);

    // Now there is room, and still no message overtakes an earlier one of its topic.
    assert_eq!(stored(&mut script), ["a"]);
    script.send(numbered(message("in/a", "e", 1), 6, false));
    script.send(numbered(message("other", "later", 1), 7, false));
    assert_eq!(script.take(), [puback(7, Reason::Success)]);
    script.connect(true, &[]);
    script.send(numbered(message("in/a", "b", 1), 2, true));
    assert_eq!(script.take(), [puback(2, Reason::Success)]);
    assert_eq!(stored(&mut script), ["b"]);
}

#[test]
fn a_message_with_a_malformed_property_arrives_without_its_properties() {
    let mut script = Script::up(Settings::new());
    let sink = script.node.subscriber("sink", "in/#");
    let (long, large) = ("v".repeat(200), "L".repeat(100_000));
    for (response_topic, payload) in [("", "small"), ("replies/#", &large)] {
        let properties = [Property::User(("k", &long)), Property::ResponseTopic(response_topic)];
        let sent = Publish { properties: properties[..].into(), ..message("in/a", payload, 1) };
        script.send(Packet::Publish(sent));
        assert_eq!(script.take(), [puback(1, Reason::Success)]);
        let [got] = script.node.messages(sink)[..] else { panic!("not one message") };
        assert!(got.payload == payload.as_bytes() && got.properties.is_empty());
    }
    assert!(script.node.last_error().contains("has lost its properties"));
}

#[test]
fn a_message_with_overlong_headers_is_refused_and_the_rest_goes_on() {
    let mut script = Script::up(Settings::new());
    let (topic, value) = (format!("in/{}", "t".repeat(60_000)), "v".repeat(60_000));
    let properties = [Property::User(("k", &value))];
    script.send(numbered(message(&topic, "t", 1), 1, false));
    let sent = Publish { properties: properties[..].into(), ..message("in/a", "p", 1) };
    script.send(numbered(sent, 2, false));
    script.send(numbered(message("in/a", "ok", 1), 3, false));
    let refused = |number| puback(number, Reason::ImplementationSpecific);
    assert_eq!(script.take(), [refused(1), refused(2), puback(3, Reason::Success)]);
}
