//! One connection to an appliance, as its operator.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bulkhead_control::{
    Answer, Body, PublicKey, Request, RequestDigest, RequestId, SignedAnswer, Unreadable,
};
use bulkhead_ipc::messages::control::{ANSWER_TOPIC, MAX_ANSWER_BYTES, REQUEST_TOPIC};
use bulkhead_mqtt::{ConnAck, Connect, Packet, Publish, Reason, Version};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, ClientConnection, StreamOwned};

const KEEP_ALIVE_S: u16 = 30;
/// The longest answer, with room for its header and topic.
const MAX_PACKET_BYTES: usize = MAX_ANSWER_BYTES + 1024;
/// A request is lost when `config` restarts, and a connection that is lost with its core is reset
/// only at its next packet. So a request is repeated after this long, and then ever more slowly.
const FIRST_REPEAT: Duration = Duration::from_millis(500);

pub enum Failure {
    /// Nothing listens there.
    Refused(io::Error),
    Silent,
    /// Another connection may do better.
    Passing(anyhow::Error),
    Lasting(anyhow::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate};
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(why)) => Self::Lasting(anyhow!(
                "its certificate does not belong to this site ({why}); check --site and --broker"
            )),
            Some(AlertReceived(AlertDescription::InternalError)) => Self::Passing(error.into()),
            Some(AlertReceived(alert)) => Self::Lasting(anyhow!(
                "it refused the handshake ({alert:?}); does its image trust clients/operator.crt?"
            )),
            Some(other) => Self::Lasting(anyhow!("TLS failed ({other}); is it the right port?")),
            None => match error.kind() {
                ErrorKind::ConnectionRefused => Self::Refused(error),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Silent,
                ErrorKind::UnexpectedEof => Self::Passing(anyhow!("it closed the connection")),
                _ => Self::Passing(error.into()),
            },
        }
    }
}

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

pub struct Session {
    stream: StreamOwned<ClientConnection, Timed>,
    arrived: Vec<u8>,
}

impl Drop for Session {
    fn drop(&mut self) {
        // Nothing depends on a goodbye.
        self.stream.sock.deadline = Instant::now() + Duration::from_millis(100);
        if !self.stream.conn.is_handshaking() {
            let _ = self.send(Packet::Disconnect(Default::default()));
            self.stream.conn.send_close_notify();
            let _ = self.stream.flush();
        }
    }
}

impl Session {
    pub fn open(
        sockets: &[SocketAddr],
        tls: &Arc<ClientConfig>,
        host: ServerName<'static>,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let stream = connect_to_any(sockets, deadline)?;
        stream.set_nodelay(true)?;
        let tls = ClientConnection::new(Arc::clone(tls), host)
            .map_err(|error| Failure::Lasting(error.into()))?;
        let mut session =
            Self { stream: StreamOwned::new(tls, Timed { stream, deadline }), arrived: Vec::new() };
        session.log_in().map(|()| session)
    }

    /// Gives only an answer to this very request, which one of `keys` has signed.
    pub fn exchange(
        &mut self,
        request: &Request,
        keys: &[PublicKey],
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let id = RequestId(crate::random().map_err(Failure::Lasting)?);
        let (payload, mut patience) = (&request.encode(id), FIRST_REPEAT);
        let signed = loop {
            self.stream.sock.deadline = deadline;
            self.send(Packet::Publish(Publish {
                topic: REQUEST_TOPIC,
                payload,
                ..Publish::default()
            }))?;
            let repeat_at = deadline.min(Instant::now() + patience);
            self.stream.sock.deadline = repeat_at;
            match self.receive(|packet| match packet {
                Packet::Publish(Publish { topic: ANSWER_TOPIC, payload, .. }) => {
                    let (answered, answer) = SignedAnswer::decode(payload);
                    (answered == id).then_some(answer)
                }
                _ => None,
            }) {
                Err(Failure::Silent) if repeat_at < deadline => patience *= 2,
                outcome => break outcome?,
            }
        };
        signed.and_then(|signed| signed.open(&RequestDigest::of(payload), keys)).map_err(|why| {
            let remedy = match why {
                Unreadable::Forged => {
                    "unless answer.pub is not that of its image, a broker shard is lying"
                }
                _ => "use the release that made its image",
            };
            Failure::Lasting(anyhow!("its answer cannot be believed, because {why}; {remedy}"))
        })
    }

    fn log_in(&mut self) -> Result<(), Failure> {
        // An empty client id is allowed in every role, and takes over no other operator's session.
        let connect =
            Connect { clean_session: true, keep_alive_s: KEEP_ALIVE_S, ..Connect::default() };
        self.send(Packet::Connect(connect))?;
        let code = self.receive(|packet| match packet {
            Packet::ConnAck(ConnAck { reason, .. }) => Some(reason),
            _ => None,
        })?;
        match code {
            Reason::Success => Ok(()),
            Reason::ServerUnavailable => Err(Failure::Passing(anyhow!("{code}"))),
            _ => Err(Failure::Lasting(anyhow!("it refused the operator's login: {code}"))),
        }
    }

    fn send(&mut self, packet: Packet) -> io::Result<()> {
        self.stream.write_all(&packet.to_vec(Version::V3))?;
        self.stream.flush()
    }

    /// Reads packets until `pick` takes one.
    fn receive<T>(&mut self, pick: impl Fn(Packet) -> Option<T>) -> Result<T, Failure> {
        let garbled = |why: &dyn std::fmt::Display| {
            Failure::Lasting(anyhow!("it does not speak MQTT as Bulkhead does: {why}"))
        };
        let mut chunk = [0; 16 * 1024];
        loop {
            while let Some((packet, length)) =
                Packet::parse(&self.arrived, Version::V3).map_err(|why| garbled(&why))?
            {
                let picked = pick(packet);
                self.arrived.drain(..length);
                if let Some(value) = picked {
                    return Ok(value);
                }
            }
            if self.arrived.len() > MAX_PACKET_BYTES {
                return Err(garbled(&"a packet is too long"));
            }
            match self.stream.read(&mut chunk)? {
                0 => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                length => self.arrived.extend_from_slice(&chunk[..length]),
            }
        }
    }
}
