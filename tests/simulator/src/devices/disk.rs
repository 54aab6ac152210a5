//! What a disk holds, and what of that would outlast a power cut.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::chance::Dice;

const BLOCK_BYTES: usize = 4096;
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
struct Blocks(BTreeMap<u64, Arc<[u8; BLOCK_BYTES]>>);

impl Blocks {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
            let block = self.0.entry(at / BLOCK_BYTES as u64).or_insert_with(|| Arc::new([0; _]));
            Arc::make_mut(block)[at as usize % BLOCK_BYTES..][..sector.len()]
                .copy_from_slice(sector);
        }
    }
}

/// A clone is a snapshot. Offsets are whole sectors.
#[derive(Clone)]
pub struct Disk {
    pub bytes: u64,
    current: Blocks,
    flushed: Blocks,
    unflushed: Vec<(u64, Vec<u8>)>,
    /// All that it has ever taken.
    pub writes: usize,
}

impl Disk {
    pub fn blank(bytes: u64) -> Self {
        let (current, flushed, unflushed) = Default::default();
        Self { bytes, current, flushed, unflushed, writes: 0 }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(into.chunks_mut(SECTOR_BYTES)) {
            match self.current.0.get(&(at / BLOCK_BYTES as u64)) {
                Some(block) => {
                    sector.copy_from_slice(&block[at as usize % BLOCK_BYTES..][..sector.len()])
                }
                None => sector.fill(0),
            }
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.current.write(offset, bytes);
        self.unflushed.push((offset, bytes.into()));
        self.writes += 1;
    }

    /// What it held before is rubbish from now on.
    pub fn discard(&mut self, offset: u64, bytes: u64) {
        let blocks = offset.div_ceil(BLOCK_BYTES as u64)..(offset + bytes) / BLOCK_BYTES as u64;
        let held =
            self.current.0.range(blocks.start..).take_while(|(block, _)| blocks.contains(block));
        for block in Vec::from_iter(held.map(|(block, _)| *block)) {
            self.write(block * BLOCK_BYTES as u64, &[0xdd; BLOCK_BYTES]);
        }
    }

    /// Makes the first so many of all writes durable.
    pub fn flush(&mut self, writes: usize) {
        let count = self.unflushed.len().saturating_sub(self.writes - writes);
        self.unflushed
            .drain(..count)
            .for_each(|(offset, bytes)| self.flushed.write(offset, &bytes));
    }

    /// Each write that was not flushed lands, or does not, or is torn.
    pub fn cut_power(&mut self, dice: &mut Dice) {
        let harmed_of_eight = dice.pick(&[0, 1, 4, 8]);
        for (offset, bytes) in self.unflushed.drain(..) {
            let (is_harmed, is_torn) = (dice.below(8) < harmed_of_eight, dice.one_in(2));
            for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
                if !is_harmed || (is_torn && dice.one_in(2)) {
                    self.flushed.write(at, sector);
                }
            }
        }
        self.current = self.flushed.clone();
    }

    /// Puts zeros or rubbish in the place of so many bytes, which begin at any sector and reach into
    /// a block that holds data. Gives their offset, unless the disk is blank.
    pub fn damage(&mut self, bytes: usize, dice: &mut Dice) -> Option<u64> {
        let holds_data = |block: &[u8]| block.iter().any(|&byte| byte != block[0]);
        let blocks = self.flushed.0.iter().filter(|(_, block)| holds_data(&block[..]));
        let offsets = Vec::from_iter(blocks.map(|(number, _)| number * BLOCK_BYTES as u64));
        if offsets.is_empty() {
            return None;
        }
        let lead = (dice.below(bytes / SECTOR_BYTES) * SECTOR_BYTES) as u64;
        let offset = dice.pick(&offsets).saturating_sub(lead).min(self.bytes - bytes as u64);
        let content = if dice.one_in(2) { vec![0; bytes] } else { dice.bytes(bytes) };
        self.current.write(offset, &content);
        self.flushed.write(offset, &content);
        Some(offset)
    }

    /// The offset of each block that has been written.
    pub fn written(&self) -> Vec<u64> {
        self.current.0.keys().map(|block| block * BLOCK_BYTES as u64).collect()
    }
}
