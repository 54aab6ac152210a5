//! Chooses between the lease and the settings, and keeps the netstacks informed.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use bulkhead_ipc::messages::addressing::{Assignment, FromDhcp, ToDhcp};
use bulkhead_ipc::messages::terminal::Headline;
use bulkhead_ipc::{
    Channel, Component, Context, Event, Instant, Refusal, Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_settings::{Addressing, StaticAddress};

use crate::client::{Client, Counters, Datagram, Lease};

/// How long DHCP has before `auto` falls back, or the console says that there is no address.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    /// Netstacks keep what they have, which after a restart is the address in use.
    Pending,
    Fixed(Assignment),
    Leased(Assignment, Instant),
    /// The lease is gone, and another is sought.
    Lost,
    /// It has been sought for too long.
    Unanswered,
}

impl Decision {
    fn fixed(StaticAddress { address, gateway }: StaticAddress) -> Self {
        Self::Fixed(Assignment {
            address: address.address.octets(),
            prefix_length: address.prefix_length,
            gateway: gateway.map_or([0; 4], |gateway| gateway.octets()),
            mtu: Assignment::ETHERNET_MTU,
        })
    }

    fn message(self) -> Option<FromDhcp> {
        match self {
            Self::Pending => None,
            Self::Fixed(assignment) => {
                Some(FromDhcp::Assign { assignment, expires: Instant::ZERO })
            }
            Self::Leased(assignment, expires) => Some(FromDhcp::Assign { assignment, expires }),
            Self::Lost | Self::Unanswered => Some(FromDhcp::Withdraw),
        }
    }

    fn log(self, previous: Self) {
        match (previous, self) {
            (Self::Leased(old, _), Self::Leased(new, _)) if old == new => {}
            (_, Self::Leased(assignment, _)) => {
                log::info!(target: Headline::Address.target(), "{}, by DHCP", describe(assignment))
            }
            (_, Self::Fixed(assignment)) => {
                log::info!(target: Headline::Address.target(), "{}, from the settings", describe(assignment))
            }
            (_, Self::Lost) => {
                log::warn!(target: Headline::Address.target(), "the DHCP lease has ended; asking for another")
            }
            (_, Self::Unanswered) => log::warn!(target: Headline::Address.target(),
                "refusing to serve until a DHCP server answers; or set an address under [network]"
            ),
            (_, Self::Pending) => {}
        }
    }
}

fn describe(Assignment { address, prefix_length, gateway, .. }: Assignment) -> String {
    let address = Ipv4Addr::from(address);
    match Ipv4Addr::from(gateway) {
        Ipv4Addr::UNSPECIFIED => format!("address {address}/{prefix_length}, no gateway"),
        gateway => format!("address {address}/{prefix_length}, gateway {gateway}"),
    }
}

struct Netstack {
    channel: Channel<FromDhcp, ToDhcp>,
    told: Option<FromDhcp>,
}

pub struct Dhcp {
    addressing: Addressing,
    /// In the order of their cores.
    netstacks: Vec<Netstack>,
    /// It exists once the link is up, unless the address is static.
    client: Option<Client>,
    inherited: Option<Lease>,
    leaseless_since: Instant,
    decision: Decision,
    counters: Counters,
}

impl Component for Dhcp {
    type Settings = Addressing;

    fn start(
        wiring: &mut Wiring,
        addressing: Addressing,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let channels = wiring.channels("addressing");
        if channels.is_empty() {
            return Err(Refusal::new("no channel named addressing"));
        }
        Ok(Self {
            addressing,
            netstacks: channels
                .into_iter()
                .map(|channel| Netstack { channel, told: None })
                .collect(),
            client: None,
            inherited: None,
            leaseless_since: context.now,
            decision: Decision::Pending,
            counters: Counters::default(),
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let cores = 0..self.netstacks.len();
        let reading = cores.map(|core| self.read(core, context)).fold(Wake::OnEvent, Wake::min);
        let asking = self.ask(context);
        let (decision, deciding) = self.decide(context.now);
        if decision != self.decision {
            decision.log(self.decision);
            self.decision = decision;
        }
        if let Some(message) = decision.message() {
            for Netstack { channel, told } in &mut self.netstacks {
                if *told != Some(message) && channel.send(message, &[]).is_ok() {
                    *told = Some(message);
                }
            }
        }
        reading.min(asking).min(deciding)
    }

    fn is_ready(&self) -> bool {
        matches!(self.decision, Decision::Fixed(_) | Decision::Leased(..))
    }

    fn report(&self, report: &mut Report) {
        let Counters { leases, naks, expiries, malformed, ignored } = self.counters;
        report.count("dhcp_leases", leases);
        report.count("dhcp_naks", naks);
        report.count("dhcp_expiries", expiries);
        report.count("dhcp_malformed", malformed);
        report.count("dhcp_ignored", ignored);
    }
}

impl Dhcp {
    fn read(&mut self, core: usize, context: &mut Context) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.netstacks[core].channel.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => self.netstacks[core].told = None,
                Some(Event::Message(..)) if core != 0 => self.netstacks[core].channel.reject_peer(),
                Some(Event::Message(message, tail)) => self.hear(message, tail, context.now),
            }
        }
        Wake::Now
    }

    fn hear(&mut self, message: ToDhcp, tail: &[u8], now: Instant) {
        match (message, &mut self.client) {
            _ if matches!(self.addressing, Addressing::Static(_)) => {}
            (ToDhcp::Holding { assignment, expires }, None) => {
                self.inherited = Some(Lease::inherited(assignment, expires));
            }
            (ToDhcp::Up { mac }, Some(client)) if client.mac == mac => client.link_came_up(now),
            (ToDhcp::Up { mac }, client) => {
                let lease = self.inherited.take();
                if let Some(lease) = lease {
                    self.decision = Decision::Leased(lease.assignment, lease.expires);
                }
                *client = Some(Client::new(mac, lease, now));
            }
            (ToDhcp::Datagram, Some(client)) => client.receive(tail, now, &mut self.counters),
            (ToDhcp::Holding { .. }, Some(_)) | (ToDhcp::Datagram, None) => {}
        }
    }

    fn ask(&mut self, context: &mut Context) -> Wake {
        let Some(client) = &mut self.client else { return Wake::OnEvent };
        let datagram = client.poll(context.now, &mut context.random, &mut self.counters);
        if let Some(Datagram { source, destination, bytes }) = datagram {
            // One that finds no room is repeated like any that is lost.
            let _ =
                self.netstacks[0].channel.send(FromDhcp::Datagram { source, destination }, &bytes);
        }
        Wake::At(client.due_at())
    }

    /// The address to use now, and when time alone may change that.
    fn decide(&mut self, now: Instant) -> (Decision, Wake) {
        let fallback = match self.addressing {
            Addressing::Static(fixed) => return (Decision::fixed(fixed), Wake::OnEvent),
            Addressing::Auto(Some(fixed)) => Decision::fixed(fixed),
            Addressing::Auto(None) | Addressing::Dhcp => Decision::Unanswered,
        };
        if let Some(lease) = self.client.as_ref().and_then(Client::lease) {
            return (Decision::Leased(lease.assignment, lease.expires), Wake::OnEvent);
        }
        let mut meanwhile = self.decision;
        if matches!(meanwhile, Decision::Leased(..)) {
            (meanwhile, self.leaseless_since) = (Decision::Lost, now);
        }
        let deadline = self.leaseless_since + PATIENCE;
        if now < deadline { (meanwhile, Wake::At(deadline)) } else { (fallback, Wake::OnEvent) }
    }
}
