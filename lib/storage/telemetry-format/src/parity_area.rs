//! Where the parity lies, and how far it reaches.
//!
//! Some slots of the volume are taken out of the ring, and cut into *sets* of [`COLUMNS`] blocks.
//! Each other slot has a set, which holds the XOR of each column of its segment once that is full.
//! The first two sets take turns for the segment that is being filled.
//!
//! A block's column is its place in the volume modulo [`COLUMNS`], and so is that of a parity
//! block. So no loss takes two of a column, even where a segment and its set are neighbours.

use alloc::vec::Vec;

use bulkhead_disk_client::LOSS_BLOCKS;

use crate::ring::{FIRST_SLOT, Ring, Run};

pub const COLUMNS: u64 = LOSS_BLOCKS;
/// What a checkpoint has room for. The volume needs another each time that it grows much.
pub const MAX_PARITY_RUNS: usize = 16;
const OPEN_SETS: u64 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The log's blocks before this have parity.
    pub end: u64,
    /// A bit for each column of the segment that is being filled: which set holds its parity.
    pub sides: u32,
}

#[derive(Clone, Default)]
pub struct ParityArea {
    /// There are none in a log that has no parity.
    pub runs: Vec<Run>,
    pub coverage: Coverage,
}

impl ParityArea {
    fn slots(&self) -> u64 {
        self.runs.iter().map(|run| u64::from(run.segments)).sum()
    }

    fn sets(&self, segment_blocks: u64) -> u64 {
        self.runs.iter().map(|run| sets_in(run, segment_blocks)).sum()
    }

    /// The number of a slot's set.
    pub fn set_of(&self, slot: u32) -> u64 {
        let below = self.runs.iter().filter(|run| run.slot < slot).map(|run| run.segments);
        OPEN_SETS + u64::from(slot.saturating_sub(FIRST_SLOT + below.sum::<u32>()))
    }

    /// Where in the volume a set has that column.
    pub fn locate(&self, mut set: u64, column: u64, segment_blocks: u64) -> Option<u64> {
        for run in &self.runs {
            match set.checked_sub(sets_in(run, segment_blocks)) {
                Some(rest) => set = rest,
                None => {
                    let first = u64::from(run.slot) * segment_blocks + set * COLUMNS;
                    return Some(first + (column + COLUMNS - first % COLUMNS) % COLUMNS);
                }
            }
        }
        None
    }

    /// Whether a segment may lie in that slot.
    pub fn allows(&self, slot: u32, segment_blocks: u64) -> bool {
        self.runs.is_empty()
            || (!self.runs.iter().any(|run| run.contains(slot))
                && self.set_of(slot) < self.sets(segment_blocks))
    }

    /// How many of a volume's slots segments may lie in.
    pub fn usable_slots(&self, slots: u32, segment_blocks: u64) -> u64 {
        match self.runs.is_empty() {
            true => self.other_slots(slots),
            false => {
                self.other_slots(slots).min(self.sets(segment_blocks).saturating_sub(OPEN_SETS))
            }
        }
    }

    fn other_slots(&self, slots: u32) -> u64 {
        u64::from(slots.saturating_sub(FIRST_SLOT)).saturating_sub(self.slots())
    }

    /// The least that it must gain for every other slot to have a set.
    pub fn lacking_slots(&self, slots: u32, segment_blocks: u64) -> u64 {
        let sets = (OPEN_SETS + self.other_slots(slots)).saturating_sub(self.sets(segment_blocks));
        (sets * COLUMNS).div_ceil(segment_blocks + COLUMNS)
    }

    /// The area with the slots that it lacks, if it lacks any and the ring leaves enough free.
    pub fn enlarged(&self, ring: &Ring, slots: u32, segment_blocks: u64) -> Option<Self> {
        let free_slots = self.other_slots(slots).saturating_sub(ring.segments());
        if !(1..=free_slots).contains(&self.lacking_slots(slots, segment_blocks))
            || self.runs.len() == MAX_PARITY_RUNS
        {
            return None;
        }
        let is_free =
            |&slot: &u32| !ring.runs().iter().chain(&self.runs).any(|it| it.contains(slot));
        let (mut area, mut free) = (self.clone(), (FIRST_SLOT..slots).rev().filter(is_free));
        while area.lacking_slots(slots, segment_blocks) > 0 {
            let slot = free.next()?;
            match area.runs[self.runs.len()..].last_mut() {
                Some(run) if run.slot == slot + 1 => {
                    *run = Run { slot, segments: run.segments + 1 }
                }
                _ => area.runs.push(Run { slot, segments: 1 }),
            }
        }
        // The slots above one that it has taken get other sets.
        let lowest = area.runs.last()?.slot;
        if ring.runs().iter().any(|run| run.slot > lowest) {
            area.coverage = Coverage::default();
        }
        (area.runs.len() <= MAX_PARITY_RUNS).then_some(area)
    }
}

fn sets_in(run: &Run, segment_blocks: u64) -> u64 {
    u64::from(run.segments) * segment_blocks / COLUMNS
}
