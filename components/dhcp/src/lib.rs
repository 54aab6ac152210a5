//! Decides the machine's address, and tells every netstack.
//!
//! It is the only parser of DHCP. It trusts its settings. It checks the form of everything else,
//! but DHCP cannot tell a server from an impostor on the same link.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod client;
mod component;
mod message;

pub use component::Dhcp;
