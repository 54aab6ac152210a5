//! Whole drives, as the block driver's one privileged peer sees them. It waits for each answer.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_disk_format::{Content, Extent, Geometry, Medium, examine};
use bulkhead_ipc::{Channel, Event, Inbox, Instant, Waiter};
use bulkhead_protocol_storage::block::Status;
use bulkhead_protocol_storage::drives::{
    Condition, DriveId, FromDrives, MAX_REQUEST_BYTES, ToDrives,
};

/// The driver times its own requests out, so a wait ends only with an answer or its restart.
const WAIT: Duration = Duration::from_secs(3600);
const MAX_DRIVES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the block driver has restarted")]
    Restarted,
    #[error("{0} reports errors")]
    Failed(DriveId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drive {
    pub id: DriveId,
    pub geometry: Geometry,
    pub condition: Condition,
}

pub struct Driver {
    channel: Channel<ToDrives, FromDrives>,
    inbox: Inbox,
    waiter: Waiter,
    now: Instant,
    last_id: u32,
    /// Since the last survey, the driver has restarted or a drive's size has changed.
    pub has_news: bool,
}

impl Driver {
    pub fn new(channel: Channel<ToDrives, FromDrives>, waiter: Waiter) -> Self {
        Self {
            channel,
            inbox: Inbox::default(),
            waiter,
            now: Instant::ZERO,
            last_id: 0,
            has_news: true,
        }
    }

    /// Takes what has come unasked, and says whether anything had.
    pub fn listen(&mut self) -> bool {
        let has_heard = self.channel.receive(&mut self.inbox).is_some();
        self.has_news |= has_heard;
        has_heard
    }

    pub fn survey(&mut self, disks: bool) -> Result<Vec<Drive>, Error> {
        let mut drives: Vec<Drive> = Vec::new();
        self.send(ToDrives::Survey { disks }, &[])?;
        self.hear(|message, _| match message {
            FromDrives::Drive { drive: id, bytes, sector_bytes, condition } => {
                drives.retain(|drive| drive.id != id);
                drives.truncate(MAX_DRIVES);
                drives.push(Drive { id, geometry: Geometry { bytes, sector_bytes }, condition });
                None
            }
            message => (message == FromDrives::Surveyed).then_some(()),
        })?;
        self.has_news = false;
        Ok(drives)
    }

    pub fn serve(
        &mut self,
        drive: DriveId,
        salt: [u8; 16],
        extents: &[Extent],
        on_trial: bool,
    ) -> Result<(), Error> {
        for &Extent { kind, owner, offset, bytes, .. } in extents {
            if let Some(volume) = kind.volume() {
                self.send(ToDrives::Run { volume, owner, offset, bytes }, &[])?;
            }
        }
        self.send(ToDrives::Serve { drive, on_trial, salt }, &[])
    }

    /// Gives `None` for a drive that cannot be read.
    pub fn examine(&mut self, drive: Drive) -> Result<Option<Content>, Error> {
        if drive.condition == Condition::Unusable {
            return Ok(None);
        }
        // No disk of ours has such sectors, and it could not be read in the usual steps.
        if ![512, 4096].contains(&drive.geometry.sector_bytes) {
            return Ok(Some(Content::Foreign));
        }
        match examine(&mut self.medium(drive)) {
            Err(Error::Restarted) => Err(Error::Restarted),
            content => Ok(content.ok()),
        }
    }

    /// Every drive but the RAM disk.
    pub fn disks(&mut self) -> Result<Vec<Drive>, Error> {
        Ok(self.survey(true)?.into_iter().filter(|drive| drive.id != DriveId::MEMORY).collect())
    }

    pub fn medium(&mut self, drive: Drive) -> impl Medium<Error = Error> {
        Attached { driver: self, drive }
    }

    fn send(&mut self, message: ToDrives, tail: &[u8]) -> Result<(), Error> {
        while self.channel.send(message, tail).is_err() {
            if self.channel.peer_has_restarted() {
                return self.hear(|_, _| None);
            }
            self.now = self.waiter.wait(self.now + WAIT);
        }
        Ok(())
    }

    /// Waits until `pick` takes a message.
    fn hear<T>(
        &mut self,
        mut pick: impl FnMut(FromDrives, &[u8]) -> Option<T>,
    ) -> Result<T, Error> {
        loop {
            match self.channel.receive(&mut self.inbox) {
                None => self.now = self.waiter.wait(self.now + WAIT),
                Some(Event::PeerRestarted) => {
                    self.has_news = true;
                    return Err(Error::Restarted);
                }
                Some(Event::Message(message, tail)) => {
                    self.has_news |= matches!(message, FromDrives::Drive { .. });
                    if let Some(picked) = pick(message, tail) {
                        return Ok(picked);
                    }
                }
            }
        }
    }
}

struct Attached<'a> {
    driver: &'a mut Driver,
    drive: Drive,
}

impl Attached<'_> {
    fn ask(
        &mut self,
        request: impl Fn(u32, DriveId) -> ToDrives,
        from: &[u8],
        into: &mut [u8],
    ) -> Result<(), Error> {
        self.driver.last_id = self.driver.last_id.wrapping_add(1);
        let asked = self.driver.last_id;
        self.driver.send(request(asked, self.drive.id), from)?;
        let is_done = self.driver.hear(|message, tail| match message {
            FromDrives::Answer { id, status } if id == asked => {
                let is_done = status == Status::Done && tail.len() == into.len();
                Some(is_done.then(|| into.copy_from_slice(tail)))
            }
            _ => None,
        })?;
        is_done.ok_or(Error::Failed(self.drive.id))
    }
}

impl Medium for Attached<'_> {
    type Error = Error;

    fn geometry(&self) -> Geometry {
        self.drive.geometry
    }

    fn may_be_bad_spot(error: &Error) -> bool {
        matches!(error, Error::Failed(_))
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        let mut parts =
            (offset..).step_by(MAX_REQUEST_BYTES).zip(into.chunks_mut(MAX_REQUEST_BYTES));
        parts.try_for_each(|(offset, part)| {
            let bytes = part.len() as u32;
            self.ask(|id, drive| ToDrives::Read { id, drive, offset, bytes }, &[], part)
        })
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut parts = (offset..).step_by(MAX_REQUEST_BYTES).zip(bytes.chunks(MAX_REQUEST_BYTES));
        parts.try_for_each(|(offset, part)| {
            self.ask(|id, drive| ToDrives::Write { id, drive, offset }, part, &mut [])
        })
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.ask(|id, drive| ToDrives::Flush { id, drive }, &[], &mut [])
    }
}
