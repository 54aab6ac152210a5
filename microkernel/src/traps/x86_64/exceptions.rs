//! What an exception means (Intel SDM volume 3, table 7-1).

use bulkhead_abi::FaultKind;
use bulkhead_microkernel::Trap;
use x86_64::registers::control::Cr2;
use x86_64::structures::idt::PageFaultErrorCode;

use super::entry::Frame;
use crate::fatal::fatal;

/// Vectors below this are exceptions.
pub const COUNT: u64 = 32;

const NON_MASKABLE: u64 = 2;
const DOUBLE_FAULT: u64 = 8;
const PAGE_FAULT: u64 = 14;
const MACHINE_CHECK: u64 = 18;

/// These are no task's doing, and may arrive when the stack is unusable.
pub fn is_always_fatal(vector: u64) -> bool {
    matches!(vector, NON_MASKABLE | DOUBLE_FAULT | MACHINE_CHECK)
}

/// The fault of the task that caused this exception. Any other exception is the end.
pub fn decode(frame: &Frame) -> Trap {
    let (name, kind) = describe(frame);
    let address = (frame.vector == PAGE_FAULT).then(Cr2::read_raw);
    if frame.is_from_user_mode() && !is_always_fatal(frame.vector) {
        return Trap::Fault { kind, address };
    }
    // Whoever can see the console learns no address.
    fatal(format_args!("{name} (vector {}, code {:#x})", frame.vector, frame.error_code))
}

fn describe(frame: &Frame) -> (&'static str, FaultKind) {
    match frame.vector {
        0 => ("division error", FaultKind::Arithmetic),
        1 => ("debug trap", FaultKind::Breakpoint),
        NON_MASKABLE => ("non-maskable interrupt", FaultKind::Protection),
        3 => ("breakpoint", FaultKind::Breakpoint),
        6 => ("invalid opcode", FaultKind::IllegalInstruction),
        DOUBLE_FAULT => ("double fault", FaultKind::Protection),
        12 => ("stack fault", FaultKind::Protection),
        13 => ("general protection fault", FaultKind::Protection),
        PAGE_FAULT => {
            let code = PageFaultErrorCode::from_bits_truncate(frame.error_code);
            if code.contains(PageFaultErrorCode::INSTRUCTION_FETCH) {
                ("page fault on a fetch", FaultKind::ForbiddenExecute)
            } else if code.contains(PageFaultErrorCode::CAUSED_BY_WRITE) {
                ("page fault on a write", FaultKind::ForbiddenWrite)
            } else {
                ("page fault on a read", FaultKind::ForbiddenRead)
            }
        }
        16 | 19 => ("floating-point error", FaultKind::Arithmetic),
        MACHINE_CHECK => ("machine check", FaultKind::Protection),
        _ => ("exception", FaultKind::Protection),
    }
}
