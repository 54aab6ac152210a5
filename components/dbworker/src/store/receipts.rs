//! The table `receipt`: the packet ids of the QoS 2 messages that a session has published and not
//! released, each with the record that brought it.

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::RecordId;
use bulkhead_sqlite::{Connection, Error, values};
use zerocopy::{FromBytes, IntoBytes};

use crate::store::columns::SessionRow;
use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

pub fn find(
    sql: &Connection,
    session: SessionRow,
    id: PacketId,
) -> Result<Option<RecordId>, Error> {
    let select = "SELECT record FROM receipt WHERE session = ? AND packet_id = ?";
    sql.first(select, values![session, id.get()], |row| {
        RecordId::read_from_bytes(row.bytes(0)?).map_err(|_| Error::Corrupt)
    })
}

pub fn insert(
    sql: &Connection,
    session: SessionRow,
    id: PacketId,
    record: RecordId,
) -> Result<(), Error> {
    let insert = "INSERT INTO receipt VALUES (?, ?, ?)";
    sql.execute(insert, values![session, id.get(), record.as_bytes()])
}

/// Says whether there was one.
pub fn release(txn: &mut Transaction, session: SessionRow, id: PacketId) -> Result<bool, Failure> {
    if find(txn.sql(), session, id)?.is_none() {
        return Ok(false);
    }
    txn.begin()?;
    let delete = "DELETE FROM receipt WHERE session = ? AND packet_id = ?";
    txn.sql().execute(delete, values![session, id.get()])?;
    Ok(true)
}

pub fn has_any(sql: &Connection, session: SessionRow) -> Result<bool, Error> {
    let select = "SELECT packet_id FROM receipt WHERE session = ? LIMIT 1";
    Ok(sql.integers::<1>(select, values![session])?.is_some())
}

/// Gives their number.
pub fn release_all(sql: &Connection, session: SessionRow) -> Result<u64, Error> {
    let count = sql.integers("SELECT count(*) FROM receipt WHERE session = ?", values![session])?;
    sql.execute("DELETE FROM receipt WHERE session = ?", values![session])?;
    Ok(count.map_or(0, |[count]| count))
}

/// Deletes one receipt of a session that has ended, and says whether there was one.
pub fn collect_one(sql: &Connection, session: SessionRow) -> Result<bool, Error> {
    let select = "SELECT packet_id FROM receipt WHERE session = ? LIMIT 1";
    let Some([id]) = sql.integers(select, values![session])? else { return Ok(false) };
    sql.execute("DELETE FROM receipt WHERE session = ? AND packet_id = ?", values![session, id])?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn a_receipt_names_its_record_until_its_own_session_releases_it() {
        let mut txn = testing::transaction();
        let (session, id) = (SessionRow(1), PacketId::MIN);
        let record = RecordId { incarnation: 7, request: 8 };
        insert(txn.sql(), session, id, record).unwrap();
        assert_eq!(release(&mut txn, SessionRow(2), id), Ok(false));
        assert_eq!(find(txn.sql(), session, id), Ok(Some(record)));
        assert_eq!(release(&mut txn, session, id), Ok(true));
        assert_eq!(find(txn.sql(), session, id), Ok(None));
    }
}
