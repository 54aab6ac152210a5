//! Version 1 of the root and of the log, which the first release wrote. They are only ever read.

use alloc::vec;

use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::pages::COPIES;
use crate::state::{Loss, State};

pub const VERSION: u8 = 1;
/// SQLite's write-ahead log lies unchanged from here to the journal's end.
pub const FIRST_LOG_BLOCK: u64 = 2;
const BLOCK: u64 = BLOCK_BYTES as u64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Backup {
    pub pages: u32,
    pub state: State,
}

/// One of the three copies is live, and the other two are backups.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Root {
    pub sequence: u64,
    pub live: usize,
    pub pages: u32,
    pub sealed: State,
    pub checkpoint_commits: u64,
    /// The log belongs to a copy that is no longer live.
    pub is_log_void: bool,
    pub backups: [Option<Backup>; COPIES.len()],
    /// The copy that was live before.
    pub previous: Option<usize>,
    pub fall_backs: u32,
    pub losses: u32,
    pub last_loss: Option<Loss>,
}

impl Root {
    /// Of the two backups, the one that is less worth keeping. Of two equals, the last.
    pub fn spare_copy(&self) -> usize {
        let worth = |&copy: &usize| {
            (self.backups[copy].map(|backup| backup.state.commits), self.previous == Some(copy))
        };
        let others = (0..COPIES.len()).rev().filter(|&copy| copy != self.live);
        others.min_by_key(worth).expect("there are 3")
    }
}

/// Only SQLite can tell where the log ends, so it seems to fill its volume.
pub fn log_length(disk: &dyn Blocks) -> u64 {
    disk.blocks(Volume::Journal).saturating_sub(FIRST_LOG_BLOCK) * BLOCK
}

pub fn read_log(disk: &mut dyn Blocks, at: u64, into: &mut [u8]) -> Result<(), Error> {
    let within = (at % BLOCK) as usize;
    let mut blocks = vec![0; (within + into.len()).next_multiple_of(BLOCK_BYTES)];
    disk.read(Volume::Journal, FIRST_LOG_BLOCK + at / BLOCK, &mut blocks)?;
    into.copy_from_slice(&blocks[within..][..into.len()]);
    Ok(())
}
