//! The loop. A component that waits in the middle of a poll runs it too, from within that poll, so
//! the machine lives in this thread, and is borrowed only while no component's code runs.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;

use bulkhead_ipc::abi::Notifications;
use bulkhead_ipc::{Instant, Wake, meter};

use super::{Happening, Machine, State};
use crate::chance::stand_in_for_the_system;

/// How `start_over!` begins its message.
const ON_PURPOSE: &str = "starting over: ";
/// A life that is ending is shown deadline after deadline. One that outlasts so many is unwound.
const LAST_WAITS: u32 = 64;
/// About one in so many of a component's polls is checked, if it ends in sleep.
const CHECK_SLEEP_EVERY: u64 = 4;

/// All that lies outside the machine.
pub trait World {
    /// Comes between any two polls. `idle_until` is given if nothing in the machine can run before
    /// then, and the world must then move the time on, make something happen, or switch it off.
    fn act(&mut self, machine: &mut Machine, idle_until: Option<Wake>);
}

struct Host {
    machine: Machine,
    world: Rc<RefCell<dyn World>>,
    last_waits: u32,
}

thread_local! {
    static HOST: RefCell<Option<Host>> = const { RefCell::new(None) };
}

fn with<T>(work: impl FnOnce(&mut Host) -> T) -> T {
    HOST.with_borrow_mut(|host| work(host.as_mut().expect("a machine runs")))
}

/// Boots the machine, and gives it back when it has been switched off.
pub fn run(mut machine: Machine, world: Rc<RefCell<dyn World>>) -> Machine {
    static PROCESS: Once = Once::new();
    PROCESS.call_once(|| {
        keep_quiet_about_restarts();
        // SQLite starts once in a process. Whichever `dbworker` came first would pay for that.
        bulkhead_sqlite::seed([0; 32]);
    });
    // An earlier machine may have left some.
    bulkhead_sqlite::take_steps();
    for task in 0..machine.tasks.len() {
        if machine.tasks[task].state != State::Absent {
            machine.begin_life(task, 0);
        }
    }
    HOST.set(Some(Host { machine, world, last_waits: 0 }));
    while !with(|host| host.machine.is_off) {
        with(|host| host.choose(None)).into_iter().for_each(poll);
    }
    HOST.take().expect("it has run").machine
}

fn is_on_purpose(payload: &(dyn std::any::Any + Send)) -> bool {
    payload.downcast_ref::<&str>().is_some_and(|text| text.starts_with(ON_PURPOSE))
}

fn keep_quiet_about_restarts() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        meter::switch(None);
        if !is_on_purpose(panic.payload()) {
            report(panic);
        }
    }));
}

fn poll(index: usize) {
    poll_once(index);
    if with(|host| host.machine.is_due_for_sleep_check(index)) {
        check_sleep(index);
    }
}

/// Polls a component that has just gone to sleep. Nothing has changed, not even the time, so
/// whatever it sends now would have waited until something else happened to wake it.
fn check_sleep(index: usize) {
    with(|host| host.machine.tasks[index].is_asleep = true);
    poll_once(index);
    with(|host| host.machine.tasks[index].is_asleep = false);
}

fn poll_once(index: usize) {
    let (mut life, heap) = with(|Host { machine, .. }| {
        let mut life = machine.tasks[index].life.take().expect("it is between polls");
        (life.context.notifications, life.context.now) = (machine.begin_pass(index), machine.now);
        machine.tasks[index].state = State::Within;
        (life, machine.tasks[index].heap)
    });
    let outer_dice = stand_in_for_the_system(life.dice.take());
    meter::switch(Some(heap));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| life.program.poll(&mut life.context)));
    let heap = meter::switch(None).unwrap_or(heap);
    life.dice = stand_in_for_the_system(outer_dice);

    with(|Host { machine, last_waits, .. }| {
        let task = &mut machine.tasks[index];
        (task.state, task.heap.used_bytes, *last_waits) = (State::Between, heap.used_bytes, 0);
        let polls_again = std::mem::take(&mut task.polls_again);
        match outcome {
            Err(panic) if !is_on_purpose(&*panic) => panic::resume_unwind(panic),
            // What it has sent since its end must never be read, so the next life begins at once.
            _ if task.is_doomed || machine.is_off => {
                drop(life);
                task.state = State::Faulted;
                return machine.restart(index);
            }
            Ok(wake) if !life.program.is_drilled() => {
                machine.speak_for(index, &mut life);
                machine.finish_pass(index, if polls_again { Wake::Now } else { wake });
            }
            _ => {
                machine.happenings.push(Happening::StartedOver { task: index });
                machine.fault(index);
            }
        }
        machine.tasks[index].life = Some(life);
    });
}

/// A component's [`Waiter`](bulkhead_ipc::Waiter).
pub(super) fn wait(index: usize, deadline: Instant) -> Instant {
    // Without an account the life is not being polled but dropped, and nobody will answer it.
    let Some(heap) = meter::switch(None) else { return deadline };
    let is_ending = |machine: &Machine| machine.is_off || machine.tasks[index].is_doomed;
    with(|Host { machine, .. }| {
        (machine.tasks[index].heap.used_bytes, machine.tasks[index].polls_again) =
            (heap.used_bytes, true);
        if !is_ending(machine) {
            machine.finish_pass(index, Wake::At(deadline));
        }
    });
    while !with(|host| is_ending(&host.machine)) {
        match with(|host| host.choose(Some(index))) {
            Some(task) if task == index => break,
            other => other.into_iter().for_each(poll),
        }
    }
    let (now, heap, has_outstayed) = with(|Host { machine, last_waits, .. }| {
        if is_ending(machine) {
            *last_waits += u32::from(deadline > machine.now);
            return (deadline.max(machine.now), heap, *last_waits > LAST_WAITS);
        }
        machine.begin_pass(index);
        (machine.now, machine.tasks[index].heap, false)
    });
    if has_outstayed {
        panic::resume_unwind(Box::new(ON_PURPOSE));
    }
    meter::switch(Some(heap));
    now
}

impl Host {
    /// The task that is to run now, which may be the one that waits.
    fn choose(&mut self, waiter: Option<usize>) -> Option<usize> {
        let machine = &mut self.machine;
        machine.charge_work();
        machine.carry_out_restarts();
        if waiter.is_some_and(|task| machine.tasks[task].is_doomed) {
            return None;
        }
        machine.tend_puppets();
        let devices_wake = machine.tend_devices();
        let wakes = Vec::from_iter(machine.wakes(waiter));
        let is_due = |&&(_, wake): &&(usize, Wake)| wake <= Wake::At(machine.now);
        let due = Vec::from_iter(wakes.iter().filter(is_due).map(|(task, _)| *task));
        let idle_until = wakes.iter().map(|(_, wake)| *wake).fold(devices_wake, Wake::min);
        self.world.borrow_mut().act(machine, due.is_empty().then_some(idle_until));

        let task = match &mut machine.dice {
            _ if due.is_empty() || machine.is_off => return None,
            Some(dice) => {
                machine.now += dice.micros(1..32);
                dice.pick(&due)
            }
            None => due.iter().copied().find(|&task| task > machine.last_polled).unwrap_or(due[0]),
        };
        machine.last_polled = task;
        (machine.tasks[task].state != State::Faulted).then_some(task)
    }
}

impl Machine {
    fn is_due_for_sleep_check(&self, index: usize) -> bool {
        let task = &self.tasks[index];
        self.checks_sleep
            && !self.is_off
            && task.state == State::Between
            && task.wake > Wake::At(self.now)
            && task.notifications.is_empty()
            && task.control.status.get().waits.is_multiple_of(CHECK_SLEEP_EVERY)
    }

    fn carry_out_restarts(&mut self) {
        for index in 0..self.tasks.len() {
            let task = &mut self.tasks[index];
            if !task.control.is_restart_asked.get() {
                continue;
            }
            let restarts = task.control.status.get().restarts + 1;
            match task.state {
                State::Within => task.is_doomed = true,
                State::Between | State::Faulted => self.begin_life(index, restarts),
                State::Absent => self.restart_absent(index, restarts),
            }
        }
    }

    fn restart_absent(&mut self, index: usize, restarts: u32) {
        let control = &self.tasks[index].control;
        control.is_restart_asked.set(false);
        control.status.set(bulkhead_ipc::abi::TaskStatus { restarts, ..Default::default() });
        let own =
            self.puppet_ends.iter().copied().filter(|&end| self.blueprint.ends[end].task == index);
        Vec::from_iter(own).into_iter().for_each(|end| self.restart_puppet(end));
    }

    fn tend_devices(&mut self) -> Wake {
        let wake = self.devices.work(self.now);
        for program in self.devices.take_interrupts() {
            self.notify(self.blueprint.task_named(program), Notifications::INTERRUPT);
        }
        wake
    }

    /// When each task that could run wants to.
    fn wakes(&self, waiter: Option<usize>) -> impl Iterator<Item = (usize, Wake)> {
        let tasks = || self.tasks.iter().zip(&self.blueprint.tasks).enumerate();
        // A poll cannot go on before those that began within it have ended. So nobody may begin one
        // that would wait for it.
        let is_disk_held_up =
            tasks().any(|(_, (task, plan))| task.state == State::Within && plan.uses_drives);
        tasks().filter_map(move |(index, (task, plan))| {
            let may_begin = task.state == State::Between && !(is_disk_held_up && plan.uses_volume);
            let wake = if task.notifications.is_empty() { task.wake } else { Wake::Now };
            (!task.control.is_stopped.get() && (may_begin || waiter == Some(index)))
                .then(|| (index, wake.max(Wake::At(task.stalled_until))))
        })
    }
}
