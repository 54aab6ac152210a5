//! The CPU's own generator.

use crate::Sample;

#[cfg(target_arch = "x86_64")]
pub fn sample() -> Option<Sample> {
    /// What Intel's guide to the instruction advises.
    const TRIES: usize = 10;

    let generator = x86_64::instructions::random::RdRand::new()?;
    let mut sample = [0; crate::SAMPLE_BYTES];
    for word in sample.as_chunks_mut::<8>().0 {
        *word = (0..TRIES).find_map(|_| generator.get_u64())?.to_le_bytes();
    }
    Some(sample)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn sample() -> Option<Sample> {
    None
}
