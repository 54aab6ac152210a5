//! One user of the disk, which reaches its own volumes and nothing else.

use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, Inbox};
use bulkhead_protocol_storage::block::{BLOCK_BYTES, FromDisk, ToDisk, VOLUMES};
use bulkhead_protocol_storage::drives::{MAX_REQUEST_BYTES, Owner};

use crate::command::Kind;
use crate::jobs::{Asker, Jobs, Request};
use crate::map::Map;

const BLOCK: u64 = BLOCK_BYTES as u64;

pub struct User {
    channel: Channel<FromDisk, ToDisk>,
    asker: Asker,
    owner: Owner,
    /// How many of the map's runs it has been told of, in its present life.
    known_runs: Option<usize>,
    /// What it has been told of a trial.
    known_trial: bool,
    pub refused: u64,
}

impl User {
    pub fn new(index: usize, program: &str, channel: Channel<FromDisk, ToDisk>) -> Self {
        let (asker, owner) = (Asker::User(index), Owner::named(program));
        Self { channel, asker, owner, known_runs: None, known_trial: false, refused: 0 }
    }

    /// Takes requests while there is room, and says whether any came.
    pub fn listen(&mut self, jobs: &mut Jobs, map: &Map, inbox: &mut Inbox) -> bool {
        let mut has_heard = false;
        while jobs.has_room(self.asker) || self.channel.peer_has_restarted() {
            match self.channel.receive(inbox) {
                None => break,
                Some(Event::PeerRestarted) => {
                    self.known_runs = None;
                    return true;
                }
                Some(Event::Message(..))
                    if self.known_runs.is_none() || !jobs.has_room(self.asker) =>
                {
                    self.channel.reject_peer();
                }
                Some(Event::Message(message, tail)) => self.take(message, tail, jobs, map),
            }
            has_heard = true;
        }
        has_heard
    }

    fn take(&mut self, message: ToDisk, tail: &[u8], jobs: &mut Jobs, map: &Map) {
        let (id, kind, volume, block, bytes) = match message {
            ToDisk::Read { id, volume, block, blocks } => {
                (id, Kind::Read, Some(volume), block, u64::from(blocks) * BLOCK)
            }
            ToDisk::Write { id, volume, block } => {
                (id, Kind::Write, Some(volume), block, tail.len() as u64)
            }
            ToDisk::Discard { id, volume, block, blocks } => {
                (id, Kind::Discard, Some(volume), block, u64::from(blocks) * BLOCK)
            }
            ToDisk::Flush { id } => (id, Kind::Flush, None, 0, 0),
        };
        let offset = block.saturating_mul(BLOCK);
        let is_allowed = volume.is_none_or(|volume| {
            (bytes > 0 && bytes.is_multiple_of(BLOCK))
                && (kind == Kind::Discard || bytes <= MAX_REQUEST_BYTES as u64)
                && offset.saturating_add(bytes) <= map.bytes(volume, self.owner)
        });
        if is_allowed {
            let request =
                Request { asker: self.asker, id, kind, drive: map.drive, volume, offset, bytes };
            jobs.add(request, if kind == Kind::Write { tail } else { &[] });
        } else {
            self.refused += 1;
            jobs.refuse(self.asker, id);
        }
    }

    pub fn speak(&mut self, jobs: &mut Jobs, map: &Map, durable: bool, scratch: &mut [u8]) {
        // No write of its last life may land after one of this.
        if self.known_runs.is_none() && !jobs.withdraw(self.asker) {
            return;
        }
        let must_attach = self.known_runs.is_none() || self.known_trial != map.on_trial;
        if (must_attach || self.known_runs != Some(map.runs.len()))
            && self.channel.has_room(VOLUMES.len() + 1, 0)
        {
            let sizes = VOLUMES.map(|volume| (volume, map.bytes(volume, self.owner) / BLOCK));
            let sizes = sizes.into_iter().filter(|&(_, blocks)| blocks > 0);
            let mut news: Vec<_> =
                sizes.map(|(volume, blocks)| FromDisk::Size { volume, blocks }).collect();
            news.extend(must_attach.then_some(FromDisk::Attached {
                durable,
                on_trial: map.on_trial,
                salt: map.salt,
            }));
            news.into_iter().for_each(|message| _ = self.channel.send(message, &[]));
            (self.known_runs, self.known_trial) = (Some(map.runs.len()), map.on_trial);
        }
        jobs.answer(self.asker, scratch, |id, status, data| {
            self.channel.send(FromDisk::Answer { id, status }, data).is_ok()
        });
    }
}
