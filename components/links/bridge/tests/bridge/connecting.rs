//! Versions, addresses, the keep-alive and the status.

use std::time::Duration;

use bulkhead_ipc::admin::LinkState;
use bulkhead_link_secrets::Login;
use bulkhead_mqtt::{ConnAck, Packet, Property, QoS, Reason, Version};
use bulkhead_outbound::Cause;

use crate::client::{message, payloads};
use crate::node::{STATUS, Settings};
use crate::peer::Script;

fn refusal(reason: Reason) -> Packet<'static> {
    Packet::ConnAck(ConnAck { reason, ..ConnAck::default() })
}

#[test]
fn a_refused_version_leads_to_the_bridge_flag_and_then_to_plain_3_1_1() {
    let mut script = Script::new(Settings::new());
    for expected in [(Version::V5, false), (Version::V3, true)] {
        let connect = script.await_connect();
        assert_eq!((connect.version, connect.dialect.is_bridge), expected);
        script.version = Version::V3;
        script.send(refusal(Reason::UnsupportedVersion));
    }
    assert_eq!(script.connect(false, &[]), ["in/#"]);
    let report = script.node.report();
    assert_eq!((script.version, report.state, report.failures), (Version::V3, LinkState::Up, 0));
}

#[test]
fn a_balancer_that_closes_while_its_broker_is_down_causes_no_downgrade() {
    let mut script = Script::new(Settings::new());
    script.await_connect();
    script.close();
    assert_eq!(script.connect(false, &[]), [""; 0]);
    assert_eq!(script.connect(true, &[]), ["in/#"]);
    assert_eq!(script.version, Version::V5);
}

#[test]
fn a_peer_that_closes_on_mqtt_5_each_time_gets_3_1_1() {
    let mut script = Script::new(Settings::new());
    for expected in [&[][..], &["in/#"]] {
        assert_eq!(script.await_connect().version, Version::V5);
        script.close();
        assert_eq!(script.connect(false, &[]), expected);
    }
}

#[test]
fn addresses_are_tried_in_turn_and_ever_more_slowly() {
    let mut script = Script::new(Settings::new().with_second_address());
    let mut rounds = Vec::new();
    for attempt in 0..16 {
        assert_eq!(script.await_dial(), attempt % 2);
        rounds.extend((attempt % 2 == 0).then_some(script.node.now));
        script.node.connector.end(Cause::Refused);
    }
    assert!(rounds[1].since(rounds[0]) < Duration::from_secs(1));
    assert!(rounds[7].since(rounds[6]) >= Duration::from_secs(15));
    assert_eq!(script.node.last_error(), "the connection was refused");
}

#[test]
fn a_refusal_is_told_in_words_and_a_new_login_is_tried_at_once() {
    let mut script = Script::new(Settings::new());
    script.await_connect();
    let properties = [Property::ReasonString("no\x1b[2J")];
    let (reason, properties) = (Reason::BadUserNameOrPassword, properties[..].into());
    script.send(Packet::ConnAck(ConnAck { reason, properties, session_present: false }));
    let expected = r#"the peer refused the connection: bad user name or password ("no\u{1b}[2J")"#;
    assert_eq!(script.node.last_error(), expected);

    let (user, password) = (Some("edge".into()), Some("secret".into()));
    script.node.signer.set_login(Login { user, password, ..Login::default() });
    script.run();
    script.pass(Duration::from_millis(100));
    assert!(script.node.connector.request().is_some());
    let connect = script.await_connect();
    assert_eq!((connect.user_name, connect.password), (Some("edge"), Some(&b"secret"[..])));
}

#[test]
fn the_peers_keep_alive_counts_and_silence_ends_the_connection() {
    let mut script = Script::new(Settings::new());
    script.connect(false, &[Property::ServerKeepAlive(8)]);
    for _ in 0..5 {
        script.pass(Duration::from_secs(7));
        assert_eq!(script.take(), [Packet::PingReq]);
        script.send(Packet::PingResp);
    }
    script.pass(Duration::from_secs(16));
    assert!(script.node.last_error().contains("silent") && !script.node.connector.is_open());
}

#[test]
fn a_peer_that_never_answers_is_left() {
    let mut script = Script::new(Settings::new());
    script.await_connect();
    script.pass(Duration::from_secs(30));
    assert!(script.node.last_error().contains("does not answer CONNECT"));
}

#[test]
fn the_local_status_follows_the_connection_even_through_a_power_cut() {
    let mut script = Script::new(Settings::new());
    let watcher = script.node.subscriber("watcher", STATUS);
    script.await_dial();
    script.node.connector.end(Cause::Refused);
    script.connect(false, &[]);
    script.close();
    script.connect(true, &[]);
    assert_eq!(payloads(&script.node.messages(watcher)), ["0", "1", "0", "1"]);

    script.node.cut_power();
    let late = script.node.subscriber("late", STATUS);
    assert_eq!(payloads(&script.node.messages(late)), ["0"]);
}

#[test]
fn the_peer_gets_the_status_and_a_will_that_it_can_take() {
    let mut script = Script::new(Settings::with(|it| it.remote_status_topic = Some("s".into())));
    let will = script.await_connect().will.unwrap();
    assert_eq!((will.topic, will.payload, will.retain), ("s", &b"0"[..], true));
    script.send(refusal(Reason::RetainNotSupported));
    let will = script.await_connect().will.unwrap();
    assert_eq!((will.qos, will.retain), (QoS::AtMostOnce, false));
    script.close();

    script.connect(false, &[]);
    script.connect(false, &[]);
    let [status] = script.take_all()[..] else { panic!("no status") };
    assert_eq!((status.topic, status.payload, status.retain), ("s", &b"1"[..], true));
}

#[test]
fn a_peer_that_closes_on_the_status_gets_the_messages_without_it() {
    let mut script = Script::new(Settings::with(|it| it.remote_status_topic = Some("s".into())));
    for _ in 0..3 {
        script.connect(true, &[]);
        script.serve(|_| None);
        assert!(script.node.last_error().contains("remote_status_topic"));
    }
    script.connect(true, &[]);
    script.node.publish(&[message("out/a", "data", 1)]);
    assert_eq!(payloads(&script.take_all()), ["data"]);
}
