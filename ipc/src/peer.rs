//! The name of an instance.

use alloc::string::String;

/// The instance at the other end of a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// `PROGRAM`, `PROGRAM.CORE` for a per-core program, or `PROGRAM.NUMBER` for one of a pool.
    pub name: String,
    pub program: String,
    pub core: usize,
}
