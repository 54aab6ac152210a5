//! A global allocator that gives each component in a host's process the heap that it has in the image.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};
use std::alloc::System;

use bulkhead_abi::PAGE_BYTES;

use crate::HeapUsage;
use crate::heap::{Heap, Tags};

const MAX_ARENAS: usize = 1024;

/// The first and the last address of each arena, so that no block of one reaches the system.
static BOUNDS: [[AtomicUsize; 2]; MAX_ARENAS] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);

std::thread_local! {
    static CURRENT: Cell<Option<&'static Arena>> = const { Cell::new(None) };
}

/// It stays in the thread that has made it, and is never freed.
pub struct Arena {
    heap: RefCell<Heap>,
    addresses: Range<usize>,
}

impl Arena {
    /// `bytes` is whole pages.
    pub fn new(bytes: usize, secret: u64) -> &'static Self {
        // With a small alignment, the system leaves the pages untouched until they are used.
        let page = PAGE_BYTES as usize;
        let memory = alloc::vec![0u8; bytes + page].leak();
        let skipped = memory.as_ptr().align_offset(page);
        let memory = NonNull::from(&mut memory[skipped..][..bytes / page * page]);
        let addresses = memory.addr().get()..memory.addr().get() + memory.len();
        let [start, end] = &BOUNDS[COUNT.fetch_add(1, Ordering::SeqCst)];
        start.store(addresses.start, Ordering::SeqCst);
        end.store(addresses.end, Ordering::SeqCst);
        // SAFETY: these are whole pages of zeros, which nothing else points at.
        let heap = unsafe { Heap::new(memory, secret, Tags::NONE) };
        Box::leak(Box::new(Self { heap: heap.into(), addresses }))
    }

    /// Serves this thread's allocations while `work` runs. Its blocks may be freed at no other time.
    pub fn enter<T>(&'static self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self));
        let result = work();
        CURRENT.set(outer);
        result
    }

    /// Of whichever arena has been entered.
    pub fn usage() -> HeapUsage {
        CURRENT.get().expect("an arena is entered").heap.borrow().usage()
    }
}

/// Gives `None` outside an arena.
pub(crate) fn has_block(bytes: usize) -> Option<bool> {
    Some(CURRENT.get()?.heap.borrow().has_block(bytes))
}

fn is_in_any(address: usize) -> bool {
    let known = BOUNDS.iter().take(COUNT.load(Ordering::SeqCst));
    known
        .map(|[a, b]| a.load(Ordering::SeqCst)..b.load(Ordering::SeqCst))
        .any(|it| it.contains(&address))
}

pub struct Arenas;

// SAFETY: each block goes back to the heap that gave it out, or the process ends.
unsafe impl GlobalAlloc for Arenas {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match CURRENT.get() {
            Some(arena) => {
                arena.heap.borrow_mut().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
            }
            // SAFETY: the caller's promise.
            None => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a block has the size that was asked for.
        unsafe {
            if CURRENT.get().is_none() {
                return System.alloc_zeroed(layout);
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a live block of this layout, and its address tells whose.
        unsafe {
            match CURRENT.get().filter(|arena| arena.addresses.contains(&block.addr())) {
                Some(arena) => arena.heap.borrow_mut().free(NonNull::new_unchecked(block), layout),
                None if is_in_any(block.addr()) => std::process::abort(),
                None => System.dealloc(block, layout),
            }
        }
    }
}
