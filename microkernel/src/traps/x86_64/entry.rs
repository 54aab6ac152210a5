//! Every way into the kernel, and the one way out.
//!
//! Each core has one stack, with an [`Anchor`] at its top. Whatever enters (a system call, an
//! exception or an interrupt) leaves a [`Frame`] right below the anchor, and the core leaves by
//! whichever frame the handler put in its place. The idle loop is such a frame too.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use bulkhead_plan::Stack;
use x86_64::PrivilegeLevel;
use x86_64::structures::gdt::SegmentSelector;

pub const KERNEL_CODE: SegmentSelector = SegmentSelector::new(1, PrivilegeLevel::Ring0);
pub const KERNEL_DATA: SegmentSelector = SegmentSelector::new(2, PrivilegeLevel::Ring0);
pub const USER_DATA: SegmentSelector = SegmentSelector::new(3, PrivilegeLevel::Ring3);
pub const USER_CODE: SegmentSelector = SegmentSelector::new(4, PrivilegeLevel::Ring3);

/// In [`Frame::vector`], for a system call.
pub const SYSTEM_CALL: u64 = 256;
/// Interrupts on, and the bit that is always set.
pub const INITIAL_FLAGS: u64 = 0x202;
const STUB_BYTES: u64 = 16;

/// The stack of the core that is being woken.
pub static WAKING_STACK: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Frame {
    pub rax: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rdx: u64,
    pub rcx: u64,
    pub others: [u64; 10],
    pub vector: u64,
    pub error_code: u64,
    pub rip: u64,
    pub cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub ss: u64,
}

impl Frame {
    pub fn idle(stack: Stack) -> Self {
        Self {
            rip: idle_loop as *const () as u64,
            cs: KERNEL_CODE.0.into(),
            rflags: INITIAL_FLAGS,
            rsp: anchor_address(stack),
            ss: KERNEL_DATA.0.into(),
            ..Self::default()
        }
    }

    pub fn is_from_user_mode(&self) -> bool {
        self.cs & 3 == 3
    }
}

/// Its layout is the same for every type of core.
#[repr(C, align(16))]
pub struct Anchor<Core: 'static> {
    /// Its own address, which is the stack pointer on entry.
    pub address: u64,
    /// Where `syscall` parks the task's stack pointer.
    pub scratch: u64,
    pub core: &'static Core,
    pub cores: &'static [Core],
}

pub fn anchor_address(stack: Stack) -> u64 {
    stack.top - size_of::<Anchor<()>>() as u64
}

pub fn stub_address(vector: u8) -> u64 {
    interrupt_stubs as *const () as u64 + u64::from(vector) * STUB_BYTES
}

pub fn syscall_address() -> u64 {
    system_call_entry as *const () as u64
}

unsafe extern "C" {
    fn interrupt_stubs();
    fn system_call_entry();
    fn idle_loop();
    /// Enters the kernel as if interrupted by `vector`, with the stack pointer at `anchor`.
    pub fn first_entry(anchor: u64, vector: u64) -> !;
}

// What the entry code calls. The first two are in `boot`, and the last is in `per_core`.
unsafe extern "C" {
    fn first_core(plan: *const u8, plan_bytes: usize) -> !;
    fn further_core() -> !;
    fn handle_trap(frame: *mut Frame);
}

global_asm!(
    // The loader enters with the plan and the top of core 0's stack, and further cores with zero.
    ".globl _start",
    "_start:",
    "test rdi, rdi",
    "jz 1f",
    "lea rsp, [rdx - {anchor_bytes}]",
    "call {first_core}",
    "1: mov rsp, [rip + {waking_stack}]",
    "call {further_core}",
    //
    ".globl idle_loop",
    "idle_loop:",
    "hlt",
    "jmp idle_loop",
    //
    ".globl first_entry",
    "first_entry:",
    "lea rsp, [rdi - 6 * 8]",
    "push rsi",
    "jmp 2f",
    //
    // The CPU pushes an error code for some exceptions. The other stubs push one in its place.
    ".balign {stub_bytes}",
    ".globl interrupt_stubs",
    "interrupt_stubs:",
    ".set vector, 0",
    ".rept 256",
    ".balign {stub_bytes}",
    ".if vector > 31 || ((0x60227d00 >> (vector & 31)) & 1) == 0",
    "push 0",
    ".endif",
    ".byte 0x68", // push imm32
    ".long vector",
    "jmp 2f",
    ".set vector, vector + 1",
    ".endr",
    //
    // Interrupts are off, and a non-maskable one is fatal and has its own stack.
    ".globl system_call_entry",
    "system_call_entry:",
    "swapgs",
    "mov gs:[{scratch}], rsp",
    "mov rsp, gs:[{address}]",
    "push {user_data}",
    "push qword ptr gs:[{scratch}]",
    "swapgs",
    "push r11",
    "push {user_code}",
    "push rcx",
    "push 0",
    "push {system_call}",
    //
    "2:",
    ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rbx, rcx, rdx, rsi, rdi, rax",
    "push \\register",
    ".endr",
    // The task's flags could turn SMAP off, or string instructions round.
    "push 2",
    "popfq",
    "mov rdi, rsp",
    "call {trap}",
    ".irp register, rax, rdi, rsi, rdx, rcx, rbx, rbp, r8, r9, r10, r11, r12, r13, r14, r15",
    "pop \\register",
    ".endr",
    "add rsp, 2 * 8",
    "iretq",
    first_core = sym first_core,
    further_core = sym further_core,
    trap = sym handle_trap,
    waking_stack = sym WAKING_STACK,
    anchor_bytes = const size_of::<Anchor<()>>(),
    address = const offset_of!(Anchor<()>, address),
    scratch = const offset_of!(Anchor<()>, scratch),
    stub_bytes = const STUB_BYTES,
    system_call = const SYSTEM_CALL,
    user_code = const USER_CODE.0,
    user_data = const USER_DATA.0,
);
