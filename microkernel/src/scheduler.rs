//! One core's scheduler: priorities within rounds of budgets.
//!
//! Of the ready tasks that have budget left, the one of the highest priority runs. When no ready task
//! has budget left, a new round refills them all. So a task that spins delays another by one budget a
//! round at most, the core never idles while there is work, and an idle core needs no tick.
//!
//! Equals take turns, but a task lets others go first for as long as its own longer turns take. So a
//! message that passes through several quick tasks waits for a slow one once, and not at each step.

use core::cmp::Reverse;
use core::sync::atomic::Ordering;

use bulkhead_abi::{FaultKind, NO_DEADLINE, Notifications, TaskStatus, Words};

use crate::calls::{self, Outcome};
use crate::task::{add, order};
use crate::{Machine, Registers, System, Task};

/// Less budget than this is not worth a switch.
const MIN_SLICE_NS: u64 = 20_000;

/// Why the core entered the kernel.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    Call {
        number: u64,
        arguments: Words,
    },
    /// With the address that the task tried to reach, if that was the fault.
    Fault {
        kind: FaultKind,
        address: Option<u64>,
    },
    Interrupt(u32),
    /// A level-triggered line, which is still raised.
    Line(u8),
    /// The timer, a kick from another core, or the core's start.
    Tick,
}

/// What the core does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// An index into [`Scheduler::threads`], or `None` to halt.
    pub thread: Option<usize>,
    /// When the core must enter the kernel again at the latest.
    pub deadline_ns: u64,
}

/// A task that nobody supervises has faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsupervised<'a> {
    pub name: &'a str,
    pub kind: FaultKind,
}

/// Among equals, the lowest runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    due_ns: u64,
    /// The order in which the tasks became ready.
    number: u64,
}

impl Turn {
    /// No equal interrupts a task that has begun.
    const BEGUN: Self = Self { due_ns: 0, number: 0 };
}

#[derive(Clone, Copy)]
enum State {
    Ready {
        turn: Turn,
    },
    Waiting {
        deadline_ns: u64,
    },
    /// By a fault or by its supervisor, until a restart.
    Stopped,
}

/// The part of a task that only its own core touches.
pub struct Thread<'a, R> {
    pub registers: R,
    task: &'a Task<'a>,
    state: State,
    budget_left_ns: u64,
    /// The CPU time that it has had since it last became ready.
    turn_ns: u64,
    /// The longest of its recent turns. A task that awaits the disk has long and short ones in turn.
    long_turn_ns: u64,
}

impl<'a, R: Registers> Thread<'a, R> {
    pub fn new(task: &'a Task<'a>, mut registers: R) -> Self {
        registers.reset(&task.plan.launch, 0);
        let state = State::Ready { turn: Turn::BEGUN };
        Self { registers, task, state, budget_left_ns: 0, turn_ns: 0, long_turn_ns: 0 }
    }

    fn budget_ns(&self) -> u64 {
        u64::from(self.task.plan.budget_us) * 1000
    }

    fn become_ready(&mut self, number: u64, now_ns: u64) {
        let last_turn_ns = core::mem::take(&mut self.turn_ns).min(self.budget_ns());
        self.long_turn_ns = last_turn_ns.max(self.long_turn_ns / 4 * 3);
        self.state = State::Ready { turn: Turn { due_ns: now_ns + self.long_turn_ns, number } };
    }

    fn stop(&mut self, system: &System<'_>, machine: &impl Machine) {
        if !matches!(self.state, State::Stopped) {
            self.state = State::Stopped;
            system.lines.leave(self.task, machine);
        }
    }

    fn restart(&mut self, system: &System<'_>, machine: &impl Machine) {
        system.lines.rejoin(self.task, machine);
        let restarts = self.task.restarts.load(Ordering::Relaxed).wrapping_add(1);
        self.registers.reset(&self.task.plan.launch, TaskStatus::epoch_after(restarts));
        self.task.restarts.store(restarts, Ordering::Relaxed);
        self.task.fault.store(0, Ordering::SeqCst);
        // An order to stop that has come meanwhile stays, and its kick brings the core back here.
        let ordering = Ordering::SeqCst;
        self.task.order.compare_exchange(order::RESTART, order::NONE, ordering, ordering).ok();
    }
}

pub struct Scheduler<'a, R> {
    pub threads: &'a mut [Thread<'a, R>],
    system: System<'a>,
    core: u16,
    running: Option<usize>,
    /// The last thread that ran, even if the core has been idle since.
    last_run: usize,
    running_since_ns: u64,
    last_turn: u64,
}

impl<'a, R: Registers> Scheduler<'a, R> {
    pub fn new(system: System<'a>, core: u16, threads: &'a mut [Thread<'a, R>]) -> Self {
        Self {
            threads,
            system,
            core,
            running: None,
            last_run: 0,
            running_since_ns: 0,
            last_turn: 0,
        }
    }

    /// The thread of the last [`Dispatch`].
    pub fn running(&self) -> Option<usize> {
        self.running
    }

    /// The time at which the last trap was handled.
    pub fn entered_ns(&self) -> u64 {
        self.running_since_ns
    }

    /// Takes time in proportion to the core's tasks, of which there are at most
    /// [`bulkhead_plan::MAX_TASKS_PER_CORE`]. A line's holders are looked for among all tasks.
    pub fn handle(
        &mut self,
        trap: Trap,
        machine: &impl Machine,
    ) -> Result<Dispatch, Unsupervised<'a>> {
        let now_ns = machine.now_ns();
        self.charge(now_ns);
        match (trap, self.running) {
            (Trap::Call { number, arguments }, Some(index)) => {
                let thread = &mut self.threads[index];
                match calls::perform(&self.system, thread.task, number, arguments, machine) {
                    Ok(Outcome::Return(results)) => thread.registers.set_results(results),
                    Ok(Outcome::Wait { deadline_ns }) => {
                        thread.state = State::Waiting { deadline_ns };
                    }
                    Err(kind) => self.fault(index, kind, machine)?,
                }
            }
            (Trap::Fault { kind, address }, Some(index)) => {
                let guard = self.threads[index].task.plan.launch.stack.guard();
                let overflowed = address.is_some_and(|address| guard.contains(&address));
                let kind = if overflowed { FaultKind::StackOverflow } else { kind };
                self.fault(index, kind, machine)?;
            }
            (Trap::Interrupt(number), _) => {
                let mut tasks = self.threads.iter().map(|thread| thread.task);
                if let Some(task) = tasks.find(|task| task.plan.interrupt == Some(number)) {
                    self.system.notify(task, Notifications::INTERRUPT, self.core, machine);
                }
            }
            (Trap::Line(line), _) => self.system.raise_line(line, self.core, machine),
            (Trap::Tick, _) | (_, None) => {}
        }
        Ok(self.choose(now_ns, machine))
    }

    fn charge(&mut self, now_ns: u64) {
        let used_ns = now_ns.saturating_sub(self.running_since_ns);
        self.running_since_ns = now_ns;
        if let Some(index) = self.running {
            let thread = &mut self.threads[index];
            thread.budget_left_ns = thread.budget_left_ns.saturating_sub(used_ns);
            thread.turn_ns += used_ns;
            add(&thread.task.cpu_time_ns, used_ns);
        }
    }

    fn fault(
        &mut self,
        index: usize,
        kind: FaultKind,
        machine: &impl Machine,
    ) -> Result<(), Unsupervised<'a>> {
        let thread = &mut self.threads[index];
        thread.stop(&self.system, machine);
        thread.task.fault.store(kind as u8, Ordering::SeqCst);
        let plan = &thread.task.plan;
        let supervisor = plan.supervisor.ok_or(Unsupervised { name: plan.name, kind })?;
        self.system.notify(self.system.task(supervisor), Notifications::FAULT, self.core, machine);
        Ok(())
    }

    fn choose(&mut self, now_ns: u64, machine: &impl Machine) -> Dispatch {
        let load = &self.system.loads[usize::from(self.core)].0;
        load.store(0, Ordering::SeqCst);
        let mut deadline_ns = self.wake_threads(now_ns, machine);
        self.running = self.most_urgent().or_else(|| {
            for thread in self.threads.iter_mut() {
                thread.budget_left_ns = thread.budget_ns();
            }
            self.most_urgent()
        });
        if let Some(index) = self.running {
            let thread = &mut self.threads[index];
            thread.state = State::Ready { turn: Turn::BEGUN };
            load.store(thread.task.plan.priority, Ordering::Release);
            add(
                &thread.task.switches,
                (core::mem::replace(&mut self.last_run, index) != index).into(),
            );
            deadline_ns = deadline_ns.min(now_ns.saturating_add(thread.budget_left_ns));
        }
        Dispatch { thread: self.running, deadline_ns }
    }

    /// Makes ready whoever has a reason, and returns the first deadline of those who still wait.
    fn wake_threads(&mut self, now_ns: u64, machine: &impl Machine) -> u64 {
        let mut first_deadline_ns = NO_DEADLINE;
        // The thread that was running comes last, so that it queues behind whomever it signalled.
        let split = self.running.map_or(0, |index| index + 1);
        for index in (split..self.threads.len()).chain(0..split) {
            let thread = &mut self.threads[index];
            let turn = self.last_turn + 1;
            let order = thread.task.order.load(Ordering::SeqCst);
            if order == order::STOP {
                thread.stop(&self.system, machine);
            } else if order == order::RESTART {
                thread.restart(&self.system, machine);
                thread.become_ready(turn, now_ns);
                self.last_turn = turn;
            } else if let State::Waiting { deadline_ns } = thread.state {
                if deadline_ns > now_ns && thread.task.pending.load(Ordering::SeqCst) == 0 {
                    first_deadline_ns = first_deadline_ns.min(deadline_ns);
                    continue;
                }
                let notifications = thread.task.pending.swap(0, Ordering::SeqCst);
                thread.registers.set_results([notifications.into(), 0, 0]);
                thread.become_ready(turn, now_ns);
                self.last_turn = turn;
            }
        }
        first_deadline_ns
    }

    fn most_urgent(&self) -> Option<usize> {
        let claims = self.threads.iter().enumerate().filter_map(|(index, thread)| {
            let State::Ready { turn } = thread.state else { return None };
            let claim = (Reverse(thread.task.plan.priority), turn, index);
            (thread.budget_left_ns >= MIN_SLICE_NS).then_some(claim)
        });
        claims.min().map(|(.., index)| index)
    }
}
