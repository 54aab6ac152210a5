//! The `links` section: the bridges and exports, which are all that connects outwards over TCP.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Destination, Host, KeyKind, is_private};

/// And so the size of the largest pool of instances.
pub const MAX_LINKS_OF_A_KIND: usize = 8;
/// A link that is down leaves at least as much to the others as it takes.
pub const DEFAULT_LINK_SHARE_PERCENT: u8 = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    pub all: Vec<Link>,
    /// What [`LinkTls::authorities`] refers to. Links that trust the same authorities share a set.
    pub authorities: Vec<Vec<TrustAnchor>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// No two links have the same, whatever their kinds. The link's queue is stored under it.
    pub name: String,
    /// Its place in the pool of its kind. It keeps that until the machine stops.
    pub number: u8,
    /// They are tried in turn.
    pub endpoints: Vec<Endpoint>,
    /// With this, every endpoint is reached over TLS. Without it, only private addresses are.
    pub tls: Option<LinkTls>,
    pub login: LinkLogin,
    /// As a role's: how much of what is still free in the store its queue may take.
    pub share_percent: u8,
    pub protocol: LinkProtocol,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub destination: Destination,
    /// For HTTP, the path with its query: visible ASCII that starts with `/`. Otherwise empty.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkTls {
    /// An index into [`Links::authorities`].
    pub authorities: u8,
    /// What the server's certificate must name, if not the endpoint's host.
    pub server_name: Option<Host>,
    pub alpn: Option<String>,
    pub client: Option<ClientCertificate>,
}

/// Its key is the signer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientCertificate {
    /// DER certificates, the link's own first.
    pub certificate_chain: Vec<Vec<u8>>,
    pub key_kind: KeyKind,
}

/// What matters of an authority's certificate (RFC 5280, 6.1.1), in the form that webpki takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TrustAnchor {
    pub subject: Vec<u8>,
    pub subject_public_key_info: Vec<u8>,
    pub name_constraints: Option<Vec<u8>>,
}

/// How a link logs in, beside a client certificate. The secrets themselves are the signer's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkLogin {
    pub user: Option<String>,
    /// Every one that it has, in ascending order, so that `config pull` can name each one's file.
    pub secrets: Vec<LoginSecret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LoginSecret {
    Password,
    Token,
    Headers,
    NatsCredentials,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkProtocol {
    Bridge(Bridge),
    Nats(NatsExport),
    Http(HttpExport),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bridge {
    /// In each direction, the first that matches a message decides its topic, and the highest QoS
    /// among those that match counts.
    pub outgoing: Vec<BridgeTopic>,
    pub incoming: Vec<BridgeTopic>,
    pub version: MqttVersion,
    pub client_id: String,
    pub keep_alive_s: u16,
    /// Of the session at the peer. The link's own queue always lasts.
    pub clean_session: bool,
    /// How long an MQTT 5 peer is asked to keep that session. `u32::MAX` is for ever.
    pub session_expiry_s: u32,
    /// The messages in each direction that may await their acknowledgement.
    pub max_in_flight: u16,
    /// In MQTT 3.1.1, first tries the flag by which Mosquitto knows a bridge and sends no echo.
    pub try_private: bool,
    /// Without it, no message goes to the peer as a retained one.
    pub sends_retain: bool,
    /// Each gets a retained `1` while the bridge is connected, and `0` otherwise.
    pub local_status_topic: Option<String>,
    pub remote_status_topic: Option<String>,
}

/// A message on `local_prefix` + T here is one on `remote_prefix` + T there, if T fits `pattern`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeTopic {
    /// It is empty if the two prefixes are whole topics.
    pub pattern: String,
    /// The highest with which a message crosses.
    pub qos: u8,
    pub local_prefix: String,
    pub remote_prefix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MqttVersion {
    /// 5, or 3.1.1 if the peer does not speak that.
    Auto,
    V5,
    V311,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NatsExport {
    pub topics: Vec<String>,
    /// The first tokens of every subject, without a final dot.
    pub subject_prefix: String,
    /// How much may await JetStream's acknowledgement.
    pub batch: Batch,
    /// TLS begins at once, and not after the server's greeting.
    pub tls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpExport {
    pub topics: Vec<String>,
    /// How much one request may hold.
    pub batch: Batch,
    /// How long a request may make no progress.
    pub timeout_s: u16,
}

/// A message that is larger than `max_bytes` goes alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub max_messages: u32,
    pub max_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LinkKind {
    Bridge,
    Nats,
    Http,
}

/// One instance of a link's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkInstance {
    pub kind: LinkKind,
    pub number: u8,
}

impl LinkKind {
    pub const ALL: [Self; 3] = [Self::Bridge, Self::Nats, Self::Http];

    pub const fn program(self) -> &'static str {
        ["bridge", "export-nats", "export-http"][self as usize]
    }

    pub fn of_program(program: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.program() == program)
    }

    /// The name of its tables in `bulkhead.toml`.
    pub const fn table(self) -> &'static str {
        ["bridge", "export", "export"][self as usize]
    }

    pub const fn scheme(self, has_tls: bool) -> &'static str {
        [["mqtt", "mqtts"], ["nats", "tls"], ["http", "https"]][self as usize][has_tls as usize]
    }

    pub const fn default_port(self, has_tls: bool) -> u16 {
        [[1883, 8883], [4222, 4222], [80, 443]][self as usize][has_tls as usize]
    }
}

impl LinkInstance {
    /// The instance with such a name as `bridge.0`. The planner names the peer of each channel, so
    /// no peer can pass for another.
    pub fn named(name: &str) -> Option<Self> {
        let (program, number) = name.rsplit_once('.')?;
        Some(Self { kind: LinkKind::of_program(program)?, number: number.parse().ok()? })
    }
}

impl fmt::Display for LinkInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.kind.program(), self.number)
    }
}

impl Links {
    /// The link that this instance serves.
    pub fn of(&self, instance: LinkInstance) -> Option<&Link> {
        self.all.iter().find(|link| link.instance() == instance)
    }

    pub fn named(&self, name: &str) -> Option<&Link> {
        self.all.iter().find(|link| link.name == name)
    }

    pub fn of_kind(&self, kind: LinkKind) -> impl Iterator<Item = &Link> {
        self.all.iter().filter(move |link| link.kind() == kind)
    }

    /// The filters whose messages the store queues for any link, each from which QoS on.
    pub fn stored_topics(&self) -> Vec<(String, u8)> {
        let mut topics = Vec::new();
        for link in &self.all {
            let least_qos = u8::from(link.kind() == LinkKind::Bridge);
            let queued = link.queued_filters().into_iter().filter(|&(_, qos)| qos > 0);
            topics.extend(queued.map(|(filter, _)| (filter, least_qos)));
        }
        topics.sort_unstable();
        topics.dedup_by(|later, first| later.0 == first.0);
        topics
    }

    pub fn authorities_of(&self, link: &Link) -> &[TrustAnchor] {
        let set =
            link.tls.as_ref().and_then(|it| self.authorities.get(usize::from(it.authorities)));
        set.map_or(&[], Vec::as_slice)
    }

    /// For the components that take no part in a TLS handshake.
    pub fn without_certificates(&self) -> Self {
        let all = self.all.iter().map(Link::without_certificates).collect();
        Self { all, authorities: Vec::new() }
    }

    /// A hash of all that decides who gets to see this link's secrets. Each secret is sealed with
    /// it, and is of no use to a link with another.
    pub fn binding(&self, link: &Link) -> [u8; 32] {
        let server = link.tls.as_ref().map(|tls| (&tls.server_name, self.authorities_of(link)));
        let terms = postcard::to_allocvec(&(link.kind(), &link.name, &link.endpoints, server));
        Sha256::digest(terms.expect("settings are plain data")).into()
    }

    /// Each link that `running` has too keeps its instance. The others get the first that are free.
    pub(crate) fn keep_instances_of(&mut self, running: &Self) {
        let kept = |link: &Link| running.named(&link.name).filter(|it| it.kind() == link.kind());
        let mut taken = Vec::from_iter(self.all.iter().filter_map(kept).map(Link::instance));
        for link in &mut self.all {
            if let Some(before) = kept(link) {
                link.number = before.number;
                continue;
            }
            link.number = 0;
            while taken.contains(&link.instance()) {
                link.number += 1;
            }
            taken.push(link.instance());
        }
    }
}

impl Link {
    pub fn kind(&self) -> LinkKind {
        match self.protocol {
            LinkProtocol::Bridge(_) => LinkKind::Bridge,
            LinkProtocol::Nats(_) => LinkKind::Nats,
            LinkProtocol::Http(_) => LinkKind::Http,
        }
    }

    pub fn instance(&self) -> LinkInstance {
        LinkInstance { kind: self.kind(), number: self.number }
    }

    /// The local filters whose messages its queue takes, each with the highest QoS.
    pub fn queued_filters(&self) -> Vec<(String, u8)> {
        match &self.protocol {
            LinkProtocol::Bridge(bridge) => {
                bridge.outgoing.iter().map(|topic| (topic.local_filter(), topic.qos)).collect()
            }
            LinkProtocol::Nats(NatsExport { topics, .. })
            | LinkProtocol::Http(HttpExport { topics, .. }) => {
                topics.iter().map(|filter| (filter.clone(), 1)).collect()
            }
        }
    }

    pub fn url(&self, endpoint: &Endpoint) -> String {
        let scheme = self.kind().scheme(self.tls.is_some());
        format!("{scheme}://{}{}", endpoint.destination, endpoint.path)
    }

    /// Whether it may connect to an address that one of its endpoints has, or resolves to.
    pub fn may_reach(&self, address: IpAddr) -> bool {
        self.tls.is_some() || is_private(address)
    }

    pub fn has_secrets(&self) -> bool {
        self.login != LinkLogin::default()
            || self.tls.as_ref().is_some_and(|tls| tls.client.is_some())
    }

    pub(crate) fn without_certificates(&self) -> Self {
        let mut link = self.clone();
        if let Some(client) = link.tls.as_mut().and_then(|tls| tls.client.as_mut()) {
            client.certificate_chain = Vec::new();
        }
        link
    }

    /// A link without TLS or a login, with the first instance of its kind.
    pub fn new(name: &str, endpoint: Endpoint, protocol: LinkProtocol) -> Self {
        Self {
            name: name.into(),
            number: 0,
            endpoints: Vec::from([endpoint]),
            tls: None,
            login: LinkLogin::default(),
            share_percent: DEFAULT_LINK_SHARE_PERCENT,
            protocol,
        }
    }
}

impl Endpoint {
    pub fn new(host: Host, port: u16, path: &str) -> Self {
        Self { destination: Destination { host, port }, path: path.into() }
    }
}

impl Bridge {
    /// With every default, and no topics.
    pub fn new(name: &str, client_id: &str) -> Self {
        Self {
            outgoing: Vec::new(),
            incoming: Vec::new(),
            version: MqttVersion::Auto,
            client_id: client_id.into(),
            keep_alive_s: 60,
            clean_session: false,
            session_expiry_s: u32::MAX,
            max_in_flight: 256,
            try_private: true,
            sends_retain: true,
            local_status_topic: Some(format!("$SYS/broker/connection/{name}/state")),
            remote_status_topic: None,
        }
    }
}

impl MqttVersion {
    pub const ALL: [Self; 3] = [Self::Auto, Self::V5, Self::V311];

    /// As the settings write it.
    pub fn name(self) -> &'static str {
        ["auto", "5", "3.1.1"][self as usize]
    }
}

impl BridgeTopic {
    /// Without prefixes.
    pub fn new(pattern: &str, qos: u8) -> Self {
        let (local_prefix, remote_prefix) = Default::default();
        Self { pattern: pattern.into(), qos, local_prefix, remote_prefix }
    }

    /// Of the longer of its two filters.
    pub fn bytes(&self) -> usize {
        self.pattern.len() + self.local_prefix.len().max(self.remote_prefix.len())
    }

    pub fn local_filter(&self) -> String {
        format!("{}{}", self.local_prefix, self.pattern)
    }

    pub fn remote_filter(&self) -> String {
        format!("{}{}", self.remote_prefix, self.pattern)
    }
}

impl Batch {
    pub const LEAST_BYTES: u32 = 1024;
}

impl NatsExport {
    /// The export's heap has room to keep track of so many messages.
    pub const MAX_BATCH: Batch = Batch { max_messages: 4096, max_bytes: 16 << 20 };

    pub fn new(topics: Vec<String>) -> Self {
        let batch = Batch { max_messages: 1024, max_bytes: 1 << 20 };
        Self { topics, subject_prefix: "mqtt".into(), batch, tls_first: false }
    }
}

impl HttpExport {
    /// A batch stays in the export's heap until it is taken.
    pub const MAX_BATCH: Batch = Batch { max_messages: 1024, max_bytes: 256 * 1024 };

    pub fn new(topics: Vec<String>) -> Self {
        Self { topics, batch: Batch { max_messages: 500, max_bytes: 256 * 1024 }, timeout_s: 30 }
    }
}
