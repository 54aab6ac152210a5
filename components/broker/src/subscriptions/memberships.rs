//! Shared subscriptions, from the side of a member's shard. `groups` is the side of their home.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Name, ShardMessage, Share, Slot};
use bulkhead_protocol_mqtt::store::{Options, Position};
use bulkhead_settings::{Role, group_owner};

use crate::accounts::AccountKey;
use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Closed, Connection, Connections};
use crate::egress::settle_share;
use crate::groups::Assignment;
use crate::outbox::{Item, ReportTo, SendOptions, Stored};
use crate::peers::Peers;
use crate::shards::Shards;
use crate::store::{Refused, Store};
use crate::turn::Turn;

const MAX_GROUPS_OF_CONNECTION: u32 = 256;

#[derive(Default)]
pub struct Memberships {
    all: BTreeSet<(Slot, Name)>,
    /// For each role, the name of the role whose groups it uses.
    owners: Vec<Rc<str>>,
    /// For each member, the role whose groups it has joined. New settings may give it another.
    joined_with: BTreeMap<Slot, Rc<str>>,
}

impl Memberships {
    pub fn set_roles(&mut self, roles: &[Role]) {
        self.owners = roles.iter().map(|role| group_owner(roles, role).name[..].into()).collect();
    }

    /// A member of another role's groups must be closed. It joins its own when it is back.
    pub fn review(&self, connection: &Connection) -> Result<(), Cause> {
        match self.joined_with.get(&connection.slot()) {
            Some(owner) if *owner != self.present_owner(connection) => Err(Cause::GroupsChanged),
            Some(_) | None => Ok(()),
        }
    }

    pub fn count_of(&self, slot: Slot) -> u32 {
        self.groups_of(slot).count() as u32
    }

    pub(super) fn has(&self, connection: &Connection, filter: &str, store: &Store) -> bool {
        self.all.contains(&(connection.slot(), self.group_name(connection, filter, store)))
    }

    /// Gives the group's name. Its home answers with `Joined`.
    pub(super) fn join(
        &mut self,
        (connection, account): (&Connection, AccountKey),
        filter: &str,
        options: Options,
        Peers { store, shards, .. }: &mut Peers,
        turn: &Turn,
    ) -> Result<Name, OutOfMemory> {
        let (slot, group) = (connection.slot(), self.group_name(connection, filter, store));
        if self.count_of(slot) >= MAX_GROUPS_OF_CONNECTION && !self.all.contains(&(slot, group)) {
            return Err(OutOfMemory);
        }
        let key = self.with_key(connection, filter, |parts| turn.memory.join(parts))?;
        let owner = self.present_owner(connection);
        self.joined_with.entry(slot).or_insert(owner);
        self.all.insert((slot, group));
        let join = ShardMessage::Join {
            member: connection.id(),
            options,
            session: connection.session.into(),
            role: connection.principal.role(),
            account: account.0,
            affinity: connection.affinity(),
        };
        shards.send(shards.home(group), join, Some(&key));
        Ok(group)
    }

    /// Says whether it was a member. What it has been given is still delivered.
    pub(super) fn quit(
        &mut self,
        connection: &Connection,
        filter: &str,
        peers: &mut Peers,
    ) -> bool {
        let group = self.group_name(connection, filter, &peers.store);
        let was_member = self.all.remove(&(connection.slot(), group));
        if was_member {
            if self.groups_of(connection.slot()).next().is_none() {
                self.joined_with.remove(&connection.slot());
            }
            let leave = ShardMessage::Leave { member: connection.id(), group, is_gone: false };
            peers.shards.tell(peers.shards.home(group), leave);
        }
        was_member
    }

    /// Its groups give to others what it has not settled.
    pub(super) fn on_closed(&mut self, closed: &Closed, peers: &mut Peers) {
        let member = closed.connection.id();
        self.joined_with.remove(&member.slot);
        let mut groups: BTreeSet<_> = self.groups_of(member.slot).collect();
        for (share, is_bound) in closed.activity.outbox.shares() {
            groups.insert(share.group);
            if is_bound {
                settle_share(member, share, &mut peers.shards);
            }
        }
        for group in groups {
            self.all.remove(&(member.slot, group));
            report_gone(member, group, peers);
        }
    }

    /// A home that restarts has lost messages that its members were due, so they must not go on as
    /// if nothing had happened.
    pub fn on_home_restarted(&self, home: u8, connections: &mut Connections, shards: &Shards) {
        for &(slot, _) in self.all.iter().filter(|&&(_, group)| shards.home(group) == home) {
            connections.close_later(slot, Cause::GroupLost);
        }
    }

    /// Gives how the member is to be sent the message, unless it is not, or not yet.
    pub fn on_assigned(
        &self,
        Assignment { member, share, options, stored, .. }: Assignment,
        message: &Message<'_>,
        connections: &Connections,
        auth: &Auth,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Option<SendOptions> {
        let Some(slot) = connections.find(member) else {
            report_gone(member, share.group, peers);
            return None;
        };
        turn.spend_delivery();
        let connection = &connections[slot];
        // Only the store can keep a QoS 2 exchange alive across a persistent member's connections.
        let highest = if connection.session.is_some() && stored.is_none() { 1 } else { 2 };
        let qos = message.qos.min(options.qos()).min(highest);
        let mut send =
            SendOptions::new(qos, message.retain && options.keeps_retain(), options.id());
        send.report_to = (qos > 0).then_some(ReportTo::Group(share));

        let is_allowed = auth.rights(&connection.principal).may_read(message.topic);
        turn.counters.denied_deliveries += u64::from(!is_allowed);
        let must_settle = qos > 0 || stored.is_some();
        let has_quit = must_settle && !self.all.contains(&(slot, share.group));
        if !is_allowed || has_quit || !connection.takes(message, &send, turn) {
            if must_settle {
                let decline = ShardMessage::Settle { member, share, is_declined: true };
                peers.shards.tell(peers.shards.home(share.group), decline);
            }
            return None;
        }
        if let (Some(session), Some(stored), 2) = (connection.session, stored, qos) {
            peers.store.move_share((member, session), share, stored, options);
            return None;
        }
        if must_settle && qos == 0 {
            settle_share(member, share, &mut peers.shards);
        }
        Some(send)
    }

    fn present_owner(&self, connection: &Connection) -> Rc<str> {
        self.owners.get(usize::from(connection.principal.role())).cloned().unwrap_or_default()
    }

    fn with_key<T>(
        &self,
        connection: &Connection,
        filter: &str,
        take: impl FnOnce(&[&[u8]]) -> T,
    ) -> T {
        let joined_with = self.joined_with.get(&connection.slot()).cloned();
        let role = &joined_with.unwrap_or_else(|| self.present_owner(connection));
        GroupKey { login: connection.principal.login() as u8, filter, role }.with_parts(take)
    }

    fn group_name(&self, connection: &Connection, filter: &str, store: &Store) -> Name {
        self.with_key(connection, filter, |parts| store.name(parts))
    }

    fn groups_of(&self, slot: Slot) -> impl Iterator<Item = Name> {
        self.all.range((slot, Name(0))..=(slot, Name(u64::MAX))).map(|&(_, group)| group)
    }
}

/// The store has answered the move of a QoS 2 message into a persistent member's queue.
pub fn on_share_moved(
    member: ConnectionId,
    share: Share,
    moved: Result<Option<Position>, Refused>,
    connections: &mut Connections,
    peers: &mut Peers,
    turn: &Turn,
) {
    match (moved, connections.find(member)) {
        (Ok(Some(through)), Some(slot)) => {
            connections.touch(slot).outbox.in_flight.note_moved(through, share);
            connections.enqueue(slot, Item::Stored(Stored::Queue { through }), turn);
        }
        (Ok(_), _) => settle_share(member, share, &mut peers.shards),
        // The message stays in the group's queue.
        (Err(Refused), _) => {
            connections.close_if_open(member, Cause::RefusedByStore);
            report_gone(member, share.group, peers);
        }
    }
}

/// It follows the store's answers about messages that were being moved to the member.
fn report_gone(member: ConnectionId, group: Name, peers: &mut Peers) {
    let leave = ShardMessage::Leave { member, group, is_gone: true };
    peers.tell_when_settled(peers.shards.home(group), leave);
}
