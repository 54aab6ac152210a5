//! A role's limits, at their exact boundaries.

use bulkhead_mqtt::Property::SessionExpiry;
use bulkhead_mqtt::{Connect, Reason, find};
use bulkhead_settings::Limits;

use crate::rig::{Rig, clean, lasting, modern, settings, up_to};

/// They bind the device role, which may use every topic.
fn rig_with(limits: Limits) -> Rig {
    let mut settings = settings();
    let device = &mut settings.roles[0];
    (device.limits, device.publish, device.subscribe) =
        (limits, vec!["#".into()], vec!["#".into()]);
    Rig::with(2, settings, 1)
}

#[test]
fn a_client_beyond_either_rate_is_slowed_down_and_loses_nothing() {
    let by_count = Limits { messages_per_second: Some(100), ..Limits::default() };
    for limits in [by_count, Limits { bytes_per_second: Some(100_000), ..Limits::default() }] {
        let mut rig = rig_with(limits);
        let reader = rig.reader(0, "t", 0);
        let writer = rig.connect(1, "oven", Connect { keep_alive_s: 1, ..clean("oven") });
        // Each packet has 1,000 bytes.
        (0..400).for_each(|number| rig[writer].publish("t", format!("{number:<994}"), 0, false));
        rig.run();
        assert!(rig[reader].messages.len() == 101 && rig[writer].is_paused);
        rig.pass_ms(2000);
        assert!((296..=301).contains(&rig[reader].messages.len()));
        rig.pass_ms(1100);
        assert_eq!(rig[reader].numbers(), up_to(400));
        rig.ping(writer);
        rig.pass_ms(2000);
        assert!(rig[writer].is_closed, "its keep-alive applies again");
    }
}

#[test]
fn subscriptions_of_every_kind_count_and_replacing_one_does_not() {
    let mut rig = rig_with(Limits { subscriptions: Some(2), ..Limits::default() });
    let client = rig.connect(0, "oven", modern("oven", &[]));
    let codes = ["a", "$share/g/b", "c", "$share/g/c", "a", "$share/g/b"]
        .map(|filter| rig.subscribe(client, filter, 1));
    assert_eq!(codes, [1, 1, 0x97, 0x97, 1, 1]);
    rig.unsubscribe(client, "a");
    assert_eq!(rig.subscribe(client, "c", 1), 1);
}

#[test]
fn an_identity_may_replace_and_clear_its_retained_messages_at_their_limit() {
    let mut rig = rig_with(Limits { retained_messages: Some(2), ..Limits::default() });
    let [oven, fridge] = ["oven", "fridge"].map(|name| rig.connect(0, name, modern(name, &[])));
    for (client, topic, text, is_taken) in [
        (oven, "a", "x", true),
        (oven, "b", "x", true),
        (oven, "c", "x", false),
        (oven, "a", "y", true),
        (fridge, "a", "z", true),
        (oven, "c", "x", true),
        (oven, "a", "x", false),
        (oven, "b", "", true),
        (oven, "d", "x", true),
    ] {
        rig[client].publish(topic, text, 1, true);
        rig.run();
        let reason = if is_taken { Reason::Success } else { Reason::QuotaExceeded };
        assert_eq!(rig[client].reasons(), [(0x40, reason)], "{topic} {text}");
        rig.restart_store();
    }
}

#[test]
fn a_session_of_either_version_lasts_no_longer_than_its_role_allows() {
    let mut rig = rig_with(Limits { session_expiry_s: Some(5), ..Limits::default() });
    for (wanted_s, told_s) in [(5, None), (6, Some(5))] {
        let (_, answer) = rig.try_connect(0, "oven", modern("oven", &[SessionExpiry(wanted_s)]));
        assert_eq!(find!(answer.properties, SessionExpiry), told_s);
    }
    for (away_ms, is_present) in [(5000, true), (5050, false)] {
        let client = rig.connect(1, "fridge", lasting("fridge"));
        rig.disconnect(client);
        rig.pass_ms(away_ms);
        assert_eq!(rig.try_connect(0, "fridge", lasting("fridge")).1.session_present, is_present);
    }
}

#[test]
fn a_topic_beyond_its_length_or_depth_is_refused() {
    let mut rig =
        rig_with(Limits { topic_bytes: Some(6), topic_levels: Some(3), ..Limits::default() });
    let client = rig.connect(0, "oven", modern("oven", &[]));
    for (topic, is_taken) in [("abcdéf", false), ("abcdé", true), ("//", true), ("///", false)] {
        let old = rig.connect(1, "fridge", clean("fridge"));
        [client, old].iter().for_each(|&it| rig[it].publish(topic, "", 1, false));
        rig.run();
        let reason = if is_taken { Reason::Success } else { Reason::InvalidTopic };
        assert_eq!((rig[client].reasons(), rig[old].is_closed), (vec![(0x40, reason)], !is_taken));
        assert_eq!(rig.subscribe(client, topic, 0), if is_taken { 0 } else { 0x8f });
    }
}
