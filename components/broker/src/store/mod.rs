//! The channel to the store, and the one queue in which everything waits that must follow it.
//!
//! Each request has a method here, and its answer comes back as a [`Completion`], in order. A
//! request is kept until then, and is repeated to a store that has restarted.

mod answers;
#[cfg(test)]
mod tests;
mod wills;

use alloc::collections::BTreeMap;
use core::hash::Hasher;
use core::num::NonZeroU32;

use bulkhead_ipc::{Arrival, BufferedChannel, Inbox, Instant, Link, PagedQueue, Shared, Tail};
use bulkhead_mqtt::{Delivery, PacketId};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, Share};
use bulkhead_protocol_mqtt::store::{
    Answer, FromStore, Interest, MAX_UNANSWERED_PUBLISHES, Notice, Options, PAGE_MESSAGES,
    Position, Publisher, RecordId, Refuse, SessionId, ToStore, WillEnd,
};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_topic::MAX_TOPIC_BYTES;
use siphasher::sip::SipHasher24;

use crate::accounts::AccountKey;
use crate::accounts::Load;
use crate::ids::GlobalId;
use crate::message::Source;
use crate::step::Step;
use crate::turn::Turn;
use crate::violation::Violation;
pub use answers::{
    Completion, OpenedSession, PendingFilter, PendingPublish, Published, QueueCursor, QueuePage,
    Record, Refused,
};
use answers::{Entry, Items, Purpose};
use wills::{Wills, will_id};

/// The pages that may be asked of the store at once.
pub const MAX_READS: usize = 16;

pub enum StoreEvent<'a> {
    Completed(Completion),
    /// The shards' common hash key, which they use from now on.
    Key([u8; 16]),
    Interested(Interest),
    Uninterested(Interest),
    /// One that the store has published by itself. Every shard is told.
    Will(Tail<'a>, Source),
    /// The group with that key has another queue now, or none.
    GroupChanged(Tail<'a>),
    /// The store has ended the session with that name.
    Ended(Name, SessionId),
    /// The request that is answered next has taken that much work.
    Costly(u32),
    /// So much work takes as long as a flush.
    Pace(u32),
    /// Its interests will be told again.
    Restarted,
    /// A message that concerned only this part.
    Handled,
}

/// How a session is opened.
#[derive(Clone, Copy)]
pub struct Opening {
    /// It is charged for the session, if that is new.
    pub account: AccountKey,
    /// Decides the role of a client that no role names.
    pub listener: u8,
    pub creates: bool,
    /// It stays until [`Store::close`], and then for `expiry_s`. Any other never expires.
    pub is_held: bool,
    pub expiry_s: u32,
}

/// What the store does beside keeping a message.
#[derive(Clone, Copy)]
pub struct Keeping {
    pub publisher: Publisher,
    /// Of its role.
    pub share_percent: u8,
    /// The packet id that is committed together with a QoS 2 message of a persistent session.
    pub receipt: Option<PacketId>,
    /// The publisher's last request, and what its failure means for this one.
    pub previous: Option<u64>,
    pub refuse: Refuse,
}

/// A connection's will, as the store keeps it.
pub struct KeptWill {
    pub publisher: Publisher,
    pub delay_s: u32,
    pub listener: u8,
    pub address: Endpoint,
    pub has_assigned_id: bool,
    /// The session's key, the marks of so many authorities, and the message.
    pub tail: Shared,
    pub key_bytes: u32,
    pub authorities: u8,
}

pub struct Store {
    pub wills: Wills,
    channel: BufferedChannel<ToStore, FromStore>,
    entries: PagedQueue<Entry>,
    items: Items,
    tail_bytes: usize,
    reads: usize,
    /// The entries that have left the queue.
    completed: u64,
    incarnation: u64,
    /// The number of the first request that is unanswered.
    next_answer: u64,
    next_request: u64,
    /// A proposal, until `has_key`.
    key: [u8; 16],
    has_key: bool,
    has_announced: bool,
    /// Publishers that are closed for a refusal, and the request before which all of theirs lie.
    refused: BTreeMap<ConnectionId, u64>,
}

impl Store {
    /// `incarnation` and `key` are random.
    pub fn new(link: Link, incarnation: u64, key: [u8; 16], turn: &Turn) -> Self {
        let mut store = Self {
            wills: Wills::new(),
            channel: BufferedChannel::new(link, turn.memory.heap()),
            entries: PagedQueue::default(),
            items: Items::default(),
            tail_bytes: 0,
            reads: 0,
            completed: 0,
            incarnation,
            next_answer: 0,
            next_request: 0,
            key,
            has_key: false,
            has_announced: false,
            refused: BTreeMap::new(),
        };
        store.greet();
        store
    }

    /// Tells this life of the shard from all others.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Whether the shards have agreed on the key for [`Self::name`].
    pub fn has_key(&self) -> bool {
        self.has_key
    }

    pub fn name(&self, parts: &[&[u8]]) -> Name {
        let mut hasher = SipHasher24::new_with_key(&self.key);
        parts.iter().for_each(|part| hasher.write(part));
        Name(hasher.finish())
    }

    /// Until it has told all its interests, the store may want any message.
    pub fn has_announced(&self) -> bool {
        self.has_announced
    }

    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn load(&self) -> Load {
        Load { requests: self.entries.len(), bytes: self.tail_bytes, completed: self.completed }
    }

    pub fn has_room_for_wills(&self) -> bool {
        self.entries.len() < MAX_UNANSWERED_PUBLISHES
    }

    pub fn may_read(&self) -> bool {
        self.reads < MAX_READS
    }

    /// None of the publisher's messages that are under way may be stored any more.
    pub fn note_refused(&mut self, publisher: ConnectionId) {
        if self.refused.len() >= 2 * MAX_UNANSWERED_PUBLISHES {
            self.refused.retain(|_, end| *end >= self.next_answer);
        }
        self.refused.insert(publisher, self.next_request);
    }

    pub fn forget_refused(&mut self, publisher: ConnectionId) {
        self.refused.remove(&publisher);
    }

    pub fn has_refused(&self, publisher: ConnectionId) -> bool {
        self.refused.contains_key(&publisher)
    }

    /// The number that the next request will have.
    pub fn next_request(&self) -> u64 {
        self.next_request
    }

    /// Without `keeping`, the message only waits for all that is before it.
    pub fn publish(&mut self, pending: PendingPublish, keeping: Option<Keeping>) {
        let request =
            keeping.map(|Keeping { publisher, share_percent, receipt, previous, refuse }| {
                let unanswered = previous.filter(|&number| number >= self.next_answer);
                let previous =
                    unanswered.and_then(|it| NonZeroU32::new((self.next_request - it) as u32));
                ToStore::Publish { publisher, share_percent, receipt, previous, refuse }
            });
        self.push(request, Some(pending.message.bytes().clone()), Purpose::Publish(pending));
    }

    pub fn open(&mut self, connection: ConnectionId, key: Shared, opening: Opening) {
        self.push(Some(opening.request()), Some(key), Purpose::Open(connection));
    }

    /// The page of an opened session's subscriptions that follows the filter `after`.
    pub fn list_subscriptions(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        after: Shared,
    ) {
        self.push(Some(ToStore::Subscriptions { session }), Some(after), Purpose::Open(connection));
    }

    /// If no [`Self::open`] follows, the discard is answered in its place.
    pub fn discard(&mut self, connection: ConnectionId, key: Shared, opens_next: bool) {
        let purpose =
            if opens_next { Purpose::Require(connection) } else { Purpose::Open(connection) };
        self.push(Some(ToStore::Discard), Some(key), purpose);
    }

    /// Starts the clock of the session.
    pub fn close(&mut self, session: SessionId, new_expiry_s: Option<u32>) {
        let close = ToStore::Close { session, new_expiry_s: new_expiry_s.into() };
        self.push(Some(close), None, Purpose::Nothing);
    }

    /// Even if it is refused, [`Self::end_will`] or [`Self::publish_will`] must follow.
    pub fn keep_will(&mut self, connection: ConnectionId, will: KeptWill) {
        let keep = ToStore::KeepWill {
            will: will_id(connection),
            publisher: will.publisher,
            delay_s: will.delay_s,
            key_bytes: will.key_bytes,
            authorities: will.authorities,
            listener: will.listener,
            address: will.address,
            has_assigned_id: will.has_assigned_id,
        };
        self.push(Some(keep), Some(will.tail), Purpose::KeepWill(connection));
    }

    /// It is sent again until the store takes it.
    pub fn end_will(&mut self, connection: ConnectionId, end: WillEnd) {
        let end = ToStore::EndWill { will: will_id(connection), end };
        self.push(Some(end), None, Purpose::Nothing);
    }

    /// The store publishes its copy of the will, and then `pending` is routed.
    pub fn publish_will(&mut self, connection: ConnectionId, pending: PendingPublish) {
        let end = ToStore::EndWill { will: will_id(connection), end: WillEnd::Publish };
        self.push(Some(end), None, Purpose::Publish(pending));
    }

    pub fn retry_wills(&mut self, now: Instant) {
        while self.wills.is_retry_due(now)
            && self.has_room_for_wills()
            && let Some((will, end)) = self.wills.pop_refused_end()
        {
            self.push(Some(ToStore::EndWill { will, end }), None, Purpose::Nothing);
        }
    }

    /// Another shard has restarted, and may have left wills.
    pub fn expect_lost_wills(&mut self) {
        self.wills.expect_lost(self.next_request);
    }

    /// `key` is that of a client of the same identity without an id.
    pub fn publish_lost_wills(&mut self, connection: ConnectionId, key: Shared) {
        let purpose = Purpose::PublishLostWills(connection);
        self.push(Some(ToStore::PublishLostWills), Some(key), purpose);
    }

    /// `group` is the session that queues for a shared filter.
    pub fn subscribe(
        &mut self,
        session: SessionId,
        pending: PendingFilter,
        with_retained: bool,
        group: Option<SessionId>,
    ) {
        let (options, group) = (pending.options, group.into());
        let subscribe = ToStore::Subscribe { session, options, with_retained, group };
        self.push(Some(subscribe), Some(pending.filter.clone()), Purpose::Subscribe(pending));
    }

    pub fn unsubscribe(&mut self, connection: ConnectionId, session: SessionId, filter: Shared) {
        let unsubscribe = ToStore::Unsubscribe { session };
        self.push(Some(unsubscribe), Some(filter), Purpose::Require(connection));
    }

    pub fn fetch(&mut self, reader: ConnectionId, from: QueueCursor, to: Position, most: usize) {
        self.push(Some(fetch_request(from, to, most)), None, Purpose::Fetch(reader));
    }

    /// `cursor` is a filter of `filter_bytes`, and then the last topic of the page before.
    pub fn scan(&mut self, reader: ConnectionId, cursor: Shared, filter_bytes: u16) {
        self.push(Some(ToStore::Scan { filter_bytes }), Some(cursor), Purpose::Scan(reader));
    }

    /// `name` is a kind of login, and an identity or an address.
    pub fn name_owner(&mut self, owner: u64, name: Shared) {
        self.push(Some(ToStore::NameOwner { owner }), Some(name), Purpose::Nothing);
    }

    /// Takes a message out of a queue.
    pub fn acknowledge(&mut self, session: SessionId, position: Position) {
        self.push(Some(ToStore::Acknowledge { session, position }), None, Purpose::Nothing);
    }

    /// For a PUBREL from the client.
    pub fn release(&mut self, connection: ConnectionId, session: SessionId, receipt: PacketId) {
        let release = ToStore::Release { session, receipt };
        self.push(Some(release), None, Purpose::Release(connection, receipt));
    }

    /// For a PUBREC from the client.
    pub fn received(
        &mut self,
        connection: ConnectionId,
        packet_id: PacketId,
        session: SessionId,
        position: Position,
    ) {
        let received = ToStore::Received { session, position };
        self.push(Some(received), None, Purpose::Receive(connection, packet_id));
    }

    /// Takes a message out of a bridge's queue, and keeps it for the operator.
    pub fn set_aside(
        &mut self,
        bridge: ConnectionId,
        session: SessionId,
        position: Position,
        reason: Shared,
    ) {
        let request = ToStore::SetAside { session, position };
        self.push(Some(request), Some(reason), Purpose::Require(bridge));
    }

    pub fn reset_bridge(&mut self, bridge: ConnectionId, session: SessionId) {
        self.push(Some(ToStore::ResetBridge { session }), None, Purpose::Require(bridge));
    }

    pub fn read_bridge_state(&mut self, bridge: ConnectionId, session: SessionId) {
        self.push(Some(ToStore::BridgeState { session }), None, Purpose::BridgeState(bridge));
    }

    pub fn keep_bridge_state(&mut self, bridge: ConnectionId, session: SessionId, state: Shared) {
        let request = ToStore::KeepBridgeState { session };
        self.push(Some(request), Some(state), Purpose::BridgeState(bridge));
    }

    pub fn open_group(&mut self, group: Name, member: GlobalId, key: Shared, opening: Opening) {
        self.push(Some(opening.request()), Some(key), Purpose::OpenGroup(group, member));
    }

    pub fn fetch_group(&mut self, group: Name, from: QueueCursor) {
        let fetch = fetch_request(from, Position::MAX, PAGE_MESSAGES);
        self.push(Some(fetch), None, Purpose::FetchGroup(group, from));
    }

    /// `members` are the sessions of the group's connected members, as bytes.
    pub fn decline(&mut self, group: SessionId, position: Position, members: Shared) {
        self.push(Some(ToStore::Decline { group, position }), Some(members), Purpose::Nothing);
    }

    /// Moves a message from a group's queue to the end of a member's.
    pub fn move_share(
        &mut self,
        (connection, member): (ConnectionId, SessionId),
        share: Share,
        (group, position): (SessionId, Position),
        options: Options,
    ) {
        let request = ToStore::Move { group, position, member, options };
        self.push(Some(request), None, Purpose::Move(connection, share));
    }

    /// Has the step run once the shard has acted on all that the store has done by now.
    pub fn ping(&mut self, step: Step) {
        self.push(Some(ToStore::Ping), None, Purpose::Run(step));
    }

    /// Has the step run once all that is in the queue now has been answered.
    pub fn then_run(&mut self, step: Step) {
        self.push(None, None, Purpose::Run(step));
    }

    /// As [`Self::then_run`], and then the step waits for the other shards.
    pub fn then_defer(&mut self, depth: Depth, step: Step) {
        self.push(None, None, Purpose::Defer(depth, step));
    }

    pub fn flush(&mut self) {
        self.channel.flush();
    }

    /// The first entry, if it needs no answer. These must be taken before each [`Self::receive`].
    pub fn pop_unasked(&mut self) -> Option<Completion> {
        if self.entries.is_empty() {
            self.refused.clear();
        }
        if self.entries.first()?.request.is_some() {
            return None;
        }
        self.complete_first(Answer::Done, Items::default())
    }

    pub fn receive<'a>(&mut self, inbox: &'a mut Inbox, turn: &mut Turn) -> Option<StoreEvent<'a>> {
        Some(match self.channel.receive(inbox)? {
            Arrival::Piece => StoreEvent::Handled,
            Arrival::PeerRestarted => {
                self.items = Items::default();
                self.greet();
                StoreEvent::Restarted
            }
            Arrival::Message(message, tail) => {
                self.on_message(message, tail, turn).unwrap_or_else(|violation| {
                    self.reject(violation, turn);
                    StoreEvent::Handled
                })
            }
        })
    }

    /// The store is not heard again until it has restarted.
    pub fn reject(&mut self, violation: Violation, turn: &mut Turn) {
        turn.note_violation(violation);
        self.channel.reject_peer();
    }

    fn on_message<'a>(
        &mut self,
        message: FromStore,
        tail: Tail<'a>,
        turn: &Turn,
    ) -> Result<StoreEvent<'a>, Violation> {
        match message {
            FromStore::Notice(notice) => self.on_notice(notice, tail),
            FromStore::Item(item) => {
                self.items.add(self.entries.first(), item, &tail, &turn.memory)?;
                Ok(StoreEvent::Handled)
            }
            FromStore::Answer { request, answer } => {
                let entry = self.entries.first().filter(|_| request == self.next_answer);
                let entry = entry.ok_or(Violation::AnswerOutOfOrder)?;
                if !entry.request.is_some_and(|request| answer.fits(request)) {
                    return Err(Violation::AnswerOfWrongKind);
                }
                if tail.bytes().len() > MAX_TOPIC_BYTES {
                    return Err(Violation::ScanCursorTooLong);
                }
                if answer == (Answer::Scanned { has_more: true })
                    && let Some(filter) = entry.scanned_filter()
                {
                    self.items.set_cursor(filter, tail.bytes(), &turn.memory);
                }
                if answer == Answer::BridgeState {
                    self.items.set_bridge_state(tail.bytes())?;
                }
                let items = core::mem::take(&mut self.items);
                let completion = self.complete_first(answer, items);
                Ok(completion.map_or(StoreEvent::Handled, StoreEvent::Completed))
            }
        }
    }

    fn on_notice<'a>(
        &mut self,
        notice: Notice,
        tail: Tail<'a>,
    ) -> Result<StoreEvent<'a>, Violation> {
        Ok(match notice {
            Notice::Welcome { key } if !self.has_key => {
                (self.key, self.has_key) = (key, true);
                StoreEvent::Key(key)
            }
            Notice::Welcome { key } if key != self.key => return Err(Violation::KeyChanged),
            Notice::Welcome { .. } => StoreEvent::Handled,
            Notice::Interested { interest } => StoreEvent::Interested(interest),
            Notice::Uninterested { interest } => StoreEvent::Uninterested(interest),
            Notice::Announced => {
                self.has_announced = self.has_key;
                StoreEvent::Handled
            }
            Notice::Ended { session } => StoreEvent::Ended(self.name(&[tail.bytes()]), session),
            Notice::Costly { work } => StoreEvent::Costly(work),
            Notice::Pace { flush_work } => StoreEvent::Pace(flush_work),
            Notice::GroupChanged => StoreEvent::GroupChanged(tail),
            Notice::Will { position, affinity } => {
                self.wills.note_heard();
                let source = Source { position: position.get(), affinity, ..Source::default() };
                StoreEvent::Will(tail, source)
            }
        })
    }

    /// Says hello to a store that has just started, and repeats what was unanswered.
    fn greet(&mut self) {
        self.has_announced = false;
        let Self { incarnation, next_answer: next_request, key, has_key: key_in_use, .. } = *self;
        self.channel.send(ToStore::Hello { incarnation, next_request, key, key_in_use }, None);
        for entry in self.entries.iter() {
            let Some(mut request) = entry.request else { continue };
            if let ToStore::Publish { refuse, .. } = &mut request
                && let Purpose::Publish(pending) = &entry.purpose
                && pending.delivery != Delivery::AtMostOnce
                && pending.source.connection().is_some_and(|it| self.refused.contains_key(&it))
            {
                *refuse = Refuse::Always;
            }
            self.channel.send(request, entry.tail.as_ref());
        }
    }

    fn push(&mut self, request: Option<ToStore>, tail: Option<Shared>, purpose: Purpose) {
        if let Some(request) = request {
            self.channel.send(request, tail.as_ref());
            self.next_request += 1;
        }
        let entry = Entry { request, tail, purpose };
        self.tail_bytes += entry.tail_bytes();
        self.reads += usize::from(entry.is_read());
        self.entries.push(entry);
    }

    fn complete_first(&mut self, answer: Answer, items: Items) -> Option<Completion> {
        let entry = self.entries.pop()?;
        let record = RecordId { incarnation: self.incarnation, request: self.next_answer };
        self.completed += 1;
        self.tail_bytes -= entry.tail_bytes();
        self.reads -= usize::from(entry.is_read());
        if let Some(request) = entry.request {
            self.wills.on_answer(self.next_answer, request, answer);
        }
        self.next_answer += u64::from(entry.request.is_some());
        entry.complete(answer, items, record)
    }
}

impl Opening {
    fn request(self) -> ToStore {
        ToStore::Open {
            owner: self.account.0,
            listener: self.listener,
            creates: self.creates,
            is_held: self.is_held,
            expiry_s: self.expiry_s,
        }
    }
}

fn fetch_request(from: QueueCursor, through: Position, most: usize) -> ToStore {
    let max_messages = most.min(PAGE_MESSAGES) as u16;
    let QueueCursor { session, after, after_retained } = from;
    ToStore::Fetch {
        session,
        after: after.into(),
        after_retained: after_retained.into(),
        through,
        max_messages,
    }
}
