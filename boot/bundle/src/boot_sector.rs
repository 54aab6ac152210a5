//! What the image writer tells the BIOS boot sector.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const CD_SECTOR_BYTES: usize = 2048;

/// Where the boot sector puts things in physical memory.
pub mod bios_addresses {
    /// `boot/loader/bios.ld` links the loader for this address.
    pub const LOADER: u32 = 1 << 20;
    pub const BUNDLE: u32 = 2 << 20;
    /// The first sectors of so many disks, if it looks at disks.
    pub const FIRST_SECTORS: u32 = 0x8400;
    pub const DISKS: usize = 6;
}

/// A run of a CD's sectors, also on a disk.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BiosLoad {
    pub first_sector: U32,
    pub sectors: U32,
}

impl BiosLoad {
    /// `offset` is the start of a sector.
    pub fn covering(offset: u64, bytes: usize) -> Self {
        Self {
            first_sector: ((offset / CD_SECTOR_BYTES as u64) as u32).into(),
            sectors: (bytes.div_ceil(CD_SECTOR_BYTES) as u32).into(),
        }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BiosLoads {
    pub loader: BiosLoad,
    pub bundle: BiosLoad,
    /// Turns those sectors into the drive's: 0 for a CD, and 2 for a disk.
    pub sector_shift: u8,
    /// Not zero if the loader must know whether this image is installed already.
    pub looks_at_disks: u8,
}

impl BiosLoads {
    /// Its place in the boot sector.
    pub const OFFSET: usize = 8;
}
