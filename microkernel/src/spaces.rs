//! The finished address spaces, as the survey reads them.

use bulkhead_microkernel::{Frames, Probe, Survey};
use bulkhead_plan::{self as plan, Flaw, Plan, Space};
use spin::Once;

use crate::arch::AddressSpace;
use crate::arena::{Arena, Tables};

struct Spaces {
    kernel: AddressSpace,
    tasks: &'static [AddressSpace],
    tables: Tables,
}

static SPACES: Once<Spaces> = Once::new();
static SURVEY: Once<Survey<'static>> = Once::new();

/// Keeps the spaces for good, and lends the kernel's back.
pub fn publish(
    plan: &Plan<'_>,
    kernel: AddressSpace,
    tasks: &'static [AddressSpace],
    arena: &mut Arena,
) -> Result<(&'static AddressSpace, &'static Survey<'static>), Flaw> {
    const { assert!(size_of::<Frames>() <= plan::arena_bytes::PER_EXTENT as usize) };
    let frames = arena.collect(plan.extents.len(), plan.extents.iter().map(Frames::from))?;
    let spaces = SPACES.call_once(|| Spaces { kernel, tasks, tables: Tables(plan.tables) });
    Ok((&spaces.kernel, SURVEY.call_once(|| Survey::new(frames, &probe))))
}

fn probe(space: Space, address: u64) -> Probe {
    let Spaces { kernel, tasks, tables } = SPACES.wait();
    match space {
        Space::Kernel => kernel.probe(address, None, tables),
        Space::Task(task) => tasks[usize::from(task.0)].probe(address, Some(kernel), tables),
    }
}
