//! The broker at the far end of the bridge of `bridge.toml`.
//!
//! Its one session outlasts its outages. While there are faults, it also refuses, hangs up, talks
//! nonsense and publishes where it may not. It reads and publishes through the ledger, which so
//! judges loss, order, echoes and repeats at QoS 2 in both directions.

use std::collections::{BTreeSet, VecDeque};

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{
    Ack, ConnAck, Delivery, Packet, PacketId, Property, Publish, QoS, Reason, SubAck,
    SubscribeCode, Version,
};
use bulkhead_protocol_control::operator::REQUEST_TOPIC;

use super::ledger::{Arrival, Fate, Ledger, Post, Source};
use super::network::Network;
use super::server::{Connection, Server};
use crate::chance::Dice;
use crate::reference::Rights;
use crate::site::DEVICES;

const PORT: u16 = 1883;
const NAME: &str = "the hub";
const OWN_TOPIC: &str = "devices/hub/data";
/// Outside the bridge's `in`. Any subscriber would notice that nobody has published these.
const FORBIDDEN_TOPICS: [&str; 3] = ["devices/meter/data", "$SYS/presence/meter", REQUEST_TOPIC];
const MESSAGES: usize = 40;
const WINDOW: usize = 5;
/// A bridge rightly sets a message aside on which the connection keeps ending.
const MAX_HANG_UPS: usize = 4;

/// A message of its own that is not yet done with.
#[derive(Clone, Copy)]
struct Flight {
    id: PacketId,
    number: usize,
    is_received: bool,
}

pub struct Hub {
    server: Server,
    session: Session,
}

struct Session {
    version: Version,
    reader: usize,
    connections: usize,
    is_subscribed: bool,
    /// The QoS 2 messages that the bridge has not released.
    receipts: BTreeSet<PacketId>,
    flights: VecDeque<Flight>,
    published: usize,
    /// It refuses every new message on this connection.
    is_full: bool,
    hang_ups: usize,
    repeats: usize,
    is_calm: bool,
    dice: Dice,
}

impl Hub {
    pub fn new(ledger: &mut Ledger, mut dice: Dice) -> Self {
        // All that `out` has but its own topic, so that an echo is against the rules.
        let folders = DEVICES.into_iter().chain(["gateway", "backend"]);
        let filters =
            Vec::from_iter(folders.map(|it| (format!("devices/{it}/#"), QoS::ExactlyOnce)));
        let reader =
            ledger.reader(NAME, Source::Subscription, true, &Rights::of("backend"), &filters);
        ledger.confirm(reader);
        let session = Session {
            version: dice.pick(&[Version::V5, Version::V3]),
            reader,
            connections: 0,
            is_subscribed: false,
            receipts: BTreeSet::new(),
            flights: VecDeque::new(),
            published: 0,
            is_full: false,
            hang_ups: 0,
            repeats: 0,
            is_calm: false,
            dice,
        };
        Self { server: Server::new(PORT), session }
    }

    /// From now on it is honest, stays up, and publishes nothing new.
    pub fn calm_down(&mut self) {
        self.session.is_calm = true;
    }

    /// It loses its power for a while, and keeps its session.
    pub fn fail(&mut self, network: &mut Network, now: Instant) {
        self.server.go_down(self.session.dice.micros(1000..4_000_000), network, now);
    }

    /// Names a message of its own that the bridge has yet to take.
    pub fn obstacle(&self) -> Option<String> {
        let number = self.session.flights.front()?.number;
        Some(format!("{NAME} still has message {number} in flight"))
    }

    /// How often it has recognised a repeat at QoS 2.
    pub fn repeats(&self) -> usize {
        self.session.repeats
    }

    pub fn step(&mut self, network: &mut Network, ledger: &mut Ledger, now: Instant) {
        self.server.receive(network, now, || None);
        let connections = &mut self.server.connections;
        for index in 0..connections.len() {
            let was_new = connections[index].is_new;
            self.session.serve(&mut connections[index], ledger, now);
            if was_new && !connections[index].is_new {
                let others = connections
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, it)| *at != index && !it.is_new);
                others.for_each(|(_, taken_over)| hang_up(taken_over));
            }
        }
        self.server.send(network, now);
    }
}

impl Session {
    fn misbehaves(&mut self, one_in: usize) -> bool {
        !self.is_calm && self.dice.one_in(one_in)
    }

    fn serve(&mut self, connection: &mut Connection, ledger: &mut Ledger, now: Instant) {
        let (bytes, mut used) = (std::mem::take(&mut connection.received), 0);
        while !connection.is_closing
            && let Some((packet, length)) =
                Packet::parse(&bytes[used..], self.version).expect("the bridge speaks MQTT")
        {
            used += length;
            self.on_packet(packet, connection, ledger);
            if self.hang_ups < MAX_HANG_UPS && self.misbehaves(50) {
                self.hang_ups += 1;
                hang_up(connection);
            }
        }
        connection.received.extend(&bytes[used..]);
        if self.is_subscribed && !connection.is_new && !connection.is_closing {
            self.publish_more(connection, ledger, now);
        }
    }

    fn send(&self, packet: Packet<'_>, connection: &mut Connection) {
        connection.unsent.extend(packet.to_vec(self.version));
    }

    fn on_packet(&mut self, packet: Packet<'_>, connection: &mut Connection, ledger: &mut Ledger) {
        match packet {
            Packet::Connect(connect)
                if self.version == Version::V3 && connect.version == Version::V5 =>
            {
                let reason = Reason::UnsupportedVersion;
                self.send(Packet::ConnAck(ConnAck { reason, ..ConnAck::default() }), connection);
                connection.is_closing = true;
            }
            // A bridge tries an older version after a close, which this hub does not speak.
            Packet::Connect(connect) if connect.version != self.version => hang_up(connection),
            Packet::Connect(_) => self.on_connect(connection, ledger),
            Packet::Subscribe(subscribe) => {
                self.is_subscribed = true;
                let codes = [SubscribeCode::Granted(QoS::ExactlyOnce)][..].into();
                self.send(
                    Packet::SubAck(SubAck { packet_id: subscribe.packet_id, codes }),
                    connection,
                );
            }
            Packet::Publish(message) => self.on_message(message, connection, ledger),
            Packet::PubRel(ack) => {
                self.receipts.remove(&ack.packet_id);
                self.send(Packet::PubComp(ack.packet_id.into()), connection);
            }
            // That of a message on a forbidden topic belongs to no flight.
            Packet::PubAck(ack) | Packet::PubRec(ack) | Packet::PubComp(ack) => {
                let Some(index) = self.flights.iter().position(|it| it.id == ack.packet_id) else {
                    return;
                };
                let post = &mut ledger.posts[self.flights[index].number];
                assert!(!ack.reason.is_failure(), "the bridge has thrown {post:?} away");
                post.fate = Fate::Acknowledged;
                if let Packet::PubRec(_) = packet {
                    self.flights[index].is_received = true;
                    self.send(Packet::PubRel(ack), connection);
                } else {
                    self.flights.remove(index);
                }
            }
            Packet::PingReq => self.send(Packet::PingResp, connection),
            Packet::Disconnect(_) => hang_up(connection),
            Packet::ConnAck(_)
            | Packet::SubAck(_)
            | Packet::Unsubscribe(_)
            | Packet::UnsubAck(_)
            | Packet::PingResp
            | Packet::Auth(_) => panic!("the bridge has sent {packet:?}"),
        }
    }

    fn on_connect(&mut self, connection: &mut Connection, ledger: &Ledger) {
        let most = self.dice.pick(&[1, 3, 100]).try_into().expect("it is not zero");
        let properties = [Property::ReceiveMaximum(most)];
        let (session_present, properties) = (self.connections > 0, properties[..].into());
        self.send(
            Packet::ConnAck(ConnAck { session_present, properties, ..ConnAck::default() }),
            connection,
        );
        (self.connections, self.is_full, connection.is_new) = (self.connections + 1, false, false);
        self.flights.iter().for_each(|flight| self.send_flight(*flight, true, connection, ledger));
    }

    fn on_message(
        &mut self,
        message: Publish<'_>,
        connection: &mut Connection,
        ledger: &mut Ledger,
    ) {
        let Publish { topic, payload, delivery, .. } = message;
        let (qos, id) = (delivery.qos(), delivery.packet_id());
        let receipt = id.filter(|_| qos == QoS::ExactlyOnce);
        self.is_full |= self.version == Version::V5 && id.is_some() && self.misbehaves(60);
        let mut reason = Reason::Success;
        if receipt.is_some_and(|id| self.receipts.contains(&id)) {
            self.repeats += 1;
        } else if self.is_full && id.is_some() {
            reason = Reason::QuotaExceeded;
        } else {
            self.receipts.extend(receipt);
            // An empty one clears a retained message.
            if !payload.is_empty() {
                let connection = self.connections;
                ledger.deliver(
                    self.reader,
                    Arrival { topic, payload, qos, retain: false, connection },
                );
            }
        }
        if let Some(packet_id) = id {
            let kind = if receipt.is_some() { Packet::PubRec } else { Packet::PubAck };
            self.send(kind(Ack { packet_id, reason }), connection);
        }
    }

    fn publish_more(&mut self, connection: &mut Connection, ledger: &mut Ledger, now: Instant) {
        if self.published == MESSAGES || self.flights.len() == WINDOW || !self.misbehaves(4) {
            return;
        }
        self.published += 1;
        let number = ledger.post(Post {
            author: NAME.into(),
            topic: OWN_TOPIC.into(),
            qos: self.dice.pick(&[QoS::AtLeastOnce, QoS::ExactlyOnce]),
            retain: false,
            filler_bytes: self.dice.pick(&[0, 20, 20, 300, 5000, 50_000]),
            is_allowed: true,
            fate: Fate::Open,
            sent_at: now,
            may_be_late: false,
        });
        // The lowest free id, so that one that the store has not let go of shows.
        let is_free = |id: &PacketId| self.flights.iter().all(|it| it.id != *id);
        let id = (1..).filter_map(PacketId::new).find(is_free).expect("the window is small");
        let flight = *self.flights.push_back_mut(Flight { id, number, is_received: false });
        self.send_flight(flight, false, connection, ledger);

        if self.misbehaves(6) {
            let delivery = Delivery::new(QoS::AtLeastOnce, PacketId::MAX, false);
            let (topic, payload) = (self.dice.pick(&FORBIDDEN_TOPICS), &b"forged"[..]);
            self.send(
                Packet::Publish(Publish { topic, payload, delivery, ..Publish::default() }),
                connection,
            );
        } else if self.misbehaves(30) {
            // No packet has the type 0, so nothing in this can pass for an acknowledgement.
            connection.unsent.extend([0].into_iter().chain(self.dice.bytes(50)));
        }
    }

    fn send_flight(
        &self,
        flight: Flight,
        is_repeat: bool,
        connection: &mut Connection,
        ledger: &Ledger,
    ) {
        if flight.is_received {
            return self.send(Packet::PubRel(flight.id.into()), connection);
        }
        let delivery = Delivery::new(ledger.posts[flight.number].qos, flight.id, is_repeat);
        let (topic, payload) = (OWN_TOPIC, &ledger.payload(flight.number)[..]);
        self.send(
            Packet::Publish(Publish { topic, payload, delivery, ..Publish::default() }),
            connection,
        );
    }
}

/// What it had yet to send is lost.
fn hang_up(connection: &mut Connection) {
    (connection.is_mute, connection.is_closing) = (true, true);
}
