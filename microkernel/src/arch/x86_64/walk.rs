//! Follows page tables as the CPU does (Intel SDM, volume 3, "4-level paging"), for the survey.

use bulkhead_abi::survey::PageRights;
use bulkhead_microkernel::{Found, Probe};
use x86_64::structures::paging::PageTableFlags as Flags;

use super::AddressSpace;
use crate::arena::Tables;

const NON_CANONICAL: core::ops::Range<u64> = 1 << 47..0xffff_8000_0000_0000;
const FRAME_BITS: u64 = 0x000f_ffff_ffff_f000;
/// The lowest address bit that indexes the top table, and the last.
const TOP_SHIFT: u32 = 39;
const PAGE_SHIFT: u32 = 12;

impl AddressSpace {
    /// `kernel` is given for a task's space. What the two share is left to the kernel's own walk.
    pub fn probe(&self, address: u64, kernel: Option<&Self>, tables: &Tables) -> Probe {
        if NON_CANONICAL.contains(&address) {
            return Probe { found: Found::Nothing, last: NON_CANONICAL.end - 1 };
        }
        let (mut table, mut shift) = (self.root(), TOP_SHIFT);
        let mut rights = PageRights::WRITE | PageRights::EXECUTE;
        loop {
            let (index, within) = (address >> shift, (1 << shift) - 1);
            let answer = |found| Probe { found, last: address | within };
            let Some(entry) = tables.entry(table, index) else {
                let last = address | (within * Tables::ENTRIES) | within;
                return Probe { found: Found::ForeignTable, last };
            };
            let flags = Flags::from_bits_truncate(entry);
            let is_shared = shift == TOP_SHIFT
                && address >= NON_CANONICAL.end
                && kernel.is_some_and(|kernel| tables.entry(kernel.root(), index) == Some(entry));
            if is_shared || !flags.contains(Flags::PRESENT) {
                return answer(Found::Nothing);
            }
            if !flags.contains(Flags::WRITABLE) {
                rights.remove(PageRights::WRITE);
            }
            if flags.contains(Flags::NO_EXECUTE) {
                rights.remove(PageRights::EXECUTE);
            }
            if shift == PAGE_SHIFT || flags.contains(Flags::HUGE_PAGE) {
                rights.set(PageRights::USER, flags.contains(Flags::USER_ACCESSIBLE));
                rights.set(PageRights::UNCACHED, flags.contains(Flags::NO_CACHE));
                rights.set(PageRights::GLOBAL, flags.contains(Flags::GLOBAL));
                let physical = (entry & FRAME_BITS & !within) | (address & within);
                return answer(Found::Page { physical, rights });
            }
            (table, shift) = (entry & FRAME_BITS, shift - Tables::ENTRIES.ilog2());
        }
    }
}
