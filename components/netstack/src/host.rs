//! What all of a core's connections share.

use alloc::vec::Vec;

use bulkhead_ipc::Instant;
use bulkhead_settings::Port;

use crate::counters::Counters;
use crate::memory::Memory;
use crate::net::{Interface, Remote};
use crate::tcp::Header;

pub struct Host {
    pub now: Instant,
    pub interface: Interface,
    pub listeners: Vec<Port>,
    pub memory: Memory,
    pub counters: Counters,
}

impl Host {
    pub fn listener_at(&self, port: u16) -> Option<u8> {
        self.listeners.iter().position(|it| it.number == port).map(|index| index as u8)
    }

    /// A segment that finds no room is lost, as it might be on the wire.
    pub fn send_segment(&mut self, to: Remote, header: &Header, payload: [&[u8]; 2]) {
        let mut bytes = [0; Header::MAX_BYTES];
        let header = header.encode(&mut bytes);
        self.interface.send_tcp(to, header, payload, self.now, &mut self.counters);
    }
}
