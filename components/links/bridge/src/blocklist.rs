//! Kinds of messages that are not sent for a while, because the peer closes the connection on them.
//!
//! It takes several connections to find one such message, and none of QoS 0 is ever found. So a
//! device that kept publishing them would hold up all the others.

use alloc::collections::BTreeMap;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{Property, Publish, Version};

use crate::fingerprint::Fingerprints;
use crate::reader::Message;

/// After this the peer is tried again, as its rules may have changed.
const BLOCKED_TIME: Duration = Duration::from_secs(600);
const MAX_TOPICS: usize = 256;
/// A topic is blocked once so many of its messages were given up, with others taken in between.
const TOPIC_STRIKES: u8 = 3;
/// Control characters are blocked once so many connections in a row have ended on them,
const CONTROL_STRIKES: u8 = 2;
/// each within this time of the first.
const CONTROL_REACTION_TIME: Duration = Duration::from_secs(30);

struct Topic {
    strikes: u8,
    /// The size may be the reason, so a smaller payload is still tried.
    least_payload_bytes: usize,
    /// A peer that is full closes on any message, and that says nothing about a topic.
    taken_at_last_strike: u64,
    until: Instant,
}

/// What the peer proves by taking a message.
#[derive(Clone, Copy)]
pub struct Trial {
    topic: Option<u64>,
    has_controls: bool,
}

pub struct Blocklist {
    fingerprints: Fingerprints,
    topics: BTreeMap<u64, Topic>,
    taken: u64,
    /// When this connection first carried a control character that is unconfirmed.
    controls_sent_at: Option<Instant>,
    control_strikes: u8,
    controls_blocked_until: Instant,
}

impl Blocklist {
    pub fn new(fingerprints: Fingerprints) -> Self {
        Self {
            fingerprints,
            topics: BTreeMap::new(),
            taken: 0,
            controls_sent_at: None,
            control_strikes: 0,
            controls_blocked_until: Instant::ZERO,
        }
    }

    /// For a message that is about to be sent. An error says why it must not be.
    #[inline]
    pub fn admit(
        &mut self,
        message: &Message<'_>,
        version: Version,
        now: Instant,
    ) -> Result<Trial, &'static str> {
        let topic = if self.topics.is_empty() { None } else { self.admit_topic(message, now)? };
        let has_controls = has_controls(&message.publish, version);
        if has_controls {
            if now < self.controls_blocked_until {
                return Err("the peer closes the connection on control characters in a topic or \
                            a property");
            }
            self.controls_sent_at.get_or_insert(now);
        }
        Ok(Trial { topic, has_controls })
    }

    /// Gives the topic's fingerprint if the peer has refused the like of this message.
    fn admit_topic(
        &mut self,
        message: &Message<'_>,
        now: Instant,
    ) -> Result<Option<u64>, &'static str> {
        let fingerprint = self.fingerprints.of_topic(message.publish.topic);
        let Some(topic) = self.topics.get(&fingerprint) else { return Ok(None) };
        if now >= topic.until || message.payload_bytes < topic.least_payload_bytes {
            return Ok(None);
        }
        if topic.strikes >= TOPIC_STRIKES {
            return Err("the peer has closed the connection on the last messages of its topic");
        }
        Ok(Some(fingerprint))
    }

    #[inline]
    pub fn on_taken(&mut self, trial: Trial) {
        self.taken += 1;
        if let Some(fingerprint) = trial.topic {
            self.topics.remove(&fingerprint);
        }
        if trial.has_controls {
            (self.controls_sent_at, self.control_strikes) = (None, 0);
        }
    }

    /// The message is given up, as it has ended several connections.
    pub fn on_fatal(&mut self, message: &Message<'_>, now: Instant) {
        self.topics.retain(|_, topic| now < topic.until);
        let fingerprint = self.fingerprints.of_topic(message.publish.topic);
        let (taken, until) = (self.taken, now + BLOCKED_TIME);
        if let Some(topic) = self.topics.get_mut(&fingerprint) {
            topic.strikes =
                topic.strikes.saturating_add((taken > topic.taken_at_last_strike).into());
            topic.least_payload_bytes = topic.least_payload_bytes.min(message.payload_bytes);
            (topic.taken_at_last_strike, topic.until) = (taken, until);
        } else if self.topics.len() < MAX_TOPICS {
            let least_payload_bytes = message.payload_bytes;
            let topic =
                Topic { strikes: 1, least_payload_bytes, taken_at_last_strike: taken, until };
            self.topics.insert(fingerprint, topic);
        }
    }

    pub fn on_connection_ended(&mut self, may_be_a_refusal: bool, now: Instant) {
        let Some(sent_at) = self.controls_sent_at.take() else { return };
        let is_strike = may_be_a_refusal && now.since(sent_at) < CONTROL_REACTION_TIME;
        self.control_strikes = if is_strike { self.control_strikes + 1 } else { 0 };
        if self.control_strikes >= CONTROL_STRIKES {
            (self.control_strikes, self.controls_blocked_until) = (0, now + BLOCKED_TIME);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.fingerprints);
    }
}

#[inline]
fn has_controls(publish: &Publish<'_>, version: Version) -> bool {
    let in_property = |property: Property<'_>| {
        if let Property::User((name, value)) = property {
            return is_disallowed(name) || is_disallowed(value);
        }
        matches!(property, Property::ContentType(text) | Property::ResponseTopic(text)
            if is_disallowed(text))
    };
    let has_properties = version == Version::V5 && !publish.properties.is_empty();
    is_disallowed(publish.topic) || (has_properties && publish.properties.iter().any(in_property))
}

/// A receiver may take these code points for a malformed packet (MQTT 5, 1.5.4), and Mosquitto does.
#[inline]
fn is_disallowed(text: &str) -> bool {
    let is_noncharacter =
        |it: char| ('\u{fdd0}'..='\u{fdef}').contains(&it) || u32::from(it) & 0xfffe == 0xfffe;
    !text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.chars().any(|it| it.is_control() || is_noncharacter(it))
}
