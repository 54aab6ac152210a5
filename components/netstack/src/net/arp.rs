//! ARP (RFC 826), and the cache of neighbours.

use alloc::boxed::Box;
use alloc::vec;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::messages::addressing::Assignment;
use zerocopy::{FromBytes, IntoBytes};

use super::Interface;
use super::ipv4::same_network;
use super::wire::{Arp, BROADCAST_MAC, ETHERTYPE_ARP, Mac, is_group};
use crate::counters::Counters;
use crate::rate::RateLimit;

const CACHE_BITS: u32 = 9;
/// An entry in use is asked for again after this time, and is believed a little longer.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
const FORGET_AFTER: Duration = Duration::from_secs(65);
/// For one address (RFC 1122, 2.3.2.1).
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);
const REQUESTS_PER_SECOND: u64 = 100;

#[derive(Clone, Copy, Default)]
struct Neighbour {
    address: [u8; 4],
    heard: Option<(Mac, Instant)>,
    next_request: Instant,
}

/// An address has one place, and takes it from whoever was there: a miss costs only a request.
/// The gateway's place is its own.
pub struct Neighbours {
    gateway: Neighbour,
    others: Box<[Neighbour]>,
    multiplier: u64,
    requests: RateLimit<REQUESTS_PER_SECOND>,
}

impl Neighbours {
    pub fn new(key: u64) -> Self {
        Self {
            gateway: Neighbour::default(),
            others: vec![Neighbour::default(); 1 << CACHE_BITS].into(),
            multiplier: key | 1,
            requests: RateLimit::default(),
        }
    }

    fn place(&mut self, address: [u8; 4], own: &Assignment) -> &mut Neighbour {
        if address == own.gateway {
            return &mut self.gateway;
        }
        let hash = u64::from(u32::from_be_bytes(address)).wrapping_mul(self.multiplier);
        &mut self.others[(hash >> (u64::BITS - CACHE_BITS)) as usize]
    }

    fn entry(&mut self, address: [u8; 4], own: &Assignment) -> &mut Neighbour {
        let place = self.place(address, own);
        if place.address != address {
            *place = Neighbour { address, ..Neighbour::default() };
        }
        place
    }
}

impl Interface {
    /// The MAC address of the next hop towards `destination`, if it is known. Asks if need be.
    pub(super) fn resolve(
        &mut self,
        destination: [u8; 4],
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Mac> {
        let own = self.assignment?;
        let on_link = same_network(destination, own.address, own.prefix_length);
        let hop = Some(if on_link { destination } else { own.gateway });
        let hop = hop.filter(|hop| *hop != [0; 4])?;
        let Neighbour { heard, next_request, .. } = *self.neighbours.entry(hop, &own);
        if now >= next_request && self.neighbours.requests.allows(now) {
            self.neighbours.entry(hop, &own).next_request = now + REQUEST_INTERVAL;
            self.send_arp(Arp::REQUEST, None, hop, counters);
        }
        heard.filter(|(_, at)| now < *at + FORGET_AFTER).map(|(mac, _)| mac)
    }

    pub(super) fn receive_arp(&mut self, packet: &[u8], now: Instant, counters: &mut Counters) {
        let arp = Arp::ref_from_prefix(packet).ok().map(|(arp, _padding)| arp);
        let Some(arp) = arp.filter(|arp| arp.format == Arp::ETHERNET_AND_IPV4) else {
            counters.frames_malformed += 1;
            return;
        };
        let Some(own) = self.assignment else { return };
        if is_group(arp.sender_mac) {
            counters.bad_sources += 1;
            return;
        }
        if arp.sender == own.address {
            counters.address_conflicts += u64::from(Some(arp.sender_mac) != self.mac);
            return;
        }
        let for_us = arp.target == own.address;
        if for_us || self.neighbours.place(arp.sender, &own).address == arp.sender {
            let entry = self.neighbours.entry(arp.sender, &own);
            entry.heard = Some((arp.sender_mac, now));
            entry.next_request = now + REFRESH_AFTER;
        }
        if for_us && self.answers_arp && arp.operation == Arp::REQUEST {
            self.send_arp(Arp::REPLY, Some(arp.sender_mac), arp.sender, counters);
        }
    }

    /// Corrects the caches that hold an earlier owner of the address (RFC 5227, 2.3).
    pub(super) fn announce(&mut self, counters: &mut Counters) {
        if let Some(own) = self.assignment.filter(|_| self.answers_arp) {
            self.send_arp(Arp::REQUEST, None, own.address, counters);
        }
    }

    fn send_arp(&mut self, kind: u16, to: Option<Mac>, target: [u8; 4], counters: &mut Counters) {
        let (Some(sender_mac), Some(own)) = (self.mac, self.assignment) else { return };
        let arp = Arp {
            format: Arp::ETHERNET_AND_IPV4,
            operation: kind.into(),
            sender_mac,
            sender: own.address,
            target_mac: to.unwrap_or_default(),
            target,
        };
        let parts = [arp.as_bytes(), &[], &[], &[]];
        self.send_frame(to.unwrap_or(BROADCAST_MAC), ETHERTYPE_ARP, parts, counters);
    }
}
