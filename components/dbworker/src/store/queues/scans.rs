//! The table `scan`: how far a new subscription has been given its retained messages.
//!
//! A scan has a place in its session's queue, so that what it finds goes out after the messages
//! before the subscription, and ahead of those after it. It leaves out what has been retained since,
//! which the subscription gets anyway.
//!
//! A bridge's scan finds the messages of QoS 0 too, since nobody is there to ask for those when it is
//! made. It leaves out what the bridge itself has brought.

use alloc::string::String;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_database::footprint;
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_sqlite::{Connection, Error, Row, values};
use bulkhead_topic::matches;

use crate::store::columns::{Owner, SessionRow};
use crate::store::queues::queue::Queue;
use crate::store::retained::{self, Retained};
use crate::store::routes::may_leave;
use crate::store::transaction::Transaction;

pub struct Scan {
    pub position: u64,
    pub options: Options,
    /// Of a bridge's scan: it leaves out the messages from this position on. Zero in any other.
    below: u64,
    filter: String,
    /// The last that it has looked at.
    topic: String,
    /// Of its row as that is stored.
    charge: u64,
}

pub enum Found {
    Message(Retained),
    /// It has looked at as many topics as it may.
    NotYet,
    End,
}

/// Of one that has come as far as `topic`.
pub fn charge(filter: &str, topic: &str) -> u64 {
    footprint::keyed_row((filter.len() + topic.len()) as u64)
}

pub fn add(
    txn: &mut Transaction,
    queue: &mut Queue,
    filter: &str,
    options: Options,
) -> Result<(), Error> {
    let position = txn.counters.next_position().get();
    insert(txn, queue, (filter, options), position, 0)
}

/// Takes the place of the filter's earlier scan. If the queue has every message of the filter from
/// some position on, that is `first_queued`.
pub fn restart_for_bridge(
    txn: &mut Transaction,
    queue: &mut Queue,
    filter: &str,
    options: Options,
    first_queued: Option<u64>,
) -> Result<(), Error> {
    // The filter may be newer than the head of the queue.
    let earlier_below = cancel(txn, queue, filter)?;
    if !retained::has_candidate(txn.sql(), filter)? {
        return Ok(());
    }
    let position = txn.counters.next_position().get();
    let below = first_queued.unwrap_or(position).max(earlier_below);
    insert(txn, queue, (filter, options), position, below)
}

/// Ends a bridge's scan for that filter, and gives its `below`, or zero without one.
pub fn cancel(txn: &mut Transaction, queue: &mut Queue, filter: &str) -> Result<u64, Error> {
    let select = "SELECT position, options, below, filter, topic FROM scan \
                  WHERE session = ? AND filter = ?";
    let found = txn.sql().first(select, values![queue.session, filter], Scan::read)?;
    let Some(scan) = found else { return Ok(0) };
    let below = scan.below;
    queue.remove_scan(scan.delete(txn, queue.session)?);
    Ok(below)
}

fn insert(
    txn: &mut Transaction,
    queue: &mut Queue,
    (filter, options): (&str, Options),
    position: u64,
    below: u64,
) -> Result<(), Error> {
    queue.scans += 1;
    queue.recharge(txn, 0, charge(filter, ""));
    let insert = "INSERT INTO scan VALUES (?, ?, ?, ?, '', ?)";
    txn.sql().execute(insert, values![queue.session, position, options.0, filter, below])
}

impl Scan {
    pub(super) fn first(sql: &Connection, session: SessionRow) -> Result<Option<Self>, Error> {
        let select = "SELECT position, options, below, filter, topic FROM scan WHERE session = ? \
                      ORDER BY position LIMIT 1";
        sql.first(select, values![session], Self::read)
    }

    fn read(row: &Row<'_>) -> Result<Self, Error> {
        let [position, options, below] = row.integers();
        let (filter, topic) = (row.text(3)?, row.text(4)?);
        let (options, charge) = (Options(options as u32), charge(filter, topic));
        Ok(Self { position, options, below, filter: filter.into(), topic: topic.into(), charge })
    }

    /// Goes on to the next message for `owner`'s session, and counts down the topics that it
    /// `may_visit`.
    pub(super) fn next(
        &mut self,
        txn: &Transaction,
        owner: Owner,
        may_visit: &mut usize,
    ) -> Result<Found, Error> {
        let (after, mut found) = (core::mem::take(&mut self.topic), Found::End);
        retained::visit_candidates(txn.sql(), &self.filter, &after, |topic, retained| {
            *may_visit = may_visit.saturating_sub(1);
            let is_wanted = match self.below {
                0 => retained.qos > 0 && retained.message.0 < self.position,
                below => {
                    let is_own = retained.owner.is_some_and(|it| it.get() == owner.0);
                    retained.message.0 < below && !is_own && may_leave(topic)
                }
            };
            if is_wanted
                && !retained.expiry.has_passed(txn.now_ms())
                && matches(&self.filter, topic)
            {
                found = Found::Message(retained);
            } else if *may_visit == 0 {
                found = Found::NotYet;
            } else {
                return Ok(Continue(()));
            }
            self.topic = topic.into();
            Ok(Break(()))
        })?;
        Ok(found)
    }

    pub(super) fn save(self, txn: &mut Transaction, queue: &mut Queue) -> Result<(), Error> {
        queue.recharge(txn, self.charge, charge(&self.filter, &self.topic));
        let update = "UPDATE scan SET topic = ? WHERE session = ? AND position = ?";
        txn.sql().execute(update, values![self.topic.as_str(), queue.session, self.position])
    }

    /// Gives its [`charge`].
    pub(super) fn delete(self, txn: &mut Transaction, session: SessionRow) -> Result<u64, Error> {
        let delete = "DELETE FROM scan WHERE session = ? AND position = ?";
        txn.sql().execute(delete, values![session, self.position])?;
        txn.counters.free(self.charge);
        Ok(self.charge)
    }
}
