//! The CPU's features, and the control registers that turn them on.

use core::arch::x86_64::{__cpuid, __cpuid_count};

use x86_64::registers::control::{Cr0, Cr0Flags, Cr4, Cr4Flags, Efer, EferFlags};
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

pub struct Features {
    /// The optional bits of CR4 that this CPU has.
    cr4: Cr4Flags,
}

impl Features {
    pub fn detect() -> Self {
        let basic = __cpuid(1).ecx;
        let extended = (__cpuid(0).eax >= 7).then(|| __cpuid_count(7, 0));
        let (ebx, ecx) = extended.map_or((0, 0), |leaf| (leaf.ebx, leaf.ecx));
        let has = |register: u32, bit: u32| register >> bit & 1 == 1;

        let mut cr4 = Cr4Flags::empty();
        cr4.set(Cr4Flags::PCID, has(basic, 17));
        // Without AVX there is nothing to save that FXSAVE does not.
        cr4.set(Cr4Flags::OSXSAVE, has(basic, 26) && has(basic, 28));
        cr4.set(Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION, has(ebx, 7));
        cr4.set(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION, has(ebx, 20));
        cr4.set(Cr4Flags::USER_MODE_INSTRUCTION_PREVENTION, has(ecx, 2));
        Self { cr4 }
    }

    pub fn has_pcid(&self) -> bool {
        self.cr4.contains(Cr4Flags::PCID)
    }

    pub fn has_avx(&self) -> bool {
        self.cr4.contains(Cr4Flags::OSXSAVE)
    }

    /// Sets whole registers, so that nothing is inherited from the firmware.
    ///
    /// # Safety
    /// The kernel's own page tables must be active, with no PCID in CR3.
    pub unsafe fn enable(&self) {
        let cr0 = Cr0Flags::PROTECTED_MODE_ENABLE
            | Cr0Flags::PAGING
            | Cr0Flags::WRITE_PROTECT
            | Cr0Flags::MONITOR_COPROCESSOR
            | Cr0Flags::EXTENSION_TYPE
            | Cr0Flags::NUMERIC_ERROR;
        let cr4 = Cr4Flags::PHYSICAL_ADDRESS_EXTENSION
            | Cr4Flags::OSFXSR
            | Cr4Flags::OSXMMEXCPT_ENABLE
            | Cr4Flags::MACHINE_CHECK_EXCEPTION;
        let efer = EferFlags::LONG_MODE_ENABLE
            | EferFlags::LONG_MODE_ACTIVE
            | EferFlags::NO_EXECUTE_ENABLE
            | EferFlags::SYSTEM_CALL_EXTENSIONS;
        // SAFETY: paging and long mode stay on, and every optional bit was detected.
        unsafe {
            Cr0::write(cr0);
            Efer::write(efer);
            // Turning global pages off and on drops any that the firmware left in the TLB.
            Cr4::write(cr4);
            Cr4::write(cr4 | Cr4Flags::PAGE_GLOBAL | self.cr4);
            if self.has_avx() {
                XCr0::write(XCr0Flags::X87 | XCr0Flags::SSE | XCr0Flags::AVX);
            }
        }
    }
}
