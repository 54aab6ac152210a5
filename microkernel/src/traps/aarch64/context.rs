//! A task's registers while it is not running.

use core::arch::asm;

use aarch64_cpu::asm::random::ArmRng;
use aarch64_cpu::registers::{TPIDR_EL0, TTBR0_EL1, Writeable};
use bulkhead_abi::Words;
use bulkhead_microkernel::Registers;
use bulkhead_plan::Launch;

use super::entry::Frame;
use crate::arch::current::{AddressSpace, board, ticks};

#[derive(Default)]
#[repr(C)]
struct VectorRegisters {
    registers: [u128; 32],
    control: u64,
    status: u64,
}

#[derive(Default)]
pub struct Context {
    pub(super) frame: Frame,
    vectors: VectorRegisters,
    /// With its ASID.
    table_base: u64,
    /// Signs its return addresses. Each life has another.
    key: [u64; 2],
    /// Its address space, key and vector registers are the ones in the CPU.
    pub(super) is_loaded: bool,
}

/// Applies a load or a store to all of a [`VectorRegisters`], and then two more instructions.
macro_rules! transfer {
    ($instruction:literal, $area:expr, $($then:literal),*) => {
        asm!(
            ".arch_extension fp",
            ".arch_extension simd",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            concat!($instruction, " q\\n, [{area}], #16"),
            ".endr",
            $($then,)*
            area = inout(reg) $area => _,
            control = out(reg) _,
            status = out(reg) _,
            options(nostack),
        )
    };
}

impl Context {
    /// `tag` tells the address spaces of one core apart, and is not zero.
    pub fn new(space: &AddressSpace, tag: u16) -> Self {
        Self { table_base: space.root() | u64::from(tag) << 48, ..Self::default() }
    }

    /// The kernel is soft-float, so the vector registers still hold what the task left there.
    pub(super) fn unload(&mut self) {
        let area = &raw mut self.vectors;
        // SAFETY: this fills exactly the area.
        unsafe {
            transfer!(
                "str",
                area,
                "mrs {control}, fpcr",
                "mrs {status}, fpsr",
                "stp {control}, {status}, [{area}]"
            );
        }
        self.is_loaded = false;
    }

    pub(super) fn load(&mut self) {
        let area = &raw const self.vectors;
        // SAFETY: the kernel uses none of these registers. They take effect at the return to EL0.
        unsafe {
            transfer!(
                "ldr",
                area,
                "ldp {control}, {status}, [{area}]",
                "msr fpcr, {control}",
                "msr fpsr, {status}"
            );
        }
        TTBR0_EL1.set(self.table_base);
        // A task may write this, so it would carry a word to the next one.
        TPIDR_EL0.set(0);
        if board().features.has_pac {
            // APIAKeyLo_EL1 and APIAKeyHi_EL1. `aarch64_cpu` gives their names, which an assembler
            // takes only for a target that always has them.
            // SAFETY: the kernel's own code signs no address.
            unsafe {
                asm!("msr s3_0_c2_c1_0, {}", in(reg) self.key[0], options(nostack));
                asm!("msr s3_0_c2_c1_1, {}", in(reg) self.key[1], options(nostack));
            }
        }
        self.is_loaded = true;
    }
}

/// Without RNDR, a key is only as hard to guess as the moment of a start.
fn key_word() -> u64 {
    let random = if board().features.has_random_register { ArmRng.rndr() } else { None };
    ticks() ^ random.unwrap_or(0)
}

impl Registers for Context {
    fn set_results(&mut self, results: Words) {
        self.frame.x[..3].copy_from_slice(&results);
    }

    fn reset(&mut self, launch: &Launch, epoch: u16) {
        let mut frame = Frame { pc: launch.entry, sp: launch.stack.top, ..Frame::default() };
        let arguments =
            [launch.start_address, launch.start_bytes, launch.stack.bottom, epoch.into()];
        frame.x[..4].copy_from_slice(&arguments);
        let key = [key_word(), key_word()];
        *self = Self { frame, key, table_base: self.table_base, ..Self::default() };
    }
}
