//! The work that no request asks for: it collects garbage, and deals with what has expired.

use bulkhead_sqlite::Error;

use crate::store::publish::publish_due_wills;
use crate::store::reply::Failure;
use crate::store::sessions::{self, Sessions};
use crate::store::telemetry::Backlog;
use crate::store::transaction::Transaction;
use crate::store::wills::{self, Wills};
use crate::store::{queues, retained};

const MAX_ROWS: u64 = 2048;

pub fn is_due(txn: &Transaction, wills: &Wills) -> bool {
    let has_expired = txn.schedule.is_due(txn.now_ms()) && wills.has_room();
    (txn.schedule.has_garbage || has_expired) && txn.is_writable()
}

/// The rows that one transaction deals with.
pub fn max_rows(txn: &Transaction) -> u64 {
    MAX_ROWS.min(txn.database().max_changed_pages() / 4)
}

/// Does as much as the open transaction has room for.
pub fn run(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    wills: &mut Wills,
) -> Result<(), Error> {
    for _ in 0..max_rows(txn) {
        if !is_due(txn, wills) || txn.is_large() {
            break;
        }
        let outcome = match txn.schedule.has_garbage {
            true => collect_one(txn, sessions, backlog, wills),
            false => expire_one(txn, sessions, wills),
        };
        if let Err(Failure::Sql(error)) = outcome {
            return Err(error);
        }
        publish_due_wills(txn, sessions, backlog, wills)?;
    }
    Ok(())
}

fn collect_one(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &Backlog,
    wills: &mut Wills,
) -> Result<(), Failure> {
    txn.schedule.has_garbage =
        sessions.collect_one(txn, wills)? || backlog.collect_one(txn)? || queues::collect_one(txn)?;
    Ok(())
}

/// Deals with one thing that is due, or else finds out when the next is.
fn expire_one(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
) -> Result<(), Failure> {
    let mut search = Search { now_ms: txn.now_ms(), earliest_ms: None };
    if let Some(session) = search.if_due(wills::first_due(txn.sql())?) {
        wills.make_due(txn, session)
    } else if let Some(session) = search.if_due(sessions::first_to_expire(txn.sql())?) {
        sessions.expire(txn, wills, session).map(drop)
    } else if let Some((session, at)) = search.if_due(queues::first_to_expire(txn.sql())?) {
        match sessions.contains(session) {
            true => queues::expire(txn, session, at),
            false => queues::expire_abandoned(txn, session, at),
        }
    } else if let Some(message) = search.if_due(retained::first_to_expire(txn.sql())?) {
        retained::expire(txn, message)
    } else {
        txn.schedule.reset(search.earliest_ms);
        Ok(())
    }
}

/// Looks at the first row to expire of one table after another.
struct Search {
    now_ms: u64,
    earliest_ms: Option<u64>,
}

impl Search {
    fn if_due<T>(&mut self, first: Option<(u64, T)>) -> Option<T> {
        let (last_ms, row) = first?;
        self.earliest_ms = Some(self.earliest_ms.map_or(last_ms, |earliest| earliest.min(last_ms)));
        (last_ms < self.now_ms).then_some(row)
    }
}
