//! Which physical memory can be used, and from when.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::PAGE_BYTES;

#[derive(Clone, Debug, Default)]
pub struct MemoryMap {
    /// What the loader may write to.
    pub free: Ranges,
    /// What only components may use: the loader still runs in it, or cannot reach it.
    pub late: Ranges,
}

/// A set of whole pages, as sorted ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// Adds the pages that lie wholly in `range`.
    pub fn add(&mut self, range: Range<u64>) {
        let start = range.start.checked_next_multiple_of(PAGE_BYTES).unwrap_or(u64::MAX);
        let mut merged = start..range.end / PAGE_BYTES * PAGE_BYTES;
        if merged.is_empty() {
            return;
        }
        self.0.retain(|other| {
            let touches = other.start <= merged.end && merged.start <= other.end;
            if touches {
                merged = merged.start.min(other.start)..merged.end.max(other.end);
            }
            !touches
        });
        let index = self.0.partition_point(|other| other.start < merged.start);
        self.0.insert(index, merged);
    }

    /// Adds every page that `range` touches.
    pub fn add_touched(&mut self, range: Range<u64>) {
        self.add(touched(range));
    }

    /// Takes out every page that `range` touches, and returns those that were there.
    pub fn remove(&mut self, range: Range<u64>) -> Self {
        let Range { start, end } = touched(range);
        let mut removed = Self::default();
        for old in core::mem::take(&mut self.0) {
            self.add(old.start..old.end.min(start));
            self.add(old.start.max(end)..old.end);
            removed.add(old.start.max(start)..old.end.min(end));
        }
        removed
    }

    /// Takes the lowest `bytes` that lie in one piece.
    pub fn take(&mut self, bytes: u64) -> Option<u64> {
        let bytes = bytes.next_multiple_of(PAGE_BYTES);
        let index = self.0.iter().position(|range| range.end - range.start >= bytes)?;
        let start = self.0[index].start;
        self.0[index].start += bytes;
        if self.0[index].is_empty() {
            self.0.remove(index);
        }
        Some(start)
    }

    /// Takes the lowest `bytes` that lie in one piece, and start at a multiple of `alignment`.
    pub fn take_aligned(&mut self, bytes: u64, alignment: u64) -> Option<u64> {
        let start = self.iter().find_map(|range| {
            let start = range.start.checked_next_multiple_of(alignment)?;
            (range.end.checked_sub(start)? >= bytes).then_some(start)
        })?;
        self.remove(start..start + bytes);
        Some(start)
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

fn touched(range: Range<u64>) -> Range<u64> {
    let end = range.end.checked_next_multiple_of(PAGE_BYTES).unwrap_or(u64::MAX);
    range.start / PAGE_BYTES * PAGE_BYTES..end
}

impl Extend<Range<u64>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.add(range));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(ranges: &Ranges) -> Vec<(u64, u64)> {
        ranges.iter().map(|range| (range.start, range.end)).collect()
    }

    #[test]
    fn unsorted_overlapping_and_ragged_ranges_become_whole_pages() {
        let mut ranges = Ranges::default();
        ranges.extend([0x8000..0x9fc0, 0x1001..0x4000, 0x3000..0x6000, 0x6000..0x7000, 5..9]);
        assert_eq!(list(&ranges), [(0x2000, 0x7000), (0x8000, 0x9000)]);
    }

    #[test]
    fn removing_takes_every_page_that_is_touched() {
        let mut ranges = Ranges::default();
        ranges.add(0..0x8000);
        assert_eq!(list(&ranges.remove(0x1fff..0x2001)), [(0x1000, 0x3000)]);
        assert_eq!(list(&ranges.remove(0x7000..u64::MAX)), [(0x7000, 0x8000)]);
        assert_eq!(list(&ranges), [(0, 0x1000), (0x3000, 0x7000)]);
    }

    #[test]
    fn an_aligned_piece_leaves_what_lies_before_it() {
        let mut ranges = Ranges::default();
        ranges.extend([0x1000..0x5000, 0x7000..0xb000]);
        assert_eq!([0x2000; 2].map(|n| ranges.take_aligned(n, 0x4000)), [Some(0x8000), None]);
        assert_eq!(list(&ranges), [(0x1000, 0x5000), (0x7000, 0x8000), (0xa000, 0xb000)]);
    }

    #[test]
    fn taking_passes_over_pieces_that_are_too_small() {
        let mut ranges = Ranges::default();
        ranges.extend([0..0x1000, 0x3000..0x6000]);
        assert_eq!([0x1001, 1, 0x2000].map(|n| ranges.take(n)), [Some(0x3000), Some(0), None]);
    }
}
