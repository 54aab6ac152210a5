//! The CPU's own generator.

#![allow(unsafe_code)]

use crate::Board;

/// What Intel's guide to the instruction advises.
const TRIES: usize = 10;

impl Board {
    /// `None` if the CPU has no generator, or it fails.
    pub fn random_word(&self) -> Option<u64> {
        (0..TRIES).filter(|_| self.has_random_register).find_map(|_| try_once())
    }
}

fn try_once() -> Option<u64> {
    let (word, is_valid): (u64, u8);
    // SAFETY: it changes only the flags, or faults on a CPU that lacks it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!("rdrand {}", "setc {}", out(reg) word, out(reg_byte) is_valid, options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        core::arch::asm!("mrs {}, s3_3_c2_c4_0", "cset {:w}, ne", out(reg) word, out(reg) is_valid, options(nostack));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        (word, is_valid) = (0, 0);
    }
    (is_valid == 1).then_some(word)
}
