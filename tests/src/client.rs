//! A client for tests. It collects the messages that arrive, and any other packet must be expected.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, Delivery, Packet, PacketId, Publish, QoS, Reason, SubscribeCode};
use bulkhead_mqtt_client::Link;
use rustls::ClientConfig;

use crate::PATIENCE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
    pub delivery: Delivery,
    pub retain: bool,
}

/// An error means that the connection has ended, or that the broker has been silent for too long.
pub struct Client {
    pub session_present: bool,
    /// Whether messages are acknowledged as they arrive.
    pub acknowledges: bool,
    /// How long it waits for the next packet.
    pub patience: Duration,
    link: Link,
    messages: VecDeque<Message>,
    last_packet_id: u16,
}

impl Client {
    pub fn connect(
        address: SocketAddr,
        tls: Arc<ClientConfig>,
        connect: Connect<'_>,
    ) -> io::Result<Self> {
        Self::connect_within(PATIENCE, address, tls, connect)
    }

    /// Gives up on a broker that is silent for `patience`, now or later.
    pub fn connect_within(
        patience: Duration,
        address: SocketAddr,
        tls: Arc<ClientConfig>,
        connect: Connect<'_>,
    ) -> io::Result<Self> {
        let tls = Some((tls, "localhost".try_into().unwrap()));
        let mut link =
            Link::open(&[address], tls, connect.version, usize::MAX, Instant::now() + PATIENCE)?;
        // A client that is dropped leaves as a device that has failed.
        link.says_goodbye = false;
        let mut client = Self {
            session_present: false,
            acknowledges: true,
            patience,
            link,
            messages: VecDeque::new(),
            last_packet_id: 0,
        };
        client.send(Packet::Connect(connect))?;
        let (reason, session_present) = client.expect(|packet| match packet {
            Packet::ConnAck(answer) => Some((answer.reason, answer.session_present)),
            _ => None,
        })?;
        if reason != Reason::Success {
            return Err(io::Error::new(ErrorKind::PermissionDenied, reason.to_string()));
        }
        client.session_present = session_present;
        Ok(client)
    }

    /// For wrong bytes, the socket, and TLS.
    pub fn link(&mut self) -> &mut Link {
        self.link.set_deadline(Instant::now() + PATIENCE);
        &mut self.link
    }

    pub fn send(&mut self, packet: Packet<'_>) -> io::Result<()> {
        self.link().send(&packet)
    }

    /// A refusal is an error of the kind `PermissionDenied`.
    pub fn subscribe(&mut self, filter: &str, qos: QoS) -> io::Result<()> {
        let packet_id = self.packet_id();
        self.link().subscribe(packet_id, &[filter], qos)?;
        let code = self.expect(|packet| match packet {
            Packet::SubAck(answer) => answer.codes.iter().next(),
            _ => None,
        })?;
        matches!(code, SubscribeCode::Granted(_))
            .then_some(())
            .ok_or(ErrorKind::PermissionDenied.into())
    }

    /// Publishes at QoS 1, and waits for the acknowledgement.
    pub fn publish(&mut self, topic: &str, payload: &[u8]) -> io::Result<()> {
        let packet_id = self.start_publish(topic, payload, false);
        self.finish_publish(packet_id)
    }

    pub fn publish_retained(&mut self, topic: &str, payload: &[u8]) -> io::Result<()> {
        let packet_id = self.start_publish(topic, payload, true);
        self.finish_publish(packet_id)
    }

    /// Queues a message at QoS 1. It goes out with the next [`Self::flush`], or before the next read.
    pub fn start_publish(&mut self, topic: &str, payload: &[u8], retain: bool) -> PacketId {
        let packet_id = self.packet_id();
        let delivery = Delivery::AtLeastOnce { packet_id, duplicate: false };
        self.link.queue(&Packet::Publish(Publish {
            topic,
            payload,
            delivery,
            retain,
            ..Publish::default()
        }));
        packet_id
    }

    /// Waits for the next acknowledgement, which must be this one.
    pub fn finish_publish(&mut self, packet_id: PacketId) -> io::Result<()> {
        self.expect(|packet| (packet == Packet::PubAck(packet_id.into())).then_some(()))
    }

    /// Publishes at QoS 1 with many in flight, and waits for every acknowledgement.
    pub fn publish_all(
        &mut self,
        topic: &str,
        payloads: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> io::Result<()> {
        let mut in_flight = VecDeque::new();
        for payload in payloads {
            in_flight.push_back(self.start_publish(topic, payload.as_ref(), false));
            if in_flight.len() == 2000 {
                in_flight.drain(..1000).try_for_each(|id| self.finish_publish(id))?;
            }
        }
        in_flight.into_iter().try_for_each(|id| self.finish_publish(id))
    }

    /// The payloads of the next messages, as text.
    #[track_caller]
    pub fn texts(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| String::from_utf8(self.receive().unwrap().payload).unwrap()).collect()
    }

    pub fn ping(&mut self) -> io::Result<()> {
        self.send(Packet::PingReq)?;
        self.expect(|packet| (packet == Packet::PingResp).then_some(()))
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        while self.messages.is_empty() {
            self.step(|_| None::<()>)?;
        }
        Ok(self.messages.pop_front().unwrap())
    }

    /// Every message that arrives until none has for `quiet`. Panics if the connection has ended.
    #[track_caller]
    pub fn drain(&mut self, quiet: Duration) -> Vec<Message> {
        match self.read_until_quiet(quiet) {
            Ok(()) => self.messages.drain(..).collect(),
            Err(error) => panic!("the connection has ended, so silence shows nothing: {error}"),
        }
    }

    fn read_until_quiet(&mut self, quiet: Duration) -> io::Result<()> {
        loop {
            let patience = std::mem::replace(&mut self.patience, quiet);
            let Err(error) = self.expect(|_| None::<Infallible>);
            self.patience = patience;
            if error.kind() != ErrorKind::TimedOut {
                return Err(error);
            }
            // A broker that has forgotten the connection, or has stopped, is silent too.
            let received = self.messages.len();
            self.ping()?;
            if self.messages.len() == received {
                return Ok(());
            }
        }
    }

    /// Says goodbye, and waits until the broker has closed the connection.
    pub fn disconnect(mut self) {
        self.acknowledges = false;
        self.send(Packet::Disconnect(Default::default())).ok();
        while self.receive().is_ok() {}
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.link().flush()
    }

    fn packet_id(&mut self) -> PacketId {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        PacketId::new(self.last_packet_id).unwrap()
    }

    /// Waits for the next packet that is no message, which `pick` must take.
    pub fn expect<T>(&mut self, pick: impl Fn(Packet<'_>) -> Option<T>) -> io::Result<T> {
        loop {
            if let Some(picked) = self.step(&pick)? {
                return Ok(picked);
            }
        }
    }

    /// Deals with one packet. Any but a message or a DISCONNECT must be picked.
    fn step<T>(&mut self, pick: impl Fn(Packet<'_>) -> Option<T>) -> io::Result<Option<T>> {
        let mut unacknowledged = None;
        self.link.set_deadline(Instant::now() + self.patience);
        let picked = self.link.receive(|packet| {
            let Packet::Publish(Publish { topic, payload, delivery, retain, .. }) = packet else {
                return Some(match (pick(packet), packet) {
                    (Some(picked), _) => Ok(Some(picked)),
                    (None, Packet::Disconnect(notice)) => {
                        Err(io::Error::new(ErrorKind::ConnectionAborted, format!("{notice:?}")))
                    }
                    (None, _) => panic!("unexpected {packet:?}"),
                });
            };
            let message =
                Message { topic: topic.into(), payload: payload.into(), delivery, retain };
            self.messages.push_back(message);
            unacknowledged = delivery.packet_id();
            Some(Ok(None))
        });
        if let Some(packet_id) = unacknowledged.filter(|_| self.acknowledges) {
            self.link.queue(&Packet::PubAck(packet_id.into()));
        }
        if let Err(error) = &picked {
            assert!(error.kind() != ErrorKind::InvalidData, "{error}");
        }
        picked?
    }
}
