//! What components say to each other: one module for each kind of channel.

pub mod control;
pub mod frames;
pub mod services;
pub mod stream;
pub mod tls;
