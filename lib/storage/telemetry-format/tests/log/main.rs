//! The log on the model disk.

mod cuts;
mod damage;
mod parity;
mod ring;

use bulkhead_disk_client::model::ModelDisk;
use bulkhead_disk_client::{Blocks, Volume};
use bulkhead_telemetry_format::{Cursor, Entry, Log, Stamp};

const VOLUME: Volume = Volume::Telemetry;

fn new_log(blocks: u64) -> (Log, ModelDisk) {
    let mut disk = ModelDisk::new(&[(VOLUME, blocks)]);
    (Log::open(&mut disk).unwrap(), disk)
}

/// A record's time and content follow from its offset, so that a reader can check them.
fn stamp(offset: u64) -> Stamp {
    Stamp { offset, unix_ms: 1000 + 10 * offset }
}

fn message(offset: u64, bytes: usize) -> Vec<u8> {
    let word = (offset + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ bytes as u64;
    let mut message = word.to_le_bytes()[..7].repeat(bytes.div_ceil(7));
    message.truncate(bytes);
    message
}

/// Appends so many records, and commits.
fn fill(log: &mut Log, disk: &mut impl Blocks, count: u64, bytes: usize) {
    let first = log.summary().next_offset;
    for offset in first..first + count {
        log.append(disk, stamp(offset), &message(offset, bytes)).unwrap();
    }
    log.commit(disk).unwrap();
}

/// Checks each record from the cursor on. Gives their offsets, and the number of damaged places.
fn read(log: &Log, disk: &mut impl Blocks, cursor: Cursor) -> (Vec<u64>, usize) {
    let (mut offsets, mut damage) = (Vec::new(), 0);
    for entry in log.entries(disk, cursor) {
        let Entry::Record(record) = entry.unwrap() else {
            damage += 1;
            continue;
        };
        let offset = record.stamp.offset;
        assert_eq!(record.stamp, stamp(offset));
        assert!(record.message == message(offset, record.message.len()), "record {offset} differs");
        offsets.push(offset);
    }
    (offsets, damage)
}

/// Opens the log afresh, and checks that it holds exactly what its summary says.
fn reopen(disk: &mut impl Blocks) -> Log {
    let log = Log::open(disk).unwrap();
    let summary = log.summary();
    let expected = (summary.first_offset..summary.next_offset).collect();
    assert_eq!(read(&log, disk, Cursor::at_offset(0)), (expected, 0), "{summary:?}");
    assert_eq!(summary.dropped_by_size + summary.dropped_by_age, summary.first_offset);
    log
}
