//! `mosquitto.conf` and its `include_dir`s, sorted into the broker's options and each listener's.

use std::cmp::Reverse;

use super::lines::{self, Line, first_word};
use super::origin::Origin;
use super::report::Report;
use crate::{Finding, Findings, files};

const DEFAULT_PORT: u16 = 1883;

const OF_LISTENER: &str = "accept_protocol_versions disable_client_cert_date_checks \
    enable_proxy_protocol listener_auto_id_prefix max_topic_alias_broker maximum_qos \
    proxy_protocol_v2_require_tls bind_interface cafile capath certfile ciphers ciphers_tls1.3 crlfile \
    dhparamfile http_dir keyfile listener_allow_anonymous max_connections max_qos max_topic_alias \
    mount_point protocol psk_hint require_certificate socket_domain tls_engine \
    tls_engine_kpass_sha1 tls_keyform tls_version use_identity_as_username use_subject_as_username \
    use_username_as_clientid websockets_origin";
/// These hold for every listener, unless there is `per_listener_settings`.
const OF_SECURITY: &str = "acl_file allow_anonymous password_file";
/// These always do.
const OF_EVERY_LISTENER: &str = "clientid_prefixes";
/// They follow a `connection`, as do those that start with `bridge_`, `local_` or `remote_`.
const OF_BRIDGE: &str = "address addresses cleansession clientid idle_timeout keepalive_interval \
    notification_topic notifications notifications_local_only password restart_timeout \
    round_robin start_type threshold topic try_private username";

/// They name a file that is read.
const OF_FILES: &str = "acl_file bridge_cafile bridge_certfile bridge_keyfile cafile certfile \
    crlfile keyfile password_file plugin_opt_acl_file plugin_opt_config_file plugin_opt_password_file";
/// No client notices them, nor those that start with `log_` or `autosave_`.
const OF_PROCESS: &str = "allow_duplicate_messages auth_plugin_deny_special_chars connection_messages \
    dhparamfile memory_limit packet_buffer_size pid_file retry_interval set_tcp_nodelay \
    store_clean_interval sys_interval user websockets_headers_size \
    websockets_log_level";

pub(super) const SAVED_DATA: &str = "saves sessions, queues and retained messages; once Bulkhead \
    runs, stop Mosquitto and give its file to `bulkhead import data`";

fn is_in(keys: &str, key: &str) -> bool {
    keys.split(' ').any(|known| known == key)
}

/// Lines that nothing has made use of yet.
#[derive(Clone, Default)]
pub(super) struct Options(Vec<Line>);

impl Options {
    /// The last with that key.
    pub fn take(&mut self, key: &str) -> Option<Line> {
        self.0.extract_if(.., |line| line.key == key).last()
    }

    /// The last with any of the names that an option has.
    pub fn take_any(&mut self, keys: &[&str]) -> Option<Line> {
        self.0.extract_if(.., |line| keys.contains(&&*line.key)).last()
    }

    pub fn take_all(&mut self, key: &str) -> Vec<Line> {
        self.0.extract_if(.., |line| line.key == key).collect()
    }

    pub fn into_lines(self) -> Vec<Line> {
        self.0
    }

    pub fn take_flag(&mut self, key: &str, findings: &mut Findings) -> bool {
        self.take(key).and_then(|line| findings.note(line.boolean())).unwrap_or(false)
    }

    pub fn list_as_lost(self, report: &mut Report) {
        for line in self.0 {
            let key = line.key.as_str();
            let is_of_process =
                is_in(OF_PROCESS, key) || key.starts_with("log_") || key.starts_with("autosave_");
            let (kind, message) = match key {
                "log_dest" if line.word() == "topic" => (
                    &mut report.changes,
                    "nothing is published under $SYS/broker/log/; use `bulkhead logs` or syslog",
                ),
                "persistence" | "retained_persistence" if line.boolean() == Ok(true) => {
                    (&mut report.changes, SAVED_DATA)
                }
                "persistence" | "persistence_file" | "persistence_location" => (
                    &mut report.trivia,
                    "says where the file for `bulkhead import data` is, and is not needed otherwise",
                ),
                "enable_proxy_protocol" => (
                    &mut report.stops,
                    "is not carried over until you list the proxy's address in the listener's proxy_from",
                ),
                "disable_client_cert_date_checks" if line.boolean() == Ok(true) => {
                    (&mut report.stops, "is not carried over, so an expired certificate is refused")
                }
                _ if is_of_process => {
                    (&mut report.trivia, "is not carried over, and no client notices")
                }
                _ => (&mut report.changes, "is not carried over"),
            };
            kind.push(line.warning(message));
        }
    }
}

#[derive(Clone)]
pub(super) struct Plugin {
    pub line: Line,
    pub path: String,
    /// Each key starts with `plugin_opt_`.
    pub options: Options,
}

/// Which listeners have a plugin.
#[derive(PartialEq)]
enum Scope {
    All,
    /// An index, or else the unnamed one.
    Listener(Option<usize>),
    /// Those that name it in a `plugin_use`.
    Named(String),
}

pub(super) struct Listener {
    /// The line that opens it.
    pub start: Line,
    pub port: u16,
    /// The address that it is bound to, or with port 0 the path of its socket.
    pub host: Option<String>,
    pub options: Options,
    pub plugins: Vec<Plugin>,
}

/// A bridge.
pub(super) struct Connection {
    /// The line that opens it.
    pub start: Line,
    pub options: Options,
}

#[derive(Default)]
pub(super) struct Conf {
    pub options: Options,
    pub listeners: Vec<Listener>,
    pub connections: Vec<Connection>,
    /// For the listener that no `listener` line opens.
    unnamed: Options,
    shared: Options,
    is_per_listener: bool,
    plugins: Vec<(Scope, Plugin)>,
    /// Each `plugin_use`, with its listener.
    uses: Vec<(Option<usize>, Line)>,
    /// The lines that name a file by a relative path.
    relative: Vec<Line>,
}

impl Conf {
    pub fn read(origin: &Origin<'_>, report: &mut Report) -> Option<Self> {
        let mut conf = Self::parse(origin, &mut report.stops)?;
        let named = conf.listeners.len();
        conf.open_unnamed(origin, report);
        for (index, listener) in conf.listeners.iter_mut().enumerate() {
            listener.options.0.extend(conf.shared.0.iter().cloned());
            let own = Some(index).filter(|&index| index < named);
            let mut scopes = vec![Scope::All, Scope::Listener(own)];
            for (_, line) in conf.uses.iter().filter(|(user, _)| *user == own) {
                let scope = Scope::Named(line.word().into());
                if !conf.plugins.iter().any(|(other, _)| *other == scope) {
                    report.stops.push(line.error("no plugin_load has that name"));
                }
                scopes.push(scope);
            }
            let plugins = conf.plugins.iter().filter(|(scope, _)| scopes.contains(scope));
            listener.plugins = plugins.map(|(_, plugin)| plugin.clone()).collect();
        }
        Some(conf)
    }

    /// The likely folder from which the most relative paths lead to a file.
    pub fn find_working_folder(origin: &Origin<'_>, report: &mut Report) -> String {
        let try_out = |folder: String| {
            let (origin, mut faults) =
                (Origin { working_folder: Some(&folder), ..*origin }, Findings::default());
            let lines = Self::parse(&origin, &mut faults).unwrap_or_default().relative;
            let found = Vec::from_iter(lines.iter().filter_map(|line| origin.read(line).ok()));
            ((faults.error_count(), Reverse(found.len())), found, folder)
        };
        let mut tries = Vec::from_iter(origin.likely_folders().into_iter().map(try_out));
        tries.sort_by_key(|(rank, ..)| *rank);
        let (rank, found, folder) = tries.remove(0);
        if let Some((.., rival)) = tries.iter().find(|it| it.0 == rank && it.1 != found) {
            let message = format!(
                "relative paths are taken from {folder}, but {rival} has other files of those \
                 names; if Mosquitto is started there, give it as --working-dir"
            );
            report.stops.push(Finding::warning(origin.conf, message));
        }
        folder
    }

    fn parse(origin: &Origin<'_>, findings: &mut Findings) -> Option<Self> {
        let bytes = findings.note(files::read_whole(origin.files, origin.conf))?;
        let (mut conf, lines) =
            (Self::default(), findings.note(lines::split(origin.conf, &bytes))?);
        conf.add(lines, Some(origin), findings);
        Some(conf)
    }

    /// Only the main file, which is given `origin`, includes others. Each file starts afresh with
    /// the unnamed listener.
    fn add(&mut self, lines: Vec<Line>, origin: Option<&Origin<'_>>, findings: &mut Findings) {
        let (mut current, mut bridge) = (None, None);
        for mut line in lines {
            if let Some(name) = line.key.strip_prefix("auth_opt_") {
                line.key = format!("plugin_opt_{name}");
            }
            let key = line.key.as_str();
            if is_in(OF_FILES, key) && !line.value.starts_with('/') {
                self.relative.push(line.clone());
            }
            let is_of_bridge = is_in(OF_BRIDGE, key)
                || ["bridge_", "local_", "remote_"].iter().any(|start| key.starts_with(start));
            let options = match (key, origin) {
                ("include_dir", Some(origin)) => {
                    for lines in findings.note(included(origin, &line)).unwrap_or_default() {
                        self.add(lines, None, findings);
                    }
                    continue;
                }
                ("listener", _) => {
                    let port = findings.note(line.number()).unwrap_or_default();
                    let host = first_word(first_word(&line.value).1).0;
                    let host = (!host.is_empty() && !host.starts_with('#')).then(|| host.into());
                    current = Some(self.listeners.len());
                    self.listeners.push(Listener {
                        start: line,
                        port,
                        host,
                        options: Options::default(),
                        plugins: Vec::new(),
                    });
                    continue;
                }
                ("connection", _) => {
                    bridge = Some(self.connections.len());
                    self.connections.push(Connection { start: line, options: Options::default() });
                    continue;
                }
                ("per_listener_settings", _) => {
                    self.is_per_listener = findings.note(line.boolean()).unwrap_or(false);
                    let has_security = self.shared.0.iter().any(|it| is_in(OF_SECURITY, &it.key));
                    if self.is_per_listener && has_security {
                        findings.push(line.error("must come before every setting of security"));
                    }
                    continue;
                }
                ("plugin" | "auth_plugin" | "global_plugin" | "plugin_load", _) => {
                    let (name, rest) = first_word(&line.value);
                    let (scope, path) = match key {
                        "plugin_load" => (Scope::Named(name.into()), rest),
                        "global_plugin" => (Scope::All, &*line.value),
                        _ if self.is_per_listener => (Scope::Listener(current), &*line.value),
                        _ => (Scope::All, &*line.value),
                    };
                    let (path, options) = (path.into(), Options::default());
                    self.plugins.push((scope, Plugin { line, path, options }));
                    continue;
                }
                ("plugin_use", _) => {
                    self.uses.push((current, line));
                    continue;
                }
                _ if key.starts_with("plugin_opt_") => match self.plugins.last_mut() {
                    Some((_, plugin)) => &mut plugin.options,
                    None => &mut self.options,
                },
                ("port" | "bind_address", _) => &mut self.unnamed,
                _ if is_of_bridge => {
                    bridge.map_or(&mut self.options, |index| &mut self.connections[index].options)
                }
                _ if is_in(OF_LISTENER, key) || is_in(OF_SECURITY, key) && self.is_per_listener => {
                    current.map_or(&mut self.unnamed, |index| &mut self.listeners[index].options)
                }
                _ if is_in(OF_SECURITY, key) || is_in(OF_EVERY_LISTENER, key) => &mut self.shared,
                _ => &mut self.options,
            };
            options.0.push(line);
        }
    }

    fn open_unnamed(&mut self, origin: &Origin<'_>, report: &mut Report) {
        let mut options = std::mem::take(&mut self.unnamed);
        // These alone open no port in Mosquitto.
        let is_idle = |line: &&Line| {
            is_in("allow_anonymous bind_interface http_dir max_topic_alias tls_version", &line.key)
                || is_in("false 0 -1 mqtt", line.word())
                || line.key == "max_qos" && line.word() == "2"
        };
        let plugin = self.plugins.iter().find(|(scope, _)| *scope == Scope::Listener(None));
        let start = options.0.iter().find(|line| !is_idle(line)).or(plugin.map(|(_, it)| &it.line));
        let start = match start {
            Some(start) => start.clone(),
            None if !self.listeners.is_empty() => return options.list_as_lost(report),
            None => {
                let implied = |key, value| Line::implied(origin.conf, key, value);
                options.0.splice(
                    ..0,
                    [implied("bind_address", "localhost"), implied("allow_anonymous", "true")],
                );
                let message = "names no listener, as in Debian's default setup. Mosquitto then \
                               serves only its own machine, on port 1883 and with anonymous clients";
                report.stops.push(Finding::warning(origin.conf, message));
                implied("listener", "")
            }
        };
        let port = options.take("port").and_then(|line| report.stops.note(line.number()));
        let host = options.take("bind_address").map(|line| line.word().into());
        self.listeners.push(Listener {
            start,
            port: port.unwrap_or(DEFAULT_PORT),
            host,
            options,
            plugins: Vec::new(),
        });
    }
}

/// The lines of each `.conf` file in the folder, in the order in which Mosquitto loads them.
fn included(origin: &Origin<'_>, line: &Line) -> Result<Vec<Vec<Line>>, Finding> {
    let mut paths = origin.list(line)?;
    paths.retain(|path| path.ends_with(".conf"));
    paths.sort_by_cached_key(|path| (path.to_ascii_uppercase(), path.clone()));
    paths.iter().map(|path| lines::split(path, &files::read_whole(origin.files, path)?)).collect()
}
