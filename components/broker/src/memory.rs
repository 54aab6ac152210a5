//! How full the heap is, in the steps at which the shard changes its ways.

use bulkhead_ipc::{HeapGauge, HeapUsage, OutOfMemory, Shared, join};
use bulkhead_protocol_net::stream::MAX_SLOTS;

/// A subscriber with this much waiting holds its publishers up.
const LAG_BYTES: usize = 1 << 20;
/// The same while memory is tight.
pub const TIGHT_LAG_BYTES: usize = 32 * 1024;
/// The most that waits for one subscriber.
pub const MAX_ALLOWANCE_BYTES: usize = 64 << 20;

/// Each connection also takes a slot in `netstack` and `tls-record`, which cannot tell
/// identities apart. Their heaps grow in step with the shard's, so the shard keeps them from filling
/// up: it has room for as many connections as the smallest heap does, and for one more for so many
/// bytes of its own beyond the smallest.
const SMALLEST_HEAP_BYTES: usize = 4 << 20;
const SMALLEST_CONNECTIONS: usize = 7680;
const HEAP_BYTES_PER_CONNECTION: usize = 272;
/// The same for the connections that also take a slot in `websocket`, whose heap grows far less.
const SMALLEST_WEBSOCKETS: usize = 16_384;
const HEAP_BYTES_PER_WEBSOCKET: usize = 2304;

pub struct Memory {
    heap: HeapGauge,
    /// In the tables of connections and subscriptions, when this poll began.
    pub vacant_bytes: usize,
}

impl Memory {
    pub fn new(heap: &HeapGauge) -> Self {
        Self { heap: heap.clone(), vacant_bytes: 0 }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.heap.usage().capacity_bytes
    }

    /// What the identities share. The rest is for messages on their way.
    pub fn shared_bytes(&self) -> usize {
        self.capacity_bytes() / 10 * 9
    }

    pub fn used_bytes(&self) -> usize {
        let usage = self.heap.usage();
        usage.capacity_bytes.saturating_sub(self.free_bytes(usage))
    }

    /// What an identity with that share may have in messages on their way, however full the rest is.
    pub fn transit_bytes(&self, share_percent: usize) -> usize {
        if self.can_lend(0) { self.capacity_bytes() / 16 / 100 * share_percent } else { 0 }
    }

    pub fn max_connections(&self) -> usize {
        let beyond_bytes = self.capacity_bytes().saturating_sub(SMALLEST_HEAP_BYTES);
        (beyond_bytes / HEAP_BYTES_PER_CONNECTION).clamp(SMALLEST_CONNECTIONS, MAX_SLOTS as usize)
    }

    pub fn max_websockets(&self) -> usize {
        let beyond_bytes = self.capacity_bytes().saturating_sub(SMALLEST_HEAP_BYTES);
        SMALLEST_WEBSOCKETS + beyond_bytes / HEAP_BYTES_PER_WEBSOCKET
    }

    /// Queues are kept short, and buffers beyond an identity's share give way after a while.
    pub fn is_tight(&self) -> bool {
        let usage = self.heap.usage();
        self.free_bytes(usage) < usage.capacity_bytes / 4
    }

    /// Such buffers give way at once.
    pub fn is_critical(&self) -> bool {
        !self.leaves(6, 0)
    }

    /// Whether what established clients need may take `bytes` more.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.leaves(16, bytes)
    }

    /// Whether what can wait or be refused may take `bytes` more.
    pub fn can_lend(&self, bytes: usize) -> bool {
        self.leaves(8, bytes)
    }

    /// Copies `parts` into one allocation, if the heap can spare it.
    pub fn join(&self, parts: &[&[u8]]) -> Result<Shared, OutOfMemory> {
        join(parts, &self.heap)
    }

    pub fn heap(&self) -> &HeapGauge {
        &self.heap
    }

    /// What large packets that are still arriving may take together, if there are several.
    pub fn large_packets_bytes(&self) -> usize {
        self.heap.usage().capacity_bytes / 4
    }

    /// A longer packet could never be both received and queued.
    pub fn max_packet_bytes(&self) -> usize {
        self.heap.usage().capacity_bytes / 3
    }

    pub fn lag_bytes(&self) -> usize {
        if self.is_tight() { TIGHT_LAG_BYTES } else { LAG_BYTES }
    }

    /// What a stalled subscriber may keep waiting. It shrinks as others take theirs.
    pub fn allowance_bytes(&self) -> usize {
        let usage = self.heap.usage();
        (usage.free_bytes.saturating_sub(usage.capacity_bytes / 4) / 2).min(MAX_ALLOWANCE_BYTES)
    }

    /// Vacant slots count as free, or a peak would keep clients out long after it has passed.
    fn free_bytes(&self, usage: HeapUsage) -> usize {
        usage.free_bytes + self.vacant_bytes.min(usage.capacity_bytes / 12)
    }

    fn leaves(&self, divisor: usize, bytes: usize) -> bool {
        let usage = self.heap.usage();
        usage.free_bytes >= usage.capacity_bytes / divisor + bytes
    }
}
