//! A link's stream to one of its destinations, on the `outbound` channel between each instance of
//! a bridge or an export and `connector`.
//!
//! A link has one stream at a time. It names no host, only a destination's place in its own
//! settings, and those also decide whether there is TLS. The link numbers its streams, and both
//! sides ignore a message about any but the latest.
//!
//! Data flows on credit in both directions. So each side can always read its ring, and neither
//! direction holds up the other.

use bulkhead_ipc::protocol;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::stream::Ending;

/// What the connector may send on a new stream before any [`ToConnector::Credit`], and the most
/// that it may ever have unspent. The link has no credit at first.
pub const WINDOW_BYTES: u32 = 48 * 1024;

/// The longest tail of [`FromConnector::Ended`].
pub const MAX_EXPLANATION_BYTES: usize = 400;

/// Why a stream has ended, or never began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Cause {
    /// The peer has closed it in good order, and all that it sent has arrived.
    Closed,
    Reset,
    /// Nothing listens on that port.
    Refused,
    Unreachable,
    TimedOut,
    /// The name has no address, or no name server says so.
    Unresolved,
    /// The settings do not name the destination, or its address may not be used.
    Forbidden,
    Tls,
    /// A component on the way has restarted, or the machine's address has changed.
    Interrupted,
}

impl Cause {
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::Closed => "the other side closed the connection",
            Self::Reset => "the other side reset the connection",
            Self::Refused => "the connection was refused",
            Self::Unreachable => "the host cannot be reached",
            Self::TimedOut => "the other side does not answer",
            Self::Unresolved => "the name has no address",
            Self::Forbidden => "the settings do not allow this destination",
            Self::Tls => "TLS failed",
            Self::Interrupted => "the appliance's own network was interrupted",
        }
    }
}

protocol! {
    pub enum ToConnector {
        /// Aborts the former stream. With `after_greeting`, TLS waits for `StartTls`.
        1 => Open { stream: u32, destination: u8, after_greeting: bool },
        /// The answer to [`FromConnector::Greeting`].
        2 => StartTls { stream: u32 },
        /// The tail is the next bytes, at most [`crate::stream::MAX_DATA_BYTES`].
        3 => Data { stream: u32 },
        /// The connector may send that many bytes more.
        4 => Credit { stream: u32, bytes: u32 },
        5 => Close { stream: u32, ending: Ending },
    }
}

protocol! {
    pub enum FromConnector {
        /// TCP is established, and TLS is still to come. Until `Opened`, data is not authentic, and
        /// the link gets no credit.
        1 => Greeting { stream: u32 },
        /// The stream is established, with TLS if the destination has it.
        2 => Opened { stream: u32 },
        3 => Data { stream: u32 },
        /// The link may send that many bytes more.
        4 => Credit { stream: u32, bytes: u32 },
        /// It follows all data. The tail says what happened, in UTF-8, for the operator.
        5 => Ended { stream: u32, cause: Cause },
    }
}
