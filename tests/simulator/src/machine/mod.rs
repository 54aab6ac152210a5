//! A machine: the kernel's part of scheduling, signals, faults and restarts, for components that
//! run in this process. Chance says who runs next, and nobody runs without a reason, so a lost
//! wake-up shows.

mod life;
mod puppets;
mod running;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bulkhead_ipc::abi::{FaultKind, Notifications, TaskStatus};
use bulkhead_ipc::meter::Account;
use bulkhead_ipc::{Doorbell, Inbox, Instant, Report, Socket, Wake};
pub use bulkhead_programs::blueprint::{Blueprint, MANIFESTS, far, layout};
use life::{Control, Life};
pub use puppets::Puppet;
pub use running::{World, run};

use crate::chance::Dice;
use crate::devices::Devices;
use crate::site::{SITE, Site};

/// What work costs, on a CPU about as slow as an emulated one. All cores share that one CPU.
const SQL_STEP_NS: u64 = 250;
const MESSAGE_NS: u64 = 1000;
const BYTE_NS: u64 = 2;

/// What has happened, for whoever checks or records it.
#[derive(Clone, Debug, Hash)]
pub enum Happening {
    Sent {
        end: usize,
        kind: u8,
        body: Vec<u8>,
    },
    Polled {
        task: usize,
        nanos: u64,
    },
    Restarted {
        task: usize,
    },
    /// A component has ended its own life on purpose.
    StartedOver {
        task: usize,
    },
    /// The holder of that end has broken the rules of its ring.
    Accused {
        end: usize,
    },
    /// A frame or keys have come in through a device.
    Input(Vec<u8>),
}

impl Happening {
    /// One line about a message or a restart.
    pub fn describe(&self, blueprint: &Blueprint) -> Option<String> {
        match *self {
            Self::Sent { end, kind, ref body } => {
                let (from, to) = (&blueprint.holder(end).name, &blueprint.holder(far(end)).name);
                let start = String::from_iter(body.iter().take(96).map(|it| format!("{it:02x}")));
                let channel = &blueprint.ends[end].channel;
                Some(format!("{from} > {to} {channel} {kind} [{}] {start}", body.len()))
            }
            Self::Restarted { task } => {
                Some(format!("{} restarts", blueprint.tasks[task].instance.name))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Somebody else plays its part.
    Absent,
    Between,
    /// In the middle of a poll.
    Within,
    Faulted,
}

struct Task {
    state: State,
    /// Taken out while it is polled.
    life: Option<Life>,
    control: Rc<Control>,
    kept: Rc<Cell<Vec<u8>>>,
    heap: Account,
    wake: Wake,
    notifications: Notifications,
    /// A wait within the poll has taken news that may be for any channel.
    polls_again: bool,
    stalled_until: Instant,
    /// Its life is to end as soon as its poll does.
    is_doomed: bool,
    /// It is polled only to see that it sends nothing.
    is_asleep: bool,
}

struct End {
    socket: Socket,
    /// Of the life that holds it.
    doorbell: Option<Doorbell>,
    accused_epoch: Option<u16>,
    puppet: Option<Puppet>,
}

pub struct Machine {
    pub blueprint: &'static Blueprint,
    /// Whose settings and secrets its image has.
    pub site: &'static Site,
    pub now: Instant,
    pub devices: Devices,
    pub happenings: Vec<Happening>,
    /// Setting this ends [`run`], as a power cut would.
    pub is_off: bool,
    /// Without them the instances run in turn, and take no time.
    pub dice: Option<Dice>,
    /// Whether puppets give settings by themselves, as they do a seed and the time.
    pub gives_settings: bool,
    /// Whether a component that goes to sleep is sometimes polled once more, to see that it has
    /// nothing left to do.
    pub checks_sleep: bool,
    tasks: Vec<Task>,
    /// A channel of which no end is a component's has none.
    ends: Vec<Option<End>>,
    puppet_ends: Vec<usize>,
    last_polled: usize,
    /// For messages that have been sent since the time last moved on.
    work_ns: u64,
    inbox: Inbox,
}

impl Machine {
    /// Only the tasks in the `cast` run, and they hold only the ends that are no puppets'.
    pub fn new(
        blueprint: &'static Blueprint,
        devices: Devices,
        cast: impl Fn(usize) -> bool,
        is_puppet: impl Fn(usize) -> bool,
    ) -> Self {
        let tasks = blueprint.tasks.iter().enumerate().map(|(index, plan)| Task {
            state: if cast(index) { State::Faulted } else { State::Absent },
            life: None,
            control: Rc::default(),
            kept: Rc::default(),
            heap: Account { capacity_bytes: plan.heap_bytes, ..Account::default() },
            wake: Wake::Now,
            notifications: Notifications::empty(),
            polls_again: false,
            stalled_until: Instant::ZERO,
            is_doomed: false,
            is_asleep: false,
        });
        let is_held = |end: usize| cast(blueprint.ends[end].task) && !is_puppet(end);
        let channel = |first: usize| {
            let ends = [first, far(first)];
            if !ends.into_iter().any(is_held) {
                return [None, None];
            }
            let [one, other] = Socket::pair(ends.map(|end| blueprint.ends[end].ring_bytes));
            [(first, one), (far(first), other)].map(|(end, mut socket)| {
                let puppet = (!is_held(end)).then(|| Puppet::new(socket.plug(0)));
                Some(End { socket, doorbell: None, accused_epoch: None, puppet })
            })
        };
        let ends = Vec::from_iter((0..blueprint.ends.len()).step_by(2).flat_map(channel));
        let has_puppet = |&end: &usize| matches!(ends[end], Some(End { puppet: Some(_), .. }));
        Self {
            blueprint,
            site: &SITE,
            now: Instant::ZERO,
            devices,
            happenings: Vec::new(),
            is_off: false,
            dice: None,
            gives_settings: true,
            checks_sleep: false,
            tasks: tasks.collect(),
            puppet_ends: (0..ends.len()).filter(has_puppet).collect(),
            ends,
            last_polled: 0,
            work_ns: 0,
            inbox: Inbox::default(),
        }
    }

    /// The figures of a component that is ready, and is not in the middle of a poll.
    pub fn report(&mut self, task: usize) -> Option<Report> {
        let Task { life, heap, state, .. } = &mut self.tasks[task];
        let report = life.as_mut().filter(|_| *state == State::Between)?.program.report()?;
        Some(Report { heap_used_bytes: heap.used_bytes.max(0) as u64, ..report })
    }

    /// Whether every component is alive, and none waits for the disk in the middle of a poll.
    pub fn is_between_polls(&self) -> bool {
        self.tasks.iter().all(|task| task.state == State::Between && !task.control.is_stopped.get())
    }

    /// What all heaps together hold.
    pub fn heap_bytes(&self) -> isize {
        self.tasks.iter().map(|task| task.heap.used_bytes).sum()
    }

    pub fn status(&self, task: usize) -> TaskStatus {
        self.tasks[task].control.status.get()
    }

    /// Stops a task as an exception would, and tells the supervisor.
    pub fn fault(&mut self, task: usize) {
        let Task { state, control, is_doomed, .. } = &mut self.tasks[task];
        control.status.set(TaskStatus { fault: Some(FaultKind::Panic), ..control.status.get() });
        match state {
            State::Between => *state = State::Faulted,
            State::Within => *is_doomed = true,
            State::Absent | State::Faulted => {}
        }
        self.notify(self.blueprint.task_named("supervisor"), Notifications::FAULT);
    }

    /// Does what the supervisor would.
    pub fn restart(&mut self, task: usize) {
        self.tasks[task].control.is_restart_asked.set(true);
    }

    pub fn stall(&mut self, task: usize, duration: Duration) {
        self.tasks[task].stalled_until = self.now + duration;
    }

    /// Withholds as much of a task's heap as leaves so many percent free, if more is.
    pub fn squeeze(&mut self, task: usize, free_percent: usize) {
        // Any other heap is sized for all that its component can ever hold.
        if self.blueprint.tasks[task].manifest.memory.heap_share == 0 {
            return;
        }
        let heap = &mut self.tasks[task].heap;
        let taken_bytes = heap.capacity_bytes / 100 * (100 - free_percent);
        heap.withheld_bytes = taken_bytes.saturating_sub(heap.used_bytes.max(0) as usize);
        self.notify(Some(task), Notifications::SIGNAL);
    }

    /// Gives the network card a frame, or the keyboards and the serial port some keys.
    pub fn input(&mut self, bytes: Vec<u8>) {
        self.devices.input(&bytes);
        self.happenings.push(Happening::Input(bytes));
    }

    /// Lets the time pass that the last polls have taken.
    fn charge_work(&mut self) {
        if self.dice.is_some() {
            let sql_ns = SQL_STEP_NS * bulkhead_sqlite::take_steps();
            self.now += Duration::from_nanos(sql_ns + std::mem::take(&mut self.work_ns));
        }
    }

    fn notify(&mut self, task: Option<usize>, notifications: Notifications) {
        task.into_iter().for_each(|task| self.tasks[task].notifications |= notifications);
    }

    fn overhear(&mut self, end: usize) {
        let Some(End { socket, .. }) = &mut self.ends[end] else { return };
        while let Some((kind, body)) = socket.overhear() {
            self.work_ns += MESSAGE_NS + BYTE_NS * body.len() as u64;
            let sent = Happening::Sent { end, kind, body };
            if self.tasks[self.blueprint.ends[end].task].is_asleep {
                let message = sent.describe(self.blueprint).expect("it is a message");
                panic!("a component went to sleep with this left to send: {message}");
            }
            self.happenings.push(sent);
        }
    }
}
