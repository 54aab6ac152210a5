//! A connector that reaches real servers on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use bulkhead_ipc::Wiring;
use bulkhead_protocol_net::outbound::Cause;
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;

use super::FakeConnector;

/// It never blocks, so a test polls it and the link in a loop.
pub struct SocketConnector {
    near: FakeConnector,
    /// The port on 127.0.0.1 of each destination.
    pub ports: Vec<u16>,
    socket: Option<TcpStream>,
    unwritten: Vec<u8>,
}

impl SocketConnector {
    /// Adds the channel `outbound` to a link's wiring.
    pub fn attach(wiring: &mut Wiring, ports: &[u16]) -> Self {
        let near = FakeConnector::attach(wiring);
        Self { near, ports: ports.into(), socket: None, unwritten: Vec::new() }
    }

    /// Breaks the connection, as an outage does.
    pub fn cut(&mut self) {
        if self.socket.take().is_some() {
            self.near.end(Cause::Reset);
        }
    }

    /// Says whether anything has moved.
    pub fn poll(&mut self) -> bool {
        let mut has_moved = self.near.poll();
        if let Some(request) = self.near.request() {
            self.connect(request.destination);
        }
        has_moved |= self.write();
        if !self.near.is_open() && self.unwritten.is_empty() {
            self.socket = None;
        }
        has_moved |= self.read();
        has_moved | self.near.poll()
    }

    fn connect(&mut self, destination: u8) {
        (self.socket, self.unwritten) = (None, Vec::new());
        let Some(&port) = self.ports.get(usize::from(destination)) else {
            return self.near.end(Cause::Forbidden);
        };
        let Ok(socket) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else {
            return self.near.end(Cause::Refused);
        };
        socket.set_nonblocking(true).and(socket.set_nodelay(true)).expect("a socket's options");
        self.socket = Some(socket);
        self.near.accept();
    }

    fn write(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        if self.unwritten.is_empty() || !self.near.is_open() {
            self.unwritten.extend(self.near.take());
        }
        if self.unwritten.is_empty() {
            return false;
        }
        match socket.write(&self.unwritten) {
            Ok(length) => drop(self.unwritten.drain(..length)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            // Reading finds the end, after what the server has still said.
            Err(_) => self.unwritten.clear(),
        }
        true
    }

    fn read(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        if !self.near.is_open() || !self.near.is_flushed() {
            return false;
        }
        let mut buffer = [0; MAX_DATA_BYTES];
        match socket.read(&mut buffer) {
            Ok(0) => self.near.end(Cause::Closed),
            Ok(length) => self.near.send(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Err(_) => self.near.end(Cause::Reset),
        }
        true
    }
}
