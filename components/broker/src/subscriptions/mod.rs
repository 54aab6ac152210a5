//! SUBSCRIBE and UNSUBSCRIBE, which are answered once every shard and the store act on them.
//!
//! A plain filter goes to `routing`, a shared one to its group's home, and a replay to `replay`.
//! `pages` decides when each filter has its turn.

mod figures;
mod filters;
mod filters_left;
mod memberships;
mod pages;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::{self, Vec};

use bulkhead_ipc::{Instant, OutOfMemory, Shared};
use bulkhead_mqtt::{
    List, Packet, PacketId, Reason, RetainHandling, SubAck, Subscribe, SubscribeCode, Subscription,
    UnsubAck, Unsubscribe, find,
};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, Slot};
use bulkhead_protocol_mqtt::store::{Options, SessionId};
use bulkhead_topic::is_shared;

use crate::accounts::{RequestKind, RoundRobin};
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
use filters_left::FiltersLeft;
pub use memberships::{Memberships, on_share_moved};
pub use pages::stored_filter_bytes;

/// What a member takes in its group's home, with the whole group if it is the only one.
const MEMBERSHIP_BYTES: usize = 1024;
/// A connection may have so many filters' retained messages to read, whatever its share.
const FEW_RETAINED_SCANS: u32 = 16;

/// The packet whose answer is being prepared, and the filters that have yet to have their turn.
enum Pending {
    Subscribe(PendingSubscribe, FiltersLeft),
    Unsubscribe(PacketId, Vec<Reason>, FiltersLeft),
    /// The CONNECT of a stored session.
    Restore(vec::IntoIter<(Shared, Options)>),
}

/// Why a filter that the rules allow is refused, for `bulkhead why`.
struct NoRoom(&'static str);

impl From<Cause> for NoRoom {
    fn from(cause: Cause) -> Self {
        Self(cause.words())
    }
}

impl From<OutOfMemory> for NoRoom {
    fn from(_: OutOfMemory) -> Self {
        Self("it has as many filters, groups or levels as a connection may, or memory has run out")
    }
}

struct PendingSubscribe {
    slot: Slot,
    packet_id: PacketId,
    /// Zero if it has none.
    subscription_id: u32,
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
    /// Those that have filters left, and when they began.
    unfinished: RoundRobin<(ConnectionId, Instant)>,
    pub memberships: Memberships,
    pub replays: Replays,
    pub figures: Figures,
    texts: FilterTexts,
}

impl Subscriptions {
    pub fn new(replays: Replays) -> Self {
        let (pending, unfinished, memberships, figures, texts) = Default::default();
        Self { pending, unfinished, memberships, replays, figures, texts }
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
        let subscription_id = find!(packet.properties, SubscriptionId).map_or(0, |id| id.0);
        let left = FiltersLeft::copy(|| packet.subscriptions.iter())?;
        let pending =
            PendingSubscribe { slot, packet_id, subscription_id, codes, joining: Vec::new() };
        connections[slot].set_phase(Phase::Subscribing);
        connections.enqueue(slot, Item::Barrier, turn);
        self.begin(
            (slot, Pending::Subscribe(pending, left)),
            connections,
            auth,
            routing,
            peers,
            turn,
        );
        Ok(())
    }

    pub fn unsubscribe(
        &mut self,
        (slot, packet): (Slot, &Unsubscribe<'_>),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Result<(), OutOfMemory> {
        let mut reasons = Vec::new();
        reasons.try_reserve_exact(packet.filters.iter().count())?;
        let plain = |filter| Subscription { filter, ..Subscription::default() };
        let left = FiltersLeft::copy(|| packet.filters.iter().map(plain))?;
        connections[slot].set_phase(Phase::Subscribing);
        let pending = Pending::Unsubscribe(packet.packet_id, reasons, left);
        self.begin((slot, pending), connections, auth, routing, peers, turn);
        Ok(())
    }

    /// Takes up the stored subscriptions of a session, and then has its CONNACK sent.
    pub fn restore(
        &mut self,
        (slot, stored): (Slot, Vec<(Shared, Options)>),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let pending = Pending::Restore(stored.into_iter());
        self.begin((slot, pending), connections, auth, routing, peers, turn);
    }

    fn subscribe_to(
        &mut self,
        (pending, asked): (&mut PendingSubscribe, Subscription<'_>),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Subscription { filter, qos, no_local, retain_as_published, retain_handling } = asked;
        let slot = pending.slot;
        // A bridge would send an echo back to where it came from, and would lose the retain flag.
        let is_bridge = connections[slot].terms.dialect().is_bridge;
        let no_local = no_local || (is_bridge && !is_shared(filter));
        let options = Options::new(
            qos as u8,
            no_local,
            retain_as_published || is_bridge,
            pending.subscription_id,
        );
        let granted = if is_replay(filter) {
            self.replays.begin(slot, filter, options, connections, auth, turn)
        } else {
            let grant = auth.rights(&connections[slot].principal).check_subscribe(filter);
            let added = grant.and_then(|grant| {
                let wanted = Wanted { grant, options, retain_handling };
                self.add(pending, wanted, connections, routing, peers, turn).map_err(
                    |NoRoom(words)| {
                        connections.note_rejection(slot, words, filter, turn);
                        Reason::QuotaExceeded
                    },
                )
            });
            match added {
                Ok(true) => self.figures.send(slot, filter, options, connections, auth, turn),
                Ok(false) => {}
                Err(Reason::NotAuthorized) => {
                    turn.counters.denied_subscriptions += 1;
                    let words = auth.rights(&connections[slot].principal).explain_refusal(filter);
                    connections.note_rejection(slot, words, filter, turn);
                }
                Err(_) => turn.counters.refused_subscriptions += 1,
            }
            added.map(|_| qos)
        };
        pending.codes.push(granted.map_or_else(SubscribeCode::Refused, SubscribeCode::Granted));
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
    ) -> Result<bool, NoRoom> {
        let (slot, filter) = (pending.slot, grant.filter());
        let connection = &connections[slot];
        let is_new = !self.has(connection, filter, routing, peers);
        if is_new && self.count_of(slot, routing) >= grant.max_subscriptions() {
            return Err(NoRoom("it has as many subscriptions as its role's max_subscriptions"));
        }
        if connection.activity().is_some_and(|activity| {
            activity.outbox.retained_scans() >= FEW_RETAINED_SCANS
                && activity.heap_bytes() >= connections.buffer_allowance(slot, &turn.memory)
        }) {
            return Err(Cause::OverShare.into());
        }
        if connection.session.is_none() && self.count_of(slot, routing) < filters::MAX_REMEMBERED {
            self.texts.remember(filter, connection.principal.names());
        }
        let cursor = turn.memory.join(&[filter.as_bytes()])?;
        let (subscriber, index) = (connection.id(), pending.codes.len() as u32);
        let request = PendingFilter { subscriber, filter: cursor.clone(), options, index, is_new };
        pending.joining.try_reserve(is_shared(filter).into()).map_err(OutOfMemory::from)?;

        let bytes = if is_new { bytes_of(filter) } else { 0 };
        connections.charge(slot, bytes, &turn.memory)?;
        let inserted = self.insert((slot, filter, options), connections, routing, peers, turn);
        if let Some(group) = inserted.inspect_err(|_| connections.release(slot, bytes))? {
            pending.joining.push((group, request));
            return Ok(false);
        }
        let with_retained = match retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        if let Some(session) = connections[slot].session {
            peers.store.subscribe(session, request, with_retained, None);
        }
        if with_retained {
            let retained = Stored::Retained { cursor, filter_bytes: filter.len() as u16, options };
            connections.enqueue(slot, Item::Stored(retained), turn);
        }
        Ok(with_retained)
    }

    /// Gives the name of the filter's group, if it is shared.
    fn insert(
        &mut self,
        (slot, filter, options): (Slot, &str, Options),
        connections: &Connections,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<Option<Name>, OutOfMemory> {
        if is_shared(filter) {
            let member = (&connections[slot], connections.account(slot));
            return self.memberships.join(member, filter, options, peers, turn).map(Some);
        }
        let subscriber = Subscriber::Connection(slot);
        routing.subscribe(subscriber, filter, options, &mut peers.shards).map(|()| None)
    }

    /// Takes up a stored subscription, unless the rules no longer allow it. An error is the reason
    /// to refuse the connection.
    fn restore_one(
        &mut self,
        (slot, filter, options): (Slot, &[u8], Options),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<(), Cause> {
        let filter = str::from_utf8(filter).expect("it was checked when it arrived");
        if auth.rights(&connections[slot].principal).check_stored_filter(filter).is_err() {
            return Ok(());
        }
        connections.charge(slot, bytes_of(filter), &turn.memory)?;
        let inserted = self.insert((slot, filter, options), connections, routing, peers, turn);
        inserted.map(|_| ()).map_err(|OutOfMemory| Cause::OutOfMemory)
    }

    /// Gives the reason for the UNSUBACK.
    fn unsubscribe_from(
        &mut self,
        (slot, filter): (Slot, &str),
        connections: &mut Connections,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &Turn,
    ) -> Result<Reason, OutOfMemory> {
        let existed = self.replays.end(slot, filter)
            || self.remove(slot, filter, connections, routing, peers);
        if let Some(session) = connections[slot].session
            && !is_replay(filter)
        {
            let filter = turn.memory.join(&[filter.as_bytes()])?;
            peers.store.unsubscribe(connections[slot].id(), session, filter);
        }
        Ok(if existed { Reason::Success } else { Reason::NoSubscription })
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
        let Some(Pending::Subscribe(pending, left)) = self.pending.get_mut(&slot) else {
            return on_restored_membership(slot, session, connections);
        };
        let Some(place) = pending.joining.iter().position(|(name, _)| *name == group) else {
            return on_restored_membership(slot, session, connections);
        };
        let (_, request) = pending.joining.remove(place);
        let is_last = pending.joining.is_empty() && left.is_empty();
        // Its next page may have been waiting for this.
        turn.has_more |= !left.is_empty();
        match (session, connections[slot].session) {
            (Ok(group), Some(own)) => {
                let before = peers.store.load();
                peers.store.subscribe(own, request, false, group);
                peers.charge(connections.account(slot), RequestKind::Filter, before, turn);
            }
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
            && let Some(Pending::Subscribe(pending, _)) = self.pending.get_mut(&slot)
            && let Some(code) = pending.codes.get_mut(request.index as usize)
            && let Ok(filter) = str::from_utf8(&request.filter)
        {
            *code = SubscribeCode::Refused(Reason::QuotaExceeded);
            turn.counters.refused_subscriptions += 1;
            let words = "the store or the group has no room for that filter within its role's max_share_percent";
            connections.note_rejection(slot, words, filter, turn);
            self.remove(slot, filter, connections, routing, peers);
        } else {
            // The store still has the earlier subscription, which this shard has replaced.
            connections.close_later(slot, Cause::RefusedByStore);
        }
    }

    /// Answers the pending packet, and goes on with the connection's input.
    pub fn answer(&mut self, id: ConnectionId, connections: &mut Connections, turn: &mut Turn) {
        let Some(slot) = connections.find(id).filter(|&it| !connections[it].is_closing()) else {
            return;
        };
        let Some(pending) = self.pending.remove(&slot) else { return };
        let answer = match &pending {
            Pending::Subscribe(PendingSubscribe { packet_id, codes, .. }, _) => {
                Packet::SubAck(SubAck { packet_id: *packet_id, codes: List::from(&codes[..]) })
            }
            Pending::Unsubscribe(packet_id, reasons, _) => {
                let reasons = List::from(&reasons[..]);
                Packet::UnsubAck(UnsubAck { packet_id: *packet_id, reasons })
            }
            Pending::Restore(_) => return,
        };
        connections[slot].set_phase(Phase::Connected);
        let activity = connections.touch(slot);
        (activity.filter_bytes, activity.has_slow_filters) = (0, false);
        activity.outbox.open_barrier();
        connections.reply(slot, &answer, turn);
        connections.restart_keep_alive(slot, turn.now);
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
        slot: Slot,
        filter: &str,
        connections: &mut Connections,
        routing: &mut Routing,
        peers: &mut Peers,
    ) -> bool {
        let existed = match is_shared(filter) {
            true => self.memberships.quit(&connections[slot], filter, peers),
            false => routing.unsubscribe(slot, filter, &mut peers.shards),
        };
        if existed {
            connections.release(slot, bytes_of(filter));
        }
        existed
    }
}

/// What a subscription is charged.
fn bytes_of(filter: &str) -> usize {
    Routing::bytes_of(filter) + if is_shared(filter) { MEMBERSHIP_BYTES } else { 0 }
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
