//! What the interface passes up.

use core::net::{Ipv4Addr, Ipv6Addr};

use bulkhead_protocol_net::addressing::Assignment;
use bulkhead_protocol_net::connections::Reason;
use bulkhead_settings::{MIN_IPV6_MTU, Prefix};

use super::udp::Flow;
use super::wire::Mac;

/// Another machine.
#[derive(Clone, Copy)]
pub struct Remote {
    /// IPv4 is mapped into IPv6.
    pub address: [u8; 16],
    /// Where its frames came from. Ours go there while the next hop is unknown, so none has to wait.
    pub last_hop: Mac,
}

impl Remote {
    pub fn is_within(&self, network: &Prefix) -> bool {
        network.contains(Ipv6Addr::from(self.address).to_canonical())
    }

    pub fn is_ipv6(&self) -> bool {
        self.ipv4().is_none()
    }

    pub(super) fn from_ipv4(address: [u8; 4], last_hop: Mac) -> Self {
        Self { address: Ipv4Addr::from(address).to_ipv6_mapped().octets(), last_hop }
    }

    pub(super) fn ipv4(&self) -> Option<[u8; 4]> {
        Ipv6Addr::from(self.address).to_ipv4_mapped().map(|address| address.octets())
    }
}

/// What a frame held, if the interface did not deal with it itself.
pub enum Arrival<'a> {
    Tcp(Remote, &'a [u8]),
    Dhcp(&'a [u8]),
    Answer(Flow, &'a [u8]),
    /// From that router.
    Advertisement([u8; 16], &'a [u8]),
    TooBig(TooBig),
    Unreachable(Quote, Reason),
}

/// The segment of ours that an ICMP error is about. Anybody can send such an error.
pub struct Quote {
    pub address: [u8; 16],
    pub local_port: u16,
    pub remote_port: u16,
    pub seq: u32,
}

impl Quote {
    pub(super) fn of(address: [u8; 16], segment: &[u8]) -> Option<Self> {
        let &[a, b, c, d, ref seq @ ..] = segment.first_chunk::<8>()?;
        Some(Self {
            address,
            local_port: u16::from_be_bytes([a, b]),
            remote_port: u16::from_be_bytes([c, d]),
            seq: u32::from_be_bytes(*seq),
        })
    }
}

/// A router says that a segment did not fit.
pub struct TooBig {
    pub quote: Quote,
    pub max_segment_bytes: u16,
}

/// The largest TCP payload in a packet of that size.
pub(super) fn segment_bytes_within(mtu: u16, is_ipv6: bool) -> u16 {
    let (least, headers) = if is_ipv6 { (MIN_IPV6_MTU, 60) } else { (Assignment::MIN_MTU, 40) };
    mtu.clamp(least, Assignment::ETHERNET_MTU.get()) - headers
}

/// Nothing is passed up, and the reason is counted.
pub(super) fn discard<T>(counter: &mut u64) -> Option<T> {
    *counter += 1;
    None
}
