//! What a bridge asks of the store beside MQTT.

use alloc::vec::Vec;

use bulkhead_protocol_mqtt::bridge::FromShard;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};

use crate::cause::Cause;
use crate::connections::Connections;
use crate::outbox::ReportTo;
use crate::store::Store;
use crate::transport::{BridgeRequest, Transport};
use crate::turn::Turn;

/// An error is the reason to close the connection.
pub fn on_request(
    slot: Slot,
    request: BridgeRequest<'_>,
    connections: &mut Connections,
    store: &mut Store,
    turn: &Turn,
) -> Result<(), Cause> {
    let connection = &connections[slot];
    let session = connection.session.filter(|_| connection.is_accepted());
    let (id, session) = (connection.id(), session.ok_or(Cause::WrongDirection)?);
    let copy = |bytes: &[u8]| turn.memory.join(&[bytes]).map_err(|_| Cause::OutOfMemory);
    match request {
        BridgeRequest::SetAside(packet_id, reason) => {
            let in_flight = &mut connections.touch(slot).outbox.in_flight;
            if let Some(ReportTo::Store(position)) = in_flight.give_up(packet_id)? {
                store.set_aside(id, session, position, copy(reason.as_bytes())?);
            }
        }
        BridgeRequest::Start => connections.touch(slot).outbox.open_barrier(),
        BridgeRequest::Resume => {
            let publishing = &mut connections.touch(slot).publishing;
            (publishing.is_refused, publishing.last_request) = (false, None);
            store.forget_refused(id);
        }
        BridgeRequest::ReadState => store.read_bridge_state(id, session),
        BridgeRequest::KeepState { state, is_new_session } => {
            let state = copy(state)?;
            if is_new_session {
                store.reset_bridge(id, session);
            }
            store.keep_bridge_state(id, session, state);
        }
    }
    Ok(())
}

/// `state` is the one that was read, or `None` if one was kept.
pub fn on_state(
    id: ConnectionId,
    state: Option<Vec<u8>>,
    connections: &Connections,
    transport: &mut Transport,
) {
    // A reset that has failed is closing it.
    let Some(slot) = connections.find(id).filter(|&it| !connections[it].is_closing()) else {
        return;
    };
    match state {
        Some(state) => transport.answer_bridge(slot, FromShard::State, state),
        None => transport.answer_bridge(slot, FromShard::StateKept, Vec::new()),
    }
}
