//! Wrapping, retention, growth and seeking.

use bulkhead_disk_client::BLOCK_BYTES;
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_telemetry_format::{Cursor, Entry, Error, Found, Log, Next, Stamp};

use crate::{VOLUME, fill, message, new_log, read, reopen, stamp};

#[test]
fn a_full_ring_drops_its_oldest_segment_and_counts_the_records() {
    let (mut log, mut disk) = new_log(64);
    for _ in 0..40 {
        fill(&mut log, &mut disk, 30, 1000);
    }
    let summary = reopen(&mut disk).summary();
    assert_eq!((summary.next_offset, summary.dropped_by_age), (1200, 0));
    assert!(summary.first_offset > 900);
    assert!(summary.used_bytes >= summary.capacity_bytes - summary.segment_bytes);
}

#[test]
fn a_limit_on_size_is_kept_and_the_rest_is_discarded() {
    let (mut log, mut disk) = new_log(1024);
    log.limit_bytes(300_000);
    fill(&mut log, &mut disk, 400, 1000);
    for _ in 0..50 {
        fill(&mut log, &mut disk, 30, 1000);
        assert!((270_000..=300_000).contains(&log.summary().used_bytes));
    }
    let summary = reopen(&mut disk).summary();
    // The parity lies above the ring.
    let ring_end = (summary.capacity_bytes + summary.segment_bytes) / BLOCK_BYTES as u64;
    let written = disk.written_blocks().into_iter().filter(|&(_, block)| block < ring_end);
    assert!(written.count() * BLOCK_BYTES < 300_000 + 2 * summary.segment_bytes as usize);
}

#[test]
fn expiry_drops_exactly_the_older_records() {
    let (mut log, mut disk) = new_log(256);
    fill(&mut log, &mut disk, 200, 3000);
    for first_offset in [0, 1, 77, 199, 200] {
        log.expire(&mut disk, stamp(first_offset).unix_ms).unwrap();
        let summary = reopen(&mut disk).summary();
        assert_eq!((summary.first_offset, summary.dropped_by_age), (first_offset, first_offset));
    }
    fill(&mut log, &mut disk, 1, 10);
    assert_eq!(read(&log, &mut disk, Cursor::at_offset(0)).0, [200]);
}

#[test]
fn a_wrapped_ring_takes_a_grown_volume_into_use_without_dropping_more() {
    let (mut log, mut disk) = new_log(64);
    fill(&mut log, &mut disk, 380, 1000);
    let before = log.summary();
    assert!(before.first_offset > 0);
    disk.grow(VOLUME, 256);
    fill(&mut log, &mut disk, 700, 1000);
    assert_eq!(reopen(&mut disk).summary().first_offset, before.first_offset);
    fill(&mut log, &mut disk, 3000, 1000);
    assert!(reopen(&mut disk).summary().used_bytes > 4 * before.capacity_bytes);
}

#[test]
fn the_longest_message_fits_wherever_it_starts_and_a_longer_one_is_refused() {
    let (mut log, mut disk) = new_log(128);
    let longest = log.max_message_bytes();
    assert_eq!(log.append(&mut disk, stamp(0), &message(0, longest + 1)), Err(Error::Length));
    for filler in 1..12 {
        fill(&mut log, &mut disk, 1, 1500 * filler);
        fill(&mut log, &mut disk, 1, longest);
        let summary = reopen(&mut disk).summary();
        assert!(summary.first_offset < summary.next_offset);
    }
}

#[test]
fn offsets_must_rise_and_those_that_are_skipped_count_as_lost() {
    let (mut log, mut disk) = new_log(64);
    fill(&mut log, &mut disk, 2, 10);
    assert_eq!(log.append(&mut disk, stamp(1), b"again"), Err(Error::Offset));
    log.append(&mut disk, stamp(5), &message(5, 10)).unwrap();
    assert_eq!(log.summary().lost, 3);
    assert_eq!(read(&log, &mut disk, Cursor::at_offset(3)).0, [5]);
}

#[test]
fn a_time_finds_the_first_record_that_reached_it_even_if_the_clock_went_back() {
    let (mut log, mut disk) = new_log(64);
    for (offset, unix_ms) in (0..).zip([10, 50, 20, 30, 60, 5]) {
        log.append(&mut disk, Stamp { offset, unix_ms }, &[0; 5000]).unwrap();
    }
    for (unix_ms, count) in [(10, 6), (25, 5), (51, 2), (61, 0)] {
        let entries = log.entries(&mut disk, Cursor::at_time(unix_ms));
        assert_eq!(entries.filter(|it| matches!(it, Ok(Entry::Record(_)))).count(), count);
    }
}

/// Gives the first offset that the cursor finds, and the blocks that were read for it.
fn seek(log: &Log, disk: &mut ModelDisk, mut cursor: Cursor) -> (u64, u64) {
    let (before, mut offset) = (disk.counts().blocks_read, None);
    while offset.is_none() {
        let visit = |found: Found<'_>| {
            let Found::Piece(piece) = found else { panic!("damage") };
            offset = offset.or(piece.stamp.map(|stamp| stamp.offset));
            Next::Continue
        };
        log.read(disk, &mut cursor, 1, visit).unwrap();
    }
    (offset.unwrap(), disk.counts().blocks_read - before)
}

#[test]
fn a_boot_reads_six_blocks_at_most_and_a_seek_about_the_logarithm() {
    for (blocks, read_at_boot) in [(64, 3), (8192, 6)] {
        let (mut log, mut disk) = new_log(blocks);
        fill(&mut log, &mut disk, blocks * 12 + 1, 500);
        let mut disk = disk.rebooted(0);
        let log = Log::open(&mut disk).unwrap();
        assert_eq!(disk.counts().blocks_read, read_at_boot);
        let summary = log.summary();
        for offset in (summary.first_offset..summary.next_offset).step_by(blocks as usize / 32) {
            for cursor in [Cursor::at_offset(offset), Cursor::at_time(stamp(offset).unix_ms - 9)] {
                let (found, blocks_read) = seek(&log, &mut disk, cursor);
                assert_eq!(found, offset);
                assert!(blocks_read <= u64::from(blocks.ilog2()) + 5, "{blocks_read}");
            }
        }
    }
}
