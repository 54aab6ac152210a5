//! Recognises a message that is seen again, by a keyed hash.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::reader::{Message, PAYLOAD_START_BYTES};

#[derive(Clone, Copy)]
pub struct Fingerprints {
    key: [u8; 16],
}

impl Fingerprints {
    pub fn new(key: [u8; 16]) -> Self {
        Self { key }
    }

    /// Of its topic, its length, and as much of its payload as is always at hand.
    pub fn of(&self, message: &Message<'_>) -> u64 {
        self.of_start(message, PAYLOAD_START_BYTES)
    }

    pub fn of_topic(&self, topic: &str) -> u64 {
        SipHasher13::new_with_key(&self.key).hash(topic.as_bytes())
    }

    #[inline]
    pub fn of_start(&self, message: &Message<'_>, payload_bytes: usize) -> u64 {
        let (topic, payload) = (message.publish.topic, message.publish.payload);
        let mut hasher = SipHasher13::new_with_key(&self.key);
        hasher.write_u64((topic.len() as u64) << 32 | message.payload_bytes as u64);
        hasher.write(topic.as_bytes());
        hasher.write(&payload[..payload.len().min(payload_bytes)]);
        hasher.finish()
    }
}
