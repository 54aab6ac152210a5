//! The stored state, and what each request does to it. It knows no channel and no clock: its content
//! follows from the sequence of [`Record`]s that [`Store::apply`] is given.
//!
//! Each part writes only its own tables, and calls only parts in the rows below its own.
//!
//! | Parts | Job |
//! |---|---|
//! | `inspect` | what an operator is told |
//! | `dispatch` | which part serves each kind of request |
//! | `imports` | what another broker has stored |
//! | `identities`, `sweep`, `ledger` | an operator's commands, expiry and garbage, repeated records |
//! | `departures`, `groups` | the will of a connection that has ended; a group's members that are away |
//! | `links` | the queues of bridges and exports |
//! | `publish` | one message's way into the parts below |
//! | `sessions` | sessions, their subscriptions, and the index of both |
//! | `queues`, `logs` | what each session has yet to acknowledge, and what several share of that |
//! | `wills`, `connection_wills`, `retained`, `telemetry`, `receipts`, `endings`, `mergers` | a table each |
//! | `shares`, `policy`, `routes` | how much an identity may hold, what its role says, and what links want |
//! | `messages`, `owners`, `contributions` | payloads by reference count, and who holds how much |
//! | `transaction` | the database, the time, counters, `accounts`, `space`, `pressure` and the `schedule` |
//!
//! A part that keeps state in memory has `commit` and `roll_back`, which [`Store`] calls.

mod accounts;
mod columns;
mod connection_wills;
mod contributions;
mod delivery;
mod departures;
mod dispatch;
mod endings;
mod groups;
mod identities;
mod imports;
mod inspect;
mod key;
mod ledger;
mod links;
mod logs;
mod members;
pub mod memory;
mod mergers;
mod messages;
mod owners;
mod policy;
mod pressure;
mod publish;
mod queues;
mod receipts;
mod record;
mod reply;
mod request;
mod retained;
mod routes;
mod schedule;
mod sessions;
mod shares;
mod space;
mod sweep;
mod telemetry;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transaction;
mod wills;

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_database::{Database, Error, PAGE_BYTES, footprint};
use bulkhead_ipc::admin::{AdminResponse, NumberRange, Pattern, Purged};
use bulkhead_ipc::{HeapGauge, Report};
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::{Answer, Position, Publisher, ToStore};
use bulkhead_routing::Trie;
use bulkhead_settings::{LinkInstance, StoreSettings};
use bulkhead_sqlite as sqlite;

use self::columns::SessionRow;
use self::departures::{Departures, LiveShards};
use self::dispatch::{dispatch, published};
use self::endings::Ending;
pub use self::endings::Eviction;
use self::groups::{Regrouping, Witnesses};
pub use self::imports::Step as ImportStep;
use self::imports::{Imports, Progress};
pub use self::inspect::{Inspector, Search, Survey, WarningKind};
use self::ledger::{Ledgers, Outcome};
pub use self::links::exports::{ExportChange, ExportQueue};
pub use self::links::refused::Decision;
use self::links::{exports, refused, upkeep};
pub use self::messages::Stored;
pub use self::policy::Standing;
pub use self::pressure::Trend;
use self::publish::publish_due_wills;
pub use self::queues::export::Shown;
pub use self::record::Deletion;
use self::record::{Action, Condition, Effect, Record};
use self::reply::Failure;
pub use self::reply::Reply;
pub use self::request::{Malformed, Request};
use self::sessions::Sessions;
pub use self::sessions::{Changes, InterestChanges};
use self::space::DiskRoom;
use self::sweep::{Job, Turns};
use self::telemetry::Backlog;
use self::transaction::{Capacity, Room, Transaction};
pub use self::wills::UnroutedWill;
use self::wills::Wills;

use crate::counters::StoreReadings;

pub struct Store {
    txn: Transaction,
    ledgers: Ledgers,
    sessions: Sessions,
    backlog: Backlog,
    wills: Wills,
    shards: LiveShards,
    witnesses: Witnesses,
    turns: Turns,
    /// The settings have changed, so the review goes before the next request.
    must_review: bool,
    /// The links' queues may not be as the settings say, which goes before anything is published.
    must_follow_links: bool,
    /// While it is false, opening a session need not look whether it was imported.
    may_have_unclaimed: bool,
    /// For the records that it makes.
    unix_ms: u64,
    last_welcome_ms: u64,
    unreadable_scans: u64,
}

impl Store {
    /// `hash_key` is the one that the shards have in common.
    pub fn load(
        database: Database,
        hash_key: &[u8; 16],
        cores: usize,
        settings: Rc<StoreSettings>,
        heap: HeapGauge,
    ) -> Result<Self, Error> {
        let mut txn = Transaction::new(database, heap)?;
        let sessions = Sessions::load(&mut txn, hash_key, cores);
        let explain = |error| txn.database().explain(error);
        let mut store = Self {
            sessions: sessions.map_err(explain)?,
            ledgers: Ledgers::load(txn.sql(), cores).map_err(explain)?,
            backlog: Backlog::load(&txn, Vec::new()),
            wills: Wills::new(Rc::default()),
            shards: LiveShards::new(cores),
            witnesses: Witnesses::default(),
            turns: Turns::default(),
            must_review: false,
            must_follow_links: true,
            may_have_unclaimed: imports::has_unclaimed(txn.sql()).map_err(explain)?,
            unix_ms: txn.now_ms(),
            last_welcome_ms: txn.now_ms(),
            txn,
            unreadable_scans: 0,
        };
        store.set_settings(settings);
        store.update_capacity();
        Ok(store)
    }

    /// Every change goes through here. After an error, call [`Self::roll_back`].
    fn apply(&mut self, Record { unix_ms, room, action }: Record) -> Result<Effect, Error> {
        self.txn.set_time(unix_ms);
        self.txn.room = room;
        let effect = match action {
            Action::Request(request) => Effect::Reply(self.apply_request(&request)?),
            Action::Sweep(job) => {
                let Self { txn, sessions, backlog, wills, shards, turns, .. } = self;
                let rows =
                    sweep::step(Departures { txn, sessions, backlog, wills, shards }, job, turns);
                let rows = rows.map_err(|error| self.explain(error))?;
                Effect::Stepped { rows, is_last: rows == 0 }
            }
            Action::Purge { login, identity, mut done } => {
                let Self { txn, sessions, backlog, wills, .. } = self;
                let is_last = identities::purge(txn, sessions, wills, login, &identity, &mut done)
                    .and_then(|is_last| {
                        Ok(publish_due_wills(txn, sessions, backlog, wills).map(|()| is_last)?)
                    });
                Effect::Purged {
                    is_last: is_last.map_err(|failure| self.explain_failure(failure))?,
                    done,
                }
            }
            Action::Delete(deletion) => {
                self.apply_deletion(deletion).map_err(|failure| self.explain_failure(failure))?;
                Effect::None
            }
            Action::FollowLinks => {
                let Self { txn, sessions, backlog, wills, .. } = self;
                let is_last = upkeep::follow_settings(txn, sessions, wills).and_then(|is_last| {
                    Ok(publish_due_wills(txn, sessions, backlog, wills).map(|()| is_last)?)
                });
                Effect::Stepped {
                    rows: 0,
                    is_last: is_last.map_err(|it| self.explain_failure(it))?,
                }
            }
            Action::Export { key, change } => {
                let stepped = exports::change(&mut self.txn, &self.sessions, &key, &change);
                let (rows, is_last) = stepped.map_err(|failure| self.explain_failure(failure))?;
                Effect::Stepped { rows, is_last }
            }
            Action::Decide { link, range, decision } => {
                let rows =
                    refused::decide(&mut self.txn, &mut self.sessions, link, range, decision);
                let rows = rows.map_err(|failure| self.explain_failure(failure))?;
                Effect::Stepped { rows, is_last: rows == 0 }
            }
            Action::Import(step) => {
                self.may_have_unclaimed = true;
                self.apply_import(&step).map_err(|failure| match failure {
                    Failure::Full | Failure::NoSession => Error::NoRoom,
                    Failure::Sql(error) => self.explain(error),
                })?;
                Effect::None
            }
            Action::Condition(condition) => {
                self.set_condition(condition);
                Effect::None
            }
        };
        let Self { txn, sessions, wills, witnesses, .. } = self;
        match (Regrouping { txn, sessions, wills, witnesses }).run() {
            // A session can be opened while the disk fails, and stays in its groups then.
            Err(error) if self.is_writable() => Err(self.explain(error)),
            Ok(()) | Err(_) => Ok(effect),
        }
    }

    fn apply_deletion(&mut self, deletion: Deletion) -> Result<(), Failure> {
        let Self { txn, sessions, backlog, wills, .. } = self;
        match deletion {
            Deletion::Session(session) => {
                sessions.end(txn, wills, session, Ending::Deleted)?;
                Ok(publish_due_wills(txn, sessions, backlog, wills)?)
            }
            Deletion::Retained(topic) => {
                let old = retained::find(txn.sql(), &topic)?;
                txn.begin()?;
                Ok(retained::replace(txn, &topic, old, None)?)
            }
        }
    }

    fn apply_import(&mut self, step: &ImportStep) -> Result<(), Failure> {
        let Self { txn, sessions, backlog, wills, .. } = self;
        Imports { txn, sessions, backlog, wills }.apply(step)?;
        Ok(publish_due_wills(txn, sessions, backlog, wills)?)
    }

    fn set_condition(&mut self, condition: Condition) {
        match condition {
            Condition::Settings(settings) => {
                self.backlog.set_filters(settings.telemetry_topics.clone());
                self.wills.set_settings(settings.clone());
                self.sessions.set_settings(settings);
                self.witnesses = Witnesses::default();
                self.must_follow_links = true;
                (self.must_review, self.txn.schedule.has_garbage) = (true, true);
            }
            Condition::Capacity(capacity) => self.txn.capacity = capacity,
            Condition::Shard { core, incarnation } => self.shards.set(core, incarnation),
            Condition::Welcome { core, incarnation } => {
                self.ledgers.welcome(core, incarnation);
                self.sessions.welcome(&mut self.txn, core, incarnation);
                self.turns.restart_disconnected();
            }
            Condition::LogFlushed(offset) => self.backlog.set_flushed(&mut self.txn, offset),
            Condition::Nonce(nonce) => self.txn.nonce = nonce,
        }
    }

    /// Makes a record of the action, with this machine's time and room, and applies it.
    fn submit(&mut self, action: Action) -> Result<Effect, Error> {
        let record = self.make_record(action)?;
        self.apply(record)
    }

    fn make_record(&mut self, action: Action) -> Result<Record, Error> {
        let (bytes, needs_heap) = match &action {
            Action::Request(request) => (
                request.tail().map_or(0, |tail| tail.len()),
                matches!(request.head(), ToStore::Open { .. } | ToStore::Subscribe { .. }),
            ),
            Action::Import(step) => (step.bytes(), true),
            Action::Sweep(job) => (0, *job == Job::Review),
            Action::FollowLinks => {
                let filters = self.sessions.routes().iter().flat_map(|route| &route.filters);
                (
                    filters
                        .map(|(filter, _)| 2 * footprint::keyed_row(filter.len() as u64) as usize)
                        .sum(),
                    false,
                )
            }
            Action::Purge { .. }
            | Action::Delete(_)
            | Action::Export { .. }
            | Action::Decide { .. }
            | Action::Condition(_) => (0, false),
        };
        let disk = match self.is_writable() && !matches!(action, Action::Condition(_)) {
            true => self.txn.measure_room(bytes).map_err(|error| self.explain(error))?,
            false => DiskRoom::Enough,
        };
        let has_heap = !needs_heap || memory::has_room_for_index(self.txn.heap());
        Ok(Record { unix_ms: self.unix_ms, room: Room { disk, has_heap }, action })
    }

    fn submit_condition(&mut self, condition: Condition) {
        self.submit(Action::Condition(condition)).expect("a condition touches no table");
    }

    pub fn set_settings(&mut self, settings: Rc<StoreSettings>) {
        self.submit_condition(Condition::Settings(settings));
    }

    /// It must be new whenever another copy of this disk may have had the same positions to give.
    pub fn set_nonce(&mut self, nonce: u64) {
        self.submit_condition(Condition::Nonce(nonce));
    }

    /// The disk may have grown.
    pub fn update_capacity(&mut self) {
        let disk = self.txn.database().capacity_pages() * PAGE_BYTES as u64;
        if disk != self.txn.capacity.disk {
            let heap = memory::index_capacity(self.txn.heap());
            self.submit_condition(Condition::Capacity(Capacity { disk, heap }));
        }
    }

    /// For the records from now on.
    pub fn set_time(&mut self, unix_ms: u64) {
        self.unix_ms = unix_ms;
        self.txn.set_time(unix_ms);
    }

    /// A shard has said hello. Not within a transaction.
    pub fn welcome(&mut self, core: usize, incarnation: u64) {
        self.last_welcome_ms = self.unix_ms;
        self.submit_condition(Condition::Welcome { core, incarnation });
    }

    /// Which life of a shard runs on that core, if one has said hello.
    pub fn set_shard(&mut self, core: usize, incarnation: Option<u64>) {
        if !self.shards.is_set(core, incarnation) {
            self.submit_condition(Condition::Shard { core, incarnation });
        }
    }

    /// While a shard cannot take them, no wills are published unless a request needs that.
    pub fn pause_wills(&mut self, is_paused: bool) {
        self.wills.set_paused(is_paused);
    }

    /// The reply may go out after the commit. After an error, call [`Self::roll_back`].
    pub fn serve(&mut self, request: &Request) -> Result<Reply, Error> {
        self.follow_links()?;
        if self.must_review && self.is_writable() {
            self.must_review = false;
            self.step(Job::Review)?;
        }
        match self.submit(Action::Request(request.clone()))? {
            Effect::Reply(reply) => Ok(reply),
            Effect::Stepped { .. } | Effect::Purged { .. } | Effect::None => {
                unreachable!("it is a request")
            }
        }
    }

    fn apply_request(&mut self, request: &Request) -> Result<Reply, Error> {
        let ToStore::Publish { publisher, receipt, previous, refuse, .. } = request.head() else {
            return match request.head() {
                ToStore::Subscribe { .. } => self.subscribe_once(request),
                _other => self.execute(request),
            };
        };
        let (ledger, number) = (self.ledgers.of(request.core), request.id.request);
        let earlier = ledger.outcome_of(number);
        let in_doubt = Answer::InDoubt { was_in_failed_write: request.was_in_failed_write };
        let mut answer = match earlier.or(ledger.inherited_refusal(number, previous, refuse)) {
            None => self.execute(request)?.answer,
            Some(Outcome::Applied) => self.answer_again(publisher, receipt)?,
            Some(Outcome::Refused) => Answer::Full,
            Some(Outcome::InDoubt) => in_doubt,
        };
        if answer == Answer::Full && receipt.is_some() && !self.is_writable() {
            answer = in_doubt;
        }
        if earlier.is_none() {
            // Even one without effect is written, or a restart would make the ledger forget it.
            if self.is_writable() {
                self.txn.begin_collecting().map_err(|error| self.explain(error))?;
            }
            self.ledgers.of(request.core).record(number, answer);
        }
        Ok(answer.into())
    }

    /// A repeat would queue the filter's retained messages a second time.
    fn subscribe_once(&mut self, request: &Request) -> Result<Reply, Error> {
        let number = request.id.request;
        match self.ledgers.of(request.core).outcome_of(number) {
            Some(Outcome::Applied) => Ok(Answer::Done.into()),
            Some(Outcome::Refused | Outcome::InDoubt) => Ok(Answer::Full.into()),
            None => {
                let reply = self.execute(request)?;
                self.ledgers.of(request.core).record(number, reply.answer);
                Ok(reply)
            }
        }
    }

    /// For a request that does not fit in a transaction of its own. Not within a transaction.
    pub fn refuse(&mut self, request: &Request) -> Reply {
        if let ToStore::Publish { .. } | ToStore::Subscribe { .. } = request.head() {
            self.ledgers.of(request.core).record(request.id.request, Answer::Full);
            self.ledgers.commit();
        }
        Answer::Full.into()
    }

    /// For a record that the store had applied before it restarted.
    fn answer_again(
        &self,
        publisher: Publisher,
        receipt: Option<PacketId>,
    ) -> Result<Answer, Error> {
        let session = publisher.session.get().and_then(|id| self.sessions.locate(id).ok());
        let first = match session.zip(receipt) {
            Some((session, id)) => receipts::find(self.txn.sql(), session, id),
            None => Ok(None),
        };
        Ok(published(&self.txn, first.map_err(|error| self.explain(error))?))
    }

    fn execute(&mut self, request: &Request) -> Result<Reply, Error> {
        let Self { txn, sessions, backlog, wills, shards, may_have_unclaimed, .. } = self;
        let parts = Departures { txn, sessions, backlog, wills, shards };
        let mut outcome = dispatch(parts, request, *may_have_unclaimed);
        // Even a request that is refused may have ended a session first.
        if !matches!(outcome, Err(Failure::Sql(_))) {
            let Self { txn, sessions, backlog, wills, .. } = self;
            outcome =
                publish_due_wills(txn, sessions, backlog, wills).map_err(Failure::Sql).and(outcome);
        }
        let answer = match outcome {
            Ok(reply) => return Ok(reply),
            Err(Failure::Full) => Answer::Full,
            Err(Failure::NoSession) => Answer::NoSession,
            Err(Failure::Sql(error)) => {
                let error = self.explain(error);
                if self.is_writable() {
                    return Err(error);
                } else if let ToStore::Scan { .. } = request.head() {
                    // A subscriber should not lose its live messages along with the retained ones.
                    self.unreadable_scans += 1;
                    Answer::Scanned { has_more: false }
                } else {
                    Answer::Full
                }
            }
        };
        Ok(answer.into())
    }

    /// Whether a crash may have left wills that can be published now.
    pub fn has_lost_wills(&self) -> bool {
        self.shards.may_have_lost_wills() && self.wills.has_room() && self.is_writable()
    }

    /// Adds a page of them to the transaction. After an error, call [`Self::roll_back`].
    pub fn publish_lost_wills(&mut self) -> Result<(), Error> {
        self.follow_links()?;
        for count in 0..departures::PAGE_WILLS {
            let is_large = self.txn.is_large() || !self.wills.has_room();
            if (count > 0 && is_large) || self.step(Job::LostWill)? == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn needs_sweep(&self) -> bool {
        self.turns.is_due(&self.txn, &self.wills)
    }

    /// The Unix time at which something may expire next.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.txn.schedule.next_due_ms()
    }

    /// Adds about so many rows of the sweep's work to the transaction. After an error, call
    /// [`Self::roll_back`].
    pub fn sweep(&mut self, max_rows: u32) -> Result<(), Error> {
        self.follow_links()?;
        let mut rows = 0;
        while rows < max_rows && self.needs_sweep() && !self.txn.is_large() {
            if let Some((session, close)) = self.sessions.next_deferred_close() {
                rows += self.step(Job::Close(session, close))?;
                continue;
            }
            let Some(job) = self.turns.next(&mut self.txn, &self.wills) else { break };
            match self.step(job)? {
                0 => self.turns.note_idle(),
                done => rows += done,
            }
        }
        Ok(())
    }

    /// Gives the number of rows that it has dealt with.
    fn step(&mut self, job: Job) -> Result<u32, Error> {
        self.submit_step(Action::Sweep(job)).map(|(rows, _)| rows)
    }

    /// Gives the number of rows that it has dealt with, and whether it was the last.
    fn submit_step(&mut self, action: Action) -> Result<(u32, bool), Error> {
        match self.submit(action)? {
            Effect::Stepped { rows, is_last } => Ok((rows, is_last)),
            Effect::Reply(_) | Effect::Purged { .. } | Effect::None => unreachable!("it is a step"),
        }
    }

    fn follow_links(&mut self) -> Result<(), Error> {
        if self.must_follow_links && self.is_writable() {
            self.must_follow_links = !self.submit_step(Action::FollowLinks)?.1;
        }
        Ok(())
    }

    /// That of the session of the export which the settings give to that instance.
    pub fn export_key(&self, instance: LinkInstance) -> Option<&Rc<[u8]>> {
        let mut exports = self.sessions.routes().iter().filter(|route| !route.is_bridge());
        exports.find(|route| route.instance == instance).map(|route| &route.key)
    }

    /// Not within a transaction.
    pub fn read_export<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(&ExportQueue<'_>) -> Result<T, sqlite::Error>,
    ) -> Result<T, Error> {
        let queue = ExportQueue::new(&self.txn, &self.sessions, key);
        queue.and_then(|queue| read(&queue)).map_err(|error| self.explain(error))
    }

    /// Does one step, and gives its rows and whether it was the last. After an error, call
    /// [`Self::roll_back`].
    pub fn change_export(
        &mut self,
        key: &Rc<[u8]>,
        change: &ExportChange,
    ) -> Result<(u32, bool), Error> {
        self.submit_step(Action::Export { key: key.clone(), change: change.clone() })
    }

    /// Does one step, and gives the messages that it has dealt with. After an error, call
    /// [`Self::roll_back`].
    pub fn decide(
        &mut self,
        link: SessionRow,
        range: NumberRange,
        decision: Decision,
    ) -> Result<u32, Error> {
        self.submit_step(Action::Decide { link, range, decision }).map(|(rows, _)| rows)
    }

    /// Whatever is stored from now on lies beyond it.
    pub fn last_position(&self) -> Option<Position> {
        self.txn.counters.last_position()
    }

    pub fn inspect<T>(
        &self,
        read: impl FnOnce(Inspector<'_>) -> Result<T, sqlite::Error>,
    ) -> Result<T, Error> {
        let Self { txn, sessions, last_welcome_ms, .. } = self;
        let inspector = Inspector { txn, sessions, last_welcome_ms: *last_welcome_ms };
        read(inspector).map_err(|error| self.explain(error))
    }

    /// What the identities hold of the disk.
    pub fn held_bytes(&self) -> u64 {
        self.txn.disk_pool().used
    }

    /// After an error, call [`Self::roll_back`].
    pub fn delete(&mut self, deletion: Deletion) -> Result<(), Error> {
        self.submit(Action::Delete(deletion))?;
        // It may have been a link's queue.
        self.must_follow_links = true;
        Ok(())
    }

    /// After an error, call [`Self::roll_back`].
    pub fn import(&mut self, step: ImportStep) -> Result<(), Error> {
        self.submit(Action::Import(step)).map(drop)
    }

    pub fn import_progress(&self, digest: [u8; 32]) -> Result<Progress, Error> {
        Progress::of(self.txn.sql(), digest).map_err(|error| self.explain(error))
    }

    pub fn list_sessions(&self, pattern: &Pattern, after: u64) -> Result<AdminResponse, Error> {
        let (sql, logs) = (self.txn.sql(), &self.sessions.logs);
        identities::list_sessions(sql, logs, pattern, after).map_err(|error| self.explain(error))
    }

    /// Does one step, and says whether it was the last. After an error, call [`Self::roll_back`].
    pub fn purge(&mut self, login: u8, identity: &str, done: &mut Purged) -> Result<bool, Error> {
        match self.submit(Action::Purge { login, identity: identity.into(), done: done.clone() })? {
            Effect::Purged { done: now_done, is_last } => {
                (*done, self.must_follow_links) = (now_done, true);
                Ok(is_last)
            }
            Effect::Reply(_) | Effect::Stepped { .. } | Effect::None => {
                unreachable!("it is a purge")
            }
        }
    }

    /// The rows of queues and logs that the open transaction has added.
    pub fn added_rows(&self) -> u32 {
        self.txn.space().added_rows()
    }

    /// Since it was opened. They are a measure of its work that no clock disturbs.
    pub fn statements_run(&self) -> u64 {
        self.txn.sql().statements_run()
    }

    pub fn has_changes(&self) -> bool {
        self.txn.has_begun()
    }

    pub fn is_transaction_large(&self) -> bool {
        self.txn.is_large()
    }

    /// Returns when all is durable. After an error, call [`Self::roll_back`].
    pub fn commit(&mut self) -> Result<Changes, Error> {
        if self.has_changes() {
            let sql = self.txn.sql();
            (self.ledgers.save(sql).and_then(|()| self.sessions.logs.save(sql)))
                .map_err(|error| self.explain(error))?;
            self.txn.commit(self.backlog.next_offset())?;
        }
        self.ledgers.commit();
        self.wills.commit();
        Ok(self.sessions.commit())
    }

    pub fn roll_back(&mut self) {
        self.txn.roll_back();
        self.ledgers.roll_back();
        self.sessions.roll_back();
        self.backlog.roll_back(&self.txn);
        self.wills.roll_back();
        self.shards.roll_back();
        self.turns.restart_disconnected();
        (self.must_review, self.must_follow_links) = (true, true);
    }

    pub fn is_writable(&self) -> bool {
        self.txn.is_writable()
    }

    /// From now on, requests that would write are refused.
    pub fn suspend_writes(&mut self) {
        self.txn.set_writable(false);
    }

    /// It succeeds if the disk takes a checkpoint and a commit.
    pub fn resume_writes(&mut self) -> Result<(), Error> {
        self.database().checkpoint()?;
        self.database().begin().map_err(|error| self.explain(error))?;
        self.commit().inspect_err(|_| self.roll_back())?;
        self.txn.set_writable(true);
        Ok(())
    }

    /// For checkpoints and backups, between transactions.
    pub fn database(&mut self) -> &mut Database {
        self.txn.database_mut()
    }

    pub fn is_full(&self) -> bool {
        let has_minimum_share = self.txn.disk_pool().admits(0, 0, PAGE_BYTES as u64);
        self.txn.space().is_full(self.txn.database()) || !has_minimum_share
    }

    /// The filters whose messages sessions queue.
    pub fn interests(&self) -> &Trie {
        self.sessions.interests()
    }

    /// Those that the store has published by itself, and committed.
    pub fn take_unrouted_wills(&mut self) -> Vec<UnroutedWill> {
        self.wills.take_unrouted()
    }

    pub fn next_log_offset(&self) -> u64 {
        self.backlog.next_offset()
    }

    /// The first message for the telemetry log from `offset` on, with its own offset.
    pub fn read_unlogged(&self, offset: u64) -> Result<Option<(u64, Stored)>, Error> {
        self.backlog.read(&self.txn, offset).map_err(|error| self.explain(error))
    }

    /// The telemetry log has flushed all below `offset`.
    pub fn set_log_flushed(&mut self, offset: u64) {
        self.submit_condition(Condition::LogFlushed(offset));
    }

    pub fn report(&self, report: &mut Report) {
        let (counters, database) = (self.txn.committed_counters(), self.txn.database());
        let root = database.root();
        let backup_ms = root.backup.map_or(0, |backup| backup.state.unix_ms);
        let readings = StoreReadings {
            sessions: self.sessions.count().into(),
            queued_messages: counters.queued_messages,
            retained_messages: counters.retained_messages,
            stored_messages: counters.stored_messages,
            commits: database.state().commits,
            dropped_oldest: counters.dropped_oldest,
            expired_messages: counters.expired_messages,
            expired_sessions: counters.expired_sessions,
            ended_sessions: counters.ended_sessions,
            denied_wills: counters.denied_wills,
            recovered_wills: counters.recovered_wills,
            unreadable_scans: self.unreadable_scans,
            mended_pages: database.mended_pages(),
            backup_unix_ms: backup_ms,
            fall_backs: root.fall_backs.into(),
            lost_messages: root.last_loss.map_or(0, |loss| loss.messages()),
            lost_after_unix_ms: root.last_loss.map_or(0, |loss| loss.kept.unix_ms),
            used_bytes: self.txn.space().used_pages() * PAGE_BYTES as u64,
            capacity_bytes: space::usable_pages(database) * PAGE_BYTES as u64,
            full: self.is_full().into(),
        };
        readings.report(report);
        report.link_queues = self.inspect(|it| it.link_queues()).unwrap_or_default();
        // Caches count at their full size, so that the figure does not grow as they fill.
        let unfilled = memory::unfilled_cache_bytes(self.txn.heap(), database.cached_log_bytes());
        report.heap_used_bytes += unfilled as u64;
    }

    fn explain_failure(&self, failure: Failure) -> Error {
        match failure {
            Failure::Sql(error) => self.explain(error),
            Failure::Full | Failure::NoSession => Error::NoRoom,
        }
    }

    fn explain(&self, error: sqlite::Error) -> Error {
        self.txn.database().explain(error)
    }
}
