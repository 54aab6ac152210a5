//! The connections that core 0 opens for `connector`.
//!
//! They have a small table of their own, so clients cannot take their slots, and they cannot take
//! clients'. TCP itself is the same for both.

mod permits;
mod ports;
mod stream;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{Ipv6Addr, SocketAddr};

use bulkhead_ipc::{Event, Inbox, Random, WORK_PER_PASS, Wake, Wiring};
use bulkhead_protocol_net::connections::{MAX_SLOTS, Reason, StreamId, ToTcp};
use bulkhead_protocol_net::names::MAX_NAME_BYTES;
use bulkhead_protocol_net::stream::{Ending, Endpoint};
use bulkhead_settings::{self as settings, Destination, NetstackPart, Permit};

use self::permits::Permits;
use self::ports::Ports;
use self::stream::{Connector, Stream};
use crate::host::Host;
use crate::net::{Quote, Remote, TooBig};
use crate::tcp::{ActiveOpen, Segment};

pub struct Outgoing {
    /// Only core 0 has one.
    connector: Option<Connector>,
    permits: Permits,
    ports: Ports,
    driver_knows_ports: bool,
    streams: Vec<Stream>,
}

impl Outgoing {
    pub fn new(wiring: &mut Wiring, settings: &NetstackPart, random: &mut Random) -> Self {
        let (connector, dns) = match wiring.core {
            0 => (wiring.channel("connections").ok(), wiring.channel("addresses").ok()),
            _ => (None, None),
        };
        Self {
            connector,
            permits: Permits::new(&settings.outbound, dns),
            ports: Ports::new(settings, random),
            driver_knows_ports: false,
            streams: Vec::new(),
        }
    }

    /// Resets the connections to what the settings no longer name.
    pub fn configure(&mut self, settings: &NetstackPart, host: &mut Host) {
        self.permits.configure(&settings.outbound);
        for stream in &mut self.streams {
            if stream.is_alive() && !self.permits.contains(&stream.permit) {
                host.counters.tcp_reset_by_settings += 1;
                stream.fail(Reason::NotInSettings);
            }
        }
    }

    pub fn replace_key(&mut self, random: &mut Random) {
        self.ports.replace_key(random);
    }

    pub fn link_came_up(&mut self) {
        self.driver_knows_ports = false;
    }

    pub fn lose_address(&mut self, is_ipv6: bool) {
        for stream in &mut self.streams {
            if SocketAddr::from(stream.to).is_ipv6() == is_ipv6 {
                stream.fail(Reason::OwnAddressChanged);
            }
        }
    }

    pub fn read(&mut self, inbox: &mut Inbox, host: &mut Host) -> Wake {
        let wake = self.permits.hear_dns(inbox);
        for _ in 0..WORK_PER_PASS {
            let Some(event) = self.connector.as_mut().and_then(|it| it.receive(inbox)) else {
                return wake;
            };
            match event {
                Event::PeerRestarted => self.discard(|_| true, host),
                Event::Message(ToTcp::Connect { stream, to, has_tls }, name) => {
                    if stream.slot as usize >= MAX_SLOTS || name.len() > MAX_NAME_BYTES {
                        self.reject_connector(host);
                        continue;
                    }
                    let wanted = Permit { destination: destination(name, to), has_tls };
                    // What `dns` has told the connector is in this ring by now.
                    self.permits.hear_dns(inbox);
                    self.connect(stream, wanted, to, host);
                }
                Event::Message(ToTcp::Data { stream }, bytes) => {
                    if self.held(stream).is_some_and(|it| it.write(bytes, host).is_err()) {
                        self.reject_connector(host);
                    }
                }
                Event::Message(ToTcp::Credit { stream, bytes }, _) => {
                    if let Some(stream) = self.held(stream) {
                        stream.widen(bytes);
                    }
                }
                Event::Message(ToTcp::Close { stream, ending }, _) => {
                    self.close(stream, ending, host)
                }
            }
        }
        Wake::Now
    }

    fn held(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.streams.iter_mut().find(|stream| stream.id == id && stream.is_held())
    }

    fn reject_connector(&mut self, host: &mut Host) {
        self.connector.iter_mut().for_each(Connector::reject_peer);
        self.discard(|_| true, host);
    }

    fn discard(&mut self, is_unwanted: impl Fn(&Stream) -> bool, host: &mut Host) {
        self.streams.extract_if(.., |it| is_unwanted(it)).for_each(|it| it.discard(host));
        host.memory.outgoing_connections = self.streams.len();
    }

    fn connect(&mut self, id: StreamId, wanted: Permit, to: Endpoint, host: &mut Host) {
        // Of the slot's earlier connections, only the last may go on closing.
        self.discard(|it| it.id.slot == id.slot && it.is_held(), host);
        let closing = self.streams.iter().filter(|it| it.id.slot == id.slot);
        if closing.count() > 1 {
            let age = |it: &&Stream| id.number.wrapping_sub(it.id.number);
            let oldest = self.streams.iter().filter(|it| it.id.slot == id.slot).max_by_key(age);
            let oldest = oldest.map(|it| it.port_index);
            self.discard(|it| Some(it.port_index) == oldest, host);
        }

        let free = host.outgoing_ports.iter().position(|&port| port == 0);
        let port_index = free.expect("each slot has room for two") as u8;
        let port = self.ports.choose(to, &host.outgoing_ports);
        host.outgoing_ports[usize::from(port_index)] = port;
        let initial = self.ports.initial_sequence(port, to, host.now);
        let verdict = self.permits.check(&wanted, SocketAddr::from(to).ip());
        let open = ActiveOpen::new(to, port_index, initial, host.now);
        let mut stream = Stream::new(id, wanted, to, port_index, open);
        if let Err(reason) = verdict {
            host.counters.tcp_connects_forbidden += 1;
            stream.fail(reason);
        }
        self.streams.push(stream);
        host.memory.outgoing_connections = self.streams.len();
    }

    fn close(&mut self, id: StreamId, ending: Ending, host: &mut Host) {
        match (ending, self.held(id)) {
            (Ending::Graceful, Some(stream)) => stream.close(host),
            (Ending::Abort, Some(_)) => self.discard(|it| it.id == id, host),
            (Ending::Graceful | Ending::Abort, None) => {}
        }
    }

    /// Says whether it has dealt with the segment, which is not for a listener's port.
    pub fn receive(&mut self, from: Remote, segment: &Segment, host: &mut Host) -> bool {
        let header = &segment.header;
        let Some(connector) = &mut self.connector else {
            // It is core 0's, and the driver has just restarted. A reset would end a sound connection.
            return !self.permits.is_empty() && self.ports.range.contains(&header.local_port);
        };
        let peer = Endpoint { address: from.address, port: header.remote_port };
        let Some(stream) = find(&mut self.streams, header.local_port, peer, host) else {
            return false;
        };
        stream.receive(from, segment, connector, host);
        true
    }

    pub fn receive_too_big(&mut self, report: &TooBig, host: &mut Host) {
        if let Some(stream) = self.quoted(&report.quote, host) {
            stream.receive_too_big(report, host);
        }
    }

    pub fn receive_unreachable(&mut self, quote: &Quote, reason: Reason, host: &mut Host) {
        match self.quoted(quote, host) {
            Some(stream) => stream.receive_unreachable(quote, reason, host),
            None => host.counters.frames_ignored += 1,
        }
    }

    fn quoted(&mut self, quote: &Quote, host: &Host) -> Option<&mut Stream> {
        let peer = Endpoint { address: quote.address, port: quote.remote_port };
        find(&mut self.streams, quote.local_port, peer, host)
    }

    pub fn take_turns(&mut self, host: &mut Host) -> Wake {
        let Some(connector) = self.connector.as_mut().filter(|_| !self.streams.is_empty()) else {
            return Wake::OnEvent;
        };
        self.driver_knows_ports =
            self.driver_knows_ports || host.interface.claim_ports(&self.ports.range);
        let mut unserved = None;
        for (index, stream) in self.streams.iter_mut().enumerate() {
            if !stream.needs_turn(host.now) {
                continue;
            }
            if !self.driver_knows_ports || !host.interface.has_room() {
                unserved = Some(index);
                break;
            }
            stream.take_turn(connector, host);
        }
        // It goes first when the driver has made room.
        self.streams.rotate_left(unserved.unwrap_or(0));
        self.discard(|it| !it.is_held() && !it.is_alive(), host);
        if unserved.is_some() {
            return Wake::OnEvent;
        }
        match self.streams.iter().filter_map(|stream| stream.due).min() {
            Some(due) if due <= host.now => Wake::Now,
            due => due.into(),
        }
    }
}

/// What the connector says that it connects to.
fn destination(name: &[u8], to: Endpoint) -> Destination {
    let host = if name.is_empty() {
        settings::Host::Address(Ipv6Addr::from(to.address).to_canonical())
    } else {
        settings::Host::Name(String::from_utf8_lossy(name).into())
    };
    Destination { host, port: to.port }
}

fn find<'a>(
    streams: &'a mut [Stream],
    local_port: u16,
    peer: Endpoint,
    host: &Host,
) -> Option<&'a mut Stream> {
    streams.iter_mut().find(|stream| {
        host.outgoing_ports[usize::from(stream.port_index)] == local_port
            && stream.to == peer
            && stream.is_alive()
    })
}
