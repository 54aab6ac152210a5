//! How long a link waits before it tries again.

use core::time::Duration;

use bulkhead_ipc::{Context, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// The delay doubles with each failure in a row. A random half of it is left out, so that a fleet
/// of appliances does not return all at once to a server that has restarted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    due: Instant,
}

impl Backoff {
    pub fn failed(&mut self, context: &mut Context) {
        let longest = FIRST_DELAY.saturating_mul(1 << self.failures.min(16)).min(MAX_DELAY);
        let chance = u32::from(u8::from_le_bytes(context.random.bytes()));
        self.due = context.now + (longest - longest * chance / 512);
        self.failures = self.failures.saturating_add(1);
    }

    /// For a peer that has said when to come back. Call it after [`Self::failed`].
    pub fn postpone_to(&mut self, earliest: Instant) {
        self.due = self.due.max(earliest);
    }

    /// Call it when the peer has done useful work. One that only accepts connections has not.
    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// When the next attempt may begin.
    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due
    }

    /// How many attempts in a row have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}
