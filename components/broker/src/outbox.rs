//! All that one connection has yet to be sent, in order.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use bulkhead_ipc::Instant;
use bulkhead_ipc::messages::store::{MAX_IN_FLIGHT, Message, Position};
use bulkhead_mqtt::{Delivery, Packet, PacketId, Publish};
use bulkhead_routing::Shared;
use bulkhead_tables::OutOfMemory;

use crate::connection::Remote;
use crate::limits::{PROGRESS_BYTES, TIGHT_IN_FLIGHT};
use crate::parcel::view;

/// What a waiting message takes beside its bytes: its item, its count and the heap's overhead.
const MESSAGE_OVERHEAD_BYTES: usize = 128;
/// What an unacknowledged message takes, with the slack in the nodes of its tree.
const IN_FLIGHT_BYTES: usize = 24;

/// How a message is to be sent.
#[derive(Clone, Copy)]
pub enum Manner {
    AtMostOnce,
    /// With the next free packet id.
    AtLeastOnce,
    /// With the packet id that the store gave it.
    Queued {
        packet_id: PacketId,
        duplicate: bool,
    },
}

pub enum Item {
    Message {
        tail: Shared,
        manner: Manner,
        retained: bool,
    },
    /// What follows must not overtake the SUBACK that is being prepared.
    Gate,
    /// The session's queue in the store, up to a position.
    Queue {
        through: Position,
    },
    /// The retained messages of a filter. `cursor` is the tail of the next request for them.
    Scan {
        cursor: Shared,
        filter_bytes: u16,
        qos: u8,
    },
}

impl Item {
    fn weight(&self) -> usize {
        match self {
            Self::Message { tail, .. } => tail.len() + MESSAGE_OVERHEAD_BYTES,
            _ => 0,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    /// Encoded, and next on the stream.
    pub wire: Vec<u8>,
    /// A message whose start is on the wire, and where in its tail the rest begins.
    streaming: Option<(Shared, usize)>,
    /// Acknowledgements that wait for the end of that message.
    replies: Vec<u8>,
    items: VecDeque<Item>,
    item_bytes: usize,
    pub scans: u32,
    pub is_gate_closed: bool,
    /// A page for the first item has been asked for.
    pub is_reading: bool,
    /// It is in the line of those that wait to ask for one.
    pub wants_to_read: bool,
    /// The positions of unacknowledged messages, or zero for those that are not in the store.
    pub in_flight: BTreeMap<PacketId, Position>,
    pub fetched_through: Position,
    pub progress_at: Instant,
    bytes_since_progress: usize,
    /// The publishers that wait for this subscriber.
    pub held: BTreeSet<Remote>,
    /// It is in the list of subscribers that are reviewed.
    pub is_watched: bool,
    /// It has stalled, and has had QoS 1 messages beyond its allowance.
    pub is_overdrawn: bool,
    /// As it was at the last flush.
    pub is_memory_tight: bool,
}

impl Outbox {
    pub fn is_idle(&self) -> bool {
        self.wire.is_empty() && self.is_clear() && self.in_flight.is_empty() && !self.is_watched
    }

    /// Whether a message may go straight to the wire, as nothing waits before it.
    pub fn is_clear(&self) -> bool {
        self.items.is_empty() && self.streaming.is_none()
    }

    pub fn backlog_bytes(&self) -> usize {
        self.item_bytes + self.streaming.as_ref().map_or(0, |(tail, at)| tail.len() - at)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.wire.len() + self.replies.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.backlog_bytes() + self.unsent_bytes() + self.in_flight.len() * IN_FLIGHT_BYTES
    }

    pub fn window(&self) -> usize {
        let limit = if self.is_memory_tight { TIGHT_IN_FLIGHT } else { MAX_IN_FLIGHT };
        limit.saturating_sub(self.in_flight.len())
    }

    /// The item that is due, if nothing is still being sent.
    pub fn due(&mut self) -> Option<&mut Item> {
        self.items.front_mut().filter(|_| self.streaming.is_none())
    }

    /// Sends a packet that may overtake waiting messages.
    pub fn reply(&mut self, packet: &Packet<'_>) -> Result<(), OutOfMemory> {
        let bytes = if self.streaming.is_some() { &mut self.replies } else { &mut self.wire };
        bytes.try_reserve(packet.encoded_bytes())?;
        packet.encode(|piece| bytes.extend_from_slice(piece));
        Ok(())
    }

    /// Encodes a message at once. The outbox must be clear, and have a window if it needs one.
    pub fn write(
        &mut self,
        message: &Message<'_>,
        manner: Manner,
        last_id: &mut u16,
    ) -> Result<(), OutOfMemory> {
        let delivery = self.delivery(manner, last_id);
        let Message { topic, payload, .. } = *message;
        self.reply(&Packet::Publish(Publish { topic, payload, delivery, retain: false }))
    }

    pub fn push(&mut self, item: Item, now: Instant) -> Result<(), OutOfMemory> {
        if self.is_clear() {
            self.note_progress(now);
        }
        // A read under way has its bound already, so the item that it serves is left alone.
        let is_last_being_read = self.is_reading && self.items.len() == 1;
        if let (Item::Queue { through: new }, Some(Item::Queue { through })) =
            (&item, self.items.back_mut())
            && !is_last_being_read
        {
            *through = (*through).max(*new);
            return Ok(());
        }
        self.items.try_reserve(1)?;
        self.item_bytes += item.weight();
        self.scans += u32::from(matches!(item, Item::Scan { .. }));
        self.items.push_back(item);
        Ok(())
    }

    /// Puts a page ahead of the item that it was read for, or in its place if it is the last.
    pub fn insert_page(&mut self, page: Vec<Item>, is_last: bool) -> Result<(), OutOfMemory> {
        self.items.try_reserve(page.len())?;
        self.is_reading = false;
        if is_last {
            self.pop();
        }
        for item in page.into_iter().rev() {
            self.item_bytes += item.weight();
            self.items.push_front(item);
        }
        Ok(())
    }

    /// The waiting live messages that have changed what their topic retains.
    pub fn retained_changes(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(|item| match item {
            Item::Message { tail, retained: false, .. } => {
                Some(view(tail)).filter(|message| message.retain).map(|message| message.topic)
            }
            _ => None,
        })
    }

    /// Moves what is due to the wire, until that holds about `goal_bytes`.
    pub fn fill_wire(&mut self, goal_bytes: usize, last_id: &mut u16) -> Result<(), OutOfMemory> {
        while self.wire.len() < goal_bytes {
            if let Some((tail, at)) = &mut self.streaming {
                let end = tail.len().min(*at + goal_bytes - self.wire.len());
                self.wire.try_reserve(end - *at + self.replies.len())?;
                self.wire.extend_from_slice(&tail[*at..end]);
                *at = end;
                if end == tail.len() {
                    self.streaming = None;
                    self.wire.append(&mut self.replies);
                }
                continue;
            }
            match self.items.front() {
                Some(Item::Gate) if !self.is_gate_closed => {}
                Some(Item::Message { manner: Manner::AtLeastOnce, .. }) if self.window() == 0 => {
                    break;
                }
                Some(Item::Message { .. }) => {}
                _ => break,
            }
            if let Some(Item::Message { tail, manner, retained }) = self.pop() {
                self.begin(tail, manner, retained, last_id)?;
            }
        }
        Ok(())
    }

    /// Takes bytes that have been sent off the wire.
    pub fn advance(&mut self, bytes: usize, now: Instant) {
        self.wire.drain(..bytes);
        self.bytes_since_progress += bytes;
        if self.bytes_since_progress >= PROGRESS_BYTES {
            self.note_progress(now);
        }
    }

    pub fn note_progress(&mut self, now: Instant) {
        (self.progress_at, self.bytes_since_progress, self.is_overdrawn) = (now, 0, false);
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.item_bytes -= item.weight();
        self.scans -= u32::from(matches!(item, Item::Scan { .. }));
        if self.items.is_empty() {
            self.items = VecDeque::new();
        }
        Some(item)
    }

    /// Encodes all of a message but its payload, which then follows in pieces.
    fn begin(
        &mut self,
        tail: Shared,
        manner: Manner,
        retain: bool,
        last_id: &mut u16,
    ) -> Result<(), OutOfMemory> {
        let Message { topic, payload, .. } = view(&tail);
        let delivery = self.delivery(manner, last_id);
        let packet = Packet::Publish(Publish { topic, payload, delivery, retain });
        let mut head_bytes = packet.encoded_bytes() - payload.len();
        self.wire.try_reserve(head_bytes)?;
        packet.encode(|piece| {
            let piece = &piece[..piece.len().min(head_bytes)];
            self.wire.extend_from_slice(piece);
            head_bytes -= piece.len();
        });
        let payload_at = tail.len() - payload.len();
        self.streaming = (payload_at < tail.len()).then_some((tail, payload_at));
        Ok(())
    }

    fn delivery(&mut self, manner: Manner, last_id: &mut u16) -> Delivery {
        match manner {
            Manner::AtMostOnce => Delivery::AtMostOnce,
            Manner::Queued { packet_id, duplicate } => {
                Delivery::AtLeastOnce { packet_id, duplicate }
            }
            Manner::AtLeastOnce => loop {
                *last_id = last_id.wrapping_add(1);
                if let Some(packet_id) = PacketId::new(*last_id)
                    && self.in_flight.insert(packet_id, 0).is_none()
                {
                    break Delivery::AtLeastOnce { packet_id, duplicate: false };
                }
            },
        }
    }
}
