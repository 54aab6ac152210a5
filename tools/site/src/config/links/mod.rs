//! `[[bridge]]` and `[[export]]`: the keys that both have.

mod bridge;
mod export;
mod fields;
mod login;
mod url;

use std::net::IpAddr;

use bulkhead_settings::{
    DEFAULT_LINK_SHARE_PERCENT, Host, Link, LinkKind, LinkTls, MAX_AUTHORITIES,
    MAX_LINKS_OF_A_KIND, SHARE_PERCENT, validate_link_name, validate_link_text,
};

use super::named_file::NamedFile;
use super::reader::Value;
use fields::Fields;
pub(crate) use login::LoginFiles;
pub use url::is_private_name;

const COMMON_KEYS: [&str; 10] = [
    "name",
    "to",
    "private_host",
    "authority",
    "server_name",
    "alpn",
    "certificate",
    "key",
    "user",
    "max_share_percent",
];
const TLS_KEYS: [&str; 6] = ["authority", "server_name", "alpn", "certificate", "key", "tls_first"];

/// A link before the files that it names are read. It lacks its authorities and its certificate,
/// and a bridge's client id is empty unless the settings give one.
pub(crate) struct LinkConfig {
    pub link: Link,
    /// That of its name.
    pub line: usize,
    /// Without any, it trusts the public authorities.
    pub authorities: Vec<NamedFile>,
    pub certificate_and_key: Option<(NamedFile, NamedFile)>,
    pub login: LoginFiles,
}

pub(super) fn read(bridges: Option<Value>, exports: Option<Value>) -> Vec<LinkConfig> {
    let mut all: Vec<LinkConfig> = Vec::new();
    let tables = [(bridges, &[LinkKind::Bridge][..]), (exports, &[LinkKind::Nats, LinkKind::Http])];
    for (tables, kinds) in tables {
        for table in tables.and_then(|it| it.tables()).unwrap_or_default() {
            let Some(mut config) = read_link(&table, kinds) else { continue };
            let (name, kind) = (&config.link.name, config.link.kind());
            let number = all.iter().filter(|other| other.link.kind() == kind).count();
            if let Some(other) = all.iter().find(|it| it.link.name.eq_ignore_ascii_case(name)) {
                table.key_error(format_args!(
                    "the name {name:?} is taken on line {}; each link keeps its queue under its \
                     name, so give this one another",
                    other.line
                ));
            } else if number == MAX_LINKS_OF_A_KIND {
                table.key_error(format_args!(
                    "{name:?} is one too many; an appliance runs up to {MAX_LINKS_OF_A_KIND} \
                     links to {}:// servers",
                    kind.scheme(false)
                ));
            } else {
                config.link.number = number as u8;
                all.push(config);
            }
        }
    }
    all
}

fn read_link(table: &Value, kinds: &[LinkKind]) -> Option<LinkConfig> {
    let is_bridge = kinds == [LinkKind::Bridge];
    let own_keys = if is_bridge { &bridge::KEYS[..] } else { &export::KEYS };
    let fields = Fields::read(table, &[&COMMON_KEYS, own_keys].concat())?;
    let name_value = fields.required("name", "name = \"cloud\"");
    let name = name_value.and_then(|it| it.checked(validate_link_name));
    let example = if is_bridge { "mqtts://hub.example.com" } else { "https://db.example.com/in" };
    let to = fields.required("to", &format!("to = {example:?}"))?;
    let is_private = fields.get("private_host").and_then(Value::boolean).unwrap_or(false);
    let url::Target { kind, has_tls, endpoints } = url::read(to, kinds, is_private)?;

    let protocol = match kind {
        LinkKind::Bridge => bridge::read(&fields, name.unwrap_or_default()),
        LinkKind::Nats => export::read_nats(&fields),
        LinkKind::Http => export::read_http(&fields),
    };
    if !has_tls {
        let scheme = kind.scheme(true);
        fields.refuse(&TLS_KEYS, format_args!("needs TLS; write {scheme}:// in `to`"));
    }
    let (login, login_files) = login::read(&fields, kind, has_tls);
    let share = fields.get("max_share_percent").and_then(|it| it.integer(SHARE_PERCENT));
    let authorities = fields.get("authority").map(read_authorities).unwrap_or_default();
    let (tls, certificate_and_key) = (read_tls(&fields), read_certificate_and_key(&fields));
    let link = Link {
        name: name?.into(),
        number: 0,
        endpoints,
        tls: has_tls.then_some(tls),
        login,
        share_percent: share.unwrap_or(DEFAULT_LINK_SHARE_PERCENT),
        protocol,
    };
    let line = name_value?.line();
    Some(LinkConfig { link, line, authorities, certificate_and_key, login: login_files })
}

fn read_tls(fields: &Fields) -> LinkTls {
    let server_name = fields.get("server_name").and_then(|value| {
        let text = value.string()?;
        let host = text.parse::<IpAddr>().ok().map(Host::Address).or_else(|| url::host_name(text));
        host.or_else(|| value.refuse("must be the name in the server's certificate, with no port"))
    });
    let alpn = fields.get("alpn").and_then(|it| it.checked(validate_link_text));
    LinkTls { authorities: 0, server_name, alpn: alpn.map(String::from), client: None }
}

fn read_authorities(value: &Value) -> Vec<NamedFile> {
    let paths = value.one_or_list(MAX_AUTHORITIES);
    if paths.is_empty() {
        value.error("no server would be trusted; remove the key to trust the public authorities");
    }
    paths.iter().filter_map(|path| NamedFile::given("authority", path)).collect()
}

fn read_certificate_and_key(fields: &Fields) -> Option<(NamedFile, NamedFile)> {
    match (fields.get("certificate"), fields.get("key")) {
        (None, None) => None,
        (Some(certificate), Some(key)) => {
            NamedFile::given("certificate", certificate).zip(NamedFile::given("key", key))
        }
        (Some(alone), None) | (None, Some(alone)) => {
            alone.key_error(
                "a link that logs in with a certificate needs both `certificate` and `key`; the \
                 server's authority goes into `authority`",
            );
            None
        }
    }
}
