//! virtio-scsi (virtio 1.2, 5.6), and the few commands that a disk needs (SPC-4 and SBC-3).

use alloc::vec::Vec;

use bulkhead_protocol_storage::drives::{Condition, DriveId};
use bulkhead_virtio::Queue;

use crate::command::{Command, CommandStatus, Drive, Kind, Slot};

/// The first request queue. The two before it are for control and events.
pub const QUEUE: u16 = 2;
pub const MAX_TARGET_FIELD: usize = 30;

const REQUEST_BYTES: usize = 51;
const RESPONSE_BYTES: usize = 108;
const CDB_AT: usize = 19;
const CAPACITY_BYTES: usize = 32;
const UNMAP_LIST_BYTES: usize = 24;
/// Of one target.
const MAX_LUNS: usize = 16;
/// QEMU's limit, and a modest one elsewhere.
const MAX_DISCARD_BYTES: u32 = 1 << 30;

const READ_CAPACITY: [u8; 14] = [0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, CAPACITY_BYTES as u8];
const SYNCHRONIZE_CACHE: u8 = 0x35;

pub enum Data {
    None,
    In { at: usize, bytes: usize },
    Out { at: usize, bytes: usize },
}

pub fn submit(queue: &mut Queue, token: u16, slot: &Slot, drive: &Drive, command: Command) {
    let first = (command.offset / u64::from(drive.sector_bytes)).to_be_bytes();
    let count = (command.bytes / drive.sector_bytes).to_be_bytes();
    let transfer = |operation| {
        let mut cdb = [operation; 14];
        cdb[1] = 0;
        cdb[2..10].copy_from_slice(&first);
        cdb[10..].copy_from_slice(&count);
        cdb
    };
    let (at, bytes) = (command.data_at, command.bytes as usize);
    let mut send = |cdb: &[u8], data| submit_cdb(queue, token, slot, drive.id, cdb, data);
    match command.kind {
        Kind::Read => send(&transfer(0x88), Data::In { at, bytes }),
        Kind::Write => send(&transfer(0x8a), Data::Out { at, bytes }),
        Kind::Flush => send(&[SYNCHRONIZE_CACHE], Data::None),
        Kind::Measure => send(&READ_CAPACITY, Data::In { at: 0, bytes: CAPACITY_BYTES }),
        Kind::Discard => {
            let list = [&[0, 22, 0, 16, 0, 0, 0, 0][..], &first, &count, &[0; 4]].concat();
            slot.memory().copy_in(0, &list);
            let unmap = [0x42, 0, 0, 0, 0, 0, 0, 0, UNMAP_LIST_BYTES as u8];
            send(&unmap, Data::Out { at: 0, bytes: UNMAP_LIST_BYTES });
        }
    }
}

/// The rest of the command's block is zeros.
pub fn submit_cdb(queue: &mut Queue, token: u16, slot: &Slot, to: DriveId, cdb: &[u8], data: Data) {
    let mut request = [0; REQUEST_BYTES];
    request[..4].copy_from_slice(&[1, to.target, 0x40 | (to.lun >> 8) as u8, to.lun as u8]);
    request[8..10].copy_from_slice(&token.to_le_bytes());
    request[CDB_AT..][..cdb.len()].copy_from_slice(cdb);
    slot.memory().copy_in(Slot::HEADER, &request);
    slot.memory().copy_in(Slot::REPLY, &[u8::MAX; RESPONSE_BYTES]);

    let request = slot.buffer(Slot::HEADER, REQUEST_BYTES, false);
    let response = slot.buffer(Slot::REPLY, RESPONSE_BYTES, true);
    match data {
        Data::None => queue.submit(token, &[request, response]),
        Data::In { at, bytes } => {
            queue.submit(token, &[request, response, slot.buffer(at, bytes, true)])
        }
        Data::Out { at, bytes } => {
            queue.submit(token, &[request, slot.buffer(at, bytes, false), response])
        }
    }
}

pub fn verdict(slot: &Slot, kind: Kind) -> CommandStatus {
    const CHECK_CONDITION: u8 = 2;
    const ILLEGAL_REQUEST: u8 = 5;
    const UNIT_ATTENTION: u8 = 6;
    const INVALID_OPERATION: u8 = 0x20;
    const INVALID_FIELD: u8 = 0x24;

    let residual = u32::from_le_bytes(slot.read(Slot::REPLY + 4));
    let [status, response] = slot.read(Slot::REPLY + 10);
    let sense: [u8; 13] = slot.read(Slot::REPLY + 12);
    let has_descriptors = sense[0] & 0x7e == 0x72;
    let (key, code) = if has_descriptors { (sense[1], sense[2]) } else { (sense[2], sense[12]) };
    match (response, status, key & 0xf) {
        (0, 0, _) if residual == 0 || !matches!(kind, Kind::Read | Kind::Write) => {
            CommandStatus::Done
        }
        // Other codes with this key say, for one, that the drive has been detached.
        (0, CHECK_CONDITION, ILLEGAL_REQUEST)
            if matches!(code, INVALID_OPERATION | INVALID_FIELD) =>
        {
            CommandStatus::Unsupported
        }
        // Busy, or a full task set; and from the transport, a reset or busy.
        (0, CHECK_CONDITION, UNIT_ATTENTION) | (0, 0x08 | 0x28, _) | (4 | 5, ..) => {
            CommandStatus::Again
        }
        (3, ..) => CommandStatus::Absent,
        _ => CommandStatus::Failed,
    }
}

/// The size and the sectors of a drive that has answered [`Kind::Measure`].
pub fn capacity(slot: &Slot) -> Option<(u64, u32)> {
    let sector_bytes = Some(u32::from_be_bytes(slot.read(8))).filter(|&bytes| bytes > 0)?;
    let sectors = u64::from_be_bytes(slot.read(0)).checked_add(1)?;
    Some((sectors.checked_mul(sector_bytes.into())?, sector_bytes))
}

/// The disks of the target in `id`. `ask` runs a command, whose answer then starts `slot`.
pub fn discover(
    id: DriveId,
    slot: &Slot,
    ask: &mut impl FnMut(DriveId, &[u8], usize) -> CommandStatus,
) -> Vec<Drive> {
    const LIST_BYTES: usize = 8 + 8 * MAX_LUNS;
    let luns = match ask(id, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 0, LIST_BYTES as u8], LIST_BYTES) {
        CommandStatus::Absent => Vec::new(),
        CommandStatus::Done => {
            let count = (u32::from_be_bytes(slot.read(0)) as usize / 8).min(MAX_LUNS);
            (1..=count).map(|index| u16::from_be_bytes(slot.read(8 * index)) & 0x3fff).collect()
        }
        CommandStatus::Failed | CommandStatus::Again | CommandStatus::Unsupported => Vec::from([0]),
    };
    luns.into_iter().filter_map(|lun| describe(DriveId { lun, ..id }, slot, ask)).collect()
}

/// Gives `None` for what is no disk, such as a CD.
fn describe(
    id: DriveId,
    slot: &Slot,
    ask: &mut impl FnMut(DriveId, &[u8], usize) -> CommandStatus,
) -> Option<Drive> {
    const INQUIRY: [u8; 5] = [0x12, 0, 0, 0, 36];
    const MODE_SENSE: [u8; 5] = [0x1a, 0x08, 0x3f, 0, 4];

    let is_known = ask(id, &INQUIRY, 36) == CommandStatus::Done;
    if is_known && slot.read(0) != [0] {
        return None;
    }
    let is_protected =
        ask(id, &MODE_SENSE, 4) == CommandStatus::Done && slot.read::<1>(2)[0] & 0x80 != 0;
    let may_have_write_cache = may_have_write_cache(id, slot, ask);
    let is_measured = is_known && ask(id, &READ_CAPACITY, CAPACITY_BYTES) == CommandStatus::Done;
    let Some((bytes, sector_bytes)) = capacity(slot).filter(|_| is_measured) else {
        return Some(Drive::unusable(id));
    };
    let is_thin = slot.read::<1>(14)[0] & 0x80 != 0;
    Some(Drive {
        id,
        bytes,
        sector_bytes,
        condition: if is_protected { Condition::ReadOnly } else { Condition::Writable },
        needs_flushes: true,
        may_have_write_cache,
        max_discard_bytes: if is_thin { MAX_DISCARD_BYTES } else { 0 },
    })
}

/// From the bit WCE of the Caching mode page (SBC-3). A drive that does not say may have one.
fn may_have_write_cache(
    id: DriveId,
    slot: &Slot,
    ask: &mut impl FnMut(DriveId, &[u8], usize) -> CommandStatus,
) -> bool {
    const CACHING_PAGE: u8 = 0x08;
    const WRITE_CACHE_ENABLED: u8 = 1 << 2;
    const MODE_SENSE_6: [u8; 5] = [0x1a, 0x08, CACHING_PAGE, 0, u8::MAX];
    const MODE_SENSE_10: [u8; 9] = [0x5a, 0x08, CACHING_PAGE, 0, 0, 0, 0, 0, u8::MAX];

    // Some drives send block descriptors though none was asked for. Their length ends the header.
    let page_at = if ask(id, &MODE_SENSE_6, u8::MAX.into()) == CommandStatus::Done {
        4 + usize::from(u8::from_be_bytes(slot.read(3)))
    } else if ask(id, &MODE_SENSE_10, u8::MAX.into()) == CommandStatus::Done {
        8 + usize::from(u16::from_be_bytes(slot.read(6)))
    } else {
        return true;
    };
    if page_at + 3 > u8::MAX.into() {
        return true;
    }
    let [page, _, flags] = slot.read(page_at);
    page & 0x3f != CACHING_PAGE || flags & WRITE_CACHE_ENABLED != 0
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::{DeviceMemory, Dma};

    use super::*;

    /// What comes of a flush that gets ILLEGAL REQUEST with this code, from a drive that gives this
    /// answer when it is asked for its Caching mode page with MODE SENSE(6).
    fn refused_flush(caching: (CommandStatus, &[u8]), code: u8) -> CommandStatus {
        refused_flush_with(0x1a, caching, code)
    }

    /// The drive knows only that form of MODE SENSE.
    fn refused_flush_with(
        mode_sense: u8,
        caching: (CommandStatus, &[u8]),
        code: u8,
    ) -> CommandStatus {
        let slot = Slot(Dma { memory: DeviceMemory::leaked(Slot::BYTES), physical: 0 });
        let mut ask = |_, cdb: &[u8], _| {
            let (verdict, answer): (_, &[u8]) = match cdb {
                [operation, _, 0x08, ..] if *operation == mode_sense => caching,
                [0x1a | 0x5a, ..] => (CommandStatus::Unsupported, &[]),
                [0x9e, ..] => (CommandStatus::Done, &[0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 2, 0]),
                _ => (CommandStatus::Done, &[]),
            };
            slot.memory().clear();
            slot.memory().copy_in(0, answer);
            verdict
        };
        let drive =
            describe(DriveId { controller: 0, target: 0, lun: 0 }, &slot, &mut ask).unwrap();
        slot.memory()
            .copy_in(Slot::REPLY + 10, &[2, 0, 0x70, 0, 5, 0, 0, 0, 0, 10, 0, 0, 0, 0, code]);
        drive.judge(Kind::Flush, verdict(&slot, Kind::Flush))
    }

    #[test]
    fn a_refused_flush_counts_as_done_only_without_a_write_cache() {
        let cache_on = (CommandStatus::Done, &[23, 0, 0, 0, 8, 18, 4][..]);
        let cache_off = (CommandStatus::Done, &[23, 0, 0, 0, 8, 18, 0][..]);
        assert_eq!(refused_flush(cache_on, 0x20), CommandStatus::Unsupported);
        assert_eq!(refused_flush((CommandStatus::Failed, &[]), 0x20), CommandStatus::Unsupported);
        assert_eq!(refused_flush(cache_off, 0x20), CommandStatus::Done);
        assert_eq!(
            refused_flush((CommandStatus::Unsupported, &[]), 0x20),
            CommandStatus::Unsupported
        );
        // The logical unit is gone.
        assert_eq!(refused_flush(cache_off, 0x25), CommandStatus::Failed);
    }

    #[test]
    fn a_drive_that_knows_only_the_long_mode_sense_is_asked_with_that() {
        let flush = |answer: &[u8]| refused_flush_with(0x5a, (CommandStatus::Done, answer), 0x20);
        assert_eq!(flush(&[0, 26, 0, 0, 0, 0, 0, 0, 8, 18, 4]), CommandStatus::Unsupported);
        assert_eq!(flush(&[0, 26, 0, 0, 0, 0, 0, 0, 8, 18, 0]), CommandStatus::Done);
        assert_eq!(flush(&[0, 26, 0, 0, 0, 0, 0xff, 0xff]), CommandStatus::Unsupported);
    }
}
