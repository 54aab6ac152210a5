//! The TLS record layer (RFC 8446, 5) between one core's netstack and its broker. The bytes of a
//! listener without TLS pass through unchanged, so that every connection takes one way.
//!
//! It owns the traffic secrets of that core's established connections. It trusts the handshake for
//! the identity and the secrets of a new connection, but not to touch one that is established, and
//! it trusts no byte from the netstack or the broker.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod adoption;
mod connection;
mod counters;
mod inbound;
mod keys;
mod outbound;
mod partials;
mod tls12;
mod wire;

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_crypto_runtime as _;
use bulkhead_ipc::{
    Channel, Component, Context, Discontinuity, HeapGauge, Instant, MAX_TAIL_BYTES, Protocol,
    Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_net::stream::{Down, Handle, MAX_DATA_BYTES, Up};
use bulkhead_protocol_net::tls::{Handover, Receipt};
use bulkhead_tables::Slab;

use adoption::Leftover;
use connection::Connection;
use counters::{Counters, Readings};
use keys::KeyCache;
use partials::Partials;
use wire::{KEY_UPDATE_HEADER, OVERHEAD_BYTES};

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

/// How long the rings to both neighbours may stay full. See [`RecordLayer::watch_for_jam`].
const JAM_TIMEOUT: Duration = Duration::from_secs(10);

/// The most that one message from the broker becomes: a KeyUpdate and a full record.
const MAX_SEALED_BYTES: usize = KEY_UPDATE_HEADER.len() + 1 + MAX_DATA_BYTES + 2 * OVERHEAD_BYTES;
const _: () = assert!(MAX_SEALED_BYTES <= MAX_TAIL_BYTES);

pub struct RecordLayer {
    netstack: Channel<Down, Up>,
    broker: Channel<Up, Down>,
    handshake: Channel<Receipt, Handover>,
    connections: Slab<Connection>,
    keys: KeyCache,
    partials: Partials,
    max_partial_bytes: usize,
    leftover: Leftover,
    /// Where records are sealed on their way to the netstack.
    sealed: Vec<u8>,
    /// The next slot to reset, after the broker restarted or a snapshot was restored.
    sweep: Option<u32>,
    /// What waits in the handshake's ring may have been there when a snapshot was taken.
    has_stale_handovers: bool,
    /// A connection whose key has sealed enough. Only the inbound side can tell the broker.
    worn_out: Option<Handle>,
    owes_all_closed: bool,
    broker_admits: bool,
    announced_admission: bool,
    jammed_since: Option<Instant>,
    counters: Counters,
}

impl Component for RecordLayer {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        Ok(Self {
            netstack: wiring.channel("ciphertext")?,
            broker: wiring.channel("plaintext")?,
            handshake: wiring.channel("keys")?,
            connections: Slab::default(),
            keys: KeyCache::new(context.heap.usage().capacity_bytes),
            partials: Partials::default(),
            max_partial_bytes: 0,
            leftover: Leftover::None,
            sealed: Vec::with_capacity(MAX_SEALED_BYTES),
            sweep: None,
            has_stale_handovers: false,
            worn_out: None,
            owes_all_closed: false,
            broker_admits: true,
            announced_admission: true,
            jammed_since: None,
            counters: Counters::default(),
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if context.discontinuity == Some(Discontinuity::NewGeneration) {
            self.reset_all();
        }
        let heap = context.heap.usage();
        let within_reach = self.partials.held_bytes() + heap.free_bytes;
        // They leave admission open if they can, or one client could shut the operator out.
        let least = within_reach.saturating_sub(FLOOR_BYTES).min(MIN_PARTIALS_BYTES);
        let spare = within_reach.saturating_sub(ADMISSION_RESERVE_BYTES + FLOOR_BYTES);
        self.max_partial_bytes = spare.max(least).min(heap.capacity_bytes / PARTIALS_HEAP_DIVISOR);

        // Rings that are full again at the end of each poll are busy, not jammed.
        if self.jammed_since.is_some() && (self.broker_has_room() || self.netstack_has_room()) {
            self.jammed_since = None;
        }
        let mut busy = self.pass_handovers(context);
        busy |= self.pass_inbound(context);
        busy |= self.pass_outbound(context);
        self.announce_admission(context);
        if busy || (self.worn_out.is_some() && self.broker_has_room()) {
            return Wake::Now;
        }
        let has_room = self.broker_has_room();
        let record_deadline = self.partials.first_deadline().filter(|_| has_room);
        self.watch_for_jam(context).min(record_deadline.map(|(deadline, _)| deadline).into())
    }

    /// The key of a connection that goes on may stay on the stack, as it does in the cache.
    fn has_retired_a_key(&mut self) -> bool {
        core::mem::take(&mut self.keys.has_retired_a_key)
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            tls_connections: self.connections.len().into(),
            partial_record_bytes: self.partials.held_bytes() as u64,
            key_cache_misses: self.keys.misses,
        };
        readings.report(report);
        self.counters.report(report);
    }
}

impl RecordLayer {
    /// The machine that the snapshot was taken of has gone on with these keys. Another record under
    /// one of them would use a nonce a second time, and so give both plaintexts away.
    fn reset_all(&mut self) {
        self.sweep = Some(0);
        self.owes_all_closed = true;
        self.has_stale_handovers = true;
        self.leftover = Leftover::None;
    }

    /// Vacant slots count as free, or a peak would keep clients out long after it has passed.
    fn can_grow(&self, heap: &HeapGauge, reserve_bytes: usize) -> bool {
        let vacant_bytes = self.connections.vacant_bytes().min(RESERVE_BYTES - FLOOR_BYTES);
        heap.usage().free_bytes + vacant_bytes >= reserve_bytes
    }

    fn announce_admission(&mut self, context: &Context) {
        let open = self.broker_admits && self.can_grow(&context.heap, ADMISSION_RESERVE_BYTES);
        if open != self.announced_admission
            && self.netstack.send(Down::Admission { open }, &[]).is_ok()
        {
            self.announced_admission = open;
        }
    }

    /// While both rings are full neither neighbour is read, so if both had faulted, neither restart
    /// would ever be seen. A broker must always drain its ring, so after a while it is rejected,
    /// and from then on its channel can be read without any room.
    fn watch_for_jam(&mut self, context: &mut Context) -> Wake {
        if self.broker_has_room() || self.netstack_has_room() {
            self.jammed_since = None;
            return Wake::OnEvent;
        }
        let deadline = *self.jammed_since.get_or_insert(context.now) + JAM_TIMEOUT;
        if context.now < deadline {
            return Wake::At(deadline);
        }
        self.jammed_since = None;
        self.broker.reject_peer();
        self.pass_outbound(context);
        Wake::Now
    }
}

/// The connection that `handle` names, unless it has ended.
fn find(connections: &mut Slab<Connection>, handle: Handle) -> Option<&mut Connection> {
    connections.get_mut(handle.slot).filter(|found| found.handle == handle)
}

/// Sends a message for which room was checked. That fails only if the peer has broken its ring
/// since, and then its restart ends every connection.
fn send_reserved<Tx: Protocol, Rx: Protocol>(
    channel: &mut Channel<Tx, Rx>,
    message: Tx,
    tail: &[u8],
) {
    let sent = channel.send(message, tail);
    debug_assert!(sent.is_ok() || channel.violation().is_some());
}
