//! The table `shape`, which bounds how many of one identity's filters can match the same topic.
//!
//! A filter's *shape* is its depth and the places of its wildcards. Of the filters with one shape,
//! no two match the same topic. Each filter that does match costs the message a row, so the shapes
//! of an identity bound what it can make one publish cost.

use core::hash::Hasher;

use bulkhead_database::footprint;
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::is_shared;
use siphasher::sip::SipHasher13;

use crate::store::columns::{Owner, SessionRow};

/// Of one identity, without the simple ones.
const MAX_SHAPES: usize = 256;
/// A shape is *simple*, and needs no row, if it has no wildcard, or at most so many levels and one
/// `+`. Fewer than 50 of those can match one topic.
const MAX_SIMPLE_LEVELS: usize = 8;

/// Its hash, which is never zero, unless it is simple. A member's filter counts for its group.
fn shape_of(filter: &str) -> Option<u64> {
    let pluses = filter.matches('+').count();
    let is_shallow = || filter.split('/').count() <= MAX_SIMPLE_LEVELS;
    let is_literal = pluses == 0 && !filter.ends_with('#');
    if is_literal || (pluses <= 1 && is_shallow()) || is_shared(filter) {
        return None;
    }
    let mut hasher = SipHasher13::new();
    for level in filter.split('/') {
        hasher.write(if level == "+" || level == "#" { level.as_bytes() } else { b"-" });
    }
    Some(hasher.finish() >> 1 | 1)
}

/// For a row with its place in the index, whether another filter has the same or not.
pub fn charge(filter: &str) -> u64 {
    shape_of(filter).map_or(0, |_| 2 * footprint::ROW)
}

pub fn admits(sql: &Connection, owner: Owner, filter: &str) -> Result<bool, Error> {
    let Some(shape) = shape_of(filter) else { return Ok(true) };
    let next_after = |last: u64| {
        let select = "SELECT shape FROM shape WHERE owner = ? AND shape > ? ORDER BY shape LIMIT 1";
        sql.integers::<1>(select, values![owner, last])
    };
    if next_after(shape - 1)? == Some([shape]) {
        return Ok(true);
    }
    // Any number of sessions may have the same, so this skips from each to the next.
    let mut last = 0;
    for _ in 0..MAX_SHAPES {
        let Some([next]) = next_after(last)? else { return Ok(true) };
        last = next;
    }
    Ok(false)
}

pub fn add(
    sql: &Connection,
    (session, owner): (SessionRow, Owner),
    filter: &str,
) -> Result<(), Error> {
    let Some(shape) = shape_of(filter) else { return Ok(()) };
    let upsert = "INSERT INTO shape VALUES (?, ?, ?, 1) \
                  ON CONFLICT DO UPDATE SET filters = filters + 1";
    sql.execute(upsert, values![session, shape, owner])
}

/// A subscription of schema 2 has no row.
pub fn remove(sql: &Connection, session: SessionRow, filter: &str) -> Result<(), Error> {
    let Some(shape) = shape_of(filter) else { return Ok(()) };
    let delete = "DELETE FROM shape WHERE session = ? AND shape = ? AND filters = 1";
    sql.execute(delete, values![session, shape])?;
    let update = "UPDATE shape SET filters = filters - 1 WHERE session = ? AND shape = ?";
    sql.execute(update, values![session, shape])
}
