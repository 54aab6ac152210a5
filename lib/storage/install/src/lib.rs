//! Writes a system to a disk of ours, so that it boots under BIOS and UEFI. The installer,
//! `bulkhead image --raw` and the upgrades in `volumes` use it.
//!
//! The system goes into the slot that is not in use, is read back, and only then gets its header.
//! So wherever the power fails, the disk boots the old system or the new one.

#![no_std]

extern crate alloc;

mod system;
pub mod upgrade;

use alloc::vec::Vec;

use bulkhead_bundle::{BootRecord, SlotHeader};
use bulkhead_disk_format::{Extent, Kind, Medium, SYSTEM_PARTITION, Table, read_vec};
pub use system::System;
use zerocopy::IntoBytes;

/// Whole sectors of either size.
const BLOCK_BYTES: usize = SlotHeader::CONTENT_OFFSET;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error<E> {
    #[error("{0}")]
    Disk(E),
    #[error("the disk's boot slots are too small for this system")]
    NoRoom,
    #[error("the disk does not give back what was written at byte {offset}")]
    ReadBack { offset: u64 },
    #[error("the boot slot of the running system is damaged, so the next boot starts the other")]
    SlotLost,
}

impl<E> From<E> for Error<E> {
    fn from(error: E) -> Self {
        Self::Disk(error)
    }
}

pub fn boot_record<M: Medium>(medium: &mut M) -> Result<Option<BootRecord>, M::Error> {
    Ok(BootRecord::in_sector(&read_vec(medium, 0, BLOCK_BYTES)?))
}

/// The selector's code and the [`BootRecord`], without which neither BIOS nor UEFI boots the disk.
/// The disk has no second copy of them, so a running system keeps one.
#[derive(Default)]
pub struct BootCode(Option<Vec<u8>>);

impl BootCode {
    /// Remembers what the disk has, or writes it back if that is gone. Says whether it was.
    pub fn tend<M: Medium>(&mut self, medium: &mut M) -> Result<bool, Error<M::Error>> {
        let mut first = read_vec(medium, 0, BLOCK_BYTES)?;
        if BootRecord::in_sector(&first).is_some() {
            first.truncate(BootRecord::OFFSET + size_of::<BootRecord>());
            self.0 = Some(first);
            return Ok(false);
        }
        let Some(code) = &self.0 else { return Ok(false) };
        first[..code.len()].copy_from_slice(code);
        put(medium, 0, &first).map(|()| true)
    }
}

pub fn install<M: Medium>(
    medium: &mut M,
    table: &Table,
    system: &System<'_>,
) -> Result<(), Error<M::Error>> {
    let [Some(a), Some(b)] = [Kind::BOOT_A, Kind::BOOT_B].map(|kind| table.runs(kind).next())
    else {
        return Err(Error::NoRoom);
    };
    // What is read next may otherwise come from a cache that an earlier try has left.
    medium.flush()?;
    let (in_a, in_b) = (generation(medium, a)?, generation(medium, b)?);
    let slot = if in_a > in_b { b } else { a };
    let content = system.content_at(slot.offset + BLOCK_BYTES as u64);
    if BLOCK_BYTES as u64 + u64::from(content.header.content_bytes.get()) > slot.bytes {
        return Err(Error::NoRoom);
    }
    put(medium, slot.offset, &[0])?;
    let start = slot.offset + BLOCK_BYTES as u64;
    put(medium, start, &content.bios_loader)?;
    put(medium, start + content.bios_loader.len() as u64, &system.bundle)?;
    let generation = in_a.max(in_b).saturating_add(1).into();
    put(medium, slot.offset, SlotHeader { generation, ..content.header }.as_bytes())?;
    place_selectors(medium, [a, b], system)
}

/// Zero for a slot that is empty or damaged.
fn generation<M: Medium>(medium: &mut M, slot: &Extent) -> Result<u32, M::Error> {
    let header = SlotHeader::parse(&read_vec(medium, slot.offset, BLOCK_BYTES)?);
    let fits =
        |it: &SlotHeader| BLOCK_BYTES as u64 + u64::from(it.content_bytes.get()) <= slot.bytes;
    let Some(header) = header.filter(fits) else { return Ok(0) };
    let found = checksum(medium, slot.offset + BLOCK_BYTES as u64, header.content_bytes.get())?;
    if found == header.content_checksum.get() {
        return Ok(header.generation.get());
    }
    // The BIOS's selector goes by the header alone.
    medium.write(slot.offset, &[0; BLOCK_BYTES])?;
    Ok(0)
}

/// Selectors that are whole stay as they are, because nothing could replace them in one step.
fn place_selectors<M: Medium>(
    medium: &mut M,
    slots: [&Extent; 2],
    system: &System<'_>,
) -> Result<(), Error<M::Error>> {
    let mut record = BootRecord {
        signature: BootRecord::SIGNATURE,
        slots: slots.map(|slot| ((slot.offset / BootRecord::UNIT_BYTES as u64) as u32).into()),
        volume_bytes: (system.volume.len() as u32).into(),
        volume_checksum: crc32fast::hash(system.volume).into(),
        origin: system.origin,
    };
    let fits = |old: &BootRecord| {
        SYSTEM_PARTITION.start + u64::from(old.volume_bytes.get()) <= SYSTEM_PARTITION.end
    };
    match boot_record(medium)?.filter(fits) {
        Some(BootRecord { volume_bytes, volume_checksum, .. })
            if volume_checksum == checksum(medium, SYSTEM_PARTITION.start, volume_bytes.get())? =>
        {
            record = BootRecord { volume_bytes, volume_checksum, ..record };
        }
        _ => put(medium, SYSTEM_PARTITION.start, system.volume)?,
    }
    let mut first = read_vec(medium, 0, BLOCK_BYTES)?;
    let code = [system.selector_code(), record.as_bytes()].concat();
    first[..code.len()].copy_from_slice(&code);
    put(medium, 0, &first)
}

/// Writes whole blocks, flushes, and reads them back.
fn put<M: Medium>(medium: &mut M, offset: u64, bytes: &[u8]) -> Result<(), Error<M::Error>> {
    let pieces = || {
        (offset..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES).map(|piece| {
            let mut padded = Vec::from(piece);
            padded.resize(piece.len().next_multiple_of(BLOCK_BYTES), 0);
            padded
        }))
    };
    pieces().try_for_each(|(offset, piece)| medium.write(offset, &piece))?;
    medium.flush()?;
    pieces().try_for_each(|(offset, piece)| {
        let is_there = read_vec(medium, offset, piece.len())? == piece;
        is_there.then_some(()).ok_or(Error::ReadBack { offset })
    })
}

fn checksum<M: Medium>(medium: &mut M, offset: u64, bytes: u32) -> Result<u32, M::Error> {
    let mut hasher = crc32fast::Hasher::new();
    for at in (0..bytes as usize).step_by(PIECE_BYTES) {
        let length = PIECE_BYTES.min(bytes as usize - at);
        let piece = read_vec(medium, offset + at as u64, length.next_multiple_of(BLOCK_BYTES))?;
        hasher.update(&piece[..length]);
    }
    Ok(hasher.finalize())
}
