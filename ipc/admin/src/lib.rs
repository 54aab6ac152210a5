//! Admin requests, which `config` passes to single components for an operator, and their responses.
//!
//! `config` checks who may send each [`AdminRequest`], and passes each [`AdminResponse`] back
//! unread. The tool and the appliance may be of different releases, so enums only grow at their
//! ends.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod clients;
mod import;
mod link_status;
mod links;
mod messages;
mod rejections;
mod sessions;
mod set_aside;
mod units;
mod usage;
mod watch;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub use clients::{ClientDetails, Counts, Traffic};
pub use import::{
    ImportPiece, ImportStep, ImportTotals, ImportedDelivery, ImportedExpiry, ImportedOwner,
    MAX_POSSIBLE_OWNERS, MAX_RECIPIENTS,
};
pub use link_status::{Backlog, Condition, LinkStatus, PastError};
pub use links::{LinkError, LinkQueue, LinkReport, LinkState, MAX_LINK_ERROR_BYTES};
pub use messages::{
    MAX_PEEKED_MESSAGES, MAX_SHOWN_PAYLOAD_BYTES, RetainedMessage, ShownMessage, TopicCursor,
};
pub use rejections::{NO_ADDRESS, Rejection, RejectionLog};
pub use sessions::{MAX_DELETED_SESSIONS, Rank, Selection, SessionQuery, StoredSession, Totals};
pub use set_aside::{NumberRange, SetAsideMessage};
pub use units::{Bytes, Seconds};
pub use usage::{Holder, MAX_HOLDERS, MAX_WARNINGS, Resource, Usage};
pub use watch::{Event, EventKind, Events, Watch};

/// Of an encoded response.
pub const MAX_RESPONSE_BYTES: usize = 192 * 1024;
/// A page of clients or sessions ends at this many, or when their names reach [`PAGE_BYTES`].
pub const PAGE_ROWS: usize = 500;
pub const PAGE_BYTES: usize = 20 * 1024;
/// A longer client id is listed cut short.
pub const MAX_LISTED_ID_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminRequest {
    /// A page of one shard's connections, from a slot on.
    Clients {
        core: u8,
        pattern: Pattern,
        from: u32,
    },
    /// The connection on which this was asked. `config` fills the fields in.
    Caller {
        core: u8,
        slot: u32,
    },
    /// A page of the stored sessions, after the one with that id.
    Sessions {
        pattern: Pattern,
        after: u64,
    },
    /// Which of these sessions have a connection.
    Held(Vec<SessionName>),
    Why(Pattern),
    /// Closes the connections that match. The two numbers start at zero, and tell how far it is.
    Kick {
        pattern: Pattern,
        from: u32,
        closed: u64,
    },
    /// Removes an identity's sessions, wills and retained messages. `done` starts at its default.
    Purge {
        login: u8,
        identity: String,
        done: Purged,
    },
    /// Takes a copy of the database. With `has_begun` false, it is one of this moment.
    Snapshot {
        has_begun: bool,
    },
    /// The pages from `first` of the copy that has so many commits.
    SnapshotPages {
        commits: u64,
        first: u32,
    },
    /// A stretch of the telemetry log, from a cursor that starts as zeros.
    Log {
        cursor: [u64; 4],
    },
    /// Asks where a new system would go, and for the number that its pieces are sealed with.
    BeginUpgrade,
    /// A sealed [`UpgradeStep`].
    Upgrade(Vec<u8>),
    /// Keeps the system with that trial number, which must be the one that runs.
    Confirm([u8; 16]),
    /// From `config` alone: values for `$SYS/broker/...`, after the rest of their topics.
    Announce(Vec<(String, String)>),
    /// From `config` alone: the machine is about to stop.
    Close {
        from: u32,
    },
    /// A page of one shard's clients, from a slot on, with all that decides whether they stay in.
    Logins {
        core: u8,
        from: u32,
    },
    /// Which of these users `login` knows with another password, or not at all. Each is a mark and
    /// a hash of the password's salted hash, so the answer helps nobody to guess.
    ChangedPasswords(Vec<[Mark; 2]>),
    /// As [`Self::Clients`], with what each is doing.
    DetailedClients {
        core: u8,
        pattern: Pattern,
        from: u32,
    },
    /// All that one shard remembers for [`Self::Why`].
    AllRejections {
        core: u8,
    },
    /// As [`Self::Why`], for what the store has refused or ended. It may not be there to answer.
    StoreRejections(Pattern),
    /// Begins or prolongs a watch, and takes what it has seen.
    Watch(Watch),
    Usage,
    /// Sentences that name whoever is at or near a limit.
    Warnings,
    /// A page of the stored sessions and groups, in the order of their ids, after that id.
    StoredSessions {
        query: SessionQuery,
        after: u64,
    },
    /// Those of these sessions that are stored. `next` in the answer counts the names it covers.
    NamedSessions(Vec<SessionName>),
    /// No id is used twice, so a repeat deletes nothing more. `done` starts at its default.
    DeleteSessions {
        ids: Vec<u64>,
        /// A session whose client has been here within this time is spared.
        away_for_s: Option<u64>,
        done: Totals,
    },
    /// The first messages that a session has yet to acknowledge.
    Peek {
        session: u64,
        messages: u16,
        payload_bytes: u16,
    },
    /// A page of the retained messages that match a filter.
    Retained {
        filter: String,
        from: TopicCursor,
    },
    /// Deletes such a page.
    DeleteRetained {
        filter: String,
        from: TopicCursor,
        /// From [`AdminResponse::Retained`]. Later messages are spared, so that a repeat acts once.
        latest: u64,
    },
    /// A page of the messages that the link with that name has set aside.
    SetAside {
        link: String,
        range: NumberRange,
        payload_bytes: u16,
    },
    /// Moves such messages to the end of the link's queue, with new ids. `done` starts at zero.
    SendAgain {
        link: String,
        range: NumberRange,
        done: u64,
    },
    DeleteSetAside {
        link: String,
        range: NumberRange,
        done: u64,
    },
    /// Takes over the sessions and messages of another broker.
    Import(ImportPiece),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminResponse {
    Done,
    /// With the cause, in words.
    Failed(String),
    Clients {
        clients: Vec<Client>,
        next: Option<u32>,
    },
    Sessions {
        sessions: Vec<Session>,
        next: Option<u64>,
    },
    /// Indices into what was asked.
    Held(Vec<u32>),
    Rejections(Vec<Rejection>),
    Kicked(u64),
    Purged(Purged),
    /// The telemetry log had been given all below `next_offset`.
    Snapshot {
        commits: u64,
        pages: u32,
        next_offset: u64,
    },
    Pages(Vec<u8>),
    Log {
        pieces: Vec<LogPiece>,
        cursor: [u64; 4],
        is_at_end: bool,
        has_damage: bool,
    },
    /// In bytes on the disk.
    Slot {
        offset: u64,
        bytes: u64,
        nonce: [u8; 16],
    },
    Logins {
        logins: Vec<Login>,
        chains: Vec<Chain>,
        next: Option<u32>,
    },
    /// Indices into what was asked.
    ChangedPasswords(Vec<u32>),
    DetailedClients {
        clients: Vec<(Client, ClientDetails)>,
        next: Option<u32>,
    },
    Events(Events),
    Usage(Usage),
    Warnings(Vec<String>),
    StoredSessions {
        sessions: Vec<StoredSession>,
        /// Of all that this page has selected, whatever their rank.
        selected: Totals,
        next: Option<u64>,
    },
    DeletedSessions(Totals),
    Messages(Vec<ShownMessage>),
    Retained {
        messages: Vec<RetainedMessage>,
        /// Stands for this moment in the order of all stored messages.
        latest: u64,
        next: Option<TopicCursor>,
    },
    DeletedRetained {
        messages: u64,
        bytes: u64,
        next: Option<TopicCursor>,
    },
    SetAside {
        messages: Vec<SetAsideMessage>,
        /// The number at which the next page begins.
        next: Option<u64>,
    },
    /// Of the messages that have been dealt with.
    Count(u64),
    Imported {
        /// Where the next piece of the stream must start.
        next: u64,
        totals: ImportTotals,
    },
}

/// A name or an address. A final `*` matches any ending, and the empty pattern matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern(pub String);

impl Pattern {
    pub fn matches(&self, names: &[&str], peer: Option<SocketAddr>) -> bool {
        let fits = |name: &str| match self.0.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => self.0.is_empty() || name == self.0,
        };
        names.iter().copied().any(fits) || peer.is_some_and(|peer| self.matches_address(peer))
    }

    fn matches_address(&self, peer: SocketAddr) -> bool {
        match self.0.strip_suffix('*') {
            Some(start) if start.contains(['.', ':']) => {
                alloc::format!("{}", peer.ip()).starts_with(start)
            }
            Some(_) => false,
            None => self.0.parse() == Ok(peer.ip()) || self.0.parse() == Ok(peer),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionName {
    /// The number of a kind of login.
    pub login: u8,
    pub identity: String,
    pub client_id: String,
}

impl SessionName {
    pub fn listed(login: u8, identity: &str, client_id: &str) -> Self {
        let client_id = &client_id[..client_id.floor_char_boundary(MAX_LISTED_ID_BYTES)];
        Self { login, identity: identity.into(), client_id: client_id.into() }
    }

    /// Its part of [`PAGE_BYTES`].
    pub fn bytes(&self) -> usize {
        self.identity.len() + self.client_id.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub name: SessionName,
    pub address: SocketAddr,
    /// An index into the settings' listeners.
    pub listener: u8,
    pub role: String,
    /// 4 for MQTT 3.1.1, or 5.
    pub protocol: u8,
    pub is_persistent: bool,
    pub subscriptions: u32,
    /// Its certificate's issuer, and the day since 1970 on which that certificate ends.
    pub certificate: Option<(String, u16)>,
}

/// The bytes of a `bulkhead_settings::Mark`.
pub type Mark = [u8; 10];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// A client id that the shard has assigned is left out, as no rule binds it.
    pub name: SessionName,
    pub address: SocketAddr,
    /// An index into the settings' listeners.
    pub listener: u8,
    /// The start of its certificate's mark. It means nothing for a login without one.
    pub fingerprint: [u8; 6],
    /// An index into the page's chains, if the shard remembers one for it.
    pub chain: Option<u8>,
}

/// As a `bulkhead_settings::Chain`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    pub authorities: Vec<Mark>,
    pub certificates: Vec<Mark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub name: SessionName,
    pub subscriptions: u32,
    pub queued_messages: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purged {
    pub sessions: u64,
    pub retained_messages: u64,
    /// The last session and the last topic that have been looked at.
    pub after_session: u64,
    pub after_topic: String,
}

/// The part from `at` of a message. Only its last piece has the offset and the Unix time in ms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPiece {
    pub at: u32,
    pub bytes: Vec<u8>,
    pub stamp: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpgradeStep {
    /// Whole blocks of a slot's content.
    Piece { at: u32, bytes: Vec<u8> },
    /// The slot's header. The next boot tries that system, once.
    Finish { header: Vec<u8>, trial: [u8; 16] },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_name_an_address_or_the_start_of_one() {
        let peer = "192.0.2.9:50312".parse().ok();
        let matches = |text: &str| Pattern(text.into()).matches(&["pump-1", "id"], peer);
        for text in ["", "*", "pump-1", "pump*", "id", "192.0.2.9", "192.0.2.9:50312", "192.0.*"] {
            assert!(matches(text), "{text}");
        }
        for text in ["pump", "*1", "192.0.2.90", "192.0.2.9:1", "192.1.*", "1*"] {
            assert!(!matches(text), "{text}");
        }
    }
}
