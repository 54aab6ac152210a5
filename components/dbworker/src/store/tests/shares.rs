//! Greedy identities, full queues, and settings that change.

use std::ops::ControlFlow::Continue;

use super::*;
use crate::store::columns::Owner;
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
fn what_a_wide_filter_may_not_bring_takes_no_room_however_many_have_that_filter() {
    let mut fixture = Fixture::new(PAGES);
    fixture.set_role(DEVICE, |role| role.wide_filters = bulkhead_settings::WideFilters::Narrow);
    let sessions = Vec::from_iter((0..20).map(|it| fixture.subscriber(&it.to_string(), "", "#")));
    let Answer::Opened { session: group, .. } =
        fixture.ask(open_request("0"), b"\xff\x01$share/g/#\0device").answer
    else {
        panic!()
    };
    let join = ToStore::Subscribe {
        session: sessions[0],
        options: Options(1),
        with_retained: false,
        group: Some(group).into(),
    };
    fixture.ask(join, b"$share/g/#");
    let before = fixture.used_bytes();
    assert!((0..50).all(|_| fixture.publish("backend", "devices/other/picture", 100_000)));
    assert_eq!(fixture.used_bytes(), before);
    assert!(fixture.publish("backend", "fleet/all", 1));
    assert!(sessions.into_iter().chain([group]).all(|session| fixture.drain(session).len() == 1));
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

#[test]
fn retained_messages_beyond_a_share_that_others_have_shrunk_cost_no_session_its_queue() {
    let mut fixture = Fixture::new(PAGES);
    let session = fixture.subscriber("camera", "", "fleet/all");
    assert!(fixture.subscribe(session, "devices/camera/command"));
    assert!(fixture.publish("backend", "devices/camera/command", 100));
    (0..).find(|it| !fixture.retain("camera", &format!("devices/camera/{it}"), 10_000));
    fixture.subscriber("backend", "laptop", "logs/#");
    fixture.fill("chatty", "logs/a", 10_000);
    assert!(fixture.publish("backend", "fleet/all", 100) && fixture.exists(session));
    assert!(fixture.publish("backend", "devices/camera/command", 100));
    assert_eq!(fixture.drain(session).len(), 3);
}

#[test]
fn messages_that_have_expired_behind_one_that_stays_do_not_fill_a_log() {
    for identity in ["pump", "backend"] {
        let mut fixture = Fixture::new(PAGES);
        let sessions = ["a", "b"].map(|id| fixture.subscriber(identity, id, "fleet/all"));
        assert!(fixture.publish("meter", "fleet/all", 1));
        for now_ms in (1000..).step_by(2).take(100) {
            let (topic, payload) = ("fleet/all", &[0; 50_000]);
            let passing =
                Message { topic, payload, qos: 1, expires_ms: now_ms, ..Default::default() };
            assert!(fixture.send("meter", passing));
            fixture.store.set_time(now_ms + 2);
            fixture.sweep();
        }
        let id = sessions[0].get();
        let shown = fixture.store.inspect(|it| it.deletable(id, None)).unwrap();
        assert_eq!(shown.map(|(_, totals)| totals.messages), Some(1));
        assert_eq!(sessions.map(|session| fixture.drain(session).len()), [1, 1]);
    }
}

#[test]
fn the_logs_that_only_closed_cursors_keep_count_against_a_share_of_the_heap() {
    let mut fixture = Fixture::with_heap(16_384, 1 << 20);
    'growing: for client in 0..40 {
        let ids = [client.to_string(), "partner".into()];
        let [Some((kept, _)), Some((partner, _))] = ids.map(|id| fixture.try_open("hog", &id))
        else {
            break;
        };
        for number in 0..100 {
            let filter = format!("devices/hog/{client}/{number}");
            if !fixture.subscribe(kept, &filter) || !fixture.subscribe(partner, &filter) {
                break 'growing;
            }
            assert!(fixture.publish("hog", &filter, 1));
            for session in [kept, partner] {
                fixture.ask(ToStore::Unsubscribe { session }, filter.as_bytes());
            }
        }
        fixture.ask(ToStore::Discard, &key("hog", "partner"));
    }
    let heap = fixture.store.sessions.heap_pool(&fixture.store.txn);
    assert!(heap.used < heap.capacity / 3, "{heap:?}");
}

fn percent_of_pages_used(fixture: &mut Fixture) -> u64 {
    fixture.commit();
    fixture.store.database().used_pages().unwrap() * 100 / PAGES
}

#[test]
fn the_subscription_identifiers_of_a_queue_count_with_the_pages_that_they_waste() {
    // With a second session, the identifiers of the logs join each row as it is fetched.
    for shared_filters in [0, 100] {
        let mut fixture = Fixture::new(PAGES);
        let [hog, other] = ["", "other"].map(|id| fixture.try_open("hog", id).unwrap().0);
        for number in 0..220 {
            let level = |bit| if number >> bit & 1 == 1 { "/+" } else { "/x" };
            let filter = format!("devices/hog{}", String::from_iter((0..8).map(level)));
            let options = Options::new(1, false, false, 1 << 27);
            fixture.ask(subscribe_request(hog, options), filter.as_bytes());
            assert!(number >= shared_filters || fixture.subscribe(other, &filter));
        }
        fixture.ask(ToStore::Discard, &key("hog", "other"));
        let (mut after, through) = (Optional::NONE, Position::MAX);
        while fixture.publish("hog", "devices/hog/x/x/x/x/x/x/x/x", 1) {
            let after_retained = Optional::NONE;
            let fetch =
                ToStore::Fetch { session: hog, after, after_retained, through, max_messages: 9 };
            after = positions(&fixture.ask(fetch, &[])).pop().or(after.get()).into();
            fixture.sweep();
        }
        assert!(percent_of_pages_used(&mut fixture) < 30);
        fixture.ask(ToStore::Discard, &key("hog", ""));
        fixture.sweep();
        assert_eq!((fixture.used_bytes(), fixture.store.txn.accounts.count()), (0, 0));
    }
}

#[test]
fn the_topic_at_which_a_scan_rests_counts_against_a_share() {
    let mut fixture = Fixture::new(PAGES);
    assert!(fixture.retain("hog", &format!("devices/hog/{}", "x".repeat(30_000)), 1));
    let mut sessions = 0;
    while sessions < 100
        && let Some((session, _)) = fixture.try_open("hog", &sessions.to_string())
    {
        fixture.subscribe(session, "devices/hog/#");
        for position in positions(&fixture.ask(fetch_request(session, 1), &[])) {
            fixture.ask(ToStore::Acknowledge { session, position }, &[]);
        }
        sessions += 1;
    }
    assert!(percent_of_pages_used(&mut fixture) < 35);
    (0..sessions).for_each(|it| _ = fixture.ask(ToStore::Discard, &key("hog", &it.to_string())));
    assert!(fixture.retain("hog", &format!("devices/hog/{}", "x".repeat(30_000)), 0));
    fixture.sweep();
    assert_eq!((fixture.used_bytes(), fixture.store.txn.accounts.count()), (0, 0));
}

#[test]
fn a_member_that_joins_again_before_the_sweep_comes_to_it_still_learns_of_its_groups_end() {
    let mut fixture = Fixture::new(PAGES);
    let join = |fixture: &mut Fixture, session| {
        let group_key = b"\xff\x01$share/g/fleet/all\0device";
        let Answer::Opened { session: group, .. } =
            fixture.ask(open_request("0"), group_key).answer
        else {
            panic!()
        };
        let (options, group_id) = (Options(1), Some(group).into());
        let join = ToStore::Subscribe { session, options, with_retained: false, group: group_id };
        fixture.ask(join, b"$share/g/fleet/all");
        group
    };
    let members =
        Vec::from_iter((0..30).map(|it| fixture.try_open(&it.to_string(), "").unwrap().0));
    let group = members.iter().map(|&member| join(&mut fixture, member)).max().unwrap();
    while fixture.exists(group) {
        assert!(fixture.publish("backend", "fleet/all", 20_000));
    }
    assert!(fixture.exists(members[29]));
    join(&mut fixture, members[29]);
    fixture.sweep();
    assert!(!fixture.exists(members[29]));
}

#[test]
fn a_backlog_that_two_sessions_of_one_identity_are_charged_for_stops_none_of_its_others() {
    let mut fixture = Fixture::new(PAGES);
    let [_, laptop] = ["old", "laptop"].map(|id| fixture.subscriber("backend", id, "logs/#"));
    let worker = fixture.subscriber("backend", "worker", "readings");
    let count = fixture.fill("chatty", "logs/a", 10_000);
    fixture.ask(ToStore::Unsubscribe { session: laptop }, b"logs/#");
    assert!(fixture.publish("meter", "readings", 1000));
    assert_serves_newcomer(&mut fixture);
    assert_eq!([worker, laptop].map(|session| fixture.drain(session).len()), [1, count]);
}

#[test]
fn an_identity_whose_queues_share_their_messages_keeps_to_its_share_of_the_disk() {
    let mut fixture = Fixture::new(PAGES);
    let filters = ["devices/hog/#", "devices/hog/+", "devices/hog/x"];
    filters.iter().for_each(|filter| _ = fixture.subscriber("hog", filter, filter));
    fixture.fill("hog", "devices/hog/x", 1000);
    (0..).find(|it| !fixture.retain("hog", &format!("own/{it}"), 1000));
    assert!(percent_used(&fixture) <= 25);
}

const GROUP: &str = "$share/g/fleet/all";

/// Gives the group, which the member's identity makes if need be.
fn join_group(fixture: &mut Fixture, identity: &str, session: SessionId) -> SessionId {
    let group_key = [b"\xff\x01", GROUP.as_bytes(), b"\0device"].concat();
    let Answer::Opened { session: group, .. } =
        fixture.ask(open_request(identity), &group_key).answer
    else {
        panic!()
    };
    let (options, with_retained) = (Options(1), false);
    let join = ToStore::Subscribe { session, options, with_retained, group: Some(group).into() };
    assert_eq!(fixture.ask(join, GROUP.as_bytes()).answer, Answer::Done);
    group
}

/// Has a backend take so much that the shares of all others shrink.
fn shrink_shares(fixture: &mut Fixture) {
    fixture.subscriber("backend", "laptop", "logs/#");
    fixture.fill("chatty", "logs/a", 10_000);
}

#[test]
fn what_a_groups_first_member_holds_costs_the_other_members_nothing() {
    for has_log in [false, true] {
        let mut fixture = Fixture::new(PAGES);
        _ = has_log.then(|| fixture.subscriber("hog", "reader", "fleet/all"));
        let [hog, pump] = ["hog", "pump"].map(|it| fixture.try_open(it, "").unwrap().0);
        let group = join_group(&mut fixture, "hog", hog);
        assert!(fixture.publish("backend", "fleet/all", 10));
        assert_eq!(join_group(&mut fixture, "pump", pump), group);
        // Queues of every size, until it is refused even the smallest.
        for (number, count) in (0..60).zip([1000, 1000].into_iter().chain([3; 58])) {
            let topic = format!("devices/hog/{number}");
            let Some((session, _)) = fixture.try_open("hog", &topic) else { break };
            fixture.subscribe(session, &topic);
            (0..count).find(|_| !fixture.publish("hog", &topic, 10_000));
        }
        shrink_shares(&mut fixture);
        assert!((0..5).all(|_| fixture.publish("backend", "fleet/all", 1000)));
        fixture.sweep();
        assert!(fixture.exists(pump));

        let held = |it: &Fixture| Vec::from_iter(it.store.txn.accounts.iter_from(Owner(0)));
        let before = held(&fixture);
        let mut fixture = fixture.restarted();
        assert_eq!((held(&fixture), fixture.drain(group).len()), (before, 6));
    }
}

#[test]
fn a_large_queue_beyond_a_common_logins_share_costs_its_small_sessions_nothing() {
    // With one the broadcast is a row, and with many their sessions alone are beyond the share.
    for count in [1, 600] {
        let mut fixture = Fixture::new(PAGES);
        let small = Vec::from_iter(
            (0..count).map(|it| fixture.subscriber("fleet", &it.to_string(), "fleet/all")),
        );
        assert!(fixture.subscribe(small[0], "devices/fleet/small"));
        let large = fixture.subscriber("fleet", "large", "devices/fleet/large");
        let queued = fixture.fill("backend", "devices/fleet/large", 10_000);
        shrink_shares(&mut fixture);
        assert!((0..20).all(|_| fixture.publish("backend", "fleet/all", 1000)));
        fixture.sweep();
        assert!(small.iter().all(|&session| fixture.exists(session)));
        assert!(fixture.publish("backend", "devices/fleet/small", 1000));
        assert_eq!([small[0], large].map(|it| fixture.drain(it).len()), [21, queued]);
    }
}

#[test]
fn many_small_queues_beside_a_large_one_take_a_bounded_part_of_the_disk() {
    let mut fixture = Fixture::new(PAGES);
    let topics = Vec::from_iter((0..100).map(|it| format!("devices/hog/{it}")));
    topics.iter().for_each(|topic| _ = fixture.subscriber("hog", topic, topic));
    fixture.fill("hog", &topics[0], 10_000);
    for bytes in [100_000, 20_000] {
        topics.iter().for_each(|topic| _ = fixture.publish("hog", topic, bytes));
    }
    assert!(percent_used(&fixture) < 32, "{}", percent_used(&fixture));
}

#[test]
fn a_backlog_that_new_settings_leave_behind_is_still_charged_to_its_sessions() {
    let withdraw = |role: &mut Role| role.subscribe = vec!["devices/{id}/#".into()];
    let limit = |role: &mut Role| role.max_queued_messages = Some(1000);
    for change in [withdraw as fn(&mut Role), limit] {
        let mut fixture = Fixture::new(PAGES);
        let sessions = ["pump", "fan"].map(|it| fixture.subscriber(it, "", "fleet/all"));
        assert!((0..50).all(|_| fixture.publish("backend", "fleet/all", 10_000)));
        fixture.set_role(DEVICE, change);
        fixture.sweep();
        let held = |fixture: &Fixture| fixture.store.txn.accounts.get(Owner(owner_of(1, "pump")));
        assert!(held(&fixture).disk > 500_000);
        assert_eq!(sessions.map(|session| fixture.drain(session).len()), [50, 50]);
        assert!(held(&fixture).disk < 1000);
    }
}

#[test]
fn an_identity_has_only_so_many_different_filters_that_can_match_one_topic() {
    let mut fixture = Fixture::new(4 * PAGES);
    let filter = |number: i32| {
        let level = |bit| if number >> bit & 1 == 1 { "/+" } else { "/x" };
        format!("devices/hog{}", String::from_iter((0..10).map(level)))
    };
    let sessions =
        Vec::from_iter((0..400).map(|it| fixture.try_open("hog", &it.to_string()).unwrap().0));
    let granted = (0..).zip(&sessions).filter(|&(it, &at)| fixture.subscribe(at, &filter(it)));
    // The first has no wildcard.
    assert_eq!(granted.count(), 1 + 256);
    assert!(fixture.subscribe(sessions[399], &filter(7).replace('x', "y")));
    assert!(fixture.subscribe(sessions[399], "devices/hog/+/state"));
    fixture.subscriber("backend", "", &filter(399));

    fixture.ask(ToStore::Unsubscribe { session: sessions[1] }, filter(1).as_bytes());
    fixture.ask(ToStore::Discard, &key("hog", "2"));
    let again = [300, 301, 302].map(|it| fixture.subscribe(sessions[0], &filter(it)));
    assert_eq!(again, [true, true, false]);
}
