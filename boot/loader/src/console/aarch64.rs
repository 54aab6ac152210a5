//! The serial port that the firmware names.

use core::sync::atomic::{AtomicU64, Ordering};

pub use bulkhead_arm::cpu::halt;

static PORT: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// A PL011 must be at that address, mapped one to one.
pub unsafe fn open(port: u64) {
    PORT.store(port, Ordering::Relaxed);
}

pub fn write(text: &str) {
    if let port @ 1.. = PORT.load(Ordering::Relaxed) {
        // SAFETY: the promise to `open`.
        unsafe { bulkhead_arm::pl011::write(port, text) };
    }
}
