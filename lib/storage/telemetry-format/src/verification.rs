//! What a check of the whole log finds.

use alloc::vec::Vec;
use core::ops::Range;

use crate::reader::{Found, Next};

/// Beyond so many, the last range takes in the later ones.
const MAX_LOST_RANGES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verification {
    /// Those that are sound, or can be rebuilt.
    pub records: u64,
    /// Those that parity cannot mend.
    pub damaged_places: u64,
    /// The offsets that those places have cost.
    pub lost: Vec<Range<u64>>,
    /// Blocks of the log or of its parity. No record is lost with them.
    pub mendable_blocks: u64,
    /// Copies of a checkpoint. No record is lost with them while one is sound.
    pub damaged_checkpoints: u64,
    next_offset: u64,
    is_after_damage: bool,
}

impl Verification {
    pub fn starting_at(first_offset: u64) -> Self {
        Self { next_offset: first_offset, ..Self::default() }
    }

    pub fn is_sound(&self) -> bool {
        self.damaged_places == 0 && self.mendable_blocks == 0 && self.damaged_checkpoints == 0
    }

    /// Counts what a read has found.
    pub fn note(&mut self, found: &Found<'_>) -> Next {
        match found {
            Found::Piece(piece) => {
                if let Some(stamp) = piece.stamp {
                    self.records += 1;
                    self.note_offset(stamp.offset);
                }
            }
            Found::Damage { .. } => self.note_damage(),
        }
        Next::Continue
    }

    pub fn note_damage(&mut self) {
        (self.damaged_places, self.is_after_damage) = (self.damaged_places + 1, true);
    }

    /// That of a sound record, or at last the one at which the log ends.
    pub fn note_offset(&mut self, offset: u64) {
        if core::mem::take(&mut self.is_after_damage) && self.next_offset < offset {
            match self.lost.get_mut(MAX_LOST_RANGES - 1) {
                Some(last) => last.end = offset,
                None => self.lost.push(self.next_offset..offset),
            }
        }
        self.next_offset = self.next_offset.max(offset.saturating_add(1));
    }
}
