//! Which role a shared group belongs to. The store decides, as it knows the members that are away.
//!
//! New settings may give a member another role than its group has. If no member is left in the
//! group's role, the group follows its members with its backlog, by getting another key. Otherwise
//! that member alone moves to the group of its own role. A key of schema 2 has no role, so a
//! released disk's groups are migrated in the same way.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_settings::group_owner;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::SessionRow;
use crate::store::members::visit_members;
use crate::store::queues::{self, Queue};
use crate::store::reply::Failure;
use crate::store::request::text;
use crate::store::sessions::Sessions;
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;

/// Among the members' roles, this one gets a group whose own role has no member left.
const PREFERRED_ROLE: &str = "backend";
/// Begins the role in the key of a group that has been merged into another.
const MERGED: char = '\0';
/// The members that one step moves, or reads without remembering what it has found.
const FEW_MEMBERS: usize = 32;

/// For large groups, a member that was last seen to have the group's role. It only spares reading
/// the others again for each one that moves, and changes no outcome.
#[derive(Default)]
pub struct Witnesses(BTreeMap<SessionRow, SessionRow>);

/// The parts that a change of roles touches.
pub struct Regrouping<'a> {
    pub txn: &'a mut Transaction,
    pub sessions: &'a mut Sessions,
    pub wills: &'a mut Wills,
    pub witnesses: &'a mut Witnesses,
}

impl Regrouping<'_> {
    /// Puts the memberships that the record has come across into the groups of their roles. One that
    /// finds no room stays where it is until its session is next opened.
    pub fn run(mut self) -> Result<(), Error> {
        for (member, filter) in self.sessions.take_unchecked_memberships() {
            if let Err(Failure::Sql(error)) = self.check(member, text(&filter)) {
                return Err(error);
            }
        }
        Ok(())
    }

    fn check(&mut self, member: SessionRow, filter: &str) -> Result<(), Failure> {
        let Some(role) = self.role_of(member)? else { return Ok(()) };
        let sql = self.txn.sql();
        let Some(group) = self.sessions.group_of(sql, member, filter)? else { return Ok(()) };
        let key = Queue::load(sql, group)?.key;
        let Some(key) = GroupKey::parse(&key).filter(|key| key.role != role) else { return Ok(()) };
        if !key.role.starts_with(MERGED)
            && let Some(successor) = self.next_role(group, key.role)?
        {
            self.hand_over(group, GroupKey { role: &successor, ..key })?;
        }

        let own_key = GroupKey { role: &role, ..key }.to_vec();
        let own = match self.sessions.find(self.txn.sql(), &own_key)? {
            Some(own) if own == group => return Ok(()),
            Some(own) => own,
            None => {
                let owner = Queue::load(self.txn.sql(), member)?.owner;
                self.sessions.create_group(self.txn, self.wills, Rc::new(own_key), owner)?
            }
        };
        self.sessions.groups(self.txn).move_member((member, filter), group, own)
    }

    /// The role whose groups a member uses, unless it has ended or its role is not known.
    fn role_of(&self, member: SessionRow) -> Result<Option<String>, Error> {
        if !self.sessions.contains(member) {
            return Ok(None);
        }
        let policy = self.sessions.policy(&Queue::load(self.txn.sql(), member)?);
        Ok(policy.role().map(|role| group_owner(&policy.settings.roles, role).name.clone()))
    }

    /// The role that the group passes to, unless a member still has its `present` one.
    fn next_role(&mut self, group: SessionRow, present: &str) -> Result<Option<String>, Error> {
        if let Some(&witness) = self.witnesses.0.get(&group)
            && is_member(self.txn.sql(), group, witness)?
            && self.role_of(witness)?.is_some_and(|role| role == present)
        {
            return Ok(None);
        }
        let (mut next, mut witness, mut count) = (None, None, 0);
        visit_members(self.txn.sql(), group, |member| {
            count += 1;
            match self.role_of(member)? {
                Some(role) if role == present => witness = Some(member),
                Some(role) if next.is_none() || role == PREFERRED_ROLE => next = Some(role),
                Some(_) | None => {}
            }
            Ok(if witness.is_some() { Break(()) } else { Continue(()) })
        })?;
        let Some(witness) = witness else { return Ok(next) };
        if count > FEW_MEMBERS {
            self.witnesses.0.insert(group, witness);
        }
        Ok(None)
    }

    /// If a group has that key already, the one whose backlog begins earlier is kept. Both have the
    /// same filter, so that one lacks the fewest of the other's messages.
    fn hand_over(&mut self, group: SessionRow, key: GroupKey<'_>) -> Result<(), Failure> {
        let bytes = Rc::new(key.to_vec());
        let Some(other) = self.sessions.find(self.txn.sql(), &bytes)? else {
            return self.sessions.groups(self.txn).set_key(group, bytes);
        };
        if self.oldest_message(other)? <= self.oldest_message(group)? {
            return self.retire(group, other, key);
        }
        self.retire(other, group, key)?;
        self.sessions.groups(self.txn).set_key(group, bytes)
    }

    /// Takes a group's key away, and moves its members and its messages to `kept`. It ends once it
    /// has neither.
    fn retire(
        &mut self,
        group: SessionRow,
        kept: SessionRow,
        key: GroupKey<'_>,
    ) -> Result<(), Failure> {
        let role = &format!("{MERGED}{}", group.0);
        self.sessions
            .groups(self.txn)
            .set_key(group, Rc::new(GroupKey { role, ..key }.to_vec()))?;
        self.sessions.groups(self.txn).begin_merger(group, kept)?;
        let mut members = Vec::new();
        visit_members(self.txn.sql(), group, |member| {
            members.push(member);
            Ok(if members.len() > FEW_MEMBERS { Break(()) } else { Continue(()) })
        })?;
        let mut are_any_left = members.len() > FEW_MEMBERS;
        for member in members {
            if self.role_of(member)?.is_none_or(|role| role == key.role) {
                self.sessions.groups(self.txn).move_member((member, key.filter), group, kept)?;
            } else {
                are_any_left = true;
            }
        }
        if are_any_left {
            self.sessions.check_all_memberships(self.txn)?;
        }
        Ok(())
    }

    /// Its position, or one beyond all if the queue is empty.
    fn oldest_message(&self, group: SessionRow) -> Result<u64, Error> {
        let sql = self.txn.sql();
        let oldest = queues::peek(sql, &self.sessions.logs, &Queue::load(sql, group)?, 1)?;
        Ok(oldest.first().map_or(u64::MAX, |message| message.0))
    }
}

fn is_member(sql: &Connection, group: SessionRow, session: SessionRow) -> Result<bool, Error> {
    let select = "SELECT session FROM subscription \
                  WHERE group_session > 0 AND group_session = ? AND session = ?";
    Ok(sql.integers::<1>(select, values![group, session])?.is_some())
}
