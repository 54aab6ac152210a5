//! The `tls` section: the servers' certificates, and whose client certificates are trusted.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Mark, Revocations};

/// The servers' keys are no part of the settings: the signer's `server-key` secret holds them in
/// the same order, in PKCS#8 DER.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSettings {
    pub servers: Vec<Server>,
    /// DER certificates.
    pub client_authorities: Vec<Vec<u8>>,
    pub allows_tls_1_2: bool,
    pub revocations: Revocations,
    pub exceptions: Exceptions,
}

pub const MAX_SELF_SIGNED_CLIENTS: usize = 4096;

/// The client certificates that get in although the usual rules refuse them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exceptions {
    pub allows_x509_v1: bool,
    /// In order. None of them is an authority by being here.
    pub self_signed_clients: Vec<CertificateHash>,
}

/// The SHA-256 of a whole certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CertificateHash(pub [u8; 32]);

impl CertificateHash {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

/// It stands in the place of an authority in the chain of a self-signed client.
impl From<CertificateHash> for Mark {
    fn from(hash: CertificateHash) -> Self {
        Self(core::array::from_fn(|at| hash.0[at]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    /// DER certificates, the server's own first.
    pub certificate_chain: Vec<Vec<u8>>,
    pub key_kind: KeyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    EcdsaP256,
    EcdsaP384,
    Ed25519,
    Rsa,
}
