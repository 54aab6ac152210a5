//! The checkpoint, which says where the log begins and ends. Nothing else is read at a boot but
//! the copy of the last block, and whatever it covers was flushed before it was written.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_disk_client::TELEMETRY_SPARE_BLOCK;
use bulkhead_protocol_storage::block::BLOCK_BYTES;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::block::{BLOCK, BLOCK_HEADER_BYTES, CHECKSUM_BYTES, Domain, Salt, room_for_piece};
use crate::error::Error;
use crate::parity_area::{Coverage, MAX_PARITY_RUNS, ParityArea};
use crate::ring::{MAX_RUNS, Ring, Run};

const VERSION: u16 = 2;
/// That of a log without parity, which the first release can open.
const RELEASED_VERSION: u16 = 1;
const MAGIC: [u8; 6] = *b"BH-LOG";

/// Checkpoints take turns in the volume's first two blocks, and the copies in the next two.
pub const CHECKPOINT_BLOCKS: usize = 2;
pub const FIRST_COPY_BLOCK: u64 = 2;
/// Where those four blocks start, and where their spares do. Only the first slot of a RAM disk is
/// too small for spares.
const PLACES: [u64; 2] = [0, TELEMETRY_SPARE_BLOCK];
const BLOCKS_PER_PLACE: u64 = 4;

/// The unit in which a write may tear. Each sector of its block holds the whole checkpoint.
const SECTOR_BYTES: usize = 512;
const SEALED_BYTES: usize = SECTOR_BYTES - CHECKSUM_BYTES;

const MIN_SEGMENT_BLOCKS: u64 = 4;
const MAX_SEGMENT_BLOCKS: u64 = 256;
/// A new log has at least so many segments, if they can be small enough.
const WANTED_SEGMENTS: u64 = 32;
/// Far beyond any log's life, and far enough from an overflow.
const MAX_COUNT: u64 = 1 << 62;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    magic: [u8; 6],
    version: U16,
    generation: U64,
    segment_blocks: U32,
    copy: U16,
    run_count: U16,
    start: U64,
    first_offset: U64,
    end: U64,
    next_offset: U64,
    latest_ms: U64,
    lost: U64,
    dropped_by_size: U64,
    dropped_by_age: U64,
    runs: [[U32; 2]; MAX_RUNS],
    /// One once every checkpoint has been written, with its spare. The first release left it zero.
    has_spares: u8,
    parity_run_count: u8,
    parity_runs: [[U32; 2]; MAX_PARITY_RUNS],
    covered_end: U64,
    sides: U32,
}

const _: () = assert!(size_of::<Stored>() <= SEALED_BYTES);

fn store_runs<const N: usize>(runs: &[Run]) -> [[U32; 2]; N] {
    let mut stored = <[[U32; 2]; N]>::new_zeroed();
    for (stored, run) in stored.iter_mut().zip(runs) {
        *stored = [run.slot.into(), run.segments.into()];
    }
    stored
}

fn load_runs(stored: &[[U32; 2]], count: usize) -> Option<Vec<Run>> {
    let run = |[slot, count]: &[U32; 2]| Run { slot: slot.get(), segments: count.get() };
    Some(stored.get(..count)?.iter().map(run).collect())
}

/// Where the log ends, and what it has been given until there.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    pub end: u64,
    pub next_offset: u64,
    pub latest_ms: u64,
    pub lost: u64,
}

#[derive(Default)]
pub struct Checkpoint {
    pub generation: u64,
    pub segment_blocks: u64,
    /// Which of the two copies holds the last block, if that is not full.
    pub copy: u16,
    pub start: u64,
    pub first_offset: u64,
    pub head: Head,
    pub dropped_by_size: u64,
    pub dropped_by_age: u64,
    /// From the segment that holds `start`.
    pub ring: Ring,
    pub parity: ParityArea,
}

/// What the blocks for checkpoints hold.
pub struct Survey {
    pub newest: Checkpoint,
    pub damaged_sectors: u64,
    pub has_spares: bool,
    /// Each place alone would give the newest.
    pub is_complete: bool,
}

impl Survey {
    /// `places` has the content of the first place's checkpoints, and of the spares if the volume
    /// is large enough for them. `may_be_blank` is false if the marker of a blank volume is missing.
    pub fn of(
        places: &[Vec<u8>],
        may_be_blank: bool,
        salt: &Salt,
        volume_blocks: u64,
    ) -> Result<Self, Error> {
        let mut found = Vec::new();
        for (blocks, place) in places.iter().zip(PLACES) {
            found.push(Place::of(blocks, place, salt)?);
        }
        let newest = found.iter().filter_map(|place| place.newest.as_ref());
        let Some(stored) = newest.max_by_key(|stored| stored.generation.get()) else {
            // A flipped bit does not make a blank volume a log.
            let damaged_sectors = found[0].unsound - found[0].zeroed;
            if !may_be_blank || damaged_sectors > 1 {
                return Err(Error::Damaged);
            }
            let newest = Checkpoint::blank(volume_blocks);
            let is_complete = newest.places().len() == 1;
            return Ok(Self { newest, damaged_sectors, has_spares: false, is_complete });
        };
        let newest = Checkpoint::decode(stored, volume_blocks).ok_or(Error::Damaged)?;
        let in_use = &found[..found.len().min(newest.places().len())];
        let has_spares = stored.has_spares != 0;
        let damaged_sectors = match has_spares {
            true => in_use.iter().map(|place| place.unsound).sum(),
            false => found[0].unsound - found[0].zeroed,
        };
        let is_whole = |place: &Place| {
            place.unsound == 0
                && place.newest.as_ref().is_some_and(|it| it.generation == stored.generation)
        };
        let is_complete = in_use.len() == 1 || (has_spares && in_use.iter().all(is_whole));
        Ok(Self { newest, damaged_sectors, has_spares, is_complete })
    }
}

/// The two blocks of checkpoints at one place.
#[derive(Default)]
struct Place {
    newest: Option<Stored>,
    /// Sectors, of which some are all zeros.
    unsound: u64,
    zeroed: u64,
}

impl Place {
    fn of(blocks: &[u8], first_block: u64, salt: &Salt) -> Result<Self, Error> {
        let mut place = Self::default();
        let first_sector = first_block * (BLOCK_BYTES / SECTOR_BYTES) as u64;
        for (sector, index) in blocks.chunks_exact(SECTOR_BYTES).zip(first_sector..) {
            match unseal(sector, index, salt) {
                Some(stored) if !(RELEASED_VERSION..=VERSION).contains(&stored.version.get()) => {
                    return Err(Error::Version { found: stored.version.get(), known: VERSION });
                }
                Some(stored)
                    if place
                        .newest
                        .as_ref()
                        .is_some_and(|it| it.generation > stored.generation) => {}
                Some(stored) => place.newest = Some(stored),
                None => {
                    place.unsound += 1;
                    place.zeroed += u64::from(sector.iter().all(|&byte| byte == 0));
                }
            }
        }
        Ok(place)
    }
}

impl Checkpoint {
    /// The block of the volume that this generation belongs in at one place, and its content.
    pub fn encode(&self, salt: &Salt, place: u64) -> (u64, Vec<u8>) {
        let stored = Stored {
            magic: MAGIC,
            version: self.version().into(),
            generation: self.generation.into(),
            segment_blocks: (self.segment_blocks as u32).into(),
            copy: self.copy.into(),
            run_count: (self.ring.runs().len() as u16).into(),
            start: self.start.into(),
            first_offset: self.first_offset.into(),
            end: self.head.end.into(),
            next_offset: self.head.next_offset.into(),
            latest_ms: self.head.latest_ms.into(),
            lost: self.head.lost.into(),
            dropped_by_size: self.dropped_by_size.into(),
            dropped_by_age: self.dropped_by_age.into(),
            runs: store_runs(self.ring.runs()),
            has_spares: (self.places().len() > 1).into(),
            parity_run_count: self.parity.runs.len() as u8,
            parity_runs: store_runs(&self.parity.runs),
            covered_end: self.parity.coverage.end.into(),
            sides: self.parity.coverage.sides.into(),
        };
        let block = place + self.generation % CHECKPOINT_BLOCKS as u64;
        let mut bytes = alloc::vec![0; BLOCK_BYTES];
        let first_sector = block * (BLOCK_BYTES / SECTOR_BYTES) as u64;
        for (sector, index) in bytes.chunks_exact_mut(SECTOR_BYTES).zip(first_sector..) {
            let (sealed, checksum) = sector.split_at_mut(SEALED_BYTES);
            sealed[..size_of::<Stored>()].copy_from_slice(stored.as_bytes());
            checksum.copy_from_slice(&salt.checksum(Domain::Checkpoint, index, sealed));
        }
        (block, bytes)
    }

    pub fn version(&self) -> u16 {
        if self.parity.runs.is_empty() { RELEASED_VERSION } else { VERSION }
    }

    /// The first block of each place that holds checkpoints and copies of the last block.
    pub fn places(&self) -> &'static [u64] {
        let has_room = self.segment_blocks >= TELEMETRY_SPARE_BLOCK + BLOCKS_PER_PLACE;
        if has_room { &PLACES } else { &PLACES[..1] }
    }

    pub fn segment_of(&self, position: u64) -> u64 {
        position / BLOCK / self.segment_blocks
    }

    pub fn slots(&self, volume_blocks: u64) -> u32 {
        u32::try_from(volume_blocks / self.segment_blocks).unwrap_or(u32::MAX)
    }

    /// Where in the volume a block of the log lies, if its segment has a slot.
    pub fn locate(&self, block: u64) -> Option<u64> {
        let older = (block / self.segment_blocks).checked_sub(self.segment_of(self.start))?;
        Some(u64::from(self.ring.slot(older)?) * self.segment_blocks + block % self.segment_blocks)
    }

    /// Whether the ring has slots for every block before `block`.
    pub fn reaches(&self, block: u64) -> bool {
        (self.segment_of(self.start) + self.ring.segments()) * self.segment_blocks >= block
    }

    /// Adds a segment to the ring, unless an old one must be released first.
    pub fn grow_ring(&mut self, slots: u32) -> bool {
        let is_usable = |slot| slot < slots && self.parity.allows(slot, self.segment_blocks);
        self.ring.grow(&self.parity.runs, is_usable)
    }

    /// The blocks before this are full, and lie in their places.
    pub fn first_recent_block(&self) -> u64 {
        self.head.end / BLOCK
    }

    /// How many of the blocks from `first` to `end` lie in the segment of the first.
    pub fn stretch(&self, first: u64, end: u64) -> u64 {
        (self.segment_blocks - first % self.segment_blocks).min(end - first)
    }

    /// The blocks before this have parity, or their segments have been dropped.
    pub fn covered_end(&self) -> u64 {
        self.parity.coverage.end.max(self.segment_of(self.start) * self.segment_blocks)
    }

    /// There are none in a segment that has been dropped.
    pub fn covered_blocks_of(&self, segment: u64) -> Range<u64> {
        let first = segment * self.segment_blocks;
        if segment < self.segment_of(self.start) {
            return first..first;
        }
        first..self.covered_end().clamp(first, first + self.segment_blocks)
    }

    /// The set that has a segment's parity once that is full.
    pub fn set_of(&self, segment: u64) -> Option<u64> {
        let slot = self.ring.slot(segment.checked_sub(self.segment_of(self.start))?)?;
        Some(self.parity.set_of(slot))
    }

    /// Where in the volume the parity of a segment's column lies.
    pub fn locate_parity(&self, segment: u64, column: u64) -> Option<u64> {
        let set = match self.covered_end() / self.segment_blocks == segment {
            true => (self.parity.coverage.sides >> column & 1).into(),
            false => self.set_of(segment)?,
        };
        self.parity.locate(set, column, self.segment_blocks)
    }

    pub fn segment_blocks_for(volume_blocks: u64) -> u64 {
        1 << (volume_blocks / WANTED_SEGMENTS).clamp(MIN_SEGMENT_BLOCKS, MAX_SEGMENT_BLOCKS).ilog2()
    }

    fn blank(volume_blocks: u64) -> Self {
        Self { segment_blocks: Self::segment_blocks_for(volume_blocks), ..Self::default() }
    }

    fn decode(stored: &Stored, volume_blocks: u64) -> Option<Self> {
        let mut checkpoint = Self {
            generation: stored.generation.get(),
            segment_blocks: stored.segment_blocks.get().into(),
            copy: stored.copy.get(),
            start: stored.start.get(),
            first_offset: stored.first_offset.get(),
            head: Head {
                end: stored.end.get(),
                next_offset: stored.next_offset.get(),
                latest_ms: stored.latest_ms.get(),
                lost: stored.lost.get(),
            },
            dropped_by_size: stored.dropped_by_size.get(),
            dropped_by_age: stored.dropped_by_age.get(),
            ..Self::default()
        };
        let Self { generation, segment_blocks, copy, start, head: Head { end, .. }, .. } =
            checkpoint;
        let in_block = (end % BLOCK) as usize;
        let is_plausible = (MIN_SEGMENT_BLOCKS..=MAX_SEGMENT_BLOCKS).contains(&segment_blocks)
            && segment_blocks <= volume_blocks / (WANTED_SEGMENTS / 2)
            && generation.max(end) < MAX_COUNT
            && copy <= 1
            && start <= end
            && (in_block == 0 || (in_block > BLOCK_HEADER_BYTES && room_for_piece(in_block) > 0));
        if !is_plausible {
            return None;
        }
        let runs = load_runs(&stored.runs, stored.run_count.get().into())?;
        let parity = ParityArea {
            runs: load_runs(&stored.parity_runs, stored.parity_run_count.into())?,
            coverage: Coverage { end: stored.covered_end.get(), sides: stored.sides.get() },
        };
        // Together they must lie apart too.
        let slots = checkpoint.slots(volume_blocks);
        Ring::new([&runs[..], &parity.runs].concat(), slots)?;
        let most_covered = if parity.runs.is_empty() { 0 } else { end / BLOCK };
        let fits = parity.coverage.end <= most_covered
            && runs.iter().all(|run| parity.allows(run.end() - 1, segment_blocks));
        (checkpoint.ring, checkpoint.parity) = (Ring::new(runs, slots)?, parity);
        (fits && checkpoint.reaches(end / BLOCK)).then_some(checkpoint)
    }
}

fn unseal(sector: &[u8], index: u64, salt: &Salt) -> Option<Stored> {
    let (sealed, checksum) = sector.split_at(SEALED_BYTES);
    let (stored, _) = Stored::read_from_prefix(sealed).ok()?;
    (stored.magic == MAGIC && checksum == salt.checksum(Domain::Checkpoint, index, sealed))
        .then_some(stored)
}
