//! Bugs that the hardening is there to stop.

use alloc::alloc::{Layout, alloc, dealloc};
use core::hint::black_box;

const BLOCK: Layout = Layout::new::<[u8; 48]>();

pub fn commit(name: &str) {
    // SAFETY: none of this is safe. Each is meant to end the component, which holds nothing.
    unsafe {
        let block = black_box(alloc(BLOCK));
        match name {
            "overrun-stack" => overrun_stack(),
            "overflow-number" => _ = black_box(black_box(u32::MAX) + 1),
            "overrun-heap" => _ = block.add(BLOCK.size()).read_volatile(),
            "free-twice" => (0..2).for_each(|_| dealloc(black_box(block), BLOCK)),
            "read-freed" => {
                dealloc(block, BLOCK);
                black_box(block).read_volatile();
            }
            // Each goes to the next instruction, by a way that BTI or PAC forbids.
            #[cfg(target_arch = "aarch64")]
            "jump-astray" => core::arch::asm!("adr x9, 2f", "br x9", "2: nop", out("x9") _),
            #[cfg(target_arch = "aarch64")]
            "forge-return" => core::arch::asm!("adr x30, 2f", "autiasp", "ret", "2:", out("x30") _),
            _ => {}
        }
    }
}

/// # Safety
/// It has none.
#[inline(never)]
unsafe fn overrun_stack() {
    let mut buffer = [0u8; 32];
    // SAFETY: as above.
    unsafe { black_box(buffer.as_mut_ptr()).write_bytes(b'A', black_box(64)) };
    black_box(&buffer);
}
