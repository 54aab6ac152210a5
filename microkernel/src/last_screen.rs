//! The kernel's last words, on the top rows of the screen. It borrows the driver's mapping.

use core::fmt::{self, Write};
use core::ptr::with_exposed_provenance_mut;

use bulkhead_abi::start::WindowRole;
use bulkhead_plan::{LastScreen, Plan};
use font8x8::legacy::BASIC_LEGACY;
use spin::Once;

use crate::arch::AddressSpace;

const ROWS: usize = 5;
const VGA_COLUMNS: usize = 80;
const VGA_WHITE_ON_RED: u8 = 0x4f;
/// Each row of a glyph is drawn twice.
const CELL: (usize, usize) = (8, 16);

static SCREEN: Once<(LastScreen, &'static AddressSpace)> = Once::new();

pub fn remember(plan: &Plan<'_>, spaces: &'static [AddressSpace]) {
    let found = plan.last_screen.and_then(|it| Some((it, spaces.get(usize::from(it.task.0))?)));
    found.map(|screen| SCREEN.call_once(|| screen));
}

/// Only when no task will run again.
pub fn show(text: fmt::Arguments<'_>) {
    let Some(&(screen, space)) = SCREEN.get() else { return };
    let columns = match screen.role {
        WindowRole::Pixels { height, .. } if usize::from(height) < ROWS * CELL.1 => return,
        WindowRole::Pixels { width, .. } => usize::from(width) / CELL.0,
        _ => VGA_COLUMNS,
    };
    // SAFETY: nothing runs after this but the kernel's end.
    unsafe { space.take_over() };
    let mut pen = Pen { screen, columns, cell: 0 };
    pen.write_fmt(text).ok();
    while pen.put(b' ').is_ok() {}
}

struct Pen {
    screen: LastScreen,
    columns: usize,
    cell: usize,
}

impl Pen {
    fn put(&mut self, character: u8) -> fmt::Result {
        if self.cell >= ROWS * self.columns {
            return Err(fmt::Error);
        }
        let (base, cell) = (self.screen.address as usize, self.cell);
        self.cell += 1;
        let WindowRole::Pixels { stride, .. } = self.screen.role else {
            let word = u16::from_le_bytes([character, VGA_WHITE_ON_RED]);
            // SAFETY: the cell is one of the first rows of VGA text, which is mapped there.
            unsafe { with_exposed_provenance_mut::<u16>(base).add(cell).write_volatile(word) };
            return Ok(());
        };
        let (left, top) = (cell % self.columns * CELL.0, cell / self.columns * CELL.1);
        for (x, y) in (0..CELL.1).flat_map(|y| (0..CELL.0).map(move |x| (x, y))) {
            let is_ink = BASIC_LEGACY[usize::from(character & 0x7f)][y / 2] >> x & 1 == 1;
            let pixel = (top + y) * usize::from(stride) + left + x;
            let colour = if is_ink { 0xff_ffff } else { 0x80_0080 };
            // SAFETY: the pixel lies within the picture, which is mapped there.
            unsafe { with_exposed_provenance_mut::<u32>(base).add(pixel).write_volatile(colour) };
        }
        Ok(())
    }
}

impl Write for Pen {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.put(if byte == b'\n' { b' ' } else { byte })?;
            while byte == b'\n' && !self.cell.is_multiple_of(self.columns) {
                self.put(b' ')?;
            }
        }
        Ok(())
    }
}
