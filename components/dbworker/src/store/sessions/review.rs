//! The table `review`: the subscriptions that have yet to be looked at, because the settings have
//! changed or a session has another role. Each row is a range of sessions, with how far it has come.
//!
//! A released disk has never been reviewed, so this also gives its shared filters their logs.

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::Shared;
use bulkhead_settings::StoreSettings;
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::is_shared;
use siphasher::sip::SipHasher13;

use crate::store::columns::{MAX_INTEGER, SessionRow};
use crate::store::reply::Failure;
use crate::store::request::text;
use crate::store::sessions::subscriptions::Subscriptions;
use crate::store::transaction::{Budget, Transaction};

const SUBSCRIPTIONS_PER_STEP: u32 = 64;

/// Of all that decides where a subscription is placed. It is never zero.
pub fn digest(settings: &StoreSettings) -> u64 {
    let bytes = postcard::to_extend(&(&settings.roles, &settings.listeners), Vec::new());
    SipHasher13::new().hash(&bytes.expect("settings can be encoded")) | 1
}

pub fn order_for(txn: &mut Transaction, session: SessionRow) -> Result<(), Error> {
    txn.schedule.has_garbage = true;
    save(txn.sql(), session.0, session, "")
}

pub fn order_for_all(txn: &mut Transaction) -> Result<(), Error> {
    txn.schedule.has_garbage = true;
    save(txn.sql(), MAX_INTEGER, SessionRow(0), "")
}

/// `digest` is that of the present settings. The shared filters that it passes join `memberships`.
pub fn step(
    subscriptions: &mut Subscriptions<'_>,
    digest: u64,
    memberships: &mut Vec<(SessionRow, Shared)>,
    budget: &mut Budget,
) -> Result<(), Failure> {
    let txn = &mut *subscriptions.txn;
    let [reviewed] =
        txn.sql().integers("SELECT settings FROM state", &[])?.ok_or(Error::Corrupt)?;
    // A new database is spared a commit.
    let is_new = reviewed == 0 && txn.counters.last_position().is_none();
    if reviewed != digest && !is_new {
        txn.begin()?;
        txn.sql().execute("UPDATE state SET settings = ?", values![digest])?;
        // The migration has no clock, and clients may have stayed long after schema 2's last commit.
        let update = "UPDATE state SET migrated_ms = ? WHERE migrated_ms = 0";
        txn.sql().execute(update, values![txn.now_ms()])?;
        order_for_all(txn)?;
    }
    let select = "SELECT last_session, session, filter FROM review ORDER BY last_session LIMIT 1";
    let range = txn.sql().first(select, &[], |row| {
        Ok((row.integer(0), SessionRow(row.integer(1)), Rc::new(Vec::from(row.text(2)?))))
    })?;
    let Some((last, mut session, mut filter)) = range else { return Ok(()) };
    txn.begin()?;
    for _ in 0..SUBSCRIPTIONS_PER_STEP {
        budget.spend(1);
        let (sql, after) = (subscriptions.txn.sql(), text(&filter));
        let select = "SELECT session, filter FROM subscription \
                      WHERE (session, filter) > (?, ?) ORDER BY session, filter LIMIT 1";
        let next = sql.first(select, values![session, after], |row| {
            Ok((SessionRow(row.integer(0)), Rc::new(Vec::from(row.text(1)?))))
        })?;
        match next.filter(|(session, _)| session.0 <= last) {
            Some(next) => (session, filter) = next,
            None => {
                return Ok(sql.execute("DELETE FROM review WHERE last_session = ?", values![last])?);
            }
        }
        subscriptions.review(session, &filter)?;
        if is_shared(text(&filter)) {
            memberships.push((session, filter.clone()));
        }
    }
    Ok(save(subscriptions.txn.sql(), last, session, text(&filter))?)
}

fn save(sql: &Connection, last: u64, session: SessionRow, filter: &str) -> Result<(), Error> {
    sql.execute("INSERT OR REPLACE INTO review VALUES (?, ?, ?)", values![last, session, filter])
}
