//! A store in memory, for the tests of exports. It panics where the real one cuts an export off.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, Inbox, Link};

use super::{FromExport, MAX_REASON_BYTES, MessageId, PIECE_BYTES, ToExport};
use crate::message::Message;
use crate::store::Position;

/// When every message was stored.
pub const UNIX_MS: u64 = 1_800_000_000_000;

pub struct ModelStore {
    /// Encoded messages. A test may remove one, as if it had expired.
    pub queue: BTreeMap<Position, Vec<u8>>,
    /// Each with its reason.
    pub set_aside: Vec<(Vec<u8>, String)>,
    pub batch_end: Option<Position>,
    /// `Taken` has no effect, as if a power cut came before its commit.
    pub loses_taken: bool,
    channel: Channel<ToExport, FromExport>,
    inbox: Inbox,
    unsent: VecDeque<(ToExport, Vec<u8>)>,
    last_position: u64,
    is_welcomed: bool,
    last_shown: Option<Position>,
    owes_available: bool,
}

impl ModelStore {
    /// The ring must hold at least 64 KiB.
    pub fn new(link: Link) -> Self {
        Self {
            queue: BTreeMap::new(),
            set_aside: Vec::new(),
            batch_end: None,
            loses_taken: false,
            channel: Channel::new(link),
            inbox: Inbox::default(),
            unsent: VecDeque::new(),
            last_position: 0,
            is_welcomed: false,
            last_shown: None,
            owes_available: false,
        }
    }

    pub fn id_of(position: Position) -> MessageId {
        MessageId::new(0x5eed, position)
    }

    pub fn push(&mut self, message: &Message<'_>) -> Position {
        // Real positions have gaps too.
        self.last_position += 3;
        let position = Position::new(self.last_position).expect("it has just grown");
        self.queue.insert(position, message.to_vec());
        if core::mem::take(&mut self.owes_available) {
            self.answer(ToExport::Available);
        }
        position
    }

    /// For `bulkhead_harness::restart_peer`, which the caller must apply to the channel.
    pub fn restart(&mut self) -> &mut Channel<ToExport, FromExport> {
        self.forget_export();
        &mut self.channel
    }

    /// Says whether it has received or sent anything.
    pub fn poll(&mut self) -> bool {
        let mut has_worked = false;
        while let Some(event) = self.channel.receive(&mut self.inbox) {
            has_worked = true;
            match event {
                Event::PeerRestarted => self.forget_export(),
                Event::Message(request, tail) => {
                    let tail = tail.to_vec();
                    self.serve(request, tail);
                }
            }
        }
        while let Some((message, tail)) = self.unsent.front()
            && self.channel.send(*message, tail).is_ok()
        {
            has_worked = true;
            self.unsent.pop_front();
        }
        has_worked
    }

    fn forget_export(&mut self) {
        self.unsent.clear();
        (self.is_welcomed, self.last_shown, self.owes_available) = (false, None, false);
    }

    fn answer(&mut self, answer: ToExport) {
        self.unsent.push_back((answer, Vec::new()));
    }

    fn serve(&mut self, request: FromExport, tail: Vec<u8>) {
        assert!(self.is_welcomed || request == FromExport::Hello, "{request:?} before the hello");
        match request {
            FromExport::Hello => {
                (self.is_welcomed, self.last_shown, self.owes_available) = (true, None, false);
                let head = self.queue.keys().next();
                let batch_end = self.batch_end.filter(|end| head.is_some_and(|head| head <= end));
                self.answer(ToExport::Welcome { batch_end: batch_end.into() });
            }
            FromExport::Fetch { after, max_messages, max_bytes } => {
                self.fetch(after.get(), max_messages.into(), max_bytes as usize);
            }
            FromExport::Read { position, offset, bytes } => {
                let found = self.queue.get(&position);
                let rest = found.and_then(|it| it.get(offset as usize..)).unwrap_or_default();
                let pieces = rest[..rest.len().min(bytes as usize)].chunks(PIECE_BYTES);
                self.unsent.extend(pieces.map(|piece| (ToExport::Piece, piece.into())));
                self.answer(ToExport::ReadEnd { is_gone: found.is_none() });
            }
            FromExport::Taken { through } => {
                self.expect_shown(through);
                if !self.loses_taken {
                    self.queue.retain(|&position, _| position > through);
                }
            }
            FromExport::SetAside { position } => {
                self.expect_shown(position);
                assert!(tail.len() <= MAX_REASON_BYTES, "the reason is too long");
                let reason = String::from_utf8(tail).expect("the reason is text");
                self.set_aside.extend(self.queue.remove(&position).map(|it| (it, reason)));
            }
            FromExport::EndBatch { through } => {
                self.expect_shown(through);
                self.batch_end = Some(through);
                self.answer(ToExport::BatchEnded);
            }
        }
    }

    fn expect_shown(&self, position: Position) {
        assert!(Some(position) <= self.last_shown, "{position:?} was not shown since the hello");
    }

    fn fetch(&mut self, after: Option<Position>, max_messages: usize, max_bytes: usize) {
        let (mut sum, mut has_more) = (0, false);
        let later = self.queue.iter().filter(|&(&position, _)| Some(position) > after);
        for (count, (&position, encoded)) in later.enumerate() {
            has_more = count >= max_messages || sum >= max_bytes;
            if has_more {
                break;
            }
            sum += encoded.len();
            self.last_shown = self.last_shown.max(Some(position));
            let (id, bytes) = (Self::id_of(position), encoded.len() as u32);
            let head = ToExport::Message { position, id, unix_ms: UNIX_MS, bytes };
            self.unsent.push_back((head, encoded[..encoded.len().min(PIECE_BYTES)].into()));
        }
        self.owes_available |= !has_more;
        self.answer(ToExport::PageEnd { has_more });
    }
}
