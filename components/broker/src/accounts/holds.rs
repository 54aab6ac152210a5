//! For how long an account whose subscribers lag beyond its share may hold publishers up.
//!
//! This outlasts the account's connections, or each new one could hold them up again.

use alloc::collections::BTreeMap;
use core::time::Duration;

use bulkhead_ipc::Instant;

use super::AccountKey;

const HOLD_TIME: Duration = Duration::from_millis(250);
const HOLD_INTERVAL: Duration = Duration::from_secs(30);
/// While so many accounts have had their time, no other gets any.
const MAX_ACCOUNTS: usize = 256;

/// When each account last began to.
#[derive(Default)]
pub struct Holds(BTreeMap<AccountKey, Instant>);

impl Holds {
    /// Until when the account may hold publishers up, if it may now.
    pub fn until(&mut self, key: AccountKey, now: Instant) -> Option<Instant> {
        let is_recent = |began: &Instant| now.since(*began) < HOLD_INTERVAL;
        if !self.0.get(&key).is_some_and(is_recent) {
            self.0.retain(|_, began| is_recent(began));
            if self.0.len() == MAX_ACCOUNTS {
                return None;
            }
            self.0.insert(key, now);
        }
        let until = self.0[&key] + HOLD_TIME;
        (now < until).then_some(until)
    }
}
