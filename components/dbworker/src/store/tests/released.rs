//! Rows as schema 2 left them, which have none of the columns of schema 3.

use bulkhead_sqlite::values;

use super::*;
use crate::store::Survey;

/// Devices that subscribe to `fleet/all`. The first has so many messages of 30,000 bytes queued.
fn migrated(devices: u64, queued: u64) -> Fixture {
    let Fixture { mut store, disk, .. } = Fixture::new(1024);
    let database = store.database();
    database.begin().unwrap();
    let sql = database.sql();
    for id in 1..=devices {
        let messages = if id == 1 { queued } else { 0 };
        let insert = "INSERT INTO session (id, key, max_messages, max_bytes, refuses, \
                      subscriptions, messages, bytes) VALUES (?, ?, 10, 10, 0, 1, ?3, ?3 * 30009)";
        sql.execute(insert, values![id, &key(&id.to_string(), "")[..], messages]).unwrap();
        let insert = "INSERT INTO subscription (session, filter, qos) VALUES (?, 'fleet/all', 1)";
        sql.execute(insert, values![id]).unwrap();
    }
    for id in devices + 1..=devices + queued {
        let insert =
            "INSERT INTO message VALUES (?, 0, 1, 0, 'fleet/all', 0, NULL, zeroblob(30000), 0)";
        sql.execute(insert, values![id]).unwrap();
        let insert = "INSERT INTO queue (session, position, message, bytes, qos, is_retained) \
                      VALUES (1, ?1, ?1, 30009, 1, 0)";
        sql.execute(insert, values![id]).unwrap();
    }
    sql.execute("UPDATE state SET unsummed_topic = ''", &[]).unwrap();
    let mut state = database.state();
    (state.position, state.queued) = (devices + queued, queued);
    database.commit(state).unwrap();
    drop(store);
    Fixture::on(disk, 64 << 20, 1)
}

#[test]
fn a_session_that_is_far_over_its_share_is_not_ended_for_that_and_drains() {
    // Two thirds of the disk, and all but its reserve.
    for (queued, has_room) in [(90, true), (130, false)] {
        let (mut fixture, session) = (migrated(1, queued), SessionId::new(1).unwrap());
        fixture.sweep();
        assert_eq!(fixture.publish("backend", "fleet/all", 30_000), has_room);
        assert_eq!(fixture.try_open("1", ""), Some((session, true)));
        assert!(fixture.subscribe(session, "fleet/all"));
        assert_eq!(fixture.drain(session).len() as u64, queued + u64::from(has_room));
        fixture.ask(ToStore::Discard, &key("1", ""));
        assert_eq!((fixture.used_bytes(), fixture.store.txn.accounts.count()), (0, 0));
    }
}

#[test]
fn a_shared_filter_gets_its_log_in_pages_and_misses_nothing_meanwhile() {
    let mut fixture = migrated(300, 2);
    let count =
        |it: &Fixture, select| it.store.txn.sql().integers::<1>(select, &[]).unwrap().unwrap()[0];
    assert!(fixture.publish("backend", "fleet/all", 1));
    assert!((1..100).contains(&count(&fixture, "SELECT count(*) FROM cursor")));
    fixture.sweep();
    let rows = count(&fixture, "SELECT count(*) FROM queue");
    assert!(fixture.publish("backend", "fleet/all", 1));
    assert_eq!(count(&fixture, "SELECT count(*) FROM queue"), rows);
    let lengths = [1, 2, 300].map(|id| fixture.drain(SessionId::new(id).unwrap()).len());
    assert_eq!(lengths, [4, 2, 2]);
}

#[test]
fn a_session_counts_as_away_from_the_upgrade_on_and_is_named_as_a_holder() {
    const DAY_MS: u64 = 86_400_000;
    let mut fixture = migrated(1, 2);
    fixture.store.set_time(100 * DAY_MS);
    let is_away_for = |it: &Fixture, days: u64| {
        let found = it.store.inspect(|inspector| inspector.deletable(1, Some(days * 86_400)));
        found.unwrap().is_some()
    };
    assert!(!is_away_for(&fixture, 1));
    fixture.sweep();
    fixture.store.set_time(102 * DAY_MS);
    assert_eq!([2, 3].map(|days| is_away_for(&fixture, days)), [true, false]);

    let mut survey = Survey::default();
    let step = || Some(fixture.store.inspect(|inspector| inspector.survey(&mut survey)).unwrap());
    let usage = std::iter::from_fn(step).flatten().next().unwrap();
    assert_eq!(usage.resources[0].holders[0].name, "1");
}

#[test]
fn a_released_backlog_ends_neither_a_session_with_a_cursor_nor_its_identitys_others() {
    let (mut fixture, session) = (migrated(2, 90), SessionId::new(1).unwrap());
    fixture.sweep();
    // Its share would not admit another session now.
    fixture.set_role(DEVICE, |role| role.share_percent = 100);
    let other = fixture.subscriber("1", "other", "fleet/other");
    fixture.set_role(DEVICE, |_| {});
    assert!(["fleet/all", "fleet/other"].iter().all(|it| fixture.publish("backend", it, 1000)));
    assert!(fixture.exists(session) && fixture.exists(other));
    assert_eq!([session, other].map(|it| fixture.drain(it).len()), [91, 1]);
}

#[test]
fn sessions_that_no_longer_fit_beside_the_whole_cache_open_with_a_smaller_one() {
    const HEAP_BYTES: usize = 64 << 20;
    // Sessions take seven tenths of this heap, and the cache all that it may.
    let heap_with = |cache_bytes| {
        let free_bytes = HEAP_BYTES / 10 * 3 - cache_bytes;
        HeapGauge::new(move || HeapUsage { capacity_bytes: HEAP_BYTES, used_bytes: 0, free_bytes })
    };
    let Fixture { store, disk, requests } = migrated(1, 2);
    drop(store);
    let opened = memory::open_with_cache_that_fits(&heap_with(0), |budget| {
        let database = Database::open(&(disk.clone() as Disk), budget)?;
        Store::load(database, &[1; 16], 1, Rc::new(settings()), heap_with(budget.cache_bytes))
    });
    let mut fixture = Fixture { store: opened.unwrap(), disk, requests };
    let session = SessionId::new(1).unwrap();
    assert_eq!(fixture.try_open("1", ""), Some((session, true)));
    assert!(fixture.subscribe(session, "fleet/all"));
    assert!(fixture.publish("backend", "fleet/all", 1));
    assert_eq!(fixture.drain(session).len(), 3);
}

#[test]
fn a_session_with_more_shapes_than_a_new_one_may_have_keeps_them_all() {
    let mut fixture = migrated(1, 0);
    let filter = |shape: u32| {
        let levels = (0..9).map(|level| if shape >> level & 1 == 1 { "/+" } else { "/x" });
        String::from("fleet") + &String::from_iter(levels)
    };
    let database = fixture.store.database();
    database.begin().unwrap();
    for shape in 1..=300 {
        let insert = "INSERT INTO subscription (session, filter, qos) VALUES (1, ?, 1)";
        database.sql().execute(insert, values![filter(shape).as_str()]).unwrap();
    }
    database.sql().execute("UPDATE session SET subscriptions = 301", &[]).unwrap();
    database.commit(database.state()).unwrap();
    let (mut fixture, session) = (fixture.restarted(), SessionId::new(1).unwrap());
    fixture.sweep();
    assert!((1..=300).all(|shape| fixture.subscribe(session, &filter(shape))));
    assert!(fixture.publish("backend", &filter(300).replace('+', "y"), 1));
    assert_eq!(fixture.drain(session).len(), 1);
}
