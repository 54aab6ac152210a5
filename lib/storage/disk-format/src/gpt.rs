//! The GUID partition table and its protective MBR (UEFI 2.10, 5.2.3 and 5.3).

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::medium::{Geometry, MIB, Patch};

pub const SECTOR_SIZES: [u32; 2] = [512, 4096];
/// Where the data partition starts, after the room for BIOS boot code and the EFI system partition.
pub const DATA_OFFSET: u64 = 8 * MIB;
pub const SYSTEM_PARTITION: Range<u64> = 2 * MIB..DATA_OFFSET;
/// What the MBR, a header and the entries take with the largest sectors.
pub const HEAD_BYTES: usize = 2 * 4096 + ENTRIES_BYTES;
/// What the entries and a header take with the largest sectors.
pub const TAIL_BYTES: usize = ENTRIES_BYTES + 4096;

const SIGNATURE: [u8; 8] = *b"EFI PART";
const REVISION: u32 = 0x0001_0000;
const ENTRIES: usize = 128;
const ENTRIES_BYTES: usize = ENTRIES * size_of::<Partition>();

const BIOS_BOOT: Guid = guid(0x2168_6148, 0x6449, 0x6e6f, 0x744e_6565_6445_4649);
const EFI_SYSTEM: Guid = guid(0xc12a_7328, 0xf81f, 0x11d2, 0xba4b_00a0_c93e_c93b);
const BULKHEAD_DATA: Guid = guid(0xb01c_4ead, 0x7d35, 0x4c6a, 0x9e21_5f8a_63d0_c7b4);

pub const MBR_RECORDS: usize = 446;
pub const MBR_SIGNATURE: usize = 510;
const PROTECTIVE_TYPE: u8 = 0xee;
/// `int 0x18`, then `hlt` for ever. A BIOS runs any sector that has the MBR's signature, and this
/// sends it on to its next boot device.
const DECLINE_TO_BOOT: [u8; 5] = [0xcd, 0x18, 0xf4, 0xeb, 0xfd];

type Guid = [u8; 16];

/// The first three fields are little-endian (UEFI 2.10, appendix A).
const fn guid(a: u32, b: u16, c: u16, d: u64) -> Guid {
    let front = a as u128 | (b as u128) << 32 | (c as u128) << 48;
    (front | (d.swap_bytes() as u128) << 64).to_le_bytes()
}

/// One of several version 4 GUIDs from the same random bytes.
fn derived_guid(mut id: Guid, number: u8) -> Guid {
    id[15] ^= number;
    id[7] = id[7] & 0x0f | 0x40;
    id[8] = id[8] & 0x3f | 0x80;
    id
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    revision: U32,
    header_bytes: U32,
    checksum: U32,
    reserved: U32,
    own_lba: U64,
    other_lba: U64,
    first_usable_lba: U64,
    last_usable_lba: U64,
    disk: Guid,
    entries_lba: U64,
    entries: U32,
    entry_bytes: U32,
    entries_checksum: U32,
}

#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Partition {
    kind: Guid,
    id: Guid,
    first_lba: U64,
    last_lba: U64,
    attributes: U64,
    name: [U16; 36],
}

/// Partitions that others have added, and boot code, are carried along.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpt {
    geometry: Geometry,
    boot_code: Vec<u8>,
    disk: Guid,
    first_usable_lba: u64,
    partitions: Vec<Partition>,
}

pub fn has_protective_mbr(head: &[u8]) -> bool {
    let mut records = head[MBR_RECORDS..MBR_SIGNATURE].chunks(16);
    head[MBR_SIGNATURE..][..2] == [0x55, 0xaa] && records.any(|record| record[4] == PROTECTIVE_TYPE)
}

/// Whether the first sector starts a file system, a volume or a partition table of the old kind.
pub fn has_foreign_start(head: &[u8]) -> bool {
    head[MBR_SIGNATURE..].starts_with(&[0x55, 0xaa]) || foreign_signature(head).is_some()
}

/// What a disk holds that is used whole, without partitions.
pub fn foreign_signature(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(usize, &[u8], &str); 5] = [
        (0x438, &[0x53, 0xef], "an ext file system"),
        (0, b"XFSB", "an XFS file system"),
        (3, b"NTFS    ", "an NTFS file system"),
        (0, b"LUKS\xba\xbe", "an encrypted volume"),
        (512, b"LABELONE", "an LVM volume"),
    ];
    SIGNATURES.iter().find(|(at, it, _)| head[*at..].starts_with(it)).map(|(.., name)| *name)
}

/// Whether what is left of some entries names a data partition, whatever their checksum says.
pub fn mentions_data_partition(area: &[u8]) -> bool {
    area.chunks(size_of::<Partition>()).any(|entry| entry.starts_with(&BULKHEAD_DATA))
}

/// Where a data partition that fills a disk of that size ends.
pub fn last_data_end(disk_bytes: u64) -> u64 {
    disk_bytes.saturating_sub(TAIL_BYTES as u64) / MIB * MIB
}

fn no_boot_code() -> Vec<u8> {
    let mut code = DECLINE_TO_BOOT.to_vec();
    code.resize(MBR_RECORDS, 0);
    code
}

impl Gpt {
    pub fn new(geometry: Geometry, id: Guid) -> Self {
        let sector = u64::from(geometry.sector_bytes);
        let ours = [
            (BIOS_BOOT, "BIOS boot", MIB..2 * MIB),
            (EFI_SYSTEM, "EFI system", SYSTEM_PARTITION),
            (BULKHEAD_DATA, "Bulkhead data", DATA_OFFSET..last_data_end(geometry.bytes)),
        ];
        let mut partitions = vec![Partition::new_zeroed(); ENTRIES];
        for ((partition, (kind, name, place)), number) in partitions.iter_mut().zip(ours).zip(1..) {
            partition.kind = kind;
            partition.id = derived_guid(id, number);
            partition.first_lba.set(place.start / sector);
            partition.last_lba.set(place.end / sector - 1);
            partition.name.iter_mut().zip(name.encode_utf16()).for_each(|(to, unit)| to.set(unit));
        }
        let (boot_code, disk) = (no_boot_code(), derived_guid(id, 0));
        Self { geometry, boot_code, disk, first_usable_lba: MIB / sector, partitions }
    }

    /// From the disk's first [`HEAD_BYTES`].
    pub fn primary(head: &[u8]) -> Option<Self> {
        SECTOR_SIZES.into_iter().find_map(|sector_bytes| {
            let sector = sector_bytes as usize;
            let entries = &head[2 * sector..][..ENTRIES_BYTES];
            Self::parse(head, &head[sector..], entries, 1, sector_bytes)
        })
    }

    /// From the [`TAIL_BYTES`] before `end`.
    pub fn backup(head: &[u8], tail: &[u8], end: u64) -> Option<Self> {
        SECTOR_SIZES.into_iter().find_map(|sector_bytes| {
            let (before, header) = tail.split_at(TAIL_BYTES - sector_bytes as usize);
            let entries = &before[before.len() - ENTRIES_BYTES..];
            Self::parse(head, header, entries, end / u64::from(sector_bytes) - 1, sector_bytes)
        })
    }

    fn parse(
        mbr: &[u8],
        header: &[u8],
        entries: &[u8],
        lba: u64,
        sector_bytes: u32,
    ) -> Option<Self> {
        let (mut header, _) = Header::read_from_prefix(header).ok()?;
        let checksum = core::mem::take(&mut header.checksum);
        let is_whole = header.signature == SIGNATURE
            && checksum == crc32fast::hash(header.as_bytes())
            && header.own_lba == lba
            && header.entries_checksum == crc32fast::hash(entries);
        let partitions = <[Partition]>::ref_from_bytes(entries).ok().filter(|_| is_whole)?;
        // With these bounds, no later sum or product overflows.
        let sectors = lba.max(header.other_lba.get()).checked_add(1)?;
        let bytes = sectors.checked_mul(sector_bytes.into())?;
        let is_inside = |p: &Partition| p.first_lba < sectors && p.last_lba < sectors;
        (header.first_usable_lba < sectors && partitions.iter().all(is_inside)).then(|| Self {
            geometry: Geometry { bytes, sector_bytes },
            boot_code: mbr[..MBR_RECORDS].to_vec(),
            disk: header.disk,
            first_usable_lba: header.first_usable_lba.get(),
            partitions: partitions.to_vec(),
        })
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn has_boot_code(&self) -> bool {
        self.boot_code != no_boot_code()
    }

    /// For a disk whose first sector was lost. A BIOS would run the zeros.
    pub fn without_boot_code(self) -> Self {
        Self { boot_code: no_boot_code(), ..self }
    }

    /// The name and the size of each partition.
    pub fn listing(&self) -> impl Iterator<Item = (String, u64)> {
        self.partitions.iter().filter(|found| found.kind != [0; 16]).map(|found| {
            let name = found.name.iter().map(|unit| unit.get()).take_while(|&unit| unit != 0);
            let sectors = (found.last_lba.get() + 1).saturating_sub(found.first_lba.get());
            (String::from_utf16_lossy(&Vec::from_iter(name)), sectors * self.sector())
        })
    }

    fn sector(&self) -> u64 {
        self.geometry.sector_bytes.into()
    }

    fn is_data(partition: &Partition, sector: u64) -> bool {
        partition.kind == BULKHEAD_DATA && partition.first_lba == DATA_OFFSET / sector
    }

    /// Where the data partition ends, if there is one.
    pub fn data_end(&self) -> Option<u64> {
        let data = self.partitions.iter().find(|found| Self::is_data(found, self.sector()))?;
        Some((data.last_lba.get() + 1) * self.sector())
    }

    /// The same partitions on a disk that is no smaller, or has other sectors. The data partition
    /// reaches to the next one, or else to the end.
    pub fn fitted_to(&self, geometry: Geometry) -> Self {
        let (old, new) = (self.sector(), u64::from(geometry.sector_bytes));
        let mut fitted = Self { geometry, ..self.clone() };
        fitted.first_usable_lba = (self.first_usable_lba * old).div_ceil(new);
        let mut limit = last_data_end(geometry.bytes);
        for partition in fitted.partitions.iter_mut().filter(|found| found.kind != [0; 16]) {
            let (start, end) =
                (partition.first_lba.get() * old, (partition.last_lba.get() + 1) * old);
            partition.first_lba.set(start / new);
            partition.last_lba.set(end.div_ceil(new) - 1);
            if start > DATA_OFFSET {
                limit = limit.min(start / MIB * MIB);
            }
        }
        if let Some(data) = fitted.partitions.iter_mut().find(|found| Self::is_data(found, new)) {
            data.last_lba.set(data.last_lba.get().max(limit / new - 1));
        }
        fitted
    }

    /// The MBR with the primary table, and the backup table.
    pub fn patches(&self) -> [Patch; 2] {
        let (last_lba, entries) = (self.last_lba(), self.partitions.as_bytes());
        let backup_lba = self.last_usable_lba() + 1;
        let head = [&self.mbr()[..], &self.header(1, last_lba, 2), entries].concat();
        let tail = [entries, &self.header(last_lba, 1, backup_lba)].concat();
        [
            Patch { offset: 0, bytes: head },
            Patch { offset: backup_lba * self.sector(), bytes: tail },
        ]
    }

    fn last_lba(&self) -> u64 {
        self.geometry.bytes / self.sector() - 1
    }

    fn last_usable_lba(&self) -> u64 {
        self.last_lba() - ENTRIES_BYTES as u64 / self.sector() - 1
    }

    fn mbr(&self) -> Vec<u8> {
        let mut sector = self.boot_code.clone();
        sector.extend([0, 0, 2, 0, PROTECTIVE_TYPE, 0xff, 0xff, 0xff, 1, 0, 0, 0]);
        sector.extend(u32::try_from(self.last_lba()).unwrap_or(u32::MAX).to_le_bytes());
        sector.resize(self.sector() as usize, 0);
        sector[MBR_SIGNATURE..][..2].copy_from_slice(&[0x55, 0xaa]);
        sector
    }

    fn header(&self, own_lba: u64, other_lba: u64, entries_lba: u64) -> Vec<u8> {
        let mut header = Header {
            signature: SIGNATURE,
            revision: REVISION.into(),
            header_bytes: (size_of::<Header>() as u32).into(),
            checksum: 0.into(),
            reserved: 0.into(),
            own_lba: own_lba.into(),
            other_lba: other_lba.into(),
            first_usable_lba: self.first_usable_lba.into(),
            last_usable_lba: self.last_usable_lba().into(),
            disk: self.disk,
            entries_lba: entries_lba.into(),
            entries: (ENTRIES as u32).into(),
            entry_bytes: (size_of::<Partition>() as u32).into(),
            entries_checksum: crc32fast::hash(self.partitions.as_bytes()).into(),
        };
        header.checksum = crc32fast::hash(header.as_bytes()).into();
        let mut sector = header.as_bytes().to_vec();
        sector.resize(self.sector() as usize, 0);
        sector
    }
}
