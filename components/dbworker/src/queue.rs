//! The messages that one session has yet to acknowledge.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Bound::{Excluded, Unbounded};

use bulkhead_ipc::messages::store::{FromStore, MAX_IN_FLIGHT, Message, Position};
use bulkhead_routing::Shared;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_messages: u32,
    /// Of topics and payloads.
    pub max_bytes: u64,
    pub refuse_when_full: bool,
}

struct Entry {
    message: Shared,
    /// Zero until it is first fetched.
    packet_id: u16,
    /// A retained message for a new subscription. These lie outside the limits, as a set of them
    /// may be larger than any backlog, and their payloads are in the store anyway.
    retained: bool,
}

pub struct Queue {
    pub limits: Limits,
    entries: BTreeMap<Position, Entry>,
    /// What counts against the limits.
    messages: u32,
    bytes: u64,
    /// No entry up to here may be dropped.
    kept_through: Position,
    packet_ids: BTreeSet<u16>,
    last_packet_id: u16,
}

impl Queue {
    /// What an entry takes, with the slack in the nodes of its tree.
    pub const ENTRY_BYTES: usize = 2 * size_of::<(Position, Entry)>();

    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            entries: BTreeMap::new(),
            messages: 0,
            bytes: 0,
            kept_through: 0,
            packet_ids: BTreeSet::new(),
            last_packet_id: 0,
        }
    }

    pub fn has_room(&self, message: &Shared) -> bool {
        self.messages < self.limits.max_messages
            && self.bytes + size(message) <= self.limits.max_bytes
    }

    /// Whether another subscription may add its retained messages.
    pub fn takes_retained(&self) -> bool {
        self.entries.len() - self.messages as usize <= self.limits.max_messages as usize
    }

    /// Adds a message, and gives the number that were dropped for the limits, itself included.
    pub fn push(&mut self, position: Position, message: &Shared) -> u64 {
        let mut dropped = 0;
        while !self.has_room(message) {
            dropped += 1;
            if size(message) > self.limits.max_bytes || !self.drop_oldest() {
                return dropped;
            }
        }
        self.messages += 1;
        self.bytes += size(message);
        let entry = Entry { message: message.clone(), packet_id: 0, retained: false };
        self.entries.insert(position, entry);
        dropped
    }

    pub fn push_retained(&mut self, position: Position, message: &Shared) {
        let entry = Entry { message: message.clone(), packet_id: 0, retained: true };
        self.entries.insert(position, entry);
    }

    pub fn remove(&mut self, position: Position) {
        let Some(entry) = self.entries.remove(&position) else { return };
        self.packet_ids.remove(&entry.packet_id);
        if !entry.retained {
            self.messages -= 1;
            self.bytes -= size(&entry.message);
        }
        if self.entries.is_empty() {
            // An empty tree would keep its last node.
            (self.entries, self.packet_ids) = Default::default();
        }
    }

    pub fn position_after(&self, after: Position) -> Option<Position> {
        self.entries.range((Excluded(after), Unbounded)).next().map(|(position, _)| *position)
    }

    /// Puts a message in flight, unless too many are.
    pub fn fetch(&mut self, position: Position) -> Option<(FromStore, &Shared)> {
        let entry = self.entries.get_mut(&position)?;
        let duplicate = entry.packet_id != 0;
        if !duplicate && self.packet_ids.len() >= MAX_IN_FLIGHT {
            return None;
        }
        while entry.packet_id == 0 {
            self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
            if self.packet_ids.insert(self.last_packet_id) {
                entry.packet_id = self.last_packet_id;
            }
        }
        let Entry { packet_id, retained, .. } = *entry;
        Some((FromStore::Queued { position, packet_id, duplicate, retained }, &entry.message))
    }

    /// A message in flight stays, because the client may hold its packet id.
    fn drop_oldest(&mut self) -> bool {
        while let Some(position) = self.position_after(self.kept_through) {
            self.kept_through = position;
            if matches!(self.entries[&position], Entry { packet_id: 0, retained: false, .. }) {
                self.remove(position);
                return true;
            }
        }
        false
    }
}

fn size(message: &Shared) -> u64 {
    (message.len() - Message::HEAD_BYTES) as u64
}
