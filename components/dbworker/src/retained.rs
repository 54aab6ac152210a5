//! Retained messages, in the order of their topics.

use alloc::collections::BTreeSet;
use core::borrow::Borrow;
use core::cmp::Ordering;
use core::ops::Bound::{Excluded, Included, Unbounded};

use bulkhead_ipc::messages::store::Message;
use bulkhead_routing::Shared;

/// A valid message, which is compared by its topic alone.
pub struct Record {
    pub tail: Shared,
    topic_end: usize,
}

impl Record {
    pub fn topic(&self) -> &[u8] {
        &self.tail[Message::HEAD_BYTES..self.topic_end]
    }

    pub fn matching(&self, filter: &str) -> Option<Message<'_>> {
        Message::parse(&self.tail).filter(|message| bulkhead_topic::matches(filter, message.topic))
    }
}

impl Borrow<[u8]> for Record {
    fn borrow(&self) -> &[u8] {
        self.topic()
    }
}

impl Ord for Record {
    fn cmp(&self, other: &Self) -> Ordering {
        self.topic().cmp(other.topic())
    }
}

impl PartialOrd for Record {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.topic() == other.topic()
    }
}

impl Eq for Record {}

#[derive(Default)]
pub struct Retained(BTreeSet<Record>);

impl Retained {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How much more the set would hold after [`Self::set`].
    pub fn growth_bytes(&self, message: &Message<'_>) -> usize {
        let before = self.0.get(message.topic.as_bytes()).map_or(0, |record| record.tail.len());
        if message.payload.is_empty() { 0 } else { message.tail_bytes().saturating_sub(before) }
    }

    /// An empty payload removes the topic's message (MQTT 3.1.1, 3.3.1.3).
    pub fn set(&mut self, message: &Message<'_>, tail: &Shared) {
        if message.payload.is_empty() {
            self.0.remove(message.topic.as_bytes());
        } else {
            let topic_end = Message::HEAD_BYTES + message.topic.len();
            self.0.replace(Record { tail: tail.clone(), topic_end });
        }
    }

    /// The records beyond `after` that agree with `filter` up to its first wildcard.
    pub fn candidates<'a>(
        &'a self,
        filter: &'a str,
        after: &[u8],
    ) -> impl Iterator<Item = &'a Record> + use<'a> {
        let wildcard = filter.find(['+', '#']);
        let literal = &filter.as_bytes()[..wildcard.unwrap_or(filter.len())];
        // The parent of a `#` matches too, and other topics may sort between it and its children.
        let whole = match wildcard {
            None => Some(literal),
            Some(_) => literal.strip_suffix(b"/"),
        };
        let whole = whole.filter(|&whole| whole > after).and_then(|whole| self.0.get(whole));
        let start = if after < literal { Included(literal) } else { Excluded(after) };
        let below = self.0.range::<[u8], _>((start, Unbounded));
        let is_below =
            move |record: &&Record| wildcard.is_some() && record.topic().starts_with(literal);
        whole.into_iter().chain(below.take_while(is_below))
    }
}
