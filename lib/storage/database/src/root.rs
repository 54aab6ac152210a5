//! The root: what each copy of the database is for, which log belongs to it, and how far commits
//! have come.
//!
//! It fits in a sector, which a power cut cannot tear. It fills the journal's first two blocks, and
//! the journal's spare block, which no one loss reaches together with those.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_disk_client::{
    BLANK_MARKER, BLOCK_BYTES, Block, Blocks, DiskError, JOURNAL_SPARE_BLOCK, Volume,
    read_around_errors,
};
use serde::{Deserialize, Serialize};

use crate::copies::Source;
use crate::error::{Damage, Error};
use crate::pages::{self, COPIES, RESERVED_BYTES};
use crate::released;
use crate::state::{Loss, State};

pub const ROOT_VERSION: u8 = 2;
pub(crate) const ROOT_BLOCKS: u64 = 2;
pub(crate) const SECTOR_BYTES: usize = 512;
const SEALED_BYTES: usize = SECTOR_BYTES - RESERVED_BYTES;
/// In the place of a page's number, which is never zero.
const CHECKSUM_NUMBER: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    pub pages: u32,
    pub state: State,
    /// The generation in which it was begun.
    pub(crate) since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    /// Rises with each change but a new seal.
    pub(crate) sequence: u64,
    /// Indexes into [`COPIES`]. The third is for the backup.
    pub live: usize,
    pub mirror: usize,
    /// The generation in which the mirror was begun, once it is whole.
    pub(crate) mirrored_since: Option<u64>,
    /// Of the live copy, without those that are still in the log.
    pub pages: u32,
    /// No page has a later one. It rises with each checkpoint, and when a copy is begun.
    pub(crate) generation: u64,
    /// Is in the checksums of the log's blocks, so a new one empties the log.
    pub(crate) epoch: u64,
    /// The journal's size when the epoch began.
    pub(crate) journal_blocks: u64,
    /// The log is the first release's, and lies over the spare block.
    pub(crate) has_released_log: bool,
    /// The *seal*. That commit was flushed before this was written, so a log that ends sooner is
    /// damaged, not torn.
    pub sealed: State,
    /// The length of the log at that commit.
    pub(crate) sealed_blocks: u32,
    /// The live copy may hold pages of this commit, so no shorter log is of any use.
    pub(crate) checkpoint_commits: u64,
    /// It may hold only some of the log's pages.
    pub is_checkpointing: bool,
    pub backup: Option<Backup>,
    pub fall_backs: u32,
    pub losses: u32,
    pub last_loss: Option<Loss>,
    /// An operator has agreed to go on from an earlier state than the seal.
    pub(crate) accepts_loss: bool,
    /// It was sound in no copy, so the next boot looks at it before it serves.
    pub(crate) lost_page: Option<u32>,
    /// The free pages, and those beyond the database's end, may hold what an operator has purged.
    pub(crate) must_wipe_pages: bool,
    /// So may the journal's unused blocks.
    pub must_wipe_log: bool,
    /// So may the backup's volume, until a backup is made in it.
    pub is_backup_stale: bool,
    /// A restore has begun to write, and has not ended.
    pub is_restoring: bool,
    /// That restore has gone back to an earlier state, so repeating it must go no further back.
    pub has_gone_back: bool,
    /// The disk has it in version 1, so the first release can still use the database.
    #[serde(skip)]
    pub is_released: bool,
}

impl Default for Root {
    fn default() -> Self {
        Self {
            sequence: 0,
            live: 0,
            mirror: 2,
            mirrored_since: None,
            pages: 0,
            generation: 0,
            epoch: 0,
            journal_blocks: 0,
            has_released_log: false,
            sealed: State::default(),
            sealed_blocks: 0,
            checkpoint_commits: 0,
            is_checkpointing: false,
            backup: None,
            fall_backs: 0,
            losses: 0,
            last_loss: None,
            accepts_loss: false,
            lost_page: None,
            must_wipe_pages: false,
            must_wipe_log: false,
            is_backup_stale: false,
            is_restoring: false,
            has_gone_back: false,
            is_released: false,
        }
    }
}

impl From<released::Root> for Root {
    /// The older backup makes way for the mirror.
    fn from(old: released::Root) -> Self {
        let mut root = Self {
            sequence: old.sequence,
            live: old.live,
            mirror: old.spare_copy(),
            pages: old.pages,
            has_released_log: !old.is_log_void,
            sealed: old.sealed,
            checkpoint_commits: old.checkpoint_commits,
            fall_backs: old.fall_backs,
            losses: old.losses,
            last_loss: old.last_loss,
            accepts_loss: old.is_log_void,
            is_released: true,
            ..Self::default()
        };
        let backup = old.backups[root.backup_copy()];
        root.backup = backup.map(|it| Backup { pages: it.pages, state: it.state, since: 0 });
        // The first release zeroed nothing that it deleted.
        root.order_erasure();
        root
    }
}

/// What the root's blocks hold.
pub(crate) struct Survey {
    /// `None` on a new disk.
    pub newest: Option<Root>,
    pub damaged_sectors: usize,
    /// A power cut or a lost write has left some sectors behind.
    pub has_older: bool,
}

/// Whether any copy has a second page, which is written only after the first root.
fn has_tables(disk: &mut dyn Blocks) -> Result<bool, DiskError> {
    let mut page = [0; BLOCK_BYTES];
    for copy in COPIES {
        if disk.blocks(copy) > 1 {
            disk.read(copy, 1, &mut page)?;
        }
        if page != [0; BLOCK_BYTES] {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Survey {
    pub fn read(disk: &mut dyn Blocks) -> Result<Self, Error> {
        let mut blocks = vec![[0; BLOCK_BYTES]; ROOT_BLOCKS as usize + 1];
        let (near, spare) = blocks.split_at_mut(ROOT_BLOCKS as usize);
        let unreadable = read_around_errors(disk, Volume::Journal, 0, near)?.len()
            + read_around_errors(disk, Volume::Journal, JOURNAL_SPARE_BLOCK, spare)?.len();
        let is_blank = near.as_flattened().iter().all(|&byte| byte == 0)
            && (spare[0] == BLANK_MARKER || !disk.is_durable());
        let sectors = blocks.as_flattened().chunks(SECTOR_BYTES);
        let mut roots: Vec<_> =
            sectors.map(|sector| Root::parse(&disk.salt(), sector)).collect::<Result<_, _>>()?;
        let age = |root: &&Root| (root.sequence, root.sealed.commits);
        let Some(newest) = roots.iter().flatten().max_by_key(age).copied() else {
            if unreadable == blocks.len() {
                return Err(DiskError::Failed.into());
            }
            // The first release had no marker, so its lost root passes for a blank one.
            if unreadable > 0 || !is_blank || has_tables(disk)? {
                return Err(Damage::Root.into_error(unreadable > 0));
            }
            return Ok(Self { newest: None, damaged_sectors: 0, has_older: false });
        };
        if newest.is_released || newest.has_released_log {
            roots.truncate(ROOT_BLOCKS as usize * BLOCK_BYTES / SECTOR_BYTES);
        }
        Ok(Self {
            newest: Some(newest),
            damaged_sectors: roots.iter().filter(|root| root.is_none()).count(),
            has_older: roots.iter().flatten().any(|root| root.sequence < newest.sequence),
        })
    }
}

impl Root {
    /// The newest root, or `None` on a new disk, and the number of damaged sectors.
    pub fn read(disk: &mut dyn Blocks) -> Result<(Option<Self>, usize), Error> {
        Survey::read(disk).map(|survey| (survey.newest, survey.damaged_sectors))
    }

    /// Gives `None` for a sector that is damaged.
    fn parse(salt: &[u8; 16], sector: &[u8]) -> Result<Option<Self>, Error> {
        let (sealed, content) = (&sector[..SEALED_BYTES], &sector[1..SEALED_BYTES]);
        if pages::ending(sector) != pages::checksum(salt, CHECKSUM_NUMBER, sealed) {
            return Ok(None);
        }
        let is_copy = |index| index < COPIES.len();
        Ok(match sector[0] {
            0 => None,
            released::VERSION => postcard::from_bytes::<released::Root>(content)
                .ok()
                .filter(|root| is_copy(root.live))
                .map(Self::from),
            ROOT_VERSION => postcard::from_bytes::<Self>(content).ok().filter(|root| {
                is_copy(root.live) && is_copy(root.mirror) && root.live != root.mirror
            }),
            _ => return Err(Error::Newer),
        })
    }

    /// Changes every copy, and flushes.
    pub(crate) fn commit(&mut self, disk: &mut dyn Blocks) -> Result<(), Error> {
        self.write_first_place(disk)?;
        if !self.has_released_log {
            self.write_seal(disk)?;
        }
        Ok(disk.flush()?)
    }

    pub(crate) fn write_first_place(&mut self, disk: &mut dyn Blocks) -> Result<(), Error> {
        (self.sequence, self.is_released) = (self.sequence.wrapping_add(1), false);
        let blocks = [encode(&disk.salt(), ROOT_VERSION, self); ROOT_BLOCKS as usize];
        Ok(disk.write(Volume::Journal, 0, blocks.as_flattened())?)
    }

    /// One copy of a seal is enough: it is needed only once two other places are lost.
    pub(crate) fn write_seal(&self, disk: &mut dyn Blocks) -> Result<(), Error> {
        let block = encode(&disk.salt(), ROOT_VERSION, self);
        Ok(disk.write(Volume::Journal, JOURNAL_SPARE_BLOCK, &block)?)
    }

    pub fn is_mirrored(&self) -> bool {
        self.mirrored_since.is_some()
    }

    /// An index into [`COPIES`].
    pub fn backup_copy(&self) -> usize {
        let is_other = |&copy: &usize| copy != self.live && copy != self.mirror;
        (0..COPIES.len()).find(is_other).expect("there are 3")
    }

    /// The live copy, and the mirror if it is whole.
    pub(crate) fn sources(&self) -> Vec<Source> {
        let mirror = self.mirrored_since.map(|since| Source { copy: self.mirror, since });
        [Source { copy: self.live, since: 0 }].into_iter().chain(mirror).collect()
    }

    pub(crate) fn backup_source(&self) -> Option<Source> {
        self.backup.map(|backup| Source { copy: self.backup_copy(), since: backup.since })
    }

    pub(crate) fn order_erasure(&mut self) {
        (self.must_wipe_pages, self.must_wipe_log, self.is_backup_stale) = (true, true, true);
    }

    /// Gives the log up. It is gone once this root is on the disk.
    pub(crate) fn begin_epoch(&mut self, disk: &dyn Blocks) {
        (self.epoch, self.journal_blocks) = (self.epoch + 1, disk.blocks(Volume::Journal));
        (self.sealed_blocks, self.has_released_log, self.is_checkpointing) = (0, false, false);
    }
}

/// A block whose every sector holds the root.
pub(crate) fn encode(salt: &[u8; 16], version: u8, root: &impl Serialize) -> Block {
    let mut sector = [0; SECTOR_BYTES];
    let (sealed, end) = sector.split_at_mut(SEALED_BYTES);
    postcard::to_slice(&(version, root), sealed).expect("a root fits in a sector");
    end.copy_from_slice(&pages::checksum(salt, CHECKSUM_NUMBER, sealed).to_le_bytes());
    let mut block = [0; BLOCK_BYTES];
    block.as_chunks_mut().0.fill(sector);
    block
}

#[cfg(test)]
mod tests {
    use bulkhead_disk_client::model::ModelDisk;

    use super::*;

    #[test]
    fn the_largest_root_fits() {
        let most = u64::MAX;
        let state = State {
            commits: most,
            unix_ms: most,
            position: most,
            next_offset: most,
            published: most,
            queued: most,
            retained: most,
        };
        let mut root = Root {
            sequence: most - 1,
            mirrored_since: Some(most),
            pages: u32::MAX,
            generation: most,
            epoch: most,
            journal_blocks: most,
            sealed: state,
            sealed_blocks: u32::MAX,
            checkpoint_commits: most,
            backup: Some(Backup { pages: u32::MAX, state, since: most }),
            fall_backs: u32::MAX,
            losses: u32::MAX,
            last_loss: Some(Loss { kept: state, reached: state }),
            lost_page: Some(u32::MAX),
            ..Root::default()
        };
        let mut disk = ModelDisk::new(&[(Volume::Journal, JOURNAL_SPARE_BLOCK + 1)]);
        root.commit(&mut disk).unwrap();
        assert_eq!(Root::read(&mut disk), Ok((Some(root), 0)));
    }
}
