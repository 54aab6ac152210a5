//! The table `link`: what the queue of a bridge or an export has beyond that of a client.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::ControlFlow::Continue;

use bulkhead_ipc::Shared;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Connection, Error, Row, values};

use crate::store::columns::SessionRow;

/// Whoever changes one must [`Self::save`] it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkRow {
    pub session: SessionRow,
    /// The settings no longer have the link.
    pub is_removed: bool,
    /// Of the last batch that an export has begun to send.
    pub batch_end: Option<Position>,
    /// Its rows in the table of this name.
    pub set_aside: u64,
}

impl LinkRow {
    pub fn new(session: SessionRow) -> Self {
        Self { session, is_removed: false, batch_end: None, set_aside: 0 }
    }

    fn read(row: &Row<'_>) -> Self {
        let [session, is_removed, batch_end, set_aside] = row.integers();
        let (session, batch_end) = (SessionRow(session), Position::new(batch_end));
        Self { session, is_removed: is_removed != 0, batch_end, set_aside }
    }

    pub fn find(sql: &Connection, session: SessionRow) -> Result<Option<Self>, Error> {
        let select = "SELECT session, is_removed, batch_end, set_aside FROM link WHERE session = ?";
        sql.first(select, values![session], |row| Ok(Self::read(row)))
    }

    pub fn all(sql: &Connection) -> Result<Vec<Self>, Error> {
        let (select, mut all) =
            ("SELECT session, is_removed, batch_end, set_aside FROM link", Vec::new());
        sql.query(select, &[], |row| {
            all.push(Self::read(row));
            Ok::<_, Error>(Continue(()))
        })?;
        Ok(all)
    }

    pub fn save(self, sql: &Connection) -> Result<(), Error> {
        let batch_end = self.batch_end.map_or(0, Position::get);
        sql.execute(
            "INSERT INTO link VALUES (?1, ?2, ?3, ?4, x'') \
             ON CONFLICT DO UPDATE SET is_removed = ?2, batch_end = ?3, set_aside = ?4",
            values![self.session, self.is_removed, batch_end, self.set_aside],
        )
    }

    /// What a bridge has had kept of its peer's session.
    pub fn state(self, sql: &Connection) -> Result<Shared, Error> {
        let select = "SELECT state FROM link WHERE session = ?";
        let found = sql.first(select, values![self.session], |row| Ok(row.bytes(0)?.to_vec()))?;
        found.map(Rc::new).ok_or(Error::Corrupt)
    }

    pub fn set_state(self, sql: &Connection, state: &[u8]) -> Result<(), Error> {
        sql.execute("UPDATE link SET state = ? WHERE session = ?", values![state, self.session])
    }

    pub fn delete(sql: &Connection, session: SessionRow) -> Result<(), Error> {
        sql.execute("DELETE FROM link WHERE session = ?", values![session])
    }
}
