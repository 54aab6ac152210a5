//! Level-triggered interrupt lines, for machines whose devices send no messages.
//!
//! A line stays raised until a driver has served its device, and several devices may be on one. So
//! it is masked when it fires, and unmasked when each of its holders has been told and waits again.
//! A holder that is stopped owes nothing, or its neighbours would be deaf until its restart.

use core::sync::atomic::Ordering;

use bulkhead_abi::Notifications;
use bulkhead_plan::LINES;
use spin::mutex::SpinMutex;

use crate::{Machine, Task};

/// For each line, how many holders have yet to serve it. The lock also covers the controller, and
/// every change of a task's `unserved_lines` and `serves_lines`.
#[derive(Default)]
pub struct Lines(SpinMutex<[u16; LINES as usize]>);

impl Lines {
    pub(crate) fn raise(
        &self,
        line: u8,
        tasks: &[Task<'_>],
        machine: &impl Machine,
        notify: impl Fn(&Task<'_>),
    ) {
        let mut debtors = self.0.lock();
        let Some(debtors) = debtors.get_mut(usize::from(line)) else { return };
        machine.mask_line(line, true);
        let bit = 1 << line;
        let holders = tasks.iter().filter(|task| task.plan.lines & bit != 0);
        for task in holders.filter(|task| task.serves_lines.load(Ordering::Relaxed)) {
            *debtors += u16::from(task.unserved_lines.fetch_or(bit, Ordering::Relaxed) & bit == 0);
            notify(task);
        }
    }

    /// For a task that is about to wait. One that has not yet heard of an interrupt keeps its debt.
    pub(crate) fn release(&self, task: &Task<'_>, machine: &impl Machine) {
        if task.unserved_lines.load(Ordering::Relaxed) == 0 {
            return;
        }
        let mut debtors = self.0.lock();
        if task.pending.load(Ordering::SeqCst) & Notifications::INTERRUPT.bits() == 0 {
            settle(&mut *debtors, task, machine);
        }
    }

    /// For a task that stops.
    pub(crate) fn leave(&self, task: &Task<'_>, machine: &impl Machine) {
        if task.plan.lines != 0 {
            let mut debtors = self.0.lock();
            task.serves_lines.store(false, Ordering::Relaxed);
            settle(&mut *debtors, task, machine);
        }
    }

    /// For a task that starts again. A line that has fired with nobody to tell is still masked.
    pub(crate) fn rejoin(&self, task: &Task<'_>, machine: &impl Machine) {
        if task.plan.lines == 0 {
            return;
        }
        let debtors = self.0.lock();
        task.serves_lines.store(true, Ordering::Relaxed);
        for (line, &debtors) in (0..).zip(&*debtors) {
            if task.plan.lines >> line & 1 != 0 && debtors == 0 {
                machine.mask_line(line, false);
            }
        }
    }
}

fn settle(debtors: &mut [u16], task: &Task<'_>, machine: &impl Machine) {
    let served = task.unserved_lines.swap(0, Ordering::Relaxed);
    for (line, debtors) in (0..).zip(debtors).filter(|(line, _)| served >> line & 1 != 0) {
        *debtors -= 1;
        if *debtors == 0 {
            machine.mask_line(line, false);
        }
    }
}
