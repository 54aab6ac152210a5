//! The channel to one broker shard: its handshake, its requests and its answers.

use alloc::collections::VecDeque;
use alloc::rc::Rc;

use bulkhead_ipc::{
    Arrival, BufferedChannel, Context, HeapGauge, Link, Shared, Tail, WORK_PER_PASS,
};
use bulkhead_protocol_mqtt::store::{FromStore, MIN_FLUSH_WORK, Notice, RecordId, ToStore};
use bulkhead_routing::{Announcer, Listing, Trie};

use crate::store::{Malformed, Reply, Request};

/// A tail up to this long is copied even when the heap is nearly full, so that the requests which
/// free memory still work then.
const SMALL_TAIL_BYTES: usize = 1024;
/// A shard's requests wait while it has yet to read this much of its answers.
const MAX_BACKLOG_BYTES: usize = 128 << 10;
/// The requests that are taken from a shard before a commit.
const MAX_WAITING: usize = 512;

/// A rule of the protocol that a shard has broken. It is not listened to until it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Violation {
    #[error("a request has come before its hello")]
    RequestBeforeHello,
    #[error("the numbers of its requests have overflowed")]
    RequestNumberOverflow,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// A shard's proposal for the common hash key. One that is in use sorts last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProposedKey {
    pub is_in_use: bool,
    pub key: [u8; 16],
}

enum State {
    AwaitingHello,
    AwaitingWelcome {
        next: RecordId,
        proposal: ProposedKey,
    },
    /// `flush_work` is what it was last told.
    Serving {
        next: RecordId,
        announcer: Announcer,
        flush_work: u32,
    },
}

pub struct Shard {
    core: usize,
    channel: BufferedChannel<FromStore, ToStore>,
    state: State,
    /// Requests that have been taken and not answered.
    waiting: VecDeque<Request>,
    /// Of the wills that it has been sent since it last kept up with its answers.
    unread_will_bytes: usize,
    has_said_hello: bool,
    violations: u64,
}

impl Shard {
    pub fn new(core: usize, link: Link, heap: &HeapGauge) -> Self {
        let channel = BufferedChannel::new(link, heap);
        Self {
            core,
            channel,
            state: State::AwaitingHello,
            waiting: VecDeque::new(),
            unread_will_bytes: 0,
            has_said_hello: false,
            violations: 0,
        }
    }

    pub fn violations(&self) -> u64 {
        self.violations
    }

    pub fn waiting(&self) -> &VecDeque<Request> {
        &self.waiting
    }

    pub fn mark_failed_write(&mut self, place: usize) {
        self.waiting[place].was_in_failed_write = true;
    }

    pub fn proposed_key(&self) -> Option<ProposedKey> {
        match self.state {
            State::AwaitingWelcome { proposal, .. } => Some(proposal),
            State::AwaitingHello | State::Serving { .. } => None,
        }
    }

    pub fn incarnation(&self) -> Option<u64> {
        match self.state {
            State::AwaitingHello => None,
            State::AwaitingWelcome { next, .. } | State::Serving { next, .. } => {
                Some(next.incarnation)
            }
        }
    }

    /// One that has yet to notice the store's start may have subscribers, so wills wait for it.
    pub fn takes_wills(&self) -> bool {
        self.has_said_hello && (!self.is_backed_up() || self.unread_will_bytes < MAX_BACKLOG_BYTES)
    }

    pub fn send_will(&mut self, notice: Notice, message: &Shared) {
        if self.incarnation().is_some() {
            let unread = if self.is_backed_up() { self.unread_will_bytes } else { 0 };
            self.unread_will_bytes = unread + message.len();
            self.notify(notice, Some(message));
        }
    }

    fn is_backed_up(&self) -> bool {
        self.channel.backlog_bytes() > MAX_BACKLOG_BYTES
    }

    /// Takes requests until those that wait hold `max_bytes`, and says whether more may have come.
    pub fn receive(&mut self, context: &mut Context, max_bytes: usize) -> bool {
        self.channel.flush();
        let tails = self.waiting.iter().filter_map(Request::tail);
        let mut bytes: usize = tails.map(|tail| tail.len()).sum();
        for _ in self.waiting.len()..MAX_WAITING {
            let must_wait =
                matches!(self.state, State::AwaitingWelcome { .. }) || self.is_backed_up();
            if must_wait && !self.channel.peer_has_restarted() {
                return false;
            }
            if bytes >= max_bytes {
                break;
            }
            match self.channel.receive(&mut context.inbox) {
                None => return false,
                Some(Arrival::Piece) => {}
                Some(Arrival::PeerRestarted) => self.reset(State::AwaitingHello),
                Some(Arrival::Message(head, tail)) => {
                    bytes += tail.bytes().len();
                    if let Err(violation) = self.accept(head, &tail, &context.heap) {
                        log::warn!("the shard on core {} is cut off: {violation}", self.core);
                        self.violations += 1;
                        self.reset(State::AwaitingHello);
                        self.channel.reject_peer();
                    }
                }
            }
        }
        true
    }

    fn reset(&mut self, state: State) {
        self.state = state;
        self.waiting.clear();
    }

    fn accept(
        &mut self,
        head: ToStore,
        tail: &Tail<'_>,
        heap: &HeapGauge,
    ) -> Result<(), Violation> {
        if let ToStore::Hello { incarnation, next_request, key, key_in_use } = head {
            let next = RecordId { incarnation, request: next_request };
            let proposal = ProposedKey { is_in_use: key_in_use, key };
            self.reset(State::AwaitingWelcome { next, proposal });
            self.has_said_hello = true;
            return Ok(());
        }
        let State::Serving { next, .. } = &mut self.state else {
            return Err(Violation::RequestBeforeHello);
        };
        let tail = match tail {
            Tail::Short(bytes) if bytes.len() <= SMALL_TAIL_BYTES => Some(Rc::new(bytes.to_vec())),
            Tail::Short(_) | Tail::Long(_) | Tail::Truncated(_) => tail.share(heap).ok(),
        };
        let request = Request::new(self.core, *next, head, tail)?;
        next.request = next.request.checked_add(1).ok_or(Violation::RequestNumberOverflow)?;
        self.waiting.push_back(request);
        Ok(())
    }

    /// If it waits for that. Gives its incarnation.
    pub fn welcome(&mut self, key: [u8; 16]) -> Option<u64> {
        let State::AwaitingWelcome { next, .. } = self.state else { return None };
        self.notify(Notice::Welcome { key }, None);
        self.state =
            State::Serving { next, announcer: Announcer::default(), flush_work: MIN_FLUSH_WORK };
        Some(next.incarnation)
    }

    /// For the oldest request that waits.
    pub fn answer(&mut self, reply: Reply) {
        let request = self.waiting.pop_front().expect("it has just been applied").id.request;
        for (item, tail) in &reply.items {
            self.channel.send(FromStore::Item(*item), Some(tail));
        }
        let answer = FromStore::Answer { request, answer: reply.answer };
        self.channel.send(answer, reply.tail.as_ref());
    }

    pub fn notify(&mut self, notice: Notice, tail: Option<&Shared>) {
        self.channel.send(FromStore::Notice(notice), tail);
    }

    /// Of the oldest request that waits. A shard knows by itself what a page or a filter may cost.
    pub fn notify_of_cost(&mut self, work: u32) {
        let head = self.waiting.front().map(Request::head);
        if let Some(ToStore::Publish { .. } | ToStore::EndWill { .. } | ToStore::Discard) = head {
            self.notify(Notice::Costly { work }, None);
        }
    }

    pub fn notify_of_pace(&mut self, flush_work: u32) {
        if let State::Serving { flush_work: told, .. } = &mut self.state
            && core::mem::replace(told, flush_work) != flush_work
        {
            self.notify(Notice::Pace { flush_work }, None);
        }
    }

    /// Passes on a change of interest, unless the announcement has yet to reach that filter.
    pub fn notify_of_interest(&mut self, listing: Listing, change: Notice) {
        if let State::Serving { announcer, .. } = &self.state
            && announcer.has_passed(listing)
        {
            self.notify(change, None);
        }
    }

    /// Sends what has waited for room, and goes on telling a new shard of every interest. Says
    /// whether more could be sent at once.
    pub fn flush(&mut self, interests: &Trie) -> bool {
        let has_sent = self.channel.flush();
        let State::Serving { announcer, .. } = &mut self.state else { return has_sent };
        for _ in 0..WORK_PER_PASS {
            if announcer.is_done() || self.channel.backlog_bytes() > 0 {
                return has_sent;
            }
            if let Some(interest) = announcer.step(interests) {
                self.channel.send(FromStore::Notice(Notice::Interested { interest }), None);
            } else if announcer.is_done() {
                self.channel.send(FromStore::Notice(Notice::Announced), None);
            }
        }
        true
    }
}
