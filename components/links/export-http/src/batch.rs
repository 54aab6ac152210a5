//! The messages of one request, and their way into its body.
//!
//! `Content-Length` comes first, and many servers take no chunked request. So each message is read
//! twice: to measure its line, and to write it. Of a large one, only the start stays in memory.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_export::{Layout, Queue, Queued, Read};
use bulkhead_json_line::{Encoding, Field, Line, MAX_GLUE_BYTES, Survey};
use bulkhead_outbound::Outbound;
use bulkhead_protocol_mqtt::store::Position;

/// What is encoded in one step. It is a multiple of three, for base64.
const STEP_BYTES: usize = 3 * 512;
const STEP_ROOM_BYTES: usize = STEP_BYTES * Encoding::MAX_GROWTH + 2 * MAX_GLUE_BYTES;

#[derive(Default)]
pub struct Batch {
    messages: Vec<(Queued, Encoding)>,
    /// The message that joins once it is measured.
    joining: Option<Joining>,
    message_bytes: usize,
    body_bytes: u64,
}

struct Joining {
    message: Queued,
    unread: Range<usize>,
    payload: Survey,
}

/// How far a body has been written.
#[derive(Default)]
pub struct Cursor {
    message: usize,
    field: usize,
    /// Of that field, once what stands before it is written.
    unwritten: Option<Range<usize>>,
}

/// The store no longer has one of the messages.
pub struct Gone;

impl Batch {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn message_bytes(&self) -> usize {
        self.message_bytes
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    pub fn first(&self) -> Option<Position> {
        self.messages.first().map(|(message, _)| message.position)
    }

    pub fn last(&self) -> Option<Position> {
        self.messages.last().map(|(message, _)| message.position)
    }

    /// The same for the same body, and for no other. Messages in between may expire, hence the count.
    pub fn idempotency_key(&self) -> String {
        let ([(first, _), ..], [.., (last, _)]) = (&self.messages[..], &self.messages[..]) else {
            return String::new();
        };
        format!("{}-{}-{}", first.id, last.id, self.len())
    }

    /// [`Self::measure`] must follow.
    pub fn add(&mut self, message: Queued) {
        let unread = message.layout().payload_range;
        self.joining = Some(Joining { message, unread, payload: Survey::default() });
    }

    /// Says whether the message that was added has joined, or is gone.
    pub fn measure(&mut self, queue: &mut Queue) -> bool {
        while let Some(Joining { message, unread, payload }) = &mut self.joining
            && !Range::is_empty(unread)
        {
            match queue.read(message, unread.clone()) {
                Read::Bytes(bytes) => {
                    payload.add(bytes);
                    unread.start += bytes.len();
                }
                Read::Waiting => return false,
                Read::Gone => self.joining = None,
            }
        }
        if let Some(Joining { message, payload, .. }) = self.joining.take() {
            self.body_bytes += line_bytes(&message, &payload);
            self.message_bytes += message.bytes;
            self.messages.push((message, payload.encoding()));
        }
        true
    }

    /// Writes as much of the body as there is room for, and says whether that was the last of it.
    pub fn write(
        &self,
        cursor: &mut Cursor,
        queue: &mut Queue,
        outbound: &mut Outbound,
    ) -> Result<bool, Gone> {
        while let Some((message, payload)) = self.messages.get(cursor.message) {
            let layout = message.layout();
            let line = line(message, &layout, *payload);
            while let Some(&field) = line.fields().get(cursor.field) {
                if outbound.room() < STEP_ROOM_BYTES {
                    return Ok(false);
                }
                let sink = &mut |bytes: &[u8]| assert!(outbound.write_all(&[bytes]), "it has room");
                let unwritten = cursor.unwritten.get_or_insert_with(|| {
                    line.write_before(field, sink);
                    range(&layout, field)
                });
                let bytes = match queue.read(message, unwritten.clone()) {
                    Read::Bytes(bytes) => &bytes[..bytes.len().min(STEP_BYTES)],
                    Read::Waiting => return Ok(false),
                    Read::Gone => return Err(Gone),
                };
                let is_last = bytes.len() == unwritten.len();
                let bytes = if is_last { bytes } else { &bytes[..bytes.len() / 3 * 3] };
                line.encoding(field).write(bytes, sink);
                unwritten.start += bytes.len();
                if is_last {
                    (cursor.field, cursor.unwritten) = (cursor.field + 1, None);
                    if cursor.field == line.fields().len() {
                        line.write_end(sink);
                    }
                }
            }
            *cursor = Cursor { message: cursor.message + 1, ..Cursor::default() };
        }
        Ok(true)
    }
}

fn line(message: &Queued, layout: &Layout<'_>, payload: Encoding) -> Line {
    Line {
        offset: message.position.get(),
        unix_ms: message.unix_ms,
        qos: layout.qos,
        retain: layout.retain,
        expires_ms: layout.expires_ms,
        has_properties: !layout.properties_range.is_empty(),
        payload,
    }
}

fn range(layout: &Layout<'_>, field: Field) -> Range<usize> {
    match field {
        Field::Topic => layout.topic_range.clone(),
        Field::Payload => layout.payload_range.clone(),
        Field::Properties => layout.properties_range.clone(),
    }
}

fn line_bytes(message: &Queued, payload: &Survey) -> u64 {
    let layout = message.layout();
    let line = line(message, &layout, payload.encoding());
    let mut length = payload.encoded_bytes(line.payload);
    length += layout.properties_range.len().div_ceil(3) as u64 * 4;
    let count = &mut |bytes: &[u8]| length += bytes.len() as u64;
    Encoding::Text.write(layout.topic.as_bytes(), count);
    line.fields().iter().for_each(|&field| line.write_before(field, count));
    line.write_end(count);
    length
}
