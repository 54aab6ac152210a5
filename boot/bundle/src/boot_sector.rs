//! What the image writer tells the BIOS boot sector.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const CD_SECTOR_BYTES: usize = 2048;

/// Where the boot sector puts things in physical memory.
pub mod bios_addresses {
    /// `boot/loader/bios.ld` links the loader for this address.
    pub const LOADER: u32 = 1 << 20;
    pub const BUNDLE: u32 = 2 << 20;
}

/// A run of sectors on the CD.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BiosLoad {
    pub first_sector: U32,
    pub sectors: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BiosLoads {
    pub loader: BiosLoad,
    pub bundle: BiosLoad,
}

impl BiosLoads {
    /// Its place in the boot sector.
    pub const OFFSET: usize = 8;
}
