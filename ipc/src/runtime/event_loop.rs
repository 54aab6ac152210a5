//! The one event loop: poll, signal, sleep. [`Doorbell`] explains the order.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_abi::start::Start;
use bulkhead_abi::{Board, Clock, NO_DEADLINE, Notifications};
use spin::mutex::SpinMutex;

use super::grants::Bell;
use super::{arch, drill, logger, syscall};
use crate::allocator;
use crate::services::{Drill, Notice};
use crate::{
    Component, Context, Doorbell, HeapGauge, Inbox, Instance, Instant, Random, Waiter, Wake, Wiring,
};

struct Scheduling {
    clock: Clock,
    now: Instant,
    bells: Vec<Bell>,
    notifications: Notifications,
    /// A wait inside the poll has taken news that may be for any channel.
    poll_again: bool,
}

pub(super) fn run<C: Component>(start: &Start<'_>, mut wiring: Wiring, bells: Vec<Bell>) -> ! {
    if let Some(link) = wiring.link_to("log", "console") {
        let bell = bells.iter().find(|bell| bell.peer_name == "console");
        logger::connect(link, bell.expect("every link has a bell").signal, start.clock);
    }
    let scheduling = Arc::new(SpinMutex::<_>::new(Scheduling {
        clock: start.clock,
        now: Instant::ZERO,
        bells,
        notifications: Notifications::empty(),
        poll_again: false,
    }));
    let inner = scheduling.clone();
    wiring.waiter = Waiter::new(move |deadline| {
        let mut scheduling = inner.lock();
        scheduling.finish_pass(Wake::At(deadline));
        scheduling.poll_again = true;
        scheduling.begin_pass()
    });

    let board = start.board;
    let mut context = Context {
        now: Instant::ZERO,
        unix_time_at_zero: Duration::ZERO,
        notifications: Notifications::empty(),
        random: Random::with_fresh_source(move || fresh_bytes(&board)),
        discontinuity: None,
        heap: HeapGauge::new(|| allocator::HEAP.lock().usage()),
        inbox: Inbox::default(),
    };
    let mut instance = Instance::<C>::new(wiring);
    let mut wake = Wake::Now;
    loop {
        {
            let mut scheduling = scheduling.lock();
            let poll_again = core::mem::take(&mut scheduling.poll_again);
            scheduling.finish_pass(if poll_again { Wake::Now } else { wake });
            context.now = scheduling.begin_pass();
            context.notifications =
                core::mem::replace(&mut scheduling.notifications, Notifications::empty());
        }
        logger::follow_restarts(&mut context.inbox);
        wake = poll(&mut instance, &mut context);
        scheduling.lock().accuse(|notice| instance.notify(&notice));
        if let Some((drill, foreign_address)) = instance.take_drill() {
            if drill == Drill::CorruptRing {
                scheduling.lock().corrupt_rings();
            }
            drill::commit(drill, foreign_address);
            instance.notify(&Notice::Unharmed);
        }
        if start.holds_keys && instance.component().is_none_or(C::has_retired_a_key) {
            // SAFETY: this is the component's own stack.
            unsafe { arch::wipe_scratch(start.stack_bottom) };
        }
    }
}

/// What no snapshot holds. On a CPU without a generator that is only the moment of the draw.
fn fresh_bytes(board: &Board) -> [u8; 32] {
    let [a, b, c] = [(); 3].map(|()| board.random_word().unwrap_or(0));
    zerocopy::transmute!([a, b, c, arch::ticks()])
}

/// Out of line, so that what a poll leaves on the stack lies below the loop's own frame.
#[inline(never)]
fn poll<C: Component>(instance: &mut Instance<C>, context: &mut Context) -> Wake {
    instance.poll(context)
}

impl Scheduling {
    /// Tells of each life of a peer that has broken a ring, once.
    fn accuse(&mut self, mut tell: impl FnMut(Notice)) {
        for bell in &mut self.bells {
            let Some(violation) = bell.doorbell.violation() else { continue };
            let epoch = bell.doorbell.peer_epoch();
            if bell.accused_epoch.replace(epoch) != Some(epoch) {
                log::error!("{} broke the rules of its ring: {violation:?}", bell.peer_name);
                tell(Notice::Accuses { instance: bell.peer_name.into(), epoch });
            }
        }
    }

    /// Spoils every ring but the supervisor's, and gives the peers time to have it restarted.
    fn corrupt_rings(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(20);
        for bell in self.bells.iter_mut().filter(|bell| bell.peer_name != "supervisor") {
            bell.doorbell.corrupt();
            syscall::signal(bell.signal);
        }
        let deadline = self.now + PATIENCE;
        while self.begin_pass() < deadline {
            syscall::wait(deadline.as_nanos());
        }
    }

    fn begin_pass(&mut self) -> Instant {
        self.bells.iter_mut().for_each(|bell| bell.doorbell.observe());
        // A hypervisor may set the counter back a little when it moves the machine.
        self.now = self.now.max(Instant::from_nanos(self.clock.nanos(arch::ticks())));
        self.now
    }

    fn finish_pass(&mut self, wake: Wake) {
        if wake != Wake::Now {
            self.bells.iter_mut().for_each(|bell| bell.doorbell.ask());
        }
        Doorbell::fence();
        for bell in &mut self.bells {
            if bell.doorbell.must_signal() {
                syscall::signal(bell.signal);
            }
        }
        // With work left it still enters the kernel, so that the next stage gets its turn.
        let deadline_ns = match wake {
            _ if self.bells.iter().any(|bell| bell.doorbell.has_news()) => 0,
            Wake::Now => 0,
            Wake::At(deadline) => deadline.as_nanos(),
            Wake::OnEvent => NO_DEADLINE,
        };
        self.notifications |= syscall::wait(deadline_ns);
    }
}
