//! One appliance, without its network: a shard, the store, bridges and clients.

use std::net::Ipv4Addr;

use bulkhead_bridge::Bridge;
use bulkhead_broker::Broker;
use bulkhead_dbworker::DbWorker;
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::{ModelDisk, ModelDriver, SharedDisk};
use bulkhead_harness::{Host, connect};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, LinkReport, NumberRange};
use bulkhead_ipc::{
    AdminProgress, Channel, Context, Delivery, Event, Inbox, Instant, Link, Peer, Wiring,
};
use bulkhead_link_secrets::{FakeSigner, Login};
use bulkhead_mqtt::{
    Connect, Packet, Property, Publish, QoS, Reason, Subscribe, Subscription, Version,
};
use bulkhead_outbound::fake::FakeConnector;
use bulkhead_protocol_net::stream::{Down, Handle, MAX_DATA_BYTES, Up};
use bulkhead_settings::{
    BridgeTopic, BrokerListener, BrokerPart, BrokerSettings, ClientIdRule, Endpoint, LinkPart,
    LinkProtocol, Links, QueueFull, Role, StoreSettings,
};

use crate::client::{Client, id};

pub const STATUS: &str = "$SYS/broker/connection/up/state";
pub const MAX_PACKET_BYTES: u32 = 1 << 20;
const HEAP_BYTES: usize = 64 << 20;
/// The channels that the shard has from bridges.
const POOL: u8 = 2;

#[derive(Clone)]
pub struct Settings {
    pub links: Links,
    /// Of every client.
    pub role: Role,
}

impl Settings {
    pub fn without_bridge() -> Self {
        let role = Role {
            name: "client".into(),
            client_id: ClientIdRule::Any,
            publish: vec!["#".into()],
            subscribe: vec!["#".into(), "$SYS/#".into()],
            max_queued_messages: None,
            when_queue_full: QueueFull::Refuse,
            share_percent: 80,
            ..Role::without_rights()
        };
        Self { links: Links::default(), role }
    }

    /// With the bridge `up`, for `out/#` and `in/#`.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut bulkhead_settings::Bridge)) -> Self {
        let mut bridge = bulkhead_settings::Bridge::new("up", "edge");
        (bridge.outgoing, bridge.incoming) = (topics(&["out/#"]), topics(&["in/#"]));
        change(&mut bridge);
        let address = bulkhead_settings::Host::Address(Ipv4Addr::new(10, 0, 0, 1).into());
        let endpoint = Endpoint::new(address, 1883, "");
        let mut settings = Self::without_bridge();
        let link = bulkhead_settings::Link::new("up", endpoint, LinkProtocol::Bridge(bridge));
        settings.links.all.push(link);
        settings
    }

    pub fn with_second_address(mut self) -> Self {
        let endpoints = &mut self.links.all[0].endpoints;
        endpoints.push(Endpoint::new(endpoints[0].destination.host.clone(), 1884, ""));
        self
    }

    fn roles(&self) -> Vec<Role> {
        vec![self.role.clone(), Role { name: "operator".into(), ..Role::without_rights() }]
    }

    fn of_shard(&self) -> BrokerPart {
        let broker = BrokerSettings {
            roles: self.roles(),
            listeners: vec![BrokerListener::default()],
            operator_role: 1,
            max_packet_bytes: MAX_PACKET_BYTES,
            max_keep_alive_s: None,
            receive_maximum: 1024,
            telemetry_topics: Vec::new(),
            link_topics: self.links.stored_topics(),
            login_s: 60,
        };
        let (allow_from, mount_points) = Default::default();
        BrokerPart { broker, allow_from, mount_points, bridges: self.links.clone() }
    }

    fn of_store(&self) -> StoreSettings {
        StoreSettings {
            telemetry_topics: Vec::new(),
            roles: self.roles(),
            operator_role: 1,
            listeners: vec![(8883, BrokerListener::default())],
            links: self.links.clone(),
        }
    }

    fn of_bridge(&self) -> Option<LinkPart> {
        let link = self.links.all.first()?.clone();
        Some(LinkPart { link, max_packet_bytes: MAX_PACKET_BYTES })
    }
}

pub fn topics(patterns: &[&str]) -> Vec<BridgeTopic> {
    patterns.iter().map(|pattern| BridgeTopic::new(pattern, 2)).collect()
}

#[derive(Default)]
pub struct Stream {
    pub client: Client,
    /// Its bytes are left for the test.
    pub is_raw: bool,
    pub is_closed: bool,
    is_paused: bool,
}

pub struct Node<C = FakeConnector> {
    pub shard: Host<Broker>,
    pub store: Host<DbWorker>,
    pub bridge: Host<Bridge>,
    pub connector: C,
    pub signer: FakeSigner,
    /// The far end of the shard's channel from `bridge.1`.
    pub spare_link: Option<Link>,
    /// By slot.
    pub streams: Vec<Stream>,
    pub disk: SharedDisk,
    pub now: Instant,
    settings: Settings,
    driver: ModelDriver,
    ring: Channel<Up, Down>,
    inbox: Inbox,
}

pub fn blank_disk() -> ModelDisk {
    ModelDisk::new(&[(Volume::Database, 8192), (Volume::Journal, 2048)])
}

impl Node {
    pub fn new(settings: Settings) -> Self {
        Self::start(blank_disk(), settings, Instant::ZERO, FakeConnector::attach)
    }

    pub fn cut_power(&mut self) {
        let disk = self.disk.lock().rebooted(0);
        *self = Self::start(disk, self.settings.clone(), self.now, FakeConnector::attach);
    }
}

impl<C> Node<C> {
    pub fn start(
        disk: ModelDisk,
        settings: Settings,
        now: Instant,
        attach: impl FnOnce(&mut Wiring) -> C,
    ) -> Self {
        let disk = SharedDisk::new(disk);
        let (driver, disk_link) = ModelDriver::with_link(disk.clone());
        let [mut of_shard, mut of_store, mut of_bridge] = [(); 3].map(|()| Wiring::new(0, 1));
        of_store.waiter = driver.waiter();
        of_store.add_link("disk", "blockdriver", 0, disk_link);
        of_store.add_link("store", "broker", 0, connect(&mut of_shard, "store", 128));
        connect(&mut of_store, "journal", 4);
        for unheard in ["logins", "websockets", "control"] {
            connect(&mut of_shard, unheard, 4);
        }
        let ring = Channel::new(connect(&mut of_shard, "plaintext", 128));
        let mut pool = (0..POOL).map(|number| {
            let (near, far) = Link::pair(32 << 10);
            let peer = Peer { name: format!("bridge.{number}"), program: "bridge".into(), core: 0 };
            of_shard.add_link_to("bridges", peer, near);
            far
        });
        of_bridge.add_link("bridges", "broker", 0, pool.next().unwrap());
        let spare_link = pool.next();
        let connector = attach(&mut of_bridge);
        let signer = FakeSigner::new(&mut of_bridge, Login::default());
        // Each life needs an incarnation of its own.
        let context = || Context { now, ..Context::seeded(next_life()) };
        let mut node = Self {
            shard: Host::start(of_shard, settings.of_shard(), context(), HEAP_BYTES),
            store: Host::start(of_store, settings.of_store(), context(), HEAP_BYTES),
            bridge: Host::start(of_bridge, settings.of_bridge(), context(), 1 << 20),
            streams: Vec::new(),
            inbox: Inbox::default(),
            connector,
            signer,
            spare_link,
            disk,
            now,
            settings,
            driver,
            ring,
        };
        node.run();
        node
    }

    /// In the order in which `config` does it.
    pub fn apply(&mut self, settings: Settings) {
        let is_changed = settings.of_bridge() != self.settings.of_bridge();
        if is_changed {
            self.bridge.restart(None);
            self.run();
        }
        self.store.reconfigure(settings.of_store(), Delivery::default());
        self.shard.reconfigure(settings.of_shard(), Delivery::default());
        self.run();
        self.settings = settings;
        if is_changed {
            self.restart_bridge();
        }
    }

    pub fn restart_bridge(&mut self) {
        self.bridge.restart(self.settings.of_bridge());
    }

    pub fn restart_store(&mut self) {
        self.store.restart(self.settings.of_store());
    }

    pub fn restart_shard(&mut self) {
        self.shard.restart(self.settings.of_shard());
        self.streams.iter_mut().for_each(|stream| stream.is_closed = true);
    }

    /// Gives each component a turn, and says whether any had something to do.
    pub fn step(&mut self) -> bool {
        let is_busy = self.driver.poll() | self.signer.poll() | self.step_streams();
        is_busy | self.shard.step(self.now) | self.store.step(self.now) | self.bridge.step(self.now)
    }

    pub fn run(&mut self) {
        assert!((0..1_000_000).any(|_| !self.step()), "something spins");
    }

    fn step_streams(&mut self) -> bool {
        let mut is_busy = false;
        while let Some(event) = self.ring.receive(&mut self.inbox) {
            is_busy = true;
            let Event::Message(message, tail) = event else { continue };
            let streams = &mut self.streams;
            if let Down::Data { connection, .. } = message {
                streams[connection.slot as usize].client.unread.extend(&*tail);
            } else if let Down::Pause { connection } | Down::Resume { connection } = message {
                streams[connection.slot as usize].is_paused = message == Down::Pause { connection };
            } else if let Down::Close { connection, .. } = message {
                streams[connection.slot as usize].is_closed = true;
            }
        }
        for (slot, stream) in self.streams.iter_mut().enumerate() {
            if !stream.is_raw {
                stream.client.read();
            }
            let unsent = &mut stream.client.unsent;
            let (data, length) = (Up::Data { connection: handle(slot) }, unsent.len());
            let piece = &unsent[..length.min(MAX_DATA_BYTES)];
            let may_send = length > 0 && !stream.is_paused && !stream.is_closed;
            if may_send && self.ring.send(data, piece).is_ok() {
                unsent.drain(..piece.len());
                is_busy = true;
            }
        }
        is_busy
    }

    fn tell_shard(&mut self, message: Up, tail: &[u8]) {
        while self.ring.send(message, tail).is_err() {
            self.shard.poll_at(self.now);
        }
    }

    pub fn open(&mut self, identity: &str) -> usize {
        let (slot, peer) = (self.streams.len(), Default::default());
        let connection = handle(slot);
        self.streams.push(Stream::default());
        self.tell_shard(Up::Open { connection, listener: 0, peer }, identity.as_bytes());
        self.tell_shard(Up::Credit { connection, bytes: u32::MAX }, &[]);
        slot
    }

    pub fn hang_up(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.streams[slot].is_closed, true) {
            self.tell_shard(Up::Closed { connection: handle(slot) }, &[]);
        }
    }

    /// With a persistent session, whose identity is its client id.
    pub fn connect(&mut self, name: &str) -> usize {
        let (slot, properties) = (self.open(name), [Property::SessionExpiry(u32::MAX)]);
        let properties = properties[..].into();
        let connect =
            Connect { version: Version::V5, client_id: name, properties, ..Connect::default() };
        let answer = self.ask(slot, Packet::Connect(connect));
        assert!(matches!(answer, Packet::ConnAck(it) if it.reason == Reason::Success));
        slot
    }

    pub fn subscriber(&mut self, name: &str, filter: &str) -> usize {
        let slot = self.connect(name);
        let wish = Subscription { filter, qos: QoS::ExactlyOnce, ..Subscription::default() };
        let (wishes, properties) =
            ([Subscription { retain_as_published: true, ..wish }], Default::default());
        let subscriptions = wishes[..].into();
        self.ask(
            slot,
            Packet::Subscribe(Subscribe { packet_id: id(1), subscriptions, properties }),
        );
        slot
    }

    fn ask(&mut self, slot: usize, packet: Packet<'_>) -> Packet<'static> {
        self.streams[slot].client.send(packet);
        self.run();
        self.streams[slot].client.replies.pop().expect("an answer")
    }

    /// From a client that then leaves. Each one is acknowledged.
    pub fn publish(&mut self, messages: &[Publish<'_>]) {
        let slot = self.connect("publisher");
        messages.iter().for_each(|&message| self.streams[slot].client.publish(message));
        self.run();
        let is_taken = |reply: &&Packet<'_>| matches!(reply, Packet::PubAck(it) | Packet::PubRec(it) if !it.reason.is_failure());
        let above_0 = messages.iter().filter(|it| it.delivery.packet_id().is_some());
        assert_eq!(
            self.streams[slot].client.replies.iter().filter(is_taken).count(),
            above_0.count()
        );
        self.hang_up(slot);
        self.run();
    }

    pub fn messages(&mut self, slot: usize) -> Vec<Publish<'static>> {
        self.run();
        std::mem::take(&mut self.streams[slot].client.messages)
    }

    pub fn report(&self) -> LinkReport {
        self.bridge.report().link.unwrap()
    }

    pub fn last_error(&self) -> String {
        self.report().last_error.map(|error| error.text).unwrap_or_default()
    }

    /// The messages in the bridge's queue.
    pub fn backlog(&mut self) -> u64 {
        self.run();
        self.store.report().link_queues[0].messages
    }

    /// The payload and the reason of each.
    pub fn set_aside(&mut self) -> Vec<(String, String)> {
        let (link, range) = ("up".into(), NumberRange::ALL);
        let answer = self.ask_store(AdminRequest::SetAside { link, range, payload_bytes: 8 });
        let AdminResponse::SetAside { messages, .. } = answer else { panic!("{answer:?}") };
        let text = |bytes| String::from_utf8(bytes).unwrap();
        messages.into_iter().map(|it| (text(it.message.payload), it.reason)).collect()
    }

    pub fn ask_store(&mut self, mut request: AdminRequest) -> AdminResponse {
        loop {
            self.run();
            self.store.poll_at(self.now);
            let progress = self.store.handle_admin(&mut request);
            self.store.poll();
            if let AdminProgress::Done(response) = progress {
                return response;
            }
        }
    }

    pub fn ask_shard(&mut self, mut request: AdminRequest) -> AdminResponse {
        let AdminProgress::Done(response) = self.shard.handle_admin(&mut request) else {
            panic!("{request:?} is not answered at once")
        };
        self.shard.poll();
        response
    }
}

fn handle(slot: usize) -> Handle {
    Handle { slot: slot as u32, ..Handle::default() }
}

fn next_life() -> u64 {
    thread_local!(static LIVES: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
    LIVES.replace(LIVES.get() + 1)
}
