//! The kernel's own memory.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_bundle::{Section, names};
use bulkhead_plan::{Access, Arena, Core, Holder, LARGE_PAGE_BYTES, Space, Stack, arena_bytes};

use crate::draft::{Draft, KERNEL_BASE, Slot};
use crate::{Content, Error, encode};

const STACK_BYTES: u64 = 32 << 10;
const EMERGENCY_STACK_BYTES: u64 = 8 << 10;
/// What one table of large pages covers.
const DIRECTORY_BYTES: u64 = 1 << 30;

pub(crate) struct KernelDraft {
    pub entry: u64,
    pub cores: Vec<Core>,
    pub interrupt_controller: Option<u64>,
    pub line_controller: Option<u64>,
    pub plan: Slot,
    pub arena: Arena,
}

impl Draft<'_> {
    /// Comes after everything but the heaps, because it sizes the page tables and the plan.
    pub fn load_kernel(&mut self) -> Result<KernelDraft, Error> {
        let program = self.program(names::KERNEL)?;
        self.map_program(names::KERNEL, &[Space::Kernel], KERNEL_BASE)?;
        let entry = self.entry_of(names::KERNEL);
        let content = Content::Section { entry, section: Section::Data, base: KERNEL_BASE };
        let data = self.allocate("kernel.data".into(), program.data_bytes.into(), content)?;
        let address = KERNEL_BASE + program.offset(Section::Data);
        self.map_at(data, Holder { space: Space::Kernel, address, access: Access::ReadWrite });

        let mut cores = Vec::new();
        for (index, &hardware_id) in self.cores.iter().enumerate() {
            let stack = self.kernel_stack(format!("kernel.stack.{index}"), STACK_BYTES)?;
            let name = format!("kernel.emergency-stack.{index}");
            let emergency_stack = self.kernel_stack(name, EMERGENCY_STACK_BYTES)?;
            cores.push(Core { hardware_id, stack, emergency_stack });
        }

        let page = self.platform.interrupt_controller;
        let interrupt_controller =
            page.map(|page| self.kernel_registers("kernel.interrupt-controller", page));
        // A GICv2's distributor also carries the cores' interrupts to each other.
        let has_lines =
            self.platform.arm.is_some() || self.tasks.iter().any(|task| task.instance.lines() != 0);
        let page = self.platform.line_controller.filter(|_| has_lines);
        let line_controller =
            page.map(|page| self.kernel_registers("kernel.line-controller", page));

        let region =
            self.allocate("kernel.plan".into(), encode::max_plan_bytes(self), Content::Zeros)?;
        let plan = Slot { region, address: self.map(region, Space::Kernel, Access::Read).address };

        let region = self.allocate("kernel.arena".into(), self.arena_bytes(), Content::Zeros)?;
        let span = self.map(region, Space::Kernel, Access::ReadWrite);
        let physical = self.regions[region].physical[0].start;
        let arena = Arena { address: span.address, physical, bytes: span.bytes };

        let entry = KERNEL_BASE + u64::from(program.entry);
        Ok(KernelDraft { entry, cores, interrupt_controller, line_controller, plan, arena })
    }

    fn kernel_registers(&mut self, name: &str, page: u64) -> u64 {
        let physical = page..page + PAGE_BYTES;
        let region = self.add_region(name.into(), vec![physical], Content::Registers);
        self.map(region, Space::Kernel, Access::ReadWrite).address
    }

    fn kernel_stack(&mut self, name: String, bytes: u64) -> Result<Stack, Error> {
        let region = self.allocate(name, bytes, Content::Zeros)?;
        let bottom = self.map(region, Space::Kernel, Access::ReadWrite).address;
        Ok(Stack { bottom, top: bottom + bytes })
    }

    fn arena_bytes(&self) -> u64 {
        let capabilities: usize = self.tasks.iter().map(|t| t.instance.capabilities.len()).sum();
        let extents = self.regions.len() + encode::max_later_extents(self);
        let objects = self.cores.len() as u64 * arena_bytes::PER_CORE
            + self.tasks.len() as u64 * arena_bytes::PER_TASK
            + capabilities as u64 * arena_bytes::PER_CAPABILITY
            + extents as u64 * arena_bytes::PER_EXTENT;

        // A heap that has a share lies in large pages. Any other is as small as its manifest says.
        let task_tables = self.tasks.iter().map(|task| {
            let heap_bytes = crate::draft::kib(task.manifest.memory.heap_min_kib);
            tables_for(&task.addresses) + heap_bytes / LARGE_PAGE_BYTES + 1
        });
        let memory = &self.platform.memory;
        let heap_tables = (memory.free.bytes() + memory.late.bytes()) / DIRECTORY_BYTES;
        let tables = task_tables.sum::<u64>() + heap_tables + tables_for(&self.kernel_addresses);
        let bytes = objects + tables * PAGE_BYTES;
        // The arena maps itself too.
        bytes + (bytes / LARGE_PAGE_BYTES + 1) * PAGE_BYTES
    }
}

/// A bound on the page tables of a space that uses those addresses, and then a heap: one table on
/// each of four levels, and one more below the top wherever the heap crosses a boundary.
fn tables_for(addresses: &Range<u64>) -> u64 {
    let bytes = addresses.end - addresses.start;
    4 + 3 + bytes / LARGE_PAGE_BYTES + bytes / DIRECTORY_BYTES
}
