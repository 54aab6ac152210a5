//! Sessions that share logs get exactly what plain lists would give them.

use std::collections::{BTreeMap, VecDeque};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::*;

const FILTERS: [&str; 4] = ["t/a", "t/+", "t/#", "+/b"];
const TOPICS: [&str; 3] = ["t/a", "t/b", "t"];
/// More than can have exact rows for No Local.
const SESSIONS: usize = 40;

/// Its number, its QoS, its subscription identifiers, and when it expires.
type Expected = (u32, u8, Vec<u8>, u64);

#[derive(Default)]
struct Model {
    filters: BTreeMap<&'static str, Options>,
    queue: VecDeque<Expected>,
}

fn summary(tail: &[u8]) -> Expected {
    let Message { payload, qos, properties, expires_ms, .. } = Message::parse(tail).unwrap();
    let mut ids: Vec<_> = properties.chunks(2).map(|property| property[1]).collect();
    ids.sort_unstable();
    (u32::from_le_bytes(payload.try_into().unwrap()), qos, ids, expires_ms)
}

#[test]
fn overlaps_no_local_changes_of_options_and_expiry_give_what_a_model_gives() {
    let (mut fixture, mut chance) = (Fixture::new(4096), ChaCha8Rng::seed_from_u64(1));
    let mut roll = |sides: usize| chance.next_u32() as usize % sides;
    let sessions = (0..SESSIONS).map(|it| fixture.try_open("backend", &it.to_string()).unwrap().0);
    let mut sessions: Vec<_> = sessions.map(|id| (id, Model::default())).collect();
    for number in 0..4000u32 {
        let (now_ms, who, filter) = (1000 + u64::from(number), roll(SESSIONS), FILTERS[roll(4)]);
        fixture.store.set_time(now_ms);
        let (session, model) = &mut sessions[who];
        let session = *session;
        match roll(10) {
            0..3 => {
                let options = Options::new(1 + roll(2) as u8, roll(3) > 0, false, roll(4) as u32);
                assert_eq!(
                    fixture.ask(subscribe_request(session, options), filter.as_bytes()).answer,
                    Answer::Done
                );
                model.filters.insert(filter, options);
            }
            3 => {
                fixture.ask(ToStore::Unsubscribe { session }, filter.as_bytes());
                model.filters.remove(filter);
            }
            4 => {
                let expected = model.queue.drain(..).filter(|it| it.3 == 0 || it.3 >= now_ms);
                let expected: Vec<_> = expected.collect();
                let taken: Vec<_> = fixture.drain(session).iter().map(|it| summary(it)).collect();
                assert_eq!(taken, expected);
            }
            5 => fixture.store.sweep(32).unwrap(),
            _ => {
                let (topic, qos) = (TOPICS[roll(3)], 1 + roll(2) as u8);
                let expires_ms = if roll(4) == 0 { now_ms + roll(500) as u64 } else { 0 };
                let message = Message {
                    topic,
                    payload: &number.to_le_bytes(),
                    qos,
                    expires_ms,
                    ..Message::default()
                };
                assert!(
                    !fixture
                        .ask(publish_request("meter", Some(session)), &message.to_vec())
                        .answer
                        .is_refusal()
                );
                for (id, Model { filters, queue }) in &mut sessions {
                    let matching = filters.iter().filter(|(filter, options)| {
                        bulkhead_topic::matches(filter, topic)
                            && !(options.no_local() && *id == session)
                    });
                    let Some(highest) = matching.clone().map(|(_, it)| it.qos()).max() else {
                        continue;
                    };
                    let mut ids: Vec<_> =
                        matching.filter_map(|(_, it)| Some(it.id()? as u8)).collect();
                    ids.sort_unstable();
                    queue.push_back((number, qos.min(highest), ids, expires_ms));
                }
            }
        }
    }
    sessions.iter().for_each(|&(session, _)| _ = fixture.drain(session));
    fixture.sweep();
    let stored = fixture.store.txn.sql().integers("SELECT count(*) FROM message", &[]);
    assert_eq!((stored, fixture.store.txn.counters.queued_messages), (Ok(Some([0])), 0));
}
