//! The client on real rings, against the model driver and against one that breaks the rules.

use std::sync::{Arc, Mutex};

use bulkhead_disk_client::model::{ModelDisk, ModelDriver, Operation, SharedDisk};
use bulkhead_disk_client::{
    BLOCK_BYTES, Blocks, ChannelDisk, DiskError, MAX_PENDING_BLOCKS, Volume,
};
use bulkhead_ipc::{Channel, Event, Inbox, Instant, Link, Waiter};
use bulkhead_protocol_storage::block::{FromDisk, Status, ToDisk};

const VOLUME: Volume = Volume::Journal;
const BLOCKS: u64 = 1000;

fn shared() -> SharedDisk {
    SharedDisk::new(ModelDisk::new(&[(VOLUME, BLOCKS)]))
}

fn attach(link: Link, waiter: Waiter) -> ChannelDisk {
    let mut client = ChannelDisk::new(link, waiter).unwrap();
    client.wait_until_attached().unwrap();
    client
}

fn rig() -> (ChannelDisk, ModelDriver, SharedDisk) {
    let disk = shared();
    let (driver, link) = ModelDriver::with_link(disk.clone());
    (attach(link, driver.waiter()), driver, disk)
}

/// Each block differs from its neighbours.
fn pattern(first: u8, blocks: usize) -> Vec<u8> {
    (0..blocks).flat_map(|block| [first.wrapping_add(block as u8); BLOCK_BYTES]).collect()
}

fn read(disk: &mut impl Blocks, block: u64, blocks: usize) -> Result<Vec<u8>, DiskError> {
    let mut content = vec![0; blocks * BLOCK_BYTES];
    disk.read(VOLUME, block, &mut content).map(|()| content)
}

#[test]
fn buffers_of_any_length_come_back_and_outlive_a_cut_once_flushed() {
    let (mut client, _, disk) = rig();
    for blocks in [0, 1, 5, 3 * MAX_PENDING_BLOCKS + 1] {
        let content = pattern(blocks as u8, blocks);
        client.write(VOLUME, 7, &content).unwrap();
        assert!(read(&mut client, 7, blocks).unwrap() == content);
        client.flush().unwrap();
        assert!(read(&mut disk.lock().rebooted(1), 7, blocks).unwrap() == content);
    }
}

#[test]
fn a_write_waits_only_for_an_earlier_one_of_the_same_block() {
    let (mut client, _, disk) = rig();
    (0..10).for_each(|block| client.write(VOLUME, block, &pattern(1, 1)).unwrap());
    assert_eq!(disk.lock().counts().writes, 0);
    client.write(VOLUME, 9, &pattern(2, 1)).unwrap();
    assert_eq!(disk.lock().counts().writes, 10);
}

#[test]
fn a_failed_write_fails_reads_of_its_blocks_and_the_next_flush() {
    let (mut client, _, disk) = rig();
    disk.lock().fail(Operation::Write, 0, 1);
    client.write(VOLUME, 3, &pattern(1, 1)).unwrap();
    assert_eq!(read(&mut client, 3, 1).err(), Some(DiskError::Failed));
    assert!(read(&mut client, 4, 1).is_ok());
    assert_eq!((client.flush(), client.flush()), (Err(DiskError::Failed), Ok(())));
}

#[test]
fn one_failed_piece_fails_a_large_read_but_not_the_next() {
    let (mut client, _, disk) = rig();
    disk.lock().fail(Operation::Read, 3, 1);
    assert_eq!(read(&mut client, 0, 100).err(), Some(DiskError::Failed));
    assert!(read(&mut client, 0, 100).is_ok());
}

#[test]
fn what_lies_outside_a_volume_is_refused_until_it_has_grown() {
    let (mut client, driver, disk) = rig();
    let outside = Err(DiskError::OutOfRange);
    assert_eq!(client.write(VOLUME, BLOCKS - 1, &pattern(0, 2)), outside);
    assert_eq!(client.write(VOLUME, 0, &[0; 512]), outside);
    assert_eq!(client.write(Volume::Database, 0, &pattern(0, 1)), outside);
    assert_eq!(client.discard(VOLUME, u64::MAX, 2), outside);
    disk.lock().grow(VOLUME, BLOCKS + 1);
    driver.poll();
    client.poll();
    assert_eq!(client.write(VOLUME, BLOCKS - 1, &pattern(0, 2)), Ok(()));
}

#[test]
fn a_restart_of_the_driver_at_any_wait_is_not_noticed() {
    for (restart_at, is_served_first) in (1..25).flat_map(|at| [(at, false), (at, true)]) {
        let disk = shared();
        let (driver, link) = ModelDriver::with_link(disk.clone());
        let waits = Mutex::new(0..);
        let waiter = Waiter::new(move |_| {
            if waits.lock().unwrap().next() == Some(restart_at) {
                if is_served_first {
                    driver.poll();
                }
                driver.restart();
            }
            driver.poll();
            Instant::ZERO
        });
        let (mut client, content) = (attach(link, waiter), pattern(9, 150));
        client.write(VOLUME, 0, &pattern(0, 150)).unwrap();
        client.write(VOLUME, 0, &content).unwrap();
        client.flush().unwrap();
        assert!(read(&mut client, 0, 150).unwrap() == content);
        assert!(read(&mut disk.lock().rebooted(restart_at), 0, 150).unwrap() == content);
    }
}

#[test]
fn a_silent_driver_times_out_and_its_late_answers_go_to_nobody() {
    let (mut client, driver, _) = rig();
    client.write(VOLUME, 0, &pattern(1, 8)).unwrap();
    driver.set_paused(true);
    assert_eq!(read(&mut client, 500, 8).err(), Some(DiskError::TimedOut));
    assert_eq!(client.flush(), Err(DiskError::TimedOut));
    driver.set_paused(false);
    driver.poll();
    assert!(read(&mut client, 7, 1).unwrap() == pattern(8, 1));
    assert_eq!(client.flush(), Ok(()));
}

#[test]
fn nothing_is_written_to_another_disk() {
    let (mut client, driver, disk) = rig();
    client.write(VOLUME, 0, &pattern(1, 1)).unwrap();
    disk.lock().set_salt([1; 16]);
    driver.restart();
    assert_eq!(client.flush(), Err(DiskError::Replaced));
    driver.poll();
    assert_eq!(disk.lock().counts().writes, 0);
}

#[test]
fn an_answer_that_does_not_fit_its_request_is_never_served() {
    type Lie = fn(u32) -> (FromDisk, usize);
    let lies: [Lie; 6] = [
        |id| (FromDisk::Answer { id: id + 1, status: Status::Done }, 1),
        |id| (FromDisk::Answer { id, status: Status::Done }, 0),
        |id| (FromDisk::Answer { id, status: Status::Done }, 2),
        |id| (FromDisk::Answer { id, status: Status::Failed }, 1),
        |_| (FromDisk::Size { volume: VOLUME, blocks: 1 }, 0),
        |_| (FromDisk::Size { volume: VOLUME, blocks: u64::MAX }, 0),
    ];
    for lie in lies {
        let (own, users) = Link::pair(128 << 10);
        let mut liar = Channel::<FromDisk, ToDisk>::new(own);
        liar.send(FromDisk::Size { volume: VOLUME, blocks: BLOCKS }, &[]).unwrap();
        liar.send(FromDisk::Attached { durable: true, on_trial: false, salt: [0; 16] }, &[])
            .unwrap();
        let liar = Arc::new(Mutex::new(liar));
        let waiter = Waiter::new(move |deadline| {
            let mut liar = liar.lock().unwrap();
            if let Some(Event::Message(ToDisk::Read { id, .. }, _)) =
                liar.receive(&mut Inbox::default())
            {
                let (message, blocks) = lie(id);
                liar.send(message, &pattern(0, blocks)).unwrap();
                liar.send(FromDisk::Answer { id, status: Status::Done }, &pattern(0, 1)).unwrap();
            }
            deadline
        });
        let mut client = attach(users, waiter);
        assert_eq!(read(&mut client, 0, 1).err(), Some(DiskError::TimedOut));
        assert_eq!(client.blocks(VOLUME), BLOCKS);
    }
}
