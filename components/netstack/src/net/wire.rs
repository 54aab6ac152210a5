//! The headers below TCP.

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub type Mac = [u8; 6];
pub const BROADCAST_MAC: Mac = [0xff; 6];

pub const fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}

pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_ARP: u16 = 0x0806;

pub const ETHERTYPE_IPV6: u16 = 0x86dd;
pub const PROTOCOL_HOP_BY_HOP: u8 = 0;
pub const PROTOCOL_ICMPV6: u8 = 58;
pub const PROTOCOL_ICMP: u8 = 1;
pub const PROTOCOL_TCP: u8 = 6;
pub const PROTOCOL_UDP: u8 = 17;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ethernet {
    pub destination: Mac,
    pub source: Mac,
    pub ethertype: U16,
}

/// RFC 826.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Arp {
    pub format: [u8; 6],
    pub operation: U16,
    pub sender_mac: Mac,
    pub sender: [u8; 4],
    pub target_mac: Mac,
    pub target: [u8; 4],
}

impl Arp {
    /// The types of both kinds of address, and their lengths.
    pub const ETHERNET_AND_IPV4: [u8; 6] = [0, 1, 8, 0, 6, 4];
    pub const REQUEST: u16 = 1;
    pub const REPLY: u16 = 2;
}

/// RFC 791, 3.1.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ipv4 {
    pub version_and_words: u8,
    pub service: u8,
    pub total_bytes: U16,
    pub identification: U16,
    pub fragment: U16,
    pub time_to_live: u8,
    pub protocol: u8,
    pub checksum: [u8; 2],
    pub source: [u8; 4],
    pub destination: [u8; 4],
}

impl Ipv4 {
    pub const WITHOUT_OPTIONS: u8 = 0x45;
    pub const DONT_FRAGMENT: u16 = 0x4000;
    /// "More fragments", and the offset.
    pub const FRAGMENT_BITS: u16 = 0x3fff;
}

/// RFC 8200, 3.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ipv6 {
    pub version_and_flow: [u8; 4],
    pub payload_bytes: U16,
    pub protocol: u8,
    pub hop_limit: u8,
    pub source: [u8; 16],
    pub destination: [u8; 16],
}

/// RFC 768.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Udp {
    pub source_port: U16,
    pub destination_port: U16,
    pub total_bytes: U16,
    pub checksum: [u8; 2],
}

/// RFC 792, and RFC 4443 for IPv6.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Icmp {
    pub kind_and_code: [u8; 2],
    pub checksum: [u8; 2],
    pub rest: [u8; 4],
}

impl Icmp {
    pub const ECHO_REPLY: [u8; 2] = [0, 0];
    pub const UNREACHABLE: u8 = 3;
    pub const PORT_UNREACHABLE: [u8; 2] = [3, 3];
    pub const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
    pub const ECHO: [u8; 2] = [8, 0];
}

/// What the checksums of TCP and UDP cover of the IPv4 header (RFC 9293, 3.1).
pub fn pseudo_header(from: [u8; 4], to: [u8; 4], protocol: u8, length: usize) -> [u8; 12] {
    let [high, low] = (length as u16).to_be_bytes();
    zerocopy::transmute!([from, to, [0, protocol, high, low]])
}

/// The same for IPv6 (RFC 8200, 8.1), in an order that gives the same sum.
pub fn pseudo_header6(from: [u8; 16], to: [u8; 16], protocol: u8, length: usize) -> [u8; 36] {
    let [high, low] = (length as u16).to_be_bytes();
    let mut bytes = [0; 36];
    bytes[..32].copy_from_slice([from, to].as_flattened());
    bytes[32..].copy_from_slice(&[0, protocol, high, low]);
    bytes
}
