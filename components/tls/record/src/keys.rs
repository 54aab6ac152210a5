//! Traffic secrets, the keys that follow from them (RFC 8446, 7), and the cache of those keys.

use alloc::vec::Vec;

use bulkhead_protocol_net::tls::{MAX_SECRET_BYTES, Suite};
use ring::aead::{self, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf;
use zeroize::{Zeroize, Zeroizing};

const MAX_KEY_BYTES: usize = 32;

/// The cache takes this part of the heap, within the bounds below.
const CACHE_HEAP_DIVISOR: usize = 16;
const MIN_CACHED_KEYS: usize = 64;
const MAX_CACHED_KEYS: usize = 32 * 1024;

#[derive(Clone, Copy)]
pub enum Direction {
    Receive,
    Send,
}

/// One direction of a connection. It alone makes nonces, and each only once.
pub struct Traffic {
    secret: Zeroizing<[u8; MAX_SECRET_BYTES]>,
    /// Keys are replaced long before 32 bits run out.
    sequence: u32,
}

impl Traffic {
    /// `secret` is at most [`MAX_SECRET_BYTES`] long.
    pub fn new(secret: &[u8], sequence: u32) -> Self {
        let mut padded = Zeroizing::new([0; MAX_SECRET_BYTES]);
        padded[..secret.len()].copy_from_slice(secret);
        Self { secret: padded, sequence }
    }

    pub fn wipe(&mut self) {
        self.secret.zeroize();
    }

    /// How many records this secret has protected.
    pub fn records(&self) -> u32 {
        self.sequence
    }

    /// The nonce of the next record (RFC 8446, 5.3), unless the secret is used up.
    pub fn next_nonce(&mut self, key: &Key) -> Option<Nonce> {
        let sequence = self.sequence;
        self.sequence = sequence.checked_add(1)?;
        let mut nonce = key.iv;
        let counter = sequence.to_be_bytes();
        nonce.iter_mut().rev().zip(counter.iter().rev()).for_each(|(byte, other)| *byte ^= other);
        Some(Nonce::assume_unique_for_key(nonce))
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
    pub aead: LessSafeKey,
    iv: [u8; NONCE_LEN],
}

impl Key {
    /// RFC 8446, 7.3.
    fn derive(suite: Suite, traffic: &Traffic) -> Self {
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
    fn blank() -> Self {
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

struct Entry {
    /// The slot and direction that the key belongs to.
    owner: Option<usize>,
    key: Key,
}

/// Expanded keys, which are five times the size of a whole slot. Slots are dense, so mapping them
/// straight onto entries spreads them evenly and costs an idle connection nothing.
pub struct KeyCache {
    entries: Vec<Entry>,
    blank: Key,
    pub misses: u64,
    pub has_retired_a_key: bool,
}

impl KeyCache {
    pub fn new(heap_bytes: usize) -> Self {
        let wanted = heap_bytes / CACHE_HEAP_DIVISOR / size_of::<Entry>();
        let count = 1 << wanted.clamp(MIN_CACHED_KEYS, MAX_CACHED_KEYS).ilog2();
        let blank = Key::blank();
        let entries = (0..count).map(|_| Entry { owner: None, key: blank.clone() }).collect();
        Self { entries, blank, misses: 0, has_retired_a_key: false }
    }

    pub fn key(&mut self, slot: u32, way: Direction, suite: Suite, traffic: &Traffic) -> &Key {
        let (owner, index) = self.locate(slot, way);
        let entry = &mut self.entries[index];
        if entry.owner != Some(owner) {
            self.misses += 1;
            if matches!(suite, Suite::ChaCha20Poly1305Sha256 | Suite::Tls12ChaCha20Poly1305) {
                // Its key is too short to cover the one before.
                entry.key = self.blank.clone();
                core::hint::black_box(&*entry);
            }
            *entry = Entry { owner: Some(owner), key: Key::derive(suite, traffic) };
        }
        &entry.key
    }

    /// Moves on to the next secret (RFC 8446, 7.2). That happens here, so that no sequence number
    /// can start again while the old key is still cached.
    pub fn update(&mut self, slot: u32, way: Direction, suite: Suite, traffic: &mut Traffic) {
        let schedule = traffic.schedule(suite);
        expand_label(&schedule, b"traffic upd", &mut traffic.secret[..suite.secret_bytes()]);
        traffic.sequence = 0;
        self.forget(slot, way);
    }

    pub fn forget(&mut self, slot: u32, way: Direction) {
        self.has_retired_a_key = true;
        let (owner, index) = self.locate(slot, way);
        if self.entries[index].owner == Some(owner) {
            self.entries[index] = Entry { owner: None, key: self.blank.clone() };
        }
    }

    pub fn clear(&mut self) {
        self.has_retired_a_key = true;
        self.entries.fill_with(|| Entry { owner: None, key: self.blank.clone() });
    }

    fn locate(&self, slot: u32, way: Direction) -> (usize, usize) {
        let owner = slot as usize * 2 + way as usize;
        (owner, owner & (self.entries.len() - 1))
    }
}
