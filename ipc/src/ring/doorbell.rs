//! The wake-up protocol: who must be signalled, and when it is safe to sleep.
//!
//! An event loop does this, for all of its channels:
//!
//! 1. [`Doorbell::observe`], then poll the component, which moves cursors.
//! 2. If it has nothing left to do, [`Doorbell::ask`].
//! 3. [`Doorbell::fence`], then signal each peer for which [`Doorbell::must_signal`].
//! 4. Sleep, unless some doorbell [`Doorbell::has_news`].
//!
//! One side writes a cursor and reads a request, and the other writes the request and reads the
//! cursor, each with the fence between. So at least one sees the other's write, and no wake-up is
//! lost. `tests/wakeups.rs` checks this with loom.

use super::atomic::{Ordering, fence};
use super::channel::Violation;
use super::link::{Cursor, Header, Link, Region, Request};

#[derive(Clone, Copy, Default)]
struct Cursors {
    produced: u64,
    consumed: u64,
}

impl Cursors {
    fn of(header: &Header) -> Self {
        Self {
            produced: header.produced.load(Ordering::Acquire),
            consumed: header.consumed.load(Ordering::Acquire),
        }
    }
}

pub struct Doorbell {
    own: Region,
    peer: Region,
    /// The peer's cursors before the last poll.
    observed: Cursors,
    /// This side's cursors when a signal was last considered.
    announced: Cursors,
    /// The instance before a restart may have died between serving a request and signalling.
    owes_signal: bool,
}

impl Doorbell {
    pub fn new(link: &Link) -> Self {
        Self {
            own: link.own.clone(),
            peer: link.peer.clone(),
            observed: Cursors::default(),
            announced: Cursors::default(),
            owes_signal: link.epoch != 0,
        }
    }

    pub fn observe(&mut self) {
        self.observed = Cursors::of(self.peer.header());
        if self.lacks_room() {
            self.own.header().lacked_room.store(0, Ordering::Relaxed);
        }
    }

    /// Asks for a signal when data comes, and when room does if the last poll lacked it.
    pub fn ask(&mut self) {
        let (own, peer) = (self.own.header(), self.peer.header());
        raise(&own.data, &peer.data);
        if self.lacks_room() {
            raise(&own.room, &peer.room);
        }
    }

    pub fn fence() {
        fence(Ordering::SeqCst);
    }

    /// Whether the peer asked to hear of something that this side has done since the last call.
    pub fn must_signal(&mut self) -> bool {
        let (own, peer) = (self.own.header(), self.peer.header());
        let before = core::mem::replace(&mut self.announced, Cursors::of(own));
        let data = self.announced.produced != before.produced && serve(&own.data, &peer.data);
        let room = self.announced.consumed != before.consumed && serve(&own.room, &peer.room);
        core::mem::take(&mut self.owes_signal) || data || room
    }

    /// Whether the peer has done something that the last poll may have missed.
    pub fn has_news(&self) -> bool {
        let now = Cursors::of(self.peer.header());
        now.produced != self.observed.produced
            || (self.lacks_room() && now.consumed != self.observed.consumed)
    }

    /// What the channel on this link holds against its peer.
    pub fn violation(&self) -> Option<Violation> {
        Violation::from_word(self.own.header().violation.load(Ordering::Relaxed))
    }

    /// The life of the peer that the channel on this link is talking to.
    pub fn peer_epoch(&self) -> u16 {
        Cursor::load(&self.own.header().produced).reader_epoch
    }

    /// For a drill: claims to have sent more than the ring holds.
    pub fn corrupt(&mut self) {
        let word = &self.own.header().produced;
        let cursor = Cursor::load(word);
        Cursor { position: cursor.position.wrapping_add(1 << 31), ..cursor }.store(word);
    }

    fn lacks_room(&self) -> bool {
        self.own.header().lacked_room.load(Ordering::Relaxed) != 0
    }
}

fn raise(own: &Request, peer: &Request) {
    let served = peer.served.load(Ordering::Relaxed);
    if own.asked.load(Ordering::Relaxed) == served {
        own.asked.store(served.wrapping_add(1), Ordering::Relaxed);
    }
}

fn serve(own: &Request, peer: &Request) -> bool {
    let asked = peer.asked.load(Ordering::Relaxed);
    let stands = own.served.load(Ordering::Relaxed) != asked;
    if stands {
        own.served.store(asked, Ordering::Relaxed);
    }
    stands
}
