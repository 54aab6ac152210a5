//! The table `connection_will`: the wills of the connections that are open, or were at a crash.
//!
//! A will is found by its shard's id for it, or by its *name*: the key of its client's session. A
//! client that was assigned its id comes back without one, so its will has the name of a client
//! without an id. If the will is delayed, the session matters more, and the name has the id.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_database::footprint;
use bulkhead_ipc::{Shared, join};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Publisher, WillId};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_sqlite::{Connection, Error, values};
use zerocopy::{FromBytes, IntoBytes};

use crate::store::columns::Owner;
use crate::store::owners::Owned;
use crate::store::reply::Failure;
use crate::store::transaction::{MINIMUM_DISK_SHARE, Transaction};
use crate::store::{owners, shares};

/// A row is padded with its topic's length and this, for the rows that its publication adds.
const ROOM_BYTES: usize = 64;
/// The most that an ordinary device's will takes.
const SMALL_FOOTPRINT: u64 = 2048;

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

    fn footprint(&self) -> u64 {
        footprint::message(self.bytes() as u64) + 2 * footprint::ROW
    }

    fn owner(&self) -> Owner {
        Owner(self.publisher.owner.map_or(0, |owner| owner.get()))
    }

    /// The name of its identity's clients without an id: the kind of login, a length, the identity.
    fn identity(&self) -> &[u8] {
        &self.name[..2 + usize::from(self.name[1])]
    }
}

/// An identity's only will, if it is small, is charged to nobody and may use half of the reserve. So
/// an ordinary device needs no row in `owner`, and gets in when its share or the store is full.
pub fn insert(
    txn: &mut Transaction,
    id: WillId,
    will: &ConnectionWill,
    share_percent: u8,
) -> Result<(), Failure> {
    // A shard repeats its request to a store that has restarted.
    if find(txn.sql(), will.holder, id)?.is_some() {
        return Ok(());
    }
    let (owner, bytes, pool) = (will.owner(), will.footprint(), txn.disk_pool());
    let is_charged =
        bytes > SMALL_FOOTPRINT || find_of_identity(txn.sql(), will.identity())?.is_some();
    let is_admitted = shares::has_ample_room(txn, owner, share_percent, bytes) || {
        let held = shares::Held::find(txn, owner)?;
        let (part, allowance) = (held.retained(), held.retained_allowance(pool, share_percent));
        // Nothing refuses its retained message later, so this is what ends a series of them.
        let may_retain = !will.message().retain || part < allowance + MINIMUM_DISK_SHARE;
        part + bytes <= allowance
            || (!is_charged && may_retain && pool.admits_reserved(bytes + pool.capacity / 32))
    };
    if !is_admitted {
        return Err(Failure::Full);
    } else if is_charged {
        txn.begin_adding(will.bytes(), 2)?;
        owners::add(txn.sql(), owner, Owned { retained: 0, bytes })?;
    } else {
        txn.begin_adding_reserved(will.bytes(), 2)?;
    }
    txn.counters.take(bytes);
    Ok(txn.sql().execute(
        "INSERT INTO connection_will VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, zeroblob(?))",
        values![
            will.holder,
            id.0,
            &will.name[..],
            &will.assigned_id[..],
            will.delay_s,
            is_charged,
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
    let select = "SELECT holder, delay_s, name, assigned_id, address, origin, author, message, \
                  is_charged FROM connection_will WHERE id = ?";
    let found = txn.sql().first(select, values![id], |row| {
        let [holder, delay_s] = row.integers();
        Message::parse(row.bytes(7)?).ok_or(Error::Corrupt)?;
        let will = ConnectionWill {
            holder,
            delay_s: delay_s as u32,
            name: row.bytes(2)?.into(),
            assigned_id: row.bytes(3)?.into(),
            address: Endpoint::read_from_bytes(row.bytes(4)?).map_err(|_| Error::Corrupt)?,
            origin: row.bytes(5)?.into(),
            publisher: Publisher::read_from_bytes(row.bytes(6)?).map_err(|_| Error::Corrupt)?,
            message: join(&[row.bytes(7)?], txn.heap()).map_err(|_| Error::NoMemory)?,
        };
        Ok((will, row.integer(8) != 0))
    })?;
    let (will, is_charged) = found.ok_or(Error::Corrupt)?;
    txn.counters.free(will.footprint());
    if is_charged {
        owners::remove(txn.sql(), will.owner(), Owned { retained: 0, bytes: will.footprint() })?;
    }
    // Its pages are zeroed, which counts towards the size of the transaction.
    txn.reserve_zeroing(will.bytes());
    txn.sql().execute("DELETE FROM connection_will WHERE id = ?", values![id])?;
    Ok(will)
}
