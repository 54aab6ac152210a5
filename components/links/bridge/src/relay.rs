//! One pair of connections, to the shard and to the peer: hands each packet to the part that it is
//! for, as far as the other side has room.

use alloc::string::String;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{Packet, Reason, Version};

use crate::failure::Failure;
use crate::ids::OWN_PACKET_ID;
use crate::incoming::Incoming;
use crate::keep_alive::KeepAlive;
use crate::negotiation::Peer;
use crate::outgoing::{Outgoing, Sides};
use crate::reader::{Piece, Reader};
use crate::refusals::Refusals;
use crate::subscriber::Subscriber;
use crate::turn::excerpt;
use crate::writer::Writer;

/// How long a peer may acknowledge nothing of what it owes.
const ACKNOWLEDGEMENT_TIME: Duration = Duration::from_secs(120);

/// Whether the connection is known to stand without any outgoing message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
    None,
    /// A PINGREQ has followed all of the bridge's own requests.
    Asked,
    Given,
}

/// How far a side's input was read.
#[derive(Clone, Copy)]
pub struct Progress {
    pub bytes: usize,
    /// More is there, and must wait.
    pub is_blocked: bool,
}

pub struct Relay {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    pub subscriber: Subscriber,
    /// The bridge has its subscriptions, and has said so.
    pub is_up: bool,
    from_local: Reader,
    from_peer: Reader,
    keep_alive: KeepAlive,
    local_status_topic: Option<String>,
    proof: Proof,
    /// The outgoing message that awaits its acknowledgement is all that was sent since the proof.
    is_alone: bool,
    /// When the peer last owed no acknowledgement, gave one, or was sent more of a message.
    progress_at: Instant,
}

impl Relay {
    pub fn new(
        peer: Peer,
        incoming: Incoming,
        subscriber: Subscriber,
        local_status_topic: Option<String>,
        now: Instant,
    ) -> Self {
        Self {
            outgoing: Outgoing::new(peer),
            incoming,
            subscriber,
            is_up: false,
            from_local: Reader::new(Version::V5),
            from_peer: Reader::new(peer.protocol.version()),
            keep_alive: KeepAlive::new(peer.keep_alive_s, now),
            local_status_topic,
            proof: Proof::None,
            is_alone: false,
            progress_at: now,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.outgoing.is_paused || self.incoming.is_paused || self.incoming.holds_topics()
    }

    /// Whether the side that has refused a message took others first.
    pub fn has_moved_where_paused(&self) -> bool {
        let Self { outgoing, incoming, .. } = self;
        (outgoing.is_paused && outgoing.finished > 0)
            || (incoming.is_paused && incoming.finished > 0)
    }

    /// Takes no further message in either direction, and says whether all earlier ones are settled.
    pub fn drain(&mut self, sides: &Sides) -> bool {
        (self.outgoing.is_paused, self.incoming.is_paused) = (true, true);
        self.outgoing.unacknowledged() == 0
            && self.incoming.is_idle()
            && !sides.peer.is_within_message()
    }

    /// The peer has ended the connection in a way that may be its answer to a message.
    pub fn note_closed(&self, refusals: &mut Refusals) {
        if let Some(first) = self.outgoing.first_unacknowledged() {
            refusals.on_closed(first, self.outgoing.unacknowledged(), self.is_alone);
        }
    }

    pub fn note_sent(&mut self, output: &Writer, now: Instant) {
        self.keep_alive.note_sent(now);
        // Neither a PINGREQ nor an answer can come in the middle of a message.
        if output.is_within_message() {
            self.keep_alive.note_heard(now);
            self.progress_at = now;
        }
    }

    /// Sends what is due by now, and gives the time of the next.
    pub fn poll(&mut self, sides: &mut Sides) -> Result<Instant, Failure> {
        let now = sides.turn.now;
        self.subscriber.poll(sides.peer, now);
        // The status must not follow a message that goes alone.
        if self.subscriber.is_idle()
            && !self.incoming.is_full()
            && !core::mem::replace(&mut self.is_up, true)
        {
            sides.turn.note_up();
            if let Some(topic) = &self.local_status_topic {
                self.incoming.publish_status(topic, sides);
            }
        }
        let needs_proof = sides.history.refusals.isolates() && self.proof == Proof::None;
        let asks_for_proof = needs_proof && self.subscriber.is_idle();
        if self.keep_alive.poll(now)? || asks_for_proof {
            sides.peer.packet(&Packet::PingReq);
        }
        if asks_for_proof {
            self.proof = Proof::Asked;
        }
        let owed_since = (self.outgoing.unacknowledged() > 0).then_some(self.progress_at);
        // The answer to a request may lie behind a long backlog of incoming messages.
        let asked_at = self.subscriber.sent_at().filter(|_| self.incoming.finished == 0);
        let deadline = owed_since.or(asked_at).map(|since| since + ACKNOWLEDGEMENT_TIME);
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Err(Failure::NoAcknowledgement);
        }
        let others = [deadline, self.subscriber.retry_at()].into_iter().flatten();
        Ok(others.fold(self.keep_alive.next_wake(), Instant::min))
    }

    pub fn read_local(&mut self, bytes: &[u8], sides: &mut Sides) -> Result<Progress, Failure> {
        let (mut used, broken) = (0, || Failure::Local(Reason::ProtocolError));
        while let Some((piece, extent)) = self.from_local.peek(&bytes[used..]).or(Err(broken()))? {
            let has_room = match piece {
                Piece::Message(_) | Piece::Stripped(..) | Piece::Overlong(_) => {
                    sides.peer.has_room_for_messages() && self.may_send(sides)
                }
                Piece::Rest(_) => sides.peer.has_room_for_messages(),
                Piece::Packet(_) => sides.peer.has_room_for_replies(),
            };
            if !has_room || !sides.local.has_room_for_replies() {
                return Ok(Progress { bytes: used, is_blocked: true });
            }
            used += self.from_local.advance(extent);
            match piece {
                Piece::Message(message) => {
                    let is_first = self.outgoing.unacknowledged() == 0;
                    if is_first {
                        self.progress_at = sides.turn.now;
                    }
                    self.is_alone = is_first && self.proof == Proof::Given;
                    self.outgoing.on_message(message, sides)?;
                }
                Piece::Stripped(..) => return Err(broken()),
                Piece::Overlong(delivery) => self.outgoing.on_overlong(delivery, sides),
                Piece::Rest(bytes) => sides.peer.rest(bytes),
                Piece::Packet(packet) => self.on_local_packet(packet, sides)?,
            }
        }
        Ok(Progress { bytes: used, is_blocked: false })
    }

    /// The shard's acknowledgements wait behind a message that waits here. So none does while the
    /// peer is left unread for lack of them.
    #[inline]
    fn may_send(&self, sides: &Sides) -> bool {
        !sides.history.refusals.isolates()
            || (self.proof == Proof::Given && self.outgoing.unacknowledged() == 0)
            || self.outgoing.is_paused
            || self.incoming.is_full()
    }

    #[inline]
    fn on_local_packet(&mut self, packet: Packet<'_>, sides: &mut Sides) -> Result<(), Failure> {
        match packet {
            Packet::PubAck(ack) | Packet::PubRec(ack) => self.incoming.on_first_ack(ack, sides)?,
            Packet::PubRel(ack) => self.outgoing.on_release(ack.packet_id, sides),
            Packet::PubComp(ack) => self.incoming.on_complete(ack.packet_id, sides),
            Packet::Disconnect(notice) => {
                // The operator may want what was set aside to be tried again.
                sides.history.blocklist.clear();
                return Err(Failure::Local(notice.reason));
            }
            Packet::Connect(_)
            | Packet::ConnAck(_)
            | Packet::Publish(_)
            | Packet::Subscribe(_)
            | Packet::SubAck(_)
            | Packet::Unsubscribe(_)
            | Packet::UnsubAck(_)
            | Packet::PingReq
            | Packet::PingResp
            | Packet::Auth(_) => return Err(Failure::Local(Reason::ProtocolError)),
        }
        Ok(())
    }

    pub fn read_peer(&mut self, bytes: &[u8], sides: &mut Sides) -> Result<Progress, Failure> {
        let (mut used, mut is_blocked) = (0, false);
        while let Some((piece, extent)) =
            self.from_peer.peek(&bytes[used..]).map_err(Failure::Unreadable)?
        {
            let has_room = match piece {
                Piece::Message(_) | Piece::Stripped(..) | Piece::Overlong(_) => {
                    sides.local.stream.has_room_for_messages() && !self.incoming.is_full()
                }
                Piece::Rest(_) => sides.local.stream.has_room_for_messages(),
                Piece::Packet(_) => sides.local.has_room_for_replies(),
            };
            // A peer that sends without reading gets no further, and then counts as silent.
            if !has_room || !sides.peer.has_room_for_replies() {
                is_blocked = true;
                if !has_room && sides.peer.has_room_for_messages() {
                    self.note_left_unread(sides.turn.now);
                }
                break;
            }
            used += self.from_peer.advance(extent);
            match piece {
                Piece::Message(message) => self.incoming.on_message(message, sides)?,
                Piece::Stripped(message, fault) => {
                    sides.turn.note_error(format_args!(
                        "an incoming message on {:?} has lost its properties, which were \
                         malformed: {fault}",
                        excerpt(message.publish.topic)
                    ));
                    self.incoming.on_message(message, sides)?;
                }
                Piece::Overlong(delivery) => self.incoming.on_overlong(delivery, sides),
                Piece::Rest(bytes) => sides.local.stream.rest(bytes),
                Piece::Packet(packet) => self.on_peer_packet(packet, sides)?,
            }
        }
        if used > 0 {
            self.keep_alive.note_heard(sides.turn.now);
        }
        Ok(Progress { bytes: used, is_blocked })
    }

    /// Whatever the peer has said since lies behind what this broker is slow to take.
    fn note_left_unread(&mut self, now: Instant) {
        self.keep_alive.note_heard(now);
        self.progress_at = now;
    }

    #[inline]
    fn on_peer_packet(&mut self, packet: Packet<'_>, sides: &mut Sides) -> Result<(), Failure> {
        match packet {
            Packet::PubAck(ack) if ack.packet_id == OWN_PACKET_ID => {
                self.subscriber.on_puback(ack, sides.turn)?;
            }
            Packet::PubAck(ack) | Packet::PubRec(ack) => {
                let before = self.outgoing.unacknowledged();
                self.outgoing.on_first_ack(packet.kind(), ack, sides)?;
                if self.outgoing.unacknowledged() < before {
                    self.progress_at = sides.turn.now;
                }
            }
            Packet::PubRel(ack) => self.incoming.on_release(ack.packet_id, sides),
            Packet::PubComp(ack) => self.outgoing.on_complete(ack.packet_id, sides),
            Packet::SubAck(answer) => self.subscriber.on_suback(answer, sides.turn)?,
            Packet::UnsubAck(_) => self.subscriber.on_unsuback()?,
            Packet::PingResp => {
                if self.proof == Proof::Asked {
                    self.proof = Proof::Given;
                }
            }
            Packet::Disconnect(notice) => {
                return Err(Failure::disconnected(notice.reason, notice.properties));
            }
            Packet::Connect(_)
            | Packet::ConnAck(_)
            | Packet::Publish(_)
            | Packet::Subscribe(_)
            | Packet::Unsubscribe(_)
            | Packet::PingReq
            | Packet::Auth(_) => return Err(Failure::Unexpected(packet.kind())),
        }
        Ok(())
    }
}
