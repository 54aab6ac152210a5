//! What `config` hands to each component. Defaults are filled in and files are read by then.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Prefix, StorageMode};

/// The part of each netstack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetstackSettings {
    /// A connection names its listener by its index here.
    pub listeners: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    /// Checked at the SYN. Empty lets every address in.
    pub allow_from: Vec<Prefix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cidr {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
}

/// The part of `dhcp`, which decides the addresses and tells the netstacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkSettings {
    pub ipv4: Addressing,
    pub ipv6: Addressing6,
    /// No packet is longer, whatever the network says.
    pub mtu: u16,
}

impl From<Addressing> for NetworkSettings {
    fn from(ipv4: Addressing) -> Self {
        Self { ipv4, ipv6: Addressing6::Off, mtu: *crate::MTUS.end() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Addressing6 {
    Off,
    /// From a router's advertisements.
    Auto,
    /// Without a gateway, it is an advertised router.
    Static {
        address: Prefix,
        gateway: Option<Ipv6Addr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Addressing {
    Dhcp,
    Static(StaticAddress),
    /// DHCP, and this address while there has been no lease for 15 s.
    Auto(Option<StaticAddress>),
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaticAddress {
    pub address: Cidr,
    pub gateway: Option<Ipv4Addr>,
}

/// The part of each tls-handshake. The server's key is the signer's `server-key` secret, in
/// PKCS#8 DER, and is no part of the settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSettings {
    /// DER certificates, the server's own first.
    pub certificate_chain: Vec<Vec<u8>>,
    pub key_kind: KeyKind,
    /// DER certificates.
    pub client_authorities: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    EcdsaP256,
    EcdsaP384,
    Ed25519,
    Rsa,
}

/// The part of each broker shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerSettings {
    /// At most 255, the built-in ones included.
    pub roles: Vec<Role>,
    /// For each listener, the index of the role of logins that are members of none.
    pub listener_roles: Vec<u8>,
    /// The index of the only role that may send commands.
    pub operator_role: u8,
    /// Of a whole packet, with its fixed header.
    pub max_packet_bytes: u32,
    /// Filters whose messages go into the telemetry log.
    pub telemetry_topics: Vec<String>,
}

impl BrokerSettings {
    /// The index of the role that names `identity`: in full, or else by the longest prefix.
    pub fn role_naming(&self, identity: &str) -> Option<u8> {
        let closeness = |member: &String| match member.strip_suffix('*') {
            Some(prefix) => identity.starts_with(prefix).then_some(prefix.len()),
            None => (member == identity).then_some(usize::MAX),
        };
        let matches = (0..=u8::MAX).zip(&self.roles).filter_map(|(index, role)| {
            Some((role.members.iter().filter_map(closeness).max()?, index))
        });
        matches.max().map(|(_, index)| index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    /// Identities in certificates. A final `*` matches any ending.
    pub members: Vec<String>,
    pub client_id: ClientIdRule,
    /// Topic filters, in which `{id}` and `{client_id}` stand for the client's names.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Wins over both.
    pub deny: Vec<String>,
    /// For each persistent session. `None` leaves only the store's own size as a bound.
    pub max_queued_messages: Option<u32>,
    pub max_queued_bytes: Option<u64>,
    pub when_queue_full: QueueFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientIdRule {
    /// The client id must be the identity, or empty.
    Identity,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueFull {
    DropOldest,
    /// Refuse the publish.
    Refuse,
}

/// The part of `volumes`, which decides whether a disk is used and how it is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageSettings {
    pub mode: StorageMode,
    /// Whether any topic goes into the telemetry log.
    pub has_telemetry: bool,
}

/// The part of `dbworker`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreSettings {
    /// The same filters as the broker's.
    pub telemetry_topics: Vec<String>,
}

/// The part of `telemetry`. Without limits, the log keeps what its volume holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TelemetrySettings {
    pub max_bytes: Option<u64>,
    pub max_age_s: Option<u64>,
}
