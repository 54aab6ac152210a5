//! What a segment does to its connection (RFC 9293, 3.10.7.4, with the checks of RFC 5961).

use bulkhead_ipc::Instant;

use super::connection::{
    ACK_THIS_PASS, Connection, Flags, LINGER_TIMEOUT, MAX_QUEUED_BYTES, Phase, challenge_interval,
};
use super::output::MAX_WINDOW_BYTES;
use super::segment::{Control, Segment};
use super::sender::Ack;
use super::seq::{Seq, Span};
use super::tick::Tick;
use crate::host::Host;
use crate::memory::Purpose;
use crate::net::{Mac, TooBig};
use crate::owner::Owner;

/// A long batch gets several ACKs, so that losing one does not stop the peer.
const MAX_SEGMENTS_PER_ACK: u8 = 8;

impl Connection {
    pub fn receive_too_big(&mut self, report: &TooBig, host: &mut Host) {
        let Some(transfer) = self.busy.get_mut() else { return };
        let is_believed = transfer.sender.narrow(
            Seq(report.quote.seq),
            report.max_segment_bytes,
            &mut self.path,
            host.now,
        );
        host.counters.tcp_paths_narrowed += u64::from(is_believed);
    }

    /// `deliver` hands bytes straight to the owner, and says whether it took them.
    pub fn receive(
        &mut self,
        segment: &Segment,
        last_hop: Mac,
        host: &mut Host,
        deliver: impl FnOnce(&[u8]) -> bool,
    ) {
        if segment.has(Control::RST) {
            return self.receive_reset(segment.header.seq, host);
        }
        if !self.is_acceptable(segment) {
            host.counters.tcp_unacceptable += 1;
            return self.challenge(host);
        }
        let span = segment.span();
        if span.end >= self.expected {
            self.remote.last_hop = last_hop;
            if let Some(transfer) = self.busy.get_mut() {
                transfer.keep_alive = None;
            }
            self.receive_ack(segment, host.now);
        }
        if span.len() > 0 {
            self.receive_text(segment, host, deliver);
        } else if span.end < self.expected {
            // A keep-alive or a window probe.
            self.challenge(host);
        }
    }

    /// RFC 5961, 3.2. A peer that has sent a FIN may not count it.
    fn receive_reset(&mut self, seq: Seq, host: &mut Host) {
        let finished = self.flags.contains(Flags::PEER_FINISHED);
        if seq == self.expected || (finished && seq + 1 == self.expected) {
            host.counters.tcp_reset_by_peer += 1;
            return self.end();
        }
        host.counters.tcp_unacceptable += 1;
        if seq.is_between(self.expected, self.window_end) {
            self.challenge(host);
        }
    }

    /// RFC 5961, 4.2 and 5.2. Recent duplicates pass, since they show that an ACK was lost.
    fn is_acceptable(&self, segment: &Segment) -> bool {
        let largest_window = u32::from(u16::MAX) << self.path.options.window_scale().unwrap_or(0);
        let oldest_ack = self.path.unacknowledged - largest_window.min(MAX_QUEUED_BYTES);
        segment.has(Control::ACK)
            && !segment.has(Control::SYN)
            && segment.header.seq.is_between(self.expected - MAX_WINDOW_BYTES, self.window_end)
            && segment.header.ack.is_between(oldest_ack, self.next_to_send())
    }

    fn challenge(&mut self, host: &mut Host) {
        let interval = challenge_interval(host.now);
        if core::mem::replace(&mut self.challenged_at, interval) == interval {
            host.counters.replies_limited += 1;
        } else {
            host.counters.tcp_challenge_acks += 1;
            self.send_ack(None, host);
        }
    }

    fn receive_ack(&mut self, segment: &Segment, now: Instant) {
        let (header, path) = (&segment.header, &mut self.path);
        if header.ack < path.unacknowledged {
            return;
        }
        let bare = segment.span().len() == 0 && header.window == path.window;
        let was_closed = path.window == 0;
        if header.ack > path.unacknowledged || header.seq >= path.window_from {
            (path.window, path.window_from) = (header.window, header.seq);
        }
        let Some(transfer) = self.busy.get_mut().filter(|busy| !busy.sender.is_idle()) else {
            return;
        };
        let blocks = if path.options.sack() { header.options.sacks.blocks() } else { &[] };
        let reopens = was_closed && path.window > 0;
        transfer.sender.on_ack(&Ack { number: header.ack, blocks, bare, reopens }, path, now);
        if self.phase == Phase::Closing && transfer.sender.is_idle() {
            self.phase = Phase::Lingering;
            transfer.deadline = Some(now + LINGER_TIMEOUT);
        }
    }

    fn receive_text(
        &mut self,
        segment: &Segment,
        host: &mut Host,
        deliver: impl FnOnce(&[u8]) -> bool,
    ) {
        let first = segment.header.seq;
        let text = Span { start: first, end: first + segment.payload.len() as u32 };
        let duplicate = self.already_received(text);
        let start = text.start.later(self.expected);
        let end = text.end.earlier(self.window_end);
        let (expected_before, had_gap) = (self.expected, !self.islands().is_empty());

        if !self.flags.contains(Flags::PEER_FINISHED) {
            if start < end && duplicate.is_none_or(|duplicate| duplicate != text) {
                let fresh = &segment.payload[(start - first) as usize..(end - first) as usize];
                self.take_in(start, fresh, host, deliver);
            }
            self.look_for_fin(Some(text.end).filter(|_| segment.has(Control::FIN)));
        }
        if self.acks_owed == 0 {
            self.received_at = Tick::at(host.now);
        }
        self.acks_owed = self.acks_owed.saturating_add(1);
        // The peer's recovery runs on these, so they are neither delayed nor merged (RFC 5681, 4.2).
        let in_order = first == expected_before && self.expected == segment.span().end;
        if !in_order || had_gap || self.acks_owed >= MAX_SEGMENTS_PER_ACK {
            self.send_ack(duplicate, host);
        } else if self.phase != Phase::Open {
            self.acks_owed = self.acks_owed.max(ACK_THIS_PASS);
        }
    }

    /// The first part of `text` that has arrived before (RFC 2883, 4).
    fn already_received(&self, text: Span) -> Option<Span> {
        if text.len() == 0 {
            None
        } else if text.start < self.expected {
            Some(Span { start: text.start, end: text.end.earlier(self.expected) })
        } else {
            self.islands().iter().any(|island| island.covers(text)).then_some(text)
        }
    }

    fn take_in(
        &mut self,
        start: Seq,
        bytes: &[u8],
        host: &mut Host,
        deliver: impl FnOnce(&[u8]) -> bool,
    ) {
        let in_order = start == self.expected;
        let flowing = in_order && self.held_bytes() == 0 && !self.flags.contains(Flags::PAUSED);
        if flowing && (self.owner == Owner::Nobody || deliver(bytes)) {
            self.expected += bytes.len() as u32;
            if let Some(transfer) = self.busy.get_mut() {
                transfer.reassembly.bypass(bytes.len(), &mut self.expected, host.now);
            }
            return;
        }
        host.counters.tcp_out_of_order += u64::from(!in_order);
        let purpose = match self.owner {
            Owner::Handshake | Owner::Monitor | Owner::Nobody => Purpose::ReceivingFromStranger,
            Owner::Releasing | Owner::Unclaimed | Owner::Record => Purpose::Receiving,
            Owner::Connector => Purpose::Outgoing,
        };
        let stored = host.memory.allows(purpose)
            && self.busy.begin(host).is_ok_and(|transfer| {
                transfer.reassembly.store(start, bytes, &mut self.expected, host.now).is_some()
            });
        host.counters.tcp_segments_dropped += u64::from(!stored);
    }

    /// Takes the FIN at `fin`, or one that came early, if everything before it is here.
    fn look_for_fin(&mut self, mut fin: Option<Seq>) {
        if let Some(transfer) = self.busy.get_mut() {
            fin = fin.or(transfer.reassembly.early_fin);
            transfer.reassembly.early_fin = fin.filter(|fin| *fin > self.expected);
            if fin == Some(self.expected) {
                transfer.reassembly.forget_islands();
            }
        }
        if fin == Some(self.expected) {
            self.expected += 1;
            self.window_end = self.window_end.later(self.expected);
            self.flags.insert(Flags::PEER_FINISHED);
        }
    }
}
