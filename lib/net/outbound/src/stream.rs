//! The link's end of the `outbound` channel.

use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Context, Event, Link, Refusal, WORK_PER_PASS, Wake, Wiring};
use bulkhead_protocol_net::outbound::{Cause, FromConnector, ToConnector, WINDOW_BYTES};
use bulkhead_protocol_net::stream::{Ending, MAX_DATA_BYTES};

use crate::Failure;

/// What [`Outbound::room`] is while nothing waits to be sent.
pub const SEND_BUFFER_BYTES: usize = 32 * 1024;

/// Credit goes back in steps of this size, not for each read.
const CREDIT_STEP_BYTES: usize = 16 * 1024;

/// More arrives as long as [`Outbound::received`] is shorter than this. So a parser may wait for
/// anything of up to this length to be whole before it consumes it.
pub const MAX_UNCONSUMED_BYTES: usize = WINDOW_BYTES as usize - CREDIT_STEP_BYTES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// No stream was opened, or the link has closed it.
    Idle,
    /// The connector limits how long this takes.
    Opening,
    /// The peer's plain greeting may be read, and then comes [`Outbound::start_tls`]. Nothing can
    /// be written. Only a destination with TLS is ever in this state.
    Greeting,
    Open,
    /// What arrived before the end can still be read.
    Ended(Failure),
}

pub struct Outbound {
    connector: Channel<ToConnector, FromConnector>,
    stream: u32,
    state: State,
    /// An `Open`, a `StartTls` or a `Close` that is still to be sent, after `unsent`.
    request: Option<ToConnector>,
    unsent: Vec<u8>,
    credit_bytes: usize,
    received: Vec<u8>,
    /// How much at the start of `received` the link has finished with.
    consumed_bytes: usize,
    /// Consumed, and not yet given back to the connector as credit.
    owed_bytes: usize,
}

impl Outbound {
    /// Takes the channel named `outbound`.
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        wiring.link("outbound").map(Self::on)
    }

    pub fn on(link: Link) -> Self {
        Self {
            connector: Channel::new(link),
            stream: 0,
            state: State::Idle,
            request: None,
            unsent: Vec::new(),
            credit_bytes: 0,
            received: Vec::new(),
            consumed_bytes: 0,
            owed_bytes: 0,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Connects to the destination with that index in the link's settings, with TLS if they say
    /// so. It aborts the former stream.
    pub fn open(&mut self, destination: u8) {
        self.begin(destination, false);
    }

    /// The same, for a protocol whose server speaks before TLS begins. See [`State::Greeting`].
    pub fn open_after_greeting(&mut self, destination: u8) {
        self.begin(destination, true);
    }

    fn begin(&mut self, destination: u8, after_greeting: bool) {
        self.stream = self.stream.wrapping_add(1);
        self.state = State::Opening;
        self.request = Some(ToConnector::Open { stream: self.stream, destination, after_greeting });
        self.unsent.clear();
        self.unsent.reserve_exact(SEND_BUFFER_BYTES);
        self.received.clear();
        self.received.reserve_exact(WINDOW_BYTES as usize);
        (self.credit_bytes, self.consumed_bytes, self.owed_bytes) = (0, 0, 0);
    }

    /// Ends the greeting. What is left of it is dropped, or it could pass for authentic later.
    pub fn start_tls(&mut self) {
        if self.state == State::Greeting {
            self.consume(self.received().len());
            self.state = State::Opening;
            self.request = Some(ToConnector::StartTls { stream: self.stream });
        }
    }

    /// What was written is still delivered, unless another stream is opened before it has left.
    pub fn close(&mut self) {
        self.end(Ending::Graceful);
    }

    /// Drops what is unsent, and resets the connection.
    pub fn abort(&mut self) {
        self.unsent.clear();
        self.end(Ending::Abort);
    }

    fn end(&mut self, ending: Ending) {
        self.consume(self.received().len());
        self.state = State::Idle;
        self.request = Some(ToConnector::Close { stream: self.stream, ending });
    }

    /// All that has arrived and is not consumed.
    pub fn received(&self) -> &[u8] {
        &self.received[self.consumed_bytes..]
    }

    /// # Panics
    /// If that is more than [`Self::received`] holds.
    pub fn consume(&mut self, bytes: usize) {
        assert!(bytes <= self.received().len(), "consumed what has not arrived");
        self.consumed_bytes += bytes;
        self.owed_bytes += bytes;
    }

    /// How much [`Self::write`] takes now. It is zero unless the stream is open.
    pub fn room(&self) -> usize {
        if self.is_open() { SEND_BUFFER_BYTES - self.unsent.len() } else { 0 }
    }

    /// Takes as much as there is room for, and says how much that was. Small writes are joined.
    #[must_use]
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let taken = bytes.len().min(self.room());
        self.unsent.extend_from_slice(&bytes[..taken]);
        taken
    }

    /// Takes all of `parts` or nothing, and says which.
    #[must_use]
    pub fn write_all(&mut self, parts: &[&[u8]]) -> bool {
        let fits = parts.iter().map(|part| part.len()).sum::<usize>() <= self.room();
        if fits {
            parts.iter().for_each(|part| self.unsent.extend_from_slice(part));
        }
        fits
    }

    /// Whether the connector has all that was written.
    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Reads what the connector has sent.
    pub fn poll(&mut self, context: &mut Context) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.connector.receive(&mut context.inbox) {
                None => {
                    self.send_data();
                    return Wake::OnEvent;
                }
                Some(Event::PeerRestarted) => self.ended(Failure::new(Cause::Interrupted, &[])),
                Some(Event::Message(message, tail)) => self.hear(message, tail),
            }
        }
        Wake::Now
    }

    fn hear(&mut self, message: FromConnector, tail: &[u8]) {
        let (FromConnector::Greeting { stream }
        | FromConnector::Opened { stream }
        | FromConnector::Data { stream }
        | FromConnector::Credit { stream, .. }
        | FromConnector::Ended { stream, .. }) = message;
        if stream != self.stream {
            return;
        }
        match message {
            FromConnector::Greeting { .. } => self.established(State::Greeting),
            FromConnector::Opened { .. } => self.established(State::Open),
            FromConnector::Data { .. } => self.keep(tail),
            FromConnector::Credit { bytes, .. } => {
                self.credit_bytes = self.credit_bytes.saturating_add(bytes as usize);
            }
            FromConnector::Ended { cause, .. } => self.ended(Failure::new(cause, tail)),
        }
    }

    fn established(&mut self, state: State) {
        if self.state == State::Opening {
            self.state = state;
        }
    }

    fn keep(&mut self, data: &[u8]) {
        if self.received().len() + self.owed_bytes + data.len() > WINDOW_BYTES as usize {
            self.connector.reject_peer();
            return self.ended(Failure::new(Cause::Interrupted, &[]));
        }
        if !matches!(self.state, State::Greeting | State::Open) {
            self.owed_bytes += data.len();
            return;
        }
        if self.received().is_empty() || self.received.len() + data.len() > WINDOW_BYTES as usize {
            self.received.drain(..self.consumed_bytes);
            self.consumed_bytes = 0;
        }
        self.received.extend_from_slice(data);
    }

    fn ended(&mut self, failure: Failure) {
        self.unsent.clear();
        self.request = None;
        if matches!(self.state, State::Opening | State::Greeting | State::Open) {
            self.state = State::Ended(failure);
        }
    }

    /// Passes on what was written and asked for, as far as the connector takes it. It gives
    /// [`Wake::Now`] if that has made room in a buffer that was more than half full, since the link
    /// may have stopped writing for lack of it.
    pub fn flush(&mut self) -> Wake {
        let waiting_bytes = self.unsent.len();
        self.send_data();
        if self.unsent.is_empty()
            && let Some(request) = self.request
            && self.connector.send(request, &[]).is_ok()
        {
            self.request = None;
        }
        if self.owed_bytes >= CREDIT_STEP_BYTES {
            let credit = ToConnector::Credit { stream: self.stream, bytes: self.owed_bytes as u32 };
            if self.connector.send(credit, &[]).is_ok() {
                self.owed_bytes = 0;
            }
        }
        let has_made_room =
            waiting_bytes > SEND_BUFFER_BYTES / 2 && self.unsent.len() < waiting_bytes;
        if has_made_room { Wake::Now } else { Wake::OnEvent }
    }

    fn send_data(&mut self) {
        let longest = self.connector.max_tail_bytes().min(MAX_DATA_BYTES);
        let allowed = &self.unsent[..self.unsent.len().min(self.credit_bytes)];
        let mut sent_bytes = 0;
        for piece in allowed.chunks(longest) {
            if self.connector.send(ToConnector::Data { stream: self.stream }, piece).is_err() {
                break;
            }
            sent_bytes += piece.len();
        }
        self.credit_bytes -= sent_bytes;
        self.unsent.drain(..sent_bytes);
    }
}
