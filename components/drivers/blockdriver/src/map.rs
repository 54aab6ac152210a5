//! Which runs of which drive make up each volume, and whose it is.

use alloc::vec::Vec;

use bulkhead_protocol_storage::block::{BLOCK_BYTES, Volume};
use bulkhead_protocol_storage::drives::{MAX_RUNS, Owner};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub volume: Volume,
    pub owner: Owner,
    pub offset: u64,
    pub bytes: u64,
}

pub struct Map {
    /// An index into the drives.
    pub drive: usize,
    pub salt: [u8; 16],
    pub on_trial: bool,
    pub runs: Vec<Run>,
}

impl Map {
    /// Whether its runs lie apart within the drive, and keep all that `earlier` said.
    pub fn is_sound(&self, drive_bytes: u64, earlier: Option<&Self>) -> bool {
        let fits = |run: &Run| {
            (run.offset | run.bytes).is_multiple_of(BLOCK_BYTES as u64)
                && run.offset.checked_add(run.bytes).is_some_and(|end| end <= drive_bytes)
        };
        let agree = |a: &Run, b: &Run| {
            (a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset)
                && (a.volume != b.volume || a.owner == b.owner)
        };
        let extends = |old: &Self| {
            (old.drive, old.salt) == (self.drive, self.salt) && self.runs.starts_with(&old.runs)
        };
        self.runs.len() <= MAX_RUNS
            && self.runs.iter().all(fits)
            && (self.runs.iter().enumerate())
                .all(|(index, run)| self.runs[..index].iter().all(|other| agree(run, other)))
            && earlier.is_none_or(extends)
    }

    /// The volume's length, which is zero for anybody but its owner.
    pub fn bytes(&self, volume: Volume, user: Owner) -> u64 {
        let runs = self.runs.iter().filter(|run| (run.volume, run.owner) == (volume, user));
        runs.map(|run| run.bytes).sum()
    }

    /// Where on the drive a volume's byte lies, and how many follow it there.
    pub fn locate(&self, volume: Volume, mut within: u64) -> Option<(u64, u64)> {
        for run in self.runs.iter().filter(|run| run.volume == volume) {
            if within < run.bytes {
                return Some((run.offset + within, run.bytes - within));
            }
            within -= run.bytes;
        }
        None
    }
}
