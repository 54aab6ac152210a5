//! What a shard knows of a connection beyond its login.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientDetails {
    /// `None` if the shard is not counting for this connection.
    pub traffic: Option<Traffic>,
    /// Those of a clean session, as far as the shard remembers their text.
    pub filters: Vec<String>,
    /// Messages that the shard holds, and has yet to send.
    pub unsent_messages: u64,
    pub unsent_bytes: u64,
    /// Messages that it has sent, and that the client has yet to acknowledge.
    pub in_flight: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Since the counting began, which was `total_ms` ago.
    pub total: Counts,
    pub total_ms: u64,
    /// Of the last few seconds.
    pub recent: Counts,
    pub recent_ms: u64,
}

/// As the appliance sees them. A message is a PUBLISH, and the bytes are those of all packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub messages_received: u64,
    pub bytes_received: u64,
    pub messages_sent: u64,
    pub bytes_sent: u64,
}

impl Counts {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            messages_received: self.messages_received - earlier.messages_received,
            bytes_received: self.bytes_received - earlier.bytes_received,
            messages_sent: self.messages_sent - earlier.messages_sent,
            bytes_sent: self.bytes_sent - earlier.bytes_sent,
        }
    }
}
