//! The bridges and exports, written out again. The settings hold none of their secrets.

use bulkhead_control::digest;
use bulkhead_settings::{
    Batch, Bridge, BridgeTopic, Host, Link, LinkProtocol, Links, LoginSecret, TrustAnchor,
};
use toml_edit::{InlineTable, Value};

use super::section::Section;
use crate::config::is_private_name;
use crate::links::{public_authorities, subject_of};

/// More of them are a bundle, which gets one line.
const MAX_NAMED_AUTHORITIES: usize = 8;

pub(super) fn path(link: &Link, ending: &str) -> String {
    format!("links/{}.{ending}", link.name)
}

/// Its files have the names that [`path`] gives.
pub(super) fn with_files(links: &Links, link: &Link) -> Section {
    let has_own = link.tls.is_some() && links.authorities_of(link) != public_authorities();
    let has_client = link.tls.as_ref().is_some_and(|tls| tls.client.is_some());
    let section = section(link)
        .text("authority", has_own.then(|| path(link, "ca.crt")))
        .text("certificate", has_client.then(|| path(link, "crt")))
        .text("key", has_client.then(|| path(link, "key")));
    link.login.secrets.iter().fold(section, |section, secret| {
        let (key, ending) = match secret {
            LoginSecret::Password => ("password_file", "password"),
            LoginSecret::Token => ("token_file", "token"),
            LoginSecret::Headers => ("headers_file", "headers"),
            LoginSecret::NatsCredentials => ("credentials_file", "creds"),
        };
        section.text(key, Some(path(link, ending)))
    })
}

/// With what its files hold that is public.
pub(super) fn with_contents(
    links: &Links,
    link: &Link,
    certificate: impl Fn(&Vec<u8>) -> String,
) -> Section {
    let client = link.tls.iter().flat_map(|tls| &tls.client);
    let chain = Vec::from_iter(client.flat_map(|it| &it.certificate_chain).map(certificate));
    let secrets = link.login.secrets.iter().map(|secret| match secret {
        LoginSecret::Password => "a password",
        LoginSecret::Token => "a token",
        LoginSecret::Headers => "headers",
        LoginSecret::NatsCredentials => "NATS credentials",
    });
    section(link)
        .list("authority", &authority_names(links.authorities_of(link)))
        .list("certificate", &chain)
        .list("login", &Vec::from_iter(secrets))
}

fn authority_names(anchors: &[TrustAnchor]) -> Vec<String> {
    let short = |all: &[TrustAnchor]| crate::hex(&digest(format!("{all:?}").as_bytes())[..4]);
    if anchors.len() > MAX_NAMED_AUTHORITIES {
        let kind = if anchors == public_authorities() { "public " } else { "" };
        return vec![format!("{} {kind}authorities ({})", anchors.len(), short(anchors))];
    }
    let name = |one: &[_]| format!("{} ({})", subject_of(&one[0]).unwrap_or_default(), short(one));
    anchors.chunks(1).map(name).collect()
}

fn section(link: &Link) -> Section {
    let (table, tls) = (link.kind().table(), link.tls.as_ref());
    let mut hosts = link.endpoints.iter().map(|endpoint| &endpoint.destination.host);
    let looks_public = hosts.any(|host| matches!(host, Host::Name(name) if !is_private_name(name)));
    let server_name = tls.and_then(|tls| tls.server_name.as_ref()).map(|host| match host {
        Host::Address(address) => address.to_string(),
        Host::Name(name) => name.clone(),
    });
    let section = Section::in_list(table, &link.name)
        .text("name", Some(&link.name))
        .list("to", &Vec::from_iter(link.endpoints.iter().map(|it| link.url(it))))
        .with("private_host", (looks_public && tls.is_none()).then_some(true))
        .text("server_name", server_name)
        .text("alpn", tls.and_then(|tls| tls.alpn.as_ref()))
        .text("user", link.login.user.as_ref())
        .number("max_share_percent", Some(link.share_percent));
    match &link.protocol {
        LinkProtocol::Bridge(own) => bridge(section, own),
        LinkProtocol::Nats(own) => export(section, &own.topics, own.batch)
            .text("subject_prefix", Some(&own.subject_prefix))
            .with("tls_first", own.tls_first.then_some(true)),
        LinkProtocol::Http(own) => {
            export(section, &own.topics, own.batch).number("timeout_seconds", Some(own.timeout_s))
        }
    }
}

fn export(section: Section, topics: &[String], batch: Batch) -> Section {
    section
        .list("topics", topics)
        .number("batch_messages", Some(batch.max_messages))
        .number("batch_bytes", Some(batch.max_bytes))
}

fn bridge(section: Section, bridge: &Bridge) -> Section {
    let topics = |all: &[BridgeTopic]| Some(Value::from_iter(all.iter().map(topic)));
    let status = |it: &Option<String>| Some(it.as_ref().map_or(Value::from(false), Value::from));
    section
        .with("out", topics(&bridge.outgoing))
        .with("in", topics(&bridge.incoming))
        .text("mqtt_version", Some(bridge.version.name()))
        .text("client_id", Some(&bridge.client_id))
        .number("keep_alive_seconds", Some(bridge.keep_alive_s))
        .with("clean_session", Some(bridge.clean_session))
        .number("session_expiry_seconds", Some(bridge.session_expiry_s))
        .number("max_in_flight", Some(bridge.max_in_flight))
        .with("try_private", Some(bridge.try_private))
        .with("retain", Some(bridge.sends_retain))
        .with("status_topic", status(&bridge.local_status_topic))
        .with("remote_status_topic", status(&bridge.remote_status_topic))
}

fn topic(topic: &BridgeTopic) -> Value {
    if *topic == BridgeTopic::new(&topic.pattern, 2) {
        return Value::from(&topic.pattern);
    }
    let mut table = InlineTable::new();
    table.insert("topic", Value::from(&topic.pattern));
    table.insert("qos", i64::from(topic.qos).into());
    let prefixes = [("local_prefix", &topic.local_prefix), ("remote_prefix", &topic.remote_prefix)];
    for (key, prefix) in prefixes.into_iter().filter(|(_, prefix)| !prefix.is_empty()) {
        table.insert(key, prefix.into());
    }
    table.into()
}
