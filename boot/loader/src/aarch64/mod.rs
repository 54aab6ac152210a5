//! An Arm machine under UEFI, which may have started the loader at EL1 or at EL2.

mod entropy;
mod gic;
mod handoff;
mod its;
mod machine;
mod memory;
mod pci;
mod power;
mod rtc;
mod wait;

use alloc::format;
use alloc::vec::Vec;
use core::arch::asm;

use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTPCT_EL0, CNTVCT_EL0, CurrentEL, MIDR_EL1, MPIDR_EL1, Readable,
};
use bulkhead_abi::start::WindowRole;
use bulkhead_abi::{Board, Clock, PAGE_BYTES};
use bulkhead_arm::cpu::Features;
use bulkhead_plan::Arm;
use bulkhead_platform::arm::affinity;
use bulkhead_platform::{Device, DeviceKind, Inventory, Platform};

use crate::registers::Reachable;
use crate::{Description, Firmware, console, refuse};
use machine::describe;
use memory::{clean, zeroed};

/// # Safety
/// As for [`crate::open_console`].
pub unsafe fn open_console(description: Description) {
    // SAFETY: the caller's promise, and the firmware maps its own port one to one.
    unsafe {
        if let Some(port) = describe(description).and_then(|machine| machine.serial) {
            console::open(port);
        }
    }
}

/// # Safety
/// As for [`crate::boot`].
pub unsafe fn boot(firmware: Firmware<'_>) -> ! {
    let Firmware { name, system, mut memory, description, unix_seconds, screen, mapped, .. } =
        firmware;
    let features = Features::detect();
    if !features.has_small_pages {
        refuse("the CPU has no pages of 4 KiB");
    }
    if !features.has_crypto {
        refuse("the CPU lacks Arm's AES and SHA-256 instructions; choose another CPU model");
    }
    // SAFETY: the caller's promise, and each step writes only memory that the step before set aside.
    unsafe {
        asm!("msr daifset, #0xf", options(nomem, nostack));
        let machine = describe(description)
            .unwrap_or_else(|| refuse("the machine has neither ACPI nor a device tree"));
        let uses_hvc = machine.uses_hvc.unwrap_or_else(|| refuse("the firmware has no PSCI"));
        let config = pci::Ecam::new(
            machine.pci.clone().unwrap_or_else(|| refuse("the machine has no PCI Express")),
        );
        let on_pci = pci::devices(&config, &Reachable::new(mapped));
        let mut devices: Vec<_> = screen.into_iter().chain(on_pci).collect();
        devices.extend(power::button(description));
        let serial = machine
            .serial
            .map(|at| Device::in_memory(DeviceKind::Serial, WindowRole::Registers, at, PAGE_BYTES));
        devices.extend(serial);
        devices.extend(rtc::find(&firmware.register_pages));
        let random = entropy::firmware_sample(firmware.random, uses_hvc);
        if let Some(seed) = random.and_then(|sample| crate::seed::hand_on(&sample, &mut memory)) {
            // Its holder reads it past the caches.
            clean(seed.windows[0].physical, PAGE_BYTES);
            devices.push(seed);
        }

        let own = affinity(MPIDR_EL1.get());
        let cores: Vec<_> = [own]
            .into_iter()
            .chain(machine.cores.iter().copied().filter(|&id| id != own))
            .collect();
        let mut gic = gic::Gic::take_over(&machine, &devices, &mut memory);
        let tables = handoff::Pages::reserve(&mut memory);
        let v2 = machine
            .distributor
            .zip(machine.cpu_interface)
            .filter(|_| machine.redistributors.is_empty());
        let board = Board {
            mode: system.mode,
            has_random_register: features.has_random_register,
            has_memory_tags: features.has_mte,
            unix_seconds_at_zero: unix_seconds,
        };
        let platform = Platform {
            cores,
            trampoline: zeroed(&mut memory, PAGE_BYTES, PAGE_BYTES),
            memory,
            clock: Clock::new(ticks(), CNTFRQ_EL0.get()),
            board,
            seed: crate::seed::gather(&board, random.as_ref(), ticks),
            line_controller: v2.map(|(distributor, _)| distributor),
            interrupt_controller: v2.map(|(_, interface)| interface),
            arm: Some(Arm { first_message: gic.first_message(), uses_hvc }),
            devices,
        };
        let cpu_model = format!("MIDR {:#x}", MIDR_EL1.get());
        let inventory = || Inventory::take(&platform, &config, name, cpu_model);
        let layout = crate::load::plan_and_fill(&system, &platform, inventory);
        gic.connect_devices(&layout, &platform, &config);
        handoff::enter_kernel(&layout, tables, platform.trampoline, machine.serial)
    }
}

/// What the kernel's counter will show. At EL2 the handoff makes it the physical one.
fn ticks() -> u64 {
    if CurrentEL.matches_all(CurrentEL::EL::EL2) { CNTPCT_EL0.get() } else { CNTVCT_EL0.get() }
}
