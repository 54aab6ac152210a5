//! What every part is given while it works: the time, the counters, and its budget.

use bulkhead_ipc::{Context, Instant, LogThrottle};

use crate::accounts::PollShares;
use crate::counters::Counters;
use crate::memory::Memory;
use crate::violation::Violation;
use crate::watch::Watches;

/// After so many deliveries, a source of work takes no new message in this poll.
const DELIVERIES_PER_BUDGET: usize = 8192;

pub struct Turn {
    pub now: Instant,
    pub unix_ms: u64,
    pub counters: Counters,
    pub memory: Memory,
    pub watches: Watches,
    pub shares: PollShares,
    /// This poll has left work for the next.
    pub has_more: bool,
    deliveries: usize,
    violation_log: LogThrottle<1>,
}

impl Turn {
    pub fn new(context: &Context) -> Self {
        Self {
            now: context.now,
            unix_ms: 0,
            counters: Counters::default(),
            memory: Memory::new(&context.heap),
            watches: Watches::default(),
            shares: PollShares::default(),
            has_more: false,
            deliveries: 0,
            violation_log: LogThrottle::default(),
        }
    }

    pub fn begin(&mut self, context: &Context) {
        self.now = context.now;
        self.unix_ms = context.unix_time().as_millis() as u64;
        self.has_more = false;
        self.watches.end_lapsed(self.now);
        self.shares.begin_poll();
    }

    /// Gives a source of work a budget of its own, so that none can starve the others.
    pub fn with_budget(&mut self, work: impl FnOnce(&mut Self)) {
        self.deliveries = 0;
        work(self);
        self.has_more |= self.is_spent();
    }

    pub fn spend_delivery(&mut self) {
        self.deliveries += 1;
    }

    /// Of the present budget.
    pub fn deliveries(&self) -> usize {
        self.deliveries
    }

    pub fn is_spent(&self) -> bool {
        self.deliveries >= DELIVERIES_PER_BUDGET
    }

    pub fn note_violation(&mut self, violation: Violation) {
        self.counters.peer_violations += 1;
        if self.violation_log.allows(0, self.now) {
            log::warn!("another component broke its protocol: {violation:?}");
        }
    }
}
