//! What revocation lists come to, once the tool has read and checked them.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Mark;

pub const MAX_REVOCATIONS: usize = 10_000;

/// On the disk, the marks of `bulkhead revoke` follow the SHA-256 of the last list that was taken
/// over from an image.
pub const STORED_LIST_HEAD_BYTES: usize = 32;

/// A hash of a certificate's issuer and serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CertificateId(pub(crate) [u8; 16]);

impl CertificateId {
    /// Both are the contents of their DER elements.
    pub fn new(issuer: &[u8], serial: &[u8]) -> Self {
        let padding = serial.iter().take_while(|&&byte| byte == 0).count();
        let hash = Sha256::new().chain_update(Sha256::digest(issuer));
        let hash = hash.chain_update(&serial[padding..]).finalize();
        Self(core::array::from_fn(|at| hash[at]))
    }
}

impl From<CertificateId> for Mark {
    fn from(id: CertificateId) -> Self {
        Self(core::array::from_fn(|at| id.0[at]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocations {
    /// In order.
    pub certificates: Vec<CertificateId>,
    /// The Unix time at which the first of the lists was to be replaced.
    pub due_unix_s: Option<u64>,
}

impl Revocations {
    pub fn contains(&self, certificate: CertificateId) -> bool {
        self.certificates.binary_search(&certificate).is_ok()
    }

    pub fn has_mark(&self, mark: Mark) -> bool {
        self.certificates.binary_search_by_key(&mark, |&id| id.into()).is_ok()
    }
}
