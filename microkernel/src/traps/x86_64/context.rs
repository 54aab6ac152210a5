//! A task's registers while it is not running.

use core::arch::asm;

use bulkhead_abi::Words;
use bulkhead_microkernel::Registers;
use bulkhead_plan::Launch;

use super::entry::{Frame, INITIAL_FLAGS, USER_CODE, USER_DATA};
use crate::arch::current::{AddressSpace, board};

/// In CR3: keep the TLB entries of this PCID.
const KEEP_TLB: u64 = 1 << 63;

/// The x87, SSE and AVX registers, as XSAVE stores them. FXSAVE uses the first 512 bytes.
#[repr(C, align(64))]
struct VectorRegisters([u8; 832]);

impl VectorRegisters {
    /// All zero, with every floating-point exception masked.
    const INITIAL: Self = {
        let mut bytes = [0; 832];
        (bytes[0], bytes[1]) = (0x7f, 0x03); // the x87 control word
        (bytes[24], bytes[25]) = (0x80, 0x1f); // MXCSR
        Self(bytes)
    };
}

pub struct Context {
    pub(super) frame: Frame,
    vectors: VectorRegisters,
    cr3: u64,
    /// Its address space and vector registers are the ones in the CPU.
    pub(super) is_loaded: bool,
}

impl Context {
    /// `tag` tells the address spaces of one core apart, and is not zero.
    pub fn new(space: &AddressSpace, tag: u16) -> Self {
        let tagging = if board().features.has_pcid() { KEEP_TLB | u64::from(tag) } else { 0 };
        Self {
            frame: Frame::default(),
            vectors: VectorRegisters::INITIAL,
            cr3: space.root() | tagging,
            is_loaded: false,
        }
    }

    /// The kernel is soft-float, so the vector registers still hold what the task left there.
    pub(super) fn unload(&mut self) {
        let area = &raw mut self.vectors;
        // SAFETY: the area is aligned, and large enough for the state that XCR0 enables.
        unsafe {
            if board().features.has_avx() {
                asm!("xsave64 [{}]", in(reg) area, in("eax") !0, in("edx") !0, options(nostack));
            } else {
                asm!("fxsave64 [{}]", in(reg) area, options(nostack));
            }
        }
        self.is_loaded = false;
    }

    pub(super) fn load(&mut self) {
        let area = &raw const self.vectors;
        // SAFETY: every space includes the kernel's half, and only the CPU has written the area.
        unsafe {
            asm!("mov cr3, {}", in(reg) self.cr3, options(nostack));
            if board().features.has_avx() {
                asm!("xrstor64 [{}]", in(reg) area, in("eax") !0, in("edx") !0, options(nostack));
            } else {
                asm!("fxrstor64 [{}]", in(reg) area, options(nostack));
            }
            // A task may load these, so they would carry a few bits to the next one.
            asm!("mov ds, {0:x}; mov es, {0:x}; mov fs, {0:x}; mov gs, {0:x}", in(reg) 0u16);
        }
        self.is_loaded = true;
    }
}

impl Registers for Context {
    fn set_results(&mut self, results: Words) {
        [self.frame.rdi, self.frame.rsi, self.frame.rdx] = results;
    }

    fn reset(&mut self, launch: &Launch, epoch: u16) {
        self.frame = Frame {
            rip: launch.entry,
            cs: USER_CODE.0.into(),
            rflags: INITIAL_FLAGS,
            rsp: launch.stack.top,
            ss: USER_DATA.0.into(),
            rdi: launch.start_address,
            rsi: launch.start_bytes,
            rdx: launch.stack.bottom,
            rcx: epoch.into(),
            ..Frame::default()
        };
        self.vectors = VectorRegisters::INITIAL;
        self.is_loaded = false;
    }
}
