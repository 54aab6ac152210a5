//! The part of the kernel that knows no architecture: tasks, the scheduler and the system calls.
//! It has no `unsafe`, and its tests run on the host. `main.rs` is the rest.
//!
//! The kernel trusts the loader, and nothing that a task passes to it. It creates nothing after
//! boot, never follows a task's pointer, and runs each entry to its end with interrupts off.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod apic_mode;
mod calls;
mod lines;
mod scheduler;
mod survey;
mod system;
mod task;
mod timer;

use bulkhead_abi::{PortWidth, Words};
use bulkhead_plan::Launch;

pub use lines::Lines;
pub use scheduler::{Dispatch, Scheduler, Thread, Trap, Unsupervised};
pub use survey::{Found, Frames, Probe, Survey};
pub use system::{CoreLoad, System};
pub use task::Task;
pub use timer::Timer;

/// What the scheduler and the system calls need of the hardware.
pub trait Machine {
    fn now_ns(&self) -> u64;
    /// Makes another core enter the kernel with [`Trap::Tick`].
    fn kick(&self, core: u16);
    fn read_port(&self, port: u16, width: PortWidth) -> u32;
    fn write_port(&self, port: u16, width: PortWidth, value: u32);
    /// Calls never overlap, on whichever cores they are made.
    fn mask_line(&self, line: u8, masked: bool);
    /// Stops every core, and resets the machine or switches it off.
    fn end(&self, powers_off: bool);
}

/// The registers of a task that is not running.
pub trait Registers {
    fn set_results(&mut self, results: Words);
    /// Leaves nothing of what they held.
    fn reset(&mut self, launch: &Launch, epoch: u16);
}
