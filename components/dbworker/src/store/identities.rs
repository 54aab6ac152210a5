//! An operator's view by identity: listing sessions, and purging all that one identity has.
//!
//! No table is ordered by identity, so both read every row, a bounded number in each step.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_ipc::admin::{
    AdminResponse, PAGE_BYTES, PAGE_ROWS, Pattern, Purged, Session, SessionName,
};
use bulkhead_protocol_mqtt::store::LINK_LOGIN;
use bulkhead_routing::owner_of;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::SessionRow;
use crate::store::endings::Ending;
use crate::store::logs::Logs;
use crate::store::queues::Queue;
use crate::store::reply::Failure;
use crate::store::sessions::Sessions;
use crate::store::transaction::{Budget, Transaction};
use crate::store::wills::{self, Wills};
use crate::store::{connection_wills, key, queues, retained};

/// The rows that one step looks at, whether they match or not.
const MAX_ROWS_SCANNED: usize = 8192;
/// What one step of a purge removes.
const MAX_REMOVALS: usize = 16;
/// In [`Purged::after_session`], once every session has been looked at.
const ALL_SESSIONS: u64 = u64::MAX;

/// For the first release's command, which knows nothing of links.
pub fn list_sessions(
    sql: &Connection,
    logs: &Logs,
    pattern: &Pattern,
    after: u64,
) -> Result<AdminResponse, Error> {
    let (mut sessions, mut scanned, mut bytes, mut next) = (Vec::new(), 0, 0, None);
    let select = "SELECT id, subscriptions, key FROM session WHERE id > ? ORDER BY id";
    sql.query(select, values![after], |row| {
        let [id, subscriptions] = row.integers();
        if let Some((login, names)) = key::client(row.bytes(2)?)
            && login != LINK_LOGIN
            && pattern.matches(&[names.identity, names.client_id], None)
        {
            let name = SessionName::listed(login, names.identity, names.client_id);
            let queue = Queue::load(sql, SessionRow(id))?;
            let queued_messages = queues::backlog(sql, logs, &queue)?.messages;
            bytes += name.bytes();
            sessions.push(Session { name, subscriptions: subscriptions as u32, queued_messages });
        }
        scanned += 1;
        if scanned < MAX_ROWS_SCANNED && sessions.len() < PAGE_ROWS && bytes < PAGE_BYTES {
            return Ok::<_, Error>(Continue(()));
        }
        next = Some(id);
        Ok(Break(()))
    })?;
    Ok(AdminResponse::Sessions { sessions, next })
}

/// Does one step, for which it needs a transaction of its own, and says whether that was the last.
pub fn purge(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
    login: u8,
    identity: &str,
    done: &mut Purged,
) -> Result<bool, Failure> {
    if done.after_session != ALL_SESSIONS {
        if delete_wills(txn, login, identity)? {
            return Ok(false);
        }
        for session in next_sessions(txn.sql(), login, identity, &mut done.after_session)? {
            wills::delete(txn, session)?;
            sessions.end(txn, wills, session, Ending::Deleted)?;
            done.sessions += 1;
        }
        return Ok(false);
    }
    // The queues of its sessions must be gone before the purge counts as done.
    if done.after_topic.is_empty() && collect_garbage(txn, sessions, wills)? {
        return Ok(false);
    }
    let budget = Budget::new(txn);
    for topic in next_topics(txn.sql(), owner_of(login, identity), &mut done.after_topic)? {
        txn.begin()?;
        let old = retained::find(txn.sql(), &topic)?;
        retained::replace(txn, &topic, old, None)?;
        done.retained_messages += 1;
        if budget.is_spent(txn) {
            done.after_topic = topic;
            break;
        }
    }
    Ok(done.after_topic.is_empty())
}

/// Deletes some wills of the identity's connections, and says whether there were any.
fn delete_wills(txn: &mut Transaction, login: u8, identity: &str) -> Result<bool, Failure> {
    let name = key::of_identity(login, identity);
    let budget = Budget::new(txn);
    for deleted in 0..MAX_REMOVALS {
        let Some(will) = connection_wills::find_of_identity(txn.sql(), &name)? else {
            return Ok(deleted > 0);
        };
        connection_wills::take(txn, will)?;
        if budget.is_spent(txn) {
            break;
        }
    }
    Ok(true)
}

/// Some of the identity's sessions beyond `cursor`, which moves on.
fn next_sessions(
    sql: &Connection,
    login: u8,
    identity: &str,
    cursor: &mut u64,
) -> Result<Vec<SessionRow>, Error> {
    let (mut found, mut scanned) = (Vec::new(), 0);
    let after = core::mem::replace(cursor, ALL_SESSIONS);
    sql.query("SELECT id, key FROM session WHERE id > ? ORDER BY id", values![after], |row| {
        let client = key::client(row.bytes(1)?);
        if client.is_some_and(|(kind, names)| kind == login && names.identity == identity) {
            found.push(SessionRow(row.integer(0)));
        }
        scanned += 1;
        if scanned < MAX_ROWS_SCANNED && found.len() < MAX_REMOVALS {
            return Ok::<_, Error>(Continue(()));
        }
        *cursor = row.integer(0);
        Ok(Break(()))
    })?;
    Ok(found)
}

/// Some of the owner's retained topics beyond `cursor`, which moves on, and is empty at the end.
fn next_topics(sql: &Connection, owner: u64, cursor: &mut String) -> Result<Vec<String>, Error> {
    let (mut found, mut scanned) = (Vec::new(), 0);
    let after = core::mem::take(cursor);
    retained::visit_from(sql, &after, |topic, retained| {
        if topic != after && retained.owner.is_some_and(|it| it.get() == owner) {
            found.push(topic.into());
        }
        scanned += 1;
        if scanned < MAX_ROWS_SCANNED && found.len() < MAX_REMOVALS {
            return Ok(Continue(()));
        }
        *cursor = topic.into();
        Ok(Break(()))
    })?;
    Ok(found)
}

/// Deletes some of what ended sessions have left, and says whether there was any.
fn collect_garbage(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
) -> Result<bool, Failure> {
    let whole = Budget::new(txn);
    for step in 0..MAX_REMOVALS {
        let mut budget = Budget::new(txn);
        if let Some(session) = queues::next_abandoned(txn.sql(), SessionRow(0))? {
            sessions.collect(txn, wills, session, &mut budget)?;
        } else if let Some(log) = sessions.logs.next_to_trim() {
            txn.begin()?;
            sessions.logs.trim(txn, log, &mut budget)?;
        } else {
            return Ok(step > 0);
        }
        if whole.is_spent(txn) {
            break;
        }
    }
    Ok(true)
}
