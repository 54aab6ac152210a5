//! A bridge to a real Mosquitto, on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::LinkState;
use bulkhead_mqtt::{Connect, Packet, Property, Publish, QoS, Subscribe, Subscription, Version};
use bulkhead_outbound::fake::SocketConnector;
use bulkhead_settings::MqttVersion;
use socket2::{Domain, Socket, Type};

use crate::client::{Client, id, message, payloads, retained};
use crate::node::{Node, Settings, blank_disk, topics};

const PAUSE: Duration = Duration::from_millis(1);

/// It is killed when this is dropped.
struct Mosquitto(Child);

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

struct Setup {
    node: Node<SocketConnector>,
    /// Mosquitto's one client, which subscribes to everything.
    far: Client,
    socket: TcpStream,
    _held: (Mosquitto, Socket, tempfile::TempDir),
}

impl Setup {
    fn new(settings: Settings, options: &str) -> Self {
        // While it is bound, nobody else is given that port.
        let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        reserved.set_reuse_address(true).unwrap();
        reserved.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let address = reserved.local_addr().unwrap().as_socket().unwrap();
        let (folder, port) = (tempfile::tempdir().unwrap(), address.port());
        let conf = folder.path().join("mosquitto.conf");
        let common = "allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true";
        std::fs::write(&conf, format!("listener {port} 127.0.0.1\n{common}\n{options}\n")).unwrap();
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.arg("-c").arg(conf).stdout(Stdio::null()).stderr(Stdio::null());
        let mosquitto = Mosquitto(command.spawn().expect("Mosquitto is installed"));
        let connect =
            |_| TcpStream::connect(address).inspect_err(|_| std::thread::sleep(PAUSE)).ok();
        let socket = (0..60_000).find_map(connect).expect("Mosquitto starts");
        socket.set_nonblocking(true).and(socket.set_nodelay(true)).unwrap();

        let attach = |wiring: &mut _| SocketConnector::attach(wiring, &[port]);
        let node = Node::start(blank_disk(), settings, Instant::ZERO, attach);
        let mut far = Client::default();
        far.send(Packet::Connect(Connect {
            version: Version::V5,
            clean_session: true,
            ..Connect::default()
        }));
        let wish = Subscription { filter: "#", qos: QoS::ExactlyOnce, ..Subscription::default() };
        let wishes = [Subscription { no_local: true, retain_as_published: true, ..wish }];
        let (subscriptions, properties) = (wishes[..].into(), Default::default());
        far.send(Packet::Subscribe(Subscribe { packet_id: id(1), subscriptions, properties }));
        let mut setup = Self { node, far, socket, _held: (mosquitto, reserved, folder) };
        setup.until(|it| it.far.replies.len() == 2 && it.node.report().state == LinkState::Up);
        setup
    }

    /// The appliance's time passes only while its bridge is away, so no timeout depends on the host.
    fn until(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        for _ in 0..120_000 {
            while self.node.step() | self.node.connector.poll() | self.step_far() {}
            if is_done(self) {
                return;
            }
            if self.node.report().state != LinkState::Up {
                self.node.now += 10 * PAUSE;
            }
            std::thread::sleep(PAUSE);
        }
        panic!("it never happens: {}", self.node.last_error());
    }

    fn step_far(&mut self) -> bool {
        let unless_blocked = |outcome: std::io::Result<usize>| match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome.unwrap(),
        };
        let mut buffer = [0; 16 << 10];
        let written = unless_blocked(self.socket.write(&self.far.unsent));
        let read = unless_blocked(self.socket.read(&mut buffer));
        self.far.unsent.drain(..written);
        self.far.unread.extend(&buffer[..read]);
        self.far.read();
        written + read > 0
    }

    /// What Mosquitto's client gets, up to a last message that is published here now.
    fn take_far(&mut self) -> Vec<&'static str> {
        self.node.publish(&[message("t/last", "last", 2)]);
        self.until(|it| it.far.messages.last().is_some_and(|it| it.payload == b"last"));
        let messages = std::mem::take(&mut self.far.messages);
        payloads(&messages[..messages.len() - 1])
    }

    /// The same in the other direction, without those last messages.
    fn take_near(&mut self, sink: usize) -> Vec<&'static str> {
        self.far.publish(message("t/end", "end", 2));
        self.until(|it| {
            it.node.streams[sink].client.messages.iter().any(|it| it.payload == b"end")
        });
        let mut texts = payloads(&self.node.messages(sink));
        texts.retain(|text| !["last", "end"].contains(text));
        texts
    }
}

fn both_ways(version: MqttVersion, try_private: bool) -> Settings {
    Settings::with(|it| {
        (it.version, it.try_private) = (version, try_private);
        (it.outgoing, it.incoming) = (topics(&["t/#"]), topics(&["t/#"]));
    })
}

#[test]
fn each_protocol_carries_both_ways_without_an_echo_or_a_second_retained_message() {
    use MqttVersion::{Auto, V311};
    for (version, try_private) in [(Auto, true), (V311, true), (V311, false)] {
        let mut setup = Setup::new(both_ways(version, try_private), "");
        let sink = setup.node.subscriber("sink", "t/#");
        let numbers = Vec::from_iter((0..90).map(|number| number.to_string()));
        for (qos, texts) in (0..).zip(numbers.chunks(30)) {
            setup.node.publish(&Vec::from_iter(texts.iter().map(|it| message("t/up", it, qos))));
        }
        assert_eq!(setup.take_far(), numbers);
        assert_eq!(setup.take_near(sink), numbers);
        setup.far.publish(retained(message("t/down", "down", 1)));
        assert_eq!(setup.take_near(sink), ["down"]);

        setup.until(|it| it.node.backlog() == 0);
        setup.node.connector.cut();
        setup.until(|it| it.node.bridge.counter("connections_made") == 2);
        assert_eq!((setup.take_far(), setup.take_near(sink)), (vec![], vec![]));
    }
}

#[test]
fn mosquittos_limits_are_kept_or_learnt() {
    for version in [MqttVersion::V5, MqttVersion::V311] {
        let mut setup = Setup::new(both_ways(version, true), "max_packet_size 500");
        let large = "L".repeat(1000);
        setup.node.publish(&["a", &large, "b"].map(|text| message("t/up", text, 2)));
        assert_eq!(setup.take_far(), ["a", "b"]);
        assert_eq!(setup.node.set_aside().len(), 1);
    }
}

#[test]
fn mosquittos_copies_for_overlapping_filters_arrive_once() {
    let settings = Settings::with(|it| it.incoming = topics(&["t/+", "+/down", "t/down"]));
    let mut setup = Setup::new(settings, "");
    let sink = setup.node.subscriber("sink", "t/#");
    (0..2).for_each(|_| setup.far.publish(message("t/down", "same", 2)));
    assert_eq!(setup.take_near(sink), ["same", "same"]);
}

#[test]
fn a_payload_beyond_mosquittos_message_size_limit_is_set_aside() {
    let mut setup = Setup::new(both_ways(MqttVersion::V5, true), "message_size_limit 20");
    let large = "L".repeat(21);
    for qos in [1, 2] {
        setup.node.publish(&["a", &large, "b"].map(|text| message("t/up", text, qos)));
        assert_eq!(setup.take_far(), ["a", "b"]);
    }
    let refused = ("LLLLLLLL".to_owned(), "the peer says: packet too large".to_owned());
    assert_eq!(setup.node.set_aside(), [refused.clone(), refused]);
}

#[test]
fn control_characters_cost_mosquitto_two_connections_however_many_follow() {
    let mut setup = Setup::new(both_ways(MqttVersion::V5, true), "");
    let properties = [Property::User(("k", "two\nlines"))];
    let in_property = Publish { properties: properties[..].into(), ..message("t/up", "no", 1) };
    for _ in 0..5 {
        setup.node.publish(&[
            message("t/\u{1}", "no", 1),
            in_property,
            message("t/\u{ffff}", "no", 0),
        ]);
        setup.node.publish(&[message("t/\u{e9}", "ok", 2)]);
        assert_eq!(setup.take_far(), ["ok"]);
    }
    assert_eq!(setup.node.set_aside().len(), 10);
    assert_eq!(setup.node.bridge.counter("connections_made"), 3);
}
