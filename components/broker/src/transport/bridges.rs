//! The channels from this core's bridges. Each carries one connection, which has the slot with the
//! channel's index.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Event, Full, Inbox, Link, Tail};
use bulkhead_protocol_mqtt::bridge::{FromShard, MAX_REASON_BYTES, MAX_STATE_BYTES, ToShard};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;

use super::event::{BridgeRequest, StreamEvent};
use crate::connections::Connections;
use crate::turn::Turn;
use crate::violation::Violation;

pub struct BridgeChannel {
    /// Of the instance at its other end.
    number: u8,
    channel: Channel<FromShard, ToShard>,
    /// The bridge is not heard until it has read these, so they cannot pile up.
    unsent: VecDeque<(FromShard, Vec<u8>)>,
    /// Its connection has something to send, and the ring had no room.
    is_blocked: bool,
    /// It has closed its connection, which has yet to have its last turn.
    has_ended: bool,
    awaits_store: bool,
}

impl BridgeChannel {
    pub fn new(number: u8, link: Link) -> Self {
        Self {
            number,
            channel: Channel::new(link),
            unsent: VecDeque::new(),
            is_blocked: false,
            has_ended: false,
            awaits_store: false,
        }
    }

    pub fn receive<'a>(
        &mut self,
        slot: Slot,
        inbox: &'a mut Inbox,
        connections: &mut Connections,
        turn: &mut Turn,
    ) -> Option<StreamEvent<'a>> {
        self.flush(slot, connections);
        let activity = connections.get(slot).and_then(|connection| connection.activity());
        let is_paused = activity.is_some_and(|activity| activity.input.needs_pause());
        if (is_paused || self.has_ended || !self.unsent.is_empty())
            && !self.channel.peer_has_restarted()
        {
            return None;
        }
        if let Event::Message(message, tail) = self.channel.receive(inbox)? {
            match self.on_message(slot, message, tail, connections) {
                Ok(event) => return Some(event),
                Err(violation) => {
                    turn.note_violation(violation);
                    self.channel.reject_peer();
                }
            }
        }
        self.unsent.clear();
        Some(connections.get(slot).map_or(StreamEvent::Handled, |_| StreamEvent::Lost(slot)))
    }

    fn on_message<'a>(
        &mut self,
        slot: Slot,
        message: ToShard,
        tail: &'a [u8],
        connections: &mut Connections,
    ) -> Result<StreamEvent<'a>, Violation> {
        let is_open = connections.get(slot).is_some();
        let request = match message {
            ToShard::Open if is_open => return Err(Violation::SlotInUse),
            ToShard::Open => return Ok(StreamEvent::BridgeOpened { slot, number: self.number }),
            // It has yet to hear that the shard has closed the connection.
            _ if !is_open => return Ok(StreamEvent::Handled),
            ToShard::Data => return Ok(StreamEvent::Data(slot, Tail::Short(tail))),
            ToShard::Credit { bytes } => {
                connections.add_credit(slot, bytes);
                return Ok(StreamEvent::Handled);
            }
            ToShard::Close => {
                self.has_ended = true;
                return Ok(StreamEvent::Ended(slot));
            }
            ToShard::SetAside { packet_id } => {
                let reason = str::from_utf8(tail).ok().filter(|it| it.len() <= MAX_REASON_BYTES);
                BridgeRequest::SetAside(packet_id, reason.ok_or(Violation::InvalidBridgeRequest)?)
            }
            ToShard::Start => BridgeRequest::Start,
            ToShard::Resume => BridgeRequest::Resume,
            ToShard::ReadState | ToShard::KeepState { .. }
                if self.awaits_store || tail.len() > MAX_STATE_BYTES =>
            {
                return Err(Violation::InvalidBridgeRequest);
            }
            ToShard::ReadState => {
                self.awaits_store = true;
                BridgeRequest::ReadState
            }
            ToShard::KeepState { is_new_session } => {
                self.awaits_store = true;
                BridgeRequest::KeepState { state: tail, is_new_session }
            }
        };
        Ok(StreamEvent::BridgeRequest(slot, request))
    }

    /// Answers the request that it waits for.
    pub fn answer(&mut self, message: FromShard, tail: Vec<u8>) {
        self.awaits_store = false;
        self.unsent.push_back((message, tail));
    }

    /// Its connection has gone. `last_bytes` is `None` if the bridge need not be told.
    pub fn close(&mut self, last_bytes: Option<&[u8]>) {
        (self.is_blocked, self.has_ended, self.awaits_store) = (false, false, false);
        let Some(last_bytes) = last_bytes else { return };
        let pieces = last_bytes.chunks(self.data_bytes());
        self.unsent.extend(pieces.map(|piece| (FromShard::Data, piece.to_vec())));
        self.unsent.push_back((FromShard::Closed, Vec::new()));
    }

    pub fn flush(&mut self, slot: Slot, connections: &mut Connections) {
        while let Some((message, tail)) = self.unsent.front() {
            if self.channel.send(*message, tail).is_err() {
                return;
            }
            self.unsent.pop_front();
        }
        if self.is_blocked && self.room().is_some() {
            connections.touch(slot);
        }
    }

    /// How much may be sent now. If nothing, the connection is flushed again when there is room.
    pub fn room(&mut self) -> Option<usize> {
        let bytes = self.data_bytes();
        self.is_blocked = !self.unsent.is_empty() || !self.channel.has_room(1, bytes);
        (!self.is_blocked).then_some(bytes)
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<(), Full> {
        self.channel.send(FromShard::Data, bytes)
    }

    fn data_bytes(&self) -> usize {
        self.channel.max_tail_bytes().min(MAX_DATA_BYTES)
    }
}
