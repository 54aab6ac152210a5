//! Connects each bridge and export to its own destinations. It has `dns` find a name's addresses, the
//! netstack open TCP, and tls-client shake hands, and then it moves the bytes and protects them.
//!
//! It trusts no link: one names only a place in its own settings, and cannot send a byte in the
//! clear to a destination with TLS. Each link has one stream with buffers of a fixed size, and one
//! turn in each poll. So none can take another's memory or time.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod counters;
mod dial;
mod failure;
mod link_side;
mod peers;
mod slot;
mod socket;
mod stream;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

use bulkhead_connector_tls::{MAX_STREAMS, Tls};
use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Event, Refusal, Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_protocol_net::connections::{FromTcp, MAX_SLOTS};
use bulkhead_protocol_net::stream::Ending;
use bulkhead_settings::{ConnectorPart, LinkInstance};

use counters::{Counters, Readings};
use failure::Failure;
use peers::Peers;
use slot::Slot;

const _: () = assert!(MAX_SLOTS <= MAX_STREAMS);

pub struct Connector {
    slots: Vec<Slot>,
    /// Where the turns start, so that no link is last in line every time that a ring is full.
    first: usize,
    peers: Peers,
}

impl Component for Connector {
    type Settings = ConnectorPart;

    fn start(
        wiring: &mut Wiring,
        part: ConnectorPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let links = wiring.links("outbound");
        if links.len() > MAX_SLOTS {
            return Err(Refusal::new(format_args!("more than {MAX_SLOTS} links")));
        }
        let slots = links.into_iter().enumerate().map(|(index, (peer, link))| {
            Slot::new(index, LinkInstance::named(&peer.name), Channel::new(link))
        });
        let netstack = wiring.channels("connections").into_iter().next();
        let peers = Peers {
            netstack: netstack.ok_or_else(|| Refusal::new("no channel to a netstack"))?,
            dns: wiring.channel("names")?,
            tls: Tls::new(wiring)?,
            has_work_for_tls: false,
            counters: Counters::default(),
        };
        let mut connector = Self { slots: slots.collect(), first: 0, peers };
        connector.reconfigure(part, Delivery::default(), context).map(|()| connector)
    }

    fn reconfigure(
        &mut self,
        part: ConnectorPart,
        _: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        self.slots.iter_mut().for_each(|slot| slot.configure(&part, &mut self.peers));
        Ok(())
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = self.read_netstack(context).min(self.read_dns(context));
        self.peers.has_work_for_tls = false;
        wake = wake.min(self.peers.tls.poll(context));
        self.first = (self.first + 1) % self.slots.len().max(1);
        let (later, sooner) = self.slots.split_at_mut(self.first);
        for slot in sooner.iter_mut().chain(later) {
            wake = wake.min(slot.take_turn(&mut self.peers, context));
        }
        if self.peers.has_work_for_tls { Wake::Now } else { wake }
    }

    fn has_retired_a_key(&mut self) -> bool {
        self.peers.tls.has_retired_a_key()
    }

    fn report(&self, report: &mut Report) {
        let streams = self.slots.iter().filter(|slot| slot.stream.is_some()).count() as u64;
        Readings { streams }.report(report);
        self.peers.counters.report(report);
    }
}

impl Connector {
    fn read_netstack(&mut self, context: &mut Context) -> Wake {
        for _ in 0..WORK_PER_PASS {
            match self.peers.netstack.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => {
                    for slot in &mut self.slots {
                        slot.fail(Failure::restart_of("netstack"), Ending::Abort, &mut self.peers);
                    }
                }
                Some(Event::Message(message, tail)) => {
                    let (FromTcp::Connected { stream }
                    | FromTcp::Data { stream }
                    | FromTcp::Credit { stream, .. }
                    | FromTcp::Ended { stream, .. }) = message;
                    let slot = self.slots.get_mut(stream.slot as usize);
                    if slot.is_none_or(|slot| slot.socket.hear(stream, message, tail).is_err()) {
                        self.peers.netstack.reject_peer();
                    }
                }
            }
        }
        Wake::Now
    }

    fn read_dns(&mut self, context: &mut Context) -> Wake {
        for _ in 0..WORK_PER_PASS {
            let streams = self.slots.iter_mut().filter_map(|slot| slot.stream.as_mut());
            match self.peers.dns.receive(&mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => streams.for_each(|stream| stream.dns_has_restarted()),
                Some(Event::Message(answer, name)) => {
                    streams.for_each(|stream| stream.hear_dns(name, answer, context.now));
                }
            }
        }
        Wake::Now
    }
}
