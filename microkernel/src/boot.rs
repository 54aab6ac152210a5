//! From the plan to running tasks.

use core::sync::atomic::{AtomicUsize, Ordering};

use bulkhead_microkernel::{CoreLoad, Lines, Scheduler, System, Task, Thread};
use bulkhead_plan::{Capability, Flaw, Plan, Space, arena_bytes};
use spin::Once;

use crate::arch::{self, AddressSpace};
use crate::arena::Arena;
use crate::fatal::fatal;
use crate::traps::{Context, Core};
use crate::{last_screen, spaces};

/// What alignment may waste for each of a core's or a task's slices.
const PADDING: usize = 64;
const _: () = {
    let per_core = size_of::<Core>() + size_of::<CoreLoad>() + size_of::<AddressSpace>();
    assert!(per_core + 6 * PADDING <= arena_bytes::PER_CORE as usize);
    let per_task = size_of::<Task>() + size_of::<Thread<Context>>() + size_of::<AddressSpace>();
    assert!(per_task + PADDING <= arena_bytes::PER_TASK as usize);
    assert!(size_of::<Capability>() <= arena_bytes::PER_CAPABILITY as usize);
};

const WAKE_ATTEMPTS: u32 = 100;
const WAKE_INTERVAL_NS: u64 = 100_000_000;

static LINES: Once<Lines> = Once::new();
static CORES: Once<&'static [Core]> = Once::new();
/// Cores wake one at a time, so this is also the index of the one that is waking.
static CORES_AWAKE: AtomicUsize = AtomicUsize::new(1);

/// # Safety
/// Only for the entry point of the boot core, with the plan that the loader mapped.
#[unsafe(no_mangle)]
unsafe extern "C" fn first_core(plan: *const u8, plan_bytes: usize) -> ! {
    // SAFETY: the plan is mapped read-only for good.
    let plan = unsafe { core::slice::from_raw_parts(plan, plan_bytes) };
    let plan = Plan::parse(plan).unwrap_or_else(|flaw| fatal(format_args!("{flaw}")));
    // SAFETY: the loader has zeroed and mapped both, and no other extent overlaps them.
    let arena = unsafe { Arena::new(plan.arena, plan.tables) };
    let cores = build(&plan, arena).unwrap_or_else(|flaw| fatal(format_args!("{flaw}")));
    CORES.call_once(|| cores);

    // SAFETY: this is core 0, on its own stack.
    unsafe { cores[0].adopt(cores) };
    for (index, core) in cores.iter().enumerate().skip(1) {
        if !wake(core, index, plan.trampoline) {
            fatal(format_args!("core {index} does not start"));
        }
    }
    // SAFETY: this core has been adopted.
    unsafe { cores[0].run() }
}

/// # Safety
/// Only for the entry point of a core that [`wake`] started.
#[unsafe(no_mangle)]
unsafe extern "C" fn further_core() -> ! {
    let cores = *CORES.wait();
    let core = &cores[CORES_AWAKE.load(Ordering::Acquire)];
    // SAFETY: this is that core, on its own stack.
    unsafe {
        core.adopt(cores);
        CORES_AWAKE.fetch_add(1, Ordering::Release);
        core.run()
    }
}

fn wake(core: &Core, index: usize, trampoline: u64) -> bool {
    let is_awake = || CORES_AWAKE.load(Ordering::Acquire) > index;
    (0..WAKE_ATTEMPTS).any(|attempt| {
        core.wake(trampoline, attempt == 0);
        let deadline_ns = arch::now_ns() + WAKE_INTERVAL_NS;
        while !is_awake() && arch::now_ns() < deadline_ns {
            core::hint::spin_loop();
        }
        is_awake()
    })
}

fn build(plan: &Plan<'static>, mut arena: Arena) -> Result<&'static [Core], Flaw> {
    arch::configure(plan);
    let (kernel_space, task_spaces) = map(plan, &mut arena)?;
    last_screen::remember(plan, task_spaces);
    let (kernel_space, survey) = spaces::publish(plan, kernel_space, task_spaces, &mut arena)?;

    let mut planned = plan.tasks.iter();
    let tasks = arena.slice(plan.tasks.len(), |arena| {
        let task = planned.next().ok_or(Flaw::Malformed)?;
        Ok(Task::new(task, arena.collect(task.capabilities.len(), task.capabilities.iter())?))
    })?;
    let loads = arena.slice(plan.cores.len(), |_| Ok(CoreLoad::default()))?;
    let system = System { tasks, loads, lines: LINES.call_once(Lines::default), survey };

    let mut planned = (0..).zip(plan.cores.iter());
    let cores = arena.slice(plan.cores.len(), |arena| {
        let (index, core) = planned.next().ok_or(Flaw::Malformed)?;
        let own = || system.tasks.iter().zip(task_spaces).filter(|(t, _)| t.plan.core == index);
        let threads =
            own().zip(1..).map(|((task, space), tag)| Thread::new(task, Context::new(space, tag)));
        let threads = arena.collect(own().count(), threads)?;
        Ok(Core::new(core, kernel_space, Scheduler::new(system, index, threads)))
    })?;
    Ok(cores)
}

fn map(
    plan: &Plan<'_>,
    arena: &mut Arena,
) -> Result<(AddressSpace, &'static [AddressSpace]), Flaw> {
    let mut kernel = AddressSpace::new(arena)?;
    let tasks = arena.slice(plan.tasks.len(), AddressSpace::new)?;
    for extent in plan.extents.iter() {
        for holder in extent.holders.iter() {
            let space = match holder.space {
                Space::Kernel => &mut kernel,
                Space::Task(task) => &mut tasks[usize::from(task.0)],
            };
            space.map(&extent, &holder, arena)?;
        }
    }

    let mut kernel_stacks = plan.cores.iter().flat_map(|core| [core.stack, core.emergency_stack]);
    if kernel_stacks.any(|stack| kernel.is_mapped(stack.guard().start)) {
        return Err(Flaw::NoGuard(Space::Kernel));
    }
    for ((id, task), space) in (0..).zip(plan.tasks.iter()).zip(tasks.iter_mut()) {
        if space.is_mapped(task.launch.stack.guard().start) {
            return Err(Flaw::NoGuard(Space::Task(bulkhead_plan::TaskId(id))));
        }
        space.include_kernel(&mut kernel);
    }
    Ok((kernel, tasks))
}
