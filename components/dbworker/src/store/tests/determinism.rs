//! The same records give the same tables, whatever the machine does between them.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::ops::ControlFlow::Continue;

use bulkhead_ipc::admin::{NumberRange, Purged};
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, EXPORT_CLIENT_ID, LINK_LOGIN, link_key};
use bulkhead_sqlite::Error;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::links::{bridge, export};
use super::*;
use crate::store::columns::{LogId, SessionRow};
use crate::store::record::{Action, Condition, Effect, Record};
use crate::store::space::DiskRoom;
use crate::store::sweep::Job;
use crate::store::transaction::{Capacity, Room};
use crate::store::{Decision, ExportChange};

const IDENTITIES: [&str; 4] = ["backend", "pump", "fan", "lamp"];
const FILTERS: [&str; 5] = ["fleet/#", "fleet/a", "fleet/+", "devices/pump/#", "logged/a"];
const TOPICS: [&str; 4] = ["fleet/a", "fleet/b", "devices/pump/x", "logged/a"];

type Tables = BTreeMap<String, Vec<Vec<Vec<u8>>>>;

/// All but the number of commits.
fn tables(store: &Store) -> Tables {
    let (sql, mut tables) = (store.txn.sql(), Tables::new());
    let listed = sql.query("SELECT name FROM sqlite_schema WHERE type = 'table'", &[], |table| {
        let (name, mut rows) = (table.text(0)?, Vec::new());
        sql.query(format!("SELECT * FROM {name}").leak(), &[], |row| {
            let columns = u8::from(name == "state")..row.columns() as u8;
            rows.push(columns.map(|it| row.bytes(it).unwrap().to_vec()).collect());
            Ok::<_, Error>(Continue(()))
        })?;
        tables.insert(name.into(), rows);
        Ok::<_, Error>(Continue(()))
    });
    listed.map(|()| tables).unwrap()
}

fn describe(effect: &Effect) -> String {
    match effect {
        Effect::Reply(reply) => {
            let items: Vec<_> = reply.items.iter().map(|(item, tail)| (item, tail.len())).collect();
            format!("{:?} {items:?}", reply.answer)
        }
        Effect::Stepped { rows, is_last } => format!("{rows} {is_last}"),
        Effect::Purged { done, is_last } => format!("{done:?} {is_last}"),
        Effect::None => String::new(),
    }
}

/// Makes records at random, by what its own store has answered.
struct Leader {
    fixture: Fixture,
    chance: ChaCha8Rng,
    unix_ms: u64,
    incarnation: u64,
    sessions: Vec<SessionId>,
    history: Vec<(Record, String)>,
}

impl Leader {
    fn roll(&mut self, sides: usize) -> usize {
        self.chance.next_u32() as usize % sides
    }

    fn apply(&mut self, action: Action) -> Effect {
        self.unix_ms += self.roll(40) as u64;
        let disk = [DiskRoom::None, DiskRoom::Reserve].get(self.roll(60)).copied();
        let room = Room { disk: disk.unwrap_or(DiskRoom::Enough), has_heap: self.roll(60) > 0 };
        let record = Record { unix_ms: self.unix_ms, room, action };
        let effect = self.fixture.store.apply(record.clone()).unwrap();
        self.history.push((record, describe(&effect)));
        if self.fixture.store.is_transaction_large() {
            self.fixture.commit();
        }
        effect
    }

    fn ask(&mut self, head: ToStore, tail: &[u8]) -> Reply {
        let mut request = self.fixture.request(head, tail);
        request.id.incarnation = self.incarnation;
        let Effect::Reply(reply) = self.apply(Action::Request(request)) else { panic!() };
        reply
    }

    fn change_conditions(&mut self, kind: usize) {
        let condition = match kind {
            0 => {
                let mut settings = settings();
                let role = &mut settings.roles[self.roll(2)];
                match self.roll(5) {
                    0 => role.subscribe = vec!["fleet/b".into()],
                    1 => role.max_queued_messages = Some(20),
                    2 => role.when_queue_full = QueueFull::DropOldest,
                    _ => {}
                }
                let links = [bridge("up", &[FILTERS[self.roll(5)]]), export("lake", &["fleet/#"])];
                settings.links.all = links.into_iter().filter(|_| self.roll(5) > 0).collect();
                Condition::Settings(Rc::new(settings))
            }
            1 => Condition::Capacity(Capacity { disk: (1 << 19) << self.roll(3), heap: 1 << 16 }),
            2 => {
                self.incarnation += 1;
                let (core, incarnation) = (0, self.incarnation);
                self.apply(Action::Condition(Condition::Shard {
                    core,
                    incarnation: Some(incarnation),
                }));
                self.fixture.commit();
                Condition::Welcome { core, incarnation }
            }
            5 => Condition::Nonce(self.chance.next_u64()),
            _ => Condition::LogFlushed(self.fixture.store.next_log_offset()),
        };
        self.apply(Action::Condition(condition));
    }

    fn step(&mut self) {
        let (identity, client_id) = (IDENTITIES[self.roll(4)], self.roll(7).to_string());
        self.sessions.retain(|&session| self.fixture.exists(session));
        let (which, filter) =
            (self.roll(self.sessions.len().max(1)), FILTERS[self.roll(5)].as_bytes());
        match (self.roll(100), self.sessions.get(which).copied()) {
            (0..8, _) | (_, None) => {
                let (owner, is_held) = (owner_of(1, identity), self.roll(3) == 0);
                let expiry_s = if is_held { self.roll(9) as u32 } else { NEVER };
                let open = ToStore::Open { owner, listener: 0, creates: true, is_held, expiry_s };
                if let Answer::Opened { session, .. } =
                    self.ask(open, &key(identity, &client_id)).answer
                {
                    self.sessions.push(session);
                }
            }
            (8, _) => _ = self.ask(ToStore::Discard, &key(identity, &client_id)),
            (9..11, Some(session)) => {
                _ = self.ask(ToStore::Close { session, new_expiry_s: Optional::NONE }, &[])
            }
            (11..25, Some(session)) => {
                let options =
                    Options::new(self.roll(3) as u8, self.roll(6) == 0, false, self.roll(3) as u32);
                self.ask(subscribe_request(session, options), filter);
            }
            (25..28, Some(session)) => _ = self.ask(ToStore::Unsubscribe { session }, filter),
            (28..38, Some(session)) => {
                let fetch = fetch_request(session, 1 + self.roll(20) as u16);
                for position in positions(&self.ask(fetch, &[])) {
                    if self.roll(8) > 0 {
                        self.ask(ToStore::Acknowledge { session, position }, &[]);
                    }
                }
            }
            (38..40, Some(session)) => {
                _ = self.ask(ToStore::Release { session, receipt: NonZeroU16::MIN }, &[])
            }
            (40..43, _) => {
                let kind = self.roll(6);
                self.change_conditions(kind);
            }
            (43, _) if self.roll(4) == 0 => self.purge(1, identity),
            (43..68, _) => {
                let after = self.roll(2000) as u64;
                let job = jobs(after)[self.roll(8)];
                self.apply(Action::Sweep(job));
            }
            (68..76, Some(session)) => self.step_of_link(session),
            (_, session) => self.publish(identity, session),
        }
    }

    /// `session` may be the bridge's.
    fn step_of_link(&mut self, session: SessionId) {
        let last = self.fixture.store.last_position().map_or(1, Position::get);
        let recent = Position::new(last.saturating_sub(self.roll(8) as u64).max(1)).unwrap();
        let export =
            |change| Action::Export { key: link_key("lake", EXPORT_CLIENT_ID).into(), change };
        match self.roll(16) {
            0..3 => _ = self.apply(Action::FollowLinks),
            3..5 => {
                let opened = self.ask(open_request("up"), &link_key("up", BRIDGE_CLIENT_ID));
                if let Answer::Opened { session, .. } = opened.answer {
                    self.sessions.push(session);
                    self.ask(ToStore::SetAside { session, position: recent }, b"no");
                }
            }
            5 => _ = self.ask(ToStore::ResetBridge { session }, &[]),
            6 => _ = self.ask(ToStore::KeepBridgeState { session }, b"state"),
            7 => {
                let (name, range) = (["up", "lake"][self.roll(2)], NumberRange::ALL);
                let decision = [Decision::SendAgain, Decision::Delete][self.roll(2)];
                if let Some(link) = self.fixture.store.inspect(|it| it.link_named(name)).unwrap() {
                    self.apply(Action::Decide { link, range, decision });
                }
            }
            8 => _ = self.apply(export(ExportChange::EndBatch { through: recent })),
            9..11 => _ = self.apply(export(ExportChange::Taken { through: recent })),
            _ => {
                self.apply(export(ExportChange::SetAside {
                    position: recent,
                    reason: "no".into(),
                }));
            }
        }
    }

    fn publish(&mut self, identity: &str, session: Option<SessionId>) {
        let (topic, payload) = (TOPICS[self.roll(4)], vec![7; [0, 20, 900, 9000][self.roll(4)]]);
        let expires_ms = if self.roll(5) == 0 { self.unix_ms + self.roll(3000) as u64 } else { 0 };
        let (qos, retain) = (self.roll(3) as u8, self.roll(5) == 0);
        let mut publish = publish_request(identity, session);
        if let (ToStore::Publish { receipt, .. }, 2) = (&mut publish, qos) {
            *receipt = NonZeroU16::new(self.roll(9) as u16);
        }
        let message =
            Message { topic, payload: &payload, qos, retain, expires_ms, properties: &[] };
        self.ask(publish, &message.to_vec());
    }

    fn purge(&mut self, login: u8, identity: &str) {
        let mut done = Purged::default();
        let action = |done| Action::Purge { login, identity: identity.into(), done };
        while let Effect::Purged { done: next, is_last: false } = self.apply(action(done)) {
            done = next;
        }
    }

    /// The last record writes, so that each store's last commit has the same time.
    fn checkpoint(&mut self) -> (usize, Tables) {
        self.ask(
            publish_request("backend", None),
            &Message { topic: "none", ..Message::default() }.to_vec(),
        );
        self.fixture.commit();
        (self.history.len(), tables(&self.fixture.store))
    }
}

fn jobs(after: u64) -> [Job; 8] {
    let disconnected = Job::Disconnected { first: SessionRow(after) };
    let (abandoned, log) =
        (Job::Abandoned { after: SessionRow(after) }, Job::Log { after: LogId(after) });
    [
        Job::LostWill,
        Job::Orphan,
        disconnected,
        Job::Flushed,
        abandoned,
        log,
        Job::Review,
        Job::Expiry,
    ]
}

/// Applies the records with commits, rollbacks and restarts of its own.
fn follow(history: &[(Record, String)], checkpoints: &BTreeMap<usize, Tables>, seed: u64) {
    let (mut fixture, mut chance) = (Fixture::new(8192), ChaCha8Rng::seed_from_u64(seed));
    let mut roll = |sides: u32| chance.next_u32() % sides;
    let (mut next, mut committed, mut conditions) = (0, 0, Vec::<Record>::new());
    while let Some((record, expected)) = history.get(next) {
        // No rollback undoes a condition, so none shares a commit with the records before it.
        let is_condition = matches!(record.action, Action::Condition(_));
        if let Action::Condition(condition) = &record.action {
            fixture.commit();
            let kind = std::mem::discriminant(condition);
            conditions.retain(|it| !matches!(&it.action, Action::Condition(old) if std::mem::discriminant(old) == kind));
            conditions.push(record.clone());
        }
        assert_eq!(
            describe(&fixture.store.apply(record.clone()).unwrap()),
            *expected,
            "record {next}"
        );
        next += 1;
        let checkpoint = checkpoints.get(&next);
        let must_commit =
            is_condition || checkpoint.is_some() || fixture.store.is_transaction_large();
        if must_commit || roll(10 * seed as u32) == 0 {
            fixture.commit();
            committed = next;
        } else if roll(150) == 0 {
            fixture.store.roll_back();
            next = committed;
        }
        if let Some(expected) = checkpoint {
            for (name, rows) in tables(&fixture.store) {
                assert!(rows == expected[&name], "the table {name} differs after record {next}");
            }
        }
        if committed == next && roll(20) == 0 {
            let totals = |it: &Fixture| {
                let Store { txn, sessions, .. } = &it.store;
                (
                    Vec::from_iter(txn.accounts.iter_from(crate::store::columns::Owner(0))),
                    txn.disk_pool().used,
                    sessions.heap_pool(txn).used,
                )
            };
            let (before, disk) = (totals(&fixture), fixture.disk.clone());
            drop(fixture);
            fixture = Fixture::on(disk, (1 << 20) << roll(8), roll(256) as u8);
            conditions.iter().for_each(|it| _ = fixture.store.apply(it.clone()).unwrap());
            assert_eq!(totals(&fixture), before, "after record {next}");
        }
    }
}

#[test]
fn other_batches_restarts_heaps_and_hash_keys_give_the_same_tables() {
    let seeds = if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 40 } else { 2 };
    for seed in 1..=seeds {
        let (fixture, chance) = (Fixture::new(4096), ChaCha8Rng::seed_from_u64(seed));
        let (sessions, history) = Default::default();
        let mut leader =
            Leader { fixture, chance, unix_ms: 1000, incarnation: 0, sessions, history };
        (0..4).for_each(|kind| leader.change_conditions(kind));
        leader.change_conditions(5);
        let mut checkpoints = BTreeMap::new();
        for _ in 0..4 {
            (0..600).for_each(|_| leader.step());
            checkpoints.extend([leader.checkpoint()]);
        }
        for name in ["entry", "cursor", "scan", "queue", "receipt", "retained", "link", "set_aside"]
        {
            assert!(
                checkpoints.values().any(|tables| !tables[name].is_empty()),
                "{name} is never used"
            );
        }
        follow(&leader.history, &checkpoints, seed);

        // Every charge has a refund.
        IDENTITIES.iter().for_each(|identity| leader.purge(1, identity));
        leader.fixture.store.set_settings(Rc::new(settings()));
        ["up", "lake"].iter().for_each(|name| leader.purge(LINK_LOGIN, name));
        leader.change_conditions(3);
        leader.fixture.sweep();
        assert_eq!(
            (leader.fixture.used_bytes(), leader.fixture.store.txn.accounts.count()),
            (0, 0)
        );
        let mut left = tables(&leader.fixture.store);
        left.retain(|_, rows| !rows.is_empty());
        assert!(
            left.keys().all(|name| ["ending", "ledger", "state"].contains(&name.as_str())),
            "{:?}",
            left.keys()
        );
    }
}
