//! The kernel as the image carries it: the portable library, its start from the plan, and one
//! architecture. `arch/mod.rs` and `traps/mod.rs` say what an architecture provides.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod arch;
mod arena;
mod boot;
mod fatal;
mod last_screen;
mod spaces;
mod traps;
