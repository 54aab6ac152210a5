//! The channel to the one peer that reaches whole drives: `volumes`, which says how one is shared
//! out, or else the installer or the diagnostics.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, Inbox, WORK_PER_PASS, Waiter};
use bulkhead_protocol_storage::drives::{FromDrives, MAX_REQUEST_BYTES, MAX_RUNS, ToDrives};
use bulkhead_virtio::Transport;

use crate::command::{Drive, Kind};
use crate::drives::Drives;
use crate::jobs::{Asker, Jobs, Request};
use crate::map::{Map, Run};

pub struct VolumeManager {
    channel: Channel<FromDrives, ToDrives>,
    waiter: Waiter,
    may_write: bool,
    /// What it is told, as the ring has room.
    news: VecDeque<FromDrives>,
    runs: Vec<Run>,
    /// It has restarted, and the device still has requests of its last life.
    is_draining: bool,
    pub map: Option<Map>,
}

impl VolumeManager {
    pub fn new(channel: Channel<FromDrives, ToDrives>, waiter: Waiter, may_write: bool) -> Self {
        Self {
            channel,
            waiter,
            may_write,
            news: VecDeque::new(),
            runs: Vec::new(),
            is_draining: false,
            map: None,
        }
    }

    pub fn tell_of(&mut self, drive: &Drive) {
        let Drive { id, bytes, sector_bytes, condition, .. } = *drive;
        self.news.push_back(FromDrives::Drive { drive: id, bytes, sector_bytes, condition });
    }

    /// Says whether anything came.
    pub fn listen<T: Transport>(
        &mut self,
        drives: &mut Drives<T>,
        jobs: &mut Jobs,
        inbox: &mut Inbox,
    ) -> bool {
        for count in 0..WORK_PER_PASS {
            self.is_draining = self.is_draining && !jobs.withdraw(Asker::Volumes);
            let has_room =
                !self.is_draining && self.news.is_empty() && jobs.has_room(Asker::Volumes);
            let event = (has_room || self.channel.peer_has_restarted())
                .then(|| self.channel.receive(inbox));
            match event.flatten() {
                None => return count > 0,
                Some(Event::PeerRestarted) => {
                    (self.news, self.runs, self.is_draining) = (VecDeque::new(), Vec::new(), true);
                }
                Some(Event::Message(message, tail)) => {
                    if !has_room || self.take(message, tail, drives, jobs).is_none() {
                        self.channel.reject_peer();
                    }
                }
            }
        }
        true
    }

    /// Gives `None` for what no correct peer sends.
    fn take<T: Transport>(
        &mut self,
        message: ToDrives,
        tail: &[u8],
        drives: &mut Drives<T>,
        jobs: &mut Jobs,
    ) -> Option<()> {
        let (id, kind, drive, offset, bytes) = match message {
            ToDrives::Survey { disks } => {
                // The first survey borrows a slot, so it must come before any request.
                if disks && jobs.is_unused() {
                    drives.start(&jobs.slots[0], &self.waiter);
                }
                drives.all.iter().for_each(|drive| self.tell_of(drive));
                self.news.push_back(FromDrives::Surveyed);
                return Some(());
            }
            ToDrives::Write { .. } | ToDrives::Serve { .. } if !self.may_write => return None,
            ToDrives::Run { volume, owner, offset, bytes } => {
                self.runs.push(Run { volume, owner, offset, bytes });
                return (self.runs.len() <= MAX_RUNS).then_some(());
            }
            ToDrives::Serve { drive, on_trial, salt } => {
                let map = Map {
                    drive: drives.find(drive)?,
                    salt,
                    on_trial,
                    runs: core::mem::take(&mut self.runs),
                };
                let is_sound = map.is_sound(drives.all[map.drive].bytes, self.map.as_ref());
                return is_sound.then(|| self.map = Some(map));
            }
            ToDrives::Read { id, drive, offset, bytes } => {
                (id, Kind::Read, drive, offset, bytes.into())
            }
            ToDrives::Write { id, drive, offset } => {
                (id, Kind::Write, drive, offset, tail.len() as u64)
            }
            ToDrives::Flush { id, drive } => (id, Kind::Flush, drive, 0, 0),
        };
        let holds = |&drive: &usize| {
            let Drive { bytes: size, sector_bytes, .. } = drives.all[drive];
            [offset, bytes].iter().all(|number| number.is_multiple_of(sector_bytes.into()))
                && (kind == Kind::Flush || (1..=MAX_REQUEST_BYTES as u64).contains(&bytes))
                && offset.saturating_add(bytes) <= size
        };
        match drives.find(drive).filter(holds) {
            Some(drive) => {
                let request =
                    Request { asker: Asker::Volumes, id, kind, drive, volume: None, offset, bytes };
                jobs.add(request, if kind == Kind::Write { tail } else { &[] });
            }
            None => jobs.refuse(Asker::Volumes, id),
        }
        Some(())
    }

    /// Says whether it may now be heard again.
    pub fn speak(&mut self, jobs: &mut Jobs, scratch: &mut [u8]) -> bool {
        let had_news = !self.news.is_empty();
        while self.news.pop_front_if(|message| self.channel.send(*message, &[]).is_ok()).is_some() {
        }
        if !self.is_draining {
            jobs.answer(Asker::Volumes, scratch, |id, status, data| {
                self.channel.send(FromDrives::Answer { id, status }, data).is_ok()
            });
        }
        had_news && self.news.is_empty()
    }
}
