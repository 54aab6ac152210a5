//! The connector's side of one handshake: what tls-client is told next.

use core::time::Duration;

use bulkhead_ipc::{Channel, Instant};
use bulkhead_protocol_net::tls_client::{Answer, ClientCertificate, LinkNumber, Request};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// tls-client has not been told of it yet.
    Unbegun,
    /// tls-client owes an answer.
    Client,
    Server,
}

pub struct Handshake {
    link: LinkNumber,
    destination: u8,
    pub deadline: Instant,
    pub turn: Turn,
    /// Whether the server has sent a whole record.
    pub has_answered: bool,
    pub certificate: ClientCertificate,
}

impl Handshake {
    pub fn new(link: LinkNumber, destination: u8, now: Instant) -> Self {
        Self {
            link,
            destination,
            deadline: now + HANDSHAKE_TIMEOUT,
            turn: Turn::Unbegun,
            has_answered: false,
            certificate: ClientCertificate::NotRequested,
        }
    }

    /// Sends the request that is due, if there is room. Says whether that was the server's `record`.
    pub fn ask(
        &mut self,
        slot: u8,
        serial: u32,
        record: Option<&[u8]>,
        channel: &mut Channel<Request, Answer>,
    ) -> bool {
        let (link, destination) = (self.link, self.destination);
        let (request, tail) = match (self.turn, record) {
            (Turn::Unbegun, _) => (Request::Begin { slot, serial, link, destination }, &[][..]),
            (Turn::Server, Some(record)) => (Request::Record { slot, serial }, record),
            (Turn::Server, None) | (Turn::Client, _) => return false,
        };
        if channel.send(request, tail).is_err() {
            return false;
        }
        let was_record = self.turn == Turn::Server;
        self.turn = Turn::Client;
        self.has_answered |= was_record;
        was_record
    }
}
