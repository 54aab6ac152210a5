//! The segments that are sent and not yet acknowledged, and which of them are lost (RFC 8985, 6).

use alloc::collections::VecDeque;
use core::time::Duration;

use bulkhead_ipc::Instant;

use super::congestion::MAX_SEGMENTS;
use super::seq::{Seq, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Travelling,
    Lost,
    Sacked,
}

#[derive(Clone, Copy)]
struct Sent {
    span: Span,
    at: Instant,
    /// Orders transmissions, of which many share an instant.
    serial: Seq,
    fate: Fate,
    repeated: bool,
}

/// What one ACK showed.
#[derive(Default)]
pub struct Delivery {
    pub segments: usize,
    /// The round trip of the newest segment, unless a repeated one makes that doubtful.
    pub sample: Option<Duration>,
    pub reordered: bool,
    ambiguous: bool,
}

#[derive(Default)]
pub struct Flight {
    /// In the order of their sequence numbers, without gaps.
    segments: VecDeque<Sent>,
    lost: usize,
    sacked: usize,
    last_serial: Seq,
    /// The serial and the round trip of the latest transmission that is known to have arrived.
    newest_delivered: Option<(Seq, Duration)>,
    shortest_trip: Duration,
}

impl Flight {
    /// `usual_trip` stands in for the shortest one, which an idle connection does not remember.
    pub fn new(usual_trip: Duration) -> Self {
        Self { shortest_trip: usual_trip / 2, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.segments.len()
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn bytes(&self) -> u32 {
        let ends = self.segments.front().zip(self.segments.back());
        ends.map_or(0, |(first, last)| last.span.end - first.span.start)
    }

    pub fn first_segment_bytes(&self) -> u32 {
        self.segments.front().map_or(0, |first| first.span.len())
    }

    pub fn travelling(&self) -> usize {
        self.len() - self.lost - self.sacked
    }

    pub fn lost(&self) -> usize {
        self.lost
    }

    pub fn sacked(&self) -> usize {
        self.sacked
    }

    pub fn shortest_trip(&self) -> Duration {
        self.shortest_trip
    }

    /// Records a new segment, if there is room to.
    pub fn push(&mut self, span: Span, now: Instant) -> Option<()> {
        if self.len() >= MAX_SEGMENTS.into() {
            return None;
        }
        self.segments.try_reserve(1).ok()?;
        self.last_serial += 1;
        let (serial, fate) = (self.last_serial, Fate::Travelling);
        self.segments.push_back(Sent { span, at: now, serial, fate, repeated: false });
        Some(())
    }

    /// Applies an ACK whose number lies within the flight. Its blocks may be anything.
    pub fn acknowledge(&mut self, ack: Seq, blocks: &[Span], now: Instant) -> Delivery {
        let mut delivery = Delivery::default();
        let newest_before = self.newest_delivered.map(|(serial, _)| serial);
        while let Some(first) = self.segments.front_mut() {
            if ack < first.span.end {
                first.span.start = ack;
                break;
            }
            self.deliver(0, newest_before, now, &mut delivery);
            self.segments.pop_front();
            self.sacked -= 1;
        }
        let outstanding = Span { start: ack, end: ack + self.bytes() };
        for block in blocks.iter().filter(|block| outstanding.covers(**block)) {
            let mut index = self.segments.partition_point(|sent| sent.span.start < block.start);
            while self.segments.get(index).is_some_and(|sent| sent.span.end <= block.end) {
                self.deliver(index, newest_before, now, &mut delivery);
                index += 1;
            }
        }
        delivery
    }

    /// Marks what should have arrived by now, given that something later has. Returns when to look
    /// again.
    pub fn detect_losses(&mut self, tolerance: Duration, now: Instant) -> Option<Instant> {
        let (newest, trip) = self.newest_delivered?;
        let mut again: Option<Instant> = None;
        for index in 0..self.len() {
            let Sent { at, serial, fate, repeated, .. } = self.segments[index];
            // What follows a first transmission was sent later still.
            if serial > newest && !repeated {
                break;
            }
            if fate == Fate::Travelling && serial < newest {
                let due = at + trip + tolerance;
                if due <= now {
                    self.set_fate(index, Fate::Lost);
                } else {
                    again = Some(again.map_or(due, |other| other.min(due)));
                }
            }
        }
        again
    }

    pub fn lose_first(&mut self) {
        if !self.is_empty() {
            self.set_fate(0, Fate::Lost);
        }
    }

    /// After a time-out. If the peer waits for a segment that it has SACKed, it has thrown away
    /// what it had (RFC 2018, 8).
    pub fn lose_all(&mut self) {
        let reneged = self.segments.front().is_some_and(|first| first.fate == Fate::Sacked);
        for index in 0..self.len() {
            if reneged || self.segments[index].fate != Fate::Sacked {
                self.set_fate(index, Fate::Lost);
            }
        }
    }

    /// Picks the first lost bytes for sending again, joining small segments into one.
    pub fn repeat_lost(&mut self, max_bytes: u32, now: Instant) -> Option<Span> {
        let index = self.segments.iter().position(|sent| sent.fate == Fate::Lost)?;
        while let Some(&next) = self.segments.get(index + 1)
            && next.fate == Fate::Lost
            && next.span.end - self.segments[index].span.start <= max_bytes
        {
            self.segments[index].span.end = next.span.end;
            self.segments.remove(index + 1);
            self.lost -= 1;
        }
        self.repeat(index, max_bytes, now)
    }

    /// Picks the last segment that is not known to have arrived, for a probe.
    pub fn repeat_last(&mut self, max_bytes: u32, now: Instant) -> Option<Span> {
        let index = self.segments.iter().rposition(|sent| sent.fate != Fate::Sacked)?;
        self.repeat(index, max_bytes, now)
    }

    fn repeat(&mut self, index: usize, max_bytes: u32, now: Instant) -> Option<Span> {
        let whole = self.segments[index];
        if whole.span.len() > max_bytes {
            self.segments.try_reserve(1).ok()?;
            let middle = whole.span.start + max_bytes;
            self.segments[index].span.end = middle;
            let span = Span { start: middle, ..whole.span };
            self.segments.insert(index + 1, Sent { span, ..whole });
            self.lost += usize::from(whole.fate == Fate::Lost);
        }
        self.set_fate(index, Fate::Travelling);
        self.last_serial += 1;
        let sent = &mut self.segments[index];
        (sent.at, sent.serial, sent.repeated) = (now, self.last_serial, true);
        Some(sent.span)
    }

    fn deliver(&mut self, index: usize, before: Option<Seq>, now: Instant, into: &mut Delivery) {
        let Sent { at, serial, fate, repeated, .. } = self.segments[index];
        if fate == Fate::Sacked {
            return;
        }
        self.set_fate(index, Fate::Sacked);
        into.segments += 1;
        let trip = now.since(at);
        if repeated {
            (into.sample, into.ambiguous) = (None, true);
            // So soon an answer is to an earlier transmission.
            if trip < self.shortest_trip {
                return;
            }
        } else {
            into.sample = Some(trip).filter(|_| !into.ambiguous);
            into.reordered |= before.is_some_and(|newest| serial < newest);
            if trip < self.shortest_trip || self.shortest_trip.is_zero() {
                self.shortest_trip = trip;
            }
        }
        if self.newest_delivered.is_none_or(|(newest, _)| serial > newest) {
            self.newest_delivered = Some((serial, trip));
        }
    }

    fn set_fate(&mut self, index: usize, fate: Fate) {
        let old = core::mem::replace(&mut self.segments[index].fate, fate);
        self.lost = self.lost + usize::from(fate == Fate::Lost) - usize::from(old == Fate::Lost);
        self.sacked =
            self.sacked + usize::from(fate == Fate::Sacked) - usize::from(old == Fate::Sacked);
    }
}
