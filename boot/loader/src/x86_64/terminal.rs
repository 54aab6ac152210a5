//! The menu's terminal under a BIOS, which can no longer be called.

use core::fmt::Write;
use core::ptr::with_exposed_provenance;

use acpi::AcpiTables;
use bulkhead_banner::{Banner, Style};
use bulkhead_platform::acpi::{PM_TIMER_HZ, pm_timer_port};
use bulkhead_platform::pc::VGA_TEXT;
use x86_64::instructions::port::Port;

use super::timer::TIMER_MASK;
use crate::console;
use crate::description::OneToOne;
use crate::menu::{TICK, Terminal};

const KEYBOARD_DATA: u16 = 0x60;
const KEYBOARD_STATUS: u16 = 0x64;
const HAS_BYTE: u8 = 1;
const IS_FROM_MOUSE: u8 = 1 << 5;
/// The head and the tail of the keys that the BIOS has taken.
const BIOS_KEY_BUFFER: usize = 0x41a;
const MAX_TIMER_READS: u32 = 1_000_000;

pub struct PcTerminal {
    screen: Banner,
    timer_port: Option<u16>,
    /// A key was pressed while the BIOS still ran.
    has_early_key: bool,
}

impl PcTerminal {
    /// # Safety
    /// The BIOS must have given up the machine, and the heap must be there.
    pub unsafe fn open() -> Self {
        // SAFETY: the caller's promise. Low memory is mapped one to one.
        unsafe {
            let tables = AcpiTables::search_for_rsdp_bios(OneToOne);
            let [head, tail] = with_exposed_provenance::<[u16; 2]>(BIOS_KEY_BUFFER).read();
            Self {
                screen: Banner::new(VGA_TEXT.role, VGA_TEXT.physical, Style::PAGE),
                timer_port: tables.ok().as_ref().and_then(pm_timer_port),
                has_early_key: head != tail,
            }
        }
    }
}

impl Terminal for PcTerminal {
    fn show(&mut self, text: &str) {
        console::write(text);
        self.screen.write_str(text).ok();
    }

    fn key(&mut self) -> Option<u8> {
        let is_early = core::mem::take(&mut self.has_early_key);
        is_early.then_some(b' ').or_else(console::read).or_else(pressed_key)
    }

    fn rest(&mut self) {
        let Some(mut port) = self.timer_port.map(Port::<u32>::new) else { return };
        // SAFETY: reading the timer has no effect.
        let mut read = || unsafe { port.read() };
        let (start, span) = (read(), (PM_TIMER_HZ * TICK.as_millis() as u64 / 1000) as u32);
        (0..MAX_TIMER_READS).any(|_| read().wrapping_sub(start) & TIMER_MASK >= span);
    }
}

fn pressed_key() -> Option<u8> {
    // SAFETY: these ports are the keyboard controller's or nobody's.
    let (status, code) = unsafe {
        let status = Port::<u8>::new(KEYBOARD_STATUS).read();
        (status & HAS_BYTE != 0).then(|| (status, Port::<u8>::new(KEYBOARD_DATA).read()))?
    };
    // The first set of scan codes. A port with nothing behind it looks like a mouse.
    match code {
        _ if status & IS_FROM_MOUSE != 0 => None,
        0x02..=0x0a => Some(b'1' + code - 0x02),
        0x1c => Some(b'\r'),
        ..0x80 => Some(b' '),
        _ => None,
    }
}
