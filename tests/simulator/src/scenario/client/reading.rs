//! A client as a subscriber.

use bulkhead_mqtt::{
    Delivery, Packet, PacketId, Property, Publish, Reason, SubAck, Subscribe, SubscribeCode,
    Subscription, SubscriptionId, Version, find,
};
use bulkhead_protocol_control::operator::ANSWER_TOPIC;

use super::{Client, Goal, Surroundings};
use crate::scenario::ledger::{Arrival, Ledger, Source};
use crate::scenario::stream::Farewell;

/// No message of a client has it.
const SUBSCRIBE_ID: PacketId = PacketId::MAX;

impl Client {
    pub(super) fn subscribe(&mut self, ledger: &mut Ledger) {
        let part = self.part.clone();
        if part.filters.is_empty() {
            self.is_subscribed = true;
            return;
        }
        // Each role has its own groups, and each of these gets every message.
        let group = format!("the group of {}", part.identity);
        let (name, prefix) = match part.source {
            Source::Group => (&*group, "$share/workers/"),
            Source::Replay => (
                &*part.client_id,
                self.dice.pick(&["$replay/0/", "$replay/@2020-01-01T00:00:00Z/"]),
            ),
            Source::Subscription | Source::Retained => (&*part.client_id, ""),
        };
        let granted =
            Vec::from_iter(part.filters.iter().filter(|(it, _)| self.may_subscribe(it)).cloned());
        self.reader =
            Some(ledger.reader(name, part.source, part.is_persistent, &self.rights, &granted));
        let filters = Vec::from_iter(
            part.filters.iter().map(|(filter, qos)| (format!("{prefix}{filter}"), *qos)),
        );
        let subscriptions = filters.iter().map(|(filter, qos)| Subscription {
            filter,
            qos: *qos,
            ..Default::default()
        });
        self.send(Packet::Subscribe(Subscribe {
            packet_id: SUBSCRIBE_ID,
            subscriptions: Vec::from_iter(subscriptions)[..].into(),
            properties: [Property::SubscriptionId(SubscriptionId(7))][..].into(),
        }));
        self.connection.as_mut().expect("it is connected").is_subscribing = true;
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.rights.may_read(&filter.replace(['+', '#'], "any"))
    }

    pub(super) fn read(&mut self, around: &mut Surroundings<'_>) {
        let connection = self.connection.as_mut().expect("it is connected");
        let fresh = connection.stream.receive(around.network);
        if fresh.is_empty() {
            return;
        }
        connection.heard_at = around.now;
        let mut bytes = std::mem::take(&mut connection.partial);
        bytes.extend(fresh);
        let (mut used, mut unanswered) = (0, 0);
        while let Some(connection) = &mut self.connection {
            let Some((packet, length)) =
                Packet::parse(&bytes[used..], self.part.version).expect("a valid packet")
            else {
                bytes.drain(..used);
                connection.partial = bytes;
                break;
            };
            used += length;
            unanswered += u16::from(
                matches!(packet, Packet::Publish(it) if it.delivery.packet_id().is_some()),
            );
            let is_within = self.part.version == Version::V3 || unanswered <= self.window;
            assert!(is_within, "{} is sent more than its receive maximum", self.part.client_id);
            self.take(packet, around);
        }
    }

    fn take(&mut self, packet: Packet<'_>, around: &mut Surroundings<'_>) {
        match packet {
            Packet::ConnAck(answer) => self.take_answer(answer, around),
            Packet::SubAck(answer) => self.take_grants(answer, around),
            Packet::Publish(publish) => self.take_message(publish, around.ledger),
            Packet::PubRel(ack) => {
                self.unreleased.remove(&ack.packet_id);
                self.send(Packet::PubComp(ack.packet_id.into()));
            }
            Packet::PubRec(_) if self.loses_pubrec() => self.hang_up(Farewell::Reset, around),
            Packet::PubAck(ack) | Packet::PubRec(ack) => self.take_acknowledgement(ack, around),
            Packet::PubComp(ack) => self.take_completion(ack),
            Packet::PingResp => {
                let pings = &mut self.connection.as_mut().expect("it is connected").pings;
                let follows_will = pings.pop_front().expect("it has sent a ping");
                assert!(!follows_will, "{} is served after its will", self.part.client_id);
            }
            Packet::Disconnect(notice) => {
                let blames = [
                    Reason::MalformedPacket,
                    Reason::ProtocolError,
                    Reason::ReceiveMaximumExceeded,
                ];
                assert!(
                    !blames.contains(&notice.reason),
                    "{} is blamed: {}",
                    self.part.client_id,
                    notice.reason
                );
                self.hang_up(Farewell::Orderly, around);
            }
            other => panic!("{} is sent {other:?}", self.part.client_id),
        }
    }

    /// Whether the connection breaks just as a PUBREC arrives. The client then repeats a message
    /// that the broker has taken, which few of the other faults make it do.
    fn loses_pubrec(&mut self) -> bool {
        let may_lose = self.goal == Goal::Work
            && self.part.is_persistent
            && self.lost_pubrecs < self.part.max_lost_pubrecs;
        let loses = may_lose && self.dice.one_in(3);
        self.lost_pubrecs += usize::from(loses);
        loses
    }

    fn take_grants(&mut self, answer: SubAck<'_>, around: &mut Surroundings<'_>) {
        let mut lacks_room = false;
        for ((filter, _), code) in self.part.filters.iter().zip(answer.codes.iter()) {
            let is_granted = matches!(code, SubscribeCode::Granted(_));
            assert!(
                !is_granted || self.may_subscribe(filter),
                "{} is granted {filter}",
                self.part.client_id
            );
            lacks_room |= !is_granted && self.may_subscribe(filter);
        }
        if lacks_room {
            return self.hang_up(Farewell::Orderly, around);
        }
        self.connection.as_mut().expect("it is connected").is_subscribing = false;
        self.is_subscribed = true;
        // A group of clean sessions keeps nothing for later.
        if self.part.is_persistent || self.part.source != Source::Group {
            around.ledger.confirm(self.reader.expect("it has subscribed"));
        }
    }

    fn take_message(&mut self, publish: Publish<'_>, ledger: &mut Ledger) {
        let Publish { topic, payload, delivery, retain, properties } = publish;
        let aliases = &mut self.connection.as_mut().expect("it is connected").aliases;
        let topic = match find!(properties, TopicAlias) {
            Some(alias) if topic.is_empty() => {
                aliases.get(&alias).expect("the alias was set").clone()
            }
            alias => {
                aliases.extend(alias.map(|alias| (alias, topic.into())));
                topic.into()
            }
        };
        if let Some(operator) = self.operator.as_mut().filter(|_| topic == ANSWER_TOPIC) {
            if self.asked_at.take().is_some() {
                return operator.hear_status(payload);
            }
            let request = operator.hear(payload, &mut self.dice);
            return request.into_iter().for_each(|request| self.request(&request));
        }
        let mut is_new = true;
        match delivery {
            Delivery::AtMostOnce => {}
            Delivery::AtLeastOnce { packet_id, .. } => self.send(Packet::PubAck(packet_id.into())),
            Delivery::ExactlyOnce { packet_id, .. } => {
                is_new = self.unreleased.insert(packet_id);
                self.send(Packet::PubRec(packet_id.into()));
            }
        }
        // An empty one clears a retained message.
        if is_new && !payload.is_empty() {
            let reader =
                self.reader.unwrap_or_else(|| panic!("{} has not subscribed", self.part.client_id));
            let (qos, connection) = (delivery.qos(), self.connections);
            ledger.deliver(reader, Arrival { topic: &topic, payload, qos, retain, connection });
        }
    }
}
