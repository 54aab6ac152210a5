//! A client of MQTT 5 that acknowledges everything, and what tests say about packets.

use bulkhead_mqtt::{Ack, Delivery, Packet, PacketId, Publish, QoS, Reason, Version};

#[derive(Default)]
pub struct Client {
    pub unsent: Vec<u8>,
    pub unread: Vec<u8>,
    pub messages: Vec<Publish<'static>>,
    /// Every other packet, apart from those that only go on with a delivery.
    pub replies: Vec<Packet<'static>>,
    last_id: u16,
}

impl Client {
    pub fn send(&mut self, packet: Packet<'_>) {
        self.unsent.extend(packet.to_vec(Version::V5));
    }

    /// Gives the message a packet id of its own.
    pub fn publish(&mut self, message: Publish<'_>) {
        self.last_id += 1;
        let delivery = Delivery::new(message.delivery.qos(), id(self.last_id), false);
        self.send(Packet::Publish(Publish { delivery, ..message }));
    }

    pub fn read(&mut self) {
        for packet in take_packets(&mut self.unread, Version::V5) {
            if let Packet::Publish(message) = packet {
                self.messages.push(message);
                first_ack(&message, Reason::Success).into_iter().for_each(|it| self.send(it));
            } else if let Packet::PubRel(ack) = packet {
                self.send(Packet::PubComp(ack.packet_id.into()));
            } else {
                if let Packet::PubRec(Ack { packet_id, reason: Reason::Success }) = packet {
                    self.send(Packet::PubRel(packet_id.into()));
                }
                self.replies.push(packet);
            }
        }
    }
}

/// Takes the whole packets from the start of `bytes`.
pub fn take_packets(bytes: &mut Vec<u8>, version: Version) -> Vec<Packet<'static>> {
    let (mut packets, mut used) = (Vec::new(), 0);
    while let Some((_, length)) = Packet::parse(&bytes[used..], version).unwrap() {
        let kept = bytes[used..used + length].to_vec().leak();
        packets.push(Packet::parse(kept, version).unwrap().unwrap().0);
        used += length;
    }
    bytes.drain(..used);
    packets
}

pub fn id(number: u16) -> PacketId {
    PacketId::new(number).unwrap()
}

/// With the packet id 1.
pub fn message<'a>(topic: &'a str, payload: &'a str, qos: u8) -> Publish<'a> {
    let delivery = Delivery::new(QoS::try_from(qos).unwrap(), id(1), false);
    Publish { topic, payload: payload.as_bytes(), delivery, ..Publish::default() }
}

pub fn numbered(message: Publish<'_>, number: u16, is_duplicate: bool) -> Packet<'_> {
    let delivery = Delivery::new(message.delivery.qos(), id(number), is_duplicate);
    Packet::Publish(Publish { delivery, ..message })
}

pub fn retained(message: Publish<'_>) -> Publish<'_> {
    Publish { retain: true, ..message }
}

pub fn first_ack(message: &Publish<'_>, reason: Reason) -> Option<Packet<'static>> {
    let ack = Ack { packet_id: message.delivery.packet_id()?, reason };
    let is_first_of_two = message.delivery.qos() == QoS::ExactlyOnce;
    Some(if is_first_of_two { Packet::PubRec(ack) } else { Packet::PubAck(ack) })
}

pub fn payloads<'a>(messages: &[Publish<'a>]) -> Vec<&'a str> {
    messages.iter().map(|message| str::from_utf8(message.payload).unwrap()).collect()
}
