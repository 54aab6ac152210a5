//! IPv6, with the little ICMP that a broker needs. TCP is served at the one assigned address, and
//! only without extension headers, behind which the driver would not find the ports.

use core::net::Ipv6Addr;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::{Assignment6, address_from_mac};
use bulkhead_protocol_net::connections::Reason;
use bulkhead_settings::is_ipv6_host;
use zerocopy::{FromBytes, IntoBytes};

use super::arrival::{Arrival, Quote, Remote, TooBig, discard, segment_bytes_within};
use super::checksum::is_intact;
use super::icmp::IcmpLimits;
use super::link::{Frame, Link};
use super::ndp::{self, Addresses, Control, Discovery};
use super::route6::Route;
use super::udp::{self, Flows};
use super::wire::{
    Ipv6, Mac, PROTOCOL_HOP_BY_HOP, PROTOCOL_ICMPV6, PROTOCOL_TCP, PROTOCOL_UDP, Udp, is_group,
    pseudo_header6,
};
use crate::counters::Counters;

const HOP_LIMIT: u8 = 64;
const FRAGMENT_HEADER: u8 = 44;
const UNREACHABLE: u8 = 1;
const PACKET_TOO_BIG: u8 = 2;
const ECHO: u8 = 128;
const ECHO_REPLY: u8 = 129;
const LINK_LOCAL_NETWORK: [u8; 8] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];

pub struct Ipv6Layer {
    /// Until `dhcp` turns it on, the machine has not even a link-local address.
    is_on: bool,
    assignment: Option<Assignment6>,
    discovery: Discovery,
}

impl Ipv6Layer {
    pub fn new(speaks_for_all: bool, key: u64) -> Self {
        Self { is_on: false, assignment: None, discovery: Discovery::new(speaks_for_all, key) }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn assignment(&self) -> Option<&Assignment6> {
        self.assignment.as_ref()
    }

    fn addresses(&self, link: &Link) -> Addresses {
        let mac = link.mac().filter(|_| self.is_on);
        Addresses {
            link_local: mac.map(|mac| address_from_mac(LINK_LOCAL_NETWORK, mac)),
            assigned: self.assignment.map(|own| own.address),
        }
    }

    pub fn assign(&mut self, new: Option<Assignment6>, link: &mut Link, counters: &mut Counters) {
        let before = core::mem::replace(&mut self.assignment, new);
        self.is_on = true;
        self.discovery.set_gateway(new.map_or([0; 16], |own| own.gateway));
        if new.is_some_and(|own| before.is_none_or(|old| old.address != own.address)) {
            self.announce(link, counters);
        }
    }

    pub fn announce(&self, link: &mut Link, counters: &mut Counters) {
        self.discovery.announce(self.addresses(link), link, counters);
    }

    pub fn solicit_routers(&mut self, link: &mut Link, counters: &mut Counters) {
        if !core::mem::replace(&mut self.is_on, true) {
            self.announce(link, counters);
        }
        ndp::solicit_routers(self.addresses(link), link, counters);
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
        let Some((header, protocol, payload)) = split(payload) else {
            return discard(&mut counters.frames_malformed);
        };
        let Ipv6 { source, destination, .. } = *header;
        let is_sound =
            || is_intact(&[&pseudo_header6(source, destination, protocol, payload.len()), payload]);
        let is_served = self.assignment.is_some_and(|own| own.address == destination)
            && !is_group(ethernet.destination);
        match (protocol, payload) {
            (FRAGMENT_HEADER, _) => discard(&mut counters.fragments_dropped),
            (PROTOCOL_TCP, _) if !is_served || header.protocol != protocol => {
                discard(&mut counters.frames_ignored)
            }
            // Among what this keeps out are addresses that would pass for IPv4's.
            (PROTOCOL_TCP, _) if !is_ipv6_host(source.into()) || source == destination => {
                discard(&mut counters.bad_sources)
            }
            (PROTOCOL_TCP, _) if is_verified || is_sound() => {
                Some(Arrival::Tcp(Remote { address: source, last_hop: ethernet.source }, payload))
            }
            (PROTOCOL_UDP, _) if is_served && (is_verified || is_sound()) => {
                let answer = Udp::ref_from_prefix(payload).ok().and_then(|(udp, data)| {
                    flows.find(source, udp).map(|flow| Arrival::Answer(flow, data))
                });
                answer.or_else(|| discard(&mut counters.frames_ignored))
            }
            (PROTOCOL_ICMPV6, &[UNREACHABLE, code, _, _, ref body @ ..]) => {
                let error =
                    unreachable(code, body, destination).filter(|_| is_served && is_sound());
                error.or_else(|| discard(&mut counters.frames_ignored))
            }
            (PROTOCOL_ICMPV6, &[kind, 0, _, _, ref body @ ..]) if is_sound() => {
                let message = Control { header, last_hop: ethernet.source, kind, body };
                self.receive_control(&message, limits, link, now, counters)
            }
            (PROTOCOL_TCP, _) | (PROTOCOL_ICMPV6, [_, 0, ..]) => {
                discard(&mut counters.bad_checksums)
            }
            _ => discard(&mut counters.frames_ignored),
        }
    }

    fn receive_control<'a>(
        &mut self,
        message: &Control<'a>,
        limits: &mut IcmpLimits,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'a>> {
        let Ipv6 { source, destination, .. } = *message.header;
        let own = self.addresses(link);
        let is_direct = own.contains(destination) && is_ipv6_host(source.into());
        match message.kind {
            PACKET_TOO_BIG if is_direct => too_big(message).map(Arrival::TooBig),
            ECHO if is_direct && !limits.allows_echo(now) => discard(&mut counters.replies_limited),
            ECHO if is_direct => {
                let route = Route {
                    source: destination,
                    destination: source,
                    mac: message.last_hop,
                    hop_limit: HOP_LIMIT,
                };
                route.send_control(&[], ECHO_REPLY, message.body, link, counters);
                None
            }
            _ => self.discovery.receive(message, own, limits, link, now, counters),
        }
    }

    pub fn send_tcp(
        &mut self,
        to: Remote,
        header: &mut [u8],
        [first, second]: [&[u8]; 2],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let Some(own) = &self.assignment else { return };
        let (source, destination) = (own.address, to.address);
        let length = header.len() + first.len() + second.len();
        let pseudo = pseudo_header6(source, destination, PROTOCOL_TCP, length);
        link.sum_tcp(&pseudo, header, [first, second]);
        let mac = self.discovery.resolve(destination, own, link, now, counters);
        let route =
            Route { source, destination, mac: mac.unwrap_or(to.last_hop), hop_limit: HOP_LIMIT };
        route.send(PROTOCOL_TCP, [header, first, second], link, counters);
    }

    /// See [`super::Interface::first_hop`].
    pub fn first_hop(
        &mut self,
        destination: [u8; 16],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<Option<Mac>, Reason> {
        let own = self.assignment.as_ref().ok_or(Reason::NoOwnAddress)?;
        if !is_ipv6_host(destination.into()) || self.addresses(link).contains(destination) {
            return Err(Reason::NotAnotherHost);
        }
        ndp::next_hop(destination, own).ok_or(Reason::NoRoute)?;
        Ok(self.discovery.resolve(destination, own, link, now, counters))
    }

    pub fn send_udp(
        &mut self,
        destination: [u8; 16],
        ports: [u16; 2],
        data: &[u8],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<()> {
        let own = self.assignment.as_ref().filter(|_| is_ipv6_host(destination.into()))?;
        let mac = self.discovery.resolve(destination, own, link, now, counters)?;
        let length = size_of::<Udp>() + data.len();
        let pseudo = pseudo_header6(own.address, destination, PROTOCOL_UDP, length);
        let udp = udp::header(ports, data, &pseudo);
        let route = Route { source: own.address, destination, mac, hop_limit: HOP_LIMIT };
        route.send(PROTOCOL_UDP, [udp.as_bytes(), data, &[]], link, counters);
        Some(())
    }
}

/// The header, and the protocol and payload behind any hop-by-hop options.
fn split(bytes: &[u8]) -> Option<(&Ipv6, u8, &[u8])> {
    let (header, rest) = Ipv6::ref_from_prefix(bytes).ok()?;
    let is_sound =
        header.version_and_flow[0] >> 4 == 6 && !Ipv6Addr::from(header.source).is_multicast();
    let payload = rest.get(..header.payload_bytes.get().into()).filter(|_| is_sound)?;
    match (header.protocol, payload) {
        (PROTOCOL_HOP_BY_HOP, &[next, words, ..]) => {
            Some((header, next, payload.get(8 * (usize::from(words) + 1)..)?))
        }
        (protocol, _) => Some((header, protocol, payload)),
    }
}

/// RFC 8201, 4.
fn too_big(message: &Control<'_>) -> Option<TooBig> {
    let (mtu, quoted) = message.body.split_first_chunk()?;
    let mtu = u32::from_be_bytes(*mtu).try_into().unwrap_or(u16::MAX);
    let quote = quote(quoted, message.header.destination)?;
    Some(TooBig { quote, max_segment_bytes: segment_bytes_within(mtu, true) })
}

/// RFC 4443, 3.1.
fn unreachable(code: u8, body: &[u8], own: [u8; 16]) -> Option<Arrival<'static>> {
    let reason = match code {
        4 => Reason::Refused,
        1 | 5 | 6 => Reason::Prohibited,
        _ => Reason::Unreachable,
    };
    Some(Arrival::Unreachable(quote(body.get(4..)?, own)?, reason))
}

fn quote(quoted: &[u8], own: [u8; 16]) -> Option<Quote> {
    let (header, segment) = Ipv6::ref_from_prefix(quoted).ok()?;
    let is_ours = header.protocol == PROTOCOL_TCP
        && header.source == own
        && is_ipv6_host(header.destination.into());
    Quote::of(header.destination, segment).filter(|_| is_ours)
}
