//! The checkpoint in memory, and how it reaches the volume's first slot, together with the copies of
//! the log's last block.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_disk_client::{BLANK_MARKER, Blocks, DiskError, read_around_errors, spare_block};
use bulkhead_protocol_storage::block::BLOCK_BYTES;

use crate::block::{BLOCK, Block, Salt, VOLUME};
use crate::checkpoint::{CHECKPOINT_BLOCKS, Checkpoint, FIRST_COPY_BLOCK, Survey};
use crate::error::Error;

/// How the checkpoint in memory relates to the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Durability {
    /// It was read, but whoever wrote it may not have lived to flush it.
    Inherited,
    /// It may be on the disk or not. So it is written again before anything else is.
    InDoubt,
    /// A copy of it or of the last block is missing or damaged. So all are written again first.
    Incomplete,
    Durable,
}

pub struct Bookkeeping {
    pub salt: Salt,
    pub checkpoint: Checkpoint,
    durability: Durability,
}

/// What a boot finds.
pub struct Opened {
    pub bookkeeping: Bookkeeping,
    /// What the checkpoint covers of the log's last block, if that is not full.
    pub last_block: Vec<u8>,
    /// Sectors of checkpoints, and copies of the last block while another is sound.
    pub damaged_copies: u64,
}

impl Bookkeeping {
    pub fn open(disk: &mut impl Blocks) -> Result<Opened, Error> {
        let salt = Salt(disk.salt());
        let Survey { newest: checkpoint, damaged_sectors, has_spares, is_complete } =
            survey(disk, &salt)?;
        let (last_block, damaged_copies) = read_last_block(disk, &salt, &checkpoint)?;
        let is_complete = is_complete && damaged_copies == 0;
        let durability = if is_complete { Durability::Inherited } else { Durability::Incomplete };
        Ok(Opened {
            bookkeeping: Self { salt, checkpoint, durability },
            last_block,
            damaged_copies: damaged_sectors + if has_spares { damaged_copies } else { 0 },
        })
    }

    /// Makes the volume blank.
    pub fn erase(disk: &mut impl Blocks) -> Result<(), Error> {
        let mut blocks = vec![0; CHECKPOINT_BLOCKS * BLOCK_BYTES];
        disk.write(VOLUME, 0, &blocks)?;
        if let Some(spare) = spare_block(VOLUME, disk.blocks(VOLUME)) {
            blocks[..BLOCK_BYTES].copy_from_slice(&BLANK_MARKER);
            disk.write(VOLUME, spare, &blocks)?;
        }
        Ok(disk.flush()?)
    }

    pub fn is_durable(&self) -> bool {
        self.durability == Durability::Durable
    }

    /// Has the next [`Self::settle`] replace every copy.
    pub fn order_renewal(&mut self) {
        self.durability = Durability::Incomplete;
    }

    /// Makes the changed checkpoint durable, as the next generation. It must have been settled.
    pub fn publish(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        self.checkpoint.generation += 1;
        self.durability = Durability::InDoubt;
        self.settle(disk, &[])
    }

    /// Makes the checkpoint in memory durable. `recent` starts with the block in which it ends.
    pub fn settle(&mut self, disk: &mut impl Blocks, recent: &[u8]) -> Result<(), Error> {
        match self.durability {
            Durability::Durable => return Ok(()),
            // A flush that fails may drop an inherited checkpoint too.
            Durability::Inherited => self.durability = Durability::InDoubt,
            Durability::InDoubt => self.write_checkpoint(disk)?,
            Durability::Incomplete => {
                // A sound copy gets the bytes that it has, so a torn write cannot harm it.
                let committed = (self.checkpoint.head.end % BLOCK) as usize;
                if committed > 0 {
                    self.write_last_block(disk, self.checkpoint.copy, &recent[..committed])?;
                    disk.flush()?;
                }
                for _ in 0..CHECKPOINT_BLOCKS {
                    self.checkpoint.generation += 1;
                    self.write_checkpoint(disk)?;
                }
            }
        }
        disk.flush()?;
        self.durability = Durability::Durable;
        Ok(())
    }

    fn write_checkpoint(&self, disk: &mut impl Blocks) -> Result<(), Error> {
        for &place in self.checkpoint.places() {
            let (block, bytes) = self.checkpoint.encode(&self.salt, place);
            disk.write(VOLUME, block, &bytes)?;
        }
        Ok(())
    }

    pub fn write_last_block(
        &self,
        disk: &mut impl Blocks,
        copy: u16,
        bytes: &[u8],
    ) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        let mut padded = vec![0; BLOCK_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        for place in self.checkpoint.places() {
            disk.write(VOLUME, place + FIRST_COPY_BLOCK + u64::from(copy), &padded)?;
        }
        Ok(())
    }
}

fn survey(disk: &mut impl Blocks, salt: &Salt) -> Result<Survey, Error> {
    let spare = spare_block(VOLUME, disk.blocks(VOLUME));
    let (mut places, mut unreadable_places) = (Vec::new(), 0);
    for place in [0].into_iter().chain(spare) {
        let mut blocks = vec![[0; BLOCK_BYTES]; CHECKPOINT_BLOCKS];
        unreadable_places +=
            usize::from(!read_around_errors(disk, VOLUME, place, &mut blocks)?.is_empty());
        places.push(blocks.into_flattened());
    }
    // Nobody marks the RAM disk, which loses no blocks.
    let may_be_blank =
        !disk.is_durable() || places.get(1).is_none_or(|spares| spares.starts_with(&BLANK_MARKER));
    match (Survey::of(&places, may_be_blank, salt, disk.blocks(VOLUME)), unreadable_places) {
        (survey, 0) | (survey @ Ok(Survey { has_spares: true, .. }), 1) => survey,
        // The newest checkpoint may be one that could not be read.
        _ => Err(DiskError::Failed.into()),
    }
}

/// Gives what the checkpoint covers of the log's last block, if that is not full, and how many of
/// its copies are damaged while another is sound.
fn read_last_block(
    disk: &mut impl Blocks,
    salt: &Salt,
    checkpoint: &Checkpoint,
) -> Result<(Vec<u8>, u64), Error> {
    let end = checkpoint.head.end;
    if end.is_multiple_of(BLOCK) {
        return Ok((Vec::new(), 0));
    }
    let (mut copies, mut has_errors) = (Vec::new(), false);
    for place in checkpoint.places() {
        let (block, mut found) =
            (place + FIRST_COPY_BLOCK + u64::from(checkpoint.copy), [[0; BLOCK_BYTES]]);
        has_errors |= !read_around_errors(disk, VOLUME, block, &mut found)?.is_empty();
        copies.push(found[0][..(end % BLOCK) as usize].to_vec());
    }
    let is_sound =
        |bytes: &Vec<u8>| Block { salt, position: end / BLOCK * BLOCK, bytes }.is_sound();
    match copies.iter().position(is_sound) {
        Some(sound) => {
            let damaged = copies.iter().filter(|&copy| *copy != copies[sound]).count();
            Ok((copies.swap_remove(sound), damaged as u64))
        }
        None if has_errors => Err(DiskError::Failed.into()),
        None => Ok((copies.swap_remove(0), 0)),
    }
}
