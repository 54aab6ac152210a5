//! The scheduler and the system calls, on a machine whose time the test moves.

use std::cell::{Cell, RefCell};

use bulkhead_abi::survey::SurveyEntry;
use bulkhead_abi::{
    Call, FaultKind, List, NO_DEADLINE, Notifications, PortAccess, PortWidth, TaskStatus, Words,
};
use bulkhead_microkernel::{
    CoreLoad, Dispatch, Machine, Registers, Scheduler, Survey, System, Task, Thread, Trap,
    Unsupervised,
};
use bulkhead_plan::{self as plan, Capability, Launch, Stack, TaskId};

const STACK: Stack = Stack { bottom: 0x10_000, top: 0x20_000 };
const BUDGET_NS: u64 = 1_000_000;
const LINE: u8 = 10;

#[derive(Debug, PartialEq, Eq)]
enum Effect {
    Kick(u16),
    Port(u16),
    Mask(bool),
}

#[derive(Default)]
struct Board {
    now_ns: Cell<u64>,
    effects: RefCell<Vec<Effect>>,
}

impl Machine for Board {
    fn end(&self, _: bool) {
        panic!("the machine has been stopped");
    }

    fn now_ns(&self) -> u64 {
        self.now_ns.get()
    }

    fn kick(&self, core: u16) {
        self.effects.borrow_mut().push(Effect::Kick(core));
    }

    fn read_port(&self, port: u16, _: PortWidth) -> u32 {
        self.effects.borrow_mut().push(Effect::Port(port));
        0
    }

    fn write_port(&self, port: u16, width: PortWidth, _: u32) {
        self.read_port(port, width);
    }

    fn mask_line(&self, _: u8, masked: bool) {
        self.effects.borrow_mut().push(Effect::Mask(masked));
    }
}

#[derive(Default)]
struct Saved {
    results: Words,
    epoch: u16,
}

impl Registers for Saved {
    fn set_results(&mut self, results: Words) {
        self.results = results;
    }

    fn reset(&mut self, _: &Launch, epoch: u16) {
        *self = Self { results: [0; 3], epoch };
    }
}

/// Task 0 supervises the others.
fn task(core: u16, priority: u8, capabilities: &[Capability]) -> Task<'static> {
    let plan = plan::Task {
        name: "task",
        core,
        priority,
        budget_us: (BUDGET_NS / 1000) as u32,
        launch: Launch { entry: 0x1000, stack: STACK, start_address: 0, start_bytes: 0 },
        interrupt: None,
        lines: 1 << LINE,
        supervisor: Some(TaskId(0)),
        capabilities: List::new(0, &[]),
    };
    Task::new(plan, capabilities.to_vec().leak())
}

struct Rig {
    board: Board,
    cores: Vec<Scheduler<'static, Saved>>,
}

impl Rig {
    fn new(tasks: impl Into<Vec<Task<'static>>>) -> Self {
        let tasks = &*tasks.into().leak();
        let loads = vec![CoreLoad::default(), CoreLoad::default()].leak();
        let survey = Box::leak(Box::new(Survey::new(&[], &|_, _| unreachable!())));
        let system = System { tasks, loads, lines: Box::leak(Box::default()), survey };
        let scheduler = |core| {
            let own = tasks.iter().filter(|task| task.plan.core == core);
            let threads: Vec<_> = own.map(|task| Thread::new(task, Saved::default())).collect();
            Scheduler::new(system, core, threads.leak())
        };
        let mut rig = Self { board: Board::default(), cores: vec![scheduler(0), scheduler(1)] };
        rig.trap(0, Trap::Tick);
        rig.trap(1, Trap::Tick);
        rig
    }

    fn trap(&mut self, core: usize, trap: Trap) -> Dispatch {
        self.cores[core].handle(trap, &self.board).unwrap()
    }

    fn call(&mut self, core: usize, call: Call, first: u64) -> Dispatch {
        self.trap(core, Trap::Call { number: call as u64, arguments: [first, 0, 0] })
    }

    fn sleep(&mut self, core: usize) -> Dispatch {
        self.call(core, Call::Wait, NO_DEADLINE)
    }

    fn saved(&self, core: usize, thread: usize) -> &Saved {
        &self.cores[core].threads[thread].registers
    }

    /// What task 0, which must be running, sees through its first capability.
    fn inspect(&mut self) -> TaskStatus {
        assert_eq!(self.cores[0].running(), Some(0));
        self.call(0, Call::Inspect, 0);
        TaskStatus::from_words(self.saved(0, 0).results)
    }
}

fn supervised(core: u16, capabilities: &[Capability]) -> Rig {
    let mut rig =
        Rig::new([task(0, 7, &[Capability::Supervise(TaskId(1))]), task(core, 1, capabilities)]);
    rig.sleep(0);
    rig
}

#[test]
fn tasks_that_spin_starve_nobody_whatever_their_priority() {
    let mut rig = Rig::new([task(0, 7, &[]), task(0, 1, &[]), task(0, 4, &[])]);
    let turns = [(); 6].map(|()| {
        let dispatch = rig.trap(0, Trap::Tick);
        assert_eq!(dispatch.deadline_ns, rig.board.now_ns.get() + BUDGET_NS);
        rig.board.now_ns.set(dispatch.deadline_ns);
        dispatch.thread.unwrap()
    });
    assert_eq!(turns, [0, 2, 1, 0, 2, 1]);
}

#[test]
fn quick_tasks_go_before_a_slow_equal_for_as_long_as_its_last_turn_took() {
    let signals = |peer| [Capability::Signal(TaskId(peer))];
    let mut rig = Rig::new([task(0, 4, &[]), task(0, 4, &signals(2)), task(0, 4, &signals(1))]);
    rig.board.now_ns.set(100_000);
    assert_eq!(rig.call(0, Call::Wait, 0).thread, Some(1));
    // The two wake each other without end, and each turn takes 20 µs.
    let turns = [(); 4].map(|()| {
        rig.board.now_ns.update(|now_ns| now_ns + 20_000);
        let running = rig.cores[0].running();
        assert_eq!(rig.call(0, Call::Signal, 0).thread, running, "no equal interrupts it");
        rig.sleep(0).thread.unwrap()
    });
    assert_eq!(turns, [2, 1, 2, 0]);
}

#[test]
fn one_short_turn_does_not_make_a_slow_task_count_as_quick() {
    let mut rig = Rig::new([task(0, 4, &[]), task(0, 4, &[])]);
    rig.board.now_ns.set(100_000);
    rig.call(0, Call::Wait, 0);
    assert_eq!(rig.call(0, Call::Wait, 200_000).thread, Some(0));
    assert_eq!(rig.call(0, Call::Wait, 200_000).thread, None);
    rig.board.now_ns.set(200_000);
    assert_eq!(rig.trap(0, Trap::Tick).thread, Some(1));
}

#[test]
fn an_idle_core_sleeps_until_the_first_deadline_and_needs_no_tick() {
    let mut rig = Rig::new([task(0, 4, &[]), task(0, 4, &[])]);
    rig.call(0, Call::Wait, 900);
    assert_eq!(rig.call(0, Call::Wait, 500), Dispatch { thread: None, deadline_ns: 500 });
    rig.board.now_ns.set(500);
    assert_eq!(rig.trap(0, Trap::Tick), Dispatch { thread: Some(1), deadline_ns: 900 });
    rig.board.now_ns.set(900);
    rig.sleep(0);
    assert_eq!(rig.sleep(0), Dispatch { thread: None, deadline_ns: NO_DEADLINE });
}

#[test]
fn a_signal_interrupts_another_core_only_for_a_task_that_should_run_at_once() {
    for (busy_priority, effects) in [(2, vec![Effect::Kick(1)]), (4, vec![])] {
        let sender = task(0, 4, &[Capability::Signal(TaskId(1))]);
        let mut rig = Rig::new([sender, task(1, 4, &[]), task(1, busy_priority, &[])]);
        assert_eq!(rig.sleep(1).thread, Some(1));
        rig.call(0, Call::Signal, 0);
        rig.call(0, Call::Signal, 0);
        assert_eq!(rig.board.effects.take(), effects);
        assert_eq!(rig.sleep(1).thread, Some(0));
        assert_eq!(rig.saved(1, 0).results[0], Notifications::SIGNAL.bits().into());
    }
}

#[test]
fn switches_and_interrupts_of_other_cores_are_counted_for_their_task() {
    let supervisor = task(0, 7, &[Capability::Supervise(TaskId(1))]);
    let mut rig =
        Rig::new([supervisor, task(0, 4, &[Capability::Signal(TaskId(2))]), task(1, 4, &[])]);
    rig.sleep(1);
    for round in 1..=3 {
        let wake_ns = rig.board.now_ns.get() + 10;
        assert_eq!(rig.call(0, Call::Wait, wake_ns).thread, Some(1));
        // The second finds the first still pending, and the task goes on running.
        rig.call(0, Call::Signal, 0);
        rig.call(0, Call::Signal, 0);
        rig.trap(1, Trap::Tick);
        rig.sleep(1);
        rig.board.now_ns.set(wake_ns);
        rig.trap(0, Trap::Tick);
        let TaskStatus { switches, kicks, .. } = rig.inspect();
        assert_eq!((switches, kicks), (round, round));
    }
}

#[test]
fn a_call_beyond_the_callers_rights_is_its_fault() {
    let access = |offset, width| PortAccess { offset, width }.to_word();
    let cases = [
        (Call::Signal as u64, [1, 0, 0], FaultKind::BadCapability),
        (Call::Signal as u64, [u64::MAX, 0, 0], FaultKind::BadCapability),
        (Call::Survey as u64, [0, 0, 0], FaultKind::BadCapability),
        (Call::Restart as u64, [0, 0, 0], FaultKind::BadCapability),
        (Call::End as u64, [0, 0, 0], FaultKind::BadCapability),
        (Call::Stop as u64, [0, 0, 0], FaultKind::BadCapability),
        (Call::ReadPort as u64, [0, access(8, PortWidth::Byte), 0], FaultKind::BadCapability),
        (Call::WritePort as u64, [0, access(5, PortWidth::Long), 0], FaultKind::BadCapability),
        (Call::ReadPort as u64, [0, 0x300, 0], FaultKind::BadCall),
        (99, [0; 3], FaultKind::BadCall),
    ];
    for (number, arguments, kind) in cases {
        let mut rig = supervised(0, &[Capability::Ports { first: 0x3f8, count: 8 }]);
        let last = [0, access(4, PortWidth::Long), 0];
        rig.trap(0, Trap::Call { number: Call::ReadPort as u64, arguments: last });
        rig.trap(0, Trap::Call { number, arguments });
        assert_eq!(rig.inspect().fault, Some(kind));
        assert_eq!(rig.board.effects.take(), [Effect::Port(0x3fc)]);
    }
}

#[test]
fn a_faulted_task_stays_stopped_until_it_is_restarted_with_the_next_epoch() {
    let mut rig = supervised(1, &[]);
    let overflow = Trap::Fault { kind: FaultKind::ForbiddenWrite, address: Some(STACK.bottom - 8) };
    assert_eq!(rig.trap(1, overflow).thread, None);
    assert_eq!(rig.trap(0, Trap::Tick).thread, Some(0));
    assert_eq!(rig.inspect().fault, Some(FaultKind::StackOverflow));
    assert_eq!(rig.trap(1, Trap::Tick).thread, None);

    rig.call(0, Call::Restart, 0);
    assert_eq!(rig.inspect().fault, None);
    assert_eq!(rig.trap(1, Trap::Tick).thread, Some(0));
    assert_eq!((rig.saved(1, 0).epoch, rig.inspect().restarts), (1, 1));
}

#[test]
fn a_fault_that_nobody_supervises_is_fatal() {
    let mut alone = task(0, 7, &[]);
    alone.plan.supervisor = None;
    let mut rig = Rig::new([alone]);
    let abort = Trap::Call { number: Call::Abort as u64, arguments: [0; 3] };
    let fatal = Unsupervised { name: "task", kind: FaultKind::Panic };
    assert_eq!(rig.cores[0].handle(abort, &rig.board), Err(fatal));
}

#[test]
fn a_shared_line_stays_masked_until_every_holder_has_served_it() {
    let mut rig = Rig::new([task(0, 4, &[]), task(0, 4, &[])]);
    rig.sleep(0);
    // Task 1 is running, so its next wait only tells it of the interrupt.
    rig.trap(0, Trap::Line(LINE));
    rig.sleep(0);
    rig.sleep(0);
    assert_eq!(rig.board.effects.take(), [Effect::Mask(true)]);
    assert_eq!(rig.sleep(0).thread, None);
    assert_eq!(rig.board.effects.take(), [Effect::Mask(false)]);
}

#[test]
fn a_stopped_task_does_not_run_until_it_is_restarted() {
    let mut rig = Rig::new([task(0, 7, &[Capability::Supervise(TaskId(1))]), task(1, 7, &[])]);
    rig.call(0, Call::Stop, 0);
    assert_eq!(rig.board.effects.take(), [Effect::Kick(1)]);
    assert_eq!([(); 2].map(|()| rig.trap(1, Trap::Tick).thread), [None; 2]);
    rig.call(0, Call::Restart, 0);
    assert_eq!(rig.trap(1, Trap::Tick).thread, Some(0));
    assert_eq!(rig.saved(1, 0).epoch, 1);
}

#[test]
fn a_holder_that_has_faulted_does_not_keep_a_shared_line_masked() {
    let mut rig = Rig::new([task(0, 4, &[]), task(0, 4, &[])]);
    rig.sleep(0);
    rig.trap(0, Trap::Line(LINE));
    rig.call(0, Call::Abort, 0);
    rig.sleep(0);
    rig.sleep(0);
    rig.trap(0, Trap::Line(LINE));
    rig.sleep(0);
    assert_eq!(rig.board.effects.take(), [true, false, true, false].map(Effect::Mask));
}

#[test]
fn a_line_that_nobody_can_serve_is_masked_until_its_holder_is_back() {
    let mut supervisor = task(0, 7, &[Capability::Supervise(TaskId(1))]);
    supervisor.plan.lines = 0;
    let mut rig = Rig::new([supervisor, task(0, 1, &[])]);
    rig.call(0, Call::Stop, 0);
    rig.trap(0, Trap::Line(LINE));
    assert_eq!(rig.board.effects.take(), [Effect::Mask(true)]);
    rig.call(0, Call::Restart, 0);
    assert_eq!(rig.board.effects.take(), [Effect::Mask(false)]);
}

#[test]
fn a_walk_that_began_in_one_space_does_not_go_on_in_another() {
    let mut rig = Rig::new([task(0, 7, &[Capability::Survey]), task(0, 1, &[])]);
    for arguments in [[0, 0, 0], [0, 2, 1]] {
        rig.trap(0, Trap::Call { number: Call::Survey as u64, arguments });
    }
    assert_eq!(SurveyEntry::from_words(rig.saved(0, 0).results), SurveyEntry::End);
}
