//! An open database: its recovery, its commits and its checkpoints.

use alloc::ffi::CString;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::RefCell;

use bulkhead_sqlite::{self as sqlite, Connection, values};

use crate::error::{Damage, Error};
use crate::files::{Disk, VolumeFiles};
use crate::log_file::LogFile;
use crate::pages::{COPIES, PAGE_BYTES, Page};
use crate::replace::{fall_back, prepare};
use crate::root::{Loss, Root, State, spare_root_block};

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
}

impl Database {
    /// Opens the newest sound state that the disk holds, which is a backup if need be.
    pub fn open_or_fall_back(disk: &Disk, budget: Budget) -> Result<Self, Error> {
        if Root::read(&mut *disk.borrow_mut())?.0.is_some_and(|root| root.is_restoring) {
            return Err(Error::PartlyRestored);
        }
        loop {
            let error = match Self::open(disk, budget) {
                Err(error @ Error::Damaged(_)) => error,
                outcome => return outcome,
            };
            log::error!("{error}");
            fall_back(&mut *disk.borrow_mut())?.ok_or(error)?;
        }
    }

    /// Recovers the live copy, or makes an empty database on a new disk.
    pub fn open(disk: &Disk, budget: Budget) -> Result<Self, Error> {
        let root = prepare(&mut *disk.borrow_mut())?;
        let log_bytes = (budget.log_bytes as u64).min(LogFile::capacity(&*disk.borrow()) / 2);
        let spare_root = root.has_spare.then(|| spare_root_block(&*disk.borrow())).transpose()?;
        let mut log = LogFile::open(&*disk.borrow(), log_bytes as usize, spare_root);
        if let Some(last_sync) = root.last_sync {
            log.end_with(&mut *disk.borrow_mut(), last_sync)?;
        }
        let files = Rc::new(RefCell::new(VolumeFiles {
            disk: disk.clone(),
            root,
            log,
            mirror: None,
            free_leaves: None,
            mended_pages: 0,
            cause: None,
        }));
        let connection = Connection::open(files.clone()).map_err(|_| Error::NoRoom)?;
        let mut database = Self {
            connection,
            files,
            log_bytes,
            committed: State::default(),
            max_pages: 0,
            found_schema: 0,
        };
        database.recover(budget)?;
        Ok(database)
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
        if found.commits > root.sealed.commits {
            // The power went before the seal landed. Without one, a later loss would go unnoticed.
            let files = &mut *self.files.borrow_mut();
            files.root.sealed = found;
            files.commit_root()?;
        }
        self.checkpoint()?;
        if !root.has_spare {
            self.add_spare_root()?;
        }

        let mut state =
            State { next_offset: found.next_offset.max(root.sealed.next_offset), ..found };
        if found.commits < root.sealed.commits {
            self.note_loss(Loss { kept: found, reached: root.sealed })?;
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

    /// The log must be empty, since it may have reached through the spare block.
    fn add_spare_root(&mut self) -> Result<(), Error> {
        let files = &mut *self.files.borrow_mut();
        files.flush()?;
        files.log.spare_root = Some(spare_root_block(&*files.disk.borrow())?);
        files.root.has_spare = true;
        // Only the first release had no spare, and it zeroed nothing that it deleted.
        files.root.order_erasure();
        files.commit_root()
    }

    fn note_loss(&mut self, loss: Loss) -> Result<(), Error> {
        log::error!("the database has gone back to an earlier state, and has lost {loss}");
        let files = &mut *self.files.borrow_mut();
        files.root.losses += u32::from(files.root.last_loss.replace(loss) != Some(loss));
        files.commit_root()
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

    pub fn mended_pages(&self) -> u64 {
        self.files.borrow().mended_pages
    }

    pub fn capacity_pages(&self) -> u64 {
        let files = self.files.borrow();
        files.disk.borrow().blocks(COPIES[files.root.live]).min(u64::from(u32::MAX) - 1)
    }

    pub fn used_pages(&self) -> Result<u64, sqlite::Error> {
        let number = |sql| Ok(self.connection.integers(sql, &[])?.map_or(0, |[number]| number));
        Ok(number("PRAGMA page_count")?.saturating_sub(number("PRAGMA freelist_count")?))
    }

    /// The most pages that one transaction can change.
    pub fn max_changed_pages(&self) -> u64 {
        LogFile::capacity(&*self.files.borrow().disk.borrow()) / PAGE_BYTES as u64
    }

    /// Begins a transaction, unless one has begun.
    pub fn begin(&mut self) -> Result<(), sqlite::Error> {
        if self.connection.is_in_transaction() {
            return Ok(());
        }
        let capacity = self.capacity_pages();
        if self.max_pages != capacity {
            let limit = CString::new(format!("PRAGMA max_page_count = {capacity}"));
            self.connection.run_script(&limit.expect("it has no zero byte"))?;
            self.max_pages = capacity;
        }
        self.connection.execute("BEGIN", &[])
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
            .map_err(|error| self.explain(error))?;
        self.committed = state;
        let files = &mut *self.files.borrow_mut();
        files.root.sealed = state;
        // The commit stands without this, and a disk that refuses it fails the next one.
        files.write_root().ok();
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
        self.files.borrow().log.length() >= self.log_bytes / 4 * 3
    }

    /// Moves the log into the live copy. Not within a transaction.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        {
            let files = &mut *self.files.borrow_mut();
            if files.log.length() == 0 {
                return Ok(());
            }
            // SQLite flushes the log, and so this, before it writes a page.
            files.root.checkpoint_commits = self.committed.commits;
            files.write_root()?;
        }
        self.connection.checkpoint().map_err(|error| {
            self.files.borrow_mut().mirror = None;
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
