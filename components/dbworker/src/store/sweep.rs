//! The work that no request asks for, as jobs that take turns. One step of a job is one record, and
//! deals with a few dozen rows.

use bulkhead_sqlite::Error;

use crate::store::columns::{LogId, MAX_INTEGER, SessionRow};
use crate::store::departures::Departures;
use crate::store::publish::{publish_due_wills, relieve_log};
use crate::store::reply::Failure;
use crate::store::sessions::{self, Close};
use crate::store::transaction::{Budget, Transaction};
use crate::store::wills::{self, Wills};
use crate::store::{logs, queues, retained};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// A close that came while the disk was failing.
    Close(SessionRow, Close),
    /// A will that a shard which is gone has left.
    LostWill,
    /// A session that such a shard has held.
    Orphan,
    /// The time since which its other sessions have been away, from this one on.
    Disconnected {
        first: SessionRow,
    },
    /// The messages that the telemetry log has flushed.
    Flushed,
    /// The rows of a session that has ended: the first beyond this one, or else the very first.
    Abandoned {
        after: SessionRow,
    },
    /// Likewise a log that is over a limit, or has entries that nobody needs.
    Log {
        after: LogId,
    },
    Review,
    /// The messages of a group that has become part of another.
    Merge,
    Expiry,
}

/// Whose turn it is. It is no part of the store's state, since each record names its job.
#[derive(Default)]
pub struct Turns {
    /// The jobs that may have work, by their place in [`Self::jobs`].
    pending: [bool; Self::JOBS],
    last: usize,
    last_abandoned: u64,
    last_log: u64,
    next_disconnected: u64,
}

impl Turns {
    const JOBS: usize = 8;
    const EXPIRY: usize = 0;

    fn jobs(&self) -> [Job; Self::JOBS] {
        let abandoned = Job::Abandoned { after: SessionRow(self.last_abandoned) };
        let log = Job::Log { after: LogId(self.last_log) };
        let disconnected = Job::Disconnected { first: SessionRow(self.next_disconnected) };
        [
            Job::Expiry,
            Job::Orphan,
            disconnected,
            Job::Flushed,
            abandoned,
            log,
            Job::Review,
            Job::Merge,
        ]
    }

    /// A shard has started, or what was noted of an earlier one may have been rolled back.
    pub fn restart_disconnected(&mut self) {
        self.next_disconnected = 0;
    }

    pub fn is_due(&self, txn: &Transaction, wills: &Wills) -> bool {
        let has_garbage =
            txn.schedule.has_garbage || self.pending[Self::EXPIRY + 1..].contains(&true);
        (has_garbage || has_expired(txn, wills)) && txn.is_writable()
    }

    pub fn next(&mut self, txn: &mut Transaction, wills: &Wills) -> Option<Job> {
        if core::mem::take(&mut txn.schedule.has_garbage) {
            self.pending = [true; Self::JOBS];
        }
        self.pending[Self::EXPIRY] = has_expired(txn, wills);
        let mut places = (1..=Self::JOBS).map(|step| (self.last + step) % Self::JOBS);
        self.last = places.find(|&place| self.pending[place])?;
        Some(self.jobs()[self.last])
    }

    /// The job that [`Self::next`] gave has nothing left to do.
    pub fn note_idle(&mut self) {
        self.pending[self.last] = false;
    }
}

fn has_expired(txn: &Transaction, wills: &Wills) -> bool {
    txn.schedule.is_due(txn.now_ms()) && wills.has_room()
}

/// Gives the number of rows that it has dealt with.
pub fn step(mut parts: Departures<'_>, job: Job, turns: &mut Turns) -> Result<u32, Error> {
    let mut budget = Budget::new(parts.txn);
    if let Err(Failure::Sql(error)) = run(&mut parts, job, turns, &mut budget) {
        return Err(error);
    }
    publish_due_wills(parts.txn, parts.sessions, parts.backlog, parts.wills)?;
    Ok(budget.rows())
}

fn run(
    parts: &mut Departures<'_>,
    job: Job,
    turns: &mut Turns,
    budget: &mut Budget,
) -> Result<(), Failure> {
    let Departures { txn, sessions, backlog, wills, .. } = parts;
    match job {
        Job::Close(session, close) => {
            budget.spend(1);
            if sessions.contains(session) {
                sessions.close(txn, wills, session, close)?;
            }
        }
        Job::LostWill => budget.spend(parts.publish_lost()?.into()),
        Job::Orphan => budget.spend(sessions.release_orphan(txn, wills)?.into()),
        Job::Disconnected { first } => {
            let next = sessions.holders().note_disconnected(txn, first, budget)?;
            turns.next_disconnected = next.map_or(MAX_INTEGER, |session| session.0);
        }
        Job::Flushed => {
            while !budget.is_spent(txn) && backlog.collect_one(txn)? {
                budget.spend(1);
            }
        }
        Job::Abandoned { after } => {
            if let Some(session) = queues::next_abandoned(txn.sql(), after)? {
                turns.last_abandoned = session.0;
                sessions.collect(txn, wills, session, budget)?;
            }
        }
        Job::Log { after } => {
            if let Some(log) = sessions.logs.next_to_sweep(after) {
                turns.last_log = log.0;
                txn.begin_collecting()?;
                if sessions.logs.get(log)?.is_over() {
                    budget.spend(4);
                    relieve_log(txn, sessions, wills, log)?;
                }
                sessions.logs.trim(txn, log, budget)?;
            }
        }
        Job::Review => sessions.review(txn, budget)?,
        Job::Merge => sessions.groups(txn).merge(budget)?,
        Job::Expiry => while !budget.is_spent(parts.txn) && expire_one(parts, budget)? {},
    }
    Ok(())
}

/// Deals with one thing that is due, or else finds out when the next is. Says whether the step may
/// go on, which it does not once a will may have come due.
fn expire_one(parts: &mut Departures<'_>, budget: &mut Budget) -> Result<bool, Failure> {
    let Departures { txn, sessions, wills, .. } = parts;
    let (mut search, mut may_go_on) = (Search { now_ms: txn.now_ms(), earliest_ms: None }, true);
    if let Some(session) = search.if_due(wills::first_due(txn.sql())?) {
        wills.make_due(txn, session)?;
        may_go_on = false;
    } else if let Some(session) = search.if_due(sessions::first_to_expire(txn.sql())?) {
        sessions.expire(txn, wills, session)?;
        may_go_on = false;
    } else if let Some((session, at)) = search.if_due(queues::first_to_expire(txn.sql())?) {
        match sessions.contains(session) {
            true => queues::expire(txn, session, at)?,
            false => queues::expire_abandoned(txn, session, at)?,
        }
    } else if let Some((log, number)) = search.if_due(logs::first_to_expire(txn.sql())?) {
        txn.begin()?;
        sessions.logs.expire(txn, log, number)?;
    } else if let Some(message) = search.if_due(retained::first_to_expire(txn.sql())?) {
        retained::expire(txn, message)?;
    } else {
        txn.schedule.reset(search.earliest_ms);
        return Ok(false);
    }
    budget.spend(1);
    Ok(may_go_on)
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

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::store::testing;

    #[test]
    fn jobs_take_turns_until_each_has_found_nothing_to_do() {
        let (mut txn, wills) = (testing::transaction(), Wills::new(Rc::default()));
        let (mut turns, mut order) = (Turns::default(), Vec::new());
        txn.schedule.reset(None);
        while let Some(job) = turns.next(&mut txn, &wills) {
            let is_long = matches!(job, Job::Flushed | Job::Review);
            order.extend(is_long.then_some(job));
            if !is_long || order.len() > 2 {
                turns.note_idle();
            }
        }
        assert_eq!(order, [Job::Flushed, Job::Review, Job::Flushed, Job::Review]);
        assert!(!turns.is_due(&txn, &wills));
    }
}
