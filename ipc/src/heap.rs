//! A component's heap: size classes in front of a first-fit allocator.
//!
//! A small block comes from a slab: one page that holds blocks of a single size, and that goes
//! back to the first-fit allocator when it is empty, so that no flood pins memory to one size.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::HeapUsage;

const SLAB_BYTES: usize = 4096;
const CLASS_ALIGN: usize = 16;
const CLASS_BYTES: [u16; 15] =
    [16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 336, 448, 576, 672, 800];
/// Large blocks are multiples of this, so that no hole is too small to be used again.
const GRANULE_BYTES: usize = 1024;

const SLAB_LAYOUT: Layout = match Layout::from_size_align(SLAB_BYTES, SLAB_BYTES) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

/// The class for each size, in steps of [`CLASS_ALIGN`].
const CLASS_OF: [u8; 51] = {
    let (mut classes, mut step, mut class) = ([0; 51], 0, 0);
    while step < classes.len() {
        if step * CLASS_ALIGN > CLASS_BYTES[class] as usize {
            class += 1;
        }
        classes[step] = class as u8;
        step += 1;
    }
    classes
};

struct FreeBlock {
    next: Option<NonNull<FreeBlock>>,
}

/// The start of a slab.
#[repr(C, align(16))]
struct Slab {
    free: Option<NonNull<FreeBlock>>,
    live: usize,
    /// Its neighbours among the slabs of its class that have a free block.
    previous: Option<NonNull<Slab>>,
    next: Option<NonNull<Slab>>,
}

pub struct Heap {
    backing: linked_list_allocator::Heap,
    /// For each class, the slabs that have a free block.
    open: [Option<NonNull<Slab>>; CLASS_BYTES.len()],
    used_bytes: usize,
}

// SAFETY: the pointers lead only into memory that the heap owns.
unsafe impl Send for Heap {}

impl Heap {
    pub const fn empty() -> Self {
        Self {
            backing: linked_list_allocator::Heap::empty(),
            open: [None; CLASS_BYTES.len()],
            used_bytes: 0,
        }
    }

    /// # Safety
    /// The heap must be empty, and `memory` must be its own for good.
    pub unsafe fn init(&mut self, memory: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.backing.init(memory.cast().as_ptr(), memory.len()) }
    }

    pub fn usage(&self) -> HeapUsage {
        HeapUsage {
            capacity_bytes: self.backing.size(),
            used_bytes: self.used_bytes,
            free_bytes: self.backing.free(),
        }
    }

    /// The bytes that a block of this layout really has.
    pub fn block_bytes(layout: Layout) -> usize {
        match class_of(layout) {
            Some(class) => CLASS_BYTES[class].into(),
            None => layout.size().next_multiple_of(GRANULE_BYTES),
        }
    }

    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let block = match class_of(layout) {
            Some(class) => self.allocate_small(class)?,
            None => self.backing.allocate_first_fit(large(layout)?).ok()?,
        };
        self.used_bytes += Self::block_bytes(layout);
        Some(block)
    }

    /// # Safety
    /// `block` must be live, and come from [`Self::allocate`] with the same alignment and the same
    /// [`Self::block_bytes`].
    pub unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        self.used_bytes -= Self::block_bytes(layout);
        // SAFETY: the layout leads to where the block came from.
        unsafe {
            match class_of(layout) {
                Some(class) => self.free_small(block, class),
                None => self.backing.deallocate(block, large(layout).expect("it was allocated")),
            }
        }
    }

    fn allocate_small(&mut self, class: usize) -> Option<NonNull<u8>> {
        let slab = self.open[class].or_else(|| self.add_slab(class))?;
        // SAFETY: an open slab is valid, and so is each block on its free list.
        unsafe {
            let header = slab.as_ptr();
            let block = (*header).free?;
            (*header).free = block.read().next;
            (*header).live += 1;
            if (*header).free.is_none() {
                self.unlink(slab, class);
            }
            Some(block.cast())
        }
    }

    /// # Safety
    /// `block` must be a live block of that class.
    unsafe fn free_small(&mut self, block: NonNull<u8>, class: usize) {
        // SAFETY: a slab is aligned to its size, so its header is at the start of the block's page.
        unsafe {
            let slab = block.sub(block.addr().get() % SLAB_BYTES).cast::<Slab>();
            let header = slab.as_ptr();
            if (*header).free.is_none() {
                self.link(slab, class);
            }
            block.cast().write(FreeBlock { next: (*header).free });
            (*header).free = Some(block.cast());
            (*header).live -= 1;
            // The last open slab stays, or one block that comes and goes would build it each time.
            let has_company = (*header).previous.is_some() || (*header).next.is_some();
            if (*header).live == 0 && has_company {
                self.unlink(slab, class);
                self.backing.deallocate(slab.cast(), SLAB_LAYOUT);
            }
        }
    }

    fn add_slab(&mut self, class: usize) -> Option<NonNull<Slab>> {
        let page = self.backing.allocate_first_fit(SLAB_LAYOUT).ok()?;
        let block_bytes = usize::from(CLASS_BYTES[class]);
        let mut free = None;
        // SAFETY: the page is new, and every block lies inside it, aligned, after the header.
        unsafe {
            for index in (0..(SLAB_BYTES - size_of::<Slab>()) / block_bytes).rev() {
                let block = page.add(size_of::<Slab>() + index * block_bytes).cast();
                block.write(FreeBlock { next: free });
                free = Some(block);
            }
            page.cast().write(Slab { free, live: 0, previous: None, next: None });
            self.link(page.cast(), class);
        }
        Some(page.cast())
    }

    /// # Safety
    /// `slab` must be valid, and not among the open ones.
    unsafe fn link(&mut self, slab: NonNull<Slab>, class: usize) {
        let next = self.open[class].replace(slab);
        // SAFETY: the caller's promise, and open slabs are valid.
        unsafe {
            (*slab.as_ptr()).previous = None;
            (*slab.as_ptr()).next = next;
            if let Some(next) = next {
                (*next.as_ptr()).previous = Some(slab);
            }
        }
    }

    /// # Safety
    /// `slab` must be among the open ones of that class.
    unsafe fn unlink(&mut self, slab: NonNull<Slab>, class: usize) {
        // SAFETY: open slabs are valid.
        unsafe {
            let Slab { previous, next, .. } = slab.read();
            match previous {
                Some(previous) => (*previous.as_ptr()).next = next,
                None => self.open[class] = next,
            }
            if let Some(next) = next {
                (*next.as_ptr()).previous = previous;
            }
        }
    }
}

fn class_of(layout: Layout) -> Option<usize> {
    let class = CLASS_OF.get(layout.size().div_ceil(CLASS_ALIGN))?;
    (layout.align() <= CLASS_ALIGN).then_some((*class).into())
}

fn large(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(Heap::block_bytes(layout), layout.align().max(GRANULE_BYTES)).ok()
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{RngCore, SeedableRng};

    use super::*;

    fn heap(bytes: usize) -> Heap {
        let mut heap = Heap::empty();
        // SAFETY: the memory is leaked, so it is the heap's for good.
        unsafe { heap.init(NonNull::from(vec![0u8; bytes].leak())) };
        heap
    }

    #[test]
    fn live_blocks_are_aligned_and_never_overlap() {
        let (mut heap, mut chance) = (heap(1 << 20), ChaCha8Rng::seed_from_u64(1));
        let mut live: Vec<(NonNull<u8>, Layout, u8)> = Vec::new();
        for round in 0..50_000 {
            let mut below = |bound: usize| chance.next_u32() as usize % bound;
            let largest = [100, 900, 20_000][below(3)];
            let layout = Layout::from_size_align(1 + below(largest), 1 << below(8)).unwrap();
            if let Some(block) = (below(100) < 52).then(|| heap.allocate(layout)).flatten() {
                assert_eq!(block.addr().get() % layout.align(), 0);
                // SAFETY: the block is new, and has that size.
                unsafe { block.write_bytes(round as u8, layout.size()) };
                live.push((block, layout, round as u8));
            } else if !live.is_empty() {
                let (block, layout, fill) = live.swap_remove(below(live.len()));
                // SAFETY: the block is live, and has that layout.
                unsafe {
                    let bytes = NonNull::slice_from_raw_parts(block, layout.size()).as_ref();
                    assert_eq!(bytes, vec![fill; layout.size()]);
                    heap.free(block, layout);
                }
            }
        }
        let held: usize = live.iter().map(|(_, layout, _)| Heap::block_bytes(*layout)).sum();
        assert_eq!(heap.usage().used_bytes, held);
    }

    #[test]
    fn memory_that_small_blocks_used_up_serves_large_ones_again() {
        let (mut heap, small) = (heap(1 << 20), Layout::new::<[u8; 40]>());
        let blocks: Vec<_> = core::iter::from_fn(|| heap.allocate(small)).collect();
        assert!(blocks.len() > 20_000 && heap.usage().free_bytes < 2 * SLAB_BYTES);
        // SAFETY: each block is live, and has that layout.
        blocks.into_iter().for_each(|block| unsafe { heap.free(block, small) });
        assert_eq!(heap.usage().used_bytes, 0);
        assert!(heap.allocate(Layout::new::<[u8; 1_000_000]>()).is_some());
    }
}
