//! Between broker shards, on the `shards` channels. Tails may have any length: they travel
//! through a `bulkhead_ipc::BufferedChannel`.

use core::num::NonZeroU64;

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::store::{Interest, NonZeroBits, Optional, Options, Position, RecordId, SessionId};

/// A connection's place in the dense tables of its core. The next connection may use it again.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Slot(pub u32);

/// Names a connection to its own shard. Once that has ended, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ConnectionId {
    pub slot: Slot,
    pub serial: u32,
}

/// The bits are inverted, as no connection has the last slot.
impl NonZeroBits for ConnectionId {
    fn to_bits(self) -> NonZeroU64 {
        let bits = u64::from(self.slot.0) << u32::BITS | u64::from(self.serial);
        NonZeroU64::new(!bits).unwrap_or(NonZeroU64::MIN)
    }

    fn from_bits(bits: NonZeroU64) -> Self {
        let bits = !bits.get();
        Self { slot: Slot((bits >> u32::BITS) as u32), serial: bits as u32 }
    }
}

/// A keyed hash of the key of a session or a group. Clients can neither make two agree, nor choose
/// the shard that is its *home*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Name(pub u64);

/// How far a shard must have come before it answers [`ShardMessage::Sync`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Depth {
    /// It has acted on all that the asker sent before.
    Shard,
    /// It has also acted on all that the store had done by then.
    Store,
}

/// One message that a group has given to a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Share {
    pub group: Name,
    pub number: u64,
}

/// The most requests that a shard has had with the store since it last said so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoreUse {
    /// The key of the account that has had the most.
    pub busiest: u64,
    pub busiest_requests: u32,
    pub others_requests: u32,
}

protocol! {
    /// The same in both directions.
    pub enum ShardMessage {
        /// The tail is a [`Message`](crate::message::Message), which has a `position` if the store
        /// has it. For `affinity`, see [`Publisher`](crate::store::Publisher).
        1 => Publish {
            publisher: Optional<ConnectionId>,
            position: Optional<Position>,
            affinity: u32,
            /// The key of the publisher's account, or zero if there is no publisher.
            account: u64,
        },
        /// The sender has subscribers to a filter.
        2 => Interested { interest: Interest },
        /// Takes back one `Interested`.
        3 => Uninterested { interest: Interest },
        /// The sender has told all its interests and names since either side started.
        4 => Announced { incarnation: u64 },
        /// To a name's home. `Granted` follows, from there or from the holder's shard.
        5 => Claim { name: Name, claimant: ConnectionId },
        /// To a home that has restarted. It yields to any other claim.
        6 => Reclaim { name: Name, holder: ConnectionId },
        7 => Release { name: Name, holder: ConnectionId },
        /// From a home: end the holder, and grant its name once its will has gone out.
        8 => Evict { holder: ConnectionId, successor_core: u8, successor: Optional<ConnectionId> },
        9 => Granted { claimant: ConnectionId },
        /// A subscriber lags. The publisher waits until each of these has had its `Proceed`.
        10 => Hold { publisher: ConnectionId },
        11 => Proceed { publisher: ConnectionId },
        12 => Sync { depth: Depth, round: u64 },
        13 => Synced { depth: Depth, round: u64 },
        /// Like `Publish`, at QoS 2 from a persistent session. A repeat comes from a client that
        /// sent it again, and counts only where the first has not arrived.
        14 => PublishOnce {
            publisher: Optional<ConnectionId>,
            position: Optional<Position>,
            affinity: u32,
            account: u64,
            record: RecordId,
            is_repeat: bool,
        },
        /// To a group's home. The tail is the group's key.
        15 => Join {
            member: ConnectionId,
            options: Options,
            /// The member's own, if it is persistent.
            session: Optional<SessionId>,
            role: u8,
            /// The key of the member's account.
            account: u64,
            affinity: u32,
        },
        /// The answer to `Join`. `session` is the group's, if it has one.
        16 => Joined {
            member: ConnectionId,
            group: Name,
            is_admitted: bool,
            session: Optional<SessionId>,
        },
        /// The member takes no more. If it `is_gone`, it will settle nothing either.
        17 => Leave { member: ConnectionId, group: Name, is_gone: bool },
        /// From a group's home. The tail is a message. Above QoS 0, or if the store has it,
        /// `Settle` follows.
        18 => Assign {
            member: ConnectionId,
            share: Share,
            options: Options,
            /// Where the store has it for the group, if it does.
            session: Optional<SessionId>,
            position: Optional<Position>,
            publisher_core: u8,
            publisher: Optional<ConnectionId>,
        },
        /// The member has acknowledged it, or else cannot take it.
        19 => Settle { member: ConnectionId, share: Share, is_declined: bool },
        /// The member has stalled, or the group has failed it, so it is to be closed.
        20 => Expel { member: ConnectionId, has_stalled: bool },
        /// The sender has not routed that record, though the store may turn out to have it.
        21 => Skipped { record: RecordId },
        /// From the home of a name: the store has ended that session, so its connection must close.
        22 => SessionEnded { holder: ConnectionId, session: SessionId },
        /// All shards share the store's commits, so each must know who else uses them.
        40 => UsesStore { report: StoreUse },
        /// That account's messages have taken more than their share of one of the sender's polls.
        41 => SlowDown { account: u64 },
    }
}
