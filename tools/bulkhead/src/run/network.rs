//! Shapes QEMU's private network so that a site's own settings work in it.
//!
//! The network exists only inside QEMU, so its addresses may be any that the settings expect.
//!
//! Unless it is opened, a link reaches only this computer. A trial of a real site would otherwise log
//! in as the real appliance, and take the messages that wait for that one.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use bulkhead_settings::{Addressing, Cidr, Endpoint, Host, Links, Port, Settings, StaticAddress};

/// QEMU's usual address for the host.
const USUAL_HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// A link to this address leads to the loopback of the host.
const THIS_COMPUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 100);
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
    /// The ports of [`THIS_COMPUTER`] that links reach.
    forwarded: BTreeSet<u16>,
    is_open: bool,
}

impl Network {
    pub fn plan(settings: &Settings, is_open: bool) -> Result<Self> {
        let ports = settings.netstack_part().listeners;
        let usable = ports
            .iter()
            .enumerate()
            .filter(|&(index, _)| settings.listeners[index].admits_operator());
        let network = Self::for_listeners(settings.network.ipv4, usable).context(
            "QEMU cannot reach a TLS listener for certificates over IPv4 with this static address, gateway and allow_from; \
             try the site with mode = \"auto\" in [network]",
        )?;
        Ok(Self { is_open, ..network }.forwarding(&settings.links))
    }

    fn for_listeners<'a>(
        addressing: Addressing,
        mut listeners: impl Iterator<Item = (usize, &'a Port)>,
    ) -> Option<Self> {
        listeners.find_map(|(listener, port)| {
            let (network, host, guest) = match addressing {
                Addressing::Static(fixed) => around_guest(fixed, port)?,
                Addressing::Dhcp | Addressing::Auto(_) => around_host(port)?,
                Addressing::Off => return None,
            };
            let name_server = hosts(network).find(|spare| ![host, guest].contains(spare))?;
            Some(Self {
                listener,
                guest_port: port.number,
                network,
                host,
                guest,
                name_server,
                forwarded: BTreeSet::new(),
                is_open: false,
            })
        })
    }

    /// QEMU forwards only addresses of its own network, so that is widened if need be.
    fn forwarding(self, links: &Links) -> Self {
        let endpoints = links.all.iter().flat_map(|link| &link.endpoints);
        let forwarded = BTreeSet::from_iter(endpoints.filter_map(port_of_this_computer));
        let is_taken = [self.host, self.guest, self.name_server].contains(&THIS_COMPUTER);
        let lengths = (MIN_PREFIX_LENGTH..=self.network.prefix_length).rev();
        let mut wider = lengths.map(|length| enclosing(self.network.address, length));
        match wider.find(|network| network.contains(THIS_COMPUTER)) {
            Some(network) if !forwarded.is_empty() && !is_taken => {
                Self { network, forwarded, ..self }
            }
            Some(_) | None => self,
        }
    }

    /// One for each server that the guest will not reach.
    pub fn warnings(&self, links: &Links) -> Vec<String> {
        let all = links.all.iter().flat_map(|link| link.endpoints.iter().map(move |it| (link, it)));
        let warnings = all.filter_map(|(link, endpoint)| {
            let url = link.url(endpoint);
            match port_of_this_computer(endpoint) {
                Some(port) if self.forwarded.contains(&port) => None,
                Some(_) => Some(format!(
                    "{url} does not lead to this computer with the site's static address or \
                     allow_from; try the site without those"
                )),
                None if self.is_open => None,
                None => Some(format!(
                    "{url} is out of reach in this run. {THIS_COMPUTER} stands for this computer. \
                     With --open-network the link reaches its server, and logs in as the real \
                     appliance does"
                )),
            }
        });
        warnings.collect()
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
        for port in &self.forwarded {
            options += &format!(
                ",guestfwd=tcp:{THIS_COMPUTER}:{port}-cmd:'{program}' relay 127.0.0.1:{port}"
            );
        }
        options
    }
}

fn port_of_this_computer(Endpoint { destination, .. }: &Endpoint) -> Option<u16> {
    (destination.host == Host::Address(THIS_COMPUTER.into())).then_some(destination.port)
}

/// The guest takes a lease, so the host can have any address that the listener lets in.
fn around_host(port: &Port) -> Option<(Cidr, Ipv4Addr, Ipv4Addr)> {
    let allowed = port.allow_from.iter().filter_map(|it| it.ipv4()).flat_map(first_addresses);
    let host = [USUAL_HOST]
        .into_iter()
        .chain(allowed)
        .find(|&address| admits(port, address) && is_host(address, MAX_PREFIX_LENGTH))?;
    let network = enclosing(host, MAX_PREFIX_LENGTH);
    Some((network, host, hosts(network).find(|&guest| guest != host)?))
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

/// Enough of a network to hold a host, a guest and a name server, if any part of it does.
fn first_addresses(network: Cidr) -> impl Iterator<Item = Ipv4Addr> {
    (network.first_address()..=network.last_address()).take(4)
}

fn hosts(network: Cidr) -> impl Iterator<Item = Ipv4Addr> {
    first_addresses(network).skip(1)
}

#[cfg(test)]
mod tests {
    use bulkhead_settings::{Bridge, Link, LinkProtocol};

    use super::*;

    fn cidr(address: &str, prefix_length: u8) -> Cidr {
        Cidr { address: address.parse().unwrap(), prefix_length }
    }

    fn fixed(address: Cidr, gateway: Option<&str>) -> Addressing {
        Addressing::Static(StaticAddress { address, gateway: gateway.map(|g| g.parse().unwrap()) })
    }

    fn plan(addressing: Addressing, allow_from: &[Cidr]) -> Option<Network> {
        Network::for_listeners(
            addressing,
            [Port { number: 1884, allow_from: allow_from.iter().map(|&it| it.into()).collect() }]
                .iter()
                .enumerate(),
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

    fn bridge_to(address: &str) -> Links {
        let endpoint = Endpoint::new(Host::Address(address.parse().unwrap()), 1883, "");
        let link = Link::new("up", endpoint, LinkProtocol::Bridge(Bridge::new("up", "up")));
        Links { all: vec![link], ..Links::default() }
    }

    #[test]
    fn a_link_to_this_computer_is_forwarded_if_the_network_can_hold_that_address() {
        let links = bridge_to("10.0.2.100");
        for addressing in [Addressing::Dhcp, fixed(cidr("10.1.2.3", 24), None)] {
            let network = plan(addressing, &[]).unwrap().forwarding(&links);
            let options = network.qemu_options(1, "/a,b/it's");
            let forward = r",guestfwd=tcp:10.0.2.100:1883-cmd:'/a,,b/it'\''s' relay 127.0.0.1:1883";
            assert!(options.starts_with("restrict=on,") && options.ends_with(forward), "{options}");
            assert!(network.network.contains(THIS_COMPUTER) && network.warnings(&links).is_empty());
        }
        let far = plan(fixed(cidr("192.168.1.7", 24), None), &[]).unwrap().forwarding(&links);
        let warnings = Network { is_open: true, ..far }.warnings(&links);
        assert!(warnings[0].contains("does not lead to this computer"));
    }

    #[test]
    fn a_link_to_a_real_server_reaches_it_only_in_an_open_network() {
        let links = bridge_to("10.0.2.50");
        let closed = plan(Addressing::Dhcp, &[]).unwrap().forwarding(&links);
        assert!(!closed.qemu_options(1, "bulkhead").contains("guestfwd"));
        assert!(closed.warnings(&links)[0].contains("--open-network"));
        let open = Network { is_open: true, ..closed };
        assert!(open.qemu_options(1, "bulkhead").starts_with("restrict=off,"));
        assert!(open.warnings(&links).is_empty());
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
