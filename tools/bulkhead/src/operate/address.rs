//! The value of `--broker`.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use rustls::pki_types::ServerName;

/// IANA's port for MQTT over TLS.
const DEFAULT_PORT: u16 = 8883;

#[derive(Clone, Debug)]
pub struct Address {
    pub host: ServerName<'static>,
    pub port: u16,
}

impl Address {
    pub fn resolve(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let sockets = (&*self.host.to_str(), self.port).to_socket_addrs();
        Ok(sockets.with_context(|| format!("the name of {self} does not resolve"))?.collect())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "write HOST:PORT, as in mqtt.example.com:8883";
        let has_port = !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err();
        let (host, port) = match text.rsplit_once(':').filter(|_| has_port) {
            Some((host, port)) => (host, port.parse().ok().filter(|&p| p != 0).ok_or(USAGE)?),
            None => (text, DEFAULT_PORT),
        };
        let host = host.strip_prefix('[').and_then(|h| h.strip_suffix(']')).unwrap_or(host);
        Ok(Self { host: host.to_owned().try_into().map_err(|_| USAGE)?, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.to_str() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses_are_read_with_or_without_a_port() {
        for (written, meant) in [
            ("localhost:1", "localhost:1"),
            ("192.0.2.1", "192.0.2.1:8883"),
            ("[::1]:9", "[::1]:9"),
            ("[::1]", "[::1]:8883"),
            ("::1", "[::1]:8883"),
        ] {
            assert_eq!(written.parse::<Address>().unwrap().to_string(), meant);
        }
        for wrong in ["", ":1", "a:", "a:0", "a:70000", "mqtts://a:1"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }
}
