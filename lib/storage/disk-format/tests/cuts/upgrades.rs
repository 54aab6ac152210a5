//! Installing over an earlier system.

use bulkhead_bundle::{Architecture, BootMode, Bundle, SlotHeader, names};
use bulkhead_disk_format::{Kind, Medium, Recipe, format, read_vec};
use bulkhead_install::upgrade::{self, Standing, Upgrade};
use bulkhead_install::{BootCode, Error, System, boot_record, install};

use crate::Sparse;

/// Every byte of its entries is `release`.
fn image(release: u8, bytes: usize) -> Vec<u8> {
    let content = vec![release; bytes];
    let loaders = Architecture::ALL.map(names::uefi_loader).into_iter();
    let all = loaders.chain([names::BIOS_LOADER, names::SYSTEM_PARTITION]);
    Bundle {
        entries: all
            .map(|name| (name, &content[..bytes.min(1 << 20)]))
            .chain([("x", &*content)])
            .collect(),
    }
    .to_bytes()
}

fn put(disk: &mut Sparse, release: u8) -> Result<(), Error<()>> {
    let table = disk.take_into_use()?.table;
    install(disk, &table, &System::new(&image(release, 9000), BootMode::Serve).unwrap())
}

/// The release in the slot that a selector picks by its header, which must be whole.
fn booted(disk: &mut Sparse) -> u8 {
    let slots =
        boot_record(disk).unwrap().unwrap().slot_offsets().map(|offset| {
            Some((offset, SlotHeader::parse(&read_vec(disk, offset, 4096).unwrap())?))
        });
    let (offset, header) =
        slots.into_iter().flatten().max_by_key(|(_, it)| it.generation.get()).unwrap();
    let mut content = read_vec(disk, offset + 4096, 128 << 10).unwrap();
    content.truncate(header.content_bytes.get() as usize);
    assert!(header.vouches_for(&content));
    assert!(Bundle::parse(header.bundle.of(&content).unwrap()).is_ok());
    header.uefi_loaders[1].of(&content).unwrap()[0]
}

#[test]
fn an_upgrade_that_is_cut_anywhere_boots_the_old_system_or_the_new() {
    for sector_bytes in [512, 4096] {
        let mut disk = Sparse::blank(sector_bytes);
        put(&mut disk, 1).unwrap();
        for release in 2..=3 {
            let mut outcomes = Vec::new();
            for life in 0.. {
                let mut doomed = Sparse { life, ..disk.clone() };
                if put(&mut doomed, release).is_ok() {
                    break;
                }
                for landing in [0, 0x2a, 0x55, 0x7f] {
                    let mut after = doomed.rebooted(landing);
                    outcomes.push(booted(&mut after));
                    put(&mut after, 9).unwrap();
                    assert_eq!(booted(&mut after.rebooted(0)), 9);
                }
            }
            outcomes.sort_unstable();
            outcomes.dedup();
            assert_eq!(outcomes, [release - 1, release]);
            put(&mut disk, release).unwrap();
        }
    }
}

#[test]
fn a_damaged_newer_slot_is_the_one_that_is_replaced() {
    let mut disk = Sparse::blank(512);
    (1..=2).for_each(|release| put(&mut disk, release).unwrap());
    let table = disk.take_into_use().unwrap().table;
    let [older, newer] =
        [Kind::BOOT_A, Kind::BOOT_B].map(|it| table.runs(it).next().unwrap().offset);
    disk.write(newer + 8192, &[0xee; 512]).unwrap();
    let before = read_vec(&mut disk, older, 64 << 10);
    put(&mut disk, 3).unwrap();
    assert_eq!((booted(&mut disk), read_vec(&mut disk, older, 64 << 10)), (3, before));
}

#[test]
fn a_system_that_outgrows_its_slot_is_refused() {
    let (mut disk, large) = (Sparse::blank(512), image(2, 16 << 20));
    put(&mut disk, 1).unwrap();
    let table = disk.take_into_use().unwrap().table;
    let outcome = install(&mut disk, &table, &System::new(&large, BootMode::Serve).unwrap());
    assert_eq!((outcome, booted(&mut disk)), (Err(Error::NoRoom), 1));
}

#[test]
fn a_raw_image_takes_a_salt_once() {
    let mut medium = Sparse::blank(512);
    let recipe = Recipe::new(medium.geometry, [1; 16], Recipe::NO_SALT).unwrap();
    format(&mut medium, &recipe, true).unwrap();
    for salt in [[3; 16], [4; 16]] {
        medium.take_into_use().unwrap().salted(&mut medium, salt).unwrap();
        assert_eq!(medium.rebooted(0).take_into_use().unwrap().table.salt, [3; 16]);
    }
}

fn put_on_trial(disk: &mut Sparse, release: u8) -> Result<(), Error<()>> {
    let table = disk.take_into_use()?.table;
    let (begun, image) = (Upgrade::begin(disk, &table)?.unwrap(), image(release, 9000));
    let (header, content) = System::new(&image, BootMode::Serve).unwrap().slot_at(begun.room().0);
    begun.write(disk, 0, &content)?;
    begun.finish(disk, &header, [release; 16])
}

#[test]
fn a_trial_that_is_cut_anywhere_or_repeated_never_touches_the_system_that_runs() {
    let mut disk = Sparse::blank(512);
    put(&mut disk, 1).unwrap();
    put_on_trial(&mut disk, 2).unwrap();
    let table = disk.take_into_use().unwrap().table;
    let running = |disk: &mut Sparse| {
        read_vec(disk, table.runs(Kind::BOOT_A).next().unwrap().offset, 128 << 10)
    };
    let before = running(&mut disk);
    for life in 0.. {
        let mut doomed = Sparse { life, ..disk.clone() };
        let is_done = put_on_trial(&mut doomed, 3).is_ok();
        for mut after in [0, 0x2a, 0x55, 0x7f].map(|landing| doomed.rebooted(landing)) {
            assert!(running(&mut after) == before && (!is_done || booted(&mut after) == 3));
            let release = booted(&mut after);
            let standing = if release == 1 { Standing::Confirmed } else { Standing::OnTrial };
            assert_eq!(upgrade::standing(&mut after, &table, [release; 16]), Ok(standing));
            upgrade::confirm(&mut after, &table, [release; 16]).unwrap();
            assert_eq!(
                upgrade::standing(&mut after, &table, [release; 16]),
                Ok(Standing::Confirmed)
            );
            assert_eq!(booted(&mut after), release);
        }
        if is_done {
            break;
        }
    }
}

#[test]
fn a_trial_whose_slot_cannot_be_read_does_not_pass_for_confirmed() {
    let mut disk = Sparse::blank(512);
    put(&mut disk, 1).unwrap();
    put_on_trial(&mut disk, 2).unwrap();
    let table = disk.take_into_use().unwrap().table;
    let [old, new] = [Kind::BOOT_A, Kind::BOOT_B].map(|it| table.runs(it).next().unwrap().offset);
    disk.unreadable = [new].into();
    let mut zeroed = Sparse { unreadable: Default::default(), ..disk.clone() };
    zeroed.write(new, &[0; 64 << 10]).unwrap();
    for disk in [&mut disk, &mut zeroed] {
        assert_eq!(upgrade::standing(disk, &table, [2; 16]), Ok(Standing::Lost));
        assert_eq!(upgrade::confirm(disk, &table, [2; 16]), Err(Error::SlotLost));
    }
    put_on_trial(&mut zeroed, 3).unwrap();
    assert_eq!(booted(&mut zeroed), 3);

    disk.unreadable = [old].into();
    upgrade::confirm(&mut disk, &table, [2; 16]).unwrap();
    assert_eq!(upgrade::standing(&mut disk, &table, [2; 16]), Ok(Standing::Confirmed));
}

#[test]
fn boot_code_that_is_lost_while_the_system_runs_comes_back_with_the_partition_table() {
    let (mut disk, mut code) = (Sparse::blank(512), BootCode::default());
    put(&mut disk, 1).unwrap();
    let before = read_vec(&mut disk, 0, 4096).unwrap();
    assert_eq!(code.tend(&mut disk), Ok(false));
    disk.write(0, &[0; 64 << 10]).unwrap();
    disk.take_into_use().unwrap();
    assert_eq!((boot_record(&mut disk), code.tend(&mut disk)), (Ok(None), Ok(true)));
    assert_eq!((read_vec(&mut disk, 0, 4096).unwrap(), booted(&mut disk)), (before, 1));
}
