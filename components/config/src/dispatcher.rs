//! The channels to the broker shards and the supervisor: requests come in, orders go out in turn,
//! and answers are signed.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_control::{Answer, Body, Reason, RequestDigest, RequestId, SignedAnswer, SigningKey};
use bulkhead_ipc::{HeapGauge, Inbox, Mail, Mailbox, Refusal, Report, Wiring};
use bulkhead_protocol_control::operator::{
    EXCHANGE_OVERHEAD_BYTES, Exchange, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES,
};
use bulkhead_protocol_control::supervisor::{Order, Outcome};
use bulkhead_protocol_net::stream::Handle;

use crate::counters::Counters;
use crate::limits::{ENCODING_FACTOR, RESERVED_BYTES};

/// The requests of one shard that may wait for the supervisor. Further ones are told to retry.
pub const MAX_WAITING_PER_SHARD: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub shard: usize,
    pub connection: Handle,
    pub id: RequestId,
    /// Of a status, it wants the links and not the components.
    pub wants_links: bool,
    digest: RequestDigest,
}

impl Caller {
    pub fn new(shard: usize, id: RequestId, Exchange { connection, payload }: &Exchange) -> Self {
        let digest = RequestDigest::of(payload);
        Self { shard, connection: *connection, id, wants_links: false, digest }
    }
}

pub(crate) struct Dispatcher {
    shards: Vec<Mailbox<Exchange, Exchange>>,
    supervisor: Mailbox<Order, Outcome>,
    key: SigningKey,
    /// The order under way, and the callers that it will answer.
    ordered: Option<(Order, Vec<Caller>)>,
    /// Those that came after it was sent. They get a later one, so no status predates its request.
    queued: VecDeque<(Order, Caller)>,
    counters: Counters,
}

impl Dispatcher {
    pub fn new(wiring: &mut Wiring, key: SigningKey) -> Result<Self, Refusal> {
        let shard = |(_, link)| Mailbox::new(link, MAX_REQUEST_BYTES + EXCHANGE_OVERHEAD_BYTES);
        Ok(Self {
            shards: wiring.links("control").into_iter().map(shard).collect(),
            supervisor: Mailbox::new(wiring.link("oversight")?, MAX_ANSWER_BYTES),
            key,
            ordered: None,
            queued: VecDeque::new(),
            counters: Counters::default(),
        })
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn receive(&mut self, shard: usize, inbox: &mut Inbox) -> Option<Mail<Exchange>> {
        let mail = self.shards[shard].receive(inbox)?;
        if mail == Mail::PeerRestarted {
            self.queued.retain(|(_, caller)| caller.shard != shard);
            if let Some((_, callers)) = &mut self.ordered {
                callers.retain(|caller| caller.shard != shard);
            }
        } else {
            self.counters.requests += 1;
        }
        Some(mail)
    }

    /// Gives an answer if the order cannot be taken.
    pub fn order(&mut self, order: Order, caller: Caller) -> Option<Answer> {
        let waiting = (self.queued.iter().map(|(_, caller)| caller))
            .chain(self.ordered.iter().flat_map(|(_, callers)| callers))
            .filter(|other| other.shard == caller.shard);
        if waiting.count() >= MAX_WAITING_PER_SHARD {
            return Some(Answer::Refused(Reason::Busy));
        }
        self.queued.push_back((order, caller));
        None
    }

    /// For no caller, if the supervisor is free.
    pub fn order_if_free(&mut self, order: Order) {
        if self.ordered.is_none() && self.supervisor.send(&order).is_ok() {
            self.ordered = Some((order, Vec::new()));
        }
    }

    /// For an order that has no answer.
    pub fn tell_supervisor(&mut self, order: &Order) {
        // At most one other waits.
        self.supervisor.send(order).ok();
    }

    /// Gives `None` if nothing has come, and otherwise any outcome with those who wait for it.
    pub fn take_outcome(&mut self, inbox: &mut Inbox) -> Option<Option<(Outcome, Vec<Caller>)>> {
        let mail = self.supervisor.receive(inbox)?;
        if let Mail::Document(unasked @ Outcome::PowerButtonPressed) = mail {
            return Some(Some((unasked, Vec::new())));
        }
        match (mail, self.ordered.take()) {
            (Mail::PeerRestarted, Some((order, callers))) => {
                self.queued.extend(callers.into_iter().map(|caller| (order.clone(), caller)));
            }
            (Mail::PeerRestarted, None) => {}
            (Mail::Document(_), None) => self.counters.outcomes_unasked += 1,
            (Mail::Document(outcome), Some((_, callers))) => return Some(Some((outcome, callers))),
        }
        Some(None)
    }

    /// One order answers all who wait for the same.
    pub fn place_order(&mut self) {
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
    pub fn answer(&mut self, to: Caller, answer: &Answer, heap: &HeapGauge) {
        if let Answer::Refused(reason) = answer {
            self.count_refusal(*reason);
        }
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

    fn count_refusal(&mut self, reason: Reason) {
        match reason {
            Reason::Busy => self.counters.requests_refused_busy += 1,
            Reason::NotUnderstood => self.counters.requests_not_understood += 1,
            Reason::NotSigned => self.counters.commands_not_signed += 1,
            Reason::StaleNonce => self.counters.commands_stale += 1,
            Reason::AnswerTooLarge
            | Reason::DrillsDisabled
            | Reason::UnknownComponent
            | Reason::IsSupervisor
            | Reason::NotContained
            | Reason::Overwritten
            | Reason::StaleSettings => {}
        }
    }

    pub fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}
