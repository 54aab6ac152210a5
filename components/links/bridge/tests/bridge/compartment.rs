//! What the shard lets a bridge do, even one that has been taken over, and how it shows it.

use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Pattern};
use bulkhead_ipc::{Channel, Event, Inbox};
use bulkhead_mqtt::{Connect, Packet, Property, Reason, Subscribe, Subscription, Version};
use bulkhead_protocol_mqtt::bridge::{FromShard, ToShard};
use bulkhead_protocol_mqtt::store::BRIDGE_CLIENT_ID;
use bulkhead_settings::LinkProtocol;

use crate::client::{id, message, payloads, take_packets};
use crate::node::{Node, Settings, topics};
use crate::peer::Script;

const FOR_EVER: &[Property<'static>] = &[Property::SessionExpiry(u32::MAX)];

/// Plays `bridge.1`.
struct Intruder {
    node: Node,
    channel: Channel<ToShard, FromShard>,
    is_closed: bool,
}

impl Intruder {
    /// Its own link is `second`, for `own/#` in both directions.
    fn new() -> Self {
        let mut settings = Settings::new();
        let mut bridge = bulkhead_settings::Bridge::new("second", "edge");
        (bridge.incoming, bridge.outgoing) = (topics(&["own/#"]), topics(&["own/#"]));
        let (name, protocol) = ("second".into(), LinkProtocol::Bridge(bridge));
        let first = settings.links.all[0].clone();
        settings.links.all.push(bulkhead_settings::Link { name, number: 1, protocol, ..first });
        Self::with(settings)
    }

    fn with(settings: Settings) -> Self {
        let mut node = Node::new(settings);
        Self { channel: Channel::new(node.spare_link.take().unwrap()), node, is_closed: true }
    }

    fn open(&mut self, connect: Connect<'_>) -> Vec<Packet<'static>> {
        self.is_closed = false;
        self.channel.send(ToShard::Open, &[]).unwrap();
        self.send(Packet::Connect(connect))
    }

    fn send(&mut self, packet: Packet<'_>) -> Vec<Packet<'static>> {
        self.ask(ToShard::Data, &packet.to_vec(Version::V5))
    }

    fn ask(&mut self, message: ToShard, tail: &[u8]) -> Vec<Packet<'static>> {
        self.channel.send(message, tail).unwrap();
        self.node.run();
        let (mut inbox, mut bytes) = (Inbox::default(), Vec::new());
        while let Some(Event::Message(message, tail)) = self.channel.receive(&mut inbox) {
            self.is_closed |= message == FromShard::Closed;
            bytes.extend(&*tail);
        }
        take_packets(&mut bytes, Version::V5)
    }
}

fn proper() -> Connect<'static> {
    let (client_id, properties) = (BRIDGE_CLIENT_ID, FOR_EVER.into());
    Connect { version: Version::V5, client_id, properties, ..Connect::default() }
}

#[test]
fn an_instance_without_a_link_gets_no_connection() {
    let mut intruder = Intruder::with(Settings::new());
    assert!(intruder.open(proper()).is_empty() && intruder.is_closed);
}

#[test]
fn a_bridge_can_neither_choose_a_session_nor_discard_its_own() {
    let mut intruder = Intruder::new();
    intruder.node.publish(&[message("own/a", "own", 1), message("out/a", "other's", 1)]);
    for connect in [
        Connect { client_id: "publisher", ..proper() },
        Connect { clean_session: true, ..proper() },
        Connect { properties: Default::default(), ..proper() },
    ] {
        let [Packet::ConnAck(answer)] = intruder.open(connect)[..] else { panic!("no CONNACK") };
        assert!(answer.reason == Reason::IdentifierRejected && intruder.is_closed);
    }
    intruder.open(Connect { user_name: Some("up"), ..proper() });
    let [Packet::Publish(got)] = intruder.ask(ToShard::Start, &[])[..] else { panic!("not one") };
    assert_eq!(got.payload, b"own");
}

#[test]
fn a_bridge_publishes_only_within_its_settings_and_never_subscribes() {
    let mut intruder = Intruder::new();
    intruder.open(proper());
    for topic in ["own/a", "in/a", "$SYS/broker/connection/up/state", "$CONTROL/bulkhead/request"] {
        let answer = intruder.send(Packet::Publish(message(topic, "", 1)));
        let [Packet::PubAck(ack)] = answer[..] else { panic!("{answer:?}") };
        assert_eq!(ack.reason.is_failure(), topic != "own/a", "{topic}");
    }
    let wishes = [Subscription { filter: "own/#", ..Subscription::default() }];
    let (subscriptions, properties) = (wishes[..].into(), Default::default());
    intruder.send(Packet::Subscribe(Subscribe { packet_id: id(1), subscriptions, properties }));
    assert!(intruder.is_closed);
}

#[test]
fn a_bridge_that_breaks_its_protocol_or_stops_reading_harms_no_client() {
    for breaks_protocol in [true, false] {
        let mut intruder = Intruder::new();
        intruder.open(proper());
        intruder.ask(ToShard::Credit { bytes: u32::MAX }, &[]);
        intruder.ask(if breaks_protocol { ToShard::Open } else { ToShard::Start }, &[]);
        let (node, text) = (&mut intruder.node, "x".repeat(50_000));
        let sink = node.subscriber("sink", "#");
        node.publish(&[message("own/a", &text, 1); 5]);
        assert_eq!(node.messages(sink).len(), 5);
        assert_eq!(node.shard.counter("peer_violations"), u64::from(breaks_protocol));
    }
}

#[test]
fn a_client_with_the_bridges_names_has_a_session_of_its_own() {
    let mut script = Script::up(Settings::new());
    script.node.publish(&[message("out/a", "x", 1)]);
    let slot = script.node.open("up");
    script.node.streams[slot].client.send(Packet::Connect(proper()));
    assert_eq!(script.node.messages(slot), []);
    assert!(
        matches!(script.node.streams[slot].client.replies[..], [Packet::ConnAck(it)] if !it.session_present)
    );
    assert_eq!(payloads(&script.take_all()), ["x"]);
}

#[test]
fn an_operator_sees_a_bridge_among_the_clients_and_can_kick_it() {
    let mut script = Script::new(Settings::new());
    let watcher = script.node.subscriber("watcher", "$SYS/presence/up/#");
    script.connect(false, &[]);
    let pattern = || Pattern("up".into());
    let request = AdminRequest::Clients { pattern: pattern(), from: 0, core: 0 };
    let AdminResponse::Clients { clients, .. } = script.node.ask_shard(request) else { panic!() };
    assert!(clients.len() == 1 && clients[0].role == "bridge:up" && clients[0].is_persistent);

    script.node.ask_shard(AdminRequest::Kick { pattern: pattern(), from: 0, closed: 0 });
    script.connect(true, &[]);
    assert!(script.node.last_error().contains("administrative action"));
    let why = script.node.ask_shard(AdminRequest::Why(pattern()));
    assert!(format!("{why:?}").contains("an operator has kicked it"));
    let events = payloads(&script.node.messages(watcher));
    assert!(events.len() == 3 && events[0].contains(r#""login":"link""#), "{events:?}");
}

#[test]
fn other_settings_leave_a_bridge_connected_and_its_removal_does_not() {
    let mut script = Script::up(Settings::new());
    let mut settings = Settings::new();
    settings.role.name = "renamed".into();
    script.node.apply(settings);
    script.node.publish(&[message("out/a", "x", 1)]);
    assert_eq!(payloads(&script.take_all()), ["x"]);
    script.node.apply(Settings::without_bridge());
    script.run();
    assert_eq!(script.node.shard.report().connections, 0);
}
