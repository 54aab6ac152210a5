//! Tells a peer that cannot take messages now from one that will never take a certain one.
//!
//! A message keeps its packet id across connections, so that is what it is known by here.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::PacketId;

/// A message is given up once it was refused so often while the peer took later ones,
const MAX_OVERTAKEN: u8 = 5;
/// or for so long. Until then a peer that is full holds everything back, in order.
const PATIENCE: Duration = Duration::from_secs(3600);
/// Or once so many connections have ended on it alone.
const MAX_STRIKES: u8 = 3;
/// More than can be in flight. Entries of messages that an operator has deleted go beyond it.
const MAX_REMEMBERED: usize = 2048;

struct Refused {
    since: Instant,
    overtaken: u8,
}

#[derive(Clone, Copy)]
struct Suspect {
    id: PacketId,
    strikes: u8,
}

#[derive(Default)]
pub struct Refusals {
    refused: BTreeMap<PacketId, Refused>,
    /// On this connection, since the peer last took a message.
    latest: Vec<PacketId>,
    /// The first message that was unacknowledged when the peer last closed the connection.
    suspect: Option<Suspect>,
    /// How many messages are still to be sent one at a time.
    to_isolate: usize,
}

impl Refusals {
    /// The peer has refused the message for now. Says whether it is to be sent again.
    pub fn may_retry(&mut self, id: PacketId, now: Instant) -> bool {
        if self.refused.len() >= MAX_REMEMBERED {
            self.refused.clear();
        }
        let refused = self.refused.entry(id).or_insert(Refused { since: now, overtaken: 0 });
        self.latest.push(id);
        refused.overtaken < MAX_OVERTAKEN && now.since(refused.since) < PATIENCE
    }

    #[inline]
    pub fn on_taken(&mut self, id: PacketId) {
        for earlier in self.latest.drain(..) {
            self.refused.entry(earlier).and_modify(|it| it.overtaken += 1);
        }
        self.forget(id);
    }

    /// The message has left the queue.
    #[inline]
    pub fn forget(&mut self, id: PacketId) {
        self.refused.remove(&id);
        self.suspect.take_if(|suspect| suspect.id == id);
        self.to_isolate = self.to_isolate.saturating_sub(1);
    }

    /// Whether messages go one at a time, so that the end of a connection points to one of them.
    pub fn isolates(&self) -> bool {
        self.to_isolate > 0
    }

    pub fn is_fatal(&self, id: PacketId) -> bool {
        self.suspect.is_some_and(|suspect| suspect.id == id && suspect.strikes >= MAX_STRIKES)
    }

    pub fn on_connected(&mut self) {
        self.latest.clear();
    }

    /// The peer has closed the connection with `count` messages unacknowledged, from `first` on.
    /// That one `was_alone` if nothing else can have been the reason.
    pub fn on_closed(&mut self, first: PacketId, count: usize, was_alone: bool) {
        match &mut self.suspect {
            Some(suspect) if suspect.id == first => {
                suspect.strikes = suspect.strikes.saturating_add(was_alone.into());
                self.to_isolate = self.to_isolate.max(count);
            }
            Some(_) | None => self.suspect = Some(Suspect { id: first, strikes: was_alone.into() }),
        }
    }
}
