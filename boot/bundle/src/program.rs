//! A position-independent program, reduced from ELF to what loading it takes.
//!
//! Its sections follow one another from its base address, each on pages of its own. All instances
//! of a program have the same base, so the loader relocates it once, and pointers in constants
//! (such as vtables) are never writable.

use alloc::vec::Vec;

use bulkhead_abi::PAGE_BYTES;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Code,
    Constants,
    Data,
}

/// The word at `offset` becomes the address of `target`. Both count from the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relocation {
    pub offset: u32,
    pub target: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program<'a> {
    pub entry: u32,
    pub code: &'a [u8],
    pub constants: &'a [u8],
    /// The variables that do not start as zero.
    pub data: &'a [u8],
    /// The size of all variables.
    pub data_bytes: u32,
    pub relocations: Vec<Relocation>,
}

impl<'a> Program<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let program: Self = postcard::from_bytes(bytes).ok()?;
        let patched = [Section::Constants, Section::Data].map(|s| program.patches(s).count());
        let sound = (program.entry as usize) < program.code.len()
            && program.data.len() <= program.data_bytes as usize
            && patched.iter().sum::<usize>() == program.relocations.len();
        sound.then_some(program)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a program is plain data")
    }

    pub fn content(&self, section: Section) -> &'a [u8] {
        match section {
            Section::Code => self.code,
            Section::Constants => self.constants,
            Section::Data => self.data,
        }
    }

    /// Where a section starts, from the base.
    pub fn offset(&self, section: Section) -> u64 {
        let pages = |content: &[u8]| (content.len() as u64).next_multiple_of(PAGE_BYTES);
        match section {
            Section::Code => 0,
            Section::Constants => pages(self.code),
            Section::Data => pages(self.code) + pages(self.constants),
        }
    }

    /// Writes a section to the start of `into`, as it must be for a program that lies at `base`.
    pub fn load(&self, section: Section, base: u64, into: &mut [u8]) {
        let content = self.content(section);
        into[..content.len()].copy_from_slice(content);
        for (at, target) in self.patches(section) {
            into[at..at + 8].copy_from_slice(&(base + u64::from(target)).to_le_bytes());
        }
    }

    /// The relocations that lie wholly in a section, by their offset there.
    fn patches(&self, section: Section) -> impl Iterator<Item = (usize, u32)> {
        let (start, length) = (self.offset(section), self.content(section).len() as u64);
        self.relocations.iter().filter_map(move |relocation| {
            let at = u64::from(relocation.offset).checked_sub(start)?;
            (at + 8 <= length).then_some((at as usize, relocation.target))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(offset: u32) -> Program<'static> {
        Program {
            code: &[0x90; 16],
            constants: &[7; 24],
            relocations: vec![Relocation { offset, target: 5 }],
            ..Program::default()
        }
    }

    #[test]
    fn a_pointer_follows_the_base() {
        let bytes = program(4096 + 8).to_bytes();
        let mut memory = [0; 24];
        Program::parse(&bytes).unwrap().load(Section::Constants, 0x1_0000_0000, &mut memory);
        assert_eq!(memory[..8], [7; 8]);
        assert_eq!(memory[8..16], 0x1_0000_0005u64.to_le_bytes());
    }

    #[test]
    fn a_relocation_in_code_or_beyond_a_section_is_refused() {
        for offset in [0, 4096 + 17, 3 * 4096] {
            assert_eq!(Program::parse(&program(offset).to_bytes()), None);
        }
    }
}
