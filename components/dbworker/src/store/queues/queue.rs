//! One session's queue: its rows in `queue`, and its totals in its row of `session`.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use core::ops::ControlFlow::{self, Break, Continue};

use bulkhead_database::footprint;
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::{MAX_IN_FLIGHT, Position, RESERVED_PACKET_ID};
use bulkhead_sqlite::{Connection, Error, Row, values};

use crate::store::accounts::Holding;
use crate::store::columns::{self, Expiry, MessageId, Owner, SessionRow, Size};
use crate::store::delivery::Delivery;
use crate::store::transaction::Transaction;
use crate::store::{contributions, key, messages};

const PACKET_IDS: u64 = u16::MAX as u64;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub position: Position,
    pub message: MessageId,
    /// Of the message's topic, properties and payload.
    pub bytes: u64,
    pub expiry: Expiry,
    pub delivery: Delivery<'a>,
    /// The publisher that it is counted against.
    pub counted: Option<Owner>,
}

/// Whoever changes one must [`Self::save`] it.
pub struct Queue {
    pub session: SessionRow,
    pub key: Rc<[u8]>,
    pub owner: Owner,
    /// Of the listener by which its client last came, or zero.
    pub port: u16,
    // Its rows in the tables of these names.
    pub subscriptions: u64,
    pub cursors: u64,
    pub scans: u64,
    /// Of the rows that count against a role's limits.
    size: Size,
    /// Retained messages for new subscriptions lie outside those limits, as a set of them may be
    /// larger than any backlog.
    retained: u64,
    /// Of all its rows and scans, and what it has set aside. A row of schema 2 has none.
    charge: u64,
    in_flight: u64,
    /// Numbers the messages as they are first fetched. A packet id follows from that number.
    sent: u64,
    /// No entry up to this position may be dropped.
    kept_through: u64,
    /// What its owner's accounts have of [`Self::held`] and [`Self::inherited`].
    accounted: [u64; 2],
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, owner, port, subscriptions, cursors, scans, messages, bytes, retained, ",
            "charge, in_flight, sent, kept_through, key FROM session",
            $rest
        )
    };
}

impl Queue {
    pub fn load(sql: &Connection, session: SessionRow) -> Result<Self, Error> {
        sql.first(select!(" WHERE id = ?"), values![session], Self::read)?.ok_or(Error::Corrupt)
    }

    pub fn visit_from(
        sql: &Connection,
        first: SessionRow,
        mut visit: impl FnMut(Self) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let select = select!(" WHERE id >= ? ORDER BY id");
        sql.query(select, values![first], |row| visit(Self::read(row)?))
    }

    fn read(row: &Row<'_>) -> Result<Self, Error> {
        let [id, owner, port, subscriptions, cursors, scans, totals @ ..] = row.integers::<13>();
        let [messages, bytes, retained, charge, in_flight, sent, kept_through] = totals;
        let key = row.bytes(13)?;
        let mut queue = Self {
            session: SessionRow(id),
            key: key.into(),
            owner: if owner == 0 { key::owner(key) } else { Owner(owner) },
            port: port as u16,
            subscriptions,
            cursors,
            scans,
            size: Size { messages, bytes },
            retained,
            charge,
            in_flight,
            sent,
            kept_through,
            accounted: [0; 2],
        };
        queue.accounted = [queue.held(), queue.inherited()];
        Ok(queue)
    }

    /// Writes the totals, and charges the owner for the difference.
    pub fn save(self, txn: &mut Transaction) -> Result<(), Error> {
        let [held, inherited] = self.accounted.map(Holding::on_disk);
        txn.accounts.replace(self.owner, held, Holding::on_disk(self.held()));
        txn.inherited.replace(self.owner, inherited, Holding::on_disk(self.inherited()));
        txn.queue_sizes.replace(self.owner, held.disk - inherited.disk, self.charge);
        let Self { subscriptions, cursors, scans, size, retained, charge, in_flight, .. } = self;
        txn.sql().execute(
            "UPDATE session SET subscriptions = ?, cursors = ?, scans = ?, messages = ?, \
             bytes = ?, retained = ?, charge = ?, in_flight = ?, sent = ?, kept_through = ? \
             WHERE id = ?",
            values![
                subscriptions,
                cursors,
                scans,
                size.messages,
                size.bytes,
                retained,
                charge,
                in_flight,
                self.sent,
                self.kept_through,
                self.session
            ],
        )
    }

    /// Charges its owner for all of it, as it was loaded.
    pub fn charge_owner(&self, txn: &mut Transaction) {
        txn.accounts.charge(self.owner, Holding::on_disk(self.held()));
        txn.inherited.charge(self.owner, Holding::on_disk(self.inherited()));
        txn.queue_sizes.replace(self.owner, 0, self.charge);
    }

    pub fn refund_owner(&self, txn: &mut Transaction) {
        txn.accounts.refund(self.owner, Holding::on_disk(self.held()));
        txn.inherited.refund(self.owner, Holding::on_disk(self.inherited()));
        txn.queue_sizes.replace(self.owner, self.charge, 0);
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn retained(&self) -> u64 {
        self.retained
    }

    pub fn has_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    /// What its owner is charged for it. Rows of schema 2 count by an estimate.
    pub fn held(&self) -> u64 {
        self.charge.max(self.size.bytes + (self.size.messages + self.retained) * footprint::ROW)
    }

    /// The part of [`Self::held`] that rows of schema 2 make up.
    pub fn inherited(&self) -> u64 {
        self.held() - self.charge
    }

    /// One of its rows or scans has changed its footprint.
    pub(super) fn recharge(&mut self, txn: &mut Transaction, old: u64, new: u64) {
        self.charge = (self.charge + new).saturating_sub(old);
        txn.counters.take(new);
        txn.counters.free(old);
    }

    pub(super) fn remove_scan(&mut self, charge: u64) {
        self.scans = self.scans.saturating_sub(1);
        self.charge = self.charge.saturating_sub(charge);
    }

    /// For a message that is set aside.
    pub(super) fn add_charge(&mut self, charge: u64) {
        self.charge += charge;
    }

    pub(super) fn remove_charge(&mut self, charge: u64) {
        self.charge = self.charge.saturating_sub(charge);
    }

    /// It does not look at the limits. The caller counts the reference to the message.
    pub fn push(&mut self, txn: &mut Transaction, entry: Entry<'_>) -> Result<(), Error> {
        self.insert(txn, entry, 0)
    }

    /// Messages in flight must be the first of their queue.
    pub fn may_push_in_flight(&self) -> bool {
        self.in_flight == self.size.messages + self.retained && self.may_send_more()
    }

    /// Like [`Self::push`], for a message that another broker has sent with that packet id.
    pub fn push_in_flight(
        &mut self,
        txn: &mut Transaction,
        entry: Entry<'_>,
        id: PacketId,
    ) -> Result<(), Error> {
        let next = packet_id(self.sent + 1).get();
        self.sent += 1 + (u64::from(id.get()) + PACKET_IDS - u64::from(next)) % PACKET_IDS;
        self.in_flight += 1;
        self.insert(txn, Entry { expiry: Expiry::NEVER, ..entry }, self.sent)
    }

    /// Like [`Self::push`], for a message that goes out at once. `sent` is from [`Self::next_sent`].
    pub(super) fn insert(
        &mut self,
        txn: &mut Transaction,
        entry: Entry<'_>,
        sent: u64,
    ) -> Result<(), Error> {
        let Entry { position, message, expiry, delivery, counted, .. } = entry;
        let Delivery { qos, is_retained, keeps_retain, properties } = delivery;
        let identifiers = footprint::identifiers(properties.len() as u64);
        let charge = footprint::queued(entry.bytes) + identifiers;
        let publisher = contributions::add(txn, self.session.0, counted, charge)?;
        let bytes = if is_retained { 0 } else { entry.bytes };
        self.retained += u64::from(is_retained);
        self.size = self.size.plus(Size { messages: (!is_retained).into(), bytes });
        self.charge += charge;
        txn.counters.queued_messages += 1;
        txn.counters.take(footprint::ROW + identifiers);
        let nonce = if key::is_export(&self.key) { txn.nonce } else { 0 };
        txn.sql().execute(
            "INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?)",
            values![
                self.session,
                position.get(),
                message,
                bytes,
                qos,
                is_retained,
                sent,
                keeps_retain,
                expiry,
                properties,
                charge,
                publisher,
                nonce
            ],
        )
    }

    /// Puts a row in flight, and so it no longer expires. The session's logs may have added to its
    /// identifiers, which were `identifier_bytes` long.
    pub(super) fn mark_sent(
        &mut self,
        txn: &mut Transaction,
        (at, identifier_bytes): (Position, usize),
        Delivery { qos, keeps_retain, properties, .. }: Delivery<'_>,
        sent: u64,
    ) -> Result<(), Error> {
        let [old, new] =
            [identifier_bytes, properties.len()].map(|bytes| footprint::identifiers(bytes as u64));
        self.recharge(txn, old, new);
        txn.sql().execute(
            "UPDATE queue SET sent = ?, expires_ms = 0, qos = ?, keeps_retain = ?, properties = ?, \
             charge = charge + ? - ? WHERE session = ? AND position = ?",
            values![sent, qos, keeps_retain, properties, new, old, self.session, at.get()],
        )
    }

    /// Does nothing if there is no such entry.
    pub(super) fn remove(&mut self, txn: &mut Transaction, at: Position) -> Result<(), Error> {
        let Some(row) = delete_row(txn, self.session, at)? else { return Ok(()) };
        self.retained = self.retained.saturating_sub(row.is_retained.into());
        self.size = self.size.minus(Size { messages: (!row.is_retained).into(), bytes: row.bytes });
        self.charge = self.charge.saturating_sub(row.charge);
        self.in_flight = self.in_flight.saturating_sub(row.is_sent.into());
        Ok(())
    }

    /// Removes all rows up to a position, which have that size and charge together. None is in flight,
    /// retained or has identifiers. The caller sees to their messages and their contributions.
    pub(super) fn remove_plain(
        &mut self,
        txn: &mut Transaction,
        through: u64,
        size: Size,
        charge: u64,
    ) -> Result<(), Error> {
        self.size = self.size.minus(size);
        self.remove_charge(charge);
        txn.counters.queued_messages = txn.counters.queued_messages.saturating_sub(size.messages);
        txn.counters.free(size.messages * footprint::ROW);
        let delete = "DELETE FROM queue WHERE session = ? AND position <= ?";
        txn.sql().execute(delete, values![self.session, through])
    }

    /// Says whether one could go. One in flight stays, because the client may hold its packet id.
    pub(super) fn drop_oldest(
        &mut self,
        txn: &mut Transaction,
        arriving: Position,
    ) -> Result<bool, Error> {
        let select = "SELECT position FROM queue WHERE session = ? AND position > ? \
                      AND position < ? AND sent = 0 AND NOT is_retained ORDER BY position LIMIT 1";
        let range = values![self.session, self.kept_through, arriving.get()];
        let Some([oldest]) = txn.sql().integers(select, range)? else {
            self.kept_through = arriving.get() - 1;
            return Ok(false);
        };
        self.kept_through = oldest;
        txn.counters.dropped_oldest += 1;
        self.remove(txn, columns::position(oldest)?)?;
        Ok(true)
    }

    /// A group's messages get their packet ids from its members' shards, so it has no such limit.
    pub(super) fn may_send_more(&self) -> bool {
        self.in_flight < MAX_IN_FLIGHT as u64 || key::is_group(&self.key)
    }

    /// Puts another message in flight, and gives its number.
    pub(super) fn next_sent(&mut self, ids_in_use: &BTreeSet<PacketId>) -> u64 {
        self.sent += 1;
        let is_reserved = |id: PacketId| id.get() == RESERVED_PACKET_ID && key::is_link(&self.key);
        while ids_in_use.contains(&packet_id(self.sent)) || is_reserved(packet_id(self.sent)) {
            self.sent += 1;
        }
        self.in_flight += 1;
        self.sent
    }

    /// Those that the next `count` could meet. Ids go round, so that takes a client that has left a
    /// message unacknowledged for a whole round. Messages in flight are the first of their queue,
    /// and those that scans have found.
    pub(super) fn ids_in_use(
        &self,
        sql: &Connection,
        count: usize,
    ) -> Result<BTreeSet<PacketId>, Error> {
        let mut ids = BTreeSet::new();
        let usable_ids = PACKET_IDS - u64::from(key::is_link(&self.key));
        let is_recent = |sent: u64| sent + usable_ids > self.sent + (count + 1) as u64;
        if self.in_flight == 0 || is_recent(1) || key::is_group(&self.key) {
            return Ok(ids);
        }
        let select = "SELECT sent FROM queue WHERE session = ? AND position >= ? ORDER BY position";
        let starts = &[0, Position::FIRST_RETAINED.get()][..if self.retained > 0 { 2 } else { 1 }];
        let mut has_old = false;
        for &start in starts {
            let first = sql.integers(select, values![self.session, start])?;
            has_old |= first.is_some_and(|[sent]| sent != 0 && !is_recent(sent));
        }
        for &start in starts.iter().filter(|_| has_old) {
            sql.query(select, values![self.session, start], |row| {
                let sent = row.integer(0);
                if sent == 0 || ids.len() >= MAX_IN_FLIGHT {
                    return Ok::<_, Error>(Break(()));
                }
                ids.insert(packet_id(sent));
                Ok(Continue(()))
            })?;
        }
        Ok(ids)
    }
}

/// Of a session's message with that number, which counts from one.
pub(super) fn packet_id(sent: u64) -> PacketId {
    PacketId::MIN.saturating_add(((sent - 1) % PACKET_IDS) as u16)
}

pub(super) struct DeletedRow {
    bytes: u64,
    charge: u64,
    is_retained: bool,
    is_sent: bool,
}

/// It leaves the session's totals alone, so it works for one that has ended.
pub(super) fn delete_row(
    txn: &mut Transaction,
    session: SessionRow,
    at: Position,
) -> Result<Option<DeletedRow>, Error> {
    let select = "SELECT message, bytes, is_retained, sent, charge, publisher, \
                  length(properties) FROM queue WHERE session = ? AND position = ?";
    let found = txn.sql().integers(select, values![session, at.get()])?;
    let Some([message, bytes, is_retained, sent, charge, publisher, identifier_bytes]) = found
    else {
        return Ok(None);
    };
    let delete = "DELETE FROM queue WHERE session = ? AND position = ?";
    txn.sql().execute(delete, values![session, at.get()])?;
    txn.counters.queued_messages = txn.counters.queued_messages.saturating_sub(1);
    // The migration has not counted the identifiers of a row of schema 2, which has no charge.
    let identifiers = if charge > 0 { footprint::identifiers(identifier_bytes) } else { 0 };
    txn.counters.free(footprint::ROW + identifiers);
    contributions::remove(txn, session.0, publisher, charge)?;
    messages::drop_reference(txn, MessageId(message))?;
    Ok(Some(DeletedRow { bytes, charge, is_retained: is_retained != 0, is_sent: sent != 0 }))
}
