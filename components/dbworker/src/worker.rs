//! The component: takes requests from the shards, checks them, and answers them in order.

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::messages::store::{FromStore, Message, Outcome, ToStore};
use bulkhead_ipc::{
    Component, Context, HeapGauge, Link, Refusal, Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_routing::{Announcer, Arrival, Shared, Tail};
use bulkhead_topic::{validate_filter, validate_name};

use crate::queue::Limits;
use crate::shard::{Shard, Stage};
use crate::store::{Change, Store};

/// A tail up to this long is copied even when the heap is nearly full, so that the requests which
/// free memory still work then.
const SMALL_TAIL_BYTES: usize = 1024;

pub struct DbWorker {
    shards: Vec<Shard>,
    epoch: u16,
    /// With the shards' common key, once that is known.
    store: Option<(Store, [u8; 16])>,
    refused: u64,
    violations: u64,
}

struct Answer {
    outcome: Outcome,
    value: u64,
    tail: Option<Shared>,
}

impl Component for DbWorker {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let shards = wiring
            .links("store")
            .into_iter()
            .map(|(_, link)| Shard::new(link, &context.heap))
            .collect();
        Ok(Self { shards, epoch: wiring.epoch, store: None, refused: 0, violations: 0 })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut has_more = false;
        for index in 0..self.shards.len() {
            has_more |= self.serve(index, context);
        }
        has_more |= self.welcome(&context.heap);
        for shard in &mut self.shards {
            shard.conduit.flush();
            has_more |= self.store.as_ref().is_some_and(|(store, _)| shard.announce(&store.trie));
        }
        if has_more { Wake::Now } else { Wake::OnEvent }
    }

    fn report(&self, report: &mut Report) {
        if let Some((store, _)) = &self.store {
            store.report(report);
        }
        report.count("refused_full", self.refused);
        report.count("peer_violations", self.violations);
    }
}

impl DbWorker {
    /// Gives the links back, in the order of the shards' cores, to a host that restarts this.
    pub fn into_links(self) -> Vec<Link> {
        self.shards.into_iter().map(|shard| shard.conduit.into_link()).collect()
    }

    /// Takes one pass of a shard's requests, and says whether more may be waiting.
    fn serve(&mut self, index: usize, context: &mut Context) -> bool {
        for _ in 0..WORK_PER_PASS {
            let shard = &mut self.shards[index];
            if matches!(shard.stage, Stage::Greeted { .. }) {
                return false;
            }
            match shard.conduit.receive(&mut context.inbox) {
                None => return false,
                Some(Arrival::Piece) => {}
                Some(Arrival::PeerRestarted) => shard.stage = Stage::Silent,
                Some(Arrival::Message(request, tail)) => {
                    if self.handle(index, request, &tail, &context.heap).is_none() {
                        self.violations += 1;
                        self.shards[index].stage = Stage::Silent;
                        self.shards[index].conduit.reject_peer();
                    }
                }
            }
        }
        true
    }

    /// Settles the key and gives it out. A key in use wins, so the choice waits for every shard.
    fn welcome(&mut self, heap: &HeapGauge) -> bool {
        let proposals = self.shards.iter().map(|shard| match shard.stage {
            Stage::Greeted { key, key_in_use } => Some((key_in_use, key)),
            _ => None,
        });
        if self.store.is_none()
            && let Some(Some((key_in_use, key))) = proposals.clone().max()
            && (key_in_use || proposals.clone().all(|proposal| proposal.is_some()))
        {
            self.store = Store::new(&key, self.epoch, heap.clone()).ok().map(|store| (store, key));
        }
        let Some((_, key)) = self.store else { return false };
        let mut welcomed = false;
        for shard in self.shards.iter_mut().filter(|it| matches!(it.stage, Stage::Greeted { .. })) {
            shard.conduit.send(FromStore::Welcome { key }, None);
            shard.stage = Stage::Welcome(Announcer::default());
            welcomed = true;
        }
        welcomed
    }

    /// Gives `None` if the shard broke the protocol.
    fn handle(
        &mut self,
        index: usize,
        request: ToStore,
        tail: &Tail<'_>,
        heap: &HeapGauge,
    ) -> Option<()> {
        let shard = &mut self.shards[index];
        if let ToStore::Hello { incarnation, next_request, key, key_in_use } = request {
            shard.stage = Stage::Greeted { key, key_in_use };
            shard.next_request = next_request;
            shard.ledger.continue_with(incarnation);
            return Some(());
        }
        let (Stage::Welcome(_), Some((store, _))) = (&shard.stage, &mut self.store) else {
            return None;
        };
        let number = shard.next_request;
        shard.next_request = number.checked_add(1)?;
        let tail = match tail {
            Tail::Short(bytes) if bytes.len() <= SMALL_TAIL_BYTES => Ok(Rc::new(bytes.to_vec())),
            _ => tail.share(heap),
        };
        let is_record = request == ToStore::Publish;
        let repeated = is_record.then(|| shard.ledger.outcome_of(number)).flatten();
        let answer = match (repeated, tail) {
            (Some(outcome), _) => Answer { outcome, value: store.latest, tail: None },
            (None, Err(_)) => Answer { outcome: Outcome::Full, value: 0, tail: None },
            (None, Ok(tail)) => apply(store, shard, request, &tail)?,
        };
        if is_record && repeated.is_none() {
            shard.ledger.record(number, answer.outcome);
        }
        self.refused += u64::from(answer.outcome == Outcome::Full);

        for change in core::mem::take(&mut store.changes) {
            let (listing, change) = match change {
                Change::Listed(it) => (it, FromStore::Interested { interest: it.interest }),
                Change::Unlisted(it) => (it, FromStore::Uninterested { interest: it.interest }),
            };
            self.shards.iter_mut().for_each(|shard| shard.tell(listing, change));
        }
        let Answer { outcome, value, tail } = answer;
        let done = FromStore::Done { request: number, outcome, value, crowded: store.is_crowded() };
        self.shards[index].conduit.send(done, tail.as_ref());
        Some(())
    }
}

/// Carries out a request and sends its items, or gives `None` if it is malformed.
fn apply(store: &mut Store, shard: &mut Shard, request: ToStore, tail: &Shared) -> Option<Answer> {
    let item = |head, tail: &Shared| shard.conduit.send(head, Some(tail));
    let done = |result: Result<(), Outcome>| result.err().unwrap_or(Outcome::Done);
    let outcome = match request {
        ToStore::Hello { .. } | ToStore::Subscribe { qos: 3.., .. } => return None,
        ToStore::Ping => Outcome::Done,
        ToStore::Open { max_messages, max_bytes, refuse_when_full } => {
            let limits = Limits { max_messages, max_bytes, refuse_when_full };
            let opened = store.open(tail.clone(), limits, item);
            let (outcome, value) = opened.unwrap_or_else(|failure| (failure, 0));
            return Some(Answer { outcome, value, tail: None });
        }
        ToStore::Discard => {
            store.discard(tail);
            Outcome::Done
        }
        ToStore::Subscribe { session, qos } => {
            done(store.subscribe(session, filter(tail)?, tail, qos))
        }
        ToStore::Unsubscribe { session } => done(store.unsubscribe(session, filter(tail)?, tail)),
        ToStore::Publish => {
            let message = Message::parse(tail).filter(|it| validate_name(it.topic).is_ok())?;
            done(store.publish(&message, tail))
        }
        ToStore::Fetch { session, after, through, max_messages } => store
            .fetch(session, (after, through), max_messages.into(), item)
            .unwrap_or_else(|failure| failure),
        ToStore::Acknowledge { session, position } => done(store.acknowledge(session, position)),
        ToStore::Scan { filter_bytes } => {
            let (text, after) = tail.split_at_checked(filter_bytes.into())?;
            let tail = store.scan(filter(text)?, after, item).map(|topic| Rc::new(topic.to_vec()));
            let outcome = if tail.is_some() { Outcome::More } else { Outcome::Done };
            return Some(Answer { outcome, value: 0, tail });
        }
    };
    Some(Answer { outcome, value: store.latest, tail: None })
}

fn filter(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|filter| validate_filter(filter).is_ok())
}
