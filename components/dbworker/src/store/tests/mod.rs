//! The store as a whole, without channels.

mod delivery;
mod determinism;
mod links;
mod released;
mod restarts;
mod sessions;
mod shares;
mod work;

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::rc::Rc;

use bulkhead_database::{COPIES, Database, Disk};
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_ipc::{HeapGauge, HeapUsage};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{
    Answer, Item, NEVER, Optional, Options, Position, Publisher, RecordId, Refuse, Remainder,
    SessionId, ToStore,
};
use bulkhead_routing::owner_of;
use bulkhead_settings::{BrokerListener, QueueFull, Role, StoreSettings};

use crate::store::{Reply, Request, Store, memory};

const DEVICE: usize = 0;
const BACKEND: usize = 1;

/// A device may read what is meant for it, and `fleet/#`.
fn settings() -> StoreSettings {
    let role = |name: &str, subscribe: &[&str], share_percent, when_queue_full| Role {
        name: name.into(),
        members: vec![name.into()],
        publish: vec!["#".into()],
        subscribe: subscribe.iter().map(|&rule| rule.into()).collect(),
        max_queued_messages: None,
        share_percent,
        when_queue_full,
        ..Role::without_rights()
    };
    StoreSettings {
        roles: vec![
            role("device", &["devices/{id}/#", "fleet/#"], 25, QueueFull::EndSession),
            role("backend", &["#"], 80, QueueFull::Refuse),
            role("operator", &["#"], 25, QueueFull::EndSession),
        ],
        listeners: vec![(8883, BrokerListener::default())],
        operator_role: 2,
        telemetry_topics: vec!["logged/#".into()],
        links: Default::default(),
    }
}

fn key(identity: &str, client_id: &str) -> Vec<u8> {
    [&[1, identity.len() as u8], identity.as_bytes(), client_id.as_bytes()].concat()
}

fn open_request(identity: &str) -> ToStore {
    let owner = owner_of(1, identity);
    ToStore::Open { owner, listener: 0, creates: true, is_held: false, expiry_s: NEVER }
}

fn publish_request(identity: &str, session: Option<SessionId>) -> ToStore {
    let owner = NonZeroU64::new(owner_of(1, identity));
    ToStore::Publish {
        publisher: Publisher {
            session: session.into(),
            owner,
            max_retained: u32::MAX,
            affinity: 0,
        },
        share_percent: if identity == "backend" { 80 } else { 25 },
        receipt: None,
        previous: None,
        refuse: Refuse::IfPreviousInDoubt,
    }
}

fn subscribe_request(session: SessionId, options: Options) -> ToStore {
    ToStore::Subscribe { session, options, with_retained: true, group: Optional::NONE }
}

fn fetch_request(session: SessionId, max_messages: u16) -> ToStore {
    let (after, after_retained) = (Optional::NONE, Optional::NONE);
    ToStore::Fetch { session, after, after_retained, through: Position::MAX, max_messages }
}

fn positions(reply: &Reply) -> Vec<Position> {
    let position = |(item, _): &(Item, _)| match *item {
        Item::Queued { position, .. } => position,
        other => panic!("{other:?}"),
    };
    reply.items.iter().map(position).collect()
}

struct Fixture {
    store: Store,
    disk: Rc<RefCell<ModelDisk>>,
    requests: u64,
}

impl Fixture {
    fn new(pages: u64) -> Self {
        Self::with_heap(pages, 64 << 20)
    }

    fn with_heap(pages: u64, heap_bytes: usize) -> Self {
        let mut volumes = Vec::from(COPIES.map(|copy| (copy, pages)));
        volumes.push((Volume::Journal, 4096));
        Self::on(Rc::new(RefCell::new(ModelDisk::new(&volumes))), heap_bytes, 1)
    }

    fn on(disk: Rc<RefCell<ModelDisk>>, capacity_bytes: usize, hash_key: u8) -> Self {
        let usage = HeapUsage { capacity_bytes, used_bytes: 0, free_bytes: usize::MAX / 2 };
        let heap = HeapGauge::new(move || usage);
        let database = Database::open(&(disk.clone() as Disk), memory::budget(&heap)).unwrap();
        let mut store =
            Store::load(database, &[hash_key; 16], 1, Rc::new(settings()), heap).unwrap();
        store.set_time(1000);
        Self { store, disk, requests: 0 }
    }

    fn restarted(mut self) -> Self {
        self.commit();
        let Self { store, disk, requests } = self;
        drop(store);
        Self { requests, ..Self::on(disk, 64 << 20, 1) }
    }

    fn set_role(&mut self, role: usize, change: impl FnOnce(&mut Role)) {
        let mut settings = settings();
        change(&mut settings.roles[role]);
        self.store.set_settings(Rc::new(settings));
    }

    fn request(&mut self, head: ToStore, tail: &[u8]) -> Request {
        self.requests += 1;
        let id = RecordId { incarnation: 1, request: self.requests };
        Request::new(0, id, head, Some(Rc::new(tail.into()))).unwrap()
    }

    fn ask(&mut self, head: ToStore, tail: &[u8]) -> Reply {
        if self.store.is_transaction_large() {
            self.commit();
        }
        let request = self.request(head, tail);
        self.store.serve(&request).unwrap()
    }

    fn commit(&mut self) {
        self.store.commit().unwrap();
        if self.store.database().needs_checkpoint() {
            self.store.database().checkpoint().unwrap();
        }
    }

    fn sweep(&mut self) {
        while self.store.needs_sweep() {
            self.store.sweep(1024).unwrap();
            self.commit();
        }
    }

    /// Gives the session, and whether it was there already.
    fn try_open(&mut self, identity: &str, client_id: &str) -> Option<(SessionId, bool)> {
        match self.ask(open_request(identity), &key(identity, client_id)).answer {
            Answer::Opened { session, is_resumed, .. } => Some((session, is_resumed)),
            _ => None,
        }
    }

    fn subscribe(&mut self, session: SessionId, filter: &str) -> bool {
        self.ask(subscribe_request(session, Options(1)), filter.as_bytes()).answer == Answer::Done
    }

    fn subscriber(&mut self, identity: &str, client_id: &str, filter: &str) -> SessionId {
        let (session, _) = self.try_open(identity, client_id).unwrap();
        assert!(self.subscribe(session, filter));
        session
    }

    fn exists(&self, session: SessionId) -> bool {
        self.store.sessions.locate(session).is_ok()
    }

    fn send(&mut self, identity: &str, message: Message<'_>) -> bool {
        !self.ask(publish_request(identity, None), &message.to_vec()).answer.is_refusal()
    }

    fn publish(&mut self, identity: &str, topic: &str, bytes: usize) -> bool {
        self.send(
            identity,
            Message { topic, payload: &vec![0; bytes], qos: 1, ..Message::default() },
        )
    }

    fn retain(&mut self, identity: &str, topic: &str, bytes: usize) -> bool {
        let payload = &vec![0; bytes];
        self.send(identity, Message { topic, payload, qos: 1, retain: true, ..Message::default() })
    }

    /// Publishes until that is refused, and gives how many were taken.
    fn fill(&mut self, identity: &str, topic: &str, bytes: usize) -> usize {
        let count = (0..100_000).take_while(|_| self.publish(identity, topic, bytes)).count();
        assert!(count < 100_000);
        count
    }

    /// Fetches and acknowledges one page, and says whether there is more.
    fn take_page(&mut self, session: SessionId, taken: &mut Vec<Rc<Vec<u8>>>) -> bool {
        let reply = self.ask(fetch_request(session, 256), &[]);
        for position in positions(&reply) {
            self.ask(ToStore::Acknowledge { session, position }, &[]);
        }
        taken.extend(reply.items.into_iter().map(|(_, tail)| tail));
        let Answer::Fetched { remainder, .. } = reply.answer else { panic!("{:?}", reply.answer) };
        remainder != Remainder::None
    }

    fn drain(&mut self, session: SessionId) -> Vec<Rc<Vec<u8>>> {
        let mut taken = Vec::new();
        while self.take_page(session, &mut taken) {}
        taken
    }

    fn used_bytes(&self) -> u64 {
        self.store.txn.counters.used_bytes()
    }
}
