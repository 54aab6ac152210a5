//! An architecture's clock, interrupt controller, page tables and serial port. Nothing here runs a
//! task, so the kernel can use all of it while it ends.
//!
//! `AddressSpace::probe` follows the real tables for one address, which is all that the survey needs.

/// Only the same architecture's `traps` use more of it than is named below.
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
pub mod current;

pub use current::{
    AddressSpace, EmergencyConsole, configure, halt, is_configured, now_ns, reset, stop_other_cores,
};
