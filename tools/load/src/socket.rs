//! Opens a client's socket, which never blocks.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr};

use mio::net::TcpStream;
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

pub fn open(setup: &Setup) -> io::Result<TcpStream> {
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
    Ok(socket)
}
