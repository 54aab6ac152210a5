//! The messages between broker shards and the components that serve them. Each module is one kind
//! of channel, except `group`, `message` and `presence`, which several of them carry.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod bridge;
pub mod export;
pub mod group;
pub mod login;
pub mod message;
pub mod presence;
pub mod replay;
pub mod shard;
pub mod store;
pub mod telemetry;
pub mod websocket;
