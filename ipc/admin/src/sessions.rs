//! Stored sessions and shared groups, by the size of their queues.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Pattern, SessionName};

/// By one request.
pub const MAX_DELETED_SESSIONS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSession {
    pub id: u64,
    pub is_group: bool,
    /// A group has its role for an identity, and its `$share/` filter for a client id.
    pub name: SessionName,
    pub subscriptions: u32,
    /// The first of them.
    pub filters: Vec<String>,
    pub queued_messages: u64,
    pub queued_bytes: u64,
    /// `None` while its client, or a member, is connected.
    pub away_s: Option<u64>,
}

impl StoredSession {
    pub fn rank(&self) -> Rank {
        Rank::new(self.queued_bytes, self.id)
    }

    pub fn totals(&self) -> Totals {
        Totals { sessions: 1, messages: self.queued_messages, bytes: self.queued_bytes }
    }
}

/// Orders sessions by the bytes in their queues. Of two equal ones, the older is the larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub bytes: u64,
    pub id: Reverse<u64>,
}

impl Rank {
    pub fn new(bytes: u64, id: u64) -> Self {
        Self { bytes, id: Reverse(id) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// By an identity or a client id that fits any of these.
    Matching(Vec<Pattern>),
    ClientId(String),
    Id(u64),
    AwayFor {
        seconds: u64,
    },
}

impl Selection {
    /// The names are whole, and `away_s` is as in [`StoredSession`].
    pub fn has(&self, id: u64, identity: &str, client_id: &str, away_s: Option<u64>) -> bool {
        match self {
            Self::Matching(all) => all.iter().any(|it| it.matches(&[identity, client_id], None)),
            Self::ClientId(wanted) => wanted == client_id,
            Self::Id(wanted) => *wanted == id,
            Self::AwayFor { seconds } => away_s.is_some_and(|away| away >= *seconds),
        }
    }
}

/// The store keeps no order by size. So the command reads every page and keeps the largest, and
/// the bounds spare it the rows that it would drop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionQuery {
    pub selection: Selection,
    pub above: Option<Rank>,
    pub below: Option<Rank>,
}

impl SessionQuery {
    pub fn wants(&self, rank: Rank) -> bool {
        self.above.is_none_or(|floor| rank > floor) && self.below.is_none_or(|top| rank < top)
    }
}

impl From<Selection> for SessionQuery {
    fn from(selection: Selection) -> Self {
        Self { selection, above: None, below: None }
    }
}

/// Of some sessions, and of their queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub sessions: u64,
    pub messages: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn add(&mut self, other: Self) {
        self.sessions = self.sessions.saturating_add(other.sessions);
        self.messages = self.messages.saturating_add(other.messages);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
