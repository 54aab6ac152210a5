//! On aarch64 the kernel calls a task, which returns at its next trap.

mod context;
mod entry;
mod exceptions;
mod per_core;

pub use context::Context;
pub use per_core::Core;
