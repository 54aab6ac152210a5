//! What each request to the store was for, and so what its answer means.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bulkhead_ipc::{Shared, Tail};
use bulkhead_mqtt::{Delivery, PacketId};
use bulkhead_protocol_mqtt::bridge::MAX_STATE_BYTES;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, Share};
use bulkhead_protocol_mqtt::store::{
    Answer, Item, MAX_SUBSCRIPTIONS, Options, PAGE_MESSAGES, Position, RecordId, Remainder,
    SessionId, ToStore,
};
use bulkhead_topic::{matches, validate_filter};

use crate::cause::Cause;
use crate::ids::GlobalId;
use crate::memory::Memory;
use crate::message::{OwnedMessage, Publication, Source};
use crate::step::{RetainedPage, Step};
use crate::violation::Violation;

/// The store had no room, or its disk is failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

/// A message that waits for the store, with what its publisher is owed.
pub struct PendingPublish {
    pub message: OwnedMessage,
    pub source: Source,
    pub delivery: Delivery,
}

/// The record that holds the receipt of a QoS 2 message from a persistent session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: RecordId,
    /// The client has sent the message again.
    pub is_repeat: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Published {
    /// A message that only waited for those before it has neither a position nor a record.
    Taken {
        position: Option<Position>,
        record: Option<Record>,
    },
    Refused,
    /// Refused, but the disk may turn out to have it. `failed_write` is set if it was being written.
    InDoubt {
        failed_write: Option<RecordId>,
    },
}

pub struct OpenedSession {
    pub id: SessionId,
    pub is_resumed: bool,
    /// The store has more subscriptions, beyond the last of these.
    pub has_more: bool,
    /// Valid filters. `None` if there was no memory for them all.
    pub subscriptions: Option<Vec<(Shared, Options)>>,
}

/// One filter of a connection's pending SUBSCRIBE.
pub struct PendingFilter {
    pub subscriber: ConnectionId,
    pub filter: Shared,
    pub options: Options,
    /// Its place in the packet.
    pub index: u32,
    pub is_new: bool,
}

pub struct QueuedMessage {
    pub message: OwnedMessage,
    pub position: Position,
    pub packet_id: PacketId,
    pub duplicate: bool,
    /// The client has sent its PUBREC.
    pub is_received: bool,
    pub affinity: u32,
}

pub struct QueuePage {
    /// `None` if it must be asked for again later: there was no memory for them all, or the store
    /// waits for acknowledgements.
    pub messages: Option<Vec<QueuedMessage>>,
    /// See [`Answer::Fetched`].
    pub is_crowded: bool,
    /// The last position that the store has given out.
    pub latest: Position,
    pub has_more: bool,
}

/// A place in a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueCursor {
    pub session: SessionId,
    pub after: Option<Position>,
    /// See [`Position::FIRST_RETAINED`]. A group has none of those.
    pub after_retained: Option<Position>,
}

/// The store's answer, together with who has waited for it.
pub enum Completion {
    Published(PendingPublish, Published),
    /// There is no session after a discard, nor if none was found and none was to be made.
    Opened(ConnectionId, Result<Option<OpenedSession>, Refused>),
    FilterRefused(PendingFilter),
    Fetched(ConnectionId, QueuePage),
    /// For a PUBREL from the client: whether the session knew that packet id.
    Released(ConnectionId, PacketId, bool),
    /// The client's PUBREC is on disk.
    Received(ConnectionId, PacketId),
    WillKept(ConnectionId, Result<(), Refused>),
    /// Says whether the client's identity has more.
    LostWillsPublished(ConnectionId, Result<bool, Refused>),
    GroupOpened(Name, GlobalId, Result<Option<SessionId>, Refused>),
    GroupFetched(Name, QueueCursor, Result<QueuePage, Refused>),
    /// A group's message has its place in a member's queue, unless it had left the group's.
    Moved(ConnectionId, Share, Result<Option<Position>, Refused>),
    /// A bridge's state as it was read, or `None` if it was kept.
    BridgeState(ConnectionId, Option<Vec<u8>>),
    /// A request has failed without which the connection cannot go on.
    Failed(ConnectionId, Cause),
    Run(Step),
    /// The step must wait for the other shards too.
    Defer(Depth, Step),
}

/// What to make of an entry when its turn comes.
pub(super) enum Purpose {
    Nothing,
    Publish(PendingPublish),
    Open(ConnectionId),
    Require(ConnectionId),
    Subscribe(PendingFilter),
    Fetch(ConnectionId),
    Scan(ConnectionId),
    Release(ConnectionId, PacketId),
    Receive(ConnectionId, PacketId),
    KeepWill(ConnectionId),
    PublishLostWills(ConnectionId),
    OpenGroup(Name, GlobalId),
    FetchGroup(Name, QueueCursor),
    Move(ConnectionId, Share),
    BridgeState(ConnectionId),
    Run(Step),
    Defer(Depth, Step),
}

pub(super) struct Entry {
    /// Without one, the entry only keeps its place in the queue.
    pub request: Option<ToStore>,
    pub tail: Option<Shared>,
    pub purpose: Purpose,
}

impl Entry {
    pub fn tail_bytes(&self) -> usize {
        self.tail.as_ref().map_or(0, |tail| tail.len())
    }

    pub fn is_read(&self) -> bool {
        matches!(self.request, Some(ToStore::Fetch { .. } | ToStore::Scan { .. }))
    }

    pub fn scanned_filter(&self) -> Option<&[u8]> {
        let Some(ToStore::Scan { filter_bytes }) = self.request else { return None };
        self.tail.as_ref()?.get(..filter_bytes.into())
    }

    /// `answer` fits the request, and is `Done` without one. `own` is the id of its record.
    pub fn complete(self, answer: Answer, items: Items, own: RecordId) -> Option<Completion> {
        let failure = |connection| {
            let is_lost = answer == Answer::NoSession;
            let cause = if is_lost { Cause::SessionLost } else { Cause::RefusedByStore };
            Completion::Failed(connection, cause)
        };
        Some(match self.purpose {
            Purpose::Publish(pending) => {
                let has_receipt =
                    matches!(self.request, Some(ToStore::Publish { receipt: Some(_), .. }));
                Completion::Published(pending, published(answer, has_receipt.then_some(own)))
            }
            Purpose::Open(connection) => {
                let subscriptions = items.is_whole().then_some(items.subscriptions);
                let session = if let Answer::Opened { session: id, is_resumed, has_more } = answer {
                    Some(OpenedSession { id, is_resumed, has_more, subscriptions })
                } else {
                    None
                };
                let outcome = if answer == Answer::Full { Err(Refused) } else { Ok(session) };
                Completion::Opened(connection, outcome)
            }
            Purpose::Require(connection)
            | Purpose::Scan(connection)
            | Purpose::BridgeState(connection)
            | Purpose::Receive(connection, _)
                if answer.is_refusal() =>
            {
                failure(connection)
            }
            Purpose::Subscribe(filter) if answer.is_refusal() => Completion::FilterRefused(filter),
            Purpose::Nothing | Purpose::Require(_) | Purpose::Subscribe(_) => return None,
            Purpose::KeepWill(connection) => {
                let outcome = if answer.is_refusal() { Err(Refused) } else { Ok(()) };
                Completion::WillKept(connection, outcome)
            }
            Purpose::PublishLostWills(connection) => {
                let has_more = if let Answer::PublishedLostWills { has_more, .. } = answer {
                    Ok(has_more)
                } else {
                    Err(Refused)
                };
                Completion::LostWillsPublished(connection, has_more)
            }
            Purpose::Fetch(connection) => match items.into_queue_page(answer) {
                Ok(page) => Completion::Fetched(connection, page),
                Err(Refused) => failure(connection),
            },
            Purpose::Scan(connection) => {
                let (is_whole, is_empty) = (items.is_whole(), items.retained.is_empty());
                let page = RetainedPage { messages: items.retained, next: items.cursor, is_whole };
                let step = Step::SendRetained(connection, Box::new(page));
                // Every shard must first have routed each message that the page could hold.
                if is_empty { Completion::Run(step) } else { Completion::Defer(Depth::Store, step) }
            }
            Purpose::Release(connection, _) if answer == Answer::Full => failure(connection),
            Purpose::Release(connection, packet_id) => {
                let was_known = answer == Answer::Released { had_receipt: true };
                Completion::Released(connection, packet_id, was_known)
            }
            Purpose::Receive(connection, packet_id) => Completion::Received(connection, packet_id),
            Purpose::OpenGroup(group, member) => {
                let creates = matches!(self.request, Some(ToStore::Open { creates: true, .. }));
                let outcome = if let Answer::Opened { session, .. } = answer {
                    Ok(Some(session))
                } else if answer == Answer::NoSession && !creates {
                    Ok(None)
                } else {
                    Err(Refused)
                };
                Completion::GroupOpened(group, member, outcome)
            }
            Purpose::FetchGroup(group, cursor) => {
                Completion::GroupFetched(group, cursor, items.into_queue_page(answer))
            }
            Purpose::Move(member, share) => {
                let to =
                    if let Answer::Moved { to } = answer { Ok(to.get()) } else { Err(Refused) };
                Completion::Moved(member, share, to)
            }
            Purpose::BridgeState(bridge) => Completion::BridgeState(bridge, items.bridge_state),
            Purpose::Run(step) => Completion::Run(step),
            Purpose::Defer(depth, step) => Completion::Defer(depth, step),
        })
    }
}

/// `own` is the id of the request's record, if that holds a receipt.
fn published(answer: Answer, own: Option<RecordId>) -> Published {
    match answer {
        Answer::Done => Published::Taken { position: None, record: None },
        Answer::Published { at } => {
            let record = own.map(|id| Record { id, is_repeat: false });
            Published::Taken { position: at.get(), record }
        }
        Answer::AlreadyPublished { at, first } => {
            let record = own.map(|own| Record { id: first, is_repeat: first != own });
            Published::Taken { position: at.get(), record }
        }
        Answer::InDoubt { was_in_failed_write } => {
            Published::InDoubt { failed_write: if was_in_failed_write { own } else { None } }
        }
        Answer::Full
        | Answer::NoSession
        | Answer::Opened { .. }
        | Answer::Fetched { .. }
        | Answer::Scanned { .. }
        | Answer::Released { .. }
        | Answer::PublishedLostWills { .. }
        | Answer::BridgeState
        | Answer::Moved { .. } => Published::Refused,
    }
}

/// The items so far of the store's next answer.
#[derive(Default)]
pub(super) struct Items {
    subscriptions: Vec<(Shared, Options)>,
    queued: Vec<QueuedMessage>,
    last_position: Option<Position>,
    last_retained: Option<Position>,
    retained: Vec<OwnedMessage>,
    /// Where a scan goes on, if it does.
    cursor: Option<Shared>,
    bridge_state: Option<Vec<u8>>,
    lacked_memory: bool,
}

impl Items {
    /// Keeps an item, if it is one that the entry's request could have brought.
    pub fn add(
        &mut self,
        entry: Option<&Entry>,
        item: Item,
        tail: &Tail<'_>,
        memory: &Memory,
    ) -> Result<(), Violation> {
        if matches!(tail, Tail::Truncated(_)) {
            self.lacked_memory = true;
            return Ok(());
        }
        let message =
            || Publication::arrived(tail, Source::default())?.ok_or(Violation::InvalidMessage);
        let request = entry.and_then(|entry| entry.request);
        let is_kept = match item {
            Item::Subscription { options } => {
                if !matches!(request, Some(ToStore::Open { .. } | ToStore::Subscriptions { .. })) {
                    return Err(Violation::ItemOfWrongKind);
                }
                if !str::from_utf8(tail.bytes()).is_ok_and(|it| validate_filter(it).is_ok()) {
                    return Err(Violation::InvalidFilter);
                }
                let subscription = tail.share(memory.heap()).ok().map(|filter| (filter, options));
                push(&mut self.subscriptions, subscription, MAX_SUBSCRIPTIONS as usize)?
            }
            Item::Queued { position, packet_id, duplicate, is_received, affinity } => {
                let Some(ToStore::Fetch { after, after_retained, through, max_messages, .. }) =
                    request
                else {
                    return Err(Violation::ItemOfWrongKind);
                };
                let mut publication = message()?;
                if publication.message.qos == 0 {
                    return Err(Violation::QueuedAtQos0);
                }
                let (last, after, through) = match position >= Position::FIRST_RETAINED {
                    true => (&mut self.last_retained, after_retained, Position::MAX),
                    false => (&mut self.last_position, after, through),
                };
                if Some(position) <= last.replace(position).or(after.get()) || position > through {
                    return Err(Violation::PositionOutOfRange);
                }
                let queued = publication.share(memory).ok().map(|message| QueuedMessage {
                    message,
                    position,
                    packet_id,
                    duplicate,
                    is_received,
                    affinity,
                });
                push(&mut self.queued, queued, max_messages.into())?
            }
            Item::Retained => {
                let filter = entry.and_then(Entry::scanned_filter);
                let filter = str::from_utf8(filter.ok_or(Violation::ItemOfWrongKind)?);
                let mut publication = message()?;
                if !filter.is_ok_and(|filter| matches(filter, publication.message.topic)) {
                    return Err(Violation::RetainedOutsideFilter);
                }
                push(&mut self.retained, publication.share(memory).ok(), PAGE_MESSAGES)?
            }
        };
        self.lacked_memory |= !is_kept;
        Ok(())
    }

    /// The scan of `filter` goes on after `topic`.
    pub fn set_cursor(&mut self, filter: &[u8], topic: &[u8], memory: &Memory) {
        self.cursor = memory.join(&[filter, topic]).ok();
        self.lacked_memory |= self.cursor.is_none();
    }

    pub fn set_bridge_state(&mut self, state: &[u8]) -> Result<(), Violation> {
        if state.len() > MAX_STATE_BYTES {
            return Err(Violation::BridgeStateTooLong);
        }
        self.bridge_state = Some(state.to_vec());
        Ok(())
    }

    fn is_whole(&self) -> bool {
        !self.lacked_memory
    }

    fn into_queue_page(self, answer: Answer) -> Result<QueuePage, Refused> {
        let Answer::Fetched { latest, remainder, is_crowded } = answer else { return Err(Refused) };
        let messages = (self.is_whole() && remainder != Remainder::Later).then_some(self.queued);
        Ok(QueuePage { messages, is_crowded, latest, has_more: remainder != Remainder::None })
    }
}

/// Says whether there was memory for the item.
fn push<T>(items: &mut Vec<T>, item: Option<T>, most: usize) -> Result<bool, Violation> {
    if items.len() >= most {
        return Err(Violation::TooManyItems);
    }
    let is_kept = item.is_some() && items.try_reserve(1).is_ok();
    if is_kept {
        items.extend(item);
    }
    Ok(is_kept)
}
