//! The nonces that keep a command from being replayed.
//!
//! Each names this life of `config` by a random number, so none is good after a restart, after a
//! reboot or on another appliance, and nothing has to outlive a restart. Giving one out stores
//! nothing, so no flood of requests can crowd out an operator's.

use alloc::collections::BTreeSet;
use core::time::Duration;

use bulkhead_control::Nonce;
use bulkhead_ipc::{Instant, Random};

/// How long a broker shard could hold a command back.
pub const NONCE_LIFETIME: Duration = Duration::from_secs(30);
/// A nonce is also stale once this many later ones have been spent.
pub const MAX_SPENT_NONCES: usize = 64;

pub(crate) struct Nonces {
    issuer: [u8; 16],
    /// A serial is the time of issue in nanoseconds, raised where that is needed to be unique.
    last_serial: u64,
    /// No serial up to this one is good.
    floor: u64,
    spent: BTreeSet<u64>,
}

impl Nonces {
    pub fn new(random: &mut Random) -> Self {
        Self { issuer: random.bytes(), last_serial: 0, floor: 0, spent: BTreeSet::new() }
    }

    pub fn issue(&mut self, now: Instant) -> Nonce {
        self.last_serial = now.as_nanos().max(self.last_serial + 1);
        Nonce { issuer: self.issuer, serial: self.last_serial }
    }

    /// Whether the nonce was good. It is no longer.
    pub fn spend(&mut self, Nonce { issuer, serial }: Nonce, now: Instant) -> bool {
        let is_good = issuer == self.issuer
            && (self.floor + 1..=self.last_serial).contains(&serial)
            && now.since(Instant::from_nanos(serial)) <= NONCE_LIFETIME
            && self.spent.insert(serial);
        if self.spent.len() > MAX_SPENT_NONCES {
            self.floor = self.spent.pop_first().unwrap_or(self.floor);
        }
        is_good
    }
}
