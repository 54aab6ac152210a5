//! What is purged leaves no trace in any copy.

use super::*;

const SECRET: &str = "private reading ";

fn create_secret(pages: usize) -> String {
    let text = SECRET.repeat(pages * PAGE_BYTES / SECRET.len());
    format!("CREATE TABLE secret AS SELECT '{text}' AS text")
}

/// What the store's maintenance does, with `between` before each step.
fn erase(
    database: &mut Database,
    mut between: impl FnMut(&mut Database) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut erasure = Erasure::default();
    while database.root().is_backup_stale || database.root().must_wipe_log {
        between(database)?;
        if database.root().is_backup_stale {
            back_up(database, &mut erasure)?;
        }
        if database.root().must_wipe_log {
            erasure.step(database)?;
        }
    }
    Ok(())
}

fn blocks_with_the_secret(model: &Model) -> Vec<(Volume, u64)> {
    let (disk, mut bytes) = (&mut *model.borrow_mut(), [0; BLOCK_BYTES]);
    disk.flush().unwrap();
    let mut blocks = disk.written_blocks();
    blocks.retain(|&(volume, block)| {
        disk.read(volume, block, &mut bytes).unwrap();
        bytes != [0; BLOCK_BYTES] && String::from_utf8_lossy(&bytes).contains(SECRET)
    });
    blocks
}

#[test]
fn what_the_first_release_deleted_is_erased_once_and_no_cut_loses_a_commit() {
    let run =
        |sql: &Connection, script: &str| sql.run_script(&CString::new(script).unwrap()).unwrap();
    let released = released(
        blank(128, 128),
        |sql| run(sql, &create_secret(44)),
        |sql| run(sql, "DROP TABLE secret"),
    );
    for operations in (0..).step_by(stride(3)) {
        let (mut disk, mut steps, mut acknowledged) = (released.clone(), 0, 0);
        disk.cut_power_at(operations);
        let (model, database) = try_open(disk);
        let outcome = database.and_then(|mut database| {
            erase(&mut database, |database| {
                steps += 1;
                // These take free pages while those are being zeroed.
                if steps % 2 == 0 {
                    add_row(database, 3000)?;
                    acknowledged += 1;
                }
                Ok(())
            })
        });
        if !model.borrow().is_cut() {
            model.borrow_mut().cut_power_at(u32::MAX.into());
            assert_eq!((outcome, blocks_with_the_secret(&model)), (Ok(()), vec![]));
            assert!(!open(model.borrow().clone()).1.root().is_backup_stale);
            return;
        }
        for seed in 0..2 {
            let (model, mut database) = open(model.borrow().rebooted(operations * 2 + seed));
            let found = rows(&database).unwrap();
            assert!((acknowledged..=acknowledged + 1).contains(&found), "{operations}, {seed}");
            assert_eq!(database.root().losses, 0);
            erase(&mut database, |_| Ok(())).unwrap();
            assert_sound(&mut database);
            assert_eq!(blocks_with_the_secret(&model), [], "{operations}, {seed}");
        }
    }
}

#[test]
fn a_purge_reaches_what_an_earlier_database_left_beyond_the_end_of_each_copy() {
    let (_, small) = open(blank(256, 256));
    let (model, mut database) = open(blank(256, 256));
    commit(&mut database, &create_secret(150)).unwrap();
    back_up_whole(&mut database).unwrap();
    replace(&mut *model.borrow_mut(), small.root().pages, |number| small.read_page(number))
        .unwrap();

    let (model, mut database) = open(model.borrow().clone());
    Erasure::default().begin(&mut database).unwrap();
    erase(&mut database, |_| Ok(())).unwrap();
    assert_eq!(blocks_with_the_secret(&model), []);
    assert_sound(&mut database);
}

#[test]
fn a_restore_in_the_middle_of_a_purge_leaves_nothing_of_the_old_backup() {
    let (_, small) = open(blank(256, 256));
    let (model, mut database) = open(blank(256, 256));
    commit(&mut database, &create_secret(150)).unwrap();
    back_up_whole(&mut database).unwrap();
    commit(&mut database, "DROP TABLE secret").unwrap();
    let mut erasure = Erasure::default();
    erasure.begin(&mut database).unwrap();
    while database.root().must_wipe_pages {
        erasure.step(&mut database).unwrap();
    }
    replace(&mut *model.borrow_mut(), small.root().pages, |number| small.read_page(number))
        .unwrap();

    let (model, mut database) = open(model.borrow().clone());
    erase(&mut database, |_| Ok(())).unwrap();
    assert_eq!(blocks_with_the_secret(&model), []);
}
