//! What the three TLS components say to each other.
//!
//! | Channel | From tls-handshake | To tls-handshake |
//! |---|---|---|
//! | `keys`, with tls-record | [`Handover`] | [`Receipt`] |
//! | `signing`, with the signer | [`SignRequest`] | [`FromSigner`] |

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::stream::{Endpoint, Handle, MAX_DATA_BYTES};

/// The most [`Handover::Leftover`] bytes of one connection: twice what a stream's ring holds.
pub const MAX_LEFTOVER_BYTES: usize = 256 * 1024;

/// The longest traffic secret, which is that of SHA-384.
pub const MAX_SECRET_BYTES: usize = 48;

pub const TICKET_KEY_BYTES: usize = 32;

/// What a server's CertificateVerify signs, before the transcript's hash (RFC 8446, 4.4.3).
pub const SIGNED_PREFIX: [&[u8]; 2] = [&[b' '; 64], b"TLS 1.3, server CertificateVerify\0"];

/// How a connection's records are protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Suite {
    /// The suites of TLS 1.3 (RFC 8446, B.4).
    Aes128GcmSha256,
    Aes256GcmSha384,
    ChaCha20Poly1305Sha256,
    /// The ciphers of TLS 1.2 (RFC 5288 and RFC 7905), whose secret is a key and then an IV.
    Tls12Aes128Gcm,
    Tls12Aes256Gcm,
    Tls12ChaCha20Poly1305,
    /// The listener has no TLS, and there are no records.
    Plain,
}

impl Suite {
    pub const fn secret_bytes(self) -> usize {
        match self {
            Self::Aes128GcmSha256 | Self::ChaCha20Poly1305Sha256 => 32,
            Self::Aes256GcmSha384 => MAX_SECRET_BYTES,
            Self::Tls12Aes128Gcm => 16 + 12,
            Self::Tls12Aes256Gcm | Self::Tls12ChaCha20Poly1305 => 32 + 12,
            Self::Plain => 0,
        }
    }

    pub const fn is_tls_1_2(self) -> bool {
        matches!(self, Self::Tls12Aes128Gcm | Self::Tls12Aes256Gcm | Self::Tls12ChaCha20Poly1305)
    }
}

/// The most plaintext that a client takes in one record (RFC 6066, 4, and RFC 8449). It is rounded
/// down to fit one byte, which is all that an idle connection has to spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct RecordLimit(u8);

impl RecordLimit {
    pub const NONE: Self = Self(0);
    /// The least that a client may ask for, and the step between limits.
    pub const MIN_BYTES: u16 = 64;

    pub fn new(bytes: u16) -> Self {
        Self((bytes / Self::MIN_BYTES).clamp(1, u8::MAX.into()) as u8)
    }

    /// The most application data in one record. In TLS 1.3, the content type takes a byte.
    pub fn data_bytes(self, suite: Suite) -> usize {
        if self == Self::NONE {
            return MAX_DATA_BYTES;
        }
        usize::from(self.0) * usize::from(Self::MIN_BYTES) - usize::from(!suite.is_tls_1_2())
    }
}

/// A signature scheme (RFC 8446, 4.2.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Scheme {
    EcdsaP256Sha256,
    EcdsaP384Sha384,
    Ed25519,
    RsaPssSha256,
    RsaPssSha384,
    RsaPssSha512,
    /// These are for TLS 1.2 alone.
    RsaPkcs1Sha256,
    RsaPkcs1Sha384,
    RsaPkcs1Sha512,
}

protocol! {
    /// Connections are handed over one at a time: any `Leftover` pieces, and then `Adopt`.
    pub enum Handover {
        /// The tail is the next of the bytes that followed the client's Finished. A piece for
        /// another connection than the last drops what was gathered.
        1 => Leftover { connection: Handle },
        /// The tail is the client's traffic secret, the server's, the identity, and then the
        /// tail of `Up::Certified`, if any.
        2 => Adopt {
            connection: Handle,
            listener: u8,
            peer: Endpoint,
            suite: Suite,
            record_limit: RecordLimit,
            client_sequence: u32,
            server_sequence: u32,
            credential_bytes: u16,
            handshake_s: u16,
            /// The stream ended before it could be released, so there is nothing to claim. The
            /// handshake keeps the slot from being used again until [`Receipt::Vacated`].
            ended: bool,
        },
        /// Means nothing. Its tail overwrites the secrets that would otherwise stay in the ring,
        /// where a handshake that is taken over later could read them.
        3 => Blank,
    }
}

protocol! {
    pub enum Receipt {
        /// The layers above have finished with a connection that was adopted as `ended`.
        1 => Vacated { connection: Handle },
    }
}

/// Set in a request's `server` under every other revision of the settings. So the signer can tell
/// which keys are meant while new ones spread.
pub const ODD_REVISION: u8 = 0x80;

protocol! {
    pub enum SignRequest {
        /// The tail is the transcript's hash, which is signed after [`SIGNED_PREFIX`].
        1 => CertificateVerify { request: u32, server: u8, scheme: Scheme },
        /// For TLS 1.2. The tail is both randoms and the server's share (RFC 8422, 5.4).
        2 => KeyExchange { request: u32, server: u8, scheme: Scheme },
    }
}

protocol! {
    pub enum FromSigner {
        /// The tail is the signature.
        1 => Signed { request: u32 },
        /// The scheme does not fit the key, or the tail has another form.
        2 => Refused { request: u32 },
        /// The tail replaces the key of resumption tickets. A signer that starts sends one first.
        3 => TicketKey,
    }
}
