//! A client, together with the layers that carry its bytes to a shard.

use std::collections::VecDeque;

use bulkhead_ipc::Channel;
use bulkhead_ipc::messages::stream::{
    Down, Endpoint, Handle, INITIAL_CREDIT_BYTES, MAX_DATA_BYTES, Up,
};
use bulkhead_mqtt::{Delivery, Packet, PacketId, Publish};

const WINDOW_BYTES: u32 = 48 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub topic: String,
    pub payload: Vec<u8>,
    pub delivery: Delivery,
    pub retain: bool,
}

pub struct Client {
    pub handle: Handle,
    /// Until the shard has been told of the connection.
    identity: Option<String>,
    pub unsent: VecDeque<u8>,
    pub is_paused: bool,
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
    unread: Vec<u8>,
    partial: Vec<u8>,
    credit: u32,
    credit_due: u32,
    last_packet_id: u16,
}

impl Client {
    pub fn new(handle: Handle, identity: &str) -> Self {
        Self {
            handle,
            identity: Some(identity.into()),
            unsent: VecDeque::new(),
            is_paused: false,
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
        self.unsent.extend(packet.to_vec());
    }

    pub fn next_packet_id(&mut self) -> PacketId {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        PacketId::new(self.last_packet_id).unwrap()
    }

    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8, retain: bool) {
        let delivery = match qos {
            0 => Delivery::AtMostOnce,
            _ => Delivery::AtLeastOnce { packet_id: self.next_packet_id(), duplicate: false },
        };
        self.send(Packet::Publish(Publish { topic, payload: payload.as_ref(), delivery, retain }));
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
        let id = |bytes: Vec<u8>| match Packet::parse(&bytes) {
            Ok(Some((Packet::PubAck(packet_id), _))) => packet_id.get(),
            other => panic!("{other:?} is no PUBACK"),
        };
        self.replies.drain(..).map(id).collect()
    }

    pub fn hear(&mut self, message: Down, tail: &[u8]) {
        assert!(!self.is_closed, "{message:?} after Close");
        match message {
            Down::Data { cost, .. } => {
                assert!(cost as usize == tail.len() && tail.len() <= MAX_DATA_BYTES);
                self.credit = self.credit.checked_sub(cost).expect("data stays within credit");
                self.unread.extend(tail);
            }
            Down::Pause { .. } => self.is_paused = true,
            Down::Resume { .. } => self.is_paused = false,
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
            (Up::Open { connection, listener: 0, peer: Endpoint::default() }, identity.into_bytes())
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
        self.appetite_bytes -= length;
        self.credit_due += length as u32;
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(&self.unread[..length]);
        self.unread.drain(..length);
        let mut used = 0;
        while let Some((packet, length)) = Packet::parse(&bytes[used..]).expect("a valid packet") {
            if let Packet::Publish(Publish { topic, payload, delivery, retain }) = packet {
                self.messages.push(Received {
                    topic: topic.into(),
                    payload: payload.into(),
                    delivery,
                    retain,
                });
                if let Some(packet_id) = delivery.packet_id().filter(|_| self.acknowledges) {
                    self.send(Packet::PubAck(packet_id));
                }
            } else {
                self.replies.push_back(bytes[used..used + length].to_vec());
            }
            used += length;
        }
        bytes.drain(..used);
        self.partial = bytes;
        true
    }
}
