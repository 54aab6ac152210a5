//! A link's `to`. No complaint quotes a URL, because people put passwords and tokens into them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bulkhead_settings::{
    Endpoint, Host, LinkKind, MAX_ENDPOINTS, PRIVATE_NETWORKS, is_ipv4_host, is_ipv6_host,
    validate_path,
};

use crate::config::reader::Value;

/// No public name ends in one of these (RFC 2606, 6762 and 8375, and ICANN's reservations).
const PRIVATE_DOMAINS: [&str; 8] =
    ["local", "localdomain", "lan", "home", "home.arpa", "internal", "corp", "test"];
/// The names of a query's parameters that carry a login: whole ones, and parts of one.
const SECRET_PARAMETERS: [&str; 7] = ["p", "pwd", "pass", "key", "code", "sig", "auth"];
const SECRET_WORDS: [&str; 8] =
    ["token", "secret", "passw", "apikey", "api_key", "api-key", "signature", "credential"];

pub(super) struct Target {
    pub kind: LinkKind,
    pub has_tls: bool,
    pub endpoints: Vec<Endpoint>,
}

/// Whether a host's name, in lower case, can only be one of a private network.
pub fn is_private_name(name: &str) -> bool {
    let is_under = |domain: &&str| name.strip_suffix(domain).is_some_and(|it| it.ends_with('.'));
    !name.contains('.') || PRIVATE_DOMAINS.iter().any(is_under)
}

pub(super) fn host_name(text: &str) -> Option<Host> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    Host::is_name(&name).then_some(Host::Name(name))
}

/// With `is_private`, the operator vouches that its names resolve to private addresses.
pub(super) fn read(to: &Value, kinds: &[LinkKind], is_private: bool) -> Option<Target> {
    let (urls, mut target) = (to.one_or_list(MAX_ENDPOINTS), None::<Target>);
    if urls.is_empty() {
        to.key_error("needs at least one URL");
    }
    for url in &urls {
        if !url.is_string() {
            url.key_error("must be a URL in quotes, or a list of them");
            continue;
        }
        let Some(text) = url.string() else { continue };
        match (parse(text.trim(), kinds, is_private), &mut target) {
            (Err(why), _) => url.key_error(why),
            (Ok(first), None) => target = Some(first),
            (Ok(next), Some(all)) if (next.kind, next.has_tls) != (all.kind, all.has_tls) => {
                let scheme = all.kind.scheme(all.has_tls);
                url.key_error(format_args!("all its URLs must start alike, here with {scheme}://"));
            }
            (Ok(next), Some(all)) if all.endpoints.contains(&next.endpoints[0]) => {
                url.key_error("has the same URL twice");
            }
            (Ok(next), Some(all)) => all.endpoints.extend(next.endpoints),
        }
    }
    target
}

/// RFC 3986, 3.
fn parse(url: &str, kinds: &[LinkKind], is_private: bool) -> Result<Target, String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let schemes = || kinds.iter().flat_map(|&kind| [(kind, true), (kind, false)]);
    let found = schemes().find(|(kind, tls)| kind.scheme(*tls).eq_ignore_ascii_case(scheme));
    let Some((kind, has_tls)) = found else {
        let known = Vec::from_iter(schemes().map(|(kind, tls)| format!("{}://", kind.scheme(tls))));
        return Err(format!("a URL must start with one of {}", known.join(", ")));
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains('@') {
        let token = if kind == LinkKind::Bridge { "" } else { ", or token_file" };
        return Err(format!(
            "a login cannot stand in a URL, which every operator can read; take out all before \
             the @, and use user and password_file{token}"
        ));
    }
    let (host, port) = split_authority(authority)?;
    check_host(&host, kind, has_tls, is_private)?;
    let port = port.unwrap_or(kind.default_port(has_tls));
    let endpoints = vec![Endpoint::new(host, port, &read_path(path, kind)?)];
    Ok(Target { kind, has_tls, endpoints })
}

fn split_authority(authority: &str) -> Result<(Host, Option<u16>), &'static str> {
    const NO_HOST: &str = "a URL needs a host: a name of letters, digits, - and dots, an IPv4 \
                           address, or an IPv6 address in [ ]";
    let (host, rest) = match authority.strip_prefix('[') {
        Some(inside) => {
            let (address, rest) = inside.split_once(']').ok_or(NO_HOST)?;
            let address: Ipv6Addr = address.parse().map_err(|_| NO_HOST)?;
            (Host::Address(address.to_canonical()), rest)
        }
        None if authority.matches(':').count() > 1 => return Err(NO_HOST),
        None => {
            let (host, rest) = authority.split_at(authority.find(':').unwrap_or(authority.len()));
            let address = host.parse::<Ipv4Addr>().ok().map(|it| Host::Address(it.into()));
            (address.or_else(|| host_name(host)).ok_or(NO_HOST)?, rest)
        }
    };
    if rest.is_empty() {
        return Ok((host, None));
    }
    let digits = rest.strip_prefix(':').filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    match digits.and_then(|it| it.parse().ok()) {
        Some(port @ 1..) => Ok((host, Some(port))),
        Some(0) | None => Err("a port is a number from 1 to 65535"),
    }
}

fn check_host(host: &Host, kind: LinkKind, has_tls: bool, is_private: bool) -> Result<(), String> {
    let is_another_machine = match host {
        Host::Address(IpAddr::V4(address)) => is_ipv4_host(&address.octets()),
        Host::Address(IpAddr::V6(address)) => is_ipv6_host(*address),
        Host::Name(name) => name != "localhost" && !name.ends_with(".localhost"),
    };
    if !is_another_machine {
        return Err("the appliance is a machine of its own, and cannot reach that host; give the \
                    server's own address. Under `bulkhead run`, 10.0.2.100 is this computer"
            .into());
    }
    let (scheme, risk) = (kind.scheme(true), "anybody on the way could read and forge messages");
    match host {
        _ if has_tls => Ok(()),
        Host::Address(address) if !PRIVATE_NETWORKS.iter().any(|it| it.contains(*address)) => Err(
            format!("{address} is no private address, so without TLS {risk}; write {scheme}://"),
        ),
        Host::Name(name) if !is_private && !is_private_name(name) => Err(format!(
            "{name} may be no private address, and then without TLS {risk}; write {scheme}://, \
             or add private_host = true if the name stands for a private address"
        )),
        Host::Address(_) | Host::Name(_) => Ok(()),
    }
}

fn read_path(path: &str, kind: LinkKind) -> Result<String, String> {
    if kind != LinkKind::Http {
        return match path {
            "" | "/" => Ok(String::new()),
            _ => Err("only a URL of HTTP has anything after its host and port".into()),
        };
    }
    let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
    validate_path(&path).map_err(|why| why.to_string())?;
    let query = path.split_once('?').map_or("", |(_, query)| query);
    let names = query.split('&').filter_map(|it| Some(it.split_once('=')?.0.to_ascii_lowercase()));
    for name in names {
        if SECRET_PARAMETERS.contains(&&*name) || SECRET_WORDS.iter().any(|it| name.contains(it)) {
            return Err(format!(
                "its parameter `{name}` looks like a secret, and every operator can read a URL; \
                 send it as a header, with token_file, headers_file, or user and password_file"
            ));
        }
    }
    Ok(path)
}
