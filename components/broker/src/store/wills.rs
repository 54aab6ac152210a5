//! What a shard must remember of the wills in the store, beyond its requests.

use core::time::Duration;

use bulkhead_ipc::{Instant, PagedQueue};
use bulkhead_protocol_mqtt::shard::ConnectionId;
use bulkhead_protocol_mqtt::store::{Answer, ToStore, WillEnd, WillId};

/// How soon the end of a will is sent again to a store whose disk was failing.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub fn will_id(ConnectionId { slot, serial }: ConnectionId) -> WillId {
    WillId(u64::from(slot.0) << u32::BITS | u64::from(serial))
}

pub struct Wills {
    /// The ends that the store has refused. It takes no new will meanwhile, so there are no more of
    /// them than the shard had connections.
    refused_ends: PagedQueue<(WillId, WillEnd)>,
    has_new_refusal: bool,
    retry_at: Instant,
    /// A shard has restarted, and no request from this number on has found all its wills published.
    lost_since: Option<u64>,
    /// Of the wills that the store has published by itself: how many this shard has heard of, and
    /// how many it knows every shard to have delivered.
    heard: u64,
    delivered: u64,
}

impl Wills {
    pub(super) fn new() -> Self {
        Self {
            refused_ends: PagedQueue::default(),
            has_new_refusal: false,
            retry_at: Instant::ZERO,
            lost_since: Some(0),
            heard: 0,
            delivered: 0,
        }
    }

    /// Whether the store may still have to publish the wills of a shard that is gone.
    pub fn may_be_lost(&self) -> bool {
        self.lost_since.is_some()
    }

    /// How many the shard has heard of, if another shard may have yet to deliver one.
    pub fn undelivered(&self) -> Option<u64> {
        (self.heard > self.delivered).then_some(self.heard)
    }

    pub fn note_delivered(&mut self, count: u64) {
        self.delivered = self.delivered.max(count);
    }

    pub fn retry_at(&self) -> Option<Instant> {
        (!self.refused_ends.is_empty()).then_some(self.retry_at)
    }

    pub(super) fn note_heard(&mut self) {
        self.heard += 1;
    }

    pub(super) fn expect_lost(&mut self, next_request: u64) {
        self.lost_since = Some(next_request);
    }

    pub(super) fn on_answer(&mut self, number: u64, request: ToStore, answer: Answer) {
        if let ToStore::EndWill { will, end } = request
            && answer.is_refusal()
        {
            // The shard's own copy is gone by the next try, so the store must tell the shards.
            let end = if end == WillEnd::Publish { WillEnd::Delay } else { end };
            self.refused_ends.push((will, end));
            self.has_new_refusal = true;
        } else if let Answer::PublishedLostWills { is_recovered: true, .. } = answer {
            self.lost_since.take_if(|since| *since <= number);
        }
    }

    /// Puts the next try off, if one has been refused since the last call.
    pub(super) fn is_retry_due(&mut self, now: Instant) -> bool {
        if core::mem::take(&mut self.has_new_refusal) {
            self.retry_at = now + RETRY_INTERVAL;
        }
        now >= self.retry_at
    }

    pub(super) fn pop_refused_end(&mut self) -> Option<(WillId, WillEnd)> {
        self.refused_ends.pop()
    }
}
