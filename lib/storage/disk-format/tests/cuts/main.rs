//! Formatting and growing, with the power cut at each write, and with flipped bits.

mod upgrades;

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_disk_format::{
    BLANK_MARKER, Content, Disk, Geometry, Kind, LOSS_BYTES, MIB, Medium, Recipe,
    SUPERBLOCK_OFFSETS, Table, examine, format, read_vec, record_block, spare_block,
};
use bulkhead_protocol_storage::block::Volume;

const SECTOR: usize = 512;

#[derive(Clone)]
struct Sparse {
    geometry: Geometry,
    sectors: BTreeMap<u64, [u8; SECTOR]>,
    unflushed: Vec<(u64, [u8; SECTOR])>,
    /// Sectors that give errors until they are written.
    unreadable: BTreeSet<u64>,
    /// Writes and flushes until the power fails.
    life: usize,
}

impl Sparse {
    fn blank(sector_bytes: u32) -> Self {
        let geometry = Geometry { bytes: 128 * MIB, sector_bytes };
        let (sectors, unflushed, unreadable) = Default::default();
        Self { geometry, sectors, unflushed, unreadable, life: usize::MAX }
    }

    fn spend(&mut self) -> Result<(), ()> {
        self.life = self.life.checked_sub(1).ok_or(())?;
        Ok(())
    }

    /// Of the unflushed sectors, those land whose bit is set, round and round.
    fn rebooted(&self, landing: u8) -> Self {
        let mut disk = Self { life: usize::MAX, unflushed: Vec::new(), ..self.clone() };
        let landed = self.unflushed.iter().zip(0..).filter(|(_, n)| landing >> (n % 7) & 1 == 1);
        disk.sectors.extend(landed.map(|(sector, _)| *sector));
        disk
    }

    /// What a boot does.
    fn take_into_use(&mut self) -> Result<Disk, ()> {
        let disk = match examine(self)? {
            Content::Blank => {
                format(self, &Recipe::new(self.geometry, [1; 16], [2; 16]).unwrap(), true)?
            }
            Content::Unfinished(recipe) => format(self, &recipe, true)?,
            Content::Ours(disk) => disk,
            other => panic!("{other:?}"),
        };
        disk.tend(self, true)
    }
}

impl Medium for Sparse {
    type Error = ();

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), ()> {
        assert!((offset | into.len() as u64).is_multiple_of(self.geometry.sector_bytes.into()));
        into.fill(0);
        let range = offset..offset + into.len() as u64;
        if self.unreadable.range(range.clone()).next().is_some() {
            return Err(());
        }
        let unflushed = self.unflushed.iter().filter(|(at, _)| range.contains(at));
        for (at, sector) in self.sectors.range(range.clone()).chain(unflushed.map(|(a, b)| (a, b)))
        {
            into[(at - offset) as usize..][..SECTOR].copy_from_slice(sector);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), ()> {
        assert!((offset | bytes.len() as u64).is_multiple_of(self.geometry.sector_bytes.into()));
        self.unflushed.extend((offset..).step_by(SECTOR).zip(bytes.as_chunks().0.iter().copied()));
        self.unreadable.retain(|at| !(offset..offset + bytes.len() as u64).contains(at));
        self.spend()
    }

    fn flush(&mut self) -> Result<(), ()> {
        self.spend()?;
        self.sectors.extend(self.unflushed.drain(..));
        Ok(())
    }
}

/// Wherever a boot is cut, the next one ends with the table that it would have made.
fn survives_every_cut(start: &Sparse) -> Disk {
    let wanted = start.clone().take_into_use().unwrap();
    for life in 0.. {
        let mut disk = Sparse { life, ..start.clone() };
        if disk.take_into_use().is_ok() {
            break;
        }
        for landing in [0, 0x7f, 0x01, 0x7e, 0x2a, 0x55] {
            let mut disk = disk.rebooted(landing);
            assert_eq!(disk.take_into_use().unwrap().table, wanted.table, "{life}, {landing:#x}");
            assert!(matches!(examine(&mut disk), Ok(Content::Ours(disk)) if disk.is_whole()));
        }
    }
    wanted
}

#[test]
fn formatting_and_growing_survive_every_cut() {
    for sector_bytes in [512, 4096] {
        let mut disk = Sparse::blank(sector_bytes);
        let small = survives_every_cut(&disk).table;
        disk.take_into_use().unwrap();
        disk.geometry.bytes *= 5;
        let large = survives_every_cut(&disk).table;
        assert!(large.extents.starts_with(&small.extents));
        assert!(large.bytes_of(Kind::DATABASE) > 4 * small.bytes_of(Kind::DATABASE));
        assert_eq!(large.bytes_of(Kind::DATABASE), large.bytes_of(Kind::BACKUP_B));
    }
}

#[test]
fn one_damaged_copy_is_mended_and_two_are_never_taken_for_a_blank_disk() {
    let mut whole = Sparse::blank(512);
    let table = whole.take_into_use().unwrap().table;
    let flip = |disk: &mut Sparse, at| disk.sectors.get_mut(&at).unwrap()[17] ^= 1;
    for at in [512, 1024, 128 * MIB - 512, SUPERBLOCK_OFFSETS[0], SUPERBLOCK_OFFSETS[1] + 512] {
        let mut disk = whole.clone();
        flip(&mut disk, at);
        assert!(matches!(examine(&mut disk), Ok(Content::Ours(disk)) if !disk.is_whole()), "{at}");
        assert_eq!(disk.take_into_use().unwrap().table, table);
        assert!(disk.sectors == whole.sectors);
    }
    SUPERBLOCK_OFFSETS.into_iter().for_each(|at| flip(&mut whole, at));
    assert!(matches!(examine(&mut whole), Ok(Content::Damaged(_))));
}

#[test]
fn one_byte_at_either_end_or_at_a_partitions_start_makes_a_disk_foreign() {
    for at in [0, 65_536, 100 * MIB, 128 * MIB - 512] {
        let mut disk = Sparse::blank(512);
        disk.sectors.insert(at, std::array::from_fn(|index| u8::from(index == 300)));
        assert_eq!(examine(&mut disk), Ok(Content::Foreign));
    }
}

impl Sparse {
    fn zero(&mut self, offset: u64, bytes: u64) {
        self.sectors.retain(|at, _| !(offset..offset + bytes).contains(at));
    }

    fn is_marked_blank(&mut self, table: &Table, volume: Volume) -> bool {
        let block = spare_block(volume, table.blocks(volume)).unwrap();
        read_vec(self, table.locate(volume, block).unwrap(), 4096).unwrap() == BLANK_MARKER
    }
}

#[test]
fn lost_blocks_at_a_partition_table_or_a_superblock_are_mended() {
    let mut whole = Sparse::blank(512);
    let table = whole.take_into_use().unwrap().table;
    let [first, second] = SUPERBLOCK_OFFSETS;
    for (at, bytes) in [0, first, second, 128 * MIB - 65_536]
        .map(|at| (at, 65_536))
        .into_iter()
        .chain([(0, 512), (0, 4096)])
    {
        let mut disk = whole.clone();
        disk.zero(at, bytes);
        assert_eq!(survives_every_cut(&disk).table, table, "{at}");
    }
    // Another file system has taken the whole disk.
    whole.zero(0, 65_536);
    whole.sectors.insert(65_536, [7; SECTOR]);
    assert!(matches!(examine(&mut whole), Ok(Content::Damaged(_))));
}

impl Sparse {
    /// Zeroes, garbles or makes unreadable as much as may be lost.
    fn harm(&mut self, offset: u64, kind: u64) {
        let sectors = (offset..(offset + LOSS_BYTES).min(self.geometry.bytes)).step_by(SECTOR);
        match kind % 3 {
            0 => self.zero(offset, LOSS_BYTES),
            1 => self.sectors.extend(sectors.map(|at| (at, [0xa7; SECTOR]))),
            _ => self.unreadable.extend(sectors),
        }
    }
}

#[test]
fn any_64_kib_of_the_tables_may_be_zeroed_garbled_or_unreadable() {
    let mut whole = Sparse::blank(512);
    let table = whole.take_into_use().unwrap().table;
    let [first, second] = SUPERBLOCK_OFFSETS.map(|at| at - LOSS_BYTES);
    for start in [0, first, second, 128 * MIB - 2 * LOSS_BYTES] {
        for (at, kind) in (start..start + 2 * LOSS_BYTES)
            .step_by(17 * SECTOR)
            .flat_map(|at| [0, 1, 2].map(|kind| (at, kind)))
        {
            let mut disk = whole.clone();
            disk.harm(at, kind);
            assert_eq!(disk.take_into_use().unwrap().table, table, "{at}, {kind}");
            assert!(matches!(examine(&mut disk), Ok(Content::Ours(disk)) if disk.is_whole()));
        }
    }
}

#[test]
fn a_cut_while_the_disk_grows_together_with_a_lost_superblock_is_survived() {
    let mut small = Sparse::blank(512);
    small.take_into_use().unwrap();
    small.geometry.bytes *= 5;
    let wanted = small.clone().take_into_use().unwrap().table;
    for life in 0.. {
        let mut cut_short = Sparse { life, ..small.clone() };
        if cut_short.take_into_use().is_ok() {
            break;
        }
        for (at, landing) in SUPERBLOCK_OFFSETS.into_iter().flat_map(|at| [(at, 0x01), (at, 0x7e)])
        {
            let mut disk = cut_short.rebooted(landing);
            disk.harm(at, life as u64);
            assert_eq!(disk.take_into_use().unwrap().table, wanted, "{life}");
        }
    }
}

#[test]
fn a_disk_that_cannot_be_read_in_one_place_is_never_taken_for_a_blank_one() {
    let mut disk = Sparse::blank(512);
    disk.harm(MIB, 2);
    assert_eq!(examine(&mut disk), Err(()));
}

#[test]
fn a_disk_that_a_file_system_has_taken_is_not_mended() {
    let mut disk = Sparse::blank(512);
    disk.take_into_use().unwrap();
    disk.zero(0, LOSS_BYTES);
    disk.write(0, &b"XFSB".repeat(SECTOR / 4)).unwrap();
    assert!(matches!(examine(&mut disk), Ok(Content::Damaged(_))));
}

/// As the first release formatted it.
fn unguarded_disk() -> (Sparse, Table) {
    let mut disk = Sparse::blank(512);
    let mut table = disk.take_into_use().unwrap().table;
    table.extents.iter_mut().for_each(|extent| extent.flags = 0);
    table.unguarded().for_each(|(_, place)| disk.zero(place, 4096));
    SUPERBLOCK_OFFSETS.into_iter().for_each(|at| disk.write(at, &table.to_bytes()).unwrap());
    (disk, table)
}

#[test]
fn an_installed_disk_tells_a_record_without_headers_from_what_it_held_before() {
    // What fills the first copy, the block before the second, and the second.
    let cases = [
        ([7, 0, 7], false),
        ([7, 9, 7], false),
        ([0, 0, 7], false),
        ([0, 0, 0], true),
        ([7, 8, 9], true),
        ([0xff; 3], true),
    ];
    for volume in [Volume::Settings, Volume::Revocations] {
        for (fills, is_blank) in cases {
            let (mut disk, table) = unguarded_disk();
            disk.sectors.get_mut(&0).unwrap()[..440].fill(0x90);
            let [first, second] = [0, 1].map(|copy| record_block(table.blocks(volume), copy));
            for (block, fill) in [first, second - 1, second].into_iter().zip(fills) {
                disk.write(table.locate(volume, block).unwrap(), &[fill; 4096]).unwrap();
            }
            disk.take_into_use().unwrap();
            assert_eq!(disk.is_marked_blank(&table, volume), is_blank, "{volume:?} {fills:?}");
        }
    }
}

#[test]
fn only_the_volumes_that_the_first_release_never_wrote_are_marked_as_blank() {
    let (mut disk, table) = unguarded_disk();
    // The revocations have lost their headers, and the settings and the log were never written.
    let second_copy = record_block(table.blocks(Volume::Revocations), 1);
    let written =
        [(Volume::Journal, 0), (Volume::TimeFloor, 1), (Volume::Revocations, second_copy)];
    for (volume, block) in written {
        disk.write(table.locate(volume, block).unwrap(), &[7; SECTOR]).unwrap();
    }
    disk.flush().unwrap();

    let guarded = survives_every_cut(&disk).table;
    assert_eq!((table.unguarded().count(), guarded.unguarded().count()), (5, 0));
    disk.take_into_use().unwrap();
    let marked = table.unguarded().filter(|(volume, _)| disk.is_marked_blank(&table, *volume));
    assert!(marked.map(|(volume, _)| volume).eq([Volume::Telemetry, Volume::Settings]));

    // From now on, zeros are damage.
    disk.zero(table.locate(Volume::Settings, 0).unwrap(), table.bytes_of(Kind::SETTINGS));
    disk.take_into_use().unwrap();
    assert!(!disk.is_marked_blank(&table, Volume::Settings));
}
