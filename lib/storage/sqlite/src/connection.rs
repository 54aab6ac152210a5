//! A connection and its statements.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::ffi::{CStr, c_int, c_void};
use core::marker::PhantomData;
use core::ops::ControlFlow;
use core::{ptr, slice};

use sqlite3_sys as ffi;

use crate::vfs::Vfs;
use crate::{Files, runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// [`Files`] failed.
    #[error("a file cannot be read or written")]
    File,
    #[error("the database is malformed")]
    Corrupt,
    #[error("SQLite is out of memory")]
    NoMemory,
    /// The database has as many pages as it may.
    #[error("the database is full")]
    Full,
    /// With SQLite's result code.
    #[error("SQLite's result code is {0}")]
    Other(i32),
}

fn check(code: c_int) -> Result<(), Error> {
    match code {
        ffi::SQLITE_OK | ffi::SQLITE_ROW | ffi::SQLITE_DONE => Ok(()),
        ffi::SQLITE_IOERR => Err(Error::File),
        ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB => Err(Error::Corrupt),
        ffi::SQLITE_NOMEM | ffi::SQLITE_TOOBIG => Err(Error::NoMemory),
        ffi::SQLITE_FULL => Err(Error::Full),
        code => Err(Error::Other(code)),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// SQLite holds the same bits as a signed number.
    Integer(u64),
    Text(&'a str),
    Blob(&'a [u8]),
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value<'_> {
            fn from(value: $integer) -> Self {
                Self::Integer(value.into())
            }
        }
    )*};
}

integer_values!(bool, u8, u16, u32, u64);

/// The parameters of a statement, each converted to a [`Value`].
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::Value::from($value)),*] };
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Blob(bytes)
    }
}

/// A column of another type is converted as SQLite does, and one that is missing is empty or zero.
pub struct Row<'a>(*mut ffi::sqlite3_stmt, PhantomData<&'a ()>);

impl Row<'_> {
    pub fn columns(&self) -> usize {
        // SAFETY: the statement is valid.
        unsafe { ffi::sqlite3_column_count(self.0) as usize }
    }

    pub fn integer(&self, column: u8) -> u64 {
        // SAFETY: the statement stands on a row, and SQLite checks the column's number.
        unsafe { ffi::sqlite3_column_int64(self.0, column.into()) as u64 }
    }

    pub fn integers<const N: usize>(&self) -> [u64; N] {
        core::array::from_fn(|column| self.integer(column as u8))
    }

    pub fn bytes(&self, column: u8) -> Result<&[u8], Error> {
        // SAFETY: as above. The bytes stay until the next step, as no other conversion is offered.
        unsafe {
            let start = ffi::sqlite3_column_blob(self.0, column.into());
            if start.is_null() {
                let code = ffi::sqlite3_errcode(ffi::sqlite3_db_handle(self.0));
                return if code == ffi::SQLITE_NOMEM { Err(Error::NoMemory) } else { Ok(&[]) };
            }
            let length = ffi::sqlite3_column_bytes(self.0, column.into());
            Ok(slice::from_raw_parts(start.cast(), length as usize))
        }
    }

    pub fn text(&self, column: u8) -> Result<&str, Error> {
        str::from_utf8(self.bytes(column)?).map_err(|_| Error::Corrupt)
    }
}

/// A measure of cost that does not depend on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    /// Without those of scripts.
    pub statements: u64,
    /// From the cache too.
    pub pages_read: u64,
    pub pages_written: u64,
}

/// Closing one writes nothing, so it is as good as a power cut.
pub struct Connection {
    handle: *mut ffi::sqlite3,
    /// By the address and length of their text. One that is running is null here.
    statements: RefCell<BTreeMap<(usize, usize), *mut ffi::sqlite3_stmt>>,
    statements_run: Cell<u64>,
    _vfs: Vfs,
    /// Boxed twice, so that SQLite can hold a thin pointer to it.
    on_progress: Option<Box<Box<dyn Fn()>>>,
}

/// A statement that goes back to its connection, without its parameters, when this is dropped.
struct Running<'a> {
    connection: &'a Connection,
    key: (usize, usize),
    statement: *mut ffi::sqlite3_stmt,
}

impl Connection {
    pub fn open(files: Rc<RefCell<dyn Files>>) -> Result<Self, Error> {
        check(runtime::initialize())?;
        let vfs = Vfs::register(files);
        let mut handle = ptr::null_mut();
        let flags = ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_NOMUTEX;
        // SAFETY: the names are strings, and the VFS is dropped after the connection is closed.
        let code = unsafe {
            ffi::sqlite3_open_v2(c"store".as_ptr(), &mut handle, flags, vfs.name().as_ptr())
        };
        let connection = Self {
            handle,
            statements: RefCell::default(),
            statements_run: Cell::new(0),
            _vfs: vfs,
            on_progress: None,
        };
        check(code)?;
        // A database from a disk gets no say in what runs.
        for (option, is_on) in [
            (ffi::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true),
            (ffi::SQLITE_DBCONFIG_DEFENSIVE, true),
            (ffi::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
            (ffi::SQLITE_DBCONFIG_ENABLE_TRIGGER, false),
            (ffi::SQLITE_DBCONFIG_ENABLE_VIEW, false),
        ] {
            let (is_on, unused) = (c_int::from(is_on), ptr::null_mut::<c_int>());
            // SAFETY: each of these options takes a number and an optional pointer.
            check(unsafe { ffi::sqlite3_db_config(handle, option, is_on, unused) })?;
        }
        if cfg!(not(sqlite_has_no_os)) {
            connection.run_script(c"PRAGMA temp_store = MEMORY")?;
        }
        Ok(connection)
    }

    /// Has `report` called now and then during long work. It must not use the connection.
    pub fn on_progress(&mut self, report: impl Fn() + 'static) {
        const STEPS: c_int = 100_000;
        unsafe extern "C" fn call(report: *mut c_void) -> c_int {
            // SAFETY: the connection owns the closure until it is closed or given another.
            unsafe { (*report.cast::<Box<dyn Fn()>>())() };
            0
        }
        let report = self.on_progress.insert(Box::new(Box::new(report)));
        // SAFETY: the connection is open, and the closure stays where it is.
        unsafe {
            ffi::sqlite3_progress_handler(
                self.handle,
                STEPS,
                Some(call),
                (&raw mut **report).cast(),
            );
        }
    }

    /// Runs statements that are not worth keeping prepared.
    pub fn run_script(&self, script: &CStr) -> Result<(), Error> {
        let null = ptr::null_mut();
        // SAFETY: the connection is open, and the script is a string.
        check(unsafe { ffi::sqlite3_exec(self.handle, script.as_ptr(), None, null, null.cast()) })
    }

    pub fn execute(&self, sql: &'static str, parameters: &[Value<'_>]) -> Result<(), Error> {
        self.query(sql, parameters, |_| Ok(ControlFlow::Continue(())))
    }

    /// Runs a statement whose parameters are the columns of a row, each with its own type.
    pub fn execute_with(&self, sql: &'static str, row: &Row<'_>) -> Result<(), Error> {
        let running = self.start(sql, &[])?;
        for column in 0..row.columns() as c_int {
            // SAFETY: both statements are valid, SQLite checks the numbers, and it copies the value.
            check(unsafe {
                let value = ffi::sqlite3_column_value(row.0, column);
                ffi::sqlite3_bind_value(running.statement, column + 1, value)
            })?;
        }
        // SAFETY: the statement is valid.
        check(unsafe { ffi::sqlite3_step(running.statement) })
    }

    /// What `read` makes of the first row, if there is one.
    pub fn first<T>(
        &self,
        sql: &'static str,
        parameters: &[Value<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut first = None;
        self.query(sql, parameters, |row| {
            first = Some(read(row)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// The first `N` columns of the first row, if there is one.
    pub fn integers<const N: usize>(
        &self,
        sql: &'static str,
        parameters: &[Value<'_>],
    ) -> Result<Option<[u64; N]>, Error> {
        self.first(sql, parameters, |row| Ok(row.integers()))
    }

    /// Reads a part of one text or blob, which a statement would load whole.
    pub fn read_part(
        &self,
        (table, column, row_id): (&CStr, &CStr, u64),
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), Error> {
        let (offset, bytes) =
            (c_int::try_from(offset).map_err(|_| Error::NoMemory)?, length(into)?);
        let (table, column, mut blob) = (table.as_ptr(), column.as_ptr(), ptr::null_mut());
        // SAFETY: the connection is open, the names are strings, and `into` has that length. SQLite
        // checks the range, and leaves no handle if it cannot open one.
        unsafe {
            let (main, row_id) = (c"main".as_ptr(), row_id as i64);
            check(ffi::sqlite3_blob_open(self.handle, main, table, column, row_id, 0, &mut blob))?;
            let code = ffi::sqlite3_blob_read(blob, into.as_mut_ptr().cast(), bytes, offset);
            check(code).and(check(ffi::sqlite3_blob_close(blob)))
        }
    }

    /// What it has done so far. SQLite counts in 32 bits.
    pub fn work(&self) -> Work {
        let runs = |statement: &*mut ffi::sqlite3_stmt| {
            // SAFETY: it is a valid statement of this connection.
            unsafe { ffi::sqlite3_stmt_status(*statement, ffi::SQLITE_STMTSTATUS_RUN, 0) as u32 }
        };
        let pages = |counter| {
            let (mut count, mut unused) = (0, 0);
            // SAFETY: the connection is open, and both pointers are valid.
            unsafe { ffi::sqlite3_db_status(self.handle, counter, &mut count, &mut unused, 0) };
            u64::from(count as u32)
        };
        let statements = self.statements.borrow();
        Work {
            statements: statements
                .values()
                .filter(|it| !it.is_null())
                .map(runs)
                .map(u64::from)
                .sum(),
            pages_read: pages(ffi::SQLITE_DBSTATUS_CACHE_HIT)
                + pages(ffi::SQLITE_DBSTATUS_CACHE_MISS),
            pages_written: pages(ffi::SQLITE_DBSTATUS_CACHE_WRITE),
        }
    }

    /// An error may have ended one by itself.
    pub fn is_in_transaction(&self) -> bool {
        // SAFETY: the connection is open.
        unsafe { ffi::sqlite3_get_autocommit(self.handle) == 0 }
    }

    /// Gives each row to `visit`, which may run other statements, until that breaks.
    pub fn query<E: From<Error>>(
        &self,
        sql: &'static str,
        parameters: &[Value<'_>],
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        let running = self.start(sql, parameters)?;
        loop {
            // SAFETY: the statement is valid, and its parameters outlive `running`.
            let code = unsafe { ffi::sqlite3_step(running.statement) };
            check(code)?;
            if code != ffi::SQLITE_ROW || visit(&Row(running.statement, PhantomData))?.is_break() {
                return Ok(());
            }
        }
    }

    /// Moves the whole log into the database, and truncates it.
    pub fn checkpoint(&self) -> Result<(), Error> {
        let (mode, unused) = (ffi::SQLITE_CHECKPOINT_TRUNCATE, ptr::null_mut());
        // SAFETY: the connection is open, and the other pointers may be null.
        check(unsafe {
            ffi::sqlite3_wal_checkpoint_v2(self.handle, ptr::null(), mode, unused, unused)
        })
    }

    /// Since it was opened.
    pub fn statements_run(&self) -> u64 {
        self.statements_run.get()
    }

    fn start(&self, sql: &'static str, parameters: &[Value<'_>]) -> Result<Running<'_>, Error> {
        self.statements_run.update(|count| count + 1);
        let key = (sql.as_ptr().addr(), sql.len());
        let statement = core::mem::take(self.statements.borrow_mut().entry(key).or_default());
        let mut running = Running { connection: self, key, statement };
        if statement.is_null() {
            // SAFETY: the connection is open, and the text has that length.
            check(unsafe {
                ffi::sqlite3_prepare_v3(
                    self.handle,
                    sql.as_ptr().cast(),
                    length(sql.as_bytes())?,
                    ffi::SQLITE_PREPARE_PERSISTENT as _,
                    &mut running.statement,
                    ptr::null_mut(),
                )
            })?;
        }
        let statement = running.statement;
        for (value, index) in parameters.iter().zip(1..) {
            // SAFETY: SQLite checks the statement and the index. The caller drops `running`, which
            // ends the borrow, before the parameters.
            check(unsafe {
                match *value {
                    Value::Integer(value) => {
                        ffi::sqlite3_bind_int64(statement, index, value as i64)
                    }
                    Value::Text(text) => {
                        let (start, length) = (text.as_ptr().cast(), length(text.as_bytes())?);
                        ffi::sqlite3_bind_text(statement, index, start, length, None)
                    }
                    Value::Blob(bytes) => {
                        let (start, length) = (bytes.as_ptr().cast(), length(bytes)?);
                        ffi::sqlite3_bind_blob(statement, index, start, length, None)
                    }
                }
            })?;
        }
        Ok(running)
    }
}

fn length(bytes: &[u8]) -> Result<c_int, Error> {
    c_int::try_from(bytes.len()).map_err(|_| Error::NoMemory)
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.statement.is_null() {
            return;
        }
        let twin = self.connection.statements.borrow_mut().insert(self.key, self.statement);
        // SAFETY: both are this connection's and idle. Finalizing null does nothing.
        unsafe {
            ffi::sqlite3_reset(self.statement);
            #[cfg(feature = "count-steps")]
            crate::steps::count(self.statement);
            ffi::sqlite3_clear_bindings(self.statement);
            ffi::sqlite3_finalize(twin.unwrap_or_default());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: no statement is running, as each borrows the connection. Null is allowed.
        unsafe {
            for &statement in self.statements.get_mut().values() {
                ffi::sqlite3_finalize(statement);
            }
            ffi::sqlite3_close(self.handle);
        }
    }
}
