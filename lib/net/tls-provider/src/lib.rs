//! What `tls-handshake` and `tls-client` both need around rustls: its algorithms, keys that stay in
//! the signer, and the way out for records and traffic secrets.

#![no_std]

extern crate alloc;

pub mod extraction;
mod provider;
pub mod schemes;

pub use provider::provider;
