//! Settings written out again: as the files of a site, and as lines to compare.

mod links;
mod section;

use bulkhead_control::digest;
use bulkhead_settings::{
    Addressing, Addressing6, Authorities, ClientIdRule, Link, Listener, Mark, Role, Settings,
    StorageMode, WhenDenied, WideFilters,
};
use toml_edit::Key;

use crate::pki::armor::to_pem;
use crate::{Certificate, NewFile, layout};
use section::Section;

/// What comes before the bytes of an Ed25519 public key (RFC 8410, 10.1).
const ED25519_KEY_INFO: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn server_path(server: usize, ending: &str) -> String {
    if server == 0 { format!("server.{ending}") } else { format!("server-{server}.{ending}") }
}

fn network(settings: &Settings) -> Section {
    let (mode, fixed) = match settings.network.ipv4 {
        Addressing::Dhcp => ("dhcp", None),
        Addressing::Static(fixed) => ("static", Some(fixed)),
        Addressing::Auto(fallback) => ("auto", fallback),
        Addressing::Off => ("off", None),
    };
    let (mode6, address6, gateway6) = match settings.network.ipv6 {
        Addressing6::Off => ("off", None, None),
        Addressing6::Auto => ("auto", None, None),
        Addressing6::Static { address, gateway } => ("static", Some(address), gateway),
    };
    Section::new("network")
        .text("mode", Some(mode))
        .text("address", fixed.map(|it| it.address))
        .text("gateway", fixed.and_then(|it| it.gateway))
        .text("mode6", Some(mode6))
        .text("address6", address6)
        .text("gateway6", gateway6)
        .number("mtu", Some(settings.network.mtu))
        .list_if_any("dns", &settings.services.name_servers)
}

fn listener(settings: &Settings, listener: &Listener) -> Section {
    let has_tls = listener.tls_server.is_some();
    let transport =
        [["tcp", "ws"], ["tls", "wss"]][usize::from(has_tls)][usize::from(listener.is_websocket)];
    let server = listener.tls_server.map(usize::from).filter(|&server| server > 0);
    let is_open = !has_tls && listener.allow_from.iter().any(|network| network.length == 0);
    Section::in_list("listener", listener.port)
        .number("port", Some(listener.port))
        .text("transport", Some(transport))
        .text("login", Some(listener.login.name()))
        .text("role", Some(&settings.broker.roles[usize::from(listener.role)].name))
        .text(
            "anonymous_role",
            listener.anonymous_role.map(|it| &settings.broker.roles[usize::from(it)].name),
        )
        .with("members_only", listener.members_only.then_some(true))
        .with("identity_as_client_id", listener.identity_as_client_id.then_some(true))
        .text("mount_point", listener.mount_point.as_ref().map(|it| &it.prefix))
        .with(
            "keep_mount_point",
            listener.mount_point.as_ref().filter(|it| it.is_kept).map(|_| true),
        )
        .list_if_any("allow_from", &listener.allow_from)
        .with("allow_everyone", is_open.then_some(true))
        .list_if_any("proxy_from", &listener.proxy_from)
        .list_if_any("allow_origins", &listener.allow_origins)
        .text("certificate", server.map(|it| server_path(it, "crt")))
        .text("key", server.map(|it| server_path(it, "key")))
}

fn authorities_path(role: usize) -> String {
    format!("authorities-{role}.crt")
}

fn role(role: &Role) -> Section {
    let limits = role.limits;
    Section::new(format_args!("role.{}", Key::new(&*role.name)))
        .list("members", &role.members)
        .text(
            "client_id",
            Some(if role.client_id == ClientIdRule::Any { "any" } else { "identity" }),
        )
        .list("publish", &role.publish)
        .list("subscribe", &role.subscribe)
        .list("deny", &role.deny)
        .list_if_any("deny_publish", &role.deny_publish)
        .list_if_any("deny_subscribe", &role.deny_subscribe)
        .text("wide_filters", (role.wide_filters == WideFilters::Narrow).then_some("narrow"))
        .text("realm", role.realm.as_ref())
        .text(
            "when_denied",
            Some(if role.when_denied == WhenDenied::Drop { "drop" } else { "close" }),
        )
        .number("max_queued_messages", role.max_queued_messages)
        .number("max_queued_bytes", role.max_queued_bytes)
        .text("when_queue_full", Some(role.when_queue_full.name()))
        .number("max_share_percent", Some(role.share_percent))
        .list_if_any("groups_with", &role.groups_with)
        .number("max_messages_per_second", limits.messages_per_second)
        .number("max_bytes_per_second", limits.bytes_per_second)
        .number("max_subscriptions", limits.subscriptions)
        .number("max_retained_messages", limits.retained_messages)
        .number("max_session_expiry_seconds", limits.session_expiry_s)
        .number("max_topic_bytes", limits.topic_bytes)
        .number("max_topic_levels", limits.topic_levels)
}

fn sections(
    settings: &Settings,
    role: impl Fn(usize, &Role) -> Section,
    link: impl Fn(&Link) -> Section,
) -> Vec<Section> {
    let Settings { broker, services, telemetry, .. } = settings;
    let mode = match settings.storage {
        StorageMode::Auto => "auto",
        StorageMode::Disk => "disk",
        StorageMode::Memory => "memory",
    };
    let mut all = vec![
        network(settings),
        Section::new("tls")
            .text("min_version", Some(if settings.tls.allows_tls_1_2 { "1.2" } else { "1.3" }))
            .with("allow_x509_v1", Some(settings.tls.exceptions.allows_x509_v1)),
    ];
    all.extend(settings.listeners.iter().map(|it| listener(settings, it)));
    all.extend(broker.roles.iter().enumerate().map(|(index, it)| role(index, it)));
    all.extend([
        Section::new("limits")
            .number("max_packet_bytes", Some(broker.max_packet_bytes))
            .number("max_keep_alive_seconds", broker.max_keep_alive_s)
            .number("receive_maximum", Some(broker.receive_maximum))
            .number("login_seconds", Some(broker.login_s)),
        Section::new("storage")
            .text("mode", Some(mode))
            .list("telemetry_topics", &broker.telemetry_topics)
            .number("telemetry_max_bytes", telemetry.max_bytes)
            .number("telemetry_max_age_days", telemetry.max_age_s.map(|seconds| seconds / 86_400)),
        Section::new("metrics")
            .number("port", services.metrics.as_ref().map(|port| port.number))
            .list_if_any("allow_from", services.metrics.as_ref().map_or(&[], |it| &it.allow_from))
            .text("statsd", services.statsd.as_ref()),
        Section::new("log").text("syslog", services.syslog.as_ref()),
        Section::new("time")
            .list("servers", &services.time_servers)
            .with("keep_floor", Some(!services.ignores_time_floor)),
        Section::new("drills").with("enabled", Some(settings.drills_enabled)),
    ]);
    all.extend(settings.links.all.iter().map(link));
    all
}

/// The public files of a site with these settings, in `folder`.
pub fn files_of(settings: &Settings, folder: &str) -> Vec<NewFile> {
    let mut text = String::from(
        "# What was in force. It lacks tls.crl, tls.self_signed_clients and [auth], whose files\n\
         # no appliance gives back.\n",
    );
    let names_its_own = |it: &Role| matches!(it.authorities, Authorities::Under(_));
    let with_file = |index, it: &Role| {
        let paths = Vec::from_iter(names_its_own(it).then(|| authorities_path(index)));
        role(it).list_if_any("authorities", &paths)
    };
    let with_files = |link: &Link| links::with_files(&settings.links, link);
    if !settings.links.all.is_empty() {
        text += "# Nor does it give back the links' secrets, keys and authorities. Put each in the file\n\
                 # that is named below.\n";
    }
    for Section { heading, entries, .. } in
        sections(settings, with_file, with_files).iter().filter(|it| !it.entries.is_empty())
    {
        text += &format!("\n{heading}\n");
        text.extend(entries.iter().map(|(key, value)| format!("{key} = {value}\n")));
    }
    let pem = |all: &[Vec<u8>]| String::from_iter(all.iter().map(|der| to_pem("CERTIFICATE", der)));
    let keys = settings
        .control_keys
        .iter()
        .map(|key| to_pem("PUBLIC KEY", &[ED25519_KEY_INFO, &key.0].concat()));
    let servers = settings.tls.servers.iter().enumerate();
    let servers =
        servers.map(|(index, it)| (server_path(index, "crt"), pem(&it.certificate_chain)));
    let others = [
        (layout::SETTINGS.into(), text),
        (layout::CA_CERTIFICATE.into(), pem(&settings.tls.client_authorities)),
        (layout::CONTROL_PUBLIC_KEY.into(), keys.collect()),
    ];
    // Of an intermediate that only a role names, the settings hold no more than a hash.
    let roles = settings.broker.roles.iter().enumerate().filter(|(_, it)| names_its_own(it));
    let roles = roles.map(|(index, it)| {
        let known = it.authorities.marks().iter().filter_map(|&mark| trusted(settings, mark));
        (authorities_path(index), pem(&Vec::from_iter(known.cloned())))
    });
    let clients = settings.links.all.iter().filter_map(|link| {
        let chain = &link.tls.as_ref()?.client.as_ref()?.certificate_chain;
        Some((links::path(link, "crt"), pem(chain)))
    });
    let all = others.into_iter().chain(servers).chain(roles).chain(clients);
    all.map(|(name, contents)| NewFile::public(&format!("{folder}/{name}"), contents)).collect()
}

fn trusted(settings: &Settings, mark: Mark) -> Option<&Vec<u8>> {
    settings.tls.client_authorities.iter().find(|der| Mark::authority(der) == mark)
}

/// A line for each value, and for each entry of a list.
pub fn lines_of(settings: &Settings) -> Vec<String> {
    let short = |bytes: &[u8]| crate::hex(&digest(bytes)[..4]);
    let certificate = |der: &Vec<u8>| match Certificate::read_all("", der).as_deref() {
        Ok([it]) => format!("{}, until {} ({})", it.subject(), it.not_after().date(), short(der)),
        _ => short(der),
    };
    let mut lines = Vec::new();
    let with_names = |_, it: &Role| {
        let name = |&mark: &Mark| match trusted(settings, mark) {
            Some(der) => certificate(der),
            None => format!("an intermediate ({})", short(&mark.0)),
        };
        let names = it.authorities.marks().iter().map(name);
        let names: Vec<_> = match it.authorities {
            Authorities::Any => vec!["every trusted authority".into()],
            Authorities::Directly(_) => names.collect(),
            Authorities::Under(_) => names.map(|name| name + " and those below it").collect(),
        };
        role(it).list("authorities", &names)
    };
    let with_contents = |link: &Link| links::with_contents(&settings.links, link, certificate);
    for Section { name, entries, .. } in sections(settings, with_names, with_contents) {
        for (key, value) in entries {
            match value.as_array() {
                Some(list) => lines.extend(
                    list.iter().map(|it| format!("{name}.{key} has {}", it.to_string().trim())),
                ),
                None => lines.push(format!("{name}.{key} = {value}")),
            }
        }
    }
    let tls = &settings.tls;
    for (index, server) in tls.servers.iter().enumerate() {
        let path = server_path(index, "crt");
        lines.extend(
            server.certificate_chain.iter().map(|der| format!("{path} has {}", certificate(der))),
        );
    }
    lines.extend(
        tls.client_authorities.iter().map(|der| format!("tls.client_ca has {}", certificate(der))),
    );
    lines.extend(
        settings
            .control_keys
            .iter()
            .map(|key| format!("control.keys has the key {}", short(&key.0))),
    );
    let self_signed = tls.exceptions.self_signed_clients.iter();
    lines.extend(
        self_signed.map(|it| format!("tls.self_signed_clients has {}", crate::hex(&it.0[..8]))),
    );
    let kib = settings.password_memory_kib;
    lines.extend((kib > 0).then(|| format!("auth.password_file needs {kib} KiB for Argon2id")));
    let (count, all) = (tls.revocations.certificates.len(), format!("{:?}", tls.revocations));
    let has_list = tls.revocations != Default::default();
    lines
        .extend(has_list.then(|| {
            format!("tls.crl revokes {count} certificate(s) ({})", short(all.as_bytes()))
        }));
    lines
}
