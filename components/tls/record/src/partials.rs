//! Records of which only a part has arrived. No other connection has a buffer.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{HeapGauge, Instant};
use bulkhead_protocol_net::tls::Suite;
use bulkhead_tls_records::wire::{End, HEADER_BYTES};

use crate::framing;

/// How long a record may take, not counting time during which the broker has paused its stream.
const RECORD_TIMEOUT: Duration = Duration::from_secs(60);

/// An upper estimate of what one record takes in the two trees.
const BOOKKEEPING_BYTES: usize = 160;

/// More than the trees allocate, infallibly, for one insertion. It is large enough to need whole
/// pages, which the heap can then cut into nodes of any size.
const INSERTION_BYTES: usize = 20 * 1024;

struct Partial {
    bytes: Vec<u8>,
    is_paused: bool,
    /// When it began, or its stream was last paused or resumed.
    since: Instant,
}

#[derive(Default)]
pub struct Partials {
    by_slot: BTreeMap<u32, Partial>,
    /// Those that run and then those that are paused, each by their age, which a wheel cannot tell.
    by_age: BTreeSet<(bool, Instant, u32)>,
    buffer_bytes: usize,
}

impl Partials {
    pub fn held_bytes(&self) -> usize {
        self.buffer_bytes + self.by_slot.len() * BOOKKEEPING_BYTES
    }

    pub fn contains(&self, slot: u32) -> bool {
        self.by_slot.contains_key(&slot)
    }

    pub fn begin(&mut self, slot: u32, is_paused: bool, now: Instant) -> Result<(), End> {
        HeapGauge::can_allocate(INSERTION_BYTES).then_some(()).ok_or(End::OutOfMemory)?;
        self.by_slot.insert(slot, Partial { bytes: Vec::new(), is_paused, since: now });
        self.by_age.insert((is_paused, now, slot));
        Ok(())
    }

    /// Moves the start of `input` into the slot's record, and returns that record if it is whole.
    pub fn fill(
        &mut self,
        slot: u32,
        suite: Suite,
        input: &mut &[u8],
    ) -> Result<Option<Vec<u8>>, End> {
        let bytes = &mut self.by_slot.get_mut(&slot).expect("the record has begun").bytes;
        loop {
            let goal = match framing::record_bytes(bytes, suite)? {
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
        let partial = self.by_slot.remove(&slot)?;
        self.by_age.remove(&(partial.is_paused, partial.since, slot));
        self.buffer_bytes -= partial.bytes.capacity();
        Some(partial.bytes)
    }

    /// Without memory for the change, the clock stays as it is.
    pub fn set_clock(&mut self, slot: u32, is_paused: bool, now: Instant) {
        let partial = self.by_slot.get_mut(&slot).filter(|it| it.is_paused != is_paused);
        if let Some(partial) = partial.filter(|_| HeapGauge::can_allocate(INSERTION_BYTES)) {
            self.by_age.remove(&(partial.is_paused, partial.since, slot));
            (partial.is_paused, partial.since) = (is_paused, now);
            self.by_age.insert((is_paused, now, slot));
        }
    }

    /// The deadline and the slot of the record that has waited longest for its peer.
    pub fn first_deadline(&self) -> Option<(Instant, u32)> {
        let &(_, since, slot) = self.by_age.first().filter(|(is_paused, ..)| !is_paused)?;
        Some((since + RECORD_TIMEOUT, slot))
    }

    /// Paused records count too, or they could keep the memory from all others.
    pub fn oldest(&self) -> Option<u32> {
        let first_paused = self.by_age.range((true, Instant::ZERO, 0)..).next();
        let candidates = self.by_age.first().into_iter().chain(first_paused);
        candidates.min_by_key(|(_, since, _)| *since).map(|&(.., slot)| slot)
    }
}
