//! A task's fixed rights, and the atomics through which cores talk about it.

use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};

use bulkhead_abi::{FaultKind, TaskStatus};
use bulkhead_plan::{self as plan, Capability};

/// The last that a task's supervisor has ordered. The task's own core carries it out.
pub(crate) mod order {
    pub const NONE: u8 = 0;
    /// It holds until the next order.
    pub const STOP: u8 = 1;
    pub const RESTART: u8 = 2;
}

/// On cache lines of its own, because other cores write `pending`.
#[repr(align(64))]
pub struct Task<'a> {
    pub plan: plan::Task<'a>,
    pub(crate) capabilities: &'a [Capability],
    pub(crate) pending: AtomicU32,
    pub(crate) order: AtomicU8,
    pub(crate) unserved_lines: AtomicU32,
    // Only the task's own core writes the rest.
    pub(crate) serves_lines: AtomicBool,
    pub(crate) fault: AtomicU8,
    pub(crate) restarts: AtomicU32,
    pub(crate) waits: AtomicU64,
    pub(crate) cpu_time_ns: AtomicU64,
    pub(crate) switches: AtomicU64,
    pub(crate) kicks: AtomicU64,
}

impl<'a> Task<'a> {
    /// `capabilities` is `plan.capabilities`, decoded.
    pub fn new(plan: plan::Task<'a>, capabilities: &'a [Capability]) -> Self {
        Self {
            plan,
            capabilities,
            pending: AtomicU32::new(0),
            order: AtomicU8::new(order::NONE),
            unserved_lines: AtomicU32::new(0),
            serves_lines: AtomicBool::new(true),
            fault: AtomicU8::new(0),
            restarts: AtomicU32::new(0),
            waits: AtomicU64::new(0),
            cpu_time_ns: AtomicU64::new(0),
            switches: AtomicU64::new(0),
            kicks: AtomicU64::new(0),
        }
    }

    pub(crate) fn status(&self) -> TaskStatus {
        // The core clears `fault` before the order, so an old fault is never reported twice.
        let restarting = self.order.load(Ordering::SeqCst) == order::RESTART;
        let fault = FaultKind::from_number(self.fault.load(Ordering::SeqCst));
        TaskStatus {
            fault: fault.filter(|_| !restarting),
            restarts: self.restarts.load(Ordering::Relaxed),
            waits: self.waits.load(Ordering::Relaxed),
            cpu_time_ns: self.cpu_time_ns.load(Ordering::Relaxed),
            switches: self.switches.load(Ordering::Relaxed) as u32,
            kicks: self.kicks.load(Ordering::Relaxed) as u32,
        }
    }
}

/// For a figure that only one core writes.
pub(crate) fn add(figure: &AtomicU64, amount: u64) {
    figure.store(figure.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed);
}
