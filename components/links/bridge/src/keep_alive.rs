//! Finds a peer that has gone, and tells it that the bridge has not.

use core::time::Duration;

use bulkhead_ipc::Instant;

use crate::failure::Failure;

pub struct KeepAlive {
    period: Duration,
    heard_at: Instant,
    sent_at: Instant,
    pinged_at: Instant,
}

impl KeepAlive {
    pub fn new(seconds: u16, now: Instant) -> Self {
        let period = Duration::from_secs(seconds.into());
        Self { period, heard_at: now, sent_at: now, pinged_at: now }
    }

    pub fn note_heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    pub fn note_sent(&mut self, now: Instant) {
        self.sent_at = now;
    }

    /// Says whether a PINGREQ must be sent now.
    pub fn poll(&mut self, now: Instant) -> Result<bool, Failure> {
        if now >= self.silence_ends() {
            return Err(Failure::Silent);
        }
        let is_due = now >= self.ping_due();
        if is_due {
            self.pinged_at = now;
        }
        Ok(is_due)
    }

    pub fn next_wake(&self) -> Instant {
        self.ping_due().min(self.silence_ends())
    }

    /// A little early, for a broker that allows no grace.
    fn ping_due(&self) -> Instant {
        self.heard_at.min(self.sent_at).max(self.pinged_at) + self.period * 7 / 8
    }

    fn silence_ends(&self) -> Instant {
        self.heard_at + self.period * 2
    }
}
