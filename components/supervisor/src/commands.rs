//! The restarts and drills that have been ordered. They are remembered here, as only the supervisor
//! outlives every restart, so that a retry acts once even if it was `config` that restarted.

use alloc::collections::VecDeque;

use bulkhead_ipc::Instant;
use bulkhead_ipc::messages::control::{Progress, State};
use bulkhead_ipc::messages::services::Drill;

use crate::ward::Ward;

/// A retry could act again only after so many other commands.
const MAX_REMEMBERED: usize = 1024;

struct Command {
    id: [u8; 16],
    ward: usize,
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
    /// Carries a command out, unless that has been done or its ward cannot take a drill yet.
    pub fn begin(
        &mut self,
        id: [u8; 16],
        wards: &mut [Ward],
        ward: usize,
        drill: Option<Drill>,
        now: Instant,
    ) {
        if self.0.iter().any(|command| command.id == id) {
            return;
        }
        let restarts_before = wards[ward].restarts;
        match drill {
            Some(drill) if !wards[ward].order_drill(drill) => return,
            Some(_) => {}
            None => wards[ward].order_restart(now),
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_REMEMBERED - 1));
        let (is_drill, progress) = (drill.is_some(), Progress::UnderWay);
        self.0.push_back(Command { id, ward, restarts_before, is_drill, progress });
    }

    pub fn follow(&mut self, wards: &[Ward]) {
        for command in self.0.iter_mut().filter(|it| it.progress == Progress::UnderWay) {
            let ward = &wards[command.ward];
            let has_restarted = ward.restarts != command.restarts_before;
            if has_restarted && ward.state() == State::Running {
                let fault = ward.last_fault().filter(|_| command.is_drill);
                command.progress = Progress::Done {
                    restarts: ward.restarts,
                    fault: fault.map(|fault| fault.kind.clone()),
                    recovery_us: ward.recovery.as_micros() as u64,
                };
            } else if !has_restarted && !ward.is_drilling() {
                command.progress = Progress::NotContained;
            }
        }
    }

    pub fn progress(&self, id: [u8; 16]) -> Progress {
        let found = self.0.iter().rfind(|command| command.id == id);
        found.map_or(Progress::UnderWay, |command| command.progress.clone())
    }
}
