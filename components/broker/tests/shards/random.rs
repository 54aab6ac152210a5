//! Seeded runs of everything at once, against a model with a matcher of its own.

use std::collections::BTreeMap;

use bulkhead_mqtt::Connect;
use rand_chacha::rand_core::RngCore;

use crate::rig::{Id, Rig, clean, settings};

fn reference_matches(filter: &[&str], name: &[&str]) -> bool {
    match (filter, name) {
        (["#"], _) | ([], []) => true,
        ([level, filter @ ..], [other, name @ ..]) => {
            (*level == "+" || level == other) && reference_matches(filter, name)
        }
        _ => false,
    }
}

fn matches(filter: &str, name: &str) -> bool {
    reference_matches(&Vec::from_iter(filter.split('/')), &Vec::from_iter(name.split('/')))
}

#[derive(Default)]
struct Session {
    client: Option<Id>,
    is_lasting: bool,
    filters: BTreeMap<String, u8>,
    /// Payloads and their QoS.
    due: Vec<(String, u8)>,
}

struct Run {
    rig: Rig,
    sessions: [Session; 6],
    retained: BTreeMap<String, (String, u8)>,
}

impl Run {
    fn below(&mut self, bound: usize) -> usize {
        self.rig.chance.next_u32() as usize % bound
    }

    fn topic(&mut self, levels: &[&str]) -> String {
        let mut topic = String::from(["a", "b", levels[levels.len() - 1]][self.below(3)]);
        for _ in 0..self.below(3) {
            topic = format!("{topic}/{}", levels[self.below(levels.len())]);
        }
        topic
    }

    fn connect(&mut self, index: usize) {
        let (core, is_lasting, name) = (self.below(4), self.below(3) > 0, index.to_string());
        let connect = Connect { clean_session: !is_lasting, ..clean(&name) };
        let (client, answer) = self.rig.try_connect(core, "backend", connect);
        let session = &mut self.sessions[index];
        assert_eq!(answer.session_present, is_lasting && session.is_lasting);
        if !answer.session_present {
            *session = Session { is_lasting, ..Session::default() };
        }
        session.client = Some(client);
    }

    fn subscribe(&mut self, index: usize, client: Id) {
        let filter = self.topic(&["a", "", "+"]) + ["", "/#"][self.below(2)];
        let qos = self.below(2) as u8;
        assert_eq!(self.rig.subscribe(client, &filter, qos), qos);
        let retained = self.retained.iter().filter(|(topic, _)| matches(&filter, topic));
        self.sessions[index]
            .due
            .extend(retained.map(|(_, (text, stored))| (text.clone(), qos.min(*stored))));
        self.sessions[index].filters.insert(filter, qos);
    }

    fn publish(&mut self, client: Id, text: String) {
        let (topic, qos, retain) =
            (self.topic(&["a", "", "b"]), self.below(2) as u8, self.below(4) == 0);
        self.rig.publish(client, &topic, &text, qos, retain);
        for session in &mut self.sessions {
            let granted = session.filters.iter().filter(|(filter, _)| matches(filter, &topic));
            let qos = granted.map(|(_, &granted)| granted.min(qos)).max();
            if let Some(qos) = qos.filter(|&qos| session.client.is_some() || qos > 0) {
                session.due.push((text.clone(), qos));
            }
        }
        if retain {
            self.retained.insert(topic, (text, qos));
        }
    }

    fn act(&mut self, number: usize) {
        let index = self.below(self.sessions.len());
        match (self.sessions[index].client, self.below(24)) {
            (None, _) | (_, 0) => self.connect(index),
            (Some(client), 1) => self.rig[client].hang_up(),
            (Some(client), 2..8) => self.subscribe(index, client),
            (Some(client), 8..10) => {
                if let Some((filter, _)) = self.sessions[index].filters.pop_first() {
                    self.rig.unsubscribe(client, &filter);
                }
            }
            (_, 10) => {
                let core = self.below(self.rig.shards.len());
                self.rig.restart_shard(core);
            }
            (Some(client), _) => self.publish(client, number.to_string()),
        }
    }

    fn check(&mut self, seed: u64) {
        self.rig.run();
        for session in &mut self.sessions {
            let Some(client) = session.client else { continue };
            let messages = self.rig[client].messages.drain(..);
            let mut arrived: Vec<_> = messages
                .map(|it| (String::from_utf8(it.payload).unwrap(), it.delivery.qos() as u8))
                .collect();
            arrived.sort();
            session.due.sort();
            assert_eq!(arrived, std::mem::take(&mut session.due), "seed {seed}");
            session.client = Some(client).filter(|&client| !self.rig[client].is_closed);
        }
    }
}

#[test]
fn every_session_gets_exactly_what_the_model_says_and_nothing_leaks() {
    for seed in 0..24 {
        let rig = Rig::with(1 + seed as usize % 4, settings(), seed);
        let mut run = Run { rig, sessions: Default::default(), retained: BTreeMap::new() };
        for number in 0..400 {
            run.act(number);
            run.check(seed);
        }
        run.sessions.iter().filter_map(|it| it.client).for_each(|it| run.rig.disconnect(it));
        let left = ["subscriptions", "names", "peer_violations"].map(|name| run.rig.counter(name));
        assert_eq!((run.rig.connections(), left), (0, [0; 3]), "seed {seed}");
    }
}
