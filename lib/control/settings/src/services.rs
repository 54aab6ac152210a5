//! The `services` section: all that the appliance does beside MQTT.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::Port;

pub const MAX_TIME_SERVERS: usize = 8;
pub const MAX_NAME_SERVERS: usize = 3;
/// A certificate that ends within so many days is warned of, and so is a store that is so full.
pub const EXPIRY_WARNING_DAYS: u64 = 30;
pub const FULL_WARNING_PERCENT: u64 = 80;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Services {
    pub metrics: Option<Port>,
    pub syslog: Option<Destination>,
    pub statsd: Option<Destination>,
    pub time_servers: Vec<Destination>,
    /// Without any, they are DHCP's.
    pub name_servers: Vec<IpAddr>,
    /// The time on the disk is not believed, and is replaced.
    pub ignores_time_floor: bool,
    /// When the servers' certificates are all valid, and when the first authority ends.
    pub server_validity: Option<Validity>,
    pub authority_ends_unix_s: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validity {
    pub from_unix_s: u64,
    pub until_unix_s: u64,
}

impl Services {
    /// Each kind of certificate, and when the first of them ends.
    pub fn expiries(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let server = self.server_validity.map(|it| ("server", it.until_unix_s));
        server.into_iter().chain(self.authority_ends_unix_s.map(|end| ("authority", end)))
    }
}

/// A port on another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    Address(IpAddr),
    Name(String),
}

impl Host {
    /// RFC 1123, 2.1.
    pub fn is_name(name: &str) -> bool {
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        name.len() <= 253
            && name.split('.').all(is_label)
            && !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
        }
    }
}
