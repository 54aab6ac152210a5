//! The one description of a machine that the planner reads, and the discovery that fills it.
//!
//! The firmware and the hypervisor are trusted not to be hostile, but not to be right.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod acpi;
mod memory;
pub mod pci;
pub mod virtio;

use alloc::vec::Vec;

use bulkhead_abi::Clock;
use bulkhead_abi::start::WindowRole;
use serde::{Deserialize, Serialize};

pub use memory::{MemoryMap, Ranges};

#[derive(Clone, Debug)]
pub struct Platform {
    /// The hardware's id of each core, the boot core's first.
    pub cores: Vec<u32>,
    pub memory: MemoryMap,
    pub clock: Clock,
    /// The physical address of the interrupt controller's page.
    pub interrupt_controller: u64,
    /// The physical address of the page in which further cores wake up.
    pub trampoline: u64,
    pub devices: Vec<Device>,
}

/// What a manifest can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceKind {
    Serial,
    Rtc,
    VirtioNet,
    VirtioRng,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub kind: DeviceKind,
    pub attachment: Attachment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    Ports { first: u16, count: u8 },
    Pci { function: pci::Function, windows: Vec<Window>, msix: Option<pci::Msix> },
}

/// A range of a device's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub role: WindowRole,
    pub physical: u64,
    pub bytes: u64,
}

/// The devices that every PC has at the same ports.
pub const PC_DEVICES: [Device; 2] = [
    Device { kind: DeviceKind::Serial, attachment: Attachment::Ports { first: 0x3f8, count: 8 } },
    Device { kind: DeviceKind::Rtc, attachment: Attachment::Ports { first: 0x70, count: 2 } },
];
