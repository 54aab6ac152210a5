//! Reads all of a session's logs as one, in the order in which the messages were published.

use alloc::vec::Vec;

use bulkhead_sqlite::{Connection, Error};

use crate::store::columns::{MessageId, Size};
use crate::store::delivery::Subscriber;
use crate::store::logs::{Cursor, LogEntry, Logs, Posting};
use crate::store::queues::queue::Queue;
use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

struct Head {
    cursor: Cursor,
    /// Of the last entry that has been taken.
    number: u64,
    taken: u64,
    next: Option<LogEntry>,
}

/// It changes nothing before [`Self::finish`].
#[derive(Default)]
pub struct Merge {
    heads: Vec<Head>,
}

impl Merge {
    pub fn new(sql: &Connection, logs: &Logs, queue: &Queue) -> Result<Self, Error> {
        let mut merge = Self::default();
        if queue.cursors == 0 {
            return Ok(merge);
        }
        for cursor in Cursor::of_session(sql, queue.session)? {
            if cursor.number < logs.end_of(&cursor)?.messages {
                let (number, next) = (cursor.number, logs.next_entry(sql, &cursor, cursor.number)?);
                merge.heads.push(Head { cursor, number, taken: 0, next });
            }
        }
        Ok(merge)
    }

    /// Of what is left. A message counts once for each log that has it.
    pub fn size(&self, logs: &Logs) -> Result<Size, Error> {
        self.heads.iter().try_fold(Size::default(), |sum, head| {
            let (log, end) = (logs.get(head.cursor.log)?, logs.end_of(&head.cursor)?);
            Ok(sum.plus(log.size_between(head.next.map_or(end, |next| next.before.size), end)))
        })
    }

    /// The greatest of the charges of the logs in which the session is furthest behind.
    pub fn largest_charge(&self, logs: &Logs) -> Result<u64, Error> {
        self.heads.iter().try_fold(0, |largest, Head { cursor, .. }| {
            let log = logs.get(cursor.log)?;
            Ok(if log.laggard() == Some(cursor.session) {
                log.charge().max(largest)
            } else {
                largest
            })
        })
    }

    pub fn peek(&self) -> Option<MessageId> {
        self.heads.iter().filter_map(|head| Some(head.next?.posting.message)).min()
    }

    /// Passes a message in each log that has it next, and adds their options to `subscriber`.
    pub fn take(
        &mut self,
        sql: &Connection,
        logs: &Logs,
        message: MessageId,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Posting>, Error> {
        let mut taken = None;
        for head in &mut self.heads {
            let Some(entry) = head.next.filter(|it| it.posting.message == message) else {
                continue;
            };
            let Cursor { session, options, .. } = head.cursor;
            if !options.no_local() || entry.posting.author != Some(session) {
                subscriber.add(options);
                taken = Some(entry.posting);
            }
            (head.number, head.taken) = (entry.number(), head.taken + 1);
            head.next = logs.next_entry(sql, &head.cursor, head.number)?;
        }
        Ok(taken)
    }

    /// Moves the cursors, and says whether any has moved.
    pub fn finish(
        self,
        txn: &mut Transaction,
        logs: &mut Logs,
        queue: &mut Queue,
    ) -> Result<bool, Failure> {
        let mut has_moved = false;
        for Head { cursor, taken, next, .. } in self.heads {
            let number = next.map_or(logs.end_of(&cursor)?, |next| next.before.size).messages;
            if number == cursor.number || (taken == 0 && !txn.is_writable()) {
                continue;
            }
            txn.begin()?;
            has_moved = true;
            txn.counters.expired_messages += number - cursor.number - taken;
            if !logs.advance(txn, cursor, number)? {
                queue.cursors -= 1;
            }
        }
        Ok(has_moved)
    }
}
