//! The store: persistent sessions with their subscriptions and queues, and retained messages.
//!
//! It answers the requests of `bulkhead_ipc::messages::store` from its heap, so what it holds ends
//! with it. It trusts the shards to apply the topic rules, and for nothing else: one that breaks
//! the protocol is no longer listened to.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod queue;
mod retained;
mod shard;
mod store;
mod worker;

pub use worker::DbWorker;
