//! `bulkhead disk export`.

use std::io::{BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bulkhead_database::Database;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_sqlite::values;
use bulkhead_telemetry_format::{Cursor, Entry, Log, Stamp};
use clap::{ArgGroup, Args};
use tempfile::NamedTempFile;

use super::file::DataDisk;
use super::{log_lines, sqlite_file};
use crate::terminal;

const MADE_UP_FOR: &str =
    " in places that other copies have made up for; see `bulkhead disk verify`";

#[derive(Args)]
#[command(group = ArgGroup::new("outputs").required(true).multiple(true))]
pub struct Options {
    /// A raw disk image, or a device
    pub disk: PathBuf,
    /// A new SQLite file for the sessions, queues and retained messages
    #[arg(long, value_name = "FILE", group = "outputs")]
    database: Option<PathBuf>,
    /// A new file of JSON lines for the telemetry log
    #[arg(long, value_name = "FILE", group = "outputs")]
    log: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    for path in options.database.iter().chain(&options.log) {
        ensure!(!path.exists(), "{} exists, and an export replaces no file", path.display());
    }
    let disk = DataDisk::read_only(&options.disk)?;
    let database = disk.database();
    if let Some(path) = &options.database {
        let database = database.as_ref().map_err(|error| *error)?;
        create(path, |file| sqlite_file::write(database, file.get_ref().as_file()))?;
        if database.mended_pages() > 0 {
            terminal::warning(format_args!("the database is damaged{MADE_UP_FOR}"));
        }
    }
    let Some(path) = &options.log else { return Ok(()) };
    let mut is_whole = true;
    create(path, |file| {
        let next_offset = write_log(&disk, file, &mut is_whole)?;
        match &database {
            Ok(database) => return write_unlogged(database, next_offset, file),
            Err(error) => {
                terminal::warning(format_args!("the newest records may be missing: {error}"))
            }
        }
        is_whole = false;
        Ok(())
    })?;
    ensure!(is_whole, "it is damaged, so the log's export holds only the records that are sound");
    Ok(())
}

/// The file appears only when it is whole, and only its owner can read it.
fn create(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<NamedTempFile>) -> Result<()>,
) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    let folder = std::path::absolute(path)?.with_file_name("");
    let mut file = BufWriter::new(NamedTempFile::new_in(folder).with_context(failure)?);
    fill(&mut file).with_context(failure)?;
    let file = file.into_inner().map_err(|error| error.into_error()).with_context(failure)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map_err(|error| error.error).with_context(failure)?;
    terminal::say(format_args!("Wrote {}", path.display()))
}

/// Gives the offset at which the log ends.
fn write_log(disk: &DataDisk, into: &mut impl Write, is_whole: &mut bool) -> Result<u64> {
    let volumes = &mut *disk.volumes.borrow_mut();
    let log = Log::open(volumes)?;
    for entry in log.entries(volumes, Cursor::at_offset(0)) {
        let offset = match entry? {
            Entry::Damage { next_offset } => next_offset,
            Entry::Record(record) => match Message::parse(&record.message) {
                None => record.stamp.offset,
                Some(message) => {
                    log_lines::write(into, record.stamp, message)?;
                    continue;
                }
            },
        };
        terminal::warning(format_args!("the log is damaged at offset {offset}"));
        *is_whole = false;
    }
    if log.take_suspect().is_some() || log.damaged_at_opening() > 0 {
        terminal::warning(format_args!("the log is damaged{MADE_UP_FOR}"));
    }
    Ok(log.summary().next_offset)
}

/// The records that were acknowledged, but had not reached the log when the machine stopped.
fn write_unlogged(database: &Database, from: u64, into: &mut impl Write) -> Result<()> {
    let select = "SELECT log_offset, unix_ms, qos, retain, expires_ms, topic, properties, payload \
                  FROM unlogged JOIN message ON id = message WHERE log_offset >= ? ORDER BY log_offset";
    let mut outcome = Ok(());
    let read = database.sql().query(select, values![from], |row| {
        let [offset, unix_ms, qos, retain, expires_ms] = row.integers();
        let (topic, properties, payload) = (row.text(5)?, row.bytes(6)?, row.bytes(7)?);
        let (qos, retain) = (qos as u8, retain != 0);
        let message = Message { topic, payload, qos, retain, expires_ms, properties };
        outcome = log_lines::write(into, Stamp { offset, unix_ms }, message);
        Ok(if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    });
    read.map_err(|error| anyhow!(database.explain(error))).and(outcome)
}
