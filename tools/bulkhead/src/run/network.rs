//! Shapes QEMU's private network so that a site's own settings work in it.
//!
//! The network exists only inside QEMU, and the guest can send nothing out of it but to the
//! addresses of its links. So its addresses may be any that the settings expect.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result};
use bulkhead_settings::{Addressing, Cidr, Endpoint, Host, Links, Port, Settings, StaticAddress};

/// QEMU's usual address for the host.
const USUAL_HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// A link to this address leads to the loopback of the host.
pub const THIS_COMPUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 100);
/// QEMU needs room for its services, even where the guest's own network is tiny.
const MAX_PREFIX_LENGTH: u8 = 24;
/// The widest network that QEMU accepts.
const MIN_PREFIX_LENGTH: u8 = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Network {
    /// The index of the listener that the forwarded port leads to.
    pub listener: usize,
    guest_port: u16,
    network: Cidr,
    /// Where forwarded connections come from.
    host: Ipv4Addr,
    guest: Ipv4Addr,
    name_server: Ipv4Addr,
    /// The servers of links. QEMU forwards only addresses of its own network.
    forwarded: BTreeSet<SocketAddrV4>,
    is_open: bool,
}

impl Network {
    pub fn plan(settings: &Settings, is_open: bool) -> Result<Self> {
        let ports = settings.netstack_part().listeners;
        let usable = ports
            .iter()
            .enumerate()
            .filter(|&(index, _)| settings.listeners[index].admits_operator());
        let endpoints = settings.links.all.iter().flat_map(|link| &link.endpoints);
        // In an open network, any other address is reached without help.
        let is_wanted = |server: &SocketAddrV4| !is_open || *server.ip() == THIS_COMPUTER;
        let servers = Vec::from_iter(endpoints.filter_map(socket_of).filter(is_wanted));
        let network = Self::for_listeners(settings.network.ipv4, usable, &servers).context(
            "QEMU cannot reach a TLS listener for certificates over IPv4 with this static address, gateway and allow_from; \
             try the site with mode = \"auto\" in [network]",
        )?;
        Ok(Self { is_open, ..network })
    }

    fn for_listeners<'a>(
        addressing: Addressing,
        mut listeners: impl Iterator<Item = (usize, &'a Port)>,
        servers: &[SocketAddrV4],
    ) -> Option<Self> {
        let taken = Vec::from_iter(servers.iter().map(|server| *server.ip()));
        listeners.find_map(|(listener, port)| {
            let (network, host, guest) = match addressing {
                Addressing::Static(fixed) => around_guest(fixed, port)?,
                Addressing::Dhcp | Addressing::Auto(_) => around_host(port, &taken)?,
                Addressing::Off => return None,
            };
            let name_server = spare(network, &[&taken[..], &[host, guest]].concat()).next()?;
            let network = widened(network, &taken);
            let fits = |ip: Ipv4Addr| network.contains(ip) && ![host, guest].contains(&ip);
            Some(Self {
                listener,
                guest_port: port.number,
                network,
                host,
                guest,
                name_server,
                forwarded: servers.iter().copied().filter(|it| fits(*it.ip())).collect(),
                is_open: false,
            })
        })
    }

    /// The URLs of the servers that the guest will not reach.
    pub fn out_of_reach(&self, links: &Links) -> Vec<String> {
        let all = links.all.iter().flat_map(|link| link.endpoints.iter().map(move |it| (link, it)));
        let is_reached = |endpoint| {
            self.is_open || socket_of(endpoint).is_some_and(|it| self.forwarded.contains(&it))
        };
        all.filter(|(_, endpoint)| !is_reached(endpoint)).map(|(link, it)| link.url(it)).collect()
    }

    /// `program` is this command.
    pub fn qemu_options(&self, host_port: u16, program: &str) -> String {
        let Self { guest_port, network, host, guest, name_server, .. } = self;
        let restrict = if self.is_open { "off" } else { "on" };
        let mut options = format!(
            "restrict={restrict},ipv6=off,net={network},host={host},dns={name_server},\
             dhcpstart={guest},hostfwd=tcp:127.0.0.1:{host_port}-{guest}:{guest_port}"
        );
        // QEMU splits its options at single commas, and the command into words as a shell does.
        let program = program.replace('\'', "'\\''").replace(',', ",,");
        for server in &self.forwarded {
            let real =
                if *server.ip() == THIS_COMPUTER { Ipv4Addr::LOCALHOST } else { *server.ip() };
            options +=
                &format!(",guestfwd=tcp:{server}-cmd:'{program}' relay {real}:{}", server.port());
        }
        options
    }
}

fn socket_of(Endpoint { destination, .. }: &Endpoint) -> Option<SocketAddrV4> {
    let Host::Address(IpAddr::V4(address)) = destination.host else { return None };
    Some(SocketAddrV4::new(address, destination.port))
}

/// The narrowest network around this one that holds as many of `servers` as any can.
fn widened(network: Cidr, servers: &[Ipv4Addr]) -> Cidr {
    let wider =
        (MIN_PREFIX_LENGTH..=network.prefix_length).map(|it| enclosing(network.address, it));
    let held = |it: &Cidr| servers.iter().filter(|&&server| it.contains(server)).count();
    // Of equals, this gives the last.
    wider.max_by_key(held).unwrap_or(network)
}

/// The guest takes a lease, so the host can have any address that the listener lets in. At best it
/// is a neighbour of the first of `servers`.
fn around_host(port: &Port, servers: &[Ipv4Addr]) -> Option<(Cidr, Ipv4Addr, Ipv4Addr)> {
    let allowed = port.allow_from.iter().filter_map(|it| it.ipv4()).flat_map(first_addresses);
    let near = servers.first().map(|&server| enclosing(server, MAX_PREFIX_LENGTH));
    let mut candidates =
        near.into_iter().flat_map(|it| spare(it, servers)).chain([USUAL_HOST]).chain(allowed);
    let host =
        candidates.find(|&address| admits(port, address) && is_host(address, MAX_PREFIX_LENGTH))?;
    let network = enclosing(host, MAX_PREFIX_LENGTH);
    Some((network, host, spare(network, servers).find(|&guest| guest != host)?))
}

/// The guest's address is fixed, so the host must be a neighbour, at best its gateway.
fn around_guest(fixed: StaticAddress, port: &Port) -> Option<(Cidr, Ipv4Addr, Ipv4Addr)> {
    let (own, guest) = (fixed.address, fixed.address.address);
    let allowed = port.allow_from.iter().filter_map(|it| it.ipv4()).flat_map(first_addresses);
    let neighbours = first_addresses(own).chain(allowed).filter(|&address| {
        address != guest && own.contains(address) && is_host(address, own.prefix_length)
    });
    let mut candidates = fixed.gateway.into_iter().chain(neighbours);
    let host = candidates.find(|&address| admits(port, address))?;
    let lengths = MIN_PREFIX_LENGTH..=own.prefix_length.min(MAX_PREFIX_LENGTH);
    let mut networks = lengths.rev().map(|length| enclosing(guest, length));
    Some((networks.find(|network| network.contains(host))?, host, guest))
}

fn admits(port: &Port, address: Ipv4Addr) -> bool {
    bulkhead_settings::is_allowed_by(&port.allow_from, address.into())
}

fn is_host(address: Ipv4Addr, prefix_length: u8) -> bool {
    Cidr { address, prefix_length }.validate_host().is_ok()
}

fn enclosing(address: Ipv4Addr, prefix_length: u8) -> Cidr {
    Cidr { address: Cidr { address, prefix_length }.first_address(), prefix_length }
}

/// Enough of a network to hold a host beside a guest, if any part of it does.
fn first_addresses(network: Cidr) -> impl Iterator<Item = Ipv4Addr> {
    (network.first_address()..=network.last_address()).take(4)
}

fn spare(network: Cidr, taken: &[Ipv4Addr]) -> impl Iterator<Item = Ipv4Addr> {
    (network.first_address()..network.last_address()).skip(1).filter(|it| !taken.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cidr(address: &str, prefix_length: u8) -> Cidr {
        Cidr { address: address.parse().unwrap(), prefix_length }
    }

    fn fixed(address: Cidr, gateway: Option<&str>) -> Addressing {
        Addressing::Static(StaticAddress { address, gateway: gateway.map(|g| g.parse().unwrap()) })
    }

    fn plan(addressing: Addressing, allow_from: &[Cidr]) -> Option<Network> {
        plan_for(addressing, allow_from, &[])
    }

    fn plan_for(addressing: Addressing, allow_from: &[Cidr], servers: &[&str]) -> Option<Network> {
        Network::for_listeners(
            addressing,
            [Port { number: 1884, allow_from: allow_from.iter().map(|&it| it.into()).collect() }]
                .iter()
                .enumerate(),
            &Vec::from_iter(servers.iter().map(|it| it.parse().unwrap())),
        )
    }

    #[test]
    fn the_forward_is_on_loopback_and_leads_to_the_listeners_port() {
        assert_eq!(
            plan(Addressing::Dhcp, &[]).unwrap().qemu_options(9000, "bulkhead"),
            "restrict=on,ipv6=off,net=10.0.2.0/24,host=10.0.2.2,dns=10.0.2.3,dhcpstart=10.0.2.1,\
             hostfwd=tcp:127.0.0.1:9000-10.0.2.1:1884"
        );
    }

    #[test]
    fn the_servers_of_links_are_forwarded_and_the_network_stays_closed_to_all_else() {
        let forwards = |addressing, servers: &[&str]| {
            let network = plan_for(addressing, &[], servers).unwrap();
            let own = [network.host, network.guest, network.name_server];
            assert!(network.forwarded.iter().all(|it| !own.contains(it.ip())));
            let options = network.qemu_options(1, "/a,b/it's");
            assert!(options.starts_with("restrict=on,"));
            Vec::from_iter(options.split(",guestfwd=tcp:").skip(1).map(String::from))
        };
        assert_eq!(
            forwards(Addressing::Dhcp, &["10.0.2.100:1883"]),
            [r"10.0.2.100:1883-cmd:'/a,,b/it'\''s' relay 127.0.0.1:1883"]
        );
        let servers = ["192.168.1.1:80", "192.168.7.2:80", "10.0.0.1:80"];
        let found = forwards(Addressing::Dhcp, &servers);
        assert!(found.len() == 2 && found[1].ends_with("relay 192.168.7.2:80"), "{found:?}");
        let fixed = fixed(cidr("192.168.1.7", 24), Some("192.168.1.1"));
        assert_eq!(forwards(fixed, &servers), found[1..]);
    }

    #[test]
    fn the_host_is_a_neighbour_of_a_static_guest() {
        for (own, gateway, host) in [
            (cidr("203.0.113.7", 24), Some("203.0.113.254"), "203.0.113.254"),
            (cidr("203.0.113.1", 24), None, "203.0.113.2"),
            (cidr("203.0.113.6", 30), None, "203.0.113.5"),
            (cidr("10.1.2.3", 32), Some("10.255.255.1"), "10.255.255.1"),
        ] {
            let plan = plan(fixed(own, gateway), &[]).unwrap();
            assert_eq!((plan.guest, plan.host), (own.address, host.parse().unwrap()));
            assert!(plan.network.contains(plan.host) && plan.network.contains(plan.guest));
            assert!(![plan.host, plan.guest].contains(&plan.name_server));
        }
    }

    #[test]
    fn the_host_takes_an_address_that_the_listener_allows() {
        for allowed in [cidr("192.0.2.0", 24), cidr("192.0.2.1", 32), cidr("0.0.0.0", 0)] {
            let plan = plan(Addressing::Auto(None), &[allowed]).unwrap();
            assert!(allowed.contains(plan.host) && plan.guest != plan.host);
        }
    }

    #[test]
    fn a_static_guest_that_allows_no_neighbour_cannot_be_reached() {
        let addressing = fixed(cidr("203.0.113.7", 24), Some("203.0.113.1"));
        assert_eq!(plan(addressing, &[cidr("192.0.2.0", 24)]), None);
    }
}
