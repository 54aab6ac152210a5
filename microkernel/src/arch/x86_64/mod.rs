//! x86_64, from `kvm64` up: four-level paging, the xAPIC and its one-shot timer.

pub mod apic;
mod cpu;
mod io_apic;
mod paging;
mod serial;
mod walk;

use bulkhead_abi::Clock;
use bulkhead_plan::Plan;
use spin::Once;
use x86_64::VirtAddr;
use x86_64::structures::DescriptorTablePointer;

pub use apic::stop_other_cores;
pub use paging::AddressSpace;
pub use serial::EmergencyConsole;

/// What is the same on all cores, and fixed before any task runs.
pub struct Board {
    pub clock: Clock,
    pub features: cpu::Features,
    pub apic: apic::Apic,
    pub io_apic: Option<io_apic::IoApic>,
}

static BOARD: Once<Board> = Once::new();

pub fn configure(plan: &Plan<'_>) {
    BOARD.call_once(|| Board {
        clock: plan.clock,
        features: cpu::Features::detect(),
        // SAFETY: the plan maps the local APIC there, in the loader's tables and in the kernel's.
        apic: unsafe { apic::Apic::at(plan.interrupt_controller.expect("a PC has one")) },
        // SAFETY: the plan maps the I/O APIC there.
        io_apic: plan.line_controller.map(|base| unsafe { io_apic::IoApic::at(base) }),
    });
}

pub fn is_configured() -> bool {
    BOARD.is_completed()
}

pub fn board() -> &'static Board {
    BOARD.get().expect("the board is configured first")
}

pub fn now_ns() -> u64 {
    // SAFETY: reading the counter has no effect.
    board().clock.nanos(unsafe { core::arch::x86_64::_rdtsc() })
}

pub fn halt() -> ! {
    loop {
        x86_64::instructions::interrupts::disable();
        x86_64::instructions::hlt();
    }
}

/// An exception that finds no handler resets every PC.
pub fn reset() -> ! {
    let no_handlers = DescriptorTablePointer { limit: 0, base: VirtAddr::zero() };
    // SAFETY: nothing runs after this.
    unsafe { x86_64::instructions::tables::lidt(&no_handlers) };
    x86_64::instructions::interrupts::int3();
    halt()
}
