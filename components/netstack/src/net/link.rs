//! The network card, as its driver shows it.

use core::ops::RangeInclusive;

use bulkhead_ipc::{Channel, Event, Inbox};
use bulkhead_protocol_net::addressing::Assignment;
use bulkhead_protocol_net::frames::{FromDriver, MAX_FRAME_BYTES, TCP_CHECKSUM_AT, ToDriver};
use zerocopy::IntoBytes;

use super::checksum::checksum;
use super::wire::{Ethernet, Mac, PROTOCOL_TCP};
use crate::counters::Counters;

/// A frame that is meant for this machine.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub ethernet: &'a Ethernet,
    pub payload: &'a [u8],
    /// The card has found the checksum of TCP or UDP to be right.
    pub is_verified: bool,
}

pub struct Link {
    driver: Channel<ToDriver, FromDriver>,
    mac: Option<Mac>,
    mtu: u16,
    fills_checksums: bool,
}

impl Link {
    pub fn new(driver: Channel<ToDriver, FromDriver>) -> Self {
        Self { driver, mac: None, mtu: Assignment::ETHERNET_MTU.get(), fills_checksums: false }
    }

    pub fn mac(&self) -> Option<Mac> {
        self.mac
    }

    pub fn mtu(&self) -> u16 {
        self.mtu
    }

    pub fn set_mac(&mut self, mac: Mac) {
        self.mac = Some(mac);
    }

    pub fn set_abilities(&mut self, mtu: u16, fills_checksums: bool) {
        (self.mtu, self.fills_checksums) = (mtu, fills_checksums);
    }

    pub fn receive<'a>(&mut self, inbox: &'a mut Inbox) -> Option<Event<'a, FromDriver>> {
        self.driver.receive(inbox)
    }

    pub fn has_room(&mut self, frames: usize) -> bool {
        self.driver.has_room(frames, MAX_FRAME_BYTES)
    }

    /// Says whether there was room.
    pub fn claim_ports(&mut self, ports: &RangeInclusive<u16>) -> bool {
        let (first, last) = (*ports.start(), *ports.end());
        self.driver.send(ToDriver::EphemeralPorts { first, last }, &[]).is_ok()
    }

    pub fn sum_tcp(&self, pseudo_header: &[u8], header: &mut [u8], [first, second]: [&[u8]; 2]) {
        let sum = match self.fills_checksums {
            true => checksum(&[pseudo_header]).map(|byte| !byte),
            false => checksum(&[pseudo_header, header, first, second]),
        };
        header[TCP_CHECKSUM_AT..][..2].copy_from_slice(&sum);
    }

    pub fn message_for(&self, protocol: u8, ip_bytes: usize) -> ToDriver {
        match protocol == PROTOCOL_TCP && self.fills_checksums {
            true => ToDriver::UnsummedFrame { tcp_at: (size_of::<Ethernet>() + ip_bytes) as u8 },
            false => ToDriver::Frame,
        }
    }

    pub fn send_frame(
        &mut self,
        to: Mac,
        ethertype: u16,
        parts: [&[u8]; 4],
        message: ToDriver,
        counters: &mut Counters,
    ) {
        let Some(source) = self.mac else { return };
        let header = Ethernet { destination: to, source, ethertype: ethertype.into() };
        let [network, transport, first, second] = parts;
        let parts = [header.as_bytes(), network, transport, first, second];
        match self.driver.send_parts(message, &parts) {
            Ok(()) => counters.frames_sent += 1,
            Err(_) => counters.frames_unsent += 1,
        }
    }
}
