//! Flipped bits, in every block that the store has written.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bulkhead_database::Root;
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_ipc::messages::store::Outcome;

use crate::bench::{Bench, disk_of, open, record};
use crate::model::{Model, Workload};

/// Boots and scrubs, and restarts the store if it asks for that.
fn boot_and_scrub(disk: ModelDisk) -> Bench {
    let mut bench = Bench::on(disk);
    if catch_unwind(AssertUnwindSafe(|| bench.pass_seconds(8))).is_err() {
        bench.restart();
        bench.greet(1, 0);
    }
    bench
}

#[test]
fn a_flipped_bit_is_never_served_and_any_loss_is_reported() {
    let (mut bench, mut workload) = (Bench::on(disk_of(2048, 512)), Workload::new(3));
    let mut history = Vec::new();
    for step in 0..36 {
        assert!(workload.step(&mut bench));
        history.push(workload.allowed[0].clone());
        if step % 16 == 15 {
            bench.pass_seconds(700);
        }
    }
    let mut disk = bench.disk.lock().clone();
    bulkhead_disk_client::Blocks::flush(&mut disk).unwrap();

    let (mut losses, mut mended, mut renewed) = (0, 0, 0);
    for (index, (volume, block)) in disk.written_blocks().into_iter().enumerate() {
        let mut damaged = disk.clone();
        damaged.flip_bit(volume, block, index * 7919 % (8 * 4096));
        let mut bench = boot_and_scrub(damaged);
        let case = format!("{volume:?} {block}");
        assert!(bench.is_ready(), "{case}: {:?}", bench.refusal());
        let root = Root::read(&mut bench.disk).unwrap();
        assert_eq!(root.1, 0, "{case}");
        let found = Model::read(&mut bench, &Default::default()).without_log();
        if root.0.unwrap().losses == 0 {
            assert_eq!(found, history[history.len() - 1].clone().without_log(), "{case}");
        } else {
            assert!(history.iter().any(|past| past.clone().without_log() == found), "{case}");
            losses += 1;
        }
        mended += bench.counter("mended_pages");
        renewed += bench.counter("damaged_backups");
    }
    assert!(losses > 0 && mended > 0 && renewed > 0, "{losses}, {mended}, {renewed}");
}

/// A session with three messages, of which a backup has the first. All are in the live copy.
fn disk_with_a_backup() -> (ModelDisk, u64) {
    let mut bench = Bench::new();
    let session = bench.subscriber(b"a", 9, false);
    bench.ask_all([record("t", b"first", false)]);
    bench.pass_seconds(10);
    bench.ask_all([record("t", b"second", false), record("t", &[0; 20_000], false)]);
    bench.restart();
    bench.greet(2, 0);
    (bench.disk.lock().clone(), session)
}

#[test]
fn a_fall_back_says_what_was_lost_and_voids_the_ids_of_sessions() {
    let (mut disk, old_session) = disk_with_a_backup();
    let last_page = Root::read(&mut disk).unwrap().0.unwrap().pages;
    disk.flip_bit(Volume::Database, (last_page - 1).into(), 100);
    let mut bench = boot_and_scrub(disk);
    assert_eq!(["fall_backs", "lost_messages"].map(|name| bench.counter(name)), [1, 2]);
    assert_eq!(bench.fetch(old_session), []);
    let (outcome, session) = bench.done(open(b"a", 9, false).0, b"a");
    let queue = bench.fetch(session);
    assert_eq!((outcome, queue.len(), &*queue[0].1), (Outcome::Resumed, 1, &b"first"[..]));
}

#[test]
fn a_commit_whose_seal_a_power_cut_took_still_counts_as_lost_after_a_fall_back() {
    let mut bench = Bench::new();
    bench.subscriber(b"a", 9, false);
    bench.pass_seconds(10);
    bench.ask_all([record("t", &[0; 20_000], false)]);
    let seal = |disk: &mut ModelDisk| Root::read(disk).unwrap().0.unwrap().sealed;
    let last_seal = seal(&mut bench.disk.lock().clone());
    let mut cuts = (0..100).map(|seed| bench.disk.lock().rebooted(seed));
    let unsealed = cuts.find(|disk| seal(&mut disk.clone()) != last_seal).unwrap();

    let mut disk = Bench::on(unsealed).disk.lock().clone();
    let last_page = Root::read(&mut disk).unwrap().0.unwrap().pages;
    disk.flip_bit(Volume::Database, (last_page - 1).into(), 100);
    let bench = boot_and_scrub(disk);
    assert_eq!(["fall_backs", "lost_messages"].map(|name| bench.counter(name)), [1, 1]);
}

#[test]
fn without_a_backup_a_damaged_database_is_left_as_it_is() {
    let mut bench = Bench::new();
    bench.subscriber(b"a", 9, false);
    let whole = bench.disk.lock().clone();
    let mut bad_page = whole.clone();
    bad_page.flip_bit(Volume::Database, 0, 4000);
    let mut no_root = whole;
    bulkhead_disk_client::Blocks::write(&mut no_root, Volume::Journal, 0, &[0; 8192]).unwrap();
    for (disk, cause) in [(bad_page, "page 1 "), (no_root, "root")] {
        let written = disk.counts().writes;
        let bench = Bench::on(disk);
        assert!(bench.refusal().unwrap().0.contains(cause));
        assert_eq!(bench.disk.lock().counts().writes, written);
    }
}
