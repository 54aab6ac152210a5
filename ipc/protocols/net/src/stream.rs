//! Byte streams: the one protocol between a lower layer and the layer above it.
//!
//! | Channel | Lower | Upper | Bytes |
//! |---|---|---|---|
//! | `handshakes` | netstack | tls-handshake | of connections that are new |
//! | `ciphertext` | netstack | tls-record | of established connections |
//! | `scrapes` | netstack | monitor | of connections to the port of the metrics |
//! | `plaintext` | tls-record | broker | the same, decrypted |
//!
//! **Slots.** The netstack gives out each [`Handle`], and the layers above index their own tables
//! by its slot. An upper layer ends every connection that it owns with one [`Down::Close`], also in
//! answer to [`Up::Closed`], and only then may the slot be used again. A message for a handle that
//! its receiver does not hold is ignored.
//!
//! **Handover.** A finished handshake sends [`Down::Release`]. The netstack answers
//! [`Up::Released`] after the last of that connection's data, and holds back what arrives next.
//! The handshake passes the keys and the bytes that it did not use to the record layer, which sends
//! [`Down::Claim`] and from then on owns the connection. A claim that fails is answered with
//! [`Up::Closed`]; a connection that nobody claims in time is reset.
//!
//! **Flow.** Upwards, data flows until [`Down::Pause`], which closes the TCP window; the upper
//! layer keeps what was already in the rings. Downwards, the top layer spends credit. The broker
//! always drains its ring, and so does the netstack while it has memory. The record layer reads
//! from one side only while the other has room. So no cycle of full rings can form.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// The longest tail of a `Data` message that holds plaintext (RFC 8446, 5.1).
pub const MAX_DATA_BYTES: usize = 16 * 1024;

/// What the top layer may send on a new connection before any [`Up::Credit`].
pub const INITIAL_CREDIT_BYTES: u32 = 4096;

/// Slots are below this on each core.
pub const MAX_SLOTS: u32 = 1 << 22;

/// The addresses whose SYNs a handshake may have dropped at one time.
pub const MAX_DEFERRED: usize = 16;
/// Stands for all addresses, and is no [`Endpoint::source`].
pub const EVERY_SOURCE: u128 = u128::MAX;

/// The longest identity, in bytes of UTF-8.
pub const MAX_IDENTITY_BYTES: usize = 255;

/// The longest tail of [`Up::Certified`].
pub const MAX_CREDENTIAL_BYTES: usize = 512;

/// Names one connection on one core. Once that has ended, it names nothing.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    serde::Serialize,
    serde::Deserialize,
)]
#[repr(C)]
pub struct Handle {
    pub slot: u32,
    /// Raised each time that the slot is used again.
    pub generation: u16,
    /// The epoch of the netstack that gave it out.
    pub epoch: u16,
}

/// An address and a port. IPv4 addresses are mapped into IPv6 (RFC 4291, 2.5.5.2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Endpoint {
    pub address: [u8; 16],
    pub port: u16,
}

impl From<SocketAddr> for Endpoint {
    fn from(socket: SocketAddr) -> Self {
        let address = match socket.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self { address: address.octets(), port: socket.port() }
    }
}

impl Endpoint {
    /// Its IPv4 address, or its IPv6 /64, which is what one customer has.
    pub fn source(self) -> u128 {
        let address = Ipv6Addr::from(self.address);
        let host_bits = if address.to_ipv4_mapped().is_some() { 0 } else { 64 };
        address.to_bits() >> host_bits << host_bits
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(Ipv6Addr::from(endpoint.address).to_canonical(), endpoint.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Ending {
    /// Deliver what was sent, then close in good order.
    Graceful,
    /// Drop what is unsent, and reset.
    Abort,
}

protocol! {
    /// From the lower layer.
    pub enum Up {
        /// A new connection to the listener with that index in the settings. From the record layer,
        /// the tail is the identity in the client's certificate, if it has one.
        1 => Open { connection: Handle, listener: u8, peer: Endpoint },
        /// The tail is the next bytes of the stream, at most [`MAX_DATA_BYTES`].
        2 => Data { connection: Handle },
        /// The top layer may send that many bytes more. Zero asks it to give back what it has beyond
        /// [`INITIAL_CREDIT_BYTES`], if it has nothing to send, as the cost of an empty `Data`.
        3 => Credit { connection: Handle, bytes: u32 },
        /// Nothing more will arrive, for whatever reason. It follows all data that did.
        4 => Closed { connection: Handle },
        /// The answer to [`Down::Release`].
        5 => Released { connection: Handle },
        /// From the record layer, after the netstack restarted: every connection has ended, and
        /// none needs a [`Down::Close`].
        6 => AllClosed,
        /// From the record layer, right after the `Open` of a client that has a certificate, or
        /// whose handshake has used up whole seconds of its time to log in. The tail is the
        /// postcard form of a `bulkhead_settings::Credential`, if there is one.
        7 => Certified { connection: Handle, handshake_s: u16 },
    }
}

protocol! {
    /// From the upper layer.
    pub enum Down {
        /// The tail is the next bytes of the stream. `cost` is the credit that they use: their
        /// length as the top layer counts it, and zero for what TLS itself has to say.
        1 => Data { connection: Handle, cost: u32 },
        2 => Pause { connection: Handle },
        3 => Resume { connection: Handle },
        /// The last message about a connection.
        4 => Close { connection: Handle, ending: Ending },
        /// The handshake gives the connection up. It takes the place of `Close`, unless `Closed`
        /// comes instead of `Released`.
        5 => Release { connection: Handle },
        /// The record layer takes a released connection.
        6 => Claim { connection: Handle },
        /// Whether this layer and those above can take more connections; at first they can. While
        /// one cannot, the netstack drops SYNs.
        7 => Admission { open: bool },
        /// From the handshake: whether to drop the SYNs of one [`Endpoint::source`], of at most
        /// [`MAX_DEFERRED`], or of [`EVERY_SOURCE`]. Those that were answered still get in.
        8 => Defer { source: u128, is_deferred: bool },
        /// Asks for TCP's keep-alive probes. If the peer answers none of them, the stream ends.
        9 => Probe { connection: Handle },
    }
}
