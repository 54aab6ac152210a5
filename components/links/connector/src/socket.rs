//! One slot's TCP connection, on the channel to the netstack.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use bulkhead_protocol_net::connections::{FromTcp, Reason, StreamId, ToTcp, WINDOW_BYTES};
use bulkhead_protocol_net::stream::{Ending, INITIAL_CREDIT_BYTES, MAX_DATA_BYTES};
use bulkhead_settings::{Host, Permit};

use crate::peers::Netstack;

/// Credit goes back in steps of this size.
const CREDIT_STEP_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Connecting,
    Connected,
    Ended { was_connected: bool, reason: Reason },
}

/// The netstack has sent data that it had no credit for.
pub struct Overdrawn;

pub struct Socket {
    id: StreamId,
    state: State,
    /// It found no room in the ring, and must precede the next `Connect`.
    unsent_close: Option<ToTcp>,
    credit_bytes: usize,
    received: Vec<u8>,
    /// Consumed, and not yet given back to the netstack as credit.
    owed_bytes: usize,
}

impl Socket {
    pub fn new(slot: usize) -> Self {
        Self {
            id: StreamId { slot: slot as u32, number: 0 },
            state: State::Closed,
            unsent_close: None,
            credit_bytes: 0,
            received: Vec::new(),
            owed_bytes: 0,
        }
    }

    /// It also numbers the stream's TLS.
    pub fn slot(&self) -> usize {
        self.id.slot as usize
    }

    /// Says whether the ring had room.
    pub fn connect(&mut self, permit: &Permit, address: IpAddr, netstack: &mut Netstack) -> bool {
        self.flush(netstack);
        let stream = StreamId { number: self.id.number.wrapping_add(1), ..self.id };
        let to = SocketAddr::new(address, permit.destination.port).into();
        let name = match &permit.destination.host {
            Host::Address(_) => "",
            Host::Name(name) => name,
        };
        let connect = ToTcp::Connect { stream, to, has_tls: permit.has_tls };
        if self.unsent_close.is_some() || netstack.send(connect, name.as_bytes()).is_err() {
            return false;
        }
        *self = Self {
            id: stream,
            state: State::Connecting,
            credit_bytes: INITIAL_CREDIT_BYTES as usize,
            ..Self::new(self.slot())
        };
        true
    }

    /// It stays true after the end.
    pub fn has_connected(&self) -> bool {
        matches!(self.state, State::Connected | State::Ended { was_connected: true, .. })
    }

    /// Some of [`Self::received`] may still be unread.
    pub fn end(&self) -> Option<Reason> {
        match self.state {
            State::Ended { reason, .. } => Some(reason),
            State::Closed | State::Connecting | State::Connected => None,
        }
    }

    pub fn hear(
        &mut self,
        stream: StreamId,
        message: FromTcp,
        tail: &[u8],
    ) -> Result<(), Overdrawn> {
        if stream != self.id || !matches!(self.state, State::Connecting | State::Connected) {
            return Ok(());
        }
        match message {
            FromTcp::Connected { .. } => self.state = State::Connected,
            FromTcp::Data { .. } => {
                if self.received.len() + self.owed_bytes + tail.len() > WINDOW_BYTES as usize {
                    return Err(Overdrawn);
                }
                self.received.reserve_exact(WINDOW_BYTES as usize - self.received.len());
                self.received.extend_from_slice(tail);
            }
            FromTcp::Credit { bytes, .. } => {
                self.credit_bytes = self.credit_bytes.saturating_add(bytes as usize);
            }
            FromTcp::Ended { reason, .. } => {
                self.state = State::Ended { was_connected: self.has_connected(), reason };
            }
        }
        Ok(())
    }

    pub fn received(&self) -> &[u8] {
        &self.received
    }

    pub fn consume(&mut self, bytes: usize) {
        self.received.drain(..bytes);
        self.owed_bytes += bytes;
    }

    /// Sends as much as credit and the ring allow, and says how much that was.
    pub fn send(&mut self, bytes: &[u8], netstack: &mut Netstack) -> usize {
        if self.state != State::Connected {
            return 0;
        }
        let allowed = &bytes[..bytes.len().min(self.credit_bytes)];
        let mut sent_bytes = 0;
        for piece in allowed.chunks(netstack.max_tail_bytes().min(MAX_DATA_BYTES)) {
            if netstack.send(ToTcp::Data { stream: self.id }, piece).is_err() {
                break;
            }
            sent_bytes += piece.len();
        }
        self.credit_bytes -= sent_bytes;
        sent_bytes
    }

    pub fn close(&mut self, ending: Ending) {
        if matches!(self.state, State::Connecting | State::Connected) {
            self.unsent_close = Some(ToTcp::Close { stream: self.id, ending });
        }
        (self.state, self.received) = (State::Closed, Vec::new());
    }

    /// Sends the credit or the `Close` that is due.
    pub fn flush(&mut self, netstack: &mut Netstack) {
        self.unsent_close.take_if(|close| netstack.send(*close, &[]).is_ok());
        if self.state == State::Connected && self.owed_bytes >= CREDIT_STEP_BYTES {
            let credit = ToTcp::Credit { stream: self.id, bytes: self.owed_bytes as u32 };
            if netstack.send(credit, &[]).is_ok() {
                self.owed_bytes = 0;
            }
        }
    }
}
