//! Hands what clients send to the parts that act on it, and ends their connections.

use bulkhead_ipc::{Inbox, WORK_PER_PASS};
use bulkhead_mqtt::Packet;
use bulkhead_protocol_mqtt::presence::Disconnection;
use bulkhead_protocol_mqtt::shard::Slot;

use super::Parts;
use crate::accounts::RequestKind;
use crate::cause::Cause;
use crate::input::Input;
use crate::outbox::Awaits;
use crate::sessions::Next;
use crate::stop::{Pace, Stop, Wait};
use crate::transport::StreamEvent;
use crate::turn::Turn;
use crate::violation::Violation;
use crate::{admin, bridges, egress, ingress, publishers, sessions};

/// While several accounts are active, a poll makes no more flushes if only postponed ones are left.
const POSTPONED_FLUSHES: usize = 64;

impl Parts {
    /// Also from the components that work for single clients.
    pub(super) fn receive_from_clients(
        &mut self,
        is_serving: bool,
        inbox: &mut Inbox,
        turn: &mut Turn,
    ) {
        self.take_many(
            inbox,
            turn,
            |Self { subscriptions, connections, auth, .. }, inbox, turn| {
                subscriptions.replays.receive(inbox, connections, auth, turn)
            },
        );
        self.take_many(inbox, turn, |Self { logins, connections, auth, .. }, inbox, turn| {
            logins.receive(inbox, connections, auth, turn)
        });
        // Ahead of all input, or an account's own flood would leave these no room.
        turn.with_budget(|turn| self.make_waiting_changes(turn));
        turn.with_budget(|turn| self.finish_ending(turn));
        turn.with_budget(|turn| self.take_many(inbox, turn, Self::receive_from_parser));
        turn.with_budget(|turn| self.retry_inputs(turn));
        turn.with_budget(|turn| self.finish_ending(turn));
        let Self { subscriptions, connections, auth, routing, peers, .. } = self;
        subscriptions.go_on(connections, auth, routing, peers, turn);
        turn.with_budget(|turn| self.close_lost_streams(turn));
        if is_serving {
            turn.with_budget(|turn| self.take_many(inbox, turn, Self::receive_from_streams));
            for slot in self.transport.bridge_slots() {
                turn.with_budget(|turn| {
                    self.take_many(inbox, turn, |parts, inbox, turn| {
                        parts.receive_from_bridge(slot, inbox, turn)
                    });
                });
            }
        }
        let Self { commands, egress, connections, auth, peers, .. } = self;
        commands.receive(inbox, egress, connections, auth, &mut peers.shards, turn);
    }

    fn receive_from_streams(&mut self, inbox: &mut Inbox, turn: &mut Turn) -> Option<()> {
        if turn.is_spent() {
            return None;
        }
        let event = self.transport.receive(inbox, &mut self.connections, turn)?;
        self.on_stream_event(event, turn);
        Some(())
    }

    fn receive_from_parser(&mut self, inbox: &mut Inbox, turn: &mut Turn) -> Option<()> {
        if turn.is_spent() {
            return None;
        }
        let event = self.transport.receive_from_parser(inbox, &mut self.connections, turn)?;
        self.on_stream_event(event, turn);
        Some(())
    }

    fn receive_from_bridge(
        &mut self,
        slot: Slot,
        inbox: &mut Inbox,
        turn: &mut Turn,
    ) -> Option<()> {
        if turn.is_spent() {
            return None;
        }
        let event = self.transport.receive_from_bridge(slot, inbox, &mut self.connections, turn)?;
        self.on_stream_event(event, turn);
        Some(())
    }

    fn on_stream_event(&mut self, event: StreamEvent<'_>, turn: &mut Turn) {
        match event {
            StreamEvent::Opened(stream) => {
                let slot = Slot(stream.handle.slot);
                if self.connections.get(slot).is_some() {
                    turn.note_violation(Violation::SlotInUse);
                    self.close(slot, Cause::StreamLost, turn);
                }
                self.logins.open(
                    stream,
                    &mut self.connections,
                    &self.auth,
                    &mut self.transport,
                    turn,
                );
            }
            StreamEvent::BridgeOpened { slot, number } => {
                let Self { logins, connections, auth, transport, .. } = self;
                logins.open_bridge((slot, number), connections, auth, transport, turn);
            }
            StreamEvent::BridgeRequest(slot, request) => {
                let Self { connections, peers, .. } = self;
                let (account, before) = (connections.account(slot), peers.store.load());
                let outcome =
                    bridges::on_request(slot, request, connections, &mut peers.store, turn);
                peers.charge(account, RequestKind::Acknowledgement, before, turn);
                if let Err(cause) = outcome {
                    connections.close_later(slot, cause);
                }
            }
            StreamEvent::Certified { slot, handshake_s, credential } => {
                let Self { logins, connections, auth, .. } = self;
                logins.on_certified(slot, handshake_s, credential, connections, auth, turn);
            }
            StreamEvent::Data(slot, tail) => self.on_data(slot, tail.bytes(), turn),
            StreamEvent::Ended(slot) => {
                if self.sessions.on_stream_end(&self.connections[slot]) {
                    self.finish_in_turn(slot, turn);
                }
            }
            StreamEvent::Lost(slot) => self.finish(slot, Cause::StreamLost, turn),
            StreamEvent::Handled => {}
        }
    }

    /// Whole packets are read where they lie. Only what is left is copied to the input.
    fn on_data(&mut self, slot: Slot, bytes: &[u8], turn: &mut Turn) {
        // Or it could keep its successor waiting for as long as it sends.
        if self.sessions.is_evicted(slot) && self.connections[slot].is_accepted() {
            return;
        }
        self.connections.restart_keep_alive(slot, turn.now);
        let input = self.connections[slot].activity().map(|activity| &activity.input);
        let (is_empty, wait) = (input.is_none_or(Input::is_empty), input.map(Input::wait));
        if is_empty {
            let (used, wait) = self.read_packets(slot, bytes, Pace::MayWait, turn);
            if used < bytes.len() {
                self.ingress.append(slot, &bytes[used..], &mut self.connections, turn);
                self.ingress.set_wait(slot, wait, false, &mut self.connections, turn);
            }
            return;
        }
        self.ingress.append(slot, bytes, &mut self.connections, turn);
        if wait == Some(Wait::Bytes) {
            let (_, wait) = self.read_input(slot, turn);
            self.ingress.set_wait(slot, wait, false, &mut self.connections, turn);
        }
    }

    pub(super) fn read_input(&mut self, slot: Slot, turn: &mut Turn) -> (usize, Wait) {
        let bytes = self.connections.touch(slot).input.take();
        let (used, wait) = self.read_packets(slot, &bytes, Pace::MayWait, turn);
        self.ingress.put_back(slot, bytes, used, &mut self.connections, turn);
        (used, wait)
    }

    /// Acts on whole packets. Gives the bytes that they took, and what the next one waits for.
    fn read_packets(
        &mut self,
        slot: Slot,
        bytes: &[u8],
        pace: Pace,
        turn: &mut Turn,
    ) -> (usize, Wait) {
        let (mut used, max_bytes) = (0, self.ingress.max_packet_bytes());
        let key = self.connections.account(slot);
        let allowance = turn.shares.allowance(key, turn.now);
        let (mut packet_work, deliveries) = (0, turn.deliveries());
        let stop = loop {
            let Self { connections, auth, peers, .. } = &*self;
            if connections[slot].is_closing() {
                break (bytes.len(), Wait::Bytes);
            }
            let is_spent = packet_work + turn.deliveries() - deliveries >= allowance;
            let check_order = |kind| match pace {
                Pace::MayWait if is_spent => Err(Wait::Room),
                Pace::MayWait => ingress::check_order(kind, slot, connections, peers, turn),
                Pace::Final => Ok(()),
            };
            let connection = &connections[slot];
            let next = ingress::next_packet(
                &bytes[used..],
                pace,
                max_bytes,
                connection,
                auth,
                check_order,
            );
            let outcome = next.and_then(|(packet, length)| {
                let arrived = turn.watches.moment();
                let before = self.peers.store.load();
                let outcome = self.on_packet(slot, &packet, pace, turn);
                if let Some(kind) = ingress::request_kind(packet.kind()) {
                    self.peers.charge(key, kind, before, turn);
                }
                if !matches!(outcome, Err(Stop::Wait(_))) {
                    let Self { connections, auth, .. } = self;
                    ingress::count_packet(slot, packet.kind(), length, connections, auth, turn);
                    if let Some(subject) = connections.watched(slot, turn) {
                        turn.watches.note_received(&subject, &packet, arrived, turn.unix_ms);
                    }
                    packet_work += ingress::work_of(packet.kind(), length);
                    used += length;
                }
                outcome
            });
            match outcome {
                Ok(()) => {}
                Err(Stop::Wait(wait)) => {
                    turn.has_more |= is_spent && wait == Wait::Room;
                    break (used, wait);
                }
                Err(Stop::Close(cause)) => self.connections.close_later(slot, cause),
                Err(Stop::Refuse(cause)) => self.connections.refuse(slot, cause, turn),
            }
        };
        turn.shares.spend(key, packet_work + turn.deliveries() - deliveries, turn.now);
        stop
    }

    fn on_packet(
        &mut self,
        slot: Slot,
        packet: &Packet<'_>,
        pace: Pace,
        turn: &mut Turn,
    ) -> Result<(), Stop> {
        let Self { connections, auth, routing, peers, subscriptions, .. } = self;
        match packet {
            Packet::Connect(connect) => {
                self.logins.authenticate(slot, connect, connections, auth, &peers.store, turn)?;
                let next = self.sessions.connect(slot, connect, connections, auth, peers, turn);
                self.go_on_connecting(slot, next.map_err(Stop::Refuse)?, turn);
            }
            Packet::Publish(publish) => self.on_publish(slot, publish, pace, turn)?,
            Packet::PubAck(ack) => {
                egress::on_last_ack(slot, ack.packet_id, Awaits::PubAck, connections, peers, turn)?;
            }
            Packet::PubRec(ack) => egress::on_pubrec(slot, *ack, connections, peers, turn)?,
            Packet::PubRel(ack) => {
                publishers::on_pubrel(slot, ack.packet_id, connections, &mut peers.store, turn);
            }
            Packet::PubComp(ack) => {
                egress::on_last_ack(
                    slot,
                    ack.packet_id,
                    Awaits::PubComp,
                    connections,
                    peers,
                    turn,
                )?;
            }
            // A bridge has the subscriptions that the settings give it.
            Packet::Subscribe(_) | Packet::Unsubscribe(_)
                if connections[slot].principal.is_bridge() =>
            {
                return Err(Cause::WrongDirection.into());
            }
            Packet::Subscribe(packet) => {
                subscriptions.subscribe((slot, packet), connections, auth, routing, peers, turn)?;
            }
            Packet::Unsubscribe(packet) => {
                subscriptions.unsubscribe(
                    (slot, packet),
                    connections,
                    auth,
                    routing,
                    peers,
                    turn,
                )?;
            }
            Packet::PingReq => connections.reply(slot, &Packet::PingResp, turn),
            Packet::Disconnect(notice) => {
                return Err(self
                    .sessions
                    .on_disconnect(&mut connections[slot], notice, auth)
                    .into());
            }
            Packet::ConnAck(_)
            | Packet::SubAck(_)
            | Packet::UnsubAck(_)
            | Packet::PingResp
            | Packet::Auth(_) => return Err(Cause::WrongDirection.into()),
        }
        Ok(())
    }

    pub(super) fn go_on_connecting(&mut self, slot: Slot, next: Next, turn: &mut Turn) {
        let Self { connections, auth, routing, peers, sessions, .. } = self;
        match next {
            Next::Nothing => {}
            Next::Restore(stored) => {
                self.subscriptions.restore((slot, stored), connections, auth, routing, peers, turn);
            }
            Next::Accept if sessions.waits_for_wills(&connections[slot], auth, peers) => {}
            Next::Accept => self.accept(slot, turn),
        }
    }

    pub(super) fn accept(&mut self, slot: Slot, turn: &mut Turn) {
        let Self { connections, auth, routing, peers, sessions, .. } = self;
        if !sessions.accept(slot, self.ingress.max_packet_bytes(), connections, auth, turn) {
            return;
        }
        let (principal, address) = (&connections[slot].principal, connections.address(slot));
        let event = admin::presence_event(principal, address, None, routing, peers, turn);
        self.publish_presence(event, turn);
        self.connections.wake(slot);
        if self.sessions.reason_to_end(slot).is_some() {
            self.finish_in_turn(slot, turn);
        }
    }

    pub(super) fn fire_timers(&mut self, turn: &mut Turn) {
        for _ in 0..WORK_PER_PASS {
            let Self { connections, transport, logins, .. } = self;
            let Some(slot) = connections.pop_due_timer(turn.now) else { return };
            let outcome = match connections[slot].is_accepted() {
                true => ingress::on_timer(slot, connections, transport, turn),
                false => logins.on_timer(slot, connections, turn),
            };
            match outcome {
                Ok(()) => {}
                Err(cause) if connections[slot].is_accepted() => {
                    connections.close_later(slot, cause)
                }
                // At once, since that makes room for the next one.
                Err(cause) => self.close(slot, cause, turn),
            }
        }
    }

    /// Ends the connections that the layers below have lost, as fast as their wills can go out.
    fn close_lost_streams(&mut self, turn: &mut Turn) {
        for _ in 0..WORK_PER_PASS {
            if !self.peers.has_room() || turn.is_spent() {
                return;
            }
            let Some(slot) = self.transport.pop_lost(&self.connections) else { return };
            if self.connections.get(slot).is_some() {
                self.finish(slot, Cause::StreamLost, turn);
            }
            turn.has_more = true;
        }
    }

    /// Acts on what a connection had sent, and closes it.
    pub(super) fn finish(&mut self, slot: Slot, cause: Cause, turn: &mut Turn) {
        let connection = &mut self.connections[slot];
        let bytes = connection.activity_mut().map(|it| it.input.take()).unwrap_or_default();
        if connection.is_accepted() {
            self.read_packets(slot, &bytes, Pace::Final, turn);
        }
        // A close that has come due meanwhile has the better reason, and happens in this poll.
        if cause == Cause::StreamLost || !self.connections[slot].is_closing() {
            self.close(slot, cause, turn);
        }
    }

    /// Never while the connection's input is being read. There, use `Connections::close_later`.
    pub(super) fn close(&mut self, slot: Slot, cause: Cause, turn: &mut Turn) {
        let (account, before) = (self.connections.account(slot), self.peers.store.load());
        let mut closed = self.connections.remove(slot, cause, turn);
        self.peers.shards.let_proceed(core::mem::take(&mut closed.activity.outbox.lag.held));
        self.subscriptions.on_closed(&closed, &mut self.routing, &mut self.peers);
        self.ingress.on_closed(&mut closed);

        let (message, will) =
            sessions::end_will(&mut closed.connection, &mut self.auth, &mut self.peers.store);
        if let Some(message) = message {
            self.publish_will(&closed, &message, turn);
        }
        self.sessions.close_stored(&closed.connection, &mut self.peers.store);
        if closed.connection.is_accepted() {
            let Self { routing, peers, .. } = self;
            let (principal, address) = (&closed.connection.principal, closed.address);
            let how = Disconnection { cause: cause.words(), ending: cause.presence_ending(), will };
            let event = admin::presence_event(principal, address, Some(how), routing, peers, turn);
            self.publish_presence(event, turn);
        }

        self.sessions.on_closed(&mut closed, &mut self.peers);
        self.logins.on_closed(&closed, &mut self.auth, turn);
        self.transport.close(closed);
        self.peers.charge(account, RequestKind::Write, before, turn);
    }

    pub(super) fn flush_clients(&mut self, is_serving: bool, turn: &mut Turn) {
        let Self { transport, connections, peers, .. } = self;
        // The layers below cannot tell the operator from anybody else, so they must let all in for
        // as long as there is any of the reserve.
        transport.set_admission(
            is_serving && !self.logins.is_shutting_down(turn.now) && turn.memory.can_spare(0),
        );
        if !transport.flush(connections) {
            return;
        }
        let is_contended = turn.shares.is_contended(turn.now);
        for flushes in 0..4 * WORK_PER_PASS {
            if connections.dirty_count() == 0 || !transport.has_room() {
                return;
            }
            if is_contended && flushes >= POSTPONED_FLUSHES && connections.urgent_count() == 0 {
                break;
            }
            let Some(slot) = connections.pop_dirty() else { return };
            self.egress.flush(slot, connections, transport, peers, turn);
            self.readers.on_flushed(slot, connections);
            self.subscriptions.replays.on_flushed(slot, connections);
        }
        turn.has_more = true;
    }
}
