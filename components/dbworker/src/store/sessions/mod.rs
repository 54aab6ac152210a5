//! The table `session`: sessions and shared groups, from their first opening to their end.

mod index;
mod leases;
mod subscriptions;

use alloc::vec::Vec;
use core::ops::ControlFlow::Continue;

use bulkhead_ipc::{OutOfMemory, Shared, join};
use bulkhead_protocol_mqtt::store::{Answer, NEVER, Options, SessionId};
use bulkhead_routing::Trie;
use bulkhead_sqlite::{Connection, Error, values};

use self::index::Index;
pub use self::index::InterestChanges;
pub use self::leases::{Close, Holder};
use self::leases::{DeferredCloses, Holders, Lease};
pub use self::subscriptions::Subscription;
use crate::store::columns::{Expiry, SessionRow};
use crate::store::delivery::Subscriber;
use crate::store::queues::{self, Limits, Queue};
use crate::store::reply::{Failure, Reply};
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;
use crate::store::{key, memory, receipts};

#[derive(Clone, Copy)]
pub struct Open {
    /// With these, a session is made if need be. Without, it keeps those that it has.
    pub limits: Option<Limits>,
    pub holder: Option<Holder>,
    pub expiry_s: u32,
}

pub struct Sessions {
    index: Index,
    holders: Holders,
    deferred_closes: DeferredCloses,
    /// The bits in which a [`SessionId`] differs from its row.
    losses_mask: u64,
}

impl Sessions {
    /// `hash_key` is the one that the shards have in common.
    pub fn load(txn: &Transaction, hash_key: &[u8; 16], cores: usize) -> Result<Self, Error> {
        let mut index = Index::new(hash_key).map_err(|_| Error::NoMemory)?;
        txn.sql().query("SELECT id, key FROM session", &[], |row| {
            let is_added = index.restore(SessionRow(row.integer(0)), row.bytes(1)?).is_ok();
            if !is_added || !memory::has_room_to_load_index(txn.heap()) {
                return Err(Error::NoMemory);
            }
            Ok(Continue(()))
        })?;
        subscriptions::load(txn, &mut index)?;
        Ok(Self {
            index,
            holders: Holders::new(cores),
            deferred_closes: DeferredCloses::default(),
            losses_mask: u64::from(txn.database().root().losses) << SessionId::LOSSES_SHIFT,
        })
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

    /// Those that queue a message on `topic`.
    pub fn subscribers(
        &mut self,
        topic: &str,
        publisher: Option<SessionId>,
    ) -> Result<Vec<Subscriber>, OutOfMemory> {
        let publisher = publisher.map(|id| self.row_of(id));
        self.index.subscribers(topic, publisher)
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
        let mut items = Vec::new();
        let session = match found {
            Some(session) => {
                if key::group_filter(key).is_none() {
                    items = subscriptions::list(txn, session)?;
                }
                wills.cancel(txn, session)?;
                resume(txn, session, open)?;
                self.deferred_closes.cancel(session);
                session
            }
            None => self.create(txn, wills, key, open)?,
        };
        let session = self.id_of(session).ok_or(Error::Corrupt)?;
        Ok(Reply {
            items,
            answer: Answer::Opened { session, is_resumed: found.is_some() },
            tail: None,
        })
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
    ) -> Result<SessionRow, Failure> {
        let Limits { max_messages, max_bytes, refuses } = open.limits.ok_or(Failure::NoSession)?;
        if !memory::has_room_for_index(txn.heap()) {
            return Err(Failure::Full);
        }
        let group_filter =
            key::group_filter(key).map(|filter| join(&[filter.as_bytes()], txn.heap()));
        let group_filter = group_filter.transpose()?;
        txn.begin_adding(key.len(), 1)?;
        let session = SessionRow(txn.counters.next_position().get());
        self.index.add(session, key)?;
        let holder = Holder::to_column(open.holder);
        txn.sql().execute(
            "INSERT INTO session (id, key, max_messages, max_bytes, refuses, holder, expiry_s) \
             VALUES (?, ?, ?, ?, ?, ?, ?)",
            values![session, key, max_messages, max_bytes, refuses, holder, open.expiry_s],
        )?;
        if let Some(filter) = group_filter {
            // Each member's own options apply when it is given a message.
            let all = Subscription { options: Options::new(2, false, true, 0), group: None };
            if let Err(failure) = self.subscribe(txn, session, &filter, all, false) {
                self.remove(txn, wills, session)?;
                return Err(failure);
            }
        }
        Ok(session)
    }

    pub fn subscribe(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
        filter: &Shared,
        subscription: Subscription,
        with_retained: bool,
    ) -> Result<(), Failure> {
        subscriptions::subscribe(txn, &mut self.index, session, filter, subscription, with_retained)
    }

    pub fn unsubscribe(
        &mut self,
        txn: &mut Transaction,
        session: SessionRow,
        filter: &Shared,
    ) -> Result<(), Failure> {
        if let Some(group) = subscriptions::unsubscribe(txn, &mut self.index, session, filter)? {
            // If no shard holds the group, the sweep looks whether it still has a member.
            let update = "UPDATE session SET expires_ms = 1 WHERE holder = 0 AND id = ?";
            txn.sql().execute(update, values![group])?;
            txn.schedule.make_due();
        }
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
            None if close.new_expiry_s.is_none() => Ok(()),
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

    /// Ends one lease that no connection needs any more, and says whether there was one.
    pub fn collect_one(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
    ) -> Result<bool, Failure> {
        if let Some((session, close)) = self.deferred_closes.pop() {
            if self.contains(session) {
                self.write_close(txn, wills, session, close)?;
            }
        } else if let Some((session, expiry_s)) = self.holders.find_orphan(txn.sql())? {
            self.release(txn, wills, session, expiry_s)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Says whether it has ended. A group lasts as long as it has a persistent member.
    pub fn expire(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
    ) -> Result<bool, Failure> {
        if subscriptions::has_member(txn.sql(), session)? {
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
        self.find(txn.sql(), key)?.map_or(Ok(()), |session| self.remove(txn, wills, session))
    }

    /// Its will, if it has one, becomes due.
    pub fn remove(
        &mut self,
        txn: &mut Transaction,
        wills: &mut Wills,
        session: SessionRow,
    ) -> Result<(), Failure> {
        txn.begin()?;
        self.index.remove(session);
        wills.make_due(txn, session)?;
        // Of its groups that no shard holds, the sweep looks whether they still have a member.
        let update = "UPDATE session SET expires_ms = 1 WHERE holder = 0 \
                      AND id IN (SELECT group_session FROM subscription WHERE session = ?)";
        txn.sql().execute(update, values![session])?;
        txn.schedule.make_due();
        txn.sql().execute("DELETE FROM session WHERE id = ?", values![session])?;
        subscriptions::delete_all(txn.sql(), session)?;
        receipts::delete_all(txn.sql(), session)?;
        Ok(queues::abandon(txn, session)?)
    }

    pub fn commit(&mut self) -> InterestChanges {
        self.deferred_closes.commit();
        self.index.commit()
    }

    pub fn roll_back(&mut self) {
        self.index.roll_back();
        self.holders.roll_back();
        self.deferred_closes.roll_back();
    }
}

/// Writes only what differs, so that most sessions can be resumed while the disk fails.
fn resume(txn: &mut Transaction, session: SessionRow, open: Open) -> Result<(), Failure> {
    if let Some(limits) = open.limits
        && Queue::load(txn.sql(), session)?.limits != limits
    {
        txn.begin()?;
        txn.sql().execute(
            "UPDATE session SET max_messages = ?, max_bytes = ?, refuses = ? WHERE id = ?",
            values![limits.max_messages, limits.max_bytes, limits.refuses, session],
        )?;
    }
    let lease = Lease { holder: open.holder, expiry_s: open.expiry_s, expiry: Expiry::NEVER };
    if Lease::load(txn.sql(), session)? != lease {
        txn.begin()?;
        lease.save(txn, session)?;
    }
    Ok(())
}

/// The session that expires first, and its last Unix millisecond.
pub fn first_to_expire(sql: &Connection) -> Result<Option<(u64, SessionRow)>, Error> {
    let select =
        "SELECT expires_ms, id FROM session WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1";
    Ok(sql.integers(select, &[])?.map(|[last_ms, id]| (last_ms, SessionRow(id))))
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::store::testing;

    struct Fixture {
        txn: Transaction,
        sessions: Sessions,
        wills: Wills,
    }

    impl Fixture {
        fn new() -> Self {
            let txn = testing::transaction();
            let sessions = Sessions::load(&txn, &[1; 16], 1).unwrap();
            Self { txn, sessions, wills: Wills::new(Rc::default()) }
        }

        /// Gives the session, and whether it was there already.
        fn open(&mut self, key: &[u8], expiry_s: u32) -> (SessionRow, bool) {
            let limits = Some(Limits { max_messages: 9, max_bytes: 99, refuses: false });
            let open = Open { limits, holder: Some(Holder::new(0, 1)), expiry_s };
            match self.sessions.open(&mut self.txn, &mut self.wills, key, open).unwrap().answer {
                Answer::Opened { session, is_resumed } => {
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
        fixture.sessions.subscribe(&mut fixture.txn, member, &filter, subscription, false).unwrap();
        fixture.close(group, 1);
        let Fixture { txn, sessions, wills } = &mut fixture;
        let subscribers = sessions.subscribers("t", None).unwrap();
        assert_eq!(subscribers.iter().map(|it| it.session).collect::<Vec<_>>(), [group]);
        sessions.unsubscribe(txn, member, &filter).unwrap();
        assert_eq!(first_to_expire(txn.sql()), Ok(Some((1, group))));
        assert_eq!(sessions.expire(txn, wills, group), Ok(true));
    }
}
