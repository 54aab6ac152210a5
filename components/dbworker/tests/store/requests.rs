//! The store against a shard that repeats itself or misbehaves. The broker's tests show the rest.

use std::num::NonZeroU64;

use bulkhead_protocol_mqtt::store::{
    Answer, FromStore, Item, MAX_IN_FLIGHT, Position, Publisher, SessionId, ToStore,
};

use crate::bench::{
    Bench, PUBLISH, disk_of, fetch_after, is_stored, key_of, publish_as, record, subscribe,
};

#[test]
fn a_repeated_record_has_its_first_outcome_and_no_second_effect() {
    let mut bench = Bench::new();
    let session = bench.subscriber(b"a", 1, true);
    assert_eq!([bench.publish("t", false), bench.publish("t", false)], [true, false]);
    let position = bench.queue(session)[0];
    bench.answer(ToStore::Acknowledge { session, position }, &[]);

    bench.restart();
    bench.greet(1, 2);
    assert_eq!([bench.publish("t", false), bench.publish("t", false)], [true, false]);
    assert_eq!(bench.queue(session), []);
    bench.greet(2, 0);
    bench.publish("t", false);
    assert_eq!(bench.queue(session).len(), 1);
}

#[test]
fn a_record_that_one_queue_refuses_changes_nothing() {
    let mut bench = Bench::new();
    let (willing, _) = (bench.subscriber(b"a", 9, false), bench.subscriber(b"b", 0, true));
    assert!(!bench.publish("t", true));
    assert_eq!(bench.queue(willing), []);
    assert_eq!(bench.ask(ToStore::Scan { filter_bytes: 1 }, b"#").len(), 1);
}

#[test]
fn a_full_queue_keeps_what_is_in_flight_and_a_new_subscriptions_retained_set() {
    let mut bench = Bench::new();
    for topic in ["t", "t-other", "t/a", "t/b"] {
        bench.publish(topic, true);
    }
    let session = bench.subscriber(b"a", 2, false);
    bench.publish("t", false);
    let in_flight = bench.queue(session);
    assert_eq!(in_flight.len(), 4);
    (0..5).for_each(|_| assert!(bench.publish("t", false)));
    let queue = bench.queue(session);
    let newest = Position::new(in_flight[3].get() + 5).unwrap();
    assert_eq!((&queue[..4], &queue[4..]), (&in_flight[..], &[newest][..]));
}

#[test]
fn a_malformed_request_cuts_its_shard_off() {
    let session = SessionId::new(1).unwrap();
    let cases: [(ToStore, &[u8]); 5] = [
        (PUBLISH, b"\x01\0\x09\0ab"),
        (PUBLISH, b"\x01\0\x01\0#"),
        (ToStore::Scan { filter_bytes: 9 }, b"a"),
        (subscribe(session, 1), b"a/#/b"),
        (subscribe(session, 3), b"a"),
    ];
    for (request, tail) in cases {
        let mut bench = Bench::new();
        assert_eq!(bench.ask(request, tail), []);
        assert_eq!(bench.ask(ToStore::Ping, &[]), []);
        assert_eq!(bench.counter("peer_violations"), 1);
    }
}

#[test]
fn all_that_has_come_shares_one_flush() {
    let mut bench = Bench::on(disk_of(2048, 2048));
    bench.subscriber(b"a", u32::MAX, false);
    let before = bench.disk.lock().counts().flushes;
    let answers = bench.ask_all((0..400).map(|_| record("t", b"x", false)));
    assert_eq!(answers.len(), 400);
    // The other is for the header of a log that was empty.
    assert!((1..=2).contains(&(bench.disk.lock().counts().flushes - before)));
}

#[test]
fn a_payload_is_stored_once_and_goes_with_its_last_holder() {
    let mut bench = Bench::new();
    let sessions: Vec<_> = (0..20).map(|key| bench.subscriber(&[key], 9, false)).collect();
    let before = bench.counter("used_bytes");
    bench.ask_all([record("t", &[7; 200_000], false)]);
    assert!((190_000..250_000).contains(&(bench.counter("used_bytes") - before)));
    for &session in &sessions[1..] {
        let [(position, ref payload)] = bench.fetch(session)[..] else { panic!("not one message") };
        assert_eq!(payload.len(), 200_000);
        bench.answer(ToStore::Acknowledge { session, position }, &[]);
    }
    assert!(bench.counter("used_bytes") > before + 190_000);
    bench.answer(ToStore::Discard, &key_of(&[0], 9, false));
    assert_eq!((bench.counter("used_bytes"), bench.counter("queued_messages")), (before, 0));
}

#[test]
fn a_message_too_large_for_the_journal_is_refused_alone() {
    let mut bench = Bench::on(disk_of(2048, 160));
    let session = bench.subscriber(b"a", 9, false);
    let payloads = [&[1][..], &[2; 600_000], &[3; 300_000], &[4]];
    let answers = bench.ask_all(payloads.map(|payload| record("t", payload, false)));
    let is_done = |(answer, _): &_| {
        matches!(answer, FromStore::Answer { answer: Answer::Published { .. }, .. })
    };
    assert_eq!(answers.iter().map(is_done).collect::<Vec<_>>(), [true, false, true, true]);
    assert_eq!(bench.fetch(session).iter().map(|(_, it)| it[0]).collect::<Vec<_>>(), [1, 3, 4]);
    assert_eq!(bench.counter("disk_errors"), 0);
}

#[test]
fn a_full_store_says_so_and_takes_new_room_into_use() {
    let mut bench = Bench::on(disk_of(256, 256));
    // No single identity can fill it.
    let mut owners = 1..;
    let mut publish = |bench: &mut Bench| {
        let owner = NonZeroU64::new(owners.next().unwrap());
        let publisher = Publisher { owner, max_retained: 1, ..Publisher::default() };
        is_stored(
            bench.answer(publish_as(publisher), &record(&format!("{owner:?}"), &[0; 2000], true).1),
        )
    };
    assert!((0..1000).any(|_| !publish(&mut bench)));
    assert_eq!(bench.counter("full"), 1);
    for copy in bulkhead_database::COPIES {
        bench.disk.lock().grow(copy, 512);
    }
    bench.pass_seconds(1);
    assert_eq!((bench.counter("full"), publish(&mut bench)), (0, true));
}

#[test]
fn a_packet_id_that_is_never_acknowledged_is_never_given_again() {
    let mut bench = Bench::on(disk_of(2048, 2048));
    let session = bench.subscriber(b"a", u32::MAX, false);
    let (mut after, mut ids) = (None, Vec::new());
    while ids.len() <= 2 * MAX_IN_FLIGHT + 300 {
        bench.ask_all((0..256).map(|_| record("t", b"x", false)));
        let mut acknowledgements = Vec::new();
        for answer in bench.ask(fetch_after(session, after, 256), &[]) {
            if let FromStore::Item(Item::Queued { position, packet_id, .. }) = answer {
                if !ids.is_empty() {
                    acknowledgements.push((ToStore::Acknowledge { session, position }, Vec::new()));
                }
                ids.push(packet_id.get());
                after = Some(position);
            }
        }
        bench.ask_all(acknowledgements);
    }
    assert_eq!(ids[65_534..65_537], [65_535, 2, 3]);
}

#[test]
fn a_commit_carries_little_of_a_long_deletion_but_more_than_it_adds() {
    let mut bench = Bench::on(disk_of(4096, 2048));
    bench.subscriber(b"a", u32::MAX, false);
    bench.ask_all((0..5000).map(|_| record("t", b"x", false)));
    bench.answer(ToStore::Discard, &key_of(b"a", u32::MAX, false));
    let mut deleted_beside = |publishes| {
        let before = bench.counter("queued_messages");
        bench.ask_all((0..publishes).map(|_| record("other", b"x", true)));
        before - bench.counter("queued_messages")
    };
    assert!((32..=64).contains(&deleted_beside(1)));
    assert!((400..500).contains(&deleted_beside(200)));
    bench.pass_seconds(1);
    assert_eq!(bench.counter("queued_messages"), 0);
}
