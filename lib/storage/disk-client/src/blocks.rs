//! What every disk offers.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bulkhead_disk_format::LOSS_BYTES;
use bulkhead_protocol_storage::block::{BLOCK_BYTES, Volume};

/// The most blocks that one loss touches, as it need not be aligned.
pub const LOSS_BLOCKS: u64 = LOSS_BYTES / BLOCK_BYTES as u64 + 1;

pub type Block = [u8; BLOCK_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    /// The device reported an error. Trying again later may work.
    #[error("the disk reported an error")]
    Failed,
    /// The blocks are not there, or the buffer is not whole blocks.
    #[error("the blocks lie outside their volume")]
    OutOfRange,
    /// The driver does not answer. A write may still reach the disk, before any later one.
    #[error("the disk does not answer")]
    TimedOut,
    /// There was no memory for a copy of a write.
    #[error("there is no memory for a write")]
    OutOfMemory,
    /// The driver came back with another disk, so nothing that is known of the old one holds.
    #[error("the disk has been replaced by another")]
    Replaced,
}

/// Volumes of blocks of `BLOCK_BYTES`. A buffer is any number of whole blocks.
///
/// What a block holds before it is written, or after it is discarded, is undefined, but on a new
/// disk the first two blocks of each volume are zeros, and its `spare_block` is `BLANK_MARKER`.
pub trait Blocks {
    /// Sees every earlier write, flushed or not.
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError>;

    /// Reads the same blocks of several volumes, each into its equal share of `into`. It waits for
    /// the disk only once.
    fn read_each(
        &mut self,
        volumes: &[Volume],
        block: u64,
        into: &mut [u8],
    ) -> Result<(), DiskError> {
        let share = into.len() / volumes.len();
        let mut shares = volumes.iter().zip(into.chunks_mut(share));
        shares.try_for_each(|(&volume, into)| self.read(volume, block, into))
    }

    /// May return before the disk has answered: a write that fails later fails the next flush.
    /// Until a flush, a power cut may drop it, or tear it at any 512 bytes.
    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError>;

    /// Makes every earlier write durable. After an error, each block that was written since the
    /// last flush is undefined until it is written again, whatever a later flush returns.
    fn flush(&mut self) -> Result<(), DiskError>;

    /// A hint that the blocks' content is no longer needed.
    fn discard(&mut self, volume: Volume, block: u64, blocks: u64) -> Result<(), DiskError>;

    /// The volume's length, which never shrinks. It is zero for a volume that is not this user's.
    fn blocks(&self, volume: Volume) -> u64;

    /// Drawn when the disk was formatted. It belongs in every checksum.
    fn salt(&self) -> [u8; 16];

    /// False for the RAM disk.
    fn is_durable(&self) -> bool;

    /// True until the upgrade that brought the running system is confirmed. The earlier system may
    /// boot again, so no format may change that it has to read.
    fn is_on_trial(&self) -> bool {
        false
    }
}

/// Reads what the disk can give, and zeros for the rest. Gives the blocks that it cannot read.
pub fn read_around_errors(
    disk: &mut (impl Blocks + ?Sized),
    volume: Volume,
    first: u64,
    into: &mut [Block],
) -> Result<Vec<u64>, DiskError> {
    let mut unreadable = Vec::new();
    match disk.read(volume, first, into.as_flattened_mut()) {
        Err(DiskError::Failed) => {}
        outcome => return outcome.map(|()| unreadable),
    }
    for (number, block) in (first..).zip(into) {
        match disk.read(volume, number, block) {
            Err(DiskError::Failed) => {
                block.fill(0);
                unreadable.push(number);
            }
            outcome => outcome?,
        }
    }
    Ok(unreadable)
}

/// Adds a block to a parity block, or takes it out again.
pub fn xor(parity: &mut Block, block: &Block) {
    for (sum, word) in parity.as_chunks_mut().0.iter_mut().zip(block.as_chunks().0) {
        *sum = (u64::from_ne_bytes(*sum) ^ u64::from_ne_bytes(*word)).to_ne_bytes();
    }
}

macro_rules! forward {
    ($pointer:ty) => {
        impl<T: Blocks + ?Sized> Blocks for $pointer {
            fn read(&mut self, volume: Volume, at: u64, into: &mut [u8]) -> Result<(), DiskError> {
                (**self).read(volume, at, into)
            }

            fn read_each(
                &mut self,
                volumes: &[Volume],
                at: u64,
                into: &mut [u8],
            ) -> Result<(), DiskError> {
                (**self).read_each(volumes, at, into)
            }

            fn write(&mut self, volume: Volume, at: u64, from: &[u8]) -> Result<(), DiskError> {
                (**self).write(volume, at, from)
            }

            fn flush(&mut self) -> Result<(), DiskError> {
                (**self).flush()
            }

            fn discard(&mut self, volume: Volume, at: u64, blocks: u64) -> Result<(), DiskError> {
                (**self).discard(volume, at, blocks)
            }

            fn blocks(&self, volume: Volume) -> u64 {
                (**self).blocks(volume)
            }

            fn salt(&self) -> [u8; 16] {
                (**self).salt()
            }

            fn is_durable(&self) -> bool {
                (**self).is_durable()
            }

            fn is_on_trial(&self) -> bool {
                (**self).is_on_trial()
            }
        }
    };
}

forward!(&mut T);
forward!(Box<T>);

/// A volume's place in `VOLUMES`.
pub(crate) const fn index(volume: Volume) -> usize {
    volume as usize - Volume::Database as usize
}
