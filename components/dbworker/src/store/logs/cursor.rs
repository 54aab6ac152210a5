//! The table `cursor`: how far a session has read in a log.

use alloc::vec::Vec;
use core::ops::ControlFlow::Continue;

use bulkhead_protocol_mqtt::store::Options;
use bulkhead_sqlite::{Connection, Error, Row, values};

use crate::store::columns::{LogId, Owner, SessionRow, Size};

/// An *open* cursor belongs to a subscription, and covers all that the log gets. A *closed* one is
/// what a subscription has left unread when it ended or changed.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub session: SessionRow,
    pub log: LogId,
    /// The `number` with which it began, which tells it from the session's others in that log.
    pub start: u64,
    /// Of the last entry that it has passed.
    pub number: u64,
    /// The log's totals when it was closed.
    pub until: Option<Size>,
    pub options: Options,
    pub owner: Owner,
    /// What the owner is charged for it.
    pub charge: u64,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT session, log, start, number, until, until_bytes, options, owner, charge ",
            "FROM cursor ",
            $rest
        )
    };
}

impl Cursor {
    fn read(row: &Row<'_>) -> Result<Self, Error> {
        let [session, log, start, number, messages, bytes, options, owner, charge] = row.integers();
        let (session, log, owner) = (SessionRow(session), LogId(log), Owner(owner));
        let (until, options) =
            ((messages > 0).then_some(Size { messages, bytes }), Options(options as u32));
        Ok(Self { session, log, start, number, until, options, owner, charge })
    }

    pub fn of_session(sql: &Connection, session: SessionRow) -> Result<Vec<Self>, Error> {
        let mut cursors = Vec::new();
        sql.query(select!("WHERE session = ?"), values![session], |row| {
            cursors.push(Self::read(row)?);
            Ok::<_, Error>(Continue(()))
        })?;
        Ok(cursors)
    }

    pub fn find_open(sql: &Connection, session: SessionRow, log: LogId) -> Result<Self, Error> {
        let select = select!("WHERE session = ? AND log = ? ORDER BY start DESC LIMIT 1");
        let newest = sql.first(select, values![session, log], Self::read)?;
        newest.filter(|cursor| cursor.until.is_none()).ok_or(Error::Corrupt)
    }

    /// The open one that is furthest behind.
    pub(super) fn laggard(sql: &Connection, log: LogId) -> Result<Option<Self>, Error> {
        let select = select!(
            "INDEXED BY cursor_open WHERE log = ? AND until = 0 ORDER BY number, session LIMIT 1"
        );
        sql.first(select, values![log], Self::read)
    }

    pub(super) fn visit_all(
        sql: &Connection,
        mut visit: impl FnMut(Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        sql.query(select!(""), &[], |row| visit(Self::read(row)?).map(Continue))
    }

    pub(super) fn save(&self, sql: &Connection) -> Result<(), Error> {
        let Self { session, log, start, number, options, owner, charge, .. } = *self;
        let Size { messages, bytes } = self.until.unwrap_or_default();
        sql.execute(
            "INSERT OR REPLACE INTO cursor VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            values![session, log, start, number, messages, bytes, options.0, owner, charge],
        )
    }

    pub(super) fn delete(&self, sql: &Connection) -> Result<(), Error> {
        let delete = "DELETE FROM cursor WHERE session = ? AND log = ? AND start = ?";
        sql.execute(delete, values![self.session, self.log, self.start])
    }
}

/// The first `number` from `from` and below `end` at which closed cursors stand, and the last entry
/// that any of those covers.
pub(super) fn next_closed(
    sql: &Connection,
    log: LogId,
    from: u64,
    end: u64,
) -> Result<Option<[u64; 2]>, Error> {
    let select = "SELECT number, until FROM cursor INDEXED BY cursor_closed \
                  WHERE log = ? AND until > 0 AND number >= ? AND number < ? \
                  ORDER BY number, until DESC LIMIT 1";
    sql.integers(select, values![log, from, end])
}
