//! The component, with its disk and its peers.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bulkhead_database::COPIES;
use bulkhead_dbworker::DbWorker;
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::{ModelDisk, ModelDriver, SharedDisk};
use bulkhead_harness::{Host, connect};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse};
use bulkhead_ipc::{
    AdminProgress, Arrival, BufferedChannel, Channel, Component, Context, Discontinuity, Event,
    HeapGauge, HeapUsage, Link, Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_mqtt::export::{FromExport, ToExport};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{
    Answer, FromStore, Item, NEVER, Optional, Options, Position, Publisher, Refuse, Remainder,
    SessionId, ToStore,
};
use bulkhead_protocol_mqtt::telemetry::{FromLog, ToLog};
use bulkhead_routing::owner_of;
use bulkhead_settings::{BrokerListener, QueueFull, Role, StoreSettings};

pub const LOGGED_TOPIC: &str = "t/logged";

const NOBODY: Publisher =
    Publisher { session: Optional::NONE, owner: None, max_retained: 0, affinity: 0 };
pub const PUBLISH: ToStore = publish_as(NOBODY);

pub const OPERATOR_KEY: &[u8] = b"\x01\x08operatorany";

pub type Request = (ToStore, Vec<u8>);

pub fn disk_of(pages: u64, journal_blocks: u64) -> ModelDisk {
    let mut volumes = Vec::from(COPIES.map(|copy| (copy, pages)));
    volumes.push((Volume::Journal, journal_blocks));
    ModelDisk::new(&volumes)
}

pub const fn publish_as(publisher: Publisher) -> ToStore {
    ToStore::Publish {
        publisher,
        share_percent: 100,
        receipt: None,
        previous: None,
        refuse: Refuse::IfPreviousRefused,
    }
}

pub fn fetch_after(session: SessionId, after: Option<Position>, max_messages: u16) -> ToStore {
    ToStore::Fetch {
        session,
        after: after.into(),
        after_retained: Optional::NONE,
        through: Position::MAX,
        max_messages,
    }
}

/// Whether a publish was stored or else refused as full.
#[track_caller]
pub fn is_stored(answer: Answer) -> bool {
    assert!(matches!(answer, Answer::Published { .. } | Answer::Full), "{answer:?}");
    answer != Answer::Full
}

pub fn record(topic: &str, payload: &[u8], retain: bool) -> Request {
    (PUBLISH, Message { topic, payload, qos: 1, retain, ..Message::default() }.to_vec())
}

pub fn subscribe(session: SessionId, qos: u32) -> ToStore {
    ToStore::Subscribe {
        session,
        options: Options(qos),
        with_retained: true,
        group: Optional::NONE,
    }
}

/// The limits of the queues of the roles that [`settings`] has, each with and without `refuse`.
const LIMITS: [u32; 7] = [0, 1, 2, 9, 99, 1000, u32::MAX];

/// Of an identity in the role with that limit. With `u32::MAX` it has none.
pub fn key_of(client_id: &[u8], max_messages: u32, refuses: bool) -> Vec<u8> {
    let identity = format!("{max_messages}-{refuses}");
    [&[1, identity.len() as u8], identity.as_bytes(), client_id].concat()
}

pub fn open_key(key: &[u8]) -> Request {
    let owner = owner_of(1, str::from_utf8(&key[2..][..key[1].into()]).unwrap());
    (
        ToStore::Open { owner, listener: 0, creates: true, is_held: false, expiry_s: NEVER },
        key.into(),
    )
}

pub fn open(client_id: &[u8], max_messages: u32, refuses: bool) -> Request {
    open_key(&key_of(client_id, max_messages, refuses))
}

pub fn payload_of(tail: &[u8]) -> Vec<u8> {
    Message::parse(tail).unwrap().payload.into()
}

/// An identity that no role names has the first, which ends a session whose queue is full.
pub fn settings() -> StoreSettings {
    let all =
        Role { subscribe: vec!["#".into()], max_queued_messages: None, ..Role::without_rights() };
    let mut roles =
        vec![Role { when_queue_full: QueueFull::EndSession, share_percent: 25, ..all.clone() }];
    for (limit, refuses) in LIMITS.into_iter().flat_map(|limit| [(limit, false), (limit, true)]) {
        roles.push(Role {
            members: vec![format!("{limit}-{refuses}")],
            max_queued_messages: (limit < u32::MAX).then_some(limit),
            when_queue_full: if refuses { QueueFull::Refuse } else { QueueFull::DropOldest },
            share_percent: 100,
            ..all.clone()
        });
    }
    let operator_role = roles.len() as u8;
    roles.push(Role { members: vec!["operator".into()], ..all });
    StoreSettings {
        telemetry_topics: vec![LOGGED_TOPIC.into()],
        roles,
        listeners: vec![(8883, BrokerListener::default())],
        operator_role,
        links: Default::default(),
    }
}

pub struct Bench {
    pub disk: SharedDisk,
    /// What the telemetry log has been sent.
    pub logged: BTreeMap<u64, Vec<u8>>,
    /// The channel of the first instance of each kind of export, NATS first.
    pub exports: [Channel<FromExport, ToExport>; 2],
    settings: StoreSettings,
    host: Host<DbWorker>,
    driver: ModelDriver,
    shard: BufferedChannel<ToStore, FromStore>,
    log: BufferedChannel<FromLog, ToLog>,
    answers: Vec<(FromStore, Vec<u8>)>,
}

impl Bench {
    pub fn new() -> Self {
        Self::on(disk_of(1024, 512))
    }

    pub fn on(disk: ModelDisk) -> Self {
        Self::with_heap(disk, 64 << 20)
    }

    /// A small heap makes for a small cache, and keeps little of the log in memory.
    pub fn with_heap(disk: ModelDisk, capacity_bytes: usize) -> Self {
        Self::start(disk, capacity_bytes, settings(), 1)
    }

    pub fn start(
        disk: ModelDisk,
        capacity_bytes: usize,
        settings: StoreSettings,
        seed: u64,
    ) -> Self {
        let (disk, mut context) = (SharedDisk::new(disk), Context::seeded(seed));
        let usage = HeapUsage { capacity_bytes, used_bytes: 0, free_bytes: usize::MAX / 2 };
        context.heap = HeapGauge::new(move || usage);
        let (driver, disk_link) = ModelDriver::with_link(disk.clone());
        let mut wiring = Wiring::new(0, 1);
        wiring.waiter = driver.waiter();
        wiring.add_link("disk", "blockdriver", 0, disk_link);
        let exports = ["export-nats.0", "export-http.0"].map(|name| {
            let (near, far) = Link::pair(128 << 10);
            wiring.add_link("queue", name, 0, near);
            Channel::new(far)
        });
        let mut bench = Self {
            exports,
            settings: settings.clone(),
            disk,
            logged: BTreeMap::new(),
            driver,
            shard: BufferedChannel::new(connect(&mut wiring, "store", 128), &context.heap),
            log: BufferedChannel::new(connect(&mut wiring, "journal", 64), &context.heap),
            host: Host::start_in(wiring, settings, context),
            answers: Vec::new(),
        };
        bench.greet(1, 0);
        bench
    }

    /// The disk keeps its cache. The shard must greet it again.
    pub fn restart(&mut self) {
        self.host.restart(self.settings.clone());
        self.run();
    }

    /// The store has no turn yet.
    pub fn apply(&mut self, settings: StoreSettings) {
        self.settings = settings.clone();
        self.host.reconfigure(settings, Default::default());
    }

    /// As after a snapshot of the running machine was restored.
    pub fn tell_of_new_generation(&mut self) {
        self.host.context.discontinuity = Some(Discontinuity::NewGeneration);
        self.host.poll();
        self.host.context.discontinuity = None;
    }

    pub fn report(&self) -> Report {
        self.host.report()
    }

    /// Sends an export's requests, and gives all that it is then sent.
    pub fn ask_as_export(
        &mut self,
        export: usize,
        requests: &[(FromExport, &[u8])],
    ) -> Vec<(ToExport, Vec<u8>)> {
        while self.exports[export].peer_has_restarted() {
            self.exports[export].receive(&mut self.host.context.inbox);
        }
        requests.iter().for_each(|&(head, tail)| self.exports[export].send(head, tail).unwrap());
        let mut answers = Vec::new();
        loop {
            self.run();
            let before = answers.len();
            while let Some(event) = self.exports[export].receive(&mut self.host.context.inbox) {
                let Event::Message(head, tail) = event else { panic!("the store has restarted") };
                answers.push((head, tail.to_vec()));
            }
            if answers.len() == before {
                return answers;
            }
        }
    }

    pub fn greet(&mut self, incarnation: u64, next_request: u64) {
        self.ask(ToStore::Hello { incarnation, next_request, key: [1; 16], key_in_use: true }, &[]);
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.host.component().refusal()
    }

    pub fn is_ready(&self) -> bool {
        self.host.component().is_ready()
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.host.counter(name)
    }

    fn run(&mut self) {
        let mut is_busy = true;
        while is_busy {
            is_busy = self.shard.flush() | self.driver.poll();
            self.host.poll();
            while let Some(arrival) = self.shard.receive(&mut self.host.context.inbox) {
                is_busy = true;
                if let Arrival::Message(answer, tail) = arrival {
                    self.answers.push((answer, tail.bytes().into()));
                }
            }
            while let Some(arrival) = self.log.receive(&mut self.host.context.inbox) {
                is_busy = true;
                if let Arrival::Message(ToLog::Append { offset, .. }, tail) = arrival {
                    self.logged.insert(offset, payload_of(tail.bytes()));
                }
            }
            is_busy |= self.host.wake == Wake::Now || self.shard.backlog_bytes() > 0;
        }
    }

    pub fn pass_seconds(&mut self, seconds: u64) {
        let end = self.host.context.now + Duration::from_secs(seconds);
        while self.host.context.now < end {
            self.host.context.now =
                if let Wake::At(at) = self.host.wake { at.min(end) } else { end };
            self.run();
        }
    }

    /// Lets no time pass, so nothing is tidied meanwhile.
    pub fn handle_admin(&mut self, mut request: AdminRequest) -> AdminResponse {
        loop {
            if let AdminProgress::Done(response) = self.host.handle_admin(&mut request) {
                return response;
            }
        }
    }

    /// Has the log say that it has flushed all below `next_offset`.
    pub fn confirm_log(&mut self, next_offset: u64) {
        self.log.send(FromLog::Durable { next_offset }, None);
        self.run();
    }

    /// Sends them all before the store has its turn.
    pub fn ask_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Vec<(FromStore, Vec<u8>)> {
        requests.into_iter().for_each(|(head, tail)| self.shard.send(head, Some(&Rc::new(tail))));
        self.run();
        std::mem::take(&mut self.answers)
    }

    pub fn ask(&mut self, request: ToStore, tail: &[u8]) -> Vec<FromStore> {
        self.ask_all([(request, tail.into())]).into_iter().map(|(answer, _)| answer).collect()
    }

    pub fn answer(&mut self, request: ToStore, tail: &[u8]) -> Answer {
        match self.ask(request, tail).pop() {
            Some(FromStore::Answer { answer, .. }) if answer.fits(request) => answer,
            other => panic!("{other:?} is no answer to {request:?}"),
        }
    }

    /// Gives the session, and whether it was there already.
    pub fn open(&mut self, request: ToStore, key: &[u8]) -> (SessionId, bool) {
        match self.answer(request, key) {
            Answer::Opened { session, is_resumed, .. } => (session, is_resumed),
            other => panic!("{other:?} opens no session"),
        }
    }

    pub fn open_as(&mut self, (request, key): Request) -> (SessionId, bool) {
        self.open(request, &key)
    }

    /// Says whether it was stored.
    pub fn publish(&mut self, topic: &str, retain: bool) -> bool {
        is_stored(self.answer(PUBLISH, &record(topic, b"x", retain).1))
    }

    pub fn subscriber(
        &mut self,
        key: &[u8],
        max_messages: u32,
        refuse_when_full: bool,
    ) -> SessionId {
        let (session, _) = self.open_as(open(key, max_messages, refuse_when_full));
        assert_eq!(self.answer(subscribe(session, 1), b"t/#"), Answer::Done);
        session
    }

    /// The whole queue: each message's position and payload.
    pub fn fetch(&mut self, session: SessionId) -> Vec<(Position, Vec<u8>)> {
        self.try_fetch(session).0
    }

    pub fn is_fetched_whole(&mut self, session: SessionId) -> bool {
        self.try_fetch(session).1
    }

    fn try_fetch(&mut self, session: SessionId) -> (Vec<(Position, Vec<u8>)>, bool) {
        let mut queue: Vec<(Position, Vec<u8>)> = Vec::new();
        let (mut after, mut after_retained) = (Optional::NONE, Optional::NONE);
        loop {
            let fetch = ToStore::Fetch {
                session,
                after,
                after_retained,
                through: Position::MAX,
                max_messages: 50,
            };
            for (answer, tail) in self.ask_all([(fetch, Vec::new())]) {
                match answer {
                    FromStore::Item(Item::Queued { position, .. }) => {
                        let is_retained = position >= Position::FIRST_RETAINED;
                        *if is_retained { &mut after_retained } else { &mut after } =
                            Some(position).into();
                        queue.push((position, payload_of(&tail)))
                    }
                    FromStore::Answer {
                        answer: Answer::Fetched { remainder: Remainder::More, .. },
                        ..
                    } => {}
                    FromStore::Notice(_) => {}
                    other => {
                        return (
                            queue,
                            matches!(
                                other,
                                FromStore::Answer { answer: Answer::Fetched { .. }, .. }
                            ),
                        );
                    }
                }
            }
        }
    }

    pub fn queue(&mut self, session: SessionId) -> Vec<Position> {
        self.fetch(session).into_iter().map(|(position, _)| position).collect()
    }
}
