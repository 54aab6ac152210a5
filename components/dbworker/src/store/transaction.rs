//! The one argument that every part of the store gets: the database with its open transaction, the
//! time, the counters and the room that is left.

use bulkhead_database::{self as database, Database, State};
use bulkhead_fair_share::Pool;
use bulkhead_ipc::HeapGauge;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::accounts::{Accounts, QueueSizes};
use crate::store::pressure::Pressure;
use crate::store::reply::Failure;
use crate::store::schedule::Schedule;
use crate::store::space::{DiskRoom, Space};

/// What an ordinary device holds of the disk at most.
pub const MINIMUM_DISK_SHARE: u64 = 64 << 10;

/// What the identities share, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub disk: u64,
    pub heap: u64,
}

/// What the machine that makes a record really has left, whatever the accounts say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub disk: DiskRoom,
    /// For another session or filter.
    pub has_heap: bool,
}

impl Room {
    const ENOUGH: Self = Self { disk: DiskRoom::Enough, has_heap: true };
}

/// A rollback puts these back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    last_position: u64,
    /// The footprint of sessions, subscriptions, receipts, logs and cursors, summed at each start.
    pub session_bytes: u64,
    // These five are stored with each commit.
    /// The footprint of all else: messages, and the rows that refer to them.
    used_bytes: u64,
    /// The part of that which waits for the telemetry log.
    pub backlog_bytes: u64,
    pub stored_messages: u64,
    pub queued_messages: u64,
    pub retained_messages: u64,
    // These count, since the store's start, what was removed without being delivered.
    pub dropped_oldest: u64,
    pub expired_messages: u64,
    pub expired_sessions: u64,
    pub denied_wills: u64,
    /// The wills, since the store's start, whose connections a crash had ended.
    pub recovered_wills: u64,
    pub ended_sessions: u64,
}

impl Counters {
    pub fn take(&mut self, footprint: u64) {
        self.used_bytes += footprint;
    }

    pub fn free(&mut self, footprint: u64) {
        self.used_bytes = self.used_bytes.saturating_sub(footprint);
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes + self.session_bytes
    }

    pub fn last_position(&self) -> Option<Position> {
        Position::new(self.last_position)
    }

    /// For a session, a message or a place in a queue.
    pub fn next_position(&mut self) -> Position {
        self.last_position += 1;
        self.last_position().expect("it has just grown")
    }
}

pub struct Transaction {
    pub counters: Counters,
    pub schedule: Schedule,
    pub accounts: Accounts,
    /// The part of each account that a release without shares has queued.
    pub inherited: Accounts,
    /// Without what is inherited.
    pub queue_sizes: QueueSizes,
    pub capacity: Capacity,
    /// A random number for the ids of the messages that exports are given from now on.
    pub nonce: u64,
    pub pressure: Pressure,
    /// That of the record which is being applied.
    pub room: Room,
    committed: Counters,
    database: Database,
    space: Space,
    heap: HeapGauge,
    now_ms: u64,
    /// False while the disk fails. Then a request that would write is refused.
    is_writable: bool,
}

impl Transaction {
    pub fn new(database: Database, heap: HeapGauge) -> Result<Self, database::Error> {
        let mut space = Space::default();
        space.measure(&database).map_err(|error| database.explain(error))?;
        let state = database.state();
        let totals = database.sql().integers("SELECT used_bytes, backlog_bytes FROM state", &[]);
        let [used_bytes, backlog_bytes] =
            totals.map_err(|error| database.explain(error))?.unwrap_or_default();
        let counters = Counters {
            used_bytes,
            backlog_bytes,
            last_position: state.position,
            stored_messages: state.published,
            queued_messages: state.queued,
            retained_messages: state.retained,
            ..Counters::default()
        };
        Ok(Self {
            counters,
            schedule: Schedule::AT_ONCE,
            accounts: Accounts::default(),
            inherited: Accounts::default(),
            queue_sizes: QueueSizes::default(),
            capacity: Capacity::default(),
            nonce: 0,
            pressure: Pressure::default(),
            room: Room::ENOUGH,
            committed: counters,
            database,
            space,
            heap,
            now_ms: state.unix_ms,
            is_writable: true,
        })
    }

    pub fn sql(&self) -> &Connection {
        self.database.sql()
    }

    /// For adding up what a query finds.
    pub fn sql_and_totals(
        &mut self,
    ) -> (&Connection, &mut Counters, &mut Accounts, &mut QueueSizes) {
        (self.database.sql(), &mut self.counters, &mut self.accounts, &mut self.queue_sizes)
    }

    /// What has been added up at the start stays through a rollback.
    pub fn end_loading(&mut self) {
        self.committed = self.counters;
        self.accounts.commit();
    }

    pub fn disk_pool(&self) -> Pool {
        let used = self.counters.used_bytes();
        Pool { capacity: self.capacity.disk, used, minimum_share: MINIMUM_DISK_SHARE }
    }

    /// See [`Space::room`].
    pub fn measure_room(&mut self, bytes: usize) -> Result<DiskRoom, Error> {
        self.space.room(&self.database, bytes)
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub fn database_mut(&mut self) -> &mut Database {
        &mut self.database
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn heap(&self) -> &HeapGauge {
        &self.heap
    }

    pub fn committed_counters(&self) -> Counters {
        self.committed
    }

    /// The Unix time. No part of the store reads any other clock.
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub fn set_time(&mut self, unix_ms: u64) {
        self.now_ms = unix_ms;
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub fn set_writable(&mut self, is_writable: bool) {
        self.is_writable = is_writable;
    }

    /// Whether anything has been written since the last commit.
    pub fn has_begun(&self) -> bool {
        self.sql().is_in_transaction()
    }

    /// Whether it should be committed before it outgrows the write-ahead log.
    pub fn is_large(&self) -> bool {
        self.space.is_transaction_large(&self.database)
    }

    /// Must come before a request changes anything.
    pub fn begin(&mut self) -> Result<(), Failure> {
        if !self.is_writable {
            return Err(Failure::Full);
        }
        self.space.count_change();
        Ok(self.database.begin()?)
    }

    /// Like [`Self::begin`], for a request that adds so many bytes, and so many rows to queues.
    pub fn begin_adding(&mut self, bytes: usize, rows: usize) -> Result<(), Failure> {
        self.begin_with(DiskRoom::Enough, bytes, rows)
    }

    /// Like [`Self::begin_adding`], for what may use the reserve.
    pub fn begin_adding_reserved(&mut self, bytes: usize, rows: usize) -> Result<(), Failure> {
        self.begin_with(DiskRoom::Reserve, bytes, rows)
    }

    fn begin_with(&mut self, needed: DiskRoom, bytes: usize, rows: usize) -> Result<(), Failure> {
        if self.room.disk < needed {
            self.space.note_refused(&self.database, bytes);
            return Err(Failure::Full);
        }
        self.space.add(bytes, rows);
        self.begin()
    }

    /// Like [`Self::begin`], for a sweep's deletions. These are of adjacent rows, so they do not
    /// count as a page each.
    pub fn begin_collecting(&mut self) -> Result<(), Error> {
        self.database.begin()
    }

    /// See [`Space::reserve_zeroing`].
    pub fn reserve_zeroing(&mut self, bytes: usize) -> bool {
        self.space.reserve_zeroing(&self.database, bytes)
    }

    /// Returns when all is durable. After an error, call [`Self::roll_back`].
    pub fn commit(&mut self, next_log_offset: u64) -> Result<(), database::Error> {
        (self.save_totals().and_then(|()| self.space.measure(&self.database)))
            .map_err(|error| self.database.explain(error))?;
        self.database.commit(State {
            unix_ms: self.now_ms,
            position: self.counters.last_position,
            next_offset: next_log_offset,
            published: self.counters.stored_messages,
            queued: self.counters.queued_messages,
            retained: self.counters.retained_messages,
            ..self.database.state()
        })?;
        self.space.end_transaction();
        let dropped = self.counters.dropped_oldest;
        if dropped.checked_ilog2() > self.committed.dropped_oldest.checked_ilog2() {
            log::warn!("full queues have dropped {dropped} messages so far");
        }
        self.committed = self.counters;
        self.accounts.commit();
        self.inherited.commit();
        self.queue_sizes.commit();
        Ok(())
    }

    fn save_totals(&self) -> Result<(), Error> {
        let totals = |it: Counters| (it.used_bytes, it.backlog_bytes);
        if totals(self.counters) == totals(self.committed) {
            return Ok(());
        }
        let (used, backlog) = totals(self.counters);
        let update = "UPDATE state SET used_bytes = ?, backlog_bytes = ?";
        self.sql().execute(update, values![used, backlog])
    }

    pub fn roll_back(&mut self) {
        self.database.roll_back();
        self.space.end_transaction();
        self.counters = self.committed;
        self.accounts.roll_back();
        self.inherited.roll_back();
        self.queue_sizes.roll_back();
        self.schedule = Schedule::AT_ONCE;
    }
}

/// Bounds one step of long work, by what the step itself has done.
pub struct Budget {
    rows: u32,
    used_bytes_before: u64,
}

impl Budget {
    const MAX_ROWS: u32 = 32;
    /// What is deleted is zeroed, which takes room in the write-ahead log.
    const MAX_FREED_BYTES: u64 = 64 << 10;

    pub fn new(txn: &Transaction) -> Self {
        Self { rows: 0, used_bytes_before: txn.counters.used_bytes() }
    }

    pub fn spend(&mut self, rows: u32) {
        self.rows += rows;
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn is_spent(&self, txn: &Transaction) -> bool {
        let freed = self.used_bytes_before.saturating_sub(txn.counters.used_bytes());
        self.rows >= Self::MAX_ROWS || freed >= Self::MAX_FREED_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn a_rollback_gives_back_positions_and_counters() {
        let mut txn = testing::transaction();
        testing::message(&mut txn, "kept", 1);
        txn.commit(0).unwrap();
        let committed = txn.counters;
        txn.begin().unwrap();
        let undone = testing::message(&mut txn, "undone", 1);
        txn.roll_back();
        assert_eq!((txn.counters, txn.database().state().published), (committed, 1));
        assert!(!testing::is_stored(&txn, undone));
    }

    #[test]
    fn nothing_begins_while_the_disk_fails() {
        let mut txn = testing::transaction();
        txn.roll_back();
        txn.set_writable(false);
        assert_eq!((txn.begin(), txn.has_begun()), (Err(Failure::Full), false));
    }
}
