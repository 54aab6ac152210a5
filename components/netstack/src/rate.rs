//! A limit on how often strangers can make the netstack speak.

use core::time::Duration;

use bulkhead_ipc::Instant;

/// Allows `PER_SECOND` events a second, and as many at once.
#[derive(Default)]
pub struct RateLimit<const PER_SECOND: u64> {
    /// When the events so far will have been paid for.
    settled_at: Instant,
}

impl<const PER_SECOND: u64> RateLimit<PER_SECOND> {
    pub fn allows(&mut self, now: Instant) -> bool {
        let price = Duration::from_nanos(1_000_000_000 / PER_SECOND);
        let settled_at = self.settled_at.max(now) + price;
        let allowed = settled_at <= now + Duration::from_secs(1);
        if allowed {
            self.settled_at = settled_at;
        }
        allowed
    }
}
