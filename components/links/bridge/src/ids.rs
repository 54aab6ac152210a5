//! Packet ids: the bridge's own, and a set of them in constant space and time.

use alloc::vec::Vec;

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::RESERVED_PACKET_ID;

/// For the bridge's own packets. The store gives it to no message.
pub const OWN_PACKET_ID: PacketId = PacketId::new(RESERVED_PACKET_ID).unwrap();

const WORDS: usize = (u16::MAX as usize + 1) / u64::BITS as usize;

/// It takes no memory until its first id.
#[derive(Default)]
pub struct IdSet(Vec<u64>);

impl IdSet {
    /// Says whether the id is new.
    pub fn insert(&mut self, id: PacketId) -> bool {
        self.0.resize(WORDS, 0);
        let (word, bit) = place(id);
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }

    /// Says whether the id was there.
    pub fn remove(&mut self, id: PacketId) -> bool {
        let was_there = self.contains(id);
        if was_there {
            let (word, bit) = place(id);
            self.0[word] &= !bit;
        }
        was_there
    }

    pub fn contains(&self, id: PacketId) -> bool {
        let (word, bit) = place(id);
        self.0.get(word).is_some_and(|bits| bits & bit != 0)
    }

    pub fn insert_all(&mut self) {
        self.0.clear();
        self.0.resize(WORDS, u64::MAX);
    }
}

fn place(id: PacketId) -> (usize, u64) {
    (usize::from(id.get() / 64), 1 << (id.get() % 64))
}
