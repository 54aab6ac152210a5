//! What one side has yet to be sent.

use alloc::vec::Vec;

use bulkhead_mqtt::{Packet, Publish, Version};

/// No further message is added beyond this.
const MESSAGE_BYTES: usize = 16 * 1024;
/// Nor any other packet beyond this. A message that was just added leaves room below it, so the
/// two directions never wait for each other.
const REPLY_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Writer {
    version: Version,
    bytes: Vec<u8>,
    /// What is missing of the last message's payload.
    owed_bytes: usize,
    /// Packets that wait for the end of that message.
    held: Vec<u8>,
}

impl Writer {
    pub fn new(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn has_room_for_messages(&self) -> bool {
        self.bytes.len() < MESSAGE_BYTES
    }

    pub fn has_room_for_replies(&self) -> bool {
        self.bytes.len() + self.held.len() < REPLY_BYTES
    }

    pub fn is_within_message(&self) -> bool {
        self.owed_bytes > 0
    }

    #[inline]
    pub fn packet(&mut self, packet: &Packet<'_>) {
        let bytes = if self.owed_bytes > 0 { &mut self.held } else { &mut self.bytes };
        match packet.as_plain_ack() {
            Some(ack) => bytes.extend_from_slice(&ack),
            None => packet.encode(self.version, |piece| bytes.extend_from_slice(piece)),
        }
    }

    /// If `publish` has only the start of its payload, [`Self::rest`] must be given the rest.
    #[inline]
    pub fn message(&mut self, publish: &Publish<'_>, payload_bytes: usize) {
        let sink = |piece: &[u8]| self.bytes.extend_from_slice(piece);
        publish.encode_start_of(payload_bytes, self.version, sink);
        self.bytes.extend_from_slice(publish.payload);
        self.owed_bytes = payload_bytes - publish.payload.len();
    }

    /// Drops what belongs to a message that was not begun here.
    pub fn rest(&mut self, piece: &[u8]) {
        if self.owed_bytes == 0 {
            return;
        }
        self.bytes.extend_from_slice(piece);
        self.owed_bytes -= piece.len();
        if self.owed_bytes == 0 {
            self.bytes.extend(core::mem::take(&mut self.held));
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes
    }

    pub fn advance(&mut self, sent_bytes: usize) {
        self.bytes.drain(..sent_bytes);
    }
}
