//! The plan: every task, capability and mapping that will ever exist. It is the only thing that
//! the kernel parses, and it does so without a heap.
//!
//! Memory is listed by physical extent, each with all of its holders. So "who can touch this page"
//! is answered in one place, and [`Plan::parse`] can check the invariants in one pass.

#![cfg_attr(not(test), no_std)]

mod check;

use bulkhead_abi::start::WindowRole;
use bulkhead_abi::survey::Place;
use bulkhead_abi::{Clock, List, PAGE_BYTES};
use serde::{Deserialize, Serialize};

pub use check::{ExtentFlaw, Flaw};

pub const FORMAT_VERSION: u8 = 1;

pub const MAX_CORES: usize = 64;
pub const MAX_TASKS_PER_CORE: usize = 64;
pub const PRIORITIES: core::ops::RangeInclusive<u8> = 1..=7;
pub const BUDGETS_US: core::ops::RangeInclusive<u32> = 100..=20_000;

pub const LARGE_PAGE_BYTES: u64 = 2 << 20;

/// Page zero stays unmapped. So does the last page of the lower half, so that the instruction after
/// a system call always has a canonical address.
pub const TASK_ADDRESSES: core::ops::Range<u64> = PAGE_BYTES..(1 << 47) - PAGE_BYTES;
pub const KERNEL_ADDRESSES: core::ops::Range<u64> = 0xffff_8000_0000_0000..0xffff_ffff_ffff_f000;

/// The interrupt numbers that devices may use. The kernel keeps the others.
pub const DEVICE_INTERRUPTS: core::ops::Range<u32> = 0x40..0xf0;

/// Level-triggered interrupt lines, which devices may share, are numbered below this.
pub const LINES: u8 = 24;
/// The interrupt number of line zero.
pub const FIRST_LINE_INTERRUPT: u32 = 0x20;

/// What the kernel takes from its [`Arena`] at most.
pub mod arena_bytes {
    pub const PER_CORE: u64 = 1024;
    pub const PER_TASK: u64 = 1536;
    pub const PER_CAPABILITY: u64 = 8;
    pub const PER_EXTENT: u64 = 32;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan<'a> {
    pub version: u8,
    pub clock: Clock,
    pub arena: Arena,
    /// For page tables, which those same tables then map read-only.
    pub tables: Arena,
    /// Where the kernel's space holds the local APIC, or a GICv2's CPU interface. A GICv3 needs none.
    pub interrupt_controller: Option<u64>,
    /// Where it holds the I/O APIC, if a task has a line, or a GICv2's distributor.
    pub line_controller: Option<u64>,
    pub arm: Option<Arm>,
    pub last_screen: Option<LastScreen>,
    /// The physical address of the loader's code in which further cores wake up.
    pub trampoline: u64,
    /// The boot core comes first.
    #[serde(borrow)]
    pub cores: List<'a, Core>,
    #[serde(borrow)]
    pub tasks: List<'a, Task<'a>>,
    /// In the order of their physical addresses.
    #[serde(borrow)]
    pub extents: List<'a, Extent<'a>>,
}

/// What only an Arm machine has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Arm {
    /// The GIC's number for the first of [`DEVICE_INTERRUPTS`].
    pub first_message: u32,
    /// PSCI is called with HVC, and otherwise with SMC.
    pub uses_hvc: bool,
}

/// Where the kernel shows why it has failed. It has no mapping of its own for that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastScreen {
    pub task: TaskId,
    /// Pixels, or else VGA text.
    pub role: WindowRole,
    pub address: u64,
}

/// Zeroed memory from which the kernel builds at boot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Arena {
    pub address: u64,
    pub physical: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Core {
    pub hardware_id: u32,
    pub stack: Stack,
    /// For exceptions that cannot trust the first stack.
    pub emergency_stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub bottom: u64,
    pub top: u64,
}

impl Stack {
    /// The page below the stack, which is never mapped.
    pub fn guard(&self) -> core::ops::Range<u64> {
        self.bottom.saturating_sub(PAGE_BYTES)..self.bottom
    }
}

/// An index into [`Plan::tasks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u16);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Task<'a> {
    pub name: &'a str,
    pub core: u16,
    pub priority: u8,
    pub budget_us: u32,
    pub launch: Launch,
    pub interrupt: Option<u32>,
    /// A bit for each interrupt line that one of its devices is on.
    pub lines: u32,
    /// Who is told of its faults. A fault that nobody supervises stops the machine.
    pub supervisor: Option<TaskId>,
    #[serde(borrow)]
    pub capabilities: List<'a, Capability>,
}

/// What a task's registers are reset to. See [`bulkhead_abi::start`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub entry: u64,
    pub stack: Stack,
    pub start_address: u64,
    pub start_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Capability {
    Signal(TaskId),
    Ports {
        first: u16,
        count: u8,
    },
    /// To inspect and to restart.
    Supervise(TaskId),
    /// To read back every space's mappings and capabilities, but no address and no content.
    Survey,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent<'a> {
    pub physical: u64,
    pub bytes: u64,
    /// Registers, which are mapped uncached.
    pub is_device: bool,
    /// With Arm's memory tags.
    pub is_tagged: bool,
    /// What a survey calls its first page.
    pub place: Place,
    #[serde(borrow)]
    pub holders: List<'a, Holder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub space: Space,
    pub address: u64,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Space {
    Kernel,
    Task(TaskId),
}

/// There is no way to say "writable and executable".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    ReadWrite,
    ReadExecute,
}
