//! An export's queue: what the export is shown of it, and the changes that it asks for.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::Error;

use crate::store::columns::{Owner, SessionRow};
use crate::store::links::refused;
use crate::store::queues::export::{self, Shown};
use crate::store::queues::{LinkRow, Queue};
use crate::store::reply::Failure;
use crate::store::sessions::Sessions;
use crate::store::transaction::Transaction;
use crate::store::{key, messages};

/// Each is as the request with its name. A repeat has no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExportChange {
    Taken { through: Position },
    SetAside { position: Position, reason: String },
    EndBatch { through: Position },
}

/// Does one step, and gives the rows that it has dealt with and whether it was the last.
pub fn change(
    txn: &mut Transaction,
    sessions: &Sessions,
    key: &[u8],
    change: &ExportChange,
) -> Result<(u32, bool), Failure> {
    // An operator may have deleted the queue.
    let Some(session) = sessions.find(txn.sql(), key)? else { return Ok((0, true)) };
    let Some(link) = LinkRow::find(txn.sql(), session)? else { return Ok((0, true)) };
    let mut queue = Queue::load(txn.sql(), session)?;
    let has_any_through = |txn: &Transaction, through| {
        export::next_position(txn.sql(), session, None).map(|it| it.is_some_and(|at| at <= through))
    };
    match *change {
        ExportChange::Taken { through } if !has_any_through(txn, through)? => Ok((0, true)),
        ExportChange::Taken { through } => {
            txn.begin()?;
            let rows = export::remove_through(txn, &mut queue, through)?;
            queue.save(txn)?;
            Ok((rows, !has_any_through(txn, through)?))
        }
        ExportChange::SetAside { position, ref reason } => {
            refused::set_aside(txn, sessions, (queue, link), position, reason).map(|()| (1, true))
        }
        ExportChange::EndBatch { through } if link.batch_end == Some(through) => Ok((0, true)),
        ExportChange::EndBatch { through } => {
            txn.begin()?;
            LinkRow { batch_end: Some(through), ..link }.save(txn.sql())?;
            Ok((1, true))
        }
    }
}

/// Reads one export's queue, between transactions.
pub struct ExportQueue<'a> {
    txn: &'a Transaction,
    /// That of no session while the queue has yet to be made, which is as good as an empty one.
    session: SessionRow,
    owner: Owner,
}

impl<'a> ExportQueue<'a> {
    pub fn new(txn: &'a Transaction, sessions: &Sessions, key: &[u8]) -> Result<Self, Error> {
        assert!(!txn.has_begun(), "an export is shown only what is committed");
        let session = sessions.find(txn.sql(), key)?.unwrap_or(SessionRow(0));
        Ok(Self { txn, session, owner: key::owner(key) })
    }

    /// Visits the entries beyond `after`, in order. One that has expired comes without its message.
    pub fn visit(
        &self,
        after: Option<Position>,
        visit: impl FnMut(Position, Option<Shown<'_>>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        export::visit(self.txn, (self.session, self.owner), after, visit)
    }

    pub fn next_position(&self, after: Option<Position>) -> Result<Option<Position>, Error> {
        export::next_position(self.txn.sql(), self.session, after)
    }

    /// A part of a message's encoding, unless the message has expired or is gone.
    pub fn read(
        &self,
        at: Position,
        offset: usize,
        bytes: usize,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Some(message) = export::find(self.txn, self.session, at)? else { return Ok(None) };
        Ok(Some(messages::read_part(self.txn.sql(), message, offset, bytes)?.0))
    }

    /// Of the last batch that was begun, while any of that is still queued.
    pub fn batch_end(&self) -> Result<Option<Position>, Error> {
        let end = LinkRow::find(self.txn.sql(), self.session)?.and_then(|link| link.batch_end);
        let head = self.next_position(None)?;
        Ok(end.filter(|&end| head.is_some_and(|head| head <= end)))
    }
}
