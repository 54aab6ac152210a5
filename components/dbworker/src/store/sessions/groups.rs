//! What only a group's session does: it gains members, changes its key or its account, and is merged
//! into another.

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::Shared;
use bulkhead_sqlite::{Error, values};

use crate::store::columns::SessionRow;
use crate::store::logs::Cursor;
use crate::store::queues::{self, Queue};
use crate::store::reply::Failure;
use crate::store::sessions::charges::cost;
use crate::store::sessions::leases::note_member_gone;
use crate::store::sessions::review;
use crate::store::sessions::subscriptions::{self, Subscriptions};
use crate::store::space::DiskRoom;
use crate::store::transaction::Budget;
use crate::store::{key, mergers};

pub struct Groups<'a> {
    pub parts: Subscriptions<'a>,
    /// The keys whose homes must be told after the commit.
    pub changed_keys: &'a mut Vec<Shared>,
}

impl Groups<'_> {
    pub fn move_member(
        &mut self,
        (member, filter): (SessionRow, &str),
        from: SessionRow,
        to: SessionRow,
    ) -> Result<(), Failure> {
        self.parts.txn.begin()?;
        subscriptions::set_group(self.parts.txn.sql(), member, filter, to)?;
        self.review_owner(to, member)?;
        Ok(note_member_gone(self.parts.txn, from)?)
    }

    /// A group is charged to its members' account only while they all have the same, and then to its
    /// role's. Otherwise what one member holds could end the group, and the others' sessions with it.
    pub fn review_owner(&mut self, group: SessionRow, member: SessionRow) -> Result<(), Failure> {
        let slot = self.parts.index.slot_of(group).ok_or(Failure::NoSession)?;
        let Some(member) = self.parts.index.slot_of(member) else { return Ok(()) };
        if self.parts.index.owner(slot) == self.parts.index.owner(member) {
            return Ok(());
        }
        let queue = Queue::load(self.parts.txn.sql(), group)?;
        let Some(owner) = key::role_account(&queue.key).filter(|&it| it != queue.owner) else {
            return Ok(());
        };
        self.parts.txn.begin()?;
        let holding = self.parts.index.holding(slot);
        self.parts.refund(slot, holding);
        queue.refund_owner(self.parts.txn);
        self.parts.index.set_owner(slot, owner);
        self.parts
            .txn
            .sql()
            .execute("UPDATE session SET owner = ? WHERE id = ?", values![owner, group])?;
        self.parts.charge(slot, holding);
        Queue::load(self.parts.txn.sql(), group)?.charge_owner(self.parts.txn);
        for cursor in Cursor::of_session(self.parts.txn.sql(), group)? {
            self.parts.logs.set_owner(self.parts.txn, cursor, owner)?;
        }
        Ok(())
    }

    /// Has the sweep pass the messages of `source` on to `target`, which is not read until then.
    pub fn begin_merger(&mut self, source: SessionRow, target: SessionRow) -> Result<(), Error> {
        self.parts.txn.schedule.has_garbage = true;
        // Its home must read it from the start again.
        self.changed_keys.push(Rc::new(Queue::load(self.parts.txn.sql(), target)?.key.to_vec()));
        mergers::add(self.parts.txn.sql(), source, target)
    }

    /// Passes some messages on, and at last lets their group end.
    pub fn merge(&mut self, budget: &mut Budget) -> Result<(), Failure> {
        let Some([source, target]) = mergers::first(self.parts.txn.sql())? else { return Ok(()) };
        while self.parts.txn.room.disk != DiskRoom::None && !budget.is_spent(self.parts.txn) {
            self.parts.txn.begin()?;
            budget.spend(1);
            let have_lasted =
                [source, target].iter().all(|&it| self.parts.index.slot_of(it).is_some());
            if !have_lasted || !queues::pass_on(self.parts.txn, self.parts.logs, source, target)? {
                mergers::remove(self.parts.txn.sql(), source)?;
                return Ok(note_member_gone(self.parts.txn, source)?);
            }
        }
        Ok(())
    }

    /// No other session may have that key. The few bytes that it adds may use the reserve.
    pub fn set_key(&mut self, group: SessionRow, key: Shared) -> Result<(), Failure> {
        self.parts.txn.begin()?;
        let slot = self.parts.index.slot_of(group).ok_or(Failure::NoSession)?;
        let before = Queue::load(self.parts.txn.sql(), group)?.key;
        self.parts.index.set_key(slot, &before, &key)?;
        // In a row of schema 2 the owner follows from the key, and must not change with it.
        let update = "UPDATE session SET key = ?, owner = ? WHERE id = ?";
        self.parts
            .txn
            .sql()
            .execute(update, values![&key[..], self.parts.index.owner(slot), group])?;
        self.parts.refund(slot, cost(&before));
        self.parts.charge(slot, cost(&key));
        self.changed_keys.extend([Rc::new(before.to_vec()), key]);
        self.parts.index.forget_standing(slot);
        Ok(review::order_for(self.parts.txn, group)?)
    }
}
