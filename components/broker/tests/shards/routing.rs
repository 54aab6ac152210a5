//! Who gets which message, retained ones included.

use crate::rig::{Rig, lasting, up_to};

#[test]
fn wildcards_match_on_every_core() {
    let expected: [(&str, &[&str]); 4] = [
        ("t/#", &["t", "t/a", "t/a/b", "t//b"]),
        ("t/+", &["t/a"]),
        ("t/+/b", &["t/a/b", "t//b"]),
        ("t/A", &[]),
    ];
    for cores in 1..=4 {
        let mut rig = Rig::new(cores);
        let readers: Vec<_> =
            (0..).zip(expected).map(|(core, it)| rig.reader(core, it.0, 0)).collect();
        let writer = rig.backend(1);
        expected[0].1.iter().for_each(|topic| rig.publish(writer, topic, topic, 1, false));
        for (reader, (_, topics)) in readers.into_iter().zip(expected) {
            assert_eq!(rig[reader].texts(), topics);
        }
    }
}

#[test]
fn overlapping_filters_deliver_once_at_their_highest_qos() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.reader(0, "a/#", 0), rig.backend(1));
    assert_eq!(rig.subscribe(reader, "a/+", 1), 1);
    rig.publish(writer, "a/b", "both", 1, false);
    rig.unsubscribe(reader, "a/+");
    rig.publish(writer, "a/b", "one", 1, false);
    let levels: Vec<_> = rig[reader].messages.iter().map(|it| it.delivery.qos() as u8).collect();
    assert_eq!(levels, [1, 0]);
}

#[test]
fn a_message_crosses_once_and_only_to_cores_that_want_it() {
    let mut rig = Rig::new(4);
    let readers =
        [rig.reader(1, "d/+/heat", 0), rig.reader(1, "d/#", 0), rig.reader(2, "+/oven/door", 0)];
    let writer = rig.backend(0);
    rig.publish(writer, "d/oven/heat", "x", 0, false);
    assert_eq!(rig.counter("messages_forwarded"), 1);
    readers.into_iter().for_each(|reader| rig.disconnect(reader));
    rig.publish(writer, "d/oven/door", "x", 0, false);
    assert_eq!(rig.counter("messages_forwarded"), 1);
}

#[test]
fn a_suback_waits_until_every_shard_knows() {
    let mut rig = Rig::new(2);
    let reader = rig.backend(0);
    rig.run();
    rig.shards[1].is_frozen = true;
    rig[reader].unsent.extend(b"\x82\x06\0\x01\0\x01t\0");
    rig.run();
    assert!(rig[reader].replies.is_empty());
    rig.shards[1].is_frozen = false;
    rig.run();
    assert_eq!(rig[reader].replies, [b"\x90\x03\0\x01\0"]);
}

#[test]
fn the_latest_retained_message_reaches_every_core_until_it_is_cleared() {
    let mut rig = Rig::new(4);
    let (writer, early) = (rig.backend(0), rig.reader(1, "t", 1));
    rig.publish(writer, "t", "old", 1, true);
    rig.publish(writer, "t", "new", 0, true);
    assert!(rig[early].messages.iter().all(|message| !message.retain));
    for core in 0..4 {
        let reader = rig.reader(core, "t/#", 1);
        rig.run();
        assert!(
            rig[reader].messages[0].retain && rig[reader].messages[0].delivery.qos() as u8 == 0
        );
        assert_eq!(rig[reader].texts(), ["new"]);
    }
    rig.publish(writer, "t", "", 1, true);
    let late = rig.reader(2, "#", 1);
    rig.run();
    assert_eq!(rig[late].messages, []);
}

#[test]
fn a_large_retained_set_arrives_whole_and_before_live_messages() {
    let mut rig = Rig::new(2);
    let writer = rig.backend(0);
    for number in 0..12_000 {
        rig[writer].publish(
            &format!("s/{number:05}/a"),
            number.to_string(),
            (number % 2) as u8,
            true,
        );
    }
    rig.run();
    rig[writer].replies.clear();
    let readers = [rig.backend(1), rig.connect(1, "backend", lasting("keeper"))];
    for reader in readers {
        rig[reader].appetite_bytes = 2000;
        rig.subscribe(reader, "s/+/a", 1);
    }
    rig.publish(writer, "s/live/a", "12000", 1, false);
    for reader in readers {
        rig[reader].appetite_bytes = usize::MAX;
        rig.run();
        let mut numbers = rig[reader].numbers();
        numbers[..12_000].sort();
        assert_eq!(numbers, up_to(12_001));
    }
}

#[test]
fn a_subscriber_never_sees_a_retained_topic_go_back() {
    for seed in 0..40 {
        let mut rig = Rig::with(3, crate::rig::settings(), seed);
        let (writer, qos) = (rig.backend(0), (seed % 2) as u8);
        let readers = [rig.backend(1), rig.connect(2, "backend", lasting("keeper"))];
        for number in 0..60 {
            rig[writer].publish("state", number.to_string(), qos, true);
            if number == 20 {
                readers
                    .iter()
                    .for_each(|&it| rig[it].unsent.extend(b"\x82\x0a\0\x01\0\x05state\x01"));
            }
            rig.step();
        }
        rig.run();
        for reader in readers {
            let numbers = rig[reader].numbers();
            assert!(numbers.is_sorted() && numbers.last() == Some(&59), "seed {seed}: {numbers:?}");
        }
    }
}
