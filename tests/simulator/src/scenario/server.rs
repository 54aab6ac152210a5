//! The TCP side of a server that a link connects to: its port, its connections and its outages.

use std::collections::VecDeque;
use std::time::Duration;

use bulkhead_ipc::Instant;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::State;

use super::network::Network;
use super::tls_front::TlsFront;

const WINDOW_BYTES: usize = 65_535;

pub struct Server {
    port: u16,
    listener: Option<SocketHandle>,
    /// Also those that the machine has forgotten in a power cut, whose data may still come in.
    pub connections: Vec<Connection>,
    down_until: Instant,
}

pub struct Connection {
    socket: SocketHandle,
    /// With this, `received` and `unsent` are plaintext.
    tls: Option<TlsFront>,
    pub is_new: bool,
    pub received: Vec<u8>,
    pub unsent: VecDeque<u8>,
    /// It goes on acting on what it gets, but nothing more is sent.
    pub is_mute: bool,
    /// It is closed once all is sent.
    pub is_closing: bool,
}

impl Server {
    pub fn new(port: u16) -> Self {
        Self { port, listener: None, connections: Vec::new(), down_until: Instant::ZERO }
    }

    /// Resets every connection, and closes the port for so long.
    pub fn go_down(&mut self, length: Duration, network: &mut Network, now: Instant) {
        self.down_until = now + length;
        let sockets = self.connections.drain(..).map(|it| it.socket).chain(self.listener.take());
        for socket in sockets {
            network.socket(socket).abort();
            network.forget(socket, now + Duration::from_millis(1));
        }
    }

    /// `tls` is asked for each new connection.
    pub fn receive(
        &mut self,
        network: &mut Network,
        now: Instant,
        tls: impl FnOnce() -> Option<TlsFront>,
    ) {
        if let Some(socket) = self.listener.take_if(|it| network.socket(*it).is_active()) {
            let (received, unsent) = Default::default();
            self.connections.push(Connection {
                socket,
                tls: tls(),
                is_new: true,
                received,
                unsent,
                is_mute: false,
                is_closing: false,
            });
        }
        if self.listener.is_none() && now >= self.down_until {
            self.listener = Some(network.listen(self.port, WINDOW_BYTES));
        }
        for connection in &mut self.connections {
            let socket = network.socket(connection.socket);
            let mut bytes = vec![0; socket.recv_queue()];
            socket.recv_slice(&mut bytes).ok();
            let plaintext = connection.tls.as_mut().map(|tls| tls.open(&bytes));
            connection.received.extend(plaintext.unwrap_or(bytes));
        }
    }

    pub fn send(&mut self, network: &mut Network, now: Instant) {
        self.connections.retain_mut(|connection| {
            let socket = network.socket(connection.socket);
            if connection.is_mute {
                connection.unsent.clear();
            }
            let unsent = match &mut connection.tls {
                None => &mut connection.unsent,
                Some(tls) => {
                    connection.is_closing |= tls.has_failed;
                    tls.seal(&Vec::from_iter(connection.unsent.drain(..)), connection.is_closing);
                    &mut tls.unsent
                }
            };
            while let Ok(count @ 1..) = socket.send_slice(unsent.as_slices().0) {
                unsent.drain(..count);
            }
            let is_over =
                matches!(socket.state(), State::Closed | State::CloseWait | State::Listen)
                    || (connection.is_closing && unsent.is_empty());
            if is_over {
                socket.close();
                network.forget(connection.socket, now + Duration::from_secs(1));
            }
            !is_over
        });
    }
}
