//! The supervisor, with a kernel, instances and a `config` that the test plays.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bulkhead_ipc::abi::start::{DeviceKind, InterruptKind, Joined, WindowRole};
use bulkhead_ipc::abi::survey::SurveyEntry;
use bulkhead_ipc::abi::{FaultKind, Notifications, TaskStatus};
use bulkhead_ipc::services::{Drill, Notice, Query};
use bulkhead_ipc::{
    Component, Context, Device, DeviceMemory, Link, Mail, Mailbox, Peer, Report, Supervised,
    Surveyor, TaskControl, Wake, Wiring,
};
use bulkhead_protocol_control::supervisor::{InstanceStatus, Order, Outcome, Progress};
use bulkhead_settings::LinkInstance;
use bulkhead_supervisor::Supervisor;

/// `a` and `b` share a channel and core 0, and `c`, a broker shard, is alone on core 1.
const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Default)]
struct Kernel(Rc<Cell<TaskStatus>>, Rc<Cell<bool>>);

impl TaskControl for Kernel {
    fn inspect(&self) -> TaskStatus {
        self.0.get()
    }

    fn stop(&mut self) {
        self.1.set(true);
    }

    fn restart(&mut self) {
        self.1.set(false);
        self.0.update(|old| TaskStatus { fault: None, restarts: old.restarts + 1, ..old });
    }
}

/// Once the machine has been stopped: whether it was switched off.
#[derive(Clone, Default)]
struct End(Rc<Cell<Option<bool>>>);

impl Surveyor for End {
    fn look(&mut self, _: u32, _: u32) -> SurveyEntry {
        SurveyEntry::End
    }

    fn end(&mut self, powers_off: bool) {
        self.0.update(|earlier| earlier.or(Some(powers_off)));
    }
}

/// Its bit in the register of events.
const POWER_BUTTON: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Healthy,
    Spinning,
    /// It waits again and again, but never comes back to its event loop.
    Deaf,
    NotRun,
    FaultsAtStart,
    IgnoresDrills,
}

struct Task {
    kernel: Kernel,
    mailbox: Option<Mailbox<Notice, Query>>,
    life: u32,
    manner: Manner,
}

impl Task {
    fn fault(&self) {
        self.kernel.0.update(|old| TaskStatus { fault: Some(FaultKind::Panic), ..old });
    }

    fn run(&mut self, context: &mut Context) {
        let status = self.kernel.0.get();
        if status.restarts != self.life {
            self.life = status.restarts;
            self.mailbox =
                self.mailbox.take().map(|old| Mailbox::new(old.into_link().restarted(), 64));
            if self.manner == Manner::FaultsAtStart {
                return self.fault();
            }
            self.manner = Manner::Healthy;
            self.say(&Notice::Ready);
        }
        if status.fault.is_some() || self.manner == Manner::NotRun {
            return;
        }
        let waits = status.waits + u64::from(self.manner != Manner::Spinning);
        self.kernel.0.set(TaskStatus { waits, cpu_time_ns: status.cpu_time_ns + 1, ..status });
        let mailbox = self
            .mailbox
            .as_mut()
            .filter(|_| ![Manner::Spinning, Manner::Deaf].contains(&self.manner));
        match mailbox.and_then(|mailbox| mailbox.receive(&mut context.inbox)) {
            Some(Mail::Document(Query::Report)) => self.say(&Notice::Report(Report::default())),
            Some(_) if self.manner == Manner::IgnoresDrills => self.say(&Notice::Unharmed),
            Some(_) => self.fault(),
            None => {}
        }
    }

    fn say(&mut self, notice: &Notice) {
        self.mailbox.as_mut().unwrap().send(notice).unwrap();
    }
}

struct Rig {
    supervisor: Supervisor,
    context: Context,
    config: Mailbox<Order, Outcome>,
    tasks: Vec<Task>,
    events: DeviceMemory,
    end: End,
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self::before_the_first_poll();
        rig.context.notifications = Notifications::FAULT;
        rig.pass(Duration::from_secs(1));
        rig
    }

    fn before_the_first_poll() -> Self {
        Self::with_names(NAMES)
    }

    fn with_names(names: [&str; 3]) -> Self {
        let (mut wiring, mut context, mut tasks) =
            (Wiring::new(0, 2), Context::seeded(0), Vec::new());
        for (index, name) in names.into_iter().enumerate() {
            let program = if name == "c" { "broker" } else { name };
            let instance = Peer { name: name.into(), program: program.into(), core: index / 2 };
            let ((near, far), kernel) = (Link::pair(4096), Kernel::default());
            wiring.add_link_to("supervision", instance.clone(), near);
            let (joined, control) =
                (Joined { own: 1 << index, peers: [2, 1, 0][index] }, Box::new(kernel.clone()));
            wiring.hardware.supervised.push(Supervised {
                instance,
                private_bytes: 0,
                joined,
                control,
            });
            tasks.push(Task {
                kernel,
                mailbox: Some(Mailbox::new(far, 64)),
                life: 0,
                manner: Manner::Healthy,
            });
            tasks[index].say(&Notice::Ready);
        }
        let (near, far) = Link::pair(16 << 10);
        wiring.add_link("oversight", "config", 0, near);
        let (events, end) = (DeviceMemory::leaked(4), End::default());
        let mut button = Device::new(DeviceKind::PowerButton, InterruptKind::None);
        button.windows.push((WindowRole::EventSelector { mask: POWER_BUTTON }, events.clone()));
        wiring.hardware.devices.push(button);
        wiring.hardware.surveyor = Some(Box::new(end.clone()));
        let supervisor = Supervisor::start(&mut wiring, (), &mut context).unwrap();
        Self { supervisor, context, config: Mailbox::new(far, 1 << 20), tasks, events, end }
    }

    fn raise(&mut self, event: u32) {
        self.events.write(0, event);
        self.pass(Duration::from_millis(500));
        self.events.write(0, 0u32);
    }

    fn was_asked_to_shut_down(&mut self) -> bool {
        let mail = std::iter::from_fn(|| self.config.receive(&mut self.context.inbox));
        mail.last() == Some(Mail::Document(Outcome::PowerButtonPressed))
    }

    fn step(&mut self, elapsed: Duration) {
        self.context.now += elapsed;
        self.tasks.iter_mut().for_each(|task| task.run(&mut self.context));
        while self.supervisor.poll(&mut self.context) == Wake::Now {}
    }

    fn pass(&mut self, time: Duration) {
        (0..time.as_millis() / 10).for_each(|_| self.step(Duration::from_millis(10)));
    }

    fn order(&mut self, order: &Order) -> Outcome {
        self.config.send(order).unwrap();
        loop {
            self.step(Duration::from_millis(10));
            if let Some(Mail::Document(outcome)) = self.config.receive(&mut self.context.inbox) {
                return outcome;
            }
        }
    }

    fn act(&mut self, id: u8, instance: &str, drill: Option<Drill>) -> Progress {
        let outcome = self.order(&Order::Act { id: [id; 16], instance: instance.into(), drill });
        let Outcome::Act(progress) = outcome else { panic!("{outcome:?}") };
        progress
    }

    fn status(&mut self, index: usize) -> InstanceStatus {
        let Outcome::Status(mut all) = self.order(&Order::Status) else { panic!("no status") };
        all.swap_remove(index)
    }

    fn restarts(&self) -> Vec<u32> {
        self.tasks.iter().map(|task| task.kernel.0.get().restarts).collect()
    }

    fn accuse(&mut self, witness: usize, instance: &str, epoch: u16) {
        self.tasks[witness].say(&Notice::Accuses { instance: instance.into(), epoch });
        self.pass(Duration::from_millis(100));
    }
}

#[test]
fn a_fault_from_before_the_supervisors_start_needs_no_notification() {
    let mut rig = Rig::before_the_first_poll();
    rig.tasks[1].fault();
    rig.step(Duration::ZERO);
    assert_eq!(rig.restarts(), [0, 1, 0]);
}

#[test]
fn the_status_counts_on_where_the_kernels_counts_wrap() {
    let mut rig = Rig::new();
    for switches in [u32::MAX, 4] {
        rig.tasks[0].kernel.0.update(|old| TaskStatus { switches, kicks: 7, ..old });
        rig.pass(Duration::from_secs(1));
    }
    let report = rig.status(0).report;
    assert_eq!(report.counter("context_switches"), Some((1 << 32) + 4));
    assert_eq!(report.counter("cross_core_signals"), Some(7));
}

#[test]
fn an_instance_that_spins_or_stays_deaf_hangs() {
    for (manner, patience_s) in [(Manner::Spinning, 4), (Manner::Deaf, 295)] {
        let mut rig = Rig::new();
        rig.tasks[2].manner = manner;
        rig.pass(Duration::from_secs(patience_s));
        assert_eq!(rig.restarts(), [0, 0, 0]);
        rig.pass(Duration::from_secs(20));
        assert_eq!((rig.restarts(), &*rig.status(2).faults[0].kind), (vec![0, 0, 1], "hang"));
    }
}

#[test]
fn neither_a_pause_nor_a_core_that_is_not_run_is_a_hang() {
    let mut rig = Rig::new();
    rig.tasks[0].manner = Manner::Spinning;
    rig.step(Duration::from_secs(3600));
    (rig.tasks[0].manner, rig.tasks[2].manner) = (Manner::Healthy, Manner::NotRun);
    rig.pass(Duration::from_secs(600));
    rig.tasks[2].manner = Manner::Healthy;
    rig.pass(Duration::from_secs(10));
    assert_eq!(rig.restarts(), [0, 0, 0]);
}

#[test]
fn a_storm_backs_off_and_leaves_a_short_history() {
    let mut rig = Rig::new();
    rig.tasks[0].manner = Manner::FaultsAtStart;
    rig.tasks[0].fault();
    rig.pass(Duration::from_secs(100));
    assert!((17..=21).contains(&rig.restarts()[0]), "{:?}", rig.restarts());
    let faults = rig.status(0).faults;
    assert_eq!((faults.len(), (faults[7].uptime_ms - faults[6].uptime_ms) / 1000), (8, 10));

    rig.tasks[0].manner = Manner::Healthy;
    rig.pass(Duration::from_secs(45));
    let before = rig.restarts()[0];
    rig.tasks[0].fault();
    rig.step(Duration::ZERO);
    assert_eq!(rig.restarts()[0], before + 1);
}

#[test]
fn a_command_acts_once_however_often_it_comes() {
    let mut rig = Rig::new();
    for drill in [None, Some(Drill::Panic)] {
        let id = u8::from(drill.is_some());
        let done = rig.act(id, "b", drill);
        assert!(
            matches!(&done, Progress::Done { fault, .. } if fault.is_some() == drill.is_some())
        );
        assert_eq!(rig.act(id, "b", drill), done);
    }
    assert_eq!(rig.restarts(), [0, 2, 0]);
    assert_eq!(rig.act(7, "nonesuch", None), Progress::NoSuchInstance);
    assert_eq!(rig.act(8, "supervisor", None), Progress::IsSupervisor);
}

#[test]
fn a_drill_that_nothing_stops_is_said_to_be_so() {
    let mut rig = Rig::new();
    rig.tasks[0].manner = Manner::IgnoresDrills;
    assert_eq!(rig.act(0, "a", Some(Drill::WriteCode)), Progress::NotContained);
}

#[test]
fn an_accusation_counts_only_against_the_present_life_of_a_peer() {
    let mut rig = Rig::new();
    rig.accuse(0, "b", 0);
    assert_eq!(
        (rig.restarts(), rig.status(1).faults[0].witness.as_deref()),
        (vec![0, 1, 0], Some("a"))
    );
    rig.accuse(0, "b", 0);
    assert_eq!(rig.restarts(), [0, 1, 0]);
    rig.accuse(2, "b", 1);
    assert_eq!(rig.restarts(), [0, 1, 1]);
    // One that keeps accusing goes too.
    rig.accuse(0, "b", 1);
    assert_eq!(rig.restarts(), [1, 2, 1]);
}

#[test]
fn an_accused_instance_is_stopped_while_it_waits_for_its_restart() {
    let mut rig = Rig::new();
    rig.accuse(0, "b", 0);
    rig.tasks[0].say(&Notice::Accuses { instance: "b".into(), epoch: 1 });
    rig.step(Duration::ZERO);
    assert_eq!((rig.restarts()[1], rig.tasks[1].kernel.1.get()), (1, true));
    rig.pass(Duration::from_secs(1));
    assert_eq!((rig.restarts()[1], rig.tasks[1].kernel.1.get()), (2, false));
}

#[test]
fn claiming_a_later_life_does_not_escape_an_accusation() {
    let mut rig = Rig::new();
    rig.accuse(0, "b", 7);
    assert_eq!(rig.restarts(), [0, 1, 0]);
}

#[test]
fn the_power_button_leaves_the_stop_to_config_and_turns_a_reboot_into_one() {
    for powers_off in [true, false] {
        let mut rig = Rig::new();
        rig.raise(!POWER_BUTTON);
        assert!(!rig.was_asked_to_shut_down());
        rig.raise(POWER_BUTTON);
        assert!(rig.was_asked_to_shut_down());
        // A `config` that has restarted meanwhile hears it too.
        rig.pass(Duration::from_secs(10));
        assert_eq!((rig.was_asked_to_shut_down(), rig.end.0.get()), (true, None));
        rig.config.send(&Order::Stop { powers_off }).unwrap();
        rig.step(Duration::ZERO);
        assert_eq!(rig.end.0.get(), Some(true));
    }
}

#[test]
fn the_power_button_works_though_config_never_answers() {
    let mut rig = Rig::new();
    rig.raise(POWER_BUTTON);
    rig.pass(Duration::from_secs(65));
    assert_eq!(rig.end.0.get(), None);
    rig.pass(Duration::from_secs(10));
    assert_eq!(rig.end.0.get(), Some(true));
}

#[test]
fn the_power_button_waits_for_nobody_while_no_shard_runs() {
    let mut rig = Rig::new();
    rig.tasks[2].manner = Manner::FaultsAtStart;
    rig.tasks[2].fault();
    rig.raise(POWER_BUTTON);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.end.0.get(), Some(true));
}

#[test]
fn a_reassignment_is_answered_only_when_the_instance_has_begun_a_new_life() {
    let mut rig = Rig::with_names(["bridge.0", "b", "c"]);
    rig.pass(Duration::from_secs(1));
    for (name, lives) in [("bridge.1", 0), ("bridge.0", 1)] {
        let instance = LinkInstance::named(name).unwrap();
        assert_eq!(rig.order(&Order::Reassign(instance)), Outcome::Reassigned(instance));
        assert_eq!(Vec::from_iter(rig.tasks.iter().map(|task| task.life)), [lives, 0, 0]);
    }
}
