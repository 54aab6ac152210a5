//! The subject and the headers that an MQTT message gets.

use alloc::string::String;
use alloc::vec::Vec;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bulkhead_export::{Layout, Queued};
use bulkhead_mqtt::{Properties, Property};
use bulkhead_nats::client::{CRLF, HEADERS_START, header};
use bulkhead_nats::escape;
use bulkhead_nats::jetstream::{EXPECTED_LAST_ID, MAX_HEADER_BYTES, MESSAGE_ID};
use bulkhead_protocol_mqtt::export::MessageId;

/// By default a server closes the connection at a control line of more than 4,096 bytes.
const MAX_SUBJECT_BYTES: usize = 2048;
/// Takes the place of the levels that do not fit. No level is escaped to this.
const CUT_TOKEN: &str = "%%";
/// The line of [`EXPECTED_LAST_ID`].
pub const CHAIN_BYTES: usize = EXPECTED_LAST_ID.len() + ": \r\n".len() + 32;

/// Its buffers serve one message after another.
#[derive(Default)]
pub struct Mapped {
    pub subject: String,
    /// The lines that follow JetStream's own, with the empty one.
    headers: Vec<u8>,
}

/// A stream would not take them.
pub struct HeadersTooLarge;

/// Puts the subject of `topic` into `subject`, and says whether it has all levels.
pub fn subject_of(prefix: &str, topic: &str, subject: &mut String) -> bool {
    subject.clear();
    subject.push_str(prefix);
    for level in topic.split('/') {
        subject.push('.');
        let before = subject.len();
        escape::token(level, &mut |piece| {
            // What is added beyond the limit only has to show that it is.
            let room = (MAX_SUBJECT_BYTES + 4).saturating_sub(subject.len());
            subject.push_str(&piece[..piece.floor_char_boundary(room)]);
        });
        if subject.len() > MAX_SUBJECT_BYTES {
            subject.truncate(before);
            subject.push_str(CUT_TOKEN);
            return false;
        }
    }
    true
}

impl Mapped {
    pub fn map(&mut self, prefix: &str, message: &Queued) -> Result<(), HeadersTooLarge> {
        let Layout { topic, qos, retain, expires_ms, properties_range, .. } = message.layout();
        self.headers.clear();
        self.number("Mqtt-Unix-Ms", message.unix_ms);
        self.number("Mqtt-Qos", qos.into());
        if retain {
            self.number("Mqtt-Retain", 1);
        }
        if expires_ms != 0 {
            self.number("Mqtt-Expires-Unix-Ms", expires_ms);
        }
        if !subject_of(prefix, topic, &mut self.subject) {
            self.text("Mqtt-Topic", None, topic);
        }
        let encoded = message.in_memory(properties_range).ok_or(HeadersTooLarge)?;
        for property in (Properties { given: &[], encoded: [encoded, &[]] }).iter() {
            self.property(property)?;
        }
        self.add(CRLF);
        if self.header_bytes() + CHAIN_BYTES > MAX_HEADER_BYTES {
            return Err(HeadersTooLarge);
        }
        Ok(())
    }

    /// What [`Self::write_headers`] writes without `after`.
    pub fn header_bytes(&self) -> usize {
        HEADERS_START.len() + MESSAGE_ID.len() + ": \r\n".len() + 32 + self.headers.len()
    }

    /// With `after`, the stream takes the message only right after that one.
    pub fn write_headers(&self, id: MessageId, after: Option<MessageId>, out: &mut Vec<u8>) {
        out.extend_from_slice(HEADERS_START);
        write_id(MESSAGE_ID, id, out);
        if let Some(after) = after {
            write_id(EXPECTED_LAST_ID, after, out);
        }
        out.extend_from_slice(&self.headers);
    }

    /// A client's text only ever becomes a value, never a header's name.
    fn property(&mut self, property: Property<'_>) -> Result<(), HeadersTooLarge> {
        match property {
            Property::PayloadIsText(is_text) => self.number("Mqtt-Payload-Format", is_text.into()),
            Property::ContentType(text) => self.text("Mqtt-Content-Type", None, text),
            Property::ResponseTopic(topic) => self.text("Mqtt-Response-Topic", None, topic),
            Property::User((name, value)) => self.text("Mqtt-User-Property", Some(name), value),
            Property::CorrelationData(data) => {
                self.add(b"Mqtt-Correlation-Data: ");
                data.chunks(3 * 256).for_each(|chunk| self.add(STANDARD.encode(chunk).as_bytes()));
                self.add(CRLF);
            }
            // These are not among the properties that are stored with a message.
            Property::MessageExpiry(_)
            | Property::SubscriptionId(_)
            | Property::SessionExpiry(_)
            | Property::AssignedClientId(_)
            | Property::ServerKeepAlive(_)
            | Property::AuthenticationMethod(_)
            | Property::AuthenticationData(_)
            | Property::RequestProblemInformation(_)
            | Property::WillDelay(_)
            | Property::RequestResponseInformation(_)
            | Property::ResponseInformation(_)
            | Property::ServerReference(_)
            | Property::ReasonString(_)
            | Property::ReceiveMaximum(_)
            | Property::TopicAliasMaximum(_)
            | Property::TopicAlias(_)
            | Property::MaximumQoS(_)
            | Property::RetainAvailable(_)
            | Property::MaximumPacketSize(_)
            | Property::WildcardsAvailable(_)
            | Property::SubscriptionIdsAvailable(_)
            | Property::SharingAvailable(_) => {}
        }
        if self.headers.len() < MAX_HEADER_BYTES { Ok(()) } else { Err(HeadersTooLarge) }
    }

    fn number(&mut self, name: &str, value: u64) {
        for part in [name, ": ", itoa::Buffer::new().format(value), "\r\n"] {
            self.add(part.as_bytes());
        }
    }

    fn text(&mut self, name: &str, key: Option<&str>, value: &str) {
        self.add(name.as_bytes());
        self.add(b": ");
        if let Some(key) = key {
            escape::header_value(key, Some('='), &mut |piece| self.add(piece.as_bytes()));
            self.add(b"=");
        }
        escape::header_value(value, None, &mut |piece| self.add(piece.as_bytes()));
        self.add(CRLF);
    }

    /// Stops at a length that is refused anyway, and grows in steps that a small heap can take.
    fn add(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(MAX_HEADER_BYTES - self.headers.len())];
        if self.headers.len() + bytes.len() > self.headers.capacity().max(4096) {
            self.headers.reserve_exact(MAX_HEADER_BYTES - self.headers.len());
        }
        self.headers.extend_from_slice(bytes);
    }
}

fn write_id(name: &str, id: MessageId, out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    let digits = id.0.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
    header(name, &[str::from_utf8(digits.as_flattened()).expect("they are digits")], out);
}
