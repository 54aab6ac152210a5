//! A message's way from its publisher: the rules, the store, the shards, and then the PUBACK.
//!
//! Whatever the store must have is routed only once it has it, and a publisher's later messages
//! wait in the same line. So order holds, and nobody sees a message that a power cut could undo.

use bulkhead_ipc::messages::control::{Exchange, MAX_REQUEST_BYTES, REQUEST_TOPIC};
use bulkhead_ipc::messages::shard::{Depth, ShardMessage, Ticket};
use bulkhead_ipc::messages::store::{Message, Position, ToStore};
use bulkhead_mqtt::{Packet, PacketId, Publish};
use bulkhead_routing::Shared;

use crate::Broker;
use crate::broker::STORE;
use crate::connection::{Phase, Wait};
use crate::intake::Pace;
use crate::limits::LARGE_PACKET_BYTES;
use crate::mesh::Step;
use crate::parcel::Parcel;
use crate::session::Cause;
use crate::store::Then;

pub const MAX_QOS: u8 = 1;

/// Who beyond this shard needs a message.
#[derive(Clone, Copy, Default)]
struct Reach {
    cores: u64,
    store: bool,
}

impl Broker {
    pub(crate) fn on_publish(
        &mut self,
        slot: u32,
        publish: &Publish<'_>,
        pace: Pace,
    ) -> Result<(), Wait> {
        let Publish { topic, payload, delivery, retain } = *publish;
        let message = Message { topic, payload, qos: delivery.qos() as u8, retain };
        let connection = &self.connections[slot];
        let (publisher, packet_id) = (connection.ticket(), delivery.packet_id());
        if message.qos > MAX_QOS {
            self.doom(publisher, Cause::UnsupportedQos);
            return Ok(());
        }
        let is_in_line = connection.activity.as_ref().is_some_and(|it| it.awaiting_store > 0);
        if !self.access.may_publish(connection, topic) {
            return self.on_unroutable(slot, publish, is_in_line, pace);
        }
        let reach = self.reach(&message);
        let needs_line = reach.store || is_in_line;
        if pace == Pace::Paced && !self.has_room_for(&message, reach.cores, needs_line) {
            return Err(Wait::Room);
        }

        self.counters.messages_received += 1;
        let mut parcel = Parcel::borrowed(message);
        if !needs_line {
            self.route(&mut parcel, reach.cores, publisher, packet_id, 0);
        } else if let Ok(tail) = parcel.share(&self.memory) {
            self.connections.touch(slot).awaiting_store += 1;
            self.line_up(tail, reach, Then::Route { publisher, packet_id });
        } else {
            self.doom(publisher, Cause::OutOfMemory);
        }
        Ok(())
    }

    pub(crate) fn publish_will(&mut self, will: &Shared, is_in_line: bool) {
        let mut parcel = Parcel::shared(will);
        let reach = self.reach(&parcel.message);
        if reach.store || is_in_line {
            self.line_up(
                will.clone(),
                reach,
                Then::Route { publisher: Ticket::NOBODY, packet_id: None },
            );
        } else {
            self.route(&mut parcel, reach.cores, Ticket::NOBODY, None, 0);
        }
    }

    /// A message has had its turn in the line. `position` is `None` if the store refused it.
    pub(crate) fn on_stored(
        &mut self,
        publisher: Ticket,
        packet_id: Option<PacketId>,
        tail: &Shared,
        position: Option<Position>,
    ) {
        let slot = self.connections.by_ticket(publisher);
        if let Some(slot) = slot {
            self.connections.touch(slot).awaiting_store -= 1;
            self.wake(slot);
        }
        match (position, packet_id, slot) {
            (Some(_), ..) => {}
            // MQTT 3.1.1 has no way to refuse a message but to close without acknowledging it.
            (None, Some(_), Some(slot)) if self.connections[slot].phase != Phase::Doomed => {
                self.connections[slot].phase = Phase::Doomed;
                self.connections.touch(slot).awaiting_mesh += 1;
                return self.mesh.defer(Depth::Mesh, Step::Refuse(publisher));
            }
            (None, Some(_), _) => return self.counters.refused_by_store += 1,
            (None, None, _) => self.counters.refused_by_store += 1,
        }
        let mut parcel = Parcel::shared(tail);
        let cores = self.reach(&parcel.message).cores;
        self.route(&mut parcel, cores, publisher, packet_id, position.unwrap_or(0));
    }

    /// A command, or a message that the rules deny. Either is acknowledged in its turn.
    fn on_unroutable(
        &mut self,
        slot: u32,
        publish: &Publish<'_>,
        is_in_line: bool,
        pace: Pace,
    ) -> Result<(), Wait> {
        if is_in_line && pace == Pace::Paced {
            return Err(Wait::Event);
        }
        let connection = &self.connections[slot];
        if publish.topic != REQUEST_TOPIC || !self.access.is_operator(connection) {
            self.counters.denied_publishes += 1;
        } else {
            let exchange =
                || Exchange { connection: connection.handle, payload: publish.payload.to_vec() };
            if publish.payload.len() > MAX_REQUEST_BYTES || self.control.send(&exchange()).is_err()
            {
                self.counters.refused_commands += 1;
            }
        }
        if !is_in_line {
            self.acknowledge(slot, publish.delivery.packet_id(), false);
        }
        Ok(())
    }

    /// Leaves the message's topic in `self.path`.
    fn reach(&mut self, message: &Message<'_>) -> Reach {
        let owners = self.interests.owners(self.path.set(message.topic));
        let is_queued = owners >> STORE & 1 == 1 || !self.store.has_announced;
        let store = message.retain
            || (message.qos > 0 && is_queued)
            || self.access.is_logged(message.topic);
        Reach { cores: owners as u64, store }
    }

    fn has_room_for(&self, message: &Message<'_>, cores: u64, needs_line: bool) -> bool {
        let bytes = message.tail_bytes();
        !self.is_spent()
            && self.mesh.has_room(cores)
            && (!needs_line || self.store.has_room())
            && (!(needs_line || bytes > LARGE_PACKET_BYTES) || self.memory.can_spare(bytes))
    }

    fn line_up(&mut self, tail: Shared, reach: Reach, then: Then) {
        if reach.store {
            self.store.ask(ToStore::Publish, Some(tail), then);
        } else {
            self.store.follow(Some(tail), then);
        }
    }

    /// The message's topic must be in `self.path`.
    fn route(
        &mut self,
        parcel: &mut Parcel<'_>,
        cores: u64,
        publisher: Ticket,
        packet_id: Option<PacketId>,
        position: Position,
    ) {
        if cores != 0 {
            self.counters.messages_forwarded += u64::from(cores.count_ones());
            let head = ShardMessage::Publish { publisher, position };
            match self.mesh.forward(cores, head, parcel, &self.memory) {
                Ok(()) => {}
                Err(_) if packet_id.is_some() => return self.doom(publisher, Cause::OutOfMemory),
                Err(_) => self.counters.dropped_qos0 += 1,
            }
        }
        self.deliver_along_path(parcel, (self.core, publisher), position);
        if let Some(slot) = self.connections.by_ticket(publisher) {
            self.acknowledge(slot, packet_id, cores != 0);
        }
    }

    /// A message that crossed is acknowledged once it has arrived, so that a restart of this shard
    /// cannot lose an acknowledged one.
    fn acknowledge(&mut self, slot: u32, packet_id: Option<PacketId>, has_crossed: bool) {
        let Some(packet_id) = packet_id else { return };
        let ticket = self.connections[slot].ticket();
        let activity = self.connections.touch(slot);
        if has_crossed || activity.awaiting_mesh > 0 {
            activity.awaiting_mesh += 1;
            self.mesh.defer(Depth::Mesh, Step::Acknowledge(ticket, packet_id));
        } else {
            self.reply(slot, &Packet::PubAck(packet_id));
        }
    }
}
