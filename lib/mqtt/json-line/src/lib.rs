//! A message as one line of JSON, as `bulkhead disk export --log` writes it and a webhook gets it.
//!
//! [`write`] takes a whole message. One that does not fit in memory is written in pieces: for each
//! of [`Line::fields`], [`Line::write_before`] and then its bytes in [`Line::encoding`]; at last
//! [`Line::write_end`].

#![cfg_attr(not(test), no_std)]

mod encoding;
#[cfg(test)]
mod tests;

use bulkhead_protocol_mqtt::message::Message;

pub use encoding::{Encoding, Survey};

/// The most that [`Line::write_before`] or [`Line::write_end`] writes.
pub const MAX_GLUE_BYTES: usize = 80;

/// A part of a message whose length is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Topic,
    Payload,
    Properties,
}

/// All of a line but its [`Field`]s.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub offset: u64,
    pub unix_ms: u64,
    pub qos: u8,
    pub retain: bool,
    /// Zero if the message does not expire.
    pub expires_ms: u64,
    pub has_properties: bool,
    pub payload: Encoding,
}

pub fn write(offset: u64, unix_ms: u64, message: &Message<'_>, sink: &mut impl FnMut(&[u8])) {
    let Message { topic, payload, qos, retain, expires_ms, properties } = *message;
    let has_properties = !properties.is_empty();
    let encoding = Encoding::of(payload);
    let line = Line { offset, unix_ms, qos, retain, expires_ms, has_properties, payload: encoding };
    for &field in line.fields() {
        let bytes = match field {
            Field::Topic => topic.as_bytes(),
            Field::Payload => payload,
            Field::Properties => properties,
        };
        line.write_before(field, sink);
        line.encoding(field).write(bytes, sink);
    }
    line.write_end(sink);
}

impl Line {
    /// In the order in which they are written.
    pub fn fields(&self) -> &'static [Field] {
        if self.has_properties {
            &[Field::Topic, Field::Payload, Field::Properties]
        } else {
            &[Field::Topic, Field::Payload]
        }
    }

    pub fn encoding(&self, field: Field) -> Encoding {
        match field {
            Field::Topic => Encoding::Text,
            Field::Payload => self.payload,
            Field::Properties => Encoding::Base64,
        }
    }

    pub fn write_before(&self, field: Field, sink: &mut impl FnMut(&[u8])) {
        match field {
            Field::Topic => {
                write_number(r#"{"offset":"#, self.offset, sink);
                write_number(r#","unix_ms":"#, self.unix_ms, sink);
                sink(br#","topic":""#);
            }
            Field::Payload => {
                write_number(r#"","qos":"#, self.qos.into(), sink);
                sink(if self.retain { br#","retain":true"# } else { br#","retain":false"# });
                sink(match self.payload {
                    Encoding::Text => br#","payload":""#,
                    Encoding::Base64 => br#","payload_base64":""#,
                });
            }
            Field::Properties => {
                self.write_after_payload(sink);
                sink(br#","properties_base64":""#);
            }
        }
    }

    pub fn write_end(&self, sink: &mut impl FnMut(&[u8])) {
        if self.has_properties {
            sink(b"\"");
        } else {
            self.write_after_payload(sink);
        }
        sink(b"}\n");
    }

    fn write_after_payload(&self, sink: &mut impl FnMut(&[u8])) {
        sink(b"\"");
        if self.expires_ms != 0 {
            write_number(r#","expires_unix_ms":"#, self.expires_ms, sink);
        }
    }
}

fn write_number(before: &str, number: u64, sink: &mut impl FnMut(&[u8])) {
    sink(before.as_bytes());
    sink(itoa::Buffer::new().format(number).as_bytes());
}
