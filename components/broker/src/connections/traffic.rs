//! Counts each connection's messages and bytes, for `bulkhead clients`.
//!
//! A slot has no room for counters, so they are in a table of a fixed size. In a shard with more
//! connections than that, several slots lead to one meter. It then stays with a connection for as
//! long as that is busy, or an operator has asked for it.

use alloc::boxed::Box;
use alloc::vec;

use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::{Counts, Traffic};
use bulkhead_protocol_mqtt::shard::Slot;

const METERS: usize = 2048;
/// Rates are over the present period and the one before it. A period is 2^32 ns, or about 4 s.
const PERIOD_SHIFT: u32 = 32;
/// How long a quiet connection keeps its meter from others: after a packet, and after a request.
const KEPT_PERIODS: u32 = 3;
const RESERVED_PERIODS: u32 = 200;

#[derive(Clone, Copy)]
struct Meter {
    slot: Slot,
    since: Instant,
    period: u32,
    kept_until_period: u32,
    total: Counts,
    /// What `total` was when the last period began, and when the present one did.
    marks: [Counts; 2],
}

pub struct Meters(Box<[Option<Meter>]>);

impl Default for Meters {
    fn default() -> Self {
        Self(vec![None; METERS].into())
    }
}

impl Meters {
    /// What to add a connection's traffic to, unless another has its meter.
    #[inline]
    pub fn counts(&mut self, slot: Slot, now: Instant) -> Option<&mut Counts> {
        let period = period_of(now);
        let meter = self.place(slot).get_or_insert_with(|| Meter::new(slot, now));
        if meter.slot != slot {
            if period < meter.kept_until_period {
                return None;
            }
            *meter = Meter::new(slot, now);
        } else if meter.period != period {
            meter.advance(period);
            meter.kept_until_period = meter.kept_until_period.max(period + KEPT_PERIODS);
        }
        Some(&mut meter.total)
    }

    /// Gives a connection its meter for a while, whoever had it.
    pub fn reserve(&mut self, slot: Slot, now: Instant) {
        let place = self.place(slot);
        place.take_if(|meter| meter.slot != slot);
        let meter = place.get_or_insert_with(|| Meter::new(slot, now));
        meter.kept_until_period = period_of(now) + RESERVED_PERIODS;
    }

    pub fn release(&mut self, slot: Slot) {
        self.place(slot).take_if(|meter| meter.slot == slot);
    }

    pub fn read(&self, slot: Slot, now: Instant) -> Option<Traffic> {
        let mut meter = self.0[slot.0 as usize % METERS].filter(|meter| meter.slot == slot)?;
        meter.advance(period_of(now));
        let last_period_began = u64::from(meter.period.saturating_sub(1)) << PERIOD_SHIFT;
        let recent_since = meter.since.max(Instant::from_nanos(last_period_began));
        Some(Traffic {
            total: meter.total,
            total_ms: now.since(meter.since).as_millis() as u64,
            recent: meter.total.since(meter.marks[0]),
            recent_ms: now.since(recent_since).as_millis() as u64,
        })
    }

    #[inline]
    fn place(&mut self, slot: Slot) -> &mut Option<Meter> {
        &mut self.0[slot.0 as usize % METERS]
    }
}

impl Meter {
    fn new(slot: Slot, now: Instant) -> Self {
        let (period, zero) = (period_of(now), Counts::default());
        let kept_until_period = period + KEPT_PERIODS;
        Self { slot, since: now, period, kept_until_period, total: zero, marks: [zero; 2] }
    }

    fn advance(&mut self, period: u32) {
        for _ in (self.period..period).take(self.marks.len()) {
            self.marks = [self.marks[1], self.total];
        }
        self.period = period;
    }
}

#[inline]
fn period_of(now: Instant) -> u32 {
    (now.as_nanos() >> PERIOD_SHIFT) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const RIVALS: [Slot; 2] = [Slot(1), Slot(1 + METERS as u32)];

    fn at(seconds: u64) -> Instant {
        Instant::from_nanos(seconds * 1_000_000_000)
    }

    #[test]
    fn the_rate_is_that_of_the_last_seconds_and_the_total_that_of_all() {
        let (mut meters, slot) = (Meters::default(), Slot(7));
        for second in 0..100 {
            meters.counts(slot, at(second)).unwrap().bytes_sent += if second < 50 { 1 } else { 10 };
        }
        let busy = meters.read(slot, at(100)).unwrap();
        assert_eq!((busy.total.bytes_sent, busy.total_ms), (550, 100_000));
        assert!((8..=12).contains(&(busy.recent.bytes_sent * 1000 / busy.recent_ms)), "{busy:?}");
        let quiet = meters.read(slot, at(110)).unwrap();
        assert_eq!((quiet.total, quiet.recent), (busy.total, Counts::default()));
    }

    #[test]
    fn a_meter_passes_to_another_connection_only_from_a_quiet_one_and_starts_at_zero() {
        let (mut meters, [first, second]) = (Meters::default(), RIVALS);
        for time in (0..60).map(at) {
            meters.counts(first, time).unwrap().bytes_sent += 1;
            assert!(meters.counts(second, time).is_none());
        }
        assert_eq!(meters.counts(second, at(80)).copied(), Some(Counts::default()));
        meters.release(first);
        assert!(meters.read(first, at(80)).is_none() && meters.read(second, at(80)).is_some());
    }

    #[test]
    fn a_quiet_connection_that_an_operator_has_asked_for_keeps_its_meter_for_minutes() {
        let (mut meters, [busy, quiet]) = (Meters::default(), RIVALS);
        meters.counts(busy, at(0));
        meters.reserve(quiet, at(0));
        assert!(meters.counts(busy, at(600)).is_none());
        assert!(meters.counts(busy, at(1000)).is_some());
    }
}
