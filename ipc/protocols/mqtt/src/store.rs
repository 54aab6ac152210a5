//! Between each broker shard and the store, on the `store` channels. Tails may have any length:
//! they travel through `bulkhead_ipc::BufferedChannel`.
//!
//! **What is stored.** Persistent sessions with their subscriptions and queues, the wills of all
//! clients, and retained messages. It serves any number of cores. A shared group with a persistent
//! member is a session too, which the group's home shard opens.
//!
//! **Requests.** All that a shard sends after [`ToStore::Hello`] is a request, and is numbered by
//! counting. The store answers in order, with any [`Item`]s and then one [`Answer`], and only once
//! the request is as durable as the store can make it.
//!
//! **Records.** A publish is one record, whose id is its shard's incarnation and its request
//! number. The store itself finds the queues that it belongs in, so either all of it happens or
//! none, and the payload is kept once.
//!
//! **Restarts.** When the store restarts, a shard says `Hello` again and repeats what was
//! unanswered. A record that was already applied gets the same answer and has no second effect.

use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;
use core::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use bulkhead_ipc::{MAX_HEAD_BYTES, Protocol, field, protocol};
use bulkhead_protocol_net::stream::Endpoint;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// A shard makes its publishers wait while this many records are unanswered. A store remembers as
/// many refusals, and refuses a repeat that is older than those, which is always safe.
pub const MAX_UNANSWERED_PUBLISHES: usize = 1280;

/// The store's *work* is counted in what an ordinary publish takes. A flush is taken to be worth at
/// least this much of it.
pub const MIN_FLUSH_WORK: u32 = 16;
/// So many bytes of a request count as one more, and so do so many rows that a message adds.
pub const BYTES_PER_WORK: usize = 1024;
pub const ROWS_PER_WORK: usize = 3;

/// A page ends at this many messages, or with the message that takes it to this many bytes.
pub const PAGE_MESSAGES: usize = 256;
pub const PAGE_BYTES: usize = 64 * 1024;

/// Of one session, persistent or not.
pub const MAX_SUBSCRIPTIONS: u32 = 65_535;

/// The messages that one session may leave unacknowledged: half of all packet ids.
pub const MAX_IN_FLIGHT: usize = 32_768;

/// A place in the one order of all that is stored. It only grows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Position(NonZeroU64);

impl Position {
    pub const MAX: Self = Self(NonZeroU64::MAX);
    /// A retained message for a new subscription has no place in that order until it is fetched. So
    /// those of each session are numbered apart, from here on.
    pub const FIRST_RETAINED: Self = Self(NonZeroU64::new(1 << 62).unwrap());

    /// Positions count from one.
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }
}

/// Names a stored session, and is never given to a second one.
///
/// It is the position at which the session was made, with the number of times that the store has
/// lost data in its top byte. So a client that is connected during a loss finds its session gone,
/// and learns what is left by connecting again.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct SessionId(NonZeroU64);

impl SessionId {
    pub const LOSSES_SHIFT: u32 = 56;

    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }

    pub fn was_made_before(self, position: Position) -> bool {
        self.get() % (1 << Self::LOSSES_SHIFT) < position.get()
    }
}

/// An `Option<T>` as a field of a message, which must be plain bytes.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Optional<T>(Option<NonZeroU64>, PhantomData<T>);

/// What an [`Optional`] can hold.
pub trait NonZeroBits: Copy {
    fn to_bits(self) -> NonZeroU64;
    fn from_bits(bits: NonZeroU64) -> Self;
}

impl<T: NonZeroBits> Optional<T> {
    pub const NONE: Self = Self(None, PhantomData);

    pub fn get(self) -> Option<T> {
        self.0.map(T::from_bits)
    }
}

impl<T: NonZeroBits> From<Option<T>> for Optional<T> {
    fn from(value: Option<T>) -> Self {
        Self(value.map(T::to_bits), PhantomData)
    }
}

impl<T: NonZeroBits> Default for Optional<T> {
    fn default() -> Self {
        Self::NONE
    }
}

impl<T: NonZeroBits + fmt::Debug> fmt::Debug for Optional<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl NonZeroBits for Position {
    fn to_bits(self) -> NonZeroU64 {
        self.0
    }

    fn from_bits(bits: NonZeroU64) -> Self {
        Self(bits)
    }
}

impl NonZeroBits for SessionId {
    fn to_bits(self) -> NonZeroU64 {
        self.0
    }

    fn from_bits(bits: NonZeroU64) -> Self {
        Self(bits)
    }
}

impl NonZeroBits for u32 {
    fn to_bits(self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.into())
    }

    fn from_bits(bits: NonZeroU64) -> Self {
        (bits.get() - 1) as Self
    }
}

/// The gauges in the store's report from which a status tells how storage stands.
pub mod health {
    pub const ON_DISK: &str = "on_disk";
    pub const FULL: &str = "full";
    pub const FAILING: &str = "disk_failing";
    pub const DAMAGED: &str = "damaged";
}

/// The shape of a topic filter and a keyed hash of it. See `bulkhead_routing::Interests`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Interest(pub u64);

/// See [`ToStore::NameOwner`].
pub const NAMING_LEVELS: usize = 8;

/// The expiry interval of a session that lasts for ever (MQTT 5, 3.1.2.11.2).
pub const NEVER: u32 = u32::MAX;

/// The first byte of a group's key. See [`GroupKey`](crate::group::GroupKey).
pub const GROUP_KEY: u8 = 0xff;

/// In a link's key, and wherever a link is listed, it stands where a client has its kind of login.
pub const LINK_LOGIN: u8 = 6;
/// A link has its name for an identity, and one of these for a client id.
pub const BRIDGE_CLIENT_ID: &str = "bridge";
pub const EXPORT_CLIENT_ID: &str = "export";

/// A bridge's messages never get this packet id, so it can use it for packets of its own.
pub const RESERVED_PACKET_ID: u16 = u16::MAX;
/// See [`ToStore::KeepBridgeState`].
pub const MAX_BRIDGE_STATE_BYTES: usize = 16 * 1024;

/// The key of a link's session.
///
/// The store makes that session and its subscriptions from the settings, and no request changes or
/// discards them. A shard can open a bridge's, while the settings have that bridge. It never expires.
pub fn link_key(name: &str, client_id: &str) -> Vec<u8> {
    [&[LINK_LOGIN, name.len() as u8], name.as_bytes(), client_id.as_bytes()].concat()
}

/// All that a subscription has beside its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Options(pub u32);

impl Options {
    /// `id` has 28 bits, and is zero without an identifier.
    pub fn new(qos: u8, no_local: bool, keeps_retain: bool, id: u32) -> Self {
        Self(u32::from(qos) | u32::from(no_local) << 2 | u32::from(keeps_retain) << 3 | id << 4)
    }

    pub fn qos(self) -> u8 {
        (self.0 as u8 & 0b11).min(2)
    }

    pub fn no_local(self) -> bool {
        self.0 >> 2 & 1 == 1
    }

    /// Retain As Published.
    pub fn keeps_retain(self) -> bool {
        self.0 >> 3 & 1 == 1
    }

    pub fn id(self) -> Option<u32> {
        NonZeroU32::new(self.0 >> 4).map(NonZeroU32::get)
    }
}

/// Who has published a message. The store keeps these very bytes with a delayed will.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Publisher {
    /// Its session, if that is persistent.
    pub session: Optional<SessionId>,
    /// A hash of its identity, which is charged for a retained message.
    pub owner: Option<NonZeroU64>,
    pub max_retained: u32,
    /// A hash of its session's key, by which a group chooses a member.
    pub affinity: u32,
}

/// Names the will of an open connection, among those of one incarnation of a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct WillId(pub u64);

/// What becomes of a will when its connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum WillEnd {
    Discard,
    /// The store publishes it, and the shard routes its own copy when it has the answer.
    Publish,
    /// The store publishes it with a [`Notice::Will`] after its delay, if it has one, or when its
    /// session ends. It does not if that session is opened first, or the rules no longer allow it.
    Delay,
}

/// Names a publish for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecordId {
    pub incarnation: u64,
    pub request: u64,
}

/// When a record must be refused, so that it is not stored ahead of an earlier one which its
/// publisher is going to send again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Refuse {
    /// Then this one is [`Answer::InDoubt`] too.
    IfPreviousInDoubt,
    /// In any way.
    IfPreviousRefused,
    /// The shard has heard of such a refusal, which a restarted store may have forgotten.
    Always,
}

/// What a page of a queue has left out of what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Remainder {
    None,
    More,
    /// There is more, but only after some acknowledgements. The page is empty.
    Later,
}

protocol! {
    pub enum ToStore {
        /// `key` is a proposal for the shards' common hash key, unless they use it already.
        1 => Hello { incarnation: u64, next_request: u64, key: [u8; 16], key_in_use: bool },
        /// Finds the session whose key is the tail. With `creates`, it makes one if need be, and
        /// charges it to `owner`. Its limits are those of the role that its key and `listener` give
        /// it. The items are the first page of its subscriptions.
        ///
        /// A session that `is_held` stays until `Close`, or until the shard restarts, and then for
        /// `expiry_s`. Any other has the expiry [`NEVER`], and can be resumed while the disk fails.
        2 => Open {
            owner: u64,
            listener: u8,
            creates: bool,
            is_held: bool,
            expiry_s: u32,
        },
        /// Removes the session whose key is the tail, if there is one.
        3 => Discard,
        /// The tail is a filter. `with_retained`, the retained messages above QoS 0 join the
        /// queue. `group` is the session that queues for a shared filter.
        4 => Subscribe {
            session: SessionId,
            options: Options,
            with_retained: bool,
            group: Optional<SessionId>,
        },
        /// The tail is a filter.
        5 => Unsubscribe { session: SessionId },
        /// The tail is a [`Message`](crate::message::Message).
        ///
        /// A `receipt` is a packet id of QoS 2. The publisher's session keeps it until `Release`,
        /// and a second publish with it has no effect.
        ///
        /// `previous` says how many requests ago the same publisher's last unanswered record was.
        6 => Publish {
            publisher: Publisher,
            share_percent: u8,
            receipt: Option<NonZeroU16>,
            previous: Option<NonZeroU32>,
            refuse: Refuse,
        },
        /// A page of a queue, whose messages get their packet ids the first time that they are
        /// fetched. Those from [`Position::FIRST_RETAINED`] on lie beyond `after_retained`, and all
        /// others beyond `after` and up to `through`.
        7 => Fetch {
            session: SessionId,
            after: Optional<Position>,
            after_retained: Optional<Position>,
            through: Position,
            max_messages: u16,
        },
        8 => Acknowledge { session: SessionId, position: Position },
        /// A page of retained messages. The tail is a filter, and then the tail of the
        /// [`Answer::Scanned`] that ended the page before, if any.
        9 => Scan { filter_bytes: u16 },
        10 => Ping,
        /// The publisher has sent PUBREL.
        11 => Release { session: SessionId, receipt: NonZeroU16 },
        /// The client has the QoS 2 message, and from now on is owed only a PUBREL.
        12 => Received { session: SessionId, position: Position },
        /// The session's connection has ended.
        13 => Close { session: SessionId, new_expiry_s: Optional<u32> },
        /// Moves a message from a group's queue to the end of a member's.
        14 => Move { group: SessionId, position: Position, member: SessionId, options: Options },
        /// The page of a session's subscriptions that follows the filter in the tail.
        15 => Subscriptions { session: SessionId },
        /// Keeps a connection's will until `EndWill`. If its shard is gone before that, the store
        /// treats it as [`WillEnd::Delay`] says, at the latest when its key is opened or discarded.
        ///
        /// The tail is the key of the client's session, the marks of the authorities in its
        /// certificate's chain, and the [`Message`](crate::message::Message).
        30 => KeepWill {
            will: WillId,
            publisher: Publisher,
            delay_s: u32,
            key_bytes: u32,
            authorities: u8,
            listener: u8,
            address: Endpoint,
            has_assigned_id: bool,
        },
        /// Does nothing if there is no such will.
        31 => EndWill { will: WillId, end: WillEnd },
        /// Publishes a page of the wills that shards which are gone have kept for the clients
        /// without a client id of one identity. The tail is the key of such a client.
        32 => PublishLostWills,
        /// No connected member of the group can take that message. The tail has the [`SessionId`]s
        /// of the persistent ones. It stays in the queue if the group has any other member.
        33 => Decline { group: SessionId, position: Position },
        /// Follows a retained message whose topic does not have its owner's identity among its first
        /// [`NAMING_LEVELS`]. The tail is the kind of login, and the identity or the address.
        40 => NameOwner { owner: u64 },
        /// A bridge's peer has lost its session. So the bridge's receipts go, and the retained
        /// messages of its filters join its queue again.
        41 => ResetBridge { session: SessionId },
        /// A bridge's peer refuses that message for good. The tail says why, as in
        /// [`FromExport::SetAside`](crate::export::FromExport::SetAside).
        42 => SetAside { session: SessionId, position: Position },
        /// Keeps the tail, which is what a bridge knows of its peer's session.
        43 => KeepBridgeState { session: SessionId },
        44 => BridgeState { session: SessionId },
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FromStore {
    Notice(Notice),
    /// Belongs to the oldest request that is unanswered.
    Item(Item),
    Answer {
        request: u64,
        answer: Answer,
    },
}

// These three share one range of kinds, by which `FromStore` tells them apart.
protocol! {
    /// What the store says outside its answers.
    pub enum Notice {
        /// The reply to `Hello`.
        1 => Welcome { key: [u8; 16] },
        /// A session queues the messages of a filter. This precedes the answer to its `Subscribe`.
        2 => Interested { interest: Interest },
        3 => Uninterested { interest: Interest },
        /// Every interest has been told since `Welcome`.
        4 => Announced,
        /// The tail is a will or a presence event that the store has published by itself. Every
        /// shard is told, and delivers it to its own subscribers. `position` is as in
        /// [`Answer::Published`], and absent if the store had no room for it.
        5 => Will { position: Optional<Position>, affinity: u32 },
        /// The tail is the key of a group whose queue has passed to or from another role.
        31 => GroupChanged,
        /// The request that is answered next has taken that much work, far more than its size shows.
        33 => Costly { work: u32 },
        /// So much work takes about as long as a flush. Until this is told, it is [`MIN_FLUSH_WORK`].
        34 => Pace { flush_work: u32 },
        /// The store has ended the session whose key is the tail, or changed it if it is a bridge's.
        /// Its connection must be closed.
        20 => Ended { session: SessionId },
    }
}

protocol! {
    /// One row of a result.
    pub enum Item {
        /// Of `Open`. The tail is a filter.
        6 => Subscription { options: Options },
        /// Of `Fetch`. The tail is a [`Message`] with the QoS, the retain flag and the
        /// subscription identifiers that the session is to get.
        7 => Queued {
            position: Position,
            packet_id: NonZeroU16,
            duplicate: bool,
            is_received: bool,
            affinity: u32,
        },
        /// Of `Scan`. The tail is a [`Message`](crate::message::Message).
        8 => Retained,
    }
}

protocol! {
    /// How a request has ended. [`Answer::fits`] says which request can get which.
    pub enum Answer {
        /// For a request that has no result.
        9 => Done,
        /// With `has_more`, `Subscriptions` gives the next page, and is answered like this too.
        10 => Opened { session: SessionId, is_resumed: bool, has_more: bool },
        /// `at` is at or after the record's position. It is absent only while the store has never
        /// held anything.
        11 => Published { at: Optional<Position> },
        /// The session holds the receipt already, for the record `first`. After a restart of the
        /// store, that may be this very record.
        12 => AlreadyPublished { at: Optional<Position>, first: RecordId },
        /// `latest` is the last position that the store has given out.
        /// A queue `is_crowded` if it is half full, and will refuse publishers when it is full.
        13 => Fetched { latest: Position, remainder: Remainder, is_crowded: bool },
        /// With `has_more`, the tail is the topic after which the next page starts.
        14 => Scanned { has_more: bool },
        15 => Released { had_receipt: bool },
        /// `to` is the message's new position, unless it had left the group's queue already.
        16 => Moved { to: Optional<Position> },
        /// There was no room, in the store or in a queue that refuses, or the disk is failing.
        17 => Full,
        18 => NoSession,
        /// As `Full`, for a publish with a receipt while the disk is failing. A write that has
        /// failed may have landed, so the client must not give that packet id to another message.
        19 => InDoubt { was_in_failed_write: bool },
        /// With `has_more`, that identity has more. With `is_recovered`, no identity has any.
        30 => PublishedLostWills { has_more: bool, is_recovered: bool },
        /// The tail is that of the last `KeepBridgeState`, or empty.
        32 => BridgeState,
    }
}

impl Answer {
    /// Whether a correct store can give this answer to that request.
    pub fn fits(self, request: ToStore) -> bool {
        let is_result = match request {
            ToStore::Hello { .. } => return false,
            ToStore::Open { .. } | ToStore::Subscriptions { .. } => {
                matches!(self, Self::Opened { .. })
            }
            ToStore::Publish { .. } => matches!(
                self,
                Self::Published { .. } | Self::AlreadyPublished { .. } | Self::InDoubt { .. }
            ),
            ToStore::Fetch { .. } => matches!(self, Self::Fetched { .. }),
            ToStore::Scan { .. } => matches!(self, Self::Scanned { .. }),
            ToStore::Release { .. } => matches!(self, Self::Released { .. }),
            ToStore::Move { .. } => matches!(self, Self::Moved { .. }),
            ToStore::EndWill { .. } => matches!(self, Self::Published { .. } | Self::Done),
            ToStore::PublishLostWills => matches!(self, Self::PublishedLostWills { .. }),
            ToStore::BridgeState { .. } => self == Self::BridgeState,
            ToStore::Discard
            | ToStore::KeepWill { .. }
            | ToStore::Decline { .. }
            | ToStore::NameOwner { .. }
            | ToStore::ResetBridge { .. }
            | ToStore::SetAside { .. }
            | ToStore::KeepBridgeState { .. }
            | ToStore::Subscribe { .. }
            | ToStore::Unsubscribe { .. }
            | ToStore::Acknowledge { .. }
            | ToStore::Ping
            | ToStore::Received { .. }
            | ToStore::Close { .. } => self == Self::Done,
        };
        is_result || matches!(self, Self::Full | Self::NoSession)
    }

    /// Whether the request has not been carried out.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Full | Self::NoSession | Self::InDoubt { .. })
    }
}

impl Protocol for FromStore {
    #[inline]
    fn encode(&self, head: &mut [u8; MAX_HEAD_BYTES]) -> (u8, usize) {
        match self {
            Self::Notice(notice) => notice.encode(head),
            Self::Item(item) => item.encode(head),
            Self::Answer { request, answer } => {
                let (kind, mut length) = answer.encode(head);
                field::write(request, head, &mut length);
                (kind, length)
            }
        }
    }

    #[inline]
    fn decode(kind: u8, bytes: &[u8]) -> Option<(Self, usize)> {
        if let Some((answer, mut length)) = Answer::decode(kind, bytes) {
            let request = field::read(bytes, &mut length)?;
            return Some((Self::Answer { request, answer }, length));
        }
        if let Some((item, length)) = Item::decode(kind, bytes) {
            return Some((Self::Item(item), length));
        }
        Notice::decode(kind, bytes).map(|(notice, length)| (Self::Notice(notice), length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_from_the_store_has_one_meaning_and_survives_the_wire() {
        let bytes = [1; MAX_HEAD_BYTES];
        for kind in (1..=20).chain(30..=34) {
            let meanings = [
                Notice::decode(kind, &bytes).is_some(),
                Item::decode(kind, &bytes).is_some(),
                Answer::decode(kind, &bytes).is_some(),
            ];
            assert_eq!(meanings.iter().filter(|&&it| it).count(), 1, "kind {kind}");
            let (message, length) = FromStore::decode(kind, &bytes).unwrap();
            let mut head = [0; MAX_HEAD_BYTES];
            assert_eq!(message.encode(&mut head), (kind, length));
            assert_eq!(head[..length], bytes[..length]);
        }
    }

    #[test]
    fn an_optional_number_tells_zero_from_none() {
        for value in [None, Some(0), Some(u32::MAX)] {
            assert_eq!(Optional::from(value).get(), value);
        }
    }

    #[test]
    fn a_publisher_has_the_bytes_that_stored_wills_have() {
        let stored = [7u64.to_le_bytes(), [0; 8], [3, 0, 0, 0, 4, 0, 0, 0]];
        let session = SessionId::new(7).into();
        let publisher = Publisher { session, owner: None, max_retained: 3, affinity: 4 };
        assert_eq!(publisher.as_bytes(), stored.as_flattened());
    }
}
