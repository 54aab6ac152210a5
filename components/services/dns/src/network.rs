//! The way to the name servers.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use bulkhead_ipc::{Channel, Random};
use bulkhead_protocol_net::datagrams::{FromNetwork, ToNetwork, random_port};
use bulkhead_protocol_net::names::Addresses;

use crate::message::{Kind, PORT};

pub struct Network {
    pub netstack: Channel<ToNetwork, FromNetwork>,
    pub has_ipv4: bool,
    pub has_ipv6: bool,
    /// The settings' servers. If there are any, no others are asked.
    pub configured: Vec<IpAddr>,
    /// DHCP's and routers'.
    pub announced: Addresses,
    /// It has given the last answer, so it is asked first.
    pub preferred: Option<IpAddr>,
}

impl Network {
    pub fn new(netstack: Channel<ToNetwork, FromNetwork>) -> Self {
        Self {
            netstack,
            has_ipv4: false,
            has_ipv6: false,
            configured: Vec::new(),
            announced: Addresses::default(),
            preferred: None,
        }
    }

    /// The kinds of address that the machine could connect to.
    pub fn kinds(&self) -> Vec<Kind> {
        let kinds = [self.has_ipv4.then_some(Kind::A), self.has_ipv6.then_some(Kind::Aaaa)];
        kinds.into_iter().flatten().collect()
    }

    /// Those that the machine can reach, in the order in which to ask them.
    pub fn servers(&self) -> Vec<IpAddr> {
        let mut servers = self.configured.clone();
        if servers.is_empty() {
            servers.extend(self.announced.iter());
        }
        servers.retain(|server| if server.is_ipv4() { self.has_ipv4 } else { self.has_ipv6 });
        let first = servers.iter().position(|&server| Some(server) == self.preferred);
        servers.rotate_left(first.unwrap_or(0));
        servers
    }

    /// Gives the port that it was sent from. Without room it is lost, as it might be on the wire.
    pub fn send(&mut self, server: IpAddr, question: &[u8], random: &mut Random) -> u16 {
        let (local_port, to) = (random_port(random), SocketAddr::new(server, PORT).into());
        self.netstack.send(ToNetwork::Send { local_port, to }, question).ok();
        local_port
    }
}
