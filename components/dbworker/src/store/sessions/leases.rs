//! Which shard holds a session, and when one that nobody holds ends.
//!
//! A held session does not expire. So each lease must end: by `Close`, or when its holder is gone.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::num::NonZeroU64;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_protocol_mqtt::presence::Instance;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::{Expiry, MAX_INTEGER, SessionRow};
use crate::store::reply::Failure;
use crate::store::transaction::{Budget, Transaction};

/// The sessions that one step of the sweep reads.
const PAGE_SESSIONS: u32 = 256;

/// One incarnation of a shard. Holders sort by their cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(NonZeroU64);

impl Holder {
    /// The core's number plus one starts at this bit, and below it is a part of the incarnation.
    const CORE_SHIFT: u32 = 48;

    pub fn new(core: usize, incarnation: u64) -> Self {
        let bits = ((core as u64 + 1) << Self::CORE_SHIFT) + incarnation % (1 << Self::CORE_SHIFT);
        Self(NonZeroU64::new(bits).expect("cores count from one"))
    }

    /// `column` is not zero.
    pub fn instance_of(column: u64) -> Instance {
        let core = (column >> Self::CORE_SHIFT).saturating_sub(1) as usize;
        Instance { core, incarnation: column % (1 << Self::CORE_SHIFT) }
    }

    pub fn from_column(column: u64) -> Option<Self> {
        NonZeroU64::new(column).map(Self)
    }

    pub fn to_column(holder: Option<Self>) -> u64 {
        holder.map_or(0, |holder| holder.0.get())
    }
}

/// Three columns of a session's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub holder: Option<Holder>,
    /// The Session Expiry Interval, which begins when the holder lets go.
    pub expiry_s: u32,
    pub expiry: Expiry,
}

impl Lease {
    pub fn load(sql: &Connection, session: SessionRow) -> Result<Self, Error> {
        let select = "SELECT holder, expiry_s, expires_ms FROM session WHERE id = ?";
        let [holder, expiry_s, expires_ms] =
            sql.integers(select, values![session])?.ok_or(Error::Corrupt)?;
        let holder = Holder::from_column(holder);
        Ok(Self { holder, expiry_s: expiry_s as u32, expiry: Expiry(expires_ms) })
    }

    pub fn save(self, txn: &mut Transaction, session: SessionRow) -> Result<(), Error> {
        txn.schedule.add_expiry(self.expiry);
        txn.sql().execute(
            "UPDATE session SET holder = ?, expiry_s = ?, expires_ms = ? WHERE id = ?",
            values![Holder::to_column(self.holder), self.expiry_s, self.expiry, session],
        )
    }
}

/// When its client left. It is zero from `Open` until `Close`, or until the sweep finds its shard gone.
pub fn left_ms(sql: &Connection, session: SessionRow) -> Result<u64, Error> {
    let found = sql.integers("SELECT left_ms FROM session WHERE id = ?", values![session])?;
    found.map(|[left_ms]| left_ms).ok_or(Error::Corrupt)
}

pub fn note_left(txn: &mut Transaction, session: SessionRow) -> Result<(), Failure> {
    if left_ms(txn.sql(), session)? == 0 {
        txn.begin()?;
        let update = "UPDATE session SET left_ms = ? WHERE id = ?";
        txn.sql().execute(update, values![txn.now_ms().max(1), session])?;
    }
    Ok(())
}

/// If no shard holds the group, the sweep looks whether it still has a member.
pub fn note_member_gone(txn: &mut Transaction, group: SessionRow) -> Result<(), Error> {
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

/// The transaction has begun.
pub fn note_left_now(txn: &Transaction, session: SessionRow) -> Result<(), Error> {
    let update = "UPDATE session SET left_ms = ? WHERE id = ?";
    txn.sql().execute(update, values![txn.now_ms().max(1), session])
}

/// The shards that run now. A session that any other holds is an *orphan*.
pub struct Holders {
    /// For each core, once its shard has been welcomed.
    live: Vec<Option<Holder>>,
    may_have_orphans: bool,
}

impl Holders {
    pub fn new(cores: usize) -> Self {
        Self { live: alloc::vec![None; cores], may_have_orphans: true }
    }

    pub fn welcome(&mut self, core: usize, incarnation: u64) {
        self.live[core] = Some(Holder::new(core, incarnation));
        self.may_have_orphans = true;
    }

    /// None counts as gone until every shard has been heard from.
    pub fn is_gone(&self, holder: Holder) -> bool {
        !self.live.contains(&Some(holder)) && !self.live.contains(&None)
    }

    /// Whether it would have ended by now, had the sweep come to it.
    pub fn is_overdue(&self, txn: &Transaction, session: SessionRow) -> Result<bool, Error> {
        let lease = Lease::load(txn.sql(), session)?;
        let is_orphan = lease.holder.is_some_and(|holder| self.is_gone(holder));
        Ok(lease.expiry.has_passed(txn.now_ms()) || (is_orphan && lease.expiry_s == 0))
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
            if left_ms == 0 && self.is_column_gone(last_holder) {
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

    /// Whether a shard has opened it, and has neither closed it nor gone.
    pub fn is_in_use(&self, sql: &Connection, session: SessionRow) -> Result<bool, Error> {
        let select = "SELECT left_ms, last_holder FROM session WHERE id = ?";
        let [left_ms, last_holder] =
            sql.integers(select, values![session])?.ok_or(Error::Corrupt)?;
        Ok(left_ms == 0 && !self.is_column_gone(last_holder))
    }

    /// For the column `last_holder`, which is the shard that last opened a session.
    pub fn is_column_gone(&self, column: u64) -> bool {
        Holder::from_column(column).is_none_or(|holder| self.is_gone(holder))
    }

    /// Gives one, with its expiry interval.
    pub fn find_orphan(&mut self, sql: &Connection) -> Result<Option<(SessionRow, u32)>, Error> {
        if !self.may_have_orphans || self.live.contains(&None) {
            return Ok(None);
        }
        // The holders of orphans lie in the gaps between the live ones.
        let select = "SELECT id, expiry_s FROM session \
                      WHERE holder > 0 AND holder > ? AND holder < ? LIMIT 1";
        let mut after = 0;
        for before in self.live.iter().copied().map(Holder::to_column).chain([MAX_INTEGER]) {
            if let Some([id, expiry_s]) = sql.integers(select, values![after, before])? {
                return Ok(Some((SessionRow(id), expiry_s as u32)));
            }
            after = before;
        }
        self.may_have_orphans = false;
        Ok(None)
    }

    pub fn roll_back(&mut self) {
        self.may_have_orphans = true;
    }
}

/// A shard's word that a session's connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Close {
    pub holder: Holder,
    pub new_expiry_s: Option<u32>,
}

/// Those that came while the disk was failing, and are written once it works again.
#[derive(Default)]
pub struct DeferredCloses {
    waiting: BTreeMap<SessionRow, Close>,
    /// Those that the open transaction has dealt with.
    uncommitted: Vec<(SessionRow, Close)>,
}

impl DeferredCloses {
    pub fn push(&mut self, session: SessionRow, close: Close) {
        self.waiting.insert(session, close);
    }

    pub fn pop(&mut self) -> Option<(SessionRow, Close)> {
        let first = self.waiting.pop_first();
        self.uncommitted.extend(first);
        first
    }

    /// The client is back.
    pub fn cancel(&mut self, session: SessionRow) {
        self.uncommitted.extend(self.waiting.remove_entry(&session));
    }

    pub fn commit(&mut self) {
        self.uncommitted = Vec::new();
    }

    pub fn roll_back(&mut self) {
        self.waiting.extend(self.uncommitted.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn a_session_is_an_orphan_once_all_shards_are_known_and_none_is_its_holder() {
        let (mut txn, mut holders) = (testing::transaction(), Holders::new(2));
        let [_, orphan] = [(0, 7), (1, 7)].map(|(core, incarnation)| {
            let (session, holder) =
                (testing::session(&mut txn, b""), Some(Holder::new(core, incarnation)));
            Lease { holder, expiry_s: 60, expiry: Expiry::NEVER }.save(&mut txn, session).unwrap();
            session
        });
        holders.welcome(0, 7);
        assert_eq!(holders.find_orphan(txn.sql()), Ok(None));
        holders.welcome(1, 7);
        assert_eq!(holders.find_orphan(txn.sql()), Ok(None));
        holders.welcome(1, 8);
        assert_eq!(holders.find_orphan(txn.sql()), Ok(Some((orphan, 60))));
    }

    #[test]
    fn a_deferred_close_waits_until_its_write_is_committed() {
        let mut closes = DeferredCloses::default();
        let close = Close { holder: Holder::new(0, 1), new_expiry_s: None };
        closes.push(SessionRow(1), close);
        closes.pop();
        closes.roll_back();
        assert_eq!(closes.pop(), Some((SessionRow(1), close)));
        closes.commit();
        closes.roll_back();
        assert_eq!(closes.pop(), None);
    }
}
