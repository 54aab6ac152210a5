//! UDP to the hosts that the settings name, and DNS to find them. It trusts nothing that arrives.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod dns;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bulkhead_ipc::{Channel, Context, Event, Instant, Refusal, WORK_PER_PASS, Wake, Wiring};
use bulkhead_protocol_net::datagrams::{FromNetwork, LOCAL_PORTS, ToNetwork};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::{Destination, Host};

/// Doubles with each question that brings no address, up to a minute or so.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 6;
const COMPLAIN_AFTER_TRIES: u32 = 4;
const LIFETIME_SECONDS: (u32, u32) = (30, 86_400);

struct Lookup {
    name: String,
    /// It is used until there is a newer one.
    address: Option<IpAddr>,
    /// With the port that it was sent from.
    question: Option<(Vec<u8>, u16)>,
    tries: u32,
    next_question: Instant,
}

pub struct UdpClient {
    netstack: Channel<ToNetwork, FromNetwork>,
    /// Whether the machine has an address of IPv4, and of IPv6.
    families: [bool; 2],
    /// The settings', and DHCP's.
    name_servers: [Vec<IpAddr>; 2],
    lookups: Vec<Lookup>,
}

pub fn random_port(context: &mut Context) -> u16 {
    u16::from_le_bytes(context.random.bytes()) | LOCAL_PORTS.start()
}

impl UdpClient {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        let netstack = wiring.channels("datagrams").into_iter().next();
        let netstack = netstack.ok_or_else(|| Refusal::new("no channel to a netstack"))?;
        Ok(Self {
            netstack,
            families: [false; 2],
            name_servers: Default::default(),
            lookups: Vec::new(),
        })
    }

    pub fn configure<'a>(
        &mut self,
        destinations: impl Iterator<Item = &'a Destination>,
        name_servers: &[IpAddr],
    ) {
        let lookup = |destination: &Destination| match &destination.host {
            Host::Name(name) if Host::is_name(name) => Some(Lookup {
                name: name.clone(),
                address: self.address_of(name),
                question: None,
                tries: 0,
                next_question: Instant::ZERO,
            }),
            Host::Address(_) | Host::Name(_) => None,
        };
        (self.lookups, self.name_servers[0]) =
            (destinations.filter_map(lookup).collect(), name_servers.into());
    }

    fn address_of(&self, name: &str) -> Option<IpAddr> {
        self.lookups.iter().filter(|it| it.name == name).find_map(|it| it.address)
    }

    /// Gives `None` while the machine has no address, or the host has none.
    pub fn locate(&self, destination: &Destination) -> Option<Endpoint> {
        let address = match &destination.host {
            Host::Address(address) => *address,
            Host::Name(name) => self.address_of(name)?,
        };
        self.families[usize::from(address.is_ipv6())]
            .then(|| SocketAddr::new(address, destination.port).into())
    }

    pub fn has_room(&mut self, bytes: usize) -> bool {
        self.netstack.has_room(1, bytes)
    }

    /// Without room it is lost, as it might be on the wire.
    pub fn send(&mut self, local_port: u16, to: Endpoint, datagram: &[u8]) {
        self.netstack.send(ToNetwork::Send { local_port, to }, datagram).ok();
    }

    /// Shows `hear` the answers that have come, other than those of DNS.
    pub fn poll(&mut self, context: &mut Context, mut hear: impl FnMut(Endpoint, &[u8])) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.netstack.receive(&mut context.inbox) {
                None => return self.ask(context),
                Some(Event::PeerRestarted) => self.families = [false; 2],
                Some(Event::Message(FromNetwork::Up { name_servers, has_ipv4, has_ipv6 }, _)) => {
                    let named = name_servers
                        .into_iter()
                        .map(IpAddr::from)
                        .filter(|it| !it.is_unspecified());
                    (self.families, self.name_servers[1]) = ([has_ipv4, has_ipv6], named.collect());
                }
                Some(Event::Message(FromNetwork::Received { local_port, from }, bytes)) => {
                    match from.port {
                        dns::PORT => self
                            .lookups
                            .iter_mut()
                            .for_each(|it| it.hear(local_port, bytes, context.now)),
                        _ => hear(from, bytes),
                    }
                }
            }
        }
        Wake::Now
    }

    fn ask(&mut self, context: &mut Context) -> Wake {
        let [has_ipv4, has_ipv6] = self.families;
        if !has_ipv4 && !has_ipv6 {
            return Wake::OnEvent;
        }
        let servers = &self.name_servers[usize::from(self.name_servers[0].is_empty())];
        let now = context.now;
        for lookup in self.lookups.iter_mut().filter(|it| now >= it.next_question) {
            if lookup.tries == COMPLAIN_AFTER_TRIES {
                let why = if servers.is_empty() { "; set network.dns" } else { "" };
                log::warn!("no name server has given an address for {}{why}", lookup.name);
            }
            let tries = lookup.tries as usize;
            if let Some(round) = tries.checked_div(servers.len()) {
                let wants_ipv6 = !has_ipv4 || (has_ipv6 && round % 2 == 1);
                let question = dns::question(context.random.bytes(), &lookup.name, wants_ipv6);
                let to = SocketAddr::new(servers[tries % servers.len()], dns::PORT).into();
                let local_port = random_port(context);
                self.netstack.send(ToNetwork::Send { local_port, to }, &question).ok();
                lookup.question = Some((question, local_port));
            }
            lookup.next_question = now + RETRY_INTERVAL * (1 << lookup.tries.min(MAX_DOUBLINGS));
            lookup.tries = lookup.tries.saturating_add(1);
        }
        self.lookups.iter().map(|lookup| lookup.next_question).min().into()
    }
}

impl Lookup {
    fn hear(&mut self, local_port: u16, bytes: &[u8], now: Instant) {
        let asked = self.question.as_ref().filter(|(_, port)| *port == local_port);
        if let Some((address, seconds)) =
            asked.and_then(|(question, _)| dns::answer(question, bytes))
        {
            let seconds = seconds.clamp(LIFETIME_SECONDS.0, LIFETIME_SECONDS.1);
            (self.address, self.question, self.tries) = (Some(address), None, 0);
            self.next_question = now + Duration::from_secs(seconds.into());
        }
    }
}
