//! A table as bytes. The disk holds two copies.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::gpt::DATA_OFFSET;
use crate::medium::{Geometry, MIB};
use crate::table::{Extent, Kind, Owner, Table};

pub const FORMAT_VERSION: u32 = 1;
pub const SUPERBLOCK_BYTES: usize = 16 << 10;
/// Far apart, so that one bad spot is unlikely to take both.
pub const SUPERBLOCK_OFFSETS: [u64; 2] = [DATA_OFFSET, DATA_OFFSET + MIB / 2];
/// While the two are being replaced, and so only one may be whole, a third lies here.
pub(crate) const INTERIM_OFFSET: u64 = DATA_OFFSET + MIB / 4;
pub const MAX_EXTENTS: usize = (SUPERBLOCK_BYTES - size_of::<Header>()) / size_of::<Entry>();

/// Extents start after the superblocks.
pub(crate) const EXTENTS_OFFSET: u64 = DATA_OFFSET + MIB;

const MAGIC: [u8; 8] = *b"BULKHEAD";
const CHECKSUM: core::ops::Range<usize> = 12..16;

/// The first three fields mean the same in every version, so damage is never taken for a new one.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    checksum: U32,
    generation: U64,
    disk_bytes: U64,
    sector_bytes: U32,
    extents: U32,
    id: [u8; 16],
    salt: [u8; 16],
    reserved: [u8; 56],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Entry {
    kind: U32,
    flags: U32,
    offset: U64,
    bytes: U64,
    owner: Owner,
}

/// What one of the two places holds.
pub(crate) enum Superblock {
    Absent,
    Broken,
    Newer(u32),
    Whole(Table),
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes[..CHECKSUM.start]);
    hasher.update(&bytes[CHECKSUM.end..]);
    hasher.finalize()
}

impl Table {
    /// The table as a superblock.
    ///
    /// # Panics
    /// If it has more than [`MAX_EXTENTS`].
    pub fn to_bytes(&self) -> Vec<u8> {
        assert!(self.extents.len() <= MAX_EXTENTS, "too many extents for a superblock");
        let header = Header {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            checksum: 0.into(),
            generation: self.generation.into(),
            disk_bytes: self.geometry.bytes.into(),
            sector_bytes: self.geometry.sector_bytes.into(),
            extents: (self.extents.len() as u32).into(),
            id: self.id,
            salt: self.salt,
            reserved: [0; _],
        };
        let mut bytes = header.as_bytes().to_vec();
        for extent in &self.extents {
            let entry = Entry {
                kind: extent.kind.0.into(),
                flags: extent.flags.into(),
                offset: extent.offset.into(),
                bytes: extent.bytes.into(),
                owner: extent.owner,
            };
            bytes.extend_from_slice(entry.as_bytes());
        }
        bytes.resize(SUPERBLOCK_BYTES, 0);
        let checksum = checksum(&bytes);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }
}

impl Superblock {
    pub fn parse(bytes: &[u8]) -> Self {
        let Some((header, rest)) =
            Header::ref_from_prefix(bytes).ok().filter(|(header, _)| header.magic == MAGIC)
        else {
            return Self::Absent;
        };
        let entries = <[Entry]>::ref_from_prefix_with_elems(rest, header.extents.get() as usize);
        match (header.version.get(), entries) {
            _ if header.checksum != checksum(bytes) => Self::Broken,
            (version, _) if version > FORMAT_VERSION => Self::Newer(version),
            (FORMAT_VERSION, Ok((entries, _))) => Self::Whole(table(header, entries)),
            _ => Self::Broken,
        }
    }

    pub fn table(&self) -> Option<&Table> {
        match self {
            Self::Whole(table) => Some(table),
            _ => None,
        }
    }
}

fn table(header: &Header, entries: &[Entry]) -> Table {
    let extent = |entry: &Entry| Extent {
        kind: Kind(entry.kind.get()),
        flags: entry.flags.get(),
        owner: entry.owner,
        offset: entry.offset.get(),
        bytes: entry.bytes.get(),
    };
    Table {
        generation: header.generation.get(),
        geometry: Geometry {
            bytes: header.disk_bytes.get(),
            sector_bytes: header.sector_bytes.get(),
        },
        id: header.id,
        salt: header.salt,
        extents: entries.iter().map(extent).collect(),
    }
}
