//! One socket, with or without TLS. It never blocks.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};

use mio::net::TcpStream;
use rustls::{ClientConnection, HandshakeKind};
use socket2::{Domain, Socket, Type};

use crate::Setup;

/// Services tend to listen below this.
const LOWEST_PORT: u16 = 10_000;
const PORT_GUESSES: u32 = 256;

/// Once half of the ports are taken, Linux looks at all of that half for each new socket, which
/// takes far longer than a handshake. A few guesses find a port sooner.
fn bind_to_free_port(socket: &Socket, source: IpAddr) -> io::Result<()> {
    let random = RandomState::new();
    for guess in 0..PORT_GUESSES {
        let offset = random.hash_one(guess) % u64::from(u16::MAX - LOWEST_PORT);
        match socket.bind(&SocketAddr::new(source, LOWEST_PORT + offset as u16).into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    socket.bind(&SocketAddr::new(source, 0).into())
}

pub struct Link {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// The socket has said that it is connected.
    pub is_open: bool,
}

impl Link {
    pub fn open(setup: &Setup) -> io::Result<Self> {
        let socket = match setup.source {
            None => TcpStream::connect(setup.address)?,
            Some(source) => {
                let socket = Socket::new(Domain::for_address(setup.address), Type::STREAM, None)?;
                socket.set_nonblocking(true)?;
                bind_to_free_port(&socket, source)?;
                // It is under way, and any failure shows at the first write.
                socket.connect(&setup.address.into()).ok();
                TcpStream::from_std(socket.into())
            }
        };
        socket.set_nodelay(true)?;
        Ok(Self { socket, tls: None, is_open: false })
    }

    /// The ClientHello is made only now, so that a storm spends nothing on SYNs that are dropped.
    pub fn begin(&mut self, setup: &Setup) -> io::Result<()> {
        self.socket.take_error()?.map_or(Ok(()), Err)?;
        if let Some((settings, name)) = setup.tls.clone() {
            let mut tls = ClientConnection::new(settings, name).map_err(io::Error::other)?;
            tls.set_buffer_limit(None);
            self.tls = Some(Box::new(tls));
        }
        self.is_open = true;
        Ok(())
    }

    pub fn is_resumed(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.handshake_kind() == Some(HandshakeKind::Resumed))
    }

    /// Takes from `unsent` what it can, and sends what the socket has room for.
    pub fn write(&mut self, unsent: &mut Vec<u8>) -> io::Result<()> {
        let mut write = || {
            let Some(tls) = &mut self.tls else {
                while !unsent.is_empty() {
                    unsent.drain(..self.socket.write(unsent)?);
                }
                return Ok(());
            };
            tls.writer().write_all(unsent)?;
            unsent.clear();
            while tls.wants_write() {
                tls.write_tls(&mut self.socket)?;
            }
            io::Result::Ok(())
        };
        write().or_else(|error| is_passing(&error).then_some(()).ok_or(error))
    }

    /// Appends what has arrived to `plain`. The end of the stream is an error, which follows it.
    pub fn read(&mut self, scratch: &mut [u8], plain: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let length = match self.socket.read(scratch) {
                Ok(0) => return Err(closed()),
                Err(error) if is_passing(&error) => return Ok(()),
                outcome => outcome?,
            };
            self.decrypt(&scratch[..length], plain)?;
            if length < scratch.len() {
                return Ok(());
            }
        }
    }

    fn decrypt(&mut self, mut bytes: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return plain.write_all(bytes) };
        while !bytes.is_empty() {
            if tls.read_tls(&mut bytes)? == 0 {
                return Err(closed());
            }
            tls.process_new_packets().map_err(io::Error::other)?;
            let mut reader = tls.reader();
            while let Ok(piece @ [_, ..]) = reader.fill_buf() {
                let length = piece.len();
                plain.extend_from_slice(piece);
                reader.consume(length);
            }
        }
        Ok(())
    }
}

fn is_passing(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

pub fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the broker has closed the connection")
}
