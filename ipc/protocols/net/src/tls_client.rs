//! What tls-client says to the connector and to the signer.
//!
//! | Channel | To tls-client | From tls-client |
//! |---|---|---|
//! | `handshakes`, with the connector | [`Request`] | [`Answer`] |
//! | `client-signing`, with the signer | [`ClientSignature`] | [`ClientSignRequest`] |

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::tls::{Scheme, Suite};

/// The TLS connections that the connector can have at once.
pub const MAX_STREAMS: usize = 32;

/// Of a link's own certificates together. So the flight that carries them fits one message.
pub const MAX_CHAIN_BYTES: usize = 12 * 1024;

/// What a server may send up to its Finished.
pub const MAX_HANDSHAKE_BYTES: usize = 48 * 1024;

/// What a client of TLS 1.2 signs is all messages so far, its own and the server's.
pub const MAX_TRANSCRIPT_BYTES: usize = MAX_HANDSHAKE_BYTES + MAX_CHAIN_BYTES + 4 * 1024;

/// Of the sentence that explains a failure.
pub const MAX_FAILURE_BYTES: usize = 380;

/// What a client's CertificateVerify signs, before the transcript's hash (RFC 8446, 4.4.3).
pub const CLIENT_SIGNED_PREFIX: [&[u8]; 2] = [&[b' '; 64], b"TLS 1.3, client CertificateVerify\0"];

/// A link, by its instance: the index of its kind in the settings' list of kinds, and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LinkNumber {
    pub kind: u8,
    pub number: u8,
}

/// It tells what a server's alert means, also one that follows the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum ClientCertificate {
    NotRequested,
    /// The server has asked for one, and the link has none.
    Missing,
    Shown,
}

protocol! {
    /// `Begin` and `Record` each get one [`Answer`], and a handshake's next record waits for it. So
    /// tls-client never sees a record that follows the handshake. `serial` tells a slot's
    /// handshakes apart.
    pub enum Request {
        /// It replaces the handshake in that slot. `destination` is an index into the link's.
        1 => Begin { slot: u8, serial: u32, link: LinkNumber, destination: u8 },
        /// The tail is one whole record from the server.
        2 => Record { slot: u8, serial: u32 },
        3 => Cancel { slot: u8 },
    }
}

protocol! {
    pub enum Answer {
        /// The tail is for the server, and may be empty.
        1 => Continue { slot: u8, serial: u32, certificate: ClientCertificate },
        /// The tail is the client's traffic secret, the server's, and the last bytes for the server.
        2 => Established {
            slot: u8,
            serial: u32,
            certificate: ClientCertificate,
            suite: Suite,
            client_sequence: u32,
            server_sequence: u32,
        },
        /// The tail is a sentence for the operator, and then the alert for the server.
        3 => Failed { slot: u8, serial: u32, sentence_bytes: u16 },
        /// The server has sent that alert.
        4 => Alerted { slot: u8, serial: u32, certificate: ClientCertificate, alert: u8 },
    }
}

protocol! {
    /// On a buffered channel.
    pub enum ClientSignRequest {
        /// The tail is the transcript's hash, which is signed after [`CLIENT_SIGNED_PREFIX`].
        1 => Tls13 { request: u32, link: LinkNumber, scheme: Scheme },
        /// The tail is the whole transcript (RFC 5246, 7.4.8).
        2 => Tls12 { request: u32, link: LinkNumber, scheme: Scheme },
    }
}

protocol! {
    pub enum ClientSignature {
        /// The tail is the signature.
        1 => Signed { request: u32 },
        2 => Refused { request: u32 },
    }
}
