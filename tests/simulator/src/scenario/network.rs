//! A bad wire, and at its far end the host of the clients and of the servers that links connect to.
//! Its TCP is smoltcp's.

use std::collections::VecDeque;
use std::net::Ipv6Addr;
use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::address_from_mac;
use bulkhead_protocol_net::frames::MAX_FRAME_BYTES;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpAddress, IpCidr};

use super::router::{self, BROKER, HOST, HOST_MAC, PREFIX};
use crate::chance::Dice;
use crate::devices::MAC;

/// From here on a checksum covers every frame that is so long.
const SUMMED_FROM: usize = 90;

pub struct Network {
    /// One frame in so many is lost, and as many are late, repeated or garbled.
    pub mishap_in: Option<usize>,
    pub is_down_until: Instant,
    /// When it arrives, whether at the machine, and the frame.
    travelling: Vec<(Instant, bool, Vec<u8>)>,
    interface: Interface,
    sockets: SocketSet<'static>,
    /// Sockets that have yet to send their last segment.
    closing: Vec<(Instant, SocketHandle)>,
    adapter: Adapter,
    last_port: u16,
    dice: Dice,
}

fn clock(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / 1000) as i64)
}

impl Network {
    pub fn new(mishap_in: Option<usize>, mut dice: Dice) -> Self {
        let (mut adapter, mut config) =
            (Adapter::default(), Config::new(EthernetAddress(HOST_MAC).into()));
        config.random_seed = dice.below(usize::MAX) as u64;
        let mut interface = Interface::new(config, &mut adapter, clock(Instant::ZERO));
        let host6 = Ipv6Addr::from(address_from_mac(PREFIX, HOST_MAC));
        interface.update_ip_addrs(|it| {
            it.extend([IpCidr::new(HOST.into(), 24), IpCidr::new(host6.into(), 64)])
        });
        // This makes it the servers' host too, which lies behind the router.
        interface.set_any_ip(true);
        interface.routes_mut().add_default_ipv4_route(HOST).expect("it is the first");
        Self {
            mishap_in,
            is_down_until: Instant::ZERO,
            travelling: Vec::new(),
            interface,
            sockets: SocketSet::new(Vec::new()),
            closing: Vec::new(),
            adapter,
            last_port: 10_000,
            dice,
        }
    }

    pub fn connect(&mut self, port: u16, is_ipv6: bool, window_bytes: usize) -> SocketHandle {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(window_bytes), buffer(32 * 1024));
        socket.set_nagle_enabled(false);
        let broker6 = Ipv6Addr::from(address_from_mac(PREFIX, MAC));
        let address: IpAddress = if is_ipv6 { broker6.into() } else { BROKER.into() };
        self.last_port += 1;
        socket
            .connect(self.interface.context(), (address, port), self.last_port)
            .expect("it is new");
        self.sockets.add(socket)
    }

    /// A socket that takes one connection from the machine, at [`router::SERVER`] or at the host's
    /// IPv6 address. It has one once it `is_active`. Without such a socket the port is closed.
    pub fn listen(&mut self, port: u16, window_bytes: usize) -> SocketHandle {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(window_bytes), buffer(32 * 1024));
        socket.set_nagle_enabled(false);
        socket.listen(port).expect("it is new");
        self.sockets.add(socket)
    }

    pub fn socket(&mut self, handle: SocketHandle) -> &mut Socket<'static> {
        self.sockets.get_mut(handle)
    }

    /// Forgets a socket at that time, without a word to its peer.
    pub fn forget(&mut self, handle: SocketHandle, at: Instant) {
        self.closing.push((at, handle));
    }

    /// Puts a frame on the wire, and says when the first copy could arrive.
    pub fn carry(&mut self, mut frame: Vec<u8>, is_for_machine: bool, now: Instant) -> Instant {
        let mut mishap = || self.mishap_in.is_some_and(|count| self.dice.one_in(count));
        let [is_lost, is_late, is_repeated, is_garbled] = [(); 4].map(|()| mishap());
        let soon = now + Duration::from_micros(200);
        if is_garbled && frame.len() > SUMMED_FROM {
            let at = SUMMED_FROM + self.dice.below(frame.len() - SUMMED_FROM);
            frame[at] ^= 1 << self.dice.below(8);
        }
        if is_repeated {
            self.travelling.push((
                soon + self.dice.micros(100..500_000),
                is_for_machine,
                frame.clone(),
            ));
        }
        if !is_lost && now >= self.is_down_until {
            let delay = if is_late { self.dice.micros(100..50_000) } else { Duration::ZERO };
            self.travelling.push((soon + delay, is_for_machine, frame));
        }
        soon
    }

    /// Lets the host receive and send, and gives the frames that have reached the machine.
    pub fn work(&mut self, now: Instant) -> Vec<Vec<u8>> {
        let mut arrived = Vec::new();
        for (_, is_for_machine, frame) in self.travelling.extract_if(.., |(at, ..)| *at <= now) {
            if is_for_machine {
                arrived.push(frame);
            } else if let Some(answer) = router::answer(&frame) {
                self.adapter.outgoing.push(answer);
            } else if !router::asks_for_a_stranger(&frame) {
                self.adapter.incoming.push_back(frame);
            }
        }
        for (_, handle) in self.closing.extract_if(.., |(at, _)| *at <= now) {
            self.sockets.remove(handle);
        }
        self.interface.poll(clock(now), &mut self.adapter, &mut self.sockets);
        for frame in std::mem::take(&mut self.adapter.outgoing) {
            self.carry(frame, true, now);
        }
        arrived
    }

    pub fn next_event(&mut self, now: Instant) -> Option<Instant> {
        let timer = self.interface.poll_delay(clock(now), &self.sockets);
        let timer = timer.map(|delay| now + Duration::from_micros(delay.total_micros().max(200)));
        self.travelling.iter().map(|(at, ..)| *at).chain(timer).min()
    }
}

#[derive(Default)]
struct Adapter {
    incoming: VecDeque<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
}

struct Incoming(Vec<u8>);
struct Outgoing<'a>(&'a mut Vec<Vec<u8>>);

impl phy::RxToken for Incoming {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        write(self.0.push_mut(vec![0; length]))
    }
}

impl phy::Device for Adapter {
    type RxToken<'a> = Incoming;
    type TxToken<'a> = Outgoing<'a>;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Incoming, Outgoing<'_>)> {
        Some((Incoming(self.incoming.pop_front()?), Outgoing(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME_BYTES;
        capabilities
    }
}
