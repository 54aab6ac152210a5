//! UDP to the hosts that the settings name, on the `datagrams` channels to each netstack. Only
//! core 0's carries any. An answer is passed on only if it fits one of the last datagrams sent.

use core::ops::RangeInclusive;

use bulkhead_ipc::{Random, protocol};

use crate::names::Addresses;
use crate::stream::Endpoint;

/// It fits the smallest MTU of IPv6, behind both headers.
pub const MAX_SENT_BYTES: usize = 1200;
pub const LOCAL_PORTS: RangeInclusive<u16> = 49_152..=65_535;

pub fn random_port(random: &mut Random) -> u16 {
    u16::from_le_bytes(random.bytes()) | LOCAL_PORTS.start()
}

protocol! {
    pub enum ToNetwork {
        1 => Send { local_port: u16, to: Endpoint },
    }
}

protocol! {
    pub enum FromNetwork {
        /// The machine has an address, or another. The name servers are DHCP's, and then routers'.
        1 => Up { name_servers: Addresses, has_ipv4: bool, has_ipv6: bool },
        2 => Received { local_port: u16, from: Endpoint },
    }
}
