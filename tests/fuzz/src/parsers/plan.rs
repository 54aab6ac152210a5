//! No plan that passes lets one compartment into another.

use bulkhead_bundle::BootMode;
use bulkhead_plan::{Access, Capability, Plan, Space};
use bulkhead_planner::Content;
use bulkhead_simulator::machine::layout;

pub fn seeds() -> Vec<Vec<u8>> {
    let regions = layout(BootMode::Install, 1, 88).regions.into_iter();
    let plans = regions.filter(|region| region.name == "kernel.plan");
    plans
        .filter_map(
            |region| if let Content::Bytes(bytes) = region.content { Some(bytes) } else { None },
        )
        .collect()
}

pub fn run(input: &[u8]) {
    let plan = match Plan::parse(input) {
        Ok(plan) => plan,
        Err(flaw) => return assert!(!flaw.to_string().is_empty()),
    };
    for task in plan.tasks.iter() {
        assert!(usize::from(task.core) < plan.cores.len());
        for capability in task.capabilities.iter() {
            if let Capability::Signal(other) | Capability::Supervise(other) = capability {
                assert!(usize::from(other.0) < plan.tasks.len());
            }
        }
    }
    let held = plan.extents.iter().flat_map(|it| {
        it.holders.iter().map(move |holder| (it.physical..it.physical + it.bytes, holder))
    });
    let held = Vec::from_iter(held);
    for (index, (pages, one)) in held.iter().enumerate() {
        assert_eq!(one.space == Space::Kernel, one.address >> 63 == 1);
        for (_, other) in
            held[..index].iter().filter(|(it, _)| it.start < pages.end && pages.start < it.end)
        {
            let accesses = [one.access, other.access];
            assert!(!accesses.contains(&Access::ReadWrite) || accesses.contains(&Access::Read));
            assert!(one.space != Space::Kernel && other.space != Space::Kernel);
        }
    }
}
