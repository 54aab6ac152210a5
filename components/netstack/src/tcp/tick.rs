//! Time in two bytes, for a connection's slot.

use core::time::Duration;

use bulkhead_ipc::Instant;

/// A moment in units of `2^SHIFT` ms. It wraps, so it serves only where a rare mistake is harmless.
#[derive(Clone, Copy)]
pub struct Tick<const SHIFT: u32>(u16);

impl<const SHIFT: u32> Tick<SHIFT> {
    pub fn at(now: Instant) -> Self {
        Self((now.as_millis() >> SHIFT) as u16)
    }

    pub fn age(self, now: Instant) -> Duration {
        Duration::from_millis(u64::from(Self::at(now).0.wrapping_sub(self.0)) << SHIFT)
    }
}
