//! What every component may assume of the links.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::{String, ToString};
use core::net::IpAddr;
use core::ops::RangeInclusive;

use crate::validate::{count, require};
use crate::{
    Batch, Bridge, BridgeTopic, Endpoint, Flaw, Host, HttpExport, Link, LinkKind, LinkLogin,
    LinkProtocol, LinkTls, Links, LoginSecret, MAX_CHAIN_CERTIFICATES, MAX_LINKS_OF_A_KIND,
    NatsExport, SHARE_PERCENT, is_ipv4_host, is_ipv6_host,
};

pub const MAX_LINK_NAME_BYTES: usize = 32;
pub const MAX_ENDPOINTS: usize = 8;
pub const MAX_PATH_BYTES: usize = 1024;
/// Of an export, and of each direction of a bridge. They are searched for every message.
pub const MAX_LINK_TOPICS: usize = 64;
/// Of such a list together, so that a bridge subscribes with one small packet.
pub const MAX_LINK_TOPICS_BYTES: usize = 8 * 1024;
/// Of a user name, a client id, a status topic, a subject's prefix or a protocol's name for ALPN.
pub const MAX_LINK_TEXT_BYTES: usize = 255;
/// In one set. An operating system has about 150.
pub const MAX_TRUST_ANCHORS: usize = 256;
pub const HTTP_TIMEOUT_SECONDS: RangeInclusive<u16> = 1..=600;
pub const BRIDGE_KEEP_ALIVE_SECONDS: RangeInclusive<u16> = 5..=u16::MAX;
pub const BRIDGE_IN_FLIGHT: RangeInclusive<u16> = 1..=1024;

/// These stand in place of a filter, and name no topics.
const SPECIAL_FILTERS: [&str; 3] = ["$share/", "$replay", "$CONTROL"];

pub(crate) fn validate_links(links: &Links) -> Result<(), Flaw> {
    let (mut names, mut instances) = (BTreeSet::new(), BTreeSet::new());
    for link in &links.all {
        let name = &link.name;
        validate_link(link, links).map_err(|flaw| Flaw(format!("link {name:?}: {flaw}")))?;
        require!(names.insert(name), "two links are named {name:?}");
        let is_in_pool = usize::from(link.number) < MAX_LINKS_OF_A_KIND;
        require!(is_in_pool && instances.insert(link.instance()), "{name:?} has no instance");
    }
    count("sets of authorities", links.authorities.len(), 0..=links.all.len())?;
    let mut sets = links.authorities.iter();
    sets.try_for_each(|set| count("authorities in one set", set.len(), 1..=MAX_TRUST_ANCHORS))
}

fn validate_link(link: &Link, links: &Links) -> Result<(), Flaw> {
    validate_link_name(&link.name)?;
    count("endpoints", link.endpoints.len(), 1..=MAX_ENDPOINTS)?;
    link.endpoints.iter().try_for_each(|endpoint| validate_endpoint(endpoint, link))?;
    link.tls.iter().try_for_each(|tls| validate_tls(tls, links))?;
    within("max_share_percent", link.share_percent, SHARE_PERCENT)?;
    validate_login(&link.login, link.kind())?;
    match &link.protocol {
        LinkProtocol::Bridge(bridge) => validate_bridge(bridge),
        LinkProtocol::Nats(NatsExport { topics, subject_prefix, batch, tls_first }) => {
            require!(!tls_first || link.tls.is_some(), "it has tls_first, and no TLS");
            validate_subject_prefix(subject_prefix)?;
            validate_export(topics, *batch, NatsExport::MAX_BATCH)
        }
        LinkProtocol::Http(HttpExport { topics, batch, timeout_s }) => {
            within("timeout_seconds", *timeout_s, HTTP_TIMEOUT_SECONDS)?;
            validate_export(topics, *batch, HttpExport::MAX_BATCH)
        }
    }
}

fn validate_login(LinkLogin { user, secrets }: &LinkLogin, kind: LinkKind) -> Result<(), Flaw> {
    user.as_deref().map_or(Ok(()), validate_link_text)?;
    let fits = |secret: &LoginSecret| match secret {
        LoginSecret::Password => user.is_some(),
        LoginSecret::Token => kind != LinkKind::Bridge,
        LoginSecret::Headers => kind == LinkKind::Http,
        LoginSecret::NatsCredentials => kind == LinkKind::Nats,
    };
    let is_ascending = secrets.is_sorted_by(|earlier, later| earlier < later);
    require!(is_ascending && secrets.iter().all(fits), "its protocol has no such login");
    Ok(())
}

fn within<T: PartialOrd + ToString>(
    key: &str,
    value: T,
    allowed: RangeInclusive<T>,
) -> Result<(), Flaw> {
    require!(allowed.contains(&value), "{key} cannot be {}", value.to_string());
    Ok(())
}

/// The name goes into topics, metrics and file names as it is.
pub fn validate_link_name(name: &str) -> Result<(), Flaw> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    require!(
        name.len() <= MAX_LINK_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(is_plain),
        "a name has up to {MAX_LINK_NAME_BYTES} of a-z, A-Z, 0-9, - and _, and starts with a \
         letter or a digit"
    );
    Ok(())
}

pub fn validate_link_text(text: &str) -> Result<(), Flaw> {
    require!(
        (1..=MAX_LINK_TEXT_BYTES).contains(&text.len()) && !text.contains(char::is_control),
        "it must have 1 to {MAX_LINK_TEXT_BYTES} bytes, and no control character"
    );
    Ok(())
}

fn is_host(host: &Host) -> bool {
    match host {
        Host::Name(name) => Host::is_name(name),
        Host::Address(IpAddr::V4(address)) => is_ipv4_host(&address.octets()),
        Host::Address(IpAddr::V6(address)) => is_ipv6_host(*address),
    }
}

fn validate_endpoint(Endpoint { destination, path }: &Endpoint, link: &Link) -> Result<(), Flaw> {
    require!(is_host(&destination.host) && destination.port != 0, "it has no host and port");
    if let Host::Address(address) = destination.host {
        require!(link.may_reach(address), "{address} is not private, and needs TLS");
    }
    if link.kind() == LinkKind::Http {
        return validate_path(path);
    }
    require!(path.is_empty(), "only HTTP has a path");
    Ok(())
}

/// It goes into the request line as it is.
pub fn validate_path(path: &str) -> Result<(), Flaw> {
    require!(path.len() <= MAX_PATH_BYTES, "a path has at most {MAX_PATH_BYTES} bytes");
    require!(!path.contains('#'), "no # is ever sent to a server; remove it, or write %23");
    require!(
        path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()),
        "a path has only visible ASCII; write a space as %20, and other bytes likewise"
    );
    Ok(())
}

fn validate_tls(tls: &LinkTls, links: &Links) -> Result<(), Flaw> {
    require!(usize::from(tls.authorities) < links.authorities.len(), "it trusts no authority");
    require!(tls.server_name.as_ref().is_none_or(is_host), "its server_name is no host");
    tls.alpn.as_deref().map_or(Ok(()), validate_link_text)?;
    let chain = tls.client.as_ref().map_or(1, |client| client.certificate_chain.len());
    count("certificates", chain, 1..=MAX_CHAIN_CERTIFICATES)
}

fn validate_export(topics: &[String], batch: Batch, most: Batch) -> Result<(), Flaw> {
    count("topics", topics.len(), 1..=MAX_LINK_TOPICS)?;
    count("bytes of topics", topics.iter().map(String::len).sum(), 0..=MAX_LINK_TOPICS_BYTES)?;
    topics.iter().try_for_each(|filter| validate_link_filter(filter))?;
    within("batch_messages", batch.max_messages, 1..=most.max_messages)?;
    within("batch_bytes", batch.max_bytes, Batch::LEAST_BYTES..=most.max_bytes)
}

pub fn validate_link_filter(filter: &str) -> Result<(), Flaw> {
    bulkhead_topic::validate_filter(filter).map_err(|why| Flaw(why.to_string()))?;
    if let Some(start) = SPECIAL_FILTERS.iter().find(|start| filter.starts_with(*start)) {
        return Err(Flaw(format!("no link carries {start}; name the topics themselves")));
    }
    require!(
        !filter.contains(['{', '}']),
        "a link belongs to no one client, so its topics have no {{ or }}; write + for any name"
    );
    Ok(())
}

pub fn validate_subject_prefix(prefix: &str) -> Result<(), Flaw> {
    validate_link_text(prefix)?;
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"*>".contains(&byte);
    require!(
        prefix.split('.').all(|token| !token.is_empty() && token.bytes().all(is_plain)),
        "it must be words with dots between them, and no space, * or >, as in \"plant.mqtt\""
    );
    require!(
        !prefix.starts_with('$') && !prefix.starts_with("_INBOX"),
        "NATS keeps the subjects that start with $ or _INBOX for itself"
    );
    Ok(())
}

fn validate_bridge(bridge: &Bridge) -> Result<(), Flaw> {
    require!(!bridge.outgoing.is_empty() || !bridge.incoming.is_empty(), "it has no topics");
    for (topics, is_incoming) in [(&bridge.outgoing, false), (&bridge.incoming, true)] {
        count("topics in one direction", topics.len(), 0..=MAX_LINK_TOPICS)?;
        let bytes = topics.iter().map(BridgeTopic::bytes).sum();
        count("bytes of topics in one direction", bytes, 0..=MAX_LINK_TOPICS_BYTES)?;
        topics.iter().try_for_each(|topic| validate_bridge_topic(topic, is_incoming))?;
    }
    validate_link_text(&bridge.client_id)?;
    within("keep_alive_seconds", bridge.keep_alive_s, BRIDGE_KEEP_ALIVE_SECONDS)?;
    within("max_in_flight", bridge.max_in_flight, BRIDGE_IN_FLIGHT)?;
    let mut status_topics = bridge.local_status_topic.iter().chain(&bridge.remote_status_topic);
    status_topics.try_for_each(|topic| validate_status_topic(topic))
}

pub fn validate_bridge_topic(topic: &BridgeTopic, is_incoming: bool) -> Result<(), Flaw> {
    within("qos", topic.qos, 0..=2)?;
    for prefix in [&topic.local_prefix, &topic.remote_prefix] {
        require!(!prefix.contains(['+', '#']), "the prefix {prefix:?} cannot hold + or #");
        let filter = format!("{prefix}{}", topic.pattern);
        validate_link_filter(&filter).map_err(|flaw| match prefix.is_empty() {
            true => flaw,
            false => Flaw(format!("with its prefix, it is {filter:?}: {flaw}")),
        })?;
    }
    require!(
        !is_incoming || !topic.local_filter().starts_with('$'),
        "the topics that start with $ are this broker's own; give these a local_prefix"
    );
    Ok(())
}

pub fn validate_status_topic(topic: &str) -> Result<(), Flaw> {
    validate_link_text(topic)?;
    bulkhead_topic::validate_name(topic).map_err(|why| Flaw(why.to_string()))?;
    validate_link_filter(topic)
}
