//! Disks of the first release.

use super::*;

fn insert(sql: &Connection, rows: core::ops::Range<u64>, bytes: usize) {
    for row in rows {
        sql.execute("INSERT INTO kept VALUES (?, ?)", values![row, &content(row, bytes)[..]])
            .unwrap();
    }
}

/// It has 12 rows. Its log reaches through the spare root, and the schema's migration leaves it
/// nearly full.
fn released_disk() -> ModelDisk {
    released(blank(160, 192), |sql| insert(sql, 0..8, 30_000), |sql| insert(sql, 8..12, 40_000))
}

#[test]
fn no_cut_in_the_migration_loses_a_commit_and_then_any_loss_is_survived() {
    let released = released_disk();
    for operations in 0.. {
        let mut disk = released.clone();
        disk.cut_power_at(operations);
        let (model, database) = try_open(disk);
        let mut acknowledged = 12;
        let outcome = database.and_then(|mut database| {
            // It serves meanwhile.
            while !build_mirror(&mut database)? {
                add_row(&mut database, 100)?;
                acknowledged += 1;
                database.checkpoint()?;
            }
            Ok(())
        });
        for seed in 0..2 {
            let (model, mut database) = open(model.borrow().rebooted(operations * 2 + seed));
            while !build_mirror(&mut database).unwrap() {}
            assert_sound(&mut database);
            let mut disk = model.borrow().clone();
            harm_at(&mut disk, operations * 7 % 150, Harm::Zeroed);
            let found = rows(&open(disk).1).unwrap();
            assert!((acknowledged..=acknowledged + 1).contains(&found), "{operations}, {seed}");
            assert_eq!((database.root().losses, database.root().backup.is_some()), (0, true));
        }
        if outcome.is_ok() {
            return;
        }
    }
}

#[test]
fn a_system_on_trial_writes_nothing_to_a_released_disk_and_uses_one_of_its_own() {
    let mut disk = released_disk();
    disk.set_on_trial(true);
    let (model, database) = try_open(disk);
    assert_eq!((database.err(), model.borrow().counts().writes), (Some(Error::OnTrial), 0));

    model.borrow_mut().set_on_trial(false);
    let mut disk = open(model.borrow().clone()).0.borrow().clone();
    disk.set_on_trial(true);
    assert_eq!(rows(&open(disk).1), Ok(12));
}

#[test]
fn a_released_log_that_is_damaged_is_reported() {
    let mut disk = released_disk();
    disk.lose(Volume::Journal, 10..11);
    let error = try_open(disk).1.err();
    assert!(matches!(error, Some(Error::Damaged(Damage::Commits { first: 2, last: 2, .. }))));
}

#[test]
fn a_root_that_the_first_release_has_lost_is_not_taken_for_a_new_disk() {
    for lost_copies in 0..3 {
        let mut disk = released(blank(160, 192), |_| (), |_| ());
        disk.lose(Volume::Journal, 0..2);
        COPIES[..lost_copies].iter().for_each(|&copy| disk.lose(copy, 0..2));
        assert_eq!(Root::read(&mut disk), Err(Error::Damaged(Damage::Root)));
    }
}

/// Each of 40 owners has retained 10 messages, and only the sixteenth that the release kept is free.
fn full_disk_of_retained_messages() -> ModelDisk {
    let retain = |sql: &Connection| {
        for id in 0..400u64 {
            let (topic, owner, payload) = (format!("t/{id}"), 1 + id % 40, &content(id, 3700)[..]);
            let insert = "INSERT INTO message VALUES (?, 0, 1, 1, ?, 0, NULL, ?, 0)";
            sql.execute(insert, values![id, topic.as_str(), payload]).unwrap();
            let insert = "INSERT INTO retained VALUES (?, ?, 1, ?, 0)";
            sql.execute(insert, values![topic.as_str(), id, owner]).unwrap();
            sql.execute("INSERT OR REPLACE INTO owner VALUES (?, 10)", values![owner]).unwrap();
        }
    };
    let roomy = released(blank(1024, 192), retain, |_| {});
    let pages = u64::from(Root::read(&mut roomy.clone()).unwrap().0.unwrap().pages);
    released(blank(pages + 32, 192), retain, |_| {})
}

#[test]
fn a_full_disk_is_added_up_exactly_once_wherever_the_power_is_cut() {
    let released = full_disk_of_retained_messages();
    let sums = |database: &Database| {
        let select = "SELECT used_bytes, (SELECT sum(bytes) FROM owner), unsummed_topic IS NULL, \
                      (SELECT count(*) FROM retained) FROM state";
        database.sql().integers(select, &[]).unwrap().unwrap()
    };
    let topic_bytes = (0..400).map(|id| format!("t/{id}").len() as u64);
    let used =
        topic_bytes.clone().map(|it| footprint::message(it + 3700) + footprint::keyed_row(it));
    let owned = topic_bytes.map(|it| footprint::retained(it, it + 3700));
    let expected = [used.sum(), owned.sum(), 1, 400];
    for operations in (0..).step_by(stride(13)) {
        let mut disk = released.clone();
        disk.cut_power_at(operations);
        let (model, outcome) = try_open(disk);
        assert_eq!(sums(&open(model.borrow().rebooted(operations)).1), expected, "{operations}");
        if let Ok(database) = outcome {
            return assert!(database.state().commits > 5, "it was not done in pages");
        }
    }
}
