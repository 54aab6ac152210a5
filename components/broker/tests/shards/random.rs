//! Seeded runs of everything at once, against a model with a matcher of its own.

use std::collections::BTreeMap;

use bulkhead_mqtt::{Connect, Packet};
use rand_chacha::rand_core::RngCore;

use crate::rig::{Id, Rig, clean, settings, with_will};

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

impl Run {
    /// Does one thing without waiting for what came before, so that everything overlaps.
    fn disturb(&mut self, clients: &mut Vec<Id>) {
        let (core, topic) = (self.below(self.rig.shards.len()), self.topic(&["a", "b"]));
        let (qos, flag) = (self.below(2) as u8, self.below(2) == 0);
        let client = clients[clients.len() - 1 - self.below(clients.len().min(8))];
        match self.below(64) {
            0..8 => {
                let (client, name) = (self.rig.open(core, "backend"), self.below(6).to_string());
                let connect =
                    Connect { clean_session: flag, ..with_will(clean(&name), &topic, "will") };
                self.rig[client].send(Packet::Connect(connect));
                clients.push(client);
            }
            8..16 => self.rig[client].unsent.extend([0x82, 8, 0, 1, 0, 3, b'a', b'/', b'#', qos]),
            16 | 17 => self.rig[client].unsent.extend(b"\xa2\x07\0\x01\0\x03a/#"),
            18 => self.rig[client].hang_up(),
            19 => self.rig[client].unsent.extend([0xe0 >> qos, 0]),
            20..23 => self.rig[client].appetite_bytes = [0, 100, usize::MAX][self.below(3)],
            23..27 => {
                let percent = [3, 10, 20, 60, 60, 90, 90, 90][self.below(8)];
                if flag {
                    self.rig.shards[core].set_free_percent(percent)
                } else {
                    self.rig.store().set_free_percent(percent)
                }
            }
            27 if flag => self.rig.restart_shard(core),
            28 if flag => self.rig.restart_store(),
            29 if flag => self.rig.restart_record_layer(core),
            30 => self.rig.pass_ms(3_000),
            _ => {
                let payload = vec![0; [0, 10, 10, 3_000, 70_000][self.below(5)]];
                self.rig[client].publish(&topic, payload, qos, flag);
            }
        }
    }
}

#[test]
fn service_recovers_from_any_overlap_of_restarts_shortages_and_clients() {
    for seed in 0..60 {
        let mut rig = Rig::with(1 + seed as usize % 4, settings(), seed);
        let mut clients = vec![rig.backend(0)];
        let mut run = Run { rig, sessions: Default::default(), retained: BTreeMap::new() };
        for _ in 0..600 {
            run.disturb(&mut clients);
            (0..run.below(4)).for_each(|_| _ = run.rig.step());
        }
        let mut rig = run.rig;
        rig.shards.iter_mut().for_each(|shard| shard.set_free_percent(90));
        rig.store().set_free_percent(90);
        for client in clients {
            rig[client].appetite_bytes = usize::MAX;
            rig[client].hang_up();
        }
        rig.pass_ms(11_000);
        let left = ["subscriptions", "names", "peer_violations"].map(|name| rig.counter(name));
        assert_eq!((rig.connections(), left), (0, [0; 3]), "seed {seed}");
        let (reader, writer) = (rig.reader(0, "fresh", 1), rig.backend(3));
        rig.publish(writer, "fresh", "served", 1, true);
        assert_eq!(rig[reader].texts(), ["served"], "seed {seed}");
    }
}
