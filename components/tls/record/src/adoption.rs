//! Takes connections over from the handshake.

use alloc::vec::Vec;

use bulkhead_ipc::{Context, Event, HeapGauge, WORK_PER_PASS};
use bulkhead_protocol_net::stream::{
    Down, Ending, Handle, MAX_CREDENTIAL_BYTES, MAX_IDENTITY_BYTES, MAX_SLOTS, Up,
};
use bulkhead_protocol_net::tls::{Handover, MAX_LEFTOVER_BYTES, Suite};
use bulkhead_tls_records::{Protection, Traffic};
use zeroize::Zeroize;

use crate::connection::Connection;
use crate::inbound::Inbound;
use crate::peers::{Peers, send_reserved};
use crate::table::Table;

#[derive(Default)]
pub struct Adoption {
    /// The bytes that followed a client's Finished, until its `Adopt`. There are none if memory ran out.
    gathered: Option<(Handle, Option<Vec<u8>>)>,
    /// What waits in the handshake's ring may have been there when a snapshot was taken.
    has_stale_handovers: bool,
}

impl Adoption {
    /// No connection is adopted until the handshake's ring has been emptied.
    pub fn refuse_waiting(&mut self) {
        *self = Self { gathered: None, has_stale_handovers: true };
    }

    pub fn drop_gathered(&mut self) {
        self.gathered = None;
    }

    /// Returns whether work is left.
    pub fn pass(
        &mut self,
        is_sweeping: bool,
        inbound: &mut Inbound,
        table: &mut Table,
        peers: &mut Peers,
        context: &mut Context,
    ) -> bool {
        for _ in 0..WORK_PER_PASS {
            // A sweep would take a new connection for one of the old broker's.
            let awaits_sweep = is_sweeping && !self.has_stale_handovers;
            if awaits_sweep || !peers.netstack_has_room() || !peers.broker_has_room() {
                return false;
            }
            if inbound.replay(table, peers, context.now) {
                continue;
            }
            match peers.handshake.receive(&mut context.inbox) {
                None => {
                    self.has_stale_handovers = false;
                    return false;
                }
                Some(Event::PeerRestarted) => self.drop_gathered(),
                Some(Event::Message(message, tail)) => {
                    self.on_handover(message, tail, inbound, table, peers, &context.heap);
                }
            }
        }
        true
    }

    fn on_handover(
        &mut self,
        message: Handover,
        tail: &mut [u8],
        inbound: &mut Inbound,
        table: &mut Table,
        peers: &mut Peers,
        heap: &HeapGauge,
    ) {
        match message {
            Handover::Blank => {}
            Handover::Leftover { connection } => self.gather(connection, tail, peers),
            Handover::Adopt {
                connection,
                listener,
                peer,
                suite,
                record_limit,
                client_sequence,
                server_sequence,
                credential_bytes,
                handshake_s,
                ended,
            } => {
                let parts = split_tail(suite, credential_bytes.into(), tail);
                match parts.filter(|_| connection.slot < MAX_SLOTS) {
                    Some([client, server, identity, credential]) => {
                        let receiving = Traffic::new(client, client_sequence);
                        let sending = Traffic::new(server, server_sequence);
                        let protection = Protection::new(suite, record_limit, receiving, sending);
                        let mut state = Connection::new(connection, protection);
                        state.claimed = !ended;
                        if let Some(leftover) = self.adopt(state, table, peers, heap) {
                            inbound.begin_replay(connection, leftover, ended);
                            let open = Up::Open { connection, listener, peer };
                            send_reserved(&mut peers.broker, open, identity);
                            if !credential.is_empty() || handshake_s > 0 {
                                let certified = Up::Certified { connection, handshake_s };
                                send_reserved(&mut peers.broker, certified, credential);
                            }
                        } else {
                            table.keys.has_retired_a_key = true;
                        }
                    }
                    None => peers.handshake.reject_peer(),
                }
                tail.zeroize();
            }
        }
    }

    /// What has been gathered for `handle`, or `None` if some of it was lost.
    fn take_gathered(&mut self, handle: Handle) -> Option<Vec<u8>> {
        match self.gathered.take() {
            Some((connection, bytes)) if connection == handle => bytes,
            Some(_) | None => Some(Vec::new()),
        }
    }

    fn gather(&mut self, connection: Handle, piece: &[u8], peers: &mut Peers) {
        let bytes = self.take_gathered(connection).and_then(|mut bytes| {
            if bytes.len() + piece.len() > MAX_LEFTOVER_BYTES {
                peers.handshake.reject_peer();
                return None;
            }
            bytes.try_reserve(piece.len()).ok()?;
            bytes.extend_from_slice(piece);
            Some(bytes)
        });
        self.gathered = Some((connection, bytes));
    }

    /// Gives the connection its slot and returns its leftover bytes, or else has it reset.
    fn adopt(
        &mut self,
        state: Connection,
        table: &mut Table,
        peers: &mut Peers,
        heap: &HeapGauge,
    ) -> Option<Vec<u8>> {
        let (connection, claimed) = (state.handle, state.claimed);
        let leftover = self.take_gathered(connection);
        if let Some(live) = table.connections.get(connection.slot) {
            table.counters.refused_slot_in_use += 1;
            // Refusing the live connection's own handle would let the handshake close it.
            if live.handle != connection {
                refuse(connection, claimed, table, peers);
            }
            return None;
        }
        if self.has_stale_handovers {
            refuse(connection, claimed, table, peers);
            return None;
        }
        let has_room = table.has_room_at(connection.slot, heap);
        let place =
            |_: &Vec<u8>| has_room && table.connections.place(connection.slot, state).is_ok();
        let Some(bytes) = leftover.filter(place) else {
            table.counters.refused_out_of_memory += 1;
            refuse(connection, claimed, table, peers);
            return None;
        };
        table.counters.adopted += 1;
        if claimed {
            send_reserved(&mut peers.netstack, Down::Claim { connection }, &[]);
        }
        Some(bytes)
    }
}

fn refuse(connection: Handle, claim: bool, table: &mut Table, peers: &mut Peers) {
    if claim {
        send_reserved(&mut peers.netstack, Down::Claim { connection }, &[]);
        let close = Down::Close { connection, ending: Ending::Abort };
        send_reserved(&mut peers.netstack, close, &[]);
    } else {
        peers.vacate(connection, &mut table.counters);
    }
}

/// The client's secret, the server's, the identity and the credential.
fn split_tail(suite: Suite, credential_bytes: usize, tail: &[u8]) -> Option<[&[u8]; 4]> {
    let (client, rest) = tail.split_at_checked(suite.secret_bytes())?;
    let (server, rest) = rest.split_at_checked(suite.secret_bytes())?;
    let (identity, credential) = rest.split_at(rest.len().checked_sub(credential_bytes)?);
    let is_text = identity.len() <= MAX_IDENTITY_BYTES && str::from_utf8(identity).is_ok();
    (is_text && credential_bytes <= MAX_CREDENTIAL_BYTES)
        .then_some([client, server, identity, credential])
}
