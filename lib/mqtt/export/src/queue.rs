//! An export's end of the `queue` channel. It reads one page ahead.

use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use core::fmt::Display;
use core::ops::Range;

use bulkhead_ipc::{Channel, Event, Inbox, Refusal, TRUNCATED_BYTES, Wiring};
use bulkhead_protocol_mqtt::export::{FromExport, MAX_REASON_BYTES, PIECE_BYTES, ToExport};
use bulkhead_protocol_mqtt::store::Position;

use crate::queued::Queued;
use crate::reader::{Read, Reader};

const PAGE_MESSAGES: usize = 512;
const PAGE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Default)]
enum Page {
    #[default]
    BeforeWelcome,
    Wanted,
    /// With how much more it may hold. The messages of one that a rewind has overtaken are dropped.
    Asked {
        messages: usize,
        bytes: usize,
        is_overtaken: bool,
    },
    AtEnd,
}

/// All that is forgotten when the store restarts.
#[derive(Default)]
struct Conversation {
    unsent: VecDeque<(FromExport, String)>,
    page: Page,
    /// The store has said so since the last page was asked for.
    has_grown: bool,
    ahead: VecDeque<Queued>,
    ahead_bytes: usize,
    /// The next page begins after it.
    fetched: Option<Position>,
    taken: Option<Position>,
    reader: Reader,
    former_batch_end: Option<Position>,
    uncommitted_batch_ends: usize,
}

pub struct Queue {
    channel: Channel<FromExport, ToExport>,
    state: Conversation,
}

impl Queue {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        Ok(Self { channel: wiring.channel("queue")?, state: Conversation::begin() })
    }

    /// Reads the store's answers, and says whether it has restarted. The export must then forget
    /// every message that it has been given.
    #[must_use]
    pub fn poll(&mut self, inbox: &mut Inbox) -> bool {
        let mut has_restarted = false;
        // The store sends little that was not asked for, so this ends.
        while let Some(event) = self.channel.receive(inbox) {
            match event {
                Event::PeerRestarted => (self.state, has_restarted) = (Conversation::begin(), true),
                Event::Message(answer, tail) => {
                    if !self.state.hear(answer, tail) {
                        self.channel.reject_peer();
                    }
                }
            }
        }
        has_restarted
    }

    /// Sends what was asked for. It comes last in a poll.
    pub fn flush(&mut self) {
        self.state.ask();
        while let Some((request, tail)) = self.state.unsent.front()
            && self.channel.send(*request, tail.as_bytes()).is_ok()
        {
            self.state.unsent.pop_front();
        }
    }

    /// The next message, once its topic and properties have arrived.
    pub fn peek(&mut self) -> Option<&Queued> {
        loop {
            let Conversation { ahead, ahead_bytes, reader, .. } = &mut self.state;
            let first = ahead.front_mut()?;
            let missing = first.start.len()..first.bytes.min(TRUNCATED_BYTES);
            match first.try_layout() {
                Some(it) if missing.is_empty() || it.properties_range.end <= missing.start => break,
                None if missing.is_empty() => {
                    self.channel.reject_peer();
                    return None;
                }
                Some(_) | None => {}
            }
            match reader.read(first, missing) {
                Read::Bytes(bytes) => {
                    *ahead_bytes += bytes.len();
                    first.start = [&first.start, bytes].concat();
                }
                Read::Waiting => return None,
                Read::Gone => drop(self.state.pop()),
            }
        }
        self.state.ahead.front()
    }

    /// Goes past the message that [`Self::peek`] has just given.
    pub fn pop(&mut self) -> Queued {
        self.state.pop().expect("it was peeked at")
    }

    /// Whether every message has been given out.
    pub fn is_at_end(&self) -> bool {
        matches!(self.state.page, Page::AtEnd) && self.state.ahead.is_empty()
    }

    /// A part of a message's encoding. Only one message at a time can be read.
    pub fn read<'a>(&'a mut self, message: &'a Queued, range: Range<usize>) -> Read<'a> {
        self.state.reader.read(message, range)
    }

    /// Goes back to the first message that is not taken.
    pub fn rewind(&mut self) {
        self.state.go_to(self.state.taken);
    }

    pub fn continue_after(&mut self, position: Position) {
        self.state.go_to(Some(position));
    }

    /// Reads the queue again, from this message if the store still has it.
    pub fn return_to(&mut self, position: Position) {
        self.state.go_to(Position::new(position.get() - 1));
    }

    /// The other side has all messages up to this one, except those that were set aside.
    pub fn taken(&mut self, through: Position) {
        self.state.taken = Some(through);
        if let Some((FromExport::Taken { .. }, _)) = self.state.unsent.back() {
            self.state.unsent.pop_back();
        }
        self.state.request(FromExport::Taken { through });
    }

    pub fn set_aside(&mut self, position: Position, reason: impl Display) {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.state.unsent.push_back((FromExport::SetAside { position }, reason));
    }

    /// Has the store note where a batch ends. See [`Self::has_noted_batch_end`].
    pub fn end_batch(&mut self, through: Position) {
        self.state.former_batch_end = None;
        self.state.uncommitted_batch_ends += 1;
        self.state.request(FromExport::EndBatch { through });
    }

    pub fn has_noted_batch_end(&self) -> bool {
        self.state.uncommitted_batch_ends == 0
    }

    /// Where the batch ended that was under way before a restart, until [`Self::end_batch`].
    pub fn former_batch_end(&self) -> Option<Position> {
        self.state.former_batch_end
    }
}

impl Conversation {
    fn begin() -> Self {
        let mut conversation = Self::default();
        conversation.request(FromExport::Hello);
        conversation
    }

    fn request(&mut self, request: FromExport) {
        self.unsent.push_back((request, String::new()));
    }

    fn ask(&mut self) {
        if let Some(read) = self.reader.take_request() {
            self.request(read);
        }
        let runs_low = self.ahead.len() <= PAGE_MESSAGES / 2 && self.ahead_bytes <= PAGE_BYTES / 2;
        if matches!(self.page, Page::Wanted) && runs_low {
            self.page =
                Page::Asked { messages: PAGE_MESSAGES, bytes: PAGE_BYTES, is_overtaken: false };
            self.has_grown = false;
            self.request(FromExport::Fetch {
                after: self.fetched.into(),
                max_messages: PAGE_MESSAGES as u16,
                max_bytes: PAGE_BYTES as u32,
            });
        }
    }

    /// Says whether a correct store could have sent it.
    fn hear(&mut self, answer: ToExport, tail: &[u8]) -> bool {
        match (answer, self.page) {
            (ToExport::Welcome { batch_end }, Page::BeforeWelcome) => {
                (self.page, self.former_batch_end) = (Page::Wanted, batch_end.get());
            }
            (
                ToExport::Message { position, id, unix_ms, bytes: length },
                Page::Asked { messages: messages @ 1.., bytes: bytes @ 1.., is_overtaken },
            ) => {
                let length = length as usize;
                let (messages, bytes) = (messages - 1, bytes.saturating_sub(length));
                self.page = Page::Asked { messages, bytes, is_overtaken };
                if is_overtaken {
                    return true;
                }
                if Some(position) <= self.fetched || tail.len() > length.min(PIECE_BYTES) {
                    return false;
                }
                self.fetched = Some(position);
                self.ahead_bytes += tail.len();
                let start = tail.into();
                self.ahead.push_back(Queued { position, id, unix_ms, bytes: length, start });
            }
            (ToExport::PageEnd { has_more }, Page::Asked { is_overtaken, .. }) => {
                let goes_on = has_more || is_overtaken || self.has_grown;
                self.page = if goes_on { Page::Wanted } else { Page::AtEnd };
            }
            (ToExport::Available, Page::AtEnd) => self.page = Page::Wanted,
            (ToExport::Available, _) => self.has_grown = true,
            (ToExport::Piece, _) => return self.reader.add(tail),
            (ToExport::ReadEnd { is_gone }, _) => return self.reader.end(is_gone),
            (ToExport::BatchEnded, _) if self.uncommitted_batch_ends > 0 => {
                self.uncommitted_batch_ends -= 1;
            }
            (
                ToExport::Welcome { .. }
                | ToExport::Message { .. }
                | ToExport::PageEnd { .. }
                | ToExport::BatchEnded,
                _,
            ) => return false,
        }
        true
    }

    fn pop(&mut self) -> Option<Queued> {
        let message = self.ahead.pop_front()?;
        self.ahead_bytes -= message.start.len();
        Some(message)
    }

    fn go_to(&mut self, after: Option<Position>) {
        self.ahead.clear();
        (self.ahead_bytes, self.fetched) = (0, after);
        match &mut self.page {
            Page::BeforeWelcome | Page::Wanted => {}
            Page::Asked { is_overtaken, .. } => *is_overtaken = true,
            Page::AtEnd => self.page = Page::Wanted,
        }
    }
}
