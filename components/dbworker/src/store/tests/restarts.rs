//! What holds, and what an operator is told, after the store has restarted.

use bulkhead_ipc::{Instant, Wake};

use super::*;
use crate::monitor::Monitor;

fn warnings(fixture: &Fixture) -> Vec<String> {
    let mut monitor = Monitor::default();
    while monitor.step(&fixture.store, Instant::ZERO, 1000).unwrap() == Wake::Now {}
    Monitor::warnings(&fixture.store).unwrap()
}

#[test]
fn what_is_near_a_limit_is_named_before_another_message_comes_for_it() {
    for laptops in [&["laptop"][..], &["laptop", "other"]] {
        let mut fixture = Fixture::new(4096);
        (0..1100).for_each(|it| _ = fixture.try_open(&it.to_string(), ""));
        laptops.iter().for_each(|id| _ = fixture.subscriber("backend", id, "logs/#"));
        fixture.subscriber("pump", "pump", "devices/pump/#");
        assert!((0..6).all(|_| fixture.publish("backend", "devices/pump/command", 1)));
        (0..).find(|it| !fixture.retain("camera", &format!("devices/camera/{it}"), 50_000));
        fixture.fill("chatty", "logs/a", 50_000);

        let mut fixture = fixture.restarted();
        fixture.set_role(DEVICE, |role| role.max_queued_messages = Some(10));
        let warnings = warnings(&fixture);
        for name in ["session \"laptop\"", "session \"pump\"", "\"camera\" holds"] {
            assert!(warnings.iter().any(|it| it.contains(name)), "{name}: {warnings:?}");
        }
    }
}

#[test]
fn a_session_that_was_connected_at_a_crash_is_away_from_the_next_boot_on() {
    const DAY_MS: u64 = 86_400_000;
    let mut fixture = Fixture::new(1024);
    let sessions =
        Vec::from_iter((0..600).map(|it| fixture.try_open(&it.to_string(), "").unwrap().0));
    fixture.store.welcome(0, 1);
    fixture.sweep();
    let away_for = |fixture: &Fixture, days: u64| {
        let is_away = |session: &&SessionId| {
            let found =
                fixture.store.inspect(|it| it.deletable(session.get(), Some(days * 86_400)));
            found.unwrap().is_some()
        };
        sessions.iter().filter(is_away).count()
    };
    assert_eq!(away_for(&fixture, 0), 0);
    for (incarnation, day) in [(2, 10), (3, 15)] {
        fixture = fixture.restarted();
        fixture.store.set_time(day * DAY_MS);
        fixture.store.welcome(0, incarnation);
        fixture.sweep();
    }
    assert_eq!([5, 6].map(|days| away_for(&fixture, days)), [600, 0]);
}

#[test]
fn a_subscribe_that_is_repeated_after_a_restart_brings_its_retained_messages_once() {
    let mut fixture = Fixture::new(1024);
    assert!(fixture.retain("backend", "fleet/all", 1));
    let (session, _) = fixture.try_open("pump", "").unwrap();
    let request = fixture.request(subscribe_request(session, Options(2)), b"fleet/all");
    for _ in 0..2 {
        assert_eq!(fixture.store.serve(&request).unwrap().answer, Answer::Done);
        fixture = fixture.restarted();
    }
    assert_eq!(fixture.drain(session).len(), 1);
    assert!(fixture.subscribe(session, "fleet/all"));
    assert_eq!(fixture.drain(session).len(), 1);
}
