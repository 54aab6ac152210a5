//! The I/O APIC (Intel 82093AA). The loader has routed its lines, and the kernel only masks them.

use core::ptr;

const SELECT: usize = 0x00;
const WINDOW: usize = 0x10;
const FIRST_ROUTE: u32 = 0x10;
const MASKED: u32 = 1 << 16;

pub struct IoApic {
    base: usize,
}

impl IoApic {
    /// # Safety
    /// Its page must be mapped at `base` for good.
    pub unsafe fn at(base: u64) -> Self {
        Self { base: base as usize }
    }

    /// It takes two steps, so only one core at a time may call it.
    pub fn mask(&self, line: u8, masked: bool) {
        let register = |offset| ptr::with_exposed_provenance_mut::<u32>(self.base + offset);
        // SAFETY: both registers lie in the mapped page.
        unsafe {
            register(SELECT).write_volatile(FIRST_ROUTE + 2 * u32::from(line));
            let route = register(WINDOW).read_volatile() & !MASKED;
            register(WINDOW).write_volatile(if masked { route | MASKED } else { route });
        }
    }
}
