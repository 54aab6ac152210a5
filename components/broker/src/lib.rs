//! One shard of the MQTT broker: the connections of one core, their subscriptions and rules, and
//! the session names and shared groups whose home is here.
//!
//! Clients, the other shards and the store may send anything, so whatever they send is checked.
//!
//! The shard is made of parts, each a folder with private state. A part uses only those below it in
//! this table, which `tests/shards/layers.rs` enforces, and is given them as arguments. What must
//! go back up is a value that it returns or queues, and `broker` hands it on.
//!
//! | Part | Owns | Gives |
//! |---|---|---|
//! | `broker` | the other parts | the order of work in a poll |
//! | `admin` | the channel for commands | lists of clients, presence events |
//! | `ingress` | the inputs that wait | whole packets, at the rate of their role |
//! | `sessions` | logins, session names, takeovers | CONNACKs, wills |
//! | `subscriptions` | pending SUBSCRIBEs, memberships of groups | SUBACKs |
//! | `publishers` | what QoS 2 has delivered already | messages to route, PUBACKs |
//! | `replay` | the channel to the telemetry log | its messages |
//! | `groups` | the shared groups at home here | a member for each message |
//! | `egress` | slow subscribers, reads from the store | full outboxes, then bytes |
//! | `routing` | subscriptions, the peers' interests | destinations |
//! | `store`, `shards` | the channels to `dbworker` and the other cores | typed answers, due steps |
//! | `transport` | the channels to the record layer and `websocket` | streams |
//! | `connections` | the dense table, timers | a `Slot` and a `ConnectionId` |
//! | `input`, `outbox` | one connection's bytes in, and its messages out | |
//! | `auth` | roles, rules, revocations | a `Principal`, and grants |
//! | `watch` | what operators' watches have seen | |
//! | `accounts` | what each identity holds | its share of memory, of the store's pipeline and of a poll |
//!
//! The files beside these folders hold the types that the parts share, such as the `Turn`
//! with the time, the counters and the budget.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod accounts;
mod admin;
mod auth;
mod bridges;
mod broker;
mod cause;
mod connections;
mod counters;
mod egress;
mod groups;
mod ids;
mod ingress;
mod input;
mod limits;
mod memory;
mod message;
mod outbox;
mod peers;
mod publishers;
mod replay;
mod routing;
mod sessions;
mod shards;
mod step;
mod stop;
mod store;
mod subscriptions;
mod terms;
#[cfg(test)]
mod testing;
mod transport;
mod turn;
mod violation;
mod watch;

pub use broker::Broker;
