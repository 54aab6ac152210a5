//! About how many bytes of the database a row takes, with what it leaves unused of its pages. This
//! follows from the row's length alone (SQLite's file format, 1.6), and is what identities are
//! charged. The sums are stored, so a change here needs a migration.

use crate::pages::{PAGE_BYTES, RESERVED_BYTES};

const PAGE: u64 = PAGE_BYTES as u64;
const USABLE: u64 = PAGE - RESERVED_BYTES as u64;
/// Of a row that overflows, at least this much stays in its leaf.
const MIN_LOCAL: u64 = (USABLE - 12) * 32 / 255 - 23;
/// A row's header and its small columns.
const FIXED_BYTES: u64 = 32;

/// One that holds only numbers, such as a message's place in a queue.
pub const ROW: u64 = 64;
/// What a row adds to that if it names its publisher, who then has a row in `contribution`.
pub const CONTRIBUTION: u64 = 16;

/// A row with so many bytes of text and blobs, in a table that is ordered by a number.
pub fn message(content_bytes: u64) -> u64 {
    let (local, overflow_pages) = split(content_bytes + FIXED_BYTES, USABLE - 35);
    let rows_per_leaf = ((USABLE - 8) / (local + 8)).max(1);
    overflow_pages * PAGE + PAGE.div_ceil(rows_per_leaf)
}

/// A message, with its place in one queue.
pub fn queued(content_bytes: u64) -> u64 {
    message(content_bytes) + ROW
}

/// What so many bytes of subscription identifiers add to a message's place in a queue.
pub fn identifiers(bytes: u64) -> u64 {
    let numbers = ROW - FIXED_BYTES;
    keyed_row(numbers + bytes) - keyed_row(numbers)
}

/// A row in a table that is ordered by a text. Such rows come in any order, and so fill their pages
/// to about two thirds.
pub fn keyed_row(text_bytes: u64) -> u64 {
    let (local, overflow_pages) = split(text_bytes + FIXED_BYTES, (USABLE - 12) * 64 / 255 - 23);
    overflow_pages * PAGE + local * 3 / 2
}

/// A message with its row in `retained`. It is rounded, so that a new value of about the same
/// length seldom has to change its owner's row.
pub fn retained(topic_bytes: u64, content_bytes: u64) -> u64 {
    (keyed_row(topic_bytes) + message(content_bytes)).next_multiple_of(128)
}

/// The bytes that stay in the leaf, and the pages that hold the rest.
fn split(bytes: u64, max_local: u64) -> (u64, u64) {
    if bytes <= max_local {
        return (bytes, 0);
    }
    let filling = MIN_LOCAL + (bytes - MIN_LOCAL) % (USABLE - 4);
    let local = if filling <= max_local { filling } else { MIN_LOCAL };
    (local, (bytes - local).div_ceil(USABLE - 4))
}
