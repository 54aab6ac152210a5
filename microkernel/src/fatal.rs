//! The end, for failures that no compartment contains.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::arch;

static FAILED: AtomicBool = AtomicBool::new(false);

/// Stops every core, and leaves the reason on the console. Only the first caller speaks.
pub fn fatal(reason: fmt::Arguments<'_>) -> ! {
    if !FAILED.swap(true, Ordering::SeqCst) {
        arch::stop_other_cores();
        write!(arch::EmergencyConsole, "\r\nrefusing to serve: kernel: {reason}\r\n").ok();
    }
    arch::halt()
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    fatal(format_args!("{info}"))
}
