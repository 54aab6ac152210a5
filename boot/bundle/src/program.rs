//! A position-independent program, reduced from ELF to what loading it takes.
//!
//! Its sections follow one another from its base address, each on pages of its own. All instances
//! of a program have the same base, so the loader relocates it once, and pointers in constants
//! (such as vtables) are never writable.
//!
//! Each section is stored as one DEFLATE stream. The planner needs only the lengths, and the loader
//! decompresses a section straight into its pages. So that takes no memory of its own, and the other
//! architecture's programs are never touched. Whatever packs, installs or selects a system copies
//! the entries as they are.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_abi::PAGE_BYTES;
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_slice_iter_to_slice;
use serde::{Deserialize, Serialize};

use crate::Error;

/// Two zeros and the format's version. Version 1 is a bare [`Program`], where two zeros would say
/// that there is no code.
const SIGNATURE: [u8; 3] = [0, 0, 2];

/// Higher levels take much longer, and gain next to nothing.
const COMPRESSION_LEVEL: u8 = 6;

/// The most that a section may decompress to.
const MAX_SECTION_BYTES: usize = 16 << 20;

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

/// A program as it was linked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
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
    /// Its entry in a bundle, which [`StoredProgram`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let plain = self.sections();
        let blocks = plain.map(|section| compress_to_vec(section, COMPRESSION_LEVEL));
        let stored = StoredProgram {
            entry: self.entry,
            data_bytes: self.data_bytes,
            sections: core::array::from_fn(|index| StoredSection::Deflated {
                bytes: plain[index].len(),
                block: &blocks[index],
            }),
            relocations: self.relocations.clone(),
        };
        postcard::to_extend(&stored, SIGNATURE.to_vec()).expect("a program is plain data")
    }

    fn sections(&self) -> [&'a [u8]; 3] {
        [self.code, self.constants, self.data]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum StoredSection<'a> {
    Plain(&'a [u8]),
    Deflated { bytes: usize, block: &'a [u8] },
}

/// A program as a bundle holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredProgram<'a> {
    pub entry: u32,
    /// The size of all variables, of which [`Section::Data`] has those that do not start as zero.
    pub data_bytes: u32,
    #[serde(borrow)]
    sections: [StoredSection<'a>; 3],
    relocations: Vec<Relocation>,
}

impl<'a> StoredProgram<'a> {
    /// Decompresses nothing.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let program = match bytes.strip_prefix(&SIGNATURE) {
            Some(body) => postcard::from_bytes(body).ok()?,
            None => Self::from_version_1(postcard::from_bytes(bytes).ok()?),
        };
        program.is_sound().then_some(program)
    }

    fn from_version_1(program: Program<'a>) -> Self {
        Self {
            entry: program.entry,
            data_bytes: program.data_bytes,
            sections: program.sections().map(StoredSection::Plain),
            relocations: program.relocations,
        }
    }

    fn is_sound(&self) -> bool {
        let sections = [Section::Code, Section::Constants, Section::Data];
        if sections.into_iter().any(|section| self.bytes(section) > MAX_SECTION_BYTES) {
            return false;
        }
        let patches = self.patches(Section::Constants).chain(self.patches(Section::Data));
        (self.entry as usize) < self.bytes(Section::Code)
            && self.bytes(Section::Data) <= self.data_bytes as usize
            && patches.count() == self.relocations.len()
    }

    /// A section's length in memory.
    pub fn bytes(&self, section: Section) -> usize {
        match self.sections[section as usize] {
            StoredSection::Plain(content) => content.len(),
            StoredSection::Deflated { bytes, .. } => bytes,
        }
    }

    /// Where a section starts, from the base.
    pub fn offset(&self, section: Section) -> u64 {
        let pages = |section| (self.bytes(section) as u64).next_multiple_of(PAGE_BYTES);
        match section {
            Section::Code => 0,
            Section::Constants => pages(Section::Code),
            Section::Data => pages(Section::Code) + pages(Section::Constants),
        }
    }

    /// A section as it was linked.
    pub fn content(&self, section: Section) -> Result<Vec<u8>, Error> {
        let mut content = vec![0; self.bytes(section)];
        self.unpack(section, &mut content)?;
        Ok(content)
    }

    /// Writes a section to the start of `into`, as it must be for a program that lies at `base`.
    pub fn load(&self, section: Section, base: u64, into: &mut [u8]) -> Result<(), Error> {
        self.unpack(section, &mut into[..self.bytes(section)])?;
        for (at, target) in self.patches(section) {
            into[at..at + 8].copy_from_slice(&(base + u64::from(target)).to_le_bytes());
        }
        Ok(())
    }

    /// `into` has the section's length, and a block must fill it exactly.
    fn unpack(&self, section: Section, into: &mut [u8]) -> Result<(), Error> {
        match self.sections[section as usize] {
            StoredSection::Plain(content) => into.copy_from_slice(content),
            StoredSection::Deflated { bytes, block } => {
                // The bundle's checksum covers the stream, so it has none of its own.
                let stream = core::iter::once(block);
                if decompress_slice_iter_to_slice(into, stream, false, true) != Ok(bytes) {
                    return Err(Error::Damaged);
                }
            }
        }
        Ok(())
    }

    /// The relocations that lie wholly in a section, by their offset there.
    fn patches(&self, section: Section) -> impl Iterator<Item = (usize, u32)> {
        let (start, length) = (self.offset(section), self.bytes(section) as u64);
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
            code: &[0x90; 4000],
            constants: &[7; 24],
            relocations: vec![Relocation { offset, target: 5 }],
            ..Program::default()
        }
    }

    /// A program whose code claims another length than its block gives.
    fn claiming(code_bytes: usize) -> Vec<u8> {
        let honest = Program { code: &[0x90; 4000], ..Program::default() }.to_bytes();
        let mut stored = StoredProgram::parse(&honest).unwrap();
        let StoredSection::Deflated { bytes, .. } = &mut stored.sections[0] else {
            panic!("plain")
        };
        *bytes = code_bytes;
        postcard::to_extend(&stored, SIGNATURE.to_vec()).unwrap()
    }

    #[test]
    fn sections_are_stored_compressed_and_come_back_whole() {
        let linked = program(4096);
        let bytes = linked.to_bytes();
        assert!(bytes.len() < 100, "{} bytes", bytes.len());
        let stored = StoredProgram::parse(&bytes).unwrap();
        assert_eq!(stored.content(Section::Code).unwrap(), linked.code);
        assert_eq!(stored.content(Section::Constants).unwrap(), linked.constants);
        assert_eq!(stored.content(Section::Data).unwrap(), linked.data);
    }

    #[test]
    fn a_pointer_follows_the_base_and_nothing_behind_the_section_is_written() {
        let bytes = program(4096 + 8).to_bytes();
        let mut memory = [0xee; 100];
        let stored = StoredProgram::parse(&bytes).unwrap();
        stored.load(Section::Constants, 0x1_0000_0000, &mut memory).unwrap();
        assert_eq!(memory[..8], [7; 8]);
        assert_eq!(memory[8..16], 0x1_0000_0005u64.to_le_bytes());
        assert_eq!(memory[24..], [0xee; 76]);
    }

    #[test]
    fn a_relocation_in_code_or_beyond_a_section_is_refused() {
        for offset in [0, 4096 + 17, 3 * 4096] {
            assert_eq!(StoredProgram::parse(&program(offset).to_bytes()), None);
        }
    }

    #[test]
    fn a_block_that_gives_more_or_less_than_it_claims_is_refused() {
        for claimed in [1, 3999, 4001, MAX_SECTION_BYTES] {
            let bytes = claiming(claimed);
            let stored = StoredProgram::parse(&bytes).unwrap();
            assert_eq!(stored.content(Section::Code), Err(Error::Damaged), "{claimed}");
        }
        for claimed in [MAX_SECTION_BYTES + 1, usize::MAX] {
            assert_eq!(StoredProgram::parse(&claiming(claimed)), None);
        }
    }

    #[test]
    fn a_program_of_version_1_is_read() {
        let bytes = b"\x01\x03abc\x08constant\x01d\x20\x01\x80\x20\x02";
        let stored = StoredProgram::parse(bytes).unwrap();
        assert_eq!((stored.entry, stored.data_bytes), (1, 32));
        assert_eq!(stored.content(Section::Code).unwrap(), b"abc");
        assert_eq!(stored.content(Section::Data).unwrap(), b"d");
        let mut memory = [0; 8];
        stored.load(Section::Constants, 0x1000, &mut memory).unwrap();
        assert_eq!(memory, 0x1002u64.to_le_bytes());
    }

    #[test]
    fn a_later_version_is_not_mistaken_for_the_first() {
        let mut bytes = program(4096).to_bytes();
        bytes[2] += 1;
        assert_eq!(StoredProgram::parse(&bytes), None);
    }
}
