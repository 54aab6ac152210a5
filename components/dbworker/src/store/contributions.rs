//! The table `contribution`: how much each publisher has put into a queue that is filling up.
//!
//! A queue is named by the id of its session or its log. Each row that is counted here names its
//! publisher, and all others have zero in that column.

use bulkhead_database::footprint;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::Owner;
use crate::store::transaction::Transaction;

pub fn bytes_of(sql: &Connection, queue: u64, publisher: Owner) -> Result<u64, Error> {
    let select = "SELECT bytes FROM contribution WHERE queue = ? AND publisher = ?";
    Ok(sql.integers(select, values![queue, publisher])?.map_or(0, |[bytes]| bytes))
}

/// Gives the value for the row's column `publisher`.
pub fn add(
    txn: &mut Transaction,
    queue: u64,
    publisher: Option<Owner>,
    bytes: u64,
) -> Result<u64, Error> {
    let Some(publisher) = publisher else { return Ok(0) };
    let upsert = "INSERT INTO contribution VALUES (?1, ?2, ?3) \
                  ON CONFLICT DO UPDATE SET bytes = bytes + ?3";
    txn.sql().execute(upsert, values![queue, publisher, bytes])?;
    txn.counters.take(footprint::CONTRIBUTION);
    Ok(publisher.0)
}

/// `publisher` is the value that [`add`] gave.
pub fn remove(txn: &mut Transaction, queue: u64, publisher: u64, bytes: u64) -> Result<(), Error> {
    remove_rows(txn, queue, publisher, 1, bytes)
}

/// Like [`remove`], for several rows that have so many bytes together.
pub fn remove_rows(
    txn: &mut Transaction,
    queue: u64,
    publisher: u64,
    rows: u64,
    bytes: u64,
) -> Result<(), Error> {
    if publisher == 0 {
        return Ok(());
    }
    txn.counters.free(rows * footprint::CONTRIBUTION);
    match bytes_of(txn.sql(), queue, Owner(publisher))?.saturating_sub(bytes) {
        0 => {
            let delete = "DELETE FROM contribution WHERE queue = ? AND publisher = ?";
            txn.sql().execute(delete, values![queue, publisher])
        }
        left => {
            let update = "UPDATE contribution SET bytes = ? WHERE queue = ? AND publisher = ?";
            txn.sql().execute(update, values![left, queue, publisher])
        }
    }
}
