//! The table `merger`: the groups whose messages have yet to pass to a group that has taken their
//! place.

use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::SessionRow;

/// What was to pass to `source` goes straight to `target` too.
pub fn add(sql: &Connection, source: SessionRow, target: SessionRow) -> Result<(), Error> {
    sql.execute("UPDATE merger SET target = ? WHERE target = ?", values![target, source])?;
    sql.execute("INSERT OR REPLACE INTO merger VALUES (?, ?)", values![source, target])
}

pub fn remove(sql: &Connection, source: SessionRow) -> Result<(), Error> {
    sql.execute("DELETE FROM merger WHERE source = ?", values![source])
}

/// Its source and its target, either of which may have ended.
pub fn first(sql: &Connection) -> Result<Option<[SessionRow; 2]>, Error> {
    let found = sql.integers("SELECT source, target FROM merger ORDER BY source LIMIT 1", &[])?;
    Ok(found.map(|rows| rows.map(SessionRow)))
}

pub fn is_source(sql: &Connection, group: SessionRow) -> Result<bool, Error> {
    Ok(sql.integers::<1>("SELECT source FROM merger WHERE source = ?", values![group])?.is_some())
}

pub fn is_target(sql: &Connection, group: SessionRow) -> Result<bool, Error> {
    Ok(sql.integers::<1>("SELECT source FROM merger WHERE target = ?", values![group])?.is_some())
}
