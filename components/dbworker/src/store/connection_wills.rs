//! The table `connection_will`: the wills of the connections that are open, or were at a crash.
//!
//! A will is found by its shard's id for it, or by its *name*: the key of its client's session. A
//! client that was assigned its id comes back without one, so its will has the name of a client
//! without an id. If the will is delayed, the session matters more, and the name has the id.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_ipc::{Shared, join};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Publisher, WillId};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_sqlite::{Connection, Error, values};
use zerocopy::{FromBytes, IntoBytes};

use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

/// A row is padded with its topic's length and this, for the rows that its publication adds.
const ROOM_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct WillRow(u64);

pub struct ConnectionWill {
    /// The column of the shard's `Holder`.
    pub holder: u64,
    pub name: Vec<u8>,
    /// What the key has beyond the name.
    pub assigned_id: Vec<u8>,
    pub delay_s: u32,
    pub address: Endpoint,
    /// See `wills::origin`.
    pub origin: Vec<u8>,
    pub publisher: Publisher,
    /// A [`Message`], whose expiry interval has yet to begin.
    pub message: Shared,
}

impl ConnectionWill {
    pub fn key(&self) -> Vec<u8> {
        [&self.name[..], &self.assigned_id].concat()
    }

    pub fn message(&self) -> Message<'_> {
        Message::parse(&self.message).expect("it was checked when it came or was read")
    }

    fn room_bytes(&self) -> usize {
        self.message().topic.len() + ROOM_BYTES
    }

    /// On the disk, where an index has the name too.
    fn bytes(&self) -> usize {
        let names = 2 * self.name.len() + self.assigned_id.len();
        names + self.origin.len() + self.message.len() + self.room_bytes()
    }
}

pub fn insert(txn: &mut Transaction, id: WillId, will: &ConnectionWill) -> Result<(), Failure> {
    // A shard repeats its request to a store that has restarted.
    if find(txn.sql(), will.holder, id)?.is_some() {
        return Ok(());
    }
    txn.begin_adding(will.bytes(), 2)?;
    Ok(txn.sql().execute(
        "INSERT INTO connection_will VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, zeroblob(?))",
        values![
            will.holder,
            id.0,
            &will.name[..],
            &will.assigned_id[..],
            will.delay_s,
            will.address.as_bytes(),
            &will.origin[..],
            will.publisher.as_bytes(),
            &will.message[..],
            will.room_bytes() as u64,
        ],
    )?)
}

pub fn find(sql: &Connection, holder: u64, id: WillId) -> Result<Option<WillRow>, Error> {
    let select = "SELECT id FROM connection_will WHERE holder = ? AND connection = ?";
    sql.first(select, values![holder, id.0], |row| Ok(WillRow(row.integer(0))))
}

/// One whose holder is in that range.
pub fn find_held_by(sql: &Connection, holders: &Range<u64>) -> Result<Option<WillRow>, Error> {
    let select = "SELECT id FROM connection_will WHERE holder >= ? AND holder < ? \
                  ORDER BY holder, connection LIMIT 1";
    sql.first(select, values![holders.start, holders.end], |row| Ok(WillRow(row.integer(0))))
}

/// One with that name, whose holder is in that range.
pub fn find_named(
    sql: &Connection,
    name: &[u8],
    holders: &Range<u64>,
) -> Result<Option<WillRow>, Error> {
    let select = "SELECT id FROM connection_will INDEXED BY connection_will_name \
                  WHERE name = ? AND holder >= ? AND holder < ? LIMIT 1";
    sql.first(select, values![name, holders.start, holders.end], |row| Ok(WillRow(row.integer(0))))
}

/// One whose name starts with that of a client without an id, so one of that identity's.
pub fn find_of_identity(sql: &Connection, name: &[u8]) -> Result<Option<WillRow>, Error> {
    let select = "SELECT id, name FROM connection_will WHERE name >= ? ORDER BY name LIMIT 1";
    let first = sql.first(select, values![name], |row| {
        Ok(row.bytes(1)?.starts_with(name).then_some(WillRow(row.integer(0))))
    });
    Ok(first?.flatten())
}

/// Deletes a will, and gives it.
pub fn take(txn: &mut Transaction, WillRow(id): WillRow) -> Result<ConnectionWill, Failure> {
    txn.begin()?;
    let select = "SELECT holder, delay_s, name, assigned_id, address, origin, author, message \
                  FROM connection_will WHERE id = ?";
    let found = txn.sql().first(select, values![id], |row| {
        let [holder, delay_s] = row.integers();
        Message::parse(row.bytes(7)?).ok_or(Error::Corrupt)?;
        Ok(ConnectionWill {
            holder,
            delay_s: delay_s as u32,
            name: row.bytes(2)?.into(),
            assigned_id: row.bytes(3)?.into(),
            address: Endpoint::read_from_bytes(row.bytes(4)?).map_err(|_| Error::Corrupt)?,
            origin: row.bytes(5)?.into(),
            publisher: Publisher::read_from_bytes(row.bytes(6)?).map_err(|_| Error::Corrupt)?,
            message: join(&[row.bytes(7)?], txn.heap()).map_err(|_| Error::NoMemory)?,
        })
    })?;
    let will = found.ok_or(Error::Corrupt)?;
    // Its pages are zeroed, which counts towards the size of the transaction.
    txn.reserve_zeroing(will.bytes());
    txn.sql().execute("DELETE FROM connection_will WHERE id = ?", values![id])?;
    Ok(will)
}
