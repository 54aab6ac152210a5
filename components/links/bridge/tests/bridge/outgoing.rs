//! Messages to a peer, within its limits and against its refusals.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use bulkhead_ipc::admin::{AdminRequest, NumberRange};
use bulkhead_mqtt::{Delivery, Packet, Property, Publish, QoS, Reason};
use bulkhead_outbound::Cause;
use bulkhead_settings::MqttVersion;

use crate::client::{first_ack, message, numbered, payloads, retained};
use crate::node::{Settings, topics};
use crate::peer::Script;

const SUCCESS: Option<Reason> = Some(Reason::Success);

fn queued(settings: Settings, payloads: &[&str], qos: u8) -> Script {
    let mut script = Script::new(settings);
    script.node.publish(&Vec::from_iter(payloads.iter().map(|it| message("out/a", it, qos))));
    script
}

#[test]
fn a_message_keeps_its_flags_and_properties_and_gets_its_prefix() {
    let mut script = Script::up(Settings::with(|it| it.outgoing[0].remote_prefix = "edge/".into()));
    let properties = [Property::User(("k", "v")), Property::CorrelationData(b"7")];
    for qos in 0..=2 {
        let sent =
            Publish { properties: properties[..].into(), ..retained(message("out/a", "x", qos)) };
        script.node.publish(&[sent, message("private", "y", qos)]);
        let [got] = script.take_all()[..] else { panic!("not one message at QoS {qos}") };
        assert_eq!(got, Publish { topic: "edge/out/a", delivery: got.delivery, ..sent });
        assert_eq!(got.delivery.qos() as u8, qos);
    }
    assert_eq!((script.node.backlog(), script.node.report().sent_messages), (0, 3));
}

#[test]
fn a_message_stays_on_disk_until_the_peer_has_acknowledged_it() {
    let mut script = queued(Settings::new(), &["a", "b"], 1);
    script.connect(false, &[]);
    let [a, b] = script.messages()[..] else { panic!("not both") };
    script.send(first_ack(&a, Reason::Success).unwrap());
    script.node.cut_power();
    script.connect(true, &[]);
    let delivery = Delivery::new(QoS::AtLeastOnce, b.delivery.packet_id().unwrap(), true);
    assert_eq!(script.take_all(), [Publish { delivery, ..b }]);
    assert_eq!(script.node.backlog(), 0);
}

#[test]
fn no_more_are_in_flight_than_the_peer_receives() {
    let settings = Settings::with(|it| it.remote_status_topic = Some("s".into()));
    let mut script = queued(settings, &["a", "b", "c", "d", "e"], 2);
    script.connect(false, &[Property::ReceiveMaximum(NonZeroU16::new(3).unwrap())]);
    let first = script.messages();
    assert_eq!(payloads(&first), ["a", "b", "1"]);
    first.iter().for_each(|it| script.send(first_ack(it, Reason::Success).unwrap()));
    assert_eq!(payloads(&script.take_all()), ["c", "d", "e"]);
}

#[test]
fn the_peers_maximum_qos_and_its_lack_of_retain_are_respected() {
    for max_qos in [0, 1] {
        let mut script = Script::new(Settings::new());
        script.node.publish(&[retained(message("out/a", "x", 2))]);
        script.connect(false, &[Property::MaximumQoS(max_qos), Property::RetainAvailable(false)]);
        let [Packet::Publish(got)] = script.take()[..] else { panic!("not one message") };
        assert_eq!((got.delivery.qos() as u8, got.retain), (max_qos, false));
        first_ack(&got, Reason::Success).into_iter().for_each(|ack| script.send(ack));
        assert_eq!((script.take(), script.node.backlog()), (Vec::new(), 0));
    }
}

#[test]
fn what_is_too_large_is_set_aside_and_can_be_sent_again() {
    let large = "L".repeat(100_000);
    let mut script = queued(Settings::new(), &["a", &large, "b"], 1);
    script.connect(false, &[Property::MaximumPacketSize(NonZeroU32::new(1000).unwrap())]);
    assert_eq!(payloads(&script.take_all()), ["a", "b"]);
    let reason = "the peer takes no packet of more than 1000 bytes";
    assert_eq!(script.node.set_aside(), [("LLLLLLLL".into(), reason.into())]);

    let (link, range) = ("up".into(), NumberRange::ALL);
    script.node.ask_store(AdminRequest::SendAgain { link, range, done: 0 });
    script.connect(true, &[]);
    assert_eq!(payloads(&script.take_all()), [large]);
}

#[test]
fn a_message_with_overlong_headers_is_set_aside() {
    let (topic, value) = (format!("out/{}", "t".repeat(60_000)), "v".repeat(60_000));
    let properties = [Property::User(("k", &value))];
    let mut script = Script::up(Settings::new());
    let with_properties = Publish { properties: properties[..].into(), ..message("out/a", "p", 2) };
    script.node.publish(&[message(&topic, "t", 1), with_properties, message("out/a", "ok", 1)]);
    assert_eq!(payloads(&script.take_all()), ["ok"]);
    assert_eq!(script.node.set_aside().len(), 2);
}

#[test]
fn what_is_not_authorized_is_set_aside_and_the_rest_goes_on() {
    for qos in [1, 2] {
        let mut script = queued(Settings::new(), &["a", "no", "b"], qos);
        script.connect(false, &[]);
        let judge = |it: &Publish<'_>| {
            if it.payload == b"no" { Some(Reason::NotAuthorized) } else { SUCCESS }
        };
        assert_eq!(payloads(&script.serve(judge)), ["a", "b"]);
        assert_eq!(
            script.node.set_aside(),
            [("no".into(), "the peer says: not authorized".into())]
        );
        assert_eq!(script.node.backlog(), 0);
    }
}

#[test]
fn a_full_peer_gets_everything_later_and_in_order() {
    let mut script = queued(Settings::new(), &["a", "b", "c"], 2);
    for round in 0..12 {
        script.connect(round > 0, &[]);
        assert_eq!(script.serve(|_| Some(Reason::QuotaExceeded)), []);
    }
    assert!(script.node.last_error().contains("quota exceeded"));
    script.connect(true, &[]);
    assert_eq!(payloads(&script.take_all()), ["a", "b", "c"]);
    assert_eq!(script.node.set_aside(), []);
}

#[test]
fn a_message_that_is_always_over_quota_does_not_hold_the_rest_back() {
    let mut script = queued(Settings::new(), &["no"], 1);
    let judge =
        |it: &Publish<'_>| if it.payload == b"no" { Some(Reason::QuotaExceeded) } else { SUCCESS };
    for round in 0..6 {
        script.node.publish(&[message("out/a", "ok", 1)]);
        script.connect(round > 0, &[]);
        assert_eq!(payloads(&script.serve(judge)), ["ok"]);
    }
    assert_eq!((script.node.set_aside().len(), script.node.backlog()), (1, 0));
}

#[test]
fn a_message_that_is_over_quota_for_an_hour_is_set_aside() {
    let mut script = queued(Settings::new(), &["no"], 1);
    for round in 0..2 {
        script.connect(round > 0, &[]);
        script.serve(|_| Some(Reason::QuotaExceeded));
        script.pass(Duration::from_secs(3600));
    }
    assert_eq!(script.node.set_aside().len(), 1);
}

#[test]
fn only_the_message_on_which_a_3_1_1_peer_closes_is_set_aside() {
    let settings = Settings::with(|it| it.version = MqttVersion::V311);
    let mut script = queued(settings, &["a", "b", "no", "c"], 1);
    let mut taken = Vec::new();
    for round in 0..20 {
        script.connect(round > 0, &[]);
        // Its reset takes with it the acknowledgements for what came in the same read.
        if round < 2 {
            assert_eq!(script.messages().len(), 4);
            script.close();
            continue;
        }
        taken.extend(script.serve(|it| SUCCESS.filter(|_| it.payload != b"no")));
        if script.node.connector.is_open() {
            break;
        }
    }
    assert_eq!(payloads(&taken), ["a", "b", "c"]);
    let [(payload, reason)] = &script.node.set_aside()[..] else { panic!("not one") };
    assert!(payload == "no" && reason.contains("closes the connection"));
}

#[test]
fn a_peer_that_closes_for_other_reasons_gets_nothing_set_aside() {
    let mut script = queued(Settings::new(), &["a"], 1);
    for round in 0..20 {
        script.connect(round > 0, &[]);
        if round < 10 {
            script.close();
        } else {
            assert_eq!(script.messages().len(), 1);
            script.node.connector.end(Cause::TimedOut);
        }
    }
    script.connect(true, &[]);
    assert_eq!(payloads(&script.take_all()), ["a"]);
}

#[test]
fn an_id_that_the_peer_may_still_hold_is_released_before_its_use() {
    for is_present in [true, false] {
        let mut script = queued(Settings::new(), &["a"], 2);
        script.connect(is_present, &[]);
        let packets = script.take();
        let Some(Packet::Publish(sent)) = packets.last() else { panic!("no message") };
        let release = Packet::PubRel(sent.delivery.packet_id().unwrap().into());
        assert_eq!(packets[0] == release, is_present);
    }
}

#[test]
fn retained_messages_go_out_once_and_again_to_a_peer_that_has_lost_its_session() {
    let mut script = Script::new(Settings::new());
    script.node.publish(&[retained(message("out/a", "a", 0)), retained(message("out/b", "b", 1))]);
    for (is_present, expected) in [(false, &["a", "b"][..]), (true, &[]), (false, &["a", "b"])] {
        script.connect(is_present, &[]);
        assert_eq!(payloads(&script.take_all()), expected);
        script.close();
    }
}

#[test]
fn a_backlog_outlives_the_filter_that_queued_it() {
    let mut script = queued(Settings::new(), &["old"], 1);
    script.node.apply(Settings::with(|it| it.outgoing = topics(&["new/#"])));
    script.node.publish(&[message("out/a", "unwanted", 1), message("new/a", "new", 1)]);
    script.connect(false, &[]);
    assert_eq!(payloads(&script.take_all()), ["old", "new"]);
}

#[test]
fn a_message_that_matches_two_filters_goes_out_once() {
    let mut script = Script::up(Settings::with(|it| it.outgoing = topics(&["out/#", "+/a"])));
    script.node.publish(&[message("out/a", "0", 0), message("out/a", "1", 1)]);
    assert_eq!(payloads(&script.take_all()), ["0", "1"]);
}

#[test]
fn a_slow_line_pauses_no_publisher() {
    let (mut script, text) = (Script::up(Settings::new()), "x".repeat(100_000));
    let sink = script.node.subscriber("sink", "out/#");
    let mut messages = vec![message("out/a", &text, 0); 30];
    messages.push(message("out/a", "last", 1));
    script.node.publish(&messages);
    assert_eq!(script.node.messages(sink).len(), messages.len());
}

/// Connects until a connection lasts, and gives the messages that the peer has taken.
fn serve_until_steady(
    script: &mut Script,
    refuses: impl Fn(&Publish<'_>) -> bool,
) -> Vec<&'static str> {
    let mut taken = Vec::new();
    for _ in 0..20 {
        script.connect(true, &[]);
        taken.extend(script.serve(|it| SUCCESS.filter(|_| !refuses(it))));
        if script.node.connector.is_open() {
            return payloads(&taken);
        }
    }
    panic!("no connection lasts");
}

#[test]
fn a_topic_on_which_the_peer_keeps_closing_is_set_aside_untried_until_a_resend() {
    let mut script = Script::new(Settings::with(|it| it.version = MqttVersion::V311));
    script.node.publish(&[message("out/denied", "no", 1), message("out/a", "ok", 1)].repeat(30));
    assert_eq!(serve_until_steady(&mut script, |it| it.topic == "out/denied"), ["ok"; 30]);
    assert_eq!(script.node.set_aside().len(), 30);

    let (link, range) = ("up".into(), NumberRange::ALL);
    script.node.ask_store(AdminRequest::SendAgain { link, range, done: 0 });
    assert_eq!(serve_until_steady(&mut script, |_| false), ["no"; 30]);
}

#[test]
fn a_peer_that_closes_on_everything_gets_no_topic_blocked() {
    let settings = Settings::with(|it| it.version = MqttVersion::V311);
    let mut script = queued(settings, &["a"; 10], 1);
    while script.node.set_aside().len() < 4 {
        script.connect(true, &[]);
        script.serve(|_| None);
    }
    assert_eq!(serve_until_steady(&mut script, |_| false), ["a"; 6]);
}

#[test]
fn a_peer_that_takes_control_characters_keeps_getting_them() {
    let mut script = Script::new(Settings::new());
    for _ in 0..4 {
        script.node.publish(&[message("out/\t", "tab", 1)]);
        assert_eq!(serve_until_steady(&mut script, |_| false), ["tab"]);
        script.close();
    }
}

#[test]
fn the_status_does_not_cross_although_the_filters_match_it() {
    let mut script = Script::new(Settings::with(|it| {
        (it.outgoing, it.incoming) = (topics(&["#"]), topics(&["#"]));
        (it.local_status_topic, it.remote_status_topic) = (Some("s".into()), Some("s".into()));
    }));
    let watcher = script.node.subscriber("watcher", "s");
    script.await_dial();
    script.node.connector.end(Cause::Refused);
    script.connect(false, &[]);
    assert_eq!(payloads(&script.take_all()), ["1"]);
    script.send(numbered(retained(message("s", "0", 1)), 1, false));
    assert_eq!(payloads(&script.node.messages(watcher)), ["0", "1"]);
    assert_eq!(script.node.backlog(), 0);
}
