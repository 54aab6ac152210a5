//! All that one connection has yet to be sent, in order.

mod encode;
mod in_flight;
mod lag;
#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_ipc::{Instant, OutOfMemory, Shared};
use bulkhead_mqtt::{Delivery, Packet, PacketId, Publish, QoS, Version};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Share;
use bulkhead_protocol_mqtt::store::{MAX_IN_FLIGHT, Options, Position};

use crate::message::OwnedMessage;
use crate::terms::Terms;
use crate::turn::Turn;
use crate::watch::Subject;
pub use encode::SendOptions;
use in_flight::InFlight;
pub use in_flight::{Awaits, Received, ReportTo};
use lag::Lag;

/// The messages that a client may leave unacknowledged while memory is tight.
const TIGHT_IN_FLIGHT: usize = 256;
/// What a waiting message takes beside its bytes: its item, its count and the heap's overhead.
const MESSAGE_OVERHEAD_BYTES: usize = 160;
/// What an unacknowledged message takes, with the slack in the nodes of its tree.
const IN_FLIGHT_BYTES: usize = 64;
/// What the cursor of a retained scan takes beside its filter.
const SCAN_OVERHEAD_BYTES: usize = 64;

pub enum Item {
    Message(OwnedMessage, SendOptions),
    /// The PUBREL of a QoS 2 message that an earlier connection has received.
    Release(PacketId, Position),
    /// What follows must not overtake the CONNACK or the SUBACK that is being prepared.
    Barrier,
    /// Stands for messages that have yet to be read from the store.
    Stored(Stored),
}

#[derive(Clone)]
pub enum Stored {
    /// The session's queue, up to a position.
    Queue { through: Position },
    /// The retained messages of a filter. `cursor` is the tail of the next request for them.
    Retained { cursor: Shared, filter_bytes: u16, options: Options },
}

impl Item {
    pub const WHOLE_QUEUE: Self = Self::Stored(Stored::Queue { through: Position::MAX });

    fn weight(&self) -> usize {
        let Self::Message(message, options) = self else { return 0 };
        message.bytes().len() + options.properties.len() + MESSAGE_OVERHEAD_BYTES
    }

    fn scan_bytes(&self) -> usize {
        let Self::Stored(Stored::Retained { filter_bytes, .. }) = self else { return 0 };
        usize::from(*filter_bytes) + SCAN_OVERHEAD_BYTES
    }

    fn is_retained_scan(&self) -> bool {
        matches!(self, Self::Stored(Stored::Retained { .. }))
    }
}

/// How far the next page for the first item has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Read {
    #[default]
    Idle,
    Queued,
    Asked,
}

#[derive(Default)]
pub struct Outbox {
    /// Encoded, and next on the stream.
    wire: Vec<u8>,
    /// A message whose start is on the wire, and where in its bytes the rest begins.
    streaming: Option<(Shared, usize)>,
    /// Acknowledgements that wait for the end of that message.
    replies: Vec<u8>,
    items: VecDeque<Item>,
    item_bytes: usize,
    retained_scans: u32,
    /// The messages that have been encoded, and not yet counted for the connection.
    uncounted: u16,
    scan_bytes: usize,
    is_barrier_closed: bool,
    read: Read,
    fetched_through: Option<Position>,
    fetched_retained: Option<Position>,
    /// As it was at the last flush.
    is_memory_tight: bool,
    pub in_flight: InFlight,
    pub lag: Lag,
}

impl Outbox {
    pub fn is_idle(&self) -> bool {
        self.wire.is_empty() && self.is_clear() && self.in_flight.is_empty() && !self.lag.is_watched
    }

    /// Whether a message may go straight to the wire, as nothing waits before it.
    pub fn is_clear(&self) -> bool {
        self.items.is_empty() && self.streaming.is_none()
    }

    /// Of the messages that wait to be encoded.
    pub fn backlog_bytes(&self) -> usize {
        self.item_bytes + self.streaming.as_ref().map_or(0, |(bytes, at)| bytes.len() - at)
    }

    /// Those that wait to be encoded. It looks at each.
    pub fn backlog_messages(&self) -> usize {
        self.messages().count()
    }

    pub fn take_uncounted(&mut self) -> u64 {
        core::mem::take(&mut self.uncounted).into()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.wire.len() + self.replies.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.backlog_bytes() + self.unsent_bytes() + self.in_flight.count() * IN_FLIGHT_BYTES
    }

    /// As [`Self::heap_bytes`], with the room that its buffers have left, and its retained scans.
    pub fn allocated_bytes(&self) -> usize {
        let spare_bytes = self.wire.capacity() + self.replies.capacity() - self.unsent_bytes();
        let place_bytes = self.items.capacity() * size_of::<Item>();
        self.heap_bytes() + spare_bytes + place_bytes + self.scan_bytes
    }

    /// The filters whose retained messages it has yet to read.
    pub fn retained_scans(&self) -> u32 {
        self.retained_scans
    }

    /// How many more messages above QoS 0 may be sent.
    pub fn window(&self, terms: &Terms) -> usize {
        let limit = if self.is_memory_tight { TIGHT_IN_FLIGHT } else { MAX_IN_FLIGHT };
        limit.min(terms.receive_maximum.into()).saturating_sub(self.in_flight.count())
    }

    /// Sends a packet that may overtake waiting messages.
    pub fn reply(&mut self, packet: &Packet<'_>, version: Version) -> Result<(), OutOfMemory> {
        let bytes = if self.streaming.is_some() { &mut self.replies } else { &mut self.wire };
        bytes.try_reserve(packet.encoded_bytes(version))?;
        match packet.as_plain_ack() {
            Some(ack) => bytes.extend_from_slice(&ack),
            None => packet.encode(version, |piece| bytes.extend_from_slice(piece)),
        }
        Ok(())
    }

    /// Encodes a message at once. The outbox must be clear, and have a window if it needs one.
    pub fn write(
        &mut self,
        message: &Message<'_>,
        options: &SendOptions,
        terms: &mut Terms,
        watched: Option<&Subject>,
        turn: &mut Turn,
    ) -> Result<(), OutOfMemory> {
        self.encode(message, options, terms, message.payload, watched, turn)
    }

    pub fn push(&mut self, item: Item, now: Instant) -> Result<(), OutOfMemory> {
        if self.is_clear() {
            self.lag.note_progress(now);
        }
        self.is_barrier_closed |= matches!(item, Item::Barrier);
        // A read under way has its bound already, so the item that it serves is left alone.
        let is_last_being_read = self.read == Read::Asked && self.items.len() == 1;
        if let Item::Stored(Stored::Queue { through: new }) = item
            && let Some(Item::Stored(Stored::Queue { through })) = self.items.back_mut()
            && !is_last_being_read
        {
            *through = new.max(*through);
            return Ok(());
        }
        self.items.try_reserve(1)?;
        self.item_bytes += item.weight();
        self.retained_scans += u32::from(item.is_retained_scan());
        self.scan_bytes += item.scan_bytes();
        self.items.push_back(item);
        Ok(())
    }

    pub fn open_barrier(&mut self) {
        self.is_barrier_closed = false;
    }

    /// What must be read from the store before anything more can be sent.
    pub fn stored(&mut self) -> Option<&mut Stored> {
        match self.items.front_mut() {
            Some(Item::Stored(stored)) if self.streaming.is_none() => Some(stored),
            Some(_) | None => None,
        }
    }

    /// Says whether it has come to need a page. The caller then queues it for one.
    pub fn queue_read(&mut self, terms: &Terms) -> bool {
        let needs_page = self.read == Read::Idle
            && match self.stored() {
                Some(Stored::Queue { .. }) => self.window(terms) > 0,
                Some(Stored::Retained { .. }) => true,
                None => false,
            };
        if needs_page {
            self.read = Read::Queued;
        }
        needs_page
    }

    /// Gives what to ask the store for.
    pub fn start_read(&mut self) -> Option<Stored> {
        let stored = self.stored().cloned();
        self.read = if stored.is_some() { Read::Asked } else { Read::Idle };
        stored
    }

    /// The page found no memory. The caller queues the outbox again.
    pub fn retry_read(&mut self) {
        self.read = Read::Queued;
    }

    /// The last messages of the session's queue that have been read: of those in the store's one
    /// order, and of the retained ones.
    pub fn fetched(&self) -> (Option<Position>, Option<Position>) {
        (self.fetched_through, self.fetched_retained)
    }

    pub fn note_fetched(&mut self, position: Position) {
        if position >= Position::FIRST_RETAINED {
            self.fetched_retained = Some(position);
        } else {
            self.fetched_through = Some(position);
        }
    }

    /// Puts a page ahead of the item that it was read for, or in its place if it is the last.
    pub fn insert_page(&mut self, page: Vec<Item>, is_last: bool) -> Result<(), OutOfMemory> {
        self.items.try_reserve(page.len())?;
        self.read = Read::Idle;
        if is_last {
            self.pop();
        }
        for item in page.into_iter().rev() {
            self.item_bytes += item.weight();
            self.items.push_front(item);
        }
        Ok(())
    }

    /// The topics whose retained message a waiting live message has changed.
    pub fn retained_changes(&self) -> impl Iterator<Item = &str> {
        let live = self.messages().filter(|(_, options)| options.is_live);
        live.map(|(message, _)| message.get()).filter(|it| it.retain).map(|it| it.topic)
    }

    /// All that it holds for groups, and whether each is a QoS 2 message that no other member
    /// may be sent any more.
    pub fn shares(&self) -> impl Iterator<Item = (Share, bool)> {
        let unsent = self.messages().filter_map(|(_, options)| match options.report_to? {
            ReportTo::Group(share) => Some((share, false)),
            ReportTo::Store(_) => None,
        });
        self.in_flight.shares().chain(unsent)
    }

    /// Moves what is due to the wire, until that holds about `goal_bytes`. A message that has
    /// expired is counted instead, and the result says who must hear of it.
    pub fn fill_wire(
        &mut self,
        goal_bytes: usize,
        terms: &mut Terms,
        watched: Option<&Subject>,
        turn: &mut Turn,
    ) -> Result<Vec<ReportTo>, OutOfMemory> {
        self.is_memory_tight = turn.memory.is_tight();
        let mut expired = Vec::new();
        while self.wire.len() < goal_bytes {
            if self.streaming.is_some() {
                self.stream(goal_bytes)?;
                continue;
            }
            if !self.items.front().is_some_and(|item| self.may_send(item, terms)) {
                break;
            }
            match self.pop() {
                Some(Item::Message(owned, options)) => {
                    let message = owned.get();
                    if message.has_expired(turn.unix_ms) && !options.duplicate {
                        turn.counters.expired_messages += 1;
                        expired.try_reserve(1)?;
                        expired.extend(options.report_to);
                        continue;
                    }
                    self.encode(&message, &options, terms, &[], watched, turn)?;
                    if !message.payload.is_empty() {
                        let payload_at = owned.bytes().len() - message.payload.len();
                        self.streaming = Some((owned.bytes().clone(), payload_at));
                    }
                }
                Some(Item::Release(packet_id, position)) => {
                    let report_to = Some(ReportTo::Store(position));
                    self.in_flight.insert(packet_id, Awaits::PubComp, report_to);
                    let release = Packet::PubRel(packet_id.into());
                    self.reply(&release, terms.version)?;
                    if let Some(subject) = watched {
                        turn.watches.note_sent(subject, &release, turn.unix_ms);
                    }
                }
                Some(Item::Barrier | Item::Stored(_)) | None => {}
            }
        }
        Ok(expired)
    }

    pub fn wire(&self) -> &[u8] {
        &self.wire
    }

    pub fn into_wire(self) -> Vec<u8> {
        self.wire
    }

    /// Takes bytes that have been sent off the wire.
    pub fn advance(&mut self, bytes: usize, now: Instant) {
        self.wire.drain(..bytes);
        self.lag.note_sent(bytes, now);
    }

    pub fn free_empty_wire(&mut self) {
        if self.wire.is_empty() {
            self.wire = Vec::new();
        }
    }

    fn messages(&self) -> impl Iterator<Item = (&OwnedMessage, &SendOptions)> {
        self.items.iter().filter_map(|item| match item {
            Item::Message(message, options) => Some((message, options)),
            Item::Release(..) | Item::Barrier | Item::Stored(_) => None,
        })
    }

    fn may_send(&self, item: &Item, terms: &Terms) -> bool {
        match item {
            Item::Message(_, options) => {
                // An id from the store may be in use for a group's message, and then waits for that.
                let is_taken = || options.packet_id.is_some_and(|id| self.in_flight.contains(id));
                options.qos == 0 || (self.window(terms) > 0 && !is_taken())
            }
            Item::Release(..) => true,
            Item::Barrier => !self.is_barrier_closed,
            Item::Stored(_) => false,
        }
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.item_bytes -= item.weight();
        self.retained_scans -= u32::from(item.is_retained_scan());
        self.scan_bytes -= item.scan_bytes();
        if self.items.is_empty() {
            self.items = VecDeque::new();
        }
        Some(item)
    }

    /// Goes on with the payload of the message whose start is on the wire.
    fn stream(&mut self, goal_bytes: usize) -> Result<(), OutOfMemory> {
        let Some((bytes, at)) = &mut self.streaming else { return Ok(()) };
        let end = bytes.len().min(*at + goal_bytes - self.wire.len());
        self.wire.try_reserve(end - *at + self.replies.len())?;
        self.wire.extend_from_slice(&bytes[*at..end]);
        *at = end;
        if end == bytes.len() {
            self.streaming = None;
            self.wire.append(&mut self.replies);
        }
        Ok(())
    }

    /// Encodes a PUBLISH up to its payload, of which `first_piece` follows.
    #[inline]
    fn encode(
        &mut self,
        message: &Message<'_>,
        options: &SendOptions,
        terms: &mut Terms,
        first_piece: &[u8],
        watched: Option<&Subject>,
        turn: &mut Turn,
    ) -> Result<(), OutOfMemory> {
        let topic = terms.unmount(message.topic).expect("`Connection::takes` has let it pass");
        let message = &Message { topic, ..*message };
        let delivery = self.start_delivery(options, terms);
        options.reserve(&mut self.wire, message, first_piece.len())?;
        let alias = options.alias(message, terms, !self.is_memory_tight);
        options.with_packet(message, delivery, alias, turn.unix_ms, |publish| {
            publish.encode_start(terms.version, |piece| self.wire.extend_from_slice(piece));
            if let Some(subject) = watched {
                let spelled_out = Packet::Publish(Publish { topic: message.topic, ..*publish });
                turn.watches.note_sent(subject, &spelled_out, turn.unix_ms);
            }
        });
        self.uncounted = self.uncounted.saturating_add(1);
        self.wire.extend_from_slice(first_piece);
        Ok(())
    }

    fn start_delivery(&mut self, options: &SendOptions, terms: &mut Terms) -> Delivery {
        let (qos, awaits) = match options.qos {
            0 => return Delivery::AtMostOnce,
            1 => (QoS::AtLeastOnce, Awaits::PubAck),
            _ => (QoS::ExactlyOnce, Awaits::PubRec),
        };
        let next_id = || self.in_flight.next_id(&mut terms.last_packet_id);
        let packet_id = options.packet_id.unwrap_or_else(next_id);
        self.in_flight.insert(packet_id, awaits, options.report_to);
        Delivery::new(qos, packet_id, options.duplicate)
    }
}
