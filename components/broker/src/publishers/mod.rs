//! A message's way from its publisher: through the store if need be, to the other shards, and back
//! as an acknowledgement.
//!
//! Whatever the store must have is routed only once it has it, and a publisher's later messages
//! wait in the same queue. So order holds, and nobody sees a message that a power cut could undo.

mod acks;
mod duplicates;
mod owners;
#[cfg(test)]
mod tests;
pub mod unrouted;

use bulkhead_ipc::OutOfMemory;
use bulkhead_mqtt::{Delivery, PacketId, Reason, Version};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, ShardMessage, Slot};
use bulkhead_protocol_mqtt::store::{Publisher, Refuse, WillEnd};

use crate::accounts::{AccountKey, Quota, RequestKind};
use crate::auth::PublishGrant;
use crate::cause::Cause;
use crate::connections::Connections;
use crate::ids::CoreSet;
use crate::limits::LARGE_PACKET_BYTES;
use crate::message::{OwnedMessage, Publication, Source};
use crate::peers::Peers;
use crate::routing::Destinations;
use crate::shards::Shards;
use crate::step::Step;
use crate::stop::{Pace, Stop, Wait};
use crate::store::{Keeping, PendingPublish, Published, Record, Store};
use crate::turn::Turn;
use acks::acknowledge;
pub use acks::{on_pubrel, send_deferred_ack, send_pubcomp};
use duplicates::Duplicates;
use owners::OwnerNames;

/// How a PUBLISH has come.
#[derive(Clone, Copy)]
pub struct Incoming {
    pub slot: Slot,
    pub delivery: Delivery,
    pub pace: Pace,
}

#[derive(Default)]
pub struct Publishers {
    /// The highest Receive Maximum that any client has been promised.
    receive_maximum: u16,
    pub duplicates: Duplicates,
    owner_names: OwnerNames,
}

impl Publishers {
    pub fn promise_receive_maximum(&mut self, most: u16) {
        self.receive_maximum = self.receive_maximum.max(most);
    }

    /// Gives the message's source if it is to be routed now. Otherwise the store has it first.
    #[inline]
    pub fn accept(
        &mut self,
        Incoming { slot, delivery, pace }: Incoming,
        grant: &PublishGrant<'_>,
        destinations: Destinations,
        connections: &mut Connections,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Result<Option<Source>, Stop> {
        let (connection, message) = (&connections[slot], grant.message());
        let publisher = Some(peers.shards.global(connection.id()));
        let account = connections.account(slot);
        let source = Source { publisher, account, position: None, affinity: connection.affinity() };
        let packet_id = delivery.packet_id().filter(|_| message.qos == 2);
        // A persistent session's receipt is committed together with its message.
        let receipt = connection.session.and(packet_id);
        let is_kept = destinations.store || receipt.is_some();
        let waits =
            is_kept || connection.activity().is_some_and(|it| it.publishing.awaiting_store > 0);
        let quota = || connections.quota(slot);
        if pace == Pace::MayWait
            && !take_room(message, (account, quota), destinations.cores, waits, peers, turn)
        {
            return Err(Wait::Room.into());
        }
        if let Some(packet_id) = packet_id {
            self.keep_receipt(slot, packet_id, connections, turn)?;
        }
        turn.counters.messages_received += 1;
        if !waits {
            return Ok(Some(source));
        }

        let owned = OwnedMessage::copy(message, &turn.memory)?;
        connections.touch(slot).publishing.awaiting_store += 1;
        let keeping = is_kept.then(|| {
            let publisher = connections[slot].as_publisher(account, grant.max_retained());
            let (previous, refuse) = follow_previous(slot, delivery, connections, &peers.store);
            Keeping { publisher, share_percent: grant.share_percent(), receipt, previous, refuse }
        });
        peers.store.publish(PendingPublish { message: owned, source, delivery }, keeping);
        if message.retain {
            self.owner_names.on_retained(slot, message, connections, &mut peers.store, turn.now);
        }
        Ok(None)
    }

    fn keep_receipt(
        &self,
        slot: Slot,
        packet_id: PacketId,
        connections: &mut Connections,
        turn: &Turn,
    ) -> Result<(), Cause> {
        // A bridge's peer of MQTT 3.1.1 knows no such limit.
        let connection = &connections[slot];
        let has_limit =
            connection.terms.version == Version::V5 && !connection.principal.is_bridge();
        let receipts = &mut connections.touch(slot).publishing.receipts;
        if has_limit && receipts.len() >= self.receive_maximum.into() {
            return Err(Cause::TooManyInFlight);
        }
        if !turn.memory.can_spare(0) {
            return Err(Cause::OutOfMemory);
        }
        receipts.insert(packet_id);
        Ok(())
    }

    /// A message has had its turn with the store. Gives it back if it is to be routed.
    pub fn on_published(
        &mut self,
        mut pending: PendingPublish,
        outcome: Published,
        connections: &mut Connections,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Option<(PendingPublish, Option<Record>)> {
        let (publisher, delivery) = (pending.source.connection(), pending.delivery);
        let slot = publisher.and_then(|id| connections.find(id));
        if let Some(slot) = slot {
            connections.touch(slot).publishing.awaiting_store -= 1;
            connections.wake(slot);
        }
        match outcome {
            // One that the store never saw would overtake a refused one, when both are sent again.
            Published::Taken { position: None, .. }
                if delivery != Delivery::AtMostOnce
                    && publisher.is_some_and(|id| peers.store.has_refused(id)) => {}
            Published::Taken { position, record } => {
                pending.source.position = position;
                return Some((pending, record));
            }
            Published::Refused => {}
            Published::InDoubt { failed_write } => {
                publisher.into_iter().for_each(|id| peers.store.note_refused(id));
                if let Some(record) = failed_write {
                    self.duplicates.note_skipped(record);
                    peers.shards.tell_all(ShardMessage::Skipped { record });
                }
            }
        }
        if delivery == Delivery::AtMostOnce {
            // Nothing was promised, and live subscribers can still have it.
            turn.counters.refused_by_store += 1;
            return Some((pending, None));
        }
        if let Some(slot) = slot {
            let words = "the store has refused its message; `bulkhead status` names what is full";
            connections.note_rejection(slot, words, pending.message.get().topic, turn);
            refuse(slot, delivery, connections, peers, turn);
        } else {
            publisher.into_iter().for_each(|id| peers.store.note_refused(id));
            turn.counters.refused_by_store += 1;
        }
        None
    }
}

/// Has a message of the broker's own wait for the store, which keeps it if it `is_kept`.
pub fn queue_event(event: &mut Publication<'_>, is_kept: bool, store: &mut Store, turn: &mut Turn) {
    let Ok(message) = event.share(&turn.memory) else {
        return turn.counters.out_of_memory += 1;
    };
    let (publisher, refuse) = (Publisher::default(), Refuse::IfPreviousInDoubt);
    let keeping = is_kept.then_some(Keeping {
        publisher,
        share_percent: 100,
        receipt: None,
        previous: None,
        refuse,
    });
    let delivery = Delivery::AtMostOnce;
    store.publish(PendingPublish { message, source: event.source, delivery }, keeping);
}

/// Has the store publish its copy of a connection's will, which is routed once that is on disk.
pub fn queue_will(
    connection: ConnectionId,
    will: &mut Publication<'_>,
    store: &mut Store,
    turn: &Turn,
) {
    let (source, delivery) = (will.source, Delivery::AtMostOnce);
    match will.share(&turn.memory) {
        Ok(message) => store.publish_will(connection, PendingPublish { message, source, delivery }),
        Err(OutOfMemory) => store.end_will(connection, WillEnd::Delay),
    }
}

/// Sends a message to the shards on `cores`, and says whether there are any.
#[inline]
pub fn forward(
    publication: &mut Publication<'_>,
    cores: CoreSet,
    record: Option<Record>,
    shards: &mut Shards,
    turn: &mut Turn,
) -> Result<bool, OutOfMemory> {
    if cores.is_empty() {
        return Ok(false);
    }
    turn.counters.messages_forwarded += u64::from(cores.count());
    let source = publication.source;
    let (publisher, position) = (source.connection().into(), source.position.into());
    let (affinity, account) = (source.affinity, source.account.0);
    let head = match record {
        Some(Record { id: record, is_repeat }) => {
            ShardMessage::PublishOnce { publisher, position, affinity, account, record, is_repeat }
        }
        None => ShardMessage::Publish { publisher, position, affinity, account },
    };
    shards.forward(cores, head, publication, turn).map(|()| true)
}

/// Answers the publisher of a message that has been routed. `forwarded` is from [`forward`].
#[inline]
pub fn on_routed(
    source: Source,
    delivery: Delivery,
    forwarded: Result<bool, OutOfMemory>,
    connections: &mut Connections,
    shards: &mut Shards,
    turn: &mut Turn,
) {
    if delivery == Delivery::AtMostOnce {
        return turn.counters.dropped_qos0 += u64::from(forwarded.is_err());
    }
    let Some(slot) = source.connection().and_then(|id| connections.find(id)) else { return };
    match forwarded {
        Ok(has_crossed) => {
            acknowledge(slot, delivery, Reason::Success, has_crossed, connections, shards, turn);
        }
        Err(OutOfMemory) => connections.close_later(slot, Cause::OutOfMemory),
    }
}

/// Says whether the publisher's account has room for the message on each of its ways.
#[inline]
fn take_room(
    message: &Message<'_>,
    (account, quota): (AccountKey, impl Fn() -> Quota),
    cores: CoreSet,
    waits: bool,
    peers: &mut Peers,
    turn: &Turn,
) -> bool {
    let bytes = message.content_bytes() + Message::MAX_HEAD_BYTES;
    let may_be_copied = waits || bytes > LARGE_PACKET_BYTES;
    let has_room = !turn.is_spent()
        && (!waits || peers.store_admits((account, quota()), RequestKind::Write, turn))
        && (!may_be_copied || turn.memory.can_spare(bytes))
        && (cores.is_empty() || peers.shards.admit(cores, account, bytes, turn));
    if has_room && !cores.is_empty() && peers.shards.windows.take(account) {
        let reopen = Step::ReopenWindow(account);
        match waits {
            true => peers.store.then_defer(Depth::Shard, reopen),
            false => peers.shards.defer(Depth::Shard, reopen),
        }
    }
    has_room
}

/// A bridge or a client of MQTT 3.1.1 sends a refused message again, and any client a doubtful one, so none may
/// be stored ahead of it. Gives the publisher's last request, and makes the next one that.
fn follow_previous(
    slot: Slot,
    delivery: Delivery,
    connections: &mut Connections,
    store: &Store,
) -> (Option<u64>, Refuse) {
    if delivery == Delivery::AtMostOnce {
        return (None, Refuse::IfPreviousInDoubt);
    }
    let previous = connections.touch(slot).publishing.last_request.replace(store.next_request());
    match connections[slot].terms.version {
        Version::V3 => (previous, Refuse::IfPreviousRefused),
        Version::V5 if connections[slot].principal.is_bridge() => {
            (previous, Refuse::IfPreviousRefused)
        }
        Version::V5 => (previous, Refuse::IfPreviousInDoubt),
    }
}

/// The store has not taken a message above QoS 0.
fn refuse(
    slot: Slot,
    delivery: Delivery,
    connections: &mut Connections,
    Peers { store, shards, .. }: &mut Peers,
    turn: &mut Turn,
) {
    if let Delivery::ExactlyOnce { packet_id, .. } = delivery {
        connections.touch(slot).publishing.receipts.remove(&packet_id);
    }
    let id = connections[slot].id();
    // A bridge stays connected, as its queue may be what has to make room.
    let is_bridge = connections[slot].principal.is_bridge();
    if is_bridge {
        connections.touch(slot).publishing.is_refused = true;
        store.note_refused(id);
    }
    if is_bridge || (connections[slot].terms.version == Version::V5 && !store.has_refused(id)) {
        turn.counters.refused_by_store += 1;
        return acknowledge(
            slot,
            delivery,
            Reason::QuotaExceeded,
            false,
            connections,
            shards,
            turn,
        );
    }
    // MQTT 3.1.1 has no way to refuse a message but to close without acknowledging it, and MQTT 5
    // no other way to have one sent again. That close is counted as the refusal.
    if !connections[slot].begin_closing() {
        turn.counters.refused_by_store += 1;
    }
    // One that was closing already needs the step too, which keeps later messages unacknowledged.
    store.note_refused(id);
    shards.defer(Depth::Shard, Step::CloseRefused(id));
    connections.touch(slot).publishing.awaiting_shards += 1;
}
