//! The data disk's partitions, superblocks and extents. See `docs/internals/disk-format.md`.
//!
//! It does no I/O of its own: the caller lends it a [`Medium`]. It trusts nothing that it reads.
//! [`examine`] only reads, [`format`] makes a blank disk ours, and [`Disk::tend`] mends and grows
//! one. The power may fail at any point in the last two.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod blank;
mod change;
mod examine;
mod gpt;
mod medium;
mod split;
mod summary;
mod superblock;
mod table;

pub use blank::{
    BLANK_MARKER, JOURNAL_SPARE_BLOCK, TELEMETRY_SPARE_BLOCK, record_block, spare_block,
};
pub use change::{Disk, Recipe, format, wipe};
pub use examine::{Content, Damage, examine};
pub use gpt::SYSTEM_PARTITION;
pub use medium::{Geometry, LOSS_BYTES, MIB, Medium, Tolerant, read_vec};
pub use split::{Unfit, memory_extents};
pub use summary::summarise;
pub use superblock::{FORMAT_VERSION, SUPERBLOCK_BYTES, SUPERBLOCK_OFFSETS};
pub use table::{Extent, Kind, Owner, Table, VOLUMES};
