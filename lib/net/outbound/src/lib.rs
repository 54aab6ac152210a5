//! A link's stream to a destination that its settings name. `connector` does the work: names, TCP
//! and TLS.
//!
//! In each poll, a link calls [`Outbound::poll`] first and [`Outbound::flush`] last. In between it
//! looks at [`Outbound::state`], and reads and writes as on a socket that never blocks.

#![cfg_attr(not(any(test, feature = "fake")), no_std)]

extern crate alloc;

mod backoff;
mod failure;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod stream;
#[cfg(test)]
mod tests;

pub use backoff::Backoff;
pub use bulkhead_protocol_net::outbound::Cause;
pub use failure::Failure;
pub use stream::{MAX_UNCONSUMED_BYTES, Outbound, SEND_BUFFER_BYTES, State};
