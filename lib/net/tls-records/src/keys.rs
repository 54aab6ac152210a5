//! Traffic secrets, and the keys that follow from them (RFC 8446, 7).

use bulkhead_protocol_net::tls::{MAX_SECRET_BYTES, Suite};
use ring::aead::{self, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf;
use zeroize::{Zeroize, Zeroizing};

const MAX_KEY_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub enum Direction {
    Receive,
    Send,
}

/// Where one connection's expanded keys are kept.
pub trait Keys {
    /// The one that is kept, or else [`Key::derive`] of `traffic`.
    fn key(&mut self, way: Direction, suite: Suite, traffic: &Traffic) -> &Key;

    /// Overwrites the one that is kept.
    fn forget(&mut self, way: Direction);
}

/// One direction of a connection. It alone makes nonces, and each only once.
pub struct Traffic {
    secret: Zeroizing<[u8; MAX_SECRET_BYTES]>,
    /// Keys are replaced long before 32 bits run out. As bytes, it causes no padding.
    sequence: [u8; 4],
}

impl Traffic {
    /// `secret` is at most [`MAX_SECRET_BYTES`] long.
    pub fn new(secret: &[u8], sequence: u32) -> Self {
        let mut padded = Zeroizing::new([0; MAX_SECRET_BYTES]);
        padded[..secret.len()].copy_from_slice(secret);
        Self { secret: padded, sequence: sequence.to_ne_bytes() }
    }

    pub(crate) fn wipe(&mut self) {
        self.secret.zeroize();
    }

    /// How many records this secret has protected.
    #[inline]
    pub(crate) fn records(&self) -> u32 {
        u32::from_ne_bytes(self.sequence)
    }

    /// The nonce of the next record (RFC 8446, 5.3), unless the secret is used up.
    #[inline]
    pub(crate) fn next_nonce(&mut self, key: &Key) -> Option<Nonce> {
        let sequence = self.records();
        self.sequence = sequence.checked_add(1)?.to_ne_bytes();
        let mut nonce = key.iv;
        let counter = sequence.to_be_bytes();
        nonce.iter_mut().rev().zip(counter.iter().rev()).for_each(|(byte, other)| *byte ^= other);
        Some(Nonce::assume_unique_for_key(nonce))
    }

    /// Moves on to the next secret (RFC 8446, 7.2). It takes the keys, so that no sequence number can
    /// start again while the old key is still kept.
    pub(crate) fn update(&mut self, way: Direction, suite: Suite, keys: &mut impl Keys) {
        let schedule = self.schedule(suite);
        expand_label(&schedule, b"traffic upd", &mut self.secret[..suite.secret_bytes()]);
        self.sequence = [0; 4];
        keys.forget(way);
    }

    fn schedule(&self, suite: Suite) -> hkdf::Prk {
        let hash = match suite {
            Suite::Aes256GcmSha384 => hkdf::HKDF_SHA384,
            Suite::Aes128GcmSha256
            | Suite::ChaCha20Poly1305Sha256
            | Suite::Tls12Aes128Gcm
            | Suite::Tls12Aes256Gcm
            | Suite::Tls12ChaCha20Poly1305
            | Suite::Plain => hkdf::HKDF_SHA256,
        };
        hkdf::Prk::new_less_safe(hash, &self.secret[..suite.secret_bytes()])
    }
}

#[derive(Clone)]
pub struct Key {
    pub(crate) aead: LessSafeKey,
    iv: [u8; NONCE_LEN],
}

impl Key {
    /// RFC 8446, 7.3.
    pub fn derive(suite: Suite, traffic: &Traffic) -> Self {
        let algorithm = match suite {
            Suite::Aes128GcmSha256 | Suite::Tls12Aes128Gcm => &aead::AES_128_GCM,
            Suite::Aes256GcmSha384 | Suite::Tls12Aes256Gcm => &aead::AES_256_GCM,
            Suite::ChaCha20Poly1305Sha256 | Suite::Tls12ChaCha20Poly1305 => {
                &aead::CHACHA20_POLY1305
            }
            Suite::Plain => unreachable!("it has no records"),
        };
        if suite.is_tls_1_2() {
            let secret = traffic.secret[..suite.secret_bytes()].split_last_chunk();
            let (key, iv) = secret.expect("it ends with an IV");
            return Self::new(algorithm, key, *iv);
        }
        let schedule = traffic.schedule(suite);
        let (mut key, mut iv) = (Zeroizing::new([0; MAX_KEY_BYTES]), [0; NONCE_LEN]);
        let key = &mut key[..algorithm.key_len()];
        expand_label(&schedule, b"key", key);
        expand_label(&schedule, b"iv", &mut iv);
        Self::new(algorithm, key, iv)
    }

    /// ring cannot wipe a key, so one is overwritten with this, which is of the largest kind.
    pub fn blank() -> Self {
        Self::new(&aead::AES_256_GCM, &[0; MAX_KEY_BYTES], [0; NONCE_LEN])
    }

    fn new(algorithm: &'static aead::Algorithm, key: &[u8], iv: [u8; NONCE_LEN]) -> Self {
        let key = UnboundKey::new(algorithm, key).expect("the key has the algorithm's length");
        Self { aead: LessSafeKey::new(key), iv }
    }
}

/// HKDF-Expand-Label with an empty context (RFC 8446, 7.1).
fn expand_label(schedule: &hkdf::Prk, label: &[u8], output: &mut [u8]) {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    const PREFIX: &[u8] = b"tls13 ";
    let lengths = [0, output.len() as u8, (PREFIX.len() + label.len()) as u8];
    schedule
        .expand(&[&lengths, PREFIX, label, &[0]], Length(output.len()))
        .and_then(|material| material.fill(output))
        .expect("the output is no longer than a hash");
}
