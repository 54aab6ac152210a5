//! The first serial port: set up here once, for the loader, the kernel and the console.

use core::fmt::{self, Display, Write};
use core::panic::PanicInfo;

use x86_64::instructions::port::Port;

const BASE: u16 = 0x3f8;
const LINE_STATUS: u16 = 5;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
const MAX_POLLS: u32 = 100_000;

/// Registers and values for 115,200 baud, 8N1, FIFOs on and interrupts off.
const SET_UP: [(u16, u8); 7] = [(3, 0x80), (0, 1), (1, 0), (3, 0x03), (1, 0), (2, 0x01), (4, 0x03)];

pub fn open_console() {
    for (register, value) in SET_UP {
        // SAFETY: these ports are the UART's or nobody's, and touch no memory.
        unsafe { Port::new(BASE + register).write(value) };
    }
    // The firmware may have stopped in the middle of a line.
    Serial.write_str("\r\n").ok();
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut status = Port::<u8>::new(BASE + LINE_STATUS);
        for byte in text.bytes() {
            // SAFETY: as in `open_console`.
            unsafe {
                (0..MAX_POLLS).any(|_| status.read() & TRANSMITTER_EMPTY != 0);
                Port::new(BASE).write(byte);
            }
        }
        Ok(())
    }
}

/// Says why this machine will not serve, and stops.
pub fn refuse(reason: impl Display) -> ! {
    write!(Serial, "refusing to serve: {reason}\r\n").ok();
    loop {
        x86_64::instructions::interrupts::disable();
        x86_64::instructions::hlt();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    refuse(format_args!("the loader {info}"))
}
