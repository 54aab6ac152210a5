//! What all exports share: their end of the link's queue in the store, and the record of their
//! attempts to deliver.

#![no_std]

extern crate alloc;

mod attempts;
mod queue;
mod queued;
mod quote;
mod reader;

pub use attempts::Attempts;
pub use queue::Queue;
pub use queued::{Layout, Queued};
pub use quote::quote;
pub use reader::Read;
