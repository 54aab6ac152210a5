//! The block driver's side of one `disk` channel, over a model disk.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::vec;
use std::vec::Vec;

use bulkhead_ipc::{Channel, Event, Inbox, Instant, Link, Waiter};
use bulkhead_protocol_storage::block::{
    BLOCK_BYTES, FromDisk, MAX_REQUEST_BLOCKS, Status, ToDisk, VOLUMES,
};

use super::shared::SharedDisk;
use crate::blocks::{Blocks, DiskError, index};
use crate::span::Span;

/// A clone is the same driver. Several drivers, one for each user, may share a disk.
#[derive(Clone)]
pub struct ModelDriver(Arc<Mutex<Driver>>);

struct Driver {
    /// `None` only in the middle of a restart.
    channel: Option<Channel<FromDisk, ToDisk>>,
    disk: SharedDisk,
    /// The sizes that the user knows, once it is attached.
    announced: Option<[u64; VOLUMES.len()]>,
    announced_trial: bool,
    outgoing: VecDeque<(FromDisk, Vec<u8>)>,
    is_paused: bool,
}

impl ModelDriver {
    /// Serves every volume of `disk`. The link's rings need 64 KiB or more.
    pub fn new(link: Link, disk: SharedDisk) -> Self {
        Self(Arc::new(Mutex::new(Driver {
            channel: Some(Channel::new(link)),
            disk,
            announced: None,
            announced_trial: false,
            outgoing: VecDeque::new(),
            is_paused: false,
        })))
    }

    /// A driver, and the user's end of its channel.
    pub fn with_link(disk: SharedDisk) -> (Self, Link) {
        let (own, users) = Link::pair(128 << 10);
        (Self::new(own, disk), users)
    }

    fn lock(&self) -> MutexGuard<'_, Driver> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the user's `Wiring::waiter`. Time passes only while the driver has nothing to say.
    pub fn waiter(&self) -> Waiter {
        let (driver, clock) = (self.clone(), Mutex::new(Instant::ZERO));
        Waiter::new(move |deadline| {
            let mut now = clock.lock().unwrap_or_else(PoisonError::into_inner);
            if !driver.poll() {
                *now = deadline.max(*now);
            }
            *now
        })
    }

    /// Serves what has been asked, and says whether it did anything.
    pub fn poll(&self) -> bool {
        self.lock().poll()
    }

    /// A paused driver takes and answers nothing.
    pub fn set_paused(&self, is_paused: bool) {
        self.lock().is_paused = is_paused;
    }

    /// Loses the requests and answers that are on their way. The disk keeps its cache.
    pub fn restart(&self) {
        let mut driver = self.lock();
        let link = driver.channel.take().map(|channel| channel.into_link().restarted());
        driver.channel = link.map(Channel::new);
        driver.forget_user();
    }
}

impl Driver {
    fn forget_user(&mut self) {
        self.announced = None;
        self.outgoing.clear();
    }

    fn poll(&mut self) -> bool {
        let Some(mut channel) = self.channel.take_if(|_| !self.is_paused) else { return false };
        let (mut inbox, mut has_worked) = (Inbox::default(), false);
        while let Some(event) = channel.receive(&mut inbox) {
            match event {
                Event::Message(request, tail) => self.serve(request, tail),
                Event::PeerRestarted => self.forget_user(),
            }
            has_worked = true;
        }
        self.announce();
        while let Some((message, tail)) = self.outgoing.front()
            && channel.send(*message, tail).is_ok()
        {
            self.outgoing.pop_front();
            has_worked = true;
        }
        self.channel = Some(channel);
        has_worked
    }

    fn announce(&mut self) {
        let sizes = VOLUMES.map(|volume| self.disk.blocks(volume));
        let known = self.announced.replace(sizes);
        for volume in VOLUMES {
            let blocks = sizes[index(volume)];
            if blocks > known.unwrap_or_default()[index(volume)] {
                self.outgoing.push_back((FromDisk::Size { volume, blocks }, Vec::new()));
            }
        }
        let on_trial = self.disk.is_on_trial();
        if known.is_none() || on_trial != self.announced_trial {
            self.announced_trial = on_trial;
            let (durable, salt) = (self.disk.is_durable(), self.disk.salt());
            self.outgoing.push_back((FromDisk::Attached { durable, on_trial, salt }, Vec::new()));
        }
    }

    fn serve(&mut self, request: ToDisk, tail: &[u8]) {
        assert!(self.announced.is_some(), "a request came before Attached");
        let (mut disk, mut content) = (self.disk.lock(), Vec::new());
        let (id, outcome) = match request {
            ToDisk::Read { id, volume, block, blocks } => {
                content = vec![0; usize::from(blocks) * BLOCK_BYTES];
                (id, disk.read(volume, block, &mut content))
            }
            ToDisk::Write { id, volume, block } => {
                let span = Span::of_buffer(&*disk, volume, block, tail);
                (id, span.and_then(|span| disk.write_span(span, tail)))
            }
            ToDisk::Flush { id } => (id, disk.flush()),
            ToDisk::Discard { id, volume, block, blocks } => {
                (id, disk.discard(volume, block, blocks.into()))
            }
        };
        assert!(content.len().max(tail.len()) <= MAX_REQUEST_BLOCKS * BLOCK_BYTES);
        let (status, content) = match outcome {
            Ok(()) => (Status::Done, content),
            Err(DiskError::OutOfRange) => (Status::OutOfRange, Vec::new()),
            Err(_) => (Status::Failed, Vec::new()),
        };
        self.outgoing.push_back((FromDisk::Answer { id, status }, content));
    }
}
