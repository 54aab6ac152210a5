//! The `listeners` section. A connection names its listener by its index there.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Login, Prefix};

/// In `allow_origins`, it lets every page in.
pub const ANY_ORIGIN: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    /// An index into [`TlsSettings::servers`](crate::TlsSettings). Without one, there is no TLS.
    pub tls_server: Option<u8>,
    pub is_websocket: bool,
    pub login: Login,
    /// The index of the role of logins that are members of none.
    pub role: u8,
    /// Where its clients may be, directly or behind a balancer. Empty is anywhere.
    pub allow_from: Vec<Prefix>,
    /// Connections from here start with a header of the PROXY protocol.
    pub proxy_from: Vec<Prefix>,
    /// The web pages that may open a WebSocket. If it is empty, see [`crate::OriginPolicy`].
    pub allow_origins: Vec<String>,
    /// The index of the role of clients that give no user name, on a listener with passwords.
    pub anonymous_role: Option<u8>,
    /// A login that is a member of no role is refused.
    pub members_only: bool,
    /// The identity takes the place of whatever client id a client gives.
    pub identity_as_client_id: bool,
    pub mount_point: Option<MountPoint>,
}

/// Confines a listener's clients to the topics that begin with a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountPoint {
    /// It is put before each topic and filter that a client gives. Rules see the result.
    pub prefix: String,
    /// It stays on the messages that a client is sent, as in Mosquitto 2.0.0 to 2.0.11.
    pub is_kept: bool,
}

impl MountPoint {
    /// Gives what is wrong with a prefix, if anything is.
    pub fn check(prefix: &str) -> Result<(), &'static str> {
        if !(1..=usize::from(u8::MAX)).contains(&prefix.len()) {
            Err("a mount point has 1 to 255 bytes")
        } else if prefix.contains(['+', '#', '\0']) {
            Err("a mount point is the start of a topic, without `+`, `#` or a null character")
        } else if prefix.starts_with('$') {
            Err("topics that start with `$` are the broker's own, so a mount point cannot")
        } else {
            Ok(())
        }
    }
}

impl Listener {
    /// TLS with the first server and a client certificate, from anywhere.
    pub fn mutual_tls(port: u16, role: u8) -> Self {
        Self {
            port,
            tls_server: Some(0),
            is_websocket: false,
            login: Login::Certificate,
            role,
            allow_from: Vec::new(),
            proxy_from: Vec::new(),
            allow_origins: Vec::new(),
            anonymous_role: None,
            members_only: false,
            identity_as_client_id: false,
            mount_point: None,
        }
    }

    /// Whether the `bulkhead` command can log in here.
    pub fn admits_operator(&self) -> bool {
        self.login == Login::Certificate && !self.is_websocket && self.mount_point.is_none()
    }

    /// Whose SYNs are answered: those of its clients and of its balancers.
    pub fn tcp_port(&self) -> Port {
        let mut allow_from = self.allow_from.clone();
        if !allow_from.is_empty() {
            allow_from.extend_from_slice(&self.proxy_from);
        }
        Port { number: self.port, allow_from }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    /// Checked at the SYN. Empty lets every address in, but see [`crate::Settings::netstack_part`].
    pub allow_from: Vec<Prefix>,
}

impl Port {
    pub fn closed(number: u16) -> Self {
        Self { number, allow_from: Vec::from([Prefix::NOBODY]) }
    }

    pub fn is_closed(&self) -> bool {
        self.allow_from == [Prefix::NOBODY]
    }
}
