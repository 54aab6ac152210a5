//! One replay: its place in the log, and the record that it is putting together.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_mqtt::{Property, QoS, Version};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::replay::Cursor;

use crate::memory::Memory;
use crate::outbox::SendOptions;
use crate::violation::Violation;

/// A part of a record, as the log sends it.
pub struct Piece<'a> {
    pub at: usize,
    pub total_bytes: usize,
    /// The offset from which a replay would begin with the record. It counts in the last piece.
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A record of which some pieces have come.
struct Partial {
    /// `None` for one that this shard could never hold.
    bytes: Option<Vec<u8>>,
    at: usize,
    total_bytes: usize,
}

pub struct Reader {
    /// As the client wrote it.
    filter: Box<str>,
    /// Where in that the filter of topics begins.
    topics_at: usize,
    qos: QoS,
    subscription_id: Option<u32>,
    cursor: Cursor,
    partial: Option<Partial>,
}

impl Reader {
    /// `topics` is the end of `filter`.
    pub fn new(filter: &str, topics: &str, cursor: Cursor, qos: QoS, id: Option<u32>) -> Self {
        let topics_at = filter.len() - topics.len();
        Self { filter: filter.into(), topics_at, qos, subscription_id: id, cursor, partial: None }
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn topics(&self) -> &str {
        &self.filter[self.topics_at..]
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn is_within_record(&self) -> bool {
        self.partial.is_some()
    }

    /// What is set aside for the record that it is within.
    pub fn partial_bytes(&self) -> usize {
        self.partial.as_ref().and_then(|it| it.bytes.as_ref()).map_or(0, Vec::capacity)
    }

    /// Goes back to the start of the first message that the client has not been given.
    pub fn rewind(&mut self) {
        self.cursor.forget_position();
        self.partial = None;
    }

    /// Before the first piece of a record.
    pub fn begin_record(&mut self, total_bytes: usize, memory: &Memory) -> Result<(), OutOfMemory> {
        self.partial = None;
        let mut bytes = (total_bytes <= memory.max_packet_bytes()).then(Vec::new);
        if let Some(bytes) = &mut bytes {
            if !memory.can_lend(total_bytes) {
                return Err(OutOfMemory);
            }
            bytes.try_reserve_exact(total_bytes)?;
        }
        self.partial = Some(Partial { bytes, at: 0, total_bytes });
        Ok(())
    }

    /// Gives the record with its last piece. One that was too long to keep is empty.
    pub fn add(&mut self, piece: &Piece<'_>) -> Result<Option<Vec<u8>>, Violation> {
        let fits = |it: &Partial| (it.at, it.total_bytes) == (piece.at, piece.total_bytes);
        let mut partial = self.partial.take().filter(fits).ok_or(Violation::PieceOutOfOrder)?;
        partial.at += piece.bytes.len();
        if let Some(bytes) = &mut partial.bytes {
            bytes.extend_from_slice(piece.bytes);
        }
        if partial.at < partial.total_bytes {
            self.partial = Some(partial);
            return Ok(None);
        }
        if piece.offset < self.cursor.next_offset || piece.offset == u64::MAX {
            return Err(Violation::OffsetOutOfOrder);
        }
        self.cursor = Cursor::at_offset(piece.offset + 1);
        Ok(Some(partial.bytes.unwrap_or_default()))
    }

    /// Unless the page `is_whole`, the rest of it will be read again.
    pub fn end_page(&mut self, cursor: Cursor, is_whole: bool) -> Result<(), Violation> {
        if cursor.next_offset < self.cursor.next_offset {
            return Err(Violation::OffsetOutOfOrder);
        }
        if is_whole {
            self.cursor = cursor;
            self.partial.take_if(|_| cursor.message_at == 0);
        } else {
            self.rewind();
        }
        Ok(())
    }

    /// A client of MQTT 5 is told each message's offset.
    pub fn send_options(
        &self,
        message: &Message<'_>,
        offset: u64,
        version: Version,
    ) -> SendOptions {
        let qos = message.qos.min(self.qos as u8);
        let mut options = SendOptions::new(qos, false, self.subscription_id);
        if version == Version::V5 {
            let mut properties = options.properties.into_vec();
            Property::User(("offset", &offset.to_string())).append_to(&mut properties);
            options.properties = properties.into();
        }
        options
    }
}
