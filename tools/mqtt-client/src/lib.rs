//! The host's MQTT client. It sends any packet that it is given, shows each one that arrives, and
//! answers none by itself.
//!
//! A [`Stream`] is one connection on any socket, and a [`Link`] is one that blocks until a deadline.

mod link;
mod stream;

pub use link::Link;
pub use stream::{Stream, Tls, closed, parse};
