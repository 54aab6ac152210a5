//! What each of Mosquitto's listeners becomes, or why it is left out.

use std::net::IpAddr;

use bulkhead_settings::{Login, MountPoint};

use super::conf::{self, Options};
use super::lines::Line;
use super::plugins::{self, Security, Source};
use super::report::Report;
use super::user_names::UserName;
use crate::Finding;

/// RFC 1918, 6598 and 4193.
const PRIVATE_NETWORKS: [&str; 5] =
    ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
const ALL_NETWORKS: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// From RFC 5737, so no client has it.
const NOBODY: &str = "192.0.2.1";

/// Each keeps clients out, or apart, in a way that Bulkhead cannot follow.
const WITHOUT_EQUAL: [(&str, &str); 2] = [
    ("clientid_prefixes", "give the clients passwords, remove that line, and import again"),
    ("psk_hint", "Bulkhead has no pre-shared keys, so these clients need a proxy that has"),
];

pub(super) struct Server {
    pub certificate: Line,
    pub key: Line,
}

/// The lines that say whose certificates get in.
pub(super) struct Trust {
    pub file: Option<Line>,
    pub folder: Option<Line>,
    pub revoked: Option<Line>,
}

impl Trust {
    /// Equal for listeners with the same authorities.
    pub fn paths(&self) -> [Option<&str>; 2] {
        [&self.file, &self.folder].map(value)
    }
}

pub(super) struct Listener {
    pub start: Line,
    pub port: u16,
    pub is_websocket: bool,
    pub origin: Option<Line>,
    pub server: Option<Server>,
    pub trust: Trust,
    pub needs_tls_1_3: bool,
    pub login: Login,
    /// Whether Mosquitto knew its clients by a user name.
    pub has_names: bool,
    /// If its clients log in by a certificate alone.
    pub user_name: Option<UserName>,
    /// Beside those with passwords.
    pub admits_anonymous: bool,
    pub replaces_client_id: bool,
    pub mount_point: Option<String>,
    /// Only Mosquitto's own machine could reach it.
    pub is_local: bool,
    /// Empty lets every address in.
    pub allow_from: Vec<String>,
    pub rules: Option<Source>,
    pub passwords: Option<Source>,
}

pub(super) fn carry(
    all: Vec<conf::Listener>,
    local_clients: &[String],
    report: &mut Report,
) -> Vec<Listener> {
    let mut translated = Vec::new();
    for mut listener in all {
        match translate(&mut listener, local_clients, report) {
            Ok(new) => {
                translated.push(new);
                listener.options.list_as_lost(report);
            }
            Err(why) => leave_out(&listener.start, listener.port, &why, report),
        }
    }
    // Mosquitto can have a port on several addresses. Where they differ, the devices' one stays.
    translated.sort_by_key(|listener| listener.is_local);
    let mut carried: Vec<Listener> = Vec::new();
    for new in translated {
        match carried.iter_mut().find(|old| old.port == new.port) {
            None => carried.push(new),
            Some(old) if old.terms() == new.terms() => old.add_networks(new.allow_from),
            Some(_) => {
                let why = "another listener has that port, with other settings; give it its own";
                leave_out(&new.start, new.port, why, report);
            }
        }
    }
    carried.iter().for_each(|listener| listener.report_reach(report));
    carried
}

fn leave_out(start: &Line, port: u16, why: &str, report: &mut Report) {
    report.stops.push(start.warning(format_args!("port {port} is left out: {why}")));
}

fn translate(
    conf::Listener { start, port, host, options, plugins }: &mut conf::Listener,
    local_clients: &[String],
    report: &mut Report,
) -> Result<Listener, String> {
    let port = *port;
    if let Some((key, remedy)) = WITHOUT_EQUAL.iter().find(|(key, _)| options.take(key).is_some()) {
        return Err(format!("without its {key}, more could get in than before; {remedy}"));
    }
    let protocol = options.take("protocol");
    if protocol.as_ref().is_some_and(|it| !["mqtt", "websockets"].contains(&it.word())) {
        return Err("its protocol is not MQTT; `bulkhead status` and `top` show what Mosquitto's dashboard does".into());
    }
    let Security { passwords, rules } = plugins::read(options, std::mem::take(plugins), report)?;
    let server = match (options.take("certfile"), options.take("keyfile")) {
        (Some(certificate), Some(key)) => Some(Server { certificate, key }),
        (None, None) => None,
        _ => return Err("it has only one of certfile and keyfile".into()),
    };
    let (is_local, allow_from) = match networks(port, host.as_deref(), options, server.is_some())? {
        Some(networks) => (false, networks),
        None if local_clients.is_empty() => (true, vec![NOBODY.into()]),
        None => (true, local_clients.into()),
    };
    let mut flag = |key| options.take_flag(key, &mut report.stops);
    let (needs_certificate, by_name) =
        (flag("require_certificate"), flag("use_identity_as_username"));
    let (by_subject, replaces_client_id) =
        (flag("use_subject_as_username"), flag("use_username_as_clientid"));
    let anonymous = options.take("listener_allow_anonymous").or(options.take("allow_anonymous"));
    let anonymous = anonymous.filter(|line| report.stops.note(line.boolean()) == Some(true));
    let (login, has_names) = match (needs_certificate, &passwords, &anonymous) {
        (true, ..) if server.is_none() => return Err("it asks for certificates without TLS".into()),
        (true, ..) if by_name || by_subject && rules.is_none() => (Login::Certificate, true),
        (true, ..) if by_subject => {
            return Err(
                "its rules know clients by a whole subject, and not by a common name".into()
            );
        }
        (false, ..) if server.is_some() && (by_name || by_subject) => {
            return Err("it takes names from certificates, but lacks require_certificate".into());
        }
        (true, Some(_), _) => (Login::Both, true),
        (true, None, Some(_)) => (Login::Certificate, false),
        (false, Some(_), _) => (Login::Password, true),
        (false, None, Some(_)) => (Login::Anonymous, false),
        (_, None, None) => return Err("it has neither password_file nor allow_anonymous; if it is of Mosquitto 1, which lets everybody in by default, add `allow_anonymous true`".into()),
    };
    let say = |line: &Line, message: &str| line.warning(format_args!("port {port} {message}"));
    // Mosquitto refuses a client that has no user name to take for its id.
    let anonymous = anonymous.filter(|_| !replaces_client_id);
    if let Some(line) = anonymous.as_ref().filter(|_| login == Login::Both) {
        report.stops.push(say(line, "now needs a password beside the certificate"));
    }
    if replaces_client_id && !has_names {
        report
            .changes
            .push(say(start, "checks no user name, so its clients keep their client ids"));
    }
    let mount_point = options.take("mount_point");
    if let Some(line) = &mount_point {
        MountPoint::check(&line.value)?;
        report.changes.push(say(
            line,
            "takes its mount point off the messages that it sends. Mosquitto 2.0.0 to 2.0.11 left \
             it on: if the clients expect that, add keep_mount_point = true to the listener",
        ));
    }
    let version = options.take("tls_version");
    if let Some(line) = version.as_ref().filter(|it| ["tlsv1", "tlsv1.1"].contains(&it.word())) {
        report.stops.push(say(line, "now needs TLS 1.2; an older device needs a proxy"));
    }
    let trust = Trust {
        file: options.take("cafile"),
        folder: options.take("capath"),
        revoked: options.take("crlfile"),
    };
    if let Some(line) = trust.revoked.as_ref().filter(|_| !needs_certificate) {
        report.trivia.push(say(line, "asks for no certificates, and so needs no such list"));
    }
    if let Some(Source { line, .. }) =
        passwords.as_ref().filter(|it| !login.needs_password() && !it.is_dynamic_security)
    {
        report.trivia.push(say(line, "takes names from certificates, and so asks for no password"));
    }
    let user_name = match (by_name, by_subject) {
        (true, _) => UserName::CommonName,
        (false, true) => UserName::Subject,
        (false, false) => UserName::Unchecked,
    };
    Ok(Listener {
        start: start.clone(),
        port,
        is_websocket: protocol.is_some_and(|line| line.word() == "websockets"),
        origin: options.take("websockets_origin"),
        server,
        trust,
        needs_tls_1_3: version.is_some_and(|line| line.word() == "tlsv1.3"),
        login,
        has_names,
        user_name: (login == Login::Certificate).then_some(user_name),
        admits_anonymous: login == Login::Password && anonymous.is_some(),
        replaces_client_id: replaces_client_id && has_names,
        mount_point: mount_point.map(|line| line.value.to_string()),
        is_local,
        allow_from,
        rules,
        passwords: passwords.filter(|_| login.needs_password()),
    })
}

/// Bulkhead listens on all of its addresses, so a bound address becomes a list of those who could
/// reach it. A firewall may have guarded a port without TLS, so that is never opened to all. Gives
/// `None` for loopback.
fn networks(
    port: u16,
    host: Option<&str>,
    options: &mut Options,
    has_tls: bool,
) -> Result<Option<Vec<String>>, &'static str> {
    let (family, interface) = (options.take("socket_domain"), options.take("bind_interface"));
    let address = match host.map(str::parse::<IpAddr>) {
        _ if port == 0 => {
            return Err("only programs on Mosquitto's own machine can use a socket file");
        }
        _ if host == Some("localhost") || value(&interface) == Some("lo") => return Ok(None),
        Some(Ok(address)) if address.to_canonical().is_loopback() => return Ok(None),
        Some(Err(_)) => {
            return Err(
                "it is bound to a name, which does not tell who could reach it; write its address",
            );
        }
        address => address.and_then(Result::ok).map(|address| address.to_canonical()),
    };
    let is_private = interface.is_some()
        || address.is_some_and(|address| match address {
            IpAddr::V4(v4) => {
                v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..128, ..])
            }
            IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
        });
    let only_ipv6 = address.map(|it| it.is_ipv6()).or(family.map(|line| line.word() == "ipv6"));
    let networks: &[_] = match (has_tls && !is_private, only_ipv6) {
        (true, None) => &[],
        (true, Some(_)) => &ALL_NETWORKS,
        (false, _) => &PRIVATE_NETWORKS,
    };
    let fits = |network: &&str| only_ipv6.is_none_or(|ipv6| network.contains(':') == ipv6);
    Ok(Some(networks.iter().copied().filter(fits).map(String::from).collect()))
}

fn value(line: &Option<Line>) -> Option<&str> {
    line.as_ref().map(|line| &*line.value)
}

impl Listener {
    pub fn admits_operator(&self) -> bool {
        self.login == Login::Certificate
            && !self.is_websocket
            && !self.is_local
            && self.mount_point.is_none()
    }

    pub fn admits_nameless(&self) -> bool {
        !self.has_names || self.admits_anonymous
    }

    pub fn missing_authority(&self) -> Finding {
        self.start.error("asks for certificates, but has no authority in cafile or capath")
    }

    pub fn rules_path(&self) -> Option<&str> {
        self.rules.as_ref().map(|source| &*source.line.value)
    }

    pub fn passwords_path(&self) -> Option<&str> {
        self.passwords.as_ref().map(|source| &*source.line.value)
    }

    /// All that matters to a client that can reach it.
    fn terms(&self) -> impl PartialEq {
        let server = self.server.as_ref().map(|it| &*it.certificate.value);
        let paths = [
            server,
            self.rules_path(),
            self.passwords_path(),
            value(&self.origin),
            self.mount_point.as_deref(),
            value(&self.trust.revoked),
        ];
        let flags =
            [self.is_websocket, self.has_names, self.admits_anonymous, self.replaces_client_id];
        (self.login, paths, self.trust.paths(), flags)
    }

    fn add_networks(&mut self, more: Vec<String>) {
        if more.is_empty() {
            self.allow_from.clear();
        }
        for network in more.into_iter().filter(|it| it != NOBODY) {
            if !self.allow_from.is_empty() && !self.allow_from.contains(&network) {
                self.allow_from.push(network);
            }
        }
    }

    fn report_reach(&self, report: &mut Report) {
        let message = if self.allow_from == [NOBODY] {
            format!(
                "could be reached only over loopback, by programs on Mosquitto's own machine such as \
                 a proxy. Bulkhead is a machine of its own, so the port is open to nobody yet: \
                 replace {NOBODY} in its allow_from by the address that they will come from, or \
                 give that as --local-clients"
            )
        } else if self.is_local {
            return;
        } else if self.server.is_none() {
            "is not encrypted, so it is open to private networks alone; see allow_from".into()
        } else if self.allow_from.iter().any(|it| PRIVATE_NETWORKS.contains(&&**it)) {
            "was bound to one network, so it is open to private networks alone; see allow_from"
                .into()
        } else {
            return;
        };
        report.stops.push(self.start.warning(format_args!("port {} {message}", self.port)));
    }
}
