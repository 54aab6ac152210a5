//! One core's Ethernet, ARP, NDP, IPv4, IPv6, ICMP, UDP and TCP.
//!
//! It owns that core's connections, gives out their handles, and turns frames into the byte
//! streams of [`bulkhead_protocol_net::stream`]. Core 0's also opens connections for
//! `connector`. It trusts its settings, `dhcp` for the address, and `dns` for the addresses of names.
//! It trusts no frame, and lets a layer above touch only the connections that it owns.
//!
//! Frames and messages change a connection's state and put it in line. Its turn then does all that
//! is due, so a batch of events costs one acknowledgement and as few segments as will hold the data.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod addressing;
mod buffer;
mod connections;
mod counters;
mod datagrams;
mod deferral;
mod host;
mod layer;
mod listener;
mod memory;
mod net;
mod outgoing;
mod owner;
mod stack;
mod tcp;
mod upkeep;

pub use stack::Netstack;
