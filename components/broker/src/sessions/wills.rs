//! A connection's will, from its CONNECT to its end. The shard has one copy, and the store another,
//! for the case that the shard or the power fails.

use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::presence::WillOutcome;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::WillEnd;

use crate::auth::Auth;
use crate::connections::{Connection, Connections};
use crate::message::OwnedMessage;
use crate::store::{KeptWill, Store};
use crate::turn::Turn;

/// Sends the connection's will to the store, and says whether it has one.
pub(super) fn store_will(
    slot: Slot,
    connections: &mut Connections,
    auth: &Auth,
    store: &mut Store,
    turn: &Turn,
) -> Result<bool, OutOfMemory> {
    let connection = &connections[slot];
    let Some(will) = connection.terms.will() else { return Ok(false) };
    let (principal, key) = (&connection.principal, connection.principal.session_key());
    let chain = auth.issuer(principal).map_or(&[][..], |issuer| &issuer.chain.authorities);
    let marks: Vec<_> = chain.iter().take(u8::MAX.into()).map(|mark| mark.0).collect();
    let kept = KeptWill {
        publisher: connection.as_publisher(connections.account(slot), None),
        delay_s: will.delay_s,
        listener: principal.listener(),
        address: connections.address(slot).into(),
        has_assigned_id: principal.has_assigned_id(),
        tail: turn.memory.join(&[&key, marks.as_flattened(), will.message.bytes()])?,
        key_bytes: key.len() as u32,
        authorities: marks.len() as u8,
    };
    store.keep_will(connection.id(), kept);
    connections[slot].terms.note_will_stored();
    Ok(true)
}

/// The store must not publish a will that the shard has dropped.
pub(super) fn discard_dropped_will(connection: &mut Connection, store: &mut Store) {
    if connection.terms.will().is_none() && connection.terms.take_stored_will() {
        store.end_will(connection.id(), WillEnd::Discard);
    }
}

/// For a connection that has ended. Gives the will if it is to be published now, and the caller
/// must then end it in the store. A delayed will is left to the store.
pub fn end_will(
    connection: &mut Connection,
    auth: &mut Auth,
    store: &mut Store,
) -> (Option<OwnedMessage>, WillOutcome) {
    auth.review_will(connection.slot(), &mut connection.principal, &mut connection.terms);
    match connection.terms.take_will() {
        Some(will) if connection.is_accepted() && will.delay_s == 0 => {
            (Some(will.message), WillOutcome::Published)
        }
        Some(_) if connection.is_accepted() => {
            store.end_will(connection.id(), WillEnd::Delay);
            (None, WillOutcome::Delayed)
        }
        Some(_) | None => {
            discard_dropped_will(connection, store);
            (None, WillOutcome::None)
        }
    }
}
