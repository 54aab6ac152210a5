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
mod framing;
mod inbound;
mod key_cache;
mod outbound;
mod partials;
mod peers;
mod table;

use core::time::Duration;

use bulkhead_crypto_runtime as _;
use bulkhead_ipc::{Component, Context, Discontinuity, Instant, Refusal, Report, Wake, Wiring};
use bulkhead_protocol_net::stream::Down;

use adoption::Adoption;
use counters::Readings;
use inbound::{Inbound, Progress};
use outbound::Outbound;
use peers::Peers;
use table::Table;

/// How long the rings to both neighbours may stay full. See [`RecordLayer::watch_for_jam`].
const JAM_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RecordLayer {
    peers: Peers,
    table: Table,
    adoption: Adoption,
    inbound: Inbound,
    outbound: Outbound,
    announced_admission: bool,
    jammed_since: Option<Instant>,
}

impl Component for RecordLayer {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        Ok(Self {
            peers: Peers::new(wiring)?,
            table: Table::new(&context.heap),
            adoption: Adoption::default(),
            inbound: Inbound::default(),
            outbound: Outbound::new(),
            announced_admission: true,
            jammed_since: None,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if context.discontinuity == Some(Discontinuity::NewGeneration) {
            self.reset_all();
        }
        self.table.measure(&context.heap);
        // Rings that are full again at the end of each poll are busy, not jammed.
        if self.jammed_since.is_some() && self.has_any_room() {
            self.jammed_since = None;
        }
        let Self { peers, table, adoption, inbound, outbound, .. } = self;
        let mut busy = adoption.pass(outbound.is_sweeping(), inbound, table, peers, context);
        let progress = inbound.pass(table, peers, context);
        if progress == Progress::NetstackRestarted {
            self.forget_all();
        }
        busy |= progress != Progress::Done;
        busy |= self.outbound.pass(&mut self.table, &mut self.peers, context);
        self.announce_admission(context);
        if busy || (self.table.worn_out.is_some() && self.peers.broker_has_room()) {
            return Wake::Now;
        }
        let has_room = self.peers.broker_has_room();
        let record_deadline = self.table.partials.first_deadline().filter(|_| has_room);
        self.watch_for_jam(context).min(record_deadline.map(|(deadline, _)| deadline).into())
    }

    /// The key of a connection that goes on may stay on the stack, as it does in the cache.
    fn has_retired_a_key(&mut self) -> bool {
        core::mem::take(&mut self.table.keys.has_retired_a_key)
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            tls_connections: self.table.connections.len().into(),
            partial_record_bytes: self.table.partials.held_bytes() as u64,
            key_cache_misses: self.table.keys.misses,
        };
        readings.report(report);
        self.table.counters.report(report);
    }
}

impl RecordLayer {
    /// The machine that the snapshot was taken of has gone on with these keys. Another record under
    /// one of them would use a nonce a second time, and so give both plaintexts away.
    fn reset_all(&mut self) {
        self.outbound.begin_sweep();
        self.peers.announce_all_closed();
        self.adoption.refuse_waiting();
        self.inbound = Inbound::default();
    }

    /// The netstack restarted, and took every connection with it.
    fn forget_all(&mut self) {
        self.table.clear();
        self.adoption.drop_gathered();
        self.outbound.end_sweep();
        self.announced_admission = true;
        self.peers.announce_all_closed();
    }

    fn has_any_room(&mut self) -> bool {
        self.peers.broker_has_room() || self.peers.netstack_has_room()
    }

    fn announce_admission(&mut self, context: &Context) {
        let open = self.outbound.broker_admits() && self.table.admits(&context.heap);
        if open != self.announced_admission
            && self.peers.netstack.send(Down::Admission { open }, &[]).is_ok()
        {
            self.announced_admission = open;
        }
    }

    /// While both rings are full neither neighbour is read, so if both had faulted, neither restart
    /// would ever be seen. A broker must always drain its ring, so after a while it is rejected,
    /// and from then on its channel can be read without any room.
    fn watch_for_jam(&mut self, context: &mut Context) -> Wake {
        if self.has_any_room() {
            self.jammed_since = None;
            return Wake::OnEvent;
        }
        let deadline = *self.jammed_since.get_or_insert(context.now) + JAM_TIMEOUT;
        if context.now < deadline {
            return Wake::At(deadline);
        }
        self.jammed_since = None;
        self.peers.broker.reject_peer();
        self.outbound.pass(&mut self.table, &mut self.peers, context);
        Wake::Now
    }
}
