//! The monotonic clock, which everybody reads from the CPU's counter without a system call.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    origin_ticks: u64,
    /// With 32 bits of fraction.
    nanos_per_tick: u64,
}

impl Clock {
    /// A clock that shows zero at `origin_ticks`, for a counter of that frequency.
    pub fn new(origin_ticks: u64, ticks_per_second: u64) -> Self {
        Self { origin_ticks, nanos_per_tick: (1_000_000_000 << 32) / ticks_per_second.max(1) }
    }

    pub fn ticks_per_second(&self) -> u64 {
        (1_000_000_000 << 32) / self.nanos_per_tick.max(1)
    }

    #[inline]
    pub fn nanos(&self, ticks: u64) -> u64 {
        let elapsed = ticks.saturating_sub(self.origin_ticks);
        ((u128::from(elapsed) * u128::from(self.nanos_per_tick)) >> 32) as u64
    }
}
