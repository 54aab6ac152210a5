//! aarch64 at EL1: a GICv2 or GICv3, the virtual timer, and PSCI. The kernel never unmasks
//! interrupts, so it takes them only from a task, or when it wakes from waiting for one.

mod gic;
pub mod paging;
pub mod serial;

use core::arch::asm;

use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{CNTVCT_EL0, Readable};
use bulkhead_abi::Clock;
pub use bulkhead_arm::cpu::halt;
use bulkhead_arm::cpu::{Features, synchronise};
use bulkhead_plan::{Arm, Plan};
use spin::Once;

pub use paging::AddressSpace;
pub use serial::EmergencyConsole;

// Arm DEN 0022, 5.1.
pub const PSCI_CPU_ON: u64 = 0xc400_0003;
const PSCI_SYSTEM_OFF: u64 = 0x8400_0008;
const PSCI_SYSTEM_RESET: u64 = 0x8400_0009;

/// What is the same on all cores, and fixed before any task runs.
pub struct Board {
    pub clock: Clock,
    pub features: Features,
    pub gic: gic::Gic,
    pub arm: Arm,
    pub trampoline: u64,
}

static BOARD: Once<Board> = Once::new();

pub fn configure(plan: &Plan<'_>) {
    BOARD.call_once(|| Board {
        clock: plan.clock,
        features: Features::detect(),
        // SAFETY: the plan maps both there, in the loader's tables and in the kernel's.
        gic: unsafe { gic::Gic::at(plan.line_controller.zip(plan.interrupt_controller)) },
        arm: plan.arm.expect("it was planned for Arm"),
        trampoline: plan.trampoline,
    });
}

pub fn is_configured() -> bool {
    BOARD.is_completed()
}

pub fn board() -> &'static Board {
    BOARD.get().expect("the board is configured first")
}

pub fn ticks() -> u64 {
    // The counter could otherwise be read early.
    barrier::isb(barrier::SY);
    CNTVCT_EL0.get()
}

pub fn now_ns() -> u64 {
    board().clock.nanos(ticks())
}

pub fn stop_other_cores() {
    BOARD.get().inspect(|board| board.gic.stop_others());
}

pub fn power_off() -> ! {
    call_firmware([PSCI_SYSTEM_OFF, 0, 0, 0]);
    halt()
}

pub fn reset() -> ! {
    call_firmware([PSCI_SYSTEM_RESET, 0, 0, 0]);
    halt()
}

pub fn call_firmware([function, a, b, c]: [u64; 4]) {
    synchronise();
    // SAFETY: PSCI touches no memory, and keeps the registers that a C function keeps.
    unsafe {
        if board().arm.uses_hvc {
            asm!("hvc #0", in("x0") function, in("x1") a, in("x2") b, in("x3") c, clobber_abi("C"));
        } else {
            // SMC, which an assembler takes only for CPUs with EL3.
            asm!(".inst 0xd4000003", in("x0") function, in("x1") a, in("x2") b, in("x3") c, clobber_abi("C"));
        }
    }
}
