//! Volumes of blocks, as a user of the disk sees them.
//!
//! [`Blocks`] is what the store and the log are written against. [`ChannelDisk`] provides it over
//! the `disk` channel, and trusts the driver for nothing but the blocks' content, which its user
//! checks. The feature `model` adds a disk and a driver for tests.

#![no_std]

extern crate alloc;
#[cfg(feature = "model")]
extern crate std;

mod blocks;
mod channel;
pub mod drives;
pub mod mirrored;
#[cfg(feature = "model")]
pub mod model;
mod span;

pub use blocks::{Block, Blocks, DiskError, LOSS_BLOCKS, read_around_errors, xor};
pub use bulkhead_disk_format::{
    BLANK_MARKER, JOURNAL_SPARE_BLOCK, TELEMETRY_SPARE_BLOCK, spare_block,
};
pub use bulkhead_protocol_storage::block::{BLOCK_BYTES, VOLUMES, Volume};
pub use channel::{ChannelDisk, MAX_PENDING_BLOCKS};
pub use span::Span;
