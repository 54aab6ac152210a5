//! Whole drives, on the `drives` channel between the block driver and `volumes`.
//!
//! The driver parses nothing that a disk holds. `volumes` reads and writes the table through it,
//! and then tells it which runs make up each volume of [`crate::block`].

use core::fmt;

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use crate::block::{BLOCK_BYTES, MAX_REQUEST_BLOCKS, Status, Volume};

/// Of one read or write.
pub const MAX_REQUEST_BYTES: usize = MAX_REQUEST_BLOCKS * BLOCK_BYTES;
/// Of all volumes together.
pub const MAX_RUNS: usize = 512;

/// Where a drive is attached, which a restart of the driver does not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DriveId {
    /// In the order of the PCI bus.
    pub controller: u8,
    pub target: u8,
    pub lun: u16,
}

impl DriveId {
    /// The RAM disk.
    pub const MEMORY: Self = Self { controller: u8::MAX, target: 0, lun: 0 };
}

impl fmt::Display for DriveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "disk {}:{}:{}", self.controller, self.target, self.lun)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Condition {
    Writable,
    ReadOnly,
    /// Something is attached here that could not be started or asked for its size.
    Unusable,
}

/// A program's name, padded with zeros.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(transparent)]
pub struct Owner(pub [u8; 24]);

impl Owner {
    /// # Panics
    /// If the name is longer than a manifest allows.
    pub const fn named(program: &str) -> Self {
        let mut padded = [0; 24];
        padded.split_at_mut(program.len()).0.copy_from_slice(program.as_bytes());
        Self(padded)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        name.escape_ascii().fmt(f)
    }
}

protocol! {
    /// Offsets and lengths are in bytes, and whole sectors.
    pub enum ToDrives {
        /// Asks what is attached. Until one with `disks` comes, the driver touches no device.
        1 => Survey { disks: bool },
        2 => Read { id: u32, drive: DriveId, offset: u64, bytes: u32 },
        /// The tail is what to write.
        3 => Write { id: u32, drive: DriveId, offset: u64 },
        4 => Flush { id: u32, drive: DriveId },
        /// The next run of a volume, in whole blocks. It may be empty.
        5 => Run { volume: Volume, owner: Owner, offset: u64, bytes: u64 },
        /// Puts the runs that were sent since the last `Serve` into force. Once a drive is served,
        /// only runs may be added. `on_trial` is passed on to the users.
        6 => Serve { drive: DriveId, on_trial: bool, salt: [u8; 16] },
    }
}

protocol! {
    pub enum FromDrives {
        /// One for each drive before `Surveyed`, and again when its size has changed.
        1 => Drive { drive: DriveId, bytes: u64, sector_bytes: u32, condition: Condition },
        2 => Surveyed,
        /// For a read that is `Done`, the tail is what was read.
        3 => Answer { id: u32, status: Status },
    }
}
