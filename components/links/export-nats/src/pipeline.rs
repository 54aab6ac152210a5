//! The publishes that await their answers, and the rule that keeps one from overtaking another.
//!
//! NATS answers each publish by itself, so one may fail while the next is stored. There are two ways
//! to rule that out:
//!
//! - *Chained*: each publish names the one before it, and the stream refuses it unless that is its
//!   last message. All messages keep their order.
//! - Otherwise a publish waits for the answer to the last one on its subject. Each topic keeps its
//!   order.
//!
//! A chain breaks whenever somebody else publishes to the stream. And a replicated stream notes an
//! id before it checks the chain, so after a break it would refuse that id for its whole window.
//!
//! After a failure, the pipeline takes nothing more until all is answered. Then a new *round* begins
//! at the first message that is not settled, which goes alone.

use alloc::collections::{BTreeSet, VecDeque};
use core::hash::Hasher;

use bulkhead_protocol_mqtt::export::MessageId;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_settings::Batch;
use siphasher::sip::SipHasher13;

/// After so many sequence numbers in a row, the stream seems to have no other publisher.
const UNDISTURBED_MESSAGES: u32 = 256;

/// Numbers the publishes, and is the end of each one's reply subject.
pub type Serial = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Unanswered,
    /// Stored, or set aside.
    Settled,
    Failed,
}

struct Entry {
    position: Position,
    subject: u64,
    bytes: u32,
    status: Status,
}

#[derive(Default)]
struct Round {
    unanswered: usize,
    unanswered_bytes: usize,
    /// Of the unanswered, unless they are chained.
    subjects: BTreeSet<u64>,
    is_chained: bool,
    last_id: Option<MessageId>,
    has_stored: bool,
    is_ending: bool,
}

pub struct Pipeline {
    limits: Batch,
    /// The most that may be unanswered for now. All that is chained to a refused message is sent in
    /// vain, so this halves with each, and grows by one with each that is stored.
    window: usize,
    hasher: SipHasher13,
    entries: VecDeque<Entry>,
    first_serial: Serial,
    round: Round,
    /// What an earlier round has settled behind a failure. The stream may no longer know its ids.
    settled_ahead: BTreeSet<Position>,
    is_replicated: bool,
    until_undisturbed: u32,
    last_sequence: u64,
}

impl Pipeline {
    pub fn new(limits: Batch, key: [u8; 16]) -> Self {
        Self {
            limits,
            window: limits.max_messages as usize,
            hasher: SipHasher13::new_with_key(&key),
            entries: VecDeque::new(),
            first_serial: 0,
            round: Round::default(),
            settled_ahead: BTreeSet::new(),
            is_replicated: false,
            until_undisturbed: 0,
            last_sequence: 0,
        }
    }

    pub fn may_chain(&self) -> bool {
        !self.is_replicated && self.until_undisturbed == 0
    }

    pub fn note_replicated(&mut self) {
        self.is_replicated = true;
    }

    /// The stream's last message was not the one that a publish named.
    pub fn note_broken_chain(&mut self) {
        if !self.round.is_ending {
            self.until_undisturbed = UNDISTURBED_MESSAGES;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.round.unanswered == 0
    }

    pub fn has_one_unanswered(&self) -> bool {
        self.round.unanswered == 1
    }

    /// Whether the message that is sent, or will be next, goes alone as the first of its round.
    pub fn is_at_first(&self) -> bool {
        !self.round.has_stored
    }

    /// The publish whose answer has been awaited longest.
    pub fn oldest(&self) -> Option<Serial> {
        let index = self.entries.iter().position(|entry| entry.status == Status::Unanswered)?;
        Some(self.first_serial + index as u64)
    }

    pub fn has_room(&self) -> bool {
        let most = self.limits.max_messages as usize;
        let may_follow = self.round.has_stored
            && self.round.is_chained == self.may_chain()
            && self.round.unanswered < self.window
            && self.round.unanswered_bytes < self.limits.max_bytes as usize;
        !self.round.is_ending && self.entries.len() < most && (self.is_idle() || may_follow)
    }

    pub fn must_wait(&self, subject: &str) -> bool {
        !self.round.subjects.is_empty() && self.round.subjects.contains(&self.hash(subject))
    }

    pub fn was_settled(&self, position: Position) -> bool {
        self.settled_ahead.contains(&position)
    }

    /// For a message that is not to be sent.
    pub fn pass(&mut self, position: Position) {
        self.entries.push_back(Entry { position, subject: 0, bytes: 0, status: Status::Settled });
    }

    /// Gives the message's serial, and the id that it must name.
    pub fn push(
        &mut self,
        position: Position,
        id: MessageId,
        subject: &str,
        bytes: usize,
    ) -> (Serial, Option<MessageId>) {
        if self.is_idle() {
            (self.round.is_chained, self.round.last_id) = (self.may_chain(), None);
        }
        let (subject, bytes) = (self.hash(subject), bytes as u32);
        let after = if self.round.is_chained {
            self.round.last_id.replace(id)
        } else {
            self.round.subjects.insert(subject);
            None
        };
        self.round.unanswered += 1;
        self.round.unanswered_bytes += bytes as usize;
        let serial = self.first_serial + self.entries.len() as u64;
        self.entries.push_back(Entry { position, subject, bytes, status: Status::Unanswered });
        (serial, after)
    }

    /// The message of that publish, unless it has been answered or belongs to an earlier round.
    pub fn unanswered(&self, serial: Serial) -> Option<Position> {
        let entry =
            self.entries.get(usize::try_from(serial.checked_sub(self.first_serial)?).ok()?)?;
        (entry.status == Status::Unanswered).then_some(entry.position)
    }

    pub fn first_unanswered_on(&self, subject: &str) -> Option<Serial> {
        let subject = self.hash(subject);
        let is_it = |entry: &Entry| entry.status == Status::Unanswered && entry.subject == subject;
        self.entries.iter().position(is_it).map(|index| self.first_serial + index as u64)
    }

    pub fn stored(&mut self, serial: Serial, sequence: u64) {
        self.answer(serial, Status::Settled);
        self.round.has_stored = true;
        self.window = (self.window + 1).min(self.limits.max_messages as usize);
        if self.until_undisturbed > 0 {
            let follows = sequence.checked_sub(1) == Some(self.last_sequence);
            self.until_undisturbed =
                if follows { self.until_undisturbed - 1 } else { UNDISTURBED_MESSAGES };
        }
        self.last_sequence = sequence;
    }

    pub fn failed(&mut self, serial: Serial) {
        self.answer(serial, Status::Failed);
        self.round.is_ending = true;
    }

    /// It ends the round too, since the publishes that name this one will fail.
    pub fn set_aside(&mut self, serial: Serial) {
        self.answer(serial, Status::Settled);
        self.round.is_ending = true;
        self.window = self.window.div_ceil(2);
    }

    fn answer(&mut self, serial: Serial, status: Status) {
        let entry = &mut self.entries[(serial - self.first_serial) as usize];
        entry.status = status;
        self.round.unanswered -= 1;
        self.round.unanswered_bytes -= entry.bytes as usize;
        self.round.subjects.remove(&entry.subject);
    }

    /// The last message up to which all are settled, if that has moved on.
    pub fn take_settled(&mut self) -> Option<Position> {
        let mut through = None;
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.status == Status::Settled) {
            self.first_serial += 1;
            through = Some(entry.position);
        }
        while self.settled_ahead.first().is_some_and(|&first| Some(first) <= through) {
            self.settled_ahead.pop_first();
        }
        through
    }

    pub fn has_ended_round(&self) -> bool {
        self.round.is_ending && self.is_idle()
    }

    /// Gives up on all answers. The queue must be rewound.
    pub fn begin_round(&mut self) {
        self.first_serial += self.entries.len() as u64;
        let settled = self.entries.drain(..).filter(|entry| entry.status == Status::Settled);
        self.settled_ahead.extend(settled.map(|entry| entry.position));
        self.round = Round::default();
    }

    /// For a store that has restarted, and may have lost what it was told to set aside.
    pub fn forget(&mut self) {
        self.begin_round();
        self.settled_ahead.clear();
    }

    fn hash(&self, subject: &str) -> u64 {
        let mut hasher = self.hasher;
        hasher.write(subject.as_bytes());
        hasher.finish()
    }
}
