//! All that `bulkhead apply` sends, and the disk keeps: a version byte, and the postcard form.

use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;

/// Two of them fit the disk's volume.
pub const MAX_EDITION_BYTES: usize = (2 << 20) - 8192;

/// Where settings come from. An image holds its own as the blob `lineage`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Each `apply` raises it.
    pub generation: u64,
    /// A hash of the site's `seal.key` and `answer.key`, or zeros without the first.
    pub site: [u8; 16],
    /// Hashes of the signer's secrets and of the passwords, under a key that only the site has.
    pub secrets: [[u8; 16]; 2],
}

impl Lineage {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).expect("it is plain data")
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[FORMAT_VERSION])?).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition<'a> {
    pub lineage: Lineage,
    /// The blob.
    pub settings: &'a [u8],
    /// Packed marks. Without any, there is no allow-list.
    pub allowed: &'a [u8],
    /// Each is sealed for its one holder. An image's own edition has neither.
    pub server_keys: &'a [u8],
    pub passwords: &'a [u8],
}

impl<'a> Edition<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).expect("it is plain data")
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        match postcard::take_from_bytes(bytes.strip_prefix(&[FORMAT_VERSION])?) {
            Ok((edition, [])) => Some(edition),
            _ => None,
        }
    }
}
