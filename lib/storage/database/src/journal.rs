//! The commits in the journal volume, and the parity that outlives any one loss.
//!
//! Each commit is a *record* of whole blocks, after the one before, so nothing is written twice in
//! an epoch. Its blocks are dealt into [`COLUMNS`] in turn, and the XOR of each column goes to the
//! volume's far end, under the same flush. No loss is long enough to take two blocks of a column.
//! So a short record is simply written twice, and the longest needs hardly more than its own room.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::slice;

use bulkhead_disk_client::{
    BLOCK_BYTES, Block, Blocks, JOURNAL_SPARE_BLOCK, LOSS_BLOCKS, Volume, read_around_errors, xor,
};

use crate::error::{Damage, Error};
use crate::packing::{BLOCKS_PER_EXTRA, Header, Key, Packer, unpack};
use crate::root::{ROOT_BLOCKS, Root, Survey};

const COLUMNS: u32 = LOSS_BLOCKS as u32;
/// No loss reaches both a record and its seal.
const FIRST_BLOCK: u64 = JOURNAL_SPARE_BLOCK + LOSS_BLOCKS + 1;
const BLOCKS_PER_WRITE: usize = 8;
/// A transaction's spilled blocks lie this far ahead of where its record will have come to.
const SPILL_LEAD: u64 = 2;

/// Where a record starts. Both count blocks: from [`FIRST_BLOCK`] up, and from the volume's end down.
#[derive(Clone, Copy, Default)]
struct Start {
    block: u32,
    parity: u32,
}

impl Start {
    fn after(self, blocks: u32) -> Self {
        Self { block: self.block + blocks, parity: self.parity + blocks.min(COLUMNS) }
    }
}

#[derive(Clone, Copy)]
struct Layout {
    key: Key,
    volume_blocks: u64,
    /// False on the RAM disk.
    has_parity: bool,
}

impl Layout {
    fn place(&self, block: u32) -> u64 {
        FIRST_BLOCK + u64::from(block)
    }

    /// The first block of the volume that so many blocks of parity take.
    fn parity_place(&self, blocks: u32) -> u64 {
        self.volume_blocks.saturating_sub(blocks.into())
    }

    /// The blocks that a record has room for, a loss away from its parity.
    fn room(&self, start: Start) -> u64 {
        let end = self.parity_place(start.parity + COLUMNS).saturating_sub(LOSS_BLOCKS);
        end.saturating_sub(self.place(start.block))
    }
}

enum Reading {
    Sound,
    Rebuilt,
    /// With the number of blocks that the disk could not read: the block's own, and another.
    Lost {
        unreadable: usize,
    },
}

/// What a record is found to hold.
enum Check {
    Whole { ends: Vec<u32>, mended: u64 },
    Broken { unreadable: usize },
}

pub(crate) struct Journal {
    layout: Layout,
    /// For each block, the offset in SQLite's log at which its content ends.
    ends: Vec<u32>,
    records: Vec<Start>,
    next: Start,
    /// The block that was read last.
    cached: Option<(u32, Box<Block>)>,
}

impl Journal {
    pub fn empty(disk: &dyn Blocks, root: &Root) -> Self {
        let layout = Layout {
            key: Key { salt: disk.salt(), epoch: root.epoch },
            volume_blocks: root.journal_blocks.min(disk.blocks(Volume::Journal)),
            has_parity: disk.is_durable(),
        };
        Self { layout, ends: Vec::new(), records: Vec::new(), next: Start::default(), cached: None }
    }

    /// Finds the records that are whole, and completes their blocks and their parity. Gives the
    /// number of blocks that were damaged, and not merely torn. The caller flushes.
    pub fn recover(disk: &mut dyn Blocks, root: &Root) -> Result<(Self, u64), Error> {
        let (mut journal, mut damaged, mut has_retried) = (Self::empty(disk, root), 0, false);
        loop {
            let is_sealed = journal.next.block < root.sealed_blocks;
            match journal.check(disk, journal.next)? {
                Check::Whole { ends, mended } => {
                    journal.reserve(ends.len())?;
                    journal.add(&ends);
                    damaged += if is_sealed { mended } else { 0 };
                    has_retried = false;
                }
                Check::Broken { unreadable } if is_sealed => {
                    if unreadable > 0 || root.is_checkpointing {
                        return Err(Damage::Log.into_error(unreadable > 0));
                    }
                    return Ok((journal, damaged));
                }
                // A disk that fails for a moment must not hide a commit whose seal was cut off.
                Check::Broken { unreadable: 2.. } if !has_retried => {
                    Survey::read(disk)?;
                    has_retried = true;
                }
                Check::Broken { .. } => return Ok((journal, damaged)),
            }
        }
    }

    /// Of SQLite's log.
    pub fn length(&self) -> u64 {
        self.ends.last().map_or(0, |&end| end.into())
    }

    pub fn blocks(&self) -> u32 {
        self.next.block
    }

    /// How many blocks of SQLite's log one record can take in an empty journal.
    pub fn capacity(disk: &dyn Blocks) -> u64 {
        let key = Key { salt: disk.salt(), epoch: 0 };
        let layout = Layout { key, volume_blocks: disk.blocks(Volume::Journal), has_parity: true };
        let room = layout.room(Start::default()).saturating_sub(SPILL_LEAD + 1);
        room * BLOCKS_PER_EXTRA / (BLOCKS_PER_EXTRA + 1)
    }

    /// Whether records and parity take half of the room.
    pub fn is_half_full(&self) -> bool {
        self.layout.room(self.next) < self.layout.room(Start::default()) / 2
    }

    /// Where the open transaction may keep its block `index` until it is packed, if it may be that
    /// long. Packing never overtakes a block that it has yet to read.
    pub fn spill_place(&self, index: u64) -> Option<u64> {
        let ahead = SPILL_LEAD + index + index / BLOCKS_PER_EXTRA;
        (ahead < self.layout.room(self.next)).then(|| self.layout.place(self.next.block) + ahead)
    }

    /// The stretches of the volume that hold neither a root nor a record.
    pub fn unused(&self) -> [Range<u64>; 3] {
        let between =
            self.layout.place(self.next.block)..self.layout.parity_place(self.next.parity);
        [ROOT_BLOCKS..JOURNAL_SPARE_BLOCK, JOURNAL_SPARE_BLOCK + 1..FIRST_BLOCK, between]
    }

    /// For a record of so many bytes. It counts once it is flushed and passed to [`Self::add`].
    pub fn writer(&mut self, bytes: u64) -> Result<Writer, Error> {
        let blocks = bytes.div_ceil(BLOCK_BYTES as u64);
        let blocks = (blocks + blocks / BLOCKS_PER_EXTRA + 1) as usize;
        self.reserve(blocks)?;
        let columns = if self.layout.has_parity { blocks.min(COLUMNS as usize) } else { 0 };
        let buffer = with_room(blocks.min(BLOCKS_PER_WRITE + 2))?;
        Ok(Writer {
            layout: self.layout,
            start: self.next,
            packer: Packer::new(self.length() as u32, buffer),
            parity: with_room(columns)?,
            ends: with_room(blocks)?,
        })
    }

    fn reserve(&mut self, blocks: usize) -> Result<(), Error> {
        self.ends.try_reserve(blocks).and(self.records.try_reserve(1)).map_err(|_| Error::NoRoom)
    }

    pub fn add(&mut self, ends: &[u32]) {
        self.records.push(self.next);
        self.ends.extend_from_slice(ends);
        self.next = self.next.after(ends.len() as u32);
    }

    /// Copies the log's bytes from `at` on into zeros, as far as there are any.
    pub fn read(&mut self, disk: &mut dyn Blocks, at: u64, into: &mut [u8]) -> Result<(), Error> {
        let first = self.ends.partition_point(|&end| u64::from(end) <= at);
        for number in first..self.ends.len() {
            let start = number.checked_sub(1).map_or(0, |before| self.ends[before].into());
            if start >= at + into.len() as u64 {
                break;
            }
            unpack(self.block(disk, number as u32)?, start, at, into);
        }
        Ok(())
    }

    fn block(&mut self, disk: &mut dyn Blocks, number: u32) -> Result<&Block, Error> {
        let cached = self.cached.take().filter(|&(cached, _)| cached == number);
        let block = match cached {
            Some((_, block)) => block,
            None => {
                let start = self.records[self.records.partition_point(|it| it.block <= number) - 1];
                let mut block = Box::new([0; BLOCK_BYTES]);
                if let Reading::Lost { unreadable } = self.load(disk, start, number, &mut block)? {
                    return Err(Damage::Log.into_error(unreadable > 0));
                }
                block
            }
        };
        Ok(&self.cached.insert((number, block)).1)
    }

    pub fn records(&self) -> usize {
        self.records.len()
    }

    /// Checks one record, and gives the number of blocks that it has mended. `None` means that the
    /// record cannot be made whole.
    pub fn mend(&self, disk: &mut dyn Blocks, record: usize) -> Result<Option<u64>, Error> {
        Ok(match self.check(disk, self.records[record])? {
            Check::Whole { mended, .. } => Some(mended),
            Check::Broken { .. } => None,
        })
    }

    /// It writes only to a record that it can make whole.
    fn check(&self, disk: &mut dyn Blocks, start: Start) -> Result<Check, Error> {
        let (mut ends, mut parity, mut rebuilt) = (Vec::new(), Vec::new(), Vec::new());
        let mut block = [0; BLOCK_BYTES];
        while Header::of(&block).is_last == 0 {
            let number = start.block + ends.len() as u32;
            if ends.len() as u64 >= self.layout.room(start) {
                return Ok(Check::Broken { unreadable: 0 });
            }
            match self.load(disk, start, number, &mut block)? {
                Reading::Sound => {}
                Reading::Rebuilt => rebuilt.push((self.layout.place(number), block)),
                Reading::Lost { unreadable } => return Ok(Check::Broken { unreadable }),
            }
            add_to_parity(&mut parity, ends.len(), &block);
            ends.push(Header::of(&block).end.get());
        }
        if self.layout.has_parity {
            let first = self.layout.parity_place(start.parity + parity.len() as u32);
            let mut found = vec![[0; BLOCK_BYTES]; parity.len()];
            read_around_errors(disk, Volume::Journal, first, &mut found)?;
            let places = (first..).zip(parity.into_iter().rev()).zip(&found);
            rebuilt.extend(places.filter(|((_, it), found)| it != *found).map(|(right, _)| right));
        }
        rebuilt.iter().try_for_each(|(place, block)| disk.write(Volume::Journal, *place, block))?;
        Ok(Check::Whole { ends, mended: rebuilt.len() as u64 })
    }

    /// Reads a block of the record at `start`, or rebuilds it from the rest of its column.
    fn load(
        &self,
        disk: &mut dyn Blocks,
        start: Start,
        number: u32,
        into: &mut Block,
    ) -> Result<Reading, Error> {
        let Layout { key, has_parity, .. } = self.layout;
        let mut read = |place, into: &mut Block| {
            read_around_errors(disk, Volume::Journal, place, slice::from_mut(into))
                .map(|it| it.len())
        };
        let own_errors = read(self.layout.place(number), into)?;
        if key.is_sound(number, into) {
            return Ok(Reading::Sound);
        }
        let column = (number - start.block) % COLUMNS;
        if !has_parity {
            return Ok(Reading::Lost { unreadable: own_errors });
        }
        if read(self.layout.parity_place(start.parity + column + 1), into)? > 0 {
            return Ok(Reading::Lost { unreadable: own_errors + 1 });
        }
        // Only the last block tells where the record ends, so the sum is tried at each row.
        let (end, mut block) = (start.block + self.layout.room(start) as u32, [0; BLOCK_BYTES]);
        for other in (start.block + column..end).step_by(COLUMNS as usize) {
            if other != number {
                let errors = read(self.layout.place(other), &mut block)?;
                if !key.is_sound(other, &block) {
                    return Ok(Reading::Lost { unreadable: own_errors + errors });
                }
                xor(into, &block);
            }
            if other >= number && key.is_sound(number, into) {
                return Ok(Reading::Rebuilt);
            }
        }
        Ok(Reading::Lost { unreadable: own_errors })
    }
}

fn with_room<T>(items: usize) -> Result<Vec<T>, Error> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(items).map_err(|_| Error::NoRoom)?;
    Ok(vector)
}

/// For the block at `index` of its record.
fn add_to_parity(parity: &mut Vec<Block>, index: usize, block: &Block) {
    match parity.get_mut(index % COLUMNS as usize) {
        Some(sum) => xor(sum, block),
        None => parity.push(*block),
    }
}

/// A record on its way to the disk.
pub(crate) struct Writer {
    layout: Layout,
    start: Start,
    packer: Packer,
    parity: Vec<Block>,
    ends: Vec<u32>,
}

impl Writer {
    /// Takes at most a block.
    pub fn push(&mut self, disk: &mut dyn Blocks, bytes: &[u8]) -> Result<(), Error> {
        self.packer.push(bytes);
        if self.packer.blocks.len() > BLOCKS_PER_WRITE {
            self.write(disk, BLOCKS_PER_WRITE)?;
        }
        Ok(())
    }

    /// Gives what [`Journal::add`] takes.
    pub fn finish(mut self, disk: &mut dyn Blocks) -> Result<Vec<u32>, Error> {
        self.packer.finish();
        self.write(disk, self.packer.blocks.len())?;
        self.parity.reverse();
        let first = self.layout.parity_place(self.start.parity + self.parity.len() as u32);
        if self.layout.has_parity {
            disk.write(Volume::Journal, first, self.parity.as_flattened())?;
        }
        Ok(self.ends)
    }

    fn write(&mut self, disk: &mut dyn Blocks, count: usize) -> Result<(), Error> {
        let first = self.start.block + self.ends.len() as u32;
        let blocks = &mut self.packer.blocks[..count];
        for (number, block) in (first..).zip(blocks.iter_mut()) {
            self.layout.key.seal(number, block);
            if self.layout.has_parity {
                add_to_parity(&mut self.parity, self.ends.len(), block);
            }
            self.ends.push(Header::of(block).end.get());
        }
        disk.write(Volume::Journal, self.layout.place(first), blocks.as_flattened())?;
        self.packer.blocks.drain(..count);
        Ok(())
    }
}
