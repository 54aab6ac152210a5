//! The constants of the record protocol, and the ways in which a connection can break it.

/// A content type, a version and a length (RFC 8446, 5.1).
pub const HEADER_BYTES: usize = 5;
/// The same for all three suites.
pub const TAG_BYTES: usize = 16;
/// RFC 8446, 5.1.
pub const MAX_CONTENT_BYTES: usize = 1 << 14;
/// RFC 8446, 5.2.
pub const MAX_CIPHERTEXT_BYTES: usize = MAX_CONTENT_BYTES + 256;
/// The most that sealing adds to content: the header, the explicit nonce of TLS 1.2, and the tag.
const OVERHEAD_BYTES: usize = HEADER_BYTES + 8 + TAG_BYTES;

/// The most that so much data becomes: a KeyUpdate, and records that each hold `record_bytes` of it.
pub const fn sealed_bytes(data_bytes: usize, record_bytes: usize) -> usize {
    let records = 1 + data_bytes.div_ceil(record_bytes);
    KEY_UPDATE_HEADER.len() + 1 + data_bytes + records * OVERHEAD_BYTES
}

/// Content types (RFC 8446, 5.1).
pub mod content {
    pub const CHANGE_CIPHER_SPEC: u8 = 20;
    pub const ALERT: u8 = 21;
    pub const HANDSHAKE: u8 = 22;
    pub const APPLICATION_DATA: u8 = 23;
}

/// A KeyUpdate up to its last byte, which says whether it asks for one in return (RFC 8446, 4.6.3).
pub const KEY_UPDATE_HEADER: [u8; 4] = [24, 0, 0, 1];

/// RFC 8446, 6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Alert {
    CloseNotify = 0,
    UnexpectedMessage = 10,
    BadRecordMac = 20,
    RecordOverflow = 22,
    IllegalParameter = 47,
    DecodeError = 50,
    InternalError = 80,
    UserCanceled = 90,
    /// Only TLS 1.2 has it (RFC 5246, 7.2.2).
    NoRenegotiation = 100,
}

impl Alert {
    /// The two levels.
    pub const WARNING: u8 = 1;
    const FATAL: u8 = 2;

    pub fn encode(self) -> [u8; 2] {
        let warns = matches!(self, Self::CloseNotify | Self::UserCanceled | Self::NoRenegotiation);
        [if warns { Self::WARNING } else { Self::FATAL }, self as u8]
    }
}

/// Why nothing more is read from a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    CloseNotify,
    /// The stream ended without a close_notify.
    StreamClosed,
    PeerAlert,
    BadMac,
    Overflow,
    UnexpectedRecord,
    MalformedMessage,
    IllegalKeyUpdate,
    /// Too many records in a row carried no data.
    NoProgress,
    /// A key has protected all that it may, and was not replaced.
    KeyWornOut,
    SlowRecord,
    OutOfMemory,
}

impl End {
    /// The fatal alert that tells the peer, if this is a failure that it does not know of.
    pub fn alert(self) -> Option<Alert> {
        match self {
            Self::CloseNotify | Self::StreamClosed | Self::PeerAlert => None,
            Self::BadMac => Some(Alert::BadRecordMac),
            Self::Overflow => Some(Alert::RecordOverflow),
            Self::UnexpectedRecord | Self::NoProgress => Some(Alert::UnexpectedMessage),
            Self::MalformedMessage => Some(Alert::DecodeError),
            Self::IllegalKeyUpdate => Some(Alert::IllegalParameter),
            Self::KeyWornOut | Self::SlowRecord | Self::OutOfMemory => Some(Alert::InternalError),
        }
    }
}

/// The header of a protected record, which is also its associated data (RFC 8446, 5.2).
#[inline]
pub(crate) fn header(ciphertext_bytes: u16) -> [u8; HEADER_BYTES] {
    let [high, low] = ciphertext_bytes.to_be_bytes();
    [content::APPLICATION_DATA, 3, 3, high, low]
}

/// Every alert but `user_canceled` ends the stream, whatever its level (RFC 8446, 6).
pub fn read_alert(body: &[u8]) -> Result<(), End> {
    match *body {
        [] => Err(End::UnexpectedRecord),
        [_, description] if description == Alert::UserCanceled as u8 => Ok(()),
        [_, description] if description == Alert::CloseNotify as u8 => Err(End::CloseNotify),
        [_, _] => Err(End::PeerAlert),
        _ => Err(End::MalformedMessage),
    }
}
