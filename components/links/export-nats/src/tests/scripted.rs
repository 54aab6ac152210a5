//! Against a server that the test plays, for what a real one does not do on request.

use std::time::Duration;

use bulkhead_harness::restart_peer;
use bulkhead_ipc::admin::LinkState;
use bulkhead_link_secrets::Login;
use bulkhead_outbound::fake::FakeConnector;
use bulkhead_settings::{Link, LinkTls};

type Rig = super::Rig<FakeConnector>;

#[derive(Debug)]
struct Publish {
    subject: String,
    is_probe: bool,
    reply: String,
    is_chained: bool,
    payload: String,
}

fn info(more: &str) -> String {
    format!("INFO {{\"headers\":true,\"max_payload\":1048576{more}}}\r\n")
}

fn with_tls() -> Link {
    let tls = LinkTls { authorities: 0, server_name: None, alpn: None, client: None };
    Link { tls: Some(tls), ..super::link() }
}

fn with_token() -> Login {
    Login { token: Some("the-secret-token".into()), ..Login::default() }
}

impl Rig {
    fn new(link: Link, login: Login) -> Self {
        let mut rig = Self::start(link, login, FakeConnector::attach);
        rig.settle();
        rig
    }

    fn logged_in(more_info: &str) -> Self {
        let mut rig = Self::new(super::link(), with_token());
        rig.log_in(more_info);
        rig
    }

    fn log_in(&mut self, more_info: &str) {
        self.connector.accept();
        assert!(self.say(&info(more_info)).ends_with("PING\r\n"));
        self.connector.send(b"PONG\r\n");
    }

    fn settle(&mut self) -> String {
        let mut written = self.connector.take();
        while self.step() | self.connector.poll() {
            written.extend(self.connector.take());
        }
        String::from_utf8(written).unwrap()
    }

    fn say(&mut self, text: &str) -> String {
        self.connector.send(text.as_bytes());
        self.settle()
    }

    fn wait(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        self.settle()
    }

    fn publishes(&mut self) -> Vec<Publish> {
        let publish = |text: &str| Publish {
            subject: text.split(' ').next().unwrap().into(),
            is_probe: text.contains("Nats-Expected-Stream"),
            reply: text.split(' ').nth(1).unwrap().into(),
            is_chained: text.contains("Nats-Expected-Last-Msg-Id"),
            payload: text.lines().last().unwrap().into(),
        };
        self.settle().split("HPUB ").skip(1).map(publish).collect()
    }

    fn answer(&mut self, publish: &Publish, json: &str) {
        self.connector
            .send(format!("MSG {} 1 {}\r\n{json}\r\n", publish.reply, json.len()).as_bytes());
    }

    fn store_all(&mut self, publishes: &[Publish]) {
        publishes.iter().for_each(|it| self.answer(it, r#"{"stream":"S","seq":1}"#));
    }

    /// Plays a server whose only stream has the subject `mqtt.good`, until the export rests. Gives
    /// the number of round trips.
    fn serve(&mut self) -> usize {
        let mut round_trips = 0;
        while let publishes @ [_, ..] = &self.publishes()[..] {
            round_trips += 1;
            let mut is_chain_broken = false;
            for publish in publishes {
                is_chain_broken &= publish.is_chained;
                if publish.subject != "mqtt.good" {
                    let reply = &publish.reply;
                    let notice = format!("HMSG {reply} 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n");
                    self.connector.send(notice.as_bytes());
                    is_chain_broken = true;
                } else if publish.is_probe {
                    self.answer(publish, r#"{"error":{"err_code":10060}}"#);
                } else if is_chain_broken {
                    self.answer(publish, r#"{"error":{"err_code":10070}}"#);
                } else {
                    self.answer(publish, r#"{"stream":"S","seq":1}"#);
                }
            }
        }
        round_trips
    }

    /// Serves until the queue is empty, for at most a minute.
    fn drain(&mut self) -> usize {
        let mut round_trips = 0;
        for _ in 0..60 {
            self.connector.send(b"PONG\r\n");
            round_trips += self.serve();
            if self.store.queue.is_empty() {
                return round_trips;
            }
            self.now += Duration::from_secs(1);
        }
        panic!("{} messages are left: {}", self.store.queue.len(), self.error());
    }

    fn log_in_after_greeting(&mut self, max_payload: u64) {
        self.connector.accept_before_tls();
        let info = info(r#","tls_required":true"#).replace("1048576", &max_payload.to_string());
        assert!(self.say(&info).ends_with("PING\r\n"));
        self.connector.send(b"PONG\r\n");
    }

    /// Lets the first message of a round through, and gives those that follow.
    fn pipeline(&mut self, topics: &[&str]) -> Vec<Publish> {
        self.push("first", "first");
        topics.iter().enumerate().for_each(|(number, topic)| self.push(topic, number.to_string()));
        let first = self.publishes();
        assert_eq!(payloads(&first), ["first"]);
        self.store_all(&first);
        self.publishes()
    }
}

fn payloads(publishes: &[Publish]) -> Vec<&str> {
    publishes.iter().map(|publish| &*publish.payload).collect()
}

#[test]
fn publishes_do_not_wait_for_each_other_up_to_the_limit() {
    let mut rig = Rig::logged_in("");
    let publishes = rig.pipeline(&["a"; 1500]);
    assert_eq!(publishes.len(), 1024);
    assert!(publishes[1..].iter().all(|it| it.is_chained) && rig.store.queue.len() == 1500);
}

#[test]
fn a_cluster_gets_no_chain_and_one_message_of_a_topic_at_a_time() {
    let mut rig = Rig::logged_in(r#","cluster":"c""#);
    let publishes = rig.pipeline(&["a", "b", "c", "a"]);
    assert!(payloads(&publishes) == ["0", "1", "2"] && !publishes.iter().any(|it| it.is_chained));

    rig.answer(&publishes[0], r#"{"error":{"err_code":10008}}"#);
    rig.store_all(&publishes[1..]);
    let again = rig.publishes();
    assert_eq!(payloads(&again), ["0"]);
    rig.store_all(&again);
    assert_eq!(payloads(&rig.publishes()), ["3"], "what is stored is not sent again");
}

#[test]
fn another_publisher_ends_the_chaining_until_it_has_gone() {
    let mut rig = Rig::logged_in("");
    let publishes = rig.pipeline(&["a", "a"]);
    rig.store_all(&publishes[..1]);
    rig.answer(&publishes[1], r#"{"error":{"err_code":10070}}"#);
    (0..300).for_each(|_| rig.push("a", "later"));
    for sequence in 10..267 {
        let [publish] = &rig.publishes()[..] else { panic!("not alone at {sequence}") };
        rig.answer(publish, &format!(r#"{{"stream":"S","seq":{sequence}}}"#));
    }
    assert!(rig.publishes().len() > 1);
    assert_eq!(rig.report().failures, 0);
}

#[test]
fn only_an_acknowledgement_of_a_stream_takes_a_message_from_the_queue() {
    for answer in [r#"{"stream":"S","seq":0,"duplicate":true}"#, "thanks", r#"{"error":{}}"#] {
        let mut rig = Rig::logged_in("");
        rig.push("a", "kept");
        let publishes = rig.publishes();
        rig.answer(&publishes[0], answer);
        rig.settle();
        rig.wait(11);
        assert!(rig.store.queue.len() == 1 && rig.report().state == LinkState::Down, "{answer}");
    }
}

#[test]
fn a_publish_without_an_answer_is_repeated_on_a_new_connection() {
    let mut rig = Rig::logged_in("");
    let old = rig.pipeline(&["a", "a"]);
    rig.wait(10);
    assert!(rig.error().starts_with("no stream has acknowledged"));
    rig.wait(1);
    rig.log_in("");
    assert_eq!(payloads(&rig.publishes()), ["0"]);
    rig.store_all(&old);
    assert!(rig.publishes().is_empty() && rig.store.queue.len() == 2);
}

#[test]
fn no_login_is_sent_in_the_clear() {
    let mut rig = Rig::new(with_tls(), with_token());
    rig.connector.accept_before_tls();
    assert_eq!(rig.say(&info("")), "");
    assert!(rig.error().contains("does not offer TLS"));

    let mut rig = Rig::new(with_tls(), with_token());
    rig.connector.accept();
    assert_eq!(rig.say(&info(r#","tls_required":true"#)), "");

    let mut rig = Rig::new(super::link(), with_token());
    rig.connector.accept();
    assert_eq!(rig.say(&info(r#","tls_required":true"#)), "");
    assert!(rig.error().contains("tls://"));
}

#[test]
fn what_follows_the_greeting_in_the_clear_counts_for_nothing() {
    let mut rig = Rig::new(with_tls(), with_token());
    rig.push("a", "x");
    rig.connector.accept_before_tls();
    let written = rig.say(&(info(r#","tls_required":true"#) + "PONG\r\n"));
    assert!(written.contains("the-secret-token") && !written.contains("HPUB"));
}

#[test]
fn a_server_that_sends_no_greeting_gets_tls_first() {
    let mut rig = Rig::new(with_tls(), with_token());
    rig.connector.accept_before_tls();
    rig.settle();
    rig.wait(10);
    rig.wait(1);
    assert!(!rig.connector.request().unwrap().after_greeting);
    rig.log_in(r#","tls_required":true"#);
    rig.settle();
    assert_eq!(rig.report().state, LinkState::Up);
}

#[test]
fn a_credentials_file_gives_its_jwt_and_the_signers_signature() {
    let login = Login { nats_jwt: Some("e30.e30.x".into()), ..Login::default() };
    let mut rig = Rig::new(super::link(), login);
    rig.signer.sign = Box::new(|nonce| (nonce == b"abcdefghijk").then_some([0; 64]));
    rig.connector.accept();
    let written = rig.say(&info(r#","nonce":"abcdefghijk""#));
    assert!(
        written.contains(&format!(r#""jwt":"e30.e30.x","sig":"{}""#, "A".repeat(86))),
        "{written}"
    );
}

#[test]
fn pings_are_answered_and_a_silent_server_is_given_up() {
    let mut rig = Rig::logged_in("");
    assert_eq!(rig.say("PING\r\n"), "PONG\r\n");
    assert_eq!(rig.wait(30), "PING\r\n");
    rig.say("PONG\r\n");
    assert_eq!(rig.wait(30), "PING\r\n");
    rig.wait(10);
    assert_eq!(rig.error(), "the server does not answer");
}

#[test]
fn a_pong_does_not_get_into_a_large_message() {
    let mut rig = Rig::logged_in("");
    rig.push("a", "x".repeat(300_000));
    while rig.step() | rig.connector.poll() {}
    assert!(rig.say("PING\r\n").ends_with("x\r\nPONG\r\n"));
}

#[test]
fn a_message_that_expires_while_it_is_sent_is_cut_off_with_its_connection() {
    let mut rig = Rig::logged_in("");
    rig.push("a", "x".repeat(300_000));
    rig.push("a", "next");
    while rig.step() | rig.connector.poll() {}
    rig.store.queue.pop_first();
    rig.settle();
    rig.log_in("");
    assert_eq!(payloads(&rig.publishes()), ["next"]);
}

#[test]
fn a_lame_duck_is_left_for_the_next_configured_server_once_it_has_answered() {
    let mut link = super::link();
    link.endpoints.push(link.endpoints[0].clone());
    let mut rig = Rig::new(link, with_token());
    rig.log_in(r#","connect_urls":["192.0.2.1:4222","192.0.2.2:4222"]"#);
    let publishes = rig.pipeline(&["a"]);
    rig.say("INFO {\"ldm\":true}\r\n");
    rig.push("a", "later");
    assert!(rig.publishes().is_empty() && rig.connector.is_open());
    rig.store_all(&publishes);
    rig.settle();
    rig.wait(1);
    assert_eq!((rig.connector.request().unwrap().destination, rig.store.queue.len()), (1, 1));
}

#[test]
fn the_servers_words_reach_the_operator_as_plain_text_without_the_login() {
    let cases = [
        ("-ERR '\x1b[2Jgone'\r\n", "the server reported an error: '?[2Jgone'"),
        (
            "-ERR 'bad the-secret-token'\r\n",
            "the server reported an error: (words that repeat the login)",
        ),
        (
            "MSG a 1 99999999\r\n",
            "the server does not speak NATS as it should: it sent a line or a message that is too long",
        ),
    ];
    for (said, reported) in cases {
        let mut rig = Rig::logged_in("");
        rig.say(said);
        assert_eq!(rig.error(), reported);
    }
}

#[test]
fn it_begins_at_the_head_of_the_queue_when_the_store_has_restarted() {
    let mut rig = Rig::logged_in("");
    rig.store.loses_taken = true;
    rig.pipeline(&["a"]);
    restart_peer(rig.store.restart());
    rig.settle();
    rig.log_in("");
    assert_eq!(payloads(&rig.publishes()), ["first"]);
}

#[test]
fn a_long_run_of_messages_without_a_stream_does_not_block_those_behind_it() {
    for (count, subjects, payload_bytes) in [(2000, 1, 1), (10, 1, 70_000), (200, 200, 400)] {
        let mut rig = Rig::logged_in("");
        for number in 0..count {
            rig.push(&format!("odd/{}", number % subjects), "x".repeat(payload_bytes));
        }
        rig.push("good", "x");
        rig.drain();
        assert_eq!((rig.report().sent_messages, rig.store.set_aside.len()), (1, count));
    }
}

#[test]
fn a_flood_on_a_subject_without_a_stream_costs_the_others_few_round_trips() {
    let mut rig = Rig::logged_in("");
    for _ in 0..500 {
        rig.push("good", "x");
        rig.push("odd", "x");
    }
    assert!(rig.drain() < 50);
    assert_eq!((rig.report().sent_messages, rig.store.set_aside.len()), (500, 500));

    rig.push("odd", "a stream may have it by now");
    assert_eq!(rig.publishes().len(), 1);
}

#[test]
fn frequent_refusals_do_not_have_the_whole_pipeline_sent_again_each_time() {
    let mut rig = Rig::logged_in("");
    for number in 0..150 {
        rig.push("good", "x");
        rig.push(&format!("odd/{number}"), "x");
    }
    rig.drain();
    assert_eq!((rig.report().sent_messages, rig.store.set_aside.len()), (150, 150));
    assert!(rig.host.counter("publishes") < 3000, "{}", rig.host.counter("publishes"));
}

#[test]
fn a_limit_in_a_plain_greeting_sets_nothing_aside_until_the_server_confirms_it() {
    let mut rig = Rig::new(with_tls(), with_token());
    rig.push("a", "x".repeat(600));
    rig.push("a", "x".repeat(500));
    rig.log_in_after_greeting(400);
    assert!(rig.settle().ends_with(" 1 401\r\n"));
    rig.wait(10);
    assert!(rig.error().contains("may be forged") && rig.store.set_aside.is_empty());

    rig.wait(1);
    rig.log_in_after_greeting(400);
    rig.settle();
    rig.say("-ERR 'Maximum Payload Violation'\r\n");
    rig.log_in_after_greeting(400);
    assert_eq!((&*rig.settle(), rig.store.set_aside.len()), ("", 2));
}

#[test]
fn what_leaves_the_store_during_a_pause_is_not_sent_after_it() {
    let mut rig = Rig::logged_in("");
    rig.push("a", "expires");
    rig.push("a", "stays");
    rig.settle();
    rig.say("-ERR 'Stale Connection'\r\n");
    rig.store.queue.pop_first();
    rig.wait(1);
    rig.log_in("");
    assert_eq!(payloads(&rig.publishes()), ["stays"]);
}
