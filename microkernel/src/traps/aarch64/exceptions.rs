//! What an exception means, by the class in its syndrome (ESR_EL1).

use aarch64_cpu::registers::{ESR_EL1, FAR_EL1, Readable};
use bulkhead_abi::FaultKind;
use bulkhead_microkernel::Trap;

use crate::fatal::fatal;

const SYSTEM_CALL: u64 = 0x15;
const CAUSED_BY_WRITE: u64 = 1 << 6;

/// For a task's synchronous exception, with its general registers.
pub fn decode(x: &[u64; 31]) -> Trap {
    let syndrome = ESR_EL1.get();
    if class(syndrome) == SYSTEM_CALL {
        return Trap::Call { number: x[8], arguments: [x[0], x[1], x[2]] };
    }
    let kind = describe(syndrome).1;
    let has_address = matches!(kind, FaultKind::ForbiddenRead | FaultKind::ForbiddenWrite);
    Trap::Fault { kind, address: has_address.then(|| FAR_EL1.get()) }
}

/// Also for a system error, which is no task's doing. Whoever can see the console learns no address.
pub extern "C" fn in_kernel() -> ! {
    let syndrome = ESR_EL1.get();
    fatal(format_args!("{} (syndrome {syndrome:#x})", describe(syndrome).0))
}

fn class(syndrome: u64) -> u64 {
    ESR_EL1::EC.read(syndrome)
}

fn describe(syndrome: u64) -> (&'static str, FaultKind) {
    match class(syndrome) {
        0x00 | 0x19 | 0x1d => ("undefined instruction", FaultKind::IllegalInstruction),
        0x0d => ("branch to a place that is no target", FaultKind::ForbiddenExecute),
        0x1c => ("forged return address", FaultKind::ForbiddenExecute),
        0x20 | 0x21 => ("abort on a fetch", FaultKind::ForbiddenExecute),
        0x24 | 0x25 if syndrome & CAUSED_BY_WRITE != 0 => {
            ("abort on a write", FaultKind::ForbiddenWrite)
        }
        0x24 | 0x25 => ("abort on a read", FaultKind::ForbiddenRead),
        0x2c => ("floating-point error", FaultKind::Arithmetic),
        0x2f => ("system error", FaultKind::Protection),
        0x3c => ("breakpoint", FaultKind::Breakpoint),
        _ => ("exception", FaultKind::Protection),
    }
}
