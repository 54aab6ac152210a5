//! All that writes: formatting, mending and growing. Each step is flushed before the next.

use alloc::vec;

use bulkhead_protocol_storage::block::BLOCK_BYTES;

use crate::blank::BLANK_MARKER;
use crate::gpt::{self, Gpt, SECTOR_SIZES};
use crate::medium::{Geometry, MIB, Medium, Patch};
use crate::split::{MIN_DISK_BYTES, Unfit};
use crate::superblock::{EXTENTS_OFFSET, INTERIM_OFFSET, SUPERBLOCK_BYTES, SUPERBLOCK_OFFSETS};
use crate::table::Table;

/// What a disk is formatted from. It is written first, as a superblock without extents, so that
/// formatting can be recognised and finished after a power cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe(Table);

impl Recipe {
    /// See [`Disk::salted`].
    pub const NO_SALT: [u8; 16] = [0; 16];

    /// `id` and `salt` are random.
    pub fn new(geometry: Geometry, id: [u8; 16], salt: [u8; 16]) -> Result<Self, Unfit> {
        if !SECTOR_SIZES.contains(&geometry.sector_bytes) {
            return Err(Unfit::Sectors { bytes: geometry.sector_bytes });
        }
        if geometry.bytes < MIN_DISK_BYTES {
            return Err(Unfit::TooSmall { bytes: geometry.bytes });
        }
        Ok(Self(Table { generation: 0, geometry, id, salt, extents: vec![] }))
    }

    pub(crate) fn gpt(&self) -> Gpt {
        Gpt::new(self.0.geometry, self.0.id)
    }
}

/// A disk of ours, as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub table: Table,
    /// For each superblock, whether it says what `table` does.
    pub whole_superblocks: [bool; 2],
    /// Whether the primary and the backup partition table are valid.
    pub whole_gpts: [bool; 2],
    pub(crate) gpt: Gpt,
}

/// Formats a disk that is [`Blank`](crate::Content::Blank), or finishes an
/// [`Unfinished`](crate::Content::Unfinished) one with the recipe that it holds.
pub fn format<M: Medium>(
    medium: &mut M,
    recipe: &Recipe,
    has_telemetry: bool,
) -> Result<Disk, M::Error> {
    // All but its first 512 bytes are zeros, like the disk, so this write cannot be torn.
    superblock(&recipe.0, 0).commit(medium)?;

    let (gpt, mut table) = (recipe.gpt(), Table { generation: 1, ..recipe.0.clone() });
    table.lay_out(gpt::last_data_end(table.geometry.bytes), has_telemetry);
    for patch in gpt.patches() {
        medium.write(patch.offset, &patch.bytes)?;
    }
    let zeros = vec![0; 2 * BLOCK_BYTES];
    for extent in &table.extents {
        medium.write(extent.offset, &zeros)?;
    }
    for (_, place) in table.unguarded() {
        medium.write(place, &BLANK_MARKER)?;
    }
    medium.flush()?;
    let table = table.guarded();

    // The recipe goes last. No volume is used while it is there.
    superblock(&table, 1).commit(medium)?;
    superblock(&table, 0).commit(medium)?;
    Ok(Disk { table, whole_superblocks: [true; 2], whole_gpts: [true; 2], gpt })
}

/// Destroys whatever firmware or [`crate::examine`] would recognise, so that a disk can be
/// formatted. It is no secure erasure.
pub fn wipe<M: Medium>(medium: &mut M) -> Result<(), M::Error> {
    let (bytes, zeros) = (medium.geometry().bytes, vec![0; 64 << 10]);
    for offset in
        [0..EXTENTS_OFFSET, bytes - MIB..bytes].into_iter().flat_map(|it| it.step_by(zeros.len()))
    {
        medium.write(offset, &zeros)?;
    }
    medium.flush()
}

fn superblock(table: &Table, copy: usize) -> Patch {
    Patch { offset: SUPERBLOCK_OFFSETS[copy], bytes: table.to_bytes() }
}

impl Disk {
    pub fn is_whole(&self) -> bool {
        self.whole_superblocks == [true; 2] && self.whole_gpts == [true; 2]
    }

    /// Mends the copies that are not whole, and takes new room into use. It must come before a
    /// volume is written, so that either superblock alone tells of every run that holds data.
    /// After an error, examine the disk again.
    pub fn tend<M: Medium>(
        mut self,
        medium: &mut M,
        has_telemetry: bool,
    ) -> Result<Self, M::Error> {
        // What was read may have come from a cache, if the last writer stopped before its flush.
        medium.flush()?;
        for copy in (0..2).filter(|&copy| !self.whole_superblocks[copy]) {
            superblock(&self.table, copy).commit(medium)?;
        }
        self.fit_gpt(medium)?;

        let mut table = Table { geometry: self.gpt.geometry(), ..self.table.clone() };
        if let Some(data_end) = self.gpt.data_end() {
            table.share_out(data_end, has_telemetry);
        }
        let mended = Self { whole_superblocks: [true; 2], whole_gpts: [true; 2], ..self };
        mended.with(medium, table)?.guarded(medium)
    }

    /// Gives the marker to each blank volume of a disk that the first release has formatted. The
    /// owners of the others add their spare records when they open them.
    pub fn guarded<M: Medium>(self, medium: &mut M) -> Result<Self, M::Error> {
        for (volume, place) in self.table.unguarded() {
            if self.table.looks_blank(medium, volume, self.gpt.has_boot_code())? {
                Patch { offset: place, bytes: BLANK_MARKER.into() }.commit(medium)?;
            }
        }
        let table = self.table.guarded();
        self.with(medium, table)
    }

    /// Gives a disk from a raw image its salt, before its first use. So nothing passes for data
    /// that an earlier copy of that image has left behind.
    pub fn salted<M: Medium>(self, medium: &mut M, salt: [u8; 16]) -> Result<Self, M::Error> {
        let salt = if self.table.salt == Recipe::NO_SALT { salt } else { self.table.salt };
        let table = Table { salt, ..self.table.clone() };
        self.with(medium, table)
    }

    fn with<M: Medium>(mut self, medium: &mut M, mut table: Table) -> Result<Self, M::Error> {
        if table != self.table {
            table.generation += 1;
            Patch { offset: INTERIM_OFFSET, bytes: table.to_bytes() }.commit(medium)?;
            // The copy that is relied on is replaced last.
            for copy in if self.whole_superblocks[1] { [0, 1] } else { [1, 0] } {
                superblock(&table, copy).commit(medium)?;
            }
            self.whole_superblocks = [true; 2];
            Patch { offset: INTERIM_OFFSET, bytes: vec![0; SUPERBLOCK_BYTES] }.commit(medium)?;
        }
        Ok(Self { table, ..self })
    }

    fn fit_gpt<M: Medium>(&mut self, medium: &mut M) -> Result<(), M::Error> {
        let (old, new) = (self.gpt.geometry(), medium.geometry());
        // A new backup must not overlap the old one, which is still needed if the power fails.
        let has_changed =
            new.bytes.saturating_sub(old.bytes) >= MIB || new.sector_bytes != old.sector_bytes;
        let gpt = self.gpt.fitted_to(if has_changed { new } else { old });
        if gpt == self.gpt && self.whole_gpts == [true; 2] {
            return Ok(());
        }
        let [primary, backup] = gpt.patches();
        // The copy that is relied on is replaced last.
        for patch in if self.whole_gpts[0] { [backup, primary] } else { [primary, backup] } {
            if !patch.is_on(medium)? {
                patch.commit(medium)?;
            }
        }
        self.gpt = gpt;
        Ok(())
    }
}
