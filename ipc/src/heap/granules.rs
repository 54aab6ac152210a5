//! Large blocks. The first-fit allocator keeps its list in the free memory itself, where an overrun
//! can reach it. So each of its answers is checked against a bitmap that lies before all blocks.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

/// Blocks are multiples of this, so that no hole is too small to be used again.
pub const GRANULE_BYTES: usize = 1024;
const WORD_BITS: usize = u64::BITS as usize;

pub struct Granules {
    first_fit: linked_list_allocator::Heap,
    /// A bit for each granule that has been given out.
    taken: &'static mut [u64],
}

impl Granules {
    #[cfg(target_os = "none")]
    pub const fn empty() -> Self {
        Self { first_fit: linked_list_allocator::Heap::empty(), taken: &mut [] }
    }

    /// # Safety
    /// As for [`super::Heap::new`].
    pub unsafe fn new(memory: NonNull<[u8]>) -> Self {
        let words = (memory.len() / GRANULE_BYTES).div_ceil(WORD_BITS);
        let map_bytes = (words * size_of::<u64>()).next_multiple_of(GRANULE_BYTES);
        // SAFETY: the caller's promise. The two parts lie apart.
        unsafe {
            let blocks = memory.cast::<u8>().add(map_bytes).as_ptr();
            Self {
                first_fit: linked_list_allocator::Heap::new(blocks, memory.len() - map_bytes),
                taken: NonNull::slice_from_raw_parts(memory.cast(), words).as_mut(),
            }
        }
    }

    pub fn capacity_and_free_bytes(&self) -> (usize, usize) {
        (self.first_fit.size(), self.first_fit.free())
    }

    /// `bytes` is whole granules.
    pub fn take(&mut self, bytes: usize, align: usize) -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(bytes, align.max(GRANULE_BYTES)).ok()?;
        let block = self.first_fit.allocate_first_fit(layout).ok()?;
        assert!(self.mark(block, bytes, true), "the heap's free list has been overwritten");
        Some(block)
    }

    /// # Safety
    /// `block` must come from [`Self::take`] with that size, and must not be used again.
    pub unsafe fn give_back(&mut self, block: NonNull<u8>, bytes: usize) {
        assert!(self.mark(block, bytes, false), "a block is freed twice");
        // SAFETY: the caller's promise. Only the size matters to the allocator.
        unsafe { self.first_fit.deallocate(block, Layout::from_size_align_unchecked(bytes, 1)) }
    }

    /// Says whether the block lies in the heap, and all of it was in the other state.
    fn mark(&mut self, block: NonNull<u8>, bytes: usize, is_taken: bool) -> bool {
        let Some(Range { mut start, end }) = self.granules_of(block, bytes) else { return false };
        while start < end {
            let count = (end - start).min(WORD_BITS - start % WORD_BITS);
            let bits = u64::MAX >> (WORD_BITS - count) << (start % WORD_BITS);
            let word = &mut self.taken[start / WORD_BITS];
            if *word & bits != if is_taken { 0 } else { bits } {
                return false;
            }
            *word ^= bits;
            start += count;
        }
        true
    }

    fn granules_of(&self, block: NonNull<u8>, bytes: usize) -> Option<Range<usize>> {
        let start = block.addr().get().checked_sub(self.first_fit.bottom().addr())?;
        let end = start.checked_add(bytes).filter(|&end| end <= self.first_fit.size())?;
        start.is_multiple_of(GRANULE_BYTES).then_some(start / GRANULE_BYTES..end / GRANULE_BYTES)
    }
}
