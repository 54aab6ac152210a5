//! The regions that a component was given, and how they are wiped.

use core::ptr::{self, NonNull};

use bulkhead_abi::PAGE_BYTES;
use bulkhead_abi::start::Span;

use crate::heap::Tags;

const PAGES_PER_HEARTBEAT: usize = 4096;

/// # Safety
/// As for [`wipe`], and the memory must be mapped with tags.
pub(super) unsafe fn wipe_tagged(memory: NonNull<[u8]>, seed: u64) -> Tags {
    const STEP_BYTES: usize = PAGES_PER_HEARTBEAT * PAGE_BYTES as usize / 16;
    let tags = Tags::from_seed(seed);
    for offset in (0..memory.len()).step_by(STEP_BYTES) {
        // SAFETY: the caller's promise, and the step lies within the memory.
        unsafe { tags.clear(memory.cast().add(offset), STEP_BYTES.min(memory.len() - offset)) };
        super::syscall::wait(0);
    }
    tags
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
