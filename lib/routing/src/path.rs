//! A topic as the digests of its levels.

use alloc::vec::Vec;

use siphasher::sip128::SipHasher13;

/// A deeper filter cannot be subscribed to. Names may have any depth.
pub const MAX_FILTER_LEVELS: usize = 256;

/// 96 bits of a keyed hash. It stands for a level's text, so that every level costs the same few
/// bytes. Clients do not know the key, and cannot meet a collision by chance.
pub(crate) type Digest = [u32; 3];

pub(crate) const PLUS: Digest = [0; 3];

/// A name or a filter, ready for look-ups. One value is reused for topic after topic.
pub struct Path {
    hasher: SipHasher13,
    /// Without a final `#`, and cut off one level below the deepest filter.
    pub(crate) levels: Vec<Digest>,
    /// It ends with `#`.
    pub(crate) open: bool,
    /// It starts with `$`, so no leading wildcard matches it (MQTT 3.1.1, 4.7.2).
    pub(crate) reserved: bool,
}

impl Path {
    pub fn new(key: &[u8; 16]) -> Self {
        let levels = Vec::with_capacity(MAX_FILTER_LEVELS + 1);
        Self { hasher: SipHasher13::new_with_key(key), levels, open: false, reserved: false }
    }

    pub fn set(&mut self, topic: &str) -> &Self {
        self.levels.clear();
        self.open = false;
        self.reserved = topic.starts_with('$');
        for level in topic.as_bytes().split(|&byte| byte == b'/').take(MAX_FILTER_LEVELS + 1) {
            match level {
                b"#" => self.open = true,
                b"+" => self.levels.push(PLUS),
                _ => {
                    let hash = self.hasher.hash(level);
                    self.levels.push([hash.h1 as u32, (hash.h1 >> 32) as u32, hash.h2 as u32]);
                }
            }
        }
        self
    }
}

/// Spreads `value` over all bits. It is no defence by itself: one input must be secret.
pub(crate) fn mix(state: u64, value: u64) -> u64 {
    const ODD_GOLDEN_RATIO: u128 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(state ^ value) * ODD_GOLDEN_RATIO;
    product as u64 ^ (product >> 64) as u64
}

pub(crate) fn word(digest: &Digest) -> u64 {
    u64::from(digest[0]) << 32 | u64::from(digest[1])
}
