//! A connector whose far end the test plays.

use std::collections::VecDeque;

use bulkhead_ipc::{Channel, Event, Inbox, Link, Wiring};
use bulkhead_protocol_net::outbound::{Cause, FromConnector, ToConnector, WINDOW_BYTES};
use bulkhead_protocol_net::stream::{Ending, MAX_DATA_BYTES};

const RING_BYTES: usize = 32 * 1024;
/// What the link may write before the test takes any of it.
const BUFFER_BYTES: usize = 64 * 1024;

/// A link's wish for a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub destination: u8,
    pub after_greeting: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Closed,
    Asked(Request),
    Greeting,
    Open,
}

#[derive(Default)]
struct Stream {
    number: u32,
    phase: Phase,
    to_link: VecDeque<(FromConnector, Vec<u8>)>,
    window_bytes: usize,
    from_link: Vec<u8>,
    /// What the link has not spent.
    credit_bytes: usize,
    ending: Option<Ending>,
}

/// Nothing moves except in [`Self::poll`]. It panics if the link breaks the protocol.
pub struct FakeConnector {
    link: Channel<FromConnector, ToConnector>,
    inbox: Inbox,
    stream: Stream,
    /// Every request so far.
    pub requests: Vec<Request>,
}

impl FakeConnector {
    /// Adds the channel `outbound` to a link's wiring.
    pub fn attach(wiring: &mut Wiring) -> Self {
        let (near, far) = Link::pair(RING_BYTES);
        wiring.add_link("outbound", "connector", 0, near);
        Self::on(far)
    }

    pub fn on(link: Link) -> Self {
        Self {
            link: Channel::new(link),
            inbox: Inbox::default(),
            stream: Stream::default(),
            requests: Vec::new(),
        }
    }

    /// The request that waits for [`Self::accept`], [`Self::accept_before_tls`] or [`Self::end`].
    pub fn request(&self) -> Option<Request> {
        match self.stream.phase {
            Phase::Asked(request) => Some(request),
            Phase::Closed | Phase::Greeting | Phase::Open => None,
        }
    }

    pub fn accept(&mut self) {
        assert!(self.request().is_some(), "the link has asked for no stream");
        self.stream.open();
    }

    /// As for a destination with TLS whose greeting comes first. It opens when the link starts TLS.
    pub fn accept_before_tls(&mut self) {
        assert!(self.request().is_some_and(|it| it.after_greeting), "the link wants no greeting");
        self.stream.phase = Phase::Greeting;
        let greeting = FromConnector::Greeting { stream: self.stream.number };
        self.stream.to_link.push_back((greeting, Vec::new()));
    }

    /// Refuses the request, or ends the stream after all that was sent.
    pub fn end(&mut self, cause: Cause) {
        self.stream.phase = Phase::Closed;
        let ended = FromConnector::Ended { stream: self.stream.number, cause };
        self.stream.to_link.push_back((ended, Vec::new()));
    }

    pub fn is_open(&self) -> bool {
        self.stream.phase == Phase::Open
    }

    /// How the link has closed its latest stream, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.stream.ending
    }

    /// Queues bytes for the link, however many.
    pub fn send(&mut self, bytes: &[u8]) {
        let data = FromConnector::Data { stream: self.stream.number };
        let pieces = bytes.chunks(self.link.max_tail_bytes().min(MAX_DATA_BYTES));
        self.stream.to_link.extend(pieces.map(|piece| (data, piece.to_vec())));
    }

    /// Whether all that was sent is in the link's ring.
    pub fn is_flushed(&self) -> bool {
        self.stream.to_link.is_empty()
    }

    /// What the link has written on its latest stream since the last call. A test that does not
    /// call this is a peer that does not read.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.stream.from_link)
    }

    /// Loses the stream, as a fault of the connector does.
    pub fn restart(&mut self) {
        let old = std::mem::replace(&mut self.link, Channel::new(Link::pair(128).0));
        self.link = Channel::new(old.into_link().restarted());
        self.stream = Stream::default();
    }

    /// Says whether anything has moved.
    pub fn poll(&mut self) -> bool {
        let mut has_moved = false;
        while let Some(event) = self.link.receive(&mut self.inbox) {
            has_moved = true;
            match event {
                Event::PeerRestarted => self.stream = Stream::default(),
                Event::Message(message, tail) => {
                    self.requests.extend(self.stream.hear(message, tail));
                }
            }
        }
        has_moved | self.stream.tell(&mut self.link)
    }
}

impl Stream {
    fn open(&mut self) {
        self.phase = Phase::Open;
        self.to_link.push_back((FromConnector::Opened { stream: self.number }, Vec::new()));
    }

    fn hear(&mut self, message: ToConnector, tail: &[u8]) -> Option<Request> {
        match message {
            ToConnector::Open { stream, destination, after_greeting } => {
                let request = Request { destination, after_greeting };
                *self = Self {
                    number: stream,
                    phase: Phase::Asked(request),
                    window_bytes: WINDOW_BYTES as usize,
                    ..Self::default()
                };
                return Some(request);
            }
            ToConnector::StartTls { stream }
            | ToConnector::Data { stream }
            | ToConnector::Credit { stream, .. }
            | ToConnector::Close { stream, .. }
                if stream != self.number => {}
            ToConnector::StartTls { .. } => {
                if self.phase == Phase::Greeting {
                    self.open();
                }
            }
            ToConnector::Data { .. } => {
                self.credit_bytes = self.credit_bytes.checked_sub(tail.len()).expect("credit");
                self.from_link.extend_from_slice(tail);
            }
            ToConnector::Credit { bytes, .. } => self.window_bytes += bytes as usize,
            ToConnector::Close { ending, .. } => {
                (self.phase, self.ending) = (Phase::Closed, Some(ending));
                self.to_link.clear();
            }
        }
        None
    }

    fn tell(&mut self, link: &mut Channel<FromConnector, ToConnector>) -> bool {
        let mut has_moved = false;
        while let Some((message, tail)) = self.to_link.front_mut() {
            let length = tail.len().min(self.window_bytes);
            if (length == 0 && !tail.is_empty()) || link.send(*message, &tail[..length]).is_err() {
                break;
            }
            self.window_bytes -= length;
            tail.drain(..length);
            if tail.is_empty() {
                self.to_link.pop_front();
            }
            has_moved = true;
        }
        let free_bytes = BUFFER_BYTES - self.credit_bytes - self.from_link.len();
        let credit = FromConnector::Credit { stream: self.number, bytes: free_bytes as u32 };
        if self.phase == Phase::Open && free_bytes > 0 && link.send(credit, &[]).is_ok() {
            self.credit_bytes += free_bytes;
            has_moved = true;
        }
        has_moved
    }
}
