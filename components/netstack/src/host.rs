//! What all of a core's connections share.

use alloc::vec::Vec;

use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::RejectionLog;
use bulkhead_protocol_net::connections::MAX_SLOTS;
use bulkhead_settings::{NetstackPart, Port, Prefix};

use crate::counters::Counters;
use crate::memory::Memory;
use crate::net::{Interface, Remote};
use crate::owner::Owner;

/// Each of the connector's slots may have one connection that is open, and one that is closing.
pub const MAX_OUTGOING: usize = 2 * MAX_SLOTS;

pub struct Host {
    pub now: Instant,
    pub interface: Interface,
    /// The port of the metrics is the last, if there is one.
    pub listeners: Vec<Port>,
    pub has_metrics: bool,
    /// The load balancers of each listener.
    pub proxy_from: Vec<Vec<Prefix>>,
    /// The local port of each outgoing connection, or zero. A connection has room only for an index.
    pub outgoing_ports: [u16; MAX_OUTGOING],
    pub rejections: RejectionLog,
    pub memory: Memory,
    pub counters: Counters,
}

impl Host {
    pub fn listen_on(&mut self, NetstackPart { listeners, metrics, proxy_from, .. }: NetstackPart) {
        self.proxy_from = proxy_from;
        (self.listeners, self.has_metrics) = (listeners, metrics.is_some());
        self.listeners.extend(metrics);
    }

    /// Who gets a listener's new connections.
    pub fn first_owner(&self, listener: u8) -> Owner {
        let is_metrics = self.has_metrics && usize::from(listener) + 1 == self.listeners.len();
        if is_metrics { Owner::Monitor } else { Owner::Handshake }
    }

    pub fn allows(&self, listener: u8, peer: &Remote) -> bool {
        let networks = &self.listeners[usize::from(listener)].allow_from;
        networks.is_empty() || networks.iter().any(|network| peer.is_within(network))
    }

    pub fn listener_at(&self, port: u16) -> Option<u8> {
        self.listeners.iter().position(|it| it.number == port).map(|index| index as u8)
    }
}
