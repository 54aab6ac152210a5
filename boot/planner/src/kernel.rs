//! The kernel's own memory.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use bulkhead_abi::{KERNEL_DECOY, PAGE_BYTES};
use bulkhead_bundle::{Bundle, Section, names};
use bulkhead_plan::{Access, Arena, Core, Holder, LARGE_PAGE_BYTES, Space, Stack, arena_bytes};
use bulkhead_platform::Platform;

use crate::programs::Program;
use crate::regions::{Regions, Slot, kib};
use crate::tasks::Tasks;
use crate::{Content, Error, Region, bounds};

const STACK_BYTES: u64 = 32 << 10;
const EMERGENCY_STACK_BYTES: u64 = 8 << 10;
/// What one table of large pages covers.
const DIRECTORY_BYTES: u64 = 1 << 30;
/// The tables of a space beside those that its size fills: the root, two below it, and for each of
/// its three stretches two directories and two tables, as each may straddle a boundary.
const EDGE_TABLES: u64 = 1 + 2 + 3 * 4;

pub(crate) struct Kernel {
    pub entry: u64,
    pub cores: Vec<Core>,
    pub interrupt_controller: Option<u64>,
    pub line_controller: Option<u64>,
    pub plan: Slot,
    pub arena: Arena,
    pub tables: Arena,
}

/// Comes after everything but the heaps, because it sizes the page tables and the plan.
pub(crate) fn load(
    bundle: &Bundle<'_>,
    platform: &Platform,
    tasks: &Tasks<'_>,
    regions: &mut Regions<'_>,
) -> Result<Kernel, Error> {
    let (space, access) = (Space::Kernel, Access::Read);
    let program =
        Program::find(bundle, platform.architecture(), names::KERNEL, regions.base(space))?;
    let decoy = regions.allocate("kernel.decoy".into(), PAGE_BYTES, Content::Zeros)?;
    regions.map_at(decoy, Holder { space, address: KERNEL_DECOY, access });
    program.map(&[space], regions)?;
    program.map_data("kernel.data".into(), space, program.content(Section::Data), regions)?;

    let mut cores = Vec::new();
    for (index, &hardware_id) in bounds::cores_of(platform).iter().enumerate() {
        let stack = add_stack(format!("kernel.stack.{index}"), STACK_BYTES, regions)?;
        let name = format!("kernel.emergency-stack.{index}");
        let emergency_stack = add_stack(name, EMERGENCY_STACK_BYTES, regions)?;
        cores.push(Core { hardware_id, stack, emergency_stack });
    }

    let page = platform.interrupt_controller;
    let interrupt_controller =
        page.map(|page| add_registers("kernel.interrupt-controller", page, regions));
    // A GICv2's distributor also carries the cores' interrupts to each other.
    let has_lines = platform.arm.is_some() || tasks.iter().any(|task| task.instance().lines() != 0);
    let page = platform.line_controller.filter(|_| has_lines);
    let line_controller = page.map(|page| add_registers("kernel.line-controller", page, regions));

    let bytes = bounds::max_plan_bytes(platform, tasks, regions.all());
    let plan = regions.reserve("kernel.plan".into(), bytes, space)?;
    let bytes = object_bytes(platform, tasks, regions.all());
    let arena = add_arena("kernel.arena", bytes, Content::Zeros, Access::ReadWrite, regions)?;
    let bytes = table_bytes(platform, tasks, regions.all());
    let tables =
        add_arena("kernel.page-tables", bytes, Content::PageTables, Access::Read, regions)?;

    let entry = program.entry_point();
    Ok(Kernel { entry, cores, interrupt_controller, line_controller, plan, arena, tables })
}

fn add_arena(
    name: &str,
    bytes: u64,
    content: Content,
    access: Access,
    regions: &mut Regions<'_>,
) -> Result<Arena, Error> {
    let region = regions.allocate(name.into(), bytes, content)?;
    let span = regions.map(region, Space::Kernel, access);
    let physical = regions.physical_start(region);
    Ok(Arena { address: span.address, physical, bytes: span.bytes })
}

fn add_registers(name: &str, page: u64, regions: &mut Regions<'_>) -> u64 {
    let physical = page..page + PAGE_BYTES;
    let region = regions.add(name.into(), vec![physical], Content::Registers);
    regions.map(region, Space::Kernel, Access::ReadWrite).address
}

fn add_stack(name: String, bytes: u64, regions: &mut Regions<'_>) -> Result<Stack, Error> {
    let region = regions.allocate(name, bytes, Content::Zeros)?;
    let bottom = regions.map(region, Space::Kernel, Access::ReadWrite).address;
    Ok(Stack { bottom, top: bottom + bytes })
}

fn object_bytes(platform: &Platform, tasks: &Tasks<'_>, regions: &[Region]) -> u64 {
    let extents = regions.len() + bounds::max_later_extents(platform, tasks);
    bounds::cores_of(platform).len() as u64 * arena_bytes::PER_CORE
        + tasks.count() as u64 * arena_bytes::PER_TASK
        + tasks.capabilities() as u64 * arena_bytes::PER_CAPABILITY
        + extents as u64 * arena_bytes::PER_EXTENT
}

/// A bound that holds wherever chance has put things.
fn table_bytes(platform: &Platform, tasks: &Tasks<'_>, regions: &[Region]) -> u64 {
    let (mut task_bytes, mut kernel_bytes) = (0, 0);
    for region in regions {
        for holder in &region.holders {
            let sum =
                if holder.space == Space::Kernel { &mut kernel_bytes } else { &mut task_bytes };
            *sum += region.bytes() + PAGE_BYTES;
        }
    }
    // A heap that has a share lies in large pages. Any other is as small as its manifest says.
    task_bytes += tasks.iter().map(|it| kib(tasks.heap_min_kib(it.manifest()))).sum::<u64>();
    let memory = &platform.memory;
    let small_bytes = task_bytes + kernel_bytes;
    let tables = (tasks.count() as u64 + 1) * EDGE_TABLES
        + small_bytes / LARGE_PAGE_BYTES
        + (small_bytes + memory.free.bytes() + memory.late.bytes()) / DIRECTORY_BYTES;
    // The tables map themselves too.
    (tables + tables * PAGE_BYTES / LARGE_PAGE_BYTES + 1) * PAGE_BYTES
}
