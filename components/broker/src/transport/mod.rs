//! The clients' byte streams: the channel to the record layer, with its credit, WebSockets, and
//! the channels from bridges.
//!
//! The bridges have the first slots. So a handle in the table has a higher slot than it has below.

mod bridges;
mod event;
#[cfg(test)]
mod tests;
mod websocket;

use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, HeapGauge, Inbox, Link, PagedQueue, Tail};
use bulkhead_protocol_mqtt::bridge::FromShard;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_mqtt::websocket::ToWebSocket;
use bulkhead_protocol_net::stream::{
    Down, Ending, Handle, INITIAL_CREDIT_BYTES, MAX_DATA_BYTES, MAX_SLOTS, Up,
};

use crate::connections::{Carrier, Closed, Connection, Connections, PROBE_AFTER};
use crate::limits::REVIEW_INTERVAL;
use crate::turn::Turn;
use crate::violation::Violation;
use bridges::BridgeChannel;
pub use event::{BridgeRequest, NewStream, StreamEvent};
use websocket::{MAX_FRAME_HEADER_BYTES, Parser, closing_frames, frame_header};

/// The last bytes of a connection that has gone from the table, and its `Close`.
struct PendingClose {
    handle: Handle,
    bytes: Vec<u8>,
    ending: Ending,
}

pub struct Transport {
    channel: Channel<Down, Up>,
    parser: Parser,
    /// By slot.
    bridges: Vec<BridgeChannel>,
    closes: PagedQueue<PendingClose>,
    /// What the layer below was last told.
    is_admitting: bool,
    /// The layers below have lost every stream, and those from this slot on have yet to be closed.
    /// New streams may use their slots, so until then nothing is received or sent.
    next_lost: Option<Slot>,
}

impl Transport {
    /// Each of `bridges` comes with the number of its instance.
    pub fn new(
        plaintext: Link,
        websockets: Link,
        bridges: Vec<(u8, Link)>,
        heap: &HeapGauge,
    ) -> Self {
        Self {
            channel: Channel::new(plaintext),
            parser: Parser::new(websockets, heap),
            bridges: bridges.into_iter().map(|(it, link)| BridgeChannel::new(it, link)).collect(),
            closes: PagedQueue::default(),
            is_admitting: true,
            next_lost: None,
        }
    }

    pub fn has_lost_streams(&self) -> bool {
        self.next_lost.is_some()
    }

    pub fn has_pending_closes(&self) -> bool {
        !self.closes.is_empty()
    }

    /// The next slot whose connection, if it has one, must be closed because its stream is lost.
    pub fn pop_lost(&mut self, connections: &Connections) -> Option<Slot> {
        let slot = self.next_lost?;
        self.next_lost = (slot < connections.end()).then_some(Slot(slot.0 + 1));
        Some(slot)
    }

    pub fn receive<'a>(
        &mut self,
        inbox: &'a mut Inbox,
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Option<StreamEvent<'a>> {
        if self.has_lost_streams() {
            return None;
        }
        let (message, tail) = match self.channel.receive(inbox)? {
            Event::Message(message, tail) => (message, tail),
            Event::PeerRestarted => {
                self.is_admitting = true;
                (Up::AllClosed, Default::default())
            }
        };
        let event = self.on_message(message, tail, connections, turn).unwrap_or_else(|violation| {
            turn.note_violation(violation);
            self.channel.reject_peer();
            None
        });
        Some(event.unwrap_or(StreamEvent::Handled))
    }

    pub fn receive_from_parser<'a>(
        &mut self,
        inbox: &'a mut Inbox,
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Option<StreamEvent<'a>> {
        self.parser.receive(inbox, connections, turn)
    }

    pub fn bridge_slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.bridges.len() as u32).map(Slot)
    }

    pub fn receive_from_bridge<'a>(
        &mut self,
        slot: Slot,
        inbox: &'a mut Inbox,
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Option<StreamEvent<'a>> {
        self.bridge(slot)?.receive(slot, inbox, connections, turn)
    }

    pub fn answer_bridge(&mut self, slot: Slot, message: FromShard, tail: Vec<u8>) {
        if let Some(bridge) = self.bridge(slot) {
            bridge.answer(message, tail);
        }
    }

    #[inline]
    fn bridge(&mut self, slot: Slot) -> Option<&mut BridgeChannel> {
        self.bridges.get_mut(slot.0 as usize)
    }

    #[inline]
    fn in_table(&self, below: Handle) -> Handle {
        Handle { slot: below.slot.saturating_add(self.bridges.len() as u32), ..below }
    }

    #[inline]
    fn below(&self, in_table: Handle) -> Handle {
        Handle { slot: in_table.slot - self.bridges.len() as u32, ..in_table }
    }

    fn on_message<'a>(
        &mut self,
        message: Up,
        tail: &'a [u8],
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Result<Option<StreamEvent<'a>>, Violation> {
        Ok(match message {
            Up::Open { connection, .. } if connection.slot >= MAX_SLOTS => {
                return Err(Violation::SlotOutOfRange);
            }
            Up::Open { connection, listener, peer } => {
                let handle = self.in_table(connection);
                if handle.slot >= MAX_SLOTS {
                    self.abort(handle);
                    return Ok(None);
                }
                Some(StreamEvent::Opened(NewStream { handle, listener, peer, identity: tail }))
            }
            Up::Certified { connection, handshake_s } => connections
                .find_handle(self.in_table(connection))
                .map(|slot| StreamEvent::Certified { slot, handshake_s, credential: tail }),
            Up::Data { connection } => {
                connections.find_handle(self.in_table(connection)).map(|slot| {
                    if connections[slot].carrier == Carrier::Stream {
                        return StreamEvent::Data(slot, Tail::Short(tail));
                    }
                    self.parser.pass(slot, tail, connections, turn);
                    StreamEvent::Handled
                })
            }
            Up::Closed { connection } => {
                connections.find_handle(self.in_table(connection)).map(|slot| {
                    if connections[slot].carrier == Carrier::Stream {
                        return StreamEvent::Ended(slot);
                    }
                    self.parser.tell(ToWebSocket::End { connection: connections[slot].id() });
                    StreamEvent::Handled
                })
            }
            Up::Credit { connection, bytes } => {
                if let Some(slot) = connections.find_handle(self.in_table(connection)) {
                    connections.add_credit(slot, bytes);
                    // What else is under way, such as a missing PUBACK, may last for ever.
                    if bytes == 0
                        && connections[slot].outbox().is_none_or(|it| it.wire().is_empty())
                    {
                        self.give_back_credit(&mut connections[slot]);
                    }
                }
                None
            }
            Up::AllClosed => {
                self.closes = PagedQueue::default();
                self.next_lost = Some(Slot(self.bridges.len() as u32));
                // The next poll closes them, and only then reads on.
                turn.has_more = true;
                None
            }
            Up::Released { .. } => return Err(Violation::UnaskedRelease),
        })
    }

    /// If the ring is full, the netstack asks again.
    fn give_back_credit(&mut self, connection: &mut Connection) {
        let cost = connection.credit.saturating_sub(INITIAL_CREDIT_BYTES);
        let data = Down::Data { connection: self.below(connection.handle), cost };
        if cost > 0 && self.channel.send(data, &[]).is_ok() {
            connection.credit -= cost;
        }
    }

    pub fn open_websocket(&mut self, connection: ConnectionId, listener: u8) {
        self.parser.tell(ToWebSocket::Open { connection, listener });
    }

    /// Ends a stream that has no connection in the table.
    pub fn abort(&mut self, handle: Handle) {
        if let Some(bridge) = self.bridge(Slot(handle.slot)) {
            return bridge.close(Some(&[]));
        }
        let handle = self.below(handle);
        self.closes.push(PendingClose { handle, bytes: Vec::new(), ending: Ending::Abort });
    }

    /// Ends a stream, after as much of its wire as its credit allows.
    pub fn close(&mut self, Closed { connection, activity, cause, .. }: Closed) {
        if let Some(bridge) = self.bridge(connection.slot()) {
            let wire = activity.outbox.wire();
            let last_bytes = &wire[..wire.len().min(connection.credit as usize)];
            return bridge.close(cause.ending(connection.terms.version).map(|_| last_bytes));
        }
        if connection.carrier != Carrier::Stream {
            self.parser.tell(ToWebSocket::Forget { connection: connection.id() });
        }
        let Some(ending) = cause.ending(connection.terms.version) else { return };
        let mut bytes = match connection.carrier {
            Carrier::Stream => activity.outbox.into_wire(),
            Carrier::Http => activity.framing.replies,
            Carrier::WebSocket => closing_frames(activity.framing, activity.outbox.wire()),
        };
        bytes.truncate(if ending == Ending::Graceful { connection.credit as usize } else { 0 });
        self.closes.push(PendingClose { handle: self.below(connection.handle), bytes, ending });
    }

    /// Has TCP find out whether a silent client is still there. If not, its stream ends.
    pub fn probe(&mut self, slot: Slot, connections: &mut Connections, turn: &Turn) {
        // The supervisor finds a bridge that has stopped.
        if self.bridge(slot).is_some() {
            return;
        }
        let probe = Down::Probe { connection: self.below(connections[slot].handle) };
        let is_sent = self.channel.send(probe, &[]).is_ok();
        connections.set_timer(slot, turn.now + if is_sent { PROBE_AFTER } else { REVIEW_INTERVAL });
    }

    /// Tells the layers below whether to let new connections in.
    pub fn set_admission(&mut self, open: bool) {
        if open != self.is_admitting && self.channel.send(Down::Admission { open }, &[]).is_ok() {
            self.is_admitting = open;
        }
    }

    /// Sends what goes ahead of the connections' own bytes, and says whether those may follow.
    pub fn flush(&mut self, connections: &mut Connections) -> bool {
        self.parser.flush(connections);
        self.flush_bridges(connections);
        !self.has_lost_streams() && self.flush_closes().is_ok()
    }

    fn flush_bridges(&mut self, connections: &mut Connections) {
        for (slot, bridge) in (0..).map(Slot).zip(&mut self.bridges) {
            bridge.flush(slot, connections);
        }
    }

    fn flush_closes(&mut self) -> Result<(), bulkhead_ipc::Full> {
        let data_bytes = self.data_bytes();
        while let Some(PendingClose { handle, bytes, ending }) = self.closes.first_mut() {
            while !bytes.is_empty() {
                let length = bytes.len().min(data_bytes);
                let data = Down::Data { connection: *handle, cost: length as u32 };
                self.channel.send(data, &bytes[..length])?;
                bytes.drain(..length);
            }
            self.channel.send(Down::Close { connection: *handle, ending: *ending }, &[])?;
            self.closes.pop();
        }
        Ok(())
    }

    /// Whether the ring has room for one connection's flush: a pause or a resume, and data.
    pub fn has_room(&mut self) -> bool {
        self.channel.has_room(2, self.data_bytes())
    }

    /// Pauses or resumes a stream, and sends the replies of its WebSocket. Gives the bytes of MQTT
    /// that may be sent now, or `None` if such replies were in the way.
    pub fn begin_flush(&mut self, slot: Slot, connections: &mut Connections) -> Option<usize> {
        let connection = &mut connections[slot];
        if let Some(bridge) = self.bridge(slot) {
            return bridge.room().map(|room| room.min(connection.credit as usize));
        }
        let (handle, carrier) = (self.below(connection.handle), connection.carrier);
        let room = self.data_bytes().min(connection.credit as usize);
        let activity = connection.activity_mut()?;

        let pause = activity.input.needs_pause() || activity.framing.awaits_parser;
        if pause != activity.input.is_paused {
            let change = match pause {
                true => Down::Pause { connection: handle },
                false => Down::Resume { connection: handle },
            };
            if self.channel.send(change, &[]).is_ok() {
                activity.input.is_paused = pause;
            }
        }

        let replies = &mut activity.framing.replies;
        if replies.is_empty() {
            let header_bytes = if carrier == Carrier::Stream { 0 } else { MAX_FRAME_HEADER_BYTES };
            return Some(room.saturating_sub(header_bytes));
        }
        let length = replies.len().min(room);
        let data = Down::Data { connection: handle, cost: length as u32 };
        if length > 0 && self.channel.send(data, &replies[..length]).is_ok() {
            *replies = replies.split_off(length);
            connection.credit -= length as u32;
            connections.touch(slot);
        }
        None
    }

    /// Sends up to `room` bytes from the wire of a connection's outbox, and gives their number.
    pub fn send(&mut self, connection: &mut Connection, room: usize, turn: &mut Turn) -> usize {
        let (handle, is_framed) = (connection.handle, connection.carrier != Carrier::Stream);
        let Some((outbox, _)) = connection.outbox_and_terms() else { return 0 };
        let (length, mut header) = (outbox.wire().len().min(room), Default::default());
        let header = if is_framed { frame_header(length, &mut header) } else { &[] };
        let cost = (header.len() + length) as u32;
        let bytes = &outbox.wire()[..length];
        let mut send = || match self.bridge(Slot(handle.slot)) {
            Some(bridge) => bridge.send(bytes),
            None => {
                let data = Down::Data { connection: self.below(handle), cost };
                self.channel.send_parts(data, &[header, bytes])
            }
        };
        if length > 0 && send().is_ok() {
            outbox.advance(length, turn.now);
            connection.credit -= cost;
            turn.counters.bytes_sent += length as u64;
        }
        length
    }

    fn data_bytes(&self) -> usize {
        self.channel.max_tail_bytes().min(MAX_DATA_BYTES)
    }
}
