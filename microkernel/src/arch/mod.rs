//! All that the rest of the kernel knows of an architecture.
//!
//! An architecture also provides the entry point `_start`, which leads to `boot::first_core` or
//! `boot::further_core`, and feeds each trap to the core's `Scheduler`. Its `AddressSpace::probe`
//! follows the real tables for one address, which is all that the survey needs of it.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod current;

pub use current::{
    AddressSpace, Context, Core, EmergencyConsole, configure, halt, is_configured, now_ns, reset,
    stop_other_cores,
};
