//! SUBSCRIBE and UNSUBSCRIBE, which are answered once every shard and the store act on them.

use alloc::vec::Vec;

use bulkhead_ipc::messages::shard::{Depth, Ticket};
use bulkhead_ipc::messages::store::{Position, ToStore};
use bulkhead_mqtt::{QoS, Subscribe, SubscribeCode, Subscription, Unsubscribe};
use bulkhead_routing::{Subscribed, join};
use bulkhead_tables::OutOfMemory;

use crate::Broker;
use crate::connection::{Pending, Phase};
use crate::mesh::Step;
use crate::outbox::Item;
use crate::replay::is_replay;
use crate::session::Cause;
use crate::store::Then;

impl Broker {
    pub(crate) fn on_subscribe(&mut self, slot: u32, subscribe: &Subscribe<'_>) {
        let ticket = self.connections[slot].ticket();
        let mut codes = Vec::new();
        if codes.try_reserve_exact(subscribe.subscriptions.iter().count()).is_err() {
            return self.doom(ticket, Cause::OutOfMemory);
        }
        self.connections[slot].phase = Phase::Changing;
        self.connections.touch(slot).outbox.is_gate_closed = true;
        self.enqueue(slot, Item::Gate);
        for (Subscription { filter, qos }, index) in subscribe.subscriptions.iter().zip(0..) {
            let qos = qos.min(QoS::AtLeastOnce);
            codes.push(if is_replay(filter) {
                self.begin_replay(slot, filter, qos)
            } else if !self.access.may_read(&self.connections[slot], filter) {
                self.counters.denied_subscriptions += 1;
                SubscribeCode::Failure
            } else if self.add_subscription(slot, filter, qos as u8, index).is_err() {
                self.counters.refused_subscriptions += 1;
                SubscribeCode::Failure
            } else {
                SubscribeCode::Granted(qos)
            });
        }
        let packet_id = subscribe.packet_id;
        self.connections.touch(slot).pending = Some(Pending::Subscribe { packet_id, codes });
        if self.connections[slot].session.is_some() {
            self.enqueue(slot, Item::Queue { through: Position::MAX });
            self.store.follow(None, Then::Defer(Depth::Store, Step::Answer(ticket)));
        } else {
            self.mesh.defer(Depth::Mesh, Step::Answer(ticket));
        }
    }

    pub(crate) fn on_unsubscribe(&mut self, slot: u32, unsubscribe: &Unsubscribe<'_>) {
        let (ticket, session) = (self.connections[slot].ticket(), self.connections[slot].session);
        self.connections[slot].phase = Phase::Changing;
        self.connections.touch(slot).pending =
            Some(Pending::Unsubscribe { packet_id: unsubscribe.packet_id });
        for filter in unsubscribe.filters.iter() {
            if is_replay(filter) {
                self.replays.end(slot, filter);
                continue;
            }
            self.unlist(slot, filter);
            let Some(session) = session else { continue };
            let Ok(tail) = join(&[filter.as_bytes()], &self.memory.0) else {
                return self.doom(ticket, Cause::OutOfMemory);
            };
            self.store.ask(
                ToStore::Unsubscribe { session: session.get() },
                Some(tail),
                Then::Require(ticket),
            );
        }
        match session {
            Some(_) => self.store.follow(None, Then::Run(Step::Answer(ticket))),
            None => self.mesh.defer(Depth::Mesh, Step::Answer(ticket)),
        }
    }

    /// Takes up a stored subscription, unless the rules no longer allow it.
    pub(crate) fn restore_subscription(&mut self, slot: u32, filter: &str, qos: u8) -> bool {
        !self.access.may_read(&self.connections[slot], filter)
            || (self.memory.can_lend(0) && self.list(slot, filter, qos).is_ok())
    }

    pub(crate) fn on_subscription_refused(
        &mut self,
        subscriber: Ticket,
        index: u32,
        is_new: bool,
        filter: &[u8],
    ) {
        let Some(slot) = self.connections.by_ticket(subscriber) else { return };
        let pending = &mut self.connections.touch(slot).pending;
        if let (Some(Pending::Subscribe { codes, .. }), Ok(filter), true) =
            (pending, str::from_utf8(filter), is_new)
            && let Some(code) = codes.get_mut(index as usize)
        {
            *code = SubscribeCode::Failure;
            self.counters.refused_subscriptions += 1;
            self.unlist(slot, filter);
        } else {
            // The store still has the earlier subscription, which this shard has replaced.
            self.doom(subscriber, Cause::RefusedByStore);
        }
    }

    fn add_subscription(
        &mut self,
        slot: u32,
        filter: &str,
        qos: u8,
        index: u32,
    ) -> Result<(), OutOfMemory> {
        if self.memory.is_tight() {
            return Err(OutOfMemory);
        }
        let tail = join(&[filter.as_bytes()], &self.memory.0)?;
        let is_new = self.list(slot, filter, qos)?;
        let connection = &self.connections[slot];
        if let Some(session) = connection.session {
            let then = Then::Subscribed { subscriber: connection.ticket(), index, is_new };
            self.store.ask(
                ToStore::Subscribe { session: session.get(), qos },
                Some(tail.clone()),
                then,
            );
        }
        self.enqueue(slot, Item::Scan { cursor: tail, filter_bytes: filter.len() as u16, qos });
        Ok(())
    }

    /// Gives whether the subscription is new.
    fn list(&mut self, slot: u32, filter: &str, qos: u8) -> Result<bool, OutOfMemory> {
        let subscribed = self.trie.subscribe(slot, self.path.set(filter), qos)?;
        if let Subscribed::First(listing) = subscribed {
            self.mesh.list(listing);
        }
        Ok(!matches!(subscribed, Subscribed::Again))
    }

    fn unlist(&mut self, slot: u32, filter: &str) {
        if let Some(listing) = self.trie.unsubscribe(slot, self.path.set(filter)) {
            self.mesh.unlist(listing);
        }
    }
}
