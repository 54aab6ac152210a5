//! What a bridge or an export says of itself, and what the store says of its queue.

use alloc::string::{String, ToString};
use core::fmt::Display;

use serde::{Deserialize, Serialize};

/// A longer text is cut.
pub const MAX_LINK_ERROR_BYTES: usize = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkState {
    /// Its first attempt is under way.
    #[default]
    Connecting,
    /// The other side takes messages. An export to HTTP is also up while it has nothing to send.
    Up,
    /// Its latest attempt has failed, and it keeps trying.
    Down,
}

/// The counts are of this life of the instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkReport {
    pub state: LinkState,
    /// When it came into that state.
    pub since_unix_s: u64,
    /// The index of the endpoint that it uses or tries.
    pub endpoint: u8,
    /// It stays when the link is up again.
    pub last_error: Option<LinkError>,
    pub failures: u64,
    /// Messages that the other side has taken, and that have come from it.
    pub sent_messages: u64,
    pub received_messages: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkError {
    /// In plain words. It may quote the other side, so whoever shows it escapes it.
    pub text: String,
    pub unix_s: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkQueue {
    /// The link's.
    pub name: String,
    /// What the other side has yet to take, apart from what is set aside.
    pub messages: u64,
    pub bytes: u64,
    /// When the first of them was stored.
    pub oldest_unix_s: Option<u64>,
    pub set_aside_messages: u64,
    /// It has its whole share of the store, so publishes on its topics are refused.
    pub is_full: bool,
}

impl LinkState {
    pub fn name(self) -> &'static str {
        ["connecting", "up", "down"][self as usize]
    }
}

impl LinkReport {
    pub fn note_up(&mut self, unix_s: u64) {
        self.enter(LinkState::Up, unix_s);
    }

    /// For a failure that keeps messages from flowing.
    pub fn note_down(&mut self, why: impl Display, unix_s: u64) {
        self.enter(LinkState::Down, unix_s);
        self.note_error(why, unix_s);
    }

    /// For a failure after which the link goes on, such as one message that is refused.
    pub fn note_error(&mut self, why: impl Display, unix_s: u64) {
        let mut text = why.to_string();
        text.truncate(text.floor_char_boundary(MAX_LINK_ERROR_BYTES));
        self.last_error = Some(LinkError { text, unix_s });
        self.failures += 1;
    }

    fn enter(&mut self, state: LinkState, unix_s: u64) {
        if self.state != state {
            (self.state, self.since_unix_s) = (state, unix_s);
        }
    }
}
