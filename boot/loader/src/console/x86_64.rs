//! The first serial port: set up here once, for the loader, the kernel and the console.

use x86_64::instructions::port::Port;

const BASE: u16 = 0x3f8;
const LINE_STATUS: u16 = 5;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
const MAX_POLLS: u32 = 100_000;

/// Registers and values for 115,200 baud, 8N1, FIFOs on and interrupts off.
const SET_UP: [(u16, u8); 7] = [(3, 0x80), (0, 1), (1, 0), (3, 0x03), (1, 0), (2, 0x01), (4, 0x03)];

/// # Safety
/// As for [`crate::open_console`].
pub unsafe fn open() {
    for (register, value) in SET_UP {
        // SAFETY: these ports are the UART's or nobody's, and touch no memory.
        unsafe { Port::new(BASE + register).write(value) };
    }
}

pub fn write(text: &str) {
    let mut status = Port::<u8>::new(BASE + LINE_STATUS);
    for byte in text.bytes() {
        // SAFETY: as in `open`.
        unsafe {
            (0..MAX_POLLS).any(|_| status.read() & TRANSMITTER_EMPTY != 0);
            Port::new(BASE).write(byte);
        }
    }
}

#[cfg(feature = "bios")]
pub fn read() -> Option<u8> {
    const DATA_READY: u8 = 1;
    // SAFETY: as in `open`. A port with nothing behind it reads as all ones.
    unsafe {
        let status = Port::<u8>::new(BASE + LINE_STATUS).read();
        (status != u8::MAX && status & DATA_READY != 0).then(|| Port::new(BASE).read())
    }
}

pub fn halt() -> ! {
    loop {
        x86_64::instructions::interrupts::disable();
        x86_64::instructions::hlt();
    }
}
