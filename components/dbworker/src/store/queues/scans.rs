//! The table `scan`: how far a new subscription has been given its retained messages.
//!
//! A scan has a place in its session's queue, so that what it finds goes out after the messages
//! before the subscription, and ahead of those after it. It leaves out what has been retained since,
//! which the subscription gets anyway.

use alloc::string::String;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_database::footprint;
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::matches;

use crate::store::columns::SessionRow;
use crate::store::queues::queue::Queue;
use crate::store::retained::{self, Retained};
use crate::store::transaction::Transaction;

pub struct Scan {
    pub position: u64,
    pub options: Options,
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
    queue.scans += 1;
    queue.recharge(txn, 0, charge(filter, ""));
    let insert = "INSERT INTO scan VALUES (?, ?, ?, ?, '')";
    txn.sql().execute(insert, values![queue.session, position, options.0, filter])
}

impl Scan {
    pub(super) fn first(sql: &Connection, session: SessionRow) -> Result<Option<Self>, Error> {
        let select = "SELECT position, options, filter, topic FROM scan WHERE session = ? \
                      ORDER BY position LIMIT 1";
        sql.first(select, values![session], |row| {
            let [position, options] = row.integers();
            let (filter, topic) = (row.text(2)?, row.text(3)?);
            let (options, charge) = (Options(options as u32), charge(filter, topic));
            Ok(Self { position, options, filter: filter.into(), topic: topic.into(), charge })
        })
    }

    /// Goes on to the next message above QoS 0, and counts down the topics that it `may_visit`.
    pub(super) fn next(
        &mut self,
        txn: &Transaction,
        may_visit: &mut usize,
    ) -> Result<Found, Error> {
        let (after, mut found) = (core::mem::take(&mut self.topic), Found::End);
        retained::visit_candidates(txn.sql(), &self.filter, &after, |topic, retained| {
            *may_visit = may_visit.saturating_sub(1);
            if retained.qos > 0
                && retained.message.0 < self.position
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
