//! A client's request for small records, and the extension that grants it.

use alloc::vec::Vec;

use crate::framing::{
    ENCRYPTED_EXTENSIONS, MAX_PLAINTEXT_BYTES, MESSAGE_HEADER_BYTES, SERVER_HELLO, SESSION_ID_AT,
    vector,
};
use crate::hello::ClientHello;

/// RFC 6066, 4.
const MAX_FRAGMENT_LENGTH: u16 = 1;
/// RFC 8449, 4.
const RECORD_SIZE_LIMIT: u16 = 28;
const MIN_RECORD_SIZE_LIMIT: u16 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Its code, from 1 for 512 bytes to 4 for 4,096.
    MaxFragmentLength(u8),
    RecordSizeLimit(u16),
}

/// The client has asked for a size that the extension does not allow.
#[derive(Debug, PartialEq, Eq)]
pub struct IllegalRequest;

impl Request {
    pub fn of(hello: &ClientHello<'_>) -> Result<Option<Self>, IllegalRequest> {
        // Where both are sent, only record_size_limit counts (RFC 8449, 5).
        match (hello.extension(RECORD_SIZE_LIMIT), hello.extension(MAX_FRAGMENT_LENGTH)) {
            (Some(&[high, low]), _) => match u16::from_be_bytes([high, low]) {
                ..MIN_RECORD_SIZE_LIMIT => Err(IllegalRequest),
                limit if usize::from(limit) > MAX_PLAINTEXT_BYTES => Ok(None),
                limit => Ok(Some(Self::RecordSizeLimit(limit))),
            },
            (None, Some(&[code @ 1..=4])) => Ok(Some(Self::MaxFragmentLength(code))),
            (None, None) => Ok(None),
            _ => Err(IllegalRequest),
        }
    }

    /// The most plaintext in a protected record, which in TLS 1.3 includes the content type.
    pub fn bytes(self) -> u16 {
        match self {
            Self::MaxFragmentLength(code) => 256 << code,
            Self::RecordSizeLimit(limit) => limit,
        }
    }

    /// The same for a record that is not protected, to which record_size_limit does not apply.
    pub fn unprotected_bytes(self) -> usize {
        match self {
            Self::MaxFragmentLength(_) => self.bytes().into(),
            Self::RecordSizeLimit(_) => MAX_PLAINTEXT_BYTES,
        }
    }

    /// `message` with the answer to this request, if it is the one that carries the answer.
    pub fn answered_in(self, message: &[u8], version: Version) -> Option<Vec<u8>> {
        let extensions_at = match (version, *message.first()?) {
            // A cipher suite and a compression method follow the session id.
            (Version::Tls12, SERVER_HELLO) => vector(message, SESSION_ID_AT, 1)?.end + 3,
            (Version::Tls13, ENCRYPTED_EXTENSIONS) => MESSAGE_HEADER_BYTES,
            _ => return None,
        };
        let fields = message.get(MESSAGE_HEADER_BYTES..extensions_at)?;
        // A ServerHello without extensions may lack their length too.
        let others = message.get(extensions_at + 2..).unwrap_or_default();
        let extensions = [others, &self.answer(version)].concat();
        let body = [fields, &(extensions.len() as u16).to_be_bytes(), &extensions].concat();
        Some([&message[..1], &(body.len() as u32).to_be_bytes()[1..], &body].concat())
    }

    fn answer(self, version: Version) -> Vec<u8> {
        // The server's own limit is the protocol's.
        let own_limit = MAX_PLAINTEXT_BYTES as u16 + u16::from(version == Version::Tls13);
        let (kind, data): (_, &[u8]) = match self {
            Self::MaxFragmentLength(code) => (MAX_FRAGMENT_LENGTH, &[code]),
            Self::RecordSizeLimit(_) => (RECORD_SIZE_LIMIT, &own_limit.to_be_bytes()),
        };
        [&kind.to_be_bytes(), &(data.len() as u16).to_be_bytes(), data].concat()
    }
}
