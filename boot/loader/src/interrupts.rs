//! Routes each device's interrupt to its driver's core. No driver can change that, because none is
//! given configuration space or a table of vectors.

use core::ops::Range;
use core::ptr;

use bulkhead_planner::Layout;
use bulkhead_platform::{Attachment, Platform};
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

use crate::pci::ConfigPorts;
use crate::refuse;

const PIC_MASKS: [u16; 2] = [0x21, 0xa1];
const APIC_BASE: u32 = 0x1b;
const X2APIC_MODE: u64 = 1 << 10;
const APIC_ENABLED: u64 = 1 << 11;
/// Intel SDM volume 3, 12.11.1.
const MESSAGE_ADDRESS: u32 = 0xfee0_0000;

/// Silences the old interrupt controllers, and returns the address of the xAPIC.
///
/// # Safety
/// As for [`crate::boot`].
pub unsafe fn take_over() -> u64 {
    let mut register = Msr::new(APIC_BASE);
    // SAFETY: interrupts are off, and nothing depends on these controllers any more.
    unsafe {
        PIC_MASKS.into_iter().for_each(|port| Port::new(port).write(0xffu8));
        let base = register.read();
        if base & X2APIC_MODE != 0 {
            // The only way back from x2APIC mode leads through "off".
            register.write(base & !(X2APIC_MODE | APIC_ENABLED));
        }
        register.write(base & !X2APIC_MODE | APIC_ENABLED);
        base & !0xfff
    }
}

/// # Safety
/// As for [`crate::boot`], with `mapped` being what the page tables reach.
pub unsafe fn connect_devices(layout: &Layout, platform: &Platform, mapped: Range<u64>) {
    // SAFETY: the caller's promise.
    let config = unsafe { ConfigPorts::new() };
    for instance in &layout.instances {
        let attachment = instance.device.as_ref().map(|device| &device.attachment);
        let Some(Attachment::Pci { function, msix, .. }) = attachment else { continue };
        function.enable(&config);
        let Some((msix, vector)) = msix.zip(instance.interrupt) else { continue };
        if !mapped.contains(&msix.table) {
            refuse(format_args!(
                "the interrupt table of {}'s device is out of reach",
                instance.name
            ));
        }
        let address = MESSAGE_ADDRESS | platform.cores[usize::from(instance.core)] << 12;
        let entry: *mut u32 = ptr::with_exposed_provenance_mut(msix.table as usize);
        for (index, word) in [address, 0, vector, 0].into_iter().enumerate() {
            // SAFETY: this is the first entry of the device's table (PCI 3.0, 6.8.2).
            unsafe { entry.add(index).write_volatile(word) };
        }
        function.enable_msix(&config, msix);
    }
}
