//! On x86_64 a trap calls the kernel, which returns into the task that it has chosen.

mod context;
mod descriptors;
mod entry;
mod exceptions;
mod per_core;

pub use context::Context;
pub use per_core::Core;
