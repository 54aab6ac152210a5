//! What a component may know of the world beside its channels: time, chance and its own heap.

use alloc::sync::Arc;
use core::time::Duration;

use bulkhead_abi::Notifications;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::{Inbox, Instant};

/// The fields are public so that they can be borrowed apart, and so that a test can set them.
pub struct Context {
    /// The time at which this poll began.
    pub now: Instant,
    /// The Unix time of [`Instant::ZERO`]. It stays zero without a `clock` channel.
    pub unix_time_at_zero: Duration,
    /// Why the component was woken, since its last poll.
    pub notifications: Notifications,
    pub random: Random,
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
            random: Random(Some(ChaCha20Rng::seed_from_u64(seed))),
            heap: HeapGauge::new(move || usage),
            inbox: Inbox::default(),
        }
    }

    pub fn unix_time(&self) -> Duration {
        self.unix_time_at_zero.saturating_add(self.now.since(Instant::ZERO))
    }
}

/// A ChaCha20 generator, which the runtime seeds and reseeds from the `entropy` channel.
///
/// Using one that has no seed panics, so a manifest that forgets the channel fails at once.
#[derive(Default)]
pub struct Random(Option<ChaCha20Rng>);

impl Random {
    /// Mixes `seed` into the state. The old state cannot be worked out from the new one.
    pub fn reseed(&mut self, mut seed: [u8; 32]) {
        if self.0.is_some() {
            let carried: [u8; 32] = self.bytes();
            seed.iter_mut().zip(carried).for_each(|(byte, other)| *byte ^= other);
        }
        self.0 = Some(ChaCha20Rng::from_seed(seed));
    }

    pub fn is_seeded(&self) -> bool {
        self.0.is_some()
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.as_mut().expect("the generator has no seed").fill_bytes(bytes);
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapUsage {
    pub capacity_bytes: usize,
    /// What live allocations occupy.
    pub used_bytes: usize,
    /// What an allocation of any size could draw on. It may lie in several pieces.
    pub free_bytes: usize,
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

    pub fn usage(&self) -> HeapUsage {
        (self.0)()
    }

    /// For code that cannot survive a failed allocation: free bytes alone may lie in small pieces.
    #[cfg(target_os = "none")]
    pub fn can_allocate(bytes: usize) -> bool {
        crate::runtime::has_block(bytes)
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
