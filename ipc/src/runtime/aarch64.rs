//! The entry point, the system-call instruction and the cycle counter of aarch64.

use core::arch::{asm, global_asm};

use bulkhead_abi::Words;

// The stack is wiped before its first use. See `bulkhead_abi::start` for the arguments.
global_asm!(
    ".globl _start",
    "_start:",
    "mov x4, sp",
    "1: stp xzr, xzr, [x2], #16",
    "cmp x2, x4",
    "b.lo 1b",
    "mov x2, x3",
    "bl component_main",
    "udf #0",
);

#[inline]
pub fn syscall(number: u64, [mut first, mut second, mut third]: Words) -> Words {
    // SAFETY: no call touches the caller's memory, and the kernel keeps every other register.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inout("x0") first,
            inout("x1") second,
            inout("x2") third,
            options(nostack),
        );
    }
    [first, second, third]
}

#[inline]
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: the kernel lets user mode read the counter. Without the barrier it may be read early.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

/// # Safety
/// `bottom` must be the lowest address of the stack that is in use.
pub unsafe fn wipe_unused_stack(bottom: u64) {
    // SAFETY: without `nostack`, the compiler keeps nothing below the stack pointer.
    unsafe {
        asm!(
            "mov {top}, sp",
            "2: stp xzr, xzr, [{next}], #16",
            "cmp {next}, {top}",
            "b.lo 2b",
            next = inout(reg) bottom => _,
            top = out(reg) _,
        );
    }
}

pub const RETURN_INSTRUCTION: u32 = 0xd65f_03c0;

pub fn privileged_instruction() {
    // SAFETY: in user mode this faults.
    unsafe { asm!("msr daifset, #2", options(nomem, nostack)) }
}
