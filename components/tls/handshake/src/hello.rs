//! Reads a ClientHello before rustls does (RFC 8446, 4.1.2), and hides from rustls a server name or
//! an ALPN list for which it would refuse the client.
//!
//! To hide an extension is to give it a type that rustls does not know. [`reveal`] undoes that for
//! the transcript.

use alloc::vec::Vec;
use core::ops::Range;

use rustls::pki_types::ServerName;

use crate::framing::{
    self, CLIENT_HELLO, HANDSHAKE, HEADER_BYTES, MAX_PLAINTEXT_BYTES, MESSAGE_HEADER_BYTES,
    SESSION_ID_AT, vector,
};

/// What a client may send up to its Finished.
pub const MAX_HANDSHAKE_BYTES: usize = 48 * 1024;
pub const MAX_HANDSHAKE_RECORDS: usize = 1024;

/// RFC 6066, 3, and RFC 7301, 3.1.
const SERVER_NAME: u16 = 0;
const ALPN: u16 = 16;
/// Each of those, and its type while it is hidden, which is one for private use (RFC 8446, 11).
const HIDDEN: [(u16, u16); 2] = [(SERVER_NAME, 0xffb0), (ALPN, 0xffb1)];

/// How much of a handshake message there is in some records.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    Incomplete,
    /// The records break the protocol or a limit.
    Broken,
    /// It takes that many records.
    Whole(usize),
}

pub fn arrival(input: &[u8]) -> Arrival {
    let (mut header, mut gathered, mut end) = ([0; MESSAGE_HEADER_BYTES], 0, 0);
    let is_broken =
        |kind, length| kind != HANDSHAKE || !(1..=MAX_PLAINTEXT_BYTES).contains(&length);
    for (count, (kind, body)) in (1..).zip(framing::records(input)) {
        if is_broken(kind, body.len()) || count > MAX_HANDSHAKE_RECORDS {
            return Arrival::Broken;
        }
        let missing = header.iter_mut().skip(gathered);
        missing.zip(&input[body.clone()]).for_each(|(place, &byte)| *place = byte);
        (gathered, end) = (gathered + body.len(), body.end);
        // This is never more than the true length, even while the header is not whole.
        match framing::message_bytes(header) {
            length if length > MAX_HANDSHAKE_BYTES => return Arrival::Broken,
            length if length <= gathered => return Arrival::Whole(count),
            _ => {}
        }
    }
    match framing::body_bytes(&input[end..]) {
        Some(length) if is_broken(input[end], length) => Arrival::Broken,
        _ => Arrival::Incomplete,
    }
}

/// The content of the first `count` records.
pub fn gather(input: &[u8], count: usize) -> Vec<u8> {
    Vec::from_iter(framing::records(input).take(count).map(|(_, body)| &input[body])).concat()
}

/// Puts a message of the same length back into the records that it was gathered from.
pub fn scatter(mut message: &[u8], mut input: &mut [u8]) {
    while let Some(length) = framing::body_bytes(input).filter(|_| !message.is_empty()) {
        let (record, piece);
        (record, input) = input.split_at_mut(HEADER_BYTES + length);
        (piece, message) = message.split_at(length);
        record[HEADER_BYTES..].copy_from_slice(piece);
    }
}

/// It may be cut short among its extensions, as it is where a PSK binder covers it.
pub struct ClientHello<'a> {
    message: &'a [u8],
    cipher_suites: Range<usize>,
    extensions_at: usize,
}

struct Extension<'a> {
    /// Where its type is.
    at: usize,
    kind: u16,
    data: &'a [u8],
}

impl<'a> ClientHello<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        if message.first() != Some(&CLIENT_HELLO) {
            return None;
        }
        let session_id = vector(message, SESSION_ID_AT, 1)?;
        let cipher_suites = vector(message, session_id.end, 2)?;
        let compression_methods = vector(message, cipher_suites.end, 1)?;
        Some(Self { message, cipher_suites, extensions_at: compression_methods.end + 2 })
    }

    pub fn legacy_version(&self) -> u16 {
        let at = MESSAGE_HEADER_BYTES;
        u16::from_be_bytes([self.message[at], self.message[at + 1]])
    }

    pub fn cipher_suites(&self) -> impl Iterator<Item = u16> + Clone {
        framing::words(&self.message[self.cipher_suites.clone()])
    }

    pub fn extension(&self, kind: u16) -> Option<&'a [u8]> {
        self.extensions().find(|it| it.kind == kind).map(|it| it.data)
    }

    fn extensions(&self) -> impl Iterator<Item = Extension<'a>> + use<'a> {
        let (message, mut next) = (self.message, self.extensions_at);
        core::iter::from_fn(move || {
            let (at, data) = (next, vector(message, next + 2, 2)?);
            next = data.end;
            let kind = u16::from_be_bytes([message[at], message[at + 1]]);
            Some(Extension { at, kind, data: &message[data] })
        })
    }

    /// Whether there is anything to hide, on a listener that speaks `protocols`.
    pub fn has_useless_names(&self, protocols: &[Vec<u8>]) -> bool {
        self.extensions().any(|it| is_useless(&it, protocols))
    }

    /// Gives `None` if [`reveal`] would not restore this very message, so that the transcript could
    /// not tell it from another.
    pub fn hide_useless_names(&self, protocols: &[Vec<u8>]) -> Option<Vec<u8>> {
        let mut shown = self.message.to_vec();
        for extension in self.extensions().filter(|it| is_useless(it, protocols)) {
            let (_, hidden) = HIDDEN.into_iter().find(|&(kind, _)| kind == extension.kind)?;
            shown[extension.at..][..2].copy_from_slice(&hidden.to_be_bytes());
        }
        (reveal(&shown) == self.message).then_some(shown)
    }
}

/// The message as the client has sent it.
pub fn reveal(shown: &[u8]) -> Vec<u8> {
    let mut sent = shown.to_vec();
    for extension in ClientHello::parse(shown).iter().flat_map(ClientHello::extensions) {
        if let Some((kind, _)) = HIDDEN.into_iter().find(|&(_, hidden)| hidden == extension.kind) {
            sent[extension.at..][..2].copy_from_slice(&kind.to_be_bytes());
        }
    }
    sent
}

fn is_useless(&Extension { kind, data, .. }: &Extension<'_>, protocols: &[Vec<u8>]) -> bool {
    // Both are a vector that fills the extension.
    let list = vector(data, 0, 2).filter(|it| it.end == data.len()).map(|it| &data[it]);
    match kind {
        SERVER_NAME => !list.is_some_and(is_one_host_name),
        ALPN => !list.is_some_and(|list| names_one_of(list, protocols)),
        _ => false,
    }
}

fn is_one_host_name(list: &[u8]) -> bool {
    const HOST_NAME: u8 = 0;
    let name = vector(list, 1, 2).filter(|it| list[0] == HOST_NAME && it.end == list.len());
    name.is_some_and(|name| ServerName::try_from(&list[name]).is_ok())
}

/// Also whether the whole list is well-formed.
fn names_one_of(list: &[u8], protocols: &[Vec<u8>]) -> bool {
    let (mut at, mut has_one) = (0, false);
    while let Some(name) = vector(list, at, 1).filter(|it| !it.is_empty()) {
        has_one |= protocols.iter().any(|ours| *ours == list[name.clone()]);
        at = name.end;
    }
    has_one && at == list.len()
}
