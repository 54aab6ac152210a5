//! `bulkhead relay`, which QEMU starts for each connection of a link to this computer.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use clap::Args;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    server: SocketAddr,
}

/// It says nothing of a failure, because QEMU sends its standard error to the guest too.
pub fn run(Options { server }: &Options) {
    let _ = relay(*server);
}

fn relay(server: SocketAddr) -> io::Result<()> {
    let mut from_server = TcpStream::connect_timeout(&server, CONNECT_TIMEOUT)?;
    from_server.set_nodelay(true)?;
    let mut to_server = from_server.try_clone()?;
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut to_server);
        to_server.shutdown(Shutdown::Write)
    });
    let (mut guest, mut chunk) = (io::stdout().lock(), [0; 16 << 10]);
    loop {
        match from_server.read(&mut chunk)? {
            0 => return Ok(()),
            length => guest.write_all(&chunk[..length])?,
        }
        // Standard output would otherwise wait for the end of a line.
        guest.flush()?;
    }
}
