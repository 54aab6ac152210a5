//! One core: its start, and what it does with each trap.

use core::arch::asm;
use core::ptr;
use core::sync::atomic::Ordering;

use bulkhead_abi::PortWidth;
use bulkhead_microkernel::{Machine, Scheduler, Timer, Trap, Unsupervised};
use bulkhead_plan::{self as plan, DEVICE_INTERRUPTS, FIRST_LINE_INTERRUPT};
use spin::Once;
use spin::mutex::SpinMutex;
use x86_64::instructions::port::Port;

use super::context::Context;
use super::descriptors::Descriptors;
use super::entry::{self, Frame, SYSTEM_CALL};
use super::exceptions;
use crate::arch::current::apic::{KICK_VECTOR, SPURIOUS_VECTOR, TIMER_VECTOR, TimerRate};
use crate::arch::current::{AddressSpace, board, halt, now_ns, reset};
use crate::fatal::{fatal, take_over};

type Anchor = entry::Anchor<Core>;

static TIMER_RATE: Once<TimerRate> = Once::new();

pub struct Core {
    plan: plan::Core,
    kernel_root: u64,
    descriptors: Descriptors,
    /// Never contended: only this core takes it, and only with interrupts off.
    local: SpinMutex<Local>,
}

/// On cache lines of its own, because other cores read the plan beside it.
#[repr(align(64))]
struct Local {
    scheduler: Scheduler<'static, Context>,
    /// The thread that ran last, which may still be in the CPU.
    last_thread: Option<usize>,
    timer: Timer,
}

impl Core {
    pub fn new(
        plan: plan::Core,
        kernel_space: &AddressSpace,
        scheduler: Scheduler<'static, Context>,
    ) -> Self {
        Self {
            plan,
            kernel_root: kernel_space.root(),
            descriptors: Descriptors::new(&plan),
            local: SpinMutex::new(Local { scheduler, last_thread: None, timer: Timer::UNARMED }),
        }
    }

    /// Sends the core, which is still parked, through the loader's trampoline to `_start`.
    pub fn wake(&self, trampoline: u64, first_attempt: bool) {
        if first_attempt {
            entry::WAKING_STACK.store(entry::anchor_address(self.plan.stack), Ordering::Release);
            board().apic.reset_core(self.plan.hardware_id);
        }
        board().apic.start_core(self.plan.hardware_id, trampoline);
    }

    /// Moves the calling CPU from the loader's tables to the kernel's own.
    ///
    /// # Safety
    /// Once, on the CPU that this core stands for, and on this core's stack below the anchor.
    pub unsafe fn adopt(&'static self, cores: &'static [Core]) {
        let address = entry::anchor_address(self.plan.stack);
        let anchor: *mut Anchor = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: both sets of tables map the kernel alike, and the anchor's place is unused.
        unsafe {
            asm!("mov cr3, {}", in(reg) self.kernel_root, options(nostack));
            board().features.enable();
            self.descriptors.load();
            anchor.write(Anchor { address, scratch: 0, core: self, cores });
        }
        board().apic.enable();
        TIMER_RATE.call_once(|| board().apic.measure_timer());
    }

    /// # Safety
    /// On the CPU that has adopted this core. What is on its stack is abandoned.
    pub unsafe fn run(&self) -> ! {
        // SAFETY: the caller's promise. A spurious interrupt does nothing but reschedule.
        unsafe {
            entry::first_entry(entry::anchor_address(self.plan.stack), SPURIOUS_VECTOR.into())
        }
    }
}

/// # Safety
/// Only for the entry code, with the frame that it pushed.
#[unsafe(no_mangle)]
unsafe extern "C" fn handle_trap(frame: *mut Frame) {
    // SAFETY: the frame is on this core's stack, and nothing else points at it.
    let registers = unsafe { &mut *frame };
    let trap = classify(registers);
    // SAFETY: the kernel runs with interrupts off and survives no exception of its own. So the trap
    // came from a task or from the idle loop, and its frame lies right below the anchor.
    let anchor = unsafe { &*frame.add(1).cast::<Anchor>() };
    let mut local = anchor.core.local.lock();

    if let Some(index) = local.scheduler.running() {
        local.scheduler.threads[index].registers.frame = *registers;
    }
    let dispatch =
        local.scheduler.handle(trap, anchor).unwrap_or_else(|Unsupervised { name, kind }| {
            fatal(format_args!("{name} has failed: {}", kind.name()))
        });
    // A line ends only now that it is masked, or it would fire again at once.
    if let Trap::Line(_) = trap {
        board().apic.end_interrupt();
    }
    if registers.vector == TIMER_VECTOR.into() {
        local.timer = Timer::UNARMED;
    }
    local.arm_timer(dispatch.deadline_ns);
    *registers = match dispatch.thread {
        Some(index) => local.switch_to(index),
        None => Frame::idle(anchor.core.plan.stack),
    };
}

fn classify(frame: &Frame) -> Trap {
    match frame.vector {
        SYSTEM_CALL => {
            Trap::Call { number: frame.rax, arguments: [frame.rdi, frame.rsi, frame.rdx] }
        }
        0..exceptions::COUNT => exceptions::decode(frame),
        vector if vector == SPURIOUS_VECTOR.into() => Trap::Tick,
        vector if vector < DEVICE_INTERRUPTS.start.into() => {
            Trap::Line((vector - u64::from(FIRST_LINE_INTERRUPT)) as u8)
        }
        vector => {
            board().apic.end_interrupt();
            match vector as u8 {
                TIMER_VECTOR | KICK_VECTOR => Trap::Tick,
                device => Trap::Interrupt(device.into()),
            }
        }
    }
}

impl Local {
    fn arm_timer(&mut self, deadline_ns: u64) {
        if self.timer.arm(deadline_ns, self.scheduler.entered_ns()) {
            board().apic.start_timer(*TIMER_RATE.wait(), deadline_ns.saturating_sub(now_ns()));
        }
    }

    fn switch_to(&mut self, index: usize) -> Frame {
        let threads = &mut self.scheduler.threads;
        if !threads[index].registers.is_loaded {
            let last = self.last_thread.replace(index).map(|last| &mut threads[last].registers);
            if let Some(last) = last.filter(|last| last.is_loaded) {
                last.unload();
            }
            threads[index].registers.load();
        }
        threads[index].registers.frame
    }
}

impl Machine for Anchor {
    /// The power switch is a device of the supervisor's, which has tried it by now.
    fn end(&self, powers_off: bool) {
        take_over();
        if powers_off { halt() } else { reset() }
    }

    fn now_ns(&self) -> u64 {
        now_ns()
    }

    fn kick(&self, core: u16) {
        board().apic.kick(self.cores[usize::from(core)].plan.hardware_id);
    }

    fn read_port(&self, port: u16, width: PortWidth) -> u32 {
        // SAFETY: the plan gave the caller these ports, and with them the device behind.
        unsafe {
            match width {
                PortWidth::Byte => Port::<u8>::new(port).read().into(),
                PortWidth::Word => Port::<u16>::new(port).read().into(),
                PortWidth::Long => Port::new(port).read(),
            }
        }
    }

    fn write_port(&self, port: u16, width: PortWidth, value: u32) {
        // SAFETY: as for `read_port`.
        unsafe {
            match width {
                PortWidth::Byte => Port::new(port).write(value as u8),
                PortWidth::Word => Port::new(port).write(value as u16),
                PortWidth::Long => Port::new(port).write(value),
            }
        }
    }

    fn mask_line(&self, line: u8, masked: bool) {
        if let Some(io_apic) = &board().io_apic {
            io_apic.mask(line, masked);
        }
    }
}
