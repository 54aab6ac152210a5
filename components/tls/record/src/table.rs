//! The established connections, which both directions work on, and the heap that they may take.

use bulkhead_ipc::HeapGauge;
use bulkhead_protocol_net::stream::Handle;
use bulkhead_tables::Slab;

use crate::connection::Connection;
use crate::counters::Counters;
use crate::key_cache::KeyCache;
use crate::partials::Partials;

/// With less of the heap free, no connection is adopted: the rest is for established ones.
const RESERVE_BYTES: usize = 512 * 1024;

/// Admission closes earlier, so that the handshakes under way still find room.
const ADMISSION_RESERVE_BYTES: usize = RESERVE_BYTES + 256 * 1024;

/// Partial records may take this part of the heap, or less if less is free.
const PARTIALS_HEAP_DIVISOR: usize = 2;

/// What they may take even if that closes admission.
const MIN_PARTIALS_BYTES: usize = 256 * 1024;

/// What partial records leave free, for the small allocations that cannot fail gracefully.
const FLOOR_BYTES: usize = 128 * 1024;

/// The fields are public so that they can be borrowed apart.
pub struct Table {
    pub connections: Slab<Connection>,
    pub keys: KeyCache,
    pub partials: Partials,
    /// A connection whose key has sealed enough. Only the inbound side can tell the broker.
    pub worn_out: Option<Handle>,
    pub counters: Counters,
    max_partial_bytes: usize,
}

impl Table {
    pub fn new(heap: &HeapGauge) -> Self {
        Self {
            connections: Slab::default(),
            keys: KeyCache::new(heap.usage().capacity_bytes),
            partials: Partials::default(),
            worn_out: None,
            counters: Counters::default(),
            max_partial_bytes: 0,
        }
    }

    pub fn clear(&mut self) {
        self.connections = Slab::default();
        self.worn_out = None;
        self.keys.clear();
        self.partials = Partials::default();
    }

    /// Sets the limit on partial records for this poll.
    pub fn measure(&mut self, heap: &HeapGauge) {
        let heap = heap.usage();
        let within_reach = self.partials.held_bytes() + heap.free_bytes;
        // They leave admission open if they can, or one client could shut the operator out.
        let least = within_reach.saturating_sub(FLOOR_BYTES).min(MIN_PARTIALS_BYTES);
        let spare = within_reach.saturating_sub(ADMISSION_RESERVE_BYTES + FLOOR_BYTES);
        self.max_partial_bytes = spare.max(least).min(heap.capacity_bytes / PARTIALS_HEAP_DIVISOR);
    }

    /// Whether the partial records are within their limit, with so many bytes more.
    pub fn partials_fit(&self, more_bytes: usize) -> bool {
        self.partials.held_bytes() + more_bytes <= self.max_partial_bytes
    }

    /// Whether new handshakes may begin.
    pub fn admits(&self, heap: &HeapGauge) -> bool {
        self.can_grow(heap, ADMISSION_RESERVE_BYTES)
    }

    pub fn has_room_at(&self, slot: u32, heap: &HeapGauge) -> bool {
        if self.connections.has_page_of(slot) {
            self.can_grow(heap, RESERVE_BYTES)
        } else {
            heap.usage().free_bytes >= RESERVE_BYTES
        }
    }

    /// Vacant slots count as free, or a peak would keep clients out long after it has passed.
    fn can_grow(&self, heap: &HeapGauge, reserve_bytes: usize) -> bool {
        let vacant_bytes = self.connections.vacant_bytes().min(RESERVE_BYTES - FLOOR_BYTES);
        heap.usage().free_bytes + vacant_bytes >= reserve_bytes
    }
}

/// The connection that `handle` names, unless it has ended.
pub fn find(connections: &mut Slab<Connection>, handle: Handle) -> Option<&mut Connection> {
    connections.get_mut(handle.slot).filter(|found| found.handle == handle)
}
