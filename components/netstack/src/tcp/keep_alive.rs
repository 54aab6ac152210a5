//! Keep-alive probes (RFC 9293, 3.8.4). The owner decides when a silence is too long, so an idle
//! connection needs no state for them.

use core::time::Duration;

use bulkhead_ipc::Instant;

/// How often to probe, and how many probes may go unanswered.
#[derive(Clone, Copy)]
pub struct Pace {
    interval_s: u8,
    probes: u8,
}

impl Pace {
    /// A device may be slow to wake.
    pub const FOR_CLIENTS: Self = Self { interval_s: 60, probes: 10 };
    /// Messages pile up meanwhile, and another server may be there to take them.
    pub const FOR_SERVERS: Self = Self { interval_s: 10, probes: 6 };
}

/// Lasts until the peer is heard.
pub struct KeepAlive {
    pub due: Instant,
    pace: Pace,
    sent: u8,
}

impl KeepAlive {
    pub fn new(pace: Pace, now: Instant) -> Self {
        Self { due: now, pace, sent: 0 }
    }

    pub fn note_probe(&mut self, now: Instant) {
        self.due = now + Duration::from_secs(self.pace.interval_s.into());
        self.sent += 1;
    }

    pub fn has_failed(&self, now: Instant) -> bool {
        self.due <= now && self.sent >= self.pace.probes
    }
}
