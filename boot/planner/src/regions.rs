//! The regions so far, the physical memory that is left, and each space's next address.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::start::Span;
use bulkhead_abi::{KERNEL_DECOY, PAGE_BYTES};
use bulkhead_plan::{Access, Holder, LARGE_PAGE_BYTES, Space, TaskId};
use bulkhead_platform::{Platform, Ranges};

use crate::bounds::cores_of;
use crate::prng::Prng;
use crate::tasks::Tasks;
use crate::{Content, Error, Region};

/// Each program has its own terabyte, so that no address means something in two compartments.
const PROGRAM_STRIDE: u64 = 1 << 40;
/// The terabytes that a task may use. The first would hold page zero.
const PROGRAM_PLACES: u64 = 127;
/// Within it, the code, the stack and the heap each start at random within so much.
const CODE_SPREAD: u64 = 1 << 38;
pub(crate) const STACK_SPREAD: u64 = 1 << 36;
pub(crate) const HEAP_SPREAD: u64 = 1 << 37;
const KERNEL_SPREAD: u64 = 1 << 44;

pub(crate) fn kib(count: u32) -> u64 {
    u64::from(count) << 10
}

/// A region whose content is written last.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub region: usize,
    pub address: u64,
}

pub(crate) struct Regions<'a> {
    platform: &'a Platform,
    all: Vec<Region>,
    free: Ranges,
    /// The addresses that each space has used.
    task_addresses: Vec<Range<u64>>,
    kernel_addresses: Range<u64>,
}

impl<'a> Regions<'a> {
    pub fn new(
        platform: &'a Platform,
        programs: usize,
        tasks: &Tasks<'_>,
        prng: &mut Prng,
    ) -> Self {
        let mut places: Vec<_> = (1..=PROGRAM_PLACES).collect();
        let bases = (0..programs).map(|_| {
            let place = places.swap_remove(prng.word() as usize % places.len());
            place * PROGRAM_STRIDE + prng.offset_below(CODE_SPREAD)
        });
        let bases: Vec<_> = bases.collect();
        let kernel_base = KERNEL_DECOY + PROGRAM_STRIDE + prng.offset_below(KERNEL_SPREAD);
        let task_bases = tasks.iter().map(|task| bases[task.program()]);
        Self {
            platform,
            all: Vec::new(),
            free: platform.memory.free.clone(),
            task_addresses: task_bases.map(|base| base..base).collect(),
            kernel_addresses: kernel_base..kernel_base,
        }
    }

    pub fn all(&self) -> &[Region] {
        &self.all
    }

    pub fn into_all(self) -> Vec<Region> {
        self.all
    }

    pub fn out_of_memory(&self) -> Error {
        let memory = &self.platform.memory;
        let available_mib = (memory.free.bytes() + memory.late.bytes()) >> 20;
        Error::TooLittleMemory { cores: cores_of(self.platform).len(), available_mib }
    }

    pub fn add(&mut self, name: String, physical: Vec<Range<u64>>, content: Content) -> usize {
        self.all.push(Region { name, physical, content, holders: Vec::new() });
        self.all.len() - 1
    }

    /// A region of contiguous memory that the loader can write. It has at least one page.
    pub fn allocate(&mut self, name: String, bytes: u64, content: Content) -> Result<usize, Error> {
        let bytes = bytes.max(1).next_multiple_of(PAGE_BYTES);
        let start = self.free.take(bytes).ok_or_else(|| self.out_of_memory())?;
        let physical = start..start + bytes;
        Ok(self.add(name, vec![physical], content))
    }

    /// Allocates and maps a region that only `id` holds, for writing.
    pub fn private(
        &mut self,
        id: TaskId,
        name: String,
        bytes: u64,
        content: Content,
    ) -> Result<Span, Error> {
        let region = self.allocate(name, bytes, content)?;
        Ok(self.map(region, Space::Task(id), Access::ReadWrite))
    }

    /// Allocates and maps a region that `space` reads, and that [`Self::fill`] writes.
    pub fn reserve(&mut self, name: String, bytes: u64, space: Space) -> Result<Slot, Error> {
        let region = self.allocate(name, bytes, Content::Zeros)?;
        Ok(Slot { region, address: self.map(region, space, Access::Read).address })
    }

    pub fn fill(&mut self, slot: Slot, bytes: Vec<u8>) {
        let region = &mut self.all[slot.region];
        assert!(bytes.len() as u64 <= region.bytes(), "{} outgrew its bound", region.name);
        region.content = Content::Bytes(bytes);
    }

    pub fn physical_start(&self, region: usize) -> u64 {
        self.all[region].physical[0].start
    }

    /// Where the space's program is loaded.
    pub fn base(&mut self, space: Space) -> u64 {
        self.addresses(space).start
    }

    /// After what the space holds so far, with a guard page between.
    pub fn next_address(&mut self, space: Space) -> u64 {
        self.addresses(space).end + PAGE_BYTES
    }

    /// Leaves a gap before whatever the task is given next.
    pub fn skip(&mut self, id: TaskId, bytes: u64) {
        self.addresses(Space::Task(id)).end += bytes;
    }

    pub fn map(&mut self, region: usize, space: Space, access: Access) -> Span {
        let address = self.next_address(space);
        self.map_at(region, Holder { space, address, access })
    }

    pub fn map_at(&mut self, region: usize, holder: Holder) -> Span {
        let bytes = self.all[region].bytes();
        self.all[region].holders.push(holder);
        self.addresses(holder.space).end = holder.address + bytes;
        Span { address: holder.address, bytes }
    }

    /// All memory that is left, in aligned large pages.
    pub fn large_pages(&self) -> Vec<Range<u64>> {
        let mut memory = self.free.clone();
        memory.extend(self.platform.memory.late.iter());
        let aligned = memory.iter().map(|range| {
            range.start.next_multiple_of(LARGE_PAGE_BYTES)
                ..range.end / LARGE_PAGE_BYTES * LARGE_PAGE_BYTES
        });
        aligned.filter(|range| !range.is_empty()).collect()
    }

    fn addresses(&mut self, space: Space) -> &mut Range<u64> {
        match space {
            Space::Kernel => &mut self.kernel_addresses,
            Space::Task(id) => &mut self.task_addresses[usize::from(id.0)],
        }
    }
}
