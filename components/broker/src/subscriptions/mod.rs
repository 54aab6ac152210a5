//! SUBSCRIBE and UNSUBSCRIBE, which are answered once every shard and the store act on them.
//!
//! A plain filter goes to `routing`, a shared one to its group's home, and a replay to `replay`.

mod figures;
mod filters;
mod memberships;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::{OutOfMemory, Shared};
use bulkhead_mqtt::{
    List, Packet, PacketId, Reason, RetainHandling, SubAck, Subscribe, SubscribeCode, UnsubAck,
    Unsubscribe, find,
};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, Slot};
use bulkhead_protocol_mqtt::store::{Options, SessionId};
use bulkhead_topic::is_shared;

use crate::auth::{Auth, SubscribeGrant, is_replay};
use crate::cause::Cause;
use crate::connections::{Closed, Connection, Connections, Phase};
use crate::outbox::{Item, Stored};
use crate::peers::Peers;
use crate::replay::Replays;
use crate::routing::{Routing, Subscriber};
use crate::step::Step;
use crate::stop::Stop;
use crate::store::{PendingFilter, Refused};
use crate::turn::Turn;
use figures::Figures;
use filters::FilterTexts;
pub use memberships::{Memberships, on_share_moved};

/// The packet whose answer is being prepared.
enum Pending {
    Subscribe(PendingSubscribe),
    Unsubscribe(PacketId, Vec<Reason>),
}

struct PendingSubscribe {
    slot: Slot,
    packet_id: PacketId,
    codes: Vec<SubscribeCode>,
    /// The filters whose groups have yet to answer.
    joining: Vec<(Name, PendingFilter)>,
}

/// One filter of a SUBSCRIBE that the rules allow.
struct Wanted<'a> {
    grant: SubscribeGrant<'a>,
    options: Options,
    retain_handling: RetainHandling,
}

pub struct Subscriptions {
    pending: BTreeMap<Slot, Pending>,
    pub memberships: Memberships,
    pub replays: Replays,
    pub figures: Figures,
    texts: FilterTexts,
}

impl Subscriptions {
    pub fn new(replays: Replays) -> Self {
        let (pending, memberships, figures, texts) = Default::default();
        Self { pending, memberships, replays, figures, texts }
    }

    /// Of both plain and shared filters.
    pub fn count_of(&self, slot: Slot, routing: &Routing) -> u32 {
        routing.count_of(slot) + self.memberships.count_of(slot)
    }

    /// Those of a clean session whose text is remembered, and how many were tried to find them.
    pub fn filters_of(
        &self,
        connection: &Connection,
        routing: &mut Routing,
        peers: &Peers,
    ) -> (Vec<String>, usize) {
        let (mut found, mut tried) = (Vec::new(), 0);
        let count = self.count_of(connection.slot(), routing).min(filters::MAX_REMEMBERED);
        for filter in self.texts.candidates(connection.principal.names()) {
            if found.len() == count as usize {
                break;
            }
            tried += 1;
            if self.has(connection, &filter, routing, peers) && !found.contains(&filter) {
                found.push(filter);
            }
        }
        (found, tried)
    }

    fn has(
        &self,
        connection: &Connection,
        filter: &str,
        routing: &mut Routing,
        peers: &Peers,
    ) -> bool {
        match is_shared(filter) {
            true => self.memberships.has(connection, filter, &peers.store),
            false => routing.is_subscribed(connection.slot(), filter),
        }
    }

    pub fn subscribe(
        &mut self,
        (slot, packet): (Slot, &Subscribe<'_>),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Result<(), Stop> {
        if packet.subscriptions.iter().any(|it| it.no_local && is_shared(it.filter)) {
            return Err(Cause::NoLocalOnSharedFilter.into());
        }
        let (packet_id, mut codes) = (packet.packet_id, Vec::new());
        codes.try_reserve_exact(packet.subscriptions.iter().count()).map_err(OutOfMemory::from)?;
        let mut pending = PendingSubscribe { slot, packet_id, codes, joining: Vec::new() };
        connections[slot].set_phase(Phase::Subscribing);
        connections.enqueue(slot, Item::Barrier, turn);

        let id = find!(packet.properties, SubscriptionId).map_or(0, |id| id.0);
        for asked in packet.subscriptions.iter() {
            let (filter, retain_handling) = (asked.filter, asked.retain_handling);
            let options =
                Options::new(asked.qos as u8, asked.no_local, asked.retain_as_published, id);
            let granted = if is_replay(filter) {
                self.replays.begin(&connections[slot], filter, options, auth, turn)
            } else {
                let grant = auth.rights(&connections[slot].principal).check_subscribe(filter);
                let added = grant.and_then(|grant| {
                    let wanted = Wanted { grant, options, retain_handling };
                    let added = self.add(&mut pending, wanted, connections, routing, peers, turn);
                    added.map_err(|OutOfMemory| Reason::QuotaExceeded)
                });
                match added {
                    Ok(true) => self.figures.send(slot, filter, options, connections, auth, turn),
                    Ok(false) => {}
                    Err(Reason::NotAuthorized) => {
                        turn.counters.denied_subscriptions += 1;
                        let words = "its role may not subscribe to that";
                        connections.note_rejection(slot, words, filter, turn);
                    }
                    Err(_) => turn.counters.refused_subscriptions += 1,
                }
                added.map(|_| asked.qos)
            };
            pending.codes.push(granted.map_or_else(SubscribeCode::Refused, SubscribeCode::Granted));
        }
        if pending.joining.is_empty() {
            defer_suback(slot, connections, peers, turn);
        }
        self.pending.insert(slot, Pending::Subscribe(pending));
        Ok(())
    }

    /// Says whether the subscription is to be sent retained messages.
    fn add(
        &mut self,
        pending: &mut PendingSubscribe,
        Wanted { grant, options, retain_handling }: Wanted<'_>,
        connections: &mut Connections,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<bool, OutOfMemory> {
        let (slot, filter) = (pending.slot, grant.filter());
        let connection = &connections[slot];
        let is_new = !self.has(connection, filter, routing, peers);
        let is_full = is_new && self.count_of(slot, routing) >= grant.max_subscriptions();
        if is_full || turn.memory.is_tight() {
            return Err(OutOfMemory);
        }
        if connection.session.is_none() && self.count_of(slot, routing) < filters::MAX_REMEMBERED {
            self.texts.remember(filter, connection.principal.names());
        }
        let cursor = turn.memory.join(&[filter.as_bytes()])?;
        let (subscriber, index) = (connection.id(), pending.codes.len() as u32);
        let request = PendingFilter { subscriber, filter: cursor.clone(), options, index, is_new };
        if is_shared(filter) {
            pending.joining.try_reserve(1)?;
            let group = self.memberships.join(connection, filter, options, peers, turn)?;
            pending.joining.push((group, request));
            return Ok(false);
        }
        routing.subscribe(Subscriber::Connection(slot), filter, options, &mut peers.shards)?;
        let with_retained = match retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        if let Some(session) = connection.session {
            peers.store.subscribe(session, request, with_retained, None);
        }
        if with_retained {
            let retained = Stored::Retained { cursor, filter_bytes: filter.len() as u16, options };
            connections.enqueue(slot, Item::Stored(retained), turn);
        }
        Ok(with_retained)
    }

    /// Takes up the stored subscriptions of a session, but for those that the rules no longer allow.
    pub fn restore(
        &mut self,
        connection: &Connection,
        stored: &[(Shared, Options)],
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<(), OutOfMemory> {
        let subscriber = Subscriber::Connection(connection.slot());
        for (filter, options) in stored {
            let filter = str::from_utf8(filter).expect("it was checked when it arrived");
            if auth.rights(&connection.principal).check_stored_filter(filter).is_err() {
                continue;
            } else if !turn.memory.can_lend(0) {
                return Err(OutOfMemory);
            } else if is_shared(filter) {
                self.memberships.join(connection, filter, *options, peers, turn)?;
            } else {
                routing.subscribe(subscriber, filter, *options, &mut peers.shards)?;
            }
        }
        Ok(())
    }

    /// A group's home has answered. `session` is the group's, if it has one.
    pub fn on_joined(
        &mut self,
        (member, group): (ConnectionId, Name),
        session: Result<Option<SessionId>, Refused>,
        connections: &mut Connections,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(slot) = connections.find(member) else { return };
        let Some(Pending::Subscribe(pending)) = self.pending.get_mut(&slot) else {
            return on_restored_membership(slot, session, connections);
        };
        let Some(place) = pending.joining.iter().position(|(name, _)| *name == group) else {
            return on_restored_membership(slot, session, connections);
        };
        let ((_, request), is_last) = (pending.joining.remove(place), pending.joining.is_empty());
        match (session, connections[slot].session) {
            (Ok(group), Some(own)) => peers.store.subscribe(own, request, false, group),
            (Ok(_), None) => {}
            (Err(Refused), _) => self.on_refused(&request, connections, routing, peers, turn),
        }
        if is_last {
            defer_suback(slot, connections, peers, turn);
        }
    }

    /// The store, or the group, has refused a filter of the pending SUBSCRIBE.
    pub fn on_refused(
        &mut self,
        request: &PendingFilter,
        connections: &mut Connections,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(slot) = connections.find(request.subscriber) else { return };
        if request.is_new
            && let Some(Pending::Subscribe(pending)) = self.pending.get_mut(&slot)
            && let Some(code) = pending.codes.get_mut(request.index as usize)
            && let Ok(filter) = str::from_utf8(&request.filter)
        {
            *code = SubscribeCode::Refused(Reason::QuotaExceeded);
            turn.counters.refused_subscriptions += 1;
            self.remove(&connections[slot], filter, routing, peers);
        } else {
            // The store still has the earlier subscription, which this shard has replaced.
            connections.close_later(slot, Cause::RefusedByStore);
        }
    }

    pub fn unsubscribe(
        &mut self,
        connection: &mut Connection,
        packet: &Unsubscribe<'_>,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<(), OutOfMemory> {
        let (id, mut reasons) = (connection.id(), Vec::new());
        reasons.try_reserve_exact(packet.filters.iter().count())?;
        connection.set_phase(Phase::Subscribing);
        for filter in packet.filters.iter() {
            let existed = self.replays.end(id.slot, filter)
                || self.remove(connection, filter, routing, peers);
            reasons.push(if existed { Reason::Success } else { Reason::NoSubscription });
            if let Some(session) = connection.session
                && !is_replay(filter)
            {
                peers.store.unsubscribe(id, session, turn.memory.join(&[filter.as_bytes()])?);
            }
        }
        self.pending.insert(id.slot, Pending::Unsubscribe(packet.packet_id, reasons));
        match connection.session {
            Some(_) => peers.store.then_run(Step::SubAck(id)),
            None => peers.shards.defer(Depth::Shard, Step::SubAck(id)),
        }
        Ok(())
    }

    /// Answers the pending packet, and goes on with the connection's input.
    pub fn answer(&mut self, id: ConnectionId, connections: &mut Connections, turn: &mut Turn) {
        let Some(slot) = connections.find(id).filter(|&it| !connections[it].is_closing()) else {
            return;
        };
        let Some(pending) = self.pending.remove(&slot) else { return };
        let answer = match &pending {
            Pending::Subscribe(PendingSubscribe { packet_id, codes, .. }) => {
                Packet::SubAck(SubAck { packet_id: *packet_id, codes: List::from(&codes[..]) })
            }
            Pending::Unsubscribe(packet_id, reasons) => {
                let reasons = List::from(&reasons[..]);
                Packet::UnsubAck(UnsubAck { packet_id: *packet_id, reasons })
            }
        };
        connections[slot].set_phase(Phase::Connected);
        connections.touch(slot).outbox.open_barrier();
        connections.reply(slot, &answer, turn);
        connections.wake(slot);
    }

    pub fn on_closed(&mut self, closed: &Closed, routing: &mut Routing, peers: &mut Peers) {
        let slot = closed.connection.slot();
        self.pending.remove(&slot);
        routing.unsubscribe_all(Subscriber::Connection(slot), &mut peers.shards);
        self.replays.end_all(slot);
        self.memberships.on_closed(closed, peers);
    }

    /// Says whether there was such a subscription.
    fn remove(
        &mut self,
        connection: &Connection,
        filter: &str,
        routing: &mut Routing,
        peers: &mut Peers,
    ) -> bool {
        match is_shared(filter) {
            true => self.memberships.quit(connection, filter, peers),
            false => routing.unsubscribe(connection.slot(), filter, &mut peers.shards),
        }
    }
}

fn defer_suback(slot: Slot, connections: &mut Connections, peers: &mut Peers, turn: &Turn) {
    let step = Step::SubAck(connections[slot].id());
    if connections[slot].session.is_some() {
        // Retained messages may have joined its queue.
        connections.enqueue(slot, Item::WHOLE_QUEUE, turn);
        peers.store.then_defer(Depth::Store, step);
    } else {
        peers.shards.defer(Depth::Shard, step);
    }
}

/// No SUBACK can say that a stored subscription has been refused.
fn on_restored_membership<T>(
    slot: Slot,
    joined: Result<T, Refused>,
    connections: &mut Connections,
) {
    if joined.is_err() {
        connections.close_later(slot, Cause::GroupLost);
    }
}
