//! The table `session`: sessions and shared groups, from their first opening to their end.

mod charges;
mod groups;
mod index;
mod leases;
mod review;
mod shapes;
mod subscriptions;

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{OutOfMemory, Shared, join};
use bulkhead_protocol_mqtt::store::{Answer, NEVER, Options, Remainder, SessionId};
use bulkhead_routing::Trie;
use bulkhead_settings::{QueueFull, StoreSettings};
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::is_shared;

use self::charges::{Receipts, cost};
use self::groups::Groups;
use self::index::Index;
pub use self::index::{Destinations, InterestChanges};
pub use self::leases::{Close, Holder, first_to_expire, note_left_now};
use self::leases::{DeferredCloses, Holders, Lease, left_ms, note_left, note_member_gone};
pub use self::subscriptions::Subscription;
use self::subscriptions::Subscriptions;
use crate::store::accounts::Holding;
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
use crate::store::{key, memory, mergers, receipts};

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

impl Sessions {
    /// `hash_key` is the one that the shards have in common.
    pub fn load(txn: &mut Transaction, hash_key: &[u8; 16], cores: usize) -> Result<Self, Error> {
        let (index, logs) = charges::load(txn, hash_key)?;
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
    fn forget_role(&mut self, txn: &mut Transaction, session: SessionRow) -> Result<(), Error> {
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

    pub fn holders(&self) -> &Holders {
        &self.holders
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

    pub fn receipts<'a>(&'a mut self, txn: &'a mut Transaction) -> Receipts<'a> {
        Receipts { parts: self.subscriptions(txn) }
    }

    pub fn groups<'a>(&'a mut self, txn: &'a mut Transaction) -> Groups<'a> {
        let Self { index, logs, settings, changed_groups: changed_keys, .. } = self;
        Groups { parts: Subscriptions { txn, index, logs, settings }, changed_keys }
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
            && self.holders.is_overdue(txn, session)?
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
            self.groups(txn).review_owner(group, session)?;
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

    /// Has its client closed after the commit, if that is connected.
    pub fn evict(&mut self, txn: &Transaction, queue: &Queue) -> Result<(), Error> {
        if left_ms(txn.sql(), queue.session)? == 0 && !key::is_group(&queue.key) {
            self.endings.evict(self.id_of(queue.session).ok_or(Error::Corrupt)?, &queue.key);
        }
        Ok(())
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
