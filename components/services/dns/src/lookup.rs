//! One search for a name's addresses: which server is asked when, and what the answers add up to.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bulkhead_ipc::{Context, Instant};
use bulkhead_protocol_net::names::{Addresses, LookupError};

use crate::message::{Answer, Kind, PORT, Question};
use crate::network::Network;

/// For each server. It doubles with each round through them.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const ROUNDS: usize = 3;
const MAX_DURATION: Duration = Duration::from_secs(10);
/// How long addresses of one kind wait for those of the other. Some servers never answer for AAAA.
const SECOND_KIND_DELAY: Duration = Duration::from_millis(500);

pub enum Outcome {
    Found {
        addresses: Addresses,
        seconds: u32,
    },
    Absent {
        error: LookupError,
        seconds: u32,
    },
    /// No server has said whether there are any.
    Failed(LookupError),
}

/// A question that is still open. Even a late answer counts, since a path may be slow.
struct Query {
    id: u16,
    kind: Kind,
    local_port: u16,
    server: IpAddr,
    attempt: usize,
}

pub struct Lookup {
    /// Known once the machine has an address.
    servers: Vec<IpAddr>,
    unanswered: Vec<Kind>,
    queries: Vec<Query>,
    attempts: usize,
    next_attempt: Instant,
    deadline: Instant,
    /// Of IPv4 and of IPv6.
    addresses: [Vec<IpAddr>; 2],
    seconds: u32,
    absence: Option<(LookupError, u32)>,
    /// What the last server that could not tell has said.
    failure: Option<LookupError>,
    takes_long_answer: bool,
}

impl Lookup {
    pub fn new(now: Instant) -> Self {
        Self {
            servers: Vec::new(),
            unanswered: Vec::new(),
            queries: Vec::new(),
            attempts: 0,
            next_attempt: now,
            deadline: now + MAX_DURATION,
            addresses: Default::default(),
            seconds: u32::MAX,
            absence: None,
            failure: None,
            takes_long_answer: false,
        }
    }

    /// When it next has something to do, if no answer comes.
    pub fn due(&self) -> Instant {
        if self.attempts == 0 { self.deadline } else { self.next_attempt.min(self.deadline) }
    }

    /// Asks what is due. Gives the outcome once there is one.
    pub fn step(
        &mut self,
        name: &str,
        network: &mut Network,
        context: &mut Context,
    ) -> Option<Outcome> {
        let now = context.now;
        if self.attempts == 0 {
            (self.servers, self.unanswered) = (network.servers(), network.kinds());
            if self.unanswered.is_empty() {
                return (now >= self.deadline).then_some(Outcome::Failed(LookupError::NoNetwork));
            }
            if self.servers.is_empty() {
                return Some(Outcome::Failed(LookupError::NoNameServer));
            }
            self.deadline = now + MAX_DURATION;
        }
        let is_exhausted = now >= self.next_attempt && self.attempts == ROUNDS * self.servers.len();
        if self.unanswered.is_empty() || is_exhausted || now >= self.deadline {
            return Some(self.outcome());
        }
        if now >= self.next_attempt {
            self.ask(name, network, context);
        }
        None
    }

    fn ask(&mut self, name: &str, network: &mut Network, context: &mut Context) {
        let attempt = self.attempts;
        let (round, server) =
            (attempt / self.servers.len(), self.servers[attempt % self.servers.len()]);
        for &kind in &self.unanswered {
            let id = u16::from_le_bytes(context.random.bytes());
            let question = Question { id, name, kind }.encode(self.takes_long_answer);
            let local_port = network.send(server, &question, &mut context.random);
            self.queries.push(Query { id, kind, local_port, server, attempt });
        }
        self.attempts += 1;
        self.next_attempt = context.now + FIRST_TIMEOUT * (1 << round);
    }

    /// Says whether the datagram answers one of its questions.
    pub fn hear(
        &mut self,
        name: &str,
        (local_port, from): (u16, SocketAddr),
        bytes: &[u8],
        network: &mut Network,
        now: Instant,
    ) -> bool {
        let heard = self.queries.iter().enumerate().find_map(|(index, query)| {
            if (query.local_port, query.server, PORT) != (local_port, from.ip(), from.port()) {
                return None;
            }
            Some((index, Question { id: query.id, name, kind: query.kind }.answer(bytes)?))
        });
        let Some((index, answer)) = heard else { return false };
        let kind = self.queries.remove(index).kind;
        match answer {
            Answer::Found { addresses, seconds } => {
                self.addresses[usize::from(kind == Kind::Aaaa)] = addresses;
                self.seconds = self.seconds.min(seconds);
                self.deadline = self.deadline.min(now + SECOND_KIND_DELAY);
                self.settle(kind, from.ip(), network);
            }
            Answer::Absent { error, seconds } => {
                let shortest = self.absence.map_or(seconds, |(_, other)| other.min(seconds));
                self.absence = Some((error, shortest));
                self.settle(kind, from.ip(), network);
            }
            Answer::Failed(error) => {
                self.takes_long_answer |= error == LookupError::Truncated;
                self.failure = Some(error);
            }
        }
        if self.queries.iter().all(|query| query.attempt + 1 < self.attempts) {
            self.next_attempt = now;
        }
        true
    }

    fn settle(&mut self, kind: Kind, server: IpAddr, network: &mut Network) {
        self.unanswered.retain(|&other| other != kind);
        self.queries.retain(|query| query.kind != kind);
        network.preferred = Some(server);
    }

    fn outcome(&self) -> Outcome {
        // They alternate, so that a version of IP that does not work costs one attempt (RFC 8305, 4).
        let [ipv4, ipv6] = &self.addresses;
        let pairs = (0..ipv4.len().max(ipv6.len())).map(|index| [ipv4.get(index), ipv6.get(index)]);
        let addresses = Addresses::from_iter(pairs.flatten().flatten().copied());
        // The kind that is missing may be the only one that works, so it is soon asked for again.
        let seconds = if self.unanswered.is_empty() { self.seconds } else { 0 };
        match self.absence {
            _ if !addresses.is_empty() => Outcome::Found { addresses, seconds },
            Some((error, seconds)) if self.unanswered.is_empty() => {
                Outcome::Absent { error, seconds }
            }
            Some(_) | None => Outcome::Failed(self.failure.unwrap_or(LookupError::Unanswered)),
        }
    }
}
