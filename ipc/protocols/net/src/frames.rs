//! Ethernet frames, on the `frames` channel between the net driver and each netstack.
//!
//! The driver gives a TCP segment to the core that a keyed hash of its addresses and ports
//! names, an ICMP error to the core of the segment that it quotes, ARP and neighbour discovery to
//! every core, and anything else to core 0. That includes what comes for the ports from which core 0
//! opens connections. It drops a frame whose ring is full.

use bulkhead_ipc::protocol;

/// An Ethernet header and 1500 bytes, with no frame check sequence.
pub const MAX_FRAME_BYTES: usize = 1514;

/// Where in its header TCP has the checksum.
pub const TCP_CHECKSUM_AT: usize = 16;

protocol! {
    pub enum FromDriver {
        /// Comes first, and again after either side has restarted.
        1 => Up { mac: [u8; 6] },
        /// The tail is a frame whose checksums nobody has verified.
        2 => Frame,
        /// The card vouches for the checksum of this one's TCP or UDP, which may not be filled in.
        3 => VerifiedFrame,
        /// Comes just before `Up`.
        4 => Abilities { mtu: u16, fills_checksums: bool },
    }
}

protocol! {
    pub enum ToDriver {
        /// The tail is a frame with its checksums filled in.
        1 => Frame,
        /// The card finishes the checksum of the TCP header at `tcp_at`, which holds the sum of
        /// the pseudo-header.
        2 => UnsummedFrame { tcp_at: u8 },
        /// From core 0, before its first SYN and after each `Up`: TCP for these local ports is its own.
        3 => EphemeralPorts { first: u16, last: u16 },
    }
}
