//! The table `session`: sessions and shared groups, from their first opening to their end.

mod index;
mod leases;
mod review;
mod shapes;
mod subscriptions;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_database::footprint;
use bulkhead_fair_share::Pool;
use bulkhead_ipc::{OutOfMemory, Shared, join};
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::{Answer, NEVER, Options, RecordId, Remainder, SessionId};
use bulkhead_routing::Trie;
use bulkhead_settings::{QueueFull, StoreSettings};
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::is_shared;

use self::index::Index;
pub use self::index::{Destinations, InterestChanges};
pub use self::leases::{Close, Holder};
use self::leases::{DeferredCloses, Holders, Lease};
pub use self::subscriptions::Subscription;
use self::subscriptions::Subscriptions;
use crate::store::accounts::{Accounts, Holding};
use crate::store::columns::{Expiry, Owner, SessionRow};
use crate::store::delivery::Subscriber;
use crate::store::endings::{Ending, Endings, Eviction};
use crate::store::logs::{Cursor, Logs};
use crate::store::policy::{Policy, Standing};
use crate::store::queues::{self, Fetched, Identifiers, LinkRow, Queue, Wanted};
use crate::store::reply::{Failure, Page, Reply};
use crate::store::request::text;
use crate::store::routes::{self, Route};
use crate::store::shares::Held;
use crate::store::space::DiskRoom;
use crate::store::transaction::{Budget, MINIMUM_DISK_SHARE, Transaction};
use crate::store::wills::Wills;
use crate::store::{key, memory, mergers, receipts, shares};

const RECEIPT: Holding = Holding { disk: footprint::ROW, heap: 0 };
/// The sessions that one step of the sweep reads.
const PAGE_SESSIONS: u32 = 256;

#[derive(Clone, Copy)]
pub struct Open {
    /// With one, a session is made if need be, and charged to it.
    pub owner: Option<Owner>,
    /// An index into the settings' listeners.
    pub listener: u8,
    pub holder: Option<Holder>,
    /// The shard that opens it, whether it holds a lease or not.
    pub opener: Option<Holder>,
    pub expiry_s: u32,
}

/// What the shards must be told of a commit, before its answers.
pub struct Changes {
    pub interests: InterestChanges,
    pub evictions: Vec<Eviction>,
    /// The keys of the groups that have another queue now, or none.
    pub groups: Vec<Shared>,
}

pub struct Sessions {
    pub logs: Logs,
    index: Index,
    settings: Rc<StoreSettings>,
    routes: Rc<[Route]>,
    /// See [`review::digest`].
    settings_digest: u64,
    holders: Holders,
    deferred_closes: DeferredCloses,
    endings: Endings,
    /// Those whose member may have another role than their group. Each record empties it.
    unchecked_memberships: Vec<(SessionRow, Shared)>,
    /// The keys that the open transaction has given to a group, or taken from one.
    changed_groups: Vec<Shared>,
    /// The bits in which a [`SessionId`] differs from its row.
    losses_mask: u64,
}

/// Of a session without subscriptions. Its row may have a place in two indexes.
fn cost(key: &[u8]) -> Holding {
    Holding {
        disk: footprint::message(key.len() as u64) + footprint::ROW,
        heap: Index::SESSION_BYTES,
    }
}

impl Sessions {
    /// `hash_key` is the one that the shards have in common.
    pub fn load(txn: &mut Transaction, hash_key: &[u8; 16], cores: usize) -> Result<Self, Error> {
        let (mut index, heap) =
            (Index::new(hash_key).map_err(|_| Error::NoMemory)?, txn.heap().clone());
        let mut inherited = Accounts::default();
        let (sql, counters, accounts, queue_sizes) = txn.sql_and_totals();
        Queue::visit_from(sql, SessionRow(0), |queue| {
            let slot = index
                .restore(queue.session, &queue.key, queue.owner)
                .map_err(|_| Error::NoMemory)?;
            index.restore_holding(slot, cost(&queue.key));
            counters.session_bytes += cost(&queue.key).disk;
            accounts.restore(queue.owner, cost(&queue.key).plus(Holding::on_disk(queue.held())));
            inherited.restore(queue.owner, Holding::on_disk(queue.inherited()));
            queue_sizes.restore(queue.owner, queue.held() - queue.inherited());
            if memory::has_room_to_load_index(&heap) {
                Ok(Continue(()))
            } else {
                Err(Error::NoMemory)
            }
        })?;
        sql.query("SELECT session FROM abandoned", &[], |row| {
            index
                .restore_ended(SessionRow(row.integer(0)))
                .map(Continue)
                .map_err(|_| Error::NoMemory)
        })?;
        sql.query("SELECT session FROM receipt", &[], |row| {
            if let Some(slot) = index.slot_of(SessionRow(row.integer(0))) {
                index.restore_holding(slot, RECEIPT);
                counters.session_bytes += RECEIPT.disk;
                accounts.restore(index.owner(slot), RECEIPT);
            }
            Ok::<_, Error>(Continue(()))
        })?;
        txn.inherited = inherited;
        let logs = Logs::load(txn)?;
        subscriptions::load(txn, &mut index, &logs)?;
        txn.end_loading();
        Ok(Self {
            logs,
            index,
            settings: Rc::default(),
            routes: Rc::default(),
            settings_digest: 0,
            holders: Holders::new(cores),
            deferred_closes: DeferredCloses::default(),
            endings: Endings::default(),
            unchecked_memberships: Vec::new(),
            changed_groups: Vec::new(),
            losses_mask: u64::from(txn.database().root().losses) << SessionId::LOSSES_SHIFT,
        })
    }

    /// Limits follow at once. Subscriptions are placed anew by [`Self::review`].
    pub fn set_settings(&mut self, settings: Rc<StoreSettings>) {
        self.settings_digest = review::digest(&settings);
        self.routes = routes::of_links(&settings.links);
        self.settings = settings;
        self.index.forget_all_standings();
    }

    pub fn review(&mut self, txn: &mut Transaction, budget: &mut Budget) -> Result<(), Failure> {
        let digest = self.settings_digest;
        let mut memberships = core::mem::take(&mut self.unchecked_memberships);
        let outcome = review::step(&mut self.subscriptions(txn), digest, &mut memberships, budget);
        self.unchecked_memberships = memberships;
        outcome
    }

    pub fn policy(&self, queue: &Queue) -> Policy {
        subscriptions::policy(&self.index, &self.settings, queue)
    }

    pub fn is_held(&self, txn: &Transaction, session: SessionRow) -> Result<bool, Error> {
        Ok(Lease::load(txn.sql(), session)?.holder.is_some())
    }

    /// Its key or its port has changed, and with that perhaps its role.
    pub fn forget_role(&mut self, txn: &mut Transaction, session: SessionRow) -> Result<(), Error> {
        self.index.forget_standing(self.index.slot_of(session).ok_or(Error::Corrupt)?);
        review::order_for(txn, session)
    }

    pub fn settings(&self) -> &Rc<StoreSettings> {
        &self.settings
    }

    /// Of the links in the settings.
    pub fn routes(&self) -> &Rc<[Route]> {
        &self.routes
    }

    /// Whether a shard has opened it, and has neither closed it nor gone.
    pub fn is_in_use(&self, sql: &Connection, session: SessionRow) -> Result<bool, Error> {
        let select = "SELECT left_ms, last_holder FROM session WHERE id = ?";
        let [left_ms, last_holder] =
            sql.integers(select, values![session])?.ok_or(Error::Corrupt)?;
        Ok(left_ms == 0 && !self.is_holder_gone(last_holder))
    }

    /// For the column `last_holder`, which is the shard that last opened a session.
    pub fn is_holder_gone(&self, column: u64) -> bool {
        Holder::from_column(column).is_none_or(|holder| self.holders.is_gone(holder))
    }

    pub fn heap_pool(&self, txn: &Transaction) -> Pool {
        subscriptions::heap_pool(txn, &self.index, &self.logs)
    }

    fn subscriptions<'a>(&'a mut self, txn: &'a mut Transaction) -> Subscriptions<'a> {
        Subscriptions {
            txn,
            index: &mut self.index,
            logs: &mut self.logs,
            settings: &self.settings,
        }
    }

    pub fn count(&self) -> u32 {
        self.index.count()
    }

    pub fn interests(&self) -> &Trie {
        self.index.trie()
    }

    pub fn contains(&self, session: SessionRow) -> bool {
        self.index.slot_of(session).is_some()
    }

    /// The row of a session that a shard names.
    pub fn locate(&self, id: SessionId) -> Result<SessionRow, Failure> {
        let session = self.row_of(id);
        if self.contains(session) { Ok(session) } else { Err(Failure::NoSession) }
    }

    pub fn id_of(&self, session: SessionRow) -> Option<SessionId> {
        SessionId::new(session.0 ^ self.losses_mask)
    }

    fn row_of(&self, id: SessionId) -> SessionRow {
        SessionRow(id.get() ^ self.losses_mask)
    }

    pub fn destinations(
        &mut self,
        topic: &str,
        publisher: Option<SessionRow>,
    ) -> Result<Destinations, OutOfMemory> {
        self.index.destinations(topic, publisher)
    }

    /// Whatever an earlier shard on that core held is no longer in use.
    pub fn welcome(&mut self, txn: &mut Transaction, core: usize, incarnation: u64) {
        self.holders.welcome(core, incarnation);
        txn.schedule.has_garbage = true;
    }

    pub fn open(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        key: &[u8],
        open: Open,
    ) -> Result<Reply, Failure> {
        let mut found = self.find(txn.sql(), key)?;
        if let Some(session) = found
            && self.is_overdue(txn, session)?
            && self.expire(txn, wills, session)?
        {
            found = None;
        }
        let listener = self.settings.listeners.get(usize::from(open.listener));
        let port = listener.filter(|_| !key::is_group(key)).map_or(0, |(port, _)| *port);
        let (mut items, mut has_more) = (Vec::new(), false);
        let session = match found {
            Some(session) => {
                if !key::is_group(key) {
                    (items, has_more) = subscriptions::list(txn, session, "")?;
                }
                wills.cancel(txn, session)?;
                self.resume(txn, session, open, port)?;
                self.deferred_closes.cancel(session);
                // It joins its groups next, which must not wait for the review to come to it.
                let shared = items.iter().filter(|(_, filter)| is_shared(text(filter)));
                self.unchecked_memberships.extend(shared.map(|(_, it)| (session, it.clone())));
                session
            }
            None => self.create(txn, wills, key, open, port)?,
        };
        let session = self.id_of(session).ok_or(Error::Corrupt)?;
        let answer = Answer::Opened { session, is_resumed: found.is_some(), has_more };
        Ok(Reply { items, answer, tail: None })
    }

    /// The page that follows the filter `after`.
    pub fn list_subscriptions(
        &self,
        txn: &Transaction,
        id: SessionId,
        after: &str,
    ) -> Result<Reply, Failure> {
        let (items, has_more) = subscriptions::list(txn, self.locate(id)?, after)?;
        Ok(Reply {
            items,
            answer: Answer::Opened { session: id, is_resumed: true, has_more },
            tail: None,
        })
    }

    /// Writes only what differs, so that most sessions can be resumed while the disk fails.
    fn resume(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
        open: Open,
        port: u16,
    ) -> Result<(), Failure> {
        let lease = Lease { holder: open.holder, expiry_s: open.expiry_s, expiry: Expiry::NEVER };
        if Lease::load(txn.sql(), session)? != lease {
            txn.begin()?;
            lease.save(txn, session)?;
        }
        let queue = Queue::load(txn.sql(), session)?;
        let opener = Holder::to_column(open.opener);
        let select = "SELECT port, left_ms, last_holder FROM session WHERE id = ?";
        if txn.is_writable()
            && txn.sql().integers(select, values![session])? != Some([port.into(), 0, opener])
        {
            txn.begin()?;
            let update = "UPDATE session SET port = ?, left_ms = 0, last_holder = ? WHERE id = ?";
            txn.sql().execute(update, values![port, opener, session])?;
        }
        if txn.is_writable()
            && queue.port != port
            && Standing::resolve(&self.settings, &queue.key, port) != self.policy(&queue).standing
        {
            self.forget_role(txn, session)?;
            self.review(txn, &mut Budget::new(txn))?;
        }
        Ok(())
    }

    pub fn find(&self, sql: &Connection, key: &[u8]) -> Result<Option<SessionRow>, Error> {
        for session in self.index.candidates(key) {
            let select = "SELECT id FROM session WHERE id = ? AND key = ?";
            if sql.integers::<1>(select, values![session, key])?.is_some() {
                return Ok(Some(session));
            }
        }
        Ok(None)
    }

    /// Whether it would have ended by now, had the sweep come to it.
    fn is_overdue(&self, txn: &Transaction, session: SessionRow) -> Result<bool, Error> {
        let lease = Lease::load(txn.sql(), session)?;
        let is_orphan = lease.holder.is_some_and(|holder| self.holders.is_gone(holder));
        Ok(lease.expiry.has_passed(txn.now_ms()) || (is_orphan && lease.expiry_s == 0))
    }

    fn create(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        key: &[u8],
        open: Open,
        port: u16,
    ) -> Result<SessionRow, Failure> {
        let owner = open.owner.ok_or(Failure::NoSession)?;
        let group_filter =
            key::group_filter(key).map(|filter| join(&[filter.as_bytes()], txn.heap()));
        let group_filter = group_filter.transpose()?;
        let standing = Standing::resolve(&self.settings, key, port);
        let policy = Policy { settings: self.settings.clone(), standing, key: key.into() };
        self.subscriptions(txn).admit((owner, &policy), Holding::default(), cost(key))?;
        let session = SessionRow(txn.counters.next_position().get());
        let slot = self.index.add(session, key, owner)?;
        self.subscriptions(txn).charge(slot, cost(key));
        txn.sql().execute(
            "INSERT INTO session (id, key, max_messages, max_bytes, refuses, holder, expiry_s, \
             owner, port, left_ms, last_holder) VALUES (?, ?, 0, 0, 0, ?, ?, ?, ?, 0, ?)",
            values![
                session,
                key,
                Holder::to_column(open.holder),
                open.expiry_s,
                owner,
                port,
                Holder::to_column(open.opener)
            ],
        )?;
        if let Some(filter) = group_filter {
            // Each member's own options apply when it is given a message.
            let all = Subscription { options: Options::new(2, false, true, 0), group: None };
            if let Err(failure) = self.subscriptions(txn).subscribe(session, &filter, all, false) {
                if failure == Failure::Full {
                    self.remove(txn, wills, session)?;
                }
                return Err(failure);
            }
        }
        Ok(session)
    }

    pub fn subscribe(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        (session, filter): (SessionRow, &Shared),
        mut subscription: Subscription,
        with_retained: bool,
    ) -> Result<(), Failure> {
        if subscription.group.is_some()
            && let Some(earlier) = subscriptions::group_of(txn.sql(), session, text(filter))?
        {
            // The sweep would no longer find this member, and its client would miss the gap.
            if !self.contains(earlier) {
                self.end(txn, wills, session, Ending::GroupEnded)?;
                return Err(Failure::NoSession);
            }
            // A shard may have new settings before the store. The member changes its group only
            // when the store has them too, so that its backlog can follow it.
            subscription.group = Some(earlier);
        }
        let held = self.disk_held(txn, session)?;
        self.subscriptions(txn).subscribe(session, filter, subscription, with_retained)?;
        if let Some(group) = subscription.group.filter(|_| txn.is_writable()) {
            self.review_group_owner(txn, group, session)?;
        }
        self.end_if_overdrawn(txn, wills, session, held)
    }

    pub fn unsubscribe(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        filter: &Shared,
    ) -> Result<(), Failure> {
        let held = self.disk_held(txn, session)?;
        if let Some(group) = self.subscriptions(txn).unsubscribe(session, filter)? {
            note_member_gone(txn, group)?;
        }
        self.end_if_overdrawn(txn, wills, session, held)
    }

    pub fn take_unchecked_memberships(&mut self) -> Vec<(SessionRow, Shared)> {
        core::mem::take(&mut self.unchecked_memberships)
    }

    /// Has the review begin again, and so check every membership.
    pub fn check_all_memberships(&self, txn: &mut Transaction) -> Result<(), Error> {
        review::order_for_all(txn)
    }

    /// Unless that group has ended.
    pub fn group_of(
        &self,
        sql: &Connection,
        member: SessionRow,
        filter: &str,
    ) -> Result<Option<SessionRow>, Error> {
        Ok(subscriptions::group_of(sql, member, filter)?.filter(|&group| self.contains(group)))
    }

    /// One that no shard has asked for. It must be given a member.
    pub fn create_group(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        key: Shared,
        owner: Owner,
    ) -> Result<SessionRow, Failure> {
        let open =
            Open { owner: Some(owner), listener: 0, holder: None, opener: None, expiry_s: 0 };
        let group = self.create(txn, wills, &key, open, 0)?;
        self.changed_groups.push(key);
        Ok(group)
    }

    /// It has no subscription yet.
    pub fn create_link(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        key: &[u8],
    ) -> Result<SessionRow, Failure> {
        let owner = Some(key::owner(key));
        let open = Open { owner, listener: 0, holder: None, opener: None, expiry_s: NEVER };
        let session = self.create(txn, wills, key, open, 0)?;
        note_left(txn, session).map(|()| session)
    }

    /// Begins, changes or ends a link's subscription. The transaction has begun.
    pub fn set_link_filter(
        &mut self,
        txn: &mut Transaction,
        queue: &mut Queue,
        filter: &Shared,
        options: Option<Options>,
    ) -> Result<(), Failure> {
        self.subscriptions(txn).set_for_link(queue, filter, options)
    }

    /// The transaction has begun.
    pub fn note_left_now(&self, txn: &Transaction, session: SessionRow) -> Result<(), Error> {
        let update = "UPDATE session SET left_ms = ? WHERE id = ?";
        txn.sql().execute(update, values![txn.now_ms().max(1), session])
    }

    /// Has its client closed after the commit, if that is connected.
    pub fn evict(&mut self, txn: &Transaction, queue: &Queue) -> Result<(), Error> {
        if left_ms(txn.sql(), queue.session)? == 0 && !key::is_group(&queue.key) {
            self.endings.evict(self.id_of(queue.session).ok_or(Error::Corrupt)?, &queue.key);
        }
        Ok(())
    }

    pub fn move_member(
        &mut self,
        txn: &mut Transaction,
        (member, filter): (SessionRow, &str),
        from: SessionRow,
        to: SessionRow,
    ) -> Result<(), Failure> {
        txn.begin()?;
        subscriptions::set_group(txn.sql(), member, filter, to)?;
        self.review_group_owner(txn, to, member)?;
        Ok(note_member_gone(txn, from)?)
    }

    /// A group is charged to its members' account only while they all have the same, and then to its
    /// role's. Otherwise what one member holds could end the group, and the others' sessions with it.
    fn review_group_owner(
        &mut self,
        txn: &mut Transaction,
        group: SessionRow,
        member: SessionRow,
    ) -> Result<(), Failure> {
        let slot = self.index.slot_of(group).ok_or(Failure::NoSession)?;
        let Some(member) = self.index.slot_of(member) else { return Ok(()) };
        if self.index.owner(slot) == self.index.owner(member) {
            return Ok(());
        }
        let queue = Queue::load(txn.sql(), group)?;
        let Some(owner) = key::role_account(&queue.key).filter(|&it| it != queue.owner) else {
            return Ok(());
        };
        txn.begin()?;
        let holding = self.index.holding(slot);
        self.subscriptions(txn).refund(slot, holding);
        queue.refund_owner(txn);
        self.index.set_owner(slot, owner);
        txn.sql().execute("UPDATE session SET owner = ? WHERE id = ?", values![owner, group])?;
        self.subscriptions(txn).charge(slot, holding);
        Queue::load(txn.sql(), group)?.charge_owner(txn);
        for cursor in Cursor::of_session(txn.sql(), group)? {
            self.logs.set_owner(txn, cursor, owner)?;
        }
        Ok(())
    }

    /// Has the sweep pass the messages of `source` on to `target`, which is not read until then.
    pub fn begin_merger(
        &mut self,
        txn: &mut Transaction,
        source: SessionRow,
        target: SessionRow,
    ) -> Result<(), Error> {
        txn.schedule.has_garbage = true;
        // Its home must read it from the start again.
        self.changed_groups.push(Rc::new(Queue::load(txn.sql(), target)?.key.to_vec()));
        mergers::add(txn.sql(), source, target)
    }

    /// Passes some messages on, and at last lets their group end.
    pub fn merge(&mut self, txn: &mut Transaction, budget: &mut Budget) -> Result<(), Failure> {
        let Some([source, target]) = mergers::first(txn.sql())? else { return Ok(()) };
        while txn.room.disk != DiskRoom::None && !budget.is_spent(txn) {
            txn.begin()?;
            budget.spend(1);
            let have_lasted = self.contains(source) && self.contains(target);
            if !have_lasted || !queues::pass_on(txn, &mut self.logs, source, target)? {
                mergers::remove(txn.sql(), source)?;
                return Ok(note_member_gone(txn, source)?);
            }
        }
        Ok(())
    }

    /// No other session may have that key. The few bytes that it adds may use the reserve.
    pub fn set_group_key(
        &mut self,
        txn: &mut Transaction,
        group: SessionRow,
        key: Shared,
    ) -> Result<(), Failure> {
        txn.begin()?;
        let slot = self.index.slot_of(group).ok_or(Failure::NoSession)?;
        let before = Queue::load(txn.sql(), group)?.key;
        self.index.set_key(slot, &before, &key)?;
        // In a row of schema 2 the owner follows from the key, and must not change with it.
        let update = "UPDATE session SET key = ?, owner = ? WHERE id = ?";
        txn.sql().execute(update, values![&key[..], self.index.owner(slot), group])?;
        self.subscriptions(txn).refund(slot, cost(&before));
        self.subscriptions(txn).charge(slot, cost(&key));
        self.changed_groups.extend([Rc::new(before.to_vec()), key]);
        Ok(self.forget_role(txn, group)?)
    }

    fn disk_held(&self, txn: &Transaction, session: SessionRow) -> Result<u64, Failure> {
        let slot = self.index.slot_of(session).ok_or(Failure::NoSession)?;
        Ok(txn.accounts.get(self.index.owner(slot)).disk)
    }

    /// A cursor that has just been closed may keep a backlog which only a session with a larger share
    /// was charged for so far. No further message will come to that cursor, and find it full.
    fn end_if_overdrawn(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        held_before: u64,
    ) -> Result<(), Failure> {
        if self.disk_held(txn, session)? <= held_before + MINIMUM_DISK_SHARE {
            return Ok(());
        }
        let queue = Queue::load(txn.sql(), session)?;
        let policy = self.policy(&queue);
        let closed = Cursor::of_session(txn.sql(), session)?.iter().map(|it| it.charge).sum();
        let held = Held::find(txn, queue.owner)?.without(txn.inherited.get(queue.owner).disk);
        if policy.when_full() != QueueFull::Refuse
            && closed > held.queue_allowance(txn, policy.share_percent(), closed, 0)
        {
            self.end(txn, wills, session, Ending::QueueFull)?;
        }
        Ok(())
    }

    pub fn fetch(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
        wanted: Wanted,
        page: &mut Page,
    ) -> Result<Fetched, Failure> {
        let (slot, queue) = (
            self.index.slot_of(session).ok_or(Failure::NoSession)?,
            Queue::load(txn.sql(), session)?,
        );
        if key::is_group(&queue.key) && mergers::is_target(txn.sql(), session)? {
            txn.schedule.has_garbage = true;
            // On a full disk, the merger waits for the room that reading makes.
            if txn.room.disk != DiskRoom::None {
                return Ok(Fetched { remainder: Remainder::Later, is_crowded: false });
            }
        }
        let (policy, has_identifiers) = (self.policy(&queue), self.index.has_identifiers(slot));
        let mut add = |topic: &str, is_own, subscriber: &mut Subscriber| {
            self.index.add_identifiers(slot, topic, is_own, subscriber);
        };
        let identifiers = has_identifiers.then_some::<Identifiers<'_>>(&mut add);
        queues::fetch(txn, &mut self.logs, (queue, &policy), identifiers, wanted, page)
    }

    /// Begins the transaction, if the session has room for the receipt of a QoS 2 message.
    pub fn admit_receipt(
        &self,
        txn: &mut Transaction,
        session: SessionRow,
        share_percent: u8,
    ) -> Result<(), Failure> {
        let slot = self.index.slot_of(session).ok_or(Failure::Full)?;
        let (account, part) =
            ((self.index.owner(slot), share_percent), self.index.holding(slot).disk);
        if shares::admits(txn, account, part, RECEIPT.disk)? {
            txn.begin_adding(0, 1)
        } else {
            Err(Failure::Full)
        }
    }

    pub fn add_receipt(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
        id: PacketId,
        record: RecordId,
    ) -> Result<(), Error> {
        let slot = self.index.slot_of(session).ok_or(Error::Corrupt)?;
        self.subscriptions(txn).charge(slot, RECEIPT);
        receipts::insert(txn.sql(), session, id, record)
    }

    /// Says whether there was one.
    pub fn release_receipt(
        &mut self,
        txn: &mut Transaction,
        session: SessionId,
        id: PacketId,
    ) -> Result<bool, Failure> {
        let session = self.row_of(session);
        let Some(slot) = self.index.slot_of(session) else { return Ok(false) };
        let had_receipt = receipts::release(txn, session, id)?;
        if had_receipt {
            self.subscriptions(txn).refund(slot, RECEIPT);
        }
        Ok(had_receipt)
    }

    /// The transaction has begun.
    pub fn release_all_receipts(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
    ) -> Result<(), Error> {
        let slot = self.index.slot_of(session).ok_or(Error::Corrupt)?;
        let count = receipts::release_all(txn.sql(), session)?;
        self.subscriptions(txn).refund(slot, Holding::on_disk(count * RECEIPT.disk));
        Ok(())
    }

    /// While the disk fails it is refused, but takes effect later.
    pub fn close(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        close: Close,
    ) -> Result<(), Failure> {
        let outcome = self.write_close(txn, wills, session, close);
        if outcome.is_err() && !txn.is_writable() && memory::has_room_for_index(txn.heap()) {
            self.deferred_closes.push(session, close);
            txn.schedule.has_garbage = true;
        }
        outcome
    }

    /// A repeat finds the session released, and does nothing.
    fn write_close(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        close: Close,
    ) -> Result<(), Failure> {
        let lease = Lease::load(txn.sql(), session)?;
        match lease.holder {
            Some(holder) if holder != close.holder => Ok(()),
            None if close.new_expiry_s.is_none() => note_left(txn, session),
            // A link never expires.
            None if key::is_link(&Queue::load(txn.sql(), session)?.key) => note_left(txn, session),
            Some(_) | None => {
                self.release(txn, wills, session, close.new_expiry_s.unwrap_or(lease.expiry_s))
            }
        }
    }

    /// Ends the lease, so that the expiry interval begins.
    fn release(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        expiry_s: u32,
    ) -> Result<(), Failure> {
        note_left(txn, session)?;
        txn.begin()?;
        let expiry = match expiry_s {
            NEVER => Expiry::NEVER,
            _ => Expiry(txn.now_ms() + u64::from(expiry_s) * 1000),
        };
        Lease { holder: None, expiry_s, expiry }.save(txn, session)?;
        if expiry_s == 0 {
            self.expire(txn, wills, session)?;
        }
        Ok(())
    }

    /// One that came while the disk was failing.
    pub fn next_deferred_close(&mut self) -> Option<(SessionRow, Close)> {
        self.deferred_closes.pop()
    }

    /// Ends one lease whose shard is gone, and says whether there was one.
    pub fn release_orphan(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
    ) -> Result<bool, Failure> {
        let Some((session, expiry_s)) = self.holders.find_orphan(txn.sql())? else {
            return Ok(false);
        };
        self.release(txn, wills, session, expiry_s).map(|()| true)
    }

    /// Notes the time for the sessions that were in use when their shard crashed, in one page of
    /// those from `first` on. Gives the first of the next page, if there is one.
    pub fn note_disconnected(
        &self,
        txn: &mut Transaction,
        first: SessionRow,
        budget: &mut Budget,
    ) -> Result<Option<SessionRow>, Failure> {
        let (mut found, mut scanned, mut next) = (Vec::new(), 0, None);
        let select = "SELECT id, left_ms, last_holder FROM session WHERE id >= ? ORDER BY id";
        txn.sql().query(select, values![first], |row| {
            let [id, left_ms, last_holder] = row.integers();
            if scanned == PAGE_SESSIONS || budget.is_spent(txn) {
                next = Some(SessionRow(id));
                return Ok::<_, Error>(Break(()));
            }
            scanned += 1;
            if left_ms == 0 && self.is_holder_gone(last_holder) {
                budget.spend(1);
                found.push(SessionRow(id));
            }
            Ok(Continue(()))
        })?;
        // Reading a row costs far less than writing one.
        budget.spend(scanned / 8);
        found.into_iter().try_for_each(|session| note_left(txn, session))?;
        Ok(next)
    }

    /// Says whether it has ended. A group lasts as long as it has a persistent member, or messages
    /// to pass on.
    pub fn expire(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
    ) -> Result<bool, Failure> {
        if subscriptions::find_member(txn.sql(), session)?.is_some()
            || mergers::is_source(txn.sql(), session)?
        {
            txn.begin()?;
            Lease { holder: None, expiry_s: 0, expiry: Expiry::NEVER }.save(txn, session)?;
            return Ok(false);
        }
        let had_interval = Lease::load(txn.sql(), session)?.expiry_s > 0;
        self.remove(txn, wills, session)?;
        txn.counters.expired_sessions += u64::from(had_interval);
        Ok(true)
    }

    pub fn discard(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        key: &[u8],
    ) -> Result<(), Failure> {
        if key::is_link(key) {
            return Ok(());
        }
        self.find(txn.sql(), key)?.map_or(Ok(()), |session| self.remove(txn, wills, session))
    }

    /// Removes a session whose client has not asked for that, and has it closed if it is connected.
    /// So it learns of the gap from its next CONNACK. A group's members are ended with it.
    pub fn end(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        ending: Ending,
    ) -> Result<(), Failure> {
        if !self.contains(session) {
            return Ok(());
        }
        txn.begin()?;
        let queue = Queue::load(txn.sql(), session)?;
        if ending != Ending::Deleted {
            let lost = queues::backlog(txn.sql(), &self.logs, &queue)?;
            self.endings.record(txn, &queue.key, lost)?;
        }
        self.evict(txn, &queue)?;
        self.remove(txn, wills, session)
    }

    /// Its will, if it has one, becomes due. It is charged nothing from here on, though most of its
    /// rows may be left to the sweep.
    pub fn remove(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
    ) -> Result<(), Failure> {
        txn.begin()?;
        let (slot, queue) = (
            self.index.slot_of(session).ok_or(Failure::NoSession)?,
            Queue::load(txn.sql(), session)?,
        );
        wills.make_due(txn, session)?;
        let holding = self.index.holding(slot);
        self.subscriptions(txn).refund(slot, holding);
        queue.refund_owner(txn);
        if queue.cursors > 0 {
            self.subscriptions(txn).delete_cursors(session)?;
        }
        if key::is_link(&queue.key) {
            LinkRow::delete(txn.sql(), session)?;
        }
        self.index.end(slot);
        txn.sql().execute("DELETE FROM session WHERE id = ?", values![session])?;
        queues::abandon(txn, session)?;
        self.collect(txn, wills, session, &mut Budget::new(txn))
    }

    /// Deletes some of the rows of a session that has ended, and at last its row in `abandoned`.
    pub fn collect(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
        budget: &mut Budget,
    ) -> Result<(), Failure> {
        txn.begin_collecting()?;
        while let Some((member, filter)) = subscriptions::find_member(txn.sql(), session)? {
            if budget.is_spent(txn) {
                return Ok(());
            }
            budget.spend(4);
            match self.contains(member) {
                true => self.end(txn, wills, member, Ending::GroupEnded)?,
                false => _ = self.subscriptions(txn).collect(member, &filter)?,
            }
        }
        while let Some(filter) = subscriptions::first_filter(txn.sql(), session)? {
            if budget.is_spent(txn) {
                return Ok(());
            }
            budget.spend(1);
            if let Some(group) = self.subscriptions(txn).collect(session, &filter)? {
                note_member_gone(txn, group)?;
            }
        }
        while !budget.is_spent(txn) {
            budget.spend(1);
            if !queues::collect_one(txn, session)? && !receipts::collect_one(txn.sql(), session)? {
                self.index.forget(session);
                return Ok(queues::forget_abandoned(txn.sql(), session)?);
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Changes {
        self.deferred_closes.commit();
        self.logs.commit();
        Changes {
            interests: self.index.commit(),
            evictions: self.endings.commit(),
            groups: core::mem::take(&mut self.changed_groups),
        }
    }

    pub fn roll_back(&mut self) {
        self.index.roll_back();
        self.logs.roll_back();
        self.holders.roll_back();
        self.deferred_closes.roll_back();
        self.endings.roll_back();
        self.unchecked_memberships.clear();
        self.changed_groups.clear();
    }
}

/// When its client left. It is zero from `Open` until `Close`, or until the sweep finds its shard gone.
fn left_ms(sql: &Connection, session: SessionRow) -> Result<u64, Error> {
    let found = sql.integers("SELECT left_ms FROM session WHERE id = ?", values![session])?;
    found.map(|[left_ms]| left_ms).ok_or(Error::Corrupt)
}

fn note_left(txn: &mut Transaction, session: SessionRow) -> Result<(), Failure> {
    if left_ms(txn.sql(), session)? == 0 {
        txn.begin()?;
        let update = "UPDATE session SET left_ms = ? WHERE id = ?";
        txn.sql().execute(update, values![txn.now_ms().max(1), session])?;
    }
    Ok(())
}

/// If no shard holds the group, the sweep looks whether it still has a member.
fn note_member_gone(txn: &mut Transaction, group: SessionRow) -> Result<(), Error> {
    txn.schedule.make_due();
    txn.sql()
        .execute("UPDATE session SET expires_ms = 1 WHERE holder = 0 AND id = ?", values![group])
}

/// The session that expires first, and its last Unix millisecond.
pub fn first_to_expire(sql: &Connection) -> Result<Option<(u64, SessionRow)>, Error> {
    let select =
        "SELECT expires_ms, id FROM session WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1";
    Ok(sql.integers(select, &[])?.map(|[last_ms, id]| (last_ms, SessionRow(id))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    struct Fixture {
        txn: Transaction,
        sessions: Sessions,
        wills: Wills,
    }

    impl Fixture {
        fn new() -> Self {
            let mut txn = testing::transaction();
            let sessions = Sessions::load(&mut txn, &[1; 16], 1).unwrap();
            Self { txn, sessions, wills: Wills::new(Rc::default()) }
        }

        /// Gives the session, and whether it was there already.
        fn open(&mut self, key: &[u8], expiry_s: u32) -> (SessionRow, bool) {
            let holder = Some(Holder::new(0, 1));
            let open = Open {
                owner: Some(Owner(1)),
                listener: 0,
                holder,
                opener: Some(Holder::new(0, 1)),
                expiry_s,
            };
            match self.sessions.open(&mut self.txn, &mut self.wills, key, open).unwrap().answer {
                Answer::Opened { session, is_resumed, .. } => {
                    (self.sessions.locate(session).unwrap(), is_resumed)
                }
                other => panic!("{other:?}"),
            }
        }

        fn close(&mut self, session: SessionRow, incarnation: u64) {
            let close = Close { holder: Holder::new(0, incarnation), new_expiry_s: None };
            self.sessions.close(&mut self.txn, &mut self.wills, session, close).unwrap();
        }
    }

    #[test]
    fn a_session_expires_only_after_its_own_holder_has_closed_it() {
        let mut fixture = Fixture::new();
        let (session, _) = fixture.open(b"a", 60);
        fixture.close(session, 2);
        assert_eq!(first_to_expire(fixture.txn.sql()), Ok(None));
        fixture.close(session, 1);
        assert_eq!(first_to_expire(fixture.txn.sql()), Ok(Some((61_000, session))));
        fixture.txn.set_time(61_001);
        assert!(!fixture.open(b"a", 60).1 && !fixture.sessions.contains(session));
        assert_eq!(fixture.txn.counters.expired_sessions, 1);
    }

    #[test]
    fn a_group_queues_for_its_members_and_lasts_as_long_as_it_has_one() {
        let mut fixture = Fixture::new();
        let (group, member) = (fixture.open(b"\xff\x01$share/g/t", 0).0, fixture.open(b"a", 60).0);
        let filter = Rc::new("$share/g/t".into());
        let subscription = Subscription { options: Options(1), group: Some(group) };
        let Fixture { txn, sessions, wills } = &mut fixture;
        sessions.subscribe(txn, wills, (member, &filter), subscription, false).unwrap();
        fixture.close(group, 1);
        let Fixture { txn, sessions, wills } = &mut fixture;
        let subscribers = sessions.destinations("t", None).unwrap().subscribers;
        assert_eq!(subscribers.iter().map(|it| it.session).collect::<Vec<_>>(), [group]);
        sessions.unsubscribe(txn, wills, member, &filter).unwrap();
        assert_eq!(first_to_expire(txn.sql()), Ok(Some((1, group))));
        assert_eq!(sessions.expire(txn, wills, group), Ok(true));
    }
}
