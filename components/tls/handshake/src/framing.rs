//! How records and handshake messages are framed (RFC 8446, 4 and 5.1).

use core::ops::Range;

use rustls::AlertDescription;

/// A content type, a version and a length.
pub const HEADER_BYTES: usize = 5;
pub const MAX_PLAINTEXT_BYTES: usize = 1 << 14;

/// Content types.
const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

/// A handshake message's type and length.
pub const MESSAGE_HEADER_BYTES: usize = 4;

/// Types of handshake messages.
pub const CLIENT_HELLO: u8 = 1;
pub const SERVER_HELLO: u8 = 2;
pub const ENCRYPTED_EXTENSIONS: u8 = 8;

/// Where the session id is in both hellos: after the header, the version and the random.
pub const SESSION_ID_AT: usize = MESSAGE_HEADER_BYTES + 2 + 32;

pub fn header(kind: u8, body_bytes: usize) -> [u8; HEADER_BYTES] {
    let [high, low] = (body_bytes as u16).to_be_bytes();
    [kind, 3, 3, high, low]
}

/// A whole record, in the clear.
pub fn fatal_alert(alert: AlertDescription) -> [u8; HEADER_BYTES + 2] {
    const FATAL: u8 = 2;
    [ALERT, 3, 3, 0, 2, FATAL, alert.into()]
}

/// Of the record that `bytes` begin, once its header is whole.
pub fn body_bytes(bytes: &[u8]) -> Option<usize> {
    let &[_, _, _, high, low] = bytes.first_chunk()?;
    Some(u16::from_be_bytes([high, low]).into())
}

/// The content type of each whole record, and where its body is.
pub fn records(bytes: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = 0;
    core::iter::from_fn(move || {
        let (kind, start) = (*bytes.get(at)?, at + HEADER_BYTES);
        let body = start..start + body_bytes(&bytes[at..])?;
        bytes.get(body.clone())?;
        at = body.end;
        Some((kind, body))
    })
}

/// With its header.
pub fn message_bytes([_, high, middle, low]: [u8; MESSAGE_HEADER_BYTES]) -> usize {
    MESSAGE_HEADER_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize
}

/// Each handshake message, with its header. The last may be cut short, and none is empty.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let length = bytes.first_chunk().map_or(usize::MAX, |&header| message_bytes(header));
        let message;
        (message, bytes) = bytes.split_at(length.min(bytes.len()));
        (!message.is_empty()).then_some(message)
    })
}

/// Where the content is of a vector whose length takes `length_bytes` (RFC 8446, 3.4).
pub fn vector(bytes: &[u8], at: usize, length_bytes: usize) -> Option<Range<usize>> {
    let start = at + length_bytes;
    let length = bytes.get(at..start)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    bytes.get(start..start + length).map(|_| start..start + length)
}

/// A list of values of two bytes each.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u16> + Clone {
    bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes)
}
