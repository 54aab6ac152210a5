//! An open log: its checkpoint, and the blocks in memory that come after its full ones on disk.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_disk_client::Blocks;
use bulkhead_ipc::messages::block::{BLOCK_BYTES, Volume};

use crate::Error;
use crate::block::{BLOCK, Block, Salt};
use crate::checkpoint::{CHECKPOINT_BLOCKS, Checkpoint, FIRST_COPY_BLOCK, Head};
use crate::ring::FIRST_SLOT;
use crate::writer::Unfinished;

pub(crate) const VOLUME: Volume = Volume::Telemetry;
pub const MIN_VOLUME_BLOCKS: u64 = 64;

/// How the checkpoint in memory relates to the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It was read, but whoever wrote it may not have lived to flush it.
    Inherited,
    /// It may be on the disk or not. So it is written again before anything else is.
    Doubtful,
    Durable,
}

/// Every call must be given the disk that the log was opened on.
pub struct Log {
    pub(crate) salt: Salt,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) standing: Standing,
    /// With what has not been committed.
    pub(crate) head: Head,
    /// From the start of the block in which the checkpoint ends, to the head.
    pub(crate) recent: Vec<u8>,
    pub(crate) unfinished: Option<Unfinished>,
    pub(crate) volume_blocks: u64,
    pub(crate) max_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The oldest that retention has left.
    pub first_offset: u64,
    pub next_offset: u64,
    /// The latest time that a record has had.
    pub latest_unix_ms: u64,
    pub used_bytes: u64,
    /// Of the volume, whatever the limit on size.
    pub capacity_bytes: u64,
    pub segment_bytes: u64,
    /// These three count offsets, over the log's whole life.
    pub dropped_by_size: u64,
    pub dropped_by_age: u64,
    /// Never appended.
    pub lost: u64,
}

impl Log {
    /// Reads three blocks at most. A blank volume is an empty log.
    pub fn open(disk: &mut impl Blocks) -> Result<Self, Error> {
        let (salt, volume_blocks) = (Salt(disk.salt()), disk.blocks(VOLUME));
        if volume_blocks < MIN_VOLUME_BLOCKS {
            return Err(Error::VolumeTooSmall);
        }
        let (checkpoint, _) = read_checkpoint(disk, &salt)?;
        let mut recent = Vec::new();
        if !checkpoint.head.end.is_multiple_of(BLOCK) {
            recent.resize(BLOCK_BYTES, 0);
            disk.read(VOLUME, FIRST_COPY_BLOCK + u64::from(checkpoint.copy), &mut recent)?;
            recent.truncate((checkpoint.head.end % BLOCK) as usize);
        }
        Ok(Self {
            salt,
            head: checkpoint.head,
            checkpoint,
            standing: Standing::Inherited,
            recent,
            unfinished: None,
            volume_blocks,
            max_bytes: u64::MAX,
        })
    }

    pub fn summary(&self) -> Summary {
        let (checkpoint, head) = (&self.checkpoint, &self.head);
        let segment_bytes = checkpoint.segment_blocks * BLOCK;
        let slots = checkpoint.slots(self.volume_blocks).saturating_sub(FIRST_SLOT);
        Summary {
            first_offset: checkpoint.first_offset.min(head.next_offset),
            next_offset: head.next_offset,
            latest_unix_ms: head.latest_ms,
            used_bytes: head.end - checkpoint.start,
            capacity_bytes: u64::from(slots) * segment_bytes,
            segment_bytes,
            dropped_by_size: checkpoint.dropped_by_size,
            dropped_by_age: checkpoint.dropped_by_age,
            lost: head.lost,
        }
    }

    /// Takes into use what the volume has gained. A commit does so too.
    pub fn notice_growth(&mut self, disk: &impl Blocks) {
        self.volume_blocks = self.volume_blocks.max(disk.blocks(VOLUME));
    }

    /// How many of the sixteen copies of checkpoints are damaged. Later commits replace them.
    pub fn count_damaged_checkpoints(&self, disk: &mut impl Blocks) -> Result<u64, Error> {
        read_checkpoint(disk, &self.salt).map(|(_, damaged)| damaged)
    }

    pub(crate) fn first_recent_block(&self) -> u64 {
        self.checkpoint.head.end / BLOCK
    }

    /// Gives from one to `max_blocks` blocks of the log, of which `first` must be one.
    pub(crate) fn load<'a, D: Blocks>(
        &'a self,
        disk: &mut D,
        first: u64,
        max_blocks: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = Block<'a>> + use<'a, D>, Error> {
        let bytes = match first.checked_sub(self.first_recent_block()) {
            Some(skipped) => &self.recent[skipped as usize * BLOCK_BYTES..],
            None => {
                let blocks = self.stretch(first, self.first_recent_block()).min(max_blocks);
                buffer.resize(blocks as usize * BLOCK_BYTES, 0);
                disk.read(VOLUME, self.checkpoint.locate(first).ok_or(Error::Damaged)?, buffer)?;
                &buffer[..]
            }
        };
        let blocks = bytes.chunks(BLOCK_BYTES).zip(first..first + max_blocks);
        Ok(blocks.map(|(bytes, block)| Block { salt: &self.salt, position: block * BLOCK, bytes }))
    }

    /// How many of the blocks from `first` to `end` lie in the segment of the first.
    pub(crate) fn stretch(&self, first: u64, end: u64) -> u64 {
        let segment_blocks = self.checkpoint.segment_blocks;
        (segment_blocks - first % segment_blocks).min(end - first)
    }
}

fn read_checkpoint(disk: &mut impl Blocks, salt: &Salt) -> Result<(Checkpoint, u64), Error> {
    let mut blocks = vec![0; CHECKPOINT_BLOCKS * BLOCK_BYTES];
    disk.read(VOLUME, 0, &mut blocks)?;
    Checkpoint::newest(&blocks, salt, disk.blocks(VOLUME))
}
