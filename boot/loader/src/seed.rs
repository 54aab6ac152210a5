//! The seed from which this boot's addresses and canaries are drawn. No driver runs yet, so it comes
//! from the CPU's generator, and from how unevenly the same work takes.

use core::hash::Hasher;

use bulkhead_abi::Board;
use siphasher::sip128::{Hasher128, SipHasher24};

const CPU_WORDS: usize = 4;
const TIMINGS: usize = 4096;

pub fn gather(board: &Board, ticks: impl Fn() -> u64) -> [u8; 16] {
    let mut pool = SipHasher24::new();
    (0..CPU_WORDS).filter_map(|_| board.random_word()).for_each(|word| pool.write_u64(word));
    (0..TIMINGS).for_each(|_| pool.write_u64(ticks()));
    pool.finish128().as_bytes()
}
