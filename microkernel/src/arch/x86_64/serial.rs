//! The first serial port, for the kernel's last words. Otherwise it belongs to the console.

use core::fmt;

use x86_64::instructions::port::Port;

const DATA: u16 = 0x3f8;
const LINE_STATUS: u16 = DATA + 5;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
const MAX_POLLS: u32 = 100_000;

pub struct EmergencyConsole;

impl fmt::Write for EmergencyConsole {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // SAFETY: these ports are the UART's or nobody's, and touch no memory.
            unsafe {
                (0..MAX_POLLS)
                    .any(|_| Port::<u8>::new(LINE_STATUS).read() & TRANSMITTER_EMPTY != 0);
                Port::new(DATA).write(byte);
            }
        }
        Ok(())
    }
}
