//! Text on the top rows of a screen that no driver has: for the loader, and the kernel's last words.

#![no_std]
#![allow(unsafe_code)]

use core::fmt::{self, Write};
use core::ptr::with_exposed_provenance_mut;

use bulkhead_abi::start::WindowRole;
use font8x8::legacy::BASIC_LEGACY;

const VGA_SIZE: (usize, usize) = (80, 25);
/// Each row of a glyph is drawn twice.
const CELL: (usize, usize) = (8, 16);

#[derive(Clone, Copy)]
pub struct Style {
    rows: usize,
    vga_colours: u8,
    /// It looks the same in either order of the colours.
    background: u32,
}

impl Style {
    pub const ALARM: Self = Self { rows: 5, vga_colours: 0x4f, background: 0x80_0080 };
    pub const PAGE: Self = Self { rows: VGA_SIZE.1, vga_colours: 0x07, background: 0 };
}

pub struct Banner {
    role: WindowRole,
    address: usize,
    style: Style,
    columns: usize,
    cells: usize,
    cursor: usize,
}

impl Banner {
    /// Clears the style's rows.
    ///
    /// # Safety
    /// Those pixels, or else VGA text, must stay mapped at `address`, with no other user.
    pub unsafe fn new(role: WindowRole, address: u64, style: Style) -> Self {
        let (columns, rows) = match role {
            WindowRole::Pixels { width, height, .. } => {
                (usize::from(width) / CELL.0, usize::from(height) / CELL.1)
            }
            _ => VGA_SIZE,
        };
        let cells = columns * rows.min(style.rows);
        let banner = Self { role, address: address as usize, style, columns, cells, cursor: 0 };
        (0..cells).for_each(|cell| banner.draw(cell, b' '));
        banner
    }

    fn draw(&self, cell: usize, character: u8) {
        let WindowRole::Pixels { stride, .. } = self.role else {
            let word = u16::from_le_bytes([character, self.style.vga_colours]);
            // SAFETY: the cell is one of VGA text, which is mapped there.
            return unsafe {
                with_exposed_provenance_mut::<u16>(self.address).add(cell).write_volatile(word)
            };
        };
        let (left, top) = (cell % self.columns * CELL.0, cell / self.columns * CELL.1);
        for (x, y) in (0..CELL.1).flat_map(|y| (0..CELL.0).map(move |x| (x, y))) {
            let is_ink = BASIC_LEGACY[usize::from(character & 0x7f)][y / 2] >> x & 1 == 1;
            let pixel = (top + y) * usize::from(stride) + left + x;
            let colour = if is_ink { 0xff_ffff } else { self.style.background };
            // SAFETY: the pixel lies within the picture, which is mapped there.
            unsafe {
                with_exposed_provenance_mut::<u32>(self.address).add(pixel).write_volatile(colour)
            };
        }
    }
}

impl Write for Banner {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.cursor = match byte {
                _ if self.cursor >= self.cells => return Err(fmt::Error),
                b'\r' => self.cursor - self.cursor % self.columns,
                b'\n' => (self.cursor + 1).next_multiple_of(self.columns),
                _ => {
                    self.draw(self.cursor, byte);
                    self.cursor + 1
                }
            };
        }
        Ok(())
    }
}
