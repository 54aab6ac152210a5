//! A disk that a release has written. `tests/tests/system/storage` says what is on it, and boots it too.

use std::cell::RefCell;
use std::convert::Infallible;
use std::process::Command;
use std::rc::Rc;

use bulkhead_database::{Budget, COPIES, Database, Disk};
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume};
use bulkhead_disk_format::{Content, Geometry, Medium, examine};
use bulkhead_protocol_mqtt::store::{Answer, SessionId, ToStore};

use crate::bench::{Bench, OPERATOR_KEY, disk_of, key_of, payload_of, record};

struct Image(Vec<u8>);

impl Medium for Image {
    type Error = Infallible;

    fn geometry(&self) -> Geometry {
        Geometry { bytes: self.0.len() as u64, sector_bytes: 512 }
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Infallible> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, _: u64, _: &[u8]) -> Result<(), Infallible> {
        panic!("examining a disk only reads it")
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The store's volumes of the fixture.
fn released_disk() -> ModelDisk {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/disk-version-2.img.gz");
    let mut image = Image(Command::new("gzip").args(["-dc", path]).output().unwrap().stdout);
    let Ok(Content::Ours(found)) = examine(&mut image) else { panic!("it is no data disk") };
    let mut disk = ModelDisk::new(&[]);
    disk.set_salt(found.table.salt);
    for volume in COPIES.into_iter().chain([Volume::Journal]) {
        disk.grow(volume, found.table.blocks(volume));
        for block in 0..disk.blocks(volume) {
            let offset = found.table.locate(volume, block).unwrap() as usize;
            disk.write(volume, block, &image.0[offset..][..BLOCK_BYTES]).unwrap();
        }
    }
    disk.flush().unwrap();
    disk
}

/// Every column of every table, and every index.
fn schema(disk: ModelDisk) -> Vec<String> {
    let disk: Disk = Rc::new(RefCell::new(disk));
    let database = Database::open(&disk, Budget { cache_bytes: 1 << 20, log_bytes: 1 << 20 });
    let mut statements = Vec::new();
    let select = "SELECT sql FROM sqlite_schema ORDER BY name";
    let outcome = database.unwrap().sql().query(select, &[], |row| {
        statements.push(row.text(0)?.split_whitespace().collect());
        Ok::<_, bulkhead_sqlite::Error>(std::ops::ControlFlow::Continue(()))
    });
    outcome.unwrap();
    statements
}

#[test]
fn a_new_database_has_the_schema_of_a_migrated_one() {
    assert_eq!(schema(disk_of(256, 256)), schema(released_disk()));
}

#[test]
fn a_released_disk_gives_its_session_its_queue_and_its_retained_messages() {
    let mut bench = Bench::on(released_disk());
    let session = SessionId::new(2).unwrap();
    bench.ask_all([record("queue", b"new", false)]);
    let queue: Vec<_> = bench.fetch(session).into_iter().map(|(_, payload)| payload).collect();
    assert_eq!(queue, ["in flight", "waiting", &"long ".repeat(4000), "new"].map(str::as_bytes));
    let retained = bench.ask_all([(ToStore::Scan { filter_bytes: 7 }, b"state/#".into())]);
    assert_eq!(payload_of(&retained[0].1), b"retained");
    let alarms = ["fall_backs", "lost_messages", "mended_pages", "disk_errors"];
    assert_eq!(alarms.map(|name| bench.counter(name)), [0; 4]);
}

#[test]
fn a_released_disk_serves_while_it_gets_its_mirror_and_then_outlives_a_loss() {
    let mut bench = Bench::on(released_disk());
    bench.ask_all([record("queue", b"new", false)]);
    assert_eq!(bench.counter("lacks_redundancy"), 1);
    bench.pass_seconds(1);
    assert_eq!(bench.counter("lacks_redundancy"), 0);
    for volume in [Volume::Database, Volume::Journal] {
        let mut disk = bench.disk.lock().rebooted(0);
        disk.lose(volume, 0..16);
        assert_eq!(Bench::on(disk).fetch(SessionId::new(2).unwrap()).len(), 4);
    }
}

#[test]
fn a_system_on_trial_leaves_a_released_disk_alone_until_it_is_confirmed() {
    let mut disk = released_disk();
    disk.set_on_trial(true);
    let written = disk.counts().writes;
    let mut bench = Bench::on(disk);
    assert!(bench.is_ready() && !bench.publish("queue", false));
    bench.pass_seconds(100);
    assert_eq!((bench.disk.lock().counts().writes, bench.counter("disk_failing")), (written, 0));

    bench.disk.lock().set_on_trial(false);
    let starts_over = std::panic::AssertUnwindSafe(|| bench.pass_seconds(1));
    assert!(std::panic::catch_unwind(starts_over).is_err());
    bench.restart();
    bench.greet(2, 0);
    assert_eq!(bench.fetch(SessionId::new(2).unwrap()).len(), 3);
}

#[test]
fn a_system_on_trial_refuses_a_clean_start_that_it_cannot_keep_but_lets_the_operator_in() {
    let mut disk = released_disk();
    disk.set_on_trial(true);
    let mut bench = Bench::on(disk);
    assert_eq!(bench.answer(ToStore::Discard, &key_of(b"a", 9, false)), Answer::Full);
    assert_eq!(bench.answer(ToStore::Discard, OPERATOR_KEY), Answer::Done);
}

#[test]
fn a_power_cut_at_any_point_of_a_released_disks_first_boot_loses_nothing() {
    let (released, session) = (released_disk(), SessionId::new(2).unwrap());
    let expected = Bench::on(released.clone()).fetch(session);
    assert_eq!(expected.len(), 3);
    for operations in 0.. {
        let mut disk = released.clone();
        disk.cut_power_at(operations);
        let mut bench = Bench::on(disk);
        // Its first request makes the store go through the subscriptions.
        bench.ask(ToStore::Ping, &[]);
        let disk = bench.disk.lock().clone();
        assert_eq!(Bench::on(disk.rebooted(operations)).fetch(session), expected, "{operations}");
        if !disk.is_cut() {
            return;
        }
    }
}
