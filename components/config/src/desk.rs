//! Takes operators' requests from the broker shards, asks the supervisor, and signs the answers.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_control::{
    Answer, Body, Reason, Request, RequestDigest, RequestId, SignedAnswer, SigningKey,
};
use bulkhead_ipc::messages::control::{
    EXCHANGE_OVERHEAD_BYTES, Exchange, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES, Order, Outcome,
};
use bulkhead_ipc::messages::stream::Handle;
use bulkhead_ipc::{Context, HeapGauge, Mail, Mailbox, Refusal, Report, Wake, Wiring};
use bulkhead_settings::{Fingerprint, MAX_BLOB_BYTES};

use crate::gate::Gate;
use crate::handout::ENCODING_FACTOR;
use crate::status::translate;

/// The requests of one shard that may wait for the supervisor. Further ones are told to retry.
pub const MAX_WAITING_PER_SHARD: usize = 8;

/// The documents that one poll takes from one peer.
const DOCUMENTS_PER_PASS: usize = 16;

/// Heap that unread answers never take: enough to receive a status, or to hand out a part.
const RESERVED_BYTES: usize = ENCODING_FACTOR * (MAX_ANSWER_BYTES + MAX_BLOB_BYTES);

#[derive(Clone, Copy)]
struct Caller {
    shard: usize,
    connection: Handle,
    id: RequestId,
    digest: RequestDigest,
}

#[derive(Default)]
struct Counters {
    requests: u64,
    requests_not_understood: u64,
    requests_refused_busy: u64,
    commands_not_signed: u64,
    commands_stale: u64,
    answers_too_large: u64,
    answers_dropped: u64,
    outcomes_unasked: u64,
}

pub(crate) struct Desk {
    shards: Vec<Mailbox<Exchange, Exchange>>,
    supervisor: Mailbox<Order, Outcome>,
    gate: Gate,
    key: SigningKey,
    /// The order under way, and the callers that it will answer.
    ordered: Option<(Order, Vec<Caller>)>,
    /// Those that came after it was sent. They get a later one, so no status predates its request.
    queued: VecDeque<(Order, Caller)>,
    fingerprint: Fingerprint,
    counters: Counters,
}

impl Desk {
    pub fn new(
        wiring: &mut Wiring,
        gate: Gate,
        key: SigningKey,
        fingerprint: Fingerprint,
    ) -> Result<Self, Refusal> {
        let shard = |(_, link)| Mailbox::new(link, MAX_REQUEST_BYTES + EXCHANGE_OVERHEAD_BYTES);
        Ok(Self {
            shards: wiring.links("control").into_iter().map(shard).collect(),
            supervisor: Mailbox::new(wiring.link("oversight")?, MAX_ANSWER_BYTES),
            gate,
            key,
            ordered: None,
            queued: VecDeque::new(),
            fingerprint,
            counters: Counters::default(),
        })
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        let heard = (0..self.shards.len()).map(|shard| self.take_requests(shard, context));
        let wake = heard.fold(Wake::OnEvent, Wake::min).min(self.take_outcome(context));
        self.place_order();
        wake
    }

    fn take_requests(&mut self, shard: usize, context: &mut Context) -> Wake {
        for _ in 0..DOCUMENTS_PER_PASS {
            match self.shards[shard].receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Mail::Document(exchange)) => self.admit(shard, &exchange, context),
                Some(Mail::PeerRestarted) => {
                    self.queued.retain(|(_, caller)| caller.shard != shard);
                    if let Some((_, callers)) = &mut self.ordered {
                        callers.retain(|caller| caller.shard != shard);
                    }
                }
            }
        }
        Wake::Now
    }

    fn admit(&mut self, shard: usize, exchange: &Exchange, context: &Context) {
        self.counters.requests += 1;
        let ((id, request), connection) = (Request::decode(&exchange.payload), exchange.connection);
        let caller = Caller { shard, connection, id, digest: RequestDigest::of(&exchange.payload) };
        let waiting = (self.queued.iter().map(|(_, caller)| caller))
            .chain(self.ordered.iter().flat_map(|(_, callers)| callers))
            .filter(|caller| caller.shard == shard);
        let has_room = waiting.count() < MAX_WAITING_PER_SHARD;
        let answer = match request.map(|request| self.gate.admit(request, context.now)) {
            Ok(Ok(order)) if has_room => return self.queued.push_back((order, caller)),
            Ok(Ok(_)) => Answer::Refused(Reason::Busy),
            Ok(Err(answer)) => answer,
            Err(_) => Answer::Refused(Reason::NotUnderstood),
        };
        match answer {
            Answer::Refused(Reason::Busy) => self.counters.requests_refused_busy += 1,
            Answer::Refused(Reason::NotUnderstood) => self.counters.requests_not_understood += 1,
            Answer::Refused(Reason::NotSigned) => self.counters.commands_not_signed += 1,
            Answer::Refused(Reason::StaleNonce) => self.counters.commands_stale += 1,
            _ => {}
        }
        self.answer(caller, &answer, &context.heap);
    }

    fn take_outcome(&mut self, context: &mut Context) -> Wake {
        let Some(mail) = self.supervisor.receive(&mut context.inbox) else { return Wake::OnEvent };
        match (mail, self.ordered.take()) {
            (Mail::PeerRestarted, Some((order, callers))) => {
                self.queued.extend(callers.into_iter().map(|caller| (order.clone(), caller)));
            }
            (Mail::PeerRestarted, None) => {}
            (Mail::Document(_), None) => self.counters.outcomes_unasked += 1,
            (Mail::Document(outcome), Some((_, callers))) => {
                let answer = translate(outcome, self.fingerprint);
                callers.into_iter().for_each(|caller| self.answer(caller, &answer, &context.heap));
            }
        }
        Wake::Now
    }

    /// One order answers all who wait for the same.
    fn place_order(&mut self) {
        let Some((order, _)) = self.queued.front().filter(|_| self.ordered.is_none()) else {
            return;
        };
        if self.supervisor.send(order).is_ok() {
            let order = order.clone();
            let (same, others): (VecDeque<_>, _) =
                self.queued.drain(..).partition(|it| it.0 == order);
            self.queued = others;
            self.ordered = Some((order, same.into_iter().map(|(_, caller)| caller).collect()));
        }
    }

    /// An answer that finds no room is dropped, and the operator's tool asks again.
    fn answer(&mut self, to: Caller, answer: &Answer, heap: &HeapGauge) {
        let sign = |answer| SignedAnswer::new(answer, &to.digest, &self.key).encode(to.id);
        let mut payload = sign(answer);
        if payload.len() > MAX_ANSWER_BYTES {
            self.counters.answers_too_large += 1;
            payload = sign(&Answer::Refused(Reason::AnswerTooLarge));
        }
        let fits = heap.usage().free_bytes >= RESERVED_BYTES + ENCODING_FACTOR * payload.len();
        let exchange = Exchange { connection: to.connection, payload };
        if !fits || self.shards[to.shard].send(&exchange).is_err() {
            self.counters.answers_dropped += 1;
        }
    }

    pub fn report(&self, report: &mut Report) {
        report.count("requests", self.counters.requests);
        report.count("requests_not_understood", self.counters.requests_not_understood);
        report.count("requests_refused_busy", self.counters.requests_refused_busy);
        report.count("commands_not_signed", self.counters.commands_not_signed);
        report.count("commands_stale", self.counters.commands_stale);
        report.count("answers_too_large", self.counters.answers_too_large);
        report.count("answers_dropped", self.counters.answers_dropped);
        report.count("outcomes_unasked", self.counters.outcomes_unasked);
    }
}
