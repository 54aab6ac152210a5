//! The table `subscription`, with which it keeps the index and the logs in step.
//!
//! The only subscriber of a filter gets its messages as rows of its own queue. Once a second one
//! comes, the filter has a log, and each of them a cursor in it.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_database::footprint;
use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Shared, join};
use bulkhead_protocol_mqtt::store::{Item, MAX_SUBSCRIPTIONS, Options, PAGE_BYTES, PAGE_MESSAGES};
use bulkhead_routing::{MAX_FILTER_LEVELS, Trie};
use bulkhead_settings::StoreSettings;
use bulkhead_sqlite::{Connection, Error, Row, values};
use bulkhead_topic::validate_filter;

use crate::store::accounts::{Accounts, Holding};
use crate::store::columns::{LogId, Owner, SessionRow, Size};
use crate::store::logs::{self, Cursor, Logs};
use crate::store::policy::{Policy, Standing};
use crate::store::queues::{Queue, scans};
use crate::store::reply::Failure;
use crate::store::request::text;
use crate::store::sessions::index::{Index, Slot};
use crate::store::sessions::shapes;
use crate::store::space::DiskRoom;
use crate::store::transaction::Transaction;
use crate::store::{key, memory, owners, retained, shares};

/// Of one session. That bounds the work of a fetch. Its further subscriptions get rows.
pub const MAX_CURSORS: u64 = 128;
/// A log can only estimate what a session has queued if that has a limit of its own, or does not get
/// all of the log's messages. So this many such subscribers of a filter get rows instead.
const MAX_EXACT_SUBSCRIBERS: usize = 16;
/// What an ordinary device holds of the heap at most.
const MINIMUM_HEAP_SHARE: u64 = 2 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Subscription {
    pub options: Options,
    /// The session that queues for a shared filter.
    pub group: Option<SessionRow>,
}

/// Where a subscription's messages are put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Placement {
    Queue = 0,
    Log = 1,
    /// Nowhere, while the rules allow none of its topics. A link's are too, as it gets its messages
    /// by the settings.
    Withdrawn = 2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stored {
    subscription: Subscription,
    placement: Placement,
}

impl Stored {
    fn read(row: &Row<'_>) -> Result<Self, Error> {
        let [options, group, placement] = row.integers();
        let placements = [Placement::Queue, Placement::Log, Placement::Withdrawn];
        let placement = *placements.get(placement as usize).ok_or(Error::Corrupt)?;
        let (options, group) = (Options(options as u32), (group != 0).then_some(SessionRow(group)));
        Ok(Self { subscription: Subscription { options, group }, placement })
    }

    fn find(sql: &Connection, session: SessionRow, filter: &str) -> Result<Option<Self>, Error> {
        let select = "SELECT qos | options, group_session, placement FROM subscription \
                      WHERE session = ? AND filter = ?";
        sql.first(select, values![session, filter], Self::read)
    }

    /// What the index holds of it. A member of a group queues nothing itself.
    fn indexed(self) -> Option<Options> {
        let Subscription { options, group } = self.subscription;
        (group.is_none() && self.placement == Placement::Queue).then_some(options)
    }
}

/// Whichever way it is placed, and even if other filters have the same levels.
fn cost(filter: &str) -> Holding {
    let heap = Trie::SUBSCRIPTION_BYTES + filter.split('/').count() * Trie::LEVEL_BYTES;
    let disk = footprint::keyed_row(filter.len() as u64) + shapes::charge(filter);
    Holding { disk, heap: heap as u64 }
}

/// Fills an index that has every session already.
pub fn load(txn: &mut Transaction, index: &mut Index, logs: &Logs) -> Result<(), Error> {
    let heap = txn.heap().clone();
    let (sql, counters, accounts, _) = txn.sql_and_totals();
    let check = |is_added: bool| match is_added && memory::has_room_to_load_index(&heap) {
        true => Ok(()),
        false => Err(Error::NoMemory),
    };
    let select =
        "SELECT qos | options, group_session, placement, session, filter FROM subscription";
    sql.query(select, &[], |row| {
        let (stored, session, filter) =
            (Stored::read(row)?, SessionRow(row.integer(3)), row.text(4)?);
        let slot = index.slot_of_any(session).ok_or(Error::Corrupt)?;
        validate_filter(filter).map_err(|_| Error::Corrupt)?;
        if index.slot_of(session).is_some() {
            index.restore_holding(slot, cost(filter));
            accounts.restore(index.owner(slot), cost(filter));
            counters.session_bytes += cost(filter).disk;
        }
        check(stored.indexed().is_none_or(|it| index.restore_filter(slot, filter, it).is_ok()))?;
        Ok::<_, Error>(Continue(()))
    })?;
    for log in logs.open_ids() {
        let filter = logs::filter(sql, log)?;
        validate_filter(text(&filter)).map_err(|_| Error::Corrupt)?;
        check(index.restore_log(log, text(&filter)).is_ok())?;
    }
    Ok(())
}

/// A page of those whose filters sort beyond `after`, and whether there are more.
pub fn list(
    txn: &Transaction,
    session: SessionRow,
    after: &str,
) -> Result<(Vec<(Item, Shared)>, bool), Failure> {
    let (mut items, mut bytes, mut has_more) = (Vec::new(), 0, false);
    let select = "SELECT qos | options, filter FROM subscription \
                  WHERE session = ? AND filter > ? ORDER BY filter";
    txn.sql().query(select, values![session, after], |row| {
        has_more = items.len() >= PAGE_MESSAGES || bytes >= PAGE_BYTES;
        if has_more {
            return Ok::<_, Failure>(Break(()));
        }
        let filter = join(&[row.bytes(1)?], txn.heap())?;
        bytes += filter.len();
        items.push((Item::Subscription { options: Options(row.integer(0) as u32) }, filter));
        Ok(Continue(()))
    })?;
    Ok((items, has_more))
}

/// One of the group's members, with its filter. Its session may have ended.
pub fn find_member(
    sql: &Connection,
    group: SessionRow,
) -> Result<Option<(SessionRow, Shared)>, Error> {
    let select = "SELECT session, filter FROM subscription \
                  WHERE group_session > 0 AND group_session = ? LIMIT 1";
    sql.first(select, values![group], |row| {
        Ok((SessionRow(row.integer(0)), Rc::new(row.text(1)?.into())))
    })
}

pub fn group_of(
    sql: &Connection,
    member: SessionRow,
    filter: &str,
) -> Result<Option<SessionRow>, Error> {
    Ok(Stored::find(sql, member, filter)?.and_then(|stored| stored.subscription.group))
}

pub fn set_group(
    sql: &Connection,
    member: SessionRow,
    filter: &str,
    group: SessionRow,
) -> Result<(), Error> {
    let update = "UPDATE subscription SET group_session = ? WHERE session = ? AND filter = ?";
    sql.execute(update, values![group, member, filter])
}

pub fn first_filter(sql: &Connection, session: SessionRow) -> Result<Option<Shared>, Error> {
    let select = "SELECT filter FROM subscription WHERE session = ? LIMIT 1";
    sql.first(select, values![session], |row| Ok(Rc::new(row.text(0)?.into())))
}

/// All that a change of a subscription touches.
pub struct Subscriptions<'a> {
    pub txn: &'a mut Transaction,
    pub index: &'a mut Index,
    pub logs: &'a mut Logs,
    pub settings: &'a Rc<StoreSettings>,
}

pub fn policy(index: &Index, settings: &Rc<StoreSettings>, queue: &Queue) -> Policy {
    let standing =
        index.standing(queue.session, || Standing::resolve(settings, &queue.key, queue.port));
    Policy { settings: settings.clone(), standing, key: queue.key.clone() }
}

pub fn heap_pool(txn: &Transaction, index: &Index, logs: &Logs) -> Pool {
    let accounts = txn.accounts.count() + txn.queue_sizes.count();
    let used = index.heap_bytes() + logs.count() * Logs::BYTES + accounts * Accounts::BYTES;
    Pool { capacity: txn.capacity.heap, used, minimum_share: MINIMUM_HEAP_SHARE }
}

impl Subscriptions<'_> {
    /// Begins the transaction if a session that holds `part` may take more. The operator's and a
    /// link's may use the reserve.
    pub fn admit(
        &mut self,
        (owner, policy): (Owner, &Policy),
        part: Holding,
        wanted: Holding,
    ) -> Result<(), Failure> {
        if policy.standing == Standing::Link {
            return self.txn.begin_adding_reserved(wanted.disk as usize, 1);
        }
        let (disk, heap) = (self.txn.disk_pool(), heap_pool(self.txn, self.index, self.logs));
        let percent = policy.share_percent();
        let max_heap =
            shares::allowance(heap, percent, self.txn.accounts.get(owner).heap, part.heap);
        let is_admitted = (part.heap + wanted.heap <= max_heap
            && shares::admits(self.txn, (owner, percent), part.disk, wanted.disk)?)
            || (policy.is_operator()
                && self.txn.accounts.get(owner).heap <= 16 * MINIMUM_HEAP_SHARE
                && disk.admits_reserved(wanted.disk)
                && heap.admits_reserved(wanted.heap));
        let (held, name) =
            (self.txn.accounts.get(owner), || Some(owners::name_in_key(owner, &policy.key)));
        let lacks_heap = part.heap + wanted.heap > max_heap;
        let share = if lacks_heap || is_admitted { (heap, held.heap) } else { (disk, held.disk) };
        let refused = (!is_admitted).then_some("a new session or subscription");
        shares::note_account(self.txn, (owner, percent), share, name, refused);
        match (is_admitted && self.txn.room.has_heap, policy.is_operator()) {
            (false, _) => Err(Failure::Full),
            (true, true) => self.txn.begin_adding_reserved(wanted.disk as usize, 1),
            (true, false) => self.txn.begin_adding(wanted.disk as usize, 1),
        }
    }

    /// For what a session holds beside its queue and its cursors.
    pub fn charge(&mut self, slot: Slot, holding: Holding) {
        self.index.set_holding(slot, self.index.holding(slot).plus(holding));
        self.txn.accounts.charge(self.index.owner(slot), holding);
        self.txn.counters.session_bytes += holding.disk;
    }

    pub fn refund(&mut self, slot: Slot, holding: Holding) {
        self.index.set_holding(slot, self.index.holding(slot).minus(holding));
        self.txn.accounts.refund(self.index.owner(slot), holding);
        self.txn.counters.session_bytes -= holding.disk;
    }

    /// `with_retained`, the retained messages above QoS 0 join the session's queue.
    pub fn subscribe(
        &mut self,
        session: SessionRow,
        tail: &Shared,
        subscription: Subscription,
        with_retained: bool,
    ) -> Result<(), Failure> {
        let (slot, filter) = (self.index.slot_of(session).ok_or(Failure::NoSession)?, text(tail));
        let mut queue = Queue::load(self.txn.sql(), session)?;
        if key::is_link(&queue.key) {
            return Ok(());
        }
        let policy = policy(self.index, self.settings, &queue);
        let old = Stored::find(self.txn.sql(), session, filter)?;
        let new = self.place(&queue, &policy, filter, subscription, old)?;
        let scans = with_retained
            && subscription.options.qos() > 0
            && retained::has_candidate(self.txn.sql(), filter)?;
        let is_same = old.is_some_and(|old| old.subscription == subscription);
        if is_same && !scans && (old == Some(new) || !self.txn.is_writable()) {
            return Ok(());
        }

        let scan = Holding::on_disk(if scans { scans::charge(filter, "") } else { 0 });
        let part = self.index.holding(slot);
        if old.is_none() {
            let is_too_deep = filter.split('/').count() > MAX_FILTER_LEVELS;
            if is_too_deep
                || queue.subscriptions >= MAX_SUBSCRIPTIONS.into()
                || !shapes::admits(self.txn.sql(), queue.owner, filter)?
            {
                return Err(Failure::Full);
            }
            self.admit((queue.owner, &policy), part, cost(filter).plus(scan))?;
            self.charge(slot, cost(filter));
            shapes::add(self.txn.sql(), (session, queue.owner), filter)?;
            queue.subscriptions += 1;
        } else if scans && queue.scans >= queue.subscriptions {
            self.admit((queue.owner, &policy), Holding::on_disk(queue.held()), scan)?;
        } else {
            // A client that is over its share must be able to come back, to take its messages.
            self.txn.begin()?;
        }
        self.change(&mut queue, tail, old, Some(new))?;
        if scans {
            scans::add(self.txn, &mut queue, filter, subscription.options)?;
        }
        Ok(queue.save(self.txn)?)
    }

    /// Gives the group that the session has left with that, if any.
    pub fn unsubscribe(
        &mut self,
        session: SessionRow,
        tail: &Shared,
    ) -> Result<Option<SessionRow>, Failure> {
        let (slot, filter) = (self.index.slot_of(session).ok_or(Failure::NoSession)?, text(tail));
        let Some(old) = Stored::find(self.txn.sql(), session, filter)? else { return Ok(None) };
        let mut queue = Queue::load(self.txn.sql(), session)?;
        if key::is_link(&queue.key) {
            return Ok(None);
        }
        self.txn.begin()?;
        self.change(&mut queue, tail, Some(old), None)?;
        self.refund(slot, cost(filter));
        queue.subscriptions = queue.subscriptions.saturating_sub(1);
        queue.save(self.txn)?;
        Ok(old.subscription.group)
    }

    /// Begins, changes or ends a link's subscription. The transaction has begun.
    pub fn set_for_link(
        &mut self,
        queue: &mut Queue,
        tail: &Shared,
        options: Option<Options>,
    ) -> Result<(), Failure> {
        let (slot, filter) = (self.index.slot_of(queue.session).ok_or(Error::Corrupt)?, text(tail));
        let old = Stored::find(self.txn.sql(), queue.session, filter)?;
        if old.is_some() {
            self.refund(slot, cost(filter));
            queue.subscriptions = queue.subscriptions.saturating_sub(1);
        }
        if options.is_some() {
            self.charge(slot, cost(filter));
            queue.subscriptions += 1;
        }
        let subscription = options.map(|options| Subscription { options, group: None });
        let new = subscription
            .map(|subscription| Stored { subscription, placement: Placement::Withdrawn });
        self.change(queue, tail, old, new)
    }

    /// Places a subscription anew, as the settings and its filter's other subscribers are now.
    pub fn review(&mut self, session: SessionRow, tail: &Shared) -> Result<(), Failure> {
        let (sql, filter) = (self.txn.sql(), text(tail));
        if self.index.slot_of(session).is_none() {
            return Ok(());
        }
        let Some(old) = Stored::find(sql, session, filter)? else { return Ok(()) };
        let mut queue = Queue::load(sql, session)?;
        let policy = policy(self.index, self.settings, &queue);
        let new = self.place(&queue, &policy, filter, old.subscription, Some(old))?;
        if new != old {
            self.txn.begin()?;
            self.change(&mut queue, tail, Some(old), Some(new))?;
            queue.save(self.txn)?;
        }
        Ok(())
    }

    /// For a session that has ended. Gives the group that it has left with that, if any.
    pub fn collect(
        &mut self,
        session: SessionRow,
        tail: &Shared,
    ) -> Result<Option<SessionRow>, Failure> {
        let slot = self.index.slot_of_any(session).ok_or(Error::Corrupt)?;
        let old = Stored::find(self.txn.sql(), session, text(tail))?.ok_or(Error::Corrupt)?;
        self.index.set_filter(slot, tail, old.indexed(), None)?;
        delete(self.txn.sql(), session, text(tail))?;
        Ok(old.subscription.group)
    }

    /// For a session that is ending.
    pub fn delete_cursors(&mut self, session: SessionRow) -> Result<(), Failure> {
        for cursor in Cursor::of_session(self.txn.sql(), session)? {
            self.logs.delete_cursor(self.txn, cursor)?;
            if cursor.until.is_none() {
                self.unlist_if_closed(cursor.log)?;
            }
        }
        Ok(())
    }

    fn place(
        &mut self,
        queue: &Queue,
        policy: &Policy,
        filter: &str,
        subscription: Subscription,
        old: Option<Stored>,
    ) -> Result<Stored, Error> {
        let placed = |placement| Ok(Stored { subscription, placement });
        if policy.standing == Standing::Link {
            return placed(Placement::Withdrawn);
        } else if subscription.group.is_some() || subscription.options.qos() == 0 {
            return placed(Placement::Queue);
        } else if !policy.may_read_any(filter) {
            return placed(Placement::Withdrawn);
        } else if policy.is_narrowed(filter) {
            // In a log, it would fall behind by what it may not read.
            return placed(Placement::Queue);
        }
        let others = self.index.subscribers_of(filter, queue.session, MAX_EXACT_SUBSCRIBERS).len();
        let must_be_exact = policy.limit() != Size::UNLIMITED
            || subscription.options.no_local()
            || !policy.may_read_all(filter);
        if must_be_exact && others < MAX_EXACT_SUBSCRIBERS {
            return placed(Placement::Queue);
        } else if old == Some(Stored { subscription, placement: Placement::Log }) {
            return placed(Placement::Log);
        }
        let has_log = self.find_open_log(filter)?.is_some();
        // Rows cost more in the long run, but need no room now.
        let row_bytes = 4 * cost(filter).disk;
        let has_room = self.txn.room.disk == DiskRoom::Enough
            && self.txn.disk_pool().admits(100, 0, row_bytes)
            && (has_log
                || (self.txn.room.has_heap
                    && heap_pool(self.txn, self.index, self.logs).admits(100, 0, Logs::BYTES)));
        let uses_log = (has_log || others > 0) && queue.cursors < MAX_CURSORS && has_room;
        placed(if uses_log { Placement::Log } else { Placement::Queue })
    }

    fn find_open_log(&self, filter: &str) -> Result<Option<LogId>, Error> {
        let Some(id) = logs::find(self.txn.sql(), filter)? else { return Ok(None) };
        Ok(self.logs.get(id)?.is_open().then_some(id))
    }

    /// What the old one has yet to deliver stays.
    fn change(
        &mut self,
        queue: &mut Queue,
        tail: &Shared,
        old: Option<Stored>,
        new: Option<Stored>,
    ) -> Result<(), Failure> {
        if old == new {
            return Ok(());
        }
        let (session, filter) = (queue.session, text(tail));
        let slot = self.index.slot_of(session).ok_or(Error::Corrupt)?;
        if old.is_some_and(|old| old.placement == Placement::Log) {
            let log = self.find_open_log(filter)?.ok_or(Error::Corrupt)?;
            let cursor = Cursor::find_open(self.txn.sql(), session, log)?;
            queue.cursors -= u64::from(!self.logs.close_cursor(self.txn, cursor)?);
            self.unlist_if_closed(log)?;
        }
        let [before, after] = [old, new].map(|stored| stored.and_then(Stored::indexed));
        self.index.set_filter(slot, tail, before, after)?;
        let Some(Stored { subscription: Subscription { options, group }, placement }) = new else {
            return Ok(delete(self.txn.sql(), session, filter)?);
        };
        let group = group.map_or(0, |group| group.0);
        self.txn.sql().execute(
            "INSERT OR REPLACE INTO subscription VALUES (?, ?, ?, NULL, ?, ?, ?)",
            values![session, filter, options.qos(), options.0 & !0b11, group, placement as u8],
        )?;
        if placement == Placement::Log {
            self.join_log(queue, tail, options)?;
        }
        Ok(())
    }

    fn join_log(
        &mut self,
        queue: &mut Queue,
        tail: &Shared,
        options: Options,
    ) -> Result<(), Failure> {
        let filter = text(tail);
        let log = match logs::find(self.txn.sql(), filter)? {
            Some(log) => log,
            None => self.logs.create(self.txn, filter)?,
        };
        let is_first = !self.logs.get(log)?.is_open();
        self.logs.open_cursor(self.txn, log, (queue.session, queue.owner), options)?;
        queue.cursors += 1;
        if is_first {
            self.index.add_log(log, tail)?;
            if let [only_other] = self.index.subscribers_of(filter, queue.session, 2)[..] {
                self.review(only_other, tail)?;
            }
        }
        Ok(())
    }

    /// A log without an open cursor gets no more messages.
    fn unlist_if_closed(&mut self, log: LogId) -> Result<(), Failure> {
        if !self.logs.get(log)?.is_open() {
            self.index.remove_log(log, &logs::filter(self.txn.sql(), log)?)?;
        }
        Ok(())
    }
}

fn delete(sql: &Connection, session: SessionRow, filter: &str) -> Result<(), Error> {
    shapes::remove(sql, session, filter)?;
    sql.execute(
        "DELETE FROM subscription WHERE session = ? AND filter = ?",
        values![session, filter],
    )
}
