//! The machine's addresses, on the `addressing` channel between `dhcp` and each netstack.
//!
//! `dhcp` decides the address and tells every netstack. Core 0's also carries its datagrams, and
//! reads nothing in them. A netstack keeps its address while `dhcp` restarts.

use bulkhead_ipc::{Instant, protocol};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What UDP can carry in one Ethernet frame.
pub const MAX_DATAGRAM_BYTES: usize = 1472;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Assignment {
    pub address: [u8; 4],
    pub prefix_length: u8,
    /// Zero if there is none. It is on the link, even if it lies outside the prefix.
    pub gateway: [u8; 4],
    /// The longest packet that the link carries.
    pub mtu: U16,
    /// Networks behind other routers than the gateway.
    pub routes: [Route; Self::MAX_ROUTES],
    /// Zeros where there is none.
    pub name_servers: [[u8; 4]; 2],
}

/// One with a prefix length of zero is unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Route {
    pub network: [u8; 4],
    pub prefix_length: u8,
    /// Zero for a network that is on the link.
    pub router: [u8; 4],
}

/// The same for IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Assignment6 {
    pub address: [u8; 16],
    pub prefix_length: u8,
    pub gateway: [u8; 16],
    pub mtu: U16,
    pub name_servers: [[u8; 16]; 2],
}

/// The address that a card has in a network of 64 bits (RFC 4291, appendix A).
pub fn address_from_mac(network: [u8; 8], [a, b, c, d, e, f]: [u8; 6]) -> [u8; 16] {
    zerocopy::transmute!([network, [a ^ 2, b, c, 0xff, 0xfe, d, e, f]])
}

impl Assignment {
    pub const MAX_ROUTES: usize = 12;
    pub const NO_ROUTES: [Route; Self::MAX_ROUTES] =
        [Route { network: [0; 4], prefix_length: 0, router: [0; 4] }; _];
    /// Every host takes packets of this size (RFC 791, 3.1).
    pub const MIN_MTU: u16 = 576;
    pub const ETHERNET_MTU: U16 = U16::new(1500);
}

protocol! {
    pub enum ToDhcp {
        /// From core 0, just before `Up`: the lease that a restarted `dhcp` should go on with.
        1 => Holding { assignment: Assignment, expires: Instant },
        /// From core 0, once the link is up, and again after either side has restarted.
        2 => Up { mac: [u8; 6] },
        /// From core 0. The tail is what a server's port sent to the client's port.
        3 => Datagram,
        /// From core 0. The tail is what follows the checksum of a router's advertisement.
        4 => Advertisement { router: [u8; 16] },
    }
}

protocol! {
    pub enum FromDhcp {
        /// Connections survive it if the address is the one that they were made to. `expires` is
        /// only kept for `Holding`, and is [`Instant::ZERO`] for an address from the settings.
        1 => Assign { assignment: Assignment, expires: Instant },
        /// The address may no longer be used.
        2 => Withdraw,
        /// To core 0. The tail goes from the client's port to a server's port.
        3 => Datagram { source: [u8; 4], destination: [u8; 4] },
        /// Connections survive it if the address is the one that they were made to.
        4 => Assign6 { assignment: Assignment6 },
        5 => Withdraw6,
        /// To core 0: ask the routers to advertise. Until this or `Assign6`, IPv6 is ignored.
        6 => Solicit,
    }
}
