//! One connection: its slot, what it borrows while it is busy, and how it ends.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use bitflags::bitflags;
use bulkhead_ipc::{Instant, OutOfMemory};
use bulkhead_protocol_net::stream::INITIAL_CREDIT_BYTES;

use super::congestion::Congestion;
use super::cookie::{INITIAL_WINDOW_BYTES, PeerOptions};
use super::keep_alive::{KeepAlive, Pace};
use super::path_limits::PathLimits;
use super::reassembly::Reassembly;
use super::round_trip::RoundTrip;
use super::segment::Header;
use super::sender::{Path, Sender};
use super::seq::{Seq, Span};
use super::tick::Tick;
use crate::host::Host;
use crate::memory::Purpose;
use crate::net::Remote;
use crate::owner::Owner;

/// How long the record layer has to claim a released connection.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a graceful close has to deliver what was queued.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it then waits for the peer's FIN. Meanwhile the peer's data draws no reset, which could
/// destroy our last words before they are read.
pub(super) const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Well above the largest credit, since TLS adds to what credit counts.
pub(super) const MAX_QUEUED_BYTES: u32 = 2 << 20;
const MAX_HANDSHAKE_QUEUED_BYTES: u32 = 128 << 10;
const MAX_CREDIT_BYTES: u32 = 256 << 10;
/// Credit covers this many congestion windows, so that half of it still keeps the path full.
const CREDIT_WINDOWS: u32 = 4;

/// The longest that an ACK waits for an answer to ride on. It is short, because a peer that uses
/// Nagle's algorithm sends nothing meanwhile.
pub(super) const ACK_DELAY: Duration = Duration::from_millis(2);
/// With so many segments unacknowledged, the ACK does not wait (RFC 5681, 4.2).
pub(super) const ACK_THIS_PASS: u8 = 2;
/// A connection sends one challenge ACK in this time. The limit is its own, because a shared one
/// would tell a stranger when a guess was in somebody's window (CVE-2016-5696).
const CHALLENGE_INTERVAL_MS: u64 = 128;

pub(super) fn challenge_interval(now: Instant) -> u8 {
    (now.as_millis() / CHALLENGE_INTERVAL_MS) as u8
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Its owner has closed it, and a FIN follows the queue.
    Closing,
    /// The peer has acknowledged everything, and its own FIN is awaited.
    Lingering,
    /// It has ended, and the peer is yet to be told.
    Resetting,
    /// Nothing more is sent or accepted. The slot waits only for its owner.
    Ended,
}

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: u8 {
        /// It is in line for a turn.
        const SCHEDULED = 1;
        /// It is in line for room in its owner's ring.
        const WAITING = 1 << 1;
        const PAUSED = 1 << 2;
        const PEER_FINISHED = 1 << 3;
        const OWNER_KNOWS_END = 1 << 4;
        /// It has outgrown its initial credit.
        const TALKATIVE = 1 << 5;
        /// Its owner answers so promptly that an ACK can wait for the answer.
        const ANSWERS = 1 << 6;
        /// This machine has opened it.
        const OUTGOING = 1 << 7;
    }
}

/// What a connection holds only while it is busy.
#[derive(Default)]
pub(super) struct Transfer {
    pub sender: Sender,
    pub reassembly: Reassembly,
    /// For a claim or a close.
    pub deadline: Option<Instant>,
    pub keep_alive: Option<KeepAlive>,
    /// Its part of `Memory::buffered_bytes`.
    counted_bytes: u32,
}

/// A box that is allocated without a panic, and counted.
#[derive(Default)]
pub(super) struct Busy(Option<Box<[Transfer; 1]>>);

impl Busy {
    pub fn get(&self) -> Option<&Transfer> {
        self.0.as_ref().map(|boxed| &boxed[0])
    }

    pub fn get_mut(&mut self) -> Option<&mut Transfer> {
        self.0.as_mut().map(|boxed| &mut boxed[0])
    }

    pub fn begin(&mut self, host: &mut Host) -> Result<&mut Transfer, OutOfMemory> {
        if self.0.is_none() {
            let mut one = Vec::new();
            one.try_reserve_exact(1)?;
            one.push(Transfer::default());
            self.0 = one.into_boxed_slice().try_into().ok();
            host.memory.busy_connections += 1;
        }
        self.get_mut().ok_or(OutOfMemory)
    }

    fn count_buffers(&mut self, bytes: u32, host: &mut Host) {
        if let Some(transfer) = self.get_mut() {
            let before = core::mem::replace(&mut transfer.counted_bytes, bytes);
            host.memory.buffered_bytes += bytes as usize;
            host.memory.buffered_bytes -= before as usize;
        }
    }

    fn end(&mut self, host: &mut Host) {
        self.count_buffers(0, host);
        host.memory.busy_connections -= usize::from(self.0.take().is_some());
    }
}

pub struct Connection {
    pub remote: Remote,
    pub remote_port: u16,
    /// For an outgoing connection, an index into [`Host::outgoing_ports`].
    pub listener: u8,
    pub phase: Phase,
    pub owner: Owner,
    pub flags: Flags,
    /// What the top layer may still send, counting what is on its way here.
    credit: u32,
    pub(super) path: Path,
    /// The next sequence number that is expected of the peer.
    pub(super) expected: Seq,
    /// The end of the window that the peer was given. It never moves back.
    pub(super) window_end: Seq,
    /// The segments that have arrived since the last ACK.
    pub(super) acks_owed: u8,
    /// When the peer last drew a challenge ACK, in wrapping intervals.
    pub(super) challenged_at: u8,
    pub(super) received_at: Tick<0>,
    pub(super) busy: Busy,
}

impl Connection {
    /// `ack` is the header that completed the handshake.
    pub fn new(
        remote: Remote,
        listener: u8,
        ack: &Header,
        options: PeerOptions,
        now: Instant,
    ) -> Self {
        Self {
            remote,
            remote_port: ack.remote_port,
            listener,
            phase: Phase::Open,
            owner: Owner::Handshake,
            flags: Flags::ANSWERS,
            credit: INITIAL_CREDIT_BYTES,
            path: Path {
                unacknowledged: ack.ack,
                round_trip: RoundTrip::default(),
                congestion: Congestion::default(),
                window: ack.window,
                window_from: ack.seq,
                options,
                limits: PathLimits::default(),
                sent_at: Tick::at(now),
            },
            expected: ack.seq,
            window_end: ack.seq + INITIAL_WINDOW_BYTES.into(),
            acks_owed: 0,
            challenged_at: challenge_interval(now).wrapping_sub(1),
            received_at: Tick::at(now),
            busy: Busy::default(),
        }
    }

    pub(super) fn local_port(&self, host: &Host) -> u16 {
        if self.flags.contains(Flags::OUTGOING) {
            return host.outgoing_ports[usize::from(self.listener)];
        }
        host.listeners[usize::from(self.listener)].number
    }

    /// What it may be promised in each direction.
    pub(super) fn share_bytes(&self, host: &Host) -> u32 {
        if self.owner == Owner::Connector {
            return host.memory.outgoing_share_bytes();
        }
        host.memory.share_bytes()
    }

    fn may_allocate_for_sending(&self, host: &Host) -> bool {
        let is_outgoing = self.owner == Owner::Connector;
        host.memory.allows(if is_outgoing { Purpose::Outgoing } else { Purpose::Sending })
    }

    pub fn credit(&self) -> u32 {
        self.credit
    }

    /// Whether segments still pass.
    pub fn is_alive(&self) -> bool {
        !matches!(self.phase, Phase::Resetting | Phase::Ended)
    }

    /// Whether all that will ever arrive has gone up.
    pub fn is_drained(&self) -> bool {
        (!self.is_alive() || self.flags.contains(Flags::PEER_FINISHED)) && self.held_bytes() == 0
    }

    /// The bytes that are in order and wait to go up.
    pub fn held_bytes(&self) -> u32 {
        self.busy.get().map_or(0, |transfer| transfer.reassembly.ready_bytes())
    }

    /// Offers those bytes to `take`, until it refuses.
    pub fn drain(&mut self, take: impl FnMut([&[u8]; 2]) -> bool) {
        if let Some(transfer) = self.busy.get_mut() {
            transfer.reassembly.drain(take);
        }
    }

    pub(super) fn islands(&self) -> &[Span] {
        self.busy.get().map_or(&[], |transfer| transfer.reassembly.islands())
    }

    pub(super) fn ack_deadline(&self, now: Instant) -> Option<Instant> {
        match self.acks_owed {
            0 => None,
            1..ACK_THIS_PASS if self.flags.contains(Flags::ANSWERS) => {
                let left = ACK_DELAY.saturating_sub(self.received_at.age(now));
                Some(Instant::from_millis(now.as_millis()) + left)
            }
            _ => Some(now),
        }
    }

    pub fn stalled_for(&self, now: Instant) -> Duration {
        self.busy.get().map_or(Duration::ZERO, |transfer| transfer.sender.stalled_for(now))
    }

    pub fn queued_bytes(&self) -> u32 {
        self.busy.get().map_or(0, |transfer| transfer.sender.queued_bytes())
    }

    /// The sequence number of the next new byte.
    pub(super) fn next_to_send(&self) -> Seq {
        self.path.unacknowledged + self.busy.get().map_or(0, |busy| busy.sender.bytes_in_flight())
    }

    /// Queues bytes from the owner. After an error nothing has changed.
    pub fn write(&mut self, bytes: &[u8], cost: u32, host: &mut Host) -> Result<(), OutOfMemory> {
        if self.phase != Phase::Open {
            return Ok(());
        }
        if bytes.is_empty() {
            // Credit that is given back is not granted again until the rest is in use.
            self.flags.remove(Flags::TALKATIVE);
            self.set_credit(self.credit.saturating_sub(cost), host);
            return Ok(());
        }
        let limit = match self.owner {
            Owner::Record | Owner::Monitor | Owner::Connector => MAX_QUEUED_BYTES,
            Owner::Handshake | Owner::Releasing | Owner::Unclaimed | Owner::Nobody => {
                MAX_HANDSHAKE_QUEUED_BYTES
            }
        };
        if self.queued_bytes() + bytes.len() as u32 > limit {
            host.counters.tcp_reset_overflow += 1;
            self.reset();
            return Ok(());
        }
        if !self.may_allocate_for_sending(host) {
            return Err(OutOfMemory);
        }
        let sender = &mut self.busy.begin(host)?.sender;
        if sender.is_idle() && self.path.sent_at.age(host.now) > self.path.round_trip.timeout() {
            self.path.congestion.restart();
        }
        sender.append(bytes, &self.path, host.now)?;
        self.set_credit(self.credit.saturating_sub(cost), host);
        Ok(())
    }

    /// Offers more credit to `grant` once half of what the connection should have is spent.
    pub fn top_up_credit(&mut self, host: &Host, grant: impl FnOnce(u32) -> bool) {
        let modest = !self.flags.contains(Flags::TALKATIVE);
        if self.phase != Phase::Open || (modest && self.credit > INITIAL_CREDIT_BYTES / 2) {
            return;
        }
        let congestion_bytes = self.path.congestion.window() as u32 * self.path.mss();
        let useful = congestion_bytes.min(self.path.window_bytes()) * CREDIT_WINDOWS;
        let target =
            useful.min(self.share_bytes(host)).clamp(INITIAL_CREDIT_BYTES, MAX_CREDIT_BYTES);
        // Outgoing connections have memory of their own.
        let most = INITIAL_CREDIT_BYTES + host.memory.max_promise();
        let target = if self.owner == Owner::Connector { target } else { target.min(most) };
        let promised = self.credit + self.queued_bytes();
        if promised <= target / 2 && grant(target - promised) {
            self.set_credit(self.credit + target - promised, host);
            self.flags.insert(Flags::TALKATIVE);
        }
    }

    /// It must be set to zero before the connection is removed.
    pub fn set_credit(&mut self, credit: u32, host: &Host) {
        let [old, new] = [self.credit, credit].map(|it| it.saturating_sub(INITIAL_CREDIT_BYTES));
        host.memory.note_promise(old, new);
        self.credit = credit;
    }

    /// Whatever is queued, or a peer could keep it by leaving one byte unacknowledged.
    pub fn has_spare_credit(&self) -> bool {
        self.credit > INITIAL_CREDIT_BYTES && self.phase == Phase::Open
    }

    /// The handshake gives the connection up. Without memory to time the claim, it ends instead.
    pub fn release(&mut self, host: &mut Host) {
        match self.busy.begin(host) {
            Ok(transfer) => {
                transfer.deadline = Some(host.now + CLAIM_TIMEOUT);
                self.owner = Owner::Releasing;
            }
            Err(OutOfMemory) => self.reset(),
        }
        self.flags.remove(Flags::PAUSED);
    }

    pub fn claim(&mut self) {
        self.owner = Owner::Record;
        if let Some(transfer) = self.busy.get_mut() {
            transfer.deadline = None;
        }
    }

    /// Without memory it does nothing, and the owner asks again after the next silence.
    pub fn begin_probing(&mut self, host: &mut Host) {
        let pace =
            if self.owner == Owner::Connector { Pace::FOR_SERVERS } else { Pace::FOR_CLIENTS };
        if self.phase == Phase::Open
            && self.may_allocate_for_sending(host)
            && let Ok(transfer) = self.busy.begin(host)
        {
            transfer.keep_alive.get_or_insert(KeepAlive::new(pace, host.now));
        }
    }

    /// The owner is done: delivers what is queued, and then a FIN.
    pub fn close(&mut self, host: &mut Host) {
        self.disown();
        if self.phase != Phase::Open {
            return;
        }
        let Ok(transfer) = self.busy.begin(host) else {
            return self.reset();
        };
        transfer.sender.finish(&self.path, host.now);
        transfer.deadline = Some(host.now + CLOSE_TIMEOUT);
        self.phase = Phase::Closing;
    }

    /// The owner is done, or gone: drops what is queued, and resets.
    pub fn abort(&mut self) {
        self.disown();
        self.reset();
    }

    fn disown(&mut self) {
        self.owner = Owner::Nobody;
        self.flags.remove(Flags::PAUSED);
        self.drain(|_| true);
    }

    pub fn reset(&mut self) {
        if self.is_alive() {
            self.end();
            self.phase = Phase::Resetting;
        }
    }

    /// Ends it without a word to the peer. What has arrived in order still goes up.
    pub fn end(&mut self) {
        self.path.unacknowledged = self.next_to_send();
        self.phase = Phase::Ended;
        self.acks_owed = 0;
        if let Some(transfer) = self.busy.get_mut() {
            transfer.sender = Sender::default();
            transfer.keep_alive = None;
            transfer.reassembly.forget_islands();
        }
    }

    pub fn run_timers(&mut self, host: &mut Host) {
        let Some(transfer) = self.busy.get_mut() else { return };
        if transfer.reassembly.islands_expire_at().is_some_and(|at| at <= host.now) {
            transfer.reassembly.forget_islands();
        }
        if transfer.deadline.take_if(|at| *at <= host.now).is_some() {
            if self.phase == Phase::Lingering {
                return self.end();
            }
            host.counters.tcp_reset_overdue += u64::from(self.is_alive());
            // The handshake must still get its answer, so `Closed` takes the place of `Released`.
            if self.owner == Owner::Releasing {
                self.owner = Owner::Handshake;
                self.drain(|_| true);
                return self.reset();
            }
            self.abort();
        } else if transfer.keep_alive.as_ref().is_some_and(|it| it.has_failed(host.now))
            || transfer.sender.run_timers(&mut self.path, host.now, &mut host.counters).is_err()
        {
            host.counters.tcp_reset_unresponsive += 1;
            self.reset();
        }
    }

    /// Gives back what is no longer needed, and says when the connection next needs a turn.
    pub fn rest(&mut self, host: &mut Host) -> Option<Instant> {
        let ack_at = self.ack_deadline(host.now);
        let is_established = self.owner == Owner::Record;
        let bytes = if is_established { self.queued_bytes() + self.held_bytes() } else { 0 };
        self.busy.count_buffers(bytes, host);
        let Some(Transfer { sender, reassembly, deadline, keep_alive, .. }) = self.busy.get()
        else {
            return ack_at;
        };
        let deadline = deadline.iter().chain(keep_alive.as_ref().map(|it| &it.due)).min().copied();
        let unwanted = self.phase == Phase::Ended && self.owner == Owner::Nobody;
        if unwanted || (sender.is_idle() && reassembly.is_empty() && deadline.is_none()) {
            self.busy.end(host);
            return ack_at;
        }
        let deadlines =
            [ack_at, deadline, sender.deadline(&self.path), reassembly.islands_expire_at()];
        deadlines.into_iter().flatten().min()
    }
}
