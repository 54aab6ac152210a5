//! What a session is charged for its row and its receipts, and how the index and the accounts are
//! made from the tables at a start.

use core::ops::ControlFlow::Continue;

use bulkhead_database::footprint;
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::RecordId;
use bulkhead_sqlite::Error;

use crate::store::accounts::{Accounts, Holding};
use crate::store::columns::SessionRow;
use crate::store::logs::Logs;
use crate::store::queues::Queue;
use crate::store::reply::Failure;
use crate::store::sessions::index::Index;
use crate::store::sessions::subscriptions::{self, Subscriptions};
use crate::store::transaction::Transaction;
use crate::store::{memory, receipts, shares};

const RECEIPT: Holding = Holding { disk: footprint::ROW, heap: 0 };

/// Of a session without subscriptions. Its row may have a place in two indexes.
pub fn cost(key: &[u8]) -> Holding {
    Holding {
        disk: footprint::message(key.len() as u64) + footprint::ROW,
        heap: Index::SESSION_BYTES,
    }
}

pub fn load(txn: &mut Transaction, hash_key: &[u8; 16]) -> Result<(Index, Logs), Error> {
    let (mut index, heap) =
        (Index::new(hash_key).map_err(|_| Error::NoMemory)?, txn.heap().clone());
    let mut inherited = Accounts::default();
    let (sql, counters, accounts, queue_sizes) = txn.sql_and_totals();
    Queue::visit_from(sql, SessionRow(0), |queue| {
        let slot =
            index.restore(queue.session, &queue.key, queue.owner).map_err(|_| Error::NoMemory)?;
        index.restore_holding(slot, cost(&queue.key));
        counters.session_bytes += cost(&queue.key).disk;
        accounts.restore(queue.owner, cost(&queue.key).plus(Holding::on_disk(queue.held())));
        inherited.restore(queue.owner, Holding::on_disk(queue.inherited()));
        queue_sizes.restore(queue.owner, queue.held() - queue.inherited());
        if memory::has_room_to_load_index(&heap) { Ok(Continue(())) } else { Err(Error::NoMemory) }
    })?;
    sql.query("SELECT session FROM abandoned", &[], |row| {
        index.restore_ended(SessionRow(row.integer(0))).map(Continue).map_err(|_| Error::NoMemory)
    })?;
    sql.query("SELECT session FROM receipt", &[], |row| {
        if let Some(slot) = index.slot_of(SessionRow(row.integer(0))) {
            index.restore_holding(slot, RECEIPT);
            counters.session_bytes += RECEIPT.disk;
            accounts.restore(index.owner(slot), RECEIPT);
        }
        Ok::<_, Error>(Continue(()))
    })?;
    txn.inherited = inherited;
    let logs = Logs::load(txn)?;
    subscriptions::load(txn, &mut index, &logs)?;
    txn.end_loading();
    Ok((index, logs))
}

/// The packet ids of QoS 2 that sessions hold.
pub struct Receipts<'a> {
    pub parts: Subscriptions<'a>,
}

impl Receipts<'_> {
    /// Begins the transaction, if the session has room for the receipt of a QoS 2 message.
    pub fn admit(&mut self, session: SessionRow, share_percent: u8) -> Result<(), Failure> {
        let slot = self.parts.index.slot_of(session).ok_or(Failure::Full)?;
        let (account, part) =
            ((self.parts.index.owner(slot), share_percent), self.parts.index.holding(slot).disk);
        if shares::admits(self.parts.txn, account, part, RECEIPT.disk)? {
            self.parts.txn.begin_adding(0, 1)
        } else {
            Err(Failure::Full)
        }
    }

    pub fn add(
        &mut self,
        session: SessionRow,
        id: PacketId,
        record: RecordId,
    ) -> Result<(), Error> {
        let slot = self.parts.index.slot_of(session).ok_or(Error::Corrupt)?;
        self.parts.charge(slot, RECEIPT);
        receipts::insert(self.parts.txn.sql(), session, id, record)
    }

    /// Says whether there was one.
    pub fn release(&mut self, session: SessionRow, id: PacketId) -> Result<bool, Failure> {
        let Some(slot) = self.parts.index.slot_of(session) else { return Ok(false) };
        let had_receipt = receipts::release(self.parts.txn, session, id)?;
        if had_receipt {
            self.parts.refund(slot, RECEIPT);
        }
        Ok(had_receipt)
    }

    /// The transaction has begun.
    pub fn release_all(&mut self, session: SessionRow) -> Result<(), Error> {
        let slot = self.parts.index.slot_of(session).ok_or(Error::Corrupt)?;
        let count = receipts::release_all(self.parts.txn.sql(), session)?;
        self.parts.refund(slot, Holding::on_disk(count * RECEIPT.disk));
        Ok(())
    }
}
