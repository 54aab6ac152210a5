//! Finding the database on a disk that has lost its root.

use std::path::Path;

use anyhow::{Context, Result};
use bulkhead_database::{COPIES, Error, Root, State, adopt};

use super::file::DataDisk;
use super::sqlite_file::flaws;

/// The sound copy that has the most commits, or `None` if the disk has a root. It writes nothing.
pub fn best_copy(path: &Path) -> Result<Option<usize>> {
    let root = Root::read(&mut *DataDisk::read_only(path)?.volumes.borrow_mut());
    if !matches!(root, Err(Error::Damaged(_))) {
        return Ok(None);
    }
    let mut sound = Vec::new();
    for copy in 0..COPIES.len() {
        let disk = DataDisk::read_only(path)?;
        match state_if_sound(&disk, copy) {
            // One that has never held anything is what a restore has replaced.
            Ok(Some(State { commits, position: 1.., .. })) => sound.push((commits, copy)),
            Ok(_) | Err(Error::Damaged(_) | Error::Unreadable(_) | Error::Sql(_)) => {}
            Err(error) => return Err(disk.explain(error.into())),
        }
    }
    let (_, copy) = sound.into_iter().max().context(
        "its database has lost its root, and no copy of it is sound; use --from or --database",
    )?;
    Ok(Some(copy))
}

fn state_if_sound(disk: &DataDisk, copy: usize) -> Result<Option<State>, Error> {
    adopt(&mut *disk.volumes.borrow_mut(), copy)?;
    let database = disk.database()?;
    let flaws = flaws(database.sql()).map_err(|error| database.explain(error))?;
    Ok(flaws.is_empty().then(|| database.state()))
}
