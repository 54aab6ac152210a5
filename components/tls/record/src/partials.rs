//! Records of which only a part has arrived. No other connection has a buffer.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::messages::tls::Suite;

use crate::wire::{self, End, HEADER_BYTES};

/// How long a record may take, not counting time during which the broker has paused its stream.
const RECORD_TIMEOUT: Duration = Duration::from_secs(60);

/// An upper estimate of what one record takes in the two trees.
const BOOKKEEPING_BYTES: usize = 160;

struct Partial {
    bytes: Vec<u8>,
    deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Partials {
    by_slot: BTreeMap<u32, Partial>,
    /// All have the same timeout, so this is also the order of their age, which a wheel cannot tell.
    by_deadline: BTreeSet<(Instant, u32)>,
    buffer_bytes: usize,
}

impl Partials {
    pub fn held_bytes(&self) -> usize {
        self.buffer_bytes + self.by_slot.len() * BOOKKEEPING_BYTES
    }

    pub fn contains(&self, slot: u32) -> bool {
        self.by_slot.contains_key(&slot)
    }

    /// Moves the start of `input` into the slot's record, and returns that record if it is whole.
    pub fn fill(
        &mut self,
        slot: u32,
        suite: Suite,
        input: &mut &[u8],
    ) -> Result<Option<Vec<u8>>, End> {
        let empty = || Partial { bytes: Vec::new(), deadline: None };
        let bytes = &mut self.by_slot.entry(slot).or_insert_with(empty).bytes;
        loop {
            let goal = match wire::record_bytes(bytes, suite)? {
                Some(goal) if goal == bytes.len() => return Ok(self.remove(slot)),
                _ if input.is_empty() => return Ok(None),
                goal => goal.unwrap_or(HEADER_BYTES),
            };
            let piece;
            (piece, *input) = input.split_at(input.len().min(goal - bytes.len()));
            let (needed, capacity) = (bytes.len() + piece.len(), bytes.capacity());
            if needed > capacity {
                // Memory follows what has arrived, so that a header alone claims next to none.
                let more = goal.min(needed * 4) - bytes.len();
                bytes.try_reserve_exact(more).map_err(|_| End::OutOfMemory)?;
                self.buffer_bytes += bytes.capacity() - capacity;
            }
            bytes.extend_from_slice(piece);
        }
    }

    pub fn remove(&mut self, slot: u32) -> Option<Vec<u8>> {
        self.stop_clock(slot);
        let partial = self.by_slot.remove(&slot)?;
        self.buffer_bytes -= partial.bytes.capacity();
        Some(partial.bytes)
    }

    /// Gives the slot's record a deadline, if there is a record and it has none.
    pub fn start_clock(&mut self, slot: u32, now: Instant) {
        if let Some(Partial { deadline: deadline @ None, .. }) = self.by_slot.get_mut(&slot) {
            self.by_deadline.insert((*deadline.insert(now + RECORD_TIMEOUT), slot));
        }
    }

    pub fn stop_clock(&mut self, slot: u32) {
        if let Some(deadline) = self.by_slot.get_mut(&slot).and_then(|found| found.deadline.take())
        {
            self.by_deadline.remove(&(deadline, slot));
        }
    }

    /// The deadline and the slot of the record that has waited longest for its peer.
    pub fn oldest(&self) -> Option<(Instant, u32)> {
        self.by_deadline.first().copied()
    }
}
