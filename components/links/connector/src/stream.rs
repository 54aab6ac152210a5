//! One stream of a link, from its request to its end: it moves the bytes, through TLS if there is any.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use bulkhead_connector_tls::{self as tls, State};
use bulkhead_ipc::Instant;
use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::names::FromDns;
use bulkhead_protocol_net::outbound::{Cause, FromConnector};
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;
use bulkhead_settings::{Host, LinkInstance, Permit};

use crate::dial::{Dial, Progress};
use crate::failure::{Failure, describe};
use crate::link_side::{Link, LinkSide};
use crate::peers::Peers;
use crate::socket::Socket;

/// How long what a link has written before it closed may take to reach the netstack.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// No more is sealed while a record waits. Beyond this much, no more is read either, since a server
/// that reads nothing could otherwise ask for answers without end.
const MAX_CIPHERTEXT_BYTES: usize = 2 * MAX_DATA_BYTES + 4096;

enum Phase {
    Dialling(Dial),
    /// TCP is established, and the link is yet to be told.
    Connected,
    /// The link reads the plain greeting of a destination with TLS.
    Greeting,
    StartingTls,
    Handshaking,
    Open,
    /// The link has closed it, and what it has written still goes out.
    Closing {
        deadline: Instant,
        has_ended_tls: bool,
    },
}

pub enum End {
    /// All that the link has written before it closed is with the netstack.
    Delivered,
    Failed(Failure),
}

pub struct Stream {
    pub link_side: LinkSide,
    pub permit: Permit,
    /// The link, and the destination's index in its settings.
    pub destination: (LinkInstance, u8),
    after_greeting: bool,
    phase: Phase,
    tls_knows_end: bool,
    /// For the operator, once it has an address.
    peer: String,
    /// How many of the name's addresses were tried before one took the connection.
    unreached_addresses: usize,
    /// The server has sent data since the stream has opened.
    has_answered: bool,
}

impl Stream {
    pub fn new(
        link_side: LinkSide,
        permit: Permit,
        destination: (LinkInstance, u8),
        after_greeting: bool,
        dial: Dial,
    ) -> Self {
        let (phase, peer) = (Phase::Dialling(dial), String::new());
        Self {
            link_side,
            permit,
            destination,
            after_greeting,
            phase,
            tls_knows_end: false,
            peer,
            unreached_addresses: 0,
            has_answered: false,
        }
    }

    pub fn has_opened(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Closing { .. })
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    /// How many of the name's addresses have failed it. One that takes the connection and then says
    /// nothing has failed too: a server that hangs does that, and so does a proxy without a server.
    pub fn failed_addresses(&self) -> usize {
        let has_connected = !matches!(self.phase, Phase::Dialling(_));
        self.unreached_addresses + usize::from(has_connected && !self.has_answered)
    }

    pub fn hear_dns(&mut self, name: &[u8], answer: FromDns, now: Instant) {
        if let Phase::Dialling(dial) = &mut self.phase
            && matches!(&self.permit.destination.host, Host::Name(own) if own.as_bytes() == name)
        {
            dial.hear_dns(answer, now);
        }
    }

    pub fn dns_has_restarted(&mut self) {
        if let Phase::Dialling(dial) = &mut self.phase {
            dial.dns_has_restarted();
        }
    }

    /// What is left of the greeting is dropped, or it could pass for authentic later.
    pub fn start_tls(&mut self, socket: &mut Socket) {
        if matches!(self.phase, Phase::Greeting) {
            socket.consume(socket.received().len());
            self.phase = Phase::StartingTls;
        }
    }

    /// Says whether it goes on for a while, to deliver what was written.
    pub fn close(&mut self, now: Instant) -> bool {
        if matches!(self.phase, Phase::Open) {
            self.phase = Phase::Closing { deadline: now + CLOSE_TIMEOUT, has_ended_tls: false };
        }
        self.is_closing()
    }

    /// Does all that can be done now, and gives its deadline, if it has one.
    pub fn advance(
        &mut self,
        link: &mut Link,
        socket: &mut Socket,
        peers: &mut Peers,
        now: Instant,
    ) -> Result<Option<Instant>, End> {
        if let Phase::Dialling(dial) = &mut self.phase {
            match dial.advance(&self.permit, socket, peers, now).map_err(End::Failed)? {
                Progress::Until(deadline) => return Ok(Some(deadline)),
                Progress::Connected { address, failed } => {
                    self.peer = describe(&self.permit.destination, address);
                    (self.phase, self.unreached_addresses) = (Phase::Connected, failed);
                }
            }
        }
        self.establish(link, socket, peers, now);
        match self.phase {
            Phase::Dialling(_) | Phase::Connected | Phase::StartingTls => return Ok(None),
            Phase::Handshaking | Phase::Open | Phase::Closing { .. } if self.permit.has_tls => {
                self.relay_tls(link, socket, peers)?;
            }
            Phase::Greeting | Phase::Handshaking | Phase::Open | Phase::Closing { .. } => {
                self.relay_plain(link, socket, peers)?;
            }
        }
        if matches!(self.phase, Phase::Open) {
            self.link_side.top_up_credit(link);
        }
        let Phase::Closing { deadline, .. } = self.phase else { return Ok(None) };
        if now >= deadline {
            return Err(End::Failed(Failure::of_tcp(Reason::Unresponsive, &self.peer)));
        }
        Ok(Some(deadline))
    }

    /// Takes the steps between TCP's opening and the stream's.
    fn establish(&mut self, link: &mut Link, socket: &Socket, peers: &mut Peers, now: Instant) {
        let stream = self.link_side.stream;
        let is_established = match self.phase {
            Phase::Connected if !self.permit.has_tls => true,
            Phase::Connected if self.after_greeting => {
                if link.send(FromConnector::Greeting { stream }, &[]).is_ok() {
                    self.phase = Phase::Greeting;
                }
                false
            }
            Phase::Connected | Phase::StartingTls => {
                let (instance, destination) = self.destination;
                peers.tls.begin(socket.slot(), instance, destination, now);
                (self.phase, peers.has_work_for_tls) = (Phase::Handshaking, true);
                false
            }
            Phase::Handshaking => {
                let state = peers.tls.stream(socket.slot()).map(|tls| tls.state());
                state == Some(State::Open)
            }
            Phase::Dialling(_) | Phase::Greeting | Phase::Open | Phase::Closing { .. } => false,
        };
        if is_established && link.send(FromConnector::Opened { stream }, &[]).is_ok() {
            self.phase = Phase::Open;
            peers.counters.streams_opened += 1;
        }
    }

    /// Says how much the link has taken. One that has closed the stream wants none of it.
    fn deliver(&mut self, bytes: &[u8], link: &mut Link) -> usize {
        self.has_answered |= self.has_opened() && !bytes.is_empty();
        match self.phase {
            Phase::Greeting | Phase::Open => self.link_side.deliver(bytes, link),
            Phase::Closing { .. } => bytes.len(),
            Phase::Dialling(_) | Phase::Connected | Phase::StartingTls | Phase::Handshaking => 0,
        }
    }

    fn relay_plain(
        &mut self,
        link: &mut Link,
        socket: &mut Socket,
        peers: &mut Peers,
    ) -> Result<(), End> {
        let delivered_bytes = self.deliver(socket.received(), link);
        socket.consume(delivered_bytes);
        peers.counters.link_bytes_received += delivered_bytes as u64;

        let sent_bytes = socket.send(self.link_side.written(), &mut peers.netstack);
        self.link_side.consume(sent_bytes);
        peers.counters.link_bytes_sent += sent_bytes as u64;

        if self.is_closing() && self.link_side.written().is_empty() {
            return Err(End::Delivered);
        }
        match socket.end() {
            Some(reason) if socket.received().is_empty() => {
                Err(End::Failed(Failure::of_tcp(reason, &self.peer)))
            }
            Some(_) | None => Ok(()),
        }
    }

    fn relay_tls(
        &mut self,
        link: &mut Link,
        socket: &mut Socket,
        peers: &mut Peers,
    ) -> Result<(), End> {
        let Peers { tls, netstack, counters, has_work_for_tls, .. } = peers;
        let tls = tls.stream(socket.slot()).expect("its handshake has begun");
        // Each round moves bytes out of a buffer that nothing refills meanwhile.
        loop {
            let sent_bytes = socket.send(tls.ciphertext(), netstack);
            tls.sent(sent_bytes);
            let delivered_bytes = self.deliver(tls.plaintext(), link);
            tls.consume(delivered_bytes);
            counters.link_bytes_received += delivered_bytes as u64;
            let sealed_bytes = self.seal(tls);
            counters.link_bytes_sent += sealed_bytes as u64;
            let was_handshaking = tls.state() == State::Handshaking;
            let is_fed = self.feed(tls, socket);
            *has_work_for_tls |= is_fed && was_handshaking;
            if sent_bytes + delivered_bytes + sealed_bytes == 0 && !is_fed && !self.end_tls(tls) {
                break;
            }
        }
        if matches!(self.phase, Phase::Closing { has_ended_tls: true, .. })
            && tls.ciphertext().is_empty()
        {
            return Err(End::Delivered);
        }
        let peer = &self.peer;
        let failure = match (tls.state(), socket.end()) {
            (State::Handshaking | State::Open, _) => return Ok(()),
            (State::Closed, _) => {
                tls.close();
                let sent_bytes = socket.send(tls.ciphertext(), netstack);
                tls.sent(sent_bytes);
                Failure::of_tcp(Reason::Finished, peer)
            }
            (State::Truncated, Some(Reason::Finished) | None) => Failure::new(
                Cause::Reset,
                format!("{peer} closed the connection without ending TLS"),
            ),
            (State::Truncated, Some(reason)) => Failure::of_tcp(reason, peer),
            (State::Failed(_), Some(reason))
                if !matches!(reason, Reason::Finished | Reason::Reset) =>
            {
                Failure::of_tcp(reason, peer)
            }
            (State::Failed(sentence), _) => {
                Failure::new(Cause::Tls, format!("TLS with {peer} failed: {sentence}"))
            }
        };
        Err(End::Failed(failure))
    }

    /// Makes one record of what the link has written, and says how much that was.
    fn seal(&mut self, tls: &mut tls::Stream) -> usize {
        let written = self.link_side.written();
        if written.is_empty() || tls.state() != State::Open || !tls.ciphertext().is_empty() {
            return 0;
        }
        let length = written.len().min(MAX_DATA_BYTES);
        tls.send(&written[..length]);
        self.link_side.consume(length);
        length
    }

    /// Gives TLS the next bytes from TCP, or its end. Says whether there was anything to give.
    fn feed(&mut self, tls: &mut tls::Stream, socket: &mut Socket) -> bool {
        let has_ended = socket.end().is_some();
        if !tls.wants_input() || (tls.ciphertext().len() > MAX_CIPHERTEXT_BYTES && !has_ended) {
            return false;
        }
        let length = socket.received().len().min(MAX_DATA_BYTES);
        if length > 0 {
            tls.receive(&socket.received()[..length]);
            socket.consume(length);
            return true;
        }
        let is_news = has_ended && !self.tls_knows_end;
        if is_news {
            tls.receive_end();
            self.tls_knows_end = true;
        }
        is_news
    }

    /// Queues close_notify behind the last that a link has written. Says whether it has done so now.
    fn end_tls(&mut self, tls: &mut tls::Stream) -> bool {
        let Phase::Closing { has_ended_tls, .. } = &mut self.phase else { return false };
        let is_due = !*has_ended_tls && self.link_side.written().is_empty();
        if is_due {
            tls.close();
            *has_ended_tls = true;
        }
        is_due
    }
}
