//! The settings as an image carries them, and each component's part.
//!
//! This crate owns the blob's format and the rules that valid settings obey. It trusts no blob:
//! [`Settings::from_blob`] gives only settings that are whole and valid. They hold no secret.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod address;
mod blob;
mod parts;
mod passwords;
mod prefix;
mod revocations;
mod validate;
mod version_1;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub use address::AddressError;
pub use blob::{BlobError, FORMAT_VERSION, Fingerprint, MAX_BLOB_BYTES};
pub use parts::*;
pub use passwords::{
    MAX_ITERATIONS, MAX_PASSWORD_BYTES, MAX_USERS, User, decode_users, encode_users,
};
pub use prefix::{Prefix, is_ipv6_host};
pub use revocations::{CertificateId, MAX_REVOCATIONS, Revocations};
pub use validate::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub network: NetworkSettings,
    pub netstack: NetstackSettings,
    pub tls: TlsSettings,
    pub websocket: WebSocketSettings,
    pub broker: BrokerSettings,
    pub storage: StorageMode,
    pub telemetry: TelemetrySettings,
    /// Whether an operator may make a component misbehave.
    pub drills_enabled: bool,
    /// Any of them may sign commands.
    pub control_keys: Vec<ControlKey>,
}

impl Settings {
    pub fn storage_part(&self) -> StorageSettings {
        let has_telemetry = !self.broker.telemetry_topics.is_empty();
        StorageSettings { mode: self.storage, has_telemetry }
    }

    pub fn store_part(&self) -> StoreSettings {
        StoreSettings { telemetry_topics: self.broker.telemetry_topics.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StorageMode {
    /// A disk if one can be used, and otherwise memory.
    Auto,
    /// Touch no disk.
    Memory,
    /// Refuse to serve without a disk.
    Disk,
}

/// An Ed25519 public key (RFC 8032, 5.1.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlKey(pub [u8; 32]);
