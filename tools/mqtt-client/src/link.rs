//! One blocking connection, on which every wait has a deadline. It ends with `TimedOut`.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Packet, PacketId, QoS, Subscribe, Subscription, Version};
use rustls::ClientConnection;

use crate::stream::{Stream, Tls, garbled, parse};

/// Each address gets a share of the time, so that a silent one cannot hide the others.
fn connect_to_any(sockets: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let share = time_left(deadline)?.div_f64(sockets.len().max(1) as f64);
    let mut failure = io::Error::other("its name has no address");
    for socket in sockets {
        match TcpStream::connect_timeout(socket, share) {
            Ok(stream) => return Ok(stream),
            Err(_) if failure.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
}

/// A socket with one deadline for all its calls, which a peer that dribbles cannot put off.
struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    /// Makes a call with the time that is left. A signal interrupts any socket that has a time-out,
    /// and Unix reports the time-out itself as `WouldBlock`.
    fn call(
        &mut self,
        mut call: impl FnMut(&mut TcpStream, Duration) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call(&mut self.stream, time_left(self.deadline)?) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(|it, left| it.set_read_timeout(Some(left)).and_then(|()| it.read(buffer)))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.call(|it, left| {
            it.set_write_timeout(Some(left)).and_then(|()| it.write_vectored(pieces))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Link {
    /// Whether it sends a DISCONNECT when it is dropped.
    pub says_goodbye: bool,
    stream: Stream<Timed>,
    version: Version,
    max_packet_bytes: usize,
    unsent: Vec<u8>,
    arrived: Vec<u8>,
    parsed_bytes: usize,
    /// What has ended the last read, which counts once the packets before it have been taken.
    failure: Option<io::Error>,
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.says_goodbye {
            return;
        }
        // Nothing depends on a goodbye. After a failed handshake, only TLS's alert goes out.
        self.set_deadline(Instant::now() + Duration::from_millis(100));
        self.send(&Packet::Disconnect(Default::default())).ok();
        if let Some(tls) = self.tls().as_mut().filter(|tls| !tls.is_handshaking()) {
            tls.send_close_notify();
            self.flush().ok();
        }
    }
}

impl Link {
    pub fn open(
        sockets: &[SocketAddr],
        tls: Option<Tls>,
        version: Version,
        max_packet_bytes: usize,
        deadline: Instant,
    ) -> io::Result<Self> {
        let mut stream =
            Stream::plain(Timed { stream: connect_to_any(sockets, deadline)?, deadline });
        stream.socket.stream.set_nodelay(true)?;
        if let Some(tls) = tls {
            stream.start_tls(tls)?;
        }
        Ok(Self {
            says_goodbye: true,
            stream,
            version,
            max_packet_bytes,
            unsent: Vec::new(),
            arrived: Vec::new(),
            parsed_bytes: 0,
            failure: None,
        })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.stream.socket.stream
    }

    pub fn tls(&mut self) -> &mut Option<Box<ClientConnection>> {
        &mut self.stream.tls
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.stream.socket.deadline = deadline;
    }

    /// Whether bytes have come that no packet has been made of.
    pub fn is_within_packet(&self) -> bool {
        self.parsed_bytes < self.arrived.len()
    }

    /// It goes out with the next [`Self::flush`], or before the next wait for a packet.
    pub fn queue(&mut self, packet: &Packet<'_>) {
        packet.encode(self.version, |piece| self.unsent.extend_from_slice(piece));
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.write(&mut self.unsent)
    }

    pub fn send(&mut self, packet: &Packet<'_>) -> io::Result<()> {
        self.queue(packet);
        self.flush()
    }

    /// Sends any bytes in the place of packets.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unsent.extend_from_slice(bytes);
        self.flush()
    }

    /// Sends one SUBSCRIBE.
    pub fn subscribe(&mut self, packet_id: PacketId, filters: &[&str], qos: QoS) -> io::Result<()> {
        let each = filters.iter().map(|filter| Subscription { filter, qos, ..Default::default() });
        self.send(&Packet::Subscribe(Subscribe {
            packet_id,
            subscriptions: Vec::from_iter(each)[..].into(),
            properties: Default::default(),
        }))
    }

    /// Reads packets until `pick` takes one. What is no MQTT is an error of the kind `InvalidData`.
    pub fn receive<T>(&mut self, mut pick: impl FnMut(Packet<'_>) -> Option<T>) -> io::Result<T> {
        loop {
            while let Some((packet, length)) =
                parse(&self.arrived[self.parsed_bytes..], self.version)?
            {
                self.parsed_bytes += length;
                if let Some(value) = pick(packet) {
                    return Ok(value);
                }
            }
            self.arrived.drain(..std::mem::take(&mut self.parsed_bytes));
            if self.arrived.len() > self.max_packet_bytes {
                return Err(garbled("a packet is too long"));
            }
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            self.flush()?;
            self.failure = self.stream.read(&mut [0; 16 << 10], &mut self.arrived).err();
        }
    }
}
