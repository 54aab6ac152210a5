//! The component: its parts, and the order of work in one poll.
//!
//! Nothing here decides about MQTT. This folder takes what one part gives and hands it to the next:
//! `from_clients` and `from_peers` for what arrives, `route` for a message's way, and `turns`
//! for whose work is done next.

mod from_clients;
mod from_peers;
mod route;
mod turns;

use alloc::vec::Vec;

use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Pattern, SessionName, Usage};
use bulkhead_ipc::{
    AdminProgress, Component, Context, Delivery, Inbox, Instant, Refusal, Report, WORK_PER_PASS,
    Wake, Wiring,
};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_settings::{BrokerPart, LinkInstance};
use bulkhead_topic::Names;

use crate::accounts::RoundRobin;
use crate::admin::{self, Commands, ShareLog};
use crate::auth::{Auth, with_session_key};
use crate::cause::Cause;
use crate::connections::Connections;
use crate::counters::Readings;
use crate::egress::{Egress, Readers};
use crate::groups::Groups;
use crate::ids::CoreSet;
use crate::ingress::Ingress;
use crate::limits::{CONNECTION_BYTES, REVIEW_INTERVAL};
use crate::message::{Publication, Source};
use crate::peers::Peers;
use crate::publishers::Publishers;
use crate::replay::Replays;
use crate::routing::Routing;
use crate::sessions::{self, Claims, Logins, Sessions};
use crate::shards::Shards;
use crate::store::Store;
use crate::subscriptions::Subscriptions;
use crate::transport::Transport;
use crate::turn::Turn;

/// This component's share of the memory of an idle connection, and of its one subscription.
const _: () = {
    assert!(Connections::SLOT_BYTES + Claims::SLOT_BYTES + Routing::SLOT_BYTES <= CONNECTION_BYTES);
    assert!(Routing::SUBSCRIPTION_BYTES <= 128);
};

pub struct Broker {
    parts: Parts,
    turn: Turn,
    /// It has heard every interest and name that it needs, at least once.
    is_serving: bool,
    next_review: Instant,
}

struct Parts {
    commands: Commands,
    share_log: ShareLog,
    ingress: Ingress,
    logins: Logins,
    sessions: Sessions,
    claims: Claims,
    subscriptions: Subscriptions,
    publishers: Publishers,
    groups: Groups,
    egress: Egress,
    readers: Readers,
    routing: Routing,
    peers: Peers,
    transport: Transport,
    connections: Connections,
    auth: Auth,
    /// Connections that have hung up or been taken over, and whose last work waits for their
    /// account's turn.
    ending: RoundRobin<ConnectionId>,
    /// These wait for room in their account's share of the store's pipeline.
    changing: RoundRobin<(ConnectionId, SessionChange)>,
}

/// A step of a connection that asks something of the store, and that no packet has admitted.
#[derive(Clone, Copy)]
enum SessionChange {
    /// It has been granted its name.
    Open,
    Close(Cause),
}

impl Component for Broker {
    type Settings = BrokerPart;

    fn start(
        wiring: &mut Wiring,
        settings: BrokerPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let turn = Turn::new(context);
        let mut parts = Parts::new(wiring, settings, context, &turn)?;
        parts.apply_settings(&turn);
        Ok(Self { parts, turn, is_serving: false, next_review: context.now })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let Self { parts, turn, is_serving, next_review } = self;
        turn.begin(context);
        turn.memory.vacant_bytes =
            parts.connections.vacant_bytes() + parts.routing.subscriptions().vacant_bytes();
        let Parts { connections, auth, subscriptions, peers, .. } = parts;
        sessions::review_connections(connections, auth, &subscriptions.memberships, peers, turn);

        parts.receive_from_peers(&mut context.inbox, turn);
        let Peers { store, shards, .. } = &parts.peers;
        if !*is_serving && store.has_announced() && shards.have_all_announced() {
            *is_serving = true;
            let event = admin::restart_event(&parts.peers, turn);
            parts.publish_presence(event, turn);
        }
        parts.settle(turn);
        parts.receive_from_clients(*is_serving, &mut context.inbox, turn);

        if turn.now >= *next_review {
            *next_review = turn.now + REVIEW_INTERVAL;
            parts.review(turn);
        }
        if parts.share_log.is_due(turn.now) {
            parts.share_log.review(&parts.usage(turn), turn.now);
        }
        parts.fire_timers(turn);
        parts.announce(turn);
        parts.egress.refresh(&mut parts.connections, turn);
        parts.settle(turn);
        parts.groups.review(&mut parts.peers, turn);
        parts.take_group_events(turn);

        parts.flush_clients(*is_serving, turn);
        parts.flush_peers(turn);
        parts.next_wake(*next_review, turn)
    }

    fn reconfigure(
        &mut self,
        settings: BrokerPart,
        delivery: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        let Parts { auth, connections, .. } = &mut self.parts;
        if settings.mount_points != auth.mount_points() {
            // At once, as their subscriptions lie outside their new mount point.
            connections.for_each(|connections, slot| {
                let principal = &connections[slot].principal;
                let new = settings.mount_points.get(usize::from(principal.listener()));
                if new.and_then(Option::as_ref) != auth.rights(principal).mount_point() {
                    connections.close_later(slot, Cause::MountPointChanged);
                }
            });
        }
        if let Some(roles) = auth.reconfigure(settings, delivery)? {
            connections.for_each(|connections, slot| {
                let connection = &mut connections[slot];
                auth.renumber(&roles, slot, &mut connection.principal, &mut connection.terms);
            });
            self.parts.apply_settings(&self.turn);
        }
        Ok(())
    }

    fn has_adopted_settings(&self) -> bool {
        !self.parts.auth.is_reviewing() && !self.parts.connections.is_any_closing()
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, context: &mut Context) -> AdminProgress {
        self.turn.begin(context);
        self.parts.handle_admin(request, &mut self.turn)
    }

    fn is_ready(&self) -> bool {
        self.is_serving
    }

    fn report(&self, report: &mut Report) {
        let parts = &self.parts;
        report.connections = parts.connections.accepted();
        let is_held_back = parts.transport.has_lost_streams() && !parts.peers.has_room();
        let memory = &self.turn.memory;
        let ([heap, _], largest) =
            (parts.connections.pools(memory), parts.connections.largest_accounts(1, memory));
        let readings = Readings {
            shared_bytes: heap.capacity,
            largest_account_bytes: largest.first().map_or(0, |usage| usage.bytes as u64),
            persistent_connections: parts.connections.persistent(),
            subscriptions: parts.routing.subscriptions().subscriptions().into(),
            names: parts.claims.count().into(),
            groups: parts.groups.count().into(),
            wills_held_back: is_held_back.into(),
            replays: parts.subscriptions.replays.count(),
            watches: self.turn.watches.count(),
            shares_filling: parts.share_log.count(),
        };
        readings.report(report);
        self.turn.counters.report(report);
    }
}

impl Parts {
    fn new(
        wiring: &mut Wiring,
        settings: BrokerPart,
        context: &mut Context,
        turn: &Turn,
    ) -> Result<Self, Refusal> {
        let (peers, links): (Vec<_>, _) = wiring.links("shards").into_iter().unzip();
        let others = (0..wiring.cores).filter(|&core| core != wiring.core);
        if wiring.cores > CoreSet::MAX_CORES.into() || !peers.iter().map(|it| it.core).eq(others) {
            return Err(Refusal::new(
                "a broker needs a channel to each other shard, of 64 at most",
            ));
        }
        let has_logged_topics = !settings.broker.telemetry_topics.is_empty();
        let replays = Replays::new(wiring.link("replay").ok(), has_logged_topics);
        let (plaintext, websockets) = (wiring.link("plaintext")?, wiring.link("websockets")?);
        let bridges = wiring
            .links("bridges")
            .into_iter()
            .filter_map(|(peer, link)| Some((LinkInstance::named(&peer.name)?.number, link)));
        let bridges = bridges.collect();
        let key = context.random.bytes();
        let mut random = || u64::from_le_bytes(context.random.bytes());
        Ok(Self {
            auth: Auth::new(settings, core::mem::take(&mut wiring.delivery))?,
            peers: Peers::new(
                Store::new(wiring.link("store")?, random(), key, turn),
                Shards::new(wiring.core as u8, links, random() as u32, turn),
            ),
            connections: Connections::new(random() as u32, random(), turn),
            routing: Routing::new(&key, random())
                .map_err(|_| Refusal::new("the broker's heap is too small"))?,
            groups: Groups::new(random() as u32),
            transport: Transport::new(plaintext, websockets, bridges, turn.memory.heap()),
            commands: Commands::new(wiring.link("control")?),
            share_log: ShareLog::default(),
            logins: Logins::new(wiring.link("logins")?, turn),
            subscriptions: Subscriptions::new(replays),
            ingress: Ingress::default(),
            sessions: Sessions::default(),
            claims: Claims::default(),
            publishers: Publishers::default(),
            egress: Egress::default(),
            readers: Readers::default(),
            ending: RoundRobin::default(),
            changing: RoundRobin::default(),
        })
    }

    fn apply_settings(&mut self, turn: &Turn) {
        let settings = self.auth.settings();
        self.ingress.set_max_packet_bytes(settings.max_packet_bytes as usize, &turn.memory);
        self.publishers.promise_receive_maximum(settings.receive_maximum);
        self.subscriptions.memberships.set_roles(&settings.roles);
        self.connections.set_roles(settings);
        self.routing.set_stored(&settings.telemetry_topics, &settings.link_topics);
    }

    /// Takes a poll's share of one channel's messages. `take_one` gives `None` when it is done.
    fn take_many(
        &mut self,
        inbox: &mut Inbox,
        turn: &mut Turn,
        take_one: impl Fn(&mut Self, &mut Inbox, &mut Turn) -> Option<()>,
    ) {
        turn.has_more |= (0..WORK_PER_PASS).all(|_| take_one(self, inbox, turn).is_some());
    }

    /// Does what has come due within the shard. One thing may lead to the next.
    fn settle(&mut self, turn: &mut Turn) {
        for _ in 0..16 * WORK_PER_PASS {
            self.complete_unasked(turn);
            if let Some((id, cause)) = self.connections.pop_closing() {
                self.change_in_turn(id, SessionChange::Close(cause), turn);
            } else if let Some((message, tail)) = self.peers.shards.pop_loopback() {
                self.on_shard_message(self.peers.shards.core(), message, &tail, turn);
            } else if let Some(step) = self.peers.shards.pop_due() {
                self.run(step, turn);
            } else {
                return;
            }
        }
        turn.has_more = true;
    }

    /// Looks again at whatever waits for time or memory.
    fn review(&mut self, turn: &Turn) {
        self.egress.review(&mut self.connections, &mut self.peers, turn);
        self.ingress.review(&mut self.connections, turn);
        self.readers.review();
        self.connections.review(turn);
        self.groups.reclaim(&mut self.peers, turn);
    }

    fn next_wake(&self, next_review: Instant, turn: &Turn) -> Wake {
        if turn.has_more
            || self.connections.is_any_woken()
            || self.connections.is_any_closing()
            || self.peers.shards.has_loopback()
        {
            return Wake::Now;
        }
        let needs_review = self.ingress.needs_review(&turn.memory)
            || self.egress.needs_review(&turn.memory)
            || self.connections.needs_review(&turn.memory)
            || self.subscriptions.needs_review()
            || !self.ending.is_empty()
            || !self.changing.is_empty()
            || self.readers.needs_review()
            || self.groups.needs_review()
            || self.transport.has_lost_streams()
            || self.auth.is_reviewing()
            || self.logins.is_shutting_down(turn.now);
        let review = needs_review.then_some(next_review);
        // Without room, the store's next answer wakes the shard.
        let wills =
            self.peers.store.wills.retry_at().filter(|_| self.peers.store.has_room_for_wills());
        let deadlines = [
            self.connections.next_timer(),
            self.subscriptions.replays.retry_at(),
            wills,
            review,
            turn.watches.next_end(),
            self.share_log.next_review(),
        ];
        deadlines.into_iter().flatten().min().into()
    }

    fn usage(&self, turn: &Turn) -> Usage {
        admin::usage(self.peers.shards.core(), &self.connections, &self.auth, &turn.memory)
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, turn: &mut Turn) -> AdminProgress {
        let Self { connections, auth, peers, subscriptions, routing, .. } = self;
        let describe =
            |slot| admin::describe(slot, subscriptions.count_of(slot, routing), connections, auth);
        let later = |from: u32| match Slot(from) < connections.end() && peers.has_room() {
            true => AdminProgress::Later(Wake::Now),
            false => AdminProgress::Later(Wake::At(turn.now + REVIEW_INTERVAL)),
        };
        AdminProgress::Done(match request {
            AdminRequest::Clients { pattern, from, .. } => {
                admin::list_clients(pattern, *from, describe, connections, &turn.memory)
            }
            AdminRequest::DetailedClients { pattern, from, .. } => admin::list_detailed_clients(
                (pattern, *from),
                subscriptions,
                connections,
                auth,
                routing,
                peers,
                turn,
            ),
            AdminRequest::Usage => AdminResponse::Usage(self.usage(turn)),
            AdminRequest::Warnings => {
                let named = admin::warnings(&self.usage(turn));
                AdminResponse::Warnings(named.into_iter().map(|(_, text)| text).collect())
            }
            AdminRequest::AllRejections { .. } => connections.rejections().all(),
            AdminRequest::Watch(watch) => {
                turn.watches.take(watch, peers.shards.core(), &turn.memory, turn.now)
            }
            AdminRequest::Logins { from, .. } => {
                admin::list_logins(*from, connections, auth, &turn.memory)
            }
            AdminRequest::Caller { slot, .. } => {
                let caller = connections.get(Slot(*slot)).map(|it| describe(it.slot()));
                AdminResponse::Clients { clients: Vec::from_iter(caller), next: None }
            }
            AdminRequest::Held(names) => {
                // Only a name's home knows.
                let is_held = |SessionName { login, identity, client_id }: &SessionName| {
                    let names = Names { identity, client_id };
                    let name = with_session_key(*login, names, |key| peers.store.name(key));
                    self.claims.holder(name).is_some()
                };
                let held = (0..).zip(&*names).filter(|(_, name)| is_held(name));
                AdminResponse::Held(held.map(|(index, _)| index).collect())
            }
            AdminRequest::Why(pattern) => connections.rejections().find(pattern),
            AdminRequest::Kick { pattern, from, closed } => {
                let later = later(*from);
                *closed +=
                    admin::close_clients(pattern, from, Cause::Kicked, connections, auth, peers);
                if Slot(*from) < connections.end() {
                    return later;
                }
                AdminResponse::Kicked(*closed)
            }
            AdminRequest::Close { from } => {
                let (later, all) = (later(*from), Pattern::default());
                self.logins.shut_down(turn.now);
                admin::close_clients(&all, from, Cause::ShuttingDown, connections, auth, peers);
                if Slot(*from) < connections.end()
                    || connections.accepted() > 0
                    || self.transport.has_pending_closes()
                    || !peers.store.is_idle()
                {
                    return later;
                }
                AdminResponse::Done
            }
            AdminRequest::Announce(values) => {
                for figure in subscriptions.figures.update(core::mem::take(values)) {
                    let mut change = Publication::borrowed(figure.message(), Source::default());
                    self.deliver(&mut change, turn);
                }
                AdminResponse::Done
            }
            AdminRequest::Sessions { .. }
            | AdminRequest::StoreRejections(_)
            | AdminRequest::StoredSessions { .. }
            | AdminRequest::NamedSessions(_)
            | AdminRequest::DeleteSessions { .. }
            | AdminRequest::Peek { .. }
            | AdminRequest::Retained { .. }
            | AdminRequest::DeleteRetained { .. }
            | AdminRequest::SetAside { .. }
            | AdminRequest::SendAgain { .. }
            | AdminRequest::DeleteSetAside { .. }
            | AdminRequest::Import(_)
            | AdminRequest::Purge { .. }
            | AdminRequest::Snapshot { .. }
            | AdminRequest::SnapshotPages { .. }
            | AdminRequest::Log { .. }
            | AdminRequest::BeginUpgrade
            | AdminRequest::Upgrade(_)
            | AdminRequest::Confirm(_)
            | AdminRequest::ChangedPasswords(_) => {
                return AdminProgress::failed("a shard takes no such admin request");
            }
        })
    }
}
