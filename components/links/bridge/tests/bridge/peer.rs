//! An appliance whose bridge has a peer that the test plays, packet by packet.

use std::time::Duration;

use bulkhead_mqtt::{
    ConnAck, Connect, Packet, Property, Publish, QoS, Reason, SubAck, SubscribeCode, Version,
};
use bulkhead_outbound::Cause;

use crate::client::{first_ack, take_packets};
use crate::node::{Node, Settings};

pub struct Script {
    pub node: Node,
    /// Of the last CONNECT.
    pub version: Version,
    unread: Vec<u8>,
    /// What the bridge has sent, and the test has yet to look at.
    packets: Vec<Packet<'static>>,
}

impl Script {
    pub fn new(settings: Settings) -> Self {
        let node = Node::new(settings);
        Self { node, version: Version::V5, unread: Vec::new(), packets: Vec::new() }
    }

    /// With the bridge connected, and subscribed.
    pub fn up(settings: Settings) -> Self {
        let mut script = Self::new(settings);
        script.connect(false, &[]);
        script
    }

    pub fn run(&mut self) {
        let is_busy = |script: &mut Self| {
            let bytes = script.node.connector.take();
            script.unread.extend(&bytes);
            script.node.step() | script.node.connector.poll() | !bytes.is_empty()
        };
        assert!((0..1_000_000).any(|_| !is_busy(self)), "something spins");
    }

    pub fn pass(&mut self, time: Duration) {
        self.node.now += time;
        self.run();
    }

    /// Lets time pass until the bridge dials, and gives the index of the address.
    pub fn await_dial(&mut self) -> u8 {
        for _ in 0..500 {
            self.run();
            if let Some(request) = self.node.connector.request() {
                return request.destination;
            }
            self.node.now += Duration::from_millis(100);
        }
        panic!("the bridge does not dial: {}", self.node.last_error());
    }

    pub fn await_connect(&mut self) -> Connect<'static> {
        self.await_dial();
        (self.unread, self.packets) = Default::default();
        self.node.connector.accept();
        let [Packet::Connect(connect)] = self.take()[..] else { panic!("no CONNECT") };
        self.version = connect.version;
        connect
    }

    pub fn accept(&mut self, session_present: bool, properties: &[Property<'_>]) {
        let properties = properties.into();
        self.send(Packet::ConnAck(ConnAck { session_present, properties, ..ConnAck::default() }));
    }

    /// Accepts the next connection and each subscription, and gives their filters.
    pub fn connect(&mut self, is_present: bool, properties: &[Property<'_>]) -> Vec<&'static str> {
        self.await_connect();
        self.accept(is_present, properties);
        let mut filters = Vec::new();
        loop {
            self.read();
            let found = self.packets.iter().position(|it| matches!(it, Packet::Subscribe(_)));
            let Some(Packet::Subscribe(asked)) = found.map(|at| self.packets.remove(at)) else {
                return filters;
            };
            filters.extend(asked.subscriptions.iter().map(|it| it.filter));
            let granted = SubscribeCode::Granted(QoS::ExactlyOnce);
            let codes = vec![granted; asked.subscriptions.iter().count()];
            self.send(Packet::SubAck(SubAck {
                packet_id: asked.packet_id,
                codes: codes[..].into(),
            }));
        }
    }

    pub fn send(&mut self, packet: Packet<'_>) {
        self.node.connector.send(&packet.to_vec(self.version));
        self.run();
    }

    pub fn close(&mut self) {
        self.node.connector.end(Cause::Closed);
        self.run();
    }

    fn read(&mut self) {
        self.run();
        self.packets.extend(take_packets(&mut self.unread, self.version));
    }

    pub fn take(&mut self) -> Vec<Packet<'static>> {
        self.read();
        std::mem::take(&mut self.packets)
    }

    /// Answers pings and releases, and gives the messages unanswered.
    pub fn messages(&mut self) -> Vec<Publish<'static>> {
        let mut messages = Vec::new();
        loop {
            let packets = self.take();
            if packets.is_empty() {
                return messages;
            }
            for packet in packets {
                if let Packet::Publish(message) = packet {
                    messages.push(message);
                } else if let Packet::PubRel(ack) = packet {
                    self.send(Packet::PubComp(ack.packet_id.into()));
                } else if packet == Packet::PingReq {
                    self.send(Packet::PingResp);
                }
            }
        }
    }

    /// Answers each message as `judge` says, or closes the connection on it, until no more come.
    /// Gives those that it has taken.
    pub fn serve(
        &mut self,
        judge: impl Fn(&Publish<'_>) -> Option<Reason>,
    ) -> Vec<Publish<'static>> {
        let mut taken = Vec::new();
        loop {
            let messages = self.messages();
            if messages.is_empty() {
                return taken;
            }
            for message in messages {
                let Some(reason) = judge(&message) else {
                    self.close();
                    return taken;
                };
                taken.extend((!reason.is_failure()).then_some(message));
                first_ack(&message, reason).into_iter().for_each(|ack| self.send(ack));
            }
        }
    }

    pub fn take_all(&mut self) -> Vec<Publish<'static>> {
        self.serve(|_| Some(Reason::Success))
    }
}
