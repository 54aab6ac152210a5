//! From the broker to the netstack. Nothing here sends upwards, so it needs no room there.

use alloc::vec::Vec;

use bulkhead_ipc::{Context, Event, Instant, MAX_TAIL_BYTES, WORK_PER_PASS};
use bulkhead_protocol_net::stream::{Down, Ending, Handle, MAX_DATA_BYTES};
use bulkhead_protocol_net::tls::Suite;
use bulkhead_tls_records::Direction;
use bulkhead_tls_records::wire::{Alert, End};

use crate::framing::MAX_SEALED_BYTES;
use crate::peers::{Peers, send_reserved};
use crate::table::{Table, find};

const _: () = assert!(MAX_SEALED_BYTES <= 2 * MAX_TAIL_BYTES);

pub struct Outbound {
    /// Where records are sealed on their way to the netstack.
    sealed: Vec<u8>,
    /// The next slot to reset, after the broker restarted or a snapshot was restored.
    sweep: Option<u32>,
    broker_admits: bool,
}

impl Outbound {
    pub fn new() -> Self {
        Self { sealed: Vec::with_capacity(MAX_SEALED_BYTES), sweep: None, broker_admits: true }
    }

    pub fn broker_admits(&self) -> bool {
        self.broker_admits
    }

    /// Every connection will be reset, a few in each pass.
    pub fn begin_sweep(&mut self) {
        self.sweep = Some(0);
    }

    pub fn end_sweep(&mut self) {
        self.sweep = None;
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    /// Returns whether work is left, which includes what a restart has made room for.
    pub fn pass(&mut self, table: &mut Table, peers: &mut Peers, context: &mut Context) -> bool {
        for _ in 0..WORK_PER_PASS {
            let has_room = peers.netstack_has_room();
            if has_room && self.sweep_one_slot(table, peers) {
                if self.sweep.is_none() {
                    // Handovers have waited for this.
                    return true;
                }
                continue;
            }
            // A rejected broker can deliver nothing but its restart, which needs no room.
            if !has_room && peers.broker.violation().is_none() {
                return false;
            }
            match peers.broker.receive(&mut context.inbox) {
                None => return false,
                Some(Event::PeerRestarted) => {
                    self.begin_sweep();
                    self.broker_admits = true;
                    return true;
                }
                Some(Event::Message(message, tail)) => {
                    self.on_down(message, tail, table, peers, context.now)
                }
            }
        }
        true
    }

    fn on_down(
        &mut self,
        message: Down,
        tail: &[u8],
        table: &mut Table,
        peers: &mut Peers,
        now: Instant,
    ) {
        match message {
            Down::Data { connection, cost } if tail.len() <= MAX_DATA_BYTES => {
                self.encrypt(connection, cost, tail, table, peers);
            }
            Down::Pause { connection } | Down::Resume { connection } => {
                let Some(found) = find(&mut table.connections, connection) else { return };
                found.paused = matches!(message, Down::Pause { .. });
                table.partials.set_clock(connection.slot, found.paused, now);
                if found.claimed {
                    send_reserved(&mut peers.netstack, message, &[]);
                }
            }
            Down::Probe { connection } => {
                if find(&mut table.connections, connection).is_some_and(|it| it.claimed) {
                    send_reserved(&mut peers.netstack, message, &[]);
                }
            }
            Down::Close { connection, ending } => self.close(connection, ending, table, peers),
            Down::Admission { open } => self.broker_admits = open,
            Down::Data { .. } | Down::Release { .. } | Down::Claim { .. } | Down::Defer { .. } => {
                peers.broker.reject_peer();
            }
        }
    }

    fn encrypt(
        &mut self,
        handle: Handle,
        cost: u32,
        data: &[u8],
        table: &mut Table,
        peers: &mut Peers,
    ) {
        let Some(connection) = find(&mut table.connections, handle) else { return };
        // Nothing may follow a fatal alert (RFC 8446, 6).
        if !connection.claimed || connection.end == Some(End::PeerAlert) {
            return;
        }
        if connection.protection.suite() == Suite::Plain {
            return send_reserved(
                &mut peers.netstack,
                Down::Data { connection: handle, cost },
                data,
            );
        }
        self.sealed.clear();
        let records = connection.seal_data(data, &mut table.keys, &mut self.sealed);
        table.counters.records_sealed += records as u64;
        if connection.protection.is_worn_out() && connection.end.is_none() {
            table.worn_out = Some(handle);
        }
        // Many small records can be too long for one message.
        let (first, rest) = self.sealed.split_at(self.sealed.len().min(MAX_TAIL_BYTES));
        send_reserved(&mut peers.netstack, Down::Data { connection: handle, cost }, first);
        if !rest.is_empty() {
            send_reserved(&mut peers.netstack, Down::Data { connection: handle, cost: 0 }, rest);
        }
    }

    fn close(&mut self, handle: Handle, ending: Ending, table: &mut Table, peers: &mut Peers) {
        let Some(connection) = find(&mut table.connections, handle) else { return };
        if connection.claimed {
            let alert = match connection.end {
                _ if connection.protection.suite() == Suite::Plain => None,
                Some(End::PeerAlert) => None,
                end => (end.and_then(End::alert))
                    .or((ending == Ending::Graceful).then_some(Alert::CloseNotify)),
            };
            if let Some(alert) = alert {
                self.sealed.clear();
                connection.seal_alert(alert, &mut table.keys, &mut self.sealed);
                let data = Down::Data { connection: handle, cost: 0 };
                send_reserved(&mut peers.netstack, data, &self.sealed);
            }
            // A reset would take the alert with it.
            let ending = if alert.is_some() { Ending::Graceful } else { ending };
            send_reserved(&mut peers.netstack, Down::Close { connection: handle, ending }, &[]);
        } else {
            peers.vacate(handle, &mut table.counters);
        }
        connection.protection.wipe_secrets();
        table.connections.remove(handle.slot);
        table.partials.remove(handle.slot);
        table.keys.forget(handle.slot, Direction::Receive);
        table.keys.forget(handle.slot, Direction::Send);
    }

    /// Resets the next connection of a restarted broker or a restored snapshot, while there are any.
    fn sweep_one_slot(&mut self, table: &mut Table, peers: &mut Peers) -> bool {
        let Some(slot) = self.sweep else { return false };
        if let Some(connection) = table.connections.get_mut(slot) {
            // Not even an alert may be sealed under a snapshot's keys.
            connection.end = None;
            let handle = connection.handle;
            self.close(handle, Ending::Abort, table, peers);
        }
        self.sweep = Some(slot + 1).filter(|_| !table.connections.is_empty());
        true
    }
}
