//! Between each export and the store, on the `queue` channels.
//!
//! The store knows an export by its channel, and shows it only its own link's queue. It shows only
//! what is committed and has not expired, in the order of publication. Reading changes nothing, so
//! an export need keep no message: it can read each again until it has said that it is taken.
//!
//! The store deals with requests in order. Each side starts with [`FromExport::Hello`] and
//! [`ToExport::Welcome`], also after the other has restarted. The store may then have lost the
//! latest [`FromExport::Taken`] and [`FromExport::SetAside`], so the export forgets all that it was
//! shown, and begins again at the head of the queue.

#[cfg(feature = "model")]
pub mod model;

use core::fmt;

use bulkhead_ipc::protocol;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::store::{Optional, Position};

/// The longest tail from the store.
pub const PIECE_BYTES: usize = 16 * 1024;
/// Of [`FromExport::SetAside`].
pub const MAX_REASON_BYTES: usize = 200;

/// Names a message of one link to the other side, which can tell a repeat by it.
///
/// It stays the same across restarts, power cuts and restores. No other message gets it: not that
/// of another link or disk, nor one that is stored after a restore, nor this one if an operator has
/// it sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct MessageId(pub [u8; 16]);

impl MessageId {
    /// `nonce` is a random number that no other message at that position has.
    pub fn new(nonce: u64, position: Position) -> Self {
        Self((u128::from(nonce) << 64 | u128::from(position.get())).to_be_bytes())
    }
}

/// 32 hexadecimal digits.
impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

protocol! {
    /// Only `Fetch` and `Read` may name a position beyond the last that was shown since `Hello`.
    pub enum FromExport {
        1 => Hello,
        /// Asks for a page: the messages beyond `after`, or from the head of the queue. It ends at
        /// `max_messages`, or with the message that takes the sum of their `bytes` to `max_bytes`.
        2 => Fetch { after: Optional<Position>, max_messages: u16, max_bytes: u32 },
        /// Asks for a part of a message's encoding. What lies beyond its end is left out.
        3 => Read { position: Position, offset: u32, bytes: u32 },
        /// The other side has every message up to this one, except those that have been set aside.
        /// It has no answer, and is committed a little later.
        4 => Taken { through: Position },
        /// The other side refuses this message for good. The tail says why, in UTF-8. It has no
        /// answer, and is committed no later than any request that follows it.
        5 => SetAside { position: Position },
        /// Notes where the batch ends that is about to be sent, so that it can have the same bounds
        /// after a restart. It is answered once it is committed, with all that came before it.
        6 => EndBatch { through: Position },
    }
}

protocol! {
    pub enum ToExport {
        /// `batch_end` is that of the last `EndBatch`, while any of that batch is still queued.
        1 => Welcome { batch_end: Optional<Position> },
        /// Of `Fetch`. `bytes` is the length of its encoding as a
        /// [`Message`](crate::message::Message), and the tail is the first [`PIECE_BYTES`] of that.
        2 => Message { position: Position, id: MessageId, unix_ms: u64, bytes: u32 },
        /// Ends the answer to `Fetch`. Without `has_more`, the page has reached the queue's end.
        3 => PageEnd { has_more: bool },
        /// Comes once after a page has reached the queue's end, when a message has been added.
        4 => Available,
        /// Of `Read`. The tail is the next bytes.
        5 => Piece,
        /// Ends the answer to `Read`. With `is_gone` it is cut short, because the message has
        /// expired or has been deleted.
        6 => ReadEnd { is_gone: bool },
        7 => BatchEnded,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_32_digits() {
        let id = MessageId::new(0xab, Position::new(0x1f).unwrap());
        assert_eq!(id.to_string(), "00000000000000ab000000000000001f");
    }
}
