//! One life of an instance: what the image's start-up code and event loop do for it.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use bulkhead_ipc::abi::survey::SurveyEntry;
use bulkhead_ipc::abi::{Notifications, TaskStatus};
use bulkhead_ipc::services::{Headline, Log, MAX_LINE_BYTES, Notice, Silence};
use bulkhead_ipc::{
    Channel, Context, Doorbell, Random, Supervised, Surveyor, TaskControl, Waiter, Wake, Wiring,
    meter,
};
use bulkhead_programs::Program;

use super::{End, Happening, Machine, State, far, running};
use crate::chance::Dice;

pub struct Life {
    pub program: Box<dyn Program>,
    pub context: Context,
    /// What the system would give ring.
    pub dice: Option<Dice>,
    console: Option<Channel<Log, Silence>>,
}

/// What the supervisor's capability for a task reaches.
#[derive(Default)]
pub struct Control {
    pub status: Cell<TaskStatus>,
    pub is_restart_asked: Cell<bool>,
    pub is_stopped: Cell<bool>,
}

struct Capability(Rc<Control>);

impl TaskControl for Capability {
    fn inspect(&self) -> TaskStatus {
        let status = self.0.status.get();
        TaskStatus { fault: status.fault.filter(|_| !self.0.is_restart_asked.get()), ..status }
    }

    fn stop(&mut self) {
        self.0.is_stopped.set(true);
    }

    fn restart(&mut self) {
        self.0.is_stopped.set(false);
        self.0.is_restart_asked.set(true);
    }
}

/// There are no page tables here.
struct NoTables;

impl Surveyor for NoTables {
    fn look(&mut self, _: u32, step: u32) -> SurveyEntry {
        [SurveyEntry::Nothing, SurveyEntry::Survey]
            .get(step as usize)
            .copied()
            .unwrap_or(SurveyEntry::End)
    }

    fn end(&mut self, _: bool) {}
}

/// Kept memory, which goes back to the machine when the life ends.
struct Lent(Vec<u8>, Rc<Cell<Vec<u8>>>);

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.1.set(std::mem::take(&mut self.0));
    }
}

thread_local! {
    static LINES: RefCell<Vec<(Option<Headline>, String)>> = const { RefCell::new(Vec::new()) };
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let topic = Headline::ALL.into_iter().find(|topic| topic.target() == record.target());
        meter::unmetered(|| {
            LINES.with_borrow_mut(|it| it.push((topic, record.args().to_string())))
        });
    }

    fn flush(&self) {}
}

impl Machine {
    /// Ends the life that there is, and begins the one that follows so many restarts.
    pub(super) fn begin_life(&mut self, index: usize, restarts: u32) {
        if log::set_logger(&Logger).is_ok() {
            log::set_max_level(log::LevelFilter::Info);
        }
        self.tasks[index].life = None;
        let (plan, epoch) = (&self.blueprint.tasks[index], TaskStatus::epoch_after(restarts));
        let mut wiring = self.wire(index, epoch);
        let console = wiring.link_to("log", "console").map(Channel::new);
        let context =
            Context { random: Random::default(), heap: meter::gauge(), ..Context::seeded(0) };
        let dice = Some(Dice::new((&plan.instance.name, epoch)));
        let program = bulkhead_programs::start(&plan.instance.program, wiring);

        let task = &mut self.tasks[index];
        task.life = Some(Life { program, context, dice, console });
        task.control.status.set(TaskStatus { fault: None, restarts, ..task.control.status.get() });
        task.control.is_restart_asked.set(false);
        (task.state, task.wake, task.is_doomed) = (State::Between, Wake::Now, false);
        task.heap = meter::Account { capacity_bytes: plan.heap_bytes, ..Default::default() };
        self.happenings.extend((restarts > 0).then_some(Happening::Restarted { task: index }));
    }

    fn wire(&mut self, index: usize, epoch: u16) -> Wiring {
        let (blueprint, plan) = (self.blueprint, &self.blueprint.tasks[index]);
        let mut wiring = Wiring::new(plan.instance.core, blueprint.cores);
        wiring.epoch = epoch;
        wiring.waiter = Waiter::new(move |deadline| running::wait(index, deadline));
        for &number in &plan.ends {
            let Some(end @ End { puppet: None, .. }) = &mut self.ends[number] else { continue };
            let link = end.socket.plug(epoch);
            (end.doorbell, end.accused_epoch) = (Some(Doorbell::new(&link)), None);
            let peer = blueprint.holder(far(number)).clone();
            wiring.add_link_to(&blueprint.ends[number].channel, peer, link);
        }
        for name in plan
            .manifest
            .blobs
            .iter()
            .chain(&plan.manifest.secrets)
            .filter(|it| self.site.has_blob(it))
        {
            wiring.add_blob(name, self.site.blob(name));
        }

        let hardware = &mut wiring.hardware;
        hardware.board.mode = blueprint.mode;
        self.devices.attach(plan.manifest, hardware);
        if plan.kept_bytes > 0 {
            let home = self.tasks[index].kept.clone();
            let mut memory = home.take();
            // A RAM disk that nobody uses need not be there.
            let is_used = plan.manifest.memory.kept_share == 0 || !self.devices.has_disk();
            memory.resize(if is_used { plan.kept_bytes } else { 0 }, 0);
            hardware.kept = Some(Box::new(Lent(memory, home)));
        }
        if plan.manifest.supervises {
            let others =
                blueprint.tasks.iter().zip(&self.tasks).filter(|(it, _)| !it.manifest.supervises);
            hardware.supervised.extend(others.map(|(plan, task)| Supervised {
                instance: plan.instance.clone(),
                private_bytes: plan.heap_bytes as u64,
                joined: plan.joined,
                control: Box::new(Capability(task.control.clone())),
            }));
            hardware.surveyor = Some(Box::new(NoTables));
        }
        wiring
    }

    fn doorbells(&mut self, task: usize, mut visit: impl FnMut(usize, &mut Doorbell)) {
        for &end in &self.blueprint.tasks[task].ends {
            if let Some(End { doorbell: Some(doorbell), .. }) = &mut self.ends[end] {
                visit(end, doorbell);
            }
        }
    }

    pub(super) fn begin_pass(&mut self, task: usize) -> Notifications {
        self.doorbells(task, |_, doorbell| doorbell.observe());
        self.happenings.push(Happening::Polled { task, nanos: self.now.as_nanos() });
        std::mem::replace(&mut self.tasks[task].notifications, Notifications::empty())
    }

    pub(super) fn finish_pass(&mut self, index: usize, mut wake: Wake) {
        let (blueprint, asks, mut signalled) = (self.blueprint, wake != Wake::Now, Vec::new());
        self.doorbells(index, |end, doorbell| {
            if asks {
                doorbell.ask();
            }
            signalled.extend(doorbell.must_signal().then_some(blueprint.ends[far(end)].task));
            wake = if doorbell.has_news() { Wake::Now } else { wake };
        });
        signalled.into_iter().for_each(|peer| self.notify(Some(peer), Notifications::SIGNAL));
        blueprint.tasks[index].ends.iter().for_each(|&end| self.overhear(end));

        let task = &mut self.tasks[index];
        let TaskStatus { waits, cpu_time_ns, .. } = task.control.status.get();
        let status = TaskStatus {
            waits: waits + 1,
            cpu_time_ns: cpu_time_ns + 1,
            ..task.control.status.get()
        };
        task.control.status.set(status);
        task.wake = wake;
    }

    /// Passes on the lines that a poll has logged, and accuses the peers that have broken a ring.
    pub(super) fn speak_for(&mut self, task: usize, life: &mut Life) {
        let lines = LINES.take();
        if let Some(console) = &mut life.console {
            console.receive(&mut self.inbox);
            for (topic, text) in lines {
                let line =
                    topic.map_or(Log::Line { lost: 0 }, |topic| Log::Headline { lost: 0, topic });
                console.send(line, &text.as_bytes()[..text.len().min(MAX_LINE_BYTES)]).ok();
            }
        }
        for &end in &self.blueprint.tasks[task].ends {
            let Some(End { doorbell: Some(doorbell), accused_epoch, .. }) = &mut self.ends[end]
            else {
                continue;
            };
            let epoch = doorbell.peer_epoch();
            if doorbell.violation().is_some() && accused_epoch.replace(epoch) != Some(epoch) {
                let instance = self.blueprint.holder(far(end)).name.clone();
                let account = meter::switch(Some(self.tasks[task].heap));
                life.program.notify(&Notice::Accuses { instance, epoch });
                self.tasks[task].heap = meter::switch(account).unwrap_or_default();
                self.happenings.push(Happening::Accused { end: far(end) });
            }
        }
    }
}
