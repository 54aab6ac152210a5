//! The table `set_aside`: the messages that the other side of a link has refused for good.
//!
//! Such a message stays charged to its queue, and counted against its publisher. So those of a link
//! never take more than its share, and whoever keeps publishing them is refused before the others.

use bulkhead_database::footprint;
use bulkhead_ipc::admin::NumberRange;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::{Expiry, MAX_INTEGER, MessageId, Owner, SessionRow};
use crate::store::delivery::Delivery;
use crate::store::queues::link::LinkRow;
use crate::store::queues::queue::{Entry, Queue};
use crate::store::transaction::Transaction;
use crate::store::{contributions, messages};

/// One row, without its time and its reason.
pub struct SetAside {
    pub number: u64,
    message: MessageId,
    /// Of the message's topic, properties and payload.
    bytes: u64,
    qos: u8,
    /// See [`contributions`].
    publisher: u64,
    reason_bytes: u64,
}

/// Takes a message out of a link's queue, and does nothing if there is no such entry.
pub fn add(
    txn: &mut Transaction,
    queue: &mut Queue,
    link: &mut LinkRow,
    at: Position,
    reason: &str,
) -> Result<(), Error> {
    let select = "SELECT message, qos, publisher FROM queue WHERE session = ? AND position = ?";
    let found = txn.sql().integers(select, values![queue.session, at.get()])?;
    let Some([message, qos, publisher]) = found else { return Ok(()) };
    let message = MessageId(message);
    messages::add_reference(txn.sql(), message)?;
    queue.remove(txn, at)?;
    let row = SetAside {
        number: txn.counters.next_position().get(),
        message,
        bytes: messages::content_bytes(txn.sql(), message)?,
        qos: qos as u8,
        publisher,
        reason_bytes: reason.len() as u64,
    };
    contributions::add(txn, queue.session.0, row.counted(), row.charge())?;
    txn.counters.take(row.footprint());
    queue.add_charge(row.charge());
    link.set_aside += 1;
    txn.sql().execute(
        "INSERT INTO set_aside VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        values![
            queue.session,
            row.number,
            message,
            row.bytes,
            qos,
            publisher,
            txn.now_ms(),
            reason
        ],
    )
}

impl SetAside {
    pub fn first(
        sql: &Connection,
        session: SessionRow,
        range: NumberRange,
    ) -> Result<Option<Self>, Error> {
        let select = "SELECT number, message, bytes, qos, publisher, octet_length(reason) \
                      FROM set_aside WHERE session = ? AND number BETWEEN ? AND ? \
                      ORDER BY number LIMIT 1";
        let [first, last] = [range.first, range.last].map(|end| end.min(MAX_INTEGER));
        let found = sql.integers(select, values![session, first, last])?;
        Ok(found.map(|[number, message, bytes, qos, publisher, reason_bytes]| {
            let (message, qos) = (MessageId(message), qos as u8);
            Self { number, message, bytes, qos, publisher, reason_bytes }
        }))
    }

    /// Puts it at the end of the queue. An operator has asked for that, so it no longer expires.
    pub fn send_again(
        self,
        txn: &mut Transaction,
        queue: &mut Queue,
        link: &mut LinkRow,
    ) -> Result<(), Error> {
        let Self { message, bytes, qos, .. } = self;
        let (position, counted) = (txn.counters.next_position(), self.counted());
        let delivery = Delivery { qos, is_retained: false, keeps_retain: true, properties: &[] };
        messages::add_reference(txn.sql(), message)?;
        self.delete(txn, queue, link)?;
        queue
            .push(txn, Entry { position, message, bytes, expiry: Expiry::NEVER, delivery, counted })
    }

    pub fn delete(
        self,
        txn: &mut Transaction,
        queue: &mut Queue,
        link: &mut LinkRow,
    ) -> Result<(), Error> {
        queue.remove_charge(self.charge());
        link.set_aside = link.set_aside.saturating_sub(1);
        self.delete_row(txn, queue.session)
    }

    /// It leaves the session's totals alone, so it works for one that has ended.
    pub(super) fn delete_row(
        self,
        txn: &mut Transaction,
        session: SessionRow,
    ) -> Result<(), Error> {
        let delete = "DELETE FROM set_aside WHERE session = ? AND number = ?";
        txn.sql().execute(delete, values![session, self.number])?;
        txn.counters.free(self.footprint());
        contributions::remove(txn, session.0, self.publisher, self.charge())?;
        messages::drop_reference(txn, self.message)
    }

    fn counted(&self) -> Option<Owner> {
        (self.publisher != 0).then_some(Owner(self.publisher))
    }

    fn footprint(&self) -> u64 {
        footprint::ROW + self.reason_bytes
    }

    fn charge(&self) -> u64 {
        footprint::message(self.bytes) + self.footprint()
    }
}
