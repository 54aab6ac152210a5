//! A connection's life: CONNECT, the claim to its name, its timer, and its end.

use core::time::Duration;

use bulkhead_ipc::messages::shard::{Depth, ShardMessage, Ticket};
use bulkhead_ipc::messages::store::{Message, ToStore};
use bulkhead_ipc::messages::stream::{Ending, Handle, MAX_IDENTITY_BYTES};
use bulkhead_mqtt::{ConnAck, Connect, ConnectCode, List, Packet, SubAck};
use bulkhead_settings::QueueFull;
use bulkhead_topic::Names;

use crate::Broker;
use crate::claims::{Name, session_key};
use crate::connection::{Connection, Pending, Phase, Remote, Wait};
use crate::counters::Counters;
use crate::egress::Farewell;
use crate::label::Label;
use crate::limits::{CONNECT_DEADLINE, LARGE_PACKET_SILENCE};
use crate::mesh::Step;
use crate::parcel::Parcel;
use crate::publish::MAX_QOS;
use crate::store::Then;

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It sent DISCONNECT, or its stream ended.
    Left,
    /// The layers below have forgotten it, and need no `Close`.
    Vanished,
    TakenOver,
    Malformed,
    Oversized,
    Unexpected,
    UnsupportedQos,
    UnsupportedVersion,
    ClientIdRejected,
    ConnectTimeout,
    KeepAliveTimeout,
    Stalled,
    OutOfMemory,
    RefusedByStore,
    SessionLost,
}

impl Cause {
    fn counter(self, counters: &mut Counters) -> Option<&mut u64> {
        Some(match self {
            Self::Left | Self::Vanished => return None,
            Self::TakenOver => &mut counters.takeovers,
            Self::Malformed => &mut counters.malformed_packets,
            Self::Oversized => &mut counters.oversized_packets,
            Self::Unexpected => &mut counters.unexpected_packets,
            Self::UnsupportedQos => &mut counters.unsupported_qos2,
            Self::UnsupportedVersion => &mut counters.refused_versions,
            Self::ClientIdRejected => &mut counters.refused_client_ids,
            Self::ConnectTimeout => &mut counters.connect_timeouts,
            Self::KeepAliveTimeout => &mut counters.keep_alive_timeouts,
            Self::Stalled => &mut counters.stalled_subscribers,
            Self::OutOfMemory => &mut counters.out_of_memory,
            Self::RefusedByStore => &mut counters.refused_by_store,
            Self::SessionLost => &mut counters.sessions_lost,
        })
    }

    /// A peer that does not read would only make an orderly close linger.
    fn ending(self) -> Option<Ending> {
        match self {
            Self::Vanished => None,
            Self::KeepAliveTimeout | Self::Stalled => Some(Ending::Abort),
            _ => Some(Ending::Graceful),
        }
    }
}

impl Broker {
    pub(crate) fn on_open(&mut self, handle: Handle, listener: u8, identity: &[u8]) {
        if self.connections.get(handle.slot).is_some() {
            self.counters.peer_violations += 1;
            self.close(handle.slot, Cause::Vanished);
        }
        let identity = str::from_utf8(identity).ok();
        let identity = identity.filter(|it| (1..=MAX_IDENTITY_BYTES).contains(&it.len()));
        let Some((identity, role)) =
            identity.and_then(|it| Some((it, self.access.role_for(it, listener)?)))
        else {
            self.counters.refused_identities += 1;
            return self.farewells.push(Farewell::abort(handle));
        };
        let label = Label::new(Names { identity, client_id: "" });
        if !self.memory.can_lend(0)
            || self.timers.reserve(handle.slot).is_err()
            || self.connections.open(handle, label, role).is_err()
        {
            self.counters.out_of_memory += 1;
            return self.farewells.push(Farewell::abort(handle));
        }
        self.timers.set(handle.slot, self.now + CONNECT_DEADLINE);
    }

    pub(crate) fn on_connect(&mut self, slot: u32, connect: &Connect<'_>) {
        let Connect { client_id, clean_session: clean, .. } = *connect;
        let connection = &mut self.connections[slot];
        // A session without a name could never be resumed (3.1.3.1).
        if !self.access.may_call_itself(connection, client_id) || (client_id.is_empty() && !clean) {
            return self.turn_away(slot, ConnectCode::IdentifierRejected, Cause::ClientIdRejected);
        }
        let will = connect.will.map(|will| {
            let qos = (will.qos as u8).min(MAX_QOS);
            Message { topic: will.topic, payload: will.payload, qos, retain: will.retain }
        });
        let will_tail = will.map(|will| Parcel::borrowed(will).share(&self.memory)).transpose();
        let (Ok(will_tail), true) = (will_tail, self.memory.can_lend(client_id.len())) else {
            return self.turn_away(slot, ConnectCode::ServerUnavailable, Cause::OutOfMemory);
        };
        connection.label = Label::new(Names { client_id, ..connection.label.names() });
        connection.keep_alive_s = connect.keep_alive_s;
        connection.phase = Phase::Claiming;
        if will.is_some_and(|will| !self.access.may_publish(connection, will.topic)) {
            self.counters.denied_publishes += 1;
        } else {
            connection.will = will_tail;
        }

        self.connections.touch(slot).pending =
            Some(Pending::Connect { clean, session_present: false });
        let claimant = self.connections[slot].ticket();
        match self.name_of(&self.connections[slot]) {
            Some(name) => {
                self.mesh.tell(
                    name.home(self.mesh.cores()),
                    ShardMessage::Claim { name: name.0, claimant },
                );
            }
            None => self.answer(slot),
        }
    }

    pub(crate) fn name_of(&self, connection: &Connection) -> Option<Name> {
        Name::of(connection.label.names(), &self.store.key)
    }

    pub(crate) fn on_granted(&mut self, claimant: Ticket) {
        let slot = self.connections.by_ticket(claimant);
        let Some(slot) = slot.filter(|&slot| self.connections[slot].phase == Phase::Claiming)
        else {
            return;
        };
        let clean = matches!(
            self.connections.touch(slot).pending,
            Some(Pending::Connect { clean: true, .. })
        );
        self.connections[slot].phase = Phase::Opening;
        let connection = &self.connections[slot];
        let role = self.access.role(connection);
        let open = ToStore::Open {
            max_messages: role.max_queued_messages.unwrap_or(u32::MAX),
            max_bytes: role.max_queued_bytes.unwrap_or(u64::MAX),
            refuse_when_full: role.when_queue_full == QueueFull::Refuse,
        };
        let key = session_key(connection.label.names());
        self.store.ask(
            if clean { ToStore::Discard } else { open },
            Some(key),
            Then::Opened(claimant),
        );
    }

    /// A holder that is still connecting finishes first, so that sessions change hands in the
    /// order of their claims, and what it sent behind its CONNECT counts.
    pub(crate) fn evict(&mut self, holder: Ticket, successor: Remote) {
        let Some(slot) = self.connections.by_ticket(holder) else {
            return self.pass_name_to(successor);
        };
        if let Some(displaced) = self.connections.touch(slot).successor.replace(successor) {
            self.pass_name_to(displaced);
        }
        if self.connections[slot].is_accepted {
            self.finish(slot, Cause::TakenOver);
        }
    }

    fn pass_name_to(&mut self, (core, claimant): Remote) {
        self.tell_when_settled(core, ShardMessage::Granted { claimant });
    }

    /// Speaks once all that has been published here, wills included, has reached the store and the
    /// other shards. So a session's next connection never overtakes its last.
    fn tell_when_settled(&mut self, core: u8, message: ShardMessage) {
        self.store.follow(None, Then::Defer(Depth::Mesh, Step::Tell(core, message)));
    }

    /// Answers the pending packet, and goes on with the connection's input.
    pub(crate) fn answer(&mut self, slot: u32) {
        if self.connections[slot].phase == Phase::Doomed {
            return;
        }
        let activity = self.connections.touch(slot);
        activity.outbox.is_gate_closed = false;
        let (has_ended, has_successor) = (activity.has_ended, activity.successor.is_some());
        let pending = activity.pending.take();
        self.connections[slot].phase = Phase::Connected;
        match pending {
            Some(Pending::Connect { session_present, .. }) => {
                self.connections[slot].is_accepted = true;
                self.accepted += 1;
                self.reply(
                    slot,
                    &Packet::ConnAck(ConnAck { session_present, code: ConnectCode::Accepted }),
                );
                self.restart_timer(slot);
            }
            Some(Pending::Subscribe { packet_id, codes }) => {
                self.reply(
                    slot,
                    &Packet::SubAck(SubAck { packet_id, codes: List::from(&codes[..]) }),
                );
            }
            Some(Pending::Unsubscribe { packet_id }) => {
                self.reply(slot, &Packet::UnsubAck(packet_id))
            }
            None => {}
        }
        match (has_ended, has_successor) {
            (true, _) => self.finish(slot, Cause::Left),
            (_, true) => self.finish(slot, Cause::TakenOver),
            _ => self.wake(slot),
        }
    }

    pub(crate) fn turn_away(&mut self, slot: u32, code: ConnectCode, cause: Cause) {
        self.reply(slot, &Packet::ConnAck(ConnAck { session_present: false, code }));
        self.doom(self.connections[slot].ticket(), cause);
    }

    /// Gives a client one and a half keep-alive periods (3.1.2.10).
    pub(crate) fn restart_timer(&mut self, slot: u32) {
        let connection = &self.connections[slot];
        if !connection.is_accepted {
            return;
        }
        let keep_alive = Duration::from_millis(u64::from(connection.keep_alive_s) * 1500);
        let holds_memory = connection.activity.as_ref().is_some_and(|it| it.reserved_bytes > 0);
        let limits = [
            (!keep_alive.is_zero()).then_some(keep_alive),
            holds_memory.then_some(LARGE_PACKET_SILENCE),
        ];
        match limits.into_iter().flatten().min() {
            Some(silence) => self.timers.set(slot, self.now + silence),
            None => self.timers.cancel(slot),
        }
    }

    pub(crate) fn on_timer(&mut self, slot: u32) {
        let Some(connection) = self.connections.get(slot) else { return };
        let wait = connection.activity.as_ref().map_or(Wait::Bytes, |it| it.wait);
        if !connection.is_accepted {
            self.close(slot, Cause::ConnectTimeout);
        } else if matches!(wait, Wait::Event | Wait::Room) {
            // The silence is the shard's own doing.
            self.restart_timer(slot);
        } else {
            self.close(slot, Cause::KeepAliveTimeout);
        }
    }

    /// Closes a connection later in this poll, from where that is safe: a close publishes a will,
    /// which may doom others in turn.
    pub(crate) fn doom(&mut self, ticket: Ticket, cause: Cause) {
        if let Some(slot) = self.connections.by_ticket(ticket)
            && core::mem::replace(&mut self.connections[slot].phase, Phase::Doomed) != Phase::Doomed
        {
            self.doomed.push((ticket, cause));
        }
    }

    pub(crate) fn close(&mut self, slot: u32, cause: Cause) {
        if let Some(counter) = cause.counter(&mut self.counters) {
            *counter += 1;
        }
        self.timers.cancel(slot);
        self.trie.unsubscribe_all(slot, |listing| self.mesh.unlist(listing));
        self.replays.end_all(slot);
        self.release_publishers(slot);
        let Some(mut connection) = self.connections.remove(slot) else { return };
        let activity = connection.activity.take().map(|activity| *activity).unwrap_or_default();
        self.reserved_bytes -= activity.reserved_bytes;
        self.accepted -= u64::from(connection.is_accepted);

        if let Some(will) = connection.will.as_ref().filter(|_| connection.is_accepted) {
            self.publish_will(will, activity.awaiting_store > 0);
        }
        if let Some(successor) = activity.successor {
            self.pass_name_to(successor);
        }
        if let Some(name) = self.name_of(&connection) {
            let release = ShardMessage::Release { name: name.0, holder: connection.ticket() };
            self.tell_when_settled(name.home(self.mesh.cores()), release);
        }
        if let Some(ending) = cause.ending() {
            self.farewells.push(Farewell::new(&connection, activity.outbox.wire, ending));
        }
    }
}
