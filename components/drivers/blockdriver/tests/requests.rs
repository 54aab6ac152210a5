//! The driver, between peers and a virtio-blk device that the test plays.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bulkhead_blockdriver::{BlockDriver, Bus};
use bulkhead_ipc::{Channel, Context, DeviceMemory, Dma, Event, Link, Wake, Wiring};
use bulkhead_protocol_storage::block::{BLOCK_BYTES, FromDisk, Status, ToDisk, Volume};
use bulkhead_protocol_storage::drives::{DriveId, FromDrives, Owner, ToDrives};
use bulkhead_virtio::{Error, QueueAddresses, Transport};

const DRIVE: DriveId = DriveId { controller: 0, target: 0, lun: 0 };
const BLOCK: u64 = BLOCK_BYTES as u64;
const QUEUE_SIZE: u16 = 128;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;

struct Registers(Rc<Cell<Option<QueueAddresses>>>);

impl Transport for Registers {
    fn negotiate(&mut self, _: u64) -> Result<u64, Error> {
        Ok(1 << 9)
    }

    fn max_queue_size(&mut self, _: u16) -> u16 {
        QUEUE_SIZE
    }

    fn enable_queue(&mut self, _: u16, _: u16, at: QueueAddresses) -> Result<(), Error> {
        self.0.set(Some(at));
        Ok(())
    }

    fn start(&mut self) {}

    fn notify(&mut self, _: u16) {}

    fn read_config(&mut self, _: usize, into: &mut [u8]) -> Result<(), Error> {
        into.copy_from_slice(&(1000 * BLOCK / 512).to_le_bytes());
        Ok(())
    }
}

/// A request that the device has.
#[derive(Clone, Copy)]
struct Taken {
    head: u16,
    status_at: usize,
    /// Its type, and its first block on the drive.
    work: (u32, u64),
}

struct Rig {
    driver: BlockDriver<Registers>,
    context: Context,
    memory: DeviceMemory,
    rings: Rc<Cell<Option<QueueAddresses>>>,
    taken: u16,
    finished: u16,
    manager: Channel<ToDrives, FromDrives>,
    /// dbworker has blocks 100 to 109 and 500 to 509, and telemetry 110 to 119.
    users: Vec<Channel<ToDisk, FromDisk>>,
}

/// Each has ten blocks.
const RUNS: [(Volume, &str, u64); 3] = [
    (Volume::Database, "dbworker", 100),
    (Volume::Telemetry, "telemetry", 110),
    (Volume::Database, "dbworker", 500),
];

impl Rig {
    fn new() -> Self {
        let (mut wiring, memory, rings) =
            (Wiring::new(0, 1), DeviceMemory::leaked(1 << 20), Rc::default());
        wiring.hardware.dma = Some(Dma { memory: memory.clone(), physical: 0 });
        let mut link = |name, program| {
            let (near, far) = Link::pair(128 << 10);
            wiring.add_link(name, program, 0, near);
            far
        };
        let manager = Channel::new(link("drives", "volumes"));
        let users = ["dbworker", "telemetry"].map(|user| Channel::new(link("disk", user))).into();
        let device = (Bus::Blk, Ok(Registers(Rc::clone(&rings))));
        let driver = BlockDriver::with(vec![device], &mut wiring).unwrap();
        let context = Context::seeded(0);
        let mut rig =
            Self { driver, context, memory, rings, taken: 0, finished: 0, manager, users };
        rig.manager.send(ToDrives::Survey { disks: true }, &[]).unwrap();
        rig.serve(&RUNS);
        rig
    }

    fn serve(&mut self, runs: &[(Volume, &str, u64)]) {
        self.serve_on_trial(runs, false);
    }

    fn serve_on_trial(&mut self, runs: &[(Volume, &str, u64)], on_trial: bool) {
        for &(volume, owner, block) in runs {
            let run = ToDrives::Run {
                volume,
                owner: Owner::named(owner),
                offset: block * BLOCK,
                bytes: 10 * BLOCK,
            };
            self.manager.send(run, &[]).unwrap();
        }
        self.manager.send(ToDrives::Serve { drive: DRIVE, on_trial, salt: [0; 16] }, &[]).unwrap();
        self.run();
    }

    fn run(&mut self) {
        assert!((0..100).any(|_| self.driver.pass(&mut self.context) != Wake::Now), "it spins");
    }

    fn write(&mut self, user: usize, id: u32, volume: Volume, block: u64, blocks: usize) {
        self.users[user]
            .send(ToDisk::Write { id, volume, block }, &vec![0; blocks * BLOCK_BYTES])
            .unwrap();
    }

    fn flush(&mut self, user: usize, id: u32) {
        self.users[user].send(ToDisk::Flush { id }, &[]).unwrap();
    }

    /// What has reached the device since the last call.
    fn take(&mut self) -> Vec<Taken> {
        self.run();
        let (rings, memory) = (self.rings.get().unwrap(), &self.memory);
        let end: u16 = memory.read(rings.available as usize + 2);
        let read = |index: u16| {
            let head =
                memory.read(rings.available as usize + 4 + 2 * usize::from(index % QUEUE_SIZE));
            let at = |descriptor: u16| rings.descriptors as usize + 16 * usize::from(descriptor);
            let next = |&it: &u16| {
                (memory.read::<u16>(at(it) + 12) & 1 == 1).then(|| memory.read(at(it) + 14))
            };
            let last = std::iter::successors(Some(head), next).last().unwrap();
            let header = memory.read::<u64>(at(head)) as usize;
            let work = (memory.read(header), memory.read::<u64>(header + 8) * 512 / BLOCK);
            Taken { head, status_at: memory.read::<u64>(at(last)) as usize, work }
        };
        (std::mem::replace(&mut self.taken, end)..end).map(read).collect()
    }

    #[track_caller]
    fn expect(&mut self, work: (u32, u64)) -> Taken {
        let taken = self.take();
        assert_eq!(Vec::from_iter(taken.iter().map(|it| it.work)), [work]);
        taken[0]
    }

    fn finish(&mut self, request: Taken, succeeds: bool) {
        let used = self.rings.get().unwrap().used as usize;
        self.memory.write(request.status_at, u8::from(!succeeds));
        self.memory
            .write(used + 4 + 8 * usize::from(self.finished % QUEUE_SIZE), u32::from(request.head));
        self.finished += 1;
        self.memory.write(used + 2, self.finished);
    }

    fn heard(&mut self, user: usize) -> Vec<FromDisk> {
        self.run();
        let next = || loop {
            if let Event::Message(message, _) = self.users[user].receive(&mut self.context.inbox)? {
                return Some(message);
            }
        };
        std::iter::from_fn(next).collect()
    }

    fn answers(&mut self, user: usize) -> Vec<(u32, Status)> {
        let answer = |message| match message {
            FromDisk::Answer { id, status } => Some((id, status)),
            _ => None,
        };
        self.heard(user).into_iter().filter_map(answer).collect()
    }
}

#[test]
fn a_user_reaches_only_its_own_volumes() {
    let mut rig = Rig::new();
    let size = FromDisk::Size { volume: Volume::Telemetry, blocks: 10 };
    assert_eq!(
        rig.heard(1),
        [size, FromDisk::Attached { durable: true, on_trial: false, salt: [0; 16] }]
    );
    rig.write(1, 0, Volume::Database, 0, 1);
    rig.write(1, 1, Volume::Telemetry, 9, 2);
    rig.write(1, 2, Volume::Telemetry, u64::MAX / BLOCK + 1, 1);
    let (volume, block) = (Volume::Telemetry, 0);
    rig.users[1].send(ToDisk::Read { id: 3, volume, block, blocks: 5 }, &[]).unwrap();
    rig.users[1].send(ToDisk::Discard { id: 4, volume, block, blocks: 11 }, &[]).unwrap();
    rig.users[1].send(ToDisk::Write { id: 5, volume, block }, &[0; 512]).unwrap();
    assert_eq!(rig.answers(1), Vec::from_iter((0..6).map(|id| (id, Status::OutOfRange))));
    assert!(rig.take().is_empty());

    // Nor can the table be changed so that it does.
    rig.serve(&[(Volume::Telemetry, "telemetry", 100)]);
    rig.write(1, 6, Volume::Telemetry, 0, 1);
    rig.expect((WRITE, 110));
}

#[test]
fn a_write_follows_its_volume_across_runs_and_a_flush_waits_for_it() {
    let mut rig = Rig::new();
    rig.write(0, 1, Volume::Database, 8, 4);
    rig.flush(0, 2);
    for work in [(WRITE, 108), (WRITE, 500), (FLUSH, 0)] {
        let request = rig.expect(work);
        assert!(!rig.answers(0).contains(&(2, Status::Done)));
        rig.finish(request, true);
    }
    assert_eq!(rig.answers(0), [(2, Status::Done)]);
}

#[test]
fn a_failed_flush_also_fails_the_next_of_each_other_writer() {
    let mut rig = Rig::new();
    rig.write(0, 1, Volume::Database, 0, 1);
    let write = rig.expect((WRITE, 100));
    rig.finish(write, true);
    rig.answers(0);
    for (user, succeeds, status) in
        [(1, false, Status::Failed), (0, true, Status::Failed), (0, true, Status::Done)]
    {
        rig.flush(user, 2);
        let flush = rig.expect((FLUSH, 0));
        rig.finish(flush, succeeds);
        assert_eq!(rig.answers(user), [(2, status)]);
    }
}

#[test]
fn nothing_overtakes_a_write_that_is_late() {
    let mut rig = Rig::new();
    rig.write(0, 1, Volume::Database, 0, 1);
    let late = rig.expect((WRITE, 100));
    rig.context.now += Duration::from_secs(10);
    rig.write(0, 2, Volume::Database, 0, 1);
    assert_eq!(rig.answers(0), [(1, Status::Failed), (2, Status::Failed)]);
    assert!(rig.take().is_empty());
    rig.finish(late, true);
    rig.write(0, 3, Volume::Database, 0, 1);
    rig.expect((WRITE, 100));
}

#[test]
fn a_restarted_user_is_attached_only_when_its_old_writes_have_landed() {
    let mut rig = Rig::new();
    rig.write(0, 1, Volume::Database, 0, 1);
    let old = rig.expect((WRITE, 100));
    let restarted = rig.users.remove(0).into_link().restarted();
    rig.users.insert(0, Channel::new(restarted));
    assert_eq!(rig.heard(0), []);
    rig.finish(old, true);
    assert!(matches!(rig.heard(0)[..], [FromDisk::Size { .. }, FromDisk::Attached { .. }]));
}

#[test]
fn a_user_hears_once_of_each_change_of_the_trial() {
    let mut rig = Rig::new();
    rig.heard(1);
    for on_trial in [true, false] {
        rig.serve_on_trial(&RUNS, on_trial);
        let attached = FromDisk::Attached { durable: true, on_trial, salt: [0; 16] };
        assert_eq!(rig.heard(1).last(), Some(&attached));
        rig.serve_on_trial(&RUNS, on_trial);
        assert_eq!(rig.heard(1), []);
    }
}
