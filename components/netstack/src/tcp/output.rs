//! What a connection sends: data, acknowledgements and its window.

use super::connection::{ACK_DELAY, ACK_THIS_PASS, Connection, Flags, Phase};
use super::cookie::INITIAL_WINDOW_BYTES;
use super::segment::{Control, Header, Options, Sacks};
use super::seq::{Seq, Span};
use super::tick::Tick;
use crate::host::Host;
use crate::net::MAX_SEGMENT_BYTES;
use crate::owner::Owner;

pub const WINDOW_SCALE: u8 = 3;
pub(super) const MAX_WINDOW_BYTES: u32 = 256 << 10;
const MAX_HANDSHAKE_WINDOW_BYTES: u32 = 32 << 10;
const SEGMENT_BYTES: u32 = MAX_SEGMENT_BYTES as u32;

const SEGMENTS_PER_TURN: usize = 32;

impl Connection {
    /// Sends what is due. Returns whether it needs another turn for the rest.
    pub fn transmit(&mut self, host: &mut Host) -> bool {
        if self.phase == Phase::Resetting {
            let header = self.header(self.next_to_send(), Control::RST, Sacks::default(), host);
            header.send(self.remote, [&[], &[]], host);
            self.phase = Phase::Ended;
        }
        if self.phase == Phase::Ended {
            return false;
        }
        for _ in 0..SEGMENTS_PER_TURN {
            if !host.interface.has_room() {
                break;
            }
            if !self.send_data(host) {
                self.send_due_probe(host);
                self.send_due_ack(host);
                if self.phase == Phase::Lingering && self.flags.contains(Flags::PEER_FINISHED) {
                    self.end();
                }
                return false;
            }
        }
        true
    }

    fn send_data(&mut self, host: &mut Host) -> bool {
        if self.busy.get().is_none_or(|transfer| transfer.sender.is_idle()) {
            return false;
        }
        let sacks = self.sacks(None);
        self.path.limits.widen_if_due(host.now);
        let mss = self.path.mss();
        let span = self.busy.get_mut().and_then(|transfer| {
            transfer.sender.next_span(
                sacks.bytes() as u32,
                &self.path,
                host.now,
                &mut host.counters,
            )
        });
        let Some(span) = span else { return false };
        // A repeated segment keeps its size, and the blocks have been sent in ACKs of their own.
        let sacks = if span.len() + sacks.bytes() as u32 <= mss { sacks } else { Sacks::default() };
        if self.received_at.age(host.now) <= ACK_DELAY {
            self.flags.insert(Flags::ANSWERS);
        }
        self.path.sent_at = Tick::at(host.now);
        let mut header = self.header(span.start, Control::empty(), sacks, host);
        let Some(transfer) = self.busy.get() else { return false };
        let (payload, is_last, has_fin) = transfer.sender.contents(span, &self.path);
        header.control.set(Control::PSH, is_last);
        header.control.set(Control::FIN, has_fin);
        header.send(self.remote, payload, host);
        true
    }

    /// An old sequence number makes the peer answer.
    fn send_due_probe(&mut self, host: &mut Host) {
        let keep_alive = self.busy.get_mut().and_then(|transfer| transfer.keep_alive.as_mut());
        let Some(keep_alive) = keep_alive.filter(|it| it.due <= host.now) else { return };
        keep_alive.note_probe(host.now);
        host.counters.tcp_keep_alive_probes += 1;
        let seq = self.path.unacknowledged - 1;
        let header = self.header(seq, Control::empty(), Sacks::default(), host);
        header.send(self.remote, [&[], &[]], host);
    }

    fn send_due_ack(&mut self, host: &mut Host) {
        let waited_in_vain = self.ack_deadline(host.now).is_some_and(|at| at <= host.now);
        if waited_in_vain && self.acks_owed < ACK_THIS_PASS {
            self.flags.remove(Flags::ANSWERS);
        }
        // Only a peer that may be waiting for the window is told at once that it has opened.
        let reopens = self.window_end - self.expected < 2 * SEGMENT_BYTES
            && !self.flags.contains(Flags::PEER_FINISHED)
            && self.wider_window_end(host).is_some();
        if waited_in_vain || reopens {
            self.send_ack(None, host);
        }
    }

    /// `duplicate` is reported to the peer as having arrived twice.
    pub(super) fn send_ack(&mut self, duplicate: Option<Span>, host: &mut Host) {
        if !host.interface.has_room() {
            self.acks_owed = self.acks_owed.max(ACK_THIS_PASS);
            return;
        }
        // If the peer has taken back some of its window, it would ignore a number beyond it.
        let seq = self.next_to_send().earlier(self.path.unacknowledged + self.path.window_bytes());
        let header = self.header(seq, Control::empty(), self.sacks(duplicate), host);
        header.send(self.remote, [&[], &[]], host);
    }

    fn sacks(&self, duplicate: Option<Span>) -> Sacks {
        let blocks = duplicate.into_iter().chain(self.islands().iter().copied());
        if self.path.options.sack() { blocks.collect() } else { Sacks::default() }
    }

    /// Every header acknowledges, and carries the window.
    fn header(&mut self, seq: Seq, control: Control, sacks: Sacks, host: &Host) -> Header {
        self.acks_owed = 0;
        self.window_end = self.wider_window_end(host).unwrap_or(self.window_end);
        let scale = self.path.options.window_scale().map_or(0, |_| WINDOW_SCALE);
        Header {
            local_port: self.local_port(host),
            remote_port: self.remote_port,
            seq,
            ack: self.expected,
            control: control | Control::ACK,
            window: ((self.window_end - self.expected) >> scale) as u16,
            options: Options { sacks, ..Options::default() },
        }
    }

    /// Where the window could end, if that is worth announcing (RFC 9293, 3.8.6.2.2).
    fn wider_window_end(&self, host: &Host) -> Option<Seq> {
        let limit = match (self.owner, self.path.options.window_scale()) {
            (Owner::Record | Owner::Connector, Some(_)) => MAX_WINDOW_BYTES,
            (Owner::Record | Owner::Connector, None) => u16::MAX.into(),
            (
                Owner::Handshake
                | Owner::Releasing
                | Owner::Unclaimed
                | Owner::Monitor
                | Owner::Nobody,
                _,
            ) => MAX_HANDSHAKE_WINDOW_BYTES,
        };
        let size = self.share_bytes(host).clamp(INITIAL_WINDOW_BYTES.into(), limit);
        let end = self.expected + size.saturating_sub(self.held_bytes());
        (!self.flags.contains(Flags::PAUSED) && end >= self.window_end + SEGMENT_BYTES)
            .then_some(end)
    }
}
