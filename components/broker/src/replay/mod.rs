//! Subscriptions to `$replay/...`, which read the telemetry log.
//!
//! A replay never joins the live messages: at the log's end it waits for the log to grow. So there
//! is no change-over at which a message could be missed or repeated. It asks for a page only when
//! its client has taken the last, so a slow one costs a page of memory and holds up nobody.

mod filter;
mod reader;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use core::ops::{RangeBounds, RangeInclusive};

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Channel, Event, Inbox, Instant, Link};
use bulkhead_mqtt::{QoS, Reason};
use bulkhead_protocol_mqtt::replay::{Cursor, FromReplay, PAGE_BYTES, PAGE_PIECES, Then, ToReplay};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::Options;

use crate::accounts::{AccountKey, RoundRobin};
use crate::auth::Auth;
use crate::connections::{Connection, Connections};
use crate::limits::REVIEW_INTERVAL;
use crate::message::OwnedMessage;
use crate::outbox::Item;
use crate::turn::Turn;
use crate::violation::Violation;
use reader::{Piece, Reader};

const MAX_REPLAYS: u64 = 2048;
/// What any identity may have while there is room at all.
const MINIMUM_REPLAYS: u64 = 2;
const MAX_REPLAYS_OF_CONNECTION: usize = 16;
/// The pages that may be asked of the log at once.
const MAX_PAGES: usize = 4;
/// A client gets no further page while this much waits for it, or so many are unacknowledged.
const MAX_BACKLOG_BYTES: usize = 16 * 1024;
const MAX_UNACKNOWLEDGED: usize = 1024;

/// A connection's slot, and a number that no other replay has had.
type Key = (Slot, u64);

fn keys_of(slot: Slot) -> RangeInclusive<Key> {
    (slot, 0)..=(slot, u64::MAX)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Turn,
    Page,
    /// For the log to change.
    Log,
    Client,
    Memory,
}

struct Replay {
    reader: Reader,
    awaiting: Awaiting,
    account: AccountKey,
}

/// A page that has been asked for, and what has come of it.
struct Page {
    key: Key,
    pieces: usize,
    bytes: usize,
    /// Otherwise a message found no memory.
    is_whole: bool,
}

#[derive(Default)]
pub struct Replays {
    channel: Option<Channel<ToReplay, FromReplay>>,
    /// Whether the settings send any topic to the log.
    has_log: bool,
    all: BTreeMap<Key, Replay>,
    last_number: u64,
    /// Those that await their turn, which goes round among the accounts.
    turns: RoundRobin<Key>,
    /// The pages that have been asked for, in the order in which they will come.
    pages: VecDeque<Page>,
    /// The clients that some replay awaits.
    slow_clients: BTreeSet<Slot>,
    /// When those that await memory try again.
    retry_at: Option<Instant>,
}

impl Replays {
    pub fn new(link: Option<Link>, has_topics: bool) -> Self {
        let has_log = has_topics && link.is_some();
        Self { channel: link.map(Channel::new), has_log, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Gives the QoS that is granted. Subscribing to the same filter again starts over.
    pub fn begin(
        &mut self,
        slot: Slot,
        filter: &str,
        options: Options,
        connections: &mut Connections,
        auth: &Auth,
        turn: &mut Turn,
    ) -> Result<QoS, Reason> {
        let (Some((cursor, topics)), true) = (filter::parse(filter), self.has_log) else {
            turn.counters.refused_replays += 1;
            return Err(Reason::InvalidFilter);
        };
        let connection = &connections[slot];
        let rights = auth.rights(&connection.principal);
        if !rights.may_subscribe(topics) || rights.is_denied(filter) {
            turn.counters.denied_subscriptions += 1;
            return Err(Reason::NotAuthorized);
        }
        self.end(slot, filter);
        let (account, quota) = connections.account_and_quota(slot);
        let pool =
            Pool { capacity: MAX_REPLAYS, used: self.count(), minimum_share: MINIMUM_REPLAYS };
        let held = self.all.values().filter(|replay| replay.account == account).count();
        if !quota.admits(&pool, held, 1) {
            turn.counters.refused_replays += 1;
            let words = "its identity has used up its share of replays, which its role's max_share_percent sets";
            connections.note_rejection(slot, words, filter, turn);
            return Err(Reason::QuotaExceeded);
        }
        if self.all.range(keys_of(slot)).count() >= MAX_REPLAYS_OF_CONNECTION
            || turn.memory.is_tight()
        {
            turn.counters.refused_replays += 1;
            return Err(Reason::QuotaExceeded);
        }
        // A replay ends with its connection, so it cannot keep a persistent session's promise to
        // send again what was not acknowledged. It drops nothing at any QoS.
        let is_acknowledged = options.qos() > 0 && connection.session.is_none();
        let qos = if is_acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        self.last_number += 1;
        let (key, reader) =
            ((slot, self.last_number), Reader::new(filter, topics, cursor, qos, options.id()));
        self.all.insert(key, Replay { reader, awaiting: Awaiting::Turn, account });
        self.turns.push(account, key);
        Ok(qos)
    }

    /// Ends the connection's replay of exactly that filter, and says whether it had one.
    pub fn end(&mut self, slot: Slot, filter: &str) -> bool {
        let found = self.all.range(keys_of(slot)).find(|(_, it)| it.reader.filter() == filter);
        found.map(|(&key, _)| key).map(|key| self.remove(key)).is_some()
    }

    pub fn end_all(&mut self, slot: Slot) {
        while let Some((&key, _)) = self.all.range(keys_of(slot)).next() {
            self.remove(key);
        }
        self.slow_clients.remove(&slot);
    }

    pub fn on_flushed(&mut self, slot: Slot, connections: &Connections) {
        if self.slow_clients.contains(&slot) && has_room(&connections[slot]) {
            self.slow_clients.remove(&slot);
            self.wake(keys_of(slot), Awaiting::Client);
        }
    }

    /// Asks for the pages of those whose turn it is.
    pub fn start_reads(&mut self, connections: &Connections, turn: &Turn) {
        if self.retry_at.take_if(|at| *at <= turn.now).is_some() {
            self.wake(.., Awaiting::Memory);
        }
        while self.pages.len() < MAX_PAGES
            && let [account] = self.turns.next_turns(1)[..]
            && let (Some(channel), Some(key)) = (&mut self.channel, self.turns.first(account))
        {
            let reader = &mut self.all.get_mut(&key).expect("it awaits its turn").reader;
            let awaiting = if !has_room(&connections[key.0]) {
                // Only in an outbox is a message charged to anybody.
                if reader.partial_bytes() > MAX_BACKLOG_BYTES {
                    reader.rewind();
                }
                Awaiting::Client
            } else if !reader.is_within_record() && !turn.memory.can_lend(MAX_PAGES * PAGE_BYTES) {
                Awaiting::Memory
            } else {
                let read = ToReplay::Read { cursor: reader.cursor() };
                let Ok(()) = channel.send(read, reader.topics().as_bytes()) else { return };
                Awaiting::Page
            };
            self.turns.pop(account);
            self.turns.note_served(account);
            self.set_awaiting(key, awaiting, turn.now);
        }
    }

    /// Takes one message from the log, if there is any.
    pub fn receive(
        &mut self,
        inbox: &mut Inbox,
        connections: &mut Connections,
        auth: &Auth,
        turn: &mut Turn,
    ) -> Option<()> {
        let outcome = match self.channel.as_mut()?.receive(inbox)? {
            Event::PeerRestarted => {
                self.pages.clear();
                self.all.values_mut().for_each(|replay| replay.reader.rewind());
                self.wake(.., Awaiting::Page);
                self.wake(.., Awaiting::Log);
                Ok(())
            }
            Event::Message(FromReplay::Piece { at, total_bytes, offset }, bytes) => {
                let piece =
                    Piece { at: at as usize, total_bytes: total_bytes as usize, offset, bytes };
                self.on_piece(&piece, connections, auth, turn)
            }
            Event::Message(FromReplay::End { cursor, then }, _) => {
                self.on_page_end(cursor, then, turn.now)
            }
            Event::Message(FromReplay::Changed, _) => {
                self.wake(.., Awaiting::Log);
                Ok(())
            }
        };
        if let Err(violation) = outcome {
            turn.note_violation(violation);
            self.channel.as_mut()?.reject_peer();
        }
        Some(())
    }

    fn on_piece(
        &mut self,
        piece: &Piece<'_>,
        connections: &mut Connections,
        auth: &Auth,
        turn: &mut Turn,
    ) -> Result<(), Violation> {
        let page = self.pages.front_mut().ok_or(Violation::UnaskedPage)?;
        page.pieces += 1;
        page.bytes += piece.bytes.len();
        if page.pieces > PAGE_PIECES || page.bytes > PAGE_BYTES {
            return Err(Violation::PageTooLong);
        }
        if piece.at + piece.bytes.len() > piece.total_bytes {
            return Err(Violation::PieceBeyondRecord);
        }
        let Some(Replay { reader, .. }) = self.all.get_mut(&page.key) else { return Ok(()) };
        if page.is_whole && piece.at == 0 {
            page.is_whole = reader.begin_record(piece.total_bytes, &turn.memory).is_ok();
        }
        if !page.is_whole {
            return Ok(());
        }
        let Some(record) = reader.add(piece)? else { return Ok(()) };

        // The log keeps whatever it is given, so a bad record is no fault of its own.
        let Some(owned) = OwnedMessage::from_record(record) else {
            turn.counters.unreadable_records += 1;
            return Ok(());
        };
        let (slot, message) = (page.key.0, owned.get());
        let connection = &connections[slot];
        if !bulkhead_topic::matches(reader.topics(), message.topic) {
            return Ok(());
        }
        if !auth.rights(&connection.principal).may_read(message.topic) {
            turn.counters.denied_deliveries += 1;
            return Ok(());
        }
        let options = reader.send_options(&message, piece.offset, connection.terms.version);
        if connection.takes(&message, &options, turn) {
            turn.counters.messages_sent += 1;
            turn.counters.messages_replayed += 1;
            connections.enqueue(slot, Item::Message(owned, options), turn);
        }
        Ok(())
    }

    fn on_page_end(&mut self, cursor: Cursor, then: Then, now: Instant) -> Result<(), Violation> {
        let &Page { key, is_whole, .. } = self.pages.front().ok_or(Violation::UnaskedPage)?;
        if let Some(replay) = self.all.get_mut(&key) {
            replay.reader.end_page(cursor, is_whole)?;
        }
        let awaiting = match then {
            _ if !is_whole => Awaiting::Memory,
            Then::ReadOn => Awaiting::Turn,
            Then::Wait => Awaiting::Log,
        };
        self.pages.pop_front();
        self.set_awaiting(key, awaiting, now);
        Ok(())
    }

    fn remove(&mut self, key: Key) {
        if let Some(Replay { awaiting: Awaiting::Turn, account, .. }) = self.all.remove(&key) {
            self.turns.remove(account, key);
        }
    }

    fn wake(&mut self, keys: impl RangeBounds<Key>, awaiting: Awaiting) {
        for (&key, replay) in self.all.range_mut(keys).filter(|(_, it)| it.awaiting == awaiting) {
            replay.awaiting = Awaiting::Turn;
            self.turns.push(replay.account, key);
        }
    }

    fn set_awaiting(&mut self, key: Key, awaiting: Awaiting, now: Instant) {
        let Some(replay) = self.all.get_mut(&key) else { return };
        replay.awaiting = awaiting;
        match awaiting {
            Awaiting::Turn => self.turns.push(replay.account, key),
            Awaiting::Page => {
                self.pages.push_back(Page { key, pieces: 0, bytes: 0, is_whole: true })
            }
            Awaiting::Log => {}
            Awaiting::Client => _ = self.slow_clients.insert(key.0),
            Awaiting::Memory => _ = self.retry_at.get_or_insert(now + REVIEW_INTERVAL),
        }
    }
}

fn has_room(connection: &Connection) -> bool {
    connection.outbox().is_none_or(|outbox| {
        outbox.backlog_bytes() < MAX_BACKLOG_BYTES && outbox.in_flight.count() < MAX_UNACKNOWLEDGED
    })
}
