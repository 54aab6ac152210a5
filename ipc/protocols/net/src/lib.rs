//! The messages between the network driver, the netstack and the layers above it. Each module is
//! one kind of channel.

#![cfg_attr(not(test), no_std)]

pub mod addressing;
pub mod connections;
pub mod datagrams;
pub mod frames;
pub mod names;
pub mod outbound;
pub mod secrets;
pub mod stream;
pub mod tls;
pub mod tls_client;
