//! The protection of TLS records after the handshake (RFC 8446, 5), for both ends of a connection.
//!
//! It owns the nonces and the life of each key. Its user frames the records, keeps the expanded
//! keys, and decides which messages may follow the handshake.

#![no_std]

extern crate alloc;

mod keys;
mod protection;
mod tls12;
pub mod wire;

pub use keys::{Direction, Key, Keys, Traffic};
pub use protection::Protection;
