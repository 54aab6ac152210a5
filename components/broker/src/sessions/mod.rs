//! A session's life on a connection: its CONNECT, the takeover of its name, its opening in the
//! store, and its end with its will.
//!
//! Each session name has a *home* shard, which knows who holds it. A connection claims its name
//! there, is granted it once the last holder has gone, and only then opens its stored session.
//! Its will goes to the store with that, and the CONNACK waits for both.

mod claims;
mod connect;
mod logins;
mod review;
#[cfg(test)]
mod tests;
mod wills;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::{OutOfMemory, Shared};
use bulkhead_mqtt::{ConnAck, Connect, Notice, Packet, Properties, Reason, Version, find};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, ShardMessage, Slot};
use bulkhead_protocol_mqtt::store::{MAX_SUBSCRIPTIONS, NEVER, Options};
use bulkhead_topic::Names;

use crate::accounts::AccountKey;
use crate::auth::{Auth, with_session_key};
use crate::cause::Cause;
use crate::connections::{Closed, Connection, Connections, Phase};
use crate::ids::GlobalId;
use crate::limits::CONNACK_DEADLINE;
use crate::outbox::Item;
use crate::peers::Peers;
use crate::step::Step;
use crate::stop::Wait;
use crate::store::{OpenedSession, Opening, Refused, Store};
use crate::subscriptions::stored_filter_bytes;
use crate::terms::Expiry;
use crate::turn::Turn;
pub use claims::Claims;
use connect::PendingConnect;
pub use logins::Logins;
pub use review::review_connections;
pub use wills::end_will;

/// What a connection needs next, on its way to the CONNACK.
pub enum Next {
    Nothing,
    Accept,
    /// Its stored subscriptions must be taken up, and then every shard must know of them.
    Restore(Vec<(Shared, Options)>),
}

/// Each map has a connection only for the short while that it applies.
#[derive(Default)]
pub struct Sessions {
    connecting: BTreeMap<Slot, PendingConnect>,
    /// The stored subscriptions so far, while the store is asked for more.
    restoring: BTreeMap<ConnectionId, Vec<(Shared, Options)>>,
    /// Those whose streams ended before the CONNACK. What had arrived is still to be acted on.
    ended_early: BTreeSet<Slot>,
    /// Those that must give up their names, and who gets each.
    evicted: BTreeMap<Slot, Option<GlobalId>>,
    /// From a DISCONNECT.
    new_expiries_s: BTreeMap<Slot, u32>,
    assigned_ids: u64,
}

impl Sessions {
    /// For the CONNECT of a client that is authenticated. An error is the reason to refuse it.
    pub fn connect(
        &mut self,
        slot: Slot,
        connect: &Connect<'_>,
        connections: &mut Connections,
        auth: &Auth,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Result<Next, Cause> {
        let connection = &mut connections[slot];
        if connection.principal.is_bridge() && !connect::suits_bridge(connect) {
            return Err(Cause::ClientIdRejected);
        }
        let forced_id = auth.forced_client_id(&connection.principal);
        let client_id = forced_id.as_deref().unwrap_or(connect.client_id);
        let grant = auth.check_connect(slot, &connection.principal, client_id)?;
        let has_no_id = connect.client_id.is_empty();
        // In 3.1.1, a session without a client id could never be resumed.
        if client_id.is_empty() && connect.version == Version::V3 && !connect.clean_session {
            return Err(Cause::ClientIdRejected);
        }
        if !turn.memory.can_spare(connect.client_id.len()) {
            return Err(Cause::OutOfMemory);
        }
        let is_assigned = has_no_id && connect.version == Version::V5;
        if is_assigned && client_id.is_empty() {
            connection.principal.admit(grant, &self.assign_id(&peers.store), true);
        } else {
            connection.principal.admit(grant, client_id, is_assigned);
        }
        let pending = PendingConnect::negotiate(connection, connect, auth);
        if let Some(will) = &connect.will {
            connect::keep_will(slot, will, connections, auth, turn)?;
        }
        let Connection { principal, terms, .. } = &connections[slot];
        connections.charge(slot, principal.heap_bytes() + terms.heap_bytes(), &turn.memory)?;
        self.connecting.insert(slot, pending);

        let connection = &mut connections[slot];
        if let Some(name) = name_of(connection, &peers.store) {
            connection.set_phase(Phase::Claiming);
            let claim = ShardMessage::Claim { name, claimant: connection.id() };
            peers.shards.tell(peers.shards.home(name), claim);
            return Ok(Next::Nothing);
        }
        let id = connection.id();
        let next = self.begin_opening(slot, connections, auth, &mut peers.store, turn);
        if matches!(next, Next::Accept) && self.reason_to_end(slot).is_some() {
            // It will be closed with its CONNACK, which must not happen while its input is read.
            peers.shards.defer(Depth::Shard, Step::ConnAck(id));
            return Ok(Next::Nothing);
        }
        Ok(next)
    }

    fn assign_id(&mut self, store: &Store) -> String {
        self.assigned_ids += 1;
        let unique = [self.assigned_ids, store.incarnation()].map(u64::to_le_bytes);
        format!("b{:016x}", store.name(&[unique.as_flattened()]).0)
    }

    /// The connection has its name now, and so may open or discard its stored session.
    pub fn on_granted(
        &mut self,
        id: ConnectionId,
        connections: &mut Connections,
        auth: &Auth,
        store: &mut Store,
        turn: &mut Turn,
    ) {
        if connections.find(id).is_some_and(|slot| connections[slot].phase() == Phase::Claiming) {
            self.begin_opening(id.slot, connections, auth, store, turn);
        }
    }

    /// The store finds a client's lost will by its session's key. A client that has chosen no id
    /// has another key each time, so it asks for all such wills of its identity first.
    fn begin_opening(
        &mut self,
        slot: Slot,
        connections: &mut Connections,
        auth: &Auth,
        store: &mut Store,
        turn: &mut Turn,
    ) -> Next {
        let connection = &mut connections[slot];
        connection.set_phase(Phase::Opening);
        let principal = &connection.principal;
        let has_chosen_id = principal.has_client_id() && !is_assigned(principal.names().client_id);
        // The operator gets in whatever the state of the store.
        if store.wills.may_be_lost() && !has_chosen_id && !auth.is_operator(principal) {
            ask_for_lost_wills(connection, store);
            return Next::Nothing;
        }
        self.open(slot, connections, auth, store, turn)
    }

    pub fn on_lost_wills(
        &mut self,
        id: ConnectionId,
        has_more: Result<bool, Refused>,
        connections: &mut Connections,
        auth: &Auth,
        store: &mut Store,
        turn: &mut Turn,
    ) -> Next {
        let Some(slot) = connections.find(id) else { return Next::Nothing };
        match has_more {
            Ok(false) => return self.open(slot, connections, auth, store, turn),
            Ok(true) => ask_for_lost_wills(&connections[slot], store),
            Err(Refused) => connections.refuse(slot, Cause::WillRefused, turn),
        }
        Next::Nothing
    }

    /// Sends the store all that the CONNECT needs at once, so that one commit serves it.
    fn open(
        &mut self,
        slot: Slot,
        connections: &mut Connections,
        auth: &Auth,
        store: &mut Store,
        turn: &mut Turn,
    ) -> Next {
        let Some(pending) = self.connecting.get_mut(&slot) else { return Next::Nothing };
        let has_name = connections[slot].principal.has_client_id();
        if has_name {
            Self::open_stored(&connections[slot], connections.account(slot), pending, store);
        }
        match wills::store_will(slot, connections, auth, store, turn) {
            Ok(has_will) => pending.awaits_will = has_will,
            Err(OutOfMemory) => connections.refuse(slot, Cause::OutOfMemory, turn),
        }
        if has_name { Next::Nothing } else { Next::Accept }
    }

    fn open_stored(
        connection: &Connection,
        account: AccountKey,
        pending: &PendingConnect,
        store: &mut Store,
    ) {
        let id = connection.id();
        let (key, expiry) = (connection.principal.session_key(), connection.terms.expiry);
        let creates = expiry != Expiry::AtDisconnect;
        // A session that is to end with this connection may still be one that was stored.
        let opens = creates || !pending.clean_start;
        if pending.clean_start {
            store.discard(id, key.clone(), opens);
        }
        if opens {
            let (listener, is_held) = (connection.principal.listener(), expiry != Expiry::Never);
            store.open(
                id,
                key,
                Opening { account, listener, creates, is_held, expiry_s: pending.expiry_s },
            );
        }
    }

    pub fn on_opened(
        &mut self,
        id: ConnectionId,
        opened: Result<Option<OpenedSession>, Refused>,
        connections: &mut Connections,
        store: &mut Store,
        turn: &mut Turn,
    ) -> Next {
        let earlier_pages = self.restoring.remove(&id);
        let Some(slot) = connections.find(id) else {
            // After its first page it was closed with its connection.
            if let (Ok(Some(OpenedSession { id, .. })), None) = (opened, earlier_pages) {
                store.close(id, None);
            }
            return Next::Nothing;
        };
        let Some(pending) = self.connecting.get_mut(&slot) else { return Next::Nothing };
        let session = match opened {
            Ok(Some(session)) => session,
            Ok(None) if pending.expiry_s == 0 && earlier_pages.is_none() => return Next::Accept,
            Ok(None) | Err(Refused) => {
                connections.refuse(slot, Cause::RefusedByStore, turn);
                return Next::Nothing;
            }
        };
        if earlier_pages.is_none() {
            pending.session_present = session.is_resumed && !pending.clean_start;
            connections[slot].session = Some(session.id);
            // The store counts its packet ids from one, so the shard's own start far from those.
            connections[slot].terms.last_packet_id = u16::MAX / 2;
            connections.enqueue(slot, Item::Barrier, turn);
            connections.enqueue(slot, Item::WHOLE_QUEUE, turn);
        }
        let mut subscriptions = earlier_pages.unwrap_or_default();
        let fits = |page: &Vec<_>| {
            subscriptions.len() + page.len() <= MAX_SUBSCRIPTIONS as usize
                && subscriptions.try_reserve(page.len()).is_ok()
        };
        let Some(mut page) = session.subscriptions.filter(fits) else {
            connections.refuse(slot, Cause::OutOfMemory, turn);
            return Next::Nothing;
        };
        let next_after = page.last().filter(|_| session.has_more).map(|(last, _)| last.clone());
        connections.touch(slot).filter_bytes += stored_filter_bytes(&page);
        subscriptions.append(&mut page);
        let Some(after) = next_after else { return Next::Restore(subscriptions) };
        connections.set_timer(slot, turn.now + CONNACK_DEADLINE);
        store.list_subscriptions(id, session.id, after);
        self.restoring.insert(id, subscriptions);
        Next::Nothing
    }

    pub fn on_will_kept(
        &mut self,
        id: ConnectionId,
        kept: Result<(), Refused>,
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Next {
        let Some(slot) = connections.find(id) else { return Next::Nothing };
        let Some(pending) = self.connecting.get_mut(&slot) else { return Next::Nothing };
        if kept.is_err() {
            connections.refuse(slot, Cause::WillRefused, turn);
            return Next::Nothing;
        }
        pending.awaits_will = false;
        if pending.is_ready { Next::Accept } else { Next::Nothing }
    }

    /// Says whether a connection that has its session must wait for a will: for its own to be on
    /// disk, or for every shard to deliver those that the store has published. Its last
    /// connection's may be among them, and nothing that it publishes may overtake that.
    pub fn waits_for_wills(
        &mut self,
        connection: &Connection,
        auth: &Auth,
        peers: &mut Peers,
    ) -> bool {
        let Some(pending) = self.connecting.get_mut(&connection.slot()) else { return false };
        pending.is_ready = true;
        if pending.awaits_will {
            return true;
        }
        let Some(count) = peers.store.wills.undelivered() else { return false };
        if auth.is_operator(&connection.principal) {
            return false;
        }
        peers.shards.defer(Depth::Store, Step::ConnAckAfterWills(connection.id(), count));
        true
    }

    /// Sends the CONNACK, and says whether that has let the client in.
    pub fn accept(
        &mut self,
        slot: Slot,
        max_packet_bytes: usize,
        connections: &mut Connections,
        auth: &mut Auth,
        turn: &mut Turn,
    ) -> bool {
        let connection = &connections[slot];
        if connection.is_closing() {
            return false;
        }
        let Some(pending) = self.connecting.remove(&slot) else { return false };
        let principal = &connection.principal;
        let id = principal.has_assigned_id().then(|| String::from(principal.names().client_id));
        let receive_maximum = auth.settings().receive_maximum;
        let given =
            pending.properties(connection, id.as_deref(), receive_maximum, max_packet_bytes);
        // MQTT 3.1 has no such flag, and its clients may take it for part of the return code.
        let session_present = pending.session_present && !connection.terms.dialect().is_3_1;
        let properties = Properties::from(&given[..]);
        let answer = Packet::ConnAck(ConnAck { session_present, properties, ..ConnAck::default() });
        if answer.encoded_bytes(connection.terms.version) > connection.terms.max_packet_bytes() {
            connections.refuse(slot, Cause::Oversized, turn);
            return false;
        }
        auth.end_login(slot);
        connections.accept(slot);
        // A bridge first finds out what its peer has, and then says when to start.
        if !connections[slot].principal.is_bridge() {
            connections.touch(slot).outbox.open_barrier();
        }
        connections.reply(slot, &answer, turn);
        connections.restart_keep_alive(slot, turn.now);
        true
    }

    /// Why an accepted connection must end, if it was taken over or has hung up before its CONNACK.
    pub fn reason_to_end(&self, slot: Slot) -> Option<Cause> {
        if self.ended_early.contains(&slot) {
            Some(Cause::Left)
        } else {
            self.is_evicted(slot).then_some(Cause::TakenOver)
        }
    }

    /// Whether another connection has claimed its name.
    #[inline]
    pub fn is_evicted(&self, slot: Slot) -> bool {
        self.evicted.contains_key(&slot)
    }

    /// Says whether the connection is to end now. One that has sent its CONNECT gets its session
    /// first, so that what it sent behind that counts.
    pub fn on_stream_end(&mut self, connection: &Connection) -> bool {
        let is_connecting = match connection.phase() {
            // Its CONNECT waits for its turn.
            Phase::New => connection.activity().is_some_and(|it| it.input.wait() == Wait::Room),
            Phase::Verifying | Phase::Verified | Phase::Claiming | Phase::Opening => true,
            Phase::Connected | Phase::Subscribing | Phase::Closing { .. } => false,
        };
        if is_connecting {
            self.ended_early.insert(connection.slot());
        }
        !is_connecting
    }

    /// Says whether the holder is to end now. One that is still connecting finishes first, so that
    /// sessions change hands in the order of their claims.
    pub fn on_evict(
        &mut self,
        holder: ConnectionId,
        successor: Option<GlobalId>,
        connections: &Connections,
        peers: &mut Peers,
    ) -> bool {
        let Some(slot) = connections.find(holder) else {
            grant(successor, peers);
            return false;
        };
        grant(self.evicted.insert(slot, successor).flatten(), peers);
        connections[slot].is_accepted()
    }

    /// Tells a shard that has just started what it may have lost of a connection's name.
    pub fn claim_again(
        &mut self,
        slot: Slot,
        restarted: u8,
        connections: &mut Connections,
        auth: &Auth,
        Peers { store, shards, .. }: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(connection) = connections.get(slot) else { return };
        let Some(name) = name_of(connection, store) else { return };
        let (id, home) = (connection.id(), shards.home(name));
        if connection.phase() != Phase::Claiming {
            if home == restarted {
                shards.tell(home, ShardMessage::Reclaim { name, holder: id });
            }
        } else if self.is_evicted(slot) {
            self.on_granted(id, connections, auth, store, turn);
        } else {
            // The grant may have been due from the shard that restarted, whichever the home is.
            shards.tell(home, ShardMessage::Claim { name, claimant: id });
        }
    }

    /// Gives the reason to close the connection.
    pub fn on_disconnect(
        &mut self,
        connection: &mut Connection,
        notice: &Notice<'_>,
        auth: &Auth,
    ) -> Cause {
        let expiry_s = find!(notice.properties, SessionExpiry);
        if connection.terms.expiry == Expiry::AtDisconnect && expiry_s.is_some_and(|it| it > 0) {
            return Cause::LateSessionExpiry;
        }
        if notice.reason == Reason::Success {
            connection.terms.take_will();
        }
        if let Some(expiry_s) = expiry_s {
            let longest_s = auth.rights(&connection.principal).role.limits.session_expiry_s;
            self.new_expiries_s.insert(connection.slot(), expiry_s.min(longest_s.unwrap_or(NEVER)));
        }
        Cause::Disconnected
    }

    /// Starts the clock of a stored session.
    pub fn close_stored(&mut self, connection: &Connection, store: &mut Store) {
        let new_expiry_s = self.new_expiries_s.remove(&connection.slot());
        if let Some(session) = connection.session {
            store.close(session, new_expiry_s);
        }
    }

    /// Gives up the name, after all that the connection has published, and tells a client of MQTT 5
    /// why it is closed.
    pub fn on_closed(&mut self, closed: &mut Closed, peers: &mut Peers) {
        let (connection, slot) = (&closed.connection, closed.connection.slot());
        self.connecting.remove(&slot);
        self.ended_early.remove(&slot);
        grant(self.evicted.remove(&slot).flatten(), peers);
        if let Some(name) = name_of(connection, &peers.store) {
            let release = ShardMessage::Release { name, holder: connection.id() };
            peers.tell_when_settled(peers.shards.home(name), release);
        }
        if connection.is_accepted()
            && let (Version::V5, Some(reason)) = (connection.terms.version, closed.cause.reason())
        {
            let notice = Packet::Disconnect(Notice { reason, ..Notice::default() });
            closed.activity.outbox.reply(&notice, Version::V5).ok();
        }
    }
}

/// Whether a client id has the form that [`Sessions::assign_id`] gives.
fn is_assigned(client_id: &str) -> bool {
    let digits = client_id.strip_prefix('b').unwrap_or_default();
    digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn ask_for_lost_wills(connection: &Connection, store: &mut Store) {
    let principal = &connection.principal;
    let names = Names { client_id: "", ..principal.names() };
    let key = with_session_key(principal.login() as u8, names, |parts| parts.concat());
    store.publish_lost_wills(connection.id(), Rc::new(key));
}

/// A session with an empty client id has no name, and is never taken over.
fn name_of(connection: &Connection, store: &Store) -> Option<Name> {
    let principal = &connection.principal;
    let name = || with_session_key(principal.login() as u8, principal.names(), |it| store.name(it));
    principal.has_client_id().then(name)
}

fn grant(successor: Option<GlobalId>, peers: &mut Peers) {
    if let Some(GlobalId { core, connection: claimant }) = successor {
        peers.tell_when_settled(core, ShardMessage::Granted { claimant });
    }
}
