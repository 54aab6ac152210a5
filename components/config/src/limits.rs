//! How much of the heap is kept free.

use bulkhead_protocol_control::operator::MAX_ANSWER_BYTES;
use bulkhead_settings::MAX_BLOB_BYTES;

/// A vector that grows by doubling holds up to three times its content while it moves.
pub const ENCODING_FACTOR: usize = 3;

/// Enough to hand out a part of the settings and to receive a status. A mailbox keeps a copy of each
/// document until its peer has read it, so nothing is sent while the heap has less.
pub const RESERVED_BYTES: usize = ENCODING_FACTOR * (MAX_BLOB_BYTES + MAX_ANSWER_BYTES);
