//! The limits that several parts share. Any other is at the top of the file that enforces it, and
//! `docs/reference/mqtt.md` gives them all to users.

use core::time::Duration;

/// The budget for an idle connection in all of the shard's tables, which is what it is charged.
pub const CONNECTION_BYTES: usize = 168;
/// A longer packet has its memory set aside when its header arrives, or waits until it can.
pub const LARGE_PACKET_BYTES: usize = 32 * 1024;
/// Moving this much counts as progress, so that a trickle cannot hold others up for ever.
pub const PROGRESS_BYTES: usize = 32 * 1024;
/// A client that is in the way of others is disconnected this long after its last progress. It
/// outlasts three retransmission time-outs in a row (RFC 6298).
pub const ABANDON_AFTER: Duration = Duration::from_secs(8);
/// An account that has used up its share may keep its buffers for this long in a tight heap.
pub const BUFFER_GRACE: Duration = Duration::from_secs(2);
/// From a CONNECT, or from the last page of its session's filters, to its CONNACK.
pub const CONNACK_DEADLINE: Duration = Duration::from_secs(10);
/// How often whatever waits for time or memory is looked at again.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
