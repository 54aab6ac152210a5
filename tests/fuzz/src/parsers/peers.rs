//! A bridge between a peer that says anything, and a shard that plays fair.
//!
//! Whatever the peer says, both sides get only whole packets of MQTT, and the shard gets no message
//! outside `in`.

use std::time::Duration;

use bulkhead_bridge::Bridge;
use bulkhead_harness::{Host, connect};
use bulkhead_ipc::{Channel, Context, Event, Inbox, Instant, Wiring};
use bulkhead_link_secrets::{FakeSigner, Login};
use bulkhead_mqtt::{
    Ack, ConnAck, Delivery, Packet, PacketId, Properties, Property, Publish, QoS, Reason, Version,
};
use bulkhead_outbound::Cause;
use bulkhead_outbound::fake::FakeConnector;
use bulkhead_protocol_mqtt::bridge::{FromShard, ToShard};
use bulkhead_protocol_net::stream::INITIAL_CREDIT_BYTES;
use bulkhead_settings::{BridgeTopic, Endpoint, Link, LinkPart, LinkProtocol, MqttVersion};

use crate::script::{Script, Step, Verb};

/// The places of `Send`: bytes from the peer, or the payload of a message from the shard.
const PEER: usize = 0;
const SHARD: usize = 1;
/// The bits of a variant.
const OLD_VERSION: u8 = 1;
const PLAIN: u8 = 2;
const FULL_STORE: u8 = 4;
const STATUS: &str = "status";
/// On one connection. It is below the most that a bridge lets a shard have in flight.
const MAX_OUTGOING: u16 = 1000;

pub fn seeds() -> Vec<Script> {
    let peer = |bytes: &[u8]| Step::new(Verb::Send, PEER, 0, bytes);
    let shard = |qos| Step::new(Verb::Send, SHARD, qos, b"payload");
    let again = [Step::new(Verb::RestartPeer, 0, 0, &[]), Step::wait(Duration::from_secs(40))];
    let long = Step { padding: 40_010, ..peer(b"\x32\xd4\xb8\x02\0\x06r/in/a\0\x09") };
    let modern = [
        peer(b"\x20\x08\0\0\x05\x21\0\x05\x24\x01"),
        peer(b"\x90\x04\xff\xff\0\x02\x90\x04\xff\xff\0\x87\x40\x02\xff\xff"),
        shard(1),
        shard(2),
        peer(b"\x40\x03\0\x01\x97\x40\x03\0\x02\x87"),
        peer(b"\x34\x0e\0\x06r/in/a\0\x01\x02\x0b\x01x\x62\x02\0\x01\x30\x05\0\x01x\0y"),
        long.clone(),
    ];
    let old = [
        peer(b"\x20\x02\x01\0\x90\x04\xff\xff\x02\x80\x40\x02\xff\xff"),
        shard(2),
        peer(b"\x50\x02\0\x01\x70\x02\0\x01\x32\x11\0\x06r/in/a\0\x01payload\xd0\0"),
        long,
    ];
    let script =
        |variant, steps: &[Step]| Script { variant, steps: [steps, &again, steps].concat() };
    let variants =
        [(0, &modern[..]), (FULL_STORE, &modern), (OLD_VERSION, &old), (OLD_VERSION | PLAIN, &old)];
    variants.map(|(variant, steps)| script(variant, steps)).into()
}

pub fn run(script: &Script) {
    let mut stage = Stage::new(script.variant);
    stage.settle();
    for step in &script.steps {
        match step.verb {
            Verb::Send if usize::from(step.place) % 2 == PEER => stage.peer.send(&step.content()),
            Verb::Send => stage.shard.publish(step.kind % 3, &step.content()),
            Verb::Wait => stage.now += Duration::from_micros(step.number(0, 4)),
            Verb::RestartPeer => stage.peer.end(Cause::Closed),
            Verb::Deafen => stage.is_deaf ^= true,
            Verb::Input
            | Verb::Repeat
            | Verb::CorruptRing
            | Verb::Lie
            | Verb::Poke
            | Verb::HarmDisk
            | Verb::Restart
            | Verb::Squeeze => {}
        }
        stage.settle();
    }
}

fn settings(variant: u8) -> Option<LinkPart> {
    let topic =
        |pattern| BridgeTopic { remote_prefix: "r/".into(), ..BridgeTopic::new(pattern, 2) };
    let bridge = bulkhead_settings::Bridge {
        outgoing: vec![topic("#")],
        incoming: vec![topic("in/+"), topic("+/a")],
        version: if variant & OLD_VERSION == 0 { MqttVersion::Auto } else { MqttVersion::V311 },
        try_private: variant & PLAIN == 0,
        local_status_topic: Some(STATUS.into()),
        remote_status_topic: Some(STATUS.into()),
        ..bulkhead_settings::Bridge::new("up", "edge")
    };
    let endpoint = Endpoint::new(bulkhead_settings::Host::Name("hub".into()), 1883, "");
    let link = Link::new("up", endpoint, LinkProtocol::Bridge(bridge));
    Some(LinkPart { link, max_packet_bytes: 1 << 20 })
}

struct Stage {
    bridge: Host<Bridge>,
    signer: FakeSigner,
    peer: FakeConnector,
    /// What the peer has been sent of its next packet, and the version of its connection.
    heard: (Vec<u8>, Version),
    is_deaf: bool,
    shard: Shard,
    now: Instant,
}

impl Stage {
    fn new(variant: u8) -> Self {
        let mut wiring = Wiring::new(0, 1);
        let shard = Shard {
            channel: Channel::new(connect(&mut wiring, "bridges", 32)),
            inbox: Inbox::default(),
            is_full: variant & FULL_STORE != 0,
            state: Vec::new(),
            connection: None,
        };
        let peer = FakeConnector::attach(&mut wiring);
        let signer = FakeSigner::new(&mut wiring, Login::default());
        let bridge = Host::start(wiring, settings(variant), Context::seeded(0), 1 << 20);
        Self {
            bridge,
            signer,
            peer,
            heard: Default::default(),
            is_deaf: false,
            shard,
            now: Instant::ZERO,
        }
    }

    fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.step()), "the bridge spins");
    }

    fn step(&mut self) -> bool {
        let mut is_busy = self.bridge.step(self.now) | self.signer.poll() | self.shard.step();
        is_busy |= self.peer.poll();
        if self.peer.request().is_some() {
            self.peer.accept();
            (self.heard, is_busy) = (Default::default(), true);
        }
        let bytes = if self.is_deaf { Vec::new() } else { self.peer.take() };
        let (heard, version) = &mut self.heard;
        heard.extend(&bytes);
        while let Some((packet, length)) = Packet::parse(heard, *version).expect("it speaks MQTT") {
            if let Packet::Connect(connect) = packet {
                *version = connect.version;
            }
            heard.drain(..length);
        }
        is_busy || !bytes.is_empty()
    }
}

struct Shard {
    channel: Channel<FromShard, ToShard>,
    inbox: Inbox,
    is_full: bool,
    state: Vec<u8>,
    connection: Option<Connection>,
}

#[derive(Default)]
struct Connection {
    unread: Vec<u8>,
    unsent: Vec<u8>,
    credit_bytes: usize,
    has_started: bool,
    last_id: u16,
}

impl Shard {
    fn publish(&mut self, qos: u8, payload: &[u8]) {
        let may_send = |it: &&mut Connection| it.has_started && it.last_id < MAX_OUTGOING;
        let Some(connection) = self.connection.as_mut().filter(may_send) else { return };
        connection.last_id += 1;
        let id = PacketId::new(connection.last_id).expect("it counts from one");
        let delivery = Delivery::new(QoS::try_from(qos).expect("it is below 3"), id, false);
        let properties = [Property::User(("k", "v"))];
        let properties = Properties::from(&properties[..]);
        let message = Publish { topic: "in/a", payload, delivery, retain: true, properties };
        connection.unsent.extend(Packet::Publish(message).to_vec(Version::V5));
    }

    fn step(&mut self) -> bool {
        let mut is_busy = false;
        while self.channel.has_room(1, self.channel.max_tail_bytes())
            && let Some(Event::Message(message, tail)) = self.channel.receive(&mut self.inbox)
        {
            is_busy = true;
            if message == ToShard::Open {
                let credit_bytes = INITIAL_CREDIT_BYTES as usize;
                let before =
                    self.connection.replace(Connection { credit_bytes, ..Connection::default() });
                assert!(before.is_none(), "the bridge has opened two connections");
            }
            let connection = self.connection.as_mut().expect("it has opened a connection");
            let mut answer = None;
            match message {
                ToShard::Open | ToShard::SetAside { .. } | ToShard::Resume => {}
                ToShard::Data => connection.hear(tail, self.is_full),
                ToShard::Credit { bytes } => connection.credit_bytes += bytes as usize,
                ToShard::Start => connection.has_started = true,
                ToShard::Close => (self.connection, answer) = (None, Some(FromShard::Closed)),
                ToShard::ReadState => answer = Some(FromShard::State),
                ToShard::KeepState { .. } => {
                    (self.state, answer) = (tail.into(), Some(FromShard::StateKept))
                }
            }
            if let Some(answer) = answer {
                let tail = if answer == FromShard::State { &self.state[..] } else { &[] };
                self.channel.send(answer, tail).expect("there is room");
            }
        }
        let Some(connection) = &mut self.connection else { return is_busy };
        let length =
            connection.unsent.len().min(connection.credit_bytes).min(self.channel.max_tail_bytes());
        if length > 0 && self.channel.send(FromShard::Data, &connection.unsent[..length]).is_ok() {
            connection.unsent.drain(..length);
            connection.credit_bytes -= length;
            is_busy = true;
        }
        is_busy
    }
}

impl Connection {
    fn hear(&mut self, bytes: &[u8], is_full: bool) {
        self.unread.extend(bytes);
        let reason = if is_full { Reason::QuotaExceeded } else { Reason::Success };
        while let Some((packet, length)) =
            Packet::parse(&self.unread, Version::V5).expect("it speaks MQTT")
        {
            let answer = if let Packet::Publish(Publish { topic, delivery, properties, .. }) =
                packet
            {
                let is_within = |filter| bulkhead_topic::matches(filter, topic);
                assert!(
                    ["in/+", "+/a", STATUS].into_iter().any(is_within),
                    "{topic:?} has come in"
                );
                let is_for_a_client =
                    |it| matches!(it, Property::TopicAlias(_) | Property::SubscriptionId(_));
                assert!(!properties.iter().any(is_for_a_client), "{properties:?} have come in");
                let kind = if delivery.qos() == QoS::ExactlyOnce {
                    Packet::PubRec
                } else {
                    Packet::PubAck
                };
                delivery.packet_id().map(|packet_id| kind(Ack { packet_id, reason }))
            } else if let Packet::PubRec(ack) = packet {
                Some(Packet::PubRel(ack))
            } else if let Packet::PubRel(ack) = packet {
                Some(Packet::PubComp(ack))
            } else {
                matches!(packet, Packet::Connect(_)).then(|| Packet::ConnAck(ConnAck::default()))
            };
            self.unsent.extend(answer.map_or(Vec::new(), |it| it.to_vec(Version::V5)));
            self.unread.drain(..length);
        }
    }
}
