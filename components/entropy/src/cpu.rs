//! The CPU's own generator.

use bulkhead_ipc::abi::Board;

use crate::Sample;

/// What Intel's guide to the instruction advises.
const TRIES: usize = 10;

pub fn sample(board: &Board) -> Option<Sample> {
    let mut sample = [0; crate::SAMPLE_BYTES];
    for place in sample.as_chunks_mut::<8>().0 {
        *place = (0..TRIES).find_map(|_| word(board))?.to_le_bytes();
    }
    Some(sample)
}

#[cfg(target_arch = "x86_64")]
fn word(_: &Board) -> Option<u64> {
    x86_64::instructions::random::RdRand::new()?.get_u64()
}

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
fn word(board: &Board) -> Option<u64> {
    board.has_random_register.then_some(())?;
    let (word, is_valid): (u64, u64);
    // SAFETY: the CPU has RNDR, and reading it changes only the flags.
    unsafe {
        core::arch::asm!("mrs {}, s3_3_c2_c4_0", "cset {}, ne", out(reg) word, out(reg) is_valid, options(nostack));
    }
    (is_valid == 1).then_some(word)
}
