//! Who holds the shard's memory and connections, and warnings of those who near their share.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::{Bytes, Holder, MAX_HOLDERS, MAX_WARNINGS, Resource, Usage};
use bulkhead_settings::{FULL_WARNING_PERCENT, Login};

use crate::accounts::Quota;
use crate::auth::Auth;
use crate::connections::Connections;
use crate::memory::Memory;

/// Connections take memory, so those who have the most of them are among so many largest accounts.
const CANDIDATES: usize = 64;
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
const REPEAT_AFTER: Duration = Duration::from_secs(3600);
/// In that time, the log names no more identities than this.
const MAX_LOGGED: usize = 32;

pub fn usage(core: u8, connections: &Connections, auth: &Auth, memory: &Memory) -> Usage {
    let [heap, slots] = connections.pools(memory);
    let (mut of_memory, mut of_slots) = (Vec::new(), Vec::new());
    for account in connections.largest_accounts(CANDIDATES, memory) {
        let settings = auth.settings();
        let quota = match settings.roles.get(usize::from(account.role)) {
            Some(_) if account.role == settings.operator_role => Quota::Reserve,
            role => Quota::Percent(role.map_or(0, |role| role.share_percent)),
        };
        let holder = |held: usize, limit: usize| Holder {
            login: account.login as u8,
            name: account.name.clone(),
            held: held as u64,
            share_percent: quota.percent() as u8,
            limit: limit as u64,
        };
        let count = account.connections as usize;
        of_memory.push(holder(account.bytes, account.limit_bytes));
        of_slots.push(holder(count, quota.limit(&slots, count)));
    }
    let resources = [("memory", true, heap, of_memory), ("connections", false, slots, of_slots)];
    let resources = resources.map(|(name, is_bytes, pool, mut holders)| {
        holders.sort_by_key(|holder| Reverse(holder.held));
        holders.truncate(MAX_HOLDERS);
        let (name, used, capacity) = (name.into(), pool.used, pool.unreserved());
        Resource { name, is_bytes, used, capacity, growth_per_hour: None, holders }
    });
    Usage { component: format!("broker.{core}"), resources: resources.into() }
}

/// Each with the name of the identity that it is about.
pub fn warnings(usage: &Usage) -> Vec<(String, String)> {
    let mut all = Vec::<(String, String)>::new();
    for resource in &usage.resources {
        let amount = |n| if resource.is_bytes { format!("{}", Bytes(n)) } else { format!("{n}") };
        for Holder { login, name, held, limit, .. } in &resource.holders {
            let member = format!("{}{name}", Login::from_number(*login).map_or("", Login::prefix));
            let is_near = *held > 0 && held * 100 >= limit * FULL_WARNING_PERCENT;
            if is_near && all.iter().all(|(known, _)| *known != member) {
                let text = format!(
                    "{member:?} holds {} of the {} of {}, and its share is {}; see `bulkhead usage` \
                     and `bulkhead why`, or raise its role's max_share_percent",
                    amount(*held),
                    resource.name,
                    usage.component,
                    amount(*limit),
                );
                all.push((member, text));
            }
        }
    }
    all.truncate(MAX_WARNINGS);
    all
}

/// Writes the warnings to the log, and counts them.
#[derive(Default)]
pub struct ShareLog {
    next_review: Instant,
    count: u64,
    logged: Vec<(String, Instant)>,
}

impl ShareLog {
    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.next_review
    }

    /// While there are any. Otherwise nothing can change without a poll.
    pub fn next_review(&self) -> Option<Instant> {
        (self.count > 0).then_some(self.next_review)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn review(&mut self, usage: &Usage, now: Instant) {
        let warnings = warnings(usage);
        (self.count, self.next_review) = (warnings.len() as u64, now + REVIEW_INTERVAL);
        self.logged.retain(|(_, at)| now.since(*at) < REPEAT_AFTER);
        for (name, text) in warnings {
            if self.logged.len() < MAX_LOGGED && self.logged.iter().all(|(it, _)| *it != name) {
                log::warn!("{text}");
                self.logged.push((name, now));
            }
        }
    }
}
