//! Routes each device's interrupt to its driver's core. No driver can change that, because none is
//! given configuration space or a table of vectors.

use core::ptr;

use bulkhead_plan::FIRST_LINE_INTERRUPT;
use bulkhead_planner::Layout;
use bulkhead_platform::{DeviceKind, Interrupt, Line, Platform, pc};
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

use super::pci::ConfigPorts;

const PIC_MASKS: [u16; 2] = [0x21, 0xa1];
const APIC_BASE: u32 = 0x1b;
/// Intel SDM volume 3, 12.11.1.
const MESSAGE_ADDRESS: u32 = 0xfee0_0000;
// An entry of the I/O APIC's table (Intel 82093AA, 3.2.4).
const FIRST_ROUTE: u32 = 0x10;
const ACTIVE_LOW: u32 = 1 << 13;
const LEVEL_TRIGGERED: u32 = 1 << 15;

/// Silences the old interrupt controllers, and returns the address of the xAPIC.
///
/// # Safety
/// As for [`crate::boot`].
pub unsafe fn take_over() -> u64 {
    // SAFETY: interrupts are off, and nothing depends on these controllers any more.
    unsafe {
        PIC_MASKS.into_iter().for_each(|port| Port::new(port).write(0xffu8));
        Msr::new(APIC_BASE).read() & !0xfff
    }
}

/// # Safety
/// As for [`crate::boot`], with the platform that was discovered.
pub unsafe fn connect_devices(layout: &Layout, platform: &Platform) {
    // SAFETY: the caller's promise.
    let config = unsafe { ConfigPorts::new() };
    for instance in &layout.instances {
        let core = platform.cores[usize::from(instance.core)];
        for device in &instance.devices {
            if let Some(function) = device.function {
                function.enable(&config);
                if device.kind == DeviceKind::Watchdog {
                    pc::start_watchdog(&config, function);
                }
            }
            match (device.interrupt, device.function, instance.interrupt) {
                (Some(Interrupt::Message(msix)), Some(function), Some(vector)) => {
                    let entry: *mut u32 = ptr::with_exposed_provenance_mut(msix.table as usize);
                    let words = [MESSAGE_ADDRESS | core << 12, 0, vector, 0];
                    for (index, word) in words.into_iter().enumerate() {
                        // SAFETY: this is the first entry of the device's table (PCI 3.0, 6.8.2),
                        // which discovery found to be within reach.
                        unsafe { entry.add(index).write_volatile(word) };
                    }
                    function.enable_msix(&config, msix);
                }
                (Some(Interrupt::Level(line)), Some(function), _) => {
                    let vector = FIRST_LINE_INTERRUPT + u32::from(line.pin);
                    // SAFETY: the caller's promise.
                    unsafe { route(platform, line, vector | LEVEL_TRIGGERED, core) };
                    function.enable_line(&config);
                }
                // SAFETY: the caller's promise.
                (Some(Interrupt::Edge(line)), _, Some(vector)) => unsafe {
                    route(platform, line, vector, core)
                },
                (
                    Some(Interrupt::Message(_) | Interrupt::Level(_) | Interrupt::Edge(_)) | None,
                    ..,
                ) => {}
            }
        }
    }
}

/// # Safety
/// As for [`connect_devices`].
unsafe fn route(platform: &Platform, line: Line, entry: u32, core: u32) {
    let Some(base) = platform.line_controller else { return };
    let select: *mut u32 = ptr::with_exposed_provenance_mut(base as usize);
    let entry = if line.is_active_low { entry | ACTIVE_LOW } else { entry };
    for (half, word) in [(1, core << 24), (0, entry)] {
        // SAFETY: the I/O APIC lies below 4 GiB, with its window four words after its selector.
        unsafe {
            select.write_volatile(FIRST_ROUTE + 2 * u32::from(line.pin) + half);
            select.add(4).write_volatile(word);
        }
    }
}
