//! An open database: its recovery, its commits and its checkpoints.

use alloc::ffi::CString;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::RefCell;

use bulkhead_sqlite::{self as sqlite, Connection, values};

use crate::error::{Damage, Error};
use crate::files::{Disk, VolumeFiles};
use crate::journal::Journal;
use crate::log_file::LogFile;
use crate::migration;
use crate::pages::{COPIES, PAGE_BYTES, Page};
use crate::replace::prepare;
use crate::root::Root;
use crate::state::{Loss, State};

pub const SCHEMA_VERSION: u64 = 3;
/// The oldest that can be migrated.
pub const FIRST_SCHEMA_VERSION: u64 = 2;
pub const APPLICATION_ID: u64 = u32::from_be_bytes(*b"BHKD") as u64;
/// What a page takes in SQLite's cache, with its share of the statements.
const CACHED_PAGE_BYTES: usize = 6 << 10;
/// After a loss, positions go on from this far beyond any that may have been given out.
const POSITION_GAP: u64 = 1 << 32;

/// The memory that a database may use, beside what its statements need.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cache_bytes: usize,
    /// A checkpoint is due at three quarters of this. It also bounds the time that recovery takes.
    pub log_bytes: usize,
}

pub struct Database {
    connection: Connection,
    pub(crate) files: Rc<RefCell<VolumeFiles>>,
    log_bytes: u64,
    committed: State,
    max_pages: u64,
    found_schema: u64,
    mended_journal_blocks: u64,
}

impl Database {
    /// Like [`Self::open`], but not for a disk that a machine must leave as it is.
    pub fn open_to_serve(disk: &Disk, budget: Budget) -> Result<Self, Error> {
        let root = Root::read(&mut *disk.borrow_mut())?.0.unwrap_or_default();
        if root.is_restoring {
            return Err(Error::PartlyRestored);
        }
        if root.is_released && disk.borrow().is_on_trial() {
            return Err(Error::OnTrial);
        }
        let database = Self::open(disk, budget)?;
        if let Some(number) = root.lost_page.filter(|&number| number <= database.root().pages) {
            database.read_page(number)?;
        }
        {
            let root = &mut database.files.borrow_mut().root;
            (root.lost_page, root.has_gone_back) = (None, false);
        }
        Ok(database)
    }

    /// Recovers the database, or makes an empty one on a new disk. It mends what it can, and never
    /// goes back to an earlier state unless an operator has said so.
    pub fn open(disk: &Disk, budget: Budget) -> Result<Self, Error> {
        let (root, was_root_damaged) = prepare(&mut *disk.borrow_mut())?;
        let capacity = Journal::capacity(&*disk.borrow()) * PAGE_BYTES as u64;
        let log_bytes = (budget.log_bytes as u64).min(capacity / 2);
        let (log, damaged_blocks) = if root.has_released_log {
            let disk = &*disk.borrow();
            (LogFile::new(Journal::empty(disk, &root), log_bytes).released(disk), 0)
        } else {
            let (journal, damaged_blocks) = Journal::recover(&mut *disk.borrow_mut(), &root)?;
            (LogFile::new(journal, log_bytes), damaged_blocks)
        };
        let mut files = VolumeFiles::new(disk.clone(), root, log);
        // The checkpoint relies on the log, so what was mended must be on the disk before it.
        files.flush()?;
        files.note_mended(was_root_damaged.into(), "the database's root");
        files.note_mended(damaged_blocks, "the journal");
        let files = Rc::new(RefCell::new(files));
        let connection = Connection::open(files.clone()).map_err(|_| Error::NoRoom)?;
        let mut database = Self {
            connection,
            files,
            log_bytes,
            committed: State::default(),
            max_pages: 0,
            found_schema: 0,
            mended_journal_blocks: damaged_blocks,
        };
        database.recover(budget)?;
        database.finish_migration()?;
        Ok(database)
    }

    fn finish_migration(&mut self) -> Result<(), Error> {
        while let Some(from) = migration::next_topic(self.sql()).map_err(|it| self.explain(it))? {
            let max_pages = self.max_changed_pages();
            (self.begin().and_then(|()| migration::sum_page(self.sql(), &from, max_pages)))
                .map_err(|error| self.explain(error))?;
            self.commit(self.state())?;
            self.checkpoint()?;
        }
        Ok(())
    }

    fn recover(&mut self, budget: Budget) -> Result<(), Error> {
        self.run(format!(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; \
             PRAGMA wal_autocheckpoint = 0; PRAGMA cell_size_check = ON; \
             PRAGMA secure_delete = ON; PRAGMA cache_size = {}",
            budget.cache_bytes / CACHED_PAGE_BYTES
        ))?;
        let version = self.number("PRAGMA user_version")?;
        match (self.number("PRAGMA application_id")?, version) {
            (0, 0) => {}
            (APPLICATION_ID, FIRST_SCHEMA_VERSION..=SCHEMA_VERSION) => {
                self.committed = self.read_state()?;
            }
            (APPLICATION_ID, _) if version > SCHEMA_VERSION => return Err(Error::Newer),
            _ => return Err(Error::Damaged(Damage::Structure)),
        }
        self.found_schema = version;
        let (found, root) = (self.committed, self.root());
        if found.commits < root.checkpoint_commits {
            return Err(Error::Damaged(Damage::Log));
        }
        let loss = (found.commits < root.sealed.commits)
            .then_some(Loss { kept: found, reached: root.sealed });
        if let Some(loss) = loss {
            self.note_loss(loss)?;
        } else {
            // The power may have gone before the last seal landed.
            self.files.borrow_mut().seal_commit(found);
        }
        self.files.borrow_mut().root.accepts_loss = false;
        self.checkpoint()?;

        let mut state =
            State { next_offset: found.next_offset.max(root.sealed.next_offset), ..found };
        if loss.is_some() {
            state.position = root.sealed.position.max(found.position) + POSITION_GAP;
            state.published = root.sealed.published;
        }
        let is_new = version == 0;
        if version < SCHEMA_VERSION || state != found {
            self.begin().map_err(|error| self.explain(error))?;
            if is_new {
                self.run(include_str!("schema.sql").into())?;
            }
            if version < SCHEMA_VERSION {
                self.run(include_str!("schema-3.sql").into())?;
            }
            self.commit(state)?;
            self.checkpoint()?;
        }
        Ok(())
    }

    /// Fails unless an operator has agreed to it.
    fn note_loss(&mut self, loss: Loss) -> Result<(), Error> {
        let files = &mut *self.files.borrow_mut();
        if files.root.last_loss != Some(loss) {
            if !files.root.accepts_loss {
                let (first, last) = (loss.kept.commits + 1, loss.reached.commits);
                return Err(Error::Damaged(Damage::Commits {
                    first,
                    last,
                    messages: loss.messages(),
                }));
            }
            (files.root.last_loss, files.root.losses) = (Some(loss), files.root.losses + 1);
        }
        log::error!("the database has gone back to an earlier state, and has lost {loss}");
        files.root.sealed_blocks = files.log.journal.blocks();
        Ok(())
    }

    /// Keeps the next boot from serving as if nothing were wrong, until the scrub finds it again.
    pub fn note_damage(&mut self, damage: Damage) {
        if let Damage::Page(number) = damage {
            let files = &mut *self.files.borrow_mut();
            files.root.lost_page = Some(number);
            files.commit_root().ok();
        }
    }

    fn read_state(&self) -> Result<State, Error> {
        let sql = "SELECT commits, unix_ms, position, next_offset, published, queued, retained \
                   FROM state";
        let row = self.connection.integers(sql, &[]).map_err(|error| self.explain(error))?;
        let row = row.filter(|row| row.iter().all(|number| number >> 56 == 0));
        let [commits, unix_ms, position, next_offset, published, queued, retained] =
            row.ok_or(Error::Damaged(Damage::Structure))?;
        Ok(State { commits, unix_ms, position, next_offset, published, queued, retained })
    }

    fn run(&self, script: String) -> Result<(), Error> {
        let script = CString::new(script).expect("a script has no zero byte");
        self.connection.run_script(&script).map_err(|error| self.explain(error))
    }

    fn number(&self, sql: &'static str) -> Result<u64, Error> {
        let row = self.connection.integers(sql, &[]).map_err(|error| self.explain(error))?;
        Ok(row.map_or(0, |[number]| number))
    }

    /// Statements that write need [`Self::begin`] first.
    pub fn sql(&self) -> &Connection {
        &self.connection
    }

    /// See [`Connection::on_progress`].
    pub fn on_progress(&mut self, report: impl Fn() + 'static) {
        self.connection.on_progress(report);
    }

    /// The cause of a statement's failure.
    pub fn explain(&self, error: sqlite::Error) -> Error {
        self.files.borrow_mut().cause.take().unwrap_or(match error {
            sqlite::Error::NoMemory | sqlite::Error::Full => Error::NoRoom,
            sqlite::Error::Corrupt => Error::Damaged(Damage::Structure),
            sqlite::Error::File | sqlite::Error::Other(_) => Error::Sql(error),
        })
    }

    /// The schema's version before it was opened, which is zero for a new database.
    pub fn found_schema(&self) -> u64 {
        self.found_schema
    }

    pub fn root(&self) -> Root {
        self.files.borrow().root
    }

    pub fn state(&self) -> State {
        self.committed
    }

    /// How much of the log is in memory.
    pub fn cached_log_bytes(&self) -> usize {
        self.files.borrow().log.cached_bytes()
    }

    /// With the blocks of the journal and of the root.
    pub fn mended_pages(&self) -> u64 {
        self.files.borrow().mended_blocks
    }

    /// Those of [`Self::mended_pages`] that its recovery found in the journal.
    pub fn mended_journal_blocks(&self) -> u64 {
        self.mended_journal_blocks
    }

    pub(crate) fn disk(&self) -> Disk {
        self.files.borrow().disk.clone()
    }

    pub fn capacity_pages(&self) -> u64 {
        let files = self.files.borrow();
        let disk = files.disk.borrow();
        // The volumes grow one after another, and the RAM disk has only one.
        let sizes = COPIES.into_iter().map(|copy| disk.blocks(copy)).filter(|&blocks| blocks > 0);
        sizes.min().unwrap_or(0).min(u64::from(u32::MAX) - 1)
    }

    pub fn used_pages(&self) -> Result<u64, sqlite::Error> {
        let number = |sql| Ok(self.connection.integers(sql, &[])?.map_or(0, |[number]| number));
        Ok(number("PRAGMA page_count")?.saturating_sub(number("PRAGMA freelist_count")?))
    }

    /// The most pages that one transaction can change.
    pub fn max_changed_pages(&self) -> u64 {
        Journal::capacity(&*self.disk().borrow())
    }

    /// Begins a transaction, unless one has begun.
    pub fn begin(&mut self) -> Result<(), sqlite::Error> {
        if self.connection.is_in_transaction() {
            return Ok(());
        }
        self.make_log_usable().map_err(|error| {
            self.files.borrow_mut().cause = Some(error);
            sqlite::Error::File
        })?;
        let capacity = self.capacity_pages();
        if self.max_pages != capacity {
            let limit = CString::new(format!("PRAGMA max_page_count = {capacity}"));
            self.connection.run_script(&limit.expect("it has no zero byte"))?;
            self.max_pages = capacity;
        }
        self.connection.execute("BEGIN", &[])
    }

    /// Empties a log that a failure has left in doubt.
    pub(crate) fn make_log_usable(&mut self) -> Result<(), Error> {
        if self.files.borrow().must_empty_log { self.checkpoint() } else { Ok(()) }
    }

    /// Returns once the transaction is durable. After an error, call [`Self::roll_back`]: it may
    /// still come back after a restart, but only whole.
    pub fn commit(&mut self, mut state: State) -> Result<(), Error> {
        state.commits = self.committed.commits.max(self.root().sealed.commits) + 1;
        let State { commits, unix_ms, position, next_offset, published, queued, retained } = state;
        let update = "UPDATE state SET commits = ?, unix_ms = ?, position = ?, next_offset = ?, \
                      published = ?, queued = ?, retained = ?";
        let values = values![commits, unix_ms, position, next_offset, published, queued, retained];
        (self.connection.execute(update, values))
            .and_then(|()| self.connection.execute("COMMIT", &[]))
            .map_err(|error| {
                self.files.borrow_mut().must_empty_log = true;
                self.explain(error)
            })?;
        self.committed = state;
        let files = &mut *self.files.borrow_mut();
        files.seal_commit(state);
        // The commit stands without this, and a disk that refuses it fails the next one.
        files.root.write_seal(&mut *files.disk.borrow_mut()).ok();
        Ok(())
    }

    pub fn roll_back(&mut self) {
        if self.connection.is_in_transaction() {
            // It ends the transaction even if it cannot read a page back.
            self.connection.execute("ROLLBACK", &[]).ok();
        }
        assert!(!self.connection.is_in_transaction(), "a transaction cannot be rolled back");
        let files = &mut *self.files.borrow_mut();
        files.log.rewind();
        files.cause = None;
    }

    pub fn is_log_empty(&self) -> bool {
        self.files.borrow().log.length() == 0
    }

    pub fn needs_checkpoint(&self) -> bool {
        let log = &self.files.borrow().log;
        log.length() >= self.log_bytes / 4 * 3 || log.journal.is_half_full()
    }

    /// Moves the log into the live copy and its mirror. Not within a transaction.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        {
            let files = &mut *self.files.borrow_mut();
            if files.log.length() == 0 && !files.must_empty_log {
                return Ok(());
            }
            files.root.checkpoint_commits = self.committed.commits;
            files.root.is_checkpointing = true;
            files.root.generation += 1;
            files.commit_root()?;
        }
        let outcome = self.connection.checkpoint();
        self.files.borrow_mut().forget_gathered();
        outcome.map_err(|error| {
            self.files.borrow_mut().copying = None;
            self.explain(error)
        })
    }

    /// A page of the live copy, which is all of the database after a checkpoint.
    pub fn read_page(&self, number: u32) -> Result<Page, Error> {
        let mut page = [0; PAGE_BYTES];
        self.files.borrow_mut().read_page(number, &mut page)?;
        Ok(page)
    }
}
