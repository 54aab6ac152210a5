//! What all cores share: the plan, the clock, and each task's signals and accounts.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::SystemTime;

use bulkhead_bundle::names;
use bulkhead_ipc::abi::{Notifications, TaskStatus};
use bulkhead_ipc::{Instant, Link, Socket, Supervised, TaskControl, Wiring};
use bulkhead_programs::blueprint::{Blueprint, far};
use bulkhead_site::Site;
use rustix::event::{EventfdFlags, eventfd};

/// Lines go to standard error instead.
const ABSENT: [&str; 3] = ["console", "keyboard", "screen"];

/// One core's ends of the channels, by their numbers in the blueprint.
pub type Links = BTreeMap<usize, Link>;

#[derive(Default)]
#[repr(align(64))]
pub struct Task {
    pub pending: AtomicU32,
    // Only the task's own core writes these.
    pub waits: AtomicU64,
    pub cpu_time_ns: AtomicU64,
    pub switches: AtomicU64,
    pub kicks: AtomicU64,
}

#[repr(align(64))]
pub struct Core {
    pub is_asleep: AtomicBool,
    pub kick: OwnedFd,
}

pub struct Board {
    pub blueprint: Blueprint,
    pub tasks: Vec<Task>,
    pub cores: Vec<Core>,
    pub tap: OwnedFd,
    entries: BTreeMap<String, Vec<u8>>,
    unix_seconds_at_zero: u64,
}

fn nanos() -> u64 {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn now() -> Instant {
    Instant::from_nanos(nanos())
}

/// For a figure that has one writer.
pub fn add(figure: &AtomicU64, amount: u64) {
    figure.store(figure.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
}

impl Board {
    pub fn new(
        site: Site,
        tap: OwnedFd,
        blueprint: Blueprint,
    ) -> io::Result<(&'static Self, Vec<Links>)> {
        let cores = blueprint.cores;
        let core = |_| {
            let kick = eventfd(0, EventfdFlags::NONBLOCK)?;
            io::Result::Ok(Core { is_asleep: false.into(), kick })
        };
        let board = &*Box::leak(Box::new(Self {
            tasks: blueprint.tasks.iter().map(|_| Task::default()).collect(),
            cores: (0..cores).map(core).collect::<Result<_, _>>()?,
            blueprint,
            tap,
            entries: site.entries().into_iter().collect(),
            unix_seconds_at_zero: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs()),
        }));
        let mut links = Vec::from_iter((0..cores).map(|_| Links::new()));
        for ends in (0..board.blueprint.ends.len()).step_by(2).map(|first| [first, far(first)]) {
            if ends.iter().all(|&end| board.is_present(board.blueprint.ends[end].task)) {
                let sockets = Socket::pair(ends.map(|end| board.blueprint.ends[end].ring_bytes));
                for (end, mut socket) in ends.into_iter().zip(sockets) {
                    links[board.blueprint.holder(end).core].insert(end, socket.plug(0));
                }
            }
        }
        Ok((board, links))
    }

    pub fn is_present(&self, task: usize) -> bool {
        !ABSENT.contains(&&*self.blueprint.tasks[task].instance.program)
    }

    /// All that the task gets but its links.
    pub fn wiring(&'static self, task: usize) -> Wiring {
        let plan = &self.blueprint.tasks[task];
        let mut wiring = Wiring::new(plan.instance.core, self.cores.len());
        let blobs = plan.manifest.blobs.iter().map(|name| (name, names::blob(name)));
        let secrets = plan.manifest.secrets.iter().map(|name| (name, names::secret(name)));
        for (name, entry) in blobs.chain(secrets) {
            self.entries.get(&entry).into_iter().for_each(|content| wiring.add_blob(name, content));
        }
        let hardware = &mut wiring.hardware;
        hardware.board.mode = self.blueprint.mode;
        hardware.board.unix_seconds_at_zero = Some(self.unix_seconds_at_zero);
        hardware.counter = Some(nanos);
        hardware.kept = Some(Box::new(vec![0; plan.kept_bytes]));
        let is_ward = |&other: &usize| plan.manifest.supervises && other != task;
        for other in (0..self.tasks.len()).filter(is_ward).filter(|&it| self.is_present(it)) {
            let ward = &self.blueprint.tasks[other];
            hardware.supervised.push(Supervised {
                instance: ward.instance.clone(),
                private_bytes: ward.heap_bytes as u64,
                joined: ward.joined,
                control: Box::new(&self.tasks[other]),
            });
        }
        wiring
    }

    /// A core says that it sleeps before it looks at `pending`, so one side sees the other.
    pub fn signal(&self, from: usize, to: usize) {
        self.tasks[to].pending.fetch_or(Notifications::SIGNAL.bits(), Ordering::SeqCst);
        let core = &self.cores[self.blueprint.tasks[to].instance.core];
        if core.is_asleep.load(Ordering::SeqCst) && core.is_asleep.swap(false, Ordering::SeqCst) {
            add(&self.tasks[from].kicks, 1);
            rustix::io::write(&core.kick, &1u64.to_ne_bytes()).expect("the counter has room");
        }
    }
}

impl TaskControl for &Task {
    fn inspect(&self) -> TaskStatus {
        let [waits, cpu_time_ns, switches, kicks] =
            [&self.waits, &self.cpu_time_ns, &self.switches, &self.kicks]
                .map(|figure| figure.load(Ordering::Relaxed));
        let (switches, kicks) = (switches as u32, kicks as u32);
        TaskStatus { waits, cpu_time_ns, switches, kicks, ..TaskStatus::default() }
    }

    fn stop(&mut self) {
        panic!("the rig cannot stop a component")
    }

    fn restart(&mut self) {
        panic!("the rig cannot restart a component")
    }
}
