//! Plays the script of a greedy identity.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_greed::{Ending, Greed, SLOW_BYTES_PER_SECOND, Scale, Visit, is_granted};
use bulkhead_ipc::Instant;
use bulkhead_mqtt::{Packet, Publish};
use rustls::ClientConfig;
use rustls::version::TLS13;

use super::network::Network;
use super::stream::{Farewell, Listener, Stream};
use crate::chance::Dice;
use crate::site::SITE;

/// The broker may slow a script down as much as it likes, so the run goes on without its end.
const LONGEST_SCRIPT: Duration = Duration::from_secs(10);
/// A connection that is not accepted by then counts as refused.
const LOGIN_PATIENCE: Duration = Duration::from_millis(300);
/// A slow reader has no end, and has had its effect by then.
const SLOW_READING: Duration = Duration::from_secs(3);
/// So many connections in a row that get nothing show that the script has reached a limit.
const MAX_FRUITLESS_VISITS: usize = 5;

struct Connection {
    visit: Visit,
    stream: Stream,
    partial: Vec<u8>,
    is_accepted: bool,
    has_been_refused: bool,
    has_been_granted: bool,
    /// The CONNECT counts too.
    unanswered: usize,
    reads_at: Instant,
    opened_at: Instant,
}

pub struct Hog {
    pub granted: usize,
    /// A connection that the broker closes counts too.
    pub refused: usize,
    visits: Box<dyn Iterator<Item = Visit>>,
    connection: Option<Connection>,
    fruitless_visits: usize,
    done_at: Instant,
    logins: BTreeMap<&'static str, Arc<ClientConfig>>,
    dice: Dice,
}

impl Hog {
    pub fn new(greed: Greed, scale: Scale, now: Instant, dice: Dice) -> Self {
        Self {
            granted: 0,
            refused: 0,
            visits: greed.visits(scale),
            connection: None,
            fruitless_visits: 0,
            done_at: now + if greed == Greed::SlowReader { SLOW_READING } else { LONGEST_SCRIPT },
            logins: BTreeMap::new(),
            dice,
        }
    }

    /// It keeps whatever it has taken.
    pub fn is_done(&self, now: Instant) -> bool {
        now >= self.done_at
    }

    /// Says when it next has something to do by itself.
    pub fn step(&mut self, network: &mut Network, now: Instant) -> Option<Instant> {
        loop {
            let Some(mut connection) =
                self.connection.take().or_else(|| self.connect(network, now))
            else {
                self.done_at = self.done_at.min(now);
                return None;
            };
            if now >= connection.reads_at {
                self.read(&mut connection, network, now);
            }
            connection.ask();
            let has_failed = connection.stream.has_ended
                || (!connection.is_accepted
                    && (connection.has_been_refused
                        || now > connection.opened_at + LOGIN_PATIENCE));
            let ending = connection.visit.ending;
            if !has_failed && (connection.unanswered > 0 || ending == Ending::ReadSlowly) {
                connection.stream.flush(network);
                let reads_at = self.connection.insert(connection).reads_at;
                return (reads_at > now).then_some(reads_at);
            }
            self.refused += usize::from(has_failed && !connection.has_been_refused);
            let is_fruitless =
                has_failed || (connection.has_been_refused && !connection.has_been_granted);
            self.fruitless_visits = if is_fruitless { self.fruitless_visits + 1 } else { 0 };
            match if has_failed { Ending::Vanish } else { ending } {
                Ending::Disconnect => {
                    let goodbye = Packet::Disconnect(Default::default());
                    connection.stream.send(&goodbye.to_vec(connection.visit.version));
                    connection.stream.close(Farewell::Orderly, network, now);
                }
                Ending::Vanish => connection.stream.close(Farewell::Reset, network, now),
                // Its socket stays open in the network.
                Ending::Stay | Ending::ReadSlowly => {}
            }
        }
    }

    fn connect(&mut self, network: &mut Network, now: Instant) -> Option<Connection> {
        if self.fruitless_visits >= MAX_FRUITLESS_VISITS {
            return None;
        }
        let (visit, dice) = (self.visits.next()?, &mut self.dice);
        let tls = self.logins.entry(visit.identity).or_insert_with(|| {
            SITE.tls(Some(visit.identity), &TLS13, dice).expect("the site's own keys work")
        });
        // The others use IPv4, so it shares no address with them.
        let mut stream = Stream::open(Listener::Tls, true, tls, network, dice);
        stream.send(&visit.connect);
        Some(Connection {
            visit,
            stream,
            partial: Vec::new(),
            is_accepted: false,
            has_been_refused: false,
            has_been_granted: false,
            unanswered: 1,
            reads_at: now,
            opened_at: now,
        })
    }

    fn read(&mut self, connection: &mut Connection, network: &mut Network, now: Instant) {
        let (fresh, version) = (connection.stream.receive(network), connection.visit.version);
        if connection.visit.ending == Ending::ReadSlowly {
            let seconds = fresh.len() as f64 / SLOW_BYTES_PER_SECOND as f64;
            connection.reads_at = now + Duration::from_secs_f64(seconds);
        }
        connection.partial.extend(fresh);
        let mut used = 0;
        while let Some((packet, length)) =
            Packet::parse(&connection.partial[used..], version).expect("a valid packet")
        {
            used += length;
            if let Some(is_granted) = is_granted(&packet) {
                connection.unanswered -= 1;
                connection.has_been_granted |= is_granted && connection.is_accepted;
                connection.has_been_refused |= !is_granted;
                connection.is_accepted |= is_granted;
                self.granted += usize::from(is_granted);
                self.refused += usize::from(!is_granted);
            } else if let Packet::Publish(Publish { delivery, .. }) = packet
                && let Some(packet_id) = delivery.packet_id()
            {
                connection.stream.send(&Packet::PubAck(packet_id.into()).to_vec(version));
            }
        }
        connection.partial.drain(..used);
    }
}

impl Connection {
    fn ask(&mut self) {
        if !self.is_accepted || (self.has_been_refused && self.visit.stops_at_refusal) {
            return;
        }
        let room = self.visit.window - self.unanswered;
        let batch = Vec::from_iter(self.visit.requests.by_ref().take(room));
        self.unanswered += batch.len();
        self.stream.send(&batch.concat());
    }
}
