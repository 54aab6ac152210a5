//! Faults that are committed on purpose, for the hardware and the kernel to catch.

use core::hint::black_box;
use core::ptr;

use bulkhead_abi::CapabilityIndex;

use super::{arch, syscall};

/// Where the planner puts the kernel's code.
const KERNEL_CODE: usize = 0xffff_9000_0000_0000;

/// Commits the fault of that name. It returns only if there is none, or if nothing caught it.
pub fn commit(kind: &str) {
    // SAFETY: none of this is safe. Each arm is meant to end the component before it has an effect.
    unsafe {
        match kind {
            "panic" => panic!("a drill"),
            "hang" => loop {
                core::hint::spin_loop();
            },
            "read-kernel" => {
                black_box(ptr::with_exposed_provenance::<u8>(KERNEL_CODE).read_volatile());
            }
            "write-code" => (commit as *mut u8).write_volatile(0),
            "execute-data" => {
                let code = alloc::vec![arch::RETURN_INSTRUCTION];
                core::mem::transmute::<*const _, extern "C" fn()>(black_box(code.as_ptr()))();
            }
            "overflow-stack" => descend(&[0; 256]),
            "privileged-instruction" => arch::privileged_instruction(),
            "bad-capability" => syscall::signal(CapabilityIndex(u16::MAX)),
            _ => {}
        }
    }
}

fn descend(above: &[u8; 256]) {
    let frame = black_box(*above);
    if black_box(true) {
        descend(&frame);
    }
    black_box(&frame);
}
