//! What becomes of a connection's will when the connection ends: with its shard's word, or without.
//!
//! A will is *lost* if the shard that kept it is gone. Lost wills are published a page at a time,
//! and each at the latest when its own client comes back.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_ipc::join;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::presence::{Disconnection, Ending, Event, WillOutcome};
use bulkhead_protocol_mqtt::store::{Answer, PAGE_BYTES, Publisher, WillEnd, WillId};
use bulkhead_settings::Login;
use bulkhead_sqlite::{Connection, Error};

use crate::store::columns::MAX_INTEGER;
use crate::store::connection_wills::{self, ConnectionWill, WillRow};
use crate::store::key;
use crate::store::publish::{publish_due_wills, publish_will};
use crate::store::reply::Failure;
use crate::store::sessions::{Holder, Sessions};
use crate::store::telemetry::Backlog;
use crate::store::transaction::Transaction;
use crate::store::wills::{DelayedWill, DueWill, Wills};

/// The lost wills that one commit publishes unasked, and that one request does.
pub const PAGE_WILLS: usize = 256;
const REQUEST_WILLS: usize = 16;

const CRASH: &str = "the broker has restarted, or the machine has";

/// The shards that run now, by which the store tells which wills are lost.
pub struct LiveShards {
    /// For each core, unless its shard has yet to say hello.
    holders: Vec<Option<Holder>>,
    may_have_lost_wills: bool,
}

impl LiveShards {
    pub fn new(cores: usize) -> Self {
        Self { holders: alloc::vec![None; cores], may_have_lost_wills: true }
    }

    pub fn set(&mut self, core: usize, incarnation: Option<u64>) {
        let holder = incarnation.map(|incarnation| Holder::new(core, incarnation));
        self.may_have_lost_wills |= core::mem::replace(&mut self.holders[core], holder) != holder;
    }

    pub fn is_set(&self, core: usize, incarnation: Option<u64>) -> bool {
        self.holders[core] == incarnation.map(|incarnation| Holder::new(core, incarnation))
    }

    pub fn may_have_lost_wills(&self) -> bool {
        self.may_have_lost_wills
    }

    pub fn roll_back(&mut self) {
        self.may_have_lost_wills = true;
    }

    fn is_live(&self, holder: u64) -> bool {
        self.holders.iter().any(|&live| Holder::to_column(live) == holder)
    }

    /// The holders that are known to be gone: other lives, and the cores that the machine lacks.
    fn gone(&self) -> impl Iterator<Item = Range<u64>> {
        let first_of = |core| Holder::to_column(Some(Holder::new(core, 0)));
        let known = self.holders.iter().enumerate().filter(|(_, live)| live.is_some());
        let other_lives = known.flat_map(move |(core, &live)| {
            let live = Holder::to_column(live);
            [first_of(core)..live, live + 1..first_of(core + 1)]
        });
        other_lives.chain(core::iter::once(first_of(self.holders.len())..MAX_INTEGER))
    }

    fn find_lost(&self, sql: &Connection, name: Option<&[u8]>) -> Result<Option<WillRow>, Error> {
        let find = |holders| match name {
            Some(name) => connection_wills::find_named(sql, name, &holders),
            None => connection_wills::find_held_by(sql, &holders),
        };
        self.gone().find_map(|holders| find(holders).transpose()).transpose()
    }
}

/// The parts that a will passes through.
pub struct Departures<'a> {
    pub txn: &'a mut Transaction,
    pub sessions: &'a mut Sessions,
    pub backlog: &'a mut Backlog,
    pub wills: &'a mut Wills,
    pub shards: &'a mut LiveShards,
}

impl Departures<'_> {
    pub fn end_will(
        &mut self,
        holder: Holder,
        id: WillId,
        end: WillEnd,
    ) -> Result<Answer, Failure> {
        let holder = Holder::to_column(Some(holder));
        if let Some(row) = connection_wills::find(self.txn.sql(), holder, id)? {
            let will = connection_wills::take(self.txn, row)?;
            match end {
                WillEnd::Discard => {}
                WillEnd::Delay => _ = self.delay_or_publish(&will)?,
                WillEnd::Publish => {
                    let due = self.make_due(&will)?;
                    if publish_will(self.txn, self.sessions, self.backlog, &due)?.is_none() {
                        return Ok(Answer::Done);
                    }
                }
            }
        }
        Ok(Answer::Published { at: self.txn.counters.last_position().into() })
    }

    /// A new connection has been granted that key, so any other with it has ended.
    pub fn end_predecessor(&mut self, key: &[u8]) -> Result<(), Failure> {
        while let Some(row) = connection_wills::find_named(self.txn.sql(), key, &(0..MAX_INTEGER))?
        {
            let will = connection_wills::take(self.txn, row)?;
            // A shard that runs has seen the end, which a failing disk did not take. So the will
            // was taken back, or has gone to live subscribers, and now its client is back.
            if !self.shards.is_live(will.holder) {
                self.end_lost(&will)?;
            }
        }
        Ok(())
    }

    /// For a client without an id that comes back. `name` is its key.
    pub fn publish_lost_of(&mut self, name: &[u8]) -> Result<Answer, Failure> {
        let has_more = self.publish_page(name)?;
        let is_recovered = !self.shards.holders.contains(&None)
            && self.shards.find_lost(self.txn.sql(), None)?.is_none();
        Ok(Answer::PublishedLostWills { has_more, is_recovered })
    }

    /// Says whether there was one.
    pub fn publish_lost(&mut self) -> Result<bool, Failure> {
        let lost = self.shards.find_lost(self.txn.sql(), None)?;
        self.shards.may_have_lost_wills = lost.is_some();
        let Some(row) = lost else { return Ok(false) };
        let will = connection_wills::take(self.txn, row)?;
        self.end_lost(&will).map(|()| true)
    }

    /// Says whether more remain. A page has at least one will, so that every call makes progress.
    fn publish_page(&mut self, name: &[u8]) -> Result<bool, Failure> {
        let (mut count, mut bytes) = (0, 0);
        while let Some(row) = self.shards.find_lost(self.txn.sql(), Some(name))? {
            if count == REQUEST_WILLS || bytes >= PAGE_BYTES {
                return Ok(true);
            }
            let will = connection_wills::take(self.txn, row)?;
            self.end_lost(&will)?;
            bytes += will.message.len();
            count += 1;
        }
        Ok(false)
    }

    /// Does what its shard would have done, with the presence event.
    fn end_lost(&mut self, will: &ConnectionWill) -> Result<(), Failure> {
        let outcome = self.delay_or_publish(will)?;
        self.txn.counters.recovered_wills += 1;
        let key = will.key();
        let (login, names) = key::client(&key).ok_or(Error::Corrupt)?;
        let event = Event {
            identity: names.identity,
            client_id: names.client_id,
            login: Login::from_number(login).ok_or(Error::Corrupt)?.name(),
            address: will.address.into(),
            unix_ms: self.txn.now_ms(),
            instance: Holder::instance_of(will.holder),
            disconnection: Some(Disconnection {
                cause: CRASH,
                ending: Ending::Crash,
                will: outcome,
            }),
        };
        let (topic, payload) = (event.topic(), event.payload());
        let event =
            Message { topic: &topic, payload: payload.as_bytes(), qos: 1, ..Message::default() };
        let message = event.to_vec().into();
        self.wills.add_due(DueWill { publisher: Publisher::default(), message });
        Ok(publish_due_wills(self.txn, self.sessions, self.backlog, self.wills)?)
    }

    fn delay_or_publish(&mut self, will: &ConnectionWill) -> Result<WillOutcome, Failure> {
        let key = will.key();
        if will.delay_s > 0
            && let Some(session) = self.sessions.find(self.txn.sql(), &key)?
        {
            let ConnectionWill { delay_s, ref origin, ref message, .. } = *will;
            let delayed =
                DelayedWill { publisher: self.publisher(will)?, message, delay_s, origin };
            self.wills.store(self.txn, session, delayed)?;
            return Ok(WillOutcome::Delayed);
        }
        if !self.wills.is_allowed(&key, &will.origin, will.message().topic) {
            self.txn.counters.denied_wills += 1;
            return Ok(WillOutcome::None);
        }
        let due = self.make_due(will)?;
        self.wills.add_due(due);
        Ok(WillOutcome::Published)
    }

    fn make_due(&self, will: &ConnectionWill) -> Result<DueWill, Error> {
        let dated = will.message().dated(self.txn.now_ms());
        let message =
            join(&dated.parts(&dated.head()), self.txn.heap()).map_err(|_| Error::NoMemory)?;
        Ok(DueWill { publisher: self.publisher(will)?, message })
    }

    /// The will was sent before its shard knew the session.
    fn publisher(&self, will: &ConnectionWill) -> Result<Publisher, Error> {
        let session = self.sessions.find(self.txn.sql(), &will.key())?;
        let session = session.and_then(|row| self.sessions.id_of(row)).into();
        Ok(Publisher { session, ..will.publisher })
    }
}
