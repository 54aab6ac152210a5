//! The store against a shard that repeats itself or misbehaves. The broker's tests show the rest.

use std::rc::Rc;

use bulkhead_dbworker::DbWorker;
use bulkhead_ipc::messages::store::{FromStore, Message, Outcome, ToStore};
use bulkhead_ipc::{Component, Context, Link, Report, Wake, Wiring};
use bulkhead_routing::{Arrival, Conduit};

struct Bench {
    worker: DbWorker,
    context: Context,
    shard: Conduit<ToStore, FromStore>,
}

impl Bench {
    fn new() -> Self {
        let (mut wiring, mut context) = (Wiring::new(0, 1), Context::seeded(1));
        let (near, far) = Link::pair(4096);
        wiring.add_link("store", "broker", 0, near);
        let worker = DbWorker::start(&mut wiring, (), &mut context).unwrap();
        let mut bench = Self { worker, shard: Conduit::new(far, &context.heap), context };
        bench.greet(1, 0);
        bench
    }

    fn greet(&mut self, incarnation: u64, next_request: u64) {
        let hello = ToStore::Hello { incarnation, next_request, key: [1; 16], key_in_use: true };
        assert_eq!(self.ask(hello, &[])[0], FromStore::Welcome { key: [1; 16] });
    }

    fn ask(&mut self, request: ToStore, tail: &[u8]) -> Vec<FromStore> {
        self.shard.send(request, Some(&Rc::new(tail.to_vec())));
        while self.worker.poll(&mut self.context) == Wake::Now {}
        let mut answers = Vec::new();
        while let Some(Arrival::Message(answer, _)) = self.shard.receive(&mut self.context.inbox) {
            answers.push(answer);
        }
        answers
    }

    fn done(&mut self, request: ToStore, tail: &[u8]) -> (Outcome, u64) {
        match self.ask(request, tail).pop() {
            Some(FromStore::Done { outcome, value, .. }) => (outcome, value),
            other => panic!("{other:?} ends no answer"),
        }
    }

    fn publish(&mut self, topic: &str, retain: bool) -> Outcome {
        let head = Message { topic, payload: b"x", qos: 1, retain }.head();
        self.done(ToStore::Publish, &[&head, topic.as_bytes(), b"x"].concat()).0
    }

    fn subscriber(&mut self, key: &[u8], max_messages: u32, refuse_when_full: bool) -> u64 {
        let open = ToStore::Open { max_messages, max_bytes: u64::MAX, refuse_when_full };
        let (_, session) = self.done(open, key);
        assert_eq!(self.done(ToStore::Subscribe { session, qos: 1 }, b"t/#").0, Outcome::Done);
        session
    }

    fn queue(&mut self, session: u64) -> Vec<u64> {
        let fetch = ToStore::Fetch { session, after: 0, through: u64::MAX, max_messages: 50 };
        let position = |answer| match answer {
            FromStore::Queued { position, .. } => Some(position),
            _ => None,
        };
        self.ask(fetch, &[]).into_iter().filter_map(position).collect()
    }
}

#[test]
fn a_repeated_record_has_its_first_outcome_and_no_second_effect() {
    let mut bench = Bench::new();
    let session = bench.subscriber(b"a", 1, true);
    assert_eq!(
        [bench.publish("t", false), bench.publish("t", false)],
        [Outcome::Done, Outcome::Full]
    );
    let position = bench.queue(session)[0];
    bench.done(ToStore::Acknowledge { session, position }, &[]);

    bench.greet(1, 2);
    assert_eq!(
        [bench.publish("t", false), bench.publish("t", false)],
        [Outcome::Done, Outcome::Full]
    );
    assert_eq!(bench.queue(session), []);
    bench.greet(2, 0);
    bench.publish("t", false);
    assert_eq!(bench.queue(session).len(), 1);
}

#[test]
fn a_record_that_one_queue_refuses_changes_nothing() {
    let mut bench = Bench::new();
    let (willing, _) = (bench.subscriber(b"a", 9, false), bench.subscriber(b"b", 0, true));
    assert_eq!(bench.publish("t", true), Outcome::Full);
    assert_eq!(bench.queue(willing), []);
    assert_eq!(bench.ask(ToStore::Scan { filter_bytes: 1 }, b"#").len(), 1);
}

#[test]
fn a_full_queue_keeps_what_is_in_flight_and_a_new_subscriptions_retained_set() {
    let mut bench = Bench::new();
    for topic in ["t", "t-other", "t/a", "t/b"] {
        bench.publish(topic, true);
    }
    let session = bench.subscriber(b"a", 2, false);
    bench.publish("t", false);
    let in_flight = bench.queue(session);
    assert_eq!(in_flight.len(), 4);
    (0..5).for_each(|_| assert_eq!(bench.publish("t", false), Outcome::Done));
    let queue = bench.queue(session);
    assert_eq!((&queue[..4], &queue[4..]), (&in_flight[..], &[in_flight[3] + 5][..]));
}

#[test]
fn a_malformed_request_cuts_its_shard_off() {
    let cases: [(ToStore, &[u8]); 5] = [
        (ToStore::Publish, b"\x01\0\x09\0ab"),
        (ToStore::Publish, b"\x01\0\x01\0#"),
        (ToStore::Scan { filter_bytes: 9 }, b"a"),
        (ToStore::Subscribe { session: 1, qos: 1 }, b"a/#/b"),
        (ToStore::Subscribe { session: 1, qos: 3 }, b"a"),
    ];
    for (request, tail) in cases {
        let (mut bench, mut report) = (Bench::new(), Report::default());
        assert_eq!(bench.ask(request, tail), []);
        assert_eq!(bench.ask(ToStore::Ping, &[]), []);
        bench.worker.report(&mut report);
        assert_eq!(report.counter("peer_violations"), Some(1));
    }
}
