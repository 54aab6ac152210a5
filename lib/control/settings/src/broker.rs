//! The `broker` section: roles, and the limits of MQTT.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::role::role_naming;
use crate::{Login, Role};

pub const DEFAULT_RECEIVE_MAXIMUM: u16 = 1024;
/// A small microcontroller on NB-IoT needs tens of seconds for a handshake.
pub const DEFAULT_LOGIN_SECONDS: u16 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerSection {
    /// At most 255, the built-in ones included.
    pub roles: Vec<Role>,
    /// The index of the only role that may send commands.
    pub operator_role: u8,
    /// Of a whole packet, with its fixed header.
    pub max_packet_bytes: u32,
    /// A client of MQTT 5 that asks for a longer keep-alive, or for none, is given this.
    pub max_keep_alive_s: Option<u16>,
    /// The QoS 2 messages that a client of MQTT 5 may leave unreleased.
    pub receive_maximum: u16,
    /// Filters whose messages go into the telemetry log.
    pub telemetry_topics: Vec<String>,
    /// From the start of a connection to its CONNECT, while there is room.
    pub login_s: u16,
}

impl BrokerSection {
    /// The index of the role without a realm that names `identity`: in full, or else by the longest prefix.
    pub fn role_naming(&self, login: Login, identity: &str) -> Option<u8> {
        role_naming(&self.roles, None, login, identity)
    }
}
