//! The channel to the shard, as a socket that never blocks.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, Inbox, Link, WORK_PER_PASS, Wake};
use bulkhead_mqtt::{PacketId, Version};
use bulkhead_protocol_mqtt::bridge::{FromShard, MAX_REASON_BYTES, ToShard};
use bulkhead_protocol_net::stream::{INITIAL_CREDIT_BYTES, MAX_DATA_BYTES};

use crate::reader::WINDOW_BYTES;
use crate::writer::Writer;

/// Credit goes back in steps of this size, not for each read.
const CREDIT_STEP_BYTES: usize = 16 * 1024;
const BUFFER_BYTES: usize = WINDOW_BYTES + CREDIT_STEP_BYTES;
/// No message is read while this many requests wait for room.
const MAX_REQUESTS: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Open,
    /// The shard has closed the connection. What came before can still be read.
    Ended,
    /// The shard has yet to confirm the close.
    Closing,
}

pub enum Answer {
    State(Vec<u8>),
    StateKept,
}

/// What the bridge has for its shard.
#[derive(Default)]
pub struct ToLocal {
    pub stream: Writer,
    /// They go ahead of the stream.
    requests: VecDeque<(ToShard, Vec<u8>)>,
}

impl ToLocal {
    pub fn has_room_for_replies(&self) -> bool {
        self.stream.has_room_for_replies() && self.requests.len() < MAX_REQUESTS
    }

    pub fn set_aside(&mut self, packet_id: PacketId, mut reason: String) {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.requests.push_back((ToShard::SetAside { packet_id }, reason.into_bytes()));
    }

    pub fn read_state(&mut self) {
        self.requests.push_back((ToShard::ReadState, Vec::new()));
    }

    pub fn start(&mut self) {
        self.requests.push_back((ToShard::Start, Vec::new()));
    }

    pub fn resume(&mut self) {
        self.requests.push_back((ToShard::Resume, Vec::new()));
    }

    pub fn keep_state(&mut self, state: Vec<u8>, is_new_session: bool) {
        self.requests.push_back((ToShard::KeepState { is_new_session }, state));
    }
}

pub struct Shard {
    pub output: ToLocal,
    channel: Channel<ToShard, FromShard>,
    state: State,
    received: Vec<u8>,
    /// How much at the start of `received` is finished with.
    consumed_bytes: usize,
    /// Room in `received` for which the shard has no credit yet.
    owed_bytes: usize,
    answer: Option<Answer>,
}

impl Shard {
    pub fn new(link: Link) -> Self {
        Self {
            output: ToLocal::default(),
            channel: Channel::new(link),
            state: State::Idle,
            received: Vec::with_capacity(BUFFER_BYTES),
            consumed_bytes: 0,
            owed_bytes: 0,
            answer: None,
        }
    }

    /// Whether a connection may be opened.
    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    pub fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub fn open(&mut self) {
        self.received.clear();
        (self.state, self.consumed_bytes, self.answer) = (State::Open, 0, None);
        self.owed_bytes = BUFFER_BYTES - INITIAL_CREDIT_BYTES as usize;
        self.output.stream = Writer::new(Version::V5);
        self.output.requests.push_back((ToShard::Open, Vec::new()));
    }

    /// What was written is still delivered.
    pub fn close(&mut self) {
        let stream = core::mem::take(&mut self.output.stream);
        match self.state {
            State::Open => {
                let pieces = stream.unsent().chunks(self.data_bytes());
                self.output.requests.extend(pieces.map(|piece| (ToShard::Data, piece.to_vec())));
                self.output.requests.push_back((ToShard::Close, Vec::new()));
                self.state = State::Closing;
            }
            State::Ended => (self.output, self.state) = (ToLocal::default(), State::Idle),
            State::Idle | State::Closing => {}
        }
    }

    pub fn received(&self) -> &[u8] {
        &self.received[self.consumed_bytes..]
    }

    pub fn received_and_output(&mut self) -> (&[u8], &mut ToLocal) {
        (&self.received[self.consumed_bytes..], &mut self.output)
    }

    pub fn consume(&mut self, bytes: usize) {
        self.consumed_bytes += bytes;
        self.owed_bytes += bytes;
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        self.answer.take()
    }

    pub fn poll(&mut self, inbox: &mut Inbox) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.channel.receive(inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted | Event::Message(FromShard::Closed, _)) => self.on_end(),
                Some(Event::Message(_, _)) if self.state != State::Open => {}
                Some(Event::Message(FromShard::Data, data)) => self.keep(data),
                Some(Event::Message(FromShard::State, state)) => {
                    self.answer = Some(Answer::State(state.to_vec()));
                }
                Some(Event::Message(FromShard::StateKept, _)) => {
                    self.answer = Some(Answer::StateKept);
                }
            }
        }
        Wake::Now
    }

    fn on_end(&mut self) {
        self.output = ToLocal::default();
        self.state = match self.state {
            State::Open | State::Ended => State::Ended,
            State::Idle | State::Closing => State::Idle,
        };
    }

    fn keep(&mut self, data: &[u8]) {
        if self.received().len() + data.len() > BUFFER_BYTES {
            self.channel.reject_peer();
            return self.on_end();
        }
        if self.received().is_empty() || self.received.len() + data.len() > BUFFER_BYTES {
            self.received.drain(..self.consumed_bytes);
            self.consumed_bytes = 0;
        }
        self.received.extend_from_slice(data);
    }

    /// Says whether anything has gone out, and so has made room.
    pub fn flush(&mut self) -> bool {
        let mut has_sent = false;
        while let Some((message, tail)) = self.output.requests.front() {
            if self.channel.send(*message, tail).is_err() {
                return has_sent;
            }
            self.output.requests.pop_front();
            has_sent = true;
        }
        if self.state != State::Open {
            return has_sent;
        }
        if self.owed_bytes >= CREDIT_STEP_BYTES
            && self.channel.send(ToShard::Credit { bytes: self.owed_bytes as u32 }, &[]).is_ok()
        {
            self.owed_bytes = 0;
        }
        let mut sent_bytes = 0;
        for piece in self.output.stream.unsent().chunks(self.data_bytes()) {
            if self.channel.send(ToShard::Data, piece).is_err() {
                break;
            }
            sent_bytes += piece.len();
        }
        self.output.stream.advance(sent_bytes);
        has_sent || sent_bytes > 0
    }

    fn data_bytes(&self) -> usize {
        self.channel.max_tail_bytes().min(MAX_DATA_BYTES)
    }
}
