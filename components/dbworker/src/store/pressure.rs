//! The queues and identities that are near a limit, as the messages for them or a search have shown.
//!
//! It serves warnings alone. No record reads it, so it is neither stored nor rolled back.

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{RefCell, RefMut};

use crate::store::columns::{Owner, SessionRow};

const MAX_ENTRIES: usize = 32;
/// How full something is, in millionths of its limit.
pub const FULL: u64 = 1_000_000;
pub const WARNING_FILL: u64 = FULL / 2;
/// A rate is measured over one to two of these.
const TREND_PERIOD_MS: u64 = 5 * 60_000;
const MIN_TREND_MS: u64 = 1000;

pub fn fill(held: u64, limit: u64) -> u64 {
    (u128::from(held) * u128::from(FULL) / u128::from(limit.max(1))).min(FULL.into()) as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Queue(SessionRow),
    Account(Owner),
}

pub struct Refusal {
    pub unix_ms: u64,
    pub count: u32,
    /// The start of the last topic or filter.
    pub detail: String,
    /// What the subject held then.
    pub bytes: u64,
}

pub struct Entry {
    pub subject: Subject,
    pub bytes: u64,
    /// Of its fill.
    pub trend: Trend,
    pub refusal: Option<Refusal>,
    /// Of an account: its role's share, and its login and name if they are known.
    pub share_percent: u8,
    pub name: Option<(u8, String)>,
    /// When it was last logged, and whether that told of a refusal.
    pub logged: Option<(u64, bool)>,
}

impl Entry {
    pub fn note_refusal(&mut self, detail: &str, unix_ms: u64) {
        const MAX_DETAIL_BYTES: usize = 128;
        let count = self.refusal.as_ref().map_or(1, |it| it.count.saturating_add(1));
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].into();
        self.refusal = Some(Refusal { unix_ms, count, detail, bytes: self.bytes });
    }
}

/// It is written while a record is judged, which borrows the transaction only for reading.
#[derive(Default)]
pub struct Pressure(RefCell<Vec<Entry>>);

impl Pressure {
    /// Gives the subject's entry, unless the table is full of larger ones.
    pub fn note(
        &self,
        subject: Subject,
        bytes: u64,
        fill: u64,
        unix_ms: u64,
    ) -> Option<RefMut<'_, Entry>> {
        let mut entries = self.entries();
        if entries.iter().all(|entry| entry.subject != subject) {
            if entries.len() == MAX_ENTRIES {
                let smallest = (0..MAX_ENTRIES).min_by_key(|&index| entries[index].bytes)?;
                // With a margin, or queues that grow side by side would push each other out.
                if bytes / 9 * 8 <= entries[smallest].bytes {
                    return None;
                }
                entries.swap_remove(smallest);
            }
            let trend = Trend::new(fill, unix_ms);
            let (refusal, name, logged) = (None, None, None);
            entries.push(Entry { subject, bytes, trend, refusal, share_percent: 0, name, logged });
        }
        let found =
            RefMut::filter_map(entries, |all| all.iter_mut().find(|it| it.subject == subject));
        let mut entry = found.ok()?;
        entry.bytes = bytes;
        Some(entry)
    }

    pub fn entries(&self) -> RefMut<'_, Vec<Entry>> {
        self.0.borrow_mut()
    }
}

/// How fast a number changes.
#[derive(Clone, Copy)]
pub struct Trend {
    /// Two samples of it, each with its Unix time. The older comes first.
    samples: [(u64, u64); 2],
}

impl Trend {
    pub fn new(value: u64, unix_ms: u64) -> Self {
        Self { samples: [(value, unix_ms); 2] }
    }

    pub fn sample(&mut self, value: u64, unix_ms: u64) {
        let [_, newer] = self.samples;
        if unix_ms.abs_diff(newer.1) >= TREND_PERIOD_MS {
            self.samples = [newer, (value, unix_ms)];
        }
    }

    pub fn per_hour(&self, value: u64, unix_ms: u64) -> Option<i64> {
        let [(earlier, then_ms), _] = self.samples;
        let elapsed_ms = unix_ms.checked_sub(then_ms).filter(|&ms| ms >= MIN_TREND_MS)?;
        let change = i128::from(value) - i128::from(earlier);
        (change * 3_600_000 / i128::from(elapsed_ms)).try_into().ok()
    }

    /// For a fill that grows.
    pub fn seconds_until_full(&self, fill: u64, unix_ms: u64) -> Option<u64> {
        ((FULL - fill) * 3600).checked_div(self.per_hour(fill, unix_ms)?.try_into().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_small_queues_hide_no_large_one() {
        let pressure = Pressure::default();
        let note =
            |row, bytes| pressure.note(Subject::Queue(SessionRow(row)), bytes, 0, 0).is_some();
        assert!(note(0, 5000));
        (1..1000).for_each(|row| _ = note(row, 100 + row));
        assert!(note(1000, 5000));
        let entries = pressure.entries();
        assert_eq!(entries.len(), MAX_ENTRIES);
        assert_eq!(entries.iter().filter(|entry| entry.bytes == 5000).count(), 2);
    }

    #[test]
    fn a_trend_forgets_what_was_long_ago() {
        let mut trend = Trend::new(0, 0);
        assert_eq!(trend.seconds_until_full(FULL / 2, 60_000), Some(60));
        (1..=2).for_each(|period| trend.sample(FULL / 2, period * TREND_PERIOD_MS));
        assert_eq!(trend.seconds_until_full(FULL / 2, 2 * TREND_PERIOD_MS), None);
    }
}
