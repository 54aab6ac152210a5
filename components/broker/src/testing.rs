//! For the parts' own tests: the lowest parts of the first of two shards, whose store and whose
//! other shard the test plays.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bulkhead_ipc::{
    Arrival, BufferedChannel, Context, HeapGauge, HeapUsage, Inbox, Link, Protocol,
};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, ShardMessage, Slot};
use bulkhead_protocol_mqtt::store::{Answer, FromStore, Notice, ToStore};
use bulkhead_protocol_net::stream::{Endpoint, Handle};
use bulkhead_settings::{BrokerListener, BrokerPart, BrokerSettings, ClientIdRule, Role};

use crate::auth::Auth;
use crate::connections::{Carrier, Connections};
use crate::ids::GlobalId;
use crate::message::OwnedMessage;
use crate::peers::Peers;
use crate::routing::Routing;
use crate::shards::Shards;
use crate::store::{Completion, Store, StoreEvent};
use crate::turn::Turn;

const HEAP_BYTES: usize = 32 << 20;

/// Every identity may use the topics below its own name, and all those below `open`.
pub fn settings() -> BrokerPart {
    let rules = vec!["{id}/#".into(), "open/#".into()];
    let device = Role {
        name: "device".into(),
        client_id: ClientIdRule::Any,
        publish: rules.clone(),
        subscribe: rules,
        ..Role::without_rights()
    };
    let members = vec!["operator".into()];
    let broker = BrokerSettings {
        roles: vec![device, Role { name: "operator".into(), members, ..Role::without_rights() }],
        listeners: vec![BrokerListener::default()],
        operator_role: 1,
        max_packet_bytes: 1 << 20,
        max_keep_alive_s: None,
        receive_maximum: 16,
        telemetry_topics: Vec::new(),
        link_topics: Vec::new(),
        login_s: 60,
    };
    BrokerPart {
        broker,
        allow_from: Vec::new(),
        mount_points: Vec::new(),
        bridges: Default::default(),
    }
}

pub fn message(topic: &str, qos: u8) -> Message<'_> {
    Message { topic, payload: b"payload", qos, ..Message::default() }
}

/// A connection of the other shard.
pub fn remote(slot: u32) -> GlobalId {
    GlobalId { core: 1, connection: ConnectionId { slot: Slot(slot), serial: 1 } }
}

pub struct Fixture {
    pub turn: Turn,
    pub auth: Auth,
    pub connections: Connections,
    pub peers: Peers,
    pub routing: Routing,
    pub inbox: Inbox,
    pub store: BufferedChannel<FromStore, ToStore>,
    other_shard: BufferedChannel<ShardMessage, ShardMessage>,
    next_answer: u64,
    free_bytes: Arc<AtomicUsize>,
}

impl Fixture {
    pub fn new() -> Self {
        let free_bytes = Arc::new(AtomicUsize::new(HEAP_BYTES));
        let (gauge, mut context) = (free_bytes.clone(), Context::seeded(0));
        context.heap = HeapGauge::new(move || {
            let free_bytes = gauge.load(Ordering::Relaxed);
            HeapUsage {
                capacity_bytes: HEAP_BYTES,
                used_bytes: HEAP_BYTES - free_bytes,
                free_bytes,
            }
        });
        let turn = Turn::new(&context);
        let [(store, far_store), (shard, far_shard)] = [(); 2].map(|()| Link::pair(64 << 10));
        let mut fixture = Self {
            auth: Auth::new(settings(), Default::default()).unwrap(),
            connections: Connections::new(0, 0x9e37_79b9_7f4a_7c15, &turn),
            peers: Peers::new(
                Store::new(store, 7, [1; 16], &turn),
                Shards::new(0, vec![shard], 0, &turn),
            ),
            routing: Routing::new(&[1; 16], 2).unwrap(),
            inbox: Inbox::default(),
            store: BufferedChannel::new(far_store, &context.heap),
            other_shard: BufferedChannel::new(far_shard, &context.heap),
            next_answer: 0,
            free_bytes,
            turn,
        };
        fixture.connections.set_roles(fixture.auth.settings());
        fixture.hear_store(FromStore::Notice(Notice::Welcome { key: [1; 16] }), &[]);
        fixture.hear_store(FromStore::Notice(Notice::Announced), &[]);
        let subscriptions = fixture.routing.subscriptions();
        while fixture.peers.shards.announce(1, subscriptions, Slot(0), 7).is_some() {}
        fixture.sent_to_store();
        fixture.sent_to_shard();
        fixture
    }

    pub fn set_free_percent(&self, percent: usize) {
        self.free_bytes.store(HEAP_BYTES / 100 * percent, Ordering::Relaxed);
    }

    /// A connection that has shown a certificate, and has yet to send its CONNECT.
    pub fn open(&mut self, identity: &str) -> Slot {
        self.open_on(Carrier::Stream, identity)
    }

    pub fn open_on(&mut self, carrier: Carrier, identity: &str) -> Slot {
        let (address, identity) = ([192, 0, 2, 1].into(), identity.as_bytes());
        let (principal, _) = self.auth.identify(0, address, identity).unwrap();
        let handle = Handle { slot: self.connections.end().0, ..Handle::default() };
        let peer = Endpoint::from(std::net::SocketAddr::new(address, 50_000));
        self.connections.open(handle, peer, principal, carrier, &self.turn.memory).unwrap()
    }

    pub fn connect(&mut self, identity: &str) -> Slot {
        let slot = self.open(identity);
        self.connections.accept(slot);
        slot
    }

    pub fn owned(&self, topic: &str, qos: u8) -> OwnedMessage {
        OwnedMessage::copy(&message(topic, qos), &self.turn.memory).unwrap()
    }

    /// Takes all that a connection can be sent now.
    pub fn wire(&mut self, slot: Slot) -> Vec<u8> {
        let Some((outbox, terms)) = self.connections[slot].outbox_and_terms() else {
            return Vec::new();
        };
        outbox.fill_wire(1 << 30, terms, None, &mut self.turn).unwrap();
        let bytes = outbox.wire().to_vec();
        outbox.advance(bytes.len(), self.turn.now);
        bytes
    }

    pub fn hear_store(&mut self, message: FromStore, tail: &[u8]) -> Option<Completion> {
        assert!(self.store.try_send(message, &[tail]));
        let event = self.peers.store.receive(&mut self.inbox, &mut self.turn).unwrap();
        if let StoreEvent::Completed(completion) = event { Some(completion) } else { None }
    }

    /// Answers the oldest request.
    pub fn answer(&mut self, answer: Answer) -> Option<Completion> {
        let request = self.next_answer;
        self.next_answer += 1;
        self.hear_store(FromStore::Answer { request, answer }, &[])
    }

    pub fn sent_to_store(&mut self) -> Vec<ToStore> {
        drain(&mut self.store, &mut self.inbox)
    }

    pub fn sent_to_shard(&mut self) -> Vec<ShardMessage> {
        drain(&mut self.other_shard, &mut self.inbox)
    }

    /// To either shard.
    pub fn sent_to_shards(&mut self) -> Vec<ShardMessage> {
        let mut messages = self.sent_to_shard();
        messages.extend(std::iter::from_fn(|| Some(self.peers.shards.pop_loopback()?.0)));
        messages
    }
}

fn drain<Tx: Protocol + Copy, Rx: Protocol>(
    channel: &mut BufferedChannel<Tx, Rx>,
    inbox: &mut Inbox,
) -> Vec<Rx> {
    let mut messages = Vec::new();
    while let Some(arrival) = channel.receive(inbox) {
        if let Arrival::Message(message, _) = arrival {
            messages.push(message);
        }
    }
    messages
}
