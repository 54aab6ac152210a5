//! Making a copy the live one: the first on a new disk, or another that an operator has chosen. One
//! write of the root does it, so a power cut leaves either. The database must not be open.

use alloc::vec;

use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume, read_around_errors};

use crate::copies::{self, Source, Stretch};
use crate::error::{Damage, Error};
use crate::pages::{self, COPIES, MAX_GENERATION, PAGES_PER_READ, Page};
use crate::root::{Backup, ROOT_BLOCKS, Root, Survey};

/// Makes the backup live, if there is one.
pub fn fall_back(disk: &mut dyn Blocks) -> Result<Option<Backup>, Error> {
    let mut root = Root::read(disk)?.0.unwrap_or_default();
    let Some(backup) = root.backup else { return Ok(None) };
    (root.fall_backs, root.has_gone_back) = (root.fall_backs + 1, true);
    switch(disk, root, root.backup_copy(), backup.pages)?;
    Ok(Some(backup))
}

/// Lets a database that has [`Damage::Commits`] go on from the commit before them.
pub fn give_up_commits(disk: &mut dyn Blocks) -> Result<(), Error> {
    let (root, _) = prepare(disk)?;
    let fall_backs = root.fall_backs + 1;
    Root { accepts_loss: true, sealed_blocks: 0, fall_backs, has_gone_back: true, ..root }
        .commit(disk)
}

/// Makes a database of so many pages live, and gives up the backup, which is not of it. It must
/// be in the mode of the write-ahead log, and have [`RESERVED_BYTES`](crate::RESERVED_BYTES).
pub fn replace<E: From<Error>>(
    disk: &mut dyn Blocks,
    pages: u32,
    mut page: impl FnMut(u32) -> Result<Page, E>,
) -> Result<(), E> {
    let mut root = match Root::read(disk) {
        Err(Error::Damaged(Damage::Root)) => in_place_of_a_lost_root(disk)?,
        outcome => outcome?.0.unwrap_or_default(),
    };
    let copy = root.backup_copy();
    if disk.blocks(COPIES[copy]) < pages.into() {
        return Err(Error::NoRoom.into());
    }
    if root.backup.take().is_some() {
        root.commit(disk)?;
    }
    copies::invalidate(disk, copy)?;
    for number in (2..=pages).chain([1]) {
        if number == 1 {
            disk.flush().map_err(Error::Disk)?;
        }
        let mut page = page(number)?;
        pages::seal(&disk.salt(), root.generation, number, &mut page);
        copies::write(disk, copy, number, &[page])?;
    }
    disk.flush().map_err(Error::Disk)?;
    Ok(switch(disk, Root { has_gone_back: false, ..root }, copy, pages)?)
}

/// Makes a copy live on a disk that has lost its root, if all its checksums are right. The log is
/// given up, as nothing says which copy it belongs to.
pub fn adopt(disk: &mut dyn Blocks, copy: usize) -> Result<(), Error> {
    const PAGE_COUNT_WORD: usize = 7;
    let sources = [Source { copy, since: 0 }];
    let first = Stretch::read(disk, &sources, MAX_GENERATION, 1..2)?.whole()?;
    let pages = pages::word(&first[0], PAGE_COUNT_WORD);
    if !(1..=disk.blocks(COPIES[copy])).contains(&pages.into()) {
        return Err(Error::Damaged(Damage::Page(1)));
    }
    let mut generation = 0;
    for numbers in pages::stretches(pages) {
        let stretch = Stretch::read(disk, &sources, MAX_GENERATION, numbers)?;
        generation = generation.max(stretch.newest);
        stretch.whole()?;
    }
    let mirror = (copy + COPIES.len() - 1) % COPIES.len();
    let root = in_place_of_a_lost_root(disk)?;
    let root = Root { mirror, generation, fall_backs: 1, has_gone_back: true, ..root };
    switch(disk, root, copy, pages)
}

/// While this is set, no machine serves from the disk. Neither does one without a root.
pub fn set_restoring(disk: &mut dyn Blocks, is_restoring: bool) -> Result<(), Error> {
    match prepare(disk) {
        Err(Error::Damaged(Damage::Root)) => Ok(()),
        prepared => {
            let (root, _) = prepared?;
            let has_gone_back = root.has_gone_back && is_restoring;
            Root { is_restoring, has_gone_back, ..root }.commit(disk)
        }
    }
}

/// Gives the root, once there is a database, and whether a copy of the root had to be mended.
pub(crate) fn prepare(disk: &mut dyn Blocks) -> Result<(Root, bool), Error> {
    // Whoever wrote last may not have lived to flush.
    disk.flush()?;
    let Survey { newest, damaged_sectors, has_older } = Survey::read(disk)?;
    let Some(mut root) = newest else { return Ok((create(disk)?, false)) };
    if (damaged_sectors > 0 || has_older) && !root.is_released {
        root.commit(disk)?;
    }
    // The first root of all may have been cut short, and then lies beside zeros.
    Ok((root, damaged_sectors > 0 && root.sealed.commits > 0))
}

fn create(disk: &mut dyn Blocks) -> Result<Root, Error> {
    let (mut root, mut page) = (Root { pages: 1, ..Root::default() }, pages::empty_database());
    root.mirrored_since = (disk.blocks(COPIES[root.mirror]) > 0).then_some(0);
    pages::seal(&disk.salt(), root.generation, 1, &mut page);
    root.sources().iter().try_for_each(|source| copies::write(disk, source.copy, 1, &[page]))?;
    disk.flush()?;
    root.begin_epoch(disk);
    root.commit(disk).map(|()| root)
}

/// Its epochs count from the start again, so nothing may be left of the lost one's logs. And that
/// one may have had an erasure under way.
fn in_place_of_a_lost_root(disk: &mut dyn Blocks) -> Result<Root, Error> {
    let end = disk.blocks(Volume::Journal);
    for first in (ROOT_BLOCKS..end).step_by(PAGES_PER_READ as usize) {
        wipe_journal(disk, first, (end - first).min(PAGES_PER_READ.into()))?;
    }
    disk.flush()?;
    let mut root = Root::default();
    root.order_erasure();
    Ok(root)
}

pub(crate) fn wipe_journal(disk: &mut dyn Blocks, first: u64, count: u64) -> Result<(), Error> {
    let mut blocks = vec![[0; BLOCK_BYTES]; count as usize];
    let unreadable = read_around_errors(disk, Volume::Journal, first, &mut blocks)?;
    // Writing zeros over zeros would only make a sparse disk take more room.
    if !unreadable.is_empty() || blocks.iter().any(|block| *block != [0; BLOCK_BYTES]) {
        blocks.fill([0; BLOCK_BYTES]);
        disk.write(Volume::Journal, first, blocks.as_flattened())?;
    }
    Ok(())
}

/// The copy that was live stays as it is, until a backup is made in it.
fn switch(disk: &mut dyn Blocks, mut root: Root, live: usize, pages: u32) -> Result<(), Error> {
    root.begin_epoch(disk);
    if root.is_backup_stale {
        // The volume of that backup becomes the live one, with all that lies beyond its new end.
        root.order_erasure();
    }
    let mut root = Root {
        live,
        pages,
        mirrored_since: None,
        backup: None,
        checkpoint_commits: 0,
        accepts_loss: true,
        lost_page: None,
        ..root
    };
    root.commit(disk)
}
