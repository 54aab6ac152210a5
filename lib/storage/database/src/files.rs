//! The two files that SQLite sees.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

use bulkhead_disk_client::Blocks;
use bulkhead_sqlite::{File, FileError, Files};

use crate::copies::{self, Stretch};
use crate::error::{Damage, Error};
use crate::freelist::Leaves;
use crate::journal::Journal;
use crate::log_file::LogFile;
use crate::pages::{self, PAGE_BYTES, Page};
use crate::root::Root;
use crate::state::State;

pub type Disk = Rc<RefCell<dyn Blocks>>;

/// A checkpoint's pages are written so many at a time, if they lie in a row.
const PAGES_PER_WRITE: usize = 16;

/// A mirror or a backup that is being made.
#[derive(Clone, Copy)]
pub(crate) struct Copying {
    pub copy: usize,
    /// The generation in which it was begun.
    pub since: u64,
    /// The pages before this have been copied, but for the first, so a checkpoint writes them there too.
    pub next_page: u32,
}

pub(crate) struct VolumeFiles {
    pub disk: Disk,
    pub root: Root,
    pub log: LogFile,
    /// The journal may hold blocks of this epoch beyond its end, or the root on the disk may be of
    /// the epoch before. So no transaction begins before the next checkpoint.
    pub must_empty_log: bool,
    pub copying: Option<Copying>,
    /// How many pages have been found sound, ahead of the next backup.
    pub checked_pages: u32,
    /// Those that an erasure has yet to zero.
    pub free_leaves: Option<Leaves>,
    pub mended_blocks: u64,
    /// The first failure since this was last taken.
    pub cause: Option<Error>,
    /// The sealed pages of a checkpoint that are still to be written, and the number of the first.
    gathered: (u32, Vec<Page>),
}

impl VolumeFiles {
    pub fn new(disk: Disk, root: Root, log: LogFile) -> Self {
        Self {
            disk,
            root,
            log,
            must_empty_log: true,
            copying: None,
            checked_pages: 0,
            free_leaves: None,
            mended_blocks: 0,
            cause: None,
            gathered: (0, Vec::new()),
        }
    }

    /// A failure may be that of any earlier write, so it ends the copy that is being made too.
    pub fn flush(&mut self) -> Result<(), Error> {
        Ok(self.disk.borrow_mut().flush().inspect_err(|_| self.copying = None)?)
    }

    pub fn commit_root(&mut self) -> Result<(), Error> {
        self.root.commit(&mut *self.disk.borrow_mut()).inspect_err(|_| self.copying = None)
    }

    /// Notes in the root that the log reaches this commit.
    pub fn seal_commit(&mut self, state: State) {
        (self.root.sealed, self.root.sealed_blocks) = (state, self.log.journal.blocks());
    }

    pub fn note_mended(&mut self, blocks: u64, what: &str) {
        if blocks > 0 {
            let before = self.mended_blocks;
            self.mended_blocks += blocks;
            // A loss is a few blocks, and a disk that loses many must not flood the console.
            if before < 64 || before.checked_ilog2() < self.mended_blocks.checked_ilog2() {
                log::warn!("{blocks} damaged block(s) of {what} are mended, and nothing is lost");
            }
        }
    }

    /// From the live copy and its mirror, without mending either.
    pub fn examine(&self, numbers: Range<u32>) -> Result<Stretch, Error> {
        let disk = &mut *self.disk.borrow_mut();
        Stretch::read(disk, &self.root.sources(), self.root.generation, numbers)
    }

    /// Each copy that lacks a page gets it from the other.
    pub fn read_pages(&mut self, numbers: Range<u32>) -> Result<Stretch, Error> {
        let stretch = self.examine(numbers.clone())?;
        for &(number, copy) in &stretch.damaged {
            let page = stretch.pages[(number - numbers.start) as usize];
            copies::write(&mut *self.disk.borrow_mut(), copy, number, &[page])?;
        }
        self.note_mended(stretch.damaged.len() as u64, "the database");
        Ok(stretch)
    }

    pub fn read_page(&mut self, number: u32, into: &mut [u8]) -> Result<(), Error> {
        into.copy_from_slice(&self.read_pages(number..number + 1)?.whole()?[0]);
        Ok(())
    }

    pub fn seal(&self, number: u32, page: &mut Page) {
        pages::seal(&self.disk.borrow().salt(), self.root.generation, number, page);
    }

    pub fn write_page(&mut self, number: u32, mut page: Page) -> Result<(), Error> {
        self.seal(number, &mut page);
        self.write_pages(number, &[page])
    }

    /// Writes sealed pages to every copy that must have them.
    pub fn write_pages(&mut self, first: u32, pages: &[Page]) -> Result<(), Error> {
        let (disk, numbers) = (&mut *self.disk.borrow_mut(), first..first + pages.len() as u32);
        if let Some(leaves) = &mut self.free_leaves {
            numbers.clone().for_each(|number| leaves.remove(number));
        }
        for source in self.root.sources() {
            copies::write(disk, source.copy, first, pages)?;
        }
        if let Some(Copying { copy, next_page, .. }) = self.copying
            && let (from, to) = (numbers.start.max(2), numbers.end.min(next_page))
            && from < to
        {
            copies::write(
                disk,
                copy,
                from,
                &pages[(from - first) as usize..(to - first) as usize],
            )?;
        }
        Ok(())
    }

    fn gather(&mut self, number: u32, mut page: Page) -> Result<(), Error> {
        let (first, count) = (self.gathered.0, self.gathered.1.len());
        if number != first + count as u32 || count == PAGES_PER_WRITE {
            self.write_gathered()?;
            self.gathered.0 = number;
        }
        self.seal(number, &mut page);
        self.gathered.1.try_reserve(1).map_err(|_| Error::NoRoom)?;
        self.gathered.1.push(page);
        Ok(())
    }

    fn write_gathered(&mut self) -> Result<(), Error> {
        let (first, mut pages) = core::mem::take(&mut self.gathered);
        if !pages.is_empty() {
            self.write_pages(first, &pages)?;
            pages.clear();
        }
        self.gathered.1 = pages;
        Ok(())
    }

    /// After a checkpoint, whether it has failed or not.
    pub fn forget_gathered(&mut self) {
        self.gathered = (0, Vec::new());
    }

    fn empty_log(&mut self) -> Result<(), Error> {
        let had_released_log = self.root.has_released_log;
        self.must_empty_log = true;
        self.root.begin_epoch(&*self.disk.borrow());
        self.log.clear(Journal::empty(&*self.disk.borrow(), &self.root));
        if had_released_log {
            // That log lies over the spare block, so it must be given up before that is written.
            self.root.write_first_place(&mut *self.disk.borrow_mut())?;
            self.flush()?;
        }
        self.commit_root()?;
        self.must_empty_log = false;
        Ok(())
    }

    fn note(&mut self, outcome: Result<(), Error>) -> Result<(), FileError> {
        outcome.map_err(|error| {
            self.cause.get_or_insert(error);
            FileError
        })
    }
}

fn page_at(offset: u64) -> u32 {
    (offset / PAGE_BYTES as u64) as u32 + 1
}

impl Files for VolumeFiles {
    fn length(&mut self, file: File) -> u64 {
        match file {
            File::Database => u64::from(self.root.pages) * PAGE_BYTES as u64,
            File::Log => self.log.length(),
        }
    }

    fn read(&mut self, file: File, offset: u64, into: &mut [u8]) -> Result<(), FileError> {
        let outcome = match file {
            File::Log => self.log.read(&mut *self.disk.borrow_mut(), offset, into),
            File::Database if into.len() == PAGE_BYTES => self.read_page(page_at(offset), into),
            // SQLite peeks at the header before it has recovered the log, when the first page may
            // be torn. It takes zeros to mean that it must look again later.
            File::Database => Ok(()),
        };
        self.note(outcome)
    }

    fn write(&mut self, file: File, offset: u64, bytes: &[u8]) -> Result<(), FileError> {
        let outcome = match (file, Page::try_from(bytes)) {
            (File::Log, _) => self.log.write(&mut *self.disk.borrow_mut(), offset, bytes),
            (File::Database, Ok(page)) => self.gather(page_at(offset), page),
            (File::Database, Err(_)) => Err(Error::Damaged(Damage::Structure)),
        };
        self.note(outcome)
    }

    fn truncate(&mut self, file: File, length: u64) -> Result<(), FileError> {
        let outcome = match (file, length) {
            (File::Database, _) => {
                self.root.pages = page_at(length) - 1;
                Ok(())
            }
            (File::Log, 0) => self.empty_log(),
            (File::Log, _) => Ok(()),
        };
        self.note(outcome)
    }

    fn sync(&mut self, file: File) -> Result<(), FileError> {
        let outcome = match file {
            File::Log => {
                self.log.sync(&mut *self.disk.borrow_mut()).inspect_err(|_| self.copying = None)
            }
            // The root that goes with the empty log has the new number of pages.
            File::Database => self.write_gathered().and_then(|()| self.flush()),
        };
        self.note(outcome)
    }
}
