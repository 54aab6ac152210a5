//! Decides which messages go into the next request, and what becomes of those that are refused.
//!
//! A batch that is refused is halved until one message is refused alone. That may be a bad message,
//! or a server that refuses all of them. So the batcher *looks ahead*: it sends the following
//! messages one by one.
//!
//! - If one is taken, the server works. The messages before it get one more try, and each that is
//!   refused again is set aside.
//! - If none is, all stay queued. After a pause the first is tried again, and the search goes on.

use alloc::string::String;

use bulkhead_export::Queue;
use bulkhead_protocol_mqtt::store::Position;

use crate::batch::Batch;

/// How many messages are tried between two pauses. It doubles with each, three times.
const FIRST_LOOK_AHEAD: usize = 128;
/// The only message in the queue is set aside after so many refusals, if the one before was taken.
const LONE_REFUSALS: u32 = 3;
/// After a batch was too large, so many must be taken before a larger one is tried.
const CAUTIOUS_BATCHES: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    InOrder,
    LookingAhead {
        left: usize,
    },
    /// The server has this message, but not yet all before it.
    CatchingUp {
        taken: Position,
    },
}

/// The messages at the head of the queue, each of which was refused alone.
struct Suspects {
    first: Position,
    last: Position,
    /// How often the first was refused, and why.
    refusals: u32,
    why: String,
}

/// Whether the store still has the messages in memory. They may expire or be deleted in a pause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Freshness {
    Fresh,
    Stale,
    Asked,
}

/// What the operator must be told.
pub enum News {
    SetAside(String),
    /// The export must pause.
    AllRefused(String),
}

pub enum Collected {
    Waiting,
    Empty,
    Ready,
    News(News),
}

pub struct Batcher {
    pub queue: Queue,
    pub batch: Batch,
    is_complete: bool,
    /// The server may have the batch, so a repeat must be the same.
    is_in_doubt: bool,
    freshness: Freshness,
    /// The batch that is being read again ends here.
    former_end: Option<Position>,
    limits: bulkhead_settings::Batch,
    /// The most messages for now.
    size: usize,
    batches_until_growth: u32,
    mode: Mode,
    suspects: Option<Suspects>,
    was_last_taken: bool,
}

impl Batcher {
    pub fn new(queue: Queue, limits: bulkhead_settings::Batch) -> Self {
        Self {
            queue,
            batch: Batch::default(),
            is_complete: false,
            is_in_doubt: false,
            freshness: Freshness::Fresh,
            former_end: None,
            limits,
            size: limits.max_messages as usize,
            batches_until_growth: 0,
            mode: Mode::InOrder,
            suspects: None,
            was_last_taken: false,
        }
    }

    /// Begins again at the head of the queue, as if nothing had been sent.
    pub fn start_over(&mut self) {
        (self.mode, self.suspects) = (Mode::InOrder, None);
        self.size = self.limits.max_messages as usize;
        self.rewind();
    }

    fn rewind(&mut self) {
        self.drop_batch();
        self.queue.rewind();
    }

    fn drop_batch(&mut self) {
        (self.batch, self.is_complete) = (Batch::default(), false);
        (self.is_in_doubt, self.freshness, self.former_end) = (false, Freshness::Fresh, None);
    }

    pub fn note_written(&mut self) {
        self.is_in_doubt = true;
    }

    pub fn note_pause(&mut self) {
        self.freshness = Freshness::Stale;
    }

    /// Reads the queue again after a pause, and says whether that is done. A batch in doubt stays as
    /// it is, unless the store has none of it any more.
    fn refresh(&mut self) -> bool {
        if self.freshness == Freshness::Fresh {
            return true;
        }
        let (Some(first), Some(last)) = (self.batch.first(), self.batch.last()) else {
            self.rewind();
            return true;
        };
        if self.freshness == Freshness::Stale {
            self.queue.return_to(first);
            self.freshness = Freshness::Asked;
        }
        let next = self.queue.peek().map(|message| message.position);
        if next.is_none() && !self.queue.is_at_end() {
            return false;
        }
        let is_any_left = next.is_some_and(|next| next <= last);
        if is_any_left && self.is_in_doubt {
            self.queue.continue_after(last);
            self.freshness = Freshness::Fresh;
        } else {
            self.drop_batch();
            // The server may have it from before a restart.
            self.former_end = is_any_left.then_some(last);
        }
        true
    }

    /// Goes on making the next batch. Once ready, that keeps its bounds until it is taken or refused.
    pub fn collect(&mut self) -> Collected {
        if !self.refresh() {
            return Collected::Waiting;
        }
        if !self.is_complete {
            if !self.fill() {
                return Collected::Waiting;
            }
            let Some(last) = self.batch.last() else {
                return match self.mode {
                    Mode::LookingAhead { .. } => Collected::News(self.end_search()),
                    Mode::InOrder | Mode::CatchingUp { .. } => Collected::Empty,
                };
            };
            self.is_complete = true;
            if !matches!(self.mode, Mode::LookingAhead { .. }) {
                self.queue.end_batch(last);
            }
        }
        if self.queue.has_noted_batch_end() { Collected::Ready } else { Collected::Waiting }
    }

    /// Says whether the batch has all that it can get.
    fn fill(&mut self) -> bool {
        loop {
            if !self.batch.measure(&mut self.queue) {
                return false;
            }
            if self.batch.len() >= self.size {
                return true;
            }
            let Some((position, bytes)) = self.queue.peek().map(|it| (it.position, it.bytes))
            else {
                return self.queue.is_at_end();
            };
            let overtaken = match self.mode {
                Mode::CatchingUp { taken } if position >= taken => Some(taken),
                Mode::InOrder | Mode::LookingAhead { .. } | Mode::CatchingUp { .. } => None,
            };
            let former_end = self.former_end.or(self.queue.former_batch_end());
            let ends_here = overtaken.is_some()
                || former_end.is_some_and(|end| position > end)
                || self.batch.message_bytes() + bytes > self.limits.max_bytes as usize;
            if ends_here && self.batch.last().is_some() {
                return true;
            }
            let Some(taken) = overtaken else {
                self.batch.add(self.queue.pop());
                continue;
            };
            if position == taken {
                self.queue.pop();
            }
            self.queue.taken(taken);
            self.mode = Mode::InOrder;
        }
    }

    pub fn taken(&mut self) {
        let last = self.batch.last().expect("an empty batch is not sent");
        (self.suspects, self.was_last_taken) = (None, true);
        if let Mode::LookingAhead { .. } = self.mode {
            self.mode = Mode::CatchingUp { taken: last };
            return self.rewind();
        }
        self.queue.taken(last);
        self.drop_batch();
        self.batches_until_growth = self.batches_until_growth.saturating_sub(1);
        if self.batches_until_growth == 0 {
            self.size = (self.size * 2).min(self.limits.max_messages as usize);
        }
    }

    pub fn halve(&mut self, was_too_large: bool) {
        self.size = (self.batch.len() / 2).max(1);
        self.batches_until_growth = if was_too_large { CAUTIOUS_BATCHES } else { 0 };
        self.rewind();
    }

    pub fn refused(&mut self, why: String, was_too_large: bool) -> Option<News> {
        let last = self.batch.last().expect("an empty batch is not sent");
        if self.batch.len() > 1 {
            self.halve(was_too_large);
            return None;
        }
        self.drop_batch();
        (self.size, self.batches_until_growth) = (1, 0);
        match (self.mode, &mut self.suspects) {
            (Mode::CatchingUp { .. }, _) => return Some(self.set_aside(last, why)),
            (Mode::LookingAhead { left }, Some(suspects)) => {
                suspects.last = last;
                if left == 1 {
                    return Some(self.end_search());
                }
                self.mode = Mode::LookingAhead { left: left - 1 };
            }
            (Mode::InOrder | Mode::LookingAhead { .. }, suspects) => {
                let (tried, refusals) =
                    suspects.as_ref().map_or((last, 0), |it| (it.last.max(last), it.refusals));
                *suspects = Some(Suspects {
                    first: last,
                    last: tried,
                    refusals: refusals.saturating_add(1),
                    why,
                });
                self.mode = Mode::LookingAhead { left: FIRST_LOOK_AHEAD << refusals.min(3) };
                if tried != last {
                    self.queue.continue_after(tried);
                }
            }
        }
        None
    }

    fn end_search(&mut self) -> News {
        let suspects = self.suspects.as_ref().expect("a refusal has begun the search");
        let (first, why) = (suspects.first, suspects.why.clone());
        let is_lone = first == suspects.last && suspects.refusals >= LONE_REFUSALS;
        self.mode = Mode::InOrder;
        if is_lone && core::mem::take(&mut self.was_last_taken) {
            self.suspects = None;
            return self.set_aside(first, why);
        }
        self.rewind();
        News::AllRefused(why)
    }

    fn set_aside(&mut self, position: Position, why: String) -> News {
        self.queue.set_aside(position, &why);
        self.queue.taken(position);
        News::SetAside(why)
    }
}
