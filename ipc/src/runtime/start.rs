//! The first code that a component runs, at boot and after each restart.
//!
//! The kernel has reset the registers and nothing else. Memory holds whatever the firmware or the
//! previous instance left, secrets included, so all of it is wiped here, before any input is read.

use core::ptr::{self, NonNull};
use core::sync::atomic::{Ordering, compiler_fence};

use bulkhead_abi::PAGE_BYTES;
use bulkhead_abi::start::{Span, Start};

use super::{allocator, event_loop, grants};
use crate::Component;

const PAGES_PER_HEARTBEAT: usize = 4096;

/// # Safety
/// Only for the entry point, with the arguments that the kernel gave it.
pub unsafe fn run<C: Component>(start: *const u8, start_bytes: usize, epoch: u16) -> ! {
    // SAFETY: the start-up region is read-only, and mapped for good.
    let start = unsafe { core::slice::from_raw_parts(start, start_bytes) };
    let Ok(start) = postcard::from_bytes::<Start<'static>>(start) else { super::syscall::abort() };
    // SAFETY: the spans are this component's own, and no variable has been touched yet.
    let (wiring, doorbells) = unsafe {
        wipe(memory(start.data));
        let pristine = memory(start.pristine_data);
        let data = memory(start.data).cast::<u8>();
        ptr::copy_nonoverlapping(pristine.cast().as_ptr(), data.as_ptr(), pristine.len());
        compiler_fence(Ordering::SeqCst);
        wipe(memory(start.heap));
        allocator::HEAP.lock().init(memory(start.heap));
        grants::take(&start, epoch)
    };
    allocator::WIPES_FREED_BLOCKS.store(C::LEAVES_NO_TRACE, Ordering::Relaxed);
    event_loop::run::<C>(&start, wiring, doorbells)
}

pub(super) fn memory(span: Span) -> NonNull<[u8]> {
    let start = NonNull::new(ptr::with_exposed_provenance_mut(span.address as usize));
    NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), span.bytes as usize)
}

/// Leaves a page that is already zero unwritten, so that the hypervisor need not back it.
///
/// # Safety
/// `memory` must be whole pages that are writable and not in use.
pub(super) unsafe fn wipe(memory: NonNull<[u8]>) {
    type Page = [u64; PAGE_BYTES as usize / 8];
    let pages = NonNull::slice_from_raw_parts(memory.cast(), memory.len() / size_of::<Page>());
    // SAFETY: the caller's promise. Memory from the kernel is initialised, if only with rubbish.
    let pages: &mut [Page] = unsafe { &mut *pages.as_ptr() };
    for (index, page) in pages.iter_mut().enumerate() {
        if page.iter().fold(0, |bits, word| bits | word) != 0 {
            page.fill(0);
        }
        // A large heap takes longer than the supervisor waits for a heartbeat.
        if index % PAGES_PER_HEARTBEAT == PAGES_PER_HEARTBEAT - 1 {
            super::syscall::wait(0);
        }
    }
}
