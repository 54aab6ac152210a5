//! The boot menu.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_bundle::{BootMode, BootRecord, Bundle};

use crate::refuse;

/// How long [`Terminal::rest`] takes.
pub const TICK: Duration = Duration::from_millis(10);
const TICKS_UNTOUCHED: u32 = 40;
/// Noise on a serial line holds up a boot no longer than this, and chooses nothing without Enter.
const TICKS_ONCE_TOUCHED: u32 = 3000;
const TITLES: [&str; BootMode::ALL.len()] =
    ["Serve", "Live: serve from memory, and touch no disk", "Install on a disk", "Diagnostics"];

/// The serial port together with the screen and the keyboard.
pub trait Terminal {
    fn show(&mut self, text: &str);
    /// In ASCII. A key that has none gives some other byte.
    fn key(&mut self) -> Option<u8>;
    fn rest(&mut self);
}

/// What is to be booted.
pub struct System<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) bundle: Bundle<'a>,
    pub(crate) mode: BootMode,
}

impl<'a> System<'a> {
    /// `first_sectors` reads each disk's. An installer that finds its own work serves instead, so
    /// that a CD that stays attached does not stop every later boot.
    pub fn choose(
        bytes: &'a [u8],
        terminal: &mut impl Terminal,
        first_sectors: impl FnOnce() -> Vec<[u8; BootRecord::UNIT_BYTES]>,
    ) -> Self {
        let bundle = Bundle::parse(bytes).unwrap_or_else(|error| refuse(error));
        let is_from_here = |sector: &[u8; BootRecord::UNIT_BYTES]| {
            BootRecord::in_sector(sector).map(|record| record.origin) == Bundle::stamp(bytes)
        };
        let default = match bundle.boot_default() {
            BootMode::Install if first_sectors().iter().any(is_from_here) => BootMode::Serve,
            mode => mode,
        };
        Self { bytes, bundle, mode: ask(terminal, default) }
    }
}

fn ask(terminal: &mut impl Terminal, default: BootMode) -> BootMode {
    terminal.show("Bulkhead\r\n");
    for (number, title) in (1..).zip(TITLES) {
        terminal.show(&format!("  {number}  {title}\r\n"));
    }
    let prompt = |mode| format!("\rType a number, and Enter: {}", mode as usize + 1);
    terminal.show(&prompt(default));
    let (mut selected, mut ticks, mut limit) = (default, 0, TICKS_UNTOUCHED);
    let chosen = loop {
        match terminal.key() {
            Some(b'\r' | b'\n') => break selected,
            _ if ticks == limit => break default,
            Some(key) => {
                limit = TICKS_ONCE_TOUCHED;
                let index = usize::from(key.wrapping_sub(b'1'));
                selected = BootMode::ALL.get(index).copied().unwrap_or(selected);
                terminal.show(&prompt(selected));
            }
            None => terminal.rest(),
        }
        ticks += 1;
    };
    terminal.show(&(prompt(chosen) + "\r\n"));
    chosen
}
