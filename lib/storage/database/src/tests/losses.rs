//! One loss anywhere loses nothing, and two are never passed over.

use super::*;

/// Commits of every size, checkpoints and a backup. It leaves commits in the log, and counts those
/// that were acknowledged.
fn work(database: &mut Database, acknowledged: &mut u64) -> Result<(), Error> {
    for (step, bytes) in
        [10, 9000, 200_000, 500, 30_000, 20, 90_000, 3000, 10].into_iter().enumerate()
    {
        add_row(database, bytes)?;
        *acknowledged += 1;
        match step {
            1 | 4 => database.checkpoint()?,
            2 => back_up_whole(database)?,
            _ => {}
        }
    }
    Ok(())
}

const ROWS: u64 = 9;

fn new_database() -> (Model, Database) {
    let (model, mut database) = open(blank(160, 192));
    commit(&mut database, CREATE_KEPT).unwrap();
    (model, database)
}

/// As a kill leaves it.
fn worked_disk() -> ModelDisk {
    let (model, mut database) = new_database();
    work(&mut database, &mut 0).unwrap();
    model.borrow_mut().flush().unwrap();
    model.borrow().rebooted(0)
}

/// Each place in turn, with one kind of harm, or in the long tests with each.
fn losses(disk: &ModelDisk, short_stride: usize, offset: u64) -> Vec<(u64, Harm)> {
    let step = stride(short_stride);
    let places = (offset % step as u64..all_blocks(disk)).step_by(step).enumerate();
    let kinds =
        |index| Harm::ALL.into_iter().cycle().skip(index).take(if step == 1 { 3 } else { 1 });
    places.flat_map(|(index, first)| kinds(index % 3).map(move |harm| (first, harm))).collect()
}

#[test]
fn any_loss_while_the_machine_is_off_is_mended() {
    let (whole, mut noticed) = (worked_disk(), 0);
    for (first, harm) in losses(&whole, 2, 0) {
        let mut disk = whole.clone();
        harm_at(&mut disk, first, harm);
        let (_, mut database) = open(disk);
        assert_eq!(rows(&database), Ok(ROWS), "{first} {harm:?}");
        noticed += u64::from(scrub(&mut database).unwrap() + database.mended_pages() > 0);
        assert_sound(&mut database);
    }
    assert!(noticed > 100, "{noticed}");
}

#[test]
fn any_loss_while_the_machine_runs_is_mended_before_the_next() {
    for (first, harm) in losses(&worked_disk(), 7, 0) {
        let (model, mut database) = new_database();
        work(&mut database, &mut 0).unwrap();
        harm_at(&mut model.borrow_mut(), first, harm);
        add_row(&mut database, 5000).unwrap();
        assert_eq!(rows(&database), Ok(ROWS + 1), "{first} {harm:?}");
        scrub(&mut database).unwrap();
        // These are where the other copies of a page, and of a record, are.
        for second in [(first + 512) % 672, (first + 160) % 672, 549u64.saturating_sub(first)] {
            let mut disk = model.borrow().rebooted(first);
            harm_at(&mut disk, second, Harm::Zeroed);
            assert_eq!(rows(&open(disk).1), Ok(ROWS + 1), "{first} {harm:?}, then {second}");
        }
    }
}

#[test]
fn any_loss_together_with_a_power_cut_at_any_point_loses_nothing() {
    for operations in 0.. {
        let ((model, mut database), mut acknowledged) = (new_database(), 0);
        model.borrow_mut().cut_power_at(operations);
        work(&mut database, &mut acknowledged).ok();
        let cut = model.borrow();
        if !cut.is_cut() {
            return assert_eq!(acknowledged, ROWS);
        }
        for (first, harm) in losses(&cut, 97, operations * 13) {
            let mut disk = cut.rebooted(operations + first);
            // Now and then the power fails once more, during the recovery.
            if first % 3 == 0 {
                disk.cut_power_at(first / 3 % 24);
                disk = try_open(disk).0.borrow().rebooted(first);
            }
            harm_at(&mut disk, first, harm);
            let found = try_open(disk).1.and_then(|database| rows(&database));
            let allowed = [Ok(acknowledged), Ok(acknowledged + 1)];
            assert!(allowed.contains(&found), "{operations}, {first}, {harm:?}: {found:?}");
        }
    }
}

#[test]
fn a_copy_whose_writes_were_lost_never_wins_and_is_mended() {
    let (model, mut database) = new_database();
    (0..4).for_each(|_| add_row(&mut database, 3000).unwrap());
    back_up_whole(&mut database).unwrap();
    let earlier = model.borrow().clone();
    (0..4).for_each(|_| add_row(&mut database, 3000).unwrap());
    back_up_whole(&mut database).unwrap();
    add_row(&mut database, 3000).unwrap();
    for first in (0..all_blocks(&earlier)).step_by(stride(5)) {
        let mut disk = model.borrow().clone();
        for (volume, blocks) in loss_at(&disk, first) {
            disk.revert(volume, blocks, &earlier);
        }
        let (_, mut database) = open(disk);
        assert_eq!(rows(&database), Ok(9), "{first}");
        let damaged_backups = scrub(&mut database).unwrap();
        assert!(first != 355 || damaged_backups == 1);
        assert_sound(&mut database);
    }
}

#[test]
fn the_mirror_of_an_abandoned_database_never_wins_over_its_backup() {
    let mut disk = worked_disk();
    let abandoned = disk.clone();
    fall_back(&mut disk).unwrap().unwrap();
    let (model, mut database) = open(disk);
    while !build_mirror(&mut database).unwrap() {}
    let mut disk = model.borrow().clone();
    disk.revert(Volume::BackupB, 0..160, &abandoned);
    let (_, database) = open(disk);
    assert_eq!((rows(&database), database.root().last_loss.unwrap().messages()), (Ok(3), 6));
}

#[test]
fn two_losses_either_lose_nothing_or_are_reported() {
    let (whole, mut reported) = (worked_disk(), 0);
    let places = || (0..all_blocks(&whole)).step_by(stride(4) * 4);
    for (first, second) in places().flat_map(|first| places().map(move |second| (first, second))) {
        let mut disk = whole.clone();
        // A backup is no part of the database until an operator says so.
        if first >= second || (352..495).contains(&first) || (352..495).contains(&second) {
            continue;
        }
        harm_at(&mut disk, first, Harm::ALL[first as usize % 3]);
        harm_at(&mut disk, second, Harm::Zeroed);
        match try_open(disk).1.and_then(|mut database| scrub(&mut database).and(rows(&database))) {
            Err(Error::Damaged(_) | Error::Unreadable(_)) => reported += 1,
            found => assert_eq!(found, Ok(ROWS), "{first}, {second}"),
        }
    }
    assert!(reported > 5, "{reported}");
}

#[test]
fn commits_that_are_lost_with_their_parity_are_named_and_given_up_only_by_an_operator() {
    let mut disk = worked_disk();
    let commits = Root::read(&mut disk).unwrap().0.unwrap().sealed.commits;
    // The log has four commits, of which the first is short.
    disk.lose(Volume::Journal, 45..46);
    disk.lose(Volume::Journal, 160..192);
    let damage = Damage::Commits { first: commits - 2, last: commits, messages: 3 };
    for _ in 0..2 {
        let (model, database) = try_open(disk);
        assert_eq!(database.err(), Some(Error::Damaged(damage)));
        disk = model.borrow().clone();
    }
    give_up_commits(&mut disk).unwrap();
    let (_, database) = open(disk);
    assert_eq!((rows(&database), database.root().last_loss.unwrap().messages()), (Ok(6), 3));
}

#[test]
fn a_log_that_is_lost_halfway_through_its_checkpoint_is_never_taken_for_an_empty_one() {
    let worked = worked_disk();
    for operations in 0.. {
        let mut disk = worked.clone();
        disk.cut_power_at(operations);
        let (model, database) = try_open(disk);
        if database.is_ok() {
            return;
        }
        for seed in 0..4 {
            let mut disk = model.borrow().rebooted(operations * 4 + seed);
            disk.lose(Volume::Journal, 38..192);
            let found = try_open(disk).1.map(|database| rows(&database));
            assert!(
                matches!(found, Err(Error::Damaged(_)) | Ok(Ok(ROWS))),
                "{operations}: {found:?}"
            );
        }
    }
}

#[test]
fn a_page_that_is_lost_twice_is_named_stays_known_and_costs_no_backup() {
    let (model, mut database) = open(worked_disk());
    let root = database.root();
    [root.live, root.mirror].into_iter().for_each(|it| model.borrow_mut().lose(COPIES[it], 69..71));
    let findings = Findings::of_database(&mut *model.borrow_mut(), &root).unwrap();
    assert_eq!(findings, Findings { damaged: vec![], lost: vec![70, 71] });
    assert_eq!(back_up_whole(&mut database), Err(Error::Damaged(Damage::Page(70))));
    database.note_damage(Damage::Page(70));

    let (model, database) = try_open(model.borrow().clone());
    assert_eq!(database.err(), Some(Error::Damaged(Damage::Page(70))));
    fall_back(&mut *model.borrow_mut()).unwrap().unwrap();
    assert_eq!(rows(&open(model.borrow().clone()).1), Ok(3));
}

#[test]
fn a_tear_that_sqlites_checksum_misses_does_not_pass_for_a_commit() {
    // It misses 384 words that each differ in their top byte alone, and by the same amount.
    for word in ["16000000", "00160000", "00001600", "00000016"] {
        let (model, mut database) = new_database();
        let before = model.borrow().clone();
        let insert = format!("INSERT INTO kept VALUES (0, x'{}')", word.repeat(8000));
        commit(&mut database, &insert).unwrap();
        let (mut disk, mut bytes) = (model.borrow().clone(), [0; BLOCK_BYTES]);
        // Neither the seal nor the parity has landed.
        [20..21, 160..192].into_iter().for_each(|it| disk.revert(Volume::Journal, it, &before));
        let block = (38..64).find(|&block| {
            disk.read(Volume::Journal, block, &mut bytes).unwrap();
            bytes[2048..3584].iter().filter(|&&byte| byte == 0x16).count() == 384
        });
        bytes[2048..3584].fill(0);
        disk.write(Volume::Journal, block.unwrap(), &bytes).unwrap();
        assert_eq!(rows(&open(disk).1), Ok(0), "{word}");
    }
}

#[test]
fn a_backup_that_is_half_made_is_never_adopted() {
    let (model, mut database) = open(worked_disk());
    while database.root().backup.is_some() {
        assert_eq!(back_up(&mut database, &mut Erasure::default()), Ok(false));
    }
    assert_eq!(back_up(&mut database, &mut Erasure::default()), Ok(false));
    commit(&mut database, "DELETE FROM kept WHERE id > 1").unwrap();
    database.checkpoint().unwrap();
    let adopted = [0, 1, 2].map(|copy| {
        let mut disk = model.borrow().clone();
        disk.lose(Volume::Journal, 0..21);
        adopt(&mut disk, copy).ok().map(|()| rows(&open(disk).1).unwrap())
    });
    assert_eq!(adopted, [Some(2), None, Some(2)]);
}

#[test]
fn no_machine_opens_a_disk_that_is_partly_restored() {
    let disk: Disk = Rc::new(RefCell::new(blank(96, 192)));
    for (is_restoring, error) in [(true, Some(Error::PartlyRestored)), (false, None)] {
        set_restoring(&mut *disk.borrow_mut(), is_restoring).unwrap();
        assert_eq!(Database::open_to_serve(&disk, BUDGET).err(), error);
    }
}
