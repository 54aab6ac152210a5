//! One core: its start, and its loop.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering};

use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTKCTL_EL1, CNTV_CTL_EL0, CNTV_CVAL_EL0, CPACR_EL1, ID_AA64DFR0_EL1,
    ID_AA64PFR0_EL1, MAIR_EL1, MDSCR_EL1, ReadWriteable, Readable, SCTLR_EL1, TCR_EL1, TPIDR_EL1,
    TPIDRRO_EL0, Writeable,
};
use bulkhead_abi::PortWidth;
use bulkhead_arm::cpu::{halt, synchronise, wait_for_interrupt};
use bulkhead_arm::tables::MEMORY_ATTRIBUTES_WITH_TAGS;
use bulkhead_arm::{STOP_INTERRUPT, TIMER_INTERRUPT};
use bulkhead_microkernel::{Machine, Scheduler, Timer, Trap, Unsupervised};
use bulkhead_plan::{self as plan, DEVICE_INTERRUPTS};
use spin::Once;
use spin::mutex::SpinMutex;

use super::context::Context;
use super::entry::{INTERRUPT, SYNCHRONOUS, run_task};
use super::exceptions;
use crate::arch::current::{
    AddressSpace, PSCI_CPU_ON, board, call_firmware, now_ns, paging, power_off, reset, ticks,
};
use crate::fatal::{fatal, take_over};

// In SCTLR_EL1, where `aarch64_cpu` does not name them.
const PAN_STAYS_AS_IT_WAS: u64 = 1 << 23;
const SIGN_RETURN_ADDRESSES: u64 = 1 << 31;
const TASKS_REACH_TAGS: u64 = 1 << 42;
const WRONG_TAGS_FAULT_AT_ONCE: u64 = 1 << 38;

static CORES: Once<&'static [Core]> = Once::new();

pub struct Core {
    plan: plan::Core,
    kernel_root: u64,
    /// What the GIC reaches it by. Until it runs this is nobody, and it has yet to look at its tasks.
    target: AtomicU64,
    /// Only this core takes it, once.
    scheduler: SpinMutex<Aligned>,
}

/// On cache lines of its own, because other cores read `target`.
#[repr(align(64))]
struct Aligned(Scheduler<'static, Context>);

impl Core {
    pub fn new(
        plan: plan::Core,
        kernel_space: &AddressSpace,
        scheduler: Scheduler<'static, Context>,
    ) -> Self {
        let scheduler = SpinMutex::new(Aligned(scheduler));
        Self { plan, kernel_root: kernel_space.root(), target: AtomicU64::new(0), scheduler }
    }

    /// Sends the core, which is still off, through the loader's trampoline to `_start`.
    pub fn wake(&self, trampoline: u64, _first_attempt: bool) {
        let affinity = u64::from(self.plan.hardware_id);
        let mpidr = affinity & 0xff_ffff | affinity >> 24 << 32;
        call_firmware([PSCI_CPU_ON, mpidr, trampoline, self.plan.stack.top]);
    }

    /// Moves the calling CPU from the loader's tables to the kernel's own.
    ///
    /// # Safety
    /// Once, on the CPU that this core stands for.
    pub unsafe fn adopt(&'static self, cores: &'static [Core]) {
        CORES.call_once(|| cores);
        let features = board().features;
        let mut control = SCTLR_EL1.get();
        control &= if features.has_pan { !PAN_STAYS_AS_IT_WAS } else { !0 };
        control |= if features.has_pac { SIGN_RETURN_ADDRESSES } else { 0 };
        control |= if features.has_mte { TASKS_REACH_TAGS | WRONG_TAGS_FAULT_AT_ONCE } else { 0 };
        synchronise();
        if features.has_mte {
            MAIR_EL1.set(MEMORY_ATTRIBUTES_WITH_TAGS);
            // The top byte of a task's addresses of data, but not of code, is no part of them.
            TCR_EL1.modify(TCR_EL1::TBI0::Ignored + TCR_EL1::TBID0::SET);
        }
        // SAFETY: both sets of tables map the kernel alike.
        unsafe { paging::leave_loader(self.kernel_root) };
        // The kernel's own code signs no address, so signing may begin within a function.
        SCTLR_EL1.set(control);
        // SVE and SME stay off.
        CPACR_EL1.write(CPACR_EL1::FPEN::TrapNothing);
        CNTKCTL_EL1.write(CNTKCTL_EL1::EL0VCTEN::TrappedNone);
        TPIDR_EL1.set(self.plan.emergency_stack.top);
        TPIDRRO_EL0.set(0);
        // Tasks could otherwise talk through the debug channel.
        MDSCR_EL1.write(MDSCR_EL1::TDCC::SET);
        CNTV_CVAL_EL0.set(u64::MAX);
        CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE::SET);
        close_monitors();
        self.target.store(board().gic.enable(self.plan.hardware_id), Ordering::SeqCst);
        synchronise();
    }

    /// # Safety
    /// On the CPU that has adopted this core.
    pub unsafe fn run(&self) -> ! {
        let scheduler = &mut self.scheduler.lock().0;
        let (mut timer, hertz) = (Timer::UNARMED, CNTFRQ_EL0.get());
        let (mut trap, mut last_thread) = (Trap::Tick, None);
        loop {
            let dispatch =
                scheduler.handle(trap, &Cores).unwrap_or_else(|Unsupervised { name, kind }| {
                    fatal(format_args!("{name} has failed: {}", kind.name()))
                });
            if timer.arm(dispatch.deadline_ns, scheduler.entered_ns()) {
                set_deadline(dispatch.deadline_ns, hertz);
            }
            let Some(index) = dispatch.thread else {
                wait_for_interrupt();
                trap = take_interrupt(&mut timer);
                continue;
            };
            let threads = &mut scheduler.threads;
            if !threads[index].registers.is_loaded {
                let last = last_thread.replace(index).map(|last| &mut threads[last].registers);
                last.into_iter().filter(|last| last.is_loaded).for_each(Context::unload);
                threads[index].registers.load();
            }
            let frame = &mut threads[index].registers.frame;
            // SAFETY: the thread is loaded, and its frame was made by `reset` or by the CPU at EL0.
            trap = match unsafe { run_task(frame) } {
                SYNCHRONOUS => exceptions::decode(&frame.x),
                INTERRUPT => take_interrupt(&mut timer),
                _ => exceptions::in_kernel(),
            };
        }
    }
}

/// Whether tasks may reach the performance and activity counters is unknown after a reset.
fn close_monitors() {
    if !matches!(ID_AA64DFR0_EL1.read(ID_AA64DFR0_EL1::PMUVer), 0 | 0xf) {
        // SAFETY: this CPU has the register, and zero only takes rights away.
        unsafe { asm!("msr pmuserenr_el0, xzr", options(nostack)) };
    }
    if ID_AA64PFR0_EL1.read(ID_AA64PFR0_EL1::AMU) != 0 {
        // SAFETY: likewise. This is AMUSERENR_EL0.
        unsafe { asm!("msr s3_3_c13_c2_3, xzr", options(nostack)) };
    }
}

fn take_interrupt(timer: &mut Timer) -> Trap {
    let taken = board().gic.take(|number| match number.checked_sub(board().arm.first_message) {
        Some(index) => Trap::Interrupt(DEVICE_INTERRUPTS.start + index),
        None if number == STOP_INTERRUPT => halt(),
        None if number == TIMER_INTERRUPT => {
            *timer = Timer::UNARMED;
            CNTV_CVAL_EL0.set(u64::MAX);
            Trap::Tick
        }
        None => Trap::Tick,
    });
    taken.unwrap_or(Trap::Tick)
}

fn set_deadline(deadline_ns: u64, hertz: u64) {
    let now = ticks();
    // Four seconds at most keep the product small. A later deadline is then set anew.
    let wait_ns = deadline_ns.saturating_sub(board().clock.nanos(now)).min(4_000_000_000);
    CNTV_CVAL_EL0.set(now + (wait_ns * hertz).div_ceil(1_000_000_000));
}

/// No device here has ports or a line, so no plan grants one.
struct Cores;

impl Machine for Cores {
    fn end(&self, powers_off: bool) {
        take_over();
        if powers_off { power_off() } else { reset() }
    }

    fn now_ns(&self) -> u64 {
        now_ns()
    }

    fn kick(&self, core: u16) {
        board().gic.kick(CORES.wait()[usize::from(core)].target.load(Ordering::SeqCst));
    }

    fn read_port(&self, _: u16, _: PortWidth) -> u32 {
        u32::MAX
    }

    fn write_port(&self, _: u16, _: PortWidth, _: u32) {}

    fn mask_line(&self, _: u8, _: bool) {}
}
