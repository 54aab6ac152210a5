//! All the clients' sockets, their event loop and their keep-alives.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, Packet, Version};
use bulkhead_mqtt_client::{Stream, closed, parse};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rustls::HandshakeKind;

use crate::{Setup, socket};

const READ_BYTES: usize = 256 << 10;
/// Few enough that answers go out while the broker still has something to do.
const EVENTS_PER_TURN: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub enum Event<'a> {
    Packet(Packet<'a>),
    /// The socket is gone.
    Lost(io::Error),
}

/// What each client has yet to send.
pub struct Outboxes {
    unsent: Vec<Vec<u8>>,
    dirty: Vec<usize>,
}

impl Outboxes {
    pub fn queue(&mut self, client: usize, packet: &Packet<'_>) {
        let unsent = &mut self.unsent[client];
        self.dirty.extend(unsent.is_empty().then_some(client));
        packet.encode(Version::V3, |piece| unsent.extend_from_slice(piece));
    }
}

#[derive(Default)]
struct Client {
    stream: Option<Stream<TcpStream>>,
    /// The socket has said that it is connected.
    is_open: bool,
    /// The start of a packet.
    partial: Vec<u8>,
    is_admitted: bool,
}

pub struct Swarm<'a> {
    pub setup: &'a Setup,
    pub outboxes: Outboxes,
    /// Keep-alives that the broker has answered.
    pub pings: u64,
    clients: Vec<Client>,
    poll: Poll,
    events: Events,
    scratch: Vec<u8>,
    plain: Vec<u8>,
    started: Instant,
    /// Keep-alives go round the clients at an even rate. So many have had their turn.
    ping_turns: u64,
    next_progress: Instant,
}

impl<'a> Swarm<'a> {
    pub fn new(setup: &'a Setup, clients: usize) -> io::Result<Self> {
        Ok(Self {
            setup,
            outboxes: Outboxes { unsent: vec![Vec::new(); clients], dirty: Vec::new() },
            pings: 0,
            clients: std::iter::repeat_with(Client::default).take(clients).collect(),
            poll: Poll::new()?,
            events: Events::with_capacity(EVENTS_PER_TURN),
            scratch: vec![0; READ_BYTES],
            plain: Vec::new(),
            started: Instant::now(),
            ping_turns: 0,
            next_progress: Instant::now(),
        })
    }

    pub fn open(&mut self, client: usize) -> io::Result<()> {
        let (mut socket, interest) =
            (socket::open(self.setup)?, Interest::READABLE | Interest::WRITABLE);
        self.poll.registry().register(&mut socket, Token(client), interest)?;
        self.clients[client] = Client { stream: Some(Stream::plain(socket)), ..Client::default() };
        self.outboxes.unsent[client].clear();
        Ok(())
    }

    pub fn queue_connect(&mut self, client: usize, clean_session: bool) {
        let Setup { name, keep_alive_s, login, .. } = self.setup;
        let connect = Connect {
            client_id: &format!("{name}-{client}"),
            clean_session,
            keep_alive_s: *keep_alive_s,
            user_name: login.as_ref().map(|(user, _)| &**user),
            password: login.as_ref().map(|(_, password)| &**password),
            ..Connect::default()
        };
        self.outboxes.queue(client, &Packet::Connect(connect));
    }

    /// Starts its keep-alives, and says whether its TLS session is a resumed one.
    pub fn admit(&mut self, client: usize) -> bool {
        self.clients[client].is_admitted = true;
        let tls = self.clients[client].stream.as_ref().and_then(|it| it.tls.as_ref());
        tls.is_some_and(|tls| tls.handshake_kind() == Some(HandshakeKind::Resumed))
    }

    pub fn close(&mut self, client: usize) {
        if let Client { stream: Some(mut stream), is_admitted: true, .. } =
            std::mem::take(&mut self.clients[client])
        {
            // Nothing depends on a goodbye.
            self.outboxes.queue(client, &Packet::Disconnect(Default::default()));
            stream.write(&mut self.outboxes.unsent[client]).ok();
        }
    }

    pub fn show_progress(&mut self, line: impl FnOnce() -> String) {
        if Instant::now() >= self.next_progress {
            self.next_progress = Instant::now() + PROGRESS_INTERVAL;
            (self.setup.progress)(&line());
        }
    }

    /// Sends what is queued, waits at most `timeout`, and gives `handle` what has arrived.
    pub fn turn(
        &mut self,
        timeout: Duration,
        mut handle: impl FnMut(usize, Event<'_>, &mut Outboxes),
    ) -> io::Result<()> {
        let timeout = timeout.min(self.queue_pings());
        while let Some(client) = self.outboxes.dirty.pop() {
            let Client { stream: Some(stream), is_open: true, .. } = &mut self.clients[client]
            else {
                continue;
            };
            if let Err(error) = stream.write(&mut self.outboxes.unsent[client])
                && error.kind() != ErrorKind::WouldBlock
            {
                self.clients[client] = Client::default();
                handle(client, Event::Lost(error), &mut self.outboxes);
            }
        }
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        let events = self.events.iter().map(|event| (event.token().0, event.is_read_closed()));
        for (client, has_ended) in Vec::from_iter(events) {
            if let Err(error) = self.serve(client, has_ended, &mut handle) {
                self.clients[client] = Client::default();
                handle(client, Event::Lost(error), &mut self.outboxes);
            }
        }
        Ok(())
    }

    fn serve(
        &mut self,
        client: usize,
        has_ended: bool,
        handle: &mut impl FnMut(usize, Event<'_>, &mut Outboxes),
    ) -> io::Result<()> {
        let Client { stream: Some(stream), is_open, partial, .. } = &mut self.clients[client]
        else {
            return Ok(());
        };
        if !*is_open {
            stream.socket.take_error()?.map_or(Ok(()), Err)?;
            // The ClientHello is made only now, so that a storm spends nothing on SYNs that are dropped.
            if let Some(tls) = self.setup.tls.clone() {
                stream.start_tls(tls)?;
            }
            *is_open = true;
        }
        // TLS may have something of its own to send, or the socket room again.
        self.outboxes.dirty.push(client);
        self.plain.clear();
        let plain = if partial.is_empty() { &mut self.plain } else { &mut *partial };
        let outcome = loop {
            match stream.read(&mut self.scratch, plain) {
                Ok(READ_BYTES) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => break Err(error),
                Ok(_) | Err(_) => break Ok(()),
            }
        };
        let mut used = 0;
        while let Some((packet, length)) = parse(&plain[used..], Version::V3)? {
            self.pings += u64::from(packet == Packet::PingResp);
            handle(client, Event::Packet(packet), &mut self.outboxes);
            used += length;
        }
        if used > 0 || !self.plain.is_empty() {
            let plain = if partial.is_empty() { &self.plain } else { &*partial };
            *partial = plain[used..].to_vec();
        }
        outcome.and(if has_ended { Err(closed()) } else { Ok(()) })
    }

    /// Gives the time until the next is due.
    fn queue_pings(&mut self) -> Duration {
        if self.setup.keep_alive_s == 0 {
            return Duration::MAX;
        }
        let interval =
            Duration::from_secs(self.setup.keep_alive_s.into()) / self.clients.len() as u32;
        let due = (self.started.elapsed().as_nanos() / interval.as_nanos().max(1)) as u64;
        for turn in std::mem::replace(&mut self.ping_turns, due)..due {
            let client = turn as usize % self.clients.len();
            if self.clients[client].is_admitted {
                self.outboxes.queue(client, &Packet::PingReq);
            }
        }
        interval
    }
}

impl Drop for Swarm<'_> {
    fn drop(&mut self) {
        (0..self.clients.len()).for_each(|client| self.close(client));
    }
}
