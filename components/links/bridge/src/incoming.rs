//! Messages from the peer to the shard, and their acknowledgements on the way back.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

use bulkhead_mqtt::{
    Ack, Delivery, Packet, PacketId, Properties, Property, Publish, QoS, Reason, SubscriptionId,
    Version,
};

use crate::copies::Copies;
use crate::failure::Failure;
use crate::ids::IdSet;
use crate::local::{Local, UP, status};
use crate::negotiation::MAX_IN_FLIGHT;
use crate::outgoing::Sides;
use crate::reader::{MAX_HEADERS_BYTES, Message};
use crate::turn::excerpt;

/// For so long, a message that the store refuses holds up all later ones. After that it holds up only
/// its own topic, or one client's full queue would keep every other from its messages.
const STRICT_ORDER_TIME: Duration = Duration::from_secs(10);

/// What the peer is owed an acknowledgement for. The shard answers in the same order.
#[derive(Clone, Copy)]
enum Pending {
    Passed(Delivery),
    /// The bridge answers it itself, in its turn.
    Answered(Delivery, Reason),
    /// The bridge's own status, of which the peer knows nothing.
    Status,
}

pub struct Incoming {
    /// The store has refused a message. That one and all later ones stay unacknowledged, so the peer
    /// sends them again on the next connection.
    pub is_paused: bool,
    /// The messages that the shard has taken on this connection.
    pub finished: u64,
    pub was_status_refused: bool,
    local: Local,
    pending: VecDeque<Pending>,
    /// A refusal need not pause all topics.
    may_hold_topics: bool,
    /// The fingerprints of the topics whose messages stay unacknowledged, as the store has refused one.
    held_topics: BTreeSet<u64>,
    /// That of the last message passed, while topics may be held.
    last_topic: u64,
    /// That message may well be refused again, and the shard would refuse any that followed it.
    is_last_alone: bool,
    /// The ids under which the store certainly holds no receipt from before this connection.
    free_ids: IdSet,
    /// The peer's PUBRELs that await the shard's PUBCOMP.
    releasing: IdSet,
    copies: Copies,
    topic: String,
}

impl Incoming {
    /// `refused_for` is how long the store has been refusing the first message that waits.
    pub fn new(local: Local, is_new_session: bool, refused_for: Option<Duration>) -> Self {
        let mut free_ids = IdSet::default();
        if is_new_session {
            free_ids.insert_all();
        }
        Self {
            is_paused: false,
            finished: 0,
            was_status_refused: false,
            local,
            pending: VecDeque::new(),
            may_hold_topics: refused_for.is_some_and(|time| time >= STRICT_ORDER_TIME),
            held_topics: BTreeSet::new(),
            last_topic: 0,
            is_last_alone: false,
            free_ids,
            releasing: IdSet::default(),
            copies: Copies::default(),
            topic: String::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// A peer of MQTT 3.1.1 knows no Receive Maximum, and is held back by not reading.
    pub fn is_full(&self) -> bool {
        self.pending.len() >= MAX_IN_FLIGHT.into() || self.is_last_alone
    }

    pub fn holds_topics(&self) -> bool {
        !self.held_topics.is_empty()
    }

    /// Tells local subscribers that the bridge is connected.
    pub fn publish_status(&mut self, topic: &str, sides: &mut Sides) {
        let is_stored = self.local.stores_status && !self.is_paused;
        let qos = if is_stored { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        sides.local.stream.packet(&Packet::Publish(status(topic, UP, qos, true)));
        if is_stored {
            self.pending.push_back(Pending::Status);
        }
    }

    #[inline]
    pub fn on_message(&mut self, message: Message<'_>, sides: &mut Sides) -> Result<(), Failure> {
        let Message { mut publish, payload_bytes } = message;
        let delivery = publish.delivery;
        if self.is_paused && delivery != Delivery::AtMostOnce {
            return Ok(());
        }
        let (subscriptions, other_properties) = split_properties(publish.properties)?;
        if !subscriptions.is_empty() {
            publish.properties = Properties { given: &[], encoded: [&other_properties, &[]] };
        }
        if self.is_known(&message, &subscriptions, sides) {
            self.answer(delivery, Reason::Success, sides);
            return Ok(());
        }

        let mut buffer = core::mem::take(&mut self.topic);
        let most_bytes = self.local.max_packet_bytes;
        let local = sides.topics.to_local(publish.topic, &mut buffer);
        match local.map(|topic| Publish { topic, ..publish }) {
            None => {
                let why = format_args!("{:?} is outside `in`", excerpt(publish.topic));
                self.refuse(delivery, Reason::NotAuthorized, why, sides);
            }
            Some(local) if sides.topics.is_status(local.topic) => {
                self.answer(delivery, Reason::Success, sides);
            }
            Some(local) if local.encoded_bytes_with(payload_bytes, Version::V5) > most_bytes => {
                let why = format_args!(
                    "it has {payload_bytes} bytes, on {:?}; see limits.max_packet_bytes",
                    excerpt(publish.topic)
                );
                self.refuse(delivery, Reason::ImplementationSpecific, why, sides);
            }
            Some(local) => self.pass(&local, payload_bytes, sides),
        }
        self.topic = buffer;
        Ok(())
    }

    pub fn on_overlong(&mut self, delivery: Delivery, sides: &mut Sides) {
        let why = format_args!("its topic and properties take more than {MAX_HEADERS_BYTES} bytes");
        self.refuse(delivery, Reason::ImplementationSpecific, why, sides);
    }

    /// Whether it is an echo, or a copy of the message before it.
    #[inline]
    fn is_known(
        &mut self,
        message: &Message<'_>,
        subscriptions: &[u32],
        sides: &mut Sides,
    ) -> bool {
        if subscriptions.is_empty() && sides.history.echoes.is_empty() {
            return false;
        }
        let fingerprint = sides.history.fingerprints.of(message);
        let qos = message.publish.delivery.qos();
        if !subscriptions.is_empty() {
            let is_copy = self.copies.is_copy(fingerprint, qos, subscriptions);
            sides.turn.counters.copies += u64::from(is_copy);
            return is_copy;
        }
        let is_echo = sides.history.echoes.take(fingerprint, sides.turn.now);
        sides.turn.counters.echoes += u64::from(is_echo);
        is_echo
    }

    #[inline]
    fn pass(&mut self, publish: &Publish<'_>, payload_bytes: usize, sides: &mut Sides) {
        if self.may_hold_topics && publish.delivery != Delivery::AtMostOnce {
            let topic = sides.history.fingerprints.of_topic(publish.topic);
            if self.held_topics.contains(&topic) {
                return;
            }
            (self.last_topic, self.is_last_alone) = (topic, publish.delivery.is_duplicate());
        }
        // A peer that has gone back to an older copy of its sessions uses ids again that it never
        // released. The store would take the new message for a repeat.
        if let Delivery::ExactlyOnce { packet_id, duplicate } = publish.delivery
            && self.free_ids.insert(packet_id)
            && !duplicate
        {
            sides.local.stream.packet(&Packet::PubRel(packet_id.into()));
        }
        sides.local.stream.message(publish, payload_bytes);
        match publish.delivery {
            Delivery::AtMostOnce => sides.turn.report.received_messages += 1,
            delivery => self.pending.push_back(Pending::Passed(delivery)),
        }
    }

    /// For a message that this broker can never take.
    #[cold]
    fn refuse(&mut self, delivery: Delivery, reason: Reason, why: impl Display, sides: &mut Sides) {
        note_dropped(why, sides);
        self.answer(delivery, reason, sides);
    }

    fn answer(&mut self, delivery: Delivery, reason: Reason, sides: &mut Sides) {
        if delivery != Delivery::AtMostOnce && !self.is_paused {
            self.pending.push_back(Pending::Answered(delivery, reason));
            self.send_own_answers(sides);
        }
    }

    /// A PUBACK or a PUBREC from the shard.
    #[inline]
    pub fn on_first_ack(&mut self, ack: Ack, sides: &mut Sides) -> Result<(), Failure> {
        match self.pending.pop_front() {
            Some(Pending::Passed(delivery)) if delivery.packet_id() == Some(ack.packet_id) => {
                self.is_last_alone &= !self.pending.is_empty();
                if ack.reason == Reason::QuotaExceeded {
                    self.on_refused(sides);
                    return Ok(());
                }
                if self.held_topics.is_empty() {
                    (self.may_hold_topics, sides.history.incoming_refused_since) = (false, None);
                }
                if ack.reason.is_failure() {
                    note_dropped(format_args!("this broker says: {}", ack.reason), sides);
                } else {
                    sides.turn.report.received_messages += 1;
                    self.finished += 1;
                }
                acknowledge(delivery, ack.reason, sides);
            }
            Some(Pending::Status) => {
                if ack.reason == Reason::QuotaExceeded {
                    self.was_status_refused = true;
                    self.pause(sides);
                }
            }
            // Those after a refused one are refused too.
            None if self.is_paused => {}
            Some(Pending::Passed(_) | Pending::Answered(..)) | None => {
                return Err(Failure::Local(Reason::ProtocolError));
            }
        }
        self.send_own_answers(sides);
        Ok(())
    }

    /// The store has no room for the message that was first in `pending`.
    #[cold]
    fn on_refused(&mut self, sides: &mut Sides) {
        sides.history.incoming_refused_since.get_or_insert(sides.turn.now);
        let has_room = self.held_topics.len() < MAX_IN_FLIGHT.into();
        if !(self.may_hold_topics && self.pending.is_empty() && has_room) {
            return self.pause(sides);
        }
        self.held_topics.insert(self.last_topic);
        sides.local.resume();
        note_held_back(sides);
    }

    #[cold]
    fn pause(&mut self, sides: &mut Sides) {
        (self.is_paused, self.is_last_alone) = (true, false);
        self.pending.clear();
        note_held_back(sides);
    }

    #[inline]
    fn send_own_answers(&mut self, sides: &mut Sides) {
        while let Some(&Pending::Answered(delivery, reason)) = self.pending.front() {
            self.pending.pop_front();
            acknowledge(delivery, reason, sides);
        }
    }

    /// A PUBREL from the peer.
    pub fn on_release(&mut self, id: PacketId, sides: &mut Sides) {
        self.releasing.insert(id);
        sides.local.stream.packet(&Packet::PubRel(id.into()));
    }

    /// A PUBCOMP from the shard.
    pub fn on_complete(&mut self, id: PacketId, sides: &mut Sides) {
        if self.releasing.remove(id) {
            sides.peer.packet(&Packet::PubComp(id.into()));
        }
    }
}

/// MQTT 3.1.1 has no reason, so there a refusal is an acknowledgement like any other.
#[inline]
fn acknowledge(delivery: Delivery, reason: Reason, sides: &mut Sides) {
    match delivery {
        Delivery::AtMostOnce => {}
        Delivery::AtLeastOnce { packet_id, .. } => {
            sides.peer.packet(&Packet::PubAck(Ack { packet_id, reason }));
        }
        Delivery::ExactlyOnce { packet_id, .. } => {
            sides.peer.packet(&Packet::PubRec(Ack { packet_id, reason }));
        }
    }
}

fn note_held_back(sides: &mut Sides) {
    sides.turn.counters.incoming_held_back += 1;
    sides.turn.note_error(
        "this broker has no room for incoming messages, so they wait at the peer; \
         `bulkhead status` names what is full",
    );
}

fn note_dropped(why: impl Display, sides: &mut Sides) {
    sides.turn.counters.dropped_incoming += 1;
    sides.turn.note_error(format_args!("an incoming message was dropped: {why}"));
}

/// Gives the subscription identifiers and, if there are any, the other properties in wire form.
#[inline]
fn split_properties(properties: Properties<'_>) -> Result<(Vec<u32>, Vec<u8>), Failure> {
    let (mut subscriptions, mut others) = (Vec::new(), Vec::new());
    if properties.is_empty() {
        return Ok((subscriptions, others));
    }
    for property in properties.iter() {
        if let Property::TopicAlias(_) = property {
            return Err(Failure::TopicAlias);
        }
        if let Property::SubscriptionId(SubscriptionId(id)) = property {
            subscriptions.push(id);
        }
    }
    if !subscriptions.is_empty() {
        let kept = properties.iter().filter(|it| !matches!(it, Property::SubscriptionId(_)));
        kept.for_each(|property| property.append_to(&mut others));
    }
    Ok((subscriptions, others))
}
