//! A component's heap: size classes in front of a first-fit allocator.
//!
//! Whatever is freed is zeroed. A block that is freed twice, or a free list that has been
//! overwritten, is a panic. Where the CPU has memory tags, so is touching a freed block or a
//! neighbour.

mod granules;
mod holes;
mod slabs;
mod tags;
#[cfg(test)]
mod tests;

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::HeapUsage;
use granules::{GRANULE_BYTES, Granules};
use slabs::{Class, Slabs};
pub use tags::Tags;

pub struct Heap {
    granules: Granules,
    slabs: Slabs,
    tags: Tags,
    used_bytes: usize,
}

// SAFETY: the pointers lead only into memory that the heap owns.
unsafe impl Send for Heap {}

impl Heap {
    #[cfg(target_os = "none")]
    pub const fn empty() -> Self {
        Self { granules: Granules::empty(), slabs: Slabs::new(0), tags: Tags::NONE, used_bytes: 0 }
    }

    /// # Safety
    /// `memory` must be whole pages of zeros with the tag zero, and the heap's own for good.
    pub unsafe fn new(memory: NonNull<[u8]>, secret: u64, tags: Tags) -> Self {
        // SAFETY: the caller's promise.
        let granules = unsafe { Granules::new(memory) };
        Self { granules, slabs: Slabs::new(secret), tags, used_bytes: 0 }
    }

    pub fn usage(&self) -> HeapUsage {
        let (capacity_bytes, free_bytes) = self.granules.capacity_and_free_bytes();
        HeapUsage { capacity_bytes, used_bytes: self.used_bytes, free_bytes }
    }

    /// The bytes that a block of this layout really has.
    pub fn block_bytes(layout: Layout) -> usize {
        Class::of(layout).map_or(layout.size().next_multiple_of(GRANULE_BYTES), Class::bytes)
    }

    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let bytes = Self::block_bytes(layout);
        let block = match Class::of(layout) {
            Some(class) => self.slabs.take(class, &mut self.granules)?,
            None => self.granules.take(bytes, layout.align())?,
        };
        self.used_bytes += bytes;
        // SAFETY: the block is new, and has that size.
        Some(unsafe { self.tags.paint(block, bytes) })
    }

    /// Whether a large block of that size could be allocated.
    pub fn has_block(&self, bytes: usize) -> bool {
        bytes <= self.granules.longest_hole_bytes()
    }

    /// # Safety
    /// `block` must come from [`Self::allocate`] with the same alignment and the same
    /// [`Self::block_bytes`], and must not be used again.
    pub unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        let bytes = Self::block_bytes(layout);
        // SAFETY: the layout leads to where the block came from.
        unsafe {
            let block = self.tags.wipe(block, bytes);
            match Class::of(layout) {
                Some(class) => self.slabs.give_back(block, class, &mut self.granules),
                None => self.granules.give_back(block, bytes),
            }
        }
        self.used_bytes -= bytes;
    }
}
