//! A PC.

mod discover;
mod handoff;
mod interrupts;
mod pci;
mod power;
#[cfg(feature = "bios")]
pub mod terminal;
mod timer;

use bulkhead_platform::Inventory;

use crate::{Description, Firmware, console};

/// # Safety
/// As for [`crate::open_console`].
pub unsafe fn open_console(_: Description) {
    // SAFETY: the caller's promise.
    unsafe { console::open() }
}

/// # Safety
/// As for [`crate::boot`].
pub unsafe fn boot(firmware: Firmware<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    // SAFETY: the caller's promise, and each step writes only memory that the step before set aside.
    unsafe {
        let mut platform = discover::platform(&firmware);
        let tables = handoff::Tables::reserve(&mut platform.memory);
        let config = pci::ConfigPorts::new();
        let inventory =
            || Inventory::take(&platform, &config, firmware.name, discover::cpu_model());
        let layout = crate::load::plan_and_fill(&firmware.system, &platform, inventory);
        interrupts::connect_devices(&layout, &platform);
        handoff::enter_kernel(&layout, tables, platform.trampoline)
    }
}
