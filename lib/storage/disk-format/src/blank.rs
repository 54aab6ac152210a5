//! Telling a volume that was never written from one whose blocks were lost.
//!
//! Lost blocks read as zeros, so zeros prove nothing. Formatting puts a marker where the volume's
//! owner will keep its spare record, and only a volume that has the marker is blank.

use alloc::vec;

use bulkhead_protocol_storage::block::{BLOCK_BYTES, VOLUMES, Volume};

use crate::medium::{Medium, read_vec};
use crate::table::{Extent, Kind, Table};

pub const BLANK_MARKER: [u8; BLOCK_BYTES] = {
    let (text, mut block, mut at) = (b"BULKHEAD: never written", [0; BLOCK_BYTES], 0);
    while at < text.len() {
        block[at] = text[at];
        at += 1;
    }
    block
};

/// No one loss reaches both this and the journal's first two blocks.
pub const JOURNAL_SPARE_BLOCK: u64 = 20;
const MIN_TELEMETRY_BLOCKS: u64 = 1024;
/// The last four blocks of the smallest first slot that a log on a disk can have start here.
pub const TELEMETRY_SPARE_BLOCK: u64 = 28;

/// Where a volume of so many blocks repeats what its first blocks say, far from them.
pub fn spare_block(volume: Volume, blocks: u64) -> Option<u64> {
    match volume {
        Volume::Journal => (blocks > JOURNAL_SPARE_BLOCK).then_some(JOURNAL_SPARE_BLOCK),
        Volume::Telemetry => (blocks >= MIN_TELEMETRY_BLOCKS).then_some(TELEMETRY_SPARE_BLOCK),
        Volume::Settings | Volume::Revocations | Volume::TimeFloor => blocks.checked_sub(1),
        // The root says what the first three hold, and any bytes are a seed.
        Volume::Database | Volume::BackupA | Volume::BackupB | Volume::EntropySeed => None,
    }
}

/// Where the content of a record's first or second copy starts, in a volume that holds one record.
pub fn record_block(blocks: u64, copy: u64) -> u64 {
    2 + copy * (blocks.saturating_sub(2) / 2)
}

impl Table {
    /// The volumes that have a spare block but not [`Extent::GUARDED`], each with that block's
    /// place on the disk. The first release left them all so.
    pub fn unguarded(&self) -> impl Iterator<Item = (Volume, u64)> {
        VOLUMES.into_iter().filter_map(|volume| {
            let first = self.runs(Kind::of(volume)).next()?;
            let place = self.locate(volume, spare_block(volume, self.blocks(volume))?)?;
            (first.flags & Extent::GUARDED == 0).then_some((volume, place))
        })
    }

    /// The markers must be flushed before this table is written.
    pub(crate) fn guarded(&self) -> Self {
        let mut table = self.clone();
        for (volume, _) in self.unguarded() {
            if let Some(first) = table.extents.iter_mut().find(|it| it.kind == Kind::of(volume)) {
                first.flags |= Extent::GUARDED;
            }
        }
        table
    }

    /// Whether a volume that is not guarded looks as if nobody has written it.
    pub(crate) fn looks_blank<M: Medium>(
        &self,
        medium: &mut M,
        volume: Volume,
        is_installed: bool,
    ) -> Result<bool, M::Error> {
        let mut read = |block| match self.locate(volume, block) {
            Some(place) => read_vec(medium, place, BLOCK_BYTES),
            None => Ok(vec![0; BLOCK_BYTES]),
        };
        let is_zero = |block: &[u8]| block.iter().all(|&byte| byte == 0);
        if !is_zero(&read(1)?) {
            return Ok(false);
        }
        if matches!(volume, Volume::Journal | Volume::Telemetry) {
            return Ok(is_zero(&read(0)?));
        }
        // A second copy without a header shows that the headers were lost. But the installer
        // leaves what the disk held before, so there it takes a twin, or zeros around the copy.
        let [first, second] = [0, 1].map(|copy| record_block(self.blocks(volume), copy));
        let (first, between, second) = (read(first)?, read(second - 1)?, read(second)?);
        // A disk that was filled with a pattern has it between the copies too.
        let has_twin = first == second && between != second;
        let stands_alone = is_zero(&first) && is_zero(&between);
        Ok(is_zero(&second) || (is_installed && !has_twin && !stands_alone))
    }
}
