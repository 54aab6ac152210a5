//! Neighbour discovery (RFC 4861), and the reports without which a switch may withhold it (RFC 3810).

use alloc::vec::Vec;
use core::net::Ipv6Addr;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::Assignment6;
use bulkhead_settings::Prefix;

use super::arrival::{Arrival, discard};
use super::icmp::IcmpLimits;
use super::link::Link;
use super::neighbours::Neighbours;
use super::route6::Route;
use super::wire::{Ipv6, Mac, PROTOCOL_ICMPV6, is_group};
use crate::counters::Counters;

const LISTENER_QUERY: u8 = 130;
const OLD_LISTENER_REPORT: u8 = 131;
const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const LISTENER_REPORT: u8 = 143;
/// A message that still has it has passed no router.
const FULL_HOP_LIMIT: u8 = 255;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
const SOLICITED: u8 = 0x40;
const OVERRIDES: u8 = 0x20;
const UNSPECIFIED: [u8; 16] = [0; 16];
const ALL_NODES: [u8; 16] = link_group(1);
const ALL_ROUTERS: [u8; 16] = link_group(2);
const ALL_LISTENING_ROUTERS: [u8; 16] = link_group(0x16);
/// RFC 2711.
const ROUTER_ALERT: [u8; 8] = [PROTOCOL_ICMPV6, 0, 5, 2, 0, 0, 1, 0];
/// "Change to exclude", with no sources: a join.
const JOIN: [u8; 4] = [4, 0, 0, 0];
/// Of the body of a query of the first version (RFC 2710, 3).
const OLD_QUERY_BYTES: usize = 20;

const fn link_group(number: u16) -> [u8; 16] {
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, number).octets()
}

/// The group in which an address is asked for (RFC 4291, 2.7.1).
fn solicited_group([.., a, b, c]: [u8; 16]) -> [u8; 16] {
    [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c]
}

fn to_group(source: [u8; 16], destination @ [.., a, b, c, d]: [u8; 16]) -> Route {
    Route { source, destination, mac: [0x33, 0x33, a, b, c, d], hop_limit: FULL_HOP_LIMIT }
}

/// The target and, if an option of that kind gives one, the MAC address. `None` if it is malformed.
fn parse(body: &[u8], kind: u8) -> Option<([u8; 16], Option<Mac>)> {
    let (target, mut options) = body.get(4..)?.split_first_chunk()?;
    let mut mac = None;
    while let [found, words, ..] = *options {
        let option = options.split_off(..usize::from(words) * 8).filter(|_| words > 0)?;
        mac = mac.or(option[2..].first_chunk().copied().filter(|_| found == kind));
    }
    mac.is_none_or(|mac| !is_group(mac)).then_some((*target, mac))
}

/// An ICMP message whose checksum was right.
pub struct Control<'a> {
    pub header: &'a Ipv6,
    pub last_hop: Mac,
    pub kind: u8,
    /// What follows the checksum.
    pub body: &'a [u8],
}

/// This machine's.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub link_local: Option<[u8; 16]>,
    pub assigned: Option<[u8; 16]>,
}

impl Addresses {
    fn iter(self) -> impl Iterator<Item = [u8; 16]> {
        self.link_local.into_iter().chain(self.assigned)
    }

    pub fn contains(self, address: [u8; 16]) -> bool {
        self.iter().any(|own| own == address)
    }
}

pub fn next_hop(destination: [u8; 16], own: &Assignment6) -> Option<[u8; 16]> {
    let network = Prefix { address: own.address.into(), length: own.prefix_length };
    let is_on_link =
        network.contains(destination.into()) || Ipv6Addr::from(destination).is_unicast_link_local();
    Some(if is_on_link { destination } else { own.gateway }).filter(|hop| *hop != UNSPECIFIED)
}

pub struct Discovery {
    neighbours: Neighbours<16>,
    speaks_for_all: bool,
}

impl Discovery {
    pub fn new(speaks_for_all: bool, key: u64) -> Self {
        Self { neighbours: Neighbours::new(key), speaks_for_all }
    }

    pub fn set_gateway(&mut self, address: [u8; 16]) {
        self.neighbours.set_gateway(address);
    }

    /// The MAC address of the next hop towards `destination`, if it is known. Asks if need be.
    pub fn resolve(
        &mut self,
        destination: [u8; 16],
        own: &Assignment6,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Mac> {
        let mac = link.mac()?;
        let hop = next_hop(destination, own)?;
        let (found, should_ask) = self.neighbours.look_up(hop, now);
        if should_ask {
            let body = [&[0; 4][..], &hop, &[SOURCE_MAC_OPTION, 1], &mac].concat();
            let route = to_group(own.address, solicited_group(hop));
            route.send_control(&[], SOLICITATION, &body, link, counters);
        }
        found
    }

    pub fn receive<'a>(
        &mut self,
        message: &Control<'a>,
        own: Addresses,
        limits: &mut IcmpLimits,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'a>> {
        let source = message.header.source;
        let is_from_link = Ipv6Addr::from(source).is_unicast_link_local();
        match (message.kind, message.header.hop_limit) {
            (LISTENER_QUERY, 1) if is_from_link && limits.allows_other(now) => {
                report_groups(own, message.body.len() == OLD_QUERY_BYTES, link, counters);
            }
            (ROUTER_ADVERTISEMENT, FULL_HOP_LIMIT) if is_from_link => {
                return Some(Arrival::Advertisement(source, message.body));
            }
            (SOLICITATION, FULL_HOP_LIMIT) => {
                let parsed = parse(message.body, SOURCE_MAC_OPTION);
                let (target, mac) = parsed.or_else(|| discard(&mut counters.frames_malformed))?;
                if !own.contains(target) {
                    return None;
                }
                if source == UNSPECIFIED {
                    self.advertise(to_group(target, ALL_NODES), OVERRIDES, link, counters);
                } else {
                    mac.inspect(|&mac| self.neighbours.hear(source, mac, true, now));
                    let mac = mac.unwrap_or(message.last_hop);
                    let route = Route {
                        source: target,
                        destination: source,
                        mac,
                        hop_limit: FULL_HOP_LIMIT,
                    };
                    self.advertise(route, SOLICITED | OVERRIDES, link, counters);
                }
            }
            (ADVERTISEMENT, FULL_HOP_LIMIT) => {
                let parsed = parse(message.body, TARGET_MAC_OPTION);
                let (target, mac) = parsed.or_else(|| discard(&mut counters.frames_malformed))?;
                if own.contains(target) {
                    counters.address_conflicts += u64::from(Some(message.last_hop) != link.mac());
                } else {
                    self.neighbours.hear(target, mac?, false, now);
                }
            }
            _ => counters.frames_ignored += 1,
        }
        None
    }

    /// Makes any other owner of the addresses speak up, and corrects caches that hold an earlier one.
    pub fn announce(&self, own: Addresses, link: &mut Link, counters: &mut Counters) {
        if !self.speaks_for_all {
            return;
        }
        report_groups(own, false, link, counters);
        for address in own.iter() {
            let probe = [&[0; 4][..], &address].concat();
            let route = to_group(UNSPECIFIED, solicited_group(address));
            route.send_control(&[], SOLICITATION, &probe, link, counters);
            self.advertise(to_group(address, ALL_NODES), OVERRIDES, link, counters);
        }
    }

    fn advertise(&self, route: Route, flags: u8, link: &mut Link, counters: &mut Counters) {
        if let Some(mac) = link.mac().filter(|_| self.speaks_for_all) {
            let body =
                [&[flags, 0, 0, 0][..], &route.source, &[TARGET_MAC_OPTION, 1], &mac].concat();
            route.send_control(&[], ADVERTISEMENT, &body, link, counters);
        }
    }
}

pub fn solicit_routers(own: Addresses, link: &mut Link, counters: &mut Counters) {
    let Some((source, mac)) = own.link_local.zip(link.mac()) else { return };
    let body = [&[0, 0, 0, 0, SOURCE_MAC_OPTION, 1][..], &mac].concat();
    to_group(source, ALL_ROUTERS).send_control(&[], ROUTER_SOLICITATION, &body, link, counters);
}

fn report_groups(own: Addresses, in_old_version: bool, link: &mut Link, counters: &mut Counters) {
    let Some(source) = own.link_local else { return };
    let mut groups: Vec<_> = own.iter().map(solicited_group).collect();
    groups.dedup();
    for group in groups {
        let (to, kind, body) = match in_old_version {
            true => (group, OLD_LISTENER_REPORT, [&[0; 4][..], &group].concat()),
            false => (
                ALL_LISTENING_ROUTERS,
                LISTENER_REPORT,
                [&[0, 0, 0, 1][..], &JOIN, &group].concat(),
            ),
        };
        let route = Route { hop_limit: 1, ..to_group(source, to) };
        route.send_control(&ROUTER_ALERT, kind, &body, link, counters);
    }
}
