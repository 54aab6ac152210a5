//! The headers that JetStream reads in a publish, and its answer.

use alloc::string::String;

use serde::Deserialize;

use crate::server::Message;

/// A stream stores no second message with the same within its `duplicate_window`.
pub const MESSAGE_ID: &str = "Nats-Msg-Id";
/// The stream refuses the message unless its last one has this id.
pub const EXPECTED_LAST_ID: &str = "Nats-Expected-Last-Msg-Id";
/// A stream with another name refuses the message.
pub const EXPECTED_STREAM: &str = "Nats-Expected-Stream";

/// The most that a stream takes of headers.
pub const MAX_HEADER_BYTES: usize = u16::MAX as usize;

/// Values of [`ApiError::code`].
pub mod code {
    pub const MESSAGE_TOO_LARGE: u32 = 10054;
    pub const WRONG_STREAM: u32 = 10060;
    pub const WRONG_LAST_ID: u32 = 10070;
    pub const STORE_FAILED: u32 = 10077;
    pub const HEADERS_TOO_LARGE: u32 = 10097;
    pub const ID_IN_PROCESS: u32 = 10158;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Stored {
        sequence: u64,
        is_duplicate: bool,
    },
    /// A replicated stream has noted the id, but has not stored the message. It may be about to. Or
    /// it has refused it since, and then it takes that id again only after its window.
    InProcess,
    Refused(ApiError),
    /// No stream has that subject, or the one that does has no leader.
    NoResponders,
    /// It comes from another subscriber than a stream.
    Foreign,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ApiError {
    #[serde(rename = "err_code")]
    pub code: u32,
    pub description: String,
}

#[derive(Deserialize)]
struct PubAck {
    error: Option<ApiError>,
    stream: Option<serde::de::IgnoredAny>,
    seq: Option<u64>,
    #[serde(default)]
    duplicate: bool,
}

impl Answer {
    pub fn of(reply: &Message<'_>) -> Self {
        if reply.status() == Some(503) {
            return Self::NoResponders;
        }
        match serde_json::from_slice(reply.payload) {
            Ok(PubAck { error: Some(error), .. }) if error.code == code::ID_IN_PROCESS => {
                Self::InProcess
            }
            Ok(PubAck { error: Some(error), .. }) => Self::Refused(error),
            // Servers before 2.11 say it this way, which looks like success.
            Ok(PubAck { stream: Some(_), seq: Some(0), duplicate: true, .. }) => Self::InProcess,
            Ok(PubAck { stream: Some(_), seq: Some(sequence @ 1..), duplicate, .. }) => {
                Self::Stored { sequence, is_duplicate: duplicate }
            }
            Ok(_) | Err(_) => Self::Foreign,
        }
    }
}

impl ApiError {
    /// Whether the stream would refuse this message even if it were empty of others.
    pub fn is_too_large(&self) -> bool {
        match self.code {
            code::MESSAGE_TOO_LARGE | code::HEADERS_TOO_LARGE => true,
            // The server has spelled it both ways.
            code::STORE_FAILED => {
                matches!(&*self.description, "message to large" | "message too large")
            }
            _ => false,
        }
    }
}
