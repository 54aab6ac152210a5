//! The list of free pages (SQLite's file format, 1.5): a chain of trunks, which each name leaves.
//!
//! SQLite never reads a leaf, or the part of a trunk beyond its names. So both can be zeroed in the
//! live copy and its mirror, without the log.

use alloc::vec::Vec;
use core::ops::Range;

use crate::error::{Damage, Error};
use crate::pages::{CONTENT_BYTES, Page, word};

const FIRST_TRUNK_WORD: usize = 8;

/// Some of the leaves, as a bit for each page of a range. A page that is written leaves the set. So
/// each is free in the live copy, and if a later commit uses it, the log has all of it.
pub(crate) struct Leaves {
    numbers: Range<u32>,
    bits: Vec<u64>,
}

impl Leaves {
    pub fn none_of(numbers: Range<u32>) -> Self {
        Self { bits: alloc::vec![0; numbers.len().div_ceil(64)], numbers }
    }

    pub fn set(&mut self, number: u32, is_member: bool) {
        if self.numbers.contains(&number) {
            let index = (number - self.numbers.start) as usize;
            let (bits, bit) = (&mut self.bits[index / 64], 1 << (index % 64));
            *bits = if is_member { *bits | bit } else { *bits & !bit };
        }
    }

    pub fn remove(&mut self, number: u32) {
        self.set(number, false);
    }

    pub fn pop(&mut self) -> Option<u32> {
        let (index, bits) = (0..).zip(&self.bits).find(|(_, bits)| **bits != 0)?;
        let number = self.numbers.start + index * 64 + bits.trailing_zeros();
        self.remove(number);
        Some(number)
    }
}

pub(crate) fn leaves_of(trunk: &Page) -> impl Iterator<Item = u32> {
    (2..CONTENT_BYTES / 4).take(word(trunk, 1) as usize).map(|index| word(trunk, index))
}

pub(crate) fn wiped(mut trunk: Page) -> Page {
    let used_bytes = 8 + 4 * leaves_of(&trunk).count();
    trunk[used_bytes..CONTENT_BYTES].fill(0);
    trunk
}

/// In a database of so many pages, whose log must be empty.
pub(crate) fn for_each_trunk(
    pages: u32,
    read_page: impl Fn(u32) -> Result<Page, Error>,
    mut visit: impl FnMut(u32, &Page),
) -> Result<(), Error> {
    let mut number = word(&read_page(1)?, FIRST_TRUNK_WORD);
    for _ in 0..pages {
        if number == 0 {
            return Ok(());
        }
        let trunk = read_page(number)?;
        visit(number, &trunk);
        number = word(&trunk, 0);
    }
    Err(Error::Damaged(Damage::Structure))
}
