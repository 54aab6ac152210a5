//! virtio-scsi (virtio 1.2, 5.6), and the few commands that a disk needs (SPC-4 and SBC-3).

use alloc::vec::Vec;

use bulkhead_ipc::messages::drives::{Condition, DriveId};
use bulkhead_virtio::Queue;

use crate::command::{Command, Drive, Kind, Slot, Verdict};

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

pub fn verdict(slot: &Slot, kind: Kind) -> Verdict {
    const CHECK_CONDITION: u8 = 2;
    const ILLEGAL_REQUEST: u8 = 5;
    const UNIT_ATTENTION: u8 = 6;

    let residual = u32::from_le_bytes(slot.read(Slot::REPLY + 4));
    let [status, response, format, descriptor_key, fixed_key] = slot.read(Slot::REPLY + 10);
    let sense_key = if format & 0x7e == 0x72 { descriptor_key } else { fixed_key } & 0xf;
    match (response, status, sense_key) {
        (0, 0, _) if residual == 0 || !matches!(kind, Kind::Read | Kind::Write) => Verdict::Done,
        // A drive that does not know the command has no cache.
        (0, CHECK_CONDITION, ILLEGAL_REQUEST) if kind == Kind::Flush => Verdict::Done,
        // Busy, or a full task set; and from the transport, a reset or busy.
        (0, CHECK_CONDITION, UNIT_ATTENTION) | (0, 0x08 | 0x28, _) | (4 | 5, ..) => Verdict::Again,
        (3, ..) => Verdict::Absent,
        _ => Verdict::Failed,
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
    ask: &mut impl FnMut(DriveId, &[u8], usize) -> Verdict,
) -> Vec<Drive> {
    const LIST_BYTES: usize = 8 + 8 * MAX_LUNS;
    let luns = match ask(id, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 0, LIST_BYTES as u8], LIST_BYTES) {
        Verdict::Absent => Vec::new(),
        Verdict::Done => {
            let count = (u32::from_be_bytes(slot.read(0)) as usize / 8).min(MAX_LUNS);
            (1..=count).map(|index| u16::from_be_bytes(slot.read(8 * index)) & 0x3fff).collect()
        }
        _ => Vec::from([0]),
    };
    luns.into_iter().filter_map(|lun| describe(DriveId { lun, ..id }, slot, ask)).collect()
}

/// Gives `None` for what is no disk, such as a CD.
fn describe(
    id: DriveId,
    slot: &Slot,
    ask: &mut impl FnMut(DriveId, &[u8], usize) -> Verdict,
) -> Option<Drive> {
    const INQUIRY: [u8; 5] = [0x12, 0, 0, 0, 36];
    const MODE_SENSE: [u8; 5] = [0x1a, 0x08, 0x3f, 0, 4];

    let is_known = ask(id, &INQUIRY, 36) == Verdict::Done;
    if is_known && slot.read(0) != [0] {
        return None;
    }
    let is_protected = ask(id, &MODE_SENSE, 4) == Verdict::Done && slot.read::<1>(2)[0] & 0x80 != 0;
    let is_measured = is_known && ask(id, &READ_CAPACITY, CAPACITY_BYTES) == Verdict::Done;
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
        max_discard_bytes: if is_thin { MAX_DISCARD_BYTES } else { 0 },
    })
}
