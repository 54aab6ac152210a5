//! The descriptor tables, and the registers that lead `syscall` into the kernel.

use bulkhead_plan as plan;
use spin::Once;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::model_specific::{KernelGsBase, LStar, Msr, SFMask, Star};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable, SegmentSelector};
use x86_64::structures::tss::TaskStateSegment;
use x86_64::{PrivilegeLevel, VirtAddr};

use super::entry::{self, KERNEL_CODE, KERNEL_DATA, USER_CODE, USER_DATA};
use super::exceptions;

const TASK_STATE: SegmentSelector = SegmentSelector::new(5, PrivilegeLevel::Ring0);

const SYSENTER_CS: u32 = 0x174;
/// Present, ring 0 only, and with interrupts off.
const INTERRUPT_GATE: u128 = 0x8e;
/// The same, but a task may raise it, so that its `int3` is reported as a breakpoint.
const BREAKPOINT_GATE: u128 = 0xee;
const BREAKPOINT: u8 = 3;

static INTERRUPT_TABLE: Once<[u128; 256]> = Once::new();

/// One core's tables.
pub struct Descriptors {
    task_state: TaskStateSegment,
    segments: Once<GlobalDescriptorTable>,
}

impl Descriptors {
    pub fn new(core: &plan::Core) -> Self {
        // Its I/O bitmap lies beyond its limit, so user mode can reach no port.
        let mut task_state = TaskStateSegment::new();
        task_state.privilege_stack_table[0] = VirtAddr::new(entry::anchor_address(core.stack));
        task_state.interrupt_stack_table[0] = VirtAddr::new(core.emergency_stack.top);
        Self { task_state, segments: Once::new() }
    }

    /// # Safety
    /// Once, on the core that the tables are for.
    pub unsafe fn load(&'static self) {
        let segments = self.segments.call_once(|| {
            let mut table = GlobalDescriptorTable::new();
            assert_eq!(table.append(Descriptor::kernel_code_segment()), KERNEL_CODE);
            assert_eq!(table.append(Descriptor::kernel_data_segment()), KERNEL_DATA);
            assert_eq!(table.append(Descriptor::user_data_segment()), USER_DATA);
            assert_eq!(table.append(Descriptor::user_code_segment()), USER_CODE);
            assert_eq!(table.append(Descriptor::tss_segment(&self.task_state)), TASK_STATE);
            table
        });
        segments.load();
        let gates = INTERRUPT_TABLE.call_once(|| core::array::from_fn(|vector| gate(vector as u8)));
        let gates = DescriptorTablePointer {
            limit: (size_of_val(gates) - 1) as u16,
            base: VirtAddr::from_ptr(gates),
        };
        // SAFETY: the selectors are those of the table just loaded, and every gate leads to a stub.
        unsafe {
            CS::set_reg(KERNEL_CODE);
            SS::set_reg(KERNEL_DATA);
            load_tss(TASK_STATE);
            lidt(&gates);
            // After a reset it lies at address 0, where a task could have the CPU look for a gate.
            core::arch::asm!("lldt {:x}", in(reg) 0u16, options(nostack, preserves_flags));
            // The kernel returns by `iretq`, so the selectors for `sysret` are never used.
            Star::write_raw(0, KERNEL_CODE.0);
            // With no selector there, `sysenter` is a protection fault.
            Msr::new(SYSENTER_CS).write(0);
        }
        LStar::write(VirtAddr::new(entry::syscall_address()));
        SFMask::write(RFlags::all());
        KernelGsBase::write(self.task_state.privilege_stack_table[0]);
    }
}

/// Intel SDM volume 3, 7.14.1.
fn gate(vector: u8) -> u128 {
    let handler = u128::from(entry::stub_address(vector));
    let emergency_stack = u128::from(exceptions::is_always_fatal(vector.into()));
    let kind = if vector == BREAKPOINT { BREAKPOINT_GATE } else { INTERRUPT_GATE };
    (handler >> 16) << 48
        | kind << 40
        | emergency_stack << 32
        | u128::from(KERNEL_CODE.0) << 16
        | handler & 0xffff
}
