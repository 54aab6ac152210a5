//! The netstack on real rings and virtual time, with the test as its driver and its other peers.

mod applying;
mod closing;
mod connecting;
mod flow;
mod ipv6;
mod layers;
mod network;
mod opening;
mod peer;
mod receiving;
mod rig;
mod sending;
mod transfers;
