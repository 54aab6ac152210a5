//! A bundle: named byte strings in one file. A template is a bundle of loaders, programs and
//! manifests. An image holds one with the settings and the secrets too.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 | the format's version, 1 |
//! | 1 to 7 | `BULKHED` |
//! | 8 to 11, 12 to 15 | the length and the CRC-32 of the body, little-endian |
//! | the body | a postcard map from names to contents |

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod boot_sector;
mod installed;
mod program;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use boot_sector::{BiosLoad, BiosLoads, CD_SECTOR_BYTES, bios_addresses};
pub use bulkhead_abi::{Architecture, BootMode};
pub use installed::{BootRecord, Place, SlotHeader, Trial};
pub use program::{Program, Relocation, Section, StoredProgram};

/// The names of a bundle's entries.
pub mod names {
    use alloc::format;
    use alloc::string::String;

    use crate::Architecture;

    /// A postcard list of manifests.
    pub const MANIFESTS: &str = "manifests";
    /// The kernel's name, among the programs.
    pub const KERNEL: &str = "kernel";
    /// The name of the boot menu's default. Without one, that is to serve.
    pub const BOOT_DEFAULT: &str = "boot-default";
    /// Only in an image: the volume for a disk's EFI system partition, which holds the selectors.
    pub const SYSTEM_PARTITION: &str = "loader/system-partition";
    /// A secret that the loader adds when it installs: the whole bundle.
    pub const SYSTEM: &str = "system";
    /// A blob that the loader adds: what it has found in the machine.
    pub const INVENTORY: &str = "inventory";
    /// The boot sector, and the loader behind it.
    pub const BIOS_LOADER: &str = "loader/bios";

    /// Only in an image: the template's signature, in minisign's format.
    pub const TEMPLATE_SIGNATURE: &str = "signature/template";
    /// Only in an image: a control key's signature of the blobs and secrets.
    pub const SETTINGS_SIGNATURE: &str = "signature/settings";

    /// Whether an entry is a blob or a secret, which are data, and are all that a site gives.
    pub fn is_of_site(name: &str) -> bool {
        name.starts_with("blob/") || name.starts_with("secret/")
    }

    /// Only in a template.
    pub fn uefi_selector(architecture: Architecture) -> &'static str {
        ["selector/BOOTX64.EFI", "selector/BOOTAA64.EFI"][architecture as usize]
    }

    pub fn uefi_loader(architecture: Architecture) -> &'static str {
        ["loader/BOOTX64.EFI", "loader/BOOTAA64.EFI"][architecture as usize]
    }

    /// A line for each crate: its name, its version, and how often its source says `unsafe`.
    pub const UNSAFE_COUNTS: &str = "unsafe-counts";

    pub fn program(architecture: Architecture, name: &str) -> String {
        format!("{}/{name}", architecture.name())
    }

    pub fn blob(name: &str) -> String {
        format!("blob/{name}")
    }

    /// The name of a blob by which a site enlarges the heap of a program that lists it. It holds the
    /// KiB that are added, in four bytes, little-endian.
    pub fn extra_heap(program: &str) -> String {
        format!("{program}-heap")
    }

    /// The blob by which a site asks for so many instances of a link's program, in one byte. Only the
    /// planner reads it.
    pub fn instances(program: &str) -> String {
        blob(&format!("{program}-instances"))
    }

    pub fn secret(name: &str) -> String {
        format!("secret/{name}")
    }
}

/// Where the bundle lies in the EFI system partition.
pub const PATH: &str = "BULKHEAD/SYSTEM.BIN";

/// The most that a loader reads.
pub const MAX_BYTES: usize = 24 << 20;

const FORMAT_VERSION: u8 = 1;
const MAGIC: [u8; 7] = *b"BULKHED";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    version: u8,
    magic: [u8; 7],
    body_bytes: U32,
    checksum: U32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the data is not Bulkhead's")]
    NotABundle,
    #[error("format {0} needs a newer release")]
    UnknownVersion(u8),
    #[error("the image is damaged or cut short")]
    Damaged,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle<'a> {
    pub entries: BTreeMap<&'a str, &'a [u8]>,
}

impl<'a> Bundle<'a> {
    /// Bytes after the body are ignored, as a loader reads whole sectors.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| Error::NotABundle)?;
        if header.magic != MAGIC {
            return Err(Error::NotABundle);
        }
        if header.version != FORMAT_VERSION {
            return Err(Error::UnknownVersion(header.version));
        }
        let body = rest.get(..header.body_bytes.get() as usize).ok_or(Error::Damaged)?;
        if crc32fast::hash(body) != header.checksum.get() {
            return Err(Error::Damaged);
        }
        Ok(Self { entries: postcard::from_bytes(body).map_err(|_| Error::Damaged)? })
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.entries.get(name).copied()
    }

    pub fn boot_default(&self) -> BootMode {
        let is_named =
            |mode: &BootMode| self.get(names::BOOT_DEFAULT) == Some(mode.name().as_bytes());
        BootMode::ALL.into_iter().find(is_named).unwrap_or_default()
    }

    /// Tells one bundle from another by its length and checksum, if the bytes begin like one.
    pub fn stamp(bytes: &[u8]) -> Option<[u8; 8]> {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        (header.magic == MAGIC).then(|| zerocopy::transmute!([header.body_bytes, header.checksum]))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        // The installer has no room for a vector that doubles.
        const LENGTHS_BYTES: usize = 16;
        let sizes = self.entries.iter().map(|(name, it)| LENGTHS_BYTES + name.len() + it.len());
        let mut bytes = alloc::vec![0; size_of::<Header>() + LENGTHS_BYTES + sizes.sum::<usize>()];
        let (head, room) = bytes.split_at_mut(size_of::<Header>());
        let body = postcard::to_slice(&self.entries, room).expect("there is room");
        let header = Header {
            version: FORMAT_VERSION,
            magic: MAGIC,
            body_bytes: u32::try_from(body.len()).unwrap_or(u32::MAX).into(),
            checksum: crc32fast::hash(body).into(),
        };
        head.copy_from_slice(header.as_bytes());
        let length = head.len() + body.len();
        bytes.truncate(length);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Bundle<'static> {
        Bundle { entries: [("a", &b"one"[..]), ("b/c", &[])].into() }
    }

    #[test]
    fn a_bundle_is_read_back_from_whole_sectors() {
        let mut bytes = sample().to_bytes();
        bytes.resize(CD_SECTOR_BYTES, 0xee);
        assert_eq!(Bundle::parse(&bytes), Ok(sample()));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_found() {
        let bytes = sample().to_bytes();
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Bundle::parse(&flipped).is_err(), "bit {bit}");
            assert!(Bundle::parse(&bytes[..bit / 8]).is_err());
        }
    }
}
