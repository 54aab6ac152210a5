//! The addresses of the host names in the settings. The tail of each message is a name, spelt as it
//! is there.
//!
//! | Channel | From `dns` | To `dns` |
//! |---|---|---|
//! | `names`, with any component | [`FromDns`] | [`ToDns`] |
//! | `addresses`, with core 0's netstack | [`Vouched`] | nothing |
//!
//! `dns` tells the netstack before it answers. So the netstack need not believe whoever connects
//! that an address belongs to a name.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};

use bulkhead_ipc::{Instant, protocol};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

pub const MAX_NAME_BYTES: usize = 253;
pub const MAX_ADDRESSES: usize = 8;

/// In the order in which to try them. IPv4 is mapped into IPv6, and zeros are no address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Addresses([[u8; 16]; MAX_ADDRESSES]);

impl Addresses {
    pub fn iter(&self) -> impl Iterator<Item = IpAddr> {
        let used = self.0.iter().filter(|octets| **octets != [0; 16]);
        used.map(|&octets| Ipv6Addr::from(octets).to_canonical())
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

impl FromIterator<IpAddr> for Addresses {
    /// Takes as many as fit.
    fn from_iter<T: IntoIterator<Item = IpAddr>>(addresses: T) -> Self {
        let mut all = Self::default();
        for (place, address) in all.0.iter_mut().zip(addresses) {
            *place = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
        }
        all
    }
}

/// Why a name has no address. It displays as what follows `cannot find NAME: `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum LookupError {
    NotInSettings,
    NoNetwork,
    NoNameServer,
    Unanswered,
    ServerFailure,
    Truncated,
    NoSuchName,
    NoAddress,
}

impl fmt::Display for LookupError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NotInSettings => "the settings do not name it",
            Self::NoNetwork => "the appliance has no address yet",
            Self::NoNameServer => "no name server is known; set network.dns",
            Self::Unanswered => "no name server answers",
            Self::ServerFailure => "the name server fails or refuses to look it up",
            Self::Truncated => "the name server's answer is too long for UDP",
            Self::NoSuchName => "the name server says that there is no such name",
            Self::NoAddress => "it has no address of a version of IP that the appliance has",
        })
    }
}

protocol! {
    pub enum ToDns {
        /// Requests for a name that still awaits its answer get only that one.
        1 => Resolve,
    }
}

protocol! {
    /// Until `expires`, the answer would be the same.
    pub enum FromDns {
        1 => Found { addresses: Addresses, expires: Instant },
        2 => Failed { error: LookupError, expires: Instant },
    }
}

protocol! {
    pub enum Vouched {
        /// They replace the name's former addresses.
        1 => Addresses { addresses: Addresses },
    }
}
