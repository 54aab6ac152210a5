//! The three channels, and whether a step would find room in them.

use bulkhead_ipc::{Channel, MAX_TAIL_BYTES, Protocol, Refusal, Wiring};
use bulkhead_protocol_net::stream::{Down, Handle, Up};
use bulkhead_protocol_net::tls::{Handover, Receipt};

use crate::counters::Counters;
use crate::framing::MAX_SEALED_BYTES;

pub struct Peers {
    pub netstack: Channel<Down, Up>,
    pub broker: Channel<Up, Down>,
    pub handshake: Channel<Receipt, Handover>,
    owes_all_closed: bool,
}

impl Peers {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        Ok(Self {
            netstack: wiring.channel("ciphertext")?,
            broker: wiring.channel("plaintext")?,
            handshake: wiring.channel("keys")?,
            owes_all_closed: false,
        })
    }

    /// The broker is told so before it hears anything else.
    pub fn announce_all_closed(&mut self) {
        self.owes_all_closed = true;
    }

    /// Whether all that one step can cause would fit: a record that it completes, the records
    /// that lie wholly within it, and the end of the stream.
    pub fn broker_has_room(&mut self) -> bool {
        if self.owes_all_closed {
            self.owes_all_closed = self.broker.send(Up::AllClosed, &[]).is_err();
        }
        !self.owes_all_closed && self.broker.has_room(5, 2 * MAX_TAIL_BYTES)
    }

    /// Whether all that one step can cause would fit: records in two messages, or an alert and a
    /// `Close`.
    pub fn netstack_has_room(&mut self) -> bool {
        self.netstack.has_room(2, MAX_SEALED_BYTES)
    }

    /// Lets the handshake close a connection that had ended before its adoption.
    pub fn vacate(&mut self, connection: Handle, counters: &mut Counters) {
        // Without the receipt, the handshake closes it at its deadline.
        let sent = self.handshake.send(Receipt::Vacated { connection }, &[]);
        counters.unread_receipts += u64::from(sent.is_err());
    }
}

/// Sends a message for which room was checked. That fails only if the peer has broken its ring
/// since, and then its restart ends every connection.
pub fn send_reserved<Tx: Protocol, Rx: Protocol>(
    channel: &mut Channel<Tx, Rx>,
    message: Tx,
    tail: &[u8],
) {
    let sent = channel.send(message, tail);
    debug_assert!(sent.is_ok() || channel.violation().is_some());
}
