//! Reads the two kinds of file in which Mosquitto saves its sessions and messages.
//!
//! It does no I/O, and trusts no file to be well-formed.

pub mod chunks;
mod saved;
pub mod sqlite;

pub use saved::{Client, Entry, Message, Saved, Session};
