//! When a handshake may begin, and whose SYNs the netstack is to drop meanwhile.
//!
//! In a storm, what is refused early costs least: a dropped SYN comes again after TCP's growing
//! pauses, a reset connection at once, and an abandoned handshake has wasted its cryptography.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{Context, Instant, Wake};
use bulkhead_protocol_net::stream::{Down, EVERY_SOURCE, MAX_DEFERRED};

use crate::fairness::Source;
use crate::outbox::Outbox;
use crate::places::Places;

/// With less of the heap free nothing new is taken on, so that small allocations never fail.
pub const RESERVE_BYTES: usize = 384 * 1024;
/// With this many ClientHellos waiting for their turn, all SYNs are dropped until half are left.
const MAX_BACKLOG: usize = 256;
/// How soon it looks again at those who wait for others to stall.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

/// What the netstack has been told.
#[derive(Default)]
pub struct Deferrals {
    is_closed: bool,
    defers_all: bool,
    deferred: Vec<Source>,
}

impl Deferrals {
    pub fn announce(&mut self, places: &Places, netstack: &mut Outbox, context: &Context) {
        let (fairness, Deferrals { is_closed, defers_all, deferred }) = (&places.fairness, self);
        let open = !places.over_budget()
            && netstack.is_empty()
            && context.heap.usage().free_bytes >= RESERVE_BYTES;
        if core::mem::replace(is_closed, !open) == open {
            netstack.send(Down::Admission { open });
        }
        // A netstack that does not read must not make these pile up.
        if !netstack.is_empty() {
            return;
        }
        let is_deferred =
            fairness.backlog() >= if *defers_all { MAX_BACKLOG / 2 } else { MAX_BACKLOG };
        if core::mem::replace(defers_all, is_deferred) != is_deferred {
            netstack.send(Down::Defer { source: EVERY_SOURCE, is_deferred });
        }
        for Source(source) in
            deferred.extract_if(.., |it| fairness.has_thinned_out(*it, context.now))
        {
            netstack.send(Down::Defer { source, is_deferred: false });
        }
        let crowded = fairness.crowded(context.now).filter(|source| !deferred.contains(source));
        if let Some(source) = crowded.filter(|_| deferred.len() < MAX_DEFERRED) {
            deferred.push(source);
            netstack.send(Down::Defer { source: source.0, is_deferred: true });
        }
    }

    pub fn next_review(&self, places: &Places, now: Instant) -> Wake {
        let lacks_room = places.fairness.backlog() > 0 && !places.can_start_another();
        (lacks_room || !self.deferred.is_empty()).then(|| now + REVIEW_INTERVAL).into()
    }
}
