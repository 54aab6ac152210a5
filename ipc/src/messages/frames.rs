//! Ethernet frames, on the `frames` channel between the net driver and each netstack.
//!
//! The driver gives an IPv4 TCP segment to the core that a keyed hash of its addresses and ports
//! names, an ICMP error to the core of the segment that it quotes, ARP to every core, and anything
//! else to core 0. It drops a frame whose ring is full.

use crate::protocol;

/// An Ethernet header and 1500 bytes, with no frame check sequence.
pub const MAX_FRAME_BYTES: usize = 1514;

protocol! {
    pub enum FromDriver {
        /// Comes first, and again after either side has restarted.
        1 => Up { mac: [u8; 6] },
        /// The tail is a frame whose checksums nobody has verified.
        2 => Frame,
    }
}

protocol! {
    pub enum ToDriver {
        /// The tail is a frame with its checksums filled in.
        1 => Frame,
    }
}
