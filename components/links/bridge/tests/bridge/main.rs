//! Bridges with a real shard and a real store.

mod client;
mod compartment;
mod connecting;
mod incoming;
mod mosquitto;
mod node;
mod outgoing;
mod peer;
mod two_brokers;
