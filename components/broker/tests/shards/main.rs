//! Real shards and the real store, joined by real rings, with model clients and virtual time.

mod client;
mod hosted;
mod rig;

mod flow;
mod misbehaving;
mod packets;
mod persistence;
mod random;
mod replay;
mod restarts;
mod routing;
mod rules;
mod sessions;
