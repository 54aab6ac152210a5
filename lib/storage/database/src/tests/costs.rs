//! What redundancy costs in writes and in room.

use super::*;

#[test]
fn a_small_commit_takes_one_flush_and_three_writes_of_fewer_blocks_than_it_has_pages() {
    let (model, mut database) = open(blank(160, 192));
    let tables = ["a", "b", "c", "d", "e"];
    commit(&mut database, &tables.map(|it| format!("CREATE TABLE {it} (bytes);")).concat())
        .unwrap();
    let before = model.borrow().counts();
    commit(&mut database, &tables.map(|it| format!("INSERT INTO {it} VALUES (1);")).concat())
        .unwrap();
    let after = model.borrow().counts();
    assert_eq!([after.flushes - before.flushes, after.writes - before.writes], [1, 3]);
    assert_eq!([after.reads - before.reads, after.blocks_written - before.blocks_written], [0, 3]);
}

#[test]
fn the_smallest_journal_takes_a_commit_of_seven_mib_and_outlives_a_loss_in_it() {
    let (model, mut database) = open(blank(4096, 2048));
    commit(&mut database, CREATE_KEPT).unwrap();
    assert_eq!(add_row(&mut database, 8 << 20), Err(Error::NoRoom));
    database.roll_back();
    add_row(&mut database, 15 << 19).unwrap();
    let mut disk = model.borrow().clone();
    disk.lose(Volume::Journal, 1000..1000 + LOSS_BLOCKS);
    let (_, database) = open(disk);
    assert_eq!((rows(&database), database.mended_pages()), (Ok(1), LOSS_BLOCKS));
}

#[test]
fn a_statement_that_is_undone_after_it_has_spilled_leaves_the_log_whole() {
    let (model, mut database) = open(blank(512, 512));
    commit(&mut database, CREATE_KEPT).unwrap();
    let undone = "SAVEPOINT s; INSERT INTO kept VALUES (7, zeroblob(600000)); ROLLBACK TO s";
    commit(&mut database, undone).unwrap();
    add_row(&mut database, 10).unwrap();
    assert_eq!(rows(&open(model.borrow().clone()).1), Ok(1));
}
