//! `[network]`, and the addresses in `allow_from`.

use std::net::{IpAddr, Ipv4Addr};

use bulkhead_settings::{AddressError, Addressing, Cidr, MAX_ALLOWED_NETWORKS, StaticAddress};

use super::reader::{Value, section};

const ADDRESS_BITS: u8 = 32;

pub(super) fn read(network: Option<Value>) -> Addressing {
    let [mode, address, gateway] = section(network, ["mode", "address", "gateway"]);
    let word = mode.as_ref().and_then(|mode| mode.choice(&["auto", "dhcp", "static"]));
    if word == Some("dhcp") {
        for unused in [address, gateway].into_iter().flatten() {
            unused.error("mode \"dhcp\" never uses it; remove it, or use \"auto\" or \"static\"");
        }
        return Addressing::Dhcp;
    }
    let is_static = word == Some("static");
    let Some(address) = address else {
        if let Some(needy) = mode.filter(|_| is_static).or(gateway) {
            needy.error("needs an address; add one such as address = \"203.0.113.7/24\"");
        }
        return Addressing::Auto(None);
    };
    match read_static(&address, gateway.as_ref()) {
        Some(fixed) if is_static => Addressing::Static(fixed),
        fallback => Addressing::Auto(fallback),
    }
}

fn read_static(address: &Value, gateway: Option<&Value>) -> Option<StaticAddress> {
    let (own, router) = (read_own(address), gateway.map(read_gateway));
    let gateway_address = match router {
        Some(read) => Some(read?),
        None => None,
    };
    let fixed = StaticAddress { address: own?, gateway: gateway_address };
    match fixed.validate() {
        Ok(()) => Some(fixed),
        Err(why @ AddressError::NoNeighbour) => address.refuse(format_args!("{why}; add one")),
        Err(why) => {
            gateway?.refuse(format_args!("{why}; give the router's address for {}", fixed.address))
        }
    }
}

fn read_own(value: &Value) -> Option<Cidr> {
    let (address, Some(prefix_length)) = read_address(value)? else {
        return value.refuse("lacks its network's prefix length; add one such as /24");
    };
    let own = Cidr { address, prefix_length };
    match own.validate_host() {
        Ok(()) => Some(own),
        Err(why) => value.refuse(format_args!("{why}; give the machine's own address")),
    }
}

fn read_gateway(value: &Value) -> Option<Ipv4Addr> {
    match read_address(value)? {
        (address, None) => Some(address),
        (address, Some(_)) => value.refuse(format_args!("is one address; write \"{address}\"")),
    }
}

pub(super) fn read_allowed(value: &Value) -> Vec<Cidr> {
    let networks = value.list(MAX_ALLOWED_NETWORKS);
    if networks.as_ref().is_some_and(Vec::is_empty) {
        value.error("would let nobody in; list networks, or remove the line to let all in");
    }
    networks.iter().flatten().filter_map(read_network).collect()
}

fn read_network(value: &Value) -> Option<Cidr> {
    let (address, prefix_length) = read_address(value)?;
    let written = Cidr { address, prefix_length: prefix_length.unwrap_or(ADDRESS_BITS) };
    let network = Cidr { address: written.first_address(), ..written };
    if network != written {
        let choice = format!("\"{network}\" for the network, or \"{address}\" for the one host");
        return value.refuse(format_args!("is ambiguous; write {choice}"));
    }
    // These begin and end in ranges that no packet from outside comes from.
    let is_barred =
        |address| Cidr { address, prefix_length: ADDRESS_BITS }.validate_host().is_err();
    let (first, last) = (network.first_address(), network.last_address());
    if is_barred(first) && first.octets()[0] == last.octets()[0] {
        return value.refuse("no client can connect from there; give the clients' own network");
    }
    Some(network)
}

/// An address, and the prefix length if one follows it.
fn read_address(value: &Value) -> Option<(Ipv4Addr, Option<u8>)> {
    let text = value.string()?;
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    let address = match address.parse() {
        Ok(IpAddr::V4(address)) => address,
        Ok(IpAddr::V6(_)) => {
            value.lacks("IPv6", "use an IPv4 address");
            return None;
        }
        Err(_) => {
            return value.refuse("is no IPv4 address; write four numbers, as in 203.0.113.7");
        }
    };
    match prefix.map(str::parse).transpose() {
        Ok(length @ (None | Some(0..=ADDRESS_BITS))) => Some((address, length)),
        _ => value.refuse("must have a prefix length of up to 32 after the /, as in /24"),
    }
}
