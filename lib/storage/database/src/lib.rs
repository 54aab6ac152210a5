//! The store's SQLite database in its volumes. See `docs/internals/disk-format.md`.
//!
//! SQLite keeps a commit whole. This crate adds what it leaves to a file system or an operator:
//! checksums, a record of how far the log must reach, backups, scrubbing and the fall-back. It
//! trusts a flush to mean what it says, and nothing that it reads.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod backup;
mod database;
mod erasure;
mod error;
mod files;
mod freelist;
mod log_file;
mod pages;
mod replace;
mod root;
mod scrub;
#[cfg(test)]
mod tests;

pub use backup::{back_up, has_room_for_backups, read_backup};
pub use database::{APPLICATION_ID, Budget, Database, FIRST_SCHEMA_VERSION, SCHEMA_VERSION};
pub use erasure::Erasure;
pub use error::{Damage, Error};
pub use files::Disk;
pub use pages::{COPIES, PAGE_BYTES, Page, RESERVED_BYTES, damaged_pages, empty_database};
pub use replace::{adopt, fall_back, replace, set_restoring};
pub use root::{Backup, Loss, ROOT_VERSION, Root, State};
pub use scrub::Scrub;
