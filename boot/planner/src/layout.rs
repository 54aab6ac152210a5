//! The planner's result: the kernel's plan, with the names and contents that the kernel never needs.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_bundle::Section;
use bulkhead_plan::{Access, Capability, Holder, Space, Stack};
use bulkhead_platform::{Device, Interrupt};

#[derive(Clone, Debug)]
pub struct Layout {
    /// A [`bulkhead_plan::TaskId`] is an index here.
    pub instances: Vec<Instance>,
    pub regions: Vec<Region>,
    pub kernel: KernelLayout,
}

#[derive(Clone, Debug)]
pub struct Instance {
    /// `PROGRAM`, `PROGRAM.CORE` for a per-core program, or `PROGRAM.NUMBER` for one of a pool.
    pub name: String,
    pub program: String,
    pub core: u16,
    pub capabilities: Vec<Capability>,
    pub devices: Vec<Device>,
    /// What its devices raise, unless they are on a line that may be shared.
    pub interrupt: Option<u32>,
}

impl Instance {
    /// As [`bulkhead_plan::Task::lines`].
    pub fn lines(&self) -> u32 {
        self.devices.iter().fold(0, |lines, device| match device.interrupt {
            Some(Interrupt::Level(line)) => lines | 1 << line.pin,
            _ => lines,
        })
    }
}

/// What the loader needs to enter the kernel.
#[derive(Clone, Copy, Debug)]
pub struct KernelLayout {
    pub entry: u64,
    pub first_stack: Stack,
    pub plan_address: u64,
    pub plan_bytes: u64,
}

/// Memory that is contiguous in each holder's addresses.
#[derive(Clone, Debug)]
pub struct Region {
    /// Unique in the system.
    pub name: String,
    /// Only a share of the spare memory has more than one piece.
    pub physical: Vec<Range<u64>>,
    pub content: Content,
    pub holders: Vec<Holder>,
}

impl Region {
    pub fn bytes(&self) -> u64 {
        self.physical.iter().map(|piece| piece.end - piece.start).sum()
    }

    /// How the loader's own tables map it.
    pub fn kernel_holder_at_boot(&self) -> Option<Holder> {
        let holder = *self.holders.iter().find(|holder| holder.space == Space::Kernel)?;
        let is_built = self.content == Content::PageTables;
        Some(Holder { access: if is_built { Access::ReadWrite } else { holder.access }, ..holder })
    }

    /// Each piece, after its offset in the region.
    pub fn pieces(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.physical.iter().scan(0, |offset, piece| {
            let start = core::mem::replace(offset, *offset + (piece.end - piece.start));
            Some((start, piece.clone()))
        })
    }
}

/// What the loader puts into a region. It fills the rest of the region with zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Part of the program in that entry of the bundle, relocated to `base`.
    Section {
        entry: String,
        section: Section,
        base: u64,
    },
    /// That entry of the bundle.
    Entry(String),
    Bytes(Vec<u8>),
    Zeros,
    /// The loader leaves it alone, and its one holder wipes it before use.
    WipedByHolder,
    /// The same, and it has tags where the CPU has them.
    Heap,
    /// Zeros, which the kernel can write only as long as it runs on the loader's tables.
    PageTables,
    Registers,
}
