//! What the loader has to say.

use core::fmt::{self, Display, Write};
use core::panic::PanicInfo;

use crate::{Description, arch};

/// # Safety
/// The description must be the firmware's, and on Arm the heap must be there.
pub unsafe fn open_console(description: Description) {
    // SAFETY: the caller's promise.
    unsafe { arch::serial::open(description) };
    // The firmware may have stopped in the middle of a line.
    arch::serial::write("\r\n");
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        arch::serial::write(text);
        Ok(())
    }
}

/// Says why this machine will not serve, and stops.
pub fn refuse(reason: impl Display) -> ! {
    write!(Serial, "refusing to serve: {reason}\r\n").ok();
    arch::halt()
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    refuse(format_args!("the loader {info}"))
}
