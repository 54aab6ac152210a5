//! How the heap is shared out.

use bulkhead_database::{Budget, Error};
use bulkhead_ipc::HeapGauge;

const MAX_CACHE_BYTES: usize = 256 << 20;
const MAX_LOG_BYTES: usize = 4 << 20;

pub fn budget(heap: &HeapGauge) -> Budget {
    let capacity = heap.usage().capacity_bytes;
    Budget {
        cache_bytes: (capacity / 6).min(MAX_CACHE_BYTES),
        log_bytes: (capacity / 8).min(MAX_LOG_BYTES),
    }
}

/// Has `open` try again with an eighth of the page cache if the sessions do not fit beside all of it.
/// Those of a released disk take more memory than when they were admitted.
pub fn open_with_cache_that_fits<T>(
    heap: &HeapGauge,
    mut open: impl FnMut(Budget) -> Result<T, Error>,
) -> Result<T, Error> {
    let whole = budget(heap);
    match open(whole) {
        Err(Error::NoRoom) => {}
        outcome => return outcome,
    }
    let opened = open(Budget { cache_bytes: whole.cache_bytes / 8, ..whole })?;
    log::warn!(
        "the stored sessions nearly fill the store's memory, so it is slower and may refuse new \
         ones; give the machine more memory, or delete sessions"
    );
    Ok(opened)
}

/// What one commit may hold of requests, again of replies, and again of wills.
pub fn batch_bytes(heap: &HeapGauge) -> usize {
    heap.usage().capacity_bytes / 16
}

/// What the caches may still take, while so much of the write-ahead log is in memory.
pub fn unfilled_cache_bytes(heap: &HeapGauge, cached_log_bytes: usize) -> usize {
    let Budget { cache_bytes, log_bytes } = budget(heap);
    cache_bytes.saturating_sub(bulkhead_sqlite::heap_bytes())
        + log_bytes.saturating_sub(cached_log_bytes)
}

/// Sessions and subscriptions leave the heap that the caches and the requests under way need.
pub fn has_room_for_index(heap: &HeapGauge) -> bool {
    let usage = heap.usage();
    usage.free_bytes >= usage.capacity_bytes / 4 + unfilled_cache_bytes(heap, 0)
}

/// What is left for sessions and subscriptions by the same rule, less the store's fixed needs.
pub fn index_capacity(heap: &HeapGauge) -> u64 {
    let (capacity, caches) = (heap.usage().capacity_bytes, budget(heap));
    (capacity - capacity / 4 - capacity / 16 - caches.cache_bytes - caches.log_bytes) as u64
}

/// Laxer than [`has_room_for_index`], so the same machine can always load what it has stored.
pub fn has_room_to_load_index(heap: &HeapGauge) -> bool {
    let usage = heap.usage();
    usage.free_bytes > usage.capacity_bytes / 5
}
