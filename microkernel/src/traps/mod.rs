//! How an architecture's cores enter the kernel and leave it. Each feeds its traps to its `Scheduler`.
//!
//! This also provides the entry point `_start`, which leads to the symbol `first_core` or
//! `further_core`. `boot` defines both.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod current;

pub use current::{Context, Core};
