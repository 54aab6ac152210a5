//! The client's state machine (RFC 2131, 4.4).

use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use bulkhead_ipc::{Instant, Random};
use bulkhead_protocol_net::addressing::Assignment;

use crate::counters::Counters;
use crate::message::{Answer, Kind, Question};

/// It doubles with each attempt. The RFC's four seconds would let one lost frame hold up the boot.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(32);
/// RFC 2131, 4.4.5.
const MIN_EXTENSION_RETRY: Duration = Duration::from_secs(60);
/// The attempts at one offer.
const MAX_REQUESTS: u32 = 5;
/// These two keep a server from making the client spin.
const PAUSE_AFTER_NAK: Duration = Duration::from_secs(1);
const MIN_LEASE_SECONDS: u32 = 10;
/// Without a mask, nothing is known to be on the link.
const DEFAULT_PREFIX_LENGTH: u8 = 32;
const BROADCAST: [u8; 4] = Ipv4Addr::BROADCAST.octets();

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    pub assignment: Assignment,
    pub expires: Instant,
    server: [u8; 4],
    renew_at: Instant,
    rebind_at: Instant,
}

impl Lease {
    /// A lease from before a restart. Its server is forgotten, so any is asked at once.
    pub fn inherited(assignment: Assignment, expires: Instant) -> Self {
        let at_once = Instant::ZERO;
        Self { assignment, expires, server: BROADCAST, renew_at: at_once, rebind_at: at_once }
    }

    fn granted(ack: &Answer, server: [u8; 4], asked_at: Instant) -> Option<Self> {
        let seconds = ack.lease_seconds?.max(MIN_LEASE_SECONDS);
        let before = |limit: u32| move |time: &u32| (MIN_LEASE_SECONDS / 2..limit).contains(time);
        let rebinding = ack.rebinding_seconds.filter(before(seconds));
        let rebinding = rebinding.unwrap_or(seconds - seconds / 8);
        let renewal = ack.renewal_seconds.filter(before(rebinding));
        let renewal = renewal.unwrap_or(rebinding.min(seconds / 2));
        let is_possible =
            |mtu: &u16| (Assignment::MIN_MTU..Assignment::ETHERNET_MTU.get()).contains(mtu);
        let after = |seconds: u32| asked_at + Duration::from_secs(seconds.into());
        Some(Self {
            assignment: Assignment {
                address: ack.address,
                prefix_length: ack.prefix_length.unwrap_or(DEFAULT_PREFIX_LENGTH),
                gateway: ack.router.unwrap_or_default(),
                mtu: ack.mtu.filter(is_possible).map_or(Assignment::ETHERNET_MTU, Into::into),
                routes: ack.routes,
                name_servers: ack.name_servers,
            },
            expires: after(seconds),
            server: ack.server.unwrap_or(server),
            renew_at: after(renewal),
            rebind_at: after(rebinding),
        })
    }
}

#[derive(Clone, Copy)]
enum State {
    Selecting,
    Requesting {
        address: [u8; 4],
        server: [u8; 4],
    },
    Bound(Lease),
    /// Renewing until the lease's `rebind_at`, and rebinding from then on.
    Extending(Lease),
}

pub struct Datagram {
    pub source: [u8; 4],
    pub destination: [u8; 4],
    pub bytes: Vec<u8>,
}

pub struct Client {
    pub mac: [u8; 6],
    state: State,
    transaction: [u8; 4],
    began_at: Instant,
    /// The questions that were sent in this state, and when the last one was.
    attempts: u32,
    asked_at: Instant,
    due_at: Instant,
}

impl Client {
    pub fn new(mac: [u8; 6], lease: Option<Lease>, now: Instant) -> Self {
        let state = lease.map_or(State::Selecting, State::Bound);
        let transaction = [0; 4];
        Self { mac, state, transaction, began_at: now, attempts: 0, asked_at: now, due_at: now }
    }

    pub fn lease(&self) -> Option<Lease> {
        match self.state {
            State::Bound(lease) | State::Extending(lease) => Some(lease),
            State::Selecting | State::Requesting { .. } => None,
        }
    }

    /// When [`Self::poll`] has something to do.
    pub fn due_at(&self) -> Instant {
        self.due_at
    }

    /// What was sent may have been lost, so a client without a lease asks again at once.
    pub fn link_came_up(&mut self, now: Instant) {
        if self.lease().is_none() {
            self.enter(State::Selecting, now);
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant, counters: &mut Counters) {
        let Some(answer) = Answer::parse(bytes) else {
            counters.dhcp_malformed += 1;
            return;
        };
        let is_ours = (answer.mac, answer.transaction) == (self.mac, self.transaction);
        if !is_ours || self.attempts == 0 || self.accept(&answer, now, counters).is_none() {
            counters.dhcp_ignored += 1;
        }
    }

    fn accept(&mut self, answer: &Answer, now: Instant, counters: &mut Counters) -> Option<()> {
        let asked = match self.state {
            State::Selecting if answer.kind == Kind::Offer => {
                let (address, server) = (answer.address, answer.server?);
                self.enter(State::Requesting { address, server }, now);
                return Some(());
            }
            State::Requesting { server, .. } => server,
            State::Extending(lease) if now < lease.rebind_at => lease.server,
            State::Extending(_) => BROADCAST,
            State::Selecting | State::Bound(_) => return None,
        };
        if asked != BROADCAST && answer.server.is_some_and(|server| server != asked) {
            return None;
        }
        match answer.kind {
            Kind::Offer => return None,
            Kind::Ack => {
                let lease = Lease::granted(answer, asked, self.asked_at)?;
                counters.dhcp_leases += 1;
                self.enter(State::Bound(lease), lease.renew_at);
            }
            Kind::Nak => {
                counters.dhcp_naks += 1;
                self.enter(State::Selecting, now + PAUSE_AFTER_NAK);
            }
        }
        Some(())
    }

    /// The datagram that is due, if one is.
    pub fn poll(
        &mut self,
        now: Instant,
        random: &mut Random,
        counters: &mut Counters,
    ) -> Option<Datagram> {
        if now < self.due_at {
            return None;
        }
        match self.state {
            State::Bound(lease) | State::Extending(lease) if now >= lease.expires => {
                counters.dhcp_expiries += 1;
                self.enter(State::Selecting, now);
            }
            State::Bound(lease) => self.enter(State::Extending(lease), now),
            State::Requesting { .. } if self.attempts == MAX_REQUESTS => {
                self.enter(State::Selecting, now);
            }
            State::Selecting | State::Requesting { .. } | State::Extending(_) => {}
        }
        if self.attempts == 0 && !matches!(self.state, State::Requesting { .. }) {
            (self.transaction, self.began_at) = (random.bytes(), now);
        }
        let (question, destination, due_at) = self.next_question(now, random);
        self.attempts = self.attempts.saturating_add(1);
        (self.asked_at, self.due_at) = (now, due_at);
        let seconds = now.since(self.began_at).as_secs().try_into().unwrap_or(u16::MAX);
        let bytes = question.encode(self.mac, self.transaction, seconds);
        Some(Datagram { source: question.source(), destination, bytes })
    }

    /// What to ask, whom, and when to ask again.
    fn next_question(&self, now: Instant, random: &mut Random) -> (Question, [u8; 4], Instant) {
        let question = match self.state {
            State::Selecting => Question::Discover,
            State::Requesting { address, server } => Question::Select { address, server },
            State::Bound(lease) | State::Extending(lease) => {
                let (destination, until) = if now < lease.rebind_at {
                    (lease.server, lease.rebind_at)
                } else {
                    (BROADCAST, lease.expires)
                };
                let again_at = until.min(now + MIN_EXTENSION_RETRY.max(until.since(now) / 2));
                let address = lease.assignment.address;
                return (Question::Extend { address }, destination, again_at);
            }
        };
        let wait = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.attempts)).min(MAX_RETRY);
        // Up to a quarter more, so that machines that boot together drift apart.
        let jitter = wait / 4 * u32::from(u8::from_le_bytes(random.bytes())) / u32::from(u8::MAX);
        (question, BROADCAST, now + wait + jitter)
    }

    fn enter(&mut self, state: State, due_at: Instant) {
        (self.state, self.attempts, self.due_at) = (state, 0, due_at);
    }
}
