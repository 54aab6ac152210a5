//! The tables `queue`, `scan`, `link`, `set_aside` and `abandoned`: the messages that each session
//! has yet to acknowledge, apart from those that are still in its logs.

pub mod export;
mod fetch;
mod link;
mod merge;
mod queue;
pub mod scans;
pub mod set_aside;

use alloc::vec::Vec;
use core::ops::ControlFlow::Continue;

use bulkhead_database::footprint;
use bulkhead_ipc::admin::NumberRange;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Connection, Error, values};

pub use self::fetch::{Fetched, Identifiers, Wanted, allowance, fetch};
pub use self::link::LinkRow;
use self::merge::Merge;
use self::queue::delete_row;
pub use self::queue::{Entry, Queue};
use self::scans::Scan;
use self::set_aside::SetAside;
use crate::store::columns::{self, Expiry, MessageId, SessionRow, Size};
use crate::store::delivery::{Delivery, Subscriber};
use crate::store::logs::{Cursor, Logs};
use crate::store::messages;
use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

/// For one message. A queue that is still over its limit then goes on with the next.
const MAX_DROPS: usize = 256;

pub type EntryKey = (SessionRow, Position);

/// All that the session has queued, in its rows and its logs.
pub fn backlog(sql: &Connection, logs: &Logs, queue: &Queue) -> Result<Size, Error> {
    Ok(queue.size().plus(Merge::new(sql, logs, queue)?.size(logs)?))
}

/// What the owner is charged for the session's rows, or for a log in which it is furthest behind:
/// whichever is most, and so will be full first.
pub fn largest_charge(sql: &Connection, logs: &Logs, queue: &Queue) -> Result<u64, Error> {
    Ok(queue.held().max(Merge::new(sql, logs, queue)?.largest_charge(logs)?))
}

/// The oldest messages that the session has yet to acknowledge. It changes nothing.
pub fn peek(
    sql: &Connection,
    logs: &Logs,
    queue: &Queue,
    most: usize,
) -> Result<Vec<MessageId>, Error> {
    let mut found = Vec::new();
    let select = "SELECT position, message FROM queue WHERE session = ? ORDER BY position LIMIT ?";
    sql.query(select, values![queue.session, most as u64], |row| {
        found.push((row.integer(0), MessageId(row.integer(1))));
        Ok::<_, Error>(Continue(()))
    })?;
    let mut merge = Merge::new(sql, logs, queue)?;
    for _ in 0..most {
        let Some(message) = merge.peek() else { break };
        let taken = merge.take(sql, logs, message, &mut Subscriber::empty(queue.session))?;
        found.extend(taken.map(|_| (message.0, message)));
    }
    found.sort_unstable();
    found.dedup();
    Ok(found.into_iter().take(most).map(|(_, message)| message).collect())
}

/// Adds a message, and says whether it was added. With `bounds`, which are a role's limit and the
/// most that the queue may be charged, it first drops the oldest messages as those demand.
pub fn enqueue(
    txn: &mut Transaction,
    mut queue: Queue,
    entry: Entry<'_>,
    bounds: Option<(Size, u64)>,
) -> Result<bool, Error> {
    let mut is_added = true;
    if let Some((limit, max_charge)) = bounds {
        let (size, charge) = (Size::of_one(entry.bytes), footprint::queued(entry.bytes));
        let is_within_share = |queue: &Queue| queue.held() + charge <= max_charge;
        let fits =
            |queue: &Queue| queue.size().plus(size).is_within(limit) && is_within_share(queue);
        is_added = size.is_within(limit) && charge <= max_charge;
        for _ in 0..MAX_DROPS {
            if !is_added || fits(&queue) {
                break;
            }
            is_added = queue.drop_oldest(txn, entry.position)?;
        }
        is_added &= is_within_share(&queue);
    }
    if is_added {
        queue.push(txn, entry)?;
    } else {
        txn.counters.dropped_oldest += 1;
    }
    queue.save(txn).map(|()| is_added)
}

pub fn acknowledge(
    txn: &mut Transaction,
    session: SessionRow,
    at: Position,
) -> Result<(), Failure> {
    let mut queue = Queue::load(txn.sql(), session)?;
    txn.begin()?;
    queue.remove(txn, at)?;
    Ok(queue.save(txn)?)
}

/// The client has sent PUBREC.
pub fn mark_received(
    txn: &mut Transaction,
    session: SessionRow,
    at: Position,
) -> Result<(), Failure> {
    txn.begin()?;
    let update = "UPDATE queue SET is_released = 1 WHERE session = ? AND position = ?";
    Ok(txn.sql().execute(update, values![session, at.get()])?)
}

/// Gives the message's new position, unless it has left the group's queue already. The group's
/// window bounds what a member is given, so the member's own limits do not apply.
pub fn move_to_member(
    txn: &mut Transaction,
    group: SessionRow,
    at: Position,
    member: &Subscriber,
) -> Result<Option<Position>, Failure> {
    let Some((message, bytes)) = find(txn.sql(), group, at)? else { return Ok(None) };
    if group == member.session {
        return Ok(None);
    }
    txn.begin()?;
    let (mut from, mut to) =
        (Queue::load(txn.sql(), group)?, Queue::load(txn.sql(), member.session)?);
    let (position, delivery) = (txn.counters.next_position(), member.delivery(member.qos()));
    to.push(
        txn,
        Entry { position, message, bytes, expiry: Expiry::NEVER, delivery, counted: None },
    )?;
    messages::add_reference(txn.sql(), message)?;
    from.remove(txn, at)?;
    from.save(txn)?;
    to.save(txn)?;
    Ok(Some(position))
}

/// Moves one message from a group's queue to its place in another group's, unless that has it too.
/// Says whether there was one.
pub fn pass_on(
    txn: &mut Transaction,
    logs: &mut Logs,
    source: SessionRow,
    target: SessionRow,
) -> Result<bool, Failure> {
    let mut from = Queue::load(txn.sql(), source)?;
    // A group's own subscription asks for no more than this.
    let entry = |position, message, bytes, qos, expiry| {
        let delivery = Delivery { qos, is_retained: false, keeps_retain: true, properties: &[] };
        Entry { position, message, bytes, expiry, delivery, counted: None }
    };
    let select =
        "SELECT position, message, bytes, qos, expires_ms FROM queue WHERE session = ? LIMIT 1";
    if let Some([at, id, bytes, qos, expires_ms]) = txn.sql().integers(select, values![source])? {
        let at = columns::position(at)?;
        let entry = entry(at, MessageId(id), bytes, qos as u8, Expiry(expires_ms));
        add_unless_queued(txn, logs, target, entry)?;
        from.remove(txn, at)?;
    } else {
        let mut merge = Merge::new(txn.sql(), logs, &from)?;
        let Some(id) = merge.peek() else { return Ok(false) };
        if let Some(it) = merge.take(txn.sql(), logs, id, &mut Subscriber::empty(source))? {
            let entry = entry(columns::position(id.0)?, id, it.bytes, it.qos, it.expiry);
            add_unless_queued(txn, logs, target, entry)?;
        }
        merge.finish(txn, logs, &mut from)?;
    }
    Ok(from.save(txn).map(|()| true)?)
}

fn add_unless_queued(
    txn: &mut Transaction,
    logs: &Logs,
    session: SessionRow,
    entry: Entry<'_>,
) -> Result<(), Error> {
    let mut is_queued = find(txn.sql(), session, entry.position)?.is_some();
    for cursor in Cursor::of_session(txn.sql(), session)? {
        is_queued = is_queued || logs.covers(txn.sql(), &cursor, entry.message)?;
    }
    if is_queued {
        return Ok(());
    }
    let mut queue = Queue::load(txn.sql(), session)?;
    queue.push(txn, entry)?;
    messages::add_reference(txn.sql(), entry.message)?;
    queue.save(txn)
}

/// An entry's message, and the bytes that it counts for.
fn find(
    sql: &Connection,
    session: SessionRow,
    at: Position,
) -> Result<Option<(MessageId, u64)>, Error> {
    let select = "SELECT message, bytes FROM queue WHERE session = ? AND position = ?";
    let found = sql.integers(select, values![session, at.get()])?;
    Ok(found.map(|[message, bytes]| (MessageId(message), bytes)))
}

/// The entry that expires first, and its last Unix millisecond.
pub fn first_to_expire(sql: &Connection) -> Result<Option<(u64, EntryKey)>, Error> {
    let select = "SELECT expires_ms, session, position FROM queue \
                  WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1";
    let Some([last_ms, session, at]) = sql.integers(select, &[])? else { return Ok(None) };
    Ok(Some((last_ms, (SessionRow(session), columns::position(at)?))))
}

pub fn expire(txn: &mut Transaction, session: SessionRow, at: Position) -> Result<(), Failure> {
    acknowledge(txn, session, at)?;
    txn.counters.expired_messages += 1;
    Ok(())
}

/// Like [`expire`], in the queue of a session that has ended.
pub fn expire_abandoned(
    txn: &mut Transaction,
    session: SessionRow,
    at: Position,
) -> Result<(), Failure> {
    txn.begin()?;
    delete_row(txn, session, at)?.ok_or(Error::Corrupt)?;
    Ok(())
}

/// The session has ended. Its rows may be too many for one transaction, and are left to the sweep.
pub fn abandon(txn: &mut Transaction, session: SessionRow) -> Result<(), Error> {
    txn.schedule.has_garbage = true;
    txn.sql().execute("INSERT INTO abandoned VALUES (?)", values![session])
}

/// The first beyond `after`, or else the very first.
pub fn next_abandoned(sql: &Connection, after: SessionRow) -> Result<Option<SessionRow>, Error> {
    let select = "SELECT session FROM abandoned WHERE session > ? ORDER BY session LIMIT 1";
    let mut found = sql.integers(select, values![after])?;
    if found.is_none() && after.0 > 0 {
        found = sql.integers(select, values![0u8])?;
    }
    Ok(found.map(|[id]| SessionRow(id)))
}

/// Deletes one row or scan of a session that has ended, and says whether there was one.
pub fn collect_one(txn: &mut Transaction, session: SessionRow) -> Result<bool, Error> {
    let select = "SELECT position FROM queue WHERE session = ? LIMIT 1";
    if let Some([at]) = txn.sql().integers(select, values![session])? {
        delete_row(txn, session, columns::position(at)?)?;
    } else if let Some(scan) = Scan::first(txn.sql(), session)? {
        scan.delete(txn, session)?;
    } else if let Some(row) = SetAside::first(txn.sql(), session, NumberRange::ALL)? {
        row.delete_row(txn, session)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Nothing is left of a session that has ended.
pub fn forget_abandoned(sql: &Connection, session: SessionRow) -> Result<(), Error> {
    sql.execute("DELETE FROM abandoned WHERE session = ?", values![session])
}

#[cfg(test)]
mod tests {
    use bulkhead_protocol_mqtt::store::{Answer, Item, Options, Remainder};

    use super::*;
    use crate::store::policy::{Policy, Standing};
    use crate::store::reply::Page;
    use crate::store::testing;

    fn add(txn: &mut Transaction, session: SessionRow, expiry: Expiry) -> Position {
        let message = testing::message(txn, "t", 1);
        let (position, subscriber) =
            (Position::new(message.0).unwrap(), Subscriber::new(session, Options(1)));
        let delivery = subscriber.delivery(1);
        let entry = Entry { position, message, bytes: 2, expiry, delivery, counted: None };
        let (queue, limit) =
            (Queue::load(txn.sql(), session).unwrap(), Size { messages: 2, bytes: 99 });
        assert_eq!(enqueue(txn, queue, entry, Some((limit, u64::MAX))), Ok(true));
        position
    }

    /// Each message's position and packet id, and whether it is a duplicate.
    fn fetch_all(txn: &mut Transaction, session: SessionRow) -> Vec<(Position, u16, bool)> {
        let mut page = Page::new(9);
        let queue = Queue::load(txn.sql(), session).unwrap();
        let policy = Policy {
            settings: Default::default(),
            standing: Standing::Unknown,
            key: queue.key.clone(),
        };
        let wanted = Wanted { after: None, after_retained: None, through: Position::MAX };
        let fetched = fetch(txn, &mut Logs::default(), (queue, &policy), None, wanted, &mut page);
        assert_eq!(fetched.unwrap().remainder, Remainder::None);
        let summary = |(item, _)| match item {
            Item::Queued { position, packet_id, duplicate, .. } => {
                (position, packet_id.get(), duplicate)
            }
            other => panic!("{other:?}"),
        };
        page.finish(Answer::Done, None).items.into_iter().map(summary).collect()
    }

    #[test]
    fn a_full_queue_drops_its_oldest_message_that_is_not_in_flight() {
        let mut txn = testing::transaction();
        let session = testing::session(&mut txn, b"a");
        let first = add(&mut txn, session, Expiry::NEVER);
        assert_eq!(fetch_all(&mut txn, session), [(first, 1, false)]);
        let [_, last] = [(); 2].map(|()| add(&mut txn, session, Expiry::NEVER));
        assert_eq!(fetch_all(&mut txn, session), [(first, 1, true), (last, 2, false)]);
        assert_eq!((txn.counters.queued_messages, txn.counters.dropped_oldest), (2, 1));
    }

    #[test]
    fn a_message_expires_only_until_it_is_fetched() {
        let mut txn = testing::transaction();
        let session = testing::session(&mut txn, b"a");
        let [_, live] = [999, 1000].map(|last_ms| add(&mut txn, session, Expiry(last_ms)));
        assert_eq!(fetch_all(&mut txn, session), [(live, 1, false)]);
        assert_eq!((first_to_expire(txn.sql()), txn.counters.expired_messages), (Ok(None), 1));
    }

    #[test]
    fn a_message_moves_to_one_member_only_and_goes_with_that_members_queue() {
        let mut txn = testing::transaction();
        let [group, member] = [(); 2].map(|()| testing::session(&mut txn, b""));
        let (at, subscriber) =
            (add(&mut txn, group, Expiry::NEVER), Subscriber::new(member, Options(2)));
        let to = move_to_member(&mut txn, group, at, &subscriber).unwrap().unwrap();
        assert_eq!(move_to_member(&mut txn, group, at, &subscriber), Ok(None));
        assert_eq!(fetch_all(&mut txn, member), [(to, 1, false)]);
        abandon(&mut txn, member).unwrap();
        while collect_one(&mut txn, member).unwrap() {}
        assert!(!testing::is_stored(&txn, MessageId(at.get())));
    }
}
