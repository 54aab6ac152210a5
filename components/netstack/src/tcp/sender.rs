//! What to send next, and when: loss recovery by time and SACK (RFC 8985, RFC 6675), by duplicate
//! ACKs for peers without SACK (RFC 6582), and by time-out (RFC 6298).

use core::time::Duration;

use bulkhead_ipc::{Instant, OutOfMemory};

use super::congestion::Congestion;
use super::cookie::PeerOptions;
use super::flight::Flight;
use super::path_limits::PathLimits;
use super::round_trip::RoundTrip;
use super::seq::{Seq, Span};
use super::tick::Tick;
use crate::buffer::Buffer;
use crate::counters::Counters;

/// RFC 5681, 3.2.
const DUPLICATE_THRESHOLD: usize = 3;
/// RFC 8985 sends one. With a few, a lost probe or a lost retransmission needs no time-out.
const MAX_LOSS_PROBES: u8 = 4;
/// How long a peer may owe an answer (RFC 9293, 3.8.3).
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);
const MAX_WINDOW_PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// After so many time-outs in a row, try segments of that size, in case the path drops larger ones
/// (RFC 4821, 7.7).
const BLACK_HOLE_STEPS: [(u8, u16); 2] = [(3, 1200), (5, 536)];

/// What a connection knows of the way to its peer, even while it is idle.
pub struct Path {
    /// The first sequence number that the peer has not acknowledged.
    pub unacknowledged: Seq,
    pub round_trip: RoundTrip,
    pub congestion: Congestion,
    /// As it stood in the peer's header.
    pub window: u16,
    /// The sequence number of that header.
    pub window_from: Seq,
    pub options: PeerOptions,
    pub limits: PathLimits,
    pub sent_at: Tick<6>,
}

impl Path {
    pub fn mss(&self) -> u32 {
        self.options.mss().min(self.limits.segment_bytes())
    }

    pub fn window_bytes(&self) -> u32 {
        u32::from(self.window) << self.options.window_scale().unwrap_or(0)
    }
}

/// An acceptable acknowledgement.
pub struct Ack<'a> {
    pub number: Seq,
    pub blocks: &'a [Span],
    /// It came without data or a change of the window, so something made the peer repeat itself.
    pub bare: bool,
    /// It opens a window that was closed.
    pub reopens: bool,
}

impl Ack<'_> {
    /// RFC 2883, 4.
    fn reports_duplicate(&self) -> bool {
        self.blocks.first().is_some_and(|first| first.end <= self.number)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Recovery {
    #[default]
    None,
    /// A probe has repeated the bytes before `until`, which may or may not have been lost.
    Probed {
        until: Seq,
    },
    Fast {
        until: Seq,
    },
    TimedOut {
        until: Seq,
    },
}

/// A segment that goes out whatever the congestion window says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgent {
    Retransmission,
    LossProbe,
    WindowProbe,
}

pub struct Unresponsive;

#[derive(Default)]
pub struct Sender {
    /// Starts at the first unacknowledged byte.
    queue: Buffer,
    queued_bytes: u32,
    /// A FIN follows the queue, and is not acknowledged yet.
    finishing: bool,
    flight: Flight,
    recovery: Recovery,
    urgent: Option<Urgent>,
    /// Each stands for a segment that has left the network, from a peer that cannot say which.
    duplicate_acks: usize,
    /// The window grows only while it is what holds the sender back (RFC 7661).
    window_limited: bool,
    loss_probes: u8,
    timeouts: u8,
    timeout_from: Instant,
    probe_from: Instant,
    detect_losses_at: Option<Instant>,
    progressed_at: Instant,
    answered_at: Instant,
}

impl Sender {
    pub fn queued_bytes(&self) -> u32 {
        self.queued_bytes
    }

    pub fn bytes_in_flight(&self) -> u32 {
        self.flight.bytes()
    }

    pub fn is_idle(&self) -> bool {
        self.queued_bytes == 0 && !self.finishing
    }

    /// For how long the peer has taken none of what is queued.
    pub fn stalled_for(&self, now: Instant) -> Duration {
        if self.is_idle() { Duration::ZERO } else { now.since(self.progressed_at) }
    }

    /// Queues all of `bytes`, or none.
    pub fn append(&mut self, bytes: &[u8], path: &Path, now: Instant) -> Result<(), OutOfMemory> {
        self.wake(path, now);
        self.queue.write(self.queued_bytes as usize, bytes)?;
        self.queued_bytes += bytes.len() as u32;
        Ok(())
    }

    pub fn finish(&mut self, path: &Path, now: Instant) {
        self.wake(path, now);
        self.finishing = true;
    }

    fn wake(&mut self, path: &Path, now: Instant) {
        if self.is_idle() {
            let flight = Flight::new(path.round_trip.smoothed());
            *self = Self { flight, ..Self::default() };
            (self.timeout_from, self.progressed_at, self.answered_at) = (now, now, now);
        }
    }

    /// The bytes of a span from [`Self::next_span`], whether they are the last that are queued, and
    /// whether a FIN follows them.
    pub fn contents(&self, span: Span, path: &Path) -> ([&[u8]; 2], bool, bool) {
        let (start, end) = (span.start - path.unacknowledged, span.end - path.unacknowledged);
        let length = end.min(self.queued_bytes).saturating_sub(start);
        let bytes = self.queue.read(start as usize, length as usize);
        (bytes, length > 0 && end >= self.queued_bytes, span.len() > length)
    }

    pub fn on_ack(&mut self, ack: &Ack, path: &mut Path, now: Instant) {
        let advance = ack.number - path.unacknowledged;
        let delivery = self.flight.acknowledge(ack.number, ack.blocks, now);
        if delivery.reordered {
            path.limits.note_reordering();
        }
        if let Some(sample) = delivery.sample {
            path.round_trip.sample(sample);
        }
        if delivery.segments > 0 {
            (self.probe_from, self.loss_probes) = (now, 0);
        }
        // A peer with a closed window may keep us waiting for as long as it answers.
        if path.window == 0 || self.flight.is_empty() {
            self.answered_at = now;
        }
        // Linux takes back its window when it is short of memory, and drops what comes meanwhile.
        if ack.reopens && self.timeouts > 0 {
            self.flight.lose_all();
        }
        if advance > 0 {
            self.release(advance, path, now);
            self.duplicate_acks =
                self.duplicate_acks.saturating_sub(delivery.segments.saturating_sub(1));
        }
        if self.window_limited && !matches!(self.recovery, Recovery::Fast { .. }) {
            path.congestion.grow(delivery.segments);
        }
        self.leave_recovery(ack, path);
        if path.options.sack() {
            self.detect_losses(path, now);
        } else {
            self.count_duplicates(ack, advance, path);
        }
    }

    fn release(&mut self, count: u32, path: &mut Path, now: Instant) {
        let bytes = count.min(self.queued_bytes);
        self.queue.advance(bytes as usize);
        self.queued_bytes -= bytes;
        self.finishing &= count == bytes;
        path.unacknowledged += count;
        self.timeouts = 0;
        (self.timeout_from, self.progressed_at, self.answered_at) = (now, now, now);
    }

    fn leave_recovery(&mut self, ack: &Ack, path: &mut Path) {
        match self.recovery {
            Recovery::Probed { until } if ack.number >= until => {
                // The probe mended a loss, unless the peer got it twice (RFC 8985, 7.4).
                if !ack.reports_duplicate() {
                    path.congestion.halve();
                }
                self.recovery = Recovery::None;
            }
            Recovery::Fast { until } | Recovery::TimedOut { until } if ack.number >= until => {
                self.recovery = Recovery::None;
            }
            Recovery::None
            | Recovery::Probed { .. }
            | Recovery::Fast { .. }
            | Recovery::TimedOut { .. } => {}
        }
    }

    fn is_recovering(&self) -> bool {
        matches!(self.recovery, Recovery::Fast { .. } | Recovery::TimedOut { .. })
    }

    fn enter_recovery(&mut self, path: &mut Path) {
        if self.flight.lost() > 0 && !self.is_recovering() {
            path.congestion.halve();
            self.recovery = Recovery::Fast { until: path.unacknowledged + self.flight.bytes() };
            self.urgent = Some(Urgent::Retransmission);
        }
    }

    /// RFC 8985, 6.2.
    fn detect_losses(&mut self, path: &mut Path, now: Instant) {
        let evident = self.is_recovering() || self.flight.sacked() >= DUPLICATE_THRESHOLD;
        let tolerance = match (path.limits.reorders(), evident) {
            (true, _) => path.round_trip.smoothed() / 2,
            (false, false) => self.flight.shortest_trip() / 4,
            (false, true) => Duration::ZERO,
        };
        self.detect_losses_at = self.flight.detect_losses(tolerance, now);
        self.enter_recovery(path);
    }

    /// RFC 6582, 3.2, with a lower threshold for a flight too small to reach it (RFC 5827, 3.2).
    fn count_duplicates(&mut self, ack: &Ack, advance: u32, path: &mut Path) {
        let others = self.flight.len().saturating_sub(1);
        if advance == 0 && ack.bare && others > 0 {
            self.duplicate_acks = (self.duplicate_acks + 1).min(others);
            if !self.is_recovering() && self.duplicate_acks >= DUPLICATE_THRESHOLD.min(others) {
                self.flight.lose_first();
                self.enter_recovery(path);
            }
        } else if advance > 0 && matches!(self.recovery, Recovery::Fast { .. }) {
            self.flight.lose_first();
            self.urgent = Some(Urgent::Retransmission);
        } else if advance > 0 {
            self.duplicate_acks = 0;
        }
    }

    /// When [`Self::run_timers`] has something to do.
    pub fn deadline(&self, path: &Path) -> Option<Instant> {
        if self.is_idle() {
            return None;
        }
        let timeout_at = self.timeout_at(path);
        let sooner = self.detect_losses_at.or_else(|| self.loss_probe_at(path));
        Some(sooner.map_or(timeout_at, |sooner| sooner.min(timeout_at)))
    }

    fn timeout_at(&self, path: &Path) -> Instant {
        let timeout = path.round_trip.timeout();
        if !self.flight.is_empty() {
            return self.timeout_from + timeout;
        }
        let backed_off = timeout.saturating_mul(2_u32.saturating_pow(self.timeouts.into()));
        self.timeout_from + backed_off.min(MAX_WINDOW_PROBE_INTERVAL)
    }

    fn loss_probe_at(&self, path: &Path) -> Option<Instant> {
        let travelling = self.flight.travelling();
        let allowed = path.options.sack() && self.timeouts == 0 && travelling > 0;
        if !allowed || self.loss_probes == MAX_LOSS_PROBES {
            return None;
        }
        let lone_segment = self.flight.len() == 1 && !self.is_recovering();
        let wait = path.round_trip.probe_timeout(lone_segment) * (1 << self.loss_probes);
        let at = self.probe_from + wait;
        // The first probe takes the place of a time-out that would come before it.
        Some(if self.loss_probes == 0 { at.min(self.timeout_at(path)) } else { at })
    }

    pub fn run_timers(
        &mut self,
        path: &mut Path,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<(), Unresponsive> {
        if self.deadline(path).is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        if now.since(self.answered_at) >= GIVE_UP_AFTER {
            return Err(Unresponsive);
        }
        if self.detect_losses_at.is_some_and(|at| at <= now) {
            self.detect_losses(path, now);
        } else if self.loss_probe_at(path).is_some_and(|at| at <= now) {
            if self.loss_probes == 0 {
                path.round_trip.doubt();
                self.timeout_from = now;
            }
            self.loss_probes += 1;
            self.probe_from = now;
            self.urgent = Some(Urgent::LossProbe);
            counters.tcp_loss_probes += 1;
        } else {
            self.timeouts = self.timeouts.saturating_add(1);
            self.timeout_from = now;
            if self.flight.is_empty() {
                self.urgent = Some(Urgent::WindowProbe);
                counters.tcp_window_probes += 1;
            } else {
                self.time_out(path, now);
                counters.tcp_timeouts += 1;
            }
        }
        Ok(())
    }

    fn time_out(&mut self, path: &mut Path, now: Instant) {
        if !self.is_recovering() {
            path.congestion.halve();
        }
        path.congestion.collapse();
        path.round_trip.back_off();
        self.flight.lose_all();
        self.recovery = Recovery::TimedOut { until: path.unacknowledged + self.flight.bytes() };
        (self.duplicate_acks, self.detect_losses_at) = (0, None);
        for (timeouts, mss) in BLACK_HOLE_STEPS {
            let too_large = self.flight.first_segment_bytes().min(path.mss()) > mss.into();
            if self.timeouts >= timeouts && too_large && path.window > 0 {
                path.limits.narrow(mss, now);
            }
        }
    }

    /// Sends again in smaller segments, if a router has quoted one that is under way (RFC 5927, 4.1).
    /// That is no sign of congestion. Says whether it has believed the router.
    pub fn narrow(&mut self, quoted: Seq, max_bytes: u16, path: &mut Path, now: Instant) -> bool {
        let is_under_way = quoted - path.unacknowledged < self.flight.bytes();
        let is_believed = is_under_way && u32::from(max_bytes) < path.mss();
        if is_believed {
            path.limits.narrow(max_bytes, now);
            self.flight.lose_all();
        }
        is_believed
    }

    /// The sequence numbers to send now, which it takes as sent. New data leaves room for options.
    pub fn next_span(
        &mut self,
        option_bytes: u32,
        path: &Path,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Span> {
        let (urgent, mss) = (self.urgent.take(), path.mss());
        let travelling = self.flight.travelling().saturating_sub(self.duplicate_acks);
        if urgent.is_none() && travelling >= path.congestion.window() {
            self.window_limited = true;
            return None;
        }
        let span = if self.flight.lost() > 0 {
            counters.tcp_retransmissions += 1;
            self.flight.repeat_lost(mss, now)?
        } else if let Some(span) = self.new_span(mss - option_bytes, path, now) {
            span
        } else if urgent == Some(Urgent::LossProbe) {
            let span = self.flight.repeat_last(mss, now)?;
            if !self.is_recovering() {
                self.recovery = Recovery::Probed { until: span.end };
            }
            span
        } else if urgent == Some(Urgent::WindowProbe) {
            // An old number makes the peer answer, and puts no byte beyond its window.
            let old = path.unacknowledged - 1;
            return Some(Span { start: old, end: old });
        } else {
            self.window_limited &= 2 * travelling >= path.congestion.window();
            return None;
        };
        self.probe_from = now;
        if span.start == path.unacknowledged && urgent != Some(Urgent::LossProbe) {
            self.timeout_from = now;
        }
        Some(span)
    }

    fn new_span(&mut self, max_bytes: u32, path: &Path, now: Instant) -> Option<Span> {
        let sent = self.flight.bytes();
        let unsent = self.queued_bytes.checked_sub(sent)?;
        let usable = path.window_bytes().saturating_sub(sent);
        let bytes = unsent.min(max_bytes).min(usable);
        // An ACK is on its way, so wait for it rather than fill a sliver (RFC 9293, 3.8.6.2.1).
        if bytes < unsent.min(max_bytes) && sent > 0 {
            return None;
        }
        let length = bytes + u32::from(self.finishing && bytes == unsent && bytes < max_bytes);
        if length == 0 {
            return None;
        }
        let start = path.unacknowledged + sent;
        let span = Span { start, end: start + length };
        self.flight.push(span, now)?;
        if sent == 0 {
            self.timeouts = 0;
        }
        Some(span)
    }
}
