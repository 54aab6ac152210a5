//! UDP to the hosts that the settings name. `dns` finds their addresses.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bulkhead_ipc::{Channel, Context, Event, Instant, Refusal, WORK_PER_PASS, Wake, Wiring};
use bulkhead_protocol_net::datagrams::{FromNetwork, ToNetwork};
use bulkhead_protocol_net::names::{Addresses, FromDns, ToDns};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::{Destination, Host};

/// `dns` answers well within this, unless its settings have changed meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);
/// Whatever `dns` says of how long an answer holds.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

struct Lookup {
    name: String,
    /// They are used until there are newer ones.
    addresses: Addresses,
    next_request: Instant,
}

pub struct UdpClient {
    netstack: Channel<ToNetwork, FromNetwork>,
    dns: Channel<ToDns, FromDns>,
    /// Whether the machine has an address of IPv4, and of IPv6.
    families: [bool; 2],
    lookups: Vec<Lookup>,
}

impl UdpClient {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        let netstack = wiring.channels("datagrams").into_iter().next();
        let netstack = netstack.ok_or_else(|| Refusal::new("no channel to a netstack"))?;
        Ok(Self {
            netstack,
            dns: wiring.channel("names")?,
            families: [false; 2],
            lookups: Vec::new(),
        })
    }

    pub fn configure<'a>(&mut self, destinations: impl Iterator<Item = &'a Destination>) {
        let lookup = |destination: &Destination| match &destination.host {
            Host::Name(name) if Host::is_name(name) => Some(Lookup {
                name: name.clone(),
                addresses: self.addresses_of(name),
                next_request: Instant::ZERO,
            }),
            Host::Address(_) | Host::Name(_) => None,
        };
        self.lookups = destinations.filter_map(lookup).collect();
    }

    fn addresses_of(&self, name: &str) -> Addresses {
        let lookup = self.lookups.iter().find(|it| it.name == name);
        lookup.map(|it| it.addresses).unwrap_or_default()
    }

    /// Gives `None` while the machine has no address, or the host has none.
    pub fn locate(&self, destination: &Destination) -> Option<Endpoint> {
        let is_usable = |address: &IpAddr| self.families[usize::from(address.is_ipv6())];
        let address = match &destination.host {
            Host::Address(address) => Some(*address).filter(is_usable)?,
            Host::Name(name) => self.addresses_of(name).iter().find(is_usable)?,
        };
        Some(SocketAddr::new(address, destination.port).into())
    }

    pub fn has_room(&mut self, bytes: usize) -> bool {
        self.netstack.has_room(1, bytes)
    }

    /// Without room it is lost, as it might be on the wire.
    pub fn send(&mut self, local_port: u16, to: Endpoint, datagram: &[u8]) {
        self.netstack.send(ToNetwork::Send { local_port, to }, datagram).ok();
    }

    /// Shows `hear` the answers that have come.
    pub fn poll(&mut self, context: &mut Context, hear: impl FnMut(Endpoint, &[u8])) -> Wake {
        let wake = self.read_netstack(context, hear).min(self.read_dns(context));
        wake.min(self.ask(context.now))
    }

    fn read_netstack(
        &mut self,
        context: &mut Context,
        mut hear: impl FnMut(Endpoint, &[u8]),
    ) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.netstack.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => self.families = [false; 2],
                Some(Event::Message(FromNetwork::Up { has_ipv4, has_ipv6, .. }, _)) => {
                    self.families = [has_ipv4, has_ipv6];
                    self.ask_afresh();
                }
                Some(Event::Message(FromNetwork::Received { from, .. }, bytes)) => {
                    hear(from, bytes)
                }
            }
        }
        Wake::Now
    }

    fn read_dns(&mut self, context: &mut Context) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.dns.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => self.ask_afresh(),
                Some(Event::Message(answer, name)) => {
                    let lookups = self.lookups.iter_mut().filter(|it| it.name.as_bytes() == name);
                    lookups.for_each(|lookup| lookup.hear(answer, context.now));
                }
            }
        }
        Wake::Now
    }

    fn ask_afresh(&mut self) {
        self.lookups.iter_mut().for_each(|lookup| lookup.next_request = Instant::ZERO);
    }

    fn ask(&mut self, now: Instant) -> Wake {
        if self.families == [false; 2] {
            return Wake::OnEvent;
        }
        for lookup in self.lookups.iter_mut().filter(|it| now >= it.next_request) {
            let is_sent = self.dns.send(ToDns::Resolve, lookup.name.as_bytes()).is_ok();
            lookup.next_request = now + if is_sent { PATIENCE } else { MIN_INTERVAL };
        }
        self.lookups.iter().map(|lookup| lookup.next_request).min().into()
    }
}

impl Lookup {
    fn hear(&mut self, answer: FromDns, now: Instant) {
        let expires = match answer {
            FromDns::Found { addresses, expires } => {
                self.addresses = addresses;
                expires
            }
            FromDns::Failed { expires, .. } => expires,
        };
        self.next_request = expires.max(now + MIN_INTERVAL);
    }
}
