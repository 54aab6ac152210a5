//! The table `entry`: the messages of each log, numbered from one. Those that have expired, or that
//! no cursor covers any more, leave gaps.

use bulkhead_database::footprint;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::{Expiry, LogId, MessageId, SessionRow, Size};
use crate::store::transaction::Transaction;
use crate::store::{contributions, messages};

/// The sum of all that a log had been given at some point. So any backlog is one subtraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub size: Size,
    pub charge: u64,
}

impl Totals {
    pub(super) fn add(&mut self, posting: &Posting) {
        self.size = self.size.plus(Size::of_one(posting.bytes));
        self.charge += posting.charge();
    }

    pub(super) fn remove(&mut self, posting: &Posting) {
        self.size = self.size.minus(Size::of_one(posting.bytes));
        self.charge = self.charge.saturating_sub(posting.charge());
    }
}

/// What a log knows of a message.
#[derive(Clone, Copy, Debug)]
pub struct Posting {
    pub message: MessageId,
    pub bytes: u64,
    pub qos: u8,
    pub expiry: Expiry,
    /// The publisher's session, for No Local.
    pub author: Option<SessionRow>,
}

impl Posting {
    pub fn charge(&self) -> u64 {
        footprint::queued(self.bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LogEntry {
    pub before: Totals,
    pub posting: Posting,
    /// See [`contributions`].
    pub(super) publisher: u64,
}

impl LogEntry {
    pub fn number(&self) -> u64 {
        self.before.size.messages + 1
    }

    /// The first one beyond the number `after`, up to `through`.
    pub(super) fn next(
        sql: &Connection,
        log: LogId,
        after: u64,
        through: u64,
    ) -> Result<Option<Self>, Error> {
        if after >= through {
            return Ok(None);
        }
        let select = "SELECT number, bytes_before, charge_before, message, bytes, qos, \
                      expires_ms, author, publisher FROM entry \
                      WHERE log = ? AND number > ? AND number <= ? ORDER BY number LIMIT 1";
        let Some(row) = sql.integers(select, values![log, after, through])? else {
            return Ok(None);
        };
        let [number, bytes_before, charge, message, bytes, qos, expires_ms, author, publisher] =
            row;
        let before = Totals { size: Size { messages: number - 1, bytes: bytes_before }, charge };
        let (message, expiry) = (MessageId(message), Expiry(expires_ms));
        let author = (author != 0).then_some(SessionRow(author));
        let posting = Posting { message, bytes, qos: qos as u8, expiry, author };
        Ok(Some(Self { before, posting, publisher }))
    }

    pub(super) fn insert(&self, txn: &mut Transaction, log: LogId) -> Result<(), Error> {
        let Self { before: Totals { size, charge }, posting, publisher } = *self;
        let Posting { message, bytes, qos, expiry, .. } = posting;
        let (number, author) = (self.number(), posting.author.map_or(0, |session| session.0));
        txn.counters.take(footprint::ROW);
        txn.sql().execute(
            "INSERT INTO entry VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            values![
                log, number, size.bytes, charge, message, bytes, qos, expiry, author, publisher
            ],
        )
    }

    pub(super) fn delete(&self, txn: &mut Transaction, log: LogId) -> Result<(), Error> {
        let delete = "DELETE FROM entry WHERE log = ? AND number = ?";
        txn.sql().execute(delete, values![log, self.number()])?;
        txn.counters.free(footprint::ROW);
        contributions::remove(txn, log.0, self.publisher, self.posting.charge())?;
        messages::drop_reference(txn, self.posting.message)
    }
}

/// A log, and a number in it.
type EntryKey = (LogId, u64);

/// The entry that expires first, and its last Unix millisecond.
pub fn first_to_expire(sql: &Connection) -> Result<Option<(u64, EntryKey)>, Error> {
    let select = "SELECT expires_ms, log, number FROM entry WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1";
    Ok(sql.integers(select, &[])?.map(|[last_ms, log, number]| (last_ms, (LogId(log), number))))
}
