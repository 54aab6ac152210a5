//! SQLite's write-ahead log, as the file that it sees. What is committed is in the [`Journal`].
//!
//! The log's start stays in memory, with a window of the rest. A transaction that outgrows those
//! spills its blocks to the journal's free room, until it is committed.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bulkhead_disk_client::{BLOCK_BYTES, Block, Blocks, DiskError, Volume};

use crate::error::Error;
use crate::journal::Journal;
use crate::pages::{PAGE_BYTES, checksum};
use crate::released;

const BLOCK: u64 = BLOCK_BYTES as u64;
/// Beyond the resident blocks, so many are kept at a time.
const WINDOW_BLOCKS: usize = 32;
const BLOCKS_PER_WRITE: usize = 16;
/// SQLite writes the header of a frame by itself. Its second word is zero but in the frame that
/// ends a commit (its file format, 4.1).
const FRAME_HEADER_BYTES: usize = 24;

struct Cached {
    bytes: Box<[u8]>,
    /// Neither the journal nor the spill has all of it.
    is_dirty: bool,
}

pub(crate) struct LogFile {
    pub journal: Journal,
    /// The log is the first release's, which is read where it lies until the first checkpoint.
    is_released: bool,
    blocks: BTreeMap<u64, Cached>,
    resident_blocks: u64,
    /// The checksums of the open transaction's spilled blocks, from the one in which it starts.
    spilled: Vec<Option<u64>>,
    length: u64,
    /// Where the commit ends that the next sync is for.
    commit_end: Option<u64>,
}

impl LogFile {
    pub fn new(journal: Journal, resident_bytes: u64) -> Self {
        Self {
            length: journal.length(),
            journal,
            is_released: false,
            blocks: BTreeMap::new(),
            resident_blocks: resident_bytes / BLOCK,
            spilled: Vec::new(),
            commit_end: None,
        }
    }

    pub fn released(self, disk: &dyn Blocks) -> Self {
        Self { is_released: true, length: released::log_length(disk), ..self }
    }

    /// Starts again with an empty journal.
    pub fn clear(&mut self, journal: Journal) {
        *self = Self::new(journal, self.resident_blocks * BLOCK);
    }

    pub fn cached_bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn read(&mut self, disk: &mut dyn Blocks, at: u64, into: &mut [u8]) -> Result<(), Error> {
        if self.is_released {
            return released::read_log(disk, at, into);
        }
        let mut done = 0;
        while done < into.len() {
            let rest = &self.block(disk, at + done as u64)?.bytes[within(at, done)..];
            let length = rest.len().min(into.len() - done);
            into[done..][..length].copy_from_slice(&rest[..length]);
            done += length;
        }
        Ok(())
    }

    pub fn write(&mut self, disk: &mut dyn Blocks, at: u64, from: &[u8]) -> Result<(), Error> {
        assert!(!self.is_released && at >= self.journal.length(), "a commit is written over");
        let end = at + from.len() as u64;
        if end > u32::MAX.into() || self.spill_place(end / BLOCK).is_none() {
            return Err(Error::NoRoom);
        }
        let mut done = 0;
        while done < from.len() {
            let block = self.block(disk, at + done as u64)?;
            let rest = &mut block.bytes[within(at, done)..];
            let length = rest.len().min(from.len() - done);
            rest[..length].copy_from_slice(&from[done..][..length]);
            block.is_dirty = true;
            done += length;
        }
        self.length = self.length.max(end);
        if from.len() == FRAME_HEADER_BYTES && from[4..8] != [0; 4] {
            self.commit_end = Some(end + PAGE_BYTES as u64);
        }
        Ok(())
    }

    /// Makes a commit durable, with one flush. Without one there is nothing to keep.
    pub fn sync(&mut self, disk: &mut dyn Blocks) -> Result<(), Error> {
        let Some(end) = self.commit_end.take() else { return Ok(()) };
        let start = self.journal.length();
        let (mut writer, mut spilled) = (self.journal.writer(end - start)?, [0; BLOCK_BYTES]);
        for number in start / BLOCK..end.div_ceil(BLOCK) {
            // Making room for it in memory could spill another block over the record.
            let bytes = match self.blocks.get(&number) {
                Some(block) => &block.bytes[..],
                None => {
                    self.load(disk, number, &mut spilled)?;
                    &spilled[..]
                }
            };
            let [from, to] = [start, end].map(|at| at.saturating_sub(number * BLOCK).min(BLOCK));
            writer.push(disk, &bytes[from as usize..to as usize])?;
        }
        let ends = writer.finish(disk)?;
        disk.flush()?;
        self.journal.add(&ends);
        self.blocks.range_mut(start / BLOCK..).for_each(|(_, block)| block.is_dirty = false);
        self.rewind();
        Ok(())
    }

    /// Forgets all since the last commit.
    pub fn rewind(&mut self) {
        if !self.is_released {
            (self.length, self.commit_end, self.spilled) =
                (self.journal.length(), None, Vec::new());
            self.blocks.split_off(&self.length.div_ceil(BLOCK));
        }
    }

    fn spill_index(&self, number: u64) -> Option<u64> {
        number.checked_sub(self.journal.length() / BLOCK)
    }

    fn spill_place(&self, number: u64) -> Option<u64> {
        self.journal.spill_place(self.spill_index(number)?)
    }

    fn block(&mut self, disk: &mut dyn Blocks, at: u64) -> Result<&mut Cached, Error> {
        let number = at / BLOCK;
        if !self.blocks.contains_key(&number) {
            self.make_room(disk)?;
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(BLOCK_BYTES).map_err(|_| Error::NoRoom)?;
            bytes.resize(BLOCK_BYTES, 0);
            if number * BLOCK < self.length {
                self.load(disk, number, bytes.first_chunk_mut().expect("it is a block"))?;
            }
            self.blocks.insert(number, Cached { bytes: bytes.into(), is_dirty: false });
        }
        Ok(self.blocks.get_mut(&number).expect("it was just added"))
    }

    fn load(&mut self, disk: &mut dyn Blocks, number: u64, into: &mut Block) -> Result<(), Error> {
        let expected =
            self.spill_index(number).and_then(|index| *self.spilled.get(index as usize)?);
        let Some((expected, place)) = expected.zip(self.spill_place(number)) else {
            into.fill(0);
            return self.journal.read(disk, number * BLOCK, into);
        };
        disk.read(Volume::Journal, place, into)?;
        if checksum(&disk.salt(), 0, into) != expected {
            // Nothing in it has been acknowledged, so the transaction only has to be tried again.
            return Err(DiskError::Failed.into());
        }
        Ok(())
    }

    fn make_room(&mut self, disk: &mut dyn Blocks) -> Result<(), Error> {
        if self.blocks.range(self.resident_blocks..).nth(WINDOW_BLOCKS).is_none() {
            return Ok(());
        }
        let (mut first, mut run) = (0, Vec::new());
        for (&number, block) in self.blocks.range(self.resident_blocks..) {
            let spill = self.spill_index(number).zip(self.spill_place(number));
            let Some((index, place)) = spill.filter(|_| block.is_dirty) else { continue };
            let blocks = run.len() / BLOCK_BYTES;
            if place != first + blocks as u64 || blocks == BLOCKS_PER_WRITE {
                disk.write(Volume::Journal, first, &run)?;
                run.clear();
                first = place;
            }
            run.extend_from_slice(&block.bytes);
            let growth = (index as usize + 1).saturating_sub(self.spilled.len());
            self.spilled.try_reserve(growth).map_err(|_| Error::NoRoom)?;
            self.spilled.resize(self.spilled.len() + growth, None);
            self.spilled[index as usize] = Some(checksum(&disk.salt(), 0, &block.bytes));
        }
        disk.write(Volume::Journal, first, &run)?;
        self.blocks.split_off(&self.resident_blocks);
        Ok(())
    }
}

fn within(at: u64, done: usize) -> usize {
    ((at + done as u64) % BLOCK) as usize
}
