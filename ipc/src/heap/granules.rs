//! Large blocks, by first fit. The record of what is free lies before all blocks, where no overrun
//! reaches it, and free memory holds only zeros.

use core::ops::Range;
use core::ptr::NonNull;

use super::holes::{Holes, PAGE_GRANULES, Runs};

/// Blocks are multiples of this, so that no hole is too small to be used again.
pub const GRANULE_BYTES: usize = 1024;
const PAGE_BYTES: usize = PAGE_GRANULES * GRANULE_BYTES;

pub struct Granules {
    /// Where granule 0 starts.
    base: NonNull<u8>,
    /// The granules that the record itself does not take.
    usable: Range<usize>,
    holes: Holes<'static>,
    free_bytes: usize,
}

impl Granules {
    #[cfg(target_os = "none")]
    pub const fn empty() -> Self {
        let holes = Holes::new(&mut [], &mut []);
        Self { base: NonNull::dangling(), usable: 0..0, holes, free_bytes: 0 }
    }

    /// # Safety
    /// As for [`super::Heap::new`].
    pub unsafe fn new(memory: NonNull<[u8]>) -> Self {
        let (base, granules) = (memory.cast::<u8>(), memory.len() / GRANULE_BYTES);
        let (words, nodes) = Holes::lengths_for(granules);
        let words_bytes = words * size_of::<u64>();
        let usable = (words_bytes + nodes * size_of::<Runs>()).div_ceil(GRANULE_BYTES)..granules;
        assert!(!usable.is_empty());
        // SAFETY: the caller's promise. Both lie apart from each other and before the usable
        // granules, are aligned, and may be all zeros.
        let mut holes = unsafe {
            Holes::new(
                NonNull::slice_from_raw_parts(base.cast(), words).as_mut(),
                NonNull::slice_from_raw_parts(base.add(words_bytes).cast(), nodes).as_mut(),
            )
        };
        assert!(holes.mark(usable.clone(), true));
        Self { base, free_bytes: usable.len() * GRANULE_BYTES, usable, holes }
    }

    pub fn capacity_and_free_bytes(&self) -> (usize, usize) {
        (self.usable.len() * GRANULE_BYTES, self.free_bytes)
    }

    pub fn longest_hole_bytes(&self) -> usize {
        self.holes.longest() * GRANULE_BYTES
    }

    /// `bytes` is whole granules.
    pub fn take(&mut self, bytes: usize, align: usize) -> Option<NonNull<u8>> {
        let count = bytes / GRANULE_BYTES;
        let start = if (bytes, align) == (PAGE_BYTES, PAGE_BYTES) {
            self.holes.first_page()?
        } else {
            let run = self.holes.first_run(count + (align - 1) / GRANULE_BYTES)?;
            let address = self.base.addr().get() + run * GRANULE_BYTES;
            run + (address.next_multiple_of(align) - address) / GRANULE_BYTES
        };
        let is_marked = self.holes.mark(start..start + count, false);
        assert!(is_marked, "the heap's free list has been overwritten");
        self.free_bytes -= bytes;
        // SAFETY: only usable granules are ever free, and those lie within the heap's memory.
        Some(unsafe { self.base.add(start * GRANULE_BYTES) })
    }

    /// # Safety
    /// `block` must come from [`Self::take`] with that size, hold only zeros, and not be used again.
    pub unsafe fn give_back(&mut self, block: NonNull<u8>, bytes: usize) {
        let granules = self.granules_of(block, bytes);
        assert!(granules.is_some_and(|it| self.holes.mark(it, true)), "a block is freed twice");
        self.free_bytes += bytes;
    }

    fn granules_of(&self, block: NonNull<u8>, bytes: usize) -> Option<Range<usize>> {
        let offset = block.addr().get().checked_sub(self.base.addr().get())?;
        let (start, end) = (offset / GRANULE_BYTES, offset.checked_add(bytes)? / GRANULE_BYTES);
        let is_usable = self.usable.contains(&start) && end <= self.usable.end;
        (is_usable && offset.is_multiple_of(GRANULE_BYTES)).then_some(start..end)
    }
}
