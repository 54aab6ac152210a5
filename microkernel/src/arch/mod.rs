//! All that the rest of the kernel knows of an architecture.
//!
//! An architecture also provides the entry point `_start`, which leads to `boot::first_core` or
//! `boot::further_core`, and feeds each trap to the core's `Scheduler`. Its `AddressSpace::probe`
//! follows the real tables for one address, which is all that the survey needs of it.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as current;

pub use current::{
    AddressSpace, Context, Core, EmergencyConsole, configure, halt, is_configured, now_ns, reset,
    stop_other_cores,
};
