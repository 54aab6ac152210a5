//! Computing the parity as the log grows, and checking a segment against it.
//!
//! No parity that a checkpoint names is ever written over. So a power cut together with a loss
//! still leaves each committed block, or else its parity and the rest of its column.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_disk_client::{BLOCK_BYTES, Block, Blocks, DiskError, read_around_errors, xor};

use crate::block::VOLUME;
use crate::bookkeeping::Bookkeeping;
use crate::error::Error;
use crate::parity_area::{COLUMNS, Coverage};
use crate::view::View;

const BLOCKS_PER_READ: u64 = 16;

/// The parity of the segment that is being filled.
#[derive(Default)]
pub struct OpenParity {
    /// A block for each column, and the block of the log before which they reach.
    sums: Option<(Vec<Block>, u64)>,
}

impl OpenParity {
    /// Writes the parity up to the block `end`. The coverage holds once that is flushed.
    pub fn extend(
        &mut self,
        disk: &mut impl Blocks,
        view: View<'_>,
        end: u64,
    ) -> Result<Coverage, Error> {
        let (checkpoint, segment_blocks) = (view.checkpoint, view.checkpoint.segment_blocks);
        let (start, sides) = (checkpoint.covered_end(), checkpoint.parity.coverage.sides);
        if start == end {
            return Ok(Coverage { end, sides });
        }
        let mut sums = match self.sums.take() {
            Some((sums, reach)) if reach == start => sums,
            // What the disk has of them may be damaged, and has no checksum to tell.
            _ => {
                let mut sums = vec![[0; BLOCK_BYTES]; COLUMNS as usize];
                add(disk, view, start - start % segment_blocks..start, &mut sums)?;
                sums
            }
        };
        let (mut first, mut changed) = (start, 0);
        while first < end {
            let next = first + checkpoint.stretch(first, end);
            changed = add(disk, view, first..next, &mut sums)?;
            if next.is_multiple_of(segment_blocks) {
                let set = checkpoint.set_of(first / segment_blocks).ok_or(Error::Damaged)?;
                write(disk, view, &sums, |_| Some(set))?;
                sums.fill([0; BLOCK_BYTES]);
                changed = 0;
            }
            first = next;
        }
        let sides = sides ^ changed;
        let set_for =
            |column: u64| (changed >> column & 1 == 1).then_some((sides >> column & 1).into());
        write(disk, view, &sums, set_for)?;
        self.sums = Some((sums, end));
        Ok(Coverage { end, sides })
    }
}

/// Adds blocks of one segment to their columns, and gives a bit for each column that has changed.
fn add(
    disk: &mut impl Blocks,
    view: View<'_>,
    numbers: Range<u64>,
    sums: &mut [Block],
) -> Result<u32, Error> {
    let (first_recent, mut changed) = (view.checkpoint.first_recent_block(), 0);
    let mut add_one = |number, block: &Block| {
        let column = view.checkpoint.locate(number).ok_or(Error::Damaged)? % COLUMNS;
        xor(&mut sums[column as usize], block);
        changed |= 1 << column;
        Ok(())
    };
    let on_disk = numbers.start..numbers.end.min(first_recent);
    for_each_block(disk, view, on_disk, |disk, number, block| {
        if view.block(number, block).is_sound() {
            return add_one(number, block);
        }
        view.suspect.set(Some(number / view.checkpoint.segment_blocks));
        add_one(number, &*salvage(disk, view, number)?)
    })?;
    let recent = view.tail.bytes().as_chunks().0;
    (numbers.start.max(first_recent)..numbers.end)
        .try_for_each(|number| add_one(number, &recent[(number - first_recent) as usize]))?;
    Ok(changed)
}

/// The best that can be had of a block that was found damaged. One that is lost for good must not
/// stop the log, but a disk that fails for a moment must not put zeros into the parity.
fn salvage(disk: &mut impl Blocks, view: View<'_>, number: u64) -> Result<Box<Block>, Error> {
    if let Some(rebuilt) = try_to_rebuild(disk, view, number)? {
        return Ok(rebuilt);
    }
    if let Err(error @ Error::Disk(_)) = Bookkeeping::open(disk) {
        return Err(error);
    }
    let (place, mut found) =
        (view.checkpoint.locate(number).ok_or(Error::Damaged)?, [[0; BLOCK_BYTES]]);
    read_around_errors(disk, VOLUME, place, &mut found)?;
    Ok(Box::new(found[0]))
}

/// Each column goes to the set that `set_for` names. Those that are neighbours there share a write.
fn write(
    disk: &mut impl Blocks,
    view: View<'_>,
    sums: &[Block],
    set_for: impl Fn(u64) -> Option<u64>,
) -> Result<(), Error> {
    let mut places = Vec::new();
    for (column, set) in (0..COLUMNS).filter_map(|column| Some((column, set_for(column)?))) {
        let place = view.checkpoint.parity.locate(set, column, view.checkpoint.segment_blocks);
        places.push((column as usize, place.ok_or(Error::Damaged)?));
    }
    for run in places.chunk_by(|one, next| (one.0 + 1, one.1 + 1) == *next) {
        let (column, place) = run[0];
        disk.write(VOLUME, place, sums[column..][..run.len()].as_flattened())?;
    }
    Ok(())
}

/// Of one segment, on the disk. A block that cannot be read is zeros.
fn for_each_block<D: Blocks>(
    disk: &mut D,
    view: View<'_>,
    numbers: Range<u64>,
    mut visit: impl FnMut(&mut D, u64, &Block) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = Vec::new();
    for first in numbers.clone().step_by(BLOCKS_PER_READ as usize) {
        buffer.resize((numbers.end - first).min(BLOCKS_PER_READ) as usize, [0; BLOCK_BYTES]);
        let place = view.checkpoint.locate(first).ok_or(Error::Damaged)?;
        read_around_errors(disk, VOLUME, place, &mut buffer)?;
        (first..).zip(&buffer).try_for_each(|(number, block)| visit(disk, number, block))?;
    }
    Ok(())
}

fn try_to_rebuild(
    disk: &mut impl Blocks,
    view: View<'_>,
    number: u64,
) -> Result<Option<Box<Block>>, Error> {
    match view.rebuild(disk, number) {
        Err(Error::Disk(DiskError::Failed)) => Ok(None),
        outcome => outcome,
    }
}

/// The blocks of a segment and of its parity that are damaged and can be mended: each one's place
/// in the volume, and what belongs there. There is at most one for each column.
pub fn repairs_for(
    disk: &mut impl Blocks,
    view: View<'_>,
    segment: u64,
) -> Result<Vec<(u64, Box<Block>)>, Error> {
    let (mut repairs, mut sums) = (Vec::new(), vec![[0; BLOCK_BYTES]; COLUMNS as usize]);
    let (mut used_columns, mut damaged_columns) = (0u32, 0u32);
    for_each_block(
        disk,
        view,
        view.checkpoint.covered_blocks_of(segment),
        |disk, number, block| {
            let place = view.checkpoint.locate(number).ok_or(Error::Damaged)?;
            let bit = 1 << (place % COLUMNS);
            xor(&mut sums[(place % COLUMNS) as usize], block);
            used_columns |= bit;
            if damaged_columns & bit == 0 && !view.block(number, block).is_sound() {
                damaged_columns |= bit;
                repairs.extend(try_to_rebuild(disk, view, number)?.map(|block| (place, block)));
            }
            Ok(())
        },
    )?;
    let sound_columns = used_columns & !damaged_columns;
    for (column, sum) in (0..COLUMNS).zip(sums).filter(|(it, _)| sound_columns >> it & 1 == 1) {
        let place = view.checkpoint.locate_parity(segment, column).ok_or(Error::Damaged)?;
        let mut found = [[0; BLOCK_BYTES]];
        read_around_errors(disk, VOLUME, place, &mut found)?;
        if found[0] != sum {
            repairs.push((place, Box::new(sum)));
        }
    }
    Ok(repairs)
}
