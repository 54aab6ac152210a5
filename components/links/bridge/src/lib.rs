//! A bridge: an MQTT client of a local shard and of another broker, its *peer*.
//!
//! It keeps no message. Packet ids and acknowledgements pass from one session to the other, so a
//! message leaves one broker's disk only once it is on the other's. `docs/internals/bridge.md`
//! explains the rest.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod blocklist;
mod component;
mod copies;
mod counters;
mod echoes;
mod failure;
mod fingerprint;
mod ids;
mod incoming;
mod keep_alive;
mod link;
mod local;
mod loops;
mod negotiation;
mod outgoing;
mod peer_sessions;
mod reader;
mod refusals;
mod relay;
mod shard;
mod subscriber;
mod topics;
mod turn;
mod writer;

pub use component::Bridge;
