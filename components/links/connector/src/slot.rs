//! One instance of a link: what it may connect to, what it asks for, and its one stream.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{Context, Event, Instant, Wake};
use bulkhead_protocol_net::outbound::{Cause, FromConnector, MAX_EXPLANATION_BYTES, ToConnector};
use bulkhead_protocol_net::stream::Ending;
use bulkhead_rate_limit::{Limiter, Rate};
use bulkhead_settings::{ConnectorPart, Host, LinkInstance, Permit};

use crate::dial::Dial;
use crate::failure::Failure;
use crate::link_side::{Link, LinkSide};
use crate::peers::Peers;
use crate::socket::Socket;
use crate::stream::{End, Stream};

/// With the stream's buffers, this bounds the work of one turn.
const MESSAGES_PER_TURN: usize = 32;
/// Enough for a webhook that closes the connection after each request. A faster link waits.
const OPENS: Rate = Rate::new(Duration::from_millis(10), 10);

/// An `Open` that waits for the rate limit.
#[derive(Clone, Copy)]
struct Request {
    stream: u32,
    destination: u8,
    after_greeting: bool,
}

pub struct Slot {
    link: Link,
    /// The planner names the peer of each channel, so no link can pass for another.
    instance: Option<LinkInstance>,
    /// Its destinations, in the order of its settings.
    permits: Vec<Permit>,
    opens: Limiter,
    request: Option<Request>,
    pub socket: Socket,
    pub stream: Option<Stream>,
    /// The end of a stream, which the link is yet to be told.
    untold: Option<(u32, Failure)>,
    /// For each destination: its name's addresses are tried from this one on, so that one that has
    /// failed comes last.
    rotations: Vec<usize>,
}

impl Slot {
    pub fn new(index: usize, instance: Option<LinkInstance>, link: Link) -> Self {
        Self {
            link,
            instance,
            permits: Vec::new(),
            opens: Limiter::default(),
            request: None,
            socket: Socket::new(index),
            stream: None,
            untold: None,
            rotations: Vec::new(),
        }
    }

    pub fn configure(&mut self, part: &ConnectorPart, peers: &mut Peers) {
        let own = part.permits.iter().find(|(instance, _)| Some(*instance) == self.instance);
        self.permits = own.map(|(_, permits)| permits.clone()).unwrap_or_default();
        self.rotations.resize(self.permits.len(), 0);
        if let Some(Stream { permit, destination: (_, index), .. }) = &self.stream
            && self.permits.get(usize::from(*index)) != Some(permit)
        {
            let words = format_args!("the settings no longer name {}", permit.destination);
            self.fail(Failure::new(Cause::Forbidden, words), Ending::Abort, peers);
        }
    }

    /// Ends its stream, if it has one, and the link is told why.
    pub fn fail(&mut self, failure: Failure, ending: Ending, peers: &mut Peers) {
        let Some(stream) = &self.stream else { return };
        peers.counters.streams_failed += u64::from(!stream.has_opened());
        let untold = (!stream.is_closing()).then_some((stream.link_side.stream, failure));
        self.drop_stream(ending, peers);
        self.untold = untold;
    }

    /// Forgets all that the link has asked for.
    fn drop_stream(&mut self, ending: Ending, peers: &mut Peers) {
        (self.request, self.untold) = (None, None);
        let Some(stream) = self.stream.take() else { return };
        let (_, index) = stream.destination;
        if let Some(rotation) = self.rotations.get_mut(usize::from(index)) {
            *rotation = rotation.wrapping_add(stream.failed_addresses());
        }
        self.socket.close(ending);
        if stream.permit.has_tls {
            peers.tls.remove(self.socket.slot());
            peers.has_work_for_tls = true;
        }
    }

    pub fn take_turn(&mut self, peers: &mut Peers, context: &mut Context) -> Wake {
        let mut wake = self.read_link(peers, context);
        if self.link.violation().is_some() {
            self.drop_stream(Ending::Abort, peers);
        }
        wake = wake.min(self.begin_stream(context.now));
        if let Some(stream) = &mut self.stream {
            match stream.advance(&mut self.link, &mut self.socket, peers, context.now) {
                Ok(deadline) => wake = wake.min(deadline.into()),
                Err(End::Delivered) => self.drop_stream(Ending::Graceful, peers),
                // A FIN would say that all which the link has written has been sent.
                Err(End::Failed(failure)) if stream.is_closing() => {
                    self.fail(failure, Ending::Abort, peers)
                }
                // TLS's alert is still to be delivered.
                Err(End::Failed(failure)) => self.fail(failure, Ending::Graceful, peers),
            }
        }
        self.socket.flush(&mut peers.netstack);
        self.untold.take_if(|(stream, Failure { cause, explanation })| {
            let words = &explanation[..explanation.floor_char_boundary(MAX_EXPLANATION_BYTES)];
            let ended = FromConnector::Ended { stream: *stream, cause: *cause };
            self.link.send(ended, words.as_bytes()).is_ok()
        });
        wake
    }

    fn read_link(&mut self, peers: &mut Peers, context: &mut Context) -> Wake {
        for _ in 0..MESSAGES_PER_TURN {
            match self.link.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => self.drop_stream(Ending::Abort, peers),
                Some(Event::Message(message, tail)) => {
                    self.obey(message, tail, peers, context.now);
                    // The stream gets its turn before an `Open` can abort it.
                    if matches!(message, ToConnector::Close { .. }) {
                        break;
                    }
                }
            }
        }
        Wake::Now
    }

    fn obey(&mut self, message: ToConnector, tail: &[u8], peers: &mut Peers, now: Instant) {
        let (ToConnector::Open { stream: number, .. }
        | ToConnector::StartTls { stream: number }
        | ToConnector::Data { stream: number }
        | ToConnector::Credit { stream: number, .. }
        | ToConnector::Close { stream: number, .. }) = message;
        let stream = self.stream.as_mut().filter(|it| it.link_side.stream == number);
        match (message, stream) {
            (ToConnector::Open { stream, destination, after_greeting }, _) => {
                self.drop_stream(Ending::Abort, peers);
                self.request = Some(Request { stream, destination, after_greeting });
            }
            (ToConnector::StartTls { .. }, Some(stream)) => stream.start_tls(&mut self.socket),
            (ToConnector::Data { .. }, Some(stream)) => {
                if stream.link_side.hear_data(tail).is_err() {
                    self.link.reject_peer();
                }
            }
            (ToConnector::Credit { bytes, .. }, Some(stream)) => {
                stream.link_side.hear_credit(bytes)
            }
            (ToConnector::Close { ending: Ending::Graceful, .. }, Some(stream)) => {
                if !stream.close(now) {
                    self.drop_stream(Ending::Abort, peers);
                }
            }
            // With another number, the link has given up an `Open` before it could send it.
            (ToConnector::Close { .. }, _) => self.drop_stream(Ending::Abort, peers),
            (
                ToConnector::StartTls { .. }
                | ToConnector::Data { .. }
                | ToConnector::Credit { .. },
                None,
            ) => {}
        }
    }

    fn begin_stream(&mut self, now: Instant) -> Wake {
        if self.request.is_some() && !self.opens.allows(OPENS, now) {
            return Wake::At(self.opens.allows_at(OPENS));
        }
        let Some(Request { stream, destination, after_greeting }) = self.request.take() else {
            return Wake::OnEvent;
        };
        // A name goes into the rings of `dns` and the netstack, which all links share.
        let is_sound = |permit: &&Permit| match &permit.destination.host {
            Host::Address(_) => true,
            Host::Name(name) => Host::is_name(name),
        };
        match (self.instance, self.permits.get(usize::from(destination)).filter(is_sound)) {
            (Some(instance), Some(permit)) => {
                let dial = Dial::new(permit, self.rotations[usize::from(destination)], now);
                let (link_side, destination) = (LinkSide::new(stream), (instance, destination));
                self.stream =
                    Some(Stream::new(link_side, permit.clone(), destination, after_greeting, dial));
            }
            (None, _) | (_, None) => {
                let failure = Failure::new(Cause::Forbidden, Cause::Forbidden.explanation());
                self.untold = Some((stream, failure));
            }
        }
        Wake::OnEvent
    }
}
