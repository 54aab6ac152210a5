//! The log's blocks for whoever reads them: from the disk, from memory, or rebuilt from parity.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;

use bulkhead_disk_client::{self as disk_client, Blocks, DiskError, read_around_errors, xor};
use bulkhead_protocol_storage::block::BLOCK_BYTES;

use crate::block::{BLOCK, Block, Salt, VOLUME};
use crate::checkpoint::{Checkpoint, Head};
use crate::error::Error;
use crate::parity_area::COLUMNS;
use crate::tail::Tail;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub salt: &'a Salt,
    pub checkpoint: &'a Checkpoint,
    pub tail: &'a Tail,
    /// The last segment in which a block had to be rebuilt. A reader writes nothing itself.
    pub suspect: &'a Cell<Option<u64>>,
}

impl<'a> View<'a> {
    /// With what has not been committed.
    pub fn head(self) -> Head {
        self.tail.head()
    }

    pub fn block<'b>(self, number: u64, bytes: &'b [u8]) -> Block<'b>
    where
        'a: 'b,
    {
        Block { salt: self.salt, position: number * BLOCK, bytes }
    }

    /// Gives from one to `max_blocks` blocks of the log, of which `first` must be one. They end
    /// before one that can be neither read nor rebuilt, and may be damaged.
    pub fn load<'b, D: Blocks>(
        self,
        disk: &mut D,
        first: u64,
        max_blocks: u64,
        buffer: &'b mut Vec<disk_client::Block>,
    ) -> Result<impl Iterator<Item = Block<'b>> + use<'b, D>, Error>
    where
        'a: 'b,
    {
        let first_recent = self.checkpoint.first_recent_block();
        let bytes = match first.checked_sub(first_recent) {
            Some(skipped) => &self.tail.bytes()[skipped as usize * BLOCK_BYTES..],
            None => {
                let blocks = self.checkpoint.stretch(first, first_recent).min(max_blocks);
                buffer.resize(blocks as usize, [0; BLOCK_BYTES]);
                let place = self.checkpoint.locate(first).ok_or(Error::Damaged)?;
                for unreadable in read_around_errors(disk, VOLUME, place, buffer)? {
                    let index = unreadable - place;
                    match self.rebuild(disk, first + index) {
                        Ok(Some(rebuilt)) => buffer[index as usize] = *rebuilt,
                        outcome if index == 0 => {
                            return Err(outcome.err().unwrap_or(DiskError::Failed.into()));
                        }
                        _ => {
                            buffer.truncate(index as usize);
                            break;
                        }
                    }
                }
                buffer.as_flattened()
            }
        };
        let salt: &'b Salt = self.salt;
        let blocks = bytes.chunks(BLOCK_BYTES).zip(first..first + max_blocks);
        Ok(blocks.map(move |(bytes, number)| Block { salt, position: number * BLOCK, bytes }))
    }

    /// One block of the log, which is rebuilt unless it passes `is_enough`.
    pub fn load_one(
        self,
        disk: &mut impl Blocks,
        number: u64,
        is_enough: impl Fn(&Block<'_>) -> bool,
    ) -> Result<Vec<u8>, Error> {
        let mut buffer = Vec::new();
        let block = self.load(disk, number, 1, &mut buffer)?.next().ok_or(Error::Damaged)?;
        let rebuilt = if is_enough(&block) { None } else { self.rebuild(disk, number)? };
        Ok(rebuilt.map_or_else(|| block.bytes.into(), |bytes| bytes.to_vec()))
    }

    /// From its parity and the rest of its column. Gives `None` if it has no parity, or if one of
    /// those is damaged too.
    pub fn rebuild(
        self,
        disk: &mut impl Blocks,
        number: u64,
    ) -> Result<Option<Box<disk_client::Block>>, Error> {
        let segment = number / self.checkpoint.segment_blocks;
        let covered = self.checkpoint.covered_blocks_of(segment);
        if !covered.contains(&number) {
            return Ok(None);
        }
        let place_of = |number| self.checkpoint.locate(number).ok_or(Error::Damaged);
        let parity = self.checkpoint.locate_parity(segment, place_of(number)? % COLUMNS);
        let (mut sum, mut block) = (Box::new([0; BLOCK_BYTES]), [0; BLOCK_BYTES]);
        disk.read(VOLUME, parity.ok_or(Error::Damaged)?, &mut *sum)?;
        for other in covered.filter(|&it| it != number && it % COLUMNS == number % COLUMNS) {
            disk.read(VOLUME, place_of(other)?, &mut block)?;
            xor(&mut sum, &block);
        }
        if !self.block(number, &*sum).is_sound() {
            return Ok(None);
        }
        self.suspect.set(Some(segment));
        Ok(Some(sum))
    }
}
