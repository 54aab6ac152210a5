//! What a client asks for in its CONNECT, what it gets, and the CONNACK that tells it so.

use alloc::vec::Vec;
use core::num::{NonZeroU16, NonZeroU32};

use bulkhead_ipc::OutOfMemory;
use bulkhead_mqtt::{Connect, MAX_BODY_BYTES, Property, Version, find};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, NEVER};

use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connection, Connections};
use crate::message::{MessageProperties, OwnedMessage};
use crate::terms::{Expiry, MAX_CLIENT_ALIASES, Will};
use crate::turn::Turn;

/// What the CONNACK depends on, beside the connection's terms.
#[derive(Clone, Copy)]
pub struct PendingConnect {
    pub clean_start: bool,
    pub expiry_s: u32,
    pub session_present: bool,
    /// The store has yet to confirm its will.
    pub awaits_will: bool,
    /// Nothing else is missing for the CONNACK.
    pub is_ready: bool,
    /// Each is not what the client asked for, and so it must be told.
    has_other_expiry: bool,
    has_other_keep_alive: bool,
}

impl PendingConnect {
    /// Sets the terms of a connection that has its client id.
    pub fn negotiate(connection: &mut Connection, connect: &Connect<'_>, auth: &Auth) -> Self {
        let rights = auth.rights(&connection.principal);
        let wanted_s = match connect.version {
            Version::V3 if !connect.clean_session => NEVER,
            Version::V3 | Version::V5 => find!(connect.properties, SessionExpiry).unwrap_or(0),
        };
        // Its role would not let it come back under an assigned id.
        let names = connection.principal.names();
        let can_return = !connection.principal.has_assigned_id()
            || rights.may_use_any_client_id()
            || names.client_id == names.identity;
        let longest_s = rights.role.limits.session_expiry_s.unwrap_or(NEVER);
        let expiry_s = if can_return { wanted_s.min(longest_s) } else { 0 };
        let other_keep_alive_s = auth.settings().max_keep_alive_s.filter(|&most| {
            connect.version == Version::V5
                && !connection.principal.is_bridge()
                && !(1..=most).contains(&connect.keep_alive_s)
        });

        let terms = &mut connection.terms;
        terms.keep_alive_s = other_keep_alive_s.unwrap_or(connect.keep_alive_s);
        terms.expiry = match expiry_s {
            0 => Expiry::AtDisconnect,
            NEVER => Expiry::Never,
            _ => Expiry::Timed,
        };
        terms.set_dialect(connect.dialect);
        rights.mount_point().into_iter().for_each(|it| terms.set_mount_point(it));
        terms.set_limits(&connect.properties);
        Self {
            clean_start: connect.clean_session,
            expiry_s,
            session_present: false,
            awaits_will: false,
            is_ready: false,
            has_other_expiry: expiry_s != wanted_s,
            has_other_keep_alive: other_keep_alive_s.is_some(),
        }
    }

    /// Those of the CONNACK. `assigned_id` is the client id, if the shard has chosen it.
    pub fn properties<'a>(
        &self,
        connection: &Connection,
        assigned_id: Option<&'a str>,
        receive_maximum: u16,
        max_packet_bytes: usize,
    ) -> Vec<Property<'a>> {
        if connection.terms.version == Version::V3 {
            return Vec::new();
        }
        let keep_alive = Property::ServerKeepAlive(connection.terms.keep_alive_s);
        // A packet may be 5 bytes longer, but Paho takes such a limit for malformed.
        let max_packet_bytes = max_packet_bytes.min(MAX_BODY_BYTES);
        let properties = [
            NonZeroU16::new(receive_maximum).map(Property::ReceiveMaximum),
            NonZeroU32::new(max_packet_bytes as u32).map(Property::MaximumPacketSize),
            Some(Property::TopicAliasMaximum(MAX_CLIENT_ALIASES)),
            assigned_id.map(Property::AssignedClientId),
            self.has_other_expiry.then_some(Property::SessionExpiry(self.expiry_s)),
            self.has_other_keep_alive.then_some(keep_alive),
        ];
        properties.into_iter().flatten().collect()
    }
}

/// A bridge resumes the one session that the store has made for it, or has none.
pub fn suits_bridge(connect: &Connect<'_>) -> bool {
    let session =
        (connect.client_id, connect.clean_session, find!(connect.properties, SessionExpiry));
    connect.version == Version::V5
        && [(BRIDGE_CLIENT_ID, false, Some(NEVER)), ("", true, None)].contains(&session)
}

/// A will that the rules do not allow is dropped, and its client still gets in.
pub fn keep_will(
    slot: Slot,
    will: &bulkhead_mqtt::Will<'_>,
    connections: &mut Connections,
    auth: &Auth,
    turn: &mut Turn,
) -> Result<(), Cause> {
    let bulkhead_mqtt::Will { topic, payload, qos, retain, .. } = *will;
    let topic = &*auth.mount(&connections[slot].principal, topic)?;
    let out_of_memory = |OutOfMemory| Cause::OutOfMemory;
    let message = Message { topic, payload, qos: qos as u8, retain, ..Message::default() };
    let Ok(grant) = auth.rights(&connections[slot].principal).check_publish(message) else {
        turn.counters.denied_publishes += 1;
        connections.note_rejection(slot, "its role may not publish its will", topic, turn);
        return Ok(());
    };
    let properties =
        MessageProperties::new(&will.properties, &turn.memory).map_err(out_of_memory)?;
    let message = OwnedMessage::copy(&properties.add_to(*grant.message()), &turn.memory)
        .map_err(out_of_memory)?;
    let terms = &mut connections[slot].terms;
    let delay_s = if terms.expiry == Expiry::AtDisconnect { 0 } else { properties.will_delay_s };
    terms.set_will(Will { message, delay_s });
    Ok(())
}
