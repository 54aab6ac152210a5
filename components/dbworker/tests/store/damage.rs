//! Flipped bits and lost blocks, wherever the store has written.

use std::cell::RefCell;
use std::rc::Rc;

use bulkhead_database::{Budget, Database, Disk, Error, Root, fall_back};
use bulkhead_disk_client::model::{Harm, ModelDisk};
use bulkhead_disk_client::{Blocks, LOSS_BLOCKS, Volume};
use bulkhead_protocol_mqtt::store::{Answer, FromStore, Notice, SessionId, ToStore};

use crate::bench::{Bench, disk_of, open, record};
use crate::model::{Model, Workload};

const BUDGET: Budget = Budget { cache_bytes: 1 << 20, log_bytes: 1 << 20 };

fn boot_and_scrub(disk: ModelDisk) -> Bench {
    let mut bench = Bench::on(disk);
    bench.pass_seconds(8);
    bench
}

#[test]
fn a_flipped_bit_or_a_loss_anywhere_costs_nothing_and_is_mended() {
    let (mut bench, mut workload) = (Bench::on(disk_of(2048, 512)), Workload::new(3));
    for step in 0..36 {
        assert!(workload.step(&mut bench));
        if step % 16 == 15 {
            bench.pass_seconds(700);
        }
    }
    let mut disk = bench.disk.lock().clone();
    disk.flush().unwrap();

    let stride = if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 1 } else { 7 };
    let (mut mended, mut renewed) = (0, 0);
    for (index, (volume, block)) in disk.written_blocks().into_iter().step_by(stride).enumerate() {
        let mut damaged = disk.clone();
        match Harm::ALL.get(index % 4) {
            Some(&harm) => damaged.harm(volume, block..block + LOSS_BLOCKS, harm),
            None => damaged.flip_bit(volume, block, index * 7919 % (8 * 4096)),
        }
        let (mut bench, case) = (boot_and_scrub(damaged), format!("{volume:?} {block}"));
        let alarms = ["damaged", "disk_errors", "fall_backs"];
        assert_eq!(alarms.map(|name| bench.counter(name)), [0; 3], "{case}");
        assert_eq!(Root::read(&mut bench.disk).unwrap().1, 0, "{case}");
        let found = Model::read(&mut bench, &Default::default()).without_log();
        assert_eq!(found, workload.allowed[0].clone().without_log(), "{case}");
        mended += bench.counter("mended_pages");
        renewed += bench.counter("damaged_backups");
    }
    assert!(mended > 0 && renewed > 0, "{mended}, {renewed}");
}

/// A session with three messages, of which the backup has the first. All are in the live copy.
fn disk_with_a_backup() -> (ModelDisk, SessionId) {
    let mut bench = Bench::new();
    let session = bench.subscriber(b"a", 9, false);
    bench.ask_all([record("t", b"first", false)]);
    bench.pass_seconds(10);
    bench.ask_all([record("t", b"second", false), record("t", &[1; 20_000], false)]);
    bench.restart();
    bench.greet(2, 0);
    (bench.disk.lock().clone(), session)
}

/// In the live copy and in its mirror.
fn lose_last_page(disk: &mut ModelDisk) {
    let last_page = u64::from(Root::read(disk).unwrap().0.unwrap().pages);
    for volume in [Volume::Database, Volume::BackupB] {
        disk.lose(volume, last_page - 1..last_page);
    }
}

/// What `bulkhead disk restore --backup` does.
fn go_back(bench: &Bench) -> Bench {
    let mut disk = bench.disk.lock().clone();
    fall_back(&mut disk).unwrap().unwrap();
    Bench::on(disk)
}

#[test]
fn a_page_that_is_lost_twice_stops_the_store_until_an_operator_goes_back_to_the_backup() {
    let (mut disk, old_session) = disk_with_a_backup();
    lose_last_page(&mut disk);
    let mut bench = boot_and_scrub(disk);
    assert_eq!(["damaged", "fall_backs"].map(|name| bench.counter(name)), [1, 0]);
    bench.greet(3, 0);
    assert!(!bench.publish("t", false));
    // The next boot knows before it has read that page.
    let mut bench = Bench::on(bench.disk.lock().rebooted(0));
    assert!(bench.counter("damaged") == 1 && !bench.publish("t", false));

    let mut bench = go_back(&bench);
    assert_eq!(["fall_backs", "lost_messages"].map(|name| bench.counter(name)), [1, 2]);
    assert_eq!(bench.fetch(old_session), []);
    let (session, is_resumed) = bench.open_as(open(b"a", 9, false));
    let queue = bench.fetch(session);
    assert_eq!((is_resumed, queue.len(), &*queue[0].1), (true, 1, &b"first"[..]));
}

#[test]
fn a_commit_whose_seal_a_power_cut_took_still_counts_as_lost_after_a_fall_back() {
    let mut bench = Bench::new();
    bench.subscriber(b"a", 9, false);
    bench.pass_seconds(10);
    bench.ask_all([record("t", &[1; 20_000], false)]);
    let seal = |disk: &mut ModelDisk| Root::read(disk).unwrap().0.unwrap().sealed;
    let last_seal = seal(&mut bench.disk.lock().clone());
    let mut cuts = (0..100).map(|seed| bench.disk.lock().rebooted(seed));
    let unsealed = cuts.find(|disk| seal(&mut disk.clone()) != last_seal).unwrap();

    let bench = go_back(&Bench::on(unsealed));
    assert_eq!(["fall_backs", "lost_messages"].map(|name| bench.counter(name)), [1, 1]);
}

#[test]
fn a_database_that_cannot_be_opened_is_left_as_it_is_and_only_clean_sessions_are_served() {
    let mut bench = Bench::on(disk_with_a_backup().0);
    let checkpointed = bench.disk.lock().clone();
    bench.greet(3, 0);
    bench.ask_all([record("t", b"only in the log", false)]);
    let logged = bench.disk.lock().clone();
    let mut disks = [logged.clone(), logged, checkpointed];
    disks[0].lose(Volume::Journal, 0..512);
    disks[1].lose(Volume::Journal, 38..512);
    [Volume::Database, Volume::BackupB].into_iter().for_each(|it| disks[2].lose(it, 0..16));
    for disk in disks {
        let written = disk.counts().writes;
        let mut bench = Bench::on(disk);
        assert!(bench.is_ready() && bench.refusal().is_none() && bench.counter("damaged") == 1);
        let hello =
            ToStore::Hello { incarnation: 2, next_request: 0, key: [1; 16], key_in_use: true };
        let notices = bench.ask(hello, &[]);
        assert!(matches!(notices[1], FromStore::Notice(Notice::Interested { .. })), "{notices:?}");

        assert!(!bench.publish("any", false));
        assert_eq!(bench.answer(open(b"a", 9, false).0, b"a"), Answer::Full);
        assert_eq!(bench.answer(ToStore::Scan { filter_bytes: 1 }, b"#"), Answer::Full);
        assert_eq!(bench.answer(ToStore::Discard, b"operator"), Answer::Done);
        let scanned = bench.answer(ToStore::Scan { filter_bytes: 6 }, b"$SYS/#");
        assert_eq!(scanned, Answer::Scanned { has_more: false });
        assert_eq!(bench.disk.lock().counts().writes, written);
    }
}

#[test]
fn either_place_of_the_root_may_be_lost_and_is_mended() {
    let (mut disk, session) = disk_with_a_backup();
    for blocks in [0..16, 16..32, 0..2] {
        disk.lose(Volume::Journal, blocks);
        let mut bench = Bench::on(disk);
        assert_eq!((bench.fetch(session).len(), bench.counter("mended_pages")), (3, 1));
        assert!(Root::read(&mut bench.disk).unwrap().0.unwrap().backup.is_some());
        disk = bench.disk.lock().clone();
    }
}

#[test]
fn a_statement_that_fails_is_no_reason_to_fall_back() {
    let model = Rc::new(RefCell::new(disk_with_a_backup().0));
    let mut database = Database::open(&(model.clone() as Disk), BUDGET).unwrap();
    database.begin().unwrap();
    database
        .sql()
        .run_script(c"CREATE UNIQUE INDEX one_for_each_topic ON message (topic) WHERE retain = 1")
        .unwrap();
    let error = database.sql().run_script(c"SELECT * FROM absent").unwrap_err();
    assert_eq!(database.explain(error), Error::Sql(error));
    database.commit(database.state()).unwrap();
    drop(database);

    let mut bench = Bench::on(model.borrow().clone());
    bench.restart();
    bench.greet(2, 0);
    assert_eq!([(); 2].map(|()| bench.publish("t", true)), [true, false]);
    bench.pass_seconds(2);
    assert!(bench.publish("t", false));
    assert_eq!(["fall_backs", "queued_messages"].map(|name| bench.counter(name)), [0, 5]);
}
