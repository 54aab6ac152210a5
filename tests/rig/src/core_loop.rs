//! One core, as a thread: the kernel's priorities and budgets without preemption, and each task's
//! event loop. A task that waits within a poll runs the others from there.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bulkhead_ipc::abi::Notifications;
use bulkhead_ipc::arena::Arena;
use bulkhead_ipc::{Context, Doorbell, HeapGauge, Instant, Random, Waiter, Wake};
use bulkhead_programs::Program;
use bulkhead_programs::blueprint::{TaskPlan, far};
use rustix::event::{PollFd, PollFlags, poll};

use crate::board::{self, Board, Links, Task, add};
use crate::tap;

/// A busy core looks at the tap this often, in place of an interrupt.
const TAP_INTERVAL: Duration = Duration::from_micros(100);

struct Life {
    program: Box<dyn Program>,
    context: Context,
    /// Stands for the stack that the image wipes, so that this costs here what it does there.
    stack: Vec<u8>,
}

struct Thread {
    index: usize,
    plan: &'static TaskPlan,
    task: &'static Task,
    arena: &'static Arena,
    /// Borrowed during a poll.
    life: RefCell<Life>,
    /// With the task that each wakes.
    bells: RefCell<Vec<(Doorbell, usize)>>,
    wake: Cell<Wake>,
    is_within: Cell<bool>,
    polls_again: Cell<bool>,
    /// As in the kernel: when it became ready, and the length of its longer turns. The earliest is next.
    due: Cell<Option<Instant>>,
    long_turn: Cell<Duration>,
    budget: Cell<Duration>,
}

struct Core {
    board: &'static Board,
    number: usize,
    threads: Vec<Thread>,
    tap_driver: Option<&'static Task>,
    now: Cell<Instant>,
    next_tap_look: Cell<Instant>,
    last_task: Cell<usize>,
}

thread_local! {
    static CORE: OnceCell<Core> = const { OnceCell::new() };
}

pub fn run(board: &'static Board, number: usize, mut links: Links) {
    let tasks = board.blueprint.tasks.iter().enumerate();
    let own =
        tasks.filter(|(index, plan)| plan.instance.core == number && board.is_present(*index));
    let threads = Vec::from_iter(own.map(|(index, _)| Thread::new(board, index, &mut links)));
    let tap_driver = threads.iter().find(|it| it.plan.instance.program == tap::PROGRAM);
    let (tap_driver, now) = (tap_driver.map(|it| it.task), Cell::new(board::now()));
    let (next_tap_look, last_task) = (now.clone(), Cell::default());
    CORE.with(|cell| {
        let core = Core { board, number, threads, tap_driver, now, next_tap_look, last_task };
        let core = cell.get_or_init(|| core);
        loop {
            core.poll(core.choose(None));
        }
    })
}

fn wait(index: usize, deadline: Instant) -> Instant {
    CORE.with(|cell| {
        let core = cell.get().expect("this is a core's thread");
        let waiter = core.threads.iter().find(|it| it.index == index).expect("it is this core's");
        core.finish_pass(waiter, Wake::At(deadline));
        loop {
            match core.choose(Some(index)) {
                chosen if chosen.index == index => break,
                other => core.poll(other),
            }
        }
        waiter.polls_again.set(true);
        core.begin_pass(waiter);
        core.now.get()
    })
}

impl Thread {
    fn new(board: &'static Board, index: usize, links: &mut Links) -> Self {
        let (blueprint, plan) = (&board.blueprint, &board.blueprint.tasks[index]);
        let (mut wiring, mut bells) = (board.wiring(index), Vec::new());
        wiring.waiter = Waiter::new(move |deadline| wait(index, deadline));
        for (end, link) in plan.ends.iter().filter_map(|end| links.remove_entry(end)) {
            bells.push((Doorbell::new(&link), blueprint.ends[far(end)].task));
            let peer = blueprint.holder(far(end)).clone();
            wiring.add_link_to(&blueprint.ends[end].channel, peer, link);
        }
        let program = match &*plan.instance.program {
            tap::PROGRAM => tap::start(wiring, &board.tap),
            program => bulkhead_programs::start(program, wiring),
        };
        let context = Context {
            random: Random::default(),
            heap: HeapGauge::new(Arena::usage),
            ..Context::seeded(0)
        };
        let wiped_kib = if plan.manifest.holds_keys { plan.manifest.memory.stack_kib } else { 0 };
        Self {
            index,
            plan,
            task: &board.tasks[index],
            arena: Arena::new(plan.heap_bytes, board::now().as_nanos()),
            life: Life { program, context, stack: vec![0; wiped_kib as usize * 1024] }.into(),
            bells: bells.into(),
            wake: Wake::Now.into(),
            is_within: false.into(),
            polls_again: false.into(),
            due: Cell::default(),
            long_turn: Cell::default(),
            budget: Cell::default(),
        }
    }

    fn full_budget(&self) -> Duration {
        Duration::from_micros(self.plan.manifest.budget_us.into())
    }

    /// For one that is ready.
    fn due(&self, now: Instant) -> Instant {
        let due = self.due.get().unwrap_or(now + self.long_turn.get());
        self.due.set(Some(due));
        due
    }

    fn wants(&self) -> Wake {
        if self.task.pending.load(Ordering::SeqCst) == 0 { self.wake.get() } else { Wake::Now }
    }
}

impl Core {
    fn poll(&self, thread: &Thread) {
        let Life { program, context, stack } = &mut *thread.life.borrow_mut();
        (context.notifications, context.now) = (self.begin_pass(thread), self.now.get());
        thread.is_within.set(true);
        let wake = thread.arena.enter(|| program.poll(context));
        thread.is_within.set(false);
        if !stack.is_empty() && program.has_retired_a_key() {
            std::hint::black_box(stack).fill(0);
        }
        self.finish_pass(thread, if thread.polls_again.take() { Wake::Now } else { wake });
    }

    fn begin_pass(&self, thread: &Thread) -> Notifications {
        add(&thread.task.switches, (self.last_task.replace(thread.index) != thread.index).into());
        let pending = thread.task.pending.swap(0, Ordering::SeqCst);
        thread.bells.borrow_mut().iter_mut().for_each(|(doorbell, _)| doorbell.observe());
        Notifications::from_bits_truncate(pending)
    }

    fn finish_pass(&self, thread: &Thread, wake: Wake) {
        let bells = &mut *thread.bells.borrow_mut();
        if wake != Wake::Now {
            bells.iter_mut().for_each(|(doorbell, _)| doorbell.ask());
        }
        Doorbell::fence();
        for (doorbell, peer) in bells.iter_mut() {
            if doorbell.must_signal() {
                self.board.signal(thread.index, *peer);
            }
        }
        let has_news = bells.iter().any(|(doorbell, _)| doorbell.has_news());
        thread.wake.set(if has_news { Wake::Now } else { wake });
        let now = board::now();
        let used = now.since(self.now.replace(now));
        thread.budget.update(|budget| budget.saturating_sub(used));
        thread.due.set(None);
        thread.long_turn.update(|long| used.min(thread.full_budget()).max(long / 4 * 3));
        add(&thread.task.cpu_time_ns, used.as_nanos() as u64);
        add(&thread.task.waits, 1);
    }

    /// Those that may run, with the one that `waits` innermost.
    fn candidates(&self, waits: Option<usize>) -> impl Iterator<Item = &Thread> {
        // A poll cannot go on before those that began within it have ended. So nobody may begin one
        // that would wait for it.
        let is_disk_held_up = waits.is_some()
            && self.threads.iter().any(|it| it.is_within.get() && it.plan.uses_drives);
        self.threads.iter().filter(move |it| {
            waits == Some(it.index)
                || !(it.is_within.get() || is_disk_held_up && it.plan.uses_volume)
        })
    }

    fn choose(&self, waits: Option<usize>) -> &Thread {
        loop {
            let now = self.now.get();
            let ready = || self.candidates(waits).filter(|it| it.wants() <= Wake::At(now));
            let rank = |it: &&Thread| {
                (it.budget.get().is_zero(), Reverse(it.plan.manifest.priority), it.due(now))
            };
            match ready().min_by_key(rank) {
                None => self.sleep(waits),
                Some(_) if self.tap_driver.is_some() && now >= self.next_tap_look.get() => {
                    self.look_outside(Some(Duration::ZERO))
                }
                Some(chosen) if !chosen.budget.get().is_zero() => return chosen,
                Some(_) => self.threads.iter().for_each(|it| it.budget.set(it.full_budget())),
            }
        }
    }

    fn sleep(&self, waits: Option<usize>) {
        let is_asleep = &self.board.cores[self.number].is_asleep;
        is_asleep.store(true, Ordering::SeqCst);
        self.look_outside(match self.candidates(waits).map(Thread::wants).min() {
            Some(Wake::Now) => Some(Duration::ZERO),
            Some(Wake::At(deadline)) => Some(deadline.since(self.now.get())),
            Some(Wake::OnEvent) | None => None,
        });
        is_asleep.store(false, Ordering::SeqCst);
    }

    fn look_outside(&self, timeout: Option<Duration>) {
        let kick = &self.board.cores[self.number].kick;
        let mut sources = [kick, &self.board.tap].map(|file| PollFd::new(file, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // A signal only ends the wait early.
        poll(&mut sources[..1 + usize::from(self.tap_driver.is_some())], timeout.as_ref()).ok();
        let [is_kicked, has_frames] = sources.map(|source| !source.revents().is_empty());
        if is_kicked {
            rustix::io::read(kick, &mut [0; 8]).expect("only this core reads it");
        }
        if let Some(driver) = self.tap_driver.filter(|_| has_frames) {
            driver.pending.fetch_or(Notifications::INTERRUPT.bits(), Ordering::SeqCst);
        }
        self.now.set(board::now());
        self.next_tap_look.set(self.now.get() + TAP_INTERVAL);
    }
}
