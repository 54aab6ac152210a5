//! Asks the time servers, and tells the clock what most of them say. Without any, it sends nothing.
//!
//! SNTP has no authentication, so whoever sits on the path to most servers decides the time.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod counters;
mod pacing;
pub mod packet;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use bulkhead_ipc::services::Silence;
use bulkhead_ipc::{Channel, Component, Context, Delivery, Instant, Refusal, Report, Wake, Wiring};
use bulkhead_protocol_control::time::Correction;
use bulkhead_protocol_net::datagrams::random_port;
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::{Destination, Services};
use bulkhead_udp_client::UdpClient;

use counters::Counters;
use pacing::{MIN_INTERVAL, Pacing};
use packet::Kiss;

const INTERVAL: Duration = Duration::from_secs(1024);
/// How long a round lasts.
const PATIENCE: Duration = Duration::from_secs(4);
const TOLERANCE_NANOS: u64 = 1_000_000_000;

struct Probe {
    server: Endpoint,
    nonce: [u8; 8],
    sent: Instant,
    is_answered: bool,
}

struct Round {
    ends: Instant,
    /// One for each address.
    probes: Vec<Probe>,
    /// By each answer, the Unix time of [`Instant::ZERO`] in nanoseconds.
    origins: Vec<u64>,
}

pub struct Sntp {
    udp: UdpClient,
    clock: Channel<Correction, Silence>,
    servers: Vec<Destination>,
    pacing: Pacing,
    round: Option<Round>,
    next_round: Instant,
    agreed: Option<u64>,
    is_told: bool,
    failures_in_a_row: u32,
    counters: Counters,
}

impl Component for Sntp {
    type Settings = Services;

    fn start(
        wiring: &mut Wiring,
        settings: Services,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        // Its last life may have asked a moment ago.
        let first_request =
            if wiring.epoch == 0 { context.now } else { context.now + MIN_INTERVAL };
        let mut sntp = Self {
            udp: UdpClient::new(wiring)?,
            clock: wiring.channel("corrections")?,
            servers: Vec::new(),
            pacing: Pacing::new(first_request),
            round: None,
            next_round: context.now,
            agreed: None,
            is_told: false,
            failures_in_a_row: 0,
            counters: Counters::default(),
        };
        sntp.reconfigure(settings, Delivery::default(), context).map(|()| sntp)
    }

    fn reconfigure(
        &mut self,
        settings: Services,
        _: Delivery,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.udp.configure(settings.time_servers.iter());
        if settings.time_servers != self.servers {
            self.servers = settings.time_servers;
            self.ask_afresh(context.now);
        }
        // The clock may have been told to drop its floor.
        self.is_told = false;
        Ok(())
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let now = context.now;
        if context.discontinuity.is_some() {
            self.ask_afresh(now);
        }
        let wake = self.udp.poll(context, |from, answer| {
            let kiss = self.round.as_mut().and_then(|round| round.hear(from, answer, now));
            let server = SocketAddr::from(from);
            match kiss {
                Some(Kiss::Deny) => {
                    self.counters.denials += 1;
                    self.pacing.stop(from);
                    log::warn!(
                        "the time server {server} denies access, and is not asked again. Name another \
                         in time.servers, or have it admit this machine and run `bulkhead restart sntp`"
                    );
                }
                Some(Kiss::Rate) => {
                    self.counters.rate_limits += 1;
                    let seconds = self.pacing.slow_down(from).as_secs();
                    log::warn!("the time server {server} wants fewer requests; it gets one in {seconds} s");
                }
                None => {}
            }
        });
        if self.round.is_none() && self.next_start().is_some_and(|start| now >= start) {
            self.round =
                Some(Round { ends: now + PATIENCE, probes: Vec::new(), origins: Vec::new() });
        }
        let servers = self.servers.len();
        match self.round.take_if(|round| round.origins.len() >= servers || now >= round.ends) {
            Some(round) => self.conclude(round, now),
            None => self.send_requests(context),
        }
        // All that can come is the news of a restart.
        self.is_told &= self.clock.receive(&mut context.inbox).is_none();
        if let Some(unix_nanos_at_zero) = self.agreed.filter(|_| !self.is_told) {
            self.is_told = self.clock.send(Correction::Agreed { unix_nanos_at_zero }, &[]).is_ok();
        }
        wake.min(self.round.as_ref().map(|round| round.ends).or_else(|| self.next_start()).into())
    }

    fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}

impl Round {
    fn hear(&mut self, from: Endpoint, answer: &[u8], now: Instant) -> Option<Kiss> {
        let probe = self.probes.iter_mut().find(|it| it.server == from && !it.is_answered)?;
        let origin = packet::origin(answer, probe.nonce, probe.sent, now);
        let kiss = packet::kiss(answer, probe.nonce);
        probe.is_answered = origin.is_some() || kiss.is_some();
        self.origins.extend(origin);
        kiss
    }
}

impl Sntp {
    /// For when what the servers have said no longer holds.
    fn ask_afresh(&mut self, now: Instant) {
        (self.round, self.agreed) = (None, None);
        (self.next_round, self.failures_in_a_row) = (now, 0);
    }

    /// A round waits until a majority of the servers may be asked, if they ever may.
    fn next_start(&self) -> Option<Instant> {
        let when = |server| match self.udp.locate(server) {
            Some(address) => self.pacing.next_request(address),
            None => Some(Instant::ZERO),
        };
        let mut times = Vec::from_iter(self.servers.iter().filter_map(when));
        times.sort_unstable();
        Some(self.next_round.max(*times.get(self.servers.len() / 2)?))
    }

    /// A server whose name is still being looked up gets its request later in the round.
    fn send_requests(&mut self, context: &mut Context) {
        let (Some(round), now) = (&mut self.round, context.now) else { return };
        for destination in &self.servers {
            let Some(server) = self.udp.locate(destination) else { continue };
            let may_ask = self.pacing.next_request(server).is_some_and(|next| now >= next);
            if may_ask && round.probes.len() < self.servers.len() {
                let nonce = context.random.bytes();
                self.udp.send(random_port(&mut context.random), server, &packet::request(nonce));
                self.pacing.note_request(server, now);
                round.probes.push(Probe { server, nonce, sent: now, is_answered: false });
            }
        }
    }

    fn conclude(&mut self, mut round: Round, now: Instant) {
        if let Some(origin) = majority(&mut round.origins, self.servers.len()) {
            (self.agreed, self.is_told, self.failures_in_a_row) = (Some(origin), false, 0);
            self.counters.agreements += 1;
            self.next_round = now + INTERVAL;
            return;
        }
        // The clock would take it for a fresh answer if it were sent again.
        self.agreed = None;
        // A round that found no address has troubled nobody.
        let first_pause = if round.probes.is_empty() { PATIENCE } else { MIN_INTERVAL };
        self.next_round = now + INTERVAL.min(first_pause * (1 << self.failures_in_a_row.min(8)));
        self.failures_in_a_row += 1;
        self.counters.failed_rounds += 1;
        if self.failures_in_a_row.is_power_of_two() {
            let (answers, servers) = (round.origins.len(), self.servers.len());
            log::warn!("no majority of the {servers} time server(s) agrees; {answers} answered");
        }
    }
}

/// The middle one of those that lie close together, if they are more than half of all servers.
fn majority(origins: &mut [u64], servers: usize) -> Option<u64> {
    origins.sort_unstable();
    let groups =
        origins.windows(servers / 2 + 1).map(|it| (it[it.len() - 1] - it[0], it[it.len() / 2]));
    groups.min().filter(|&(spread, _)| spread <= TOLERANCE_NANOS).map(|(_, middle)| middle)
}
