//! The constants of the record protocol, and the ways in which a connection can break it.

use bulkhead_protocol_net::stream::MAX_DATA_BYTES;
use bulkhead_protocol_net::tls::{RecordLimit, Suite};

use crate::counters::Counters;

/// A content type, a version and a length (RFC 8446, 5.1).
pub const HEADER_BYTES: usize = 5;
/// The same for all three suites.
pub const TAG_BYTES: usize = 16;
/// RFC 8446, 5.1.
pub const MAX_CONTENT_BYTES: usize = 1 << 14;
/// RFC 8446, 5.2.
const MAX_CIPHERTEXT_BYTES: usize = MAX_CONTENT_BYTES + 256;
/// The most that sealing adds to content: the header, the explicit nonce of TLS 1.2, and the tag.
const OVERHEAD_BYTES: usize = HEADER_BYTES + 8 + TAG_BYTES;
/// The most that one message from the broker becomes: a KeyUpdate, and the smallest records.
pub const MAX_SEALED_BYTES: usize = {
    let records = 1 + MAX_DATA_BYTES.div_ceil(RecordLimit::MIN_BYTES as usize - 1);
    KEY_UPDATE_HEADER.len() + 1 + MAX_DATA_BYTES + records * OVERHEAD_BYTES
};

/// Content types (RFC 8446, 5.1).
pub mod content {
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
}

impl Alert {
    pub fn encode(self) -> [u8; 2] {
        const WARNING: u8 = 1;
        const FATAL: u8 = 2;
        let closure = matches!(self, Self::CloseNotify | Self::UserCanceled);
        [if closure { WARNING } else { FATAL }, self as u8]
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
    pub fn counter(self, counters: &mut Counters) -> &mut u64 {
        match self {
            Self::CloseNotify => &mut counters.ended_close_notify,
            Self::StreamClosed => &mut counters.ended_stream_closed,
            Self::PeerAlert => &mut counters.ended_peer_alert,
            Self::BadMac => &mut counters.ended_bad_mac,
            Self::Overflow => &mut counters.ended_record_overflow,
            Self::UnexpectedRecord => &mut counters.ended_unexpected_record,
            Self::MalformedMessage => &mut counters.ended_malformed_message,
            Self::IllegalKeyUpdate => &mut counters.ended_illegal_key_update,
            Self::NoProgress => &mut counters.ended_no_progress,
            Self::KeyWornOut => &mut counters.ended_key_worn_out,
            Self::SlowRecord => &mut counters.ended_slow_record,
            Self::OutOfMemory => &mut counters.ended_out_of_memory,
        }
    }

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
pub fn header(ciphertext_bytes: u16) -> [u8; HEADER_BYTES] {
    let [high, low] = ciphertext_bytes.to_be_bytes();
    [content::APPLICATION_DATA, 3, 3, high, low]
}

/// The length, with its header, of the record that `bytes` begin, once that header is whole.
pub fn record_bytes(bytes: &[u8], suite: Suite) -> Result<Option<usize>, End> {
    let Some(&[kind, _, _, high, low]) = bytes.first_chunk() else {
        return Ok(None);
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    // TLS 1.2 shows the type. Its only handshake records from here on would be a renegotiation.
    if kind != content::APPLICATION_DATA && !(kind == content::ALERT && suite.is_tls_1_2()) {
        Err(End::UnexpectedRecord)
    } else if length > MAX_CIPHERTEXT_BYTES {
        Err(End::Overflow)
    } else {
        Ok(Some(HEADER_BYTES + length))
    }
}
