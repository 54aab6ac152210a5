//! Each account's share of the work in one poll.
//!
//! A unit of work is a packet, a KiB of it, or a delivery. An account that is alone has no limit.
//! Any other may do a quantum, and twice what all others did in the poll before. So it makes no poll
//! much more than three times as long, and a backend still keeps up with its whole fleet. What it
//! overdraws, as by one wide fan-out, it pays back in the polls that follow.

use alloc::vec::Vec;

use bulkhead_ipc::Instant;

use super::AccountKey;
use super::users::Users;

const QUANTUM: usize = 64;
const ENTRIES: usize = 256;

#[derive(Clone, Copy, Default)]
struct Entry {
    key: AccountKey,
    /// The poll that the rest is true of.
    poll: u64,
    debt: usize,
    work: usize,
    last_work: usize,
}

pub struct PollShares {
    users: Users,
    /// By key. Of two accounts that meet in one entry, the one with the greater debt keeps it.
    entries: Vec<Entry>,
    poll: u64,
    /// Of all accounts, in this poll and in the one before.
    work: usize,
    last_work: usize,
}

impl Default for PollShares {
    fn default() -> Self {
        let entries = alloc::vec![Entry::default(); ENTRIES];
        Self { users: Users::default(), entries, poll: 0, work: 0, last_work: 0 }
    }
}

impl PollShares {
    pub fn begin_poll(&mut self) {
        self.poll += 1;
        self.last_work = core::mem::take(&mut self.work);
    }

    /// Whether several accounts are active.
    #[inline]
    pub fn is_contended(&self, now: Instant) -> bool {
        self.users.are_several(now)
    }

    /// The work that an account which has some may still do in this poll.
    #[inline]
    pub fn allowance(&mut self, key: AccountKey, now: Instant) -> usize {
        self.users.note(key, now);
        if !self.is_contended(now) {
            return usize::MAX;
        }
        let entry = self.entry(key);
        self.share(entry.last_work).saturating_sub(entry.debt)
    }

    #[inline]
    pub fn spend(&mut self, key: AccountKey, work: usize, now: Instant) {
        if !self.is_contended(now) {
            return;
        }
        self.work += work;
        let mut entry = self.entry(key);
        entry.debt += work;
        entry.work += work;
        let place = key.0 as usize % ENTRIES;
        if entry.debt >= self.up_to_date(self.entries[place]).debt {
            self.entries[place] = entry;
        }
    }

    fn entry(&self, key: AccountKey) -> Entry {
        let found = self.entries[key.0 as usize % ENTRIES];
        if found.key == key {
            self.up_to_date(found)
        } else {
            Entry { key, poll: self.poll, ..Entry::default() }
        }
    }

    fn up_to_date(&self, entry: Entry) -> Entry {
        let polls = (self.poll - entry.poll) as usize;
        if polls == 0 {
            return entry;
        }
        let last_work = if polls == 1 { entry.work } else { 0 };
        let repaid = self.share(last_work).saturating_add(QUANTUM.saturating_mul(polls - 1));
        let debt = entry.debt.saturating_sub(repaid);
        Entry { key: entry.key, poll: self.poll, debt, work: 0, last_work }
    }

    fn share(&self, own_last_work: usize) -> usize {
        QUANTUM + 2 * self.last_work.saturating_sub(own_last_work)
    }
}
