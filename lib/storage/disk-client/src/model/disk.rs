//! The model disk.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_disk_format::{BLANK_MARKER, spare_block};
use bulkhead_protocol_storage::block::{BLOCK_BYTES, VOLUMES, Volume};

use crate::blocks::{Blocks, DiskError, index};
use crate::span::{FailedWrites, Span};

/// What a power cut leaves whole.
pub const SECTOR_BYTES: usize = 512;

/// At the start of each volume of a new disk.
const ZEROED_BLOCKS: u64 = 2;

type Place = (Volume, u64);
type Content = Arc<[u8; BLOCK_BYTES]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Flush,
}

/// What can become of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Zeroed,
    Garbled,
    /// Until they are written again.
    Unreadable,
}

impl Harm {
    pub const ALL: [Self; 3] = [Self::Zeroed, Self::Garbled, Self::Unreadable];
}

/// Calls, failed ones too, and the blocks of those that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub blocks_read: u64,
    pub blocks_written: u64,
    pub blocks_discarded: u64,
}

impl Counts {
    /// The places at which the power can be cut.
    pub fn writes_and_flushes(&self) -> u64 {
        self.writes + self.flushes
    }

    fn of(&mut self, operation: Operation) -> &mut u64 {
        match operation {
            Operation::Read => &mut self.reads,
            Operation::Write => &mut self.writes,
            Operation::Flush => &mut self.flushes,
        }
    }
}

/// A clone is a snapshot, and shares the blocks. Blocks that were never written, or were
/// discarded, read as junk.
#[derive(Clone)]
pub struct ModelDisk {
    sizes: [u64; VOLUMES.len()],
    salt: [u8; 16],
    flushed: Arc<BTreeMap<Place, Content>>,
    /// Each block's versions since the last flush, oldest first. `None` is a discard.
    unflushed: BTreeMap<Place, Vec<Option<Content>>>,
    unreadable: BTreeSet<Place>,
    is_on_trial: bool,
    failed_writes: FailedWrites,
    counts: Counts,
    /// The value of [`Counts::writes_and_flushes`] before the operation that the cut interrupts.
    cut_at: Option<u64>,
    /// The calls of each kind that fail, by their count.
    failures: Vec<(Operation, Range<u64>)>,
}

impl ModelDisk {
    /// A newly formatted disk with volumes of so many blocks.
    pub fn new(volumes: &[(Volume, u64)]) -> Self {
        let mut disk = Self {
            sizes: [0; VOLUMES.len()],
            salt: *b"model disk salt.",
            flushed: Arc::default(),
            unflushed: BTreeMap::new(),
            unreadable: BTreeSet::new(),
            is_on_trial: false,
            failed_writes: FailedWrites::default(),
            counts: Counts::default(),
            cut_at: None,
            failures: Vec::new(),
        };
        volumes.iter().for_each(|&(volume, blocks)| disk.grow(volume, blocks));
        disk
    }

    pub fn set_salt(&mut self, salt: [u8; 16]) {
        self.salt = salt;
    }

    pub fn set_on_trial(&mut self, is_on_trial: bool) {
        self.is_on_trial = is_on_trial;
    }

    /// Makes the volume `blocks` long.
    pub fn grow(&mut self, volume: Volume, blocks: u64) {
        let before = core::mem::replace(&mut self.sizes[index(volume)], blocks);
        assert!(blocks >= before, "a volume never shrinks");
        for block in before..blocks.min(ZEROED_BLOCKS) {
            Arc::make_mut(&mut self.flushed).insert((volume, block), Arc::new([0; BLOCK_BYTES]));
        }
        if let (None, Some(spare)) = (spare_block(volume, before), spare_block(volume, blocks)) {
            Arc::make_mut(&mut self.flushed)
                .entry((volume, spare))
                .or_insert(Arc::new(BLANK_MARKER));
        }
    }

    /// Zeroes blocks for good, as a host does that loses a cluster of its image.
    pub fn lose(&mut self, volume: Volume, blocks: Range<u64>) {
        self.harm(volume, blocks, Harm::Zeroed);
    }

    /// Of the blocks, those that the volume has.
    pub fn harm(&mut self, volume: Volume, blocks: Range<u64>, harm: Harm) {
        for block in blocks.start..blocks.end.min(self.blocks(volume)) {
            let content = match harm {
                Harm::Zeroed => Arc::new([0; BLOCK_BYTES]),
                Harm::Garbled | Harm::Unreadable => junk((volume, !block)),
            };
            self.set((volume, block), content);
            if harm == Harm::Unreadable {
                self.unreadable.insert((volume, block));
            }
        }
    }

    /// Gives blocks the content that they had in a snapshot, as if the writes since were lost.
    pub fn revert(&mut self, volume: Volume, blocks: Range<u64>, earlier: &Self) {
        for block in blocks.start..blocks.end.min(self.blocks(volume)) {
            self.set((volume, block), earlier.content((volume, block)));
        }
    }

    fn set(&mut self, place: Place, content: Content) {
        self.unflushed.remove(&place);
        Arc::make_mut(&mut self.flushed).insert(place, content);
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The blocks that hold flushed content.
    pub fn written_blocks(&self) -> Vec<(Volume, u64)> {
        self.flushed.keys().copied().collect()
    }

    /// Flips a bit of a block as it now reads, for good.
    pub fn flip_bit(&mut self, volume: Volume, block: u64, bit: usize) {
        let mut content = self.content((volume, block));
        Arc::make_mut(&mut content)[bit / 8] ^= 1 << (bit % 8);
        self.set((volume, block), content);
    }

    /// Lets `skip` calls of that kind pass, and fails the next `count` (`u64::MAX` for all). As on
    /// the real disk, a write that fails says so only through the next flush, and a flush that
    /// fails may have lost the writes before it.
    pub fn fail(&mut self, operation: Operation, skip: u64, count: u64) {
        let first = *self.counts.of(operation) + skip;
        self.failures.push((operation, first..first.saturating_add(count)));
    }

    /// Ends all that [`ModelDisk::fail`] has begun.
    pub fn heal(&mut self) {
        self.failures.clear();
    }

    /// Lets `skip` writes and flushes pass, and cuts the power during the next. That call and all
    /// later ones fail.
    pub fn cut_power_at(&mut self, skip: u64) {
        self.cut_at = Some(self.counts.writes_and_flushes() + skip);
    }

    pub fn is_cut(&self) -> bool {
        self.cut_at.is_some_and(|at| self.counts.writes_and_flushes() > at)
    }

    /// What the next boot may find if the power is cut now, or has been: each unflushed write has
    /// landed, or not, or in some of its sectors, whatever became of those before it.
    pub fn rebooted(&self, seed: u64) -> Self {
        let mut disk = Self { flushed: self.flushed.clone(), ..Self::new(&[]) };
        (disk.sizes, disk.salt) = (self.sizes, self.salt);
        (disk.unreadable, disk.is_on_trial) = (self.unreadable.clone(), self.is_on_trial);
        disk.land_some(&self.unflushed, seed);
        disk
    }

    fn land_some(&mut self, writes: &BTreeMap<Place, Vec<Option<Content>>>, seed: u64) {
        /// Of sixteen writes, how many are harmed. Recovery goes furthest when few are.
        const HARMED: [u64; 6] = [0, 1, 2, 8, 14, 16];
        let mut dice = Dice(seed);
        let harmed = HARMED[dice.roll() as usize % HARMED.len()];
        for (&place, versions) in writes {
            for version in versions {
                let landed_sectors = match dice.roll() % 16 < harmed {
                    false => u64::MAX,
                    true if dice.roll().is_multiple_of(2) => continue,
                    true => dice.roll(),
                };
                let new = version.clone().unwrap_or_else(|| junk(place));
                let mut content = self.content(place);
                let sectors = Arc::make_mut(&mut content).chunks_mut(SECTOR_BYTES);
                for (number, (old, new)) in sectors.zip(new.chunks(SECTOR_BYTES)).enumerate() {
                    if landed_sectors >> number & 1 == 1 {
                        old.copy_from_slice(new);
                    }
                }
                Arc::make_mut(&mut self.flushed).insert(place, content);
            }
        }
    }

    fn content(&self, place: Place) -> Content {
        let newest = match self.unflushed.get(&place).and_then(|versions| versions.last()) {
            Some(version) => version.as_ref(),
            None => self.flushed.get(&place),
        };
        newest.cloned().unwrap_or_else(|| junk(place))
    }

    fn check_power(&self) -> Result<(), DiskError> {
        if self.is_cut() { Err(DiskError::Failed) } else { Ok(()) }
    }

    /// Counts a call, and says whether it is one that fails.
    fn begin(&mut self, operation: Operation) -> bool {
        let number = *self.counts.of(operation);
        *self.counts.of(operation) += 1;
        self.failures.iter().any(|(kind, calls)| *kind == operation && calls.contains(&number))
    }

    /// A write as the device sees it, which fails at once.
    pub(super) fn write_span(&mut self, span: Span, from: &[u8]) -> Result<(), DiskError> {
        self.check_power()?;
        if self.begin(Operation::Write) {
            return Err(DiskError::Failed);
        }
        for (block, content) in (span.start..).zip(from.as_chunks().0) {
            self.unflushed.entry((span.volume, block)).or_default().push(Some(Arc::new(*content)));
            self.unreadable.remove(&(span.volume, block));
        }
        self.counts.blocks_written += span.blocks();
        self.check_power()
    }
}

impl Blocks for ModelDisk {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        let span = Span::of_buffer(self, volume, block, into)?;
        self.check_power()?;
        let is_unreadable =
            self.unreadable.range((volume, span.start)..(volume, span.end)).next().is_some();
        if self.begin(Operation::Read) || is_unreadable {
            return Err(DiskError::Failed);
        }
        self.failed_writes.check_read(span)?;
        for (block, into) in (block..).zip(into.chunks_mut(BLOCK_BYTES)) {
            into.copy_from_slice(&*self.content((volume, block)));
        }
        self.counts.blocks_read += span.blocks();
        Ok(())
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        let span = Span::of_buffer(self, volume, block, from)?;
        if self.write_span(span, from).is_err() {
            self.failed_writes.add(span);
        }
        self.check_power()
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.check_power()?;
        let fails = self.begin(Operation::Flush);
        self.check_power()?;
        let (writes, earlier) = (core::mem::take(&mut self.unflushed), self.failed_writes.report());
        if fails {
            self.land_some(&writes, self.counts.flushes);
            return Err(DiskError::Failed);
        }
        for (place, mut versions) in writes {
            let flushed = Arc::make_mut(&mut self.flushed);
            match versions.pop().flatten() {
                Some(content) => flushed.insert(place, content),
                None => flushed.remove(&place),
            };
        }
        earlier
    }

    fn discard(&mut self, volume: Volume, block: u64, blocks: u64) -> Result<(), DiskError> {
        let span = Span::new(self, volume, block, blocks)?;
        self.check_power()?;
        let places = (volume, span.start)..(volume, span.end);
        for (&place, _) in self.flushed.range(places.clone()) {
            self.unflushed.entry(place).or_default();
        }
        self.unflushed.range_mut(places).for_each(|(_, versions)| versions.push(None));
        self.counts.blocks_discarded += blocks;
        Ok(())
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.sizes[index(volume)]
    }

    fn salt(&self) -> [u8; 16] {
        self.salt
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn is_on_trial(&self) -> bool {
        self.is_on_trial
    }
}

/// The same for the same place.
fn junk((volume, block): Place) -> Content {
    let mut dice = Dice(block << 8 | volume as u64);
    let sector = [(); SECTOR_BYTES / 8].map(|()| dice.roll().to_le_bytes());
    let mut content = [0; BLOCK_BYTES];
    content.chunks_mut(SECTOR_BYTES).for_each(|part| part.copy_from_slice(sector.as_flattened()));
    Arc::new(content)
}

/// SplitMix64, so that a seed gives the same cut in every release.
struct Dice(u64);

impl Dice {
    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
