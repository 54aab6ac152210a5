//! What the BIOS and the UEFI loader do once the firmware has had its say: describe the machine,
//! plan, fill the planned memory, and enter the kernel.
//!
//! The loader runs on one core with interrupts off and physical memory mapped one to one. It
//! trusts the firmware and the image, and none of it is left once the components run.

#![no_std]
#![cfg(any(target_os = "none", target_os = "uefi"))]
#![allow(unsafe_code)]

extern crate alloc;

mod console;
mod discover;
mod handoff;
mod interrupts;
mod load;
mod pci;
mod timer;

use core::ops::Range;

use bulkhead_bundle::Bundle;
use bulkhead_platform::{Device, MemoryMap};
use linked_list_allocator::LockedHeap;

pub use console::{open_console, refuse};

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

/// The firmware's answers.
pub struct Firmware<'a> {
    pub bundle: &'a [u8],
    /// Whatever the loader itself occupies is not among the `free`.
    pub memory: MemoryMap,
    /// The address of ACPI's root pointer, unless it is to be searched for as on a BIOS.
    pub acpi_root: Option<usize>,
    /// The physical addresses that the firmware's page tables reach.
    pub mapped: Range<u64>,
    /// The screen that it has set up.
    pub screen: Option<Device>,
}

/// # Safety
/// The firmware must have given up the machine, and its answers must be true.
pub unsafe fn boot(firmware: Firmware<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    let bundle = Bundle::parse(firmware.bundle).unwrap_or_else(|error| refuse(error));
    // SAFETY: the caller's promise, and each step writes only memory that the step before set aside.
    unsafe {
        let mut platform = discover::platform(firmware);
        let tables = handoff::Tables::reserve(&mut platform.memory);
        let layout =
            bulkhead_planner::plan(&bundle, &platform).unwrap_or_else(|error| refuse(error));
        load::fill_regions(&layout, &bundle);
        interrupts::connect_devices(&layout, &platform);
        handoff::enter_kernel(&layout, tables, platform.trampoline)
    }
}
