//! Says what a disk holds, by reading alone.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_protocol_storage::block::BLOCK_BYTES;

use crate::change::{Disk, Recipe};
use crate::gpt::{self, Gpt, HEAD_BYTES, SECTOR_SIZES, TAIL_BYTES};
use crate::medium::{LOSS_BYTES, MIB, Medium, Patch, Tolerant, read_vec};
use crate::superblock::{
    EXTENTS_OFFSET, INTERIM_OFFSET, SUPERBLOCK_BYTES, SUPERBLOCK_OFFSETS, Superblock,
};
use crate::table::Table;

/// Partitions and extents start on a MiB. So many of the first are sampled, and as many beyond.
const SAMPLES: u64 = 256;
const SCAN_BYTES: usize = 128 << 10;
/// The unit in which a write can be torn.
const TEAR_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Zeros, wherever it was looked at.
    Blank,
    /// Formatting was cut short, and nothing else has been written.
    Unfinished(Recipe),
    Ours(Disk),
    Damaged(Damage),
    Newer {
        version: u32,
    },
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("neither of its superblocks can be relied on")]
    Superblocks,
    #[error("its partition table has been overwritten")]
    PartitionTable,
    #[error("its extents do not fit its data partition")]
    Extents,
    #[error("it is smaller than its {from_bytes} bytes")]
    Shrunk { from_bytes: u64 },
}

/// A disk that cannot be read in one place may still be found to be ours, but never anything else.
pub fn examine<M: Medium>(medium: &mut M) -> Result<Content, M::Error> {
    let mut medium = Tolerant::new(medium);
    match classify(&mut medium)? {
        content @ Content::Ours(_) => Ok(content),
        content => medium.finish().map(|()| content),
    }
}

fn classify<M: Medium>(medium: &mut M) -> Result<Content, M::Error> {
    let bytes = medium.geometry().bytes;
    if bytes < HEAD_BYTES as u64 {
        return Ok(if is_blank(medium, &[])? { Content::Blank } else { Content::Foreign });
    }
    let head = read_vec(medium, 0, HEAD_BYTES)?;
    if Gpt::primary(&head).is_some() && !gpt::mentions_data_partition(&head) {
        return Ok(Content::Foreign);
    }
    let mut superblocks = [Superblock::Absent, Superblock::Absent];
    for (superblock, offset) in superblocks.iter_mut().zip(SUPERBLOCK_OFFSETS) {
        if bytes >= EXTENTS_OFFSET {
            *superblock = Superblock::parse(&read_vec(medium, offset, SUPERBLOCK_BYTES)?);
        }
    }
    if let [Superblock::Newer(version), _] | [_, Superblock::Newer(version)] = superblocks {
        return Ok(Content::Newer { version });
    }

    let tables = superblocks.each_ref().map(Superblock::table);
    let interim = match tables {
        [None, None] if bytes >= EXTENTS_OFFSET => {
            Superblock::parse(&read_vec(medium, INTERIM_OFFSET, SUPERBLOCK_BYTES)?)
        }
        _ => Superblock::Absent,
    };
    match tables.into_iter().flatten().max_by_key(|table| table.generation).or(interim.table()) {
        Some(table) if table.geometry.bytes > bytes => {
            Ok(Content::Damaged(Damage::Shrunk { from_bytes: table.geometry.bytes }))
        }
        Some(table) if table.generation == 0 => unfinished(medium, table),
        Some(table) => ours(medium, &head, table, tables),
        None => {
            let tail = read_vec(medium, bytes - TAIL_BYTES as u64, TAIL_BYTES)?;
            let was_ours = superblocks.iter().any(|found| matches!(found, Superblock::Broken))
                || gpt::mentions_data_partition(&head)
                || gpt::mentions_data_partition(&tail);
            Ok(match was_ours {
                true => Content::Damaged(Damage::Superblocks),
                false if is_blank(medium, &[])? => Content::Blank,
                false => Content::Foreign,
            })
        }
    }
}

fn unfinished<M: Medium>(medium: &mut M, table: &Table) -> Result<Content, M::Error> {
    let Ok(recipe) = Recipe::new(table.geometry, table.id, table.salt) else {
        return Ok(Content::Damaged(Damage::Superblocks));
    };
    let mut written = Vec::from(recipe.gpt().patches());
    for offset in SUPERBLOCK_OFFSETS {
        written.push(Patch { offset, bytes: read_vec(medium, offset, SUPERBLOCK_BYTES)? });
    }
    Ok(if is_blank(medium, &written)? { Content::Unfinished(recipe) } else { Content::Foreign })
}

fn ours<M: Medium>(
    medium: &mut M,
    head: &[u8],
    table: &Table,
    copies: [Option<&Table>; 2],
) -> Result<Content, M::Error> {
    let agrees = |other: &Table| {
        other.id == table.id && (other.generation < table.generation || other == table)
    };
    if !copies.into_iter().flatten().all(agrees) || table.generation == u64::MAX {
        return Ok(Content::Damaged(Damage::Superblocks));
    }
    let geometry = medium.geometry();
    let primary = Gpt::primary(head);
    // Growth writes a backup at the new end before it touches the primary or the table.
    let ends = match &primary {
        Some(primary) => vec![primary.geometry().bytes],
        None => vec![geometry.bytes, table.geometry.bytes],
    };
    let mut backup = None;
    for end in ends {
        let can_be_read = (EXTENTS_OFFSET..=geometry.bytes).contains(&end)
            && end.is_multiple_of(geometry.sector_bytes.into());
        if backup.is_none() && can_be_read {
            backup =
                Gpt::backup(head, &read_vec(medium, end - TAIL_BYTES as u64, TAIL_BYTES)?, end);
        }
    }
    let has_mbr = gpt::has_protective_mbr(head);
    let whole_gpts = [
        primary.is_some() && has_mbr,
        backup.is_some() && (primary.is_none() || primary == backup),
    ];
    let gpt = match primary.or(backup) {
        Some(gpt) if has_mbr => Some(gpt),
        Some(gpt) if has_lost_its_start(medium, head)? => Some(gpt.without_boot_code()),
        // Without the MBR, somebody may be using the disk whole, and mending it would harm them.
        _ => None,
    };
    let Some((data_end, gpt)) = gpt.and_then(|gpt| Some((gpt.data_end()?, gpt))) else {
        return Ok(Content::Damaged(Damage::PartitionTable));
    };
    let gpt_bytes = gpt.geometry().bytes;
    Ok(if gpt_bytes > geometry.bytes {
        Content::Damaged(Damage::Shrunk { from_bytes: gpt_bytes })
    } else if !table.fits(EXTENTS_OFFSET, data_end.min(gpt::last_data_end(gpt_bytes)))
        || !SECTOR_SIZES.contains(&table.geometry.sector_bytes)
    {
        Content::Damaged(Damage::Extents)
    } else {
        let whole_superblocks = copies.map(|copy| copy == Some(table));
        Content::Ours(Disk { table: table.clone(), whole_superblocks, whole_gpts, gpt })
    })
}

/// Whether all that the first MiB holds lies within one loss of the first sector, and is nobody's.
fn has_lost_its_start<M: Medium>(medium: &mut M, head: &[u8]) -> Result<bool, M::Error> {
    if gpt::has_foreign_start(head) {
        return Ok(false);
    }
    let mut start = read_vec(medium, 0, SCAN_BYTES)?;
    // A loss that has left some of the first sector began within it.
    let begins_within = head[..TEAR_BYTES] != [0; TEAR_BYTES];
    start.truncate(LOSS_BYTES as usize + if begins_within { TEAR_BYTES } else { 0 });
    let scans = (0..MIB).step_by(SCAN_BYTES).map(|at| (at, SCAN_BYTES));
    holds_only(medium, scans, &[Patch { offset: 0, bytes: start }])
}

/// Whether both ends of the disk, and samples from all over it, hold only zeros and `allowed`.
fn is_blank<M: Medium>(medium: &mut M, allowed: &[Patch]) -> Result<bool, M::Error> {
    let bytes = medium.geometry().bytes;
    let ends = [0..EXTENTS_OFFSET, bytes.saturating_sub(MIB)..bytes];
    let scans = ends.into_iter().flat_map(|end| end.step_by(SCAN_BYTES)).map(|at| (at, SCAN_BYTES));
    let stride = (bytes / MIB).div_ceil(SAMPLES);
    let near = EXTENTS_OFFSET / MIB..SAMPLES;
    let far = (1..SAMPLES).map(|index| index * stride).filter(|&mib| mib >= SAMPLES);
    let samples = near.chain(far).map(|mib| (mib * MIB, BLOCK_BYTES));
    holds_only(medium, scans.chain(samples), allowed)
}

/// Whether the places, each an offset and a length, hold only zeros and `allowed`.
fn holds_only<M: Medium>(
    medium: &mut M,
    places: impl Iterator<Item = (u64, usize)>,
    allowed: &[Patch],
) -> Result<bool, M::Error> {
    let bytes = medium.geometry().bytes;
    let is_allowed = |offset: u64, piece: &[u8]| {
        allowed.iter().any(|patch| {
            let within = offset.checked_sub(patch.offset).and_then(|at| usize::try_from(at).ok());
            within.and_then(|at| patch.bytes.get(at..)).is_some_and(|rest| rest.starts_with(piece))
        })
    };
    let mut buffer = vec![0; SCAN_BYTES];
    for (offset, length) in places.filter(|(offset, _)| *offset < bytes) {
        let content = &mut buffer[..(bytes - offset).min(length as u64) as usize];
        medium.read(offset, content)?;
        let mut pieces = (offset..).step_by(TEAR_BYTES).zip(content.chunks(TEAR_BYTES));
        if !pieces.all(|(offset, piece)| piece == [0; TEAR_BYTES] || is_allowed(offset, piece)) {
            return Ok(false);
        }
    }
    Ok(true)
}
