//! The stored state, and what each request does to it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bulkhead_ipc::messages::store::{
    FromStore, MAX_SUBSCRIPTIONS, Message, Outcome, PAGE_BYTES, PAGE_MESSAGES, Position, SessionId,
};
use bulkhead_ipc::{HeapGauge, Report};
use bulkhead_routing::{Listing, Path, Shared, Subscribed, Trie};
use bulkhead_tables::{OutOfMemory, Slab};

use crate::queue::{Limits, Queue};
use crate::retained::Retained;

/// The store is full when less than this fraction of its heap is free. The rest is for requests
/// on their way in, and for those that free memory.
const WORKING_HEAP_DIVISOR: usize = 5;
/// The retained topics that one page may look at, whether they match or not.
const SCAN_CANDIDATES: usize = 4096;
/// Ids and positions start at the instance's epoch, shifted by this, so none is ever reused.
const EPOCH_SHIFT: u32 = 48;

struct Session {
    id: SessionId,
    /// Filters and their QoS.
    subscriptions: BTreeMap<Shared, u8>,
    queue: Queue,
    /// The last record that found this session, so that overlapping filters queue it once.
    matched: Position,
}

/// A change to the filters whose messages are queued.
pub enum Change {
    Listed(Listing),
    Unlisted(Listing),
}

pub struct Store {
    heap: HeapGauge,
    sessions: Slab<Session>,
    by_key: BTreeMap<Shared, u32>,
    by_id: BTreeMap<SessionId, u32>,
    /// The subscriptions above QoS 0.
    pub trie: Trie,
    path: Path,
    retained: Retained,
    pub latest: Position,
    /// For the caller to take and tell the shards.
    pub changes: Vec<Change>,
    dropped: u64,
}

impl Store {
    pub fn new(key: &[u8; 16], epoch: u16, heap: HeapGauge) -> Result<Self, OutOfMemory> {
        Ok(Self {
            heap,
            sessions: Slab::default(),
            by_key: BTreeMap::new(),
            by_id: BTreeMap::new(),
            trie: Trie::new(u128::from_le_bytes(*key) as u64)?,
            path: Path::new(key),
            retained: Retained::default(),
            latest: u64::from(epoch) << EPOCH_SHIFT,
            changes: Vec::new(),
            dropped: 0,
        })
    }

    pub fn is_crowded(&self) -> bool {
        let usage = self.heap.usage();
        usage.free_bytes < usage.capacity_bytes / 2
    }

    pub fn open(
        &mut self,
        key: Shared,
        limits: Limits,
        mut item: impl FnMut(FromStore, &Shared),
    ) -> Result<(Outcome, SessionId), Outcome> {
        if let Some(&slot) = self.by_key.get(&key) {
            let session = &mut self.sessions[slot];
            session.queue.limits = limits;
            for (filter, &qos) in &session.subscriptions {
                item(FromStore::Subscription { qos }, filter);
            }
            return Ok((Outcome::Resumed, session.id));
        }
        self.make_sure_of(0)?;
        self.latest += 1;
        let (id, queue) = (self.latest, Queue::new(limits));
        let session = Session { id, subscriptions: BTreeMap::new(), queue, matched: 0 };
        let slot = self.sessions.insert(session).map_err(|_| Outcome::Full)?;
        self.by_key.insert(key, slot);
        self.by_id.insert(id, slot);
        Ok((Outcome::Done, id))
    }

    pub fn discard(&mut self, key: &Shared) {
        let Some(slot) = self.by_key.remove(key) else { return };
        self.by_id.remove(&self.sessions[slot].id);
        self.sessions.remove(slot);
        self.trie.unsubscribe_all(slot, |listing| self.changes.push(Change::Unlisted(listing)));
    }

    /// `text` is `filter` as it is kept.
    pub fn subscribe(
        &mut self,
        id: SessionId,
        filter: &str,
        text: &Shared,
        qos: u8,
    ) -> Result<(), Outcome> {
        let slot = self.slot_of(id)?;
        let subscriptions = &self.sessions[slot].subscriptions;
        if !subscriptions.contains_key(text) {
            self.make_sure_of(0)?;
            if subscriptions.len() >= MAX_SUBSCRIPTIONS as usize {
                return Err(Outcome::Full);
            }
        }
        if qos == 0 {
            self.stop_queueing(slot, filter);
        } else {
            self.start_queueing(slot, filter, qos)?;
        }
        self.sessions[slot].subscriptions.insert(text.clone(), qos);
        Ok(())
    }

    pub fn unsubscribe(
        &mut self,
        id: SessionId,
        filter: &str,
        text: &Shared,
    ) -> Result<(), Outcome> {
        let slot = self.slot_of(id)?;
        self.sessions[slot].subscriptions.remove(text);
        self.stop_queueing(slot, filter);
        Ok(())
    }

    /// `tail` is `message` as it is kept.
    pub fn publish(&mut self, message: &Message<'_>, tail: &Shared) -> Result<(), Outcome> {
        self.latest += 1;
        let slots = if message.qos > 0 { self.subscribers(message.topic)? } else { Vec::new() };
        let queues = || slots.iter().map(|&slot| &self.sessions[slot].queue);
        if queues().any(|queue| queue.limits.refuse_when_full && !queue.has_room(tail)) {
            return Err(Outcome::Full);
        }
        if !slots.is_empty() || (message.retain && self.retained.growth_bytes(message) > 0) {
            self.make_sure_of(slots.len() * Queue::ENTRY_BYTES)?;
        }
        for slot in slots {
            self.dropped += self.sessions[slot].queue.push(self.latest, tail);
        }
        if message.retain {
            self.retained.set(message, tail);
        }
        Ok(())
    }

    pub fn fetch(
        &mut self,
        id: SessionId,
        (mut after, through): (Position, Position),
        max_messages: usize,
        mut item: impl FnMut(FromStore, &Shared),
    ) -> Result<Outcome, Outcome> {
        let slot = self.slot_of(id)?;
        let queue = &mut self.sessions[slot].queue;
        let mut page = Page { messages: max_messages.min(PAGE_MESSAGES), bytes: PAGE_BYTES };
        while let Some(position) = queue.position_after(after).filter(|&next| next <= through) {
            if page.is_full() {
                return Ok(Outcome::More);
            }
            let Some((head, tail)) = queue.fetch(position) else { return Ok(Outcome::More) };
            item(head, tail);
            page.add(tail);
            after = position;
        }
        Ok(Outcome::Done)
    }

    pub fn acknowledge(&mut self, id: SessionId, position: Position) -> Result<(), Outcome> {
        let slot = self.slot_of(id)?;
        self.sessions[slot].queue.remove(position);
        Ok(())
    }

    /// Gives a page, and the topic after which the next one starts, if there may be one.
    pub fn scan<'a>(
        &'a self,
        filter: &'a str,
        after: &[u8],
        mut item: impl FnMut(FromStore, &Shared),
    ) -> Option<&'a [u8]> {
        let mut page = Page { messages: PAGE_MESSAGES, bytes: PAGE_BYTES };
        for (record, seen) in self.retained.candidates(filter, after).zip(1..) {
            if record.matching(filter).is_some() {
                item(FromStore::Retained, &record.tail);
                page.add(&record.tail);
            }
            if page.is_full() || seen == SCAN_CANDIDATES {
                return Some(record.topic());
            }
        }
        None
    }

    pub fn report(&self, report: &mut Report) {
        report.count("sessions", self.sessions.len().into());
        report.count("retained_messages", self.retained.count() as u64);
        report.count("dropped_oldest", self.dropped);
    }

    fn slot_of(&self, id: SessionId) -> Result<u32, Outcome> {
        self.by_id.get(&id).copied().ok_or(Outcome::Gone)
    }

    fn make_sure_of(&self, bytes: usize) -> Result<(), Outcome> {
        let usage = self.heap.usage();
        let fits = usage.free_bytes >= usage.capacity_bytes / WORKING_HEAP_DIVISOR + bytes;
        if fits { Ok(()) } else { Err(Outcome::Full) }
    }

    fn subscribers(&mut self, topic: &str) -> Result<Vec<u32>, Outcome> {
        let (mut slots, mut complete) = (Vec::new(), true);
        self.trie.visit(self.path.set(topic), |slot, _| {
            if core::mem::replace(&mut self.sessions[slot].matched, self.latest) != self.latest {
                complete &= slots.try_reserve(1).map(|()| slots.push(slot)).is_ok();
            }
        });
        if complete { Ok(slots) } else { Err(Outcome::Full) }
    }

    fn start_queueing(&mut self, slot: u32, filter: &str, qos: u8) -> Result<(), Outcome> {
        let retained = || {
            let candidates = self.retained.candidates(filter, &[]);
            candidates.filter(|record| record.matching(filter).is_some_and(|found| found.qos > 0))
        };
        let count = retained().count();
        if count > 0 {
            self.make_sure_of(count * Queue::ENTRY_BYTES)?;
            if !self.sessions[slot].queue.takes_retained() {
                return Err(Outcome::Full);
            }
        }
        let subscribed = self.trie.subscribe(slot, self.path.set(filter), qos);
        if let Subscribed::First(listing) = subscribed.map_err(|_| Outcome::Full)? {
            self.changes.push(Change::Listed(listing));
        }
        for record in retained().take(count) {
            self.latest += 1;
            self.sessions[slot].queue.push_retained(self.latest, &record.tail);
        }
        Ok(())
    }

    fn stop_queueing(&mut self, slot: u32, filter: &str) {
        let ended = self.trie.unsubscribe(slot, self.path.set(filter));
        self.changes.extend(ended.map(Change::Unlisted));
    }
}

/// What is left of a page.
struct Page {
    messages: usize,
    bytes: usize,
}

impl Page {
    fn is_full(&self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    fn add(&mut self, tail: &[u8]) {
        self.messages -= 1;
        self.bytes = self.bytes.saturating_sub(tail.len());
    }
}
