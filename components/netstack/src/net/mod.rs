//! Everything below TCP, and the only code that knows the IP version.
//!
//! TCP sees a [`Remote`], segments whose checksums were right, and [`Interface::send_tcp`].

mod arp;
mod checksum;
mod ipv4;
mod wire;

use core::net::{Ipv4Addr, Ipv6Addr};

use bulkhead_ipc::messages::addressing::Assignment;
use bulkhead_ipc::messages::frames::{FromDriver, MAX_FRAME_BYTES, ToDriver};
use bulkhead_ipc::{Channel, Instant};
use bulkhead_settings::Cidr;
use zerocopy::{FromBytes, IntoBytes};

use self::arp::Neighbours;
pub use self::wire::Mac;
use self::wire::{BROADCAST_MAC, ETHERTYPE_ARP, ETHERTYPE_IPV4, Ethernet, is_group};
use crate::counters::Counters;
use crate::rate::RateLimit;

/// The largest TCP payload: a frame, less the Ethernet, IPv4 and TCP headers.
pub const MAX_SEGMENT_BYTES: u16 = 1460;

const ECHO_REPLIES_PER_SECOND: u64 = 1000;
const ICMP_ERRORS_PER_SECOND: u64 = 50;

/// Another machine.
#[derive(Clone, Copy)]
pub struct Remote {
    /// IPv4 is mapped into IPv6.
    pub address: [u8; 16],
    /// Where its frames came from. Ours go there while ARP knows no better, so none has to wait.
    pub last_hop: Mac,
}

impl Remote {
    pub fn is_within(&self, network: &Cidr) -> bool {
        self.ipv4().is_some_and(|address| {
            ipv4::same_network(address, network.address.octets(), network.prefix_length)
        })
    }

    fn from_ipv4(address: [u8; 4], last_hop: Mac) -> Self {
        Self { address: Ipv4Addr::from(address).to_ipv6_mapped().octets(), last_hop }
    }

    fn ipv4(&self) -> Option<[u8; 4]> {
        Ipv6Addr::from(self.address).to_ipv4_mapped().map(|address| address.octets())
    }
}

/// What a frame held, if the interface did not deal with it itself.
pub enum Arrival<'a> {
    Tcp(Remote, &'a [u8]),
    Dhcp(&'a [u8]),
    TooBig(TooBig),
}

/// A router says that a segment of ours did not fit. Anybody can say so.
pub struct TooBig {
    pub address: [u8; 16],
    pub local_port: u16,
    pub remote_port: u16,
    pub seq: u32,
    pub max_segment_bytes: u16,
}

/// The largest TCP payload in a packet of that size.
fn segment_bytes_within(mtu: u16) -> u16 {
    let ethernet = Assignment::ETHERNET_MTU.get();
    MAX_SEGMENT_BYTES - (ethernet - mtu.clamp(Assignment::MIN_MTU, ethernet))
}

pub struct Interface {
    pub driver: Channel<ToDriver, FromDriver>,
    mac: Option<Mac>,
    assignment: Option<Assignment>,
    /// Every core sees ARP frames, but only one may speak for the machine.
    answers_arp: bool,
    neighbours: Neighbours,
    dhcp_last_hop: Mac,
    echo_replies: RateLimit<ECHO_REPLIES_PER_SECOND>,
    icmp_errors: RateLimit<ICMP_ERRORS_PER_SECOND>,
}

impl Interface {
    pub fn new(driver: Channel<ToDriver, FromDriver>, answers_arp: bool, key: u64) -> Self {
        Self {
            driver,
            mac: None,
            assignment: None,
            answers_arp,
            neighbours: Neighbours::new(key),
            dhcp_last_hop: BROADCAST_MAC,
            echo_replies: RateLimit::default(),
            icmp_errors: RateLimit::default(),
        }
    }

    pub fn mac(&self) -> Option<Mac> {
        self.mac
    }

    pub fn assignment(&self) -> Option<Assignment> {
        self.assignment
    }

    pub fn max_segment_bytes(&self) -> u16 {
        self.assignment.map_or(MAX_SEGMENT_BYTES, |own| segment_bytes_within(own.mtu.get()))
    }

    pub fn set_mac(&mut self, mac: Mac, counters: &mut Counters) {
        self.mac = Some(mac);
        self.announce(counters);
    }

    pub fn assign(&mut self, assignment: Option<Assignment>, counters: &mut Counters) {
        if self.assignment != assignment {
            self.assignment = assignment;
            self.announce(counters);
        }
    }

    /// Whether a segment would fit in the driver's ring, with the ARP request that it may cause.
    pub fn has_room(&mut self) -> bool {
        self.driver.has_room(2, MAX_FRAME_BYTES)
    }

    pub fn receive<'a>(
        &mut self,
        frame: &'a [u8],
        now: Instant,
        counters: &mut Counters,
    ) -> Option<Arrival<'a>> {
        counters.frames_received += 1;
        let parsed = Ethernet::ref_from_prefix(frame).ok();
        let Some((ethernet, payload)) = parsed.filter(|_| frame.len() <= MAX_FRAME_BYTES) else {
            return discard(&mut counters.frames_malformed);
        };
        if ![self.mac?, BROADCAST_MAC].contains(&ethernet.destination) {
            return discard(&mut counters.frames_ignored);
        }
        if is_group(ethernet.source) {
            return discard(&mut counters.bad_sources);
        }
        match ethernet.ethertype.get() {
            ETHERTYPE_IPV4 => self.receive_ipv4(ethernet, payload, now, counters),
            ETHERTYPE_ARP => {
                self.receive_arp(payload, now, counters);
                None
            }
            _ => discard(&mut counters.frames_ignored),
        }
    }

    fn send_frame(&mut self, to: Mac, ethertype: u16, parts: [&[u8]; 4], counters: &mut Counters) {
        let Some(source) = self.mac else { return };
        let header = Ethernet { destination: to, source, ethertype: ethertype.into() };
        let [network, transport, first, second] = parts;
        let parts = [header.as_bytes(), network, transport, first, second];
        match self.driver.send_parts(ToDriver::Frame, &parts) {
            Ok(()) => counters.frames_sent += 1,
            Err(_) => counters.frames_unsent += 1,
        }
    }
}

fn discard<T>(counter: &mut u64) -> Option<T> {
    *counter += 1;
    None
}
