//! The host of the shards, the store and the shards' helpers.

use std::ops::{Index, IndexMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bulkhead_broker::Broker;
use bulkhead_dbworker::DbWorker;
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::{ModelDisk, ModelDriver, SharedDisk};
use bulkhead_harness::{Host, restart_peer};
use bulkhead_ipc::AdminProgress;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse};
use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Event, Inbox, Instant, Link, Mailbox, Waiter, Wiring,
};
use bulkhead_login::Logins;
use bulkhead_mqtt::{
    ConnAck, Connect, List, Packet, Property, QoS, Reason, Subscribe, Subscription, Unsubscribe,
    Version, Will,
};
use bulkhead_protocol_control::operator::Exchange;
use bulkhead_protocol_net::stream::{Down, Handle, Up};
use bulkhead_settings::{
    Authorities, BrokerListener, BrokerPart, BrokerSettings, ClientIdRule, DEFAULT_LOGIN_SECONDS,
    Limits, MountPoint, OriginPolicy, Prefix, QueueFull, Role, Scheme, StoreSettings, User,
    WebSocketPart, WhenDenied, encode_users,
};
use bulkhead_websocket::WebSockets;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::client::Client;

pub const HEAP_BYTES: usize = 32 << 20;
const OWN_ORIGIN: &str = "https://ours";

/// The one user, whose password is her name.
pub const USER: &str = "lamp";

/// The built-in roles: device, backend and operator.
pub fn settings() -> BrokerSettings {
    let role = |name: &str, publish: &[&str], subscribe: &str| Role {
        name: name.into(),
        members: vec![name.into()],
        client_id: ClientIdRule::Any,
        publish: publish.iter().map(|&rule| rule.into()).collect(),
        subscribe: vec![subscribe.into()],
        deny: Vec::new(),
        max_queued_messages: None,
        max_queued_bytes: None,
        when_queue_full: QueueFull::Refuse,
        limits: Limits::default(),
        authorities: Authorities::Any,
        when_denied: WhenDenied::Close,
        share_percent: 80,
        ..Role::without_rights()
    };
    let device = Role {
        client_id: ClientIdRule::Identity,
        when_queue_full: QueueFull::DropOldest,
        ..role("device", &["devices/{id}/#"], "devices/{id}/#")
    };
    BrokerSettings {
        roles: vec![device, role("backend", &["#"], "#"), role("operator", &[], "$SYS/#")],
        listeners: vec![BrokerListener::default()],
        max_keep_alive_s: None,
        receive_maximum: 1024,
        operator_role: 2,
        max_packet_bytes: 1 << 20,
        telemetry_topics: Vec::new(),
        link_topics: Vec::new(),
        login_s: DEFAULT_LOGIN_SECONDS,
    }
}

/// What lies below a shard and beside it.
pub struct Core {
    pub ring: Channel<Up, Down>,
    pub config: Mailbox<Exchange, Exchange>,
    pub is_admitting: bool,
    parser: Host<WebSockets>,
    /// The client in each slot.
    slots: Vec<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(usize);

pub struct Rig {
    pub shards: Vec<Host<Broker>>,
    pub cores: Vec<Core>,
    /// The telemetry log's ends of its channels to the shards.
    pub replay_links: Vec<Link>,
    pub disk: SharedDisk,
    driver: ModelDriver,
    /// The time that the store finds when it has waited for its disk.
    pub disk_clock: Arc<Mutex<Instant>>,
    store: Option<Host<DbWorker>>,
    pub logins: Option<Host<Logins>>,
    clients: Vec<Client>,
    settings: BrokerSettings,
    /// For each listener, from the next change of the settings on.
    pub mount_points: Vec<Option<MountPoint>>,
    pub chance: ChaCha8Rng,
    pub inbox: Inbox,
    pub now: Instant,
}

impl Rig {
    pub fn new(cores: usize) -> Self {
        Self::with(cores, settings(), 1)
    }

    pub fn with(cores: usize, settings: BrokerSettings, seed: u64) -> Self {
        let disk = ModelDisk::new(&[(Volume::Database, 8192), (Volume::Journal, 2048)]);
        Self::on(disk, cores, settings, seed)
    }

    /// A new machine, with what this one's disk would hold if the power went now.
    pub fn after_power_cut(&mut self, cores: usize) -> Self {
        let disk = self.disk.lock().rebooted(0);
        Self::on(disk, cores, self.settings.clone(), self.chance.next_u64())
    }

    pub fn on(disk: ModelDisk, cores: usize, settings: BrokerSettings, seed: u64) -> Self {
        let mut links: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        for (one, other) in
            (0..cores).flat_map(|one| (one + 1..cores).map(move |other| (one, other)))
        {
            let (near, far) = Link::pair(64 << 10);
            links[one].push(("shards", other, near));
            links[other].push(("shards", one, far));
        }
        let disk = SharedDisk::new(disk);
        let (driver, disk_link) = ModelDriver::with_link(disk.clone());
        let (journal, _unheard) = Link::pair(128 << 10);
        let mut rig = Self {
            disk,
            driver,
            disk_clock: Arc::default(),
            shards: Vec::new(),
            cores: Vec::new(),
            replay_links: Vec::new(),
            store: None,
            logins: None,
            clients: Vec::new(),
            settings,
            mount_points: Vec::new(),
            chance: ChaCha8Rng::seed_from_u64(seed),
            inbox: Inbox::default(),
            now: Instant::ZERO,
        };
        let mut store_links = vec![("disk", 0, disk_link), ("journal", 0, journal)];
        let mut login_links = Vec::new();
        for (core, mut links) in links.into_iter().enumerate() {
            let ((logins, checker), (websockets, parser)) =
                (Link::pair(16 << 10), Link::pair(64 << 10));
            links.extend([("logins", 0, logins), ("websockets", core, websockets)]);
            login_links.push(checker);
            let ((plaintext, below), (store, far)) = (Link::pair(128 << 10), Link::pair(128 << 10));
            links.extend([("plaintext", core, plaintext), ("store", 0, store)]);
            let (replay, log) = Link::pair(64 << 10);
            links.push(("replay", 0, replay));
            rig.replay_links.push(log);
            store_links.push(("store", core, far));
            let (shard, config) = rig.start_shard(Wiring::new(core, cores), links);
            rig.shards.push(shard);
            rig.cores.push(Core {
                ring: Channel::new(below),
                config,
                is_admitting: true,
                parser: start_parser(parser),
                slots: Vec::new(),
            });
        }
        rig.start_store(Wiring::new(0, cores), store_links);
        rig.logins = Some(start_logins(login_links));
        rig.run();
        assert!(rig.shards.iter().all(|shard| shard.component().is_ready()));
        rig
    }

    pub fn store(&mut self) -> &mut Host<DbWorker> {
        self.store.as_mut().unwrap()
    }

    /// Retains messages until the store uses that much of its room, or takes no more. Each comes
    /// from another identity, as none can fill the store alone.
    pub fn fill_store(&mut self, percent: u64) {
        let mut bytes = 500_000;
        for number in 0.. {
            let report = self.store().report();
            let [used, all] =
                ["used_bytes", "capacity_bytes"].map(|it| report.counter(it).unwrap());
            if used * 100 >= all * percent || bytes < 500 {
                return;
            }
            let writer = self.connect(0, &format!("ballast{number}"), clean(""));
            self[writer].publish(&format!("devices/ballast{number}/x"), vec![0; bytes], 1, true);
            self.run();
            if self[writer].is_closed {
                bytes /= 2;
            } else {
                self.disconnect(writer);
            }
        }
    }

    pub fn restart_shard(&mut self, core: usize) {
        let part = self.part(Vec::new());
        self.shards[core].restart(part);
        // `config` forgets what the last life has asked.
        while self.cores[core].config.receive(&mut self.inbox).is_some() {}
        self.lose_connections(core);
    }

    pub fn restart_logins(&mut self) {
        self.logins.as_mut().unwrap().restart_with((), add_passwords);
    }

    pub fn restart_parser(&mut self, core: usize) {
        self.cores[core].parser.restart(parser_part(&[OWN_ORIGIN]));
    }

    pub fn restart_store(&mut self) {
        let part = self.store_part();
        self.store().restart(part);
    }

    fn start_store(&mut self, mut wiring: Wiring, links: Vec<(&str, usize, Link)>) {
        let (driver, clock) = (self.driver.waiter(), self.disk_clock.clone());
        wiring.waiter = Waiter::new(move |until| driver.wait(until).max(*clock.lock().unwrap()));
        links.into_iter().for_each(|(name, core, link)| wiring.add_link(name, "peer", core, link));
        // More than a shard's, so that a test of a shard's shares does not meet the store's first.
        let heap_bytes = 4 * HEAP_BYTES;
        self.store = Some(Host::start(wiring, self.store_part(), Context::seeded(0), heap_bytes));
    }

    fn store_part(&self) -> StoreSettings {
        let BrokerSettings { telemetry_topics, roles, operator_role, listeners, .. } =
            self.settings.clone();
        StoreSettings {
            telemetry_topics,
            roles,
            operator_role,
            listeners: (8883..).zip(listeners).collect(),
            links: Default::default(),
        }
    }

    pub fn apply(&mut self, settings: BrokerSettings) {
        self.settings = settings;
        let part = self.store_part();
        self.store().reconfigure(part, Delivery::default());
        self.allow_from(Vec::new());
    }

    /// The store has yet to get them.
    pub fn apply_to_shards(&mut self, settings: BrokerSettings) {
        self.settings = settings;
        self.allow_from(Vec::new());
    }

    /// Gives the ends of the store's channels, for a test that plays the store from now on.
    pub fn replace_store(&mut self) -> Vec<Link> {
        self.store.take().unwrap().replace("store")
    }

    pub fn restart_record_layer(&mut self, core: usize) {
        restart_peer(&mut self.cores[core].ring);
        self.lose_connections(core);
    }

    /// The layers below forget a core's connections, and use their slots again.
    pub fn lose_connections(&mut self, core: usize) {
        for id in std::mem::take(&mut self.cores[core].slots) {
            self[id].is_closed = true;
        }
    }

    /// Gives most parts a turn, and says whether any had something to do.
    pub fn step(&mut self) -> bool {
        let mut is_busy = self.driver.poll();
        for (core, shard) in self.cores.iter_mut().zip(&mut self.shards) {
            while let Some(event) = core.ring.receive(&mut self.inbox) {
                is_busy = true;
                match event {
                    Event::PeerRestarted => core.is_admitting = true,
                    Event::Message(Down::Admission { open }, _) => core.is_admitting = open,
                    Event::Message(message, tail) => {
                        let handle = handle_of(message);
                        let client =
                            core.slots.get(handle.slot as usize).map(|id| &mut self.clients[id.0]);
                        client
                            .filter(|it| it.handle == handle)
                            .into_iter()
                            .for_each(|it| it.hear(message, tail));
                    }
                }
            }
            let first = self.chance.next_u32() as usize % core.slots.len().max(1);
            for id in core.slots[first..].iter().chain(&core.slots[..first]) {
                is_busy |= self.clients[id.0].step(&mut core.ring);
            }
            is_busy |= core.parser.step(self.now);
            is_busy |= step_unless(self.chance.next_u32().is_multiple_of(3), shard, self.now);
        }
        is_busy |= self.logins.as_mut().is_some_and(|logins| logins.step(self.now));
        let (now, skip) = (self.now, self.chance.next_u32().is_multiple_of(3));
        self.store.as_mut().is_some_and(|store| step_unless(skip, store, now)) || is_busy
    }

    /// Puts what a core's clients have yet to send into its ring, so that one poll gets all of it.
    pub fn send_at_once(&mut self, core: usize) {
        let Core { ring, slots, .. } = &mut self.cores[core];
        slots.iter().for_each(|id| while self.clients[id.0].step(ring) {});
    }

    /// Runs until nothing more happens without time passing.
    pub fn run(&mut self) {
        assert!((0..1_000_000).any(|_| !self.step()), "something spins");
    }

    pub fn pass_ms(&mut self, millis: u64) {
        self.run();
        for _ in 0..millis / 50 {
            self.now += Duration::from_millis(50);
            self.run();
        }
    }

    pub fn store_counter(&mut self, name: &str) -> u64 {
        self.store().report().counter(name).unwrap()
    }

    /// The sum over all shards.
    pub fn counter(&self, name: &str) -> u64 {
        self.shards.iter().map(|shard| shard.report().counter(name).unwrap()).sum()
    }

    pub fn ask_shard(&mut self, core: usize, mut request: AdminRequest) -> AdminResponse {
        self.run();
        self.shards[core].poll_at(self.now);
        let progress = self.shards[core].handle_admin(&mut request);
        self.shards[core].poll();
        match progress {
            AdminProgress::Done(response) => response,
            AdminProgress::Later(_) => panic!("{request:?} is not answered at once"),
        }
    }

    pub fn ask_store(&mut self, mut request: AdminRequest) -> AdminResponse {
        let now = self.now;
        loop {
            self.run();
            self.store().poll_at(now);
            let progress = self.store().handle_admin(&mut request);
            self.store().poll();
            if let AdminProgress::Done(response) = progress {
                self.run();
                return response;
            }
        }
    }

    pub fn connections(&self) -> u64 {
        self.shards.iter().map(|shard| shard.report().connections).sum()
    }

    /// `core` is taken modulo the number of cores.
    pub fn open(&mut self, core: usize, identity: &str) -> Id {
        let (core, id) = (core % self.cores.len(), Id(self.clients.len()));
        let slots = &mut self.cores[core].slots;
        let handle = Handle { slot: slots.len() as u32, generation: id.0 as u16, epoch: 0 };
        slots.push(id);
        self.clients.push(Client::new(handle, identity));
        id
    }

    pub fn try_connect(
        &mut self,
        core: usize,
        identity: &str,
        connect: Connect<'_>,
    ) -> (Id, ConnAck<'static>) {
        let id = self.open(core, identity);
        (id, self.greet(id, connect))
    }

    pub fn greet(&mut self, id: Id, connect: Connect<'_>) -> ConnAck<'static> {
        match Packet::parse(self.ask(id, Packet::Connect(connect)).leak(), connect.version) {
            Ok(Some((Packet::ConnAck(answer), _))) => answer,
            other => panic!("{other:?} is no CONNACK"),
        }
    }

    /// A backend of MQTT 5, which asks for its session to be resumed.
    pub fn modern(&mut self, core: usize, client_id: &str, properties: &[Property<'_>]) -> Id {
        self.connect(core, "backend", modern(client_id, properties))
    }

    pub fn connect(&mut self, core: usize, identity: &str, connect: Connect<'_>) -> Id {
        let (id, answer) = self.try_connect(core, identity, connect);
        assert_eq!(answer.reason, Reason::Success);
        id
    }

    pub fn backend(&mut self, core: usize) -> Id {
        self.connect(core, "backend", clean(&format!("backend-{}", self.clients.len())))
    }

    pub fn reader(&mut self, core: usize, filter: &str, qos: u8) -> Id {
        let id = self.backend(core);
        assert_eq!(self.subscribe(id, filter, qos), qos);
        id
    }

    /// Gives the SUBACK's code at the moment that it arrives.
    pub fn subscribe(&mut self, id: Id, filter: &str, qos: u8) -> u8 {
        self.subscribe_with(id, wish(filter, qos), &[])
    }

    pub fn subscribe_with(
        &mut self,
        id: Id,
        wish: Subscription<'_>,
        properties: &[Property<'_>],
    ) -> u8 {
        let (packet_id, wishes) = (self[id].next_packet_id(), [wish]);
        let (subscriptions, properties) = (List::from(&wishes[..]), properties.into());
        let answer =
            self.ask(id, Packet::Subscribe(Subscribe { packet_id, subscriptions, properties }));
        let length = 3 + u8::from(self[id].version == Version::V5);
        assert_eq!(answer[..4], [&[0x90, length], &packet_id.get().to_be_bytes()[..]].concat());
        answer[answer.len() - 1]
    }

    /// Gives the reason code, if the version has one.
    pub fn unsubscribe(&mut self, id: Id, filter: &str) -> Option<u8> {
        let (packet_id, filters) = (self[id].next_packet_id(), [filter]);
        let answer = self.ask(
            id,
            Packet::Unsubscribe(Unsubscribe { packet_id, filters: List::from(&filters[..]) }),
        );
        assert_eq!((answer[0], &answer[2..4]), (0xb0, &packet_id.get().to_be_bytes()[..]));
        answer.get(5).copied()
    }

    /// Publishes, and waits for the PUBACK if there is to be one and then for all to settle.
    pub fn publish(
        &mut self,
        id: Id,
        topic: &str,
        payload: impl AsRef<[u8]>,
        qos: u8,
        retain: bool,
    ) {
        self[id].publish(topic, payload, qos, retain);
        self.run();
        assert_eq!(self[id].acknowledged().len(), qos.into());
    }

    pub fn ping(&mut self, id: Id) {
        assert_eq!(self.ask(id, Packet::PingReq), Packet::PingResp.to_vec(Version::V3));
    }

    pub fn disconnect(&mut self, id: Id) {
        self.run();
        self[id].send(Packet::Disconnect(Default::default()));
        self.run();
        assert!(self[id].is_closed);
    }

    fn ask(&mut self, id: Id, packet: Packet<'_>) -> Vec<u8> {
        self[id].send(packet);
        while self[id].replies.is_empty() {
            assert!(self.step(), "no answer to {packet:?}");
        }
        self[id].replies.pop_front().unwrap()
    }

    fn part(&self, allow_from: Vec<Vec<Prefix>>) -> BrokerPart {
        BrokerPart {
            broker: self.settings.clone(),
            allow_from,
            mount_points: self.mount_points.clone(),
            bridges: Default::default(),
        }
    }

    /// For each listener.
    pub fn allow_from(&mut self, networks: Vec<Vec<Prefix>>) {
        let part = self.part(networks);
        self.shards
            .iter_mut()
            .for_each(|shard| shard.reconfigure(part.clone(), Delivery::default()));
        self.run();
    }

    pub fn allow_origins(&mut self, origins: &[&str]) {
        self.cores
            .iter_mut()
            .for_each(|core| core.parser.reconfigure(parser_part(origins), Delivery::default()));
        self.run();
    }

    fn start_shard(
        &mut self,
        wiring: Wiring,
        mut links: Vec<(&str, usize, Link)>,
    ) -> (Host<Broker>, Mailbox<Exchange, Exchange>) {
        let (control, far) = Link::pair(16 << 10);
        links.push(("control", 0, control));
        let shard = start(wiring, links, self.part(Vec::new()), self.chance.next_u64());
        (shard, Mailbox::new(far, 1 << 20))
    }
}

impl Index<Id> for Rig {
    type Output = Client;

    fn index(&self, id: Id) -> &Client {
        &self.clients[id.0]
    }
}

impl IndexMut<Id> for Rig {
    fn index_mut(&mut self, id: Id) -> &mut Client {
        &mut self.clients[id.0]
    }
}

fn handle_of(message: Down) -> Handle {
    match message {
        Down::Data { connection, .. }
        | Down::Pause { connection }
        | Down::Resume { connection }
        | Down::Probe { connection }
        | Down::Close { connection, .. } => connection,
        _ => panic!("a broker never sends {message:?}"),
    }
}

pub fn clean(client_id: &str) -> Connect<'_> {
    Connect { client_id, clean_session: true, ..Connect::default() }
}

pub fn lasting(client_id: &str) -> Connect<'_> {
    Connect { client_id, clean_session: false, ..Connect::default() }
}

pub fn with_will<'a>(connect: Connect<'a>, topic: &'a str, text: &'a str) -> Connect<'a> {
    let will = Will { topic, payload: text.as_bytes(), qos: QoS::AtLeastOnce, ..Will::default() };
    Connect { will: Some(will), ..connect }
}

pub fn up_to(count: usize) -> Vec<usize> {
    (0..count).collect()
}

pub fn modern<'a>(client_id: &'a str, properties: &'a [Property<'a>]) -> Connect<'a> {
    Connect { version: Version::V5, client_id, properties: properties.into(), ..Connect::default() }
}

pub fn wish(filter: &str, qos: u8) -> Subscription<'_> {
    Subscription { filter, qos: QoS::try_from(qos).unwrap(), ..Subscription::default() }
}

fn parser_part(origins: &[&str]) -> WebSocketPart {
    let allowed = origins.iter().map(|&origin| origin.into()).collect();
    WebSocketPart { listeners: vec![OriginPolicy { allowed, has_tls: true }; 8] }
}

fn start_parser(link: Link) -> Host<WebSockets> {
    let settings = parser_part(&[OWN_ORIGIN]);
    start(Wiring::new(0, 1), vec![("websockets", 0, link)], settings, 0)
}

fn add_passwords(wiring: &mut Wiring) {
    let hash = ring::digest::digest(&ring::digest::SHA512, format!("{USER}salt").as_bytes());
    let user = User { name: USER, scheme: Scheme::Sha512, salt: b"salt", hash: hash.as_ref() };
    wiring.add_blob("passwords", encode_users(vec![user]).leak());
}

fn start_logins(links: Vec<Link>) -> Host<Logins> {
    let mut wiring = Wiring::new(0, links.len());
    add_passwords(&mut wiring);
    start(wiring, links.into_iter().map(|link| ("logins", 0, link)).collect(), (), 0)
}

fn start<C: Component>(
    mut wiring: Wiring,
    links: Vec<(&str, usize, Link)>,
    settings: C::Settings,
    seed: u64,
) -> Host<C> {
    links.into_iter().for_each(|(name, core, link)| wiring.add_link(name, "peer", core, link));
    Host::start(wiring, settings, Context::seeded(seed), HEAP_BYTES)
}

/// Like [`Host::step`], but with `skip` a component that is due has to wait for its next turn.
fn step_unless<C: Component>(skip: bool, host: &mut Host<C>, now: Instant) -> bool {
    if skip { host.is_due(now) } else { host.step(now) }
}
