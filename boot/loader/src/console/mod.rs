//! What the loader has to say.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use core::fmt::{self, Display, Write};
use core::panic::PanicInfo;

use bulkhead_banner::{Banner, Style};
use bulkhead_platform::Window;
use spin::Once;

#[cfg(feature = "bios")]
pub(crate) use arch::read;
pub(crate) use arch::{open, write};

/// It is set once the firmware no longer draws.
static SCREEN: Once<Option<Window>> = Once::new();

/// # Safety
/// The screen must be mapped one to one, and the firmware must be done with it.
pub unsafe fn take_screen(screen: Option<&Window>) {
    SCREEN.call_once(|| screen.copied());
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write(text);
        Ok(())
    }
}

/// On the firmware's console.
#[cfg(feature = "uefi")]
pub fn print(text: fmt::Arguments<'_>) {
    uefi::system::with_stdout(|output| output.write_fmt(text).ok());
}

/// Says why this machine will not serve, and stops.
pub fn refuse(reason: impl Display) -> ! {
    write!(Serial, "refusing to serve: {reason}\r\n").ok();
    match SCREEN.get() {
        Some(Some(screen)) => {
            // SAFETY: the promise to `take_screen`.
            let mut banner = unsafe { Banner::new(screen.role, screen.physical, Style::ALARM) };
            write!(banner, "refusing to serve: {reason}").ok();
        }
        #[cfg(feature = "uefi")]
        None => print(format_args!("refusing to serve: {reason}\n")),
        #[cfg(not(feature = "uefi"))]
        None => {}
        Some(None) => {}
    }
    arch::halt()
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    refuse(format_args!("the loader {info}"))
}
