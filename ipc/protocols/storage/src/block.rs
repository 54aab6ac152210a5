//! Blocks, on the `disk` channels between the block driver and each user of the disk.
//!
//! A user sees volumes: each is a run of blocks from zero, which can grow but never shrinks. It can
//! reach only the volumes that the disk's table gives to its program. What a block holds before it
//! is written, or after it is discarded, is undefined, and a write that was not flushed may be lost,
//! or torn at any 512 bytes.
//!
//! The driver takes a user's requests in order, and may finish them in any order. So a user waits
//! for a write before it reads or writes the same block again. When the driver restarts, the user
//! repeats what was unanswered. Writes that were answered before are covered by the next flush.

use bulkhead_ipc::protocol;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

pub const BLOCK_BYTES: usize = 4096;

/// Of one read or write.
pub const MAX_REQUEST_BLOCKS: usize = 4;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromBytes, IntoBytes, Immutable,
)]
#[repr(u8)]
pub enum Volume {
    /// dbworker's: its write-ahead log, and three of one size for the database, its mirror and its backup.
    Database = 1,
    Journal,
    BackupA,
    BackupB,
    /// The telemetry log's.
    Telemetry,
    /// `entropy`'s. A RAM disk has none.
    EntropySeed,
    /// `config`'s two, and `clock`'s. A RAM disk has none of them.
    Settings,
    Revocations,
    TimeFloor,
}

/// Every volume, in the order of their numbers.
pub const VOLUMES: [Volume; 9] = [
    Volume::Database,
    Volume::Journal,
    Volume::BackupA,
    Volume::BackupB,
    Volume::Telemetry,
    Volume::EntropySeed,
    Volume::Settings,
    Volume::Revocations,
    Volume::TimeFloor,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Status {
    Done,
    /// The device reported an error, or took too long. Trying again later may work.
    Failed,
    /// The blocks are not this user's, or are not there.
    OutOfRange,
}

protocol! {
    /// Each request is answered by one [`FromDisk::Answer`] with its `id`.
    pub enum ToDisk {
        1 => Read { id: u32, volume: Volume, block: u64, blocks: u8 },
        /// The tail is whole blocks.
        2 => Write { id: u32, volume: Volume, block: u64 },
        /// Makes durable every write that this user sent before, answered or not. It fails if one
        /// that was still unanswered when it was sent has failed.
        3 => Flush { id: u32 },
        /// A hint that the blocks' content is no longer needed.
        4 => Discard { id: u32, volume: Volume, block: u64, blocks: u32 },
    }
}

protocol! {
    pub enum FromDisk {
        /// One for each of the user's volumes before `Attached`, and again when a volume has grown.
        1 => Size { volume: Volume, blocks: u64 },
        /// Requests may begin. It comes again after either side has restarted. `salt` was drawn when
        /// the disk was formatted: it goes into every checksum, so that nothing older is taken for
        /// data. On a new disk, the first two blocks of each volume are zeros. `durable` is false
        /// for the RAM disk. `on_trial` is true until an upgrade is confirmed, and then this comes again.
        2 => Attached { durable: bool, on_trial: bool, salt: [u8; 16] },
        /// For a read that is `Done`, the tail is the blocks.
        3 => Answer { id: u32, status: Status },
    }
}
