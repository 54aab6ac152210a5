//! The table `unlogged`: the messages that the telemetry log has yet to flush, by their offsets.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_database::footprint;
use bulkhead_sqlite::{Error, values};
use bulkhead_topic::matches;

use crate::store::columns::{MessageId, Owner};
use crate::store::contributions;
use crate::store::messages::{self, Stored};
use crate::store::shares::{self, Offer, Verdict};
use crate::store::transaction::Transaction;

/// The backlog has a share as an identity does. This is about half of an empty store.
const SHARE_PERCENT: u8 = 60;
/// Its number in `contribution`, which no session or log has.
const QUEUE: u64 = 0;

pub struct Backlog {
    /// Of the topics that are logged.
    filters: Vec<String>,
    next_offset: u64,
    /// The log has flushed all below this.
    flushed_offset: u64,
}

impl Backlog {
    pub fn load(txn: &Transaction, filters: Vec<String>) -> Self {
        Self { filters, next_offset: txn.database().state().next_offset, flushed_offset: 0 }
    }

    pub fn set_filters(&mut self, filters: Vec<String>) {
        self.filters = filters;
    }

    pub fn wants(&self, topic: &str) -> bool {
        self.filters.iter().any(|filter| matches(filter, topic))
    }

    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    pub fn judge(&self, txn: &Transaction, offer: &Offer<'_>) -> Result<Verdict, Error> {
        let held = txn.counters.backlog_bytes;
        let allowance = txn.disk_pool().limit(SHARE_PERCENT, held);
        shares::judge_by_publisher(txn, QUEUE, held, allowance, offer)
    }

    /// It is `counted` against that publisher. The caller counts the reference to the message.
    pub fn push(
        &mut self,
        txn: &mut Transaction,
        message: MessageId,
        charge: u64,
        counted: Option<Owner>,
    ) -> Result<(), Error> {
        let publisher = contributions::add(txn, QUEUE, counted, charge)?;
        txn.counters.take(footprint::ROW);
        txn.counters.backlog_bytes += charge;
        let insert = "INSERT INTO unlogged VALUES (?, ?, ?, ?)";
        txn.sql().execute(insert, values![self.next_offset, message, charge, publisher])?;
        self.next_offset += 1;
        Ok(())
    }

    /// The first message from `offset` on, with its own offset.
    pub fn read(&self, txn: &Transaction, offset: u64) -> Result<Option<(u64, Stored)>, Error> {
        let select = "SELECT log_offset, message FROM unlogged WHERE log_offset >= ? \
                      ORDER BY log_offset LIMIT 1";
        let Some([offset, message]) = txn.sql().integers(select, values![offset])? else {
            return Ok(None);
        };
        Ok(Some((offset, messages::read(txn, MessageId(message), None)?)))
    }

    pub fn set_flushed(&mut self, txn: &mut Transaction, offset: u64) {
        self.flushed_offset = offset;
        self.next_offset = self.next_offset.max(offset);
        txn.schedule.has_garbage = true;
    }

    /// Deletes one message that the log has flushed, and says whether there was one.
    pub fn collect_one(&self, txn: &mut Transaction) -> Result<bool, Error> {
        let select = "SELECT log_offset, message, charge, publisher FROM unlogged \
                      WHERE log_offset < ? LIMIT 1";
        let found = txn.sql().integers(select, values![self.flushed_offset])?;
        let Some([offset, message, charge, publisher]) = found else { return Ok(false) };
        txn.begin_collecting()?;
        contributions::remove(txn, QUEUE, publisher, charge)?;
        txn.counters.free(footprint::ROW);
        txn.counters.backlog_bytes = txn.counters.backlog_bytes.saturating_sub(charge);
        txn.sql().execute("DELETE FROM unlogged WHERE log_offset = ?", values![offset])?;
        messages::drop_reference(txn, MessageId(message))?;
        Ok(true)
    }

    pub fn roll_back(&mut self, txn: &Transaction) {
        self.next_offset = txn.database().state().next_offset.max(self.flushed_offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn only_what_the_log_has_flushed_is_collected() {
        let mut txn = testing::transaction();
        let mut backlog = Backlog::load(&txn, Vec::new());
        let ids = ["a", "b"].map(|topic| testing::message(&mut txn, topic, 1));
        ids.into_iter().for_each(|id| backlog.push(&mut txn, id, 99, None).unwrap());
        backlog.set_flushed(&mut txn, 1);
        assert_eq!([(); 2].map(|()| backlog.collect_one(&mut txn).unwrap()), [true, false]);
        assert_eq!(ids.map(|id| testing::is_stored(&txn, id)), [false, true]);
        assert_eq!(backlog.read(&txn, 0).unwrap().map(|(offset, _)| offset), Some(1));
    }

    #[test]
    fn a_rollback_gives_out_no_offset_that_the_log_has_already() {
        let mut txn = testing::transaction();
        let mut backlog = Backlog::load(&txn, Vec::new());
        backlog.set_flushed(&mut txn, 40);
        backlog.push(&mut txn, MessageId(1), 99, None).unwrap();
        txn.roll_back();
        backlog.roll_back(&txn);
        assert_eq!(backlog.next_offset(), 40);
    }
}
