//! The table `import`: takes over what another broker has stored.
//!
//! Until its client comes, such a session is *unclaimed*, and its column `imported` has the numbers
//! of its import and its client. Sessions with the same numbers are copies for different owners.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::num::NonZeroU64;
use core::ops::ControlFlow::Continue;
use core::ops::Range;

use bulkhead_database::footprint;
use bulkhead_ipc::admin::{
    ImportStep, ImportTotals, ImportedDelivery, ImportedExpiry, ImportedOwner, MAX_POSSIBLE_OWNERS,
    MAX_RECIPIENTS,
};
use bulkhead_ipc::{Shared, join};
use bulkhead_mqtt::{MAX_BODY_BYTES, PacketId, Properties};
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{GROUP_KEY, NEVER, Optional, Options, Publisher, RecordId};
use bulkhead_routing::{MAX_FILTER_LEVELS, owner_of};
use bulkhead_settings::{Login, group_owner};
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::{is_shared, validate_filter, validate_name};

use crate::store::columns::{Expiry, MessageId, Owner, SessionRow};
use crate::store::delivery::Subscriber;
use crate::store::endings::Ending;
use crate::store::policy::{Policy, Standing};
use crate::store::publish::{Sender, publish};
use crate::store::queues::{self, Entry, Queue};
use crate::store::reply::Failure;
use crate::store::retained::{self, Retained};
use crate::store::sessions::{Close, Holder, Open, Sessions, Subscription};
use crate::store::telemetry::Backlog;
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;
use crate::store::{key, messages, owners, receipts, shares};

/// For so long after a step, the client of an unclaimed session has to wait for the rest.
const PATIENCE_MS: u64 = 60_000;

/// One step of an import, which can only be made of a well-formed one.
#[derive(Clone)]
pub struct Step {
    digest: [u8; 32],
    /// Its end in the stream.
    end: u64,
    is_last: bool,
    buffer: Shared,
    range: Range<usize>,
}

impl Step {
    pub fn new(
        digest: [u8; 32],
        (end, is_last): (u64, bool),
        buffer: Shared,
        range: Range<usize>,
    ) -> Option<Self> {
        let step = postcard::from_bytes(&buffer[range.clone()]).ok()?;
        is_well_formed(&step).then_some(Self { digest, end, is_last, buffer, range })
    }

    pub fn bytes(&self) -> usize {
        self.range.len()
    }
}

fn is_well_formed(step: &ImportStep<'_>) -> bool {
    let is_message = |bytes| {
        Message::parse(bytes).is_some_and(|it| {
            validate_name(it.topic).is_ok() && Properties::of_message(it.properties).is_ok()
        })
    };
    let is_owner = |it: &ImportedOwner<'_>| {
        Login::from_number(it.login).is_some() && it.identity.len() <= u8::MAX.into()
    };
    match step {
        ImportStep::Session { client_id, owners, .. } => {
            (1..=u16::MAX.into()).contains(&client_id.len())
                && (1..=MAX_POSSIBLE_OWNERS).contains(&owners.len())
                && owners.iter().all(is_owner)
                && (owners.len() == 1 || owners.iter().all(|it| it.login != Login::Link as u8))
        }
        ImportStep::Queued { message, recipients } => {
            let is_delivery = |it: &ImportedDelivery| {
                matches!(it.qos, 1 | 2) && it.subscription_id as usize <= MAX_BODY_BYTES
            };
            is_message(message)
                && recipients.len() <= MAX_RECIPIENTS
                && recipients.iter().all(is_delivery)
        }
        ImportStep::Subscription { filter, options, .. } => {
            validate_filter(filter).is_ok()
                && filter.split('/').count() <= MAX_FILTER_LEVELS
                && options & 0b11 != 3
        }
        ImportStep::Retained { message, owner, .. } => is_message(message) && is_owner(owner),
        ImportStep::Unreleased { packet_id, message, .. } => *packet_id != 0 && is_message(message),
    }
}

/// Of the latest import, which is the table's only row.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The bytes of its stream that have been applied.
    pub done: u64,
    pub totals: ImportTotals,
    number: u64,
    digest: [u8; 32],
    /// Until when unclaimed sessions wait for it, or zero once it is whole.
    awaited_until_ms: u64,
}

impl Progress {
    /// Any other import than the latest is at its start.
    pub fn of(sql: &Connection, digest: [u8; 32]) -> Result<Self, Error> {
        let latest = Self::load(sql)?;
        let next = Self { number: latest.number + 1, digest, ..Self::default() };
        Ok(if latest.number > 0 && latest.digest == digest { latest } else { next })
    }

    fn load(sql: &Connection) -> Result<Self, Error> {
        let select = "SELECT number, done, awaited_until_ms, digest, totals FROM import";
        let found = sql.first(select, &[], |row| {
            let [number, done, awaited_until_ms] = row.integers();
            let digest = row.bytes(3)?.try_into().map_err(|_| Error::Corrupt)?;
            let totals = postcard::from_bytes(row.bytes(4)?).map_err(|_| Error::Corrupt)?;
            Ok(Self { done, totals, number, digest, awaited_until_ms })
        });
        Ok(found?.unwrap_or_default())
    }

    fn save(&self, sql: &Connection) -> Result<(), Error> {
        // No number takes twice its size as postcard.
        let mut room = [0; 2 * size_of::<ImportTotals>()];
        let totals: &[u8] = postcard::to_slice(&self.totals, &mut room).expect("there is room");
        sql.execute(
            "INSERT OR REPLACE INTO import VALUES (1, ?, ?, ?, ?, ?)",
            values![self.number, self.done, self.awaited_until_ms, &self.digest[..], totals],
        )
    }

    fn mark(&self, client: u32) -> u64 {
        self.number << u32::BITS | u64::from(client)
    }
}

pub fn has_unclaimed(sql: &Connection) -> Result<bool, Error> {
    Ok(sql.integers::<1>("SELECT id FROM session WHERE imported > 0 LIMIT 1", &[])?.is_some())
}

fn marked(sql: &Connection, mark: u64) -> Result<Vec<SessionRow>, Error> {
    let mut found = Vec::new();
    let select = "SELECT id FROM session WHERE imported > 0 AND imported = ? ORDER BY id";
    sql.query(select, values![mark], |row| {
        found.push(SessionRow(row.integer(0)));
        Ok::<_, Error>(Continue(()))
    })?;
    Ok(found)
}

fn set_mark(sql: &Connection, session: SessionRow, mark: u64) -> Result<(), Error> {
    sql.execute("UPDATE session SET imported = ? WHERE id = ?", values![mark, session])
}

pub struct Imports<'a> {
    pub txn: &'a mut Transaction,
    pub sessions: &'a mut Sessions,
    pub backlog: &'a mut Backlog,
    pub wills: &'a mut Wills,
}

impl Imports<'_> {
    /// A client is about to resume the session with that key, or else to discard it.
    pub fn claim(&mut self, key: &[u8], resumes: bool) -> Result<(), Failure> {
        let Some(session) = self.sessions.find(self.txn.sql(), key)? else { return Ok(()) };
        let select = "SELECT imported FROM session WHERE id = ?";
        let Some([mark @ (1..)]) = self.txn.sql().integers(select, values![session])? else {
            return Ok(());
        };
        let mut progress = Progress::load(self.txn.sql())?;
        let is_incomplete = progress.awaited_until_ms > 0 && mark >> u32::BITS == progress.number;
        if resumes && is_incomplete {
            if self.txn.now_ms() < progress.awaited_until_ms {
                return Err(Failure::Full);
            }
            self.txn.begin()?;
            progress.totals.incomplete_sessions += 1;
            progress.save(self.txn.sql())?;
        }
        self.txn.begin()?;
        set_mark(self.txn.sql(), session, 0)?;
        for copy in marked(self.txn.sql(), mark)? {
            self.sessions.remove(self.txn, self.wills, copy)?;
        }
        Ok(())
    }

    /// After a failure it may be half done, so the transaction must be rolled back.
    pub fn apply(&mut self, step: &Step) -> Result<(), Failure> {
        let mut progress = Progress::of(self.txn.sql(), step.digest)?;
        let (base, totals) = (progress.mark(0), &mut progress.totals);
        let mark = |client: u32| base | u64::from(client);
        let parse = |bytes| Message::parse(bytes).expect("it was checked");
        self.txn.begin()?;
        match postcard::from_bytes(&step.buffer[step.range.clone()]).expect("it was checked") {
            ImportStep::Session { client, client_id, owners, expiry, replaces } => {
                self.add_session((mark(client), client_id), &owners, expiry, replaces, totals)?;
            }
            ImportStep::Queued { message, recipients } => {
                let recipients = recipients.iter().map(|it| (mark(it.client), it));
                self.add_message(&parse(message), recipients, totals)?;
            }
            ImportStep::Subscription { client, filter, options } => {
                let copies = marked(self.txn.sql(), mark(client))?;
                totals.subscriptions += u64::from(!copies.is_empty());
                copies
                    .into_iter()
                    .try_for_each(|it| self.subscribe(it, filter, Options(options)))?;
            }
            ImportStep::Retained { message, owner, replaces } => {
                self.retain(&parse(message), owner, replaces, totals)?;
            }
            ImportStep::Unreleased { client, packet_id, message } => {
                let packet_id = PacketId::new(packet_id).expect("it was checked");
                self.publish_unreleased(mark(client), packet_id, &parse(message))?;
            }
        }
        progress.done = step.end;
        progress.awaited_until_ms = if step.is_last { 0 } else { self.txn.now_ms() + PATIENCE_MS };
        Ok(progress.save(self.txn.sql())?)
    }

    fn add_session(
        &mut self,
        (mark, client_id): (u64, &str),
        owners: &[ImportedOwner<'_>],
        expiry: ImportedExpiry,
        replaces: bool,
        totals: &mut ImportTotals,
    ) -> Result<(), Failure> {
        let Self { txn, sessions, wills, .. } = self;
        let left_s = match expiry {
            ImportedExpiry::Never => NEVER,
            ImportedExpiry::AfterSeconds(seconds) => seconds,
            ImportedExpiry::AtUnixSecond(end) => {
                u32::try_from(end.saturating_sub(txn.now_ms() / 1000)).unwrap_or(NEVER)
            }
        };
        if left_s == 0 {
            totals.expired_sessions += 1;
            return Ok(());
        }
        let key_of = |it: &ImportedOwner<'_>| {
            [&key::of_identity(it.login, it.identity), client_id.as_bytes()].concat()
        };
        if let [link] = owners
            && key::is_link(&key_of(link))
        {
            // The settings have made its session. It connects again, and so waits for the import.
            let session = sessions.find(txn.sql(), &key_of(link))?.ok_or(Failure::Full)?;
            sessions.evict(txn, &Queue::load(txn.sql(), session)?)?;
            totals.sessions += 1;
            return Ok(set_mark(txn.sql(), session, mark)?);
        }
        for owner in owners {
            let Some(present) = sessions.find(txn.sql(), &key_of(owner))? else { continue };
            if !replaces {
                totals.present_sessions += 1;
                return Ok(());
            }
            sessions.end(txn, wills, present, Ending::Deleted)?;
        }
        for owner in owners {
            let (key, listeners) = (key_of(owner), &sessions.settings().listeners);
            let listener = listeners.iter().position(|(port, _)| *port == owner.port);
            let open = Open {
                owner: Some(key::owner(&key)),
                listener: listener.map_or(u8::MAX, |index| index as u8),
                holder: None,
                opener: None,
                expiry_s: NEVER,
            };
            sessions.open(txn, wills, &key, open)?;
            let session = sessions.find(txn.sql(), &key)?.ok_or(Error::Corrupt)?;
            // Nobody holds it, so any shard may close it.
            let close = Close { holder: Holder::new(0, 0), new_expiry_s: Some(left_s) };
            sessions.close(txn, wills, session, close)?;
            set_mark(txn.sql(), session, mark)?;
        }
        totals.sessions += 1;
        Ok(())
    }

    fn add_message<'a>(
        &mut self,
        message: &Message<'_>,
        recipients: impl Iterator<Item = (u64, &'a ImportedDelivery)>,
        totals: &mut ImportTotals,
    ) -> Result<(), Failure> {
        let has_expired = message.has_expired(self.txn.now_ms());
        let (id, mut references) = (MessageId(self.txn.counters.next_position().get()), 0);
        for (mark, delivery) in recipients {
            let copies = marked(self.txn.sql(), mark)?;
            // One in flight stays, because its client may hold its packet id.
            if has_expired && delivery.packet_id == 0 {
                totals.expired_messages += u64::from(!copies.is_empty());
                continue;
            }
            totals.queued_messages += u64::from(!copies.is_empty());
            for session in copies {
                self.enqueue(session, (id, message), delivery)?;
                references += 1;
            }
        }
        self.txn.begin_adding(message.content_bytes(), 0)?;
        Ok(messages::insert(self.txn, id, message, 0, references)?)
    }

    /// A role's limits on queues apply from the next message on, so that the import drops nothing.
    fn enqueue(
        &mut self,
        session: SessionRow,
        (id, message): (MessageId, &Message<'_>),
        imported: &ImportedDelivery,
    ) -> Result<(), Failure> {
        let (txn, bytes) = (&mut *self.txn, message.content_bytes() as u64);
        let mut queue = Queue::load(txn.sql(), session)?;
        let account = (queue.owner, self.sessions.policy(&queue).share_percent());
        if !shares::admits(txn, account, queue.held(), footprint::queued(bytes))? {
            return Err(Failure::Full);
        }
        txn.begin_adding(0, 1)?;
        let options = Options::new(imported.qos, false, imported.retain, imported.subscription_id);
        let (subscriber, position) =
            (Subscriber::new(session, options), txn.counters.next_position());
        let (expiry, delivery) = (Expiry(message.expires_ms), subscriber.delivery(imported.qos));
        let entry = Entry { position, message: id, bytes, expiry, delivery, counted: None };
        let packet_id = PacketId::new(imported.packet_id).filter(|_| queue.may_push_in_flight());
        match packet_id {
            Some(packet_id) => queue.push_in_flight(txn, entry, packet_id)?,
            None => {
                txn.schedule.add_expiry(expiry);
                queue.push(txn, entry)?;
            }
        }
        queue.save(txn)?;
        if imported.is_received && packet_id.is_some() {
            queues::mark_received(txn, session, position)?;
        }
        Ok(())
    }

    fn subscribe(
        &mut self,
        session: SessionRow,
        filter: &str,
        options: Options,
    ) -> Result<(), Failure> {
        let group = if is_shared(filter) { Some(self.find_group(session, filter)?) } else { None };
        let filter = join(&[filter.as_bytes()], self.txn.heap())?;
        let subscription = Subscription { options, group };
        self.sessions.subscribe(self.txn, self.wills, (session, &filter), subscription, false)
    }

    /// Makes it if need be, as a shard would for that member.
    fn find_group(&mut self, member: SessionRow, filter: &str) -> Result<SessionRow, Failure> {
        let queue = Queue::load(self.txn.sql(), member)?;
        let (policy, (login, _)) =
            (self.sessions.policy(&queue), key::client(&queue.key).ok_or(Error::Corrupt)?);
        let role = policy.role().map_or("", |it| &group_owner(&policy.settings.roles, it).name);
        let key = GroupKey { login, filter, role }.to_vec();
        if let Some(group) = self.sessions.find(self.txn.sql(), &key)? {
            return Ok(group);
        }
        let is_guest = policy.role().is_some_and(|own| own.name != role);
        let owner = if is_guest { Owner(owner_of(GROUP_KEY, role)) } else { queue.owner };
        self.sessions.create_group(self.txn, self.wills, Rc::new(key), owner)
    }

    /// No subscriber is given it, as they all had it when it was published.
    fn retain(
        &mut self,
        message: &Message<'_>,
        ImportedOwner { login, identity, port }: ImportedOwner<'_>,
        replaces: bool,
        totals: &mut ImportTotals,
    ) -> Result<(), Failure> {
        let (txn, Message { topic, qos, expires_ms, .. }) = (&mut *self.txn, *message);
        let old = retained::find(txn.sql(), topic)?;
        if message.has_expired(txn.now_ms()) {
            totals.expired_messages += 1;
            return Ok(());
        } else if old.is_some() && !replaces {
            totals.present_retained_messages += 1;
            return Ok(());
        }
        let (key, settings) = (key::of_identity(login, identity), self.sessions.settings().clone());
        let (owner, standing) = (key::owner(&key), Standing::resolve(&settings, &key, port));
        let account = (owner, Policy { settings, standing, key: key.into() }.share_percent());
        let charge = footprint::retained(topic.len() as u64, message.content_bytes() as u64);
        if !shares::admits(txn, account, owners::find(txn.sql(), owner)?.bytes, charge)? {
            return Err(Failure::Full);
        }
        txn.begin_adding(message.content_bytes(), 1)?;
        let (id, expiry) = (MessageId(txn.counters.next_position().get()), Expiry(expires_ms));
        txn.schedule.add_expiry(expiry);
        let new = Retained { message: id, owner: NonZeroU64::new(owner.0), qos, expiry };
        retained::replace(txn, topic, old, Some((new, charge)))?;
        messages::insert(txn, id, message, 0, 1)?;
        totals.retained_messages += 1;
        owners::set_name(txn, owner, &[&[login], identity.as_bytes()].concat())
    }

    /// Bulkhead passes such a message on at once, and keeps a receipt until the PUBREL.
    fn publish_unreleased(
        &mut self,
        mark: u64,
        packet_id: PacketId,
        message: &Message<'_>,
    ) -> Result<(), Failure> {
        let Self { txn, sessions, backlog, wills } = self;
        let copies = marked(txn.sql(), mark)?;
        let Some(&first) = copies.first() else { return Ok(()) };
        let queue = Queue::load(txn.sql(), first)?;
        let share_percent = sessions.policy(&queue).share_percent();
        for session in copies {
            if receipts::find(txn.sql(), session, packet_id)?.is_some() {
                return Ok(());
            }
            sessions.receipts(txn).admit(session, share_percent)?;
            sessions.receipts(txn).add(
                session,
                packet_id,
                RecordId { incarnation: 0, request: 0 },
            )?;
        }
        let (session, owner) =
            (Optional::from(sessions.id_of(first)), NonZeroU64::new(queue.owner.0));
        let publisher = Publisher { session, owner, max_retained: u32::MAX, affinity: 0 };
        let sender = Sender { publisher, share_percent, is_will: false };
        publish(txn, sessions, backlog, wills, sender, message)
    }
}
