//! Finds messages that go round through several bridges.
//!
//! No Local stops only what would go straight back. A message that returns by another way looks like
//! one that a client has repeated, unless it carries a mark. Subscribers would see a mark on every
//! message, so only one that keeps coming gets it. Once a marked one has returned, all do.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::Property;

use crate::fingerprint::Fingerprints;
use crate::reader::Message;

/// The name of the user property. Its value is the message's fingerprint, whose key is this
/// bridge's alone. So an answer that copies the properties of a request is not taken for that.
pub const MARK: &str = "bulkhead-bridge";

const WATCHED_MESSAGES: usize = 256;
const WATCHED_PAYLOAD_BYTES: usize = 64;
/// A message is marked when it has come so often within that time.
const SUSPICIOUS_COUNT: u32 = 16;
const WATCH_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Passage {
    Unmarked,
    /// With that value for [`MARK`].
    Marked(String),
    /// It has been here before.
    Looped,
}

#[derive(Clone, Copy, Default)]
struct Watched {
    fingerprint: u64,
    count: u32,
    until: Instant,
}

pub struct Loops {
    fingerprints: Fingerprints,
    watched: Vec<Watched>,
    is_found: bool,
}

impl Loops {
    pub fn new(fingerprints: Fingerprints) -> Self {
        let watched = alloc::vec![Watched::default(); WATCHED_MESSAGES];
        Self { fingerprints, watched, is_found: false }
    }

    /// For an outgoing message, with its local topic.
    #[inline]
    pub fn check(&mut self, message: &Message<'_>, now: Instant) -> Passage {
        if !message.publish.properties.is_empty() && self.has_own_mark(message) {
            self.is_found = true;
            return Passage::Looped;
        }
        if self.is_found || self.is_suspicious(message, now) {
            return Passage::Marked(self.mark_of(message));
        }
        Passage::Unmarked
    }

    fn mark_of(&self, message: &Message<'_>) -> String {
        format!("{:016x}", self.fingerprints.of(message))
    }

    fn has_own_mark(&self, message: &Message<'_>) -> bool {
        let mut own = None;
        message.publish.properties.iter().any(|property| {
            matches!(property, Property::User((MARK, value))
                if value == own.get_or_insert_with(|| self.mark_of(message)))
        })
    }

    /// A place stays with its message for a while, or other traffic would keep a loop from showing.
    #[inline]
    fn is_suspicious(&mut self, message: &Message<'_>, now: Instant) -> bool {
        let fingerprint = self.fingerprints.of_start(message, WATCHED_PAYLOAD_BYTES);
        let watched = &mut self.watched[fingerprint as usize % WATCHED_MESSAGES];
        if now >= watched.until {
            *watched = Watched { fingerprint, count: 0, until: now + WATCH_TIME };
        }
        if watched.fingerprint != fingerprint {
            return false;
        }
        watched.count = watched.count.saturating_add(1);
        watched.count == SUSPICIOUS_COUNT
    }
}
