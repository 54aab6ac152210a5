//! Everything below TCP, and the only code that knows the IP version.
//!
//! TCP sees a [`Remote`], segments whose checksums were right, and [`Interface::send_tcp`].
//! The interface passes each frame to `ipv4` or `ipv6`. Those find their next hops with `arp` and
//! `ndp`, and all four send on the `link`.

mod arp;
mod arrival;
mod checksum;
mod icmp;
mod ipv4;
mod ipv6;
mod link;
mod ndp;
mod neighbours;
mod route6;
mod udp;
mod wire;

use core::net::{IpAddr, Ipv6Addr};
use core::ops::RangeInclusive;

use bulkhead_ipc::{Channel, Event, Inbox, Instant};
use bulkhead_protocol_net::addressing::{Assignment, Assignment6};
use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::frames::{FromDriver, MAX_FRAME_BYTES, ToDriver};
use zerocopy::FromBytes;

pub use self::arrival::{Arrival, Quote, Remote, TooBig};
use self::arrival::{discard, segment_bytes_within};
use self::icmp::IcmpLimits;
use self::ipv4::Ipv4Layer;
use self::ipv6::Ipv6Layer;
use self::link::{Frame, Link};
pub use self::udp::Flow;
use self::udp::Flows;
pub use self::wire::Mac;
use self::wire::{
    BROADCAST_MAC, ETHERTYPE_ARP, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Ethernet, is_group,
};
use crate::counters::Counters;

/// The largest TCP payload: a frame, less the Ethernet, IPv4 and TCP headers.
pub const MAX_SEGMENT_BYTES: u16 = 1460;

pub struct Interface {
    link: Link,
    ipv4: Ipv4Layer,
    ipv6: Ipv6Layer,
    flows: Flows,
    limits: IcmpLimits,
}

impl Interface {
    /// Every core hears of neighbours, but only the one that `speaks_for_all` answers them.
    pub fn new(driver: Channel<ToDriver, FromDriver>, speaks_for_all: bool, key: u64) -> Self {
        Self {
            link: Link::new(driver),
            ipv4: Ipv4Layer::new(speaks_for_all, key),
            ipv6: Ipv6Layer::new(speaks_for_all, key),
            flows: Flows::default(),
            limits: IcmpLimits::default(),
        }
    }

    pub fn mac(&self) -> Option<Mac> {
        self.link.mac()
    }

    pub fn assignment(&self) -> Option<Assignment> {
        self.ipv4.assignment().copied()
    }

    pub fn has_ipv6_address(&self) -> bool {
        self.ipv6.assignment().is_some()
    }

    /// DHCP's, and then routers'.
    pub fn name_servers(&self) -> impl Iterator<Item = IpAddr> {
        let leased = self.ipv4.assignment().map(|own| own.name_servers.map(IpAddr::from));
        let advertised = self.ipv6.assignment().map(|own| own.name_servers.map(IpAddr::from));
        leased.into_iter().chain(advertised).flatten().filter(|server| !server.is_unspecified())
    }

    pub fn is_reachable(&self) -> bool {
        self.mac().is_some() && (self.ipv4.assignment().is_some() || self.has_ipv6_address())
    }

    pub fn max_segment_bytes(&self, to: &Remote) -> u16 {
        let mtu = match to.is_ipv6() {
            true => self.ipv6.assignment().map(|own| own.mtu.get()),
            false => self.ipv4.assignment().map(|own| own.mtu.get()),
        };
        segment_bytes_within(mtu.unwrap_or(u16::MAX).min(self.link.mtu()), to.is_ipv6())
    }

    pub fn set_abilities(&mut self, mtu: u16, fills_checksums: bool) {
        self.link.set_abilities(mtu, fills_checksums);
    }

    pub fn set_mac(&mut self, mac: Mac, counters: &mut Counters) {
        self.link.set_mac(mac);
        self.ipv4.announce(&mut self.link, counters);
        self.ipv6.announce(&mut self.link, counters);
    }

    pub fn assign(&mut self, assignment: Option<Assignment>, counters: &mut Counters) {
        self.ipv4.assign(assignment, &mut self.link, counters);
    }

    pub fn assign6(&mut self, assignment: Option<Assignment6>, counters: &mut Counters) {
        self.ipv6.assign(assignment, &mut self.link, counters);
    }

    pub fn solicit_routers(&mut self, counters: &mut Counters) {
        self.ipv6.solicit_routers(&mut self.link, counters);
    }

    /// Whether a segment would fit in the driver's ring, with the request for its next hop that it may cause.
    pub fn has_room(&mut self) -> bool {
        self.link.has_room(2)
    }

    /// Has the driver give this core all TCP for these ports. Says whether there was room to ask.
    pub fn claim_ports(&mut self, ports: &RangeInclusive<u16>) -> bool {
        self.link.claim_ports(ports)
    }

    /// Where the first frame to that address must go. It is `None` while the neighbour is being asked.
    pub fn first_hop(
        &mut self,
        to: [u8; 16],
        now: Instant,
        counters: &mut Counters,
    ) -> Result<Option<Mac>, Reason> {
        match Ipv6Addr::from(to).to_ipv4_mapped() {
            Some(to) => self.ipv4.first_hop(to.octets(), &mut self.link, now, counters),
            None => self.ipv6.first_hop(to, &mut self.link, now, counters),
        }
    }

    /// Sees to the checksum of `header`, and sends it with `payload`.
    pub fn send_tcp(
        &mut self,
        to: Remote,
        header: &mut [u8],
        payload: [&[u8]; 2],
        now: Instant,
        counters: &mut Counters,
    ) {
        let Self { link, ipv4, ipv6, .. } = self;
        match to.ipv4() {
            Some(address) => {
                ipv4.send_tcp((address, to.last_hop), header, payload, link, now, counters)
            }
            None => ipv6.send_tcp(to, header, payload, link, now, counters),
        }
    }

    /// Gives `None` while there is no way there, which may pass when the next hop has answered.
    pub fn send_udp(
        &mut self,
        flow: Flow,
        data: &[u8],
        now: Instant,
        counters: &mut Counters,
    ) -> Option<()> {
        let Self { link, ipv4, ipv6, flows, .. } = self;
        let (ports, to) = ([flow.local_port, flow.remote.port], flow.remote.address);
        match Ipv6Addr::from(to).to_ipv4_mapped() {
            Some(to) => ipv4.send_udp(to.octets(), ports, data, link, now, counters)?,
            None => ipv6.send_udp(to, ports, data, link, now, counters)?,
        }
        flows.remember(flow);
        Some(())
    }

    pub fn send_dhcp(
        &mut self,
        source: [u8; 4],
        destination: [u8; 4],
        data: &[u8],
        now: Instant,
        counters: &mut Counters,
    ) {
        self.ipv4.send_dhcp(source, destination, data, &mut self.link, now, counters);
    }

    pub fn hear_driver<'a>(&mut self, inbox: &'a mut Inbox) -> Option<Event<'a, FromDriver>> {
        self.link.receive(inbox)
    }

    pub fn receive<'a>(
        &mut self,
        bytes: &'a [u8],
        is_verified: bool,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'a>> {
        let Self { link, ipv4, ipv6, flows, limits } = self;
        counters.frames_received += 1;
        let parsed = Ethernet::ref_from_prefix(bytes).ok();
        let Some((ethernet, payload)) = parsed.filter(|_| bytes.len() <= MAX_FRAME_BYTES) else {
            return discard(&mut counters.frames_malformed);
        };
        let is_ipv6_group = ipv6.is_on() && ethernet.destination.starts_with(&[0x33, 0x33]);
        if ![link.mac()?, BROADCAST_MAC].contains(&ethernet.destination) && !is_ipv6_group {
            return discard(&mut counters.frames_ignored);
        }
        if is_group(ethernet.source) {
            return discard(&mut counters.bad_sources);
        }
        let frame = Frame { ethernet, payload, is_verified };
        match ethernet.ethertype.get() {
            ETHERTYPE_IPV4 => ipv4.receive(frame, flows, limits, link, now, counters),
            ETHERTYPE_IPV6 if ipv6.is_on() => {
                ipv6.receive(frame, flows, limits, link, now, counters)
            }
            ETHERTYPE_ARP => {
                ipv4.receive_arp(payload, link, now, counters);
                None
            }
            _ => discard(&mut counters.frames_ignored),
        }
    }
}
