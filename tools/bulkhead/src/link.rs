//! One blocking connection of MQTT, on which every wait has a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Packet, Version};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Stream};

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

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(time_left(self.deadline)?))?;
        self.stream.read(buffer)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(time_left(self.deadline)?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

pub struct Link {
    socket: Timed,
    tls: Option<ClientConnection>,
    version: Version,
    max_packet_bytes: usize,
    arrived: Vec<u8>,
}

impl Drop for Link {
    fn drop(&mut self) {
        // Nothing depends on a goodbye.
        self.set_deadline(Instant::now() + Duration::from_millis(100));
        if self.tls.as_ref().is_none_or(|tls| !tls.is_handshaking()) {
            let _ = self.send(&Packet::Disconnect(Default::default()));
            self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
            let _ = self.write(&[]);
        }
    }
}

impl Link {
    pub fn open(
        sockets: &[SocketAddr],
        tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
        version: Version,
        max_packet_bytes: usize,
        deadline: Instant,
    ) -> io::Result<Self> {
        let stream = connect_to_any(sockets, deadline)?;
        stream.set_nodelay(true)?;
        let tls = tls.map(|(settings, host)| ClientConnection::new(settings, host));
        let tls = tls.transpose().map_err(io::Error::other)?;
        Ok(Self {
            socket: Timed { stream, deadline },
            tls,
            version,
            max_packet_bytes,
            arrived: Vec::new(),
        })
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.socket.deadline = deadline;
    }

    /// Whether bytes have come that no packet has been made of.
    pub fn is_within_packet(&self) -> bool {
        !self.arrived.is_empty()
    }

    pub fn send(&mut self, packet: &Packet<'_>) -> io::Result<()> {
        self.write(&packet.to_vec(self.version))
    }

    /// Sends packets that have been encoded.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.socket.write_all(bytes) };
        let mut stream = Stream::new(tls, &mut self.socket);
        stream.write_all(bytes)?;
        stream.flush()
    }

    /// Reads packets until `pick` takes one. What is no MQTT is an error of the kind `InvalidData`.
    pub fn receive<T>(&mut self, pick: impl Fn(Packet<'_>) -> Option<T>) -> io::Result<T> {
        let garbled = |why: &dyn std::fmt::Display| {
            io::Error::new(
                ErrorKind::InvalidData,
                format!("it does not speak MQTT as Bulkhead does: {why}"),
            )
        };
        let mut chunk = [0; 16 * 1024];
        loop {
            while let Some((packet, length)) =
                Packet::parse(&self.arrived, self.version).map_err(|why| garbled(&why))?
            {
                let picked = pick(packet);
                self.arrived.drain(..length);
                if let Some(value) = picked {
                    return Ok(value);
                }
            }
            if self.arrived.len() > self.max_packet_bytes {
                return Err(garbled(&"a packet is too long"));
            }
            let length = match &mut self.tls {
                Some(tls) => Stream::new(tls, &mut self.socket).read(&mut chunk)?,
                None => self.socket.read(&mut chunk)?,
            };
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.arrived.extend_from_slice(&chunk[..length]);
        }
    }
}
