//! The component: one poll reads every ring, and then gives connections their turns.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::admin::{AdminRequest, RejectionLog};
use bulkhead_ipc::{
    AdminProgress, Component, Context, Delivery, Event, Inbox, Refusal, Report, WORK_PER_PASS,
    Wake, Wiring,
};
use bulkhead_protocol_net::addressing::ToDhcp;
use bulkhead_protocol_net::frames::FromDriver;
use bulkhead_protocol_net::stream::Up;
use bulkhead_settings::NetstackPart;

use crate::addressing::{Addressing, Change};
use crate::connections::Connections;
use crate::counters::{Counters, Readings};
use crate::datagrams::Datagrams;
use crate::host::{Host, MAX_OUTGOING};
use crate::layer::{Layer, Layers, Reading};
use crate::listener::Listener;
use crate::memory::{Memory, Purpose};
use crate::net::{Arrival, Interface, Remote, TooBig};
use crate::outgoing::Outgoing;
use crate::owner::Owner;
use crate::tcp::{Phase, Segment};
use crate::upkeep::{Loss, Need, Purge, Recall, Reclaimer, Review};

/// A connection names its listener in one byte, and the metrics may need one more.
const MAX_LISTENERS: usize = 255;
/// One for each frame and message of a full pass.
const TURNS_PER_PASS: usize = 3 * WORK_PER_PASS;
/// For a connection that found neither room in its owner's ring nor a place in line for it.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Netstack {
    host: Host,
    addressing: Addressing,
    datagrams: Datagrams,
    listener: Listener,
    connections: Connections,
    layers: Layers,
    outgoing: Outgoing,
    /// It alternates, so that neither kind of connection keeps the driver's ring from the other.
    is_outgoing_first: bool,
    purge: Option<Purge>,
    review: Review,
    reclaimer: Reclaimer,
    admission_reclaimer: Reclaimer,
    recall: Recall,
}

impl Component for Netstack {
    type Settings = NetstackPart;

    fn start(
        wiring: &mut Wiring,
        settings: NetstackPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        if settings.listeners.len() > MAX_LISTENERS {
            return Err(Refusal::new(format_args!("more than {MAX_LISTENERS} listeners")));
        }
        let is_first = wiring.core == 0;
        let neighbour_key = u64::from_le_bytes(context.random.bytes());
        let mut netstack = Self {
            host: Host {
                now: context.now,
                interface: Interface::new(wiring.channel("frames")?, is_first, neighbour_key),
                listeners: Vec::new(),
                has_metrics: false,
                proxy_from: Vec::new(),
                outgoing_ports: [0; MAX_OUTGOING],
                rejections: RejectionLog::default(),
                memory: Memory::new(context.heap.clone()),
                counters: Counters::default(),
            },
            addressing: Addressing::new(wiring.channel("addressing")?, is_first),
            datagrams: Datagrams::new(wiring),
            listener: Listener::new(context.random.bytes()),
            connections: Connections::new(context.random.bytes(), wiring.epoch, context.now),
            layers: Layers {
                handshake: Layer::attach(wiring, "handshakes", Owner::Handshake),
                record: Layer::attach(wiring, "ciphertext", Owner::Record),
                monitor: Layer::attach(wiring, "scrapes", Owner::Monitor),
            },
            outgoing: Outgoing::new(wiring, &settings, &mut context.random),
            is_outgoing_first: false,
            purge: None,
            review: Review::default(),
            reclaimer: Reclaimer::new(Need::Sending),
            admission_reclaimer: Reclaimer::new(Need::Admission),
            recall: Recall::default(),
        };
        netstack.host.listen_on(settings);
        Ok(netstack)
    }

    fn reconfigure(
        &mut self,
        settings: NetstackPart,
        _: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        let ports = settings.listeners.iter().chain(&settings.metrics).map(|port| port.number);
        if !ports.eq(self.host.listeners.iter().map(|port| port.number)) {
            return Err(Refusal::new("the ports have changed"));
        }
        self.review.begin(&self.host.proxy_from);
        self.outgoing.configure(&settings, &mut self.host);
        self.host.listen_on(settings);
        Ok(())
    }

    fn has_adopted_settings(&self) -> bool {
        self.review.is_done()
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, _: &mut Context) -> AdminProgress {
        let AdminRequest::Why(pattern) = request else {
            return AdminProgress::failed("a netstack has no such admin request");
        };
        AdminProgress::Done(self.host.rejections.find(pattern))
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.host.now = context.now;
        if context.discontinuity.is_some() {
            // Or two copies of the machine would choose the same sequence numbers.
            self.listener.cookies.replace_key(context.random.bytes(), context.now);
            self.outgoing.replace_key(&mut context.random);
        }
        self.host.memory.refresh(self.connections.slots.vacant_bytes());
        if let Some(purge) = &mut self.purge {
            if !purge.step(&mut self.connections) {
                return Wake::Now;
            }
            self.purge = None;
        }
        if !self.review.step(&mut self.connections, &mut self.host) {
            return Wake::Now;
        }
        self.pass(&mut context.inbox).unwrap_or_else(|loss| {
            if let Loss::Address { is_ipv6 } = loss {
                self.outgoing.lose_address(is_ipv6);
            }
            self.purge = Some(Purge::new(loss));
            Wake::Now
        })
    }

    fn is_ready(&self) -> bool {
        self.host.interface.is_reachable()
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            tcp_connections: self.connections.slots.len().into(),
            tcp_busy_connections: self.host.memory.busy_connections as u64,
            tcp_outgoing_connections: self.host.memory.outgoing_connections as u64,
        };
        readings.report(report);
        self.host.counters.report(report);
    }
}

impl Netstack {
    /// The layers are read before frames, so that a pause or a restart holds for what follows.
    fn pass(&mut self, inbox: &mut Inbox) -> Result<Wake, Loss> {
        let wakes = [
            self.read_addressing(inbox)?,
            self.read_layers(inbox)?,
            self.outgoing.read(inbox, &mut self.host),
            self.wake_waiting(),
            self.read_frames(inbox),
            self.datagrams.serve(inbox, &mut self.host),
            self.make_room_for_admission(),
            self.take_all_turns(),
            self.recall.step(&self.connections, &mut self.layers.record, &self.host),
        ];
        self.addressing.greet(&self.host);
        Ok(wakes.into_iter().fold(Wake::OnEvent, Wake::min))
    }

    fn read_addressing(&mut self, inbox: &mut Inbox) -> Result<Wake, Loss> {
        for _ in 0..WORK_PER_PASS {
            match self.addressing.read(inbox, &mut self.host) {
                None => return Ok(Wake::OnEvent),
                Some(Change::NewAddress { is_ipv6 }) => return Err(Loss::Address { is_ipv6 }),
                Some(Change::Harmless) => {}
            }
        }
        Ok(Wake::Now)
    }

    fn read_layers(&mut self, inbox: &mut Inbox) -> Result<Wake, Loss> {
        let Self {
            layers: Layers { handshake, record, monitor },
            connections,
            host,
            reclaimer,
            ..
        } = self;
        let mut wake = Wake::OnEvent;
        for (layer, loss) in [
            (record, Loss::RecordLayer),
            (handshake, Loss::HandshakeLayer),
            (monitor, Loss::Monitor),
        ] {
            wake = wake.min(match layer.read(inbox, connections, host) {
                Reading::Done => Wake::OnEvent,
                Reading::Unfinished => Wake::Now,
                Reading::OutOfMemory => reclaimer.step(connections, host),
                Reading::PeerRestarted => return Err(loss),
            });
        }
        Ok(wake)
    }

    /// Gives the room in the upper rings to those that have waited for it, before new frames.
    fn wake_waiting(&mut self) -> Wake {
        for _ in 0..WORK_PER_PASS {
            let Self { layers: Layers { handshake, record, monitor }, connections, .. } = self;
            let next = [record, handshake, monitor]
                .into_iter()
                .find_map(|it| it.next_waiting(connections));
            let Some(slot) = next else {
                return Wake::OnEvent;
            };
            let handle = connections.handle(slot);
            self.layers.inform(handle, &mut self.connections.slots[slot], &self.host);
            self.connections.schedule(slot);
        }
        Wake::Now
    }

    fn read_frames(&mut self, inbox: &mut Inbox) -> Wake {
        for _ in 0..WORK_PER_PASS {
            let Host { interface, counters, now, .. } = &mut self.host;
            match interface.hear_driver(inbox) {
                None => return Wake::OnEvent,
                // The frames that it lost are lost as on any wire.
                Some(Event::PeerRestarted) => {}
                Some(Event::Message(FromDriver::Up { mac }, _)) => {
                    interface.set_mac(mac, counters);
                    self.addressing.link_came_up();
                    self.outgoing.link_came_up();
                }
                Some(Event::Message(FromDriver::Abilities { mtu, fills_checksums }, _)) => {
                    interface.set_abilities(mtu, fills_checksums);
                }
                Some(Event::Message(
                    kind @ (FromDriver::Frame | FromDriver::VerifiedFrame),
                    frame,
                )) => {
                    match interface.receive(
                        frame,
                        kind == FromDriver::VerifiedFrame,
                        *now,
                        counters,
                    ) {
                        Some(Arrival::Tcp(from, bytes)) => self.receive_segment(from, bytes),
                        Some(Arrival::Dhcp(bytes)) => {
                            self.addressing.forward(ToDhcp::Datagram, bytes, &mut self.host)
                        }
                        Some(Arrival::Advertisement(router, bytes)) => self.addressing.forward(
                            ToDhcp::Advertisement { router },
                            bytes,
                            &mut self.host,
                        ),
                        Some(Arrival::Answer(flow, bytes)) => {
                            self.datagrams.deliver(flow, bytes, &mut self.host)
                        }
                        Some(Arrival::TooBig(report)) => self.receive_too_big(&report),
                        Some(Arrival::Unreachable(quote, reason)) => {
                            self.outgoing.receive_unreachable(&quote, reason, &mut self.host)
                        }
                        None => {}
                    }
                }
            }
        }
        Wake::Now
    }

    fn receive_segment(&mut self, from: Remote, bytes: &[u8]) {
        let Self { connections, layers, host, .. } = self;
        let Some(segment) = Segment::parse(bytes) else {
            host.counters.frames_malformed += 1;
            return;
        };
        let header = &segment.header;
        let listener = host.listener_at(header.local_port);
        if listener.is_none() && self.outgoing.receive(from, &segment, host) {
            return;
        }
        let slot = listener
            .and_then(|listener| connections.find(&from.address, header.remote_port, listener))
            .or_else(|| self.listener.receive(from, &segment, listener, connections, layers, host));
        let Some(slot) = slot else { return };

        let data = Up::Data { connection: connections.handle(slot) };
        let connection = &mut connections.slots[slot];
        let reader = layers.reading(connection.owner);
        connection.receive(&segment, from.last_hop, host, |bytes| {
            reader.is_some_and(|reader| reader.send(data, [bytes, &[]]))
        });
        connections.schedule(slot);
    }

    fn receive_too_big(&mut self, report: &TooBig) {
        let Self { connections, host, .. } = self;
        let quote = &report.quote;
        let Some(listener) = host.listener_at(quote.local_port) else {
            return self.outgoing.receive_too_big(report, host);
        };
        if let Some(slot) = connections.find(&quote.address, quote.remote_port, listener) {
            connections.slots[slot].receive_too_big(report, host);
            connections.schedule(slot);
        }
    }

    /// Otherwise clients that never read could keep all others out.
    fn make_room_for_admission(&mut self) -> Wake {
        let Self { admission_reclaimer, connections, host, .. } = self;
        host.memory.wanted_for_admission = host.memory.wanted_for_admission
            && !host.memory.allows(Purpose::Admission)
            && admission_reclaimer.step(connections, host) == Wake::Now;
        if host.memory.wanted_for_admission { Wake::Now } else { Wake::OnEvent }
    }

    fn take_all_turns(&mut self) -> Wake {
        self.is_outgoing_first = !self.is_outgoing_first;
        if self.is_outgoing_first {
            self.outgoing.take_turns(&mut self.host).min(self.take_turns())
        } else {
            self.take_turns().min(self.outgoing.take_turns(&mut self.host))
        }
    }

    fn take_turns(&mut self) -> Wake {
        self.connections.schedule_due(self.host.now);
        for _ in 0..TURNS_PER_PASS {
            if !self.connections.any_scheduled() {
                return self.connections.next_timer().into();
            }
            if !self.host.interface.has_room() {
                return Wake::OnEvent;
            }
            if let Some(slot) = self.connections.next_scheduled() {
                self.take_turn(slot);
            }
        }
        Wake::Now
    }

    /// Does whatever is due for one connection. A needless turn does no harm.
    fn take_turn(&mut self, slot: u32) {
        let Self { connections, layers, host, .. } = self;
        let handle = connections.handle(slot);
        let connection = &mut connections.slots[slot];
        connection.run_timers(host);
        let retry_at = layers.inform(handle, connection, host).then(|| host.now + RETRY_DELAY);
        let has_more = connection.transmit(host);
        let deadline = connection.rest(host).into_iter().chain(retry_at).min();
        if connection.phase == Phase::Ended && connection.owner == Owner::Nobody {
            connection.set_credit(0, host);
            return connections.remove(slot);
        }
        connections.set_timer(slot, deadline);
        if has_more {
            connections.schedule(slot);
        }
    }
}
