//! Takes operators' requests from the broker shards, asks the supervisor, and answers.

use alloc::vec::Vec;

use bulkhead_control::{Answer, Body, Reason, Request, RequestId};
use bulkhead_ipc::messages::control::{
    EXCHANGE_OVERHEAD_BYTES, Exchange, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES, Order, Outcome,
};
use bulkhead_ipc::messages::stream::Handle;
use bulkhead_ipc::{Context, HeapGauge, Mail, Mailbox, Refusal, Report, Wake, Wiring};
use bulkhead_settings::{Fingerprint, MAX_BLOB_BYTES};

use crate::handout::ENCODING_FACTOR;
use crate::status::summarise;

/// The requests of one shard that may wait for the supervisor. Further ones are told to retry.
pub const MAX_WAITING_PER_SHARD: usize = 8;

/// The documents that one poll takes from one peer.
const DOCUMENTS_PER_PASS: usize = 16;

/// Heap that unread answers never take: enough to receive a status, or to hand out a part.
const RESERVED_BYTES: usize = ENCODING_FACTOR * (MAX_ANSWER_BYTES + MAX_BLOB_BYTES);

#[derive(Clone, Copy)]
struct Caller {
    connection: Handle,
    id: RequestId,
}

struct Shard {
    mailbox: Mailbox<Exchange, Exchange>,
    /// Callers that the order under way will answer.
    ordered: Vec<Caller>,
    /// Callers that came after it was sent. They get the next, so no status predates its request.
    queued: Vec<Caller>,
}

#[derive(Default)]
struct Counters {
    requests: u64,
    requests_not_understood: u64,
    requests_refused_busy: u64,
    answers_too_large: u64,
    answers_dropped: u64,
    outcomes_unasked: u64,
}

pub(crate) struct Desk {
    shards: Vec<Shard>,
    supervisor: Mailbox<Order, Outcome>,
    awaits_outcome: bool,
    fingerprint: Fingerprint,
    counters: Counters,
}

impl Desk {
    pub fn new(wiring: &mut Wiring, fingerprint: Fingerprint) -> Result<Self, Refusal> {
        let shard = |(_, link)| Shard {
            mailbox: Mailbox::new(link, MAX_REQUEST_BYTES + EXCHANGE_OVERHEAD_BYTES),
            ordered: Vec::new(),
            queued: Vec::new(),
        };
        Ok(Self {
            shards: wiring.links("control").into_iter().map(shard).collect(),
            supervisor: Mailbox::new(wiring.link("oversight")?, MAX_ANSWER_BYTES),
            awaits_outcome: false,
            fingerprint,
            counters: Counters::default(),
        })
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = Wake::OnEvent;
        for shard in &mut self.shards {
            wake = wake.min(shard.take_requests(context, &mut self.counters));
        }
        wake = wake.min(self.take_outcome(context));
        self.place_order();
        wake
    }

    fn take_outcome(&mut self, context: &mut Context) -> Wake {
        match self.supervisor.receive(&mut context.inbox) {
            None => return Wake::OnEvent,
            Some(Mail::PeerRestarted) => {
                self.shards.iter_mut().for_each(|shard| shard.queued.append(&mut shard.ordered));
            }
            Some(Mail::Document(_)) if !self.awaits_outcome => self.counters.outcomes_unasked += 1,
            Some(Mail::Document(Outcome::Status(instances))) => {
                let answer = Answer::Status(summarise(instances, self.fingerprint));
                for shard in &mut self.shards {
                    for caller in core::mem::take(&mut shard.ordered) {
                        shard.answer(caller, &answer, &context.heap, &mut self.counters);
                    }
                }
            }
        }
        self.awaits_outcome = false;
        Wake::Now
    }

    fn place_order(&mut self) {
        let is_wanted = self.shards.iter().any(|shard| !shard.queued.is_empty());
        if is_wanted && !self.awaits_outcome && self.supervisor.send(&Order::Status).is_ok() {
            self.awaits_outcome = true;
            self.shards.iter_mut().for_each(|shard| shard.ordered.append(&mut shard.queued));
        }
    }

    pub fn report(&self, report: &mut Report) {
        report.count("requests", self.counters.requests);
        report.count("requests_not_understood", self.counters.requests_not_understood);
        report.count("requests_refused_busy", self.counters.requests_refused_busy);
        report.count("answers_too_large", self.counters.answers_too_large);
        report.count("answers_dropped", self.counters.answers_dropped);
        report.count("outcomes_unasked", self.counters.outcomes_unasked);
    }
}

impl Shard {
    fn take_requests(&mut self, context: &mut Context, counters: &mut Counters) -> Wake {
        for _ in 0..DOCUMENTS_PER_PASS {
            match self.mailbox.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Mail::Document(exchange)) => self.admit(&exchange, &context.heap, counters),
                Some(Mail::PeerRestarted) => {
                    self.ordered.clear();
                    self.queued.clear();
                }
            }
        }
        Wake::Now
    }

    fn admit(&mut self, exchange: &Exchange, heap: &HeapGauge, counters: &mut Counters) {
        counters.requests += 1;
        let (id, request) = Request::decode(&exchange.payload);
        let caller = Caller { connection: exchange.connection, id };
        let has_room = self.ordered.len() + self.queued.len() < MAX_WAITING_PER_SHARD;
        let reason = match request {
            Ok(Request::Status) if has_room => return self.queued.push(caller),
            Ok(Request::Status) => {
                counters.requests_refused_busy += 1;
                Reason::Busy
            }
            Err(_) => {
                counters.requests_not_understood += 1;
                Reason::NotUnderstood
            }
        };
        self.answer(caller, &Answer::Refused(reason), heap, counters);
    }

    /// An answer that finds no room is dropped, and the operator's tool asks again.
    fn answer(&mut self, to: Caller, answer: &Answer, heap: &HeapGauge, counters: &mut Counters) {
        let mut payload = answer.encode(to.id);
        if payload.len() > MAX_ANSWER_BYTES {
            counters.answers_too_large += 1;
            payload = Answer::Refused(Reason::AnswerTooLarge).encode(to.id);
        }
        let fits = heap.usage().free_bytes >= RESERVED_BYTES + ENCODING_FACTOR * payload.len();
        if !fits || self.mailbox.send(&Exchange { connection: to.connection, payload }).is_err() {
            counters.answers_dropped += 1;
        }
    }
}
