//! A netstack, and the far ends of its channels.

use std::net::Ipv4Addr;
use std::time::Duration;

use bulkhead_harness::{Host, connect, restart_peer};
use bulkhead_ipc::services::Silence;
use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Event, Inbox, Instant, Protocol, Wake, Wiring,
};
use bulkhead_netstack::Netstack;
use bulkhead_protocol_net::addressing::{Assignment, FromDhcp, ToDhcp};
use bulkhead_protocol_net::connections::{FromTcp, ToTcp};
use bulkhead_protocol_net::frames::{FromDriver, ToDriver};
use bulkhead_protocol_net::names::Vouched;
use bulkhead_protocol_net::stream::{Down, Up};
use bulkhead_settings::{Cidr, NetstackPart, Port};

pub const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const PORT: u16 = 8883;
/// Only for 198.51.100.0/24.
pub const GUARDED_PORT: u16 = 1883;
pub const METRICS_PORT: u16 = 9100;
pub const HEAP_BYTES: usize = 64 << 20;

pub fn settings() -> NetstackPart {
    let guard = Cidr { address: Ipv4Addr::new(198, 51, 100, 0), prefix_length: 24 };
    NetstackPart {
        listeners: vec![
            Port { number: PORT, allow_from: vec![] },
            Port { number: GUARDED_PORT, allow_from: vec![guard.into()] },
        ],
        metrics: Some(Port { number: METRICS_PORT, allow_from: vec![] }),
        proxy_from: vec![vec![]; 2],
        outbound: Vec::new(),
    }
}

/// One end of a channel.
pub struct End<Tx, Rx> {
    pub channel: Channel<Tx, Rx>,
    inbox: Inbox,
}

impl<Tx: Protocol, Rx: Protocol> End<Tx, Rx> {
    fn new(wiring: &mut Wiring, name: &str, ring_kib: usize) -> Self {
        Self { channel: Channel::new(connect(wiring, name, ring_kib)), inbox: Inbox::default() }
    }

    pub fn send(&mut self, message: Tx, tail: &[u8]) {
        self.channel.send(message, tail).unwrap();
    }

    pub fn take(&mut self) -> Vec<(Rx, Vec<u8>)> {
        let mut messages = Vec::new();
        while let Some(Event::Message(message, tail)) = self.channel.receive(&mut self.inbox) {
            messages.push((message, tail.to_vec()));
        }
        messages
    }

    pub fn messages(&mut self) -> Vec<Rx> {
        self.take().into_iter().map(|(message, _)| message).collect()
    }

    /// The tails of all messages, joined.
    pub fn bytes(&mut self) -> Vec<u8> {
        self.take().into_iter().flat_map(|(_, tail)| tail).collect()
    }

    pub fn restart(&mut self) {
        restart_peer(&mut self.channel);
    }
}

pub struct Rig {
    pub host: Host<Netstack>,
    pub driver: End<FromDriver, ToDriver>,
    pub dhcp: End<FromDhcp, ToDhcp>,
    pub handshake: End<Down, Up>,
    pub record: End<Down, Up>,
    pub monitor: End<Down, Up>,
    pub connector: End<ToTcp, FromTcp>,
    pub dns: End<Vouched, Silence>,
}

impl Rig {
    /// With neither a link nor an address.
    pub fn unconfigured(core: usize, seed: u64) -> Self {
        let mut wiring = Wiring::new(core, 2);
        let driver = End::new(&mut wiring, "frames", 256);
        let dhcp = End::new(&mut wiring, "addressing", 16);
        let handshake = End::new(&mut wiring, "handshakes", 128);
        let record = End::new(&mut wiring, "ciphertext", 128);
        let monitor = End::new(&mut wiring, "scrapes", 16);
        let connector = End::new(&mut wiring, "connections", 64);
        let dns = End::new(&mut wiring, "addresses", 4);
        let host = Host::start(wiring, settings(), Context::seeded(seed), HEAP_BYTES);
        Self { host, driver, dhcp, handshake, record, monitor, connector, dns }
    }

    pub fn apply(&mut self, settings: NetstackPart) {
        self.host.reconfigure(settings, Delivery::default());
        assert!(!self.host.component().has_adopted_settings());
        self.settle();
        assert!(self.host.component().has_adopted_settings());
    }

    pub fn on_core(core: usize, seed: u64) -> Self {
        let mut rig = Self::unconfigured(core, seed);
        rig.driver.send(FromDriver::Up { mac: MAC }, &[]);
        rig.assign(ADDRESS, Instant::ZERO);
        rig.frames();
        rig.dhcp.take();
        rig
    }

    pub fn new() -> Self {
        Self::on_core(0, 1)
    }

    pub fn assign(&mut self, address: Ipv4Addr, expires: Instant) -> Assignment {
        let assignment = Assignment {
            address: address.octets(),
            prefix_length: 24,
            gateway: GATEWAY.octets(),
            mtu: Assignment::ETHERNET_MTU,
            routes: Assignment::NO_ROUTES,
            name_servers: Default::default(),
        };
        self.dhcp.send(FromDhcp::Assign { assignment, expires }, &[]);
        self.settle();
        assignment
    }

    /// Polls until the netstack would sleep.
    pub fn settle(&mut self) -> Wake {
        for _ in 0..1000 {
            let wake = self.host.poll();
            if wake > Wake::At(self.host.context.now) {
                return wake;
            }
        }
        panic!("the netstack spins");
    }

    /// Lets time pass, polling only when the netstack asked for it.
    pub fn wait_ms(&mut self, millis: u64) {
        let end = self.host.context.now + Duration::from_millis(millis);
        while let Wake::At(at) = self.settle()
            && at <= end
        {
            self.host.context.now = at;
        }
        self.host.context.now = end;
    }

    pub fn receive(&mut self, frame: &[u8]) {
        self.driver.send(FromDriver::Frame, frame);
    }

    pub fn frames(&mut self) -> Vec<Vec<u8>> {
        self.settle();
        self.driver.take().into_iter().map(|(_, frame)| frame).collect()
    }

    pub fn set_free_bytes(&mut self, bytes: usize) {
        self.host.set_free_bytes(bytes);
    }

    pub fn counter(&mut self, name: &str) -> u64 {
        self.settle();
        self.host.counter(name)
    }

    /// No slot, buffer or timer is left.
    pub fn assert_empty(&mut self) {
        assert_eq!(self.counter("tcp_connections"), 0);
        self.assert_idle();
    }

    pub fn assert_idle(&mut self) {
        assert_eq!(self.counter("tcp_busy_connections"), 0);
        assert_eq!(self.settle(), Wake::OnEvent);
    }
}

/// Bytes in which any slip of position shows.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251 + index / 251) as u8).collect()
}
