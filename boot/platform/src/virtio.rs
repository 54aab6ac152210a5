//! Finds virtio devices on PCI, and where their registers are (virtio 1.2, 4.1).

use alloc::vec::Vec;

use bulkhead_abi::start::WindowRole;

use crate::pci::{ConfigSpace, Function};
use crate::{Device, DeviceKind, Interrupt, Window};

const VENDOR: u16 = 0x1af4;
const VENDOR_CAPABILITY: u8 = 0x09;

pub(crate) fn describe(config: &impl ConfigSpace, function: Function) -> Option<Device> {
    let device_type = match function.ids(config) {
        (VENDOR, 0x1000..0x1040) => function.subsystem_id(config),
        (VENDOR, id @ 0x1040..0x1080) => id - 0x1040,
        _ => return None,
    };
    let kind = match device_type {
        1 => DeviceKind::VirtioNet,
        2 => DeviceKind::VirtioBlk,
        4 => DeviceKind::VirtioRng,
        8 => DeviceKind::VirtioScsi,
        16 => DeviceKind::VirtioGpu,
        18 => DeviceKind::VirtioInput,
        _ => return None,
    };
    let capabilities = function.capabilities(config).filter(|(id, _)| *id == VENDOR_CAPABILITY);
    let windows: Vec<_> =
        capabilities.filter_map(|(_, offset)| window(config, function, offset)).collect();
    // A transitional device has both interfaces, and its driver gets only the modern one.
    let is_modern = windows.iter().any(|window| window.role == WindowRole::VirtioCommon);
    let ports = if is_modern { None } else { function.ports(config) };
    let interrupt = function.msix(config).map(Interrupt::Message);
    Some(Device { windows, ports, interrupt, ..Device::bare(kind) })
}

/// Reads a `virtio_pci_cap` (4.1.4).
fn window(config: &impl ConfigSpace, function: Function, capability: u8) -> Option<Window> {
    let word = |index: u8| Some(config.read(function, capability.checked_add(4 * index)?));
    let role = match word(0)? >> 24 {
        1 => WindowRole::VirtioCommon,
        2 => WindowRole::VirtioNotify { stride: word(4)? },
        3 => WindowRole::VirtioInterruptStatus,
        4 => WindowRole::VirtioDevice,
        _ => return None,
    };
    let physical = function.bar(config, word(1)? as u8)?.checked_add(word(2)?.into())?;
    let bytes = Some(word(3)?.into()).filter(|&bytes| bytes != 0)?;
    Some(Window { role, physical, bytes })
}
