//! The entry point, the system-call instruction and the cycle counter of x86_64.

use core::arch::{asm, global_asm};

use bulkhead_abi::Words;

// The stack is wiped before its first use. See `bulkhead_abi::start` for the arguments.
global_asm!(
    ".globl _start",
    "_start:",
    "mov r8, rdi",
    "mov r9, rcx",
    "mov rdi, rdx",
    "mov rcx, rsp",
    "sub rcx, rdx",
    "shr rcx, 3",
    "xor eax, eax",
    "rep stosq",
    "mov rdi, r8",
    "mov rdx, r9",
    "call component_main",
    "ud2",
);

#[inline]
pub fn syscall(number: u64, [mut first, mut second, mut third]: Words) -> Words {
    // SAFETY: no call touches the caller's memory, and the kernel keeps every other register.
    unsafe {
        asm!(
            "syscall",
            in("rax") number,
            inout("rdi") first,
            inout("rsi") second,
            inout("rdx") third,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    [first, second, third]
}

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: the kernel lets user mode read the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Zeroes the vector registers, and the stack below the caller.
///
/// # Safety
/// `bottom` must be the lowest address of the stack that is in use.
pub unsafe fn wipe_scratch(bottom: u64) {
    // SAFETY: without `nostack`, the compiler keeps nothing below the stack pointer.
    unsafe {
        asm!(
            "mov rcx, rsp",
            "sub rcx, rdi",
            "shr rcx, 3",
            "rep stosq",
            // Code that uses their upper halves clears those itself, for speed.
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "pxor xmm\\n, xmm\\n",
            ".endr",
            inout("rdi") bottom => _,
            in("rax") 0u64,
            clobber_abi("C"),
        );
    }
}

pub const RETURN_INSTRUCTION: u32 = 0xc3;

pub fn privileged_instruction() {
    // SAFETY: in user mode this faults.
    unsafe { asm!("cli", options(nomem, nostack)) }
}
