//! Finds the identities that hold most of the disk and the heap, and then their names.
//!
//! No table is ordered by size or by owner, so this goes through each, a page in each step.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_fair_share::Pool;
use bulkhead_ipc::admin::{Holder, MAX_HOLDERS, Resource, Usage};
use bulkhead_settings::Login;
use bulkhead_sqlite::{Error, values};

use crate::store::columns::{Owner, SessionRow};
use crate::store::inspect::inspector::{Inspector, PAGE_WORK, work_of};
use crate::store::policy::{Policy, Standing};
use crate::store::queues::Queue;
use crate::store::{key, owners, retained, shares};

/// Each has where it goes on.
enum Stage {
    Owners(u64),
    Accounts(Owner),
    Sessions(SessionRow),
    Retained(String),
    Done,
}

struct Account {
    owner: Owner,
    name: Option<(u8, String)>,
    /// It is known once one of its sessions has been seen.
    share_percent: Option<u8>,
}

pub struct Survey {
    stage: Stage,
    /// The largest of each, first.
    disk: Vec<(u64, Owner)>,
    heap: Vec<(u64, Owner)>,
    /// All of those.
    accounts: Vec<Account>,
    /// Whether it leaves out ordinary devices, whose names may take long to find.
    skips_minimum_shares: bool,
}

impl Default for Survey {
    fn default() -> Self {
        let (disk, heap, accounts) = Default::default();
        // SQLite takes a hash for a signed number.
        Self {
            stage: Stage::Owners(i64::MIN as u64),
            disk,
            heap,
            accounts,
            skips_minimum_shares: false,
        }
    }
}

impl Survey {
    pub(super) fn beyond_minimum_shares() -> Self {
        Self { skips_minimum_shares: true, ..Self::default() }
    }
}

impl Inspector<'_> {
    /// Does one step, and gives the result after the last.
    pub fn survey(self, survey: &mut Survey) -> Result<Option<Usage>, Error> {
        survey.stage = match core::mem::replace(&mut survey.stage, Stage::Done) {
            Stage::Owners(from) => self.weigh_owners(survey, from)?,
            Stage::Accounts(from) => self.weigh_accounts(survey, from)?,
            Stage::Sessions(from) => self.name_by_sessions(&mut survey.accounts, from)?,
            Stage::Retained(from) => self.name_by_topics(&mut survey.accounts, &from)?,
            Stage::Done => {
                let (disk, heap) = (self.txn.disk_pool(), self.sessions.heap_pool(self.txn));
                let resources = Vec::from([
                    self.resource("disk", disk, &survey.disk, &survey.accounts),
                    self.resource("memory", heap, &survey.heap, &survey.accounts),
                ]);
                return Ok(Some(Usage { component: "dbworker".into(), resources }));
            }
        };
        Ok(None)
    }

    /// Has a warning made for each identity of a finished survey that is near its share.
    pub(super) fn note_largest(self, survey: &Survey) {
        let (disk, heap) = (self.txn.disk_pool(), self.sessions.heap_pool(self.txn));
        for (pool, largest) in [(disk, &survey.disk), (heap, &survey.heap)] {
            for &(held, owner) in largest {
                if let Some(account) = survey.accounts.iter().find(|it| it.owner == owner) {
                    let (share, name) = ((owner, self.share_of(account)), || account.name.clone());
                    shares::note_account(self.txn, share, (pool, held), name, None);
                }
            }
        }
    }

    fn weigh_owners(self, survey: &mut Survey, from: u64) -> Result<Stage, Error> {
        let (mut next, mut work) = (Stage::Accounts(Owner(0)), 0);
        let select = "SELECT id, bytes FROM owner WHERE id >= ? ORDER BY id";
        self.txn.sql().query(select, values![from], |row| {
            let [id, bytes] = row.integers();
            if work == PAGE_WORK {
                next = Stage::Owners(id);
                return Ok::<_, Error>(Break(()));
            }
            work += 1;
            offer(&mut survey.disk, Owner(id), bytes + self.txn.accounts.get(Owner(id)).disk);
            Ok(Continue(()))
        })?;
        Ok(next)
    }

    fn weigh_accounts(self, survey: &mut Survey, from: Owner) -> Result<Stage, Error> {
        let mut accounts = self.txn.accounts.iter_from(from);
        for (owner, holding) in accounts.by_ref().take(8 * PAGE_WORK as usize) {
            offer(&mut survey.disk, owner, holding.disk);
            offer(&mut survey.heap, owner, holding.heap);
        }
        if let Some((next, _)) = accounts.next() {
            return Ok(Stage::Accounts(next));
        }
        if survey.skips_minimum_shares {
            survey.disk.retain(|&(held, _)| held > self.txn.disk_pool().minimum_share);
            survey.heap.retain(|&(held, _)| held > self.sessions.heap_pool(self.txn).minimum_share);
        }
        for &(_, owner) in survey.disk.iter().chain(&survey.heap) {
            if survey.accounts.iter().all(|account| account.owner != owner) {
                let name = self.known_name(owner)?;
                survey.accounts.push(Account { owner, name, share_percent: None });
            }
        }
        Ok(Stage::Sessions(SessionRow(0)))
    }

    fn name_by_sessions(self, accounts: &mut [Account], from: SessionRow) -> Result<Stage, Error> {
        let has_sessions = |it: &Account| self.txn.accounts.get(it.owner).heap > 0;
        let (mut next, mut work) = (Stage::Retained(String::new()), 0);
        if !accounts.iter().any(|it| it.name.is_none() && has_sessions(it)) {
            return Ok(next);
        }
        let select = "SELECT id, owner, key FROM session WHERE id >= ? ORDER BY id";
        self.txn.sql().query(select, values![from], |row| {
            let ([id, owner], key) = (row.integers(), row.bytes(2)?);
            if work >= PAGE_WORK {
                next = Stage::Sessions(SessionRow(id));
                return Ok::<_, Error>(Break(()));
            }
            work += work_of(key);
            let owner = if owner == 0 { key::owner(key) } else { Owner(owner) };
            if let Some(account) =
                accounts.iter_mut().find(|it| it.owner == owner && it.name.is_none())
            {
                let queue = Queue::load(self.txn.sql(), SessionRow(id))?;
                account.share_percent = Some(self.sessions.policy(&queue).share_percent());
                account.name = Some(owners::name_in_key(owner, key));
            }
            Ok(Continue(()))
        })?;
        Ok(next)
    }

    fn name_by_topics(self, accounts: &mut [Account], from: &str) -> Result<Stage, Error> {
        let (mut next, mut work) = (Stage::Done, 0);
        if accounts.iter().all(|account| account.name.is_some()) {
            return Ok(next);
        }
        retained::visit_from(self.txn.sql(), from, |topic, row| {
            if work >= PAGE_WORK {
                next = Stage::Retained(topic.into());
                return Ok(Break(()));
            }
            work += work_of(topic.as_bytes());
            let is_its_owner =
                |it: &&mut Account| row.owner.is_some_and(|own| own.get() == it.owner.0);
            if let Some(account) =
                accounts.iter_mut().filter(|it| it.name.is_none()).find(is_its_owner)
            {
                work += 8;
                account.name = owners::name_in_topic(account.owner, topic);
            }
            Ok(Continue(()))
        })?;
        Ok(next)
    }

    fn resource(
        self,
        name: &str,
        pool: Pool,
        largest: &[(u64, Owner)],
        accounts: &[Account],
    ) -> Resource {
        let holder = |&(held, owner): &(u64, Owner)| {
            let account = accounts.iter().find(|account| account.owner == owner)?;
            let (login, name) = account.name.clone().unwrap_or((0, "(unknown)".into()));
            let share_percent = self.share_of(account);
            Some(Holder {
                login,
                name,
                held,
                share_percent,
                limit: pool.limit(share_percent, held),
            })
        };
        Resource {
            name: name.into(),
            is_bytes: true,
            used: pool.used,
            capacity: pool.unreserved(),
            growth_per_hour: None,
            holders: largest.iter().filter_map(holder).collect(),
        }
    }

    fn share_of(self, account: &Account) -> u8 {
        if let Some(share_percent) = account.share_percent {
            return share_percent;
        }
        let (login, name) = account.name.as_ref().map_or((0, ""), |(login, name)| (*login, name));
        let identity = if login == Login::Anonymous as u8 { "" } else { name };
        let (settings, key) = (self.sessions.settings().clone(), key::of_identity(login, identity));
        let standing = Standing::resolve(&settings, &key, 0);
        Policy { settings, standing, key: key.into() }.share_percent()
    }
}

/// Keeps the largest, each with the most that it was offered with.
fn offer(largest: &mut Vec<(u64, Owner)>, owner: Owner, held: u64) {
    let least = largest.get(MAX_HOLDERS - 1).map_or(0, |&(held, _)| held);
    if held <= least || largest.iter().any(|&(known, it)| it == owner && known >= held) {
        return;
    }
    largest.retain(|&(_, other)| other != owner);
    largest.push((held, owner));
    largest.sort_unstable_by_key(|&(held, _)| Reverse(held));
    largest.truncate(MAX_HOLDERS);
}
