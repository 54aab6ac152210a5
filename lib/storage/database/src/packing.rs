//! The bytes of SQLite's log, packed into blocks without their runs of zeros.
//!
//! Most of a small commit is the unused space of its pages. Leaving that out makes up for writing
//! the rest twice.
//!
//! A block is a [`Header`] and then runs. A run is two counts of 16 bits, of zeros and of bytes,
//! and then those bytes.

use alloc::vec::Vec;
use core::hash::Hasher;

use bulkhead_disk_client::{BLOCK_BYTES, Block};
use siphasher::sip::SipHasher13;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const HEADER_BYTES: usize = size_of::<Header>();
const RUN_HEAD_BYTES: usize = 4;
/// Zeros are looked for in steps of this many bytes.
const STEP_BYTES: usize = 32;
/// Packed bytes take at most one block more for each so many.
pub const BLOCKS_PER_EXTRA: u64 = 128;
const _: () =
    assert!((HEADER_BYTES + 3 * RUN_HEAD_BYTES) * (BLOCKS_PER_EXTRA as usize + 1) < BLOCK_BYTES);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// Of the block's used bytes after this. The rest are zeros.
    checksum: U64,
    /// The offset in SQLite's log at which the block's content ends.
    pub end: U32,
    used_bytes: U16,
    /// 1 in the last block of a commit.
    pub is_last: U16,
}

impl Header {
    pub fn of(block: &Block) -> &Self {
        Self::ref_from_prefix(block).expect("a block is longer").0
    }

    fn of_mut(block: &mut Block) -> &mut Self {
        Self::mut_from_prefix(block).expect("a block is longer").0
    }
}

/// What a checksum depends on, so that no block is sound in another place or another log.
#[derive(Clone, Copy)]
pub struct Key {
    pub salt: [u8; 16],
    pub epoch: u64,
}

impl Key {
    fn checksum(&self, number: u32, used: &[u8]) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.salt);
        hasher.write(b"log ");
        hasher.write(&number.to_le_bytes());
        hasher.write(&self.epoch.to_le_bytes());
        hasher.write(&used[size_of::<U64>()..]);
        hasher.finish()
    }

    pub fn seal(&self, number: u32, block: &mut Block) {
        let used = &block[..Header::of(block).used_bytes.get().into()];
        Header::of_mut(block).checksum = self.checksum(number, used).into();
    }

    pub fn is_sound(&self, number: u32, block: &Block) -> bool {
        let header = Header::of(block);
        block.split_at_checked(header.used_bytes.get().into()).is_some_and(|(used, rest)| {
            used.len() >= HEADER_BYTES
                && header.checksum == self.checksum(number, used)
                && *rest == [0; BLOCK_BYTES][..rest.len()]
        })
    }
}

pub struct Packer {
    /// The last is being filled. Its user may take the others.
    pub blocks: Vec<Block>,
    used_bytes: usize,
    /// Where in the last block the last run starts.
    run_at: usize,
    end: u32,
}

impl Packer {
    /// For the log's bytes from `start` on. `blocks` is empty, and lends its capacity.
    pub fn new(start: u32, blocks: Vec<Block>) -> Self {
        let mut packer = Self { blocks, used_bytes: BLOCK_BYTES, run_at: 0, end: start };
        packer.begin_run();
        packer
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        let is_zeros = |step: &&[u8; STEP_BYTES]| **step == [0; STEP_BYTES];
        while !bytes.is_empty() {
            let steps = bytes.as_chunks().0;
            let zeros = steps.iter().take_while(is_zeros).count();
            let others = steps[zeros..].iter().take_while(|step| !is_zeros(step)).count();
            let end = if zeros + others == steps.len() {
                bytes.len()
            } else {
                (zeros + others) * STEP_BYTES
            };
            self.push_zeros(zeros * STEP_BYTES);
            self.push_bytes(&bytes[zeros * STEP_BYTES..end]);
            bytes = &bytes[end..];
        }
    }

    /// Ends the commit.
    pub fn finish(&mut self) {
        self.close_block(true);
    }

    fn push_zeros(&mut self, mut count: usize) {
        while count > 0 {
            if self.run()[1] != 0 || self.run()[0] == u16::MAX {
                self.begin_run();
            }
            let taken = count.min((u16::MAX - self.run()[0].get()).into());
            self.run()[0] += taken as u16;
            (self.end, count) = (self.end + taken as u32, count - taken);
        }
    }

    fn push_bytes(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.used_bytes == BLOCK_BYTES {
                self.begin_run();
            }
            let (at, taken);
            at = self.used_bytes;
            (taken, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES - at));
            self.block()[at..][..taken.len()].copy_from_slice(taken);
            self.run()[1] += taken.len() as u16;
            (self.end, self.used_bytes) = (self.end + taken.len() as u32, at + taken.len());
        }
    }

    fn begin_run(&mut self) {
        if self.used_bytes + RUN_HEAD_BYTES >= BLOCK_BYTES {
            if !self.blocks.is_empty() {
                self.close_block(false);
            }
            self.blocks.push([0; BLOCK_BYTES]);
            self.used_bytes = HEADER_BYTES;
        }
        (self.run_at, self.used_bytes) = (self.used_bytes, self.used_bytes + RUN_HEAD_BYTES);
    }

    fn close_block(&mut self, is_last: bool) {
        let (end, used_bytes) = (self.end.into(), (self.used_bytes as u16).into());
        *Header::of_mut(self.block()) =
            Header { checksum: 0.into(), end, used_bytes, is_last: u16::from(is_last).into() };
    }

    fn block(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("one is being filled")
    }

    /// The last run's two counts.
    fn run(&mut self) -> &mut [U16; 2] {
        let at = self.run_at;
        FromBytes::mut_from_prefix(&mut self.block()[at..]).expect("it was given room").0
    }
}

/// Copies what a sound block holds of the log's bytes from `at` on, and leaves its zeros alone.
/// `start` is where the block before it ends.
pub fn unpack(block: &Block, start: u64, at: u64, into: &mut [u8]) {
    let mut runs = &block[HEADER_BYTES..Header::of(block).used_bytes.get().into()];
    let mut offset = start;
    while let Ok(([zeros, length], rest)) = <[U16; 2]>::read_from_prefix(runs)
        && let Some((bytes, rest)) = rest.split_at_checked(length.get().into())
    {
        offset += u64::from(zeros.get());
        let (from, to) =
            (offset.max(at), (offset + bytes.len() as u64).min(at + into.len() as u64));
        if from < to {
            into[(from - at) as usize..(to - at) as usize]
                .copy_from_slice(&bytes[(from - offset) as usize..(to - offset) as usize]);
        }
        (offset, runs) = (offset + bytes.len() as u64, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packs the bytes, checks that they unpack, and gives the number of blocks.
    fn blocks_for(bytes: &[u8]) -> usize {
        let mut packer = Packer::new(100, Vec::new());
        bytes.chunks(BLOCK_BYTES).for_each(|chunk| packer.push(chunk));
        packer.finish();
        let (mut found, mut start) = (vec![0; bytes.len() - 1], 100);
        for block in &packer.blocks {
            unpack(block, start, 101, &mut found);
            start = Header::of(block).end.get().into();
        }
        assert!(found == bytes[1..] && start == 100 + bytes.len() as u64);
        packer.blocks.len()
    }

    #[test]
    fn zeros_take_no_room_and_other_bytes_little_more_than_their_own() {
        assert_eq!(blocks_for(&[vec![0; 300_000], vec![7; 9]].concat()), 1);
        assert_eq!(blocks_for(&vec![7; BLOCKS_PER_EXTRA as usize * BLOCK_BYTES]), 129);
        for period in (1..400).chain(4040..4140) {
            let pattern = (0..40_000).map(|at| if at / period % 2 == 0 { at as u8 | 1 } else { 0 });
            assert!(blocks_for(&Vec::from_iter(pattern)) <= 10, "{period}");
        }
    }
}
