//! The memory from which everything is built at boot. Nothing is ever freed, or built later.

use core::ops::Range;
use core::ptr;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::{self as plan, Flaw};

pub struct Arena {
    objects: Range<u64>,
    /// By their physical addresses.
    tables: Range<u64>,
    /// What turns one of those into a virtual one.
    offset: u64,
}

impl Arena {
    /// # Safety
    /// Both must be zeroed, used for nothing else, and mapped for writing while this lives.
    pub unsafe fn new(objects: plan::Arena, tables: plan::Arena) -> Self {
        Self {
            objects: objects.address..objects.address + objects.bytes,
            tables: tables.physical..tables.physical + tables.bytes,
            offset: tables.address - tables.physical,
        }
    }

    pub fn physical_offset(&self) -> u64 {
        self.offset
    }

    /// The physical address of a zeroed page, for a table.
    pub fn page(&mut self) -> Option<u64> {
        self.tables.end =
            Some(self.tables.end - PAGE_BYTES).filter(|&at| at >= self.tables.start)?;
        Some(self.tables.end)
    }

    /// Makes `count` objects, in order. `make` may use the arena itself.
    pub fn slice<T>(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self) -> Result<T, Flaw>,
    ) -> Result<&'static mut [T], Flaw> {
        let start = self.objects.start.next_multiple_of(align_of::<T>() as u64);
        let end = start.checked_add((count * size_of::<T>()) as u64);
        self.objects.start =
            end.filter(|&end| end <= self.objects.end).ok_or(Flaw::ArenaTooSmall)?;
        let first: *mut T = ptr::with_exposed_provenance_mut(start as usize);
        for index in 0..count {
            let object = make(self)?;
            // SAFETY: the range is aligned, lies in the arena, and was just taken out of it.
            unsafe { first.add(index).write(object) };
        }
        // SAFETY: every element has been written, and nothing else will point at them.
        Ok(unsafe { core::slice::from_raw_parts_mut(first, count) })
    }

    /// Moves the first `count` of `items` into the arena.
    pub fn collect<T>(
        &mut self,
        count: usize,
        mut items: impl Iterator<Item = T>,
    ) -> Result<&'static mut [T], Flaw> {
        self.slice(count, |_| items.next().ok_or(Flaw::Malformed))
    }
}

/// Reads page tables, and nothing outside the arena, whatever an entry points at.
pub struct Tables(pub plan::Arena);

impl Tables {
    pub const ENTRIES: u64 = PAGE_BYTES / 8;

    /// `None` if the table at that physical address is not in the arena.
    pub fn entry(&self, table: u64, index: u64) -> Option<u64> {
        let offset = table.checked_sub(self.0.physical).filter(|&at| at < self.0.bytes)?;
        let address = self.0.address + offset / PAGE_BYTES * PAGE_BYTES + index % Self::ENTRIES * 8;
        // SAFETY: the word is aligned and lies in the arena, which is mapped for good.
        Some(unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() })
    }
}
