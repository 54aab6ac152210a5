//! TCP connections that this machine opens, on the `connections` channel between `connector` and
//! each netstack. Only core 0's carries any.
//!
//! The connector has a slot for each link, and one stream in each slot. Both sides ignore a message
//! about a stream that has been replaced, closed or ended. Data flows on credit in both directions,
//! so each side can always read its ring, and no stream holds up another.

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::stream::{Ending, Endpoint};

pub const MAX_SLOTS: usize = 32;

/// What the netstack may send on a new stream before any [`ToTcp::Credit`]. The connector starts
/// with [`crate::stream::INITIAL_CREDIT_BYTES`].
pub const WINDOW_BYTES: u32 = 48 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StreamId {
    pub slot: u32,
    /// Raised for each new stream in that slot.
    pub number: u32,
}

/// Why a connection has ended, or never began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Reason {
    /// The peer has sent a FIN, and all before it has arrived.
    Finished,
    Reset,
    /// It has stopped acknowledging data or answering keep-alive probes.
    Unresponsive,

    /// The SYN drew a reset, or ICMP's "port unreachable".
    Refused,
    /// It drew nothing.
    Unanswered,
    /// A router says so.
    Unreachable,
    /// A router says that its rules forbid it.
    Prohibited,
    /// The next hop does not answer ARP or neighbour discovery.
    NoNeighbour,
    NoRoute,
    /// The machine has no address of that version of IP.
    NoOwnAddress,
    OwnAddressChanged,
    OutOfMemory,

    /// The settings do not name it, or `dns` has not given that address for its name.
    NotInSettings,
    /// The address is public, and there is no TLS.
    NotPrivate,
    /// It is this machine's own, or one for loopback, multicast or broadcast.
    NotAnotherHost,
    /// A name leads to a link-local address, or to another on which a cloud serves its metadata.
    LinkLocal,
}

protocol! {
    pub enum ToTcp {
        /// The tail is the host's name in the settings, or empty if they give the address itself.
        /// It aborts the slot's former stream.
        1 => Connect { stream: StreamId, to: Endpoint, has_tls: bool },
        /// The tail is the next bytes.
        2 => Data { stream: StreamId },
        3 => Credit { stream: StreamId, bytes: u32 },
        4 => Close { stream: StreamId, ending: Ending },
    }
}

protocol! {
    pub enum FromTcp {
        1 => Connected { stream: StreamId },
        2 => Data { stream: StreamId },
        3 => Credit { stream: StreamId, bytes: u32 },
        /// It follows all data, and needs no `Close`.
        4 => Ended { stream: StreamId, reason: Reason },
    }
}
