//! A stub resolver: it finds the addresses of the host names in the settings, and of no others, by
//! asking recursive name servers over UDP. It asks only when a component wants a name.
//!
//! DNS has no authentication here, so whoever sits on the path to the server decides the answer.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod counters;
mod entry;
mod lookup;
pub mod message;
mod network;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::services::Silence;
use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Event, Refusal, Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_protocol_net::datagrams::FromNetwork;
use bulkhead_protocol_net::names::{FromDns, LookupError, MAX_NAME_BYTES, ToDns, Vouched};
use bulkhead_settings::{DnsPart, Host};

use counters::Counters;
use entry::Entry;
use lookup::Lookup;
use network::Network;

/// Others wait. The netstack takes answers only to so many of the last datagrams.
const MAX_LOOKUPS: usize = 12;
/// A client may have got new settings a moment before this component.
const UNKNOWN_NAME_PAUSE: Duration = Duration::from_secs(1);

pub struct Dns {
    network: Network,
    netstack: Channel<Vouched, Silence>,
    clients: Vec<Channel<FromDns, ToDns>>,
    entries: Vec<Entry>,
    counters: Counters,
}

impl Component for Dns {
    type Settings = DnsPart;

    fn start(wiring: &mut Wiring, part: DnsPart, context: &mut Context) -> Result<Self, Refusal> {
        let datagrams = wiring.channels("datagrams").into_iter().next();
        let addresses = wiring.channels("addresses").into_iter().next();
        let (Some(datagrams), Some(netstack)) = (datagrams, addresses) else {
            return Err(Refusal::new("no channel to a netstack"));
        };
        let mut dns = Self {
            network: Network::new(datagrams),
            netstack,
            clients: wiring.channels("names"),
            entries: Vec::new(),
            counters: Counters::default(),
        };
        dns.reconfigure(part, Delivery::default(), context).map(|()| dns)
    }

    fn reconfigure(&mut self, part: DnsPart, _: Delivery, _: &mut Context) -> Result<(), Refusal> {
        self.entries.retain(|entry| part.names.contains(&entry.name));
        for name in part.names {
            if Host::is_name(&name) && self.entries.iter().all(|entry| entry.name != name) {
                self.entries.push(Entry::new(name));
            }
        }
        if self.network.configured != part.name_servers {
            self.network.configured = part.name_servers;
            self.entries.iter_mut().for_each(Entry::expire);
        }
        Ok(())
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        // All that can come is the news of a restart, and each answer is vouched for anew.
        while self.netstack.receive(&mut context.inbox).is_some_and(|it| it == Event::PeerRestarted)
        {
        }
        let mut wake = self.read_network(context);
        for client in 0..self.clients.len() {
            wake = wake.min(self.read_client(client, context));
        }
        wake = wake.min(self.look_up(context));
        self.answer_clients();
        wake
    }

    fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}

impl Dns {
    fn read_network(&mut self, context: &mut Context) -> Wake {
        let Self { network, entries, counters, .. } = self;
        for _ in 0..WORK_PER_PASS {
            match network.netstack.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => (network.has_ipv4, network.has_ipv6) = (false, false),
                Some(Event::Message(FromNetwork::Up { name_servers, has_ipv4, has_ipv6 }, _)) => {
                    (network.has_ipv4, network.has_ipv6) = (has_ipv4, has_ipv6);
                    network.announced = name_servers;
                    entries.iter_mut().for_each(Entry::expire);
                }
                Some(Event::Message(FromNetwork::Received { local_port, from }, bytes)) => {
                    let ends = (local_port, from.into());
                    let is_heard = entries.iter_mut().any(|Entry { name, lookup, .. }| {
                        lookup
                            .as_mut()
                            .is_some_and(|it| it.hear(name, ends, bytes, network, context.now))
                    });
                    counters.ignored_answers += u64::from(!is_heard);
                }
            }
        }
        Wake::Now
    }

    fn read_client(&mut self, index: usize, context: &mut Context) -> Wake {
        let client = &mut self.clients[index];
        for _ in 0..WORK_PER_PASS {
            if !client.has_room(1, MAX_NAME_BYTES) && !client.peer_has_restarted() {
                return Wake::OnEvent;
            }
            match client.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => {
                    self.entries.iter_mut().for_each(|it| it.waiting.retain(|&it| it != index));
                }
                Some(Event::Message(ToDns::Resolve, name)) if name.len() > MAX_NAME_BYTES => {
                    client.reject_peer();
                }
                Some(Event::Message(ToDns::Resolve, name)) => {
                    if let Some(entry) =
                        self.entries.iter_mut().find(|it| it.name.as_bytes() == name)
                    {
                        entry.request(index, context.now);
                        continue;
                    }
                    self.counters.refused_names += 1;
                    let (error, expires) =
                        (LookupError::NotInSettings, context.now + UNKNOWN_NAME_PAUSE);
                    client.send(FromDns::Failed { error, expires }, name).ok();
                }
            }
        }
        Wake::Now
    }

    fn look_up(&mut self, context: &mut Context) -> Wake {
        let mut under_way = self.entries.iter().filter(|entry| entry.lookup.is_some()).count();
        let mut wake = Wake::OnEvent;
        for entry in &mut self.entries {
            if entry.needs_lookup && entry.lookup.is_none() && under_way < MAX_LOOKUPS {
                entry.lookup = Some(Lookup::new(context.now));
                self.counters.lookups += 1;
                under_way += 1;
            }
            let Some(lookup) = &mut entry.lookup else { continue };
            match lookup.step(&entry.name, &mut self.network, context) {
                None => wake = wake.min(Wake::At(lookup.due())),
                Some(outcome) => {
                    entry.conclude(outcome, context.now, &mut self.counters);
                    // Another may have waited for its place.
                    wake = Wake::Now;
                }
            }
        }
        wake
    }

    fn answer_clients(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.needs_lookup) {
            let (Some(answer), name) = (entry.answer, entry.name.as_bytes()) else { continue };
            let addresses = match answer {
                FromDns::Found { addresses, .. } => addresses,
                FromDns::Failed { .. } => Default::default(),
            };
            entry.waiting.retain(|&index| {
                let client = &mut self.clients[index];
                let is_answered = client.has_room(1, name.len())
                    && self.netstack.send(Vouched::Addresses { addresses }, name).is_ok()
                    && client.send(answer, name).is_ok();
                !is_answered
            });
        }
    }
}
