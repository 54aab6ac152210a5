//! The database on the model disk, with losses and power cuts. Only this crate can write a root as
//! the first release did.

mod costs;
mod erasure;
mod losses;
mod migration;

use std::cell::RefCell;
use std::ffi::CString;
use std::rc::Rc;

use bulkhead_disk_client::model::{Harm, ModelDisk};
use bulkhead_disk_client::{BLOCK_BYTES, Blocks, LOSS_BLOCKS, Volume};
use bulkhead_sqlite::{Connection, File, FileError, Files, values};

use crate::*;

/// So small that a commit of 200 KB spills.
const BUDGET: Budget = Budget { cache_bytes: 128 << 10, log_bytes: 64 << 10 };
/// In the order in which they lie on a disk.
const VOLUMES: [Volume; 4] = [Volume::Database, Volume::Journal, Volume::BackupA, Volume::BackupB];

type Model = Rc<RefCell<ModelDisk>>;

/// The step for a sweep, which is 1 in the long tests.
fn stride(short: usize) -> usize {
    if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 1 } else { short }
}

fn blank(pages: u64, journal_blocks: u64) -> ModelDisk {
    let mut volumes = Vec::from(COPIES.map(|copy| (copy, pages)));
    volumes.push((Volume::Journal, journal_blocks));
    ModelDisk::new(&volumes)
}

fn try_open(disk: ModelDisk) -> (Model, Result<Database, Error>) {
    let model = Rc::new(RefCell::new(disk));
    (model.clone(), Database::open_to_serve(&(model as Disk), BUDGET))
}

#[track_caller]
fn open(disk: ModelDisk) -> (Model, Database) {
    let (model, database) = try_open(disk);
    (model, database.unwrap())
}

fn commit(database: &mut Database, script: &str) -> Result<(), Error> {
    let script = CString::new(script).unwrap();
    let outcome = database.begin().and_then(|()| database.sql().run_script(&script));
    outcome.map_err(|error| database.explain(error))?;
    database.commit(database.state())
}

/// What the row of that number and length holds.
fn content(row: u64, bytes: usize) -> Vec<u8> {
    (0..bytes as u64).map(|at| (at % 251 + row * (at / 251 + 1)) as u8).collect()
}

/// Commits one row and one message, with the next number.
fn add_row(database: &mut Database, bytes: usize) -> Result<(), Error> {
    let row = database.state().published;
    let insert = "INSERT INTO kept VALUES (?, ?)";
    (database.begin())
        .and_then(|()| database.sql().execute(insert, values![row, &content(row, bytes)[..]]))
        .map_err(|error| database.explain(error))?;
    database.commit(State { published: row + 1, ..database.state() })
}

const CREATE_KEPT: &str = "CREATE TABLE kept (id INTEGER PRIMARY KEY, bytes)";

/// Checks each, and gives their number.
fn rows(database: &Database) -> Result<u64, Error> {
    let mut count = 0;
    let outcome = database.sql().query("SELECT id, bytes FROM kept", &[], |row| {
        let bytes = row.bytes(1)?;
        assert!(row.integer(0) == count && bytes == content(count, bytes.len()), "row {count}");
        count += 1;
        Ok(core::ops::ControlFlow::Continue(()))
    });
    outcome.map(|()| count).map_err(|error| database.explain(error))
}

fn back_up_whole(database: &mut Database) -> Result<(), Error> {
    let mut erasure = Erasure::default();
    while !back_up(database, &mut erasure)? {}
    Ok(())
}

/// Gives the number of backups that it has given up.
fn scrub(database: &mut Database) -> Result<u64, Error> {
    let mut scrub = Scrub::default();
    while !scrub.step(database)? {}
    Ok(scrub.damaged_backups)
}

#[track_caller]
fn assert_sound(database: &mut Database) {
    let mended = database.mended_pages();
    assert_eq!((scrub(database), database.mended_pages()), (Ok(0), mended));
    let verdict =
        database.sql().first("PRAGMA integrity_check", &[], |row| Ok(row.text(0)? == "ok"));
    assert_eq!(verdict, Ok(Some(true)));
}

fn all_blocks(disk: &ModelDisk) -> u64 {
    VOLUMES.iter().map(|&volume| disk.blocks(volume)).sum()
}

/// The blocks of each volume that one loss takes, from that block of the whole disk on.
fn loss_at(disk: &ModelDisk, first: u64) -> Vec<(Volume, core::ops::Range<u64>)> {
    let mut start = 0;
    Vec::from(VOLUMES.map(|volume| {
        let blocks = first.saturating_sub(start)..(first + LOSS_BLOCKS).saturating_sub(start);
        start += disk.blocks(volume);
        (volume, blocks)
    }))
}

fn harm_at(disk: &mut ModelDisk, first: u64, harm: Harm) {
    loss_at(disk, first).into_iter().for_each(|(volume, blocks)| disk.harm(volume, blocks, harm));
}

/// SQLite's two files, as they are.
#[derive(Default)]
struct Plain([Vec<u8>; 2]);

impl Files for Plain {
    fn length(&mut self, file: File) -> u64 {
        self.0[file as usize].len() as u64
    }

    fn read(&mut self, file: File, offset: u64, into: &mut [u8]) -> Result<(), FileError> {
        into.copy_from_slice(&self.0[file as usize][offset as usize..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, file: File, offset: u64, bytes: &[u8]) -> Result<(), FileError> {
        let (content, end) = (&mut self.0[file as usize], offset as usize + bytes.len());
        content.resize(content.len().max(end), 0);
        content[offset as usize..end].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, file: File, length: u64) -> Result<(), FileError> {
        self.0[file as usize].truncate(length as usize);
        Ok(())
    }

    fn sync(&mut self, _: File) -> Result<(), FileError> {
        Ok(())
    }
}

/// As the first release left a disk: all three copies hold what `earlier` does, and the log holds
/// the one commit of `later`.
fn released(
    mut disk: ModelDisk,
    earlier: impl Fn(&Connection),
    later: impl Fn(&Connection),
) -> ModelDisk {
    let files = Rc::new(RefCell::new(Plain([empty_database().into(), Vec::new()])));
    let sql = Connection::open(files.clone()).unwrap();
    let run = |script: &str| sql.run_script(&CString::new(script).unwrap()).unwrap();
    run(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = OFF; PRAGMA wal_autocheckpoint = 0",
    );
    run(include_str!("../schema.sql"));
    run(CREATE_KEPT);
    earlier(&sql);
    run("UPDATE state SET commits = 1, position = 1, published = (SELECT count(*) FROM kept)");
    sql.checkpoint().unwrap();
    run("BEGIN");
    later(&sql);
    run("UPDATE state SET commits = 2, published = (SELECT count(*) FROM kept); COMMIT");

    let (salt, Plain([database, log])) = (disk.salt(), &mut *files.borrow_mut());
    for (number, page) in (1..).zip(database.as_chunks_mut().0) {
        pages::seal(&salt, 0, number, page);
    }
    COPIES.into_iter().for_each(|copy| disk.write(copy, 0, database).unwrap());
    log.resize(log.len().next_multiple_of(BLOCK_BYTES), 0);
    disk.write(Volume::Journal, crate::released::FIRST_LOG_BLOCK, log).unwrap();
    let (pages, state) =
        ((database.len() / PAGE_BYTES) as u32, |commits| State { commits, ..State::default() });
    let backup = Some(crate::released::Backup { pages, state: state(1) });
    let root = crate::released::Root {
        sequence: 9,
        pages,
        sealed: state(2),
        checkpoint_commits: 1,
        backups: [None, backup, backup],
        ..Default::default()
    };
    let block = root::encode(&salt, crate::released::VERSION, &root);
    disk.write(Volume::Journal, 0, [block; 2].as_flattened()).unwrap();
    disk.flush().unwrap();
    disk.rebooted(0)
}
