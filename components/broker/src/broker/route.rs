//! Takes a message from its publisher through the parts that check, store and deliver it.

use bulkhead_mqtt::{Delivery, Publish, Reason};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::WillEnd;

use super::Parts;
use crate::connections::Closed;
use crate::groups::{Assignment, GroupEvent};
use crate::ids::CoreSet;
use crate::ingress;
use crate::message::{MessageProperties, OwnedMessage, Publication, Source};
use crate::publishers::{self, Incoming, unrouted};
use crate::routing::Subscriber;
use crate::stop::{Pace, Stop, Wait};
use crate::store::Record;
use crate::turn::Turn;

impl Parts {
    pub(super) fn on_publish(
        &mut self,
        slot: Slot,
        publish: &Publish<'_>,
        pace: Pace,
        turn: &mut Turn,
    ) -> Result<(), Stop> {
        let Publish { topic, payload, delivery, retain, .. } = *publish;
        let incoming = Incoming { slot, delivery, pace };
        let message =
            Message { topic, payload, qos: delivery.qos() as u8, retain, ..Message::default() };
        if publish.properties.is_empty() && !self.connections[slot].terms.has_mount_point() {
            return self.on_message(incoming, message, turn);
        }
        let properties = match MessageProperties::new(&publish.properties, &turn.memory) {
            Err(_) if pace == Pace::MayWait => return Err(Wait::Room.into()),
            outcome => outcome?,
        };
        let Self { connections, auth, .. } = self;
        let aliased =
            ingress::resolve_alias(slot, topic, &properties, connections, auth, &turn.memory)?;
        let topic =
            &*auth.mount(&connections[slot].principal, aliased.as_deref().unwrap_or(topic))?;
        let message = Message { topic, ..message };
        self.on_message(incoming, properties.add_to(message).dated(turn.unix_ms), turn)
    }

    fn on_message(
        &mut self,
        incoming: Incoming,
        message: Message<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stop> {
        let Self { connections, auth, peers, publishers, commands, .. } = self;
        let Incoming { slot, delivery, pace } = incoming;
        let connection = &connections[slot];
        let known_answer = unrouted::known_answer(connection, delivery);
        let denial = if known_answer.is_some() {
            None
        } else {
            let to = self.routing.destinations(&message, &peers.store);
            match auth.check_publish(connection.id(), &connection.principal, message, to.topic) {
                Ok(grant) => {
                    if let Some(source) =
                        publishers.accept(incoming, &grant, to, connections, peers, turn)?
                    {
                        let mut publication = Publication::borrowed(message, source);
                        self.route(&mut publication, delivery, to.cores, None, turn);
                    } else if message.qos > 0
                        && let Some(rows) = self.routing.rows_if_many(message.topic)
                    {
                        let load = peers.store.load();
                        peers.pipeline.charge_rows(connections.account(slot), rows, load);
                    }
                    return Ok(());
                }
                Err(denial) => Some(denial),
            }
        };
        if pace == Pace::MayWait && unrouted::must_wait(connection, denial.is_none()) {
            return Err(Wait::Event.into());
        }
        // No rule allows the topic of commands.
        let reason = denial.map_or(known_answer.unwrap_or(Reason::Success), |denial| {
            let command = commands.take(&connections[slot], &message, auth, turn);
            command
                .unwrap_or_else(|| unrouted::deny(slot, &message, denial, connections, auth, turn))
        });
        unrouted::answer(slot, delivery, reason, connections, &mut peers.shards, turn);
        Ok(())
    }

    /// Publishes the will of a connection that has ended, behind the connection's own messages.
    pub(super) fn publish_will(&mut self, closed: &Closed, will: &OwnedMessage, turn: &mut Turn) {
        let connection = &closed.connection;
        let mut will = Publication::of_will(will, connection.affinity(), turn.unix_ms);
        let to = self.routing.destinations(&will.message, &self.peers.store);
        if to.store || closed.activity.publishing.awaiting_store > 0 {
            publishers::queue_will(connection.id(), &mut will, &mut self.peers.store, turn);
        } else {
            // Only live subscribers want it, and they need not wait for the disk.
            self.route(&mut will, Delivery::AtMostOnce, to.cores, None, turn);
            self.peers.store.end_will(connection.id(), WillEnd::Discard);
        }
    }

    /// The event overtakes neither a will nor an earlier event.
    pub(super) fn publish_presence(&mut self, event: Option<OwnedMessage>, turn: &mut Turn) {
        let Some(event) = event else { return };
        let mut event = Publication::owned(&event, Source::default());
        let to = self.routing.destinations(&event.message, &self.peers.store);
        if to.store || !self.peers.store.is_idle() {
            publishers::queue_event(&mut event, to.store, &mut self.peers.store, turn);
        } else {
            self.route(&mut event, Delivery::AtMostOnce, to.cores, None, turn);
        }
    }

    /// Routes a message that comes from the store to those who want it by now.
    pub(super) fn route_stored(
        &mut self,
        publication: &mut Publication<'_>,
        delivery: Delivery,
        record: Option<Record>,
        turn: &mut Turn,
    ) {
        publication.is_repeat = record.is_some_and(|record| record.is_repeat);
        let to = self.routing.destinations(&publication.message, &self.peers.store);
        self.route(publication, delivery, to.cores, record, turn);
    }

    fn route(
        &mut self,
        publication: &mut Publication<'_>,
        delivery: Delivery,
        cores: CoreSet,
        record: Option<Record>,
        turn: &mut Turn,
    ) {
        let forwarded =
            publishers::forward(publication, cores, record, &mut self.peers.shards, turn);
        if record.is_none_or(|record| self.publishers.duplicates.is_first(record)) {
            self.show_watches(publication, turn);
            self.deliver(publication, turn);
        }
        let (connections, shards) = (&mut self.connections, &mut self.peers.shards);
        publishers::on_routed(publication.source, delivery, forwarded, connections, shards, turn);
    }

    /// On one shard only, so that an operator sees each message once.
    #[inline]
    pub(super) fn show_watches(&self, publication: &Publication<'_>, turn: &mut Turn) {
        if turn.watches.is_empty() {
            return;
        }
        let publisher = || {
            let slot = self.connections.find(publication.source.connection()?)?;
            Some(self.connections.subject(slot))
        };
        turn.watches.note_published(&publication.message, publisher, turn.unix_ms);
    }

    /// To this shard's subscribers, and to the groups that are at home here.
    pub(super) fn deliver(&mut self, publication: &mut Publication<'_>, turn: &mut Turn) {
        let Self { connections, auth, routing, peers, .. } = self;
        let publisher = peers.shards.local(publication.source.publisher);
        let (matches, groups) =
            routing.subscribers(publication.message.topic, publisher, connections);
        self.egress.fan_out(publication, matches, connections, auth, peers, turn);
        for group in groups {
            self.groups.share(group, publication, &mut self.peers, turn);
            self.take_group_events(turn);
        }
    }

    pub(super) fn take_group_events(&mut self, turn: &mut Turn) {
        while let Some(event) = self.groups.pop_event() {
            match event {
                GroupEvent::Assigned(assignment, message) => {
                    let source = Source { publisher: assignment.publisher, ..Source::default() };
                    self.deliver_share(assignment, &mut Publication::owned(&message, source), turn);
                }
                GroupEvent::Hold(publisher) => self.connections.hold(publisher),
                GroupEvent::Ended(group) => {
                    self.routing.unsubscribe_all(Subscriber::Group(group), &mut self.peers.shards);
                }
            }
        }
    }

    pub(super) fn deliver_share(
        &mut self,
        assignment: Assignment,
        publication: &mut Publication<'_>,
        turn: &mut Turn,
    ) {
        let Self { connections, auth, peers, egress, .. } = self;
        let (memberships, message) = (&self.subscriptions.memberships, &publication.message);
        if let Some(options) =
            memberships.on_assigned(assignment, message, connections, auth, peers, turn)
        {
            let slot = assignment.member.slot;
            egress.offer(slot, publication, options, connections, auth, &mut peers.shards, turn);
        }
    }
}
