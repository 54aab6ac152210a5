//! One shard of the MQTT broker: the connections of one core, their subscriptions and rules, and
//! the session names whose home is here.
//!
//! It trusts the record layer for a connection's identity, and `config` for the roles. Clients,
//! the other shards and the store may send anything: whatever they send is checked, and the topic
//! rules are applied again where a message leaves.
//!
//! Bytes come in through `intake`, which hands packets to `session`, `publish` and `subscribe`.
//! What must wait for the store goes through `store` and comes back in `answers`; what must wait
//! for other shards goes through `mesh` and comes back in `peers`. `deliver` puts messages in a
//! connection's `outbox`, and `egress` sends them as credit allows. `replay` fills outboxes from the
//! telemetry log.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod access;
mod answers;
mod broker;
mod claims;
mod connection;
mod counters;
mod deliver;
mod egress;
mod intake;
mod label;
mod limits;
mod mesh;
mod outbox;
mod parcel;
mod peers;
mod publish;
mod replay;
mod session;
mod store;
mod subscribe;

pub use broker::{Broker, Links};
