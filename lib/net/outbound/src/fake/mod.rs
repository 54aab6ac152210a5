//! Stand-ins for the connector, for the links' tests. Neither does TLS.

mod memory;
mod sockets;

pub use memory::{FakeConnector, Request};
pub use sockets::SocketConnector;
