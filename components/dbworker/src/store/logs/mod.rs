//! The table `log`: one for each filter that several sessions share. A message is added to it once,
//! however many cursors there are.
//!
//! A log's backlog is charged once too, to its *laggard*: the open cursor that is furthest behind.
//! Its row is kept in memory, and written once for each commit.

mod cursor;
mod entry;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use core::ops::Bound::{Excluded, Unbounded};
use core::ops::ControlFlow::Continue;

use bulkhead_database::footprint;
use bulkhead_ipc::Shared;
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_sqlite::{Connection, Error, values};

pub use self::cursor::Cursor;
pub use self::entry::{LogEntry, Posting, Totals, first_to_expire};
use crate::store::accounts::Holding;
use crate::store::columns::{LogId, MessageId, Owner, SessionRow, Size};
use crate::store::transaction::{Budget, Transaction};
use crate::store::{contributions, memory};

/// A cursor's row, with its place in an index.
const CURSOR_BYTES: u64 = 2 * footprint::ROW;
/// So many cursors are moved past an entry as it expires. The others pass it when they are read.
const MAX_MOVED_BY_EXPIRY: usize = 8;

#[derive(Clone, Copy)]
struct Laggard {
    session: SessionRow,
    owner: Owner,
    number: u64,
    /// The log's total charge before the next entry that it will read.
    charge_before: u64,
}

/// A pass over a log's closed cursors in their order, which deletes the entries between them.
#[derive(Clone, Copy, Default)]
struct Trim {
    /// To be made. There are two if a cursor has moved since the present one began.
    passes: u8,
    /// The cursors that stand before this number have been seen.
    next: u64,
    /// The last entry that those cover.
    reach: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Log {
    tail: Totals,
    /// Of the entries that it still has.
    kept: Totals,
    /// Of its row.
    footprint: u64,
    cursors: u32,
    open_cursors: u32,
    laggard: Option<Laggard>,
    trim: Trim,
    /// Its laggard was over its limit, so the next ones may be too.
    is_over: bool,
}

impl Log {
    pub fn is_open(&self) -> bool {
        self.open_cursors > 0
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn laggard(&self) -> Option<SessionRow> {
        self.laggard.map(|laggard| laggard.session)
    }

    /// What the laggard's owner is charged.
    pub fn charge(&self) -> u64 {
        self.laggard.map_or(0, |laggard| self.charge_from(laggard.charge_before))
    }

    /// Of the entries between two of its totals. Some may have expired, so this is an upper bound.
    pub fn size_between(&self, before: Size, end: Size) -> Size {
        let Size { messages, bytes } = end.minus(before);
        let kept = self.kept.size;
        Size { messages: messages.min(kept.messages), bytes: bytes.min(kept.bytes) }
    }

    /// Likewise the charge for its row and its entries from that total on.
    fn charge_from(&self, charge_before: u64) -> u64 {
        self.footprint + (self.tail.charge - charge_before).min(self.kept.charge)
    }

    /// No open cursor covers an entry up to this number.
    fn passed_by_all(&self) -> u64 {
        self.laggard.map_or(self.tail.size.messages, |laggard| laggard.number)
    }

    fn needs_sweep(&self) -> bool {
        self.is_over || self.trim.passes > 0
    }
}

#[derive(Default)]
pub struct Logs {
    all: BTreeMap<LogId, Log>,
    to_sweep: BTreeSet<LogId>,
    /// Those that the open transaction has changed, as they were before.
    undo: BTreeMap<LogId, Option<Log>>,
}

impl Logs {
    /// What one takes of the heap, in a tree whose nodes are two thirds full.
    pub const BYTES: u64 = size_of::<(LogId, Log)>() as u64 * 3 / 2;

    pub fn load(txn: &mut Transaction) -> Result<Self, Error> {
        let (mut logs, heap) = (Self::default(), txn.heap().clone());
        let (sql, counters, accounts, queue_sizes) = txn.sql_and_totals();
        let select = "SELECT id, trim_passes, trim_next, trim_reach, is_over, \
                      octet_length(filter), messages, bytes, charge, \
                      kept_messages, kept_bytes, kept_charge FROM log";
        sql.query(select, &[], |row| {
            let [id, passes, next, reach, is_over, filter] = row.integers();
            let totals_at = |column| Totals {
                size: Size { messages: row.integer(column), bytes: row.integer(column + 1) },
                charge: row.integer(column + 2),
            };
            let mut log = Log {
                tail: totals_at(6),
                kept: totals_at(9),
                footprint: footprint_of(filter),
                trim: Trim { passes: passes as u8, next, reach },
                is_over: is_over != 0,
                ..Log::default()
            };
            log.laggard = find_laggard(sql, LogId(id), log.tail)?;
            if let Some(laggard) = log.laggard {
                accounts.restore(laggard.owner, Holding::on_disk(log.charge()));
                queue_sizes.restore(laggard.owner, log.charge());
            }
            counters.session_bytes += log.footprint;
            logs.place(LogId(id), Some(log));
            if memory::has_room_to_load_index(&heap) {
                Ok(Continue(()))
            } else {
                Err(Error::NoMemory)
            }
        })?;
        Cursor::visit_all(sql, |cursor| {
            let log = logs.all.get_mut(&cursor.log).ok_or(Error::Corrupt)?;
            log.cursors += 1;
            log.open_cursors += u32::from(cursor.until.is_none());
            counters.session_bytes += CURSOR_BYTES;
            accounts.restore(cursor.owner, holding_of(&cursor));
            queue_sizes.restore(cursor.owner, backlog_of(&cursor));
            Ok(())
        })?;
        Ok(logs)
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    pub fn get(&self, id: LogId) -> Result<Log, Error> {
        self.all.get(&id).copied().ok_or(Error::Corrupt)
    }

    /// Those that have an open cursor.
    pub fn open_ids(&self) -> impl Iterator<Item = LogId> {
        self.all.iter().filter(|(_, log)| log.is_open()).map(|(id, _)| *id)
    }

    pub fn create(&mut self, txn: &mut Transaction, filter: &str) -> Result<LogId, Error> {
        let id = LogId(txn.counters.next_position().get());
        txn.sql().execute("INSERT INTO log (id, filter) VALUES (?, ?)", values![id, filter])?;
        let log = Log { footprint: footprint_of(filter.len() as u64), ..Log::default() };
        txn.counters.session_bytes += log.footprint;
        self.set(txn, id, Some(log));
        Ok(id)
    }

    /// It is `counted` against that publisher. The caller counts the reference to the message.
    pub fn append(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        posting: Posting,
        counted: Option<Owner>,
    ) -> Result<(), Error> {
        let mut log = self.get(id)?;
        let publisher = contributions::add(txn, id.0, counted, posting.charge())?;
        LogEntry { before: log.tail, posting, publisher }.insert(txn, id)?;
        log.tail.add(&posting);
        log.kept.add(&posting);
        txn.counters.queued_messages += u64::from(log.open_cursors);
        self.set(txn, id, Some(log));
        Ok(())
    }

    /// The totals at the last entry that a cursor covers.
    pub fn end_of(&self, cursor: &Cursor) -> Result<Size, Error> {
        Ok(cursor.until.unwrap_or(self.get(cursor.log)?.tail.size))
    }

    /// The first that the cursor covers beyond the number `after`.
    pub fn next_entry(
        &self,
        sql: &Connection,
        cursor: &Cursor,
        after: u64,
    ) -> Result<Option<LogEntry>, Error> {
        LogEntry::next(sql, cursor.log, after, self.end_of(cursor)?.messages)
    }

    /// Whether the cursor has yet to read that message. It is a binary search.
    pub fn covers(
        &self,
        sql: &Connection,
        cursor: &Cursor,
        message: MessageId,
    ) -> Result<bool, Error> {
        let (mut low, mut high) = (cursor.number, self.end_of(cursor)?.messages);
        while low < high {
            let middle = low.midpoint(high);
            match self.next_entry(sql, cursor, middle)? {
                Some(entry) if entry.posting.message == message => return Ok(true),
                Some(entry) if entry.posting.message < message => low = entry.number(),
                Some(_) | None => high = middle,
            }
        }
        Ok(false)
    }

    /// It starts at the log's end.
    pub fn open_cursor(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        (session, owner): (SessionRow, Owner),
        options: Options,
    ) -> Result<(), Error> {
        let mut log = self.get(id)?;
        let (start, charge) = (log.tail.size.messages, CURSOR_BYTES);
        let cursor =
            Cursor { session, log: id, start, number: start, until: None, options, owner, charge };
        cursor.save(txn.sql())?;
        txn.counters.session_bytes += CURSOR_BYTES;
        charge_for(txn, &cursor);
        (log.cursors, log.open_cursors) = (log.cursors + 1, log.open_cursors + 1);
        self.set_with_new_laggard(txn, id, log)
    }

    /// Says whether it stays, for what it has yet to read. It is charged for that in full.
    pub fn close_cursor(
        &mut self,
        txn: &mut Transaction,
        mut cursor: Cursor,
    ) -> Result<bool, Error> {
        let mut log = self.get(cursor.log)?;
        let Some(next) = self.next_entry(txn.sql(), &cursor, cursor.number)? else {
            return self.delete_cursor(txn, cursor).map(|()| false);
        };
        refund_for(txn, &cursor);
        cursor.charge += log.charge_from(next.before.charge);
        cursor.until = Some(log.tail.size);
        charge_for(txn, &cursor);
        cursor.save(txn.sql())?;
        log.open_cursors -= 1;
        self.set_with_new_laggard(txn, cursor.log, log).map(|()| true)
    }

    /// Its session is charged to another account from now on.
    pub fn set_owner(
        &mut self,
        txn: &mut Transaction,
        mut cursor: Cursor,
        owner: Owner,
    ) -> Result<(), Error> {
        refund_for(txn, &cursor);
        cursor.owner = owner;
        charge_for(txn, &cursor);
        cursor.save(txn.sql())?;
        self.set_with_new_laggard(txn, cursor.log, self.get(cursor.log)?)
    }

    pub fn delete_cursor(&mut self, txn: &mut Transaction, cursor: Cursor) -> Result<(), Error> {
        let mut log = self.get(cursor.log)?;
        cursor.delete(txn.sql())?;
        count_as_read(txn, self.end_of(&cursor)?.messages - cursor.number);
        txn.counters.session_bytes -= CURSOR_BYTES;
        refund_for(txn, &cursor);
        log.cursors -= 1;
        log.open_cursors -= u32::from(cursor.until.is_none());
        if cursor.until.is_some() || log.cursors == 0 {
            order_trim(txn, &mut log);
        }
        self.set_with_new_laggard(txn, cursor.log, log)
    }

    /// Moves it on to `number`, and says whether it stays. A closed one goes at its end.
    pub fn advance(
        &mut self,
        txn: &mut Transaction,
        cursor: Cursor,
        number: u64,
    ) -> Result<bool, Error> {
        if cursor.until.is_some_and(|until| number >= until.messages) {
            return self.delete_cursor(txn, cursor).map(|()| false);
        }
        count_as_read(txn, number - cursor.number);
        Cursor { number, ..cursor }.save(txn.sql())?;
        let mut log = self.get(cursor.log)?;
        if cursor.until.is_some() {
            order_trim(txn, &mut log);
            self.set(txn, cursor.log, Some(log));
        } else if log.laggard() == Some(cursor.session) {
            self.set_with_new_laggard(txn, cursor.log, log)?;
        }
        Ok(true)
    }

    /// Moves the laggard past its oldest entries until the rest are within both limits, and gives
    /// their number. That is a binary search, however many they are.
    pub fn drop_oldest(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        limit: Size,
        max_charge: u64,
    ) -> Result<u64, Error> {
        let (log, cursor) = (self.get(id)?, Cursor::laggard(txn.sql(), id)?.ok_or(Error::Corrupt)?);
        let (mut low, mut high) = (cursor.number, log.tail.size.messages);
        while low < high {
            let middle = low.midpoint(high);
            let before =
                self.next_entry(txn.sql(), &cursor, middle)?.map_or(log.tail, |it| it.before);
            let size = log.size_between(before.size, log.tail.size);
            if size.is_within(limit) && log.charge_from(before.charge) <= max_charge {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        txn.counters.dropped_oldest += low - cursor.number;
        self.advance(txn, cursor, low).map(|_| low - cursor.number)
    }

    pub fn expire(&mut self, txn: &mut Transaction, id: LogId, number: u64) -> Result<(), Error> {
        let entry = LogEntry::next(txn.sql(), id, number - 1, number)?.ok_or(Error::Corrupt)?;
        let mut log = self.get(id)?;
        entry.delete(txn, id)?;
        log.kept.remove(&entry.posting);
        self.set_with_new_laggard(txn, id, log)?;
        for _ in 0..MAX_MOVED_BY_EXPIRY {
            let Some(cursor) = Cursor::laggard(txn.sql(), id)? else { break };
            let next = self.next_entry(txn.sql(), &cursor, cursor.number)?;
            let gap_end = next.map_or(self.end_of(&cursor)?, |it| it.before.size).messages;
            if gap_end == cursor.number {
                break;
            }
            txn.counters.expired_messages += gap_end - cursor.number;
            self.advance(txn, cursor, gap_end)?;
        }
        Ok(())
    }

    pub fn set_over(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        is_over: bool,
    ) -> Result<(), Error> {
        txn.schedule.has_garbage |= is_over;
        self.set(txn, id, Some(Log { is_over, ..self.get(id)? }));
        Ok(())
    }

    /// The one whose turn it is, of those that are over a limit or may have entries to delete.
    pub fn next_to_sweep(&self, after: LogId) -> Option<LogId> {
        let later = self.to_sweep.range((Excluded(after), Unbounded)).next();
        later.or(self.to_sweep.first()).copied()
    }

    pub fn next_to_trim(&self) -> Option<LogId> {
        self.to_sweep.iter().copied().find(|id| self.all[id].trim.passes > 0)
    }

    /// Deletes some of the entries that no cursor covers, and at last a log that has no cursor.
    pub fn trim(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let mut log = self.get(id)?;
        let end = log.passed_by_all();
        while log.trim.passes > 0 && !budget.is_spent(txn) {
            let closed = match log.cursors > log.open_cursors {
                true => cursor::next_closed(txn.sql(), id, log.trim.next, end)?,
                false => None,
            };
            let gap_end = closed.map_or(end, |[number, _]| number);
            budget.spend(1);
            if let Some(entry) = LogEntry::next(txn.sql(), id, log.trim.reach, gap_end)? {
                entry.delete(txn, id)?;
                log.kept.remove(&entry.posting);
            } else if let Some([number, until]) = closed {
                (log.trim.next, log.trim.reach) = (number + 1, log.trim.reach.max(until));
            } else {
                log.trim = Trim { passes: log.trim.passes - 1, ..Trim::default() };
            }
        }
        if log.cursors > 0 || log.trim.passes > 0 {
            self.set(txn, id, Some(log));
            return Ok(());
        }
        txn.counters.session_bytes -= log.footprint;
        self.set(txn, id, None);
        txn.sql().execute("DELETE FROM log WHERE id = ?", values![id])
    }

    /// Writes the rows of those that have changed, before a commit.
    pub fn save(&self, sql: &Connection) -> Result<(), Error> {
        for (&id, log) in self.undo.keys().filter_map(|id| self.all.get_key_value(id)) {
            let Log { tail, kept, trim, is_over, .. } = *log;
            sql.execute(
                "UPDATE log SET messages = ?, bytes = ?, charge = ?, \
                 kept_messages = ?, kept_bytes = ?, kept_charge = ?, \
                 trim_passes = ?, trim_next = ?, trim_reach = ?, is_over = ? WHERE id = ?",
                values![
                    tail.size.messages,
                    tail.size.bytes,
                    tail.charge,
                    kept.size.messages,
                    kept.size.bytes,
                    kept.charge,
                    trim.passes,
                    trim.next,
                    trim.reach,
                    is_over,
                    id
                ],
            )?;
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }

    pub fn roll_back(&mut self) {
        while let Some((id, before)) = self.undo.pop_first() {
            self.place(id, before);
        }
    }

    /// Like [`Self::set`], after a cursor has come, gone or moved.
    fn set_with_new_laggard(
        &mut self,
        txn: &mut Transaction,
        id: LogId,
        mut log: Log,
    ) -> Result<(), Error> {
        let passed = log.passed_by_all();
        log.laggard = find_laggard(txn.sql(), id, log.tail)?;
        if log.passed_by_all() > passed {
            order_trim(txn, &mut log);
        }
        self.set(txn, id, Some(log));
        Ok(())
    }

    /// Every change goes through here, so the laggard's owner is always charged [`Log::charge`].
    fn set(&mut self, txn: &mut Transaction, id: LogId, log: Option<Log>) {
        let before = self.place(id, log);
        let charged = |log: Log| Some((log.laggard?.owner, log.charge()));
        let mut replace = |owner, old, new| {
            txn.accounts.replace(owner, Holding::on_disk(old), Holding::on_disk(new));
            txn.queue_sizes.replace(owner, old, new);
        };
        match (before.and_then(charged), log.and_then(charged)) {
            (Some((from, old)), Some((to, new))) if from == to => replace(to, old, new),
            (from, to) => {
                from.into_iter().for_each(|(owner, old)| replace(owner, old, 0));
                to.into_iter().for_each(|(owner, new)| replace(owner, 0, new));
            }
        }
        self.undo.entry(id).or_insert(before);
    }

    fn place(&mut self, id: LogId, log: Option<Log>) -> Option<Log> {
        if log.is_some_and(|log| log.needs_sweep()) {
            self.to_sweep.insert(id);
        } else {
            self.to_sweep.remove(&id);
        }
        match log {
            Some(log) => self.all.insert(id, log),
            None => self.all.remove(&id),
        }
    }
}

pub fn find(sql: &Connection, filter: &str) -> Result<Option<LogId>, Error> {
    Ok(sql.integers("SELECT id FROM log WHERE filter = ?", values![filter])?.map(|[id]| LogId(id)))
}

pub fn filter(sql: &Connection, id: LogId) -> Result<Shared, Error> {
    let select = "SELECT filter FROM log WHERE id = ?";
    sql.first(select, values![id], |row| Ok(Rc::new(row.text(0)?.into())))?.ok_or(Error::Corrupt)
}

/// A closed one has no subscription that is charged for the heap, and may be all that keeps its log.
fn holding_of(cursor: &Cursor) -> Holding {
    Holding { disk: cursor.charge, heap: if cursor.until.is_some() { Logs::BYTES } else { 0 } }
}

/// An open one's is charged with its log.
fn backlog_of(cursor: &Cursor) -> u64 {
    if cursor.until.is_some() { cursor.charge } else { 0 }
}

fn charge_for(txn: &mut Transaction, cursor: &Cursor) {
    txn.accounts.charge(cursor.owner, holding_of(cursor));
    txn.queue_sizes.replace(cursor.owner, 0, backlog_of(cursor));
}

fn refund_for(txn: &mut Transaction, cursor: &Cursor) {
    txn.accounts.refund(cursor.owner, holding_of(cursor));
    txn.queue_sizes.replace(cursor.owner, backlog_of(cursor), 0);
}

/// The filter is in the row, and in its index.
fn footprint_of(filter_bytes: u64) -> u64 {
    2 * footprint::keyed_row(filter_bytes)
}

fn find_laggard(sql: &Connection, id: LogId, tail: Totals) -> Result<Option<Laggard>, Error> {
    let Some(Cursor { session, owner, number, .. }) = Cursor::laggard(sql, id)? else {
        return Ok(None);
    };
    let next = LogEntry::next(sql, id, number, tail.size.messages)?;
    let charge_before = next.map_or(tail, |entry| entry.before).charge;
    Ok(Some(Laggard { session, owner, number, charge_before }))
}

fn order_trim(txn: &mut Transaction, log: &mut Log) {
    log.trim.passes = if log.trim.next > 0 { 2 } else { 1 };
    txn.schedule.has_garbage = true;
}

fn count_as_read(txn: &mut Transaction, entries: u64) {
    txn.counters.queued_messages = txn.counters.queued_messages.saturating_sub(entries);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::columns::Expiry;
    use crate::store::testing;

    struct Fixture {
        txn: Transaction,
        logs: Logs,
        id: LogId,
    }

    impl Fixture {
        fn new() -> Self {
            let (mut txn, mut logs) = (testing::transaction(), Logs::default());
            let id = logs.create(&mut txn, "t").unwrap();
            Self { txn, logs, id }
        }

        fn open(&mut self, session: u64) {
            let reader = (SessionRow(session), Owner(session));
            self.logs.open_cursor(&mut self.txn, self.id, reader, Options(1)).unwrap();
        }

        fn cursor(&self, session: u64) -> Cursor {
            Cursor::of_session(self.txn.sql(), SessionRow(session)).unwrap()[0]
        }

        fn append(&mut self) -> MessageId {
            let message = testing::message(&mut self.txn, "t", 1);
            let posting =
                Posting { message, bytes: 2, qos: 1, expiry: Expiry::NEVER, author: None };
            self.logs.append(&mut self.txn, self.id, posting, None).unwrap();
            message
        }

        fn advance(&mut self, session: u64, number: u64) {
            let cursor = self.cursor(session);
            self.logs.advance(&mut self.txn, cursor, number).unwrap();
            while let Some(id) = self.logs.next_to_sweep(LogId(0)) {
                let mut budget = Budget::new(&self.txn);
                self.logs.trim(&mut self.txn, id, &mut budget).unwrap();
            }
        }

        fn holds_backlog(&self, session: u64) -> bool {
            self.txn.accounts.get(Owner(session)).disk > CURSOR_BYTES
        }
    }

    #[test]
    fn a_backlog_is_charged_only_to_whoever_is_furthest_behind() {
        let mut fixture = Fixture::new();
        (1..=3).for_each(|session| fixture.open(session));
        fixture.append();
        assert_eq!([1, 2, 3].map(|it| fixture.holds_backlog(it)), [true, false, false]);
        fixture.advance(1, 1);
        assert_eq!([1, 2, 3].map(|it| fixture.holds_backlog(it)), [false, true, false]);
        assert_eq!(fixture.txn.counters.queued_messages, 2);
    }

    #[test]
    fn a_closed_cursor_keeps_its_own_entries_and_no_later_ones() {
        let mut fixture = Fixture::new();
        (1..=2).for_each(|session| fixture.open(session));
        let kept = fixture.append();
        let cursor = fixture.cursor(1);
        assert_eq!(fixture.logs.close_cursor(&mut fixture.txn, cursor), Ok(true));
        let [read, unread] = [(); 2].map(|()| fixture.append());
        fixture.advance(2, 2);
        let stored = |it: &Fixture| [kept, read, unread].map(|id| testing::is_stored(&it.txn, id));
        assert_eq!(stored(&fixture), [true, false, true]);
        fixture.advance(1, 1);
        assert_eq!(stored(&fixture), [false, false, true]);
        assert_eq!(fixture.txn.accounts.get(Owner(1)), Holding::default());
    }

    #[test]
    fn the_laggard_drops_exactly_what_is_over_its_limit() {
        let mut fixture = Fixture::new();
        fixture.open(1);
        (0..100).for_each(|_| _ = fixture.append());
        let Fixture { txn, logs, id } = &mut fixture;
        assert_eq!(logs.drop_oldest(txn, *id, Size { messages: 30, bytes: 99 }, u64::MAX), Ok(70));
        assert_eq!(logs.drop_oldest(txn, *id, Size { messages: 30, bytes: 9 }, u64::MAX), Ok(26));
    }
}
