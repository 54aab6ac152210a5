//! What another broker has stored, as the steps by which the store takes it over.
//!
//! An import is one stream of bytes: each step is its length in four bytes, little-endian, and then
//! itself as postcard. The store commits its place in the stream with what the steps have done, so
//! each acts once, however often the stream is sent.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// Of a session whose owner the other broker has not recorded beyond doubt.
pub const MAX_POSSIBLE_OWNERS: usize = 4;
/// Of one step. A message for more sessions takes several, and is stored once for each.
pub const MAX_RECIPIENTS: usize = 128;

/// A part of the stream. One that is not at the store's place does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportPiece {
    /// These two are of the whole stream.
    pub digest: [u8; 32],
    pub length: u64,
    pub at: u64,
    pub bytes: Vec<u8>,
}

/// A `client` is a number that the stream gives to a session. A `message` is encoded as
/// `bulkhead_protocol_mqtt::message` says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportStep<'a> {
    /// Makes a session for each owner. The first of them to come keeps its own, and ends the others.
    Session {
        client: u32,
        client_id: &'a str,
        #[serde(borrow)]
        owners: Vec<ImportedOwner<'a>>,
        expiry: ImportedExpiry,
        replaces: bool,
    },
    Queued {
        message: &'a [u8],
        recipients: Vec<ImportedDelivery>,
    },
    /// `options` are those of `bulkhead_protocol_mqtt::store`.
    Subscription {
        client: u32,
        filter: &'a str,
        options: u32,
    },
    Retained {
        message: &'a [u8],
        owner: ImportedOwner<'a>,
        replaces: bool,
    },
    /// A message of QoS 2 that its publisher has not released, and no subscriber has been given.
    Unreleased {
        client: u32,
        packet_id: u16,
        message: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedOwner<'a> {
    /// The number of a kind of login.
    pub login: u8,
    pub identity: &'a str,
    /// Of its listener.
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportedExpiry {
    Never,
    AtUnixSecond(u64),
    /// Its client was still connected.
    AfterSeconds(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedDelivery {
    pub client: u32,
    pub qos: u8,
    pub retain: bool,
    /// Zero without one.
    pub subscription_id: u32,
    /// Zero unless the client may have been sent the message.
    pub packet_id: u16,
    /// The client has answered with PUBREC.
    pub is_received: bool,
}

/// Of the whole stream so far. A session counts once, however many owners it may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportTotals {
    pub sessions: u64,
    pub subscriptions: u64,
    pub queued_messages: u64,
    pub retained_messages: u64,
    pub expired_sessions: u64,
    pub expired_messages: u64,
    /// These were left out, since the store has one of that name.
    pub present_sessions: u64,
    pub present_retained_messages: u64,
    /// Their clients came while the import stood still, and get nothing of its rest.
    pub incomplete_sessions: u64,
}
