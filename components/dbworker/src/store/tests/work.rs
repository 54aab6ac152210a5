//! What requests cost, in SQLite's statements and pages.

use bulkhead_sqlite::Work;

use super::*;

/// With its commit.
fn cost(fixture: &mut Fixture, work: impl FnOnce(&mut Fixture)) -> Work {
    fixture.commit();
    fixture.store.database().checkpoint().unwrap();
    let before = fixture.store.txn.sql().work();
    work(fixture);
    fixture.store.commit().unwrap();
    let after = fixture.store.txn.sql().work();
    assert!(after.statements > before.statements && after.pages_read > before.pages_read);
    Work {
        statements: after.statements - before.statements,
        pages_read: after.pages_read - before.pages_read,
        pages_written: after.pages_written - before.pages_written,
    }
}

fn scale(usual: usize, long: usize) -> usize {
    if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { long } else { usual }
}

#[test]
fn a_broadcast_costs_no_more_for_more_sessions_with_or_without_a_limit() {
    for limit in [None, Some(1000)] {
        let costs = [100, scale(2000, 100_000)].map(|count| {
            let mut fixture = Fixture::with_heap(65_536, 256 << 20);
            fixture.set_role(DEVICE, |role| role.max_queued_messages = limit);
            let sessions: Vec<_> =
                (0..count).map(|it| fixture.subscriber(&it.to_string(), "", "fleet/all")).collect();
            fixture.sweep();
            let cost = cost(&mut fixture, |fixture| {
                assert!((0..50).all(|_| fixture.publish("backend", "fleet/all", 100)));
                fixture.store.sweep(1024).unwrap();
            });
            assert_eq!(fixture.store.txn.counters.queued_messages, 50 * count as u64);
            assert_eq!([0, count - 1].map(|it| fixture.drain(sessions[it]).len()), [50, 50]);
            cost
        });
        assert_eq!(costs[1].statements, costs[0].statements);
        assert!(costs[1].pages_read <= 2 * costs[0].pages_read, "{costs:?}");
        assert!(costs[1].pages_written <= 2 * costs[0].pages_written, "{costs:?}");
    }
}

#[test]
fn a_backlog_drains_at_a_steady_rate_and_is_deleted_in_pages() {
    for sessions in 1..=2 {
        let count = scale(4096, 10_000_000);
        let mut fixture = Fixture::new(count as u64 / 8 + 1024);
        let readers: Vec<_> =
            (0..sessions).map(|it| fixture.subscriber("backend", &it.to_string(), "t")).collect();
        assert!((0..count).all(|_| fixture.publish("meter", "t", 1)));
        let page = |fixture: &mut Fixture| _ = fixture.take_page(readers[0], &mut Vec::new());
        let pages: Vec<_> = (0..count / 512).map(|_| cost(&mut fixture, page).pages_read).collect();
        assert!(
            pages.iter().all(|&it| it < pages[0] * 3 / 2 && pages[0] < it * 3 / 2),
            "{pages:?}"
        );

        for number in 0..sessions {
            let key = key("backend", &number.to_string());
            assert!(
                cost(&mut fixture, |it| _ = it.ask(ToStore::Discard, &key)).pages_read
                    < pages[0] / 4
            );
        }
        assert_eq!(fixture.store.txn.accounts.count(), 0);
        while fixture.store.needs_sweep() {
            assert!(
                cost(&mut fixture, |it| it.store.sweep(256).unwrap()).pages_read < 2 * pages[0]
            );
        }
        assert_eq!(fixture.used_bytes(), 0);
    }
}

#[test]
fn no_request_of_a_session_with_many_filters_or_retained_messages_is_long() {
    let (mut fixture, count) = (Fixture::new(16_384), scale(2000, 10_000));
    assert!((0..count).all(|it| fixture.retain("backend", &format!("t/{it}/v"), 1)));
    let sessions = ["a", "b"].map(|id| fixture.try_open("backend", id).unwrap().0);
    for (session, number) in sessions.into_iter().flat_map(|it| (0..count).map(move |n| (it, n))) {
        assert!(fixture.subscribe(session, &format!("u/+/{number}")));
    }
    let session = sessions[0];
    let requests = [
        (subscribe_request(session, Options(1)), b"t/+/none".to_vec()),
        (fetch_request(session, 256), Vec::new()),
        (ToStore::Scan { filter_bytes: 8 }, b"t/+/none".to_vec()),
        (open_request("backend"), key("backend", "a")),
        (ToStore::Discard, key("backend", "a")),
    ];
    for (head, tail) in requests {
        let mut items = 0;
        let work = cost(&mut fixture, |it| {
            let reply = it.ask(head, &tail);
            assert!(!reply.answer.is_refusal());
            items = reply.items.len();
        });
        // Each of its cursors takes a few statements when it ends, and nothing else grows with the session.
        let most = if head == ToStore::Discard { (1000, 4000) } else { (20, 40) };
        assert!(
            work.statements < most.0 && work.pages_read < most.1 && items <= 256,
            "{head:?}: {work:?}"
        );
    }
    assert!(fixture.subscribe(sessions[1], "t/+/v") && fixture.subscribe(sessions[1], "t/7/#"));
    assert!([0, count - 1].iter().all(|it| fixture.publish("meter", &format!("u/x/{it}"), 1)));
    assert_eq!(fixture.drain(sessions[1]).len(), count + 3);
}

/// Schema 2 took 5 statements for a publish, 2 for each message fetched, and 7 for an acknowledgement.
#[test]
fn a_message_for_one_session_takes_no_more_statements_than_it_did_without_shares() {
    let mut fixture = Fixture::new(16_384);
    let session = fixture.subscriber("backend", "a", "t");
    fixture.sweep();
    let published =
        cost(&mut fixture, |it| assert!((0..200).all(|_| it.publish("meter", "t", 200))));
    let mut page = Vec::new();
    let fetched =
        cost(&mut fixture, |it| page = positions(&it.ask(fetch_request(session, 256), &[])));
    let acknowledged = cost(&mut fixture, |fixture| {
        page.iter()
            .for_each(|&position| _ = fixture.ask(ToStore::Acknowledge { session, position }, &[]));
    });
    let each = [published, fetched, acknowledged].map(|cost| cost.statements / 200);
    assert!(each.iter().zip([5, 2, 7]).all(|(&now, before)| now <= before), "{each:?}");

    // Those of `message`, `queue`, `session`, `ledger` and `state`.
    assert_eq!(cost(&mut fixture, |it| assert!(it.publish("meter", "t", 1))).pages_written, 5);
}
