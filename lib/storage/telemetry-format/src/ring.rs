//! Which slot of the volume holds which segment.
//!
//! Segments take one slot after another, so a few runs describe the ring whatever its size. A run
//! ends where the ring wraps, or where it turns aside into slots that the volume has gained.

use alloc::vec::Vec;

/// What a checkpoint has room for.
pub const MAX_RUNS: usize = 32;
/// The slot before it holds the checkpoints.
pub const FIRST_SLOT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub slot: u32,
    pub segments: u32,
}

impl Run {
    pub fn end(&self) -> u32 {
        self.slot + self.segments
    }

    pub fn contains(&self, slot: u32) -> bool {
        (self.slot..self.end()).contains(&slot)
    }
}

/// The oldest segment first.
#[derive(Default)]
pub struct Ring(Vec<Run>);

impl Ring {
    /// Takes runs from a disk, if they lie apart within `slots`.
    pub fn new(runs: Vec<Run>, slots: u32) -> Option<Self> {
        let fits = |run: &Run| {
            run.slot >= FIRST_SLOT && (1..=slots.saturating_sub(run.slot)).contains(&run.segments)
        };
        let is_apart = |(index, run): (usize, &Run)| {
            runs[..index].iter().all(|other| other.end() <= run.slot || run.end() <= other.slot)
        };
        (runs.iter().all(fits) && runs.iter().enumerate().all(is_apart)).then_some(Self(runs))
    }

    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    pub fn segments(&self) -> u64 {
        self.0.iter().map(|run| u64::from(run.segments)).sum()
    }

    /// The slot of the segment that has `older` ones before it.
    pub fn slot(&self, mut older: u64) -> Option<u32> {
        for run in &self.0 {
            match older.checked_sub(run.segments.into()) {
                Some(rest) => older = rest,
                None => return Some(run.slot + older as u32),
            }
        }
        None
    }

    /// Adds a segment, unless an old one must be released first. `others` are the runs that are
    /// not the ring's.
    pub fn grow(&mut self, others: &[Run], is_usable: impl Fn(u32) -> bool) -> bool {
        let is_free = |&slot: &u32| is_usable(slot) && !self.0.iter().any(|it| it.contains(slot));
        let follows = self.0.last().map(Run::end).filter(is_free).is_some();
        let gap =
            self.0.iter().chain(others).map(Run::end).chain([FIRST_SLOT]).filter(is_free).min();
        let has_room = self.0.len() < MAX_RUNS;
        match (self.0.last_mut(), gap) {
            (Some(last), _) if follows => last.segments += 1,
            (_, Some(slot)) if has_room => self.0.push(Run { slot, segments: 1 }),
            _ => return false,
        }
        true
    }

    /// Frees the oldest segments, and gives the slots that they had.
    pub fn release(&mut self, mut segments: u64) -> Vec<Run> {
        let mut freed = Vec::new();
        while let Some(first) = self.0.first_mut().filter(|_| segments > 0) {
            let count = segments.min(first.segments.into()) as u32;
            freed.push(Run { slot: first.slot, segments: count });
            *first = Run { slot: first.slot + count, segments: first.segments - count };
            segments -= u64::from(count);
            if first.segments == 0 {
                self.0.remove(0);
            }
        }
        freed
    }
}
