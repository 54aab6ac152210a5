//! The stored state, and what each request does to it. It knows no channel and no clock: its content
//! follows from the calls of [`Store`].
//!
//! Each part writes only its own tables, and calls only parts in the rows below its own.
//!
//! | Parts | Job |
//! |---|---|
//! | `identities`, `sweep`, `ledger` | an operator's commands, expiry and garbage, repeated records |
//! | `departures`, `groups` | the will of a connection that has ended; a group's members that are away |
//! | `publish` | one message's way into the parts below |
//! | `sessions` | sessions, their subscriptions, and the index of both |
//! | `wills`, `connection_wills`, `queues`, `retained`, `telemetry`, `receipts` | a table or two each |
//! | `messages` | payloads, by reference count |
//! | `transaction` | the database, the time, counters, `space` and the sweep's `schedule` |
//!
//! A part that keeps state in memory has `commit` and `roll_back`, which [`Store`] calls.

mod columns;
mod connection_wills;
mod delivery;
mod departures;
mod groups;
mod identities;
mod key;
mod ledger;
pub mod memory;
mod messages;
mod publish;
mod queues;
mod receipts;
mod reply;
mod request;
mod retained;
mod schedule;
mod sessions;
mod space;
mod sweep;
mod telemetry;
#[cfg(test)]
mod testing;
mod transaction;
mod wills;

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_database::{Database, Error, PAGE_BYTES};
use bulkhead_ipc::admin::{AdminResponse, Pattern, Purged};
use bulkhead_ipc::{HeapGauge, Report, join};
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Answer, Publisher, RecordId, ToStore};
use bulkhead_routing::Trie;
use bulkhead_settings::StoreSettings;
use bulkhead_sqlite as sqlite;

use self::connection_wills::ConnectionWill;
use self::delivery::Subscriber;
use self::departures::{Departures, LiveShards};
use self::ledger::{Ledgers, Outcome};
pub use self::messages::Stored;
use self::publish::{publish, publish_due_wills, publish_once};
use self::queues::Limits;
pub use self::reply::Reply;
use self::reply::{Failure, Page};
pub use self::request::{Malformed, Request};
use self::request::{WillTail, text};
pub use self::sessions::InterestChanges;
use self::sessions::{Close, Holder, Open, Sessions, Subscription};
use self::telemetry::Backlog;
use self::transaction::Transaction;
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
        let txn = Transaction::new(database, heap)?;
        let explain = |error| txn.database().explain(error);
        Ok(Self {
            ledgers: Ledgers::load(txn.sql(), cores).map_err(explain)?,
            sessions: Sessions::load(&txn, hash_key, cores).map_err(explain)?,
            backlog: Backlog::load(&txn, settings.telemetry_topics.clone()),
            wills: Wills::new(settings),
            shards: LiveShards::new(cores),
            txn,
            unreadable_scans: 0,
        })
    }

    pub fn set_settings(&mut self, settings: Rc<StoreSettings>) {
        self.backlog.set_filters(settings.telemetry_topics.clone());
        self.wills.set_settings(settings);
    }

    pub fn set_time(&mut self, unix_ms: u64) {
        self.txn.set_time(unix_ms);
    }

    /// A shard has said hello. Not within a transaction.
    pub fn welcome(&mut self, core: usize, incarnation: u64) {
        self.ledgers.welcome(core, incarnation);
        self.sessions.welcome(&mut self.txn, core, incarnation);
    }

    /// Which life of a shard runs on that core, if one has said hello.
    pub fn set_shard(&mut self, core: usize, incarnation: Option<u64>) {
        self.shards.set(core, incarnation);
    }

    /// While a shard cannot take them, no wills are published unless a request needs that.
    pub fn pause_wills(&mut self, is_paused: bool) {
        self.wills.set_paused(is_paused);
    }

    /// The reply may go out after the commit. After an error, call [`Self::roll_back`].
    pub fn apply(&mut self, request: &Request) -> Result<Reply, Error> {
        let ToStore::Publish { publisher, receipt, previous, refuse } = request.head() else {
            return self.execute(request);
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
            self.ledgers.of(request.core).record(number, answer);
        }
        Ok(answer.into())
    }

    /// For a request that does not fit in a transaction of its own. Not within a transaction.
    pub fn refuse(&mut self, request: &Request) -> Reply {
        if let ToStore::Publish { .. } = request.head() {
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
        let mut outcome = self.dispatch(request);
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

    fn dispatch(&mut self, request: &Request) -> Result<Reply, Failure> {
        let tail = request.tail().ok_or(Failure::Full)?;
        if let ToStore::Open { .. } | ToStore::Discard = request.head() {
            self.departures().end_predecessor(tail)?;
        }
        let Self { txn, sessions, backlog, wills, .. } = self;
        let holder = Holder::new(request.core, request.id.incarnation);
        let answer = match request.head() {
            ToStore::Hello { .. } | ToStore::Ping => Answer::Done,
            ToStore::Open {
                max_messages,
                max_bytes,
                refuse_when_full,
                creates,
                is_held,
                expiry_s,
            } => {
                let limits = Limits { max_messages, max_bytes, refuses: refuse_when_full };
                let (limits, holder) = (creates.then_some(limits), is_held.then_some(holder));
                return sessions.open(txn, wills, tail, Open { limits, holder, expiry_s });
            }
            ToStore::Close { session, new_expiry_s } => {
                let close = Close { holder, new_expiry_s: new_expiry_s.get() };
                sessions.close(txn, wills, sessions.locate(session)?, close)?;
                Answer::Done
            }
            ToStore::KeepWill {
                will: id,
                publisher,
                delay_s,
                key_bytes,
                authorities,
                listener,
                address,
                has_assigned_id,
            } => {
                let WillTail { key, client_id_bytes, authorities, message } =
                    WillTail::split(tail, key_bytes, authorities).expect("it was checked");
                let id_bytes = if has_assigned_id && delay_s == 0 { client_id_bytes } else { 0 };
                let (name, assigned_id) = key.split_at(key.len() - id_bytes);
                let will = ConnectionWill {
                    holder: Holder::to_column(Some(holder)),
                    name: name.into(),
                    assigned_id: assigned_id.into(),
                    delay_s,
                    address,
                    origin: wills.origin(listener, authorities),
                    publisher,
                    message: join(&[message], txn.heap())?,
                };
                connection_wills::insert(txn, id, &will)?;
                Answer::Done
            }
            ToStore::EndWill { will, end } => self.departures().end_will(holder, will, end)?,
            ToStore::PublishLostWills => self.departures().publish_lost_of(tail)?,
            ToStore::Discard => {
                sessions.discard(txn, wills, tail)?;
                Answer::Done
            }
            ToStore::Subscribe { session, options, with_retained, group } => {
                let session = sessions.locate(session)?;
                let group = group.get().map(|group| sessions.locate(group)).transpose()?;
                sessions.subscribe(
                    txn,
                    session,
                    tail,
                    Subscription { options, group },
                    with_retained,
                )?;
                Answer::Done
            }
            ToStore::Unsubscribe { session } => {
                sessions.unsubscribe(txn, sessions.locate(session)?, tail)?;
                Answer::Done
            }
            ToStore::Publish { publisher, receipt, .. } => {
                let message = &Message::parse(tail).expect("it was checked on arrival");
                let first = match receipt {
                    Some(id) => {
                        publish_once(txn, sessions, backlog, publisher, message, id, request.id)?
                    }
                    None => publish(txn, sessions, backlog, publisher, message).map(|()| None)?,
                };
                published(txn, first)
            }
            ToStore::Release { session, receipt } => match sessions.locate(session) {
                Ok(row) => Answer::Released { had_receipt: receipts::release(txn, row, receipt)? },
                Err(_) => Answer::Released { had_receipt: false },
            },
            ToStore::Fetch { session, after, through, max_messages } => {
                let (session, mut page) =
                    (sessions.locate(session)?, Page::new(max_messages.into()));
                let has_more = queues::fetch(txn, session, after.get(), through, &mut page)?;
                // The session itself has had a position.
                let latest = txn.counters.last_position().ok_or(sqlite::Error::Corrupt)?;
                return Ok(page.finish(Answer::Fetched { latest, has_more }, None));
            }
            ToStore::Received { session, position } => {
                queues::mark_received(txn, sessions.locate(session)?, position)?;
                Answer::Done
            }
            ToStore::Acknowledge { session, position } => {
                queues::acknowledge(txn, sessions.locate(session)?, position)?;
                Answer::Done
            }
            ToStore::Decline { group, position } => {
                let group = sessions.locate(group)?;
                if !groups::has_other_member(txn.sql(), sessions, group, tail)? {
                    queues::acknowledge(txn, group, position)?;
                }
                Answer::Done
            }
            ToStore::Move { group, position, member, options } => {
                let member = Subscriber::new(sessions.locate(member)?, options);
                let to = queues::move_to_member(txn, sessions.locate(group)?, position, &member)?;
                Answer::Moved { to: to.into() }
            }
            ToStore::Scan { filter_bytes } => {
                let (filter, after) = tail.split_at(filter_bytes.into());
                return Ok(retained::scan(txn, text(filter), text(after))?);
            }
        };
        Ok(answer.into())
    }

    fn departures(&mut self) -> Departures<'_> {
        let Self { txn, sessions, backlog, wills, shards, .. } = self;
        Departures { txn, sessions, backlog, wills, shards }
    }

    /// Whether a crash may have left wills that can be published now.
    pub fn has_lost_wills(&self) -> bool {
        self.shards.may_have_lost_wills() && self.wills.has_room() && self.is_writable()
    }

    /// Adds a page of them to the transaction. After an error, call [`Self::roll_back`].
    pub fn publish_lost_wills(&mut self) -> Result<(), Error> {
        match self.departures().publish_lost() {
            Ok(()) | Err(Failure::Full | Failure::NoSession) => Ok(()),
            Err(Failure::Sql(error)) => Err(self.explain(error)),
        }
    }

    pub fn needs_sweep(&self) -> bool {
        sweep::is_due(&self.txn, &self.wills)
    }

    /// The Unix time at which something may expire next.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.txn.schedule.next_due_ms()
    }

    /// Adds some of the sweep's work to the transaction. After an error, call [`Self::roll_back`].
    pub fn sweep(&mut self) -> Result<(), Error> {
        let Self { txn, sessions, backlog, wills, .. } = self;
        sweep::run(txn, sessions, backlog, wills).map_err(|error| self.explain(error))
    }

    pub fn list_sessions(&self, pattern: &Pattern, after: u64) -> Result<AdminResponse, Error> {
        identities::list_sessions(self.txn.sql(), pattern, after).map_err(|it| self.explain(it))
    }

    /// Does one step, and says whether it was the last. After an error, call [`Self::roll_back`].
    pub fn purge(&mut self, login: u8, identity: &str, done: &mut Purged) -> Result<bool, Error> {
        let Self { txn, sessions, wills, .. } = self;
        identities::purge(txn, sessions, wills, login, identity, done).map_err(|it| match it {
            Failure::Sql(error) => self.explain(error),
            Failure::Full | Failure::NoSession => Error::NoRoom,
        })
    }

    pub fn has_changes(&self) -> bool {
        self.txn.has_begun()
    }

    pub fn is_transaction_large(&self) -> bool {
        self.txn.is_large()
    }

    /// Returns when all is durable. After an error, call [`Self::roll_back`].
    pub fn commit(&mut self) -> Result<InterestChanges, Error> {
        if self.has_changes() {
            self.ledgers.save(self.txn.sql()).map_err(|error| self.explain(error))?;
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
        self.txn.space().is_full(self.txn.database())
    }

    pub fn is_crowded(&self) -> bool {
        self.txn.is_store_crowded()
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
        self.backlog.set_flushed(&mut self.txn, offset);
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
        // Caches count at their full size, so that the figure does not grow as they fill.
        let unfilled = memory::unfilled_cache_bytes(self.txn.heap(), database.cached_log_bytes());
        report.heap_used_bytes += unfilled as u64;
    }

    fn explain(&self, error: sqlite::Error) -> Error {
        self.txn.database().explain(error)
    }
}

/// `first` is the record that held the publish's receipt already, if one did.
fn published(txn: &Transaction, first: Option<RecordId>) -> Answer {
    let at = txn.counters.last_position().into();
    first.map_or(Answer::Published { at }, |first| Answer::AlreadyPublished { at, first })
}
