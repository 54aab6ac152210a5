//! Fills outboxes from the store, a page at a time: with queued messages, and with retained ones.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use bulkhead_ipc::PagedQueue;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_mqtt::store::{PAGE_BYTES, PAGE_MESSAGES};

use super::acks::report_delivered;
use crate::accounts::{AccountKey, RequestKind, RoundRobin};
use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connection, Connections};
use crate::outbox::{Item, ReportTo, SendOptions, Stored};
use crate::peers::Peers;
use crate::step::RetainedPage;
use crate::store::{MAX_READS, QueueCursor, QueuePage, Store};
use crate::turn::Turn;

/// The connections that need a page.
#[derive(Default)]
pub struct Readers {
    ready: RoundRobin<ConnectionId>,
    /// Their last page found no memory, so they wait for the next review.
    deferred: PagedQueue<(AccountKey, ConnectionId)>,
}

impl Readers {
    pub fn needs_review(&self) -> bool {
        !self.ready.is_empty() || !self.deferred.is_empty()
    }

    pub fn review(&mut self) {
        while let Some((key, id)) = self.deferred.pop() {
            self.ready.push(key, id);
        }
    }

    pub fn on_flushed(&mut self, slot: Slot, connections: &mut Connections) {
        let connection = &mut connections[slot];
        if connection.outbox_and_terms().is_some_and(|(outbox, terms)| outbox.queue_read(terms)) {
            self.ready.push(connections.account(slot), connections[slot].id());
        }
    }

    /// Asks for pages, one account after the other, while the store and the heap have room.
    pub fn start_reads(&mut self, connections: &mut Connections, peers: &mut Peers, turn: &Turn) {
        let has_room =
            |store: &Store| store.may_read() && turn.memory.can_lend(MAX_READS * PAGE_BYTES / 4);
        let mut has_moved = true;
        while core::mem::take(&mut has_moved) && !self.ready.is_empty() && has_room(&peers.store) {
            for key in self.ready.next_turns(MAX_READS) {
                let Some(id) = self.ready.first(key).filter(|_| has_room(&peers.store)) else {
                    return;
                };
                if let Some(slot) = connections.find(id) {
                    if !peers.store_admits((key, connections.quota(slot)), RequestKind::Read, turn)
                    {
                        continue;
                    }
                    let before = peers.store.load();
                    start_read(&mut connections[slot], &mut peers.store);
                    peers.charge(key, RequestKind::Read, before, turn);
                }
                self.ready.pop(key);
                self.ready.note_served(key);
                has_moved = true;
            }
        }
    }

    pub fn on_queue_page(
        &mut self,
        id: ConnectionId,
        page: QueuePage,
        connections: &mut Connections,
        auth: &mut Auth,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(slot) = connections.find(id) else { return };
        connections.touch(slot).outbox.lag.is_crowded = page.is_crowded;
        let Some(messages) = page.messages else { return self.defer(slot, connections) };
        let connection = &mut connections[slot];
        // A message that the rules keep back is taken out of the queue for good.
        auth.review_role(slot, &mut connection.principal, &mut connection.terms);
        let mut items = Vec::new();
        for queued in messages {
            connections.touch(slot).outbox.note_fetched(queued.position);
            if queued.is_received {
                items.push(Item::Release(queued.packet_id, queued.position));
                continue;
            }
            let (message, report_to) = (queued.message.get(), ReportTo::Store(queued.position));
            let options = SendOptions {
                packet_id: Some(queued.packet_id),
                duplicate: queued.duplicate,
                report_to: Some(report_to),
                ..SendOptions::new(message.qos, message.retain, None)
            };
            // Only the settings have put messages into a bridge's queue, if perhaps earlier ones.
            let principal = &connections[slot].principal;
            let is_allowed =
                principal.is_bridge() || auth.rights(principal).may_read(message.topic);
            turn.counters.denied_deliveries += u64::from(!is_allowed);
            if is_allowed && connections[slot].takes(&message, &options, turn) {
                items.push(Item::Message(queued.message, options));
            } else {
                report_delivered(slot, report_to, connections, peers, turn);
            }
        }
        if let Some(Stored::Queue { through }) = connections.touch(slot).outbox.stored() {
            *through = page.latest.min(*through);
        }
        insert_page(slot, items, !page.has_more, connections, turn);
    }

    /// By now every shard has routed each message that the page could hold. A topic with a live
    /// change waiting is left out, so that the client never sees a value and then an older one.
    pub fn on_retained_page(
        &mut self,
        id: ConnectionId,
        page: RetainedPage,
        connections: &mut Connections,
        auth: &Auth,
        turn: &mut Turn,
    ) {
        let Some(slot) = connections.find(id) else { return };
        if !page.is_whole {
            return self.defer(slot, connections);
        }
        let outbox = &mut connections.touch(slot).outbox;
        let Some(Stored::Retained { cursor, options, .. }) = outbox.stored() else { return };
        let (subscription, is_last) = (*options, page.next.is_none());
        if let Some(next) = page.next {
            *cursor = next;
        }
        let mut unchanged = BTreeSet::from_iter(page.messages.iter().map(|it| it.get().topic));
        if !unchanged.is_empty() {
            outbox.retained_changes().for_each(|topic| _ = unchanged.remove(topic));
        }

        let (connection, mut items) = (&connections[slot], Vec::new());
        for owned in &page.messages {
            let message = owned.get();
            let qos = message.qos.min(subscription.qos());
            // The store has put those above QoS 0 in a persistent session's queue.
            if qos > 0 && connection.session.is_some() {
                continue;
            }
            let options = SendOptions::new(qos, true, subscription.id());
            if !auth.rights(&connection.principal).may_receive(message.topic) {
                turn.counters.denied_deliveries += 1;
            } else if unchanged.contains(message.topic)
                && connection.takes(&message, &options, turn)
            {
                items.push(Item::Message(owned.clone(), options));
            }
        }
        insert_page(slot, items, is_last, connections, turn);
    }

    fn defer(&mut self, slot: Slot, connections: &mut Connections) {
        connections.touch(slot).outbox.retry_read();
        self.deferred.push((connections.account(slot), connections[slot].id()));
    }
}

fn start_read(connection: &mut Connection, store: &mut Store) {
    let (id, session) = (connection.id(), connection.session);
    let is_bridge = connection.principal.is_bridge();
    let Some((outbox, terms)) = connection.outbox_and_terms() else { return };
    match (outbox.start_read(), session) {
        (Some(Stored::Queue { through }), Some(session)) => {
            let (after, after_retained) = outbox.fetched();
            let from = QueueCursor { session, after, after_retained };
            // Each page takes a commit, and a bridge's window is its peer's, which is often small.
            let most = if is_bridge { PAGE_MESSAGES } else { outbox.window(terms) };
            store.fetch(id, from, through, most);
        }
        (Some(Stored::Retained { cursor, filter_bytes, .. }), _) => {
            store.scan(id, cursor, filter_bytes);
        }
        (Some(Stored::Queue { .. }), None) | (None, _) => {}
    }
}

fn insert_page(
    slot: Slot,
    items: Vec<Item>,
    is_last: bool,
    connections: &mut Connections,
    turn: &mut Turn,
) {
    turn.counters.messages_sent += items.len() as u64;
    connections.wake(slot);
    if connections.touch(slot).outbox.insert_page(items, is_last).is_err() {
        connections.close_later(slot, Cause::OutOfMemory);
    }
}
