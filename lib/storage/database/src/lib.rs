//! The store's SQLite database in its volumes. See `docs/internals/disk-format.md`.
//!
//! SQLite keeps a commit whole. This crate adds what it leaves to a file system or an operator:
//! checksums, a mirror of the pages and parity for the log, a record of how far the log must reach,
//! a backup, and scrubbing. It trusts a flush to mean what it says, and nothing that it reads.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod backup;
mod copies;
mod database;
mod erasure;
mod error;
mod files;
mod findings;
pub mod footprint;
mod freelist;
mod journal;
mod log_file;
mod migration;
mod packing;
mod pages;
mod released;
mod replace;
mod root;
mod scrub;
mod state;
#[cfg(test)]
mod tests;

pub use backup::{back_up, build_mirror, has_room_for_backups, read_backup};
pub use database::{APPLICATION_ID, Budget, Database, FIRST_SCHEMA_VERSION, SCHEMA_VERSION};
pub use erasure::Erasure;
pub use error::{Damage, Error};
pub use files::Disk;
pub use findings::Findings;
pub use pages::{COPIES, PAGE_BYTES, Page, RESERVED_BYTES, empty_database};
pub use replace::{adopt, fall_back, give_up_commits, replace, set_restoring};
pub use root::{Backup, ROOT_VERSION, Root};
pub use scrub::Scrub;
pub use state::{Loss, State};
