//! IPv4, with the little ICMP and UDP that a broker needs.

use core::net::Ipv4Addr;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::Assignment;
use bulkhead_protocol_net::connections::Reason;
use bulkhead_settings::is_ipv4_host;
use zerocopy::{FromBytes, IntoBytes};

use super::arp::Resolver;
use super::arrival::{Arrival, Quote, Remote, TooBig, discard, segment_bytes_within};
use super::checksum::{checksum, is_intact};
use super::icmp::IcmpLimits;
use super::link::{Frame, Link};
use super::udp::{self, Flows};
use super::wire::{
    BROADCAST_MAC, ETHERTYPE_IPV4, Icmp, Ipv4, Mac, PROTOCOL_ICMP, PROTOCOL_TCP, PROTOCOL_UDP, Udp,
    is_group, pseudo_header,
};
use crate::counters::Counters;

const TIME_TO_LIVE: u8 = 64;
/// RFC 2131, 4.1.
const DHCP_SERVER_PORT: u16 = 67;
const DHCP_CLIENT_PORT: u16 = 68;

/// A packet whose header is sound.
struct Packet<'a> {
    header: &'a Ipv4,
    /// With the options.
    header_bytes: usize,
    bytes: &'a [u8],
    last_hop: Mac,
    is_verified: bool,
}

impl<'a> Packet<'a> {
    fn parse(
        bytes: &'a [u8],
        last_hop: Mac,
        is_verified: bool,
        counters: &mut Counters,
    ) -> Option<Self> {
        let Ok((header, _)) = Ipv4::ref_from_prefix(bytes) else {
            return discard(&mut counters.frames_malformed);
        };
        let header_bytes = usize::from(header.version_and_words & 0xf) * 4;
        let total_bytes = usize::from(header.total_bytes.get());
        if header.version_and_words >> 4 != 4
            || !(size_of::<Ipv4>()..=total_bytes).contains(&header_bytes)
            || total_bytes > bytes.len()
        {
            return discard(&mut counters.frames_malformed);
        }
        if !is_intact(&[&bytes[..header_bytes]]) {
            return discard(&mut counters.bad_checksums);
        }
        if header.fragment.get() & Ipv4::FRAGMENT_BITS != 0 {
            return discard(&mut counters.fragments_dropped);
        }
        Some(Self { header, header_bytes, bytes: &bytes[..total_bytes], last_hop, is_verified })
    }

    fn payload(&self) -> &'a [u8] {
        &self.bytes[self.header_bytes..]
    }

    fn carries_intact(&self, transport: &[u8]) -> bool {
        let Ipv4 { source, destination, protocol, .. } = *self.header;
        self.is_verified
            || is_intact(&[
                &pseudo_header(source, destination, protocol, transport.len()),
                transport,
            ])
    }

    fn udp(&self, counters: &mut Counters) -> Option<(&'a Udp, &'a [u8])> {
        let split = || {
            let (header, _) = Udp::ref_from_prefix(self.payload()).ok()?;
            let datagram = self.payload().get(..header.total_bytes.get().into())?;
            Some((header, datagram, datagram.get(size_of::<Udp>()..)?))
        };
        let Some((header, datagram, data)) = split() else {
            return discard(&mut counters.frames_malformed);
        };
        if header.checksum != [0; 2] && !self.carries_intact(datagram) {
            return discard(&mut counters.bad_checksums);
        }
        Some((header, data))
    }
}

/// The addresses of a packet to be sent.
#[derive(Clone, Copy)]
struct Route {
    source: [u8; 4],
    destination: [u8; 4],
    last_hop: Mac,
}

pub struct Ipv4Layer {
    assignment: Option<Assignment>,
    arp: Resolver,
    dhcp_last_hop: Mac,
}

impl Ipv4Layer {
    pub fn new(speaks_for_all: bool, key: u64) -> Self {
        let arp = Resolver::new(speaks_for_all, key);
        Self { assignment: None, arp, dhcp_last_hop: BROADCAST_MAC }
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    pub fn assign(&mut self, new: Option<Assignment>, link: &mut Link, counters: &mut Counters) {
        if self.assignment != new {
            self.assignment = new;
            self.arp.set_gateway(new.map_or([0; 4], |own| own.gateway));
            self.announce(link, counters);
        }
    }

    pub fn announce(&self, link: &mut Link, counters: &mut Counters) {
        if let Some(own) = &self.assignment {
            self.arp.announce(own.address, link, counters);
        }
    }

    pub fn receive_arp(
        &mut self,
        packet: &[u8],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        self.arp.receive(packet, self.assignment.map(|own| own.address), link, now, counters);
    }

    pub fn receive<'a>(
        &mut self,
        Frame { ethernet, payload, is_verified }: Frame<'a>,
        flows: &Flows,
        limits: &mut IcmpLimits,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'a>> {
        let packet = Packet::parse(payload, ethernet.source, is_verified, counters)?;
        let Ipv4 { source, destination, protocol, .. } = *packet.header;
        if protocol == PROTOCOL_UDP {
            // An offer is sent to an address that is not ours yet.
            let (udp, data) = packet.udp(counters)?;
            if udp.source_port == DHCP_SERVER_PORT && udp.destination_port == DHCP_CLIENT_PORT {
                self.dhcp_last_hop = packet.last_hop;
                return Some(Arrival::Dhcp(data));
            }
        }
        let own = self.assignment.as_ref().filter(|own| own.address == destination);
        let Some(own) = own.filter(|_| !is_group(ethernet.destination)) else {
            return discard(&mut counters.frames_ignored);
        };
        if !is_another_host(source, own) {
            return discard(&mut counters.bad_sources);
        }
        match protocol {
            PROTOCOL_TCP if packet.carries_intact(packet.payload()) => {
                let remote = Remote::from_ipv4(source, packet.last_hop);
                return Some(Arrival::Tcp(remote, packet.payload()));
            }
            PROTOCOL_TCP => counters.bad_checksums += 1,
            PROTOCOL_ICMP => return self.receive_icmp(&packet, limits, link, now, counters),
            PROTOCOL_UDP => {
                let (udp, data) = packet.udp(counters)?;
                match flows.find(Remote::from_ipv4(source, packet.last_hop).address, udp) {
                    Some(flow) => return Some(Arrival::Answer(flow, data)),
                    None if limits.allows_other(now) => {
                        self.refuse_datagram(&packet, link, now, counters)
                    }
                    None => counters.replies_limited += 1,
                }
            }
            _ => counters.frames_ignored += 1,
        }
        None
    }

    pub fn send_tcp(
        &mut self,
        (destination, last_hop): ([u8; 4], Mac),
        header: &mut [u8],
        [first, second]: [&[u8]; 2],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let Some(source) = self.assignment.as_ref().map(|own| own.address) else { return };
        let length = header.len() + first.len() + second.len();
        link.sum_tcp(
            &pseudo_header(source, destination, PROTOCOL_TCP, length),
            header,
            [first, second],
        );
        let route = Route { source, destination, last_hop };
        self.send(route, PROTOCOL_TCP, [header, first, second], link, now, counters);
    }

    /// See [`super::Interface::first_hop`].
    pub fn first_hop(
        &mut self,
        destination: [u8; 4],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<Option<Mac>, Reason> {
        let own = self.assignment.as_ref().ok_or(Reason::NoOwnAddress)?;
        if !is_another_host(destination, own) {
            return Err(Reason::NotAnotherHost);
        }
        let hop = next_hop(destination, own).ok_or(Reason::NoRoute)?;
        Ok(self.arp.resolve(hop, own.address, link, now, counters))
    }

    pub fn send_udp(
        &mut self,
        destination: [u8; 4],
        ports: [u16; 2],
        data: &[u8],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<()> {
        let source = self.assignment.filter(|own| is_another_host(destination, own))?.address;
        let last_hop = self.resolve(destination, link, now, counters)?;
        let pseudo =
            pseudo_header(source, destination, PROTOCOL_UDP, size_of::<Udp>() + data.len());
        let (route, udp) =
            (Route { source, destination, last_hop }, udp::header(ports, data, &pseudo));
        self.send(route, PROTOCOL_UDP, [udp.as_bytes(), data, &[]], link, now, counters);
        Some(())
    }

    pub fn send_dhcp(
        &mut self,
        source: [u8; 4],
        destination: [u8; 4],
        data: &[u8],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let length = size_of::<Udp>() + data.len();
        let pseudo = pseudo_header(source, destination, PROTOCOL_UDP, length);
        let udp = udp::header([DHCP_CLIENT_PORT, DHCP_SERVER_PORT], data, &pseudo);
        let route = Route { source, destination, last_hop: self.dhcp_last_hop };
        self.send(route, PROTOCOL_UDP, [udp.as_bytes(), data, &[]], link, now, counters);
    }

    fn receive_icmp(
        &mut self,
        packet: &Packet,
        limits: &mut IcmpLimits,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'static>> {
        let Ok((icmp, data)) = Icmp::ref_from_prefix(packet.payload()) else {
            return discard(&mut counters.frames_malformed);
        };
        if !is_intact(&[packet.payload()]) {
            counters.bad_checksums += 1;
        } else if icmp.kind_and_code[0] == Icmp::UNREACHABLE {
            return error(icmp, data, packet).or_else(|| discard(&mut counters.frames_ignored));
        } else if icmp.kind_and_code != Icmp::ECHO {
            counters.frames_ignored += 1;
        } else if limits.allows_echo(now) {
            let reply = Icmp { kind_and_code: Icmp::ECHO_REPLY, checksum: [0; 2], rest: icmp.rest };
            self.answer_with_icmp(packet, reply, data, link, now, counters);
        } else {
            counters.replies_limited += 1;
        }
        None
    }

    fn refuse_datagram(
        &mut self,
        packet: &Packet,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let error = Icmp { kind_and_code: Icmp::PORT_UNREACHABLE, checksum: [0; 2], rest: [0; 4] };
        let quoted = &packet.bytes[..packet.header_bytes + size_of::<Udp>()];
        self.answer_with_icmp(packet, error, quoted, link, now, counters);
    }

    fn answer_with_icmp(
        &mut self,
        packet: &Packet,
        mut icmp: Icmp,
        data: &[u8],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        icmp.checksum = checksum(&[icmp.as_bytes(), data]);
        let Ipv4 { source, destination, .. } = *packet.header;
        let route = Route { source: destination, destination: source, last_hop: packet.last_hop };
        self.send(route, PROTOCOL_ICMP, [icmp.as_bytes(), data, &[]], link, now, counters);
    }

    /// The MAC address of the next hop towards `destination`, if it is known.
    fn resolve(
        &mut self,
        destination: [u8; 4],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Mac> {
        let own = self.assignment.as_ref()?;
        self.arp.resolve(next_hop(destination, own)?, own.address, link, now, counters)
    }

    fn send(
        &mut self,
        Route { source, destination, last_hop }: Route,
        protocol: u8,
        [transport, first, second]: [&[u8]; 3],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let total_bytes = size_of::<Ipv4>() + transport.len() + first.len() + second.len();
        let mut header = Ipv4 {
            version_and_words: Ipv4::WITHOUT_OPTIONS,
            service: 0,
            total_bytes: (total_bytes as u16).into(),
            // It has no meaning without fragments (RFC 6864, 4.1), and a counter would leak.
            identification: 0.into(),
            fragment: Ipv4::DONT_FRAGMENT.into(),
            time_to_live: TIME_TO_LIVE,
            protocol,
            checksum: [0; 2],
            source,
            destination,
        };
        header.checksum = checksum(&[header.as_bytes()]);
        let mac = if Ipv4Addr::from(destination).is_broadcast() {
            BROADCAST_MAC
        } else {
            self.resolve(destination, link, now, counters).unwrap_or(last_hop)
        };
        let parts = [header.as_bytes(), transport, first, second];
        let message = link.message_for(protocol, size_of::<Ipv4>());
        link.send_frame(mac, ETHERTYPE_IPV4, parts, message, counters);
    }
}

/// RFC 1191, 4, and the codes of RFC 1812, 5.2.7.1.
fn error(icmp: &Icmp, quoted: &[u8], packet: &Packet) -> Option<Arrival<'static>> {
    let (header, _) = Ipv4::ref_from_prefix(quoted).ok()?;
    let segment = quoted.get(usize::from(header.version_and_words & 0xf) * 4..)?;
    if header.protocol != PROTOCOL_TCP || header.source != packet.header.destination {
        return None;
    }
    let quote = Quote::of(Remote::from_ipv4(header.destination, packet.last_hop).address, segment)?;
    Some(match icmp.kind_and_code {
        Icmp::FRAGMENTATION_NEEDED => {
            let mtu = u16::from_be_bytes([icmp.rest[2], icmp.rest[3]]);
            Arrival::TooBig(TooBig { quote, max_segment_bytes: segment_bytes_within(mtu, false) })
        }
        Icmp::PORT_UNREACHABLE => Arrival::Unreachable(quote, Reason::Refused),
        [_, 9 | 10 | 13] => Arrival::Unreachable(quote, Reason::Prohibited),
        _ => Arrival::Unreachable(quote, Reason::Unreachable),
    })
}

/// The longest prefix decides, and among equals the machine's own network.
fn next_hop(destination: [u8; 4], own: &Assignment) -> Option<[u8; 4]> {
    let routes = own.routes.iter().take_while(|route| route.prefix_length > 0);
    let networks = routes.map(|route| (route.network, route.prefix_length, route.router));
    let best = (networks.chain([(own.address, own.prefix_length, [0; 4])]))
        .filter(|&(network, length, _)| same_network(destination, network, length))
        .max_by_key(|&(_, length, _)| length);
    match best {
        Some((.., [0, 0, 0, 0])) => Some(destination),
        Some((.., router)) => Some(router),
        None => Some(own.gateway).filter(|gateway| *gateway != [0; 4]),
    }
}

fn host_mask(prefix_length: u8) -> u32 {
    u32::MAX.checked_shr(prefix_length.into()).unwrap_or(0)
}

fn same_network(one: [u8; 4], other: [u8; 4], prefix_length: u8) -> bool {
    (u32::from_be_bytes(one) ^ u32::from_be_bytes(other)) & !host_mask(prefix_length) == 0
}

/// Whether an answer to `source` would reach one machine, and not this one (RFC 1122, 3.2.1.3).
fn is_another_host(source: [u8; 4], own: &Assignment) -> bool {
    let address = Ipv4Addr::from(source);
    let hosts = host_mask(own.prefix_length);
    // Networks of one or two addresses have no broadcast address (RFC 3021).
    let is_local_broadcast =
        hosts > 1 && address.to_bits() == u32::from_be_bytes(own.address) | hosts;
    is_ipv4_host(&source) && source != own.address && !is_local_broadcast
}
