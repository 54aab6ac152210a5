//! What the store should hold, in plain maps, and a mixed workload that changes both alike.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Answer, FromStore, Item, SessionId, ToStore};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::bench::{Bench, LOGGED_TOPIC, Request, key_of, open, record, subscribe};

const KEYS: u8 = 4;
const TOPICS: [&str; 3] = ["t/a", "t/b", LOGGED_TOPIC];
const FILTERS: [&str; 2] = ["t/+", "t/a"];
const MAX_MESSAGES: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Session {
    filters: BTreeSet<String>,
    queue: Vec<Digest>,
}

/// Keys beyond the first have no limit, and so share logs.
fn limit_of(key: u8) -> u32 {
    if key == 0 { MAX_MESSAGES } else { u32::MAX }
}

/// A payload is its number, over and over, so its number and its length say all.
type Digest = (u32, usize);

fn digest(payload: &[u8]) -> Digest {
    assert!(payload[4..] == payload[..payload.len() - 4], "a payload has changed");
    (u32::from_le_bytes(*payload.first_chunk().unwrap()), payload.len())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    sessions: BTreeMap<u8, Session>,
    retained: BTreeMap<String, Digest>,
    log: BTreeMap<u64, Digest>,
}

impl Model {
    /// All that the store says it holds. `flushed` is what the telemetry log has of its own.
    pub fn read(bench: &mut Bench, flushed: &BTreeMap<u64, Vec<u8>>) -> Self {
        let mut model = Self::default();
        bench.logged = flushed.clone();
        bench.confirm_log(flushed.len() as u64);
        model.log = bench.logged.iter().map(|(offset, it)| (*offset, digest(it))).collect();
        for key in 0..KEYS {
            let mut session = Session::default();
            for (answer, tail) in bench.ask_all([open(&[key], limit_of(key), false)]) {
                match answer {
                    FromStore::Item(Item::Subscription { .. }) => {
                        session.filters.insert(String::from_utf8(tail).unwrap());
                    }
                    FromStore::Answer {
                        answer: Answer::Opened { session: id, is_resumed: true, .. },
                        ..
                    } => {
                        session.queue = bench.fetch(id).iter().map(|(_, it)| digest(it)).collect();
                        model.sessions.insert(key, session.clone());
                    }
                    _ => {}
                }
            }
        }
        for topic in TOPICS {
            let scan = ToStore::Scan { filter_bytes: topic.len() as u16 };
            if let (FromStore::Item(Item::Retained), tail) =
                &bench.ask_all([(scan, topic.into())])[0]
            {
                model.retained.insert(topic.into(), digest(Message::parse(tail).unwrap().payload));
            }
        }
        model
    }

    pub fn without_log(self) -> Self {
        Self { log: BTreeMap::new(), ..self }
    }

    fn publish(&mut self, topic: &str, message: Digest, retain: bool) {
        let wants = |session: &&mut Session| {
            session.filters.iter().any(|filter| bulkhead_topic::matches(filter, topic))
        };
        self.sessions.values_mut().filter(wants).for_each(|session| session.queue.push(message));
        if retain {
            self.retained.insert(topic.into(), message);
        }
        if topic == LOGGED_TOPIC {
            self.log.insert(self.log.len() as u64, message);
        }
    }
}

pub struct Workload {
    chance: ChaCha8Rng,
    ids: BTreeMap<u8, SessionId>,
    last_number: u32,
    /// It has subscribed, and has yet to fetch its retained messages.
    scanning: Option<SessionId>,
    /// As of the last acknowledgement, and then after each request that was not acknowledged.
    pub allowed: Vec<Model>,
    pub flushed_log: BTreeMap<u64, Vec<u8>>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            chance: ChaCha8Rng::seed_from_u64(seed),
            ids: BTreeMap::new(),
            last_number: 0,
            scanning: None,
            allowed: vec![Model::default()],
            flushed_log: BTreeMap::new(),
        }
    }

    fn roll(&mut self, sides: usize) -> usize {
        self.chance.next_u32() as usize % sides
    }

    /// Does a few things at once, and says whether all were acknowledged.
    pub fn step(&mut self, bench: &mut Bench) -> bool {
        self.allowed.truncate(1);
        // A retained message that is replaced before it is fetched would be left out.
        if self.scanning.is_some_and(|session| !bench.is_fetched_whole(session)) {
            return false;
        }
        self.scanning = None;
        let (key, filter) = (self.roll(KEYS.into()) as u8, FILTERS[self.roll(2)]);
        let (mut requests, mut has_scan) = (Vec::new(), false);
        match (self.roll(20), self.ids.get(&key).copied()) {
            (0, _) => {
                self.flushed_log = bench.logged.clone();
                bench.confirm_log(self.flushed_log.len() as u64);
                bench.pass_seconds(700);
            }
            (_, None) => {
                self.next().sessions.insert(key, Session::default());
                requests.push(open(&[key], limit_of(key), false));
            }
            (1, _) => {
                self.next().sessions.remove(&key);
                requests.push((ToStore::Discard, key_of(&[key], limit_of(key), false)));
            }
            (2, Some(session)) => {
                self.next().sessions.get_mut(&key).unwrap().filters.remove(filter);
                requests.push((ToStore::Unsubscribe { session }, filter.into()));
            }
            (3..8, Some(session)) => {
                let model = self.next();
                let retained =
                    model.retained.iter().filter(|it| bulkhead_topic::matches(filter, it.0));
                let own = model.sessions.get_mut(&key).unwrap();
                own.queue.extend(retained.map(|(_, message)| message));
                own.filters.insert(filter.into());
                // Half of the time its QoS changes, which closes a cursor and opens another.
                requests.push((subscribe(session, 1 + self.roll(2) as u32), filter.into()));
                has_scan = true;
            }
            (8..13, Some(session)) => {
                for position in bench.queue(session).into_iter().take(6) {
                    self.next().sessions.get_mut(&key).unwrap().queue.remove(0);
                    requests.push((ToStore::Acknowledge { session, position }, Vec::new()));
                }
            }
            _ => {}
        }
        for _ in 0..self.roll(4) {
            requests.push(self.publish(!has_scan));
        }

        let count = requests.len();
        let answers = bench.ask_all(requests).into_iter().filter_map(|(answer, _)| match answer {
            FromStore::Answer { answer, .. } => Some(answer),
            _ => None,
        });
        let acknowledged: Vec<_> = answers.take_while(|&answer| answer != Answer::Full).collect();
        self.allowed.drain(..acknowledged.len());
        if !self.allowed[0].sessions.contains_key(&key) {
            self.ids.remove(&key);
        } else if let Some(&Answer::Opened { session, .. }) = acknowledged.first() {
            self.ids.entry(key).or_insert(session);
        }
        if has_scan && !acknowledged.is_empty() {
            self.scanning = self.ids.get(&key).copied();
        }
        acknowledged.len() == count
    }

    fn next(&mut self) -> &mut Model {
        self.allowed.push(self.allowed[self.allowed.len() - 1].clone());
        self.allowed.last_mut().unwrap()
    }

    fn publish(&mut self, may_retain: bool) -> Request {
        self.last_number += 1;
        let words = [2, 30, 30, 30, 1500, 1500, 1500, 30_000][self.roll(8)];
        let payload = self.last_number.to_le_bytes().repeat(words);
        let (topic, retain) = (TOPICS[self.roll(3)], self.roll(4) == 0 && may_retain);
        self.next().publish(topic, digest(&payload), retain);
        record(topic, &payload, retain)
    }
}
