//! Power cuts and disk errors in a mixed workload, which checkpoints, backs up and spills its log.

use bulkhead_disk_client::model::{ModelDisk, Operation};
use bulkhead_protocol_mqtt::store::{Answer, Optional, ToStore};

use crate::bench::{Bench, disk_of};
use crate::model::{Model, Workload};

const HEAP_BYTES: usize = 1 << 20;
const STEPS: usize = 40;
const SEEDS_FOR_EACH_CUT: u64 = 10;

fn blank() -> ModelDisk {
    disk_of(2048, 512)
}

#[track_caller]
fn check(disk: ModelDisk, workload: &Workload, case: &str) {
    let mut bench = Bench::with_heap(disk, HEAP_BYTES);
    assert!(bench.is_ready(), "{case}: {:?}", bench.refusal());
    let found = Model::read(&mut bench, &workload.flushed_log);
    assert!(workload.allowed.contains(&found), "{case}: {found:?}\nnot in {:?}", workload.allowed);
    let alarms =
        ["fall_backs", "lost_after_unix_ms", "lost_messages", "mended_pages", "disk_errors"];
    assert_eq!(alarms.map(|name| bench.counter(name)), [0; 5], "{case}");
}

/// Cuts the power at one in `stride` of a workload's writes and flushes, and gives the number of reboots.
fn cut_everywhere(seed: u64, stride: u64) -> u64 {
    for operations in (seed % stride..).step_by(stride as usize) {
        let (mut disk, mut workload) = (blank(), Workload::new(seed));
        disk.cut_power_at(operations);
        let mut bench = Bench::with_heap(disk, HEAP_BYTES);
        let _ = bench.is_ready()
            && (0..STEPS).all(|_| workload.step(&mut bench) && !bench.disk.lock().is_cut());
        let disk = bench.disk.lock().clone();
        if !disk.is_cut() {
            return operations / stride * SEEDS_FOR_EACH_CUT;
        }
        for tear in (0..SEEDS_FOR_EACH_CUT).map(|n| operations * SEEDS_FOR_EACH_CUT + n) {
            let (mut found, case) = (disk.rebooted(tear), format!("workload {seed}, tear {tear}"));
            // Now and then the power fails once more, during the recovery.
            if tear % 5 == 0 {
                found.cut_power_at(tear / 5 % 40);
                found = Bench::with_heap(found, HEAP_BYTES).disk.lock().rebooted(tear);
            }
            check(found, &workload, &case);
        }
    }
    unreachable!()
}

#[test]
fn ten_thousand_cuts_lose_nothing_acknowledged_and_invent_nothing() {
    let is_long = std::env::var_os("BULKHEAD_LONG_TESTS").is_some();
    // The short run still cuts all through each workload, but not at each operation.
    let (wanted, stride) = if is_long { (10_000, 1) } else { (800, 11) };
    let (mut seeds, mut cuts) = (0.., 0);
    while cuts < wanted {
        cuts += cut_everywhere(seeds.next().unwrap(), stride);
    }
}

#[test]
fn the_workload_reaches_backups_and_checkpoints() {
    let (mut bench, mut workload) = (Bench::with_heap(blank(), HEAP_BYTES), Workload::new(0));
    assert!((0..STEPS).all(|_| workload.step(&mut bench)));
    assert!(bench.counter("backups") > 0 && bench.counter("scrubs") > 0);
    assert!(bench.disk.lock().counts().blocks_written > 512);
}

#[test]
fn an_error_at_any_point_loses_nothing_acknowledged() {
    let operations = [(Operation::Write, 7), (Operation::Flush, 1), (Operation::Read, 5)];
    for (operation, stride) in operations {
        for skip in (0..70).map(|n| n * stride) {
            let (mut bench, mut workload) =
                (Bench::with_heap(blank(), HEAP_BYTES), Workload::new(skip));
            let case = format!("{operation:?} {skip}");
            bench.disk.lock().fail(operation, skip, 1 + skip % 3);
            if !(0..STEPS).all(|_| workload.step(&mut bench)) {
                check(bench.disk.lock().rebooted(skip), &workload, &case);
            }
            bench.disk.lock().heal();
            bench.pass_seconds(5);
            assert_eq!(bench.counter("disk_failing"), 0, "{case}");
            // Once the disk has taken another commit, what was refused can never come back.
            assert!((0..10).all(|_| workload.step(&mut bench)), "{case}");
            check(bench.disk.lock().rebooted(skip), &workload, &case);
        }
    }
}

#[test]
fn a_session_that_is_left_while_the_disk_fails_expires_unless_its_client_is_back() {
    let mut bench = Bench::new();
    let open = ToStore::Open { owner: 1, listener: 0, creates: true, is_held: true, expiry_s: 60 };
    let sessions = [b"left", b"back"].map(|key| bench.open(open, key).0);
    bench.disk.lock().fail(Operation::Flush, 0, u64::MAX);
    for session in sessions {
        let close = ToStore::Close { session, new_expiry_s: Optional::NONE };
        assert_eq!(bench.answer(close, b""), Answer::Full);
    }
    assert_eq!(bench.open(open, b"back"), (sessions[1], true));
    bench.disk.lock().heal();
    bench.pass_seconds(5);
    assert_eq!(bench.counter("sessions"), 2);
    bench.pass_seconds(60);
    assert_eq!((bench.counter("sessions"), bench.open(open, b"back").1), (1, true));
}
