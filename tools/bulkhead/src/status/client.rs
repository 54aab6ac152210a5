//! Carries one request to an appliance and its answer back, over as many connections as it takes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bulkhead_control::{Answer, Body, Reason, Request, RequestId};
use bulkhead_ipc::messages::control::{ANSWER_TOPIC, MAX_ANSWER_BYTES, REQUEST_TOPIC};
use bulkhead_mqtt::{ConnAck, Connect, ConnectCode, Packet, Publish};
use rustls::{AlertDescription, ClientConfig, ClientConnection, StreamOwned};

use super::address::Address;

/// How long one connection may take before a fresh one is tried.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A port where nothing listens is most likely the wrong one, so it gets less patience.
const MAX_REFUSED_ATTEMPTS: u32 = 12;
const KEEP_ALIVE_S: u16 = 30;
/// The longest answer, with room for its header and topic.
const MAX_PACKET_BYTES: usize = MAX_ANSWER_BYTES + 1024;

enum Failure {
    /// Nothing listens there.
    Refused(io::Error),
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
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Passing(anyhow!("no answer")),
                ErrorKind::UnexpectedEof => Self::Passing(anyhow!("it closed the connection")),
                _ => Self::Passing(error.into()),
            },
        }
    }
}

pub struct Client {
    address: Address,
    tls: Arc<ClientConfig>,
}

impl Client {
    pub fn new(address: Address, tls: ClientConfig) -> Self {
        Self { address, tls: Arc::new(tls) }
    }

    pub fn ask(&self, request: &Request, timeout: Duration) -> Result<Answer> {
        let deadline = Instant::now() + timeout;
        let mut id = RequestId::default();
        self.tls.crypto_provider().secure_random.fill(&mut id.0).map_err(rustls::Error::from)?;
        let sockets = (&*self.address.host.to_str(), self.address.port).to_socket_addrs();
        let sockets: Vec<_> = sockets.context("its name does not resolve")?.collect();
        let mut refusals = 0;
        loop {
            let limit = deadline.min(Instant::now() + ATTEMPT_TIMEOUT);
            let outcome = self.connect(&sockets, limit).and_then(|s| s.exchange(request, id));
            let cause = match outcome {
                Ok(Answer::Refused(Reason::Busy)) => anyhow!("it is busy with other requests"),
                Ok(answer) => return Ok(answer),
                Err(Failure::Lasting(cause)) => return Err(cause),
                Err(Failure::Passing(cause)) => cause,
                Err(Failure::Refused(cause)) if refusals == MAX_REFUSED_ATTEMPTS => {
                    return Err(cause).context("nothing listens there; is the appliance running?");
                }
                Err(Failure::Refused(cause)) => {
                    refusals += 1;
                    cause.into()
                }
            };
            // The last attempt must have time to fail for a reason of its own.
            if Instant::now() + 2 * RETRY_PAUSE >= deadline {
                return Err(cause.context(format!("timed out after {} s", timeout.as_secs())));
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn connect(&self, sockets: &[SocketAddr], deadline: Instant) -> Result<Session, Failure> {
        let stream = connect_to_any(sockets, deadline)?;
        stream.set_nodelay(true)?;
        let tls = ClientConnection::new(Arc::clone(&self.tls), self.address.host.clone())
            .map_err(|error| Failure::Lasting(error.into()))?;
        Ok(Session {
            stream: StreamOwned::new(tls, Timed { stream, deadline }),
            arrived: Vec::new(),
        })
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

struct Session {
    stream: StreamOwned<ClientConnection, Timed>,
    arrived: Vec<u8>,
}

impl Session {
    fn exchange(mut self, request: &Request, id: RequestId) -> Result<Answer, Failure> {
        self.log_in()?;
        let payload = &request.encode(id);
        self.send(Packet::Publish(Publish {
            topic: REQUEST_TOPIC,
            payload,
            ..Publish::default()
        }))?;
        let answer = self.receive(|packet| match packet {
            Packet::Publish(Publish { topic: ANSWER_TOPIC, payload, .. }) => {
                let (answered, answer) = Answer::decode(payload);
                (answered == id).then_some(answer)
            }
            _ => None,
        })?;
        // The answer is in hand, so a goodbye that fails changes nothing.
        let _ = self.send(Packet::Disconnect);
        self.stream.conn.send_close_notify();
        let _ = self.stream.flush();
        answer.map_err(|why| {
            let remedy = "use the release that made its image";
            Failure::Lasting(anyhow!("its answer cannot be read, because {why}; {remedy}"))
        })
    }

    fn log_in(&mut self) -> Result<(), Failure> {
        // An empty client id is allowed in every role, and takes over no other operator's session.
        let connect =
            Connect { clean_session: true, keep_alive_s: KEEP_ALIVE_S, ..Connect::default() };
        self.send(Packet::Connect(connect))?;
        let code = self.receive(|packet| match packet {
            Packet::ConnAck(ConnAck { code, .. }) => Some(code),
            _ => None,
        })?;
        match code {
            ConnectCode::Accepted => Ok(()),
            ConnectCode::ServerUnavailable => Err(Failure::Passing(anyhow!("{code}"))),
            _ => Err(Failure::Lasting(anyhow!("it refused the operator's login: {code}"))),
        }
    }

    fn send(&mut self, packet: Packet) -> io::Result<()> {
        self.stream.write_all(&packet.to_vec())?;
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
                Packet::parse(&self.arrived).map_err(|why| garbled(&why))?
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
