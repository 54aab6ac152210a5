//! One loss anywhere costs no record, and two are reported with their offsets.

use bulkhead_disk_client::model::{Harm, ModelDisk, Operation};
use bulkhead_disk_client::{Blocks, LOSS_BLOCKS};
use bulkhead_telemetry_format::{Cursor, Log};

use crate::{VOLUME, fill, message, new_log, read, reopen, stamp};

/// The smallest that a disk has. Its segments have 32 blocks.
const BLOCKS: u64 = 1024;

/// Each place in turn with each kind of harm, or outside the long tests some of those.
fn losses(short_stride: usize, offset: u64) -> impl Iterator<Item = (u64, Harm)> {
    let stride = if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 1 } else { short_stride };
    let all = (0..BLOCKS).flat_map(|first| Harm::ALL.map(|harm| (first, harm)));
    all.skip(offset as usize % stride).step_by(stride)
}

fn harmed(disk: &ModelDisk, seed: u64, (first, harm): (u64, Harm)) -> ModelDisk {
    let mut disk = disk.rebooted(seed);
    disk.harm(VOLUME, first..first + LOSS_BLOCKS, harm);
    disk
}

fn mend_all(log: &mut Log, disk: &mut ModelDisk) -> u64 {
    log.commit(disk).unwrap();
    log.segments().map(|segment| log.mend(disk, segment).unwrap()).sum()
}

#[test]
fn any_loss_in_a_log_that_has_wrapped_is_read_through_reported_and_mended() {
    let (mut log, mut whole) = new_log(BLOCKS);
    (0..75).for_each(|_| fill(&mut log, &mut whole, 13, 3000));
    assert!(log.is_redundant() && log.summary().first_offset > 0);
    let mut mended = 0;
    for loss in losses(29, 0) {
        let mut disk = harmed(&whole, 0, loss);
        let mut found = reopen(&mut disk);
        assert_eq!(found.summary(), log.summary(), "{loss:?}");
        let verification = found.verify(&mut disk).unwrap();
        assert_eq!(mend_all(&mut found, &mut disk), verification.mendable_blocks, "{loss:?}");
        assert!(verification.lost.is_empty() && found.verify(&mut disk).unwrap().is_sound());
        mended += verification.mendable_blocks;
    }
    assert!(mended > 1000, "{mended}");
}

#[test]
fn a_loss_in_the_open_segment_is_not_passed_on_to_its_parity() {
    let (mut log, mut whole) = new_log(BLOCKS);
    fill(&mut log, &mut whole, 20, 4000);
    // The first segment, and the two sets that take turns for it.
    for first in (20..64).chain(620..700) {
        let mut disk = harmed(&whole, 0, (first, Harm::ALL[first as usize % 3]));
        let mut log = Log::open(&mut disk).unwrap();
        fill(&mut log, &mut disk, 20, 4000);
        assert_eq!(reopen(&mut disk).summary().next_offset, 40, "{first}");
    }
}

#[test]
fn reads_that_fail_for_a_moment_spoil_no_parity() {
    let (mut log, mut whole) = new_log(BLOCKS);
    fill(&mut log, &mut whole, 20, 4000);
    for failures in (1..40).chain([u64::MAX]) {
        let mut disk = whole.clone();
        let mut log = Log::open(&mut disk).unwrap();
        log.append(&mut disk, stamp(20), &message(20, 8000)).unwrap();
        disk.fail(Operation::Read, 0, failures);
        log.commit(&mut disk).ok();
        disk.heal();
        fill(&mut log, &mut disk, 20, 4000);
        let mut disk = harmed(&disk, 0, (32, Harm::Zeroed));
        assert_eq!(reopen(&mut disk).summary().next_offset, 41, "{failures}");
    }
}

#[test]
fn any_loss_together_with_a_power_cut_at_any_point_costs_no_committed_record() {
    for operations in 0.. {
        let ((mut log, mut disk), mut committed) = (new_log(BLOCKS), 0);
        fill(&mut log, &mut disk, 0, 0);
        disk.cut_power_at(operations);
        for (offset, bytes) in (0..).zip([100, 9000, 70_000, 50, 60_000, 5000, 10]) {
            let appended = log.append(&mut disk, stamp(offset), &message(offset, bytes));
            committed += u64::from(appended.and_then(|()| log.commit(&mut disk)).is_ok());
        }
        if !disk.is_cut() {
            return;
        }
        for loss in
            losses(11, operations).filter(|(first, _)| *first < 80 || (620..720).contains(first))
        {
            let found = reopen(&mut harmed(&disk, operations + loss.0, loss)).summary();
            assert!(found.next_offset >= committed, "{operations}, {loss:?}");
        }
    }
}

#[test]
fn two_losses_in_a_column_are_reported_with_the_offsets_that_they_cost() {
    let (mut log, mut disk) = new_log(BLOCKS);
    fill(&mut log, &mut disk, 300, 1000);
    [35, 35 + LOSS_BLOCKS].into_iter().for_each(|block| disk.lose(VOLUME, block..block + 1));
    let (offsets, _) = read(&log, &mut disk, Cursor::at_offset(0));
    let missing = Vec::from_iter((0..300).filter(|offset| !offsets.contains(offset)));
    let lost = log.verify(&mut disk).unwrap().lost;
    assert_eq!((lost.len(), Vec::from_iter(lost.into_iter().flatten())), (2, missing));
}

/// A log on trial is written as the first release wrote it.
fn released_log(records: u64) -> ModelDisk {
    let (mut log, mut disk) = new_log(BLOCKS);
    disk.set_on_trial(true);
    fill(&mut log, &mut disk, records, 4000);
    assert!(log.version() == 1 && !log.can_add_parity(&disk));
    disk.lose(VOLUME, 28..32);
    disk.set_on_trial(false);
    disk.rebooted(0)
}

fn add_all_parity(log: &mut Log, disk: &mut ModelDisk) -> bool {
    while log.can_add_parity(disk) {
        if log.add_parity(disk).is_err() {
            return false;
        }
    }
    true
}

#[test]
fn a_released_log_gets_its_parity_and_no_cut_costs_a_record() {
    let released = released_log(110);
    for operations in 0.. {
        let mut cut = released.clone();
        cut.cut_power_at(operations);
        let is_done = add_all_parity(&mut Log::open(&mut cut).unwrap(), &mut cut);
        let mut disk = cut.rebooted(operations);
        let mut log = reopen(&mut disk);
        assert!(add_all_parity(&mut log, &mut disk) && log.is_redundant() && log.version() == 2);
        let found = reopen(&mut harmed(&disk, 0, (32 + operations * 5, Harm::Zeroed))).summary();
        assert_eq!((found.first_offset, found.next_offset), (0, 110));
        if is_done {
            return;
        }
    }
}

#[test]
fn a_full_released_log_keeps_every_record_until_it_must_drop_some_or_its_volume_grows() {
    let mut released = released_log(1200);
    let mut log = reopen(&mut released);
    let before = log.summary();
    assert!(add_all_parity(&mut log, &mut released) && !log.is_redundant());
    assert!(before.first_offset > 0 && reopen(&mut released).summary() == before);

    let mut grown = released.clone();
    grown.grow(VOLUME, 2 * BLOCKS);
    let mut log = reopen(&mut grown);
    assert!(add_all_parity(&mut log, &mut grown) && log.is_redundant());
    let found = reopen(&mut harmed(&grown, 0, (500, Harm::Garbled))).summary();
    assert_eq!(found.first_offset, before.first_offset);

    for operations in (0..).step_by(3) {
        let (mut cut, mut log) = (released.clone(), Log::open(&mut released.clone()).unwrap());
        cut.cut_power_at(operations);
        let mut offsets = 1200..1240;
        let is_done = offsets.all(|it| log.append(&mut cut, stamp(it), &message(it, 4000)).is_ok())
            && log.commit(&mut cut).is_ok();
        let mut disk = cut.rebooted(operations);
        let mut log = reopen(&mut disk);
        assert!(log.summary().next_offset >= 1200);
        if is_done {
            assert!(add_all_parity(&mut log, &mut disk) && log.is_redundant());
            fill(&mut log, &mut disk, 700, 4000);
            losses(499, 0).for_each(|loss| _ = reopen(&mut harmed(&disk, 0, loss)));
            return;
        }
    }
}

#[test]
fn a_volume_that_grows_keeps_its_parity_and_an_empty_log_takes_larger_segments() {
    let (mut log, mut disk) = new_log(BLOCKS);
    let (mut empty, mut empty_disk) = new_log(BLOCKS);
    fill(&mut empty, &mut empty_disk, 0, 0);
    empty_disk.grow(VOLUME, 8 * BLOCKS);
    fill(&mut empty, &mut empty_disk, 1, 10);
    let summary = reopen(&mut empty_disk).summary();
    assert_eq!((summary.segment_bytes, summary.capacity_bytes), (1 << 20, 28 << 20));

    fill(&mut log, &mut disk, 700, 4000);
    let first_offset = log.summary().first_offset;
    disk.grow(VOLUME, 2 * BLOCKS);
    fill(&mut log, &mut disk, 500, 4000);
    assert!(log.is_redundant() && log.summary().first_offset == first_offset);
    for first in (0..disk.blocks(VOLUME)).step_by(200) {
        reopen(&mut harmed(&disk, 0, (first, Harm::Unreadable)));
    }
}
