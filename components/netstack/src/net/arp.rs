//! ARP (RFC 826).

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::frames::ToDriver;
use zerocopy::{FromBytes, IntoBytes};

use super::link::Link;
use super::neighbours::Neighbours;
use super::wire::{Arp, BROADCAST_MAC, ETHERTYPE_ARP, Mac, is_group};
use crate::counters::Counters;

/// In its methods, `own` is this machine's address.
pub struct Resolver {
    neighbours: Neighbours<4>,
    speaks_for_all: bool,
}

impl Resolver {
    pub fn new(speaks_for_all: bool, key: u64) -> Self {
        Self { neighbours: Neighbours::new(key), speaks_for_all }
    }

    pub fn set_gateway(&mut self, address: [u8; 4]) {
        self.neighbours.set_gateway(address);
    }

    /// The neighbour's MAC address, if it is known. Asks if need be.
    pub fn resolve(
        &mut self,
        neighbour: [u8; 4],
        own: [u8; 4],
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Mac> {
        let (mac, should_ask) = self.neighbours.look_up(neighbour, now);
        if should_ask {
            send(Arp::REQUEST, own, neighbour, None, link, counters);
        }
        mac
    }

    pub fn receive(
        &mut self,
        packet: &[u8],
        own: Option<[u8; 4]>,
        link: &mut Link,
        now: Instant,
        counters: &mut Counters,
    ) {
        let arp = Arp::ref_from_prefix(packet).ok().map(|(arp, _padding)| arp);
        let Some(arp) = arp.filter(|arp| arp.format == Arp::ETHERNET_AND_IPV4) else {
            counters.frames_malformed += 1;
            return;
        };
        let Some(own) = own else { return };
        if is_group(arp.sender_mac) {
            counters.bad_sources += 1;
            return;
        }
        if arp.sender == own {
            counters.address_conflicts += u64::from(Some(arp.sender_mac) != link.mac());
            return;
        }
        let for_us = arp.target == own;
        self.neighbours.hear(arp.sender, arp.sender_mac, for_us, now);
        if for_us && self.speaks_for_all && arp.operation == Arp::REQUEST {
            send(Arp::REPLY, own, arp.sender, Some(arp.sender_mac), link, counters);
        }
    }

    /// Corrects the caches that hold an earlier owner of the address (RFC 5227, 2.3).
    pub fn announce(&self, own: [u8; 4], link: &mut Link, counters: &mut Counters) {
        if self.speaks_for_all {
            send(Arp::REQUEST, own, own, None, link, counters);
        }
    }
}

fn send(
    operation: u16,
    sender: [u8; 4],
    target: [u8; 4],
    target_mac: Option<Mac>,
    link: &mut Link,
    counters: &mut Counters,
) {
    let Some(sender_mac) = link.mac() else { return };
    let arp = Arp {
        format: Arp::ETHERNET_AND_IPV4,
        operation: operation.into(),
        sender_mac,
        sender,
        target_mac: target_mac.unwrap_or_default(),
        target,
    };
    let (to, parts) = (target_mac.unwrap_or(BROADCAST_MAC), [arp.as_bytes(), &[], &[], &[]]);
    link.send_frame(to, ETHERTYPE_ARP, parts, ToDriver::Frame, counters);
}
