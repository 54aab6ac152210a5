//! Greedy identities, full queues, and settings that change.

use std::ops::ControlFlow::Continue;

use super::*;
use crate::store::endings;

/// 4 MiB.
const PAGES: u64 = 1024;

#[track_caller]
fn assert_serves_newcomer(fixture: &mut Fixture) {
    let session = fixture.subscriber("newcomer", "", "devices/newcomer/command");
    assert!(fixture.retain("backend", "devices/newcomer/command", 100));
    assert_eq!(fixture.drain(session).len(), 1);
}

fn percent_used(fixture: &Fixture) -> u64 {
    fixture.used_bytes() * 100 / fixture.store.txn.capacity.disk
}

#[test]
fn many_identities_that_retain_all_they_can_leave_room_whatever_their_rows_waste() {
    for (topic_bytes, bytes) in [(1, 2100), (1, 50_000), (1100, 1)] {
        let (mut fixture, padding) = (Fixture::new(PAGES), "x".repeat(topic_bytes));
        for hog in 0..8 {
            let identity = format!("hog{hog}");
            (0..).find(|it| !fixture.retain(&identity, &format!("{hog}/{it}{padding}"), bytes));
            assert!(hog > 0 || (15..=21).contains(&percent_used(&fixture)));
        }
        assert_serves_newcomer(&mut fixture);
    }
}

#[test]
fn a_forgotten_session_stops_only_its_own_topics_and_stops_counting_when_it_is_deleted() {
    for client_ids in [&["laptop"][..], &["laptop", "other"]] {
        let mut fixture = Fixture::new(PAGES);
        client_ids.iter().for_each(|id| _ = fixture.subscriber("backend", id, "logs/#"));
        let worker = fixture.subscriber("backend", "worker", "readings");
        fixture.fill("chatty", "logs/a", 1000);
        assert!((45..=65).contains(&percent_used(&fixture)), "{}", percent_used(&fixture));
        assert!(fixture.publish("meter", "readings", 1000));
        assert_eq!(fixture.drain(worker).len(), 1);
        assert_serves_newcomer(&mut fixture);
        client_ids.iter().for_each(|id| _ = fixture.ask(ToStore::Discard, &key("backend", id)));
        assert!(fixture.subscribe(worker, "logs/#"));
        assert!(fixture.fill("chatty", "logs/a", 1000) > 300);
    }
}

#[test]
fn one_publisher_takes_neither_all_of_a_refusing_queue_nor_of_the_telemetry_backlog() {
    for (topic, sessions) in [("t", 1), ("t", 2), ("logged/t", 0)] {
        let mut fixture = Fixture::new(PAGES);
        (0..sessions).for_each(|it| _ = fixture.subscriber("backend", &it.to_string(), "t"));
        assert!(fixture.fill("hog", topic, 1000) > 1000);
        assert!(fixture.fill("second", topic, 1000) > 100);
        assert!((0..50).all(|it| fixture.publish(&it.to_string(), topic, 1000)));
    }
}

#[test]
fn a_full_queue_refuses_what_is_meant_for_it_and_is_ended_by_what_is_not() {
    let mut fixture = Fixture::new(PAGES);
    let session = fixture.subscriber("pump", "pump", "devices/pump/#");
    assert!(fixture.subscribe(session, "fleet/all"));
    let count = fixture.fill("backend", "devices/pump/command", 1000);
    assert!(fixture.exists(session) && count > 500);
    assert!(fixture.publish("backend", "fleet/all", 1000));
    assert_eq!(fixture.try_open("pump", "pump").map(|(_, is_resumed)| is_resumed), Some(false));
    let mut ended = Vec::new();
    let visited = endings::visit(fixture.store.txn.sql(), |it| {
        ended.push((it.key.to_vec(), it.unix_ms, it.lost.messages));
        Continue(())
    });
    assert_eq!((visited, ended), (Ok(()), vec![(key("pump", "pump"), 1000, count as u64)]));
    assert_eq!(fixture.store.commit().unwrap().evictions.len(), 1);
}

#[test]
fn the_laggards_of_a_log_are_ended_only_when_it_is_beyond_one_share_and_stop_nobody() {
    let mut fixture = Fixture::new(PAGES);
    let away: Vec<_> =
        (0..40).map(|it| fixture.subscriber(&it.to_string(), "", "fleet/all")).collect();
    let (reader, mut count) = (fixture.subscriber("reader", "", "fleet/all"), 0);
    for round in 0..20 {
        assert!((0..100).all(|_| fixture.publish("backend", "fleet/all", 1000)));
        count += fixture.drain(reader).len();
        fixture.sweep();
        assert!(round > 4 || away.iter().all(|&session| fixture.exists(session)));
    }
    assert_eq!((count, fixture.store.txn.counters.ended_sessions), (2000, 40));
    assert!(percent_used(&fixture) < 2);
}

#[test]
fn a_client_that_never_acknowledges_cannot_keep_a_whole_log_on_the_disk() {
    let mut fixture = Fixture::new(PAGES);
    let [hog, reader] = ["hog", "reader"].map(|it| fixture.subscriber(it, "", "fleet/all"));
    let mut after = Optional::NONE;
    for _ in 0..150 {
        assert!(fixture.publish("backend", "fleet/all", 30_000));
        assert_eq!(fixture.drain(reader).len(), 1);
        let (after_retained, through) = (Optional::NONE, Position::MAX);
        let fetch =
            ToStore::Fetch { session: hog, after, after_retained, through, max_messages: 9 };
        after = positions(&fixture.ask(fetch, &[])).pop().or(after.get()).into();
        fixture.sweep();
        assert!(percent_used(&fixture) < 30);
    }
    assert!(!fixture.exists(hog));
}

#[test]
fn deep_filters_and_many_sessions_leave_heap_for_others_and_the_operator() {
    let mut fixture = Fixture::with_heap(16_384, 1 << 20);
    let (hog, _) = fixture.try_open("hog", "").unwrap();
    let deep = |number| format!("devices/hog/{number}{}", "/+".repeat(125));
    assert!((5..30).contains(&(0..).take_while(|&it| fixture.subscribe(hog, &deep(it))).count()));
    (0..).find(|it| fixture.try_open("backend", &it.to_string()).is_none());
    assert_serves_newcomer(&mut fixture);
    (0..).find(|it| fixture.try_open(&it.to_string(), "").is_none());
    fixture.subscriber("operator", "", "$SYS/#");
}

#[test]
fn a_limit_follows_the_settings_and_counts_exactly_for_few_sessions_and_for_many() {
    for count in [1, 3, 40] {
        let mut fixture = Fixture::new(PAGES);
        let sessions: Vec<_> =
            (0..count).map(|it| fixture.subscriber("backend", &it.to_string(), "t")).collect();
        assert!((0..4).all(|_| fixture.publish("meter", "t", 1)));
        fixture.set_role(BACKEND, |role| role.max_queued_messages = Some(10));
        assert_eq!(fixture.fill("meter", "t", 1), 6);
        sessions.iter().for_each(|&session| assert_eq!(fixture.drain(session).len(), 10));

        fixture.set_role(BACKEND, |role| {
            (role.max_queued_messages, role.when_queue_full) = (Some(5), QueueFull::DropOldest);
        });
        assert!((1..=12).all(|bytes| fixture.publish("meter", "t", bytes)));
        for session in sessions {
            let lengths = fixture
                .drain(session)
                .into_iter()
                .map(|it| Message::parse(&it).unwrap().payload.len());
            assert!(lengths.eq(8..=12));
        }
        assert_eq!(fixture.store.txn.counters.dropped_oldest, 7 * count);
    }
}

#[test]
fn a_withdrawn_subscription_keeps_what_it_has_takes_no_more_and_goes_on_when_it_is_allowed() {
    for count in [1, 30] {
        let mut fixture = Fixture::new(PAGES);
        let reader = fixture.subscriber("reader", "", "fleet/a");
        let sessions: Vec<_> = (0..count)
            .map(|it| fixture.subscriber("backend", &it.to_string(), "fleet/a"))
            .collect();
        assert!(fixture.publish("meter", "fleet/a", 1));
        fixture.set_role(BACKEND, |role| role.subscribe = vec!["other/#".into()]);
        for _ in 0..100 {
            assert!(fixture.publish("meter", "fleet/a", 50_000));
            fixture.drain(reader);
            fixture.sweep();
        }
        assert!(percent_used(&fixture) < 2);
        fixture.set_role(BACKEND, |_| {});
        assert!(fixture.publish("meter", "fleet/a", 2));
        sessions.iter().for_each(|&session| assert_eq!(fixture.drain(session).len(), 2));
    }
}

#[test]
fn a_message_that_a_role_denies_is_neither_queued_nor_refused_for_it() {
    let mut fixture = Fixture::new(PAGES);
    fixture.set_role(BACKEND, |role| {
        (role.deny, role.max_queued_messages) = (vec!["secret".into()], Some(2))
    });
    let sessions = ["a", "b"].map(|id| fixture.subscriber("backend", id, "#"));
    assert!((0..5).all(|_| fixture.publish("meter", "secret", 1)));
    assert_eq!(fixture.fill("meter", "t", 1), 2);
    assert!(fixture.publish("meter", "secret", 1));
    assert_eq!(sessions.map(|session| fixture.drain(session).len()), [2, 2]);
}

#[test]
fn the_members_of_a_group_that_is_ended_are_ended_too() {
    let mut fixture = Fixture::new(PAGES);
    let Answer::Opened { session: group, .. } =
        fixture.ask(open_request("0"), b"\xff\x01$share/g/fleet/all\0device").answer
    else {
        panic!()
    };
    for number in 0..30 {
        let (session, _) = fixture.try_open(&number.to_string(), "").unwrap();
        let (options, group) = (Options(1), Some(group).into());
        let join = ToStore::Subscribe { session, options, with_retained: false, group };
        fixture.ask(join, b"$share/g/fleet/all");
    }
    assert!((0..100).all(|_| fixture.publish("backend", "fleet/all", 20_000)));
    fixture.sweep();
    assert_eq!((fixture.store.sessions.count(), fixture.used_bytes()), (0, 0));
}

#[test]
fn a_purge_takes_one_identitys_part_of_a_shared_log_and_leaves_the_others() {
    let mut fixture = Fixture::new(PAGES);
    let [gone, kept] = ["gone", "kept"].map(|it| fixture.subscriber(it, "", "fleet/all"));
    assert!((0..100).all(|_| fixture.publish("backend", "fleet/all", 10)));
    assert!(fixture.retain("gone", "fleet/own", 10));
    assert_eq!(fixture.drain(kept).len(), 100);
    assert!(fixture.publish("backend", "fleet/all", 10));
    let mut done = Default::default();
    while !fixture.store.purge(1, "gone", &mut done).unwrap() {}
    assert_eq!((done.sessions, done.retained_messages, fixture.exists(gone)), (1, 1, false));
    assert_eq!(
        fixture.store.txn.sql().integers("SELECT count(*) FROM message", &[]),
        Ok(Some([1]))
    );
    assert_eq!(fixture.drain(kept).len(), 1);
}

#[test]
fn a_session_that_unsubscribes_from_more_than_its_share_is_ended() {
    let mut fixture = Fixture::new(PAGES);
    let [backend, device] = ["backend", "pump"].map(|it| fixture.subscriber(it, "", "fleet/all"));
    let count = fixture.fill("meter", "fleet/all", 10_000);
    assert!(fixture.exists(device));
    fixture.ask(ToStore::Unsubscribe { session: device }, b"fleet/all");
    assert_eq!((fixture.exists(device), fixture.drain(backend).len()), (false, count));
}
