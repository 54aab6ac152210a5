//! What is needed of ACPI's static tables: the cores, and a timer of known frequency.

use alloc::vec;
use alloc::vec::Vec;

use acpi::address::AddressSpace;
use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use acpi::{AcpiHandler, AcpiTables};

/// ACPI 6.5, 4.8.3.3. It has at least 24 bits.
pub const PM_TIMER_HZ: u64 = 3_579_545;

/// ACPI 6.5, table 5.23.
const PROCESSOR_ENABLED: u32 = 1;
/// In xAPIC mode this id means "every core", so it and those above cannot be addressed.
const BROADCAST_ID: u32 = 0xff;

/// The APIC ids of the cores that can be started, `boot_core` first.
pub fn cores<H: AcpiHandler>(tables: &AcpiTables<H>, boot_core: u32) -> Vec<u32> {
    let mut cores = vec![boot_core];
    let Ok(madt) = tables.find_table::<Madt>() else { return cores };
    for entry in madt.get().entries() {
        let (id, flags) = match entry {
            MadtEntry::LocalApic(core) => (core.apic_id.into(), core.flags),
            MadtEntry::LocalX2Apic(core) => (core.x2apic_id, core.flags),
            _ => continue,
        };
        if flags & PROCESSOR_ENABLED != 0 && id < BROADCAST_ID && !cores.contains(&id) {
            cores.push(id);
        }
    }
    cores
}

pub fn pm_timer_port<H: AcpiHandler>(tables: &AcpiTables<H>) -> Option<u16> {
    let block = tables.find_table::<Fadt>().ok()?.pm_timer_block().ok()??;
    u16::try_from(block.address).ok().filter(|_| block.address_space == AddressSpace::SystemIo)
}
