//! Finding damage, a little at a time between transactions, and mending it.

use alloc::vec::Vec;
use core::ops::Range;

use crate::copies::Stretch;
use crate::database::Database;
use crate::error::Error;
use crate::freelist::{for_each_trunk, leaves_of};
use crate::pages::{self, PAGE_BYTES, Page};
use crate::root::Survey;

/// What a pass looks at next.
#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Root,
    Journal {
        record: usize,
    },
    /// The live copy together with its mirror.
    Pages {
        first: u32,
    },
    Backup {
        first: u32,
    },
}

/// One pass over the root, the journal, and every page of each copy.
#[derive(Default)]
pub struct Scrub {
    stage: Stage,
    pub damaged_backups: u64,
}

impl Scrub {
    /// Says whether the pass is complete. A damaged backup is given up. Other damage is mended if
    /// that loses nothing, and is an error otherwise.
    pub fn step(&mut self, database: &mut Database) -> Result<bool, Error> {
        let root = database.root();
        self.stage = match self.stage {
            Stage::Root => {
                mend_root(database)?;
                Stage::Journal { record: 0 }
            }
            Stage::Journal { record } if record < database.files.borrow().log.journal.records() => {
                mend_record(database, record)?;
                Stage::Journal { record: record + 1 }
            }
            Stage::Journal { .. } => Stage::Pages { first: 1 },
            Stage::Pages { first } if first <= root.pages => {
                let numbers = pages::stretch(first, root.pages);
                read_or_mend(database, numbers.clone())?;
                Stage::Pages { first: numbers.end }
            }
            Stage::Pages { .. } => {
                // What SQLite's own reads have mended may still be waiting for a commit.
                database.files.borrow_mut().flush()?;
                Stage::Backup { first: 1 }
            }
            Stage::Backup { first } => {
                let numbers = pages::stretch(first, root.backup.map_or(0, |backup| backup.pages));
                if numbers.is_empty() {
                    return Ok(true);
                }
                self.check_backup(database, numbers.clone())?;
                Stage::Backup { first: numbers.end }
            }
        };
        Ok(false)
    }

    fn check_backup(&mut self, database: &mut Database, numbers: Range<u32>) -> Result<(), Error> {
        let (root, disk) = (database.root(), database.disk());
        let sources = root.backup_source();
        let read =
            Stretch::read(&mut *disk.borrow_mut(), sources.as_slice(), root.generation, numbers);
        if read?.lost.is_empty() {
            return Ok(());
        }
        // A disk that fails altogether is no reason to give a backup up.
        Survey::read(&mut *disk.borrow_mut())?;
        log::error!("the backup of the database is damaged, and will be made again");
        self.damaged_backups += 1;
        let files = &mut *database.files.borrow_mut();
        files.root.backup = None;
        files.commit_root()
    }
}

fn mend_root(database: &mut Database) -> Result<(), Error> {
    let files = &mut *database.files.borrow_mut();
    let survey = Survey::read(&mut *files.disk.borrow_mut());
    let is_current = |survey: Survey| {
        let has_newest = survey.newest.is_some_and(|it| it.sequence == files.root.sequence);
        has_newest && survey.damaged_sectors == 0 && !survey.has_older
    };
    if !survey.is_ok_and(is_current) {
        files.commit_root()?;
        files.note_mended(1, "the database's root");
    }
    Ok(())
}

fn mend_record(database: &mut Database, record: usize) -> Result<(), Error> {
    let mended =
        database.files.borrow().log.journal.mend(&mut *database.disk().borrow_mut(), record)?;
    match mended {
        Some(0) => return Ok(()),
        Some(_) => database.files.borrow_mut().flush()?,
        // The log's start is still in memory.
        None => database.checkpoint()?,
    }
    database.files.borrow_mut().note_mended(mended.unwrap_or(1), "the journal");
    Ok(())
}

/// Pages of the live copy, sealed for the present generation.
pub(crate) fn read_or_mend(
    database: &mut Database,
    numbers: Range<u32>,
) -> Result<Vec<Page>, Error> {
    let stretch = database.files.borrow_mut().read_pages(numbers.clone())?;
    if stretch.damaged.is_empty() && stretch.lost.is_empty() {
        return stretch.whole();
    }
    if !stretch.lost.is_empty() {
        // The log may have a newer version, and a free page needs none.
        database.checkpoint()?;
        let still_lost = database.files.borrow().examine(numbers.clone())?.lost;
        for &number in &still_lost {
            if !is_free(database, number)? {
                return database.files.borrow().examine(numbers)?.whole();
            }
            database.files.borrow_mut().write_page(number, [0; PAGE_BYTES])?;
        }
        database.files.borrow_mut().note_mended(stretch.lost.len() as u64, "the database");
    }
    let files = &mut *database.files.borrow_mut();
    files.flush()?;
    files.examine(numbers)?.whole()
}

/// Whether a page is a leaf. The log must be empty.
fn is_free(database: &Database, number: u32) -> Result<bool, Error> {
    let mut is_free = false;
    for_each_trunk(
        database.root().pages,
        |number| database.read_page(number),
        |_, trunk| is_free |= leaves_of(trunk).any(|leaf| leaf == number),
    )?;
    Ok(is_free)
}
