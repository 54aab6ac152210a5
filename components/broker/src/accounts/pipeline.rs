//! Each account's share of the requests that the store has yet to answer.
//!
//! The store answers in order, and commits what it has been sent together. So whatever one account
//! has in the pipeline, the next request of any other waits for. An account that is alone has the
//! full depth. Any other may have as much work as takes the store as long as a flush, which the others
//! wait for anyway, and twice as many requests as all others have, in any shard.

use alloc::collections::BTreeMap;
use core::cell::Cell;
use core::ops::Range;
use core::time::Duration;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Instant, PagedQueue};
use bulkhead_protocol_mqtt::shard::StoreUse;
use bulkhead_protocol_mqtt::store::{
    BYTES_PER_WORK, MAX_UNANSWERED_PUBLISHES, MIN_FLUSH_WORK, PAGE_MESSAGES, ROWS_PER_WORK,
};

use super::users::Users;
use super::{AccountKey, Quota};
use crate::memory::Memory;

/// What an account may have while others are active, beside twice theirs, however fast the disk is.
const FEW_REQUESTS: usize = MIN_FLUSH_WORK as usize;
const FEW_BYTES: usize = 64 * 1024;
const FEW_FILTERS: usize = 4;
const FEW_READS: usize = 2;
/// They cost the store little, and come a page at a time.
const FEW_ACKNOWLEDGEMENTS: usize = 256;
/// A page serves many of the others' requests.
const REQUESTS_PER_READ: usize = 128;

/// What an account may have at most. Its last message may go beyond the bytes.
const MAX_BYTES: usize = 1 << 20;
const MAX_WORK: usize = MAX_UNANSWERED_PUBLISHES;
const MAX_FILTERS: usize = 16;
/// Of the pages that all may read at once, which the store's part bounds, this leaves some to others.
const MAX_OWN_READS: usize = 13;

/// The accounts whose costly requests are remembered.
const MAX_COSTLY_ACCOUNTS: usize = 256;

/// What all may have together.
const TOTAL_ACKNOWLEDGEMENTS: usize = 8192;
const TOTAL_BYTES: usize = 4 << 20;

/// How often the other shards are told of the use here, and how long what they tell holds.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
const REPORT_LIFETIME: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// A message, or the opening or closing of a session.
    Write,
    /// One filter of a SUBSCRIBE or an UNSUBSCRIBE, which may bring retained messages.
    Filter,
    /// A page of a queue or of retained messages.
    Read,
    Acknowledgement,
}

/// All that waits for the store.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub requests: usize,
    pub bytes: usize,
    /// The requests that have left the pipeline since the shard started.
    pub completed: u64,
}

#[derive(Clone, Copy, Default)]
struct Held {
    /// For each kind.
    requests: [usize; 4],
    bytes: usize,
    /// What the rows of its messages are expected to add to their work.
    row_work: usize,
}

impl Held {
    fn of(&self, kind: RequestKind) -> usize {
        self.requests[kind as usize]
    }

    fn all(&self) -> usize {
        self.requests.iter().sum()
    }
}

struct Charge {
    /// Of the requests that it is for. It is released when they have been completed.
    places: Range<u64>,
    key: AccountKey,
    kind: RequestKind,
    requests: usize,
    bytes: usize,
    row_work: usize,
}

#[derive(Default)]
pub struct Pipeline {
    /// As the store has told it, or zero.
    flush_work: usize,
    /// What each write of an account counts for, after a costly one. It falls with each that follows.
    costs: BTreeMap<AccountKey, usize>,
    held: BTreeMap<AccountKey, Held>,
    total: Held,
    charges: PagedQueue<Charge>,
    users: Users,
    /// Since the last report. `None` if the store has not been used.
    peak: Option<StoreUse>,
    next_report: Instant,
    /// From each other shard, and until when it holds.
    reports: BTreeMap<u8, (StoreUse, Instant)>,
    /// An account has been held to a limit that grows with the others' requests.
    is_holding_back: Cell<bool>,
    has_raised_limits: bool,
}

impl Pipeline {
    /// Whether there is room for what may use the reserve: wills, and the operator's requests.
    pub fn has_reserve(&self, load: Load) -> bool {
        self.request_pool(load).admits_reserved(1) && load.bytes < TOTAL_BYTES
    }

    /// Whether an account may send one more request of that kind.
    pub fn admits(
        &self,
        (key, quota): (AccountKey, Quota),
        kind: RequestKind,
        load: Load,
        memory: &Memory,
        now: Instant,
    ) -> bool {
        if quota == Quota::Reserve {
            return self.has_reserve(load);
        }
        let held = self.held.get(&key).copied().unwrap_or_default();
        if !self.has_room(&held, kind, load, memory)
            || (kind == RequestKind::Write && self.write_work(key, &held) >= MAX_WORK)
        {
            return false;
        }
        if self.has_others_than(key, now) && !self.is_modest(key, &held, kind, now) {
            self.is_holding_back.set(true);
            return false;
        }
        true
    }

    /// Whether another account has used the store of late, from any shard.
    pub fn has_others_than(&self, key: AccountKey, now: Instant) -> bool {
        self.users.has_others_than(key, now)
    }

    /// Whether requests have come since the last call that may let an account which waits go on.
    pub fn take_raised_limits(&mut self) -> bool {
        core::mem::take(&mut self.has_raised_limits)
    }

    /// Charges an account for all that has joined the pipeline between `before` and `after`.
    pub fn charge(
        &mut self,
        key: AccountKey,
        kind: RequestKind,
        [before, after]: [Load; 2],
        now: Instant,
    ) {
        let (requests, bytes) = (after.requests - before.requests, after.bytes - before.bytes);
        let end = after.completed + after.requests as u64;
        let places = end - requests as u64..end;
        self.charges.push(Charge { places, key, kind, requests, bytes, row_work: 0 });
        let held = self.held.entry(key).or_default();
        for held in [&mut *held, &mut self.total] {
            held.requests[kind as usize] += requests;
            held.bytes += bytes;
        }
        let own = held.all();
        self.users.note(key, now);
        self.note_peak(key, own);
        self.has_raised_limits |= self.is_holding_back.take();
    }

    /// Charges for the rows that the last request will write. Its own charge must follow.
    pub fn charge_rows(&mut self, key: AccountKey, rows: usize, load: Load) {
        let (end, row_work) = (load.completed + load.requests as u64, rows / ROWS_PER_WORK);
        if row_work > 0 {
            let (places, kind) = (end - 1..end, RequestKind::Write);
            self.charges.push(Charge { places, key, kind, requests: 0, bytes: 0, row_work });
            self.held.entry(key).or_default().row_work += row_work;
        }
    }

    /// The first request in the pipeline has taken that much work.
    pub fn on_costly(&mut self, work: u32, load: Load) {
        self.release(load);
        let first = self.charges.first().filter(|charge| charge.places.contains(&load.completed));
        let Some(&Charge { key, .. }) = first else { return };
        if self.costs.len() == MAX_COSTLY_ACCOUNTS && !self.costs.contains_key(&key) {
            self.costs.pop_first();
        }
        self.costs.insert(key, (work as usize).min(2 * MAX_WORK));
    }

    pub fn set_flush_work(&mut self, work: u32) {
        self.flush_work = (work as usize).min(MAX_WORK);
    }

    /// Releases what the store has answered, and says whether there was any.
    pub fn release(&mut self, load: Load) -> bool {
        let before = self.charges.len();
        while self.charges.first().is_some_and(|charge| charge.places.end <= load.completed)
            && let Some(Charge { key, kind, requests, bytes, row_work, .. }) = self.charges.pop()
        {
            let held = self.held.get_mut(&key).expect("it was charged");
            for held in [&mut *held, &mut self.total] {
                held.requests[kind as usize] -= requests;
                held.bytes -= bytes;
            }
            held.row_work -= row_work;
            if held.all() == 0 && held.row_work == 0 {
                self.held.remove(&key);
            }
            if kind == RequestKind::Write
                && requests > 0
                && let Some(cost) = self.costs.get_mut(&key)
            {
                *cost -= cost.div_ceil(8);
                if *cost <= 1 {
                    self.costs.remove(&key);
                }
            }
        }
        self.charges.len() < before
    }

    /// What the other shards must be told, if that is due.
    pub fn take_report(&mut self, now: Instant) -> Option<StoreUse> {
        let report = self.peak.take_if(|_| now >= self.next_report)?;
        self.next_report = now + REPORT_INTERVAL;
        Some(report)
    }

    pub fn on_report(&mut self, core: u8, report: StoreUse, now: Instant) {
        self.reports.insert(core, (report, now + REPORT_LIFETIME));
        self.users.note(AccountKey(report.busiest), now);
        if report.others_requests > 0 {
            self.users.note_several(now);
        }
    }

    /// The role's percentage does not apply: `is_modest` keeps one account from the others' time.
    fn has_room(&self, held: &Held, kind: RequestKind, load: Load, memory: &Memory) -> bool {
        let admits = |pool: Pool, held: usize| pool.admits(100, held as u64, 1);
        let acknowledgements = held.of(RequestKind::Acknowledgement);
        let has_requests = || admits(self.request_pool(load), held.all() - acknowledgements);
        let has_bytes = || {
            let capacity = if memory.is_tight() { TOTAL_BYTES / 16 } else { TOTAL_BYTES };
            held.bytes < MAX_BYTES && admits(pool(capacity, load.bytes, FEW_BYTES), held.bytes)
        };
        match kind {
            RequestKind::Write => has_requests() && has_bytes(),
            RequestKind::Filter => held.of(kind) < MAX_FILTERS && has_requests() && has_bytes(),
            RequestKind::Read => held.of(kind) < MAX_OWN_READS,
            RequestKind::Acknowledgement => {
                let used = self.total.of(kind);
                admits(pool(TOTAL_ACKNOWLEDGEMENTS, used, FEW_ACKNOWLEDGEMENTS), acknowledgements)
            }
        }
    }

    fn is_modest(&self, key: AccountKey, held: &Held, kind: RequestKind, now: Instant) -> bool {
        let others = self.total.all() - held.all() + self.others_elsewhere(key, now);
        let few = self.own_flush_work(key, now);
        let is_within_count = match kind {
            RequestKind::Write => self.write_work(key, held) < few + 2 * others,
            RequestKind::Filter => held.of(kind) < few * FEW_FILTERS / FEW_REQUESTS + 2 * others,
            RequestKind::Read => {
                let others = self.total.of(kind) - held.of(kind) + 2 * others / REQUESTS_PER_READ;
                held.of(kind) < FEW_READS + few / PAGE_MESSAGES + others
            }
            RequestKind::Acknowledgement => {
                held.of(kind) < few.max(FEW_ACKNOWLEDGEMENTS) + 2 * others
            }
        };
        let has_tail = matches!(kind, RequestKind::Write | RequestKind::Filter);
        let most_bytes = FEW_BYTES.max(few * BYTES_PER_WORK) + 2 * (self.total.bytes - held.bytes);
        is_within_count && (!has_tail || held.bytes < most_bytes)
    }

    /// By what its topics let expect, or by what its last requests have cost.
    fn write_work(&self, key: AccountKey, held: &Held) -> usize {
        let (writes, cost) = (held.of(RequestKind::Write), self.costs.get(&key).unwrap_or(&1));
        (writes + held.row_work).max(writes * cost)
    }

    /// The shards in which an account floods divide a flush's work, as it all goes into one commit.
    fn own_flush_work(&self, key: AccountKey, now: Instant) -> usize {
        let floods = |(report, until): &&(StoreUse, Instant)| {
            now < *until && report.busiest == key.0 && report.busiest_requests >= MIN_FLUSH_WORK
        };
        (self.flush_work / (1 + self.reports.values().filter(floods).count())).max(FEW_REQUESTS)
    }

    fn others_elsewhere(&self, key: AccountKey, now: Instant) -> usize {
        let reports = self.reports.values().filter(|(_, until)| now < *until);
        let of_others = |(report, _): &(StoreUse, Instant)| {
            let busiest = if report.busiest == key.0 { 0 } else { report.busiest_requests };
            busiest as usize + report.others_requests as usize
        };
        reports.map(of_others).sum()
    }

    /// `own` is what that account has now.
    fn note_peak(&mut self, key: AccountKey, own: usize) {
        let first = StoreUse { busiest: key.0, busiest_requests: 0, others_requests: 0 };
        let peak = self.peak.get_or_insert(first);
        if peak.busiest != key.0 && own as u32 > peak.busiest_requests {
            peak.others_requests = peak.others_requests.max(peak.busiest_requests);
            peak.busiest = key.0;
        }
        if peak.busiest == key.0 {
            peak.busiest_requests = peak.busiest_requests.max(own as u32);
        }
        let busiest = self.held.get(&AccountKey(peak.busiest)).map_or(0, Held::all);
        let others = (self.total.all() - busiest) as u32;
        // Otherwise a busier account may be among the others, and would raise its own limit in the
        // other shards. They then count for one request each.
        let is_surely_busiest = peak.busiest_requests >= others;
        let counted = if is_surely_busiest { others } else { others.min(self.held.len() as u32) };
        peak.others_requests = peak.others_requests.max(counted);
    }

    fn request_pool(&self, load: Load) -> Pool {
        let used = load.requests.saturating_sub(self.total.of(RequestKind::Acknowledgement));
        pool(MAX_UNANSWERED_PUBLISHES, used, FEW_REQUESTS)
    }
}

fn pool(capacity: usize, used: usize, minimum_share: usize) -> Pool {
    Pool { capacity: capacity as u64, used: used as u64, minimum_share: minimum_share as u64 }
}
