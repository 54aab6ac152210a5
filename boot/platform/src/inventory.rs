//! What the loader has found in the machine, for the diagnostics to report.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::pci::{self, ConfigSpace, Function};
use crate::{Device, DeviceKind, Interrupt, Platform};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    pub architecture: String,
    pub firmware: String,
    pub cpu_model: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub counter_hz: u64,
    pub devices: Vec<Entry>,
}

/// A device that has a driver, or any function on PCI.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Option<DeviceKind>,
    pub pci_address: Option<String>,
    pub pci_id: Option<String>,
    pub interrupt: Option<String>,
    pub legacy_virtio: bool,
}

impl Inventory {
    pub fn take(
        platform: &Platform,
        config: &impl ConfigSpace,
        firmware: &str,
        cpu_model: String,
    ) -> Self {
        let entry = |function: Option<Function>, device: Option<&Device>| Entry {
            kind: device.map(|device| device.kind),
            pci_address: function
                .map(|at| format!("{:02x}:{:02x}.{}", at.bus, at.device, at.function)),
            pci_id: function.map(|at| at.ids(config)).map(|(by, id)| format!("{by:04x}:{id:04x}")),
            interrupt: device.and_then(|device| device.interrupt).map(
                |interrupt| match interrupt {
                    Interrupt::Message(_) => "MSI-X".into(),
                    Interrupt::Level(line) | Interrupt::Edge(line) => format!("line {}", line.pin),
                },
            ),
            legacy_virtio: device.is_some_and(|it| it.kind.is_virtio() && it.windows.is_empty()),
        };
        let on_pci = pci::functions(config).into_iter().map(Some).map(|function| {
            entry(function, platform.devices.iter().find(|device| device.function == function))
        });
        let others = platform.devices.iter().filter(|device| device.function.is_none());
        Self {
            architecture: platform.architecture().name().into(),
            firmware: firmware.into(),
            cpu_model,
            cpus: platform.cores.len(),
            memory_bytes: platform.memory.free.bytes() + platform.memory.late.bytes(),
            counter_hz: platform.clock.ticks_per_second(),
            devices: on_pci.chain(others.map(|device| entry(None, Some(device)))).collect(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("an inventory is plain data")
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
