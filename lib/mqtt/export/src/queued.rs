//! A message of the queue, of which only the start is in memory.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_mqtt::export::MessageId;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::Position;

pub struct Queued {
    pub position: Position,
    pub id: MessageId,
    pub unix_ms: u64,
    /// The length of its whole encoding as a [`Message`].
    pub bytes: usize,
    /// The start of that, and all of a small message. [`crate::Queue::read`] gives the rest.
    pub(crate) start: Vec<u8>,
}

/// The ranges are of the message's encoding.
pub struct Layout<'a> {
    pub topic: &'a str,
    pub qos: u8,
    pub retain: bool,
    pub expires_ms: u64,
    pub topic_range: Range<usize>,
    pub properties_range: Range<usize>,
    pub payload_range: Range<usize>,
}

impl Queued {
    pub fn layout(&self) -> Layout<'_> {
        self.try_layout().expect("the queue gives out no message without its topic")
    }

    pub(crate) fn try_layout(&self) -> Option<Layout<'_>> {
        let (message, properties_bytes) = Message::parse_start(&self.start)?;
        let Message { topic, qos, retain, expires_ms, payload: after_topic, .. } = message;
        let topic_end = self.start.len() - after_topic.len();
        let properties_end = topic_end + properties_bytes;
        (properties_end <= self.bytes).then_some(Layout {
            topic,
            qos,
            retain,
            expires_ms,
            topic_range: topic_end - topic.len()..topic_end,
            properties_range: topic_end..properties_end,
            payload_range: properties_end..self.bytes,
        })
    }

    /// A part of its encoding. The topic is always in memory, and so are the properties unless the
    /// two together exceed 65,535 bytes.
    pub fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.start.get(range)
    }
}
