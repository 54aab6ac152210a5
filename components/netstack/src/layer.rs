//! The layers above, and the stream protocol with them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_ipc::{
    Channel, Event, Inbox, Instant, Link, MAX_TAIL_BYTES, OutOfMemory, WORK_PER_PASS, Wiring,
};
use bulkhead_protocol_net::stream::{Down, Ending, Endpoint, Handle, Up};

use crate::connections::Connections;
use crate::deferral::Deferrals;
use crate::host::Host;
use crate::net::Remote;
use crate::owner::Owner;
use crate::tcp::{Connection, Flags};

/// The connections that may be in line for room in one ring. Others try again by their timers.
const MAX_WAITING: usize = 2048;
/// The failed claims that may await their answers: more than there can be handshakes under way.
const MAX_FAILED_CLAIMS: usize = 1 << 16;
/// The room at which waiting connections are woken: enough for any one message to them.
const WAKING_ROOM_BYTES: usize = crate::buffer::PAGE_BYTES;

pub struct Layers {
    pub handshake: Layer,
    pub record: Layer,
    pub monitor: Layer,
}

impl Layers {
    pub fn admit(&mut self, owner: Owner) -> bool {
        let has_room = |layer: &mut Layer| layer.admits && layer.channel.has_room(1, 0);
        match owner {
            Owner::Monitor => has_room(&mut self.monitor),
            Owner::Handshake
            | Owner::Releasing
            | Owner::Unclaimed
            | Owner::Record
            | Owner::Connector
            | Owner::Nobody => self.record.admits && has_room(&mut self.handshake),
        }
    }

    /// Whether a SYN that could be admitted is to be answered now.
    pub fn invite(&mut self, from: &Remote, now: Instant) -> bool {
        let source = Endpoint { address: from.address, port: 0 }.source();
        self.handshake.deferred.invites(source, now)
    }

    /// The layer that gets the bytes of a connection with that owner.
    pub fn reading(&mut self, owner: Owner) -> Option<&mut Layer> {
        match owner {
            Owner::Handshake => Some(&mut self.handshake),
            Owner::Record => Some(&mut self.record),
            Owner::Monitor => Some(&mut self.monitor),
            Owner::Releasing | Owner::Unclaimed | Owner::Connector | Owner::Nobody => None,
        }
    }

    /// Tells a connection's owner all that it should know. Returns whether the connection must try
    /// again by itself, because neither the ring nor its line had room.
    pub fn inform(&mut self, handle: Handle, connection: &mut Connection, host: &Host) -> bool {
        let layer = match connection.owner {
            Owner::Handshake | Owner::Releasing => &mut self.handshake,
            Owner::Record => &mut self.record,
            Owner::Monitor => &mut self.monitor,
            Owner::Unclaimed | Owner::Connector => return false,
            Owner::Nobody => {
                connection.drain(|_| true);
                return false;
            }
        };
        if layer.inform(handle, connection, host) || connection.flags.contains(Flags::WAITING) {
            return false;
        }
        if layer.waiting.len() == MAX_WAITING {
            return true;
        }
        connection.flags.insert(Flags::WAITING);
        layer.waiting.push_back(handle);
        false
    }
}

/// Why a layer's ring is no longer being read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Until the next event.
    Done,
    Unfinished,
    OutOfMemory,
    PeerRestarted,
}

pub struct Layer {
    channel: Channel<Up, Down>,
    /// The owner of the connections that it may speak of.
    role: Owner,
    admits: bool,
    deferred: Deferrals,
    waiting: VecDeque<Handle>,
    failed_claims: VecDeque<Handle>,
    /// A message that was read and found no memory. Nothing else is read before it is done.
    parked: Option<Down>,
    parked_tail: Vec<u8>,
}

impl Layer {
    /// A layer that this boot lacks admits nobody.
    pub fn attach(wiring: &mut Wiring, name: &str, role: Owner) -> Self {
        let link = wiring.link(name).ok();
        Self {
            admits: link.is_some(),
            deferred: Deferrals::new(),
            channel: Channel::new(link.unwrap_or_else(|| Link::pair(256).0)),
            role,
            waiting: VecDeque::with_capacity(MAX_WAITING),
            failed_claims: VecDeque::new(),
            parked: None,
            parked_tail: Vec::with_capacity(MAX_TAIL_BYTES),
        }
    }

    /// Returns whether there was room.
    pub fn send(&mut self, message: Up, tail: [&[u8]; 2]) -> bool {
        self.channel.send_parts(message, &tail).is_ok()
    }

    /// Returns whether the ring took everything.
    fn inform(&mut self, handle: Handle, connection: &mut Connection, host: &Host) -> bool {
        let mut complete = true;
        let mut send = |message, tail: [&[u8]; 2]| {
            complete = complete && self.send(message, tail);
            complete
        };
        if connection.owner == Owner::Releasing {
            if send(Up::Released { connection: handle }, [&[], &[]]) {
                connection.owner = Owner::Unclaimed;
                connection.flags.remove(Flags::WAITING);
            }
        } else if !connection.flags.contains(Flags::OWNER_KNOWS_END) {
            if !connection.flags.contains(Flags::PAUSED) {
                connection.drain(|bytes| send(Up::Data { connection: handle }, bytes));
            }
            if !connection.is_drained() {
                let credit = |bytes| Up::Credit { connection: handle, bytes };
                connection.top_up_credit(host, |bytes| send(credit(bytes), [&[], &[]]));
            } else if send(Up::Closed { connection: handle }, [&[], &[]]) {
                connection.flags.insert(Flags::OWNER_KNOWS_END);
            }
        }
        complete
    }

    /// The next connection that waited for room, if there is room now.
    pub fn next_waiting(&mut self, connections: &mut Connections) -> Option<u32> {
        while !self.waiting.is_empty() && self.channel.has_room(1, WAKING_ROOM_BYTES) {
            let handle = self.waiting.pop_front()?;
            if let Some(connection) = connections.named(handle) {
                connection.flags.remove(Flags::WAITING);
                return Some(handle.slot);
            }
        }
        None
    }

    pub fn read(
        &mut self,
        inbox: &mut Inbox,
        connections: &mut Connections,
        host: &mut Host,
    ) -> Reading {
        if let Some(message) = self.parked {
            let tail = core::mem::take(&mut self.parked_tail);
            let outcome = self.obey(message, &tail, connections, host);
            self.parked_tail = tail;
            if outcome.is_err() {
                return Reading::OutOfMemory;
            }
            self.parked = None;
        }
        for _ in 0..WORK_PER_PASS {
            self.answer_failed_claims();
            match self.channel.receive(inbox) {
                None => return Reading::Done,
                Some(Event::PeerRestarted) => {
                    self.admits = true;
                    self.deferred.clear();
                    self.failed_claims.clear();
                    return Reading::PeerRestarted;
                }
                Some(Event::Message(_, tail)) if tail.len() > MAX_TAIL_BYTES => {
                    self.channel.reject_peer();
                }
                Some(Event::Message(message, tail)) => {
                    if self.obey(message, tail, connections, host).is_err() {
                        self.parked = Some(message);
                        self.parked_tail.clear();
                        self.parked_tail.extend_from_slice(tail);
                        return Reading::OutOfMemory;
                    }
                }
            }
        }
        Reading::Unfinished
    }

    fn answer_failed_claims(&mut self) {
        while let Some(&connection) = self.failed_claims.front()
            && self.send(Up::Closed { connection }, [&[], &[]])
        {
            self.failed_claims.pop_front();
        }
    }

    fn obey(
        &mut self,
        message: Down,
        tail: &[u8],
        connections: &mut Connections,
        host: &mut Host,
    ) -> Result<(), OutOfMemory> {
        let handle = match message {
            Down::Admission { open } => {
                self.admits = open;
                return Ok(());
            }
            Down::Defer { source, is_deferred } => {
                self.deferred.set(source, is_deferred, host.now);
                return Ok(());
            }
            Down::Data { connection, .. }
            | Down::Pause { connection }
            | Down::Resume { connection }
            | Down::Close { connection, .. }
            | Down::Probe { connection }
            | Down::Release { connection }
            | Down::Claim { connection } => connection,
        };
        let claims = self.role == Owner::Record && matches!(message, Down::Claim { .. });
        let required = if claims { Owner::Unclaimed } else { self.role };
        let Some(connection) = connections.named(handle).filter(|it| it.owner == required) else {
            if claims && self.failed_claims.len() == MAX_FAILED_CLAIMS {
                self.channel.reject_peer();
            } else if claims {
                self.failed_claims.try_reserve(1)?;
                self.failed_claims.push_back(handle);
            }
            host.counters.messages_ignored += 1;
            return Ok(());
        };
        match message {
            Down::Data { cost, .. } => connection.write(tail, cost, host)?,
            Down::Pause { .. } => connection.flags.insert(Flags::PAUSED),
            Down::Resume { .. } => connection.flags.remove(Flags::PAUSED),
            Down::Close { ending: Ending::Graceful, .. } => connection.close(host),
            Down::Close { ending: Ending::Abort, .. } => connection.abort(),
            Down::Probe { .. } => connection.begin_probing(host),
            Down::Claim { .. } if claims => connection.claim(),
            Down::Release { .. } if self.role == Owner::Handshake => {
                // If it crossed `Closed`, that is its answer, and a `Close` will follow.
                if !connection.flags.contains(Flags::OWNER_KNOWS_END) {
                    connection.release(host);
                }
            }
            Down::Claim { .. }
            | Down::Release { .. }
            | Down::Admission { .. }
            | Down::Defer { .. } => host.counters.messages_ignored += 1,
        }
        connections.schedule(handle.slot);
        Ok(())
    }
}
