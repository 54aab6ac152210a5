//! The database as an ordinary SQLite file. Its header is described in SQLite's file format, 1.3.

use std::cell::RefCell;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_database::{
    APPLICATION_ID, Database, FIRST_SCHEMA_VERSION, PAGE_BYTES, Page, RESERVED_BYTES,
    SCHEMA_VERSION,
};
use bulkhead_sqlite::{self as sqlite, Connection, File, FileError, Files};

use super::compact;
use super::journal_mode::make_write_ahead;

/// Writes only the live data to an empty file, which must be open for reading too.
pub fn write(database: &Database, into: &fs::File) -> Result<()> {
    compact::copy(database.sql(), into, |error| anyhow!(database.explain(error)))
}

/// What is wrong with the structure, or with what rows say of one another.
pub fn flaws(sql: &Connection) -> Result<Vec<String>, sqlite::Error> {
    const RULES: [(&str, &str); 4] = [
        ("SELECT 1 WHERE (SELECT count(*) FROM state) != 1", "the table state needs one row"),
        (
            "SELECT 1 FROM (SELECT message FROM queue UNION ALL SELECT message FROM retained \
             UNION ALL SELECT message FROM unlogged) WHERE message NOT IN (SELECT id FROM message)",
            "a row names a message that is missing",
        ),
        (
            "SELECT 1 FROM subscription WHERE session NOT IN \
             (SELECT id FROM session UNION ALL SELECT session FROM abandoned)",
            "a subscription's session is missing",
        ),
        (
            "SELECT 1 FROM state WHERE position < (SELECT max(id) FROM message) \
             OR position < (SELECT max(id) FROM session)",
            "an id lies beyond state.position",
        ),
    ];
    let mut flaws = Vec::new();
    sql.query("PRAGMA integrity_check(10)", &[], |row| {
        flaws.extend(Some(row.text(0)?).filter(|&text| text != "ok").map(String::from));
        Ok::<_, sqlite::Error>(ControlFlow::Continue(()))
    })?;
    // A file of schema 2 has no logs and no links.
    const LATER_RULES: [(&str, &str); 4] = [
        (
            "SELECT 1 FROM entry WHERE message NOT IN (SELECT id FROM message)",
            "an entry of a log names a message that is missing",
        ),
        (
            "SELECT 1 FROM cursor WHERE log NOT IN (SELECT id FROM log) \
             OR session NOT IN (SELECT id FROM session)",
            "a cursor's log or session is missing",
        ),
        (
            "SELECT 1 FROM link WHERE session NOT IN (SELECT id FROM session)",
            "a link's session is missing",
        ),
        (
            "SELECT 1 FROM set_aside WHERE message NOT IN (SELECT id FROM message) OR session \
             NOT IN (SELECT session FROM link UNION ALL SELECT session FROM abandoned)",
            "a message that is set aside, or its link, is missing",
        ),
    ];
    let is_later = sql.integers("PRAGMA user_version", &[])? != Some([FIRST_SCHEMA_VERSION]);
    for (breach, flaw) in RULES.into_iter().chain(LATER_RULES.into_iter().filter(|_| is_later)) {
        flaws.extend(sql.integers::<1>(breach, &[])?.map(|_| flaw.into()));
    }
    Ok(flaws.iter().map(|flaw| format!("the database is malformed: {flaw}")).collect())
}

fn unreadable(error: sqlite::Error) -> anyhow::Error {
    anyhow!("its tables cannot be read: {error}")
}

/// A file that has been found fit to be restored.
pub struct Source {
    file: fs::File,
    pub pages: u32,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        for ending in ["-wal", "-journal"] {
            let mut sidecar = path.as_os_str().to_owned();
            sidecar.push(ending);
            let has_content = fs::metadata(sidecar).is_ok_and(|found| found.len() > 0);
            ensure!(!has_content, "it has a {ending} file; open and close it with sqlite3 first");
        }
        Self::check(fs::File::open(path)?)
    }

    pub fn check(file: fs::File) -> Result<Self> {
        let pages = u32::try_from(file.metadata()?.len() / PAGE_BYTES as u64)?;
        let mut source = Self { file, pages };
        let first = source.page(1).ok().filter(|page| page.starts_with(b"SQLite format 3\0"));
        let first = first.ok_or_else(|| anyhow!("it is no SQLite file"))?;
        let word = |at: usize| u64::from(u32::from_be_bytes(first.as_chunks().0[at / 4]));
        let is_ours = word(68) == APPLICATION_ID
            && word(16) >> 16 == PAGE_BYTES as u64
            && usize::from(first[20]) == RESERVED_BYTES;
        ensure!(
            is_ours,
            "it did not come from `bulkhead disk export`, or its page size was changed"
        );
        ensure!(
            (FIRST_SCHEMA_VERSION..=SCHEMA_VERSION).contains(&word(60)),
            "its schema has version {}; use that release",
            word(60)
        );
        ensure!(word(28) <= source.pages.into(), "it is cut short");

        match flaws(&source.connect()?).map_err(unreadable)?.first() {
            Some(flaw) => bail!("{flaw}"),
            None => Ok(source),
        }
    }

    fn connect(&self) -> Result<Connection> {
        let reader = Self { file: self.file.try_clone()?, ..*self };
        let sql = Connection::open(Rc::new(RefCell::new(reader))).map_err(unreadable)?;
        sql.run_script(c"PRAGMA locking_mode = EXCLUSIVE").map_err(unreadable)?;
        Ok(sql)
    }

    /// Writes only the live data to an empty file, which must be open for reading too.
    pub fn write(&self, into: &fs::File) -> Result<()> {
        compact::copy(&self.connect()?, into, unreadable)
    }

    /// The first release left deleted messages in its backups, in free pages and within others.
    pub fn compacted(self) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        self.write(&file).context("cannot copy it to the folder that TMPDIR names")?;
        Self::check(file)
    }

    /// As the disk holds it, but for the checksum.
    pub fn page(&mut self, number: u32) -> Result<Page> {
        let mut page = [0; PAGE_BYTES];
        self.file.seek(SeekFrom::Start(u64::from(number - 1) * PAGE_BYTES as u64))?;
        self.file.read_exact(&mut page)?;
        if number == 1 {
            make_write_ahead(&mut page);
        }
        Ok(page)
    }
}

impl Files for Source {
    fn length(&mut self, file: File) -> u64 {
        if file == File::Database { u64::from(self.pages) * PAGE_BYTES as u64 } else { 0 }
    }

    fn read(&mut self, _: File, offset: u64, into: &mut [u8]) -> Result<(), FileError> {
        let page = self.page((offset / PAGE_BYTES as u64) as u32 + 1).map_err(|_| FileError)?;
        into.copy_from_slice(
            page[offset as usize % PAGE_BYTES..].get(..into.len()).ok_or(FileError)?,
        );
        Ok(())
    }

    fn write(&mut self, _: File, _: u64, _: &[u8]) -> Result<(), FileError> {
        Err(FileError)
    }

    fn truncate(&mut self, _: File, _: u64) -> Result<(), FileError> {
        Err(FileError)
    }

    fn sync(&mut self, _: File) -> Result<(), FileError> {
        Ok(())
    }
}
