//! Messages as an operator is shown them.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub const MAX_SHOWN_PAYLOAD_BYTES: u16 = 16 * 1024;
pub const MAX_PEEKED_MESSAGES: u16 = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShownMessage {
    /// When it was stored, or seen by a watch.
    pub unix_ms: u64,
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    /// Of the whole payload.
    pub payload_bytes: u64,
    /// Its start.
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetainedMessage {
    pub topic: String,
    pub qos: u8,
    /// Of its topic, properties and payload.
    pub bytes: u64,
    pub age_s: u64,
    /// The number of a kind of login, and an identity or an address, if those are known.
    pub owner: Option<(u8, String)>,
}

/// A place among the retained topics. A topic may be longer than a request, so this has its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicCursor {
    pub start: String,
    /// The topics from `start` on that lie before the place.
    pub skipped: u64,
}

impl TopicCursor {
    pub const MAX_START_BYTES: usize = 8 * 1024;

    /// Moves on to just before `topic`, which is the next one.
    pub fn move_to(&mut self, topic: &str) {
        let start = &topic[..topic.floor_char_boundary(Self::MAX_START_BYTES)];
        if start > self.start.as_str() {
            // All that has been passed is less than `start`, unless it is cut to that too.
            *self = Self { start: start.into(), skipped: 0 };
        }
    }
}
