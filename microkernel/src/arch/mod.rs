//! All that the rest of the kernel knows of an architecture.
//!
//! An architecture also provides the entry point `_start`, which leads to `boot::first_core` or
//! `boot::further_core`, and feeds each trap to the core's `Scheduler`.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as current;

pub use current::{
    AddressSpace, Context, Core, EmergencyConsole, configure, halt, now_ns, stop_other_cores,
};
