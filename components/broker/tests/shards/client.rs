//! A client, together with the layers that carry its bytes to a shard.

use std::collections::{BTreeSet, VecDeque};

use bulkhead_ipc::Channel;
use bulkhead_mqtt::{
    Delivery, Packet, PacketId, Properties, Property, Publish, QoS, Reason, Version,
};
use bulkhead_protocol_net::stream::{
    Down, Endpoint, Handle, INITIAL_CREDIT_BYTES, MAX_DATA_BYTES, Up,
};

const WINDOW_BYTES: u32 = 48 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub topic: String,
    pub payload: Vec<u8>,
    pub delivery: Delivery,
    pub retain: bool,
    properties: Vec<u8>,
}

impl Received {
    pub fn properties(&self) -> Vec<Property<'_>> {
        Properties::of_message(&self.properties).unwrap().iter().collect()
    }
}

pub struct Client {
    pub handle: Handle,
    /// Until the shard has been told of the connection.
    identity: Option<String>,
    /// The seconds of its handshake and its credential, which follow.
    pub certified: Option<(u16, Vec<u8>)>,
    pub listener: u8,
    pub peer: Endpoint,
    /// That of its CONNECT.
    pub version: Version,
    /// What it is sent is left in `unread`.
    pub is_raw: bool,
    /// The QoS 2 messages that it has taken and not been released from. A repeat is no message.
    pub unreleased: BTreeSet<PacketId>,
    pub unsent: VecDeque<u8>,
    pub is_paused: bool,
    /// How often TCP was asked to probe it.
    pub probes: u32,
    /// The stream ends once all has been sent.
    pub hangs_up: bool,
    /// By the shard.
    pub is_closed: bool,
    /// How much more it reads.
    pub appetite_bytes: usize,
    pub acknowledges: bool,
    pub messages: Vec<Received>,
    /// Every other packet, as it came.
    pub replies: VecDeque<Vec<u8>>,
    pub unread: Vec<u8>,
    partial: Vec<u8>,
    pub credit: u32,
    credit_due: u32,
    last_packet_id: u16,
}

impl Client {
    pub fn new(handle: Handle, identity: &str) -> Self {
        Self {
            handle,
            identity: Some(identity.into()),
            certified: None,
            listener: 0,
            peer: Endpoint::default(),
            version: Version::V3,
            is_raw: false,
            unreleased: BTreeSet::new(),
            unsent: VecDeque::new(),
            is_paused: false,
            probes: 0,
            hangs_up: false,
            is_closed: false,
            appetite_bytes: usize::MAX,
            acknowledges: true,
            messages: Vec::new(),
            replies: VecDeque::new(),
            unread: Vec::new(),
            partial: Vec::new(),
            credit: INITIAL_CREDIT_BYTES,
            credit_due: WINDOW_BYTES,
            last_packet_id: 0,
        }
    }

    pub fn send(&mut self, packet: Packet<'_>) {
        if let Packet::Connect(connect) = packet {
            self.version = connect.version;
        }
        self.unsent.extend(packet.to_vec(self.version));
    }

    pub fn next_packet_id(&mut self) -> PacketId {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        PacketId::new(self.last_packet_id).unwrap()
    }

    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8, retain: bool) {
        self.publish_with(topic, payload, (qos, retain), &[]);
    }

    pub fn publish_with(
        &mut self,
        topic: &str,
        payload: impl AsRef<[u8]>,
        (qos, retain): (u8, bool),
        properties: &[Property<'_>],
    ) {
        let packet_id = if qos == 0 { PacketId::MIN } else { self.next_packet_id() };
        let delivery = Delivery::new(QoS::try_from(qos).unwrap(), packet_id, false);
        let (payload, properties) = (payload.as_ref(), properties.into());
        self.send(Packet::Publish(Publish { topic, payload, delivery, retain, properties }));
    }

    /// Takes the replies, each as its first byte and its reason code, which must be its only one.
    pub fn reasons(&mut self) -> Vec<(u8, Reason)> {
        let reason = |bytes: Vec<u8>| match Packet::parse(&bytes, self.version).unwrap().unwrap().0
        {
            Packet::PubAck(ack)
            | Packet::PubRec(ack)
            | Packet::PubRel(ack)
            | Packet::PubComp(ack) => (bytes[0], ack.reason),
            Packet::ConnAck(answer) => (bytes[0], answer.reason),
            Packet::Disconnect(notice) => (bytes[0], notice.reason),
            Packet::UnsubAck(answer) => (bytes[0], answer.reasons.iter().next().unwrap()),
            other => panic!("{other:?} has no reason code"),
        };
        self.replies.drain(..).map(reason).collect()
    }

    /// Takes the payloads that have arrived, as text.
    pub fn texts(&mut self) -> Vec<String> {
        self.messages.drain(..).map(|message| String::from_utf8(message.payload).unwrap()).collect()
    }

    /// Takes the payloads that have arrived, which start with numbers.
    pub fn numbers(&mut self) -> Vec<usize> {
        self.texts().iter().map(|text| text.trim_end().parse().unwrap()).collect()
    }

    /// Takes the replies, all of which must be PUBACKs.
    pub fn acknowledged(&mut self) -> Vec<u16> {
        let id = |bytes: Vec<u8>| match Packet::parse(&bytes, self.version) {
            Ok(Some((Packet::PubAck(ack), _))) if ack.reason == Reason::Success => {
                ack.packet_id.get()
            }
            other => panic!("{other:?} is no PUBACK"),
        };
        self.replies.drain(..).map(id).collect()
    }

    pub fn hear(&mut self, message: Down, tail: &[u8]) {
        assert!(!self.is_closed, "{message:?} after Close");
        match message {
            Down::Data { cost, .. } => {
                assert!(tail.is_empty() || cost as usize == tail.len());
                assert!(tail.len() <= MAX_DATA_BYTES);
                self.credit = self.credit.checked_sub(cost).expect("data stays within credit");
                self.unread.extend(tail);
            }
            Down::Pause { .. } => self.is_paused = true,
            Down::Resume { .. } => self.is_paused = false,
            Down::Probe { .. } => self.probes += 1,
            Down::Close { .. } => self.is_closed = true,
            _ => panic!("a broker never sends {message:?}"),
        }
    }

    /// Reads and writes a little, and says whether anything happened.
    pub fn step(&mut self, ring: &mut Channel<Up, Down>) -> bool {
        let has_read = self.read();
        let connection = self.handle;
        if self.is_closed || !ring.has_room(3, MAX_DATA_BYTES) {
            return has_read;
        }
        let (message, tail) = if let Some(identity) = self.identity.take() {
            (
                Up::Open { connection, listener: self.listener, peer: self.peer },
                identity.into_bytes(),
            )
        } else if let Some((handshake_s, credential)) = self.certified.take() {
            (Up::Certified { connection, handshake_s }, credential)
        } else if self.credit_due > 0 {
            self.credit += self.credit_due;
            (Up::Credit { connection, bytes: std::mem::take(&mut self.credit_due) }, Vec::new())
        } else if !self.unsent.is_empty() && !self.is_paused {
            let length = self.unsent.len().min(MAX_DATA_BYTES);
            let tail = self.unsent.make_contiguous()[..length].to_vec();
            self.unsent.drain(..length);
            (Up::Data { connection }, tail)
        } else {
            return has_read;
        };
        ring.send(message, &tail).unwrap();
        if self.unsent.is_empty() && std::mem::take(&mut self.hangs_up) {
            ring.send(Up::Closed { connection }, &[]).unwrap();
        }
        true
    }

    pub fn hang_up(&mut self) {
        self.hangs_up = true;
        self.credit_due += 1;
    }

    fn read(&mut self) -> bool {
        let length = self.unread.len().min(self.appetite_bytes);
        if length == 0 {
            return false;
        }
        if self.is_raw {
            return false;
        }
        self.appetite_bytes -= length;
        self.credit_due += length as u32;
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(&self.unread[..length]);
        self.unread.drain(..length);
        let mut used = 0;
        while let Some((packet, length)) =
            Packet::parse(&bytes[used..], self.version).expect("a valid packet")
        {
            match packet {
                Packet::Publish(publish) => self.take(&publish),
                Packet::PubRel(ack) if self.acknowledges => {
                    self.unreleased.remove(&ack.packet_id);
                    self.send(Packet::PubComp(ack.packet_id.into()));
                }
                _ => self.replies.push_back(bytes[used..used + length].to_vec()),
            }
            used += length;
        }
        bytes.drain(..used);
        self.partial = bytes;
        true
    }

    fn take(&mut self, &Publish { topic, payload, delivery, retain, properties }: &Publish<'_>) {
        let (answer, is_new) = match delivery {
            Delivery::AtMostOnce => (None, true),
            Delivery::AtLeastOnce { packet_id, .. } => {
                (Some(Packet::PubAck(packet_id.into())), true)
            }
            Delivery::ExactlyOnce { packet_id, .. } => {
                (Some(Packet::PubRec(packet_id.into())), self.unreleased.insert(packet_id))
            }
        };
        if is_new {
            let (topic, payload, properties) =
                (topic.into(), payload.into(), properties.encoded[0].into());
            self.messages.push(Received { topic, payload, delivery, retain, properties });
        }
        if let Some(answer) = answer.filter(|_| self.acknowledges) {
            self.send(answer);
        }
    }
}
