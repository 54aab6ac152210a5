//! How well a subscriber keeps up, and who waits for it.

use alloc::collections::BTreeSet;
use core::time::Duration;

use bulkhead_ipc::Instant;

use crate::ids::GlobalId;
use crate::limits::PROGRESS_BYTES;

#[derive(Default)]
pub struct Lag {
    progress_at: Instant,
    bytes_since_progress: usize,
    /// The publishers that wait for this subscriber.
    pub held: BTreeSet<GlobalId>,
    /// They go on once no more than this waits, if that is not the same as for every subscriber,
    pub caught_up_bytes: Option<usize>,
    /// and at this time at the latest.
    pub holds_until: Option<Instant>,
    /// Its queue in the store was half full at its last page, and refuses publishers when it is full.
    pub is_crowded: bool,
    /// It is among the subscribers that are reviewed.
    pub is_watched: bool,
    /// It has stalled, and has been given messages above QoS 0 beyond its allowance.
    pub is_over_allowance: bool,
}

impl Lag {
    pub fn since_progress(&self, now: Instant) -> Duration {
        now.since(self.progress_at)
    }

    pub fn note_progress(&mut self, now: Instant) {
        self.progress_at = now;
        self.bytes_since_progress = 0;
        self.is_over_allowance = false;
    }

    pub(super) fn note_sent(&mut self, bytes: usize, now: Instant) {
        self.bytes_since_progress += bytes;
        if self.bytes_since_progress >= PROGRESS_BYTES {
            self.note_progress(now);
        }
    }
}
