//! The parts that `config` hands to components: each has what one program needs, and no more.
//!
//! A manifest names its component's part. That is either a whole section, or one of the views here,
//! which draw on several. No part is stored, so none has a version.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use bulkhead_topic::Names;
use serde::{Deserialize, Serialize};

use crate::role::role_naming;
use crate::sections::encode;
use crate::{
    ANY_ORIGIN, Listener, Login, MountPoint, PRIVATE_NETWORKS, Port, Prefix, Role, Settings,
    StorageMode, TelemetrySettings, TlsSettings,
};
use crate::{Chain, Destination, Host, Link, LinkInstance, LinkKind, Links, Mark, Services};

impl Settings {
    /// The postcard form of the view or the section with that name.
    pub fn part(&self, name: &str) -> Option<Vec<u8>> {
        match name {
            "netstack" => Some(encode(&self.netstack_part())),
            "handshake" => Some(encode(&self.handshake_part())),
            "signer" => Some(encode(&self.signer_part())),
            "websocket" => Some(encode(&self.websocket_part())),
            "shard" => Some(encode(&self.broker_part())),
            "store" => Some(encode(&self.store_part())),
            "volumes" => Some(encode(&self.storage_part())),
            "telemetry-log" => Some(encode(&self.telemetry_part())),
            "connector" => Some(encode(&self.connector_part())),
            "monitor" => Some(encode(&self.monitor_part())),
            "dns" => Some(encode(&self.dns_part())),
            section => self.encode_section(section),
        }
    }

    /// The same for the instance with the name `instance`, which matters to the part `link` alone.
    pub fn part_for(&self, name: &str, instance: &str) -> Option<Vec<u8>> {
        match name {
            "link" => Some(encode(&self.link_part(LinkInstance::named(instance)?))),
            other => self.part(other),
        }
    }

    pub fn monitor_part(&self) -> MonitorPart {
        MonitorPart { services: self.services.clone(), links: self.links.without_certificates() }
    }

    /// Metrics without an `allow_from` are for private networks.
    pub fn netstack_part(&self) -> NetstackPart {
        let mut metrics = self.services.metrics.clone();
        if let Some(port) = metrics.as_mut().filter(|port| port.allow_from.is_empty()) {
            port.allow_from = PRIVATE_NETWORKS.into();
        }
        NetstackPart {
            listeners: self.listeners.iter().map(Listener::tcp_port).collect(),
            metrics,
            proxy_from: self.listeners.iter().map(|it| it.proxy_from.clone()).collect(),
            outbound: self.links.all.iter().flat_map(Permit::all_of).collect(),
        }
    }

    pub fn handshake_part(&self) -> HandshakePart {
        HandshakePart {
            tls: self.tls.clone(),
            listeners: self.listeners.iter().map(TlsListener::from).collect(),
            login_s: self.broker.login_s,
        }
    }

    pub fn signer_part(&self) -> SignerPart {
        SignerPart::from(&self.links)
    }

    pub fn websocket_part(&self) -> WebSocketPart {
        WebSocketPart { listeners: self.listeners.iter().map(OriginPolicy::from).collect() }
    }

    pub fn broker_part(&self) -> BrokerPart {
        let broker = BrokerSettings {
            roles: self.broker.roles.clone(),
            listeners: self.listeners.iter().map(BrokerListener::from).collect(),
            operator_role: self.broker.operator_role,
            max_packet_bytes: self.broker.max_packet_bytes,
            max_keep_alive_s: self.broker.max_keep_alive_s,
            receive_maximum: self.broker.receive_maximum,
            telemetry_topics: self.broker.telemetry_topics.clone(),
            link_topics: self.links.stored_topics(),
            login_s: self.broker.login_s,
        };
        let allow_from = self.listeners.iter().map(|it| it.allow_from.clone()).collect();
        let bridges = self.links.of_kind(LinkKind::Bridge).map(Link::without_certificates);
        let bridges = Links { all: bridges.collect(), ..Links::default() };
        let mount_points = self.listeners.iter().map(|it| it.mount_point.clone()).collect();
        BrokerPart { broker, allow_from, mount_points, bridges }
    }

    pub fn store_part(&self) -> StoreSettings {
        StoreSettings {
            telemetry_topics: self.broker.telemetry_topics.clone(),
            roles: self.broker.roles.clone(),
            operator_role: self.broker.operator_role,
            listeners: self.listeners.iter().map(|it| (it.port, it.into())).collect(),
            links: self.links.without_certificates(),
        }
    }

    pub fn connector_part(&self) -> ConnectorPart {
        let permits = |link: &Link| (link.instance(), Permit::all_of(link).collect());
        ConnectorPart { permits: self.links.all.iter().map(permits).collect() }
    }

    pub fn dns_part(&self) -> DnsPart {
        let services = &self.services;
        let of_links = self.links.all.iter().flat_map(|link| &link.endpoints);
        let destinations = (of_links.map(|endpoint| &endpoint.destination))
            .chain(&services.time_servers)
            .chain(&services.syslog)
            .chain(&services.statsd);
        let mut names = Vec::new();
        for destination in destinations {
            if let Host::Name(name) = &destination.host
                && !names.contains(name)
            {
                names.push(name.clone());
            }
        }
        DnsPart { names, name_servers: services.name_servers.clone() }
    }

    /// The part named `link`, which differs from one instance to the next.
    pub fn link_part(&self, instance: LinkInstance) -> Option<LinkPart> {
        let link = self.links.of(instance)?.without_certificates();
        Some(LinkPart { link, max_packet_bytes: self.broker.max_packet_bytes })
    }

    pub fn telemetry_part(&self) -> TelemetryPart {
        TelemetryPart { limits: self.telemetry, has_topics: self.storage_part().has_telemetry }
    }

    pub fn storage_part(&self) -> StorageSettings {
        let has_telemetry = !self.broker.telemetry_topics.is_empty();
        StorageSettings { mode: self.storage, has_telemetry }
    }
}

/// The part of each netstack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetstackPart {
    pub listeners: Vec<Port>,
    pub metrics: Option<Port>,
    /// For each listener. A balancer that leaves its list loses its connections.
    pub proxy_from: Vec<Vec<Prefix>>,
    /// All that any link may connect to.
    pub outbound: Vec<Permit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MonitorPart {
    pub services: Services,
    pub links: Links,
}

/// A destination of a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    pub destination: Destination,
    pub has_tls: bool,
}

impl Permit {
    /// In the order of the link's endpoints.
    fn all_of(link: &Link) -> impl Iterator<Item = Self> {
        let has_tls = link.tls.is_some();
        link.endpoints.iter().map(move |it| Self { destination: it.destination.clone(), has_tls })
    }
}

/// The part of `connector`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectorPart {
    /// Each link's destinations. It learns nothing of topics, paths and logins from here.
    pub permits: Vec<(LinkInstance, Vec<Permit>)>,
}

/// The part of `dns`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsPart {
    /// Every host name in the settings, once.
    pub names: Vec<String>,
    /// Without any, they are those of DHCP and of routers.
    pub name_servers: Vec<IpAddr>,
}

/// The part of an instance that has a link. It never changes in one life of the instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkPart {
    pub link: Link,
    /// The same as the broker's.
    pub max_packet_bytes: u32,
}

/// The part of each tls-handshake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandshakePart {
    pub tls: TlsSettings,
    pub listeners: Vec<TlsListener>,
    /// The same as the broker's.
    pub login_s: u16,
}

/// How a listener's connections begin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsListener {
    /// Without it, there is no TLS.
    pub tls: Option<ListenerTls>,
    /// Connections from here start with a header of the PROXY protocol.
    pub proxy_from: Vec<Prefix>,
    /// Checked against the address in that header. Empty lets every address in.
    pub allow_from: Vec<Prefix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerTls {
    /// An index into [`TlsSettings::servers`].
    pub server: u8,
    pub needs_certificate: bool,
    pub is_http: bool,
}

impl From<&Listener> for TlsListener {
    fn from(listener: &Listener) -> Self {
        let tls = listener.tls_server.map(|server| ListenerTls {
            server,
            needs_certificate: listener.login.needs_certificate(),
            is_http: listener.is_websocket,
        });
        // Without a balancer, the netstack has checked the address already.
        let allow_from =
            if listener.proxy_from.is_empty() { Vec::new() } else { listener.allow_from.clone() };
        Self { tls, proxy_from: listener.proxy_from.clone(), allow_from }
    }
}

impl TlsListener {
    /// TLS with the first server, and a client certificate.
    pub fn mutual_tls() -> Self {
        let tls = ListenerTls { server: 0, needs_certificate: true, is_http: false };
        Self { tls: Some(tls), ..Self::default() }
    }
}

/// The part of each broker shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerPart {
    pub broker: BrokerSettings,
    /// For each listener: where its clients may be, directly or behind a balancer.
    pub allow_from: Vec<Vec<Prefix>>,
    /// Likewise.
    pub mount_points: Vec<Option<MountPoint>>,
    pub bridges: Links,
}

/// What a shard needs of [`BrokerSection`](crate::BrokerSection) and of each listener.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerSettings {
    pub roles: Vec<Role>,
    pub listeners: Vec<BrokerListener>,
    pub operator_role: u8,
    pub max_packet_bytes: u32,
    pub max_keep_alive_s: Option<u16>,
    pub receive_maximum: u16,
    pub telemetry_topics: Vec<String>,
    /// See [`Links::stored_topics`].
    pub link_topics: Vec<(String, u8)>,
    pub login_s: u16,
}

/// What the broker knows of a listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerListener {
    /// The index of the role of logins that are members of none.
    pub role: u8,
    pub login: Login,
    pub is_websocket: bool,
    /// These three are as in [`Listener`].
    pub anonymous_role: Option<u8>,
    pub members_only: bool,
    pub identity_as_client_id: bool,
}

impl From<&Listener> for BrokerListener {
    fn from(listener: &Listener) -> Self {
        let &Listener {
            role,
            login,
            is_websocket,
            anonymous_role,
            members_only,
            identity_as_client_id,
            ..
        } = listener;
        Self { role, login, is_websocket, anonymous_role, members_only, identity_as_client_id }
    }
}

impl BrokerListener {
    pub fn offers(&self, login: Login) -> bool {
        login == self.login || (login == Login::Anonymous && self.anonymous_role.is_some())
    }

    /// The index of the role that a client has here, if it is let in at all.
    pub fn role_of(&self, roles: &[Role], login: Login, identity: &str) -> Option<u8> {
        if login != self.login {
            return self.anonymous_role.filter(|_| login == Login::Anonymous);
        }
        let realm = roles.get(usize::from(self.role)).and_then(|role| role.realm.as_deref());
        role_naming(roles, realm, login, identity).or((!self.members_only).then_some(self.role))
    }
}

/// The part of `signer`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignerPart {
    pub links: Vec<SignerLink>,
}

/// Which instance gets which of the sealed secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignerLink {
    pub instance: LinkInstance,
    pub name: String,
    /// See [`Links::binding`].
    pub binding: [u8; 32],
    pub has_secrets: bool,
}

impl From<&Links> for SignerPart {
    fn from(links: &Links) -> Self {
        let part = |link: &Link| SignerLink {
            instance: link.instance(),
            name: link.name.clone(),
            binding: links.binding(link),
            has_secrets: link.has_secrets(),
        };
        Self { links: links.all.iter().map(part).collect() }
    }
}

/// The part of each `websocket`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebSocketPart {
    pub listeners: Vec<OriginPolicy>,
}

/// Which web pages may open a WebSocket on a listener.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginPolicy {
    /// Beside the listener's own origin. It may hold [`ANY_ORIGIN`].
    pub allowed: Vec<String>,
    pub has_tls: bool,
}

impl From<&Listener> for OriginPolicy {
    /// A browser lends its certificate and its address to any page, but a page must know a password
    /// itself. So without `allow_origins`, only a listener with passwords alone lets every page in.
    fn from(listener: &Listener) -> Self {
        let mut allowed = listener.allow_origins.clone();
        if allowed.is_empty()
            && listener.login == Login::Password
            && listener.anonymous_role.is_none()
        {
            allowed.push(ANY_ORIGIN.into());
        }
        Self { allowed, has_tls: listener.tls_server.is_some() }
    }
}

/// The part of `volumes`, which decides whether a disk is used and how it is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageSettings {
    pub mode: StorageMode,
    /// Whether any topic goes into the telemetry log.
    pub has_telemetry: bool,
}

/// The part of `dbworker`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreSettings {
    /// The same filters as the broker's.
    pub telemetry_topics: Vec<String>,
    /// A delayed will is held to the rules that are in force when it comes due.
    pub roles: Vec<Role>,
    /// The index of the role that may use the reserve.
    pub operator_role: u8,
    /// Each with its port.
    pub listeners: Vec<(u16, BrokerListener)>,
    pub links: Links,
}

impl StoreSettings {
    /// The index of the role that a client which came through `port` has now. If that listener is
    /// gone or unknown, each other with the same kind of login stands in for it, so there may be several.
    pub fn roles_of(
        &self,
        login: Login,
        port: Option<u16>,
        identity: &str,
    ) -> impl Iterator<Item = u8> {
        let alike = self.listeners.iter().filter(move |(_, listener)| listener.offers(login));
        let own = alike.clone().map(|(number, _)| *number).find(|&number| Some(number) == port);
        let unserved = match alike.clone().next() {
            Some(_) => None,
            None => role_naming(&self.roles, None, login, identity),
        };
        let asked = alike.filter(move |(number, _)| own.is_none_or(|own| own == *number));
        asked.filter_map(move |(_, it)| it.role_of(&self.roles, login, identity)).chain(unserved)
    }

    /// Whether a client that left its will through `port` may publish to `topic` now.
    /// `authorities` are those of its certificate's chain, if it has one and that is known.
    pub fn allows_will(
        &self,
        login: Login,
        port: Option<u16>,
        authorities: &[Mark],
        names: Names,
        topic: &str,
    ) -> bool {
        let chain = Chain { authorities: authorities.into(), ..Chain::default() };
        let roles = self.roles_of(login, port, names.identity);
        roles.filter_map(|index| self.roles.get(usize::from(index))).any(|role| {
            role.may_publish(names, topic)
                && (authorities.is_empty() || role.authorities.vouch_for(&chain))
        })
    }
}

/// The part of `telemetry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TelemetryPart {
    pub limits: TelemetrySettings,
    /// Whether any topic is logged.
    pub has_topics: bool,
}
