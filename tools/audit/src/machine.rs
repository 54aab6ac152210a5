//! The machine for which an image is planned: ample memory, and one device of every kind.

use bulkhead_abi::start::WindowRole;
use bulkhead_abi::{Architecture, Board, BootMode, Clock};
use bulkhead_plan::Arm;
use bulkhead_platform::pci::{Function, Msix};
use bulkhead_platform::{Device, DeviceKind, Interrupt, MemoryMap, Platform, pc, power};

const MIB: u64 = 1 << 20;
const MEMORY_PER_CORE: u64 = 256 * MIB;
const REGISTERS: u64 = 1 << 40;

const VIRTIO: [DeviceKind; 6] = [
    DeviceKind::VirtioNet,
    DeviceKind::VirtioRng,
    DeviceKind::VirtioBlk,
    DeviceKind::VirtioScsi,
    DeviceKind::VirtioGpu,
    DeviceKind::VirtioInput,
];

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub architecture: Architecture,
    pub cpus: u16,
    /// The instances of each link's program that its memory gives. An image may ask for more.
    pub pool: u8,
}

pub fn platform(architecture: Architecture, cores: u16, mode: BootMode) -> Platform {
    let mut memory = MemoryMap::default();
    memory.free.add(MIB..MEMORY_PER_CORE * u64::from(cores));
    let in_memory = |(kind, slot): (DeviceKind, u64)| {
        Device::in_memory(kind, WindowRole::Registers, REGISTERS + slot * MIB, 0x1000)
    };
    let on_pci = |device| Device {
        function: Some(Function { bus: 0, device: 0, function: 0 }),
        interrupt: Some(Interrupt::Message(Msix { capability: 0, table: 0 })),
        ..device
    };
    let mut devices = Vec::from(pc::fixed_devices(|_| None));
    devices.extend([pc::vga_text(), pc::power_switch(0x604), power::fixed_button_at(0x600)]);
    devices.extend(
        [DeviceKind::Watchdog, DeviceKind::Framebuffer].into_iter().zip(0..).map(in_memory),
    );
    devices.extend(
        [DeviceKind::FirmwareSeed, DeviceKind::VmGenerationId].into_iter().zip(32..).map(in_memory),
    );
    devices.extend(VIRTIO.into_iter().zip(2..).map(in_memory).map(on_pci));
    Platform {
        cores: (0..cores.into()).collect(),
        memory,
        clock: Clock::new(0, 1),
        board: Board {
            mode,
            has_memory_tags: architecture == Architecture::Aarch64,
            ..Board::default()
        },
        seed: [0; 16],
        interrupt_controller: Some(REGISTERS - MIB),
        arm: (architecture == Architecture::Aarch64)
            .then_some(Arm { first_message: 0, uses_hvc: true }),
        line_controller: None,
        trampoline: 0,
        devices,
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceKind::*;

    /// An image's manifests name devices by number, and earlier releases' images are audited too.
    #[test]
    fn kinds_of_devices_keep_the_numbers_that_released_images_use() {
        let released = [
            Serial,
            Rtc,
            VirtioNet,
            VirtioRng,
            VirtioBlk,
            VirtioScsi,
            VirtioGpu,
            VirtioInput,
            Watchdog,
            Ps2Keyboard,
            VgaText,
            Framebuffer,
            PowerSwitch,
        ];
        for (number, kind) in released.into_iter().enumerate() {
            assert_eq!(kind as usize, number, "{kind:?} has moved; add a new kind at the end");
        }
    }
}
