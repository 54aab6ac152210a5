//! Pages and their checksums.
//!
//! A page ends in its checksum XOR the *generation* in which it was written. That tells which of
//! two sound copies is the newer, and takes no room: the first release's pages are of generation 0.

use core::hash::Hasher;
use core::ops::Range;

use bulkhead_disk_client::{BLOCK_BYTES, Volume};
use siphasher::sip::SipHasher13;

pub const PAGE_BYTES: usize = BLOCK_BYTES;
/// SQLite leaves this much at the end of each page, which holds the checksum.
pub const RESERVED_BYTES: usize = 8;
pub(crate) const CONTENT_BYTES: usize = PAGE_BYTES - RESERVED_BYTES;
/// The root says which is the live copy, which its mirror, and which the backup.
pub const COPIES: [Volume; 3] = [Volume::Database, Volume::BackupA, Volume::BackupB];

/// SQLite never writes the page at 1 GiB (its file format, 1.4).
pub(crate) const LOCK_BYTE_PAGE: u32 = (1 << 30) / PAGE_BYTES as u32 + 1;
pub(crate) const PAGES_PER_READ: u32 = 32;
/// No database comes this far. It stands in for a generation that is not known.
pub(crate) const MAX_GENERATION: u64 = 1 << 40;

pub type Page = [u8; PAGE_BYTES];

/// One of the big-endian numbers that SQLite's headers are made of.
pub(crate) fn word(page: &Page, index: usize) -> u32 {
    u32::from_be_bytes(page.as_chunks().0[index])
}

/// Whether all but the checksum is zeros.
pub(crate) fn is_wiped(page: &Page) -> bool {
    page.starts_with(&[0; CONTENT_BYTES])
}

pub(crate) fn checksum(salt: &[u8; 16], number: u32, bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new_with_key(salt);
    hasher.write(b"page");
    hasher.write(&number.to_le_bytes());
    hasher.write(bytes);
    hasher.finish()
}

/// The last bytes of a page, or of a sector of the root.
pub(crate) fn ending(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.last_chunk().expect("it is longer than a checksum"))
}

pub(crate) fn seal(salt: &[u8; 16], generation: u64, number: u32, page: &mut Page) {
    let (content, end) = page.split_at_mut(CONTENT_BYTES);
    end.copy_from_slice(&(checksum(salt, number, content) ^ generation).to_le_bytes());
}

/// For a damaged page this is a random number, and so far beyond any generation.
pub(crate) fn generation_of(salt: &[u8; 16], number: u32, page: &Page) -> u64 {
    ending(page) ^ checksum(salt, number, &page[..CONTENT_BYTES])
}

/// Moves a page from one generation to another, which needs no new checksum.
pub(crate) fn change_generation(page: &mut Page, from: u64, to: u64) {
    let end = ending(page) ^ from ^ to;
    page[CONTENT_BYTES..].copy_from_slice(&end.to_le_bytes());
}

/// The pages from `first` that one read takes, of a copy that has `pages`.
pub(crate) fn stretch(first: u32, pages: u32) -> Range<u32> {
    first..first.saturating_add(PAGES_PER_READ).min(pages.saturating_add(1))
}

/// All of a copy that has so many pages.
pub(crate) fn stretches(pages: u32) -> impl Iterator<Item = Range<u32>> {
    (1..=pages).step_by(PAGES_PER_READ as usize).map(move |first| stretch(first, pages))
}

/// The only page of an empty database that uses a write-ahead log (the file format, 1.3 and 1.6).
pub fn empty_database() -> Page {
    let mut page = [0; PAGE_BYTES];
    let mut put = |at: usize, bytes: &[u8]| page[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, b"SQLite format 3\0");
    put(16, &(PAGE_BYTES as u16).to_be_bytes());
    put(18, &[2, 2, RESERVED_BYTES as u8, 64, 32, 32]);
    // The change counter, the length, the schema's format, UTF-8, and the counter again.
    for (at, value) in [(24, 1u32), (28, 1), (44, 4), (56, 1), (92, 1)] {
        put(at, &value.to_be_bytes());
    }
    // The schema's table is a leaf without cells.
    put(100, &[0x0d]);
    put(105, &((PAGE_BYTES - RESERVED_BYTES) as u16).to_be_bytes());
    page
}
