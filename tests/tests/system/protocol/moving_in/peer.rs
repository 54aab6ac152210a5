//! A client for any listener and any QoS, which keeps all that it receives.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_mqtt::{
    Connect, Delivery, Packet, PacketId, Properties, Property, Publish, QoS, Reason, Subscribe,
    Subscription, Version,
};
use bulkhead_mqtt_client::Link;
use bulkhead_tests::PATIENCE;
use rustls::ClientConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub topic: String,
    pub payload: String,
    pub delivery: Delivery,
    pub retain: bool,
    /// As `Debug` shows them.
    pub properties: Vec<String>,
}

pub struct Peer {
    pub session_present: bool,
    pub received: Vec<Received>,
    /// The packet id of each PUBREL.
    pub released: Vec<PacketId>,
    /// Whether it answers a PUBLISH, and whether it answers a PUBREL or a PUBREC.
    pub acknowledges: bool,
    pub completes: bool,
    link: Link,
    last_packet_id: u16,
}

/// Asks for a session that outlasts the test. A user's password is its name.
pub fn persistent<'a>(version: Version, client_id: &'a str, user: Option<&'a str>) -> Connect<'a> {
    let expiry: &[Property<'_>] = &[Property::SessionExpiry(3600)];
    let (password, properties) = (user.map(str::as_bytes), expiry.into());
    Connect { version, client_id, user_name: user, password, properties, ..Connect::default() }
}

impl Peer {
    /// Gives `None` if the broker refuses it in any way.
    pub fn connect(
        address: SocketAddr,
        tls: Option<Arc<ClientConfig>>,
        connect: Connect<'_>,
    ) -> Option<Self> {
        let tls = tls.map(|settings| (settings, "localhost".try_into().unwrap()));
        let deadline = Instant::now() + PATIENCE;
        let mut link = Link::open(&[address], tls, connect.version, usize::MAX, deadline).unwrap();
        link.says_goodbye = false;
        link.queue(&Packet::Connect(connect));
        let answer = link.receive(|packet| match packet {
            Packet::ConnAck(answer) => Some((answer.reason, answer.session_present)),
            other => panic!("unexpected {other:?}"),
        });
        assert!(!answer.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut));
        let (Reason::Success, session_present) = answer.ok()? else { return None };
        Some(Self {
            session_present,
            received: Vec::new(),
            released: Vec::new(),
            acknowledges: true,
            completes: true,
            link,
            last_packet_id: 0,
        })
    }

    pub fn subscribe(&mut self, filter: &str, qos: QoS) {
        self.subscribe_with(Subscription { filter, qos, ..Subscription::default() }, &[]);
    }

    pub fn subscribe_with(&mut self, subscription: Subscription<'_>, properties: &[Property<'_>]) {
        let (packet_id, all) = (self.next_packet_id(), [subscription]);
        let (subscriptions, properties) = (all[..].into(), properties.into());
        self.link.queue(&Packet::Subscribe(Subscribe { packet_id, subscriptions, properties }));
        self.wait_for(|packet| matches!(packet, Packet::SubAck(_))).unwrap();
    }

    pub fn publish(&mut self, topic: &str, payload: &str, qos: QoS, retain: bool) {
        let (payload, delivery) =
            (payload.as_bytes(), Delivery::new(qos, self.next_packet_id(), false));
        self.send(Publish { topic, payload, delivery, retain, properties: Properties::default() });
    }

    /// Returns when the broker has taken or denied it.
    pub fn send(&mut self, publish: Publish<'_>) {
        self.link.queue(&Packet::Publish(publish));
        let completes = self.completes;
        let is_last = |packet: Packet<'_>| match packet {
            Packet::PubRec(ack) => !completes || is_denial(ack.reason),
            other => matches!(other, Packet::PubAck(_) | Packet::PubComp(_)),
        };
        match publish.delivery {
            Delivery::AtMostOnce => self.ping(),
            _ => self.wait_for(is_last).unwrap(),
        }
    }

    pub fn ping(&mut self) {
        self.link.queue(&Packet::PingReq);
        self.wait_for(|packet| packet == Packet::PingResp).unwrap();
    }

    /// Waits until it has so many messages in all.
    pub fn receive(&mut self, count: usize) {
        while self.received.len() < count {
            self.wait_for(|_| true).unwrap();
        }
        self.ping();
    }

    pub fn payloads(&self) -> Vec<&str> {
        self.received.iter().map(|it| it.payload.as_str()).collect()
    }

    /// Says goodbye, and waits until the broker has closed the connection.
    pub fn leave(&mut self) {
        self.link.queue(&Packet::Disconnect(Default::default()));
        self.wait_for_end();
    }

    /// As [`Self::leave`], without a goodbye.
    pub fn fail(&mut self) {
        self.link.flush().unwrap();
        self.link.socket().shutdown(std::net::Shutdown::Write).unwrap();
        self.wait_for_end();
    }

    fn wait_for_end(&mut self) {
        (self.acknowledges, self.completes) = (false, false);
        assert_ne!(self.wait_for(|_| false).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    fn next_packet_id(&mut self) -> PacketId {
        self.last_packet_id += 1;
        PacketId::new(self.last_packet_id).unwrap()
    }

    fn wait_for(&mut self, is_it: impl Fn(Packet<'_>) -> bool) -> io::Result<()> {
        self.link.set_deadline(Instant::now() + PATIENCE);
        loop {
            let (is_done, answer) = self.link.receive(|packet| {
                let answer = match packet {
                    Packet::Publish(publish) => {
                        self.received.push(Received::from(publish));
                        acknowledgement(publish.delivery).filter(|_| self.acknowledges)
                    }
                    Packet::PubRel(ack) => {
                        self.released.push(ack.packet_id);
                        self.completes.then(|| Packet::PubComp(ack.packet_id.into()))
                    }
                    Packet::PubRec(ack) if self.completes && !is_denial(ack.reason) => {
                        Some(Packet::PubRel(ack.packet_id.into()))
                    }
                    _ => None,
                };
                Some((is_it(packet), answer))
            })?;
            answer.iter().for_each(|answer| self.link.queue(answer));
            if is_done {
                return Ok(());
            }
        }
    }
}

fn is_denial(reason: Reason) -> bool {
    reason as u8 >= 0x80
}

fn acknowledgement(delivery: Delivery) -> Option<Packet<'static>> {
    match delivery {
        Delivery::AtMostOnce => None,
        Delivery::AtLeastOnce { packet_id, .. } => Some(Packet::PubAck(packet_id.into())),
        Delivery::ExactlyOnce { packet_id, .. } => Some(Packet::PubRec(packet_id.into())),
    }
}

impl From<Publish<'_>> for Received {
    fn from(Publish { topic, payload, delivery, retain, properties }: Publish<'_>) -> Self {
        let properties = properties.iter().map(|property| format!("{property:?}")).collect();
        let (topic, payload) = (topic.into(), String::from_utf8_lossy(payload).into());
        Self { topic, payload, delivery, retain, properties }
    }
}
