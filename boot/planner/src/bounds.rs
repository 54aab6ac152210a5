//! How large the plan and the start-up descriptions can become, before they are encoded.

use bulkhead_plan::MAX_CORES;
use bulkhead_platform::Platform;

use crate::Region;
use crate::manifest::MAX_NAME_BYTES;
use crate::tasks::Tasks;

/// The longest postcard form of a `u64`.
const NUMBER_BYTES: usize = 10;

/// Those that the plan uses.
pub(crate) fn cores_of(platform: &Platform) -> &[u32] {
    &platform.cores[..platform.cores.len().min(MAX_CORES)]
}

pub(crate) fn max_start_bytes(grants: usize) -> u64 {
    (20 * NUMBER_BYTES + grants * (8 * NUMBER_BYTES + 3 * MAX_NAME_BYTES)) as u64
}

/// Of the regions that are still to come: the plan's own, two arenas and the heaps.
pub(crate) fn max_later_extents(platform: &Platform, tasks: &Tasks<'_>) -> usize {
    let memory = &platform.memory;
    3 + 2 * tasks.count() + memory.free.iter().count() + memory.late.iter().count()
}

pub(crate) fn max_plan_bytes(platform: &Platform, tasks: &Tasks<'_>, regions: &[Region]) -> u64 {
    let later = max_later_extents(platform, tasks);
    let extents = regions.len() + later;
    let holders = regions.iter().map(|region| region.holders.len()).sum::<usize>();
    let numbers = 29
        + 5 * cores_of(platform).len()
        + 13 * tasks.count()
        + tasks.capabilities()
        + 6 * extents
        + 2 * (holders + later);
    (numbers * NUMBER_BYTES) as u64
}
