//! What components say to each other: one module for each kind of channel.

pub mod control;
pub mod frames;
pub mod stream;
