//! An application message as it travels between components, and lies in the telemetry log.

use core::ops::Deref;

use bulkhead_ipc::TRUNCATED_BYTES;

// A message that was truncated for lack of memory still has its topic.
const _: () = assert!(Message::MAX_HEAD_BYTES + u16::MAX as usize <= TRUNCATED_BYTES);

const RETAIN: u8 = 1;
/// The head goes on with the expiry and the length of the properties.
const EXTENDED: u8 = 2;
const SHORT_HEAD_BYTES: usize = 4;

/// As a tail, it is its [`Self::parts`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 65,535 bytes.
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: u8,
    pub retain: bool,
    /// The last Unix millisecond of its life, or zero if it has no end. A will counts from one.
    pub expires_ms: u64,
    /// Those of MQTT 5 that subscribers get, in their wire form.
    pub properties: &'a [u8],
}

pub struct Head {
    bytes: [u8; Message::MAX_HEAD_BYTES],
    length: usize,
}

impl Deref for Head {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl<'a> Message<'a> {
    pub const MAX_HEAD_BYTES: usize = 16;

    #[inline]
    pub fn head(&self) -> Head {
        self.head_for(self.topic.len(), self.properties.len())
    }

    /// For one whose topic and properties are not at hand.
    #[inline]
    pub fn head_for(&self, topic_bytes: usize, properties_bytes: usize) -> Head {
        let is_extended = self.expires_ms != 0 || properties_bytes != 0;
        let mut bytes = [0; Message::MAX_HEAD_BYTES];
        bytes[0] = self.qos;
        bytes[1] = (u8::from(self.retain) * RETAIN) | (u8::from(is_extended) * EXTENDED);
        bytes[2..4].copy_from_slice(&(topic_bytes as u16).to_le_bytes());
        bytes[4..12].copy_from_slice(&self.expires_ms.to_le_bytes());
        bytes[12..].copy_from_slice(&(properties_bytes as u32).to_le_bytes());
        Head { bytes, length: if is_extended { bytes.len() } else { SHORT_HEAD_BYTES } }
    }

    pub fn parts<'b>(&'b self, head: &'b Head) -> [&'b [u8]; 4] {
        [head, self.topic.as_bytes(), self.properties, self.payload]
    }

    pub fn to_vec(&self) -> alloc::vec::Vec<u8> {
        self.parts(&self.head()).concat()
    }

    /// Of its topic, properties and payload.
    pub fn content_bytes(&self) -> usize {
        self.topic.len() + self.properties.len() + self.payload.len()
    }

    pub fn has_expired(&self, unix_ms: u64) -> bool {
        (1..unix_ms).contains(&self.expires_ms)
    }

    /// A will, as it is published at that time.
    pub fn dated(self, unix_ms: u64) -> Self {
        let life_ms = self.expires_ms.checked_sub(1);
        Self { expires_ms: life_ms.map_or(0, |life| unix_ms.saturating_add(life).max(1)), ..self }
    }

    /// Checks all but the syntax of the topic and the properties.
    #[inline]
    pub fn parse(tail: &'a [u8]) -> Option<Self> {
        let (message, properties_bytes) = Self::parse_start(tail)?;
        let (properties, payload) = message.payload.split_at_checked(properties_bytes)?;
        Some(Self { properties, payload, ..message })
    }

    /// From a tail that may be cut off after the topic. Gives all that follows the topic as the
    /// payload, and how much of that would be properties.
    #[inline]
    pub fn parse_start(tail: &'a [u8]) -> Option<(Self, usize)> {
        let (&[qos @ 0..=2, flags @ 0..=3, low, high], mut rest) = tail.split_first_chunk()? else {
            return None;
        };
        let (mut expires_ms, mut properties_bytes) = (0, 0);
        if flags & EXTENDED != 0 {
            expires_ms = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
            properties_bytes = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize;
        }
        let (topic, payload) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        let (topic, retain) = (str::from_utf8(topic).ok()?, flags & RETAIN != 0);
        Some((Self { topic, payload, qos, retain, expires_ms, properties: &[] }, properties_bytes))
    }
}
