//! Making the mirror or a backup, a few pages at a time between transactions, and reading a backup.

use alloc::vec::Vec;

use crate::copies::{self, Stretch};
use crate::database::Database;
use crate::erasure::Erasure;
use crate::error::Error;
use crate::files::Copying;
use crate::pages::{self, COPIES, Page};
use crate::root::Backup;
use crate::scrub::read_or_mend;

/// False on the RAM disk, which has no mirror either.
pub fn has_room_for_backups(database: &Database) -> bool {
    let files = database.files.borrow();
    COPIES.iter().all(|&copy| files.disk.borrow().blocks(copy) > 0)
}

/// Begins the mirror or goes on with it, and says whether it is whole. A database lacks one after
/// it has been migrated or restored.
pub fn build_mirror(database: &mut Database) -> Result<bool, Error> {
    let root = database.root();
    if root.is_mirrored() {
        return Ok(true);
    }
    let Some(since) = copy_some(database, root.mirror)? else { return Ok(false) };
    let files = &mut *database.files.borrow_mut();
    files.root.mirrored_since = Some(since);
    files.commit_root().map(|()| true)
}

/// Begins a backup or goes on with it, and says whether it is complete.
pub fn back_up(database: &mut Database, erasure: &mut Erasure) -> Result<bool, Error> {
    let root = database.root();
    if !root.is_mirrored() {
        return build_mirror(database).map(|_| false);
    }
    if root.must_wipe_pages {
        // The backup would get what they hold.
        return erasure.wipe_pages(database).map(|()| false);
    }
    if root.backup.is_some() && !check_some(database)? {
        return Ok(false);
    }
    database.files.borrow_mut().root.backup = None;
    let Some(since) = copy_some(database, root.backup_copy())? else { return Ok(false) };
    let files = &mut *database.files.borrow_mut();
    files.root.backup = Some(Backup { pages: files.root.pages, state: database.state(), since });
    files.root.is_backup_stale = false;
    files.commit_root().map(|()| true)
}

/// Some pages from `first` of the backup that has so many commits, or `None` if there is none.
pub fn read_backup(
    database: &Database,
    commits: u64,
    first: u32,
) -> Result<Option<Vec<Page>>, Error> {
    let root = database.root();
    let backup = root.backup.filter(|backup| backup.state.commits == commits);
    let Some((backup, source)) = backup.zip(root.backup_source()) else { return Ok(None) };
    if !(1..=backup.pages).contains(&first) {
        return Ok(Some(Vec::new()));
    }
    let (disk, numbers) = (database.disk(), pages::stretch(first, backup.pages));
    Stretch::read(&mut *disk.borrow_mut(), &[source], root.generation, numbers)?.whole().map(Some)
}

/// The only backup is not given up for a database that cannot replace it. Says whether all of the
/// database has been found sound.
fn check_some(database: &mut Database) -> Result<bool, Error> {
    let checked = core::mem::take(&mut database.files.borrow_mut().checked_pages);
    let numbers = pages::stretch(checked + 1, database.root().pages);
    if numbers.is_empty() {
        return Ok(true);
    }
    read_or_mend(database, numbers.clone())?;
    database.files.borrow_mut().checked_pages = numbers.end - 1;
    Ok(false)
}

/// Once the copy is whole and flushed, gives the generation in which it was begun. After an error
/// it starts again.
fn copy_some(database: &mut Database, copy: usize) -> Result<Option<u64>, Error> {
    let copying = database.files.borrow().copying;
    let outcome = match copying {
        None => begin_copy(database, copy).map(|()| None),
        Some(copying) if copying.next_page <= database.root().pages => {
            copy_stretch(database, copying).map(|()| None)
        }
        Some(copying) => finish_copy(database, copying).map(|()| Some(copying.since)),
    };
    if outcome != Ok(None) {
        database.files.borrow_mut().copying = None;
    }
    outcome
}

fn begin_copy(database: &mut Database, copy: usize) -> Result<(), Error> {
    let files = &mut *database.files.borrow_mut();
    files.root.generation += 1;
    files.commit_root()?;
    copies::invalidate(&mut *files.disk.borrow_mut(), copy)?;
    files.copying = Some(Copying { copy, since: files.root.generation, next_page: 2 });
    Ok(())
}

fn copy_stretch(database: &mut Database, copying: Copying) -> Result<(), Error> {
    let numbers = pages::stretch(copying.next_page, database.root().pages);
    let pages = read_or_mend(database, numbers.clone())?;
    let files = &mut *database.files.borrow_mut();
    copies::write(&mut *files.disk.borrow_mut(), copying.copy, numbers.start, &pages)?;
    files.copying = Some(Copying { next_page: numbers.end, ..copying });
    Ok(())
}

fn finish_copy(database: &mut Database, copying: Copying) -> Result<(), Error> {
    database.files.borrow_mut().copying = Some(Copying { next_page: u32::MAX, ..copying });
    database.checkpoint()?;
    let first_page = database.read_page(1)?;
    let files = &mut *database.files.borrow_mut();
    files.flush()?;
    copies::write(&mut *files.disk.borrow_mut(), copying.copy, 1, &[first_page])?;
    files.flush()
}
