//! The first code that a component runs, at boot and after each restart.
//!
//! The kernel has reset the registers and nothing else. Memory holds whatever the firmware or the
//! previous instance left, secrets included, so all of it is wiped here, before any input is read.

use core::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use bulkhead_abi::start::Start;

use super::memory::{memory, wipe, wipe_tagged};
use super::{arch, event_loop, grants};
use crate::heap::{Heap, Tags};
use crate::{Component, Random, allocator};

/// What functions of Rust and C put below their return addresses. Each life has another.
#[unsafe(export_name = "__stack_chk_guard")]
static CANARY: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
extern "C" fn __stack_chk_fail() -> ! {
    panic!("a buffer on the stack has been overrun")
}

/// # Safety
/// Only for the entry point, with the arguments that the kernel gave it.
pub unsafe fn run<C: Component>(start: *const u8, start_bytes: usize, epoch: u16) -> ! {
    // SAFETY: the start-up region is read-only, and mapped for good.
    let start = unsafe { core::slice::from_raw_parts(start, start_bytes) };
    let Ok(start) = postcard::from_bytes::<Start<'static>>(start) else { super::syscall::abort() };
    // SAFETY: the spans are this component's own, and no variable has been touched yet.
    let (wiring, doorbells) = unsafe {
        // The canary is among the variables, so no function that checks it may be under way while
        // it changes. This one never returns.
        let (data, pristine) = (memory(start.data), memory(start.pristine_data));
        data.cast::<u8>().write_bytes(0, data.len());
        data.cast::<u8>().copy_from_nonoverlapping(pristine.cast(), pristine.len());
        compiler_fence(Ordering::SeqCst);
        let [canary, heap_secret, tag_seed] = secrets_of_this_life(&start, epoch);
        // The zero byte ends any string that would copy it.
        CANARY.store(canary << 8, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);

        let tags = if start.board.has_memory_tags {
            wipe_tagged(memory(start.heap), tag_seed)
        } else {
            wipe(memory(start.heap));
            Tags::NONE
        };
        *allocator::HEAP.lock() = Heap::new(memory(start.heap), heap_secret, tags);
        grants::take(&start, epoch)
    };
    event_loop::run::<C>(&start, wiring, doorbells)
}

#[inline(never)]
fn secrets_of_this_life(start: &Start<'_>, epoch: u16) -> [u64; 3] {
    let mut random = Random::default();
    random.reseed(zerocopy::transmute!([start.secret, [epoch.into(), arch::ticks()]]));
    [(); 3].map(|()| u64::from_le_bytes(random.bytes()))
}
