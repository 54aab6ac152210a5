//! The record that is kept in several copies.

use bulkhead_disk_client::mirrored::Condition;
use bulkhead_disk_client::model::{Harm, ModelDisk, Operation};
use bulkhead_disk_client::{LOSS_BLOCKS, Volume, mirrored};

const VOLUME: Volume = Volume::Revocations;

fn blank() -> ModelDisk {
    ModelDisk::new(&[(VOLUME, 12)])
}

fn read(disk: &mut ModelDisk) -> Result<Vec<u8>, mirrored::Error> {
    let mut record = vec![0; 20_000];
    mirrored::read(disk, VOLUME, &mut record).map(|length| record[..length].into())
}

#[test]
fn a_power_cut_leaves_the_old_record_or_the_new_and_that_stays() {
    for old in [vec![], vec![1; 9000]] {
        let mut disk = blank();
        if !old.is_empty() {
            mirrored::write(&mut disk, VOLUME, &old).unwrap();
        }
        for cut in 0.. {
            let (mut doomed, new) = (disk.rebooted(0), vec![2; 5000]);
            doomed.cut_power_at(cut);
            if mirrored::write(&mut doomed, VOLUME, &new).is_ok() {
                assert_eq!(read(&mut doomed.rebooted(1)), Ok(new));
                break;
            }
            for seed in 0..50 {
                let mut after = doomed.rebooted(seed);
                let found = read(&mut after).unwrap();
                assert!(found == old || found == new);
                after.flip_bit(VOLUME, 2, 7);
                assert!(read(&mut after.rebooted(seed)) == Ok(found), "cut {cut}, seed {seed}");
            }
        }
    }
}

#[test]
fn one_damaged_copy_is_survived_and_two_are_never_taken_for_no_record() {
    let mut disk = blank();
    mirrored::write(&mut disk, VOLUME, &[1; 9000]).unwrap();
    for (_, block) in disk.written_blocks() {
        let mut harmed = disk.rebooted(0);
        harmed.flip_bit(VOLUME, block, 9);
        assert_eq!(read(&mut harmed), Ok(vec![1; 9000]));
    }
    [2, 7].into_iter().for_each(|block| disk.flip_bit(VOLUME, block, 9));
    assert_eq!(read(&mut disk), Err(mirrored::Error::Damaged));
    assert!(mirrored::write(&mut disk, VOLUME, &[1; 5 * 4096 + 1]).is_err());
}

fn condition(disk: &mut ModelDisk) -> Condition {
    mirrored::examine(disk, VOLUME, &mut [0; 20_000]).unwrap().1
}

#[test]
fn any_64_kib_may_be_lost_and_are_mended() {
    for record in [vec![], vec![1; 9000]] {
        let mut disk = ModelDisk::new(&[(VOLUME, 256)]);
        assert_eq!(read(&mut disk), Ok(vec![]));
        if !record.is_empty() {
            mirrored::write(&mut disk, VOLUME, &record).unwrap();
        }
        for first in 0..256 {
            disk.lose(VOLUME, first..first + 16);
            assert_eq!(read(&mut disk).as_ref(), Ok(&record), "from block {first}");
            assert_eq!(condition(&mut disk), Condition::Whole, "from block {first}");
        }
        disk.lose(VOLUME, 0..256);
        assert_eq!(read(&mut disk), Err(mirrored::Error::Damaged));
    }
}

#[test]
fn a_block_that_cannot_be_read_is_survived() {
    let mut disk = blank();
    mirrored::write(&mut disk, VOLUME, &[1; 9000]).unwrap();
    for skip in 0..16 {
        disk.fail(Operation::Read, skip, 1);
        assert_eq!(read(&mut disk), Ok(vec![1; 9000]), "read {skip}");
        disk.heal();
    }
}

#[test]
fn a_record_keeps_the_released_format_on_trial_and_leaves_it_afterwards() {
    let mut disk = ModelDisk::new(&[(VOLUME, 256)]);
    disk.set_on_trial(true);
    mirrored::write(&mut disk, VOLUME, &[1; 9000]).unwrap();
    // The first release wrote no spare header.
    disk.lose(VOLUME, 255..256);
    assert_eq!((read(&mut disk), condition(&mut disk)), (Ok(vec![1; 9000]), Condition::Released));
    disk.set_on_trial(false);
    assert_eq!((read(&mut disk), condition(&mut disk)), (Ok(vec![1; 9000]), Condition::Whole));
    disk.lose(VOLUME, 0..2);
    assert_eq!(read(&mut disk), Ok(vec![1; 9000]));
}

#[test]
fn a_power_cut_together_with_a_loss_leaves_the_old_record_or_the_new() {
    let (mut disk, old, new) = (ModelDisk::new(&[(VOLUME, 128)]), vec![1; 9000], vec![2; 5000]);
    mirrored::write(&mut disk, VOLUME, &old).unwrap();
    for cut in 0.. {
        let mut cut_short = disk.rebooted(0);
        cut_short.cut_power_at(cut);
        if mirrored::write(&mut cut_short, VOLUME, &new).is_ok() {
            break;
        }
        for (first, harm) in (0..128).zip(Harm::ALL.into_iter().cycle()) {
            let mut after = cut_short.rebooted(first);
            after.harm(VOLUME, first..first + LOSS_BLOCKS, harm);
            let found = read(&mut after).unwrap();
            assert!(found == old || found == new, "cut {cut}, block {first}");
        }
    }
}

#[test]
fn a_copy_whose_write_was_lost_never_wins() {
    let mut disk = ModelDisk::new(&[(VOLUME, 128)]);
    assert_eq!(read(&mut disk), Ok(vec![]));
    let earlier = disk.clone();
    mirrored::write(&mut disk, VOLUME, &[2; 50]).unwrap();
    for first in 0..128 {
        disk.revert(VOLUME, first..first + LOSS_BLOCKS, &earlier);
        assert_eq!(read(&mut disk), Ok(vec![2; 50]), "from block {first}");
    }
}

#[test]
fn a_record_that_fills_its_half_survives_a_loss_across_both_copies_and_no_older_one_comes_back() {
    let (mut disk, mut room) = (ModelDisk::new(&[(VOLUME, 128)]), vec![0; 1 << 20]);
    mirrored::write(&mut disk, VOLUME, &[1; 50]).unwrap();
    let record = Vec::from_iter((0..62 * 4096).map(|at| (at % 251) as u8));
    mirrored::write(&mut disk, VOLUME, &record).unwrap();
    disk.lose(VOLUME, 56..56 + LOSS_BLOCKS);
    assert_eq!(mirrored::read(&mut disk, VOLUME, &mut room), Ok(record.len()));
    assert!(room.starts_with(&record));

    // This one leaves no room for a third copy, and does not reach the old one.
    mirrored::write(&mut disk, VOLUME, &[1; 50]).unwrap();
    mirrored::write(&mut disk, VOLUME, &record[..20 * 4096]).unwrap();
    [2, 65].into_iter().for_each(|block| disk.lose(VOLUME, block..block + 1));
    assert_eq!(mirrored::read(&mut disk, VOLUME, &mut room), Err(mirrored::Error::Damaged));
}
