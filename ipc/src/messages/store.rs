//! Between each broker shard and the store, on the `store` channels. Tails may have any length:
//! they travel through `bulkhead_routing::Conduit`.
//!
//! **What is stored.** Persistent sessions with their subscriptions and queues, and retained
//! messages. Nothing stored names a core or a connection, so it serves any number of cores.
//!
//! **Requests.** All that a shard sends after [`ToStore::Hello`] is a request, and is numbered by
//! counting. The store answers in order, with any items and then one [`FromStore::Done`], and only
//! once the request is as durable as the store can make it.
//!
//! **Records.** A publish is one record, whose id is its shard's incarnation and its request
//! number. The store itself finds the queues that it belongs in, so either all of it happens or
//! none, and the payload is kept once.
//!
//! **Restarts.** When the store restarts, a shard says `Hello` again and repeats what was
//! unanswered. A record that was already applied gets the same outcome and has no second effect.

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::protocol;

/// A shard makes its publishers wait while this many records are unanswered. A store remembers as
/// many refusals, and refuses a repeat that is older than those, which is always safe.
pub const MAX_UNANSWERED_PUBLISHES: usize = 1024;

/// A page ends at this many messages, or with the message that takes it to this many bytes.
pub const PAGE_MESSAGES: usize = 256;
pub const PAGE_BYTES: usize = 64 * 1024;

/// Of one session, persistent or not.
pub const MAX_SUBSCRIPTIONS: u32 = 65_535;

/// The QoS 1 messages that one session may leave unacknowledged: half of all packet ids.
pub const MAX_IN_FLIGHT: usize = 32_768;

/// A place in the one order of all that is stored. It only grows, and the first is above zero.
pub type Position = u64;

/// Never zero, and never given to a second session.
pub type SessionId = u64;

/// The gauges in the store's report from which a status tells how storage stands.
pub mod health {
    pub const ON_DISK: &str = "on_disk";
    pub const FULL: &str = "full";
    pub const FAILING: &str = "disk_failing";
    pub const DAMAGED: &str = "damaged";
}

/// The shape of a topic filter and a keyed hash of it. See `bulkhead_routing::Interests`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Interest(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Outcome {
    Done,
    /// The session was there already.
    Resumed,
    /// The page is not the last.
    More,
    /// There was no room, in the store or in a queue that refuses, or the disk is failing.
    Full,
    /// There is no such session.
    Gone,
}

protocol! {
    pub enum ToStore {
        /// `key` is a proposal for the shards' common hash key, unless they use it already.
        1 => Hello { incarnation: u64, next_request: u64, key: [u8; 16], key_in_use: bool },
        /// Finds or makes the session whose key is the tail, and sets its limits. The answer is
        /// its subscriptions, and its id as the value.
        2 => Open { max_messages: u32, max_bytes: u64, refuse_when_full: bool },
        /// Removes the session whose key is the tail, if there is one.
        3 => Discard,
        /// The tail is a filter. Above QoS 0, the retained messages above QoS 0 join the queue.
        4 => Subscribe { session: SessionId, qos: u8 },
        5 => Unsubscribe { session: SessionId },
        /// The tail is a [`Message`]. The value is a position at or after the record's.
        6 => Publish,
        /// A page of a queue, whose messages get their packet ids the first time that they are
        /// fetched. The value is the latest position in the store.
        7 => Fetch { session: SessionId, after: Position, through: Position, max_messages: u16 },
        8 => Acknowledge { session: SessionId, position: Position },
        /// A page of retained messages. The tail is a filter, and then the tail of the `Done` that
        /// ended the page before, if any.
        9 => Scan { filter_bytes: u16 },
        10 => Ping,
    }
}

protocol! {
    pub enum FromStore {
        /// The answer to `Hello`.
        1 => Welcome { key: [u8; 16] },
        /// A session queues the messages of a filter. This precedes the answer to its `Subscribe`.
        2 => Interested { interest: Interest },
        3 => Uninterested { interest: Interest },
        /// Every interest has been told since `Welcome`.
        4 => Announced,
        /// An item of `Open`. The tail is a filter.
        5 => Subscription { qos: u8 },
        /// An item of `Fetch`. The tail is a [`Message`].
        6 => Queued { position: Position, packet_id: u16, duplicate: bool, retained: bool },
        /// An item of `Scan`. The tail is a [`Message`].
        7 => Retained,
        /// `crowded` says that the store is more than half full.
        8 => Done { request: u64, outcome: Outcome, value: u64, crowded: bool },
    }
}

/// An application message as a tail: [`Self::head`], the topic and the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 65,535 bytes.
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: u8,
    pub retain: bool,
}

impl<'a> Message<'a> {
    pub const HEAD_BYTES: usize = 4;

    pub fn head(&self) -> [u8; Message::HEAD_BYTES] {
        let [low, high] = (self.topic.len() as u16).to_le_bytes();
        [self.qos, self.retain.into(), low, high]
    }

    pub fn tail_bytes(&self) -> usize {
        Self::HEAD_BYTES + self.topic.len() + self.payload.len()
    }

    /// Checks all but the topic's syntax.
    pub fn parse(tail: &'a [u8]) -> Option<Self> {
        let (&[qos @ 0..=2, retain @ 0..=1, low, high], rest) = tail.split_first_chunk()? else {
            return None;
        };
        let (topic, payload) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some(Self { topic: str::from_utf8(topic).ok()?, payload, qos, retain: retain == 1 })
    }
}
