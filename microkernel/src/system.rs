//! What all cores share: the tasks, the lines, and what each core is running.

use core::sync::atomic::{AtomicU8, Ordering};

use bulkhead_abi::Notifications;
use bulkhead_plan::TaskId;

use crate::{Lines, Machine, Survey, Task};

/// The priority of what a core is running, or zero while it is idle or choosing.
#[derive(Default)]
#[repr(align(64))]
pub struct CoreLoad(pub(crate) AtomicU8);

#[derive(Clone, Copy)]
pub struct System<'a> {
    pub tasks: &'a [Task<'a>],
    pub loads: &'a [CoreLoad],
    pub lines: &'a Lines,
    pub survey: &'a Survey<'a>,
}

impl<'a> System<'a> {
    pub(crate) fn task(&self, id: TaskId) -> &'a Task<'a> {
        &self.tasks[usize::from(id.0)]
    }

    pub(crate) fn raise_line(&self, line: u8, from_core: u16, machine: &impl Machine) {
        self.lines.raise(line, self.tasks, machine, |holder| {
            self.notify(holder, Notifications::INTERRUPT, from_core, machine);
        });
    }

    /// Notifies a task from `from_core`, which is about to reschedule.
    ///
    /// Another core is interrupted only if the task should run there at once. A core zeroes its
    /// load before it looks at `pending`, and this writes `pending` before it looks at the load, so
    /// one of the two sees the other. A busy core that is left alone looks again when its task
    /// waits or has used its budget. Says whether it has interrupted.
    pub(crate) fn notify(
        &self,
        task: &Task<'_>,
        notifications: Notifications,
        from_core: u16,
        machine: &impl Machine,
    ) -> bool {
        let was_pending = task.pending.fetch_or(notifications.bits(), Ordering::SeqCst) != 0;
        let core = task.plan.core;
        let interrupts = !was_pending
            && core != from_core
            && self.loads[usize::from(core)].0.load(Ordering::SeqCst) < task.plan.priority;
        if interrupts {
            machine.kick(core);
        }
        interrupts
    }
}
