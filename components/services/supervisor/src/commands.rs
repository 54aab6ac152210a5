//! The restarts and drills that have been ordered. They are remembered here, as only the supervisor
//! outlives every restart, so that a retry acts once even if it was `config` that restarted.

use alloc::collections::VecDeque;

use bulkhead_ipc::Instant;
use bulkhead_ipc::services::Drill;
use bulkhead_protocol_control::supervisor::{Progress, State};

use crate::child::Child;

/// A retry could act again only after so many other commands.
const MAX_REMEMBERED: usize = 1024;

struct Command {
    id: [u8; 16],
    child: usize,
    restarts_before: u32,
    is_drill: bool,
    progress: Progress,
}

pub struct Commands(VecDeque<Command>);

impl Default for Commands {
    /// It has its full size from the start, so that the memory in use does not creep up.
    fn default() -> Self {
        Self(VecDeque::with_capacity(MAX_REMEMBERED))
    }
}

impl Commands {
    /// Carries a command out, unless that has been done or its child cannot take a drill yet.
    pub fn begin(
        &mut self,
        id: [u8; 16],
        children: &mut [Child],
        child: usize,
        drill: Option<Drill>,
        now: Instant,
    ) {
        if self.0.iter().any(|command| command.id == id) {
            return;
        }
        let restarts_before = children[child].restarts;
        match drill {
            Some(drill) if !children[child].order_drill(drill) => return,
            Some(_) => {}
            None => children[child].order_restart("an operator has ordered", now),
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_REMEMBERED - 1));
        let (is_drill, progress) = (drill.is_some(), Progress::UnderWay);
        self.0.push_back(Command { id, child, restarts_before, is_drill, progress });
    }

    pub fn follow(&mut self, children: &[Child]) {
        for command in self.0.iter_mut().filter(|it| it.progress == Progress::UnderWay) {
            let child = &children[command.child];
            let has_restarted = child.restarts != command.restarts_before;
            if has_restarted && child.state() == State::Running {
                let fault = child.last_fault().filter(|_| command.is_drill);
                command.progress = Progress::Done {
                    restarts: child.restarts,
                    fault: fault.map(|fault| fault.kind.clone()),
                    recovery_us: child.recovery.as_micros() as u64,
                };
            } else if !has_restarted && !child.is_drilling() {
                command.progress = Progress::NotContained;
            }
        }
    }

    pub fn progress(&self, id: [u8; 16]) -> Progress {
        let found = self.0.iter().rfind(|command| command.id == id);
        found.map_or(Progress::UnderWay, |command| command.progress.clone())
    }
}
