//! The memory from which everything is built at boot. Nothing is ever freed, or built later.

use core::ptr;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::{self as plan, Flaw};

/// Objects grow up from the start, and page tables down from the end.
pub struct Arena {
    next_object: u64,
    last_table: u64,
    /// What turns one of its physical addresses into a virtual one.
    offset: u64,
}

impl Arena {
    /// # Safety
    /// The memory must be zeroed, mapped, and used for nothing else.
    pub unsafe fn new(memory: plan::Arena) -> Self {
        Self {
            next_object: memory.address,
            last_table: memory.address + memory.bytes,
            offset: memory.address - memory.physical,
        }
    }

    pub fn physical_offset(&self) -> u64 {
        self.offset
    }

    /// The physical address of a zeroed page.
    pub fn page(&mut self) -> Option<u64> {
        self.last_table =
            Some(self.last_table - PAGE_BYTES).filter(|&at| at >= self.next_object)?;
        Some(self.last_table - self.offset)
    }

    /// Makes `count` objects, in order. `make` may use the arena itself.
    pub fn slice<T>(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self) -> Result<T, Flaw>,
    ) -> Result<&'static mut [T], Flaw> {
        let start = self.next_object.next_multiple_of(align_of::<T>() as u64);
        let end = start.checked_add((count * size_of::<T>()) as u64);
        self.next_object = end.filter(|&end| end <= self.last_table).ok_or(Flaw::ArenaTooSmall)?;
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
