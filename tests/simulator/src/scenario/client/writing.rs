//! A client as a publisher.

use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::QoS::{self, AtLeastOnce, AtMostOnce, ExactlyOnce};
use bulkhead_mqtt::{Ack, Delivery, Packet, PacketId, Property, Publish, Version};
use bulkhead_protocol_control::operator::REQUEST_TOPIC;

use super::{Client, Goal, LIFETIME_S, Surroundings};
use crate::scenario::ledger::{Fate, Ledger, Post};

const STATUS_INTERVAL: Duration = Duration::from_millis(300);

/// A message that is not yet done with.
#[derive(Clone, Copy)]
pub struct Flight {
    pub sent_at: Instant,
    packet_id: PacketId,
    /// `None` clears the retained message.
    number: Option<usize>,
    is_repeated: bool,
    is_received: bool,
}

impl Client {
    pub(super) fn post(
        &self,
        topic: &str,
        qos: QoS,
        filler_bytes: usize,
        around: &mut Surroundings<'_>,
    ) -> usize {
        around.ledger.post(Post {
            author: self.part.client_id.clone(),
            topic: topic.into(),
            qos,
            retain: topic.ends_with("/state"),
            filler_bytes,
            is_allowed: self.rights.may_publish(topic),
            fate: Fate::Open,
            sent_at: around.now,
            may_be_late: false,
        })
    }

    /// The topic of its retained message, if it has one of its own.
    fn state_topic(&self) -> Option<String> {
        (self.part.folder == self.part.client_id)
            .then(|| format!("devices/{}/state", self.part.folder))
    }

    pub(super) fn publish_more(&mut self, around: &mut Surroundings<'_>) {
        while self.goal == Goal::Work
            && self.part.messages > 0
            && around.now >= self.due
            && self.flights.len() < self.window.into()
            && self.asked_at.is_none()
        {
            self.part.messages -= 1;
            if !self.part.sends_bulk && self.dice.one_in(3) {
                self.due = around.now + self.dice.micros(100..400_000);
            }
            match &mut self.operator {
                Some(operator) if self.protected_since.is_some() => {
                    let request = operator.ask_for_status();
                    self.request(&request);
                    (self.asked_at, self.due) = (Some(around.now), around.now + STATUS_INTERVAL);
                }
                Some(operator) => {
                    let request = operator.ask(&mut self.dice);
                    self.request(&request);
                }
                None => self.publish(around),
            }
        }
    }

    pub(super) fn request(&mut self, payload: &[u8]) {
        self.send(Packet::Publish(Publish { topic: REQUEST_TOPIC, payload, ..Publish::default() }));
    }

    fn publish(&mut self, around: &mut Surroundings<'_>) {
        let (folder, filler_bytes) = (self.part.folder, self.dice.pick(self.part.filler_bytes));
        let qos = self.dice.pick(&[AtMostOnce, AtLeastOnce, AtLeastOnce, ExactlyOnce, ExactlyOnce]);
        let (topic, qos) = match (self.dice.below(10), self.state_topic()) {
            _ if self.part.sends_bulk => (format!("devices/{folder}/bulk"), AtLeastOnce),
            // At one QoS, as a repeat at QoS 1 could replace what QoS 2 has retained since.
            (0 | 1, Some(topic)) => {
                (topic, if self.window > 3 { ExactlyOnce } else { AtLeastOnce })
            }
            (2, _) => (format!("devices/{folder}/private"), qos),
            // All but the pump and `backend` are denied this.
            (3, _) if self.protected_since.is_none() => ("devices/pump/data".into(), qos),
            _ => (format!("devices/{folder}/data"), qos),
        };
        let flight = self.flight(Some(self.post(&topic, qos, filler_bytes, around)), around.now);
        self.flights.extend((qos > AtMostOnce).then_some(flight));
        self.send_flight(flight, around.ledger);
    }

    /// It takes the lowest free id, so that an id that the broker has not let go of shows.
    fn flight(&self, number: Option<usize>, sent_at: Instant) -> Flight {
        let is_free = |id: &PacketId| self.flights.iter().all(|it| it.packet_id != *id);
        let packet_id = (1..).filter_map(PacketId::new).find(is_free).expect("the window is small");
        Flight { sent_at, packet_id, number, is_repeated: false, is_received: false }
    }

    fn send_flight(&mut self, flight: Flight, ledger: &Ledger) {
        let Some(number) = flight.number.filter(|_| !flight.is_received) else {
            return self.send(Packet::PubRel(flight.packet_id.into()));
        };
        let Post { topic, qos, retain, .. } = &ledger.posts[number];
        let properties = [
            Property::TopicAlias(1),
            Property::User(("unit", "K")),
            Property::MessageExpiry(LIFETIME_S),
        ];
        self.send(Packet::Publish(Publish {
            topic,
            payload: &ledger.payload(number),
            delivery: Delivery::new(*qos, flight.packet_id, flight.is_repeated),
            retain: *retain,
            properties: properties[..number % 4].into(),
        }));
    }

    pub(super) fn send_again(&mut self, ledger: &mut Ledger) {
        if self.part.version == Version::V3 {
            // A denied message would only close the connection again.
            self.flights.retain(|it| it.number.is_none_or(|it| ledger.posts[it].is_allowed));
        }
        for index in 0..self.flights.len() {
            self.flights[index].is_repeated = true;
            if let Flight { number: Some(number), is_received: false, .. } = self.flights[index] {
                ledger.posts[number].may_be_late = self.part.version == Version::V5;
            }
            self.send_flight(self.flights[index], ledger);
        }
    }

    pub(super) fn clear_retained(&mut self, now: Instant) {
        let Some(topic) = self.state_topic().filter(|it| self.rights.may_publish(it)) else {
            return;
        };
        // An earlier try may have been refused by a close.
        self.flights.retain(|it| it.number.is_some());
        let flight = self.flight(None, now);
        self.flights.push_back(flight);
        let delivery = Delivery::new(AtLeastOnce, flight.packet_id, false);
        self.send(Packet::Publish(Publish {
            topic: &topic,
            delivery,
            retain: true,
            ..Publish::default()
        }));
    }

    /// A PUBACK or a PUBREC.
    pub(super) fn take_acknowledgement(&mut self, ack: Ack, around: &mut Surroundings<'_>) {
        let index = self.flights.iter().position(|it| !it.is_received);
        let index = index.filter(|&index| self.flights[index].packet_id == ack.packet_id);
        let index =
            index.unwrap_or_else(|| panic!("{} gets {ack:?} out of turn", self.part.client_id));
        let flight = &mut self.flights[index];
        if let Some(post) = flight.number.map(|number| &mut around.ledger.posts[number]) {
            let may_be_refused = self.protected_since.is_none();
            assert!(
                may_be_refused || !ack.reason.is_failure(),
                "{post:?} is refused: {}",
                ack.reason
            );
            assert!(post.is_allowed || ack.reason.is_failure(), "denied {post:?} is acknowledged");
            post.fate = match (ack.reason.is_failure(), flight.is_repeated) {
                (false, _) => Fate::Acknowledged,
                (true, false) => Fate::Refused,
                (true, true) => Fate::Open,
            };
            flight.is_received = post.qos == ExactlyOnce && !ack.reason.is_failure();
        }
        if flight.is_received {
            self.send(Packet::PubRel(ack.packet_id.into()));
        } else if self.flights.remove(index).is_some_and(|it| it.number.is_none())
            && ack.reason.is_failure()
        {
            self.clear_retained(around.now);
        }
    }

    pub(super) fn take_completion(&mut self, ack: Ack) {
        let index =
            self.flights.iter().position(|it| it.is_received && it.packet_id == ack.packet_id);
        self.flights.remove(
            index.unwrap_or_else(|| panic!("{} gets a stray PUBCOMP", self.part.client_id)),
        );
    }
}
