//! A message's way to this shard's subscribers: into their outboxes, and from there to their
//! streams as credit allows. The topic rules are applied again here, where a message leaves.

mod acks;
mod backpressure;
mod readers;
#[cfg(test)]
mod tests;

use bulkhead_ipc::{OutOfMemory, WORK_PER_PASS};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;

use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connections, Matches};
use crate::ids::GlobalId;
use crate::limits::ABANDON_AFTER;
use crate::memory::Memory;
use crate::message::Publication;
use crate::outbox::{Item, SendOptions, Stored};
use crate::peers::Peers;
use crate::shards::Shards;
use crate::stop::Wait;
use crate::transport::Transport;
use crate::turn::Turn;
pub use acks::{on_last_ack, on_pubrec, send_pubrel, settle_share};
use backpressure::{Admission, SlowSubscribers};
pub use readers::Readers;

/// While several accounts are active, the flushes of a wider fan-out hold no others up.
const WIDE_FAN_OUT: usize = 128;

#[derive(Default)]
pub struct Egress {
    slow: SlowSubscribers,
    /// Where the pass has come to that follows the restart of a peer.
    next_to_refresh: Option<Slot>,
}

impl Egress {
    /// Gives each connection the message once, at the highest QoS that it asked for and with all of
    /// its identifiers.
    pub fn fan_out(
        &mut self,
        publication: &mut Publication<'_>,
        mut matches: Matches,
        connections: &mut Connections,
        auth: &Auth,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        publication.is_whole &= !matches.lacks_ids;
        let (message, source) = (publication.message, publication.source);
        let urgent = connections.urgent_count();
        while let Some((slot, matched)) = connections.pop_match(&mut matches) {
            turn.spend_delivery();
            let connection = &connections[slot];
            if connection.is_closing() {
                continue;
            }
            let (qos, is_persistent) =
                (matched.qos().min(message.qos), connection.session.is_some());
            let rights = auth.rights(&connection.principal);
            if let Some(position) = source.position.filter(|_| is_persistent && qos > 0) {
                // The store has left out what a wide filter may not bring, so nobody waits for it.
                if !rights.narrows() || rights.may_read(message.topic) {
                    self.note_queued(slot, position, source.publisher, connections, peers, turn);
                }
            } else if !rights.may_receive(message.topic) {
                turn.counters.denied_deliveries += 1;
            } else if is_persistent && publication.is_repeat {
                // The session may have had it on another shard, and QoS 0 is at most once.
                continue;
            } else {
                // A persistent session is promised what the store has. Anything else, such as a
                // will that found it full, can still go at QoS 0.
                let qos = if is_persistent { 0 } else { qos };
                let retain = message.retain && matched.retains_as_published();
                let mut options = SendOptions::new(qos, retain, matches.ids_of(slot));
                options.is_live = true;
                if connection.takes(&message, &options, turn) {
                    self.offer(
                        slot,
                        publication,
                        options,
                        connections,
                        auth,
                        &mut peers.shards,
                        turn,
                    );
                }
            }
        }
        if connections.urgent_count() > urgent + WIDE_FAN_OUT && turn.shares.is_contended(turn.now)
        {
            connections.postpone_flushes(urgent);
        }
    }

    /// Gives one connection a message that it may read and that fits, unless it is too far behind.
    #[allow(clippy::too_many_arguments)]
    pub fn offer(
        &mut self,
        slot: Slot,
        publication: &mut Publication<'_>,
        options: SendOptions,
        connections: &mut Connections,
        auth: &Auth,
        shards: &mut Shards,
        turn: &mut Turn,
    ) {
        let (qos, publisher) = (options.qos, publication.source.publisher);
        let is_own = publisher == Some(shards.global(connections[slot].id()));
        let account = publication.source.account;
        let admission = backpressure::admit(slot, qos, account, is_own, connections, auth, turn);
        if admission == Admission::Close {
            connections.close_later(slot, Cause::FellBehind);
        } else if admission != Admission::Drop
            && put(slot, publication, options, connections, turn).is_ok()
        {
            turn.counters.messages_sent += 1;
            if admission == Admission::TakeAndHold {
                self.slow.hold(slot, publisher, connections, shards);
            }
        } else if qos == 0 {
            turn.counters.dropped_qos0 += 1;
        } else {
            connections.close_later(slot, Cause::OutOfMemory);
        }
    }

    /// A persistent session reads the message from the store, in its place among the others. Its
    /// queue is there to spare the publisher, who is given only if it must wait for a slow reader.
    fn note_queued(
        &mut self,
        slot: Slot,
        through: Position,
        publisher: Option<GlobalId>,
        connections: &mut Connections,
        peers: &mut Peers,
        turn: &Turn,
    ) {
        if connections[slot].activity().is_none() && !turn.memory.can_spare(0) {
            return connections.close_later(slot, Cause::OutOfMemory);
        }
        let outbox = &connections.touch(slot).outbox;
        let is_catching_up =
            !outbox.is_clear() && outbox.lag.since_progress(turn.now) < ABANDON_AFTER;
        let holds = is_catching_up && outbox.lag.is_crowded;
        connections.enqueue(slot, Item::Stored(Stored::Queue { through }), turn);
        if holds && publisher.is_some() {
            self.slow.hold(slot, publisher, connections, &mut peers.shards);
        }
    }

    /// Sends at most one piece of a connection's data, for which the transport must have room.
    pub fn flush(
        &mut self,
        slot: Slot,
        connections: &mut Connections,
        transport: &mut Transport,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(room) = transport.begin_flush(slot, connections) else { return };
        let watched = connections.watched(slot, turn);
        let connection = &mut connections[slot];
        let id = connection.id();
        let Some((outbox, terms)) = connection.outbox_and_terms() else { return };
        let Ok(expired) = outbox.fill_wire(room, terms, watched.as_ref(), turn) else {
            return connections.close_later(slot, Cause::OutOfMemory);
        };
        let messages = outbox.take_uncounted();
        let sent = transport.send(connection, room, turn);

        let Some(activity) = connection.activity_mut() else { return };
        self.slow.watch_if_large(id, &mut activity.outbox, turn);
        let has_been_read = sent > 0 && activity.input.wait() == Wait::Reader;
        let may_have_more = sent > 0 && sent == room;
        if !may_have_more {
            activity.outbox.free_empty_wire();
        }
        backpressure::release_if_caught_up(connection, peers, &turn.memory);
        let alias_bytes = connection.terms.take_new_alias_bytes();
        if alias_bytes > 0 && connections.charge(slot, alias_bytes, &turn.memory).is_err() {
            connections[slot].terms.forget_server_aliases();
        }
        if !connections.settle_activity(slot, turn) && may_have_more {
            connections.touch(slot);
        }
        if (sent > 0 || messages > 0)
            && let Some(counts) = connections.meters.counts(slot, turn.now)
        {
            counts.messages_sent += messages;
            counts.bytes_sent += sent as u64;
        }
        for report_to in expired {
            acks::report_delivered(slot, report_to, connections, peers, turn);
        }
        if has_been_read {
            connections.wake(slot);
        }
    }

    pub fn needs_review(&self, memory: &Memory) -> bool {
        self.slow.needs_review(memory)
    }

    pub fn review(&mut self, connections: &mut Connections, peers: &mut Peers, turn: &Turn) {
        self.slow.review(connections, peers, turn);
    }

    /// A peer has restarted. It may have lost the word that a connection was waiting for: that it
    /// may publish again, or that its queue has grown.
    pub fn start_refresh(&mut self) {
        self.next_to_refresh = Some(Slot::default());
    }

    /// Goes on making up for that.
    pub fn refresh(&mut self, connections: &mut Connections, turn: &mut Turn) {
        let Some(cursor) = &mut self.next_to_refresh else { return };
        for slot in connections.advance(cursor, WORK_PER_PASS) {
            let Some(connection) = connections.get(slot) else { continue };
            let is_held = connection.activity().is_some_and(|it| it.publishing.holds > 0);
            if connection.session.is_some() {
                connections.enqueue(slot, Item::WHOLE_QUEUE, turn);
            }
            if is_held {
                connections.touch(slot).publishing.holds = 0;
                connections.wake(slot);
            }
        }
        self.next_to_refresh.take_if(|cursor| *cursor >= connections.end());
        turn.has_more = true;
    }
}

/// Encodes the message at once if it can go out with the next flush, and otherwise queues it.
fn put(
    slot: Slot,
    publication: &mut Publication<'_>,
    options: SendOptions,
    connections: &mut Connections,
    turn: &mut Turn,
) -> Result<(), OutOfMemory> {
    // In a wide fan-out, one shared copy costs less than a copy on every wire.
    let is_narrow = connections.dirty_count() < WORK_PER_PASS;
    // It is charged only at its flushes, so it must leave the last of the heap to others.
    let is_wide = connections.urgent_count() >= WORK_PER_PASS;
    let has_memory = if is_wide { turn.memory.can_lend(0) } else { turn.memory.can_spare(0) };
    if !publication.is_whole || !has_memory {
        return Err(OutOfMemory);
    }
    connections.touch(slot);
    let watched = connections.watched(slot, turn);
    let (connection, message) = (&mut connections[slot], &publication.message);
    let room = (connection.credit as usize).min(2 * MAX_DATA_BYTES);
    let (outbox, terms) = connection.outbox_and_terms().expect("it has just been touched");
    if is_narrow
        && outbox.is_clear()
        && (options.qos == 0 || outbox.window(terms) > 0)
        && outbox.wire().len() + message.content_bytes() < room
        && !message.has_expired(turn.unix_ms)
    {
        return outbox.write(message, &options, terms, watched.as_ref(), turn);
    }
    outbox.push(Item::Message(publication.share(&turn.memory)?, options), turn.now)
}
