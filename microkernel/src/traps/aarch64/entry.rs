//! The ways into the kernel and out of it. A task runs as a call that returns at its next exception.

use core::arch::global_asm;
use core::mem::offset_of;

use super::exceptions;
use crate::arch::current::serial;

/// A task's general registers.
#[derive(Default)]
#[repr(C)]
pub struct Frame {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    /// Zero is EL0, with nothing masked.
    pub state: u64,
}

/// Which of a task's vectors was taken (D1.3.1).
pub const SYNCHRONOUS: u64 = 0;
pub const INTERRUPT: u64 = 1;

const _: () = assert!(offset_of!(Frame, sp) == 248 && offset_of!(Frame, pc) == 256);

// What the entry point calls, in `boot`.
unsafe extern "C" {
    fn first_core(plan: *const u8, plan_bytes: usize) -> !;
    fn further_core() -> !;
}

global_asm!(
    include_str!("entry.s"),
    first_core = sym first_core,
    further_core = sym further_core,
    own_exception = sym exceptions::in_kernel,
    serial_port = sym serial::PORT,
);

unsafe extern "C" {
    /// Gives the vector. The task's space and vector registers must be loaded.
    pub fn run_task(frame: &mut Frame) -> u64;
}
