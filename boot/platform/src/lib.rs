//! The one description of a machine that the planner reads, and the discovery that fills it.
//!
//! The firmware and the hypervisor are trusted not to be hostile, but not to be right.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod acpi;
mod device;
mod memory;
pub mod pc;
pub mod pci;
mod virtio;

use alloc::vec::Vec;

use bulkhead_abi::Clock;

pub use bulkhead_abi::start::DeviceKind;
pub use device::{Device, Interrupt, Line, PortRange, Window};
pub use memory::{MemoryMap, Ranges};

#[derive(Clone, Debug)]
pub struct Platform {
    /// The hardware's id of each core, the boot core's first.
    pub cores: Vec<u32>,
    pub memory: MemoryMap,
    pub clock: Clock,
    /// The physical address of the interrupt controller's page.
    pub interrupt_controller: u64,
    /// The physical address of the I/O APIC's page.
    pub line_controller: Option<u64>,
    /// The physical address of the page in which further cores wake up.
    pub trampoline: u64,
    pub devices: Vec<Device>,
}
