//! The types of the values that the tables hold.

use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Error, Value};

/// SQLite compares signed numbers, so no range may reach beyond this.
pub const MAX_INTEGER: u64 = i64::MAX as u64;

/// The id of a session's row. Shards know it by a `SessionId`, which a loss of data voids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionRow(pub u64);

/// It is the position at which the message was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(pub u64);

/// It is a position too, so no session has the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId(pub u64);

/// The hash of an identity, or of an anonymous client's address, to which space is charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner(pub u64);

/// Of a backlog, as a role's `max_queued_messages` and `max_queued_bytes` count it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub messages: u64,
    /// Of topics, properties and payloads.
    pub bytes: u64,
}

impl Size {
    pub const UNLIMITED: Self = Self { messages: u64::MAX, bytes: u64::MAX };

    pub fn of_one(bytes: u64) -> Self {
        Self { messages: 1, bytes }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }

    pub fn minus(self, other: Self) -> Self {
        let messages = self.messages.saturating_sub(other.messages);
        Self { messages, bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn is_within(self, limit: Self) -> bool {
        self.messages <= limit.messages && self.bytes <= limit.bytes
    }
}

/// The last Unix millisecond of something's life. Tables and messages have zero for "never".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry(pub u64);

impl Expiry {
    pub const NEVER: Self = Self(0);

    pub fn has_passed(self, now_ms: u64) -> bool {
        self != Self::NEVER && self.0 < now_ms
    }
}

pub fn position(column: u64) -> Result<Position, Error> {
    Position::new(column).ok_or(Error::Corrupt)
}

impl From<SessionRow> for Value<'_> {
    fn from(session: SessionRow) -> Self {
        Self::Integer(session.0)
    }
}

impl From<MessageId> for Value<'_> {
    fn from(message: MessageId) -> Self {
        Self::Integer(message.0)
    }
}

impl From<Expiry> for Value<'_> {
    fn from(expiry: Expiry) -> Self {
        Self::Integer(expiry.0)
    }
}

impl From<LogId> for Value<'_> {
    fn from(log: LogId) -> Self {
        Self::Integer(log.0)
    }
}

impl From<Owner> for Value<'_> {
    fn from(owner: Owner) -> Self {
        Self::Integer(owner.0)
    }
}
