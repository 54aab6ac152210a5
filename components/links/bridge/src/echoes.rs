//! The messages that a peer of plain MQTT 3.1.1 is going to send back.
//!
//! If somebody else publishes the same there meanwhile, one of the two is taken for the echo. Either
//! way one arrives.

use alloc::collections::VecDeque;
use core::time::Duration;

use bulkhead_ipc::Instant;

const MAX_EXPECTED: usize = 2048;
/// An echo that has not come by then was lost, and a message like it is somebody else's.
const LIFE: Duration = Duration::from_secs(60);

/// Fingerprints, oldest first, each with the end of its life.
#[derive(Default)]
pub struct Echoes(VecDeque<(u64, Instant)>);

impl Echoes {
    /// The peer may have had a duplicate already. In doubt an echo gets through, and nothing is lost.
    pub fn expect(&mut self, fingerprint: u64, is_duplicate: bool, now: Instant) {
        if is_duplicate && self.0.iter().any(|&(known, _)| known == fingerprint) {
            return;
        }
        if self.0.len() == MAX_EXPECTED {
            self.0.pop_front();
        }
        self.0.push_back((fingerprint, now + LIFE));
    }

    /// Says whether the message is an echo, which is then no longer expected.
    pub fn take(&mut self, fingerprint: u64, now: Instant) -> bool {
        while self.0.front().is_some_and(|&(_, end)| end < now) {
            self.0.pop_front();
        }
        let found = self.0.iter().position(|&(known, _)| known == fingerprint);
        found.and_then(|index| self.0.remove(index)).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Echoes wait in the peer's session while the bridge is away.
    pub fn on_resumed(&mut self, away_since: Instant, now: Instant) {
        self.0.iter_mut().for_each(|(_, end)| *end += now.since(away_since));
    }
}
