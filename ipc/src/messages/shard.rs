//! Between broker shards, on the `shards` channels. Tails may have any length: they travel
//! through `bulkhead_routing::Conduit`.

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::store::{Interest, Position};
use crate::protocol;

/// Names a connection to its own shard. Once that has ended, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ticket {
    pub slot: u32,
    pub serial: u32,
}

impl Ticket {
    pub const NOBODY: Self = Self { slot: u32::MAX, serial: 0 };
}

/// How far a shard must have come before it answers [`ShardMessage::Sync`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Depth {
    /// It has acted on all that the asker sent before.
    Mesh,
    /// It has also acted on all that the store had done by then.
    Store,
}

protocol! {
    /// The same in both directions. A `name` is the keyed hash of a session's key.
    pub enum ShardMessage {
        /// The tail is a [`Message`](super::store::Message). `position` is zero unless the store
        /// has it.
        1 => Publish { publisher: Ticket, position: Position },
        /// The sender has subscribers to a filter.
        2 => Interested { interest: Interest },
        /// Takes back one `Interested`.
        3 => Uninterested { interest: Interest },
        /// The sender has told all its interests and names since either side started.
        4 => Announced,
        /// To a name's home. `Granted` follows, from there or from the holder's shard.
        5 => Claim { name: u64, claimant: Ticket },
        /// To a home that has restarted. It yields to any other claim.
        6 => Reclaim { name: u64, holder: Ticket },
        7 => Release { name: u64, holder: Ticket },
        /// From a home: end the holder, and grant its name once its will has gone out.
        8 => Evict { holder: Ticket, successor_core: u8, successor: Ticket },
        9 => Granted { claimant: Ticket },
        /// A subscriber lags. The publisher waits until each of these has had its `Proceed`.
        10 => Hold { publisher: Ticket },
        11 => Proceed { publisher: Ticket },
        12 => Sync { depth: Depth, round: u64 },
        13 => Synced { depth: Depth, round: u64 },
    }
}
