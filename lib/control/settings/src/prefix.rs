//! Networks of either version of IP.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cidr {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
}

/// An address, and how many of its bits name its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    pub address: IpAddr,
    pub length: u8,
}

/// Loopback, and the networks that the Internet does not route (RFC 1918, 3927, 4193 and 6598).
pub const PRIVATE_NETWORKS: [Prefix; 9] = [
    Prefix::v4([10, 0, 0, 0], 8),
    Prefix::v4([100, 64, 0, 0], 10),
    Prefix::v4([127, 0, 0, 0], 8),
    Prefix::v4([169, 254, 0, 0], 16),
    Prefix::v4([172, 16, 0, 0], 12),
    Prefix::v4([192, 168, 0, 0], 16),
    Prefix { address: IpAddr::V6(Ipv6Addr::LOCALHOST), length: 128 },
    Prefix { address: IpAddr::V6(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0)), length: 7 },
    Prefix { address: IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), length: 10 },
];

pub fn is_private(address: IpAddr) -> bool {
    PRIVATE_NETWORKS.iter().any(|network| network.contains(address))
}

impl Prefix {
    /// No client has this address, so an `allow_from` with nothing else closes its port.
    pub const NOBODY: Self = Self::v4([0, 0, 0, 0], 32);

    const fn v4([a, b, c, d]: [u8; 4], length: u8) -> Self {
        Self { address: IpAddr::V4(Ipv4Addr::new(a, b, c, d)), length }
    }

    pub fn max_length(self) -> u8 {
        if self.address.is_ipv4() { 32 } else { 128 }
    }

    pub fn ipv4(self) -> Option<Cidr> {
        let IpAddr::V4(address) = self.address else { return None };
        Some(Cidr { address, prefix_length: self.length })
    }

    pub fn first_address(self) -> IpAddr {
        match self.address {
            IpAddr::V4(address) => {
                Cidr { address, prefix_length: self.length }.first_address().into()
            }
            IpAddr::V6(address) => {
                let hosts = u128::MAX.checked_shr(self.length.into()).unwrap_or(0);
                Ipv6Addr::from_bits(address.to_bits() & !hosts).into()
            }
        }
    }

    /// No network holds an address of the other version.
    pub fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.first_address() == self.first_address()
    }
}

impl From<Cidr> for Prefix {
    fn from(cidr: Cidr) -> Self {
        Self { address: cidr.address.into(), length: cidr.prefix_length }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.length)
    }
}

/// What `allow_from` means: an empty list lets every address in.
pub fn is_allowed_by(networks: &[Prefix], address: IpAddr) -> bool {
    networks.is_empty() || networks.iter().any(|network| network.contains(address))
}

/// Whether another machine could have that address. Reserved ones pass, as a host may have one.
pub fn is_ipv4_host(octets: &[u8; 4]) -> bool {
    let address = Ipv4Addr::from(*octets);
    !(octets[0] == 0 || address.is_loopback() || address.is_multicast() || address.is_broadcast())
}

/// Whether one machine on a network can have that address.
pub fn is_ipv6_host(address: Ipv6Addr) -> bool {
    let is_reserved = address.octets()[0] == 0;
    !is_reserved && !address.is_multicast()
}
