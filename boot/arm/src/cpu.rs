//! System registers, and what they say of the CPU.

use core::arch::asm;

/// Reads a register, which must be one whose reading has no effect.
#[macro_export]
macro_rules! read_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: reading it has no effect.
        unsafe { core::arch::asm!(concat!("mrs {}, ", $name), out(reg) value, options(nostack)) };
        value
    }};
}

/// Writes a register, within `unsafe`.
#[macro_export]
macro_rules! write_register {
    ($name:literal, $value:expr) => {{
        let value: u64 = $value;
        core::arch::asm!(concat!("msr ", $name, ", {}"), in(reg) value, options(nostack))
    }};
}

#[derive(Clone, Copy)]
pub struct Features {
    pub has_small_pages: bool,
    /// AES, PMULL and SHA-256, which the components are compiled for.
    pub has_crypto: bool,
    pub has_random_register: bool,
    pub has_pan: bool,
    pub has_pac: bool,
    pub has_bti: bool,
    /// With tags in memory, and not only the instructions.
    pub has_mte: bool,
}

impl Features {
    pub fn detect() -> Self {
        let field = |register: u64, shift: u32| register >> shift & 0xf;
        let (set0, set1) = (read_register!("id_aa64isar0_el1"), read_register!("id_aa64isar1_el1"));
        let set2 = read_register!("s3_0_c0_c6_2");
        Self {
            has_small_pages: field(read_register!("id_aa64mmfr0_el1"), 28) != 0xf,
            has_crypto: field(set0, 4) >= 2 && field(set0, 12) >= 1,
            has_random_register: field(set0, 60) != 0,
            has_pan: field(read_register!("id_aa64mmfr1_el1"), 20) != 0,
            has_pac: field(set1, 4) | field(set1, 8) | field(set2, 12) != 0,
            has_bti: field(read_register!("id_aa64pfr1_el1"), 0) != 0,
            has_mte: field(read_register!("id_aa64pfr1_el1"), 8) >= 2,
        }
    }
}

/// Makes all that came before complete, and changed registers take effect.
pub fn synchronise() {
    // SAFETY: barriers change nothing.
    unsafe { asm!("dsb sy", "isb", options(nostack)) }
}

/// Returns when an interrupt is pending, though it is masked.
pub fn wait_for_interrupt() {
    // SAFETY: it only waits.
    unsafe { asm!("dsb sy", "wfi", options(nostack)) }
}

pub fn halt() -> ! {
    loop {
        wait_for_interrupt();
    }
}
