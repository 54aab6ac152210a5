//! The `network` section: the machine's addresses.

use core::net::{Ipv4Addr, Ipv6Addr};
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Cidr, Prefix};

/// From what every host takes (RFC 791, 3.1) to what Ethernet carries.
pub const MTUS: RangeInclusive<u16> = 576..=1500;
/// RFC 8200, 5.
pub const MIN_IPV6_MTU: u16 = 1280;

/// `dhcp` decides the addresses by these, and tells the netstacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkSettings {
    pub ipv4: Addressing,
    pub ipv6: Addressing6,
    /// No packet is longer, whatever the network says.
    pub mtu: u16,
}

impl From<Addressing> for NetworkSettings {
    fn from(ipv4: Addressing) -> Self {
        Self { ipv4, ipv6: Addressing6::Off, mtu: *MTUS.end() }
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
