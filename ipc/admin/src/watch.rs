//! Live messages and packets, which the shards collect for as long as an operator asks for them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Pattern, SessionName, ShownMessage};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// Chosen at random, and the same in each request of one watch.
    pub id: [u8; 16],
    /// Only messages whose topics match.
    pub filter: Option<String>,
    /// With any of these, the packets of the clients that match, in place of everybody's messages.
    pub clients: Vec<Pattern>,
    /// How much of each payload is kept.
    pub payload_bytes: u16,
    /// What a shard may keep until the next request. The answers of all must fit into one.
    pub buffer_bytes: u32,
}

/// What one shard has seen since the last request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    pub core: u8,
    /// This request has begun the watch on this shard.
    pub is_new: bool,
    /// Since then, with those that found no room, and those in answers that were lost.
    pub total: u64,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub unix_ms: u64,
    pub kind: EventKind,
    /// A will has none, and neither has a message whose publisher has gone.
    pub client: Option<(SessionName, SocketAddr)>,
    /// Such as `SUBSCRIBE`. It is empty if the event is no packet.
    pub packet: String,
    /// In words: the packet's fields, or why the connection has ended.
    pub detail: String,
    pub message: Option<ShownMessage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// A message has been accepted, and goes to its subscribers.
    Published,
    /// A packet from the client.
    Received,
    /// A packet to the client.
    Sent,
    Closed,
}
