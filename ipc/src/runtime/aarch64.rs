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

/// Zeroes the vector registers, and the stack below the caller.
///
/// # Safety
/// `bottom` must be the lowest address of the stack that is in use.
pub unsafe fn wipe_scratch(bottom: u64) {
    // SAFETY: without `nostack`, the compiler keeps nothing below the stack pointer.
    unsafe {
        asm!(
            "mov x1, sp",
            "2: stp xzr, xzr, [x0], #16",
            "cmp x0, x1",
            "b.lo 2b",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "movi v\\n\\().2d, #0",
            ".endr",
            inout("x0") bottom => _,
            clobber_abi("C"),
        );
    }
}

pub const RETURN_INSTRUCTION: u32 = 0xd65f_03c0;

pub fn privileged_instruction() {
    // SAFETY: in user mode this faults.
    unsafe { asm!("msr daifset, #2", options(nomem, nostack)) }
}
