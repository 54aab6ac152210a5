//! What a connection's role lets it do.

use alloc::format;
use alloc::string::String;

use bulkhead_ipc::Refusal;
use bulkhead_settings::{BrokerSettings, ClientIdRule, Role};

use crate::connection::Connection;
use crate::replay::is_replay;

/// No rule opens these topics, so nobody can forge a command's answer.
const CONTROL_PREFIX: &str = "$CONTROL/bulkhead/";

pub struct Access(BrokerSettings);

impl Access {
    pub fn new(settings: BrokerSettings) -> Result<Self, Refusal> {
        let unknown =
            settings.listener_roles.iter().find(|&&role| usize::from(role) >= settings.roles.len());
        match unknown {
            Some(role) => {
                Err(Refusal(format!("a listener names role {role}, which does not exist")))
            }
            None => Ok(Self(settings)),
        }
    }

    pub fn max_packet_bytes(&self) -> usize {
        self.0.max_packet_bytes as usize
    }

    pub fn is_logged(&self, topic: &str) -> bool {
        self.0.telemetry_topics.iter().any(|filter| bulkhead_topic::matches(filter, topic))
    }

    pub fn role_for(&self, identity: &str, listener: u8) -> Option<u8> {
        let default = *self.0.listener_roles.get(usize::from(listener))?;
        Some(self.0.role_naming(identity).unwrap_or(default))
    }

    pub fn role(&self, connection: &Connection) -> &Role {
        &self.0.roles[usize::from(connection.role)]
    }

    pub fn is_operator(&self, connection: &Connection) -> bool {
        connection.role == self.0.operator_role
    }

    pub fn may_call_itself(&self, connection: &Connection, client_id: &str) -> bool {
        self.role(connection).client_id == ClientIdRule::Any
            || client_id.is_empty()
            || client_id == connection.label.names().identity
    }

    pub fn may_publish(&self, connection: &Connection, topic: &str) -> bool {
        !topic.starts_with(CONTROL_PREFIX)
            && !is_replay(topic)
            && self.allows(connection, &self.role(connection).publish, topic)
    }

    /// `topic` is a filter, or the name of a message that comes from the store.
    pub fn may_read(&self, connection: &Connection, topic: &str) -> bool {
        self.allows(connection, &self.role(connection).subscribe, topic)
    }

    /// Enough for a topic that matched a subscription, as that lies within a grant.
    pub fn is_denied(&self, connection: &Connection, topic: &str) -> bool {
        let deny = &self.role(connection).deny;
        deny.iter().any(|rule| connection.label.names().is_denied(rule, topic))
    }

    fn allows(&self, connection: &Connection, grants: &[String], topic: &str) -> bool {
        let names = connection.label.names();
        grants.iter().any(|rule| names.is_granted(rule, topic))
            && !self.is_denied(connection, topic)
    }
}
