//! Translation tables. They are built once, before any task runs, so no TLB entry is ever stale.

use core::arch::asm;
use core::ptr;

use aarch64_cpu::registers::{TTBR0_EL1, Writeable};
use bulkhead_arm::REPLACE_UPPER_HALF_OFFSET;
use bulkhead_arm::cpu::synchronise;
use bulkhead_arm::tables::{self, Leaf};
use bulkhead_microkernel::{Found, Probe};
use bulkhead_plan::{Access, Extent, Flaw, Holder, Space};

use super::board;
use crate::arena::{Arena, Tables};

/// A task's root translates what lies below this, and the kernel's as much at the top.
const HALF_BYTES: u64 = 1 << 48;

pub struct AddressSpace {
    root: u64,
    arena_offset: u64,
}

impl tables::Tables for Arena {
    fn allocate(&mut self) -> Option<u64> {
        self.page()
    }

    fn entry(&mut self, table: u64, index: u64) -> &mut u64 {
        let address = table + self.physical_offset() + 8 * index;
        // SAFETY: the table is a page of the arena, and no CPU uses it yet.
        unsafe { &mut *ptr::with_exposed_provenance_mut(address as usize) }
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
        // SAFETY: the caller's promise.
        unsafe {
            use_lower_half(self.root);
            if board().features.has_pan {
                asm!(".inst 0xd500409f", options(nostack)); // MSR PAN, #0
            }
        }
    }

    pub fn map(
        &mut self,
        extent: &Extent<'_>,
        holder: &Holder,
        arena: &mut Arena,
    ) -> Result<(), Flaw> {
        let mut attributes = tables::attributes(holder, extent.is_device);
        if holder.space != Space::Kernel
            && holder.access == Access::ReadExecute
            && board().features.has_bti
        {
            attributes |= tables::GUARDED;
        }
        if extent.is_tagged && board().features.has_mte {
            attributes |= tables::TAGGED;
        }
        tables::map(arena, self.root, (holder.address, extent.physical), extent.bytes, attributes)
    }

    pub fn is_mapped(&mut self, address: u64) -> bool {
        // SAFETY: all of this space's tables lie in the arena.
        let read = |table: u64, index: u64| unsafe {
            Some(*ptr::with_exposed_provenance::<u64>(
                (table + self.arena_offset + 8 * index) as usize,
            ))
        };
        tables::follow(self.root, address, read).0 != Leaf::Nothing
    }

    /// The kernel's half has a root of its own, which every task runs with.
    pub fn include_kernel(&mut self, _: &mut Self) {}

    /// `kernel` is given for a task's space.
    pub fn probe(&self, address: u64, kernel: Option<&Self>, tables: &Tables) -> Probe {
        match kernel {
            Some(_) if address >= HALF_BYTES => {
                return Probe { found: Found::Nothing, last: u64::MAX };
            }
            None if address <= !HALF_BYTES => {
                return Probe { found: Found::Nothing, last: !HALF_BYTES };
            }
            _ => {}
        }
        let (leaf, last) =
            tables::follow(self.root, address, |table, index| tables.entry(table, index));
        let found = match leaf {
            Leaf::Nothing => Found::Nothing,
            Leaf::Page { physical, rights } => Found::Page { physical, rights },
            Leaf::UnreadableTable => Found::ForeignTable,
        };
        Probe { found, last }
    }
}

/// Moves the upper half to the kernel's own `root`, and leaves the lower half empty.
///
/// The upper half is unmapped for a moment, so that is done by code in the loader's trampoline.
///
/// # Safety
/// The loader's tables must be in use, and `root` must map the kernel where they do.
pub unsafe fn leave_loader(root: u64) {
    let address = (board().trampoline + REPLACE_UPPER_HALF_OFFSET) as usize;
    synchronise();
    // SAFETY: the loader's lower half maps that function there. It touches no stack, interrupts
    // are masked, and nothing else in the lower half is in use.
    unsafe {
        let replace_upper_half: unsafe extern "C" fn(u64) -> u64 =
            core::mem::transmute(ptr::with_exposed_provenance::<()>(address));
        use_lower_half(replace_upper_half(root));
    }
}

/// Changes the lower half, and forgets all that this core has translated.
///
/// # Safety
/// Nothing in use may lie in the old lower half.
pub(super) unsafe fn use_lower_half(root: u64) {
    synchronise();
    TTBR0_EL1.set(root);
    // SAFETY: the caller's promise.
    unsafe { asm!("isb", "tlbi vmalle1", options(nostack)) };
    synchronise();
}
