//! What comes of a request: its answer with any items, or the reason why it was not carried out.

use alloc::vec::Vec;

use bulkhead_ipc::{OutOfMemory, Shared};
use bulkhead_protocol_mqtt::store::{Answer, Item, PAGE_BYTES, PAGE_MESSAGES};
use bulkhead_sqlite as sqlite;

const ITEM_OVERHEAD_BYTES: usize = 96;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// There is no room, or the disk takes no writes. The transaction can go on.
    Full,
    NoSession,
    /// The transaction must be rolled back.
    Sql(sqlite::Error),
}

impl From<sqlite::Error> for Failure {
    fn from(error: sqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<OutOfMemory> for Failure {
    /// The real heap must not decide what a record does, so the record is undone.
    fn from(_: OutOfMemory) -> Self {
        Self::Sql(sqlite::Error::NoMemory)
    }
}

pub struct Reply {
    pub items: Vec<(Item, Shared)>,
    pub answer: Answer,
    pub tail: Option<Shared>,
}

impl Reply {
    /// The memory that it takes until it is sent.
    pub fn bytes(&self) -> usize {
        self.items.iter().map(|(_, tail)| ITEM_OVERHEAD_BYTES + tail.len()).sum()
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self { items: Vec::new(), answer, tail: None }
    }
}

/// Collects messages for a reply, up to the protocol's limits.
pub struct Page {
    items: Vec<(Item, Shared)>,
    max_messages: usize,
    bytes: usize,
}

impl Page {
    pub fn new(max_messages: usize) -> Self {
        Self { items: Vec::new(), max_messages: max_messages.min(PAGE_MESSAGES), bytes: 0 }
    }

    pub fn max_messages(&self) -> usize {
        self.max_messages
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= self.max_messages || self.bytes >= PAGE_BYTES
    }

    pub fn add(&mut self, item: Item, tail: Shared) {
        self.bytes += tail.len();
        self.items.push((item, tail));
    }

    pub fn finish(self, answer: Answer, tail: Option<Shared>) -> Reply {
        Reply { items: self.items, answer, tail }
    }
}
