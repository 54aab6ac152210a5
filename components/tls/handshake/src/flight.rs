//! Rewrites rustls's answer to a ClientHello that asks for small records.
//!
//! The request is granted, and each message gets records of its own. So a message is split only if
//! it has to be, which matters because some small TLS libraries cannot join one again.

use alloc::vec::Vec;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf;
use rustls::CipherSuite;
use zeroize::Zeroizing;

use crate::framing::{self, APPLICATION_DATA, HANDSHAKE, HEADER_BYTES};
use crate::record_limit::{Request, Version};

/// For TLS 1.2, where the handshake is in the clear up to a ChangeCipherSpec.
pub fn in_the_clear(flight: &[u8], request: Request) -> Option<Vec<u8>> {
    let (mut messages, mut end) = (Vec::new(), 0);
    for (_, body) in framing::records(flight).take_while(|(kind, _)| *kind == HANDSHAKE) {
        end = body.end;
        messages.extend_from_slice(&flight[body]);
    }
    let messages = answered(&messages, request, Version::Tls12)?;
    let mut output = Vec::new();
    for fragment in fragments(&messages, request.unprotected_bytes()) {
        output.extend_from_slice(&framing::header(HANDSHAKE, fragment.len()));
        output.extend_from_slice(fragment);
    }
    output.extend_from_slice(&flight[end..]);
    Some(output)
}

/// For TLS 1.3, where all that follows the ServerHello is sealed with the handshake's secret.
///
/// The new records use the nonces of rustls's own again. That is safe because those are never sent:
/// this consumes them, and rustls seals nothing more with that secret after its Finished.
pub fn protected(
    mut flight: Vec<u8>,
    request: Request,
    suite: CipherSuite,
    secret: &[u8],
) -> Option<Vec<u8>> {
    let key = HandshakeKey::derive(suite, secret)?;
    let sealed = framing::records(&flight).skip_while(|(kind, _)| *kind != APPLICATION_DATA);
    let sealed = Vec::from_iter(sealed.map(|(_, body)| body));
    let mut output = flight[..sealed.first()?.start - HEADER_BYTES].to_vec();

    let mut messages = Vec::new();
    for (sequence, body) in (0..).zip(sealed) {
        let header = Aad::from(framing::header(APPLICATION_DATA, body.len()));
        let opened = key.aead.open_in_place(key.nonce(sequence), header, &mut flight[body]).ok()?;
        messages.extend_from_slice(opened.strip_suffix(&[HANDSHAKE])?);
    }
    let messages = answered(&messages, request, Version::Tls13)?;
    for (sequence, fragment) in (0..).zip(fragments(&messages, usize::from(request.bytes()) - 1)) {
        let mut body = [fragment, &[HANDSHAKE]].concat();
        let header = framing::header(APPLICATION_DATA, body.len() + aead::MAX_TAG_LEN);
        key.aead
            .seal_in_place_append_tag(key.nonce(sequence), Aad::from(header), &mut body)
            .ok()?;
        output.extend_from_slice(&header);
        output.extend_from_slice(&body);
    }
    Some(output)
}

/// The answer belongs in the first message.
fn answered(messages: &[u8], request: Request, version: Version) -> Option<Vec<u8>> {
    let first = framing::messages(messages).next()?;
    Some([&request.answered_in(first, version)?, &messages[first.len()..]].concat())
}

fn fragments(messages: &[u8], most_bytes: usize) -> impl Iterator<Item = &[u8]> {
    framing::messages(messages).flat_map(move |message| message.chunks(most_bytes))
}

struct HandshakeKey {
    aead: LessSafeKey,
    iv: [u8; NONCE_LEN],
}

impl HandshakeKey {
    /// RFC 8446, 7.3.
    fn derive(suite: CipherSuite, secret: &[u8]) -> Option<Self> {
        let (cipher, hash) = match suite {
            CipherSuite::TLS13_AES_128_GCM_SHA256 => (&aead::AES_128_GCM, hkdf::HKDF_SHA256),
            CipherSuite::TLS13_AES_256_GCM_SHA384 => (&aead::AES_256_GCM, hkdf::HKDF_SHA384),
            CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => {
                (&aead::CHACHA20_POLY1305, hkdf::HKDF_SHA256)
            }
            _ => return None,
        };
        let schedule = hkdf::Prk::new_less_safe(hash, secret);
        let (mut key, mut iv) = (Zeroizing::new([0; 32]), [0; NONCE_LEN]);
        let key = &mut key[..cipher.key_len()];
        expand_label(&schedule, b"tls13 key", key)?;
        expand_label(&schedule, b"tls13 iv", &mut iv)?;
        Some(Self { aead: LessSafeKey::new(UnboundKey::new(cipher, key).ok()?), iv })
    }

    /// RFC 8446, 5.3.
    fn nonce(&self, sequence: u64) -> Nonce {
        let mut nonce = self.iv;
        let counter = sequence.to_le_bytes();
        nonce.iter_mut().rev().zip(counter).for_each(|(byte, other)| *byte ^= other);
        Nonce::assume_unique_for_key(nonce)
    }
}

/// RFC 8446, 7.1, with an empty context.
fn expand_label(schedule: &hkdf::Prk, label: &[u8], output: &mut [u8]) -> Option<()> {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let info = [&[0, output.len() as u8, label.len() as u8], label, &[0]];
    schedule.expand(&info, Length(output.len())).ok()?.fill(output).ok()
}
