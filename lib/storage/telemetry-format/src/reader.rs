//! Reading from a cursor, a bounded stretch at a time. The log keeps nothing for a reader.

use alloc::vec::Vec;

use bulkhead_disk_client::Blocks;
use bulkhead_protocol_mqtt::replay::Cursor;

use crate::block::{BLOCK, Block, Part, Piece};
use crate::error::Error;
use crate::seek::{seek, wants};
use crate::view::View;

pub enum Found<'a> {
    /// It starts a message, or continues the one before it. Only a last piece makes a record: a
    /// message may also break off, and then the next piece starts another.
    Piece(Piece<'a>),
    /// The bytes that end at this position are not what was written, and cannot be rebuilt.
    Damage { position: u64 },
}

/// What a reader says to a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Continue,
    SkipMessage,
    /// The piece comes again with the next read.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    More,
    AtEnd,
}

/// After an error `visit` has been shown nothing.
pub fn read(
    disk: &mut impl Blocks,
    view: View<'_>,
    cursor: &mut Cursor,
    max_blocks: u64,
    mut visit: impl FnMut(Found<'_>) -> Next,
) -> Result<Progress, Error> {
    let (checkpoint, head) = (view.checkpoint, view.head());
    if cursor.position == 0 || has_overtaken(view, cursor) || cursor.position > head.end {
        cursor.forget_position();
        if cursor.next_offset >= head.next_offset || cursor.not_before_ms > head.latest_ms {
            return Ok(Progress::AtEnd);
        }
        let wants_all = cursor.next_offset <= checkpoint.first_offset && cursor.not_before_ms == 0;
        // A record that was begun twice at the log's edge may be whole, but counts as dropped.
        cursor.next_offset = cursor.next_offset.max(checkpoint.first_offset);
        cursor.position =
            if wants_all { checkpoint.start } else { seek(disk, view, cursor)?.position };
    }
    if cursor.position == head.end {
        return Ok(Progress::AtEnd);
    }
    let (mut buffer, start) = (Vec::new(), cursor.position);
    for block in view.load(disk, start / BLOCK, max_blocks, &mut buffer)? {
        let mut halt = read_parts(&block, cursor, false, &mut visit);
        if halt == Some(Halt::AtDamage) {
            // A cursor that points into the middle of a piece meets damage in a sound block.
            let rebuilt = match block.is_sound() {
                true => None,
                false => match view.rebuild(disk, block.position / BLOCK) {
                    Err(_) if cursor.position != start => return Ok(Progress::More),
                    outcome => outcome?,
                },
            };
            let bytes = rebuilt.as_deref().map_or(block.bytes, |bytes| &bytes[..]);
            halt = read_parts(&Block { bytes, ..block }, cursor, true, &mut visit);
        }
        if halt.is_some() {
            return Ok(Progress::More);
        }
    }
    Ok(if cursor.position == head.end { Progress::AtEnd } else { Progress::More })
}

pub fn has_overtaken(view: View<'_>, cursor: &Cursor) -> bool {
    (1..view.checkpoint.start).contains(&cursor.position)
}

/// Moves a cursor past a block that the disk cannot read.
pub fn skip_block(view: View<'_>, cursor: &mut Cursor) {
    let position = cursor.position.clamp(view.checkpoint.start, view.head().end);
    cursor.position = (position + 1).next_multiple_of(BLOCK).min(view.head().end);
    cursor.message_at = 0;
}

/// Why a block was not read to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Halt {
    ByReader,
    AtDamage,
}

fn read_parts(
    block: &Block<'_>,
    cursor: &mut Cursor,
    passes_damage: bool,
    visit: &mut impl FnMut(Found<'_>) -> Next,
) -> Option<Halt> {
    for (part, end) in block.parts((cursor.position - block.position) as usize) {
        if !passes_damage && !part.is_sound() {
            return Some(Halt::AtDamage);
        }
        if step(cursor, part, end, visit) == Next::Stop {
            return Some(Halt::ByReader);
        }
        cursor.position = end;
    }
    None
}

fn step(
    cursor: &mut Cursor,
    part: Part<'_>,
    end: u64,
    visit: &mut impl FnMut(Found<'_>) -> Next,
) -> Next {
    let piece = match part {
        Part::Piece(piece) => piece,
        Part::Frame { is_sound: true } => return Next::Continue,
        Part::Frame { is_sound: false } | Part::Damage => {
            if matches!(part, Part::Damage) {
                cursor.message_at = 0;
            }
            visit(Found::Damage { position: end });
            return Next::Continue;
        }
    };
    let is_wanted = piece.stamp.is_none_or(|stamp| wants(cursor, stamp));
    let is_in_turn = piece.at == 0 || u64::from(piece.at) == cursor.message_at;
    let next = if is_wanted && is_in_turn { visit(Found::Piece(piece)) } else { Next::SkipMessage };
    match (next, piece.stamp) {
        (Next::Stop, _) => {}
        (_, Some(stamp)) if is_wanted => {
            let next_offset = stamp.offset.saturating_add(1);
            *cursor = Cursor { position: cursor.position, ..Cursor::at_offset(next_offset) };
        }
        (Next::Continue, None) => {
            cursor.message_at = u64::from(piece.at) + piece.bytes.len() as u64
        }
        _ => cursor.message_at = 0,
    }
    next
}
