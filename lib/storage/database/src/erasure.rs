//! Leaving no trace of what an operator has purged.
//!
//! SQLite zeroes most of what it deletes. That leaves an earlier database's pages beyond the end of
//! this one, free pages that were not zeroed, old frames in the log, and the backup.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_disk_client::read_around_errors;

use crate::copies;
use crate::database::Database;
use crate::error::Error;
use crate::freelist::{Leaves, for_each_trunk, leaves_of, wiped};
use crate::pages::{self, COPIES, PAGE_BYTES, PAGES_PER_READ};
use crate::replace::wipe_journal;
use crate::root::SECTOR_BYTES;

/// Nothing records how long earlier databases were. One has ended once so many pages in a row have
/// no checksum of this disk, which spares reading all of a large volume.
const MAX_GAP_PAGES: u32 = 4096;
/// The list of free pages is read once for so many pages, which bounds the memory.
const PAGES_PER_WALK: u32 = 1 << 18;
/// A backup and the log's wiping both take these steps.
const LEAVES_PER_STEP: u32 = PAGES_PER_READ / 2;

/// How far the zeroing of pages has come.
#[derive(Clone, Copy)]
enum Stage {
    /// Beyond the database's end. `last_seen` is the last page that had a checksum.
    Tail {
        copy: usize,
        next: u32,
        last_seen: u32,
    },
    Trunks {
        first: u32,
    },
    /// The trunks from `end` come next.
    Leaves {
        end: u32,
    },
}

impl Stage {
    fn start_of(copy: usize) -> Self {
        match copy < COPIES.len() {
            true => Self::Tail { copy, next: 0, last_seen: 0 },
            false => Self::Trunks { first: 2 },
        }
    }
}

/// How far an erasure has come. The root says whether one is due, so a restart only repeats work.
#[derive(Default)]
pub struct Erasure {
    stage: Option<Stage>,
    /// The block of the journal before which all is wiped.
    wiped_log_blocks: Option<u64>,
}

impl Erasure {
    /// Notes on the disk that it holds what must go. Not within a transaction.
    pub fn begin(&mut self, database: &mut Database) -> Result<(), Error> {
        *self = Self::default();
        let files = &mut *database.files.borrow_mut();
        files.root.order_erasure();
        files.commit_root()
    }

    /// Zeroes some of the pages that hold no data. After an error it starts again.
    pub(crate) fn wipe_pages(&mut self, database: &mut Database) -> Result<(), Error> {
        let end = database.root().pages + 1;
        self.stage = Some(match self.stage.take().unwrap_or(Stage::start_of(0)) {
            Stage::Tail { copy, next, last_seen } => {
                wipe_tail(database, copy, next.max(end), last_seen.max(end))?
            }
            Stage::Trunks { first } if first < end => {
                let end = first.saturating_add(PAGES_PER_WALK).min(end);
                let leaves = wipe_trunks(database, first..end)?;
                database.files.borrow_mut().free_leaves = Some(leaves);
                Stage::Leaves { end }
            }
            Stage::Trunks { .. } => {
                let files = &mut *database.files.borrow_mut();
                files.root.must_wipe_pages = false;
                return files.commit_root();
            }
            Stage::Leaves { end } => match wipe_leaves(database)? {
                true => Stage::Trunks { first: end },
                false => Stage::Leaves { end },
            },
        });
        Ok(())
    }

    /// Zeroes some pages, or at last some of the journal's unused blocks. It is due while the root has
    /// `must_wipe_log`. Not within a transaction.
    pub fn step(&mut self, database: &mut Database) -> Result<(), Error> {
        database.make_log_usable()?;
        if database.root().must_wipe_pages {
            // Until then, a commit may copy a trunk's leftovers into the log.
            return self.wipe_pages(database);
        }
        let Some(wiped) = self.wiped_log_blocks.take() else {
            database.checkpoint()?;
            self.wiped_log_blocks = Some(0);
            return Ok(());
        };
        let files = &mut *database.files.borrow_mut();
        let unused = files.log.journal.unused().map(|it| it.start.max(wiped)..it.end);
        let Some(blocks) = unused.into_iter().find(|blocks| !blocks.is_empty()) else {
            files.flush()?;
            files.root.must_wipe_log = false;
            return files.commit_root();
        };
        let count = (blocks.end - blocks.start).min(PAGES_PER_READ.into());
        wipe_journal(&mut *files.disk.borrow_mut(), blocks.start, count)?;
        self.wiped_log_blocks = Some(blocks.start + count);
        Ok(())
    }
}

fn wipe_tail(
    database: &mut Database,
    copy: usize,
    first: u32,
    mut last_seen: u32,
) -> Result<Stage, Error> {
    let files = &mut *database.files.borrow_mut();
    let capacity = files.disk.borrow().blocks(COPIES[copy]).try_into().unwrap_or(u32::MAX);
    let numbers = pages::stretch(first, last_seen.saturating_add(MAX_GAP_PAGES).min(capacity));
    if numbers.is_empty() {
        return Ok(Stage::start_of(copy + 1));
    }
    let (salt, mut found) = (files.disk.borrow().salt(), vec![[0; PAGE_BYTES]; numbers.len()]);
    let unreadable = read_around_errors(
        &mut *files.disk.borrow_mut(),
        COPIES[copy],
        (first - 1).into(),
        &mut found,
    )?;
    let is_wiped = unreadable.is_empty() && found.iter().all(pages::is_wiped);
    for (number, page) in numbers.clone().zip(&mut found) {
        let was_sealed = pages::generation_of(&salt, number, page) <= pages::MAX_GENERATION;
        page.fill(0);
        if was_sealed {
            // It keeps a checksum, so that an erasure after a reboot goes on beyond it. Its
            // generation is the lowest, so that it never wins over a page that is written later.
            pages::seal(&salt, 0, number, page);
            last_seen = number;
        }
    }
    if !is_wiped {
        copies::write(&mut *files.disk.borrow_mut(), copy, first, &found)?;
        files.flush()?;
    }
    Ok(Stage::Tail { copy, next: numbers.end, last_seen })
}

/// Says whether none is left.
fn wipe_leaves(database: &mut Database) -> Result<bool, Error> {
    let (files, mut has_written) = (&mut *database.files.borrow_mut(), false);
    for _ in 0..LEAVES_PER_STEP {
        let Some(number) = files.free_leaves.as_mut().and_then(|leaves| leaves.pop()) else {
            files.free_leaves = None;
            break;
        };
        let found = files.examine(number..number + 1)?;
        if !pages::is_wiped(&found.pages[0]) || !found.damaged.is_empty() || !found.lost.is_empty()
        {
            files.write_page(number, [0; PAGE_BYTES])?;
            has_written = true;
        }
    }
    if has_written {
        files.flush()?;
    }
    Ok(files.free_leaves.is_none())
}

/// Of those pages, zeroes the rest of each trunk, and gives the leaves.
fn wipe_trunks(database: &mut Database, numbers: Range<u32>) -> Result<Leaves, Error> {
    database.checkpoint()?;
    let (mut leaves, mut trunks) = (Leaves::none_of(numbers.clone()), Vec::new());
    for_each_trunk(
        database.root().pages,
        |number| database.read_page(number),
        |number, trunk| {
            leaves_of(trunk).for_each(|leaf| leaves.set(leaf, true));
            trunks.extend((numbers.contains(&number) && wiped(*trunk) != *trunk).then_some(number));
        },
    )?;
    if trunks.is_empty() {
        return Ok(leaves);
    }
    // SQLite would write a trunk back as it remembers it.
    database.sql().run_script(c"PRAGMA shrink_memory").map_err(|error| database.explain(error))?;

    // A trunk that is torn in one copy would not outlive a loss in the other. So the sector with
    // the checksum changes first and alone, and from then on a reader can make the trunk whole.
    let (files, last_sector) = (&mut *database.files.borrow_mut(), PAGE_BYTES - SECTOR_BYTES..);
    let mut page = [0; PAGE_BYTES];
    for &number in &trunks {
        files.read_page(number, &mut page)?;
        let mut new = wiped(page);
        files.seal(number, &mut new);
        page[last_sector.clone()].copy_from_slice(&new[last_sector.clone()]);
        files.write_pages(number, &[page])?;
    }
    files.flush()?;
    for &number in &trunks {
        let new = files.examine(number..number + 1)?.whole()?;
        files.write_pages(number, &new)?;
    }
    files.flush().map(|()| leaves)
}
