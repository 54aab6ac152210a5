//! Who comes and goes, as messages under `$SYS/presence/`.

use core::net::SocketAddr;

use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::presence::{Disconnection, Event, Instance, RESTARTED_TOPIC};

use crate::auth::Principal;
use crate::message::OwnedMessage;
use crate::peers::Peers;
use crate::routing::Routing;
use crate::turn::Turn;

/// The event for a client that has connected, or has disconnected, if anybody may want it.
pub fn presence_event(
    principal: &Principal,
    address: SocketAddr,
    disconnection: Option<Disconnection>,
    routing: &mut Routing,
    peers: &Peers,
    turn: &mut Turn,
) -> Option<OwnedMessage> {
    let names = principal.names();
    let event = Event {
        identity: names.identity,
        client_id: names.client_id,
        login: principal.login().name(),
        address,
        unix_ms: turn.unix_ms,
        instance: instance(peers),
        disconnection,
    };
    let topic = event.topic();
    if !routing.is_wanted(&topic) {
        return None;
    }
    message(&topic, &event.payload(), turn)
}

/// The event that says that the connections of this shard's earlier lives have ended.
pub fn restart_event(peers: &Peers, turn: &mut Turn) -> Option<OwnedMessage> {
    let shards = peers.shards.other_cores().count() + 1;
    message(RESTARTED_TOPIC, &instance(peers).restarted_payload(shards, turn.unix_ms), turn)
}

fn instance(peers: &Peers) -> Instance {
    Instance { core: peers.shards.core().into(), incarnation: peers.store.incarnation() }
}

fn message(topic: &str, payload: &str, turn: &mut Turn) -> Option<OwnedMessage> {
    let message = Message { topic, payload: payload.as_bytes(), qos: 1, ..Message::default() };
    OwnedMessage::copy(&message, &turn.memory)
        .inspect_err(|_| turn.counters.out_of_memory += 1)
        .ok()
}
