//! Dropping the oldest records: for room in the ring, for the limit on size, and for their age.
//!
//! A checkpoint without them is durable before their slots are discarded or written again.

use alloc::vec::Vec;

use bulkhead_disk_client::Blocks;

use crate::block::{BLOCK, VOLUME};
use crate::bookkeeping::Bookkeeping;
use crate::checkpoint::Checkpoint;
use crate::error::Error;
use crate::ring::Run;
use crate::seek;
use crate::view::View;

/// A log at its limit drops this fraction of it at once, or a segment if that is less.
const SLACK_DIVISOR: u64 = 16;

#[derive(Clone, Copy)]
pub enum Reason {
    Size,
    Age,
}

/// Where the log is to start.
pub struct Cut {
    pub start: u64,
    pub first_offset: u64,
    pub reason: Reason,
}

impl Cut {
    /// For room or for the limit on size.
    pub fn before_block(disk: &mut impl Blocks, view: View<'_>, block: u64) -> Self {
        let head = view.head();
        // A block that cannot be read must not stop the ring. The next drop catches up the count.
        let first_offset = if block * BLOCK < head.end {
            seek::header(disk, view, block).ok().flatten().map_or(0, |header| {
                header.next_offset.get().saturating_add((header.unfinished_at != 0).into())
            })
        } else {
            head.next_offset
        };
        let first_offset = first_offset.min(head.next_offset);
        Self { start: block * BLOCK, first_offset, reason: Reason::Size }
    }

    /// Gives the slots that it has freed.
    pub fn apply(self, disk: &mut impl Blocks, books: &mut Bookkeeping) -> Result<Vec<Run>, Error> {
        let checkpoint = &mut books.checkpoint;
        let segments = checkpoint.segment_of(self.start) - checkpoint.segment_of(checkpoint.start);
        let freed = checkpoint.ring.release(segments);
        let dropped = self.first_offset.saturating_sub(checkpoint.first_offset);
        let count = match self.reason {
            Reason::Size => &mut checkpoint.dropped_by_size,
            Reason::Age => &mut checkpoint.dropped_by_age,
        };
        *count = count.saturating_add(dropped);
        checkpoint.first_offset += dropped;
        checkpoint.start = self.start;
        books.publish(disk)?;
        Ok(freed)
    }

    pub fn apply_and_discard(
        self,
        disk: &mut impl Blocks,
        books: &mut Bookkeeping,
    ) -> Result<(), Error> {
        let segment_blocks = books.checkpoint.segment_blocks;
        for run in self.apply(disk, books)? {
            let [first, count] = [run.slot, run.segments].map(|it| u64::from(it) * segment_blocks);
            // It is only a hint.
            let _ = disk.discard(VOLUME, first, count);
        }
        Ok(())
    }
}

/// The block at which a log should start that is longer than `max_bytes`. The last block is kept
/// whatever the limit.
pub fn first_block_within(checkpoint: &Checkpoint, max_bytes: u64) -> Option<u64> {
    let (start, end, last) =
        (checkpoint.start, checkpoint.head.end, checkpoint.first_recent_block());
    if end - start <= max_bytes || start >= last * BLOCK {
        return None;
    }
    let slack = (max_bytes / SLACK_DIVISOR).min(checkpoint.segment_blocks * BLOCK);
    Some((end - max_bytes + slack).div_ceil(BLOCK).min(last))
}
