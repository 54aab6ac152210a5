//! Entropy from how unevenly the same work takes, for a machine that has no other source.
//!
//! A timing is credited with an eighth of a bit, which is an assumption and not a measurement. The
//! two health tests of NIST SP 800-90B, 4.4, have their limits for that and a false alarm in 2^30.

use alloc::vec;
use core::hint::black_box;

use sha2::{Digest, Sha256};

use crate::{SAMPLE_BYTES, Sample};

const TIMINGS_PER_BIT: usize = 8;
const MAX_REPETITIONS: usize = 1 + 30 * TIMINGS_PER_BIT;
const WINDOW: usize = 512;
const MAX_ALIKE_IN_WINDOW: usize = 502;
/// For one hash. More than this many timings, and too few of them have counted.
const MAX_TIMINGS: usize = 16 * 256 * TIMINGS_PER_BIT;

/// More than a first-level cache holds.
const WALK_BYTES: usize = 128 << 10;
const STEPS_PER_TIMING: usize = 256;

/// `None` if the counter fails a health test.
pub fn sample(mut counter: impl FnMut() -> u64) -> Option<Sample> {
    let (mut memory, mut place) = (vec![0u8; WALK_BYTES], 0);
    let mut timing = || {
        let start = counter();
        for _ in 0..STEPS_PER_TIMING {
            place = (place + 4096 + 67) % WALK_BYTES;
            memory[place] = black_box(memory[place]).wrapping_add(1);
        }
        counter().wrapping_sub(start)
    };
    let (mut sample, mut health) = ([0; SAMPLE_BYTES], Health::default());
    for part in sample.as_chunks_mut::<32>().0 {
        let (mut pool, mut counted) = (Sha256::new(), 0);
        for _ in 0..MAX_TIMINGS {
            let ticks = timing();
            pool.update(ticks.to_le_bytes());
            counted += usize::from(health.judge(ticks)?);
            if counted == 256 * TIMINGS_PER_BIT {
                break;
            }
        }
        *part = (counted == 256 * TIMINGS_PER_BIT).then(|| pool.finalize().into())?;
    }
    Some(sample)
}

#[derive(Default)]
struct Health {
    timings: usize,
    /// The latest first.
    recent: [u64; 4],
    repetitions: usize,
    first_in_window: u64,
    alike_in_window: usize,
}

impl Health {
    /// Whether the timing counts, or `None` if the source has failed.
    fn judge(&mut self, ticks: u64) -> Option<bool> {
        if self.timings.is_multiple_of(WINDOW) {
            (self.first_in_window, self.alike_in_window) = (ticks, 0);
        }
        self.timings += 1;
        self.alike_in_window += usize::from(ticks == self.first_in_window);
        let [a, b, c, d] = self.recent;
        self.repetitions = if ticks == a { self.repetitions + 1 } else { 1 };
        self.recent = [ticks, a, b, c];
        // One that repeats a short cycle, or goes on in a straight line, could have been foreseen.
        let is_foreseen =
            [a, b, c, d].contains(&ticks) || ticks.wrapping_sub(a) == a.wrapping_sub(b);
        (self.repetitions < MAX_REPETITIONS && self.alike_in_window <= MAX_ALIKE_IN_WINDOW)
            .then_some(!is_foreseen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a counter by which the timing of that number takes so long.
    fn sample_with(timing: impl Fn(u64) -> u64) -> Option<Sample> {
        let mut reads = 0..;
        sample(|| reads.next().filter(|read| read % 2 == 1).map_or(0, |read| timing(read / 2)))
    }

    fn noise(number: u64) -> u64 {
        Sha256::digest(number.to_le_bytes())[0].into()
    }

    #[test]
    fn every_timing_goes_into_the_sample() {
        let first = sample_with(noise).unwrap();
        assert_ne!(first, sample_with(|number| noise(number) + u64::from(number == 1000)).unwrap());
    }

    #[test]
    fn a_counter_that_is_too_regular_gives_nothing() {
        assert_eq!(sample_with(|_| 0), None);
        assert_eq!(sample_with(|number| number % 3), None);
        assert_eq!(sample_with(|number| 7 * number), None);
        assert_eq!(
            sample_with(|number| if (900..1200).contains(&number) { 5 } else { noise(number) }),
            None
        );
        assert_eq!(
            sample_with(|number| if number < 512 && number % 100 != 99 {
                5
            } else {
                noise(number)
            }),
            None
        );
    }
}
