//! The way into the kernel, for this core and for those that the kernel wakes.
//!
//! Both use a few page tables that map the kernel as the plan says, and beside it only the code
//! that jumps there. No component is given these tables or the trampoline, because the first ones
//! already run while further cores wake.

use core::arch::global_asm;
use core::ops::Range;
use core::ptr;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::Access;
use bulkhead_planner::{Content, Layout};
use bulkhead_platform::MemoryMap;
use x86_64::registers::control::{Efer, EferFlags};
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageTable, PageTableFlags as Flags, PhysFrame,
    Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr};

use crate::refuse;

const TABLES_BYTES: u64 = 64 * PAGE_BYTES;

/// Where the trampoline expects what only the loader knows.
const ROOT_FIELD: usize = 8;
const ENTRY_FIELD: usize = 16;

global_asm!(
    include_str!("handoff.s"),
    root_field = const ROOT_FIELD,
    entry_field = const ENTRY_FIELD,
    options(att_syntax),
);

unsafe extern "sysv64" {
    fn trampoline_start();
    fn trampoline_end();
    fn jump_to_kernel(plan: u64, plan_bytes: u64, stack_top: u64, root: u64, entry: u64) -> !;
}

/// Pages for the tables.
pub struct Tables(Range<u64>);

impl Tables {
    pub fn reserve(memory: &mut MemoryMap) -> Self {
        let start = memory.free.take(TABLES_BYTES).unwrap_or_else(|| refuse("no memory is free"));
        Self(start..start + TABLES_BYTES)
    }
}

// SAFETY: each page is given out once, and `reserve` took them from everybody else.
unsafe impl FrameAllocator<Size4KiB> for Tables {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        self.0.end = Some(self.0.end - PAGE_BYTES).filter(|&page| page >= self.0.start)?;
        Some(PhysFrame::containing_address(PhysAddr::new(self.0.end)))
    }
}

/// # Safety
/// The regions must be filled, and `trampoline` must be a free page below 1 MiB.
pub unsafe fn enter_kernel(layout: &Layout, mut tables: Tables, trampoline: u64) -> ! {
    let root = tables.allocate_frame().expect("there are pages").start_address().as_u64();
    // SAFETY: the page is the loader's, and physical memory is mapped one to one.
    let mut mapper = unsafe {
        let root = &mut *ptr::with_exposed_provenance_mut::<PageTable>(root as usize);
        root.zero();
        OffsetPageTable::new(root, VirtAddr::zero())
    };
    let mut map = |address: u64, physical: u64, flags: Flags| {
        let page = Page::<Size4KiB>::containing_address(VirtAddr::new(address));
        let frame = PhysFrame::containing_address(PhysAddr::new(physical));
        // SAFETY: the tables are not active yet.
        let mapped = unsafe { mapper.map_to(page, frame, flags | Flags::PRESENT, &mut tables) };
        mapped.expect("the kernel fits the tables").ignore();
    };

    for page in [trampoline, jump_to_kernel as *const () as u64] {
        map(page, page, Flags::empty());
    }
    for region in &layout.regions {
        if let Some(holder) = region.kernel_holder_at_boot() {
            let mut flags = Flags::empty();
            flags.set(Flags::WRITABLE, holder.access == Access::ReadWrite);
            flags.set(Flags::NO_EXECUTE, holder.access != Access::ReadExecute);
            flags.set(Flags::NO_CACHE | Flags::WRITE_THROUGH, region.content == Content::Registers);
            for offset in (0..region.bytes()).step_by(PAGE_BYTES as usize) {
                map(holder.address + offset, region.physical[0].start + offset, flags);
            }
        }
    }

    let kernel = layout.kernel;
    // SAFETY: the trampoline is shorter than its page, and the new tables map the jump where it is.
    unsafe {
        let code = trampoline_start as *const u8;
        let page: *mut u8 = ptr::with_exposed_provenance_mut(trampoline as usize);
        ptr::copy_nonoverlapping(code, page, trampoline_end as *const () as usize - code.addr());
        page.add(ROOT_FIELD).cast::<u64>().write(root);
        page.add(ENTRY_FIELD).cast::<u64>().write(kernel.entry);
        Efer::update(|flags| flags.insert(EferFlags::NO_EXECUTE_ENABLE));
        let stack_top = kernel.first_stack.top;
        jump_to_kernel(kernel.plan_address, kernel.plan_bytes, stack_top, root, kernel.entry)
    }
}
