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
/// A forwarded message with fewer deliveries is bounded well enough by the room in its ring.
const WIDE_DELIVERIES: usize = 4;
/// For wider ones. It is large, as a slowed account waits for a round trip each time.
const FORWARDED_QUANTUM: usize = 1024;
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
    /// The part of each that wide messages from other shards have caused.
    forwarded_work: usize,
    last_forwarded_work: usize,
    /// The account with the most of that in this poll, and how much more it has than all others
    /// (the majority vote of Boyer and Moore). So a fleet, in which none stands out, is not slowed.
    forwarded_lead: (AccountKey, usize),
}

impl Default for PollShares {
    fn default() -> Self {
        Self {
            users: Users::default(),
            entries: alloc::vec![Entry::default(); ENTRIES],
            poll: 0,
            work: 0,
            last_work: 0,
            forwarded_work: 0,
            last_forwarded_work: 0,
            forwarded_lead: Default::default(),
        }
    }
}

impl PollShares {
    pub fn begin_poll(&mut self) {
        self.poll += 1;
        self.last_work = core::mem::take(&mut self.work);
        self.last_forwarded_work = core::mem::take(&mut self.forwarded_work);
        self.forwarded_lead = Default::default();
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
        self.work_left(key, now)
    }

    pub fn is_used_up(&self, key: AccountKey, now: Instant) -> bool {
        self.work_left(key, now) == 0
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

    /// For the deliveries of a message that another shard has forwarded. They cannot be put off, so
    /// this says whether that shard must slow the account down.
    #[inline]
    pub fn spend_forwarded(&mut self, key: AccountKey, deliveries: usize, now: Instant) -> bool {
        if deliveries < WIDE_DELIVERIES {
            return false;
        }
        self.users.note(key, now);
        if !self.is_contended(now) {
            return false;
        }
        let most = FORWARDED_QUANTUM + 2 * (self.last_work - self.last_forwarded_work);
        self.work += deliveries;
        self.forwarded_work += deliveries;
        let (leader, lead) = &mut self.forwarded_lead;
        if key == *leader {
            *lead += deliveries;
        } else if deliveries > *lead {
            (*leader, *lead) = (key, deliveries - *lead);
        } else {
            *lead -= deliveries;
        }
        let must_slow = key == *leader && *lead > most;
        if must_slow {
            *lead = 0;
        }
        must_slow
    }

    #[inline]
    fn work_left(&self, key: AccountKey, now: Instant) -> usize {
        if !self.is_contended(now) {
            return usize::MAX;
        }
        let entry = self.entry(key);
        self.share(entry.last_work).saturating_sub(entry.debt)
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
