//! A PUBLISH that is answered but not routed: a repeat at QoS 2, a command, one that is denied, or
//! one from a bridge that the store has refused.

use bulkhead_mqtt::{Delivery, QoS, Reason, Version};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_settings::WhenDenied;

use super::acks::acknowledge;
use crate::auth::{Auth, Denial};
use crate::cause::Cause;
use crate::connections::{Connection, Connections};
use crate::shards::Shards;
use crate::turn::Turn;

/// The answer to a message, if that follows from the connection's earlier ones. A QoS 2 message is
/// routed when it first comes, and its packet id is kept until the PUBREL.
#[inline]
pub fn known_answer(connection: &Connection, delivery: Delivery) -> Option<Reason> {
    let (packet_id, publishing) = (delivery.packet_id()?, &connection.activity()?.publishing);
    if publishing.is_refused {
        return Some(Reason::QuotaExceeded);
    }
    let is_repeat = delivery.qos() == QoS::ExactlyOnce && publishing.receipts.contains(&packet_id);
    is_repeat.then_some(Reason::Success)
}

/// Whether the answer would overtake those to earlier messages, or a close take them with it.
pub fn must_wait(connection: &Connection, is_repeat: bool) -> bool {
    let may_close = connection.terms.version == Version::V3 && !is_repeat;
    connection.activity().is_some_and(|it| {
        it.publishing.awaiting_store > 0 || (may_close && it.publishing.awaiting_shards > 0)
    })
}

/// Gives the reason for the acknowledgement. MQTT 3.1.1 has none, so its client may be closed.
pub fn deny(
    slot: Slot,
    message: &Message<'_>,
    denial: Denial,
    connections: &mut Connections,
    auth: &Auth,
    turn: &mut Turn,
) -> Reason {
    let connection = &connections[slot];
    match (denial, connection.terms.version) {
        (Denial::NotAuthorized, version) => {
            let closes = auth.rights(&connection.principal).role.when_denied == WhenDenied::Close;
            if closes && version == Version::V3 && message.qos > 0 {
                connections.close_later(slot, Cause::PublishDenied);
            }
            turn.counters.denied_publishes += 1;
            connections.note_rejection(slot, "its role may not publish there", message.topic, turn);
            return Reason::NotAuthorized;
        }
        (Denial::TopicTooLong, Version::V3) => connections.close_later(slot, Cause::TopicTooLong),
        (Denial::TopicTooLong, Version::V5) => turn.counters.refused_topics += 1,
    }
    Reason::InvalidTopic
}

/// Sends nothing to a connection that is closing, or ahead of an answer that waits for the store.
pub fn answer(
    slot: Slot,
    delivery: Delivery,
    reason: Reason,
    connections: &mut Connections,
    shards: &mut Shards,
    turn: &mut Turn,
) {
    let connection = &connections[slot];
    let is_behind = connection.activity().is_some_and(|it| it.publishing.awaiting_store > 0);
    if !is_behind && !connection.is_closing() {
        acknowledge(slot, delivery, reason, false, connections, shards, turn);
    }
}
