//! What a component may know of the world beside its channels: time, chance and its own heap.

use alloc::sync::Arc;
use core::time::Duration;

use bulkhead_abi::Notifications;

use crate::{HeapUsage, Inbox, Instant, Random};

/// The fields are public so that they can be borrowed apart, and so that a test can set them.
pub struct Context {
    /// The time at which this poll began.
    pub now: Instant,
    /// The Unix time of [`Instant::ZERO`]. It stays zero without a `clock` channel.
    pub unix_time_at_zero: Duration,
    /// Why the component was woken, since its last poll.
    pub notifications: Notifications,
    pub random: Random,
    /// Set for the one poll before which `random` was reseeded because of it.
    pub discontinuity: Option<Discontinuity>,
    pub heap: HeapGauge,
    pub inbox: Inbox,
}

impl Context {
    /// A context for a host other than the image: seeded, and with a heap that never fills.
    pub fn seeded(seed: u64) -> Self {
        let usage = HeapUsage { capacity_bytes: 64 << 20, used_bytes: 0, free_bytes: 64 << 20 };
        Self {
            now: Instant::ZERO,
            unix_time_at_zero: Duration::ZERO,
            notifications: Notifications::empty(),
            random: Random::from_number(seed),
            discontinuity: None,
            heap: HeapGauge::new(move || usage),
            inbox: Inbox::default(),
        }
    }

    pub fn unix_time(&self) -> Duration {
        self.unix_time_at_zero.saturating_add(self.now.since(Instant::ZERO))
    }
}

/// A sign that the machine has not simply run on. It may have been restored from a snapshot, and
/// then another copy has the same secrets. The greater is the stronger sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Discontinuity {
    /// A mere pause looks the same, so nothing that a client would miss may be thrown away.
    ClockJump,
    /// The hypervisor has changed the VM generation id, so this is a copy for certain.
    NewGeneration,
}

/// Tells how full the heap is at this moment.
///
/// An infallible allocation that fails is a panic. So whatever a client can make grow is admitted
/// only while this shows headroom, and is allocated with `try_reserve` if it can be large.
#[derive(Clone)]
pub struct HeapGauge(Arc<dyn Fn() -> HeapUsage + Send + Sync>);

impl HeapGauge {
    pub fn new(read: impl Fn() -> HeapUsage + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    /// It always shows room, so only the allocator itself can refuse.
    pub fn unlimited() -> Self {
        // Small enough that a percentage of it does not overflow.
        const BYTES: usize = usize::MAX / 1024;
        Self::new(|| HeapUsage { capacity_bytes: BYTES, used_bytes: 0, free_bytes: BYTES })
    }

    pub fn usage(&self) -> HeapUsage {
        (self.0)()
    }

    /// For code that cannot survive a failed allocation: free bytes alone may lie in small pieces.
    #[cfg(target_os = "none")]
    pub fn can_allocate(bytes: usize) -> bool {
        crate::allocator::has_block(bytes)
    }

    #[cfg(not(target_os = "none"))]
    pub fn can_allocate(bytes: usize) -> bool {
        #[cfg(feature = "hosting")]
        if let Some(has_block) = crate::arena::has_block(bytes) {
            return has_block;
        }
        let mut trial = alloc::vec::Vec::<u8>::new();
        let allocated = trial.try_reserve_exact(bytes).is_ok();
        core::hint::black_box(&trial);
        allocated
    }
}

/// The heap has no room for an allocation that may fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl From<alloc::collections::TryReserveError> for OutOfMemory {
    fn from(_: alloc::collections::TryReserveError) -> Self {
        Self
    }
}
