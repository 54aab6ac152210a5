//! The NATS client protocol, and JetStream's answer to a publish. It does no I/O and keeps no state.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod client;
pub mod escape;
pub mod jetstream;
pub mod server;
#[cfg(test)]
mod tests;
