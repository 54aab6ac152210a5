//! Messages from the shard to the peer, and their acknowledgements on the way back.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use core::fmt::Display;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{
    Ack, Delivery, Kind, Packet, PacketId, Properties, Property, Publish, QoS, Reason, Version,
};

use crate::blocklist::{Blocklist, Trial};
use crate::echoes::Echoes;
use crate::failure::Failure;
use crate::fingerprint::Fingerprints;
use crate::ids::{IdSet, OWN_PACKET_ID};
use crate::loops::{Loops, MARK, Passage};
use crate::negotiation::{MAX_IN_FLIGHT, Peer};
use crate::reader::{MAX_HEADERS_BYTES, Message};
use crate::refusals::Refusals;
use crate::shard::ToLocal;
use crate::topics::Topics;
use crate::turn::{Turn, excerpt};
use crate::writer::Writer;

/// What outlasts a connection.
pub struct History {
    pub refusals: Refusals,
    pub blocklist: Blocklist,
    /// Since when the store has refused the first of the messages that wait at the peer.
    pub incoming_refused_since: Option<Instant>,
    pub echoes: Echoes,
    /// The ids under which the peer certainly holds no earlier message of QoS 2.
    pub free_ids: IdSet,
    pub fingerprints: Fingerprints,
    loops: Loops,
}

impl History {
    pub fn new(fingerprints: Fingerprints) -> Self {
        Self {
            refusals: Refusals::default(),
            blocklist: Blocklist::new(fingerprints),
            incoming_refused_since: None,
            echoes: Echoes::default(),
            free_ids: IdSet::default(),
            fingerprints,
            loops: Loops::new(fingerprints),
        }
    }
}

/// What the handling of one packet can reach.
pub struct Sides<'a> {
    pub peer: &'a mut Writer,
    pub local: &'a mut ToLocal,
    pub topics: &'a Topics,
    pub history: &'a mut History,
    pub turn: &'a mut Turn,
}

/// A message that awaits its PUBACK or PUBREC.
#[derive(Clone, Copy)]
struct Sent {
    id: PacketId,
    local: Delivery,
    qos: QoS,
    trial: Trial,
}

pub struct Outgoing {
    /// The peer has refused a message for now. Later ones stay in flight for the shard, which sends
    /// them again on the next connection.
    pub is_paused: bool,
    /// The messages that have left the queue on this connection.
    pub finished: u64,
    peer: Peer,
    unacknowledged: VecDeque<Sent>,
    /// Of QoS 2 here, and sent with less. The bridge itself completes them.
    downgraded: IdSet,
    /// The shard's PUBRELs that await the peer's PUBCOMP.
    releasing: IdSet,
    topic: String,
}

impl Outgoing {
    pub fn new(peer: Peer) -> Self {
        Self {
            is_paused: false,
            finished: 0,
            peer,
            unacknowledged: VecDeque::new(),
            downgraded: IdSet::default(),
            releasing: IdSet::default(),
            topic: String::new(),
        }
    }

    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.len()
    }

    pub fn first_unacknowledged(&self) -> Option<PacketId> {
        self.unacknowledged.front().map(|sent| sent.id)
    }

    #[inline]
    pub fn on_message(&mut self, message: Message<'_>, sides: &mut Sides) -> Result<(), Failure> {
        let local = message.publish.delivery;
        if let Some(id) = local.packet_id() {
            if id == OWN_PACKET_ID || self.unacknowledged.len() >= MAX_IN_FLIGHT.into() {
                return Err(Failure::Local(Reason::ProtocolError));
            }
            if self.is_paused {
                return Ok(());
            }
        }
        let mut buffer = core::mem::take(&mut self.topic);
        if let Err(why) = self.send(message, &mut buffer, sides) {
            let topic = excerpt(message.publish.topic);
            self.give_up(local, format_args!("a message on {topic:?}"), &why, sides);
        }
        self.topic = buffer;
        Ok(())
    }

    pub fn on_overlong(&mut self, local: Delivery, sides: &mut Sides) {
        let why = format!("its topic and properties take more than {MAX_HEADERS_BYTES} bytes");
        self.give_up(local, "a message", &why, sides);
    }

    /// An error says why the peer can never have the message.
    #[inline]
    fn send(
        &mut self,
        message: Message<'_>,
        buffer: &mut String,
        sides: &mut Sides,
    ) -> Result<(), String> {
        let Message { publish, payload_bytes } = message;
        let (local, version) = (publish.delivery, sides.peer.version());
        if sides.topics.is_status(publish.topic) {
            self.acknowledge_alone(local, sides);
            return Ok(());
        }
        let id = local.packet_id();
        if local.is_duplicate() && id.is_some_and(|id| sides.history.refusals.is_fatal(id)) {
            sides.history.blocklist.on_fatal(&message, sides.turn.now);
            return Err("the peer closes the connection on it, or never acknowledges it".into());
        }
        let topic = sides.topics.to_remote(publish.topic, buffer);
        let topic = topic.ok_or(
            "`out` gives it no topic at the peer, or one that is too long or starts with $",
        )?;
        let qos = local.qos().min(self.peer.max_qos);
        let delivery = id.map_or(local, |id| Delivery::new(qos, id, local.is_duplicate()));
        let retain = publish.retain && self.peer.takes_retained;
        let remote = Publish { topic, delivery, retain, ..publish };
        let most_bytes = self.peer.max_packet_bytes;
        let fits = |it: &Publish<'_>| it.encoded_bytes_with(payload_bytes, version) <= most_bytes;
        if !fits(&remote) {
            return Err(format!("the peer takes no packet of more than {most_bytes} bytes"));
        }

        let passage = match version {
            Version::V5 => sides.history.loops.check(&message, sides.turn.now),
            Version::V3 => Passage::Unmarked,
        };
        let mark = match &passage {
            Passage::Unmarked => None,
            Passage::Marked(value) => Some(Property::User((MARK, value))),
            Passage::Looped => {
                self.drop_looped(&publish, sides);
                return Ok(());
            }
        };
        let marked = mark.is_some().then(|| {
            let properties = Properties { given: mark.as_slice(), ..remote.properties };
            Publish { properties, ..remote }
        });
        let remote = marked.filter(fits).unwrap_or(remote);
        let trial = sides.history.blocklist.admit(&message, version, sides.turn.now)?;

        if self.peer.echoes && sides.topics.is_wanted(topic) {
            let fingerprint =
                sides.history.fingerprints.of(&Message { publish: remote, ..message });
            sides.history.echoes.expect(fingerprint, local.is_duplicate(), sides.turn.now);
        }
        // The peer may have been left with this id, by another disk or when the bridge went to
        // another address. It would take the new message for a repeat.
        if let Delivery::ExactlyOnce { packet_id, duplicate: false } = delivery
            && !sides.history.free_ids.contains(packet_id)
        {
            sides.peer.packet(&Packet::PubRel(packet_id.into()));
        }
        sides.peer.message(&remote, payload_bytes);
        match delivery.packet_id() {
            Some(id) => self.unacknowledged.push_back(Sent { id, local, qos, trial }),
            None => {
                sides.turn.report.sent_messages += 1;
                self.acknowledge_alone(local, sides);
            }
        }
        Ok(())
    }

    #[cold]
    fn drop_looped(&mut self, publish: &Publish<'_>, sides: &mut Sides) {
        sides.turn.counters.looped += 1;
        sides.turn.note_error(format_args!(
            "messages on {:?} come back by another bridge, and so arrive twice; let only one \
             bridge carry a topic between two brokers",
            excerpt(publish.topic)
        ));
        self.acknowledge_alone(publish.delivery, sides);
    }

    /// For a message about which the peer will say no more.
    #[inline]
    fn acknowledge_alone(&mut self, local: Delivery, sides: &mut Sides) {
        match local {
            Delivery::AtMostOnce => return,
            Delivery::AtLeastOnce { packet_id, .. } => {
                sides.local.stream.packet(&Packet::PubAck(packet_id.into()));
            }
            Delivery::ExactlyOnce { packet_id, .. } => {
                self.downgraded.insert(packet_id);
                sides.local.stream.packet(&Packet::PubRec(packet_id.into()));
            }
        }
        self.finished += 1;
    }

    #[cold]
    fn give_up(&mut self, local: Delivery, what: impl Display, why: &str, sides: &mut Sides) {
        let Some(id) = local.packet_id() else {
            sides.turn.counters.dropped_outgoing += 1;
            return sides.turn.note_error(format_args!("{what} was dropped, at QoS 0: {why}"));
        };
        sides.turn.counters.set_aside += 1;
        sides.turn.note_error(format_args!("{what} was set aside: {why}"));
        sides.local.set_aside(id, why.into());
        sides.history.refusals.forget(id);
        if local.qos() == QoS::ExactlyOnce {
            sides.history.free_ids.remove(id);
        }
        self.finished += 1;
    }

    /// A PUBACK or a PUBREC from the peer. One for an unknown id is ignored.
    #[inline]
    pub fn on_first_ack(&mut self, kind: Kind, ack: Ack, sides: &mut Sides) -> Result<(), Failure> {
        let found = self.unacknowledged.iter().position(|sent| sent.id == ack.packet_id);
        let Some(index) = found else { return Ok(()) };
        let Sent { id, local, qos, trial } = self.unacknowledged[index];
        if (kind == Kind::PubRec) != (qos == QoS::ExactlyOnce) {
            return Err(Failure::Unexpected(kind));
        }
        self.unacknowledged.remove(index);
        // That is how some brokers say that they have it already.
        let is_held =
            kind == Kind::PubRec && ack.reason == Reason::PacketIdInUse && local.is_duplicate();
        if ack.reason.is_failure() && !is_held {
            self.on_refusal(ack, local, sides);
            return Ok(());
        }
        sides.turn.report.sent_messages += 1;
        sides.history.refusals.on_taken(id);
        sides.history.blocklist.on_taken(trial);
        if kind == Kind::PubAck {
            self.acknowledge_alone(local, sides);
        } else {
            sides.history.free_ids.insert(id);
            sides.local.stream.packet(&Packet::PubRec(id.into()));
            self.finished += 1;
        }
        Ok(())
    }

    #[cold]
    fn on_refusal(&mut self, Ack { packet_id, reason }: Ack, local: Delivery, sides: &mut Sides) {
        let may_pass = matches!(
            reason,
            Reason::QuotaExceeded | Reason::Unspecified | Reason::ImplementationSpecific
        );
        if !may_pass || !sides.history.refusals.may_retry(packet_id, sides.turn.now) {
            return self.give_up(local, "a message", &format!("the peer says: {reason}"), sides);
        }
        sides.turn.counters.refused_for_now += 1;
        if !core::mem::replace(&mut self.is_paused, true) {
            let words = format_args!("the peer takes no message for now, and says: {reason}");
            sides.turn.note_error(words);
        }
    }

    /// A PUBREL from the shard.
    pub fn on_release(&mut self, id: PacketId, sides: &mut Sides) {
        if self.downgraded.remove(id) || self.peer.max_qos < QoS::ExactlyOnce {
            sides.local.stream.packet(&Packet::PubComp(id.into()));
        } else {
            self.releasing.insert(id);
            sides.peer.packet(&Packet::PubRel(id.into()));
        }
    }

    /// A PUBCOMP from the peer.
    pub fn on_complete(&mut self, id: PacketId, sides: &mut Sides) {
        if self.releasing.remove(id) {
            sides.local.stream.packet(&Packet::PubComp(id.into()));
        }
    }
}
