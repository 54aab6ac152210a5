//! The messages that the other side of a link refuses for good: how they are set aside, and what an
//! operator does with them.

use bulkhead_ipc::admin::NumberRange;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::Error;

use crate::store::columns::SessionRow;
use crate::store::queues::set_aside::{self, SetAside};
use crate::store::queues::{self, LinkRow, Queue};
use crate::store::reply::Failure;
use crate::store::sessions::Sessions;
use crate::store::space::DiskRoom;
use crate::store::transaction::{Budget, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    SendAgain,
    Delete,
}

/// It needs no room, so that the rest of a full queue can still leave. Only the reason does.
pub fn set_aside(
    txn: &mut Transaction,
    sessions: &Sessions,
    (mut queue, mut link): (Queue, LinkRow),
    at: Position,
    reason: &str,
) -> Result<(), Failure> {
    txn.begin()?;
    let allowance = queues::allowance(txn, &queue, &sessions.policy(&queue), queue.held())?;
    let has_room =
        txn.room.disk == DiskRoom::Enough && queue.held() + reason.len() as u64 <= allowance;
    set_aside::add(txn, &mut queue, &mut link, at, if has_room { reason } else { "" })?;
    link.save(txn.sql())?;
    Ok(queue.save(txn)?)
}

/// Does one step, and gives the number of messages that it has dealt with.
pub fn decide(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    session: SessionRow,
    range: NumberRange,
    decision: Decision,
) -> Result<u32, Failure> {
    if SetAside::first(txn.sql(), session, range)?.is_none() || !sessions.contains(session) {
        return Ok(0);
    }
    let mut link = LinkRow::find(txn.sql(), session)?.ok_or(Error::Corrupt)?;
    let (mut queue, mut budget) = (Queue::load(txn.sql(), session)?, Budget::new(txn));
    txn.begin()?;
    while !budget.is_spent(txn)
        && let Some(row) = SetAside::first(txn.sql(), session, range)?
    {
        budget.spend(1);
        match decision {
            Decision::SendAgain => row.send_again(txn, &mut queue, &mut link)?,
            Decision::Delete => row.delete(txn, &mut queue, &mut link)?,
        }
    }
    // A shard fetches only when it has routed a message, or opened the session.
    if decision == Decision::SendAgain && SetAside::first(txn.sql(), session, range)?.is_none() {
        sessions.evict(txn, &queue)?;
    }
    link.save(txn.sql())?;
    queue.save(txn)?;
    Ok(budget.rows())
}
