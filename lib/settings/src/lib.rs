//! The settings as an image carries them, and each component's part.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod parts;

pub use parts::*;
