//! The AEAD records of TLS 1.2 (RFC 5246, 6.2.3.3).

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_net::tls::Suite;
use ring::aead::{Aad, NONCE_LEN, Nonce};

use crate::keys::{Key, Traffic};
use crate::wire::{End, HEADER_BYTES, MAX_CONTENT_BYTES, TAG_BYTES};

/// How much of its nonce a record carries: for GCM the end (RFC 5288, 3), and otherwise none.
fn explicit_bytes(suite: Suite) -> usize {
    if suite == Suite::Tls12ChaCha20Poly1305 { 0 } else { 8 }
}

fn header(kind: u8, length: usize) -> [u8; HEADER_BYTES] {
    let [high, low] = (length as u16).to_be_bytes();
    [kind, 3, 3, high, low]
}

fn associated_data(sequence: u32, header: [u8; HEADER_BYTES]) -> Aad<[u8; 8 + HEADER_BYTES]> {
    let mut data = [0; 8 + HEADER_BYTES];
    data[..8].copy_from_slice(&u64::from(sequence).to_be_bytes());
    data[8..].copy_from_slice(&header);
    Aad::from(data)
}

/// Decrypts a whole record in place, and gives its content type and where its content is.
pub fn open(
    record: &mut [u8],
    suite: Suite,
    key: &Key,
    traffic: &mut Traffic,
) -> Result<(u8, Range<usize>), End> {
    let (kind, sequence, start) =
        (record[0], traffic.records(), HEADER_BYTES + explicit_bytes(suite));
    let length = record.len().checked_sub(start + TAG_BYTES).ok_or(End::BadMac)?;
    if length > MAX_CONTENT_BYTES {
        return Err(End::Overflow);
    }
    let mut nonce = *traffic.next_nonce(key).ok_or(End::KeyWornOut)?.as_ref();
    nonce[NONCE_LEN - explicit_bytes(suite)..].copy_from_slice(&record[HEADER_BYTES..start]);
    let mut signed = header(kind, length);
    signed[1..3].copy_from_slice(&record[1..3]);
    let (nonce, data) = (Nonce::assume_unique_for_key(nonce), associated_data(sequence, signed));
    key.aead.open_in_place(nonce, data, &mut record[start..]).map_err(|_| End::BadMac)?;
    Ok((kind, start..start + length))
}

pub fn seal(
    kind: u8,
    body: &[u8],
    suite: Suite,
    key: &Key,
    traffic: &mut Traffic,
    output: &mut Vec<u8>,
) {
    let data = associated_data(traffic.records(), header(kind, body.len()));
    let Some(nonce) = traffic.next_nonce(key) else { return };
    output.extend_from_slice(&header(kind, explicit_bytes(suite) + body.len() + TAG_BYTES));
    output.extend_from_slice(&nonce.as_ref()[NONCE_LEN - explicit_bytes(suite)..]);
    let start = output.len();
    output.extend_from_slice(body);
    let tag = (key.aead)
        .seal_in_place_separate_tag(nonce, data, &mut output[start..])
        .expect("a record is far below the cipher's limit");
    output.extend_from_slice(tag.as_ref());
}
