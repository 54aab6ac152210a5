//! The heap, as Rust's global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use spin::mutex::SpinMutex;

use crate::heap::Heap;

pub static HEAP: SpinMutex<Heap> = SpinMutex::new(Heap::empty());

pub fn has_block(bytes: usize) -> bool {
    HEAP.lock().has_block(bytes)
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: `Heap` gives out blocks of at least the size and alignment asked for, each only once.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.lock().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a live block of this layout.
        unsafe { HEAP.lock().free(NonNull::new_unchecked(block), layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, new_bytes: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of the old layout, and a valid new size.
        unsafe {
            let new = Layout::from_size_align_unchecked(new_bytes, old.align());
            if Heap::block_bytes(new) == Heap::block_bytes(old) {
                return block;
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, old.size().min(new_bytes));
                self.dealloc(block, old);
            }
            moved
        }
    }
}
