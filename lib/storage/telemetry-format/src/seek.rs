//! Finding an offset or a time. The blocks' headers are a sorted index of both, which is bisected
//! where it lies: it needs no memory, no writes of its own, and no rebuilding after a power cut.

use bulkhead_disk_client::Blocks;
use bulkhead_protocol_mqtt::replay::Cursor;

use crate::block::{BLOCK, BlockHeader, Part, Piece, Stamp};
use crate::error::Error;
use crate::view::View;

/// The blocks that are tried for one step. Beyond them a seek lands early, and reading does the rest.
const MAX_PROBES: u64 = 8;

/// A place with nothing before it that the cursor wants.
pub(crate) struct Landing {
    pub position: u64,
    /// No record from there on has a lower one.
    pub offset: u64,
    /// Of the first record that is wanted, if it was seen.
    pub unix_ms: Option<u64>,
}

pub(crate) fn wants(cursor: &Cursor, stamp: Stamp) -> bool {
    stamp.offset >= cursor.next_offset && stamp.unix_ms >= cursor.not_before_ms
}

pub(crate) fn seek(
    disk: &mut impl Blocks,
    view: View<'_>,
    cursor: &Cursor,
) -> Result<Landing, Error> {
    let start = view.checkpoint.start;
    let mut landing = Landing { position: start, offset: 0, unix_ms: None };
    if start == view.head().end {
        return Ok(landing);
    }
    let number = bisect(disk, view, cursor)?;
    let bytes = view.load_one(disk, number, |block| block.is_sound())?;
    let block = view.block(number, &bytes);
    landing.position = match block.header().map_or(0, |header| header.unfinished_at.get()) {
        0 => block.position.max(start),
        position => position.min(block.position).max(start),
    };
    for (part, end) in block.parts(0).filter(|&(_, end)| end > start) {
        let Part::Piece(Piece { stamp: Some(stamp), .. }) = part else { continue };
        if wants(cursor, stamp) {
            (landing.offset, landing.unix_ms) = (stamp.offset, Some(stamp.unix_ms));
            break;
        }
        (landing.position, landing.offset) = (end, stamp.offset.saturating_add(1));
    }
    Ok(landing)
}

pub(crate) fn header(
    disk: &mut impl Blocks,
    view: View<'_>,
    number: u64,
) -> Result<Option<BlockHeader>, Error> {
    let bytes = view.load_one(disk, number, |block| block.header().is_some())?;
    Ok(view.block(number, &bytes).header())
}

/// The last block before which the cursor wants nothing.
fn bisect(disk: &mut impl Blocks, view: View<'_>, cursor: &Cursor) -> Result<u64, Error> {
    let is_early = |header: BlockHeader| {
        header.next_offset <= cursor.next_offset || header.latest_ms < cursor.not_before_ms
    };
    let (mut early, mut late) = (view.checkpoint.start / BLOCK, view.head().end.div_ceil(BLOCK));
    // Most seeks are for one end or the other.
    let mut guesses = [view.checkpoint.first_recent_block(), early + 1].into_iter();
    while early + 1 < late {
        let guess = guesses.find(|guess| (early + 1..late).contains(guess));
        let middle = guess.unwrap_or(early.midpoint(late));
        match probe(disk, view, middle, late)? {
            Some((block, header)) if is_early(header) => early = block,
            _ => late = middle,
        }
    }
    Ok(early)
}

/// The first sound header from `first` on. It fails only if no block could be read.
fn probe(
    disk: &mut impl Blocks,
    view: View<'_>,
    first: u64,
    end: u64,
) -> Result<Option<(u64, BlockHeader)>, Error> {
    let mut outcome = Err(Error::Damaged);
    for block in first..end.min(first + MAX_PROBES) {
        match header(disk, view, block) {
            Ok(Some(header)) => return Ok(Some((block, header))),
            Ok(None) => outcome = Ok(None),
            Err(error) => outcome = outcome.or(Err(error)),
        }
    }
    outcome
}
