//! A site: the folder of settings, keys and certificates from which an image is made.
//!
//! This crate owns the meaning of `bulkhead.toml`, the reading of keys and certificates, and the
//! making of new ones. It trusts no file to be well-formed. It does no I/O and reads no clock, so
//! that it can also run in a browser: files come in through [`Files`] and go out as [`NewFile`]s.

mod admission;
mod allow_list;
mod certificate_files;
mod check;
mod config;
mod create;
mod describe;
mod edition;
mod files;
mod findings;
mod image_signature;
mod import;
mod inventory;
mod links;
mod login;
mod names;
mod operator_access;
mod passwords;
mod pki;
mod renew;
mod revoked;
mod role_authorities;
mod rotation;
mod self_signed;
mod signing;
mod state_file;
mod text;

pub use check::{Site, check};
pub use config::is_private_name;
pub use create::{DEFAULT_DAYS, MAX_DAYS, init, issue, issue_for_request};
pub use describe::{files_of, lines_of};
pub use files::{Amended, Files, Listing, MAX_FILE_BYTES, NewFile, layout};
pub use findings::{Finding, Findings, Severity};
pub use image_signature::{settings_signer, sign_settings};
pub use import::{
    Import, Origin, UserName, bridge_of_mosquitto_client, import_mosquitto, user_names_of_mosquitto,
};
pub use inventory::{CertificateStatus, Holder, inventory};
pub use login::{OperatorLogin, certificates, check_private_key, credentials, operator_login};
pub use names::{read_identities, read_names, read_names_in};
pub use passwords::{Logins, PasswordChange, change_password};
pub use pki::Certificate;
pub use pki::authority::Life;
pub use pki::trust::path_under;
pub use renew::{Renewal, Replacing, renew};
pub use revoked::{
    Revocation, Revoked, client_certificate, hex, marks_of, renewed_by, renewed_certificates,
};
pub use rotation::{new_authority, new_server, retire_authorities};
pub use signing::{public_keys, signing_key};
pub use state_file::generation_file;
pub use text::{decode, read as read_text};
pub use time::OffsetDateTime;
