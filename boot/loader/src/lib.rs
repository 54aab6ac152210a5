//! What the BIOS and the UEFI loader do once the firmware has had its say: describe the machine,
//! plan, fill the planned memory, and enter the kernel.
//!
//! The loader runs on one core with interrupts off and physical memory mapped one to one. It
//! trusts the firmware and the image, and none of it is left once the components run.

#![no_std]
#![cfg(any(target_os = "none", target_os = "uefi"))]
#![allow(unsafe_code)]

extern crate alloc;

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod console;
mod description;
mod firmware;
mod load;
mod menu;
mod registers;
mod seed;
#[cfg(feature = "uefi")]
pub mod services;

use linked_list_allocator::LockedHeap;

#[cfg(feature = "bios")]
pub use arch::terminal::PcTerminal;
#[cfg(feature = "uefi")]
pub use console::print;
pub use console::{refuse, take_screen};
pub use description::Description;
pub use firmware::Firmware;
pub use menu::System;
pub use seed::FirmwareSample;

/// Enough to plan for the most cores.
pub const HEAP_BYTES: usize = 12 << 20;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

/// # Safety
/// Once, with [`HEAP_BYTES`] of memory at `start` that nothing else uses.
pub unsafe fn init_heap(start: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { HEAP.lock().init(start, HEAP_BYTES) }
}

/// # Safety
/// The description must be the firmware's, and on Arm the heap must be there.
pub unsafe fn open_console(description: Description) {
    // SAFETY: the caller's promise.
    unsafe { arch::open_console(description) };
    // The firmware may have stopped in the middle of a line.
    console::write("\r\n");
}

/// # Safety
/// The firmware must have given up the machine, and its answers must be true.
pub unsafe fn boot(firmware: Firmware<'_>) -> ! {
    // SAFETY: the caller's promise.
    unsafe { arch::boot(firmware) }
}
