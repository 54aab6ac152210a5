//! The cache of expanded keys.

use alloc::vec::Vec;

use bulkhead_protocol_net::tls::Suite;
use bulkhead_tls_records::{Direction, Key, Keys, Traffic};

/// The cache takes this part of the heap, within the bounds below.
const CACHE_HEAP_DIVISOR: usize = 16;
const MIN_CACHED_KEYS: usize = 64;
const MAX_CACHED_KEYS: usize = 32 * 1024;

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

    pub fn of(&mut self, slot: u32) -> SlotKeys<'_> {
        SlotKeys { cache: self, slot }
    }

    fn key(&mut self, slot: u32, way: Direction, suite: Suite, traffic: &Traffic) -> &Key {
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

/// One connection's part of the cache.
pub struct SlotKeys<'a> {
    cache: &'a mut KeyCache,
    slot: u32,
}

impl Keys for SlotKeys<'_> {
    #[inline]
    fn key(&mut self, way: Direction, suite: Suite, traffic: &Traffic) -> &Key {
        self.cache.key(self.slot, way, suite, traffic)
    }

    fn forget(&mut self, way: Direction) {
        self.cache.forget(self.slot, way);
    }
}
