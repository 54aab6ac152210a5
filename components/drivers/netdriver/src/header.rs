//! `virtio_net_hdr`, which comes before each frame (virtio 1.2, 5.1.6).

use bulkhead_protocol_net::frames::{TCP_CHECKSUM_AT, ToDriver};

// A frame that still needs its checksum has never left the host.
const NEEDS_CHECKSUM: u8 = 1;
const CHECKSUM_IS_VALID: u8 = 2;

/// Without the number of buffers, which a modern card has after it.
pub struct Header(pub [u8; Self::BYTES]);

impl Header {
    pub const BYTES: usize = 10;

    pub fn for_sending(message: ToDriver) -> Self {
        Self(match message {
            ToDriver::Frame | ToDriver::EphemeralPorts { .. } => [0; _],
            ToDriver::UnsummedFrame { tcp_at } => {
                [NEEDS_CHECKSUM, 0, 0, 0, 0, 0, tcp_at, 0, TCP_CHECKSUM_AT as u8, 0]
            }
        })
    }

    pub fn is_verified(&self) -> bool {
        self.0[0] & (NEEDS_CHECKSUM | CHECKSUM_IS_VALID) != 0
    }
}
