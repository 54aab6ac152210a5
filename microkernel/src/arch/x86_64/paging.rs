//! Page tables. They are built once, before any task runs, so no TLB entry is ever stale.

use core::arch::asm;
use core::ptr;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::{Access, Extent, Flaw, Holder, LARGE_PAGE_BYTES, Space};
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::structures::paging::mapper::MapToError;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size2MiB, Size4KiB, Translate,
};
use x86_64::{PhysAddr, VirtAddr};

use crate::arena::Arena;

/// The entries of the top-level table that cover the kernel's half.
const KERNEL_ENTRIES: core::ops::Range<usize> = 256..512;

pub struct AddressSpace {
    root: u64,
    arena_offset: u64,
}

// SAFETY: the arena gives out each page once.
unsafe impl FrameAllocator<Size4KiB> for Arena {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        Some(PhysFrame::containing_address(PhysAddr::new(self.page()?)))
    }
}

impl AddressSpace {
    pub fn new(arena: &mut Arena) -> Result<Self, Flaw> {
        let root = arena.page().ok_or(Flaw::ArenaTooSmall)?;
        Ok(Self { root, arena_offset: arena.physical_offset() })
    }

    pub fn root(&self) -> u64 {
        self.root
    }

    /// Lets the kernel reach all that this space maps.
    ///
    /// # Safety
    /// No task may run again.
    pub unsafe fn take_over(&self) {
        // SAFETY: every space includes the kernel's half.
        unsafe {
            asm!("mov cr3, {}", in(reg) self.root, options(nostack));
            Cr4::update(|flags| flags.remove(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION));
        }
    }

    pub fn map(
        &mut self,
        extent: &Extent<'_>,
        holder: &Holder,
        arena: &mut Arena,
    ) -> Result<(), Flaw> {
        let mut flags = Flags::PRESENT | Flags::ACCESSED;
        flags |= match holder.access {
            Access::Read => Flags::NO_EXECUTE,
            Access::ReadWrite => Flags::NO_EXECUTE | Flags::WRITABLE | Flags::DIRTY,
            Access::ReadExecute => Flags::empty(),
        };
        flags |= if holder.space == Space::Kernel { Flags::GLOBAL } else { Flags::USER_ACCESSIBLE };
        if extent.is_device {
            flags |= Flags::NO_CACHE | Flags::WRITE_THROUGH;
        }

        let mut done = 0;
        while done < extent.bytes {
            let (address, physical) = (holder.address + done, extent.physical + done);
            let fits_large = (address | physical).is_multiple_of(LARGE_PAGE_BYTES)
                && extent.bytes - done >= LARGE_PAGE_BYTES;
            if fits_large {
                self.map_page::<Size2MiB>(address, physical, flags, arena)?;
                done += LARGE_PAGE_BYTES;
            } else {
                self.map_page::<Size4KiB>(address, physical, flags, arena)?;
                done += PAGE_BYTES;
            }
        }
        Ok(())
    }

    pub fn is_mapped(&mut self, address: u64) -> bool {
        self.tables().translate_addr(VirtAddr::new_truncate(address)).is_some()
    }

    /// Shares the kernel's half, which user mode cannot reach. Nothing may be mapped after this.
    pub fn include_kernel(&mut self, kernel: &mut Self) {
        let (mut own, kernel) = (self.tables(), kernel.tables());
        for index in KERNEL_ENTRIES {
            own.level_4_table_mut()[index] = kernel.level_4_table()[index].clone();
        }
    }

    fn map_page<S: PageSize>(
        &mut self,
        address: u64,
        physical: u64,
        flags: Flags,
        arena: &mut Arena,
    ) -> Result<(), Flaw>
    where
        for<'a> OffsetPageTable<'a>: Mapper<S>,
    {
        let page = Page::<S>::containing_address(VirtAddr::new(address));
        let frame = PhysFrame::containing_address(PhysAddr::new(physical));
        let parents = Flags::PRESENT | Flags::ACCESSED | Flags::WRITABLE;
        let parents = parents | (flags & Flags::USER_ACCESSIBLE);
        // SAFETY: the plan's invariants say who may reach each frame, and the tables are not active.
        match unsafe { self.tables().map_to_with_table_flags(page, frame, flags, parents, arena) } {
            Ok(_inactive) => Ok(()),
            Err(MapToError::FrameAllocationFailed) => Err(Flaw::ArenaTooSmall),
            Err(_) => Err(Flaw::MappedTwice(address)),
        }
    }

    fn tables(&mut self) -> OffsetPageTable<'_> {
        let root: *mut PageTable =
            ptr::with_exposed_provenance_mut((self.root + self.arena_offset) as usize);
        // SAFETY: this space's tables all lie in the arena, and `&mut self` is the way to them.
        unsafe { OffsetPageTable::new(&mut *root, VirtAddr::new(self.arena_offset)) }
    }
}
