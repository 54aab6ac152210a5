//! Between an instance of `bridge` and its shard, on the `bridges` channel.
//!
//! The channel carries one MQTT 5 connection at a time. The shard takes the bridge's name and rules
//! from the settings and from the channel, and nothing from the CONNECT. That has either the client
//! id [`BRIDGE_CLIENT_ID`](crate::store::BRIDGE_CLIENT_ID) and resumes the bridge's session for
//! ever, or no client id, and then the connection can only publish.
//!
//! Each `Open` is answered by one `Closed`, and the next `Open` must wait for that. The shard sends
//! data on credit. It holds the bridge back by leaving the ring unread.

use core::num::NonZeroU16;

use bulkhead_ipc::protocol;

pub use crate::export::MAX_REASON_BYTES;
use crate::store::MAX_BRIDGE_STATE_BYTES;

/// The longest tail of [`ToShard::KeepState`]. It fits into one message on the ring.
pub const MAX_STATE_BYTES: usize = 15 * 1024;
const _: () = assert!(MAX_STATE_BYTES <= MAX_BRIDGE_STATE_BYTES);

protocol! {
    pub enum ToShard {
        /// The connection starts with the credit of any stream.
        1 => Open,
        /// The tail is the next bytes.
        2 => Data,
        3 => Credit { bytes: u32 },
        4 => Close,
        /// In place of a PUBACK or a PUBREC: the peer will never take that message. The tail says why.
        5 => SetAside { packet_id: NonZeroU16 },
        /// Answered by `State`. Only one of these and of `KeepState` may be unanswered.
        6 => ReadState,
        /// The tail is what the bridge knows of its sessions at its peers, which only it can read.
        /// With `is_new_session`, the peer's packet ids mean other messages than before, and it may
        /// lack the retained ones. Answered by `StateKept`.
        7 => KeepState { is_new_session: bool },
        /// The shard sends the session's messages only from here on.
        8 => Start,
        /// Once the store has refused a message of the bridge's, the shard refuses every later one
        /// until this comes. None may be unanswered.
        9 => Resume,
    }
}

protocol! {
    pub enum FromShard {
        /// The tail is the next bytes.
        1 => Data,
        2 => Closed,
        /// The tail is that of the last `KeepState`, or empty.
        3 => State,
        4 => StateKept,
    }
}
