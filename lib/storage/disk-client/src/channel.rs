//! [`Blocks`] over the `disk` channel.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{
    Channel, Event, Inbox, Instant, Link, Refusal, WORK_PER_PASS, Waiter, Wake, Wiring,
};
use bulkhead_protocol_storage::block::{
    BLOCK_BYTES, FromDisk, MAX_REQUEST_BLOCKS, Status, ToDisk, VOLUMES, Volume,
};

use crate::blocks::{Blocks, DiskError, index};
use crate::span::{FailedWrites, Span};

/// How many blocks may be on their way. Those of writes are kept on the heap until they are
/// answered, to be repeated if the driver restarts.
pub const MAX_PENDING_BLOCKS: usize = 64;

/// How long one wait for the driver may last. It covers a restart of the driver.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// Only a wait tells the time, so the first of a series has a deadline from a stale one.
const FIRST_WAIT: Duration = Duration::from_secs(1);

enum Work {
    /// With its place in the caller's buffer.
    Read(Span, usize),
    Write(Span, Vec<u8>),
    Flush,
    Discard(Span),
}

struct Request {
    id: u32,
    work: Work,
    /// To the driver's present life.
    is_sent: bool,
    /// The caller is still waiting for this read or flush.
    is_awaited: bool,
}

impl Request {
    fn message(&self) -> (ToDisk, &[u8]) {
        let id = self.id;
        match self.work {
            Work::Read(span @ Span { volume, start, .. }, _) => {
                (ToDisk::Read { id, volume, block: start, blocks: span.blocks() as u8 }, &[])
            }
            Work::Write(Span { volume, start, .. }, ref content) => {
                (ToDisk::Write { id, volume, block: start }, content)
            }
            Work::Flush => (ToDisk::Flush { id }, &[]),
            Work::Discard(span @ Span { volume, start, .. }) => {
                (ToDisk::Discard { id, volume, block: start, blocks: span.blocks() as u32 }, &[])
            }
        }
    }

    /// Its part of [`MAX_PENDING_BLOCKS`].
    fn weight(&self) -> usize {
        match self.work {
            Work::Read(span, _) | Work::Write(span, _) => span.blocks() as usize,
            Work::Flush | Work::Discard(_) => 1,
        }
    }

    fn changes(&self) -> Option<Span> {
        match self.work {
            Work::Write(span, _) | Work::Discard(span) => Some(span),
            Work::Read(..) | Work::Flush => None,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Identity {
    is_durable: bool,
    salt: [u8; 16],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Driver {
    /// It has not said `Attached` in its present life.
    Starting,
    Attached,
    /// It has another disk than before.
    Replaced,
}

/// The component that owns one calls [`ChannelDisk::poll`] in each of its own polls.
pub struct ChannelDisk {
    channel: Channel<ToDisk, FromDisk>,
    /// Its own, because a caller may be holding a message in the component's.
    inbox: Option<Inbox>,
    waiter: Waiter,
    patience: Duration,
    last_woken: Instant,
    driver: Driver,
    /// A wait has timed out and the driver has been silent since, so calls fail without waiting.
    is_stalled: bool,
    identity: Option<Identity>,
    is_on_trial: bool,
    sizes: [u64; VOLUMES.len()],
    blocks_per_write: usize,
    next_id: u32,
    /// Unanswered, oldest first.
    pending: VecDeque<Request>,
    failed_writes: FailedWrites,
    /// Of the reads or the flush that the caller is waiting for.
    outcome: Result<(), DiskError>,
}

impl ChannelDisk {
    /// Takes the channel named `disk`.
    pub fn from_wiring(wiring: &mut Wiring) -> Result<Self, Refusal> {
        Self::new(wiring.link("disk")?, wiring.waiter.clone())
    }

    pub fn new(link: Link, waiter: Waiter) -> Result<Self, Refusal> {
        let channel = Channel::new(link);
        let blocks_per_write = (channel.max_tail_bytes() / BLOCK_BYTES).min(MAX_REQUEST_BLOCKS);
        if blocks_per_write == 0 {
            return Err(Refusal::new("the ring of the disk channel is too small for a block"));
        }
        Ok(Self {
            channel,
            inbox: Some(Inbox::default()),
            waiter,
            patience: DEFAULT_PATIENCE,
            last_woken: Instant::ZERO,
            driver: Driver::Starting,
            is_stalled: false,
            identity: None,
            is_on_trial: false,
            sizes: [0; VOLUMES.len()],
            blocks_per_write,
            next_id: 0,
            pending: VecDeque::with_capacity(MAX_PENDING_BLOCKS),
            failed_writes: FailedWrites::default(),
            outcome: Ok(()),
        })
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// When its last wait for the driver ended.
    pub fn last_woken(&self) -> Instant {
        self.last_woken
    }

    /// Whether the sizes and the salt are known. It stays true while the driver restarts.
    pub fn is_attached(&self) -> bool {
        self.identity.is_some()
    }

    #[cfg(feature = "model")]
    pub fn wait_until_attached(&mut self) -> Result<(), DiskError> {
        self.wait_until(&mut [], Self::is_attached)
    }

    /// Takes sizes and answers, and sends what had no room before. It never waits.
    pub fn poll(&mut self) -> Wake {
        self.exchange(&mut [])
    }

    /// `buffer` is that of the read that is under way, if one is.
    fn exchange(&mut self, buffer: &mut [u8]) -> Wake {
        let mut inbox = self.inbox.take().unwrap_or_default();
        let mut wake = Wake::Now;
        for _ in 0..WORK_PER_PASS {
            match self.channel.receive(&mut inbox) {
                Some(Event::Message(message, tail)) => {
                    if self.take(message, tail, buffer).is_none() {
                        self.channel.reject_peer();
                    }
                }
                Some(Event::PeerRestarted) => self.start_over(),
                None => {
                    wake = Wake::OnEvent;
                    break;
                }
            }
        }
        self.inbox = Some(inbox);
        self.send();
        wake
    }

    fn start_over(&mut self) {
        if self.driver == Driver::Attached {
            self.driver = Driver::Starting;
        }
        self.pending.iter_mut().for_each(|request| request.is_sent = false);
        self.forget_abandoned();
    }

    fn forget_abandoned(&mut self) {
        self.pending.retain(|it| it.is_sent || it.is_awaited || it.changes().is_some());
    }

    /// Gives `None` for a message that no correct driver sends.
    fn take(&mut self, message: FromDisk, tail: &[u8], buffer: &mut [u8]) -> Option<()> {
        match message {
            _ if self.driver == Driver::Replaced => {}
            FromDisk::Answer { id, status } => self.take_answer(id, status, tail, buffer)?,
            _ if !tail.is_empty() => return None,
            FromDisk::Size { volume, blocks } => {
                // Users count a volume's bytes in 64 signed bits.
                i64::try_from(blocks).ok()?.checked_mul(BLOCK_BYTES as i64)?;
                match self.driver {
                    _ if blocks >= self.blocks(volume) => self.sizes[index(volume)] = blocks,
                    Driver::Starting => self.driver = Driver::Replaced,
                    _ => return None,
                }
            }
            FromDisk::Attached { durable, on_trial, salt } => {
                self.is_on_trial = on_trial;
                let identity = Identity { is_durable: durable, salt };
                let is_same = *self.identity.get_or_insert(identity) == identity;
                self.driver = if is_same { Driver::Attached } else { Driver::Replaced };
                self.is_stalled = false;
            }
        }
        Some(())
    }

    fn take_answer(&mut self, id: u32, status: Status, tail: &[u8], into: &mut [u8]) -> Option<()> {
        let place = self.pending.iter().position(|request| request.is_sent && request.id == id)?;
        let expected_bytes = match self.pending[place].work {
            Work::Read(span, _) if status == Status::Done => span.blocks() as usize * BLOCK_BYTES,
            _ => 0,
        };
        if tail.len() != expected_bytes {
            return None;
        }
        let request = self.pending.remove(place)?;
        self.is_stalled = false;
        match (request.work, status) {
            (Work::Write(span, _), Status::Failed | Status::OutOfRange) => {
                self.failed_writes.add(span);
            }
            _ if !request.is_awaited => {}
            (Work::Read(_, at), Status::Done) => into[at..at + tail.len()].copy_from_slice(tail),
            (_, Status::Done) => {}
            (_, Status::Failed) => self.outcome = Err(DiskError::Failed),
            (_, Status::OutOfRange) => self.outcome = Err(DiskError::OutOfRange),
        }
        Some(())
    }

    fn send(&mut self) {
        if self.driver != Driver::Attached {
            return;
        }
        for request in self.pending.iter_mut().filter(|request| !request.is_sent) {
            let (message, tail) = request.message();
            if self.channel.send(message, tail).is_err() {
                return;
            }
            request.is_sent = true;
        }
    }

    fn wait_until(
        &mut self,
        buffer: &mut [u8],
        is_over: impl Fn(&Self) -> bool,
    ) -> Result<(), DiskError> {
        let mut deadline = None;
        loop {
            let wake = self.exchange(buffer);
            if self.driver == Driver::Replaced {
                return Err(DiskError::Replaced);
            }
            if is_over(self) {
                return Ok(());
            }
            self.is_stalled |= deadline.is_some_and(|deadline| self.last_woken >= deadline);
            if self.is_stalled {
                return Err(DiskError::TimedOut);
            }
            let until = match wake {
                Wake::Now => self.last_woken,
                _ => deadline.unwrap_or(self.last_woken + FIRST_WAIT),
            };
            self.last_woken = self.waiter.wait(until);
            deadline.get_or_insert(self.last_woken + self.patience);
        }
    }

    /// Queues `work` once there is room, and once no change to its blocks is unanswered.
    fn submit(&mut self, work: Work, buffer: &mut [u8]) -> Result<(), DiskError> {
        let (span, is_awaited) = match work {
            Work::Read(span, _) => (Some(span), true),
            Work::Flush => (None, true),
            Work::Write(span, _) | Work::Discard(span) => (Some(span), false),
        };
        let request = Request { id: self.next_id, work, is_sent: false, is_awaited };
        self.next_id = self.next_id.wrapping_add(1);
        self.wait_until(buffer, |disk| {
            let weight: usize = disk.pending.iter().map(Request::weight).sum();
            let mut changing = disk.pending.iter().filter_map(Request::changes);
            weight + request.weight() <= MAX_PENDING_BLOCKS
                && !span.is_some_and(|span| changing.any(|other| other.overlaps(span)))
        })?;
        self.pending.push_back(request);
        self.send();
        Ok(())
    }

    /// Ends a read or a flush. Answers that come after this are for nobody.
    fn conclude(&mut self, waited: Result<(), DiskError>) -> Result<(), DiskError> {
        self.pending.iter_mut().for_each(|request| request.is_awaited = false);
        self.forget_abandoned();
        waited.and(core::mem::replace(&mut self.outcome, Ok(())))
    }

    /// The spans fill `into` one after another.
    fn read_spans(&mut self, spans: &[Span], into: &mut [u8]) -> Result<(), DiskError> {
        let waited = self.ask_for(spans, into);
        self.conclude(waited)?;
        spans.iter().try_for_each(|&span| self.failed_writes.check_read(span))
    }

    fn ask_for(&mut self, spans: &[Span], into: &mut [u8]) -> Result<(), DiskError> {
        let mut at = 0;
        for piece in spans.iter().flat_map(|span| span.pieces(MAX_REQUEST_BLOCKS)) {
            self.submit(Work::Read(piece, at), into)?;
            at += piece.blocks() as usize * BLOCK_BYTES;
        }
        self.wait_until(into, |disk| !disk.pending.iter().any(|request| request.is_awaited))
    }
}

impl Blocks for ChannelDisk {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        self.read_spans(&[Span::of_buffer(self, volume, block, into)?], into)
    }

    fn read_each(
        &mut self,
        volumes: &[Volume],
        block: u64,
        into: &mut [u8],
    ) -> Result<(), DiskError> {
        let share = &into[..into.len() / volumes.len()];
        let spans = volumes.iter().map(|&volume| Span::of_buffer(self, volume, block, share));
        self.read_spans(&spans.collect::<Result<Vec<_>, _>>()?, into)
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        let pieces = Span::of_buffer(self, volume, block, from)?.pieces(self.blocks_per_write);
        for (piece, content) in pieces.zip(from.chunks(self.blocks_per_write * BLOCK_BYTES)) {
            let mut copy = Vec::new();
            copy.try_reserve_exact(content.len()).map_err(|_| DiskError::OutOfMemory)?;
            copy.extend_from_slice(content);
            self.submit(Work::Write(piece, copy), &mut [])?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        let waited = self
            .submit(Work::Flush, &mut [])
            .and_then(|()| self.wait_until(&mut [], |disk| disk.pending.is_empty()));
        self.conclude(waited).and(self.failed_writes.report())
    }

    fn discard(&mut self, volume: Volume, block: u64, blocks: u64) -> Result<(), DiskError> {
        let mut pieces = Span::new(self, volume, block, blocks)?.pieces(u32::MAX as usize);
        pieces.try_for_each(|piece| self.submit(Work::Discard(piece), &mut []))
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.sizes[index(volume)]
    }

    fn salt(&self) -> [u8; 16] {
        self.identity.unwrap_or_default().salt
    }

    fn is_durable(&self) -> bool {
        self.identity.unwrap_or_default().is_durable
    }

    fn is_on_trial(&self) -> bool {
        self.is_on_trial
    }
}
