//! The dense table of connections that the other parts index, with a timer for each.
//!
//! Any part may ask here for a connection to be flushed, woken or closed. The request is queued,
//! and the shard's poll acts on it.

mod address;
mod charges;
mod connection;
mod matches;
#[cfg(test)]
mod tests;
mod traffic;

use core::net::SocketAddr;
use core::ops::{Index, IndexMut};
use core::time::Duration;

use bulkhead_ipc::admin::{RejectionLog, SessionName};
use bulkhead_ipc::{Instant, OutOfMemory, PagedQueue};
use bulkhead_mqtt::{ConnAck, Packet, Reason};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_protocol_net::stream::{Endpoint, Handle, INITIAL_CREDIT_BYTES};
use bulkhead_tables::{Slab, TimerWheel};

use crate::accounts::{Accounts, Holds};
use crate::auth::Principal;
use crate::cause::Cause;
use crate::memory::Memory;
use crate::outbox::Item;
use crate::turn::Turn;
use crate::watch::Subject;
use address::Addresses;
use charges::{LOGIN_BYTES, Owners};
pub use connection::{Activity, Carrier, Connection, Framing, Phase};
use matches::MatchLink;
pub use matches::Matches;
use traffic::Meters;

/// The silence after which a client loses the memory for its large packet, and its connection.
const LARGE_PACKET_SILENCE: Duration = Duration::from_secs(30);
/// The silence after which a client with a keep-alive of 0 is probed (RFC 9293, 3.8.4). Others are
/// never probed, as they may sleep for as long as they have announced.
pub const PROBE_AFTER: Duration = Duration::from_secs(2 * 3600);

/// A connection that has been taken out of the table.
pub struct Closed {
    pub connection: Connection,
    pub activity: Activity,
    pub address: SocketAddr,
    pub cause: Cause,
}

pub struct Connections {
    slots: Slab<Connection>,
    addresses: Addresses,
    timers: TimerWheel,
    accounts: Accounts,
    holds: Holds,
    owners: Owners,
    /// Where the review of buffers in a tight heap goes on.
    next_to_review: Slot,
    last_serial: u32,
    /// Those that have had their CONNACK, and those of them that have a stored session.
    accepted: u64,
    persistent: u64,
    /// Those whose activity has changed since they were last flushed.
    dirty: PagedQueue<ConnectionId>,
    /// Those that only a wide fan-out has changed. They get every fourth flush while others wait.
    postponed: PagedQueue<ConnectionId>,
    flushes: u8,
    /// Those whose input can go on.
    woken: PagedQueue<ConnectionId>,
    closing: PagedQueue<(ConnectionId, Cause)>,
    rejections: RejectionLog,
    pub meters: Meters,
}

impl Connections {
    /// What an idle connection takes here.
    pub const SLOT_BYTES: usize =
        Slab::<Connection>::SLOT_BYTES + TimerWheel::SLOT_BYTES + Accounts::SLOT_BYTES;

    /// With a random `serial`, ids from before a restart name nothing. Clients must not know `seed`.
    pub fn new(serial: u32, seed: u64, turn: &Turn) -> Self {
        Self {
            slots: Slab::default(),
            addresses: Addresses::default(),
            timers: TimerWheel::new(turn.now),
            holds: Holds::default(),
            accounts: Accounts::new(seed, &turn.memory),
            owners: Owners::default(),
            next_to_review: Slot::default(),
            last_serial: serial,
            accepted: 0,
            persistent: 0,
            dirty: PagedQueue::default(),
            postponed: PagedQueue::default(),
            flushes: 0,
            woken: PagedQueue::default(),
            closing: PagedQueue::default(),
            rejections: RejectionLog::default(),
            meters: Meters::default(),
        }
    }

    /// The handle's slot must be vacant. A connection beyond its account's share is closed later.
    pub fn open(
        &mut self,
        handle: Handle,
        peer: Endpoint,
        principal: Principal,
        carrier: Carrier,
        memory: &Memory,
    ) -> Result<Slot, OutOfMemory> {
        let slot = Slot(handle.slot);
        self.timers.reserve(slot.0)?;
        self.accounts.reserve(slot)?;
        let is_proven = !principal.needs_password();
        self.last_serial = self.last_serial.wrapping_add(1);
        let connection = Connection {
            handle,
            principal,
            terms: Default::default(),
            session: None,
            credit: INITIAL_CREDIT_BYTES,
            rate: Default::default(),
            carrier,
            phase: Phase::New,
            serial: self.last_serial,
            address: self.addresses.insert(slot, peer)?,
            matched: MatchLink::default(),
            activity: None,
        };
        self.slots.place(slot.0, connection).inspect_err(|_| self.addresses.remove(slot))?;
        if let Err(cause) = self.open_account(slot, is_proven, memory) {
            self.close_later(slot, cause);
        }
        Ok(slot)
    }

    /// It is about to be sent the CONNACK that lets it in.
    pub fn accept(&mut self, slot: Slot) {
        self[slot].phase = Phase::Connected;
        self.release(slot, LOGIN_BYTES);
        self.accepted += 1;
        self.persistent += u64::from(self[slot].session.is_some());
    }

    pub fn remove(&mut self, slot: Slot, cause: Cause, turn: &mut Turn) -> Closed {
        cause.count(&mut turn.counters);
        if !cause.is_ordinary() {
            self.note_rejection(slot, cause.words(), "", turn);
        }
        if let Some(subject) = self.watched(slot, turn) {
            turn.watches.note_closed(&subject, cause.words(), turn.unix_ms);
        }
        self.meters.release(slot);
        let address = self.address(slot);
        self.close_account(slot);
        self.addresses.remove(slot);
        self.timers.cancel(slot.0);
        let mut connection = self.slots.remove(slot.0).expect("the slot is occupied");
        self.accepted -= u64::from(connection.is_accepted());
        self.persistent -= u64::from(connection.is_accepted() && connection.session.is_some());
        let activity = connection.activity.take().map(|activity| *activity).unwrap_or_default();
        Closed { connection, activity, address, cause }
    }

    pub fn get(&self, slot: Slot) -> Option<&Connection> {
        self.slots.get(slot.0)
    }

    /// Gives `None` if that connection has ended.
    pub fn find(&self, id: ConnectionId) -> Option<Slot> {
        (self.get(id.slot)?.serial == id.serial).then_some(id.slot)
    }

    pub fn find_handle(&self, handle: Handle) -> Option<Slot> {
        let slot = Slot(handle.slot);
        (self.get(slot)?.handle == handle).then_some(slot)
    }

    pub fn address(&self, slot: Slot) -> SocketAddr {
        self.addresses.get(slot, self[slot].address)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    pub fn persistent(&self) -> u64 {
        self.persistent
    }

    pub fn logging_in(&self) -> u64 {
        u64::from(self.slots.len()) - self.accepted
    }

    pub fn vacant_bytes(&self) -> usize {
        self.slots.vacant_bytes()
    }

    /// No connection has this slot or a later one.
    pub fn end(&self) -> Slot {
        Slot(self.slots.end())
    }

    /// The next `count` slots of a pass over the table, vacant or not. `cursor` moves past them.
    pub fn advance(&self, cursor: &mut Slot, count: usize) -> impl Iterator<Item = Slot> + use<> {
        let start = cursor.0;
        cursor.0 = start.saturating_add(count as u32).min(self.slots.end()).max(start);
        (start..cursor.0).map(Slot)
    }

    /// Calls `visit` for every connection, all at once.
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Self, Slot)) {
        for slot in (0..self.slots.end()).map(Slot) {
            if self.get(slot).is_some() {
                visit(self, slot);
            }
        }
    }

    /// The activity, which is made if need be. The next flush sends what it holds, or frees it.
    pub fn touch(&mut self, slot: Slot) -> &mut Activity {
        let connection = &mut self.slots[slot.0];
        let id = connection.id();
        let activity = connection.activity.get_or_insert_default();
        if !core::mem::replace(&mut activity.is_dirty, true) {
            self.dirty.push(id);
        }
        activity
    }

    /// The layer below takes that many bytes more.
    pub fn add_credit(&mut self, slot: Slot, bytes: u32) {
        let connection = &mut self[slot];
        connection.credit = connection.credit.saturating_add(bytes);
        if connection.activity().is_some() {
            self.touch(slot);
        }
    }

    /// The flushes that are due, whether they can wait or not.
    pub fn dirty_count(&self) -> usize {
        self.dirty.len() + self.postponed.len()
    }

    /// The flushes that cannot wait.
    pub fn urgent_count(&self) -> usize {
        self.dirty.len()
    }

    /// Lets all but the first `count` flushes wait, each until its connection is touched again.
    pub fn postpone_flushes(&mut self, count: usize) {
        // A connection that is touched again stays in the queue, which must not grow without end.
        if self.postponed.len() > self.slots.len() as usize {
            return;
        }
        let mut later = core::mem::take(&mut self.dirty);
        self.dirty.take_from(&mut later, count);
        while let Some(id) = later.pop() {
            let Some(activity) = self.find(id).and_then(|slot| self[slot].activity_mut()) else {
                continue;
            };
            activity.is_dirty = false;
            if !core::mem::replace(&mut activity.is_postponed, true) {
                self.postponed.push(id);
            }
        }
    }

    pub fn pop_dirty(&mut self) -> Option<Slot> {
        loop {
            self.flushes = self.flushes.wrapping_add(1);
            let is_postponed = !self.postponed.is_empty()
                && (self.dirty.is_empty() || self.flushes.is_multiple_of(4));
            let id = if is_postponed { self.postponed.pop() } else { self.dirty.pop() }?;
            if let Some(slot) = self.find(id)
                && let Some(activity) = self[slot].activity_mut()
            {
                *if is_postponed { &mut activity.is_postponed } else { &mut activity.is_dirty } =
                    false;
                return Some(slot);
            }
        }
    }

    /// Has a connection's input read again, if it was waiting for an event.
    pub fn wake(&mut self, slot: Slot) {
        if self.touch(slot).input.wake() {
            self.woken.push(self[slot].id());
        }
    }

    pub fn woken(&mut self) -> &mut PagedQueue<ConnectionId> {
        &mut self.woken
    }

    /// Closes a connection later in this poll, from where that is safe: a close publishes a will,
    /// which may close others in turn. The first cause counts.
    pub fn close_later(&mut self, slot: Slot, cause: Cause) {
        if self[slot].begin_closing() {
            self.closing.push((self[slot].id(), cause));
        }
    }

    /// As [`Self::close_later`], unless the connection has ended.
    pub fn close_if_open(&mut self, id: ConnectionId, cause: Cause) {
        if let Some(slot) = self.find(id) {
            self.close_later(slot, cause);
        }
    }

    /// As [`Self::close_later`], after a CONNACK that says why.
    pub fn refuse(&mut self, slot: Slot, cause: Cause, turn: &mut Turn) {
        if !self[slot].is_closing() {
            let reason = cause.reason().unwrap_or(Reason::Unspecified);
            self.reply(slot, &Packet::ConnAck(ConnAck { reason, ..ConnAck::default() }), turn);
            self.close_later(slot, cause);
        }
    }

    pub fn pop_closing(&mut self) -> Option<(ConnectionId, Cause)> {
        self.closing.pop()
    }

    pub fn is_any_closing(&self) -> bool {
        !self.closing.is_empty()
    }

    pub fn is_any_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    /// Sends a packet that may overtake waiting messages.
    pub fn reply(&mut self, slot: Slot, packet: &Packet<'_>, turn: &mut Turn) {
        let terms = &self[slot].terms;
        let version = terms.version;
        turn.counters.replies_sent += 1;
        if packet.encoded_bytes(version) > terms.max_packet_bytes() {
            self.close_later(slot, Cause::Oversized);
        } else if self.touch(slot).outbox.reply(packet, version).is_err() {
            self.close_later(slot, Cause::OutOfMemory);
        } else if let Some(subject) = self.watched(slot, turn) {
            turn.watches.note_sent(&subject, packet, turn.unix_ms);
        }
    }

    pub fn enqueue(&mut self, slot: Slot, item: Item, turn: &Turn) {
        if self.touch(slot).outbox.push(item, turn.now).is_err() {
            self.close_later(slot, Cause::OutOfMemory);
        }
    }

    /// Takes no further PUBLISH from a connection until each hold has had its [`Self::proceed`].
    pub fn hold(&mut self, publisher: ConnectionId) {
        if let Some(slot) = self.find(publisher) {
            let holds = &mut self.touch(slot).publishing.holds;
            *holds = holds.saturating_add(1);
        }
    }

    pub fn proceed(&mut self, publisher: ConnectionId) {
        if let Some(slot) = self.find(publisher) {
            let holds = &mut self.touch(slot).publishing.holds;
            *holds = holds.saturating_sub(1);
            self.wake(slot);
        }
    }

    #[inline]
    pub fn add_match(&mut self, matches: &mut Matches, slot: Slot, options: Options) {
        matches.add(slot, &mut self[slot].matched, options);
    }

    #[inline]
    pub fn pop_match(&mut self, matches: &mut Matches) -> Option<(Slot, MatchLink)> {
        let slot = matches.first()?;
        Some((slot, matches.pop(&mut self[slot].matched)))
    }

    pub fn set_timer(&mut self, slot: Slot, deadline: Instant) {
        self.timers.set(slot.0, deadline);
    }

    /// Gives an accepted client one and a half keep-alive periods (MQTT 3.1.1, 3.1.2.10). While it
    /// is throttled, the timer ends that instead.
    pub fn restart_keep_alive(&mut self, slot: Slot, now: Instant) {
        let connection = &self[slot];
        if !connection.is_accepted() {
            return;
        }
        let input = connection.activity().map(|activity| &activity.input);
        let keep_alive = Duration::from_millis(u64::from(connection.terms.keep_alive_s) * 1500);
        let mut silence = if keep_alive.is_zero() { PROBE_AFTER } else { keep_alive };
        if input.is_some_and(|input| input.has_reservation()) {
            silence = silence.min(LARGE_PACKET_SILENCE);
        }
        let throttled_until = input.and_then(|input| input.throttled_until);
        self.set_timer(slot, throttled_until.unwrap_or(now + silence));
    }

    pub fn pop_due_timer(&mut self, now: Instant) -> Option<Slot> {
        self.timers.pop_due(now).map(Slot)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next_wake()
    }

    /// Keeps for `bulkhead why` what a client was refused. `detail` may be a topic.
    pub fn note_rejection(&mut self, slot: Slot, words: &'static str, detail: &str, turn: &Turn) {
        let (address, names) = (self.address(slot), self.slots[slot.0].principal.names());
        let names = [names.identity, names.client_id];
        self.rejections.note(address, names, words, detail, turn.now.as_millis());
    }

    /// Its names, if an operator watches its packets.
    #[inline]
    pub fn watched(&self, slot: Slot, turn: &Turn) -> Option<Subject> {
        let is_watched = !turn.watches.is_empty()
            && turn.watches.follows(self[slot].principal.names(), self.address(slot));
        is_watched.then(|| self.subject(slot))
    }

    #[cold]
    pub fn subject(&self, slot: Slot) -> Subject {
        let principal = &self[slot].principal;
        let (login, names) = (principal.login() as u8, principal.names());
        let name = SessionName::listed(login, names.identity, names.client_id);
        Subject { name, address: self.address(slot) }
    }

    pub fn rejections(&self) -> &RejectionLog {
        &self.rejections
    }
}

impl Index<Slot> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, slot: Slot) -> &Connection {
        &self.slots[slot.0]
    }
}

impl IndexMut<Slot> for Connections {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Connection {
        &mut self.slots[slot.0]
    }
}
