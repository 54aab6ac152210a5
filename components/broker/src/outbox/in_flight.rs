//! The messages that a client has been sent and has yet to acknowledge.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::shard::Share;
use bulkhead_protocol_mqtt::store::Position;

use crate::cause::Cause;

/// Who must hear when a message has been delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportTo {
    /// It is in the session's queue.
    Store(Position),
    Group(Share),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaits {
    PubAck,
    PubRec,
    /// The PUBREL goes out once the PUBREC is on disk. Before that, a power cut would have the
    /// message sent again under an id that the client had let go.
    Store,
    PubComp,
}

/// What a PUBREC calls for.
#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Unknown,
    Release,
    /// The store must note it first.
    Store(Position),
    /// The store has been asked already.
    Repeated,
}

#[derive(Default)]
pub struct InFlight {
    messages: BTreeMap<PacketId, (Awaits, Option<ReportTo>)>,
    /// The messages in the session's queue that a group still counts as this member's.
    moved: BTreeMap<Position, Share>,
}

impl InFlight {
    pub fn count(&self) -> usize {
        self.messages.len()
    }

    /// Takes the last acknowledgement of a message. An unknown packet id is ignored.
    pub fn complete(&mut self, id: PacketId, ack: Awaits) -> Result<Option<ReportTo>, Cause> {
        match self.messages.entry(id) {
            Entry::Vacant(_) => Ok(None),
            Entry::Occupied(entry) if entry.get().0 == ack => Ok(entry.remove().1),
            Entry::Occupied(_) => Err(Cause::WrongAcknowledgement),
        }
    }

    /// Takes back a message that has had no acknowledgement. An unknown packet id is ignored.
    pub fn give_up(&mut self, id: PacketId) -> Result<Option<ReportTo>, Cause> {
        self.complete(id, Awaits::PubAck).or_else(|_| self.complete(id, Awaits::PubRec))
    }

    pub fn receive(&mut self, id: PacketId) -> Result<Received, Cause> {
        let Some((awaits, report_to)) = self.messages.get_mut(&id) else {
            return Ok(Received::Unknown);
        };
        match (*awaits, *report_to) {
            (Awaits::PubAck, _) => Err(Cause::WrongAcknowledgement),
            (Awaits::Store, _) => Ok(Received::Repeated),
            (Awaits::PubRec, Some(ReportTo::Store(position))) => {
                *awaits = Awaits::Store;
                Ok(Received::Store(position))
            }
            (Awaits::PubRec | Awaits::PubComp, _) => Ok(Received::Release),
        }
    }

    /// Says whether there is such a message. Its PUBREL must then be sent.
    pub fn release(&mut self, id: PacketId) -> bool {
        self.messages.get_mut(&id).map(|(awaits, _)| *awaits = Awaits::PubComp).is_some()
    }

    pub fn note_moved(&mut self, position: Position, share: Share) {
        self.moved.insert(position, share);
    }

    pub fn take_moved(&mut self, position: Position) -> Option<Share> {
        self.moved.remove(&position)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.moved.is_empty()
    }

    pub(super) fn contains(&self, id: PacketId) -> bool {
        self.messages.contains_key(&id)
    }

    /// The first free packet id after `last`, which becomes that.
    pub(super) fn next_id(&self, last: &mut u16) -> PacketId {
        loop {
            *last = last.wrapping_add(1);
            if let Some(free) = PacketId::new(*last).filter(|&id| !self.contains(id)) {
                return free;
            }
        }
    }

    pub(super) fn insert(&mut self, id: PacketId, awaits: Awaits, report_to: Option<ReportTo>) {
        self.messages.insert(id, (awaits, report_to));
    }

    /// What it holds for groups, and whether each is at QoS 2.
    pub(super) fn shares(&self) -> impl Iterator<Item = (Share, bool)> {
        let sent = self.messages.values().filter_map(|&(awaits, report_to)| match report_to? {
            ReportTo::Group(share) => Some((share, awaits != Awaits::PubAck)),
            ReportTo::Store(_) => None,
        });
        sent.chain(self.moved.values().map(|&share| (share, true)))
    }
}
