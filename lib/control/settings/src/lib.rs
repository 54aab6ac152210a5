//! The settings as an image carries them, and each component's part.
//!
//! This crate owns the blob's format and the rules that valid settings obey. It trusts no blob:
//! [`Settings::from_blob`] gives only settings that are whole and valid. They hold no secret.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod address;
mod admission;
mod blob;
mod broker;
mod edition;
mod error;
mod links;
mod listener;
mod live;
mod login;
mod marks;
mod network;
mod parts;
mod passwords;
mod prefix;
mod revocations;
mod role;
mod sections;
mod services;
mod storage;
mod tls;
mod validate;
mod validate_links;
mod version_3;

use serde::{Deserialize, Serialize};

pub use address::AddressError;
pub use admission::{Chain, Credential, Exclusion, Lists};
pub use blob::{Fingerprint, has_current_format};
pub use broker::{BrokerSection, DEFAULT_LOGIN_SECONDS, DEFAULT_RECEIVE_MAXIMUM};
pub use edition::{Edition, Lineage, MAX_EDITION_BYTES};
pub use error::{BlobError, FORMAT_VERSION, Flaw, MAX_BLOB_BYTES};
pub use links::*;
pub use listener::{ANY_ORIGIN, Listener, MountPoint, Port};
pub use login::Login;
pub use marks::{MARK_BYTES, MAX_MARKS, Mark, MarkSet};
pub use network::{Addressing, Addressing6, MIN_IPV6_MTU, MTUS, NetworkSettings, StaticAddress};
pub use parts::*;
pub use passwords::{
    MAX_ARGON2_WORK_KIB, MAX_ITERATIONS, MAX_PASSWORD_BYTES, MAX_USERS, Scheme, Trace, User,
    decode_users, encode_users, places_of_users,
};
pub use prefix::{
    Cidr, PRIVATE_NETWORKS, Prefix, is_allowed_by, is_ipv4_host, is_ipv6_host, is_private,
};
pub use revocations::{CertificateId, MAX_REVOCATIONS, Revocations, STORED_LIST_HEAD_BYTES};
pub use role::{
    Authorities, BACKEND_SHARE_PERCENT, ClientIdRule, DEFAULT_SHARE_PERCENT, Limits, QueueFull,
    Role, WhenDenied, WideFilters, group_owner,
};
pub use sections::Settings;
pub use services::*;
pub use storage::{StorageMode, TelemetrySettings};
pub use tls::{CertificateHash, Exceptions, KeyKind, MAX_SELF_SIGNED_CLIENTS, Server, TlsSettings};
pub use validate::*;
pub use validate_links::*;

/// An Ed25519 public key (RFC 8032, 5.1.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlKey(pub [u8; 32]);
