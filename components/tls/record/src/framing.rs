//! The lengths of records.

use bulkhead_protocol_net::stream::MAX_DATA_BYTES;
use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use bulkhead_tls_records::wire::{End, HEADER_BYTES, MAX_CIPHERTEXT_BYTES, content, sealed_bytes};

/// The most that one message from the broker becomes, in the smallest records.
pub const MAX_SEALED_BYTES: usize =
    sealed_bytes(MAX_DATA_BYTES, RecordLimit::MIN_BYTES as usize - 1);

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
