//! `bulkhead.toml`: its keys, their defaults, and what each may hold.
//!
//! A value with a fault is noted and replaced by its default, so that one pass finds every fault.

mod listeners;
mod network;
mod reader;
mod roles;
mod storage;

use bulkhead_settings::{
    BrokerSettings, MAX_CONTROL_KEYS, NetstackSettings, NetworkSettings, PACKET_LIMIT_BYTES,
    StorageMode, TelemetrySettings,
};

use crate::{Files, Finding, Findings, files, layout, text};
use reader::{Document, Value, section};

const DEFAULT_MAX_PACKET_BYTES: u32 = 1 << 20;

/// The settings, before the files that they name are read.
pub(crate) struct Config {
    pub network: NetworkSettings,
    pub netstack: NetstackSettings,
    pub broker: BrokerSettings,
    pub storage: StorageMode,
    pub telemetry: TelemetrySettings,
    pub drills_enabled: bool,
    pub tls: TlsFiles,
    pub control_keys: Vec<NamedFile>,
    /// The line that changes the operator role's members, if one does.
    pub operators_line: Option<usize>,
}

/// `None` stands for a value with a fault.
pub(crate) struct TlsFiles {
    pub certificate: Option<NamedFile>,
    pub key: Option<NamedFile>,
    pub client_ca: Option<NamedFile>,
}

/// A file that the settings name, outright or by default.
pub(crate) struct NamedFile {
    pub path: String,
    key: &'static str,
    line: Option<usize>,
}

impl NamedFile {
    fn new(key: &'static str, value: Option<Value>, default: &str) -> Option<Self> {
        match value {
            Some(value) => Self::given(key, &value),
            None => Some(Self { path: default.into(), key, line: None }),
        }
    }

    fn given(key: &'static str, value: &Value) -> Option<Self> {
        let path = value.string()?;
        let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
        if path.is_empty() || path.contains('\n') {
            value.key_error("must be the path of a file");
            return None;
        }
        if [layout::CA_KEY, layout::CONTROL_KEY].contains(&name) {
            return value.refuse("that signing key never enters an image; name another file");
        }
        Some(Self { path: path.into(), key, line: Some(value.line()) })
    }

    pub fn read(&self, files: &dyn Files) -> Result<Vec<u8>, Finding> {
        let Self { path, key, line } = self;
        files::read(files, path).map_err(|why| match line {
            Some(_) => {
                let message = format!("{key}: {path} {why} (paths are relative to the site)");
                Finding::error(layout::SETTINGS, message).on_line(*line)
            }
            None => Finding::error(path, format!("{why}; restore it, or name another as {key}")),
        })
    }
}

impl Config {
    /// Gives `None` if the file cannot be read as TOML at all.
    pub fn read(files: &dyn Files, findings: &mut Findings) -> Option<Self> {
        let bytes = files::read(files, layout::SETTINGS).map_err(|why| {
            let remedy = "give the folder that `bulkhead init` made as the site";
            Finding::error(layout::SETTINGS, format!("{why}; {remedy}"))
        });
        let text = text::decode(&findings.note(bytes)?);
        let (config, found) = match Document::parse(&text) {
            Ok(document) => (Some(Self::from_document(&document)), document.into_findings()),
            Err(faults) => (None, faults),
        };
        found.into_iter().for_each(|finding| findings.push(finding));
        config
    }

    fn from_document(document: &Document) -> Self {
        let [network, tls, listener, auth, control, role, limits, storage, metrics, drills] =
            document.root().fields([
                "network", "tls", "listener", "auth", "control", "role", "limits", "storage",
                "metrics", "drills",
            ]);
        read_auth(auth);
        read_metrics(metrics);
        let storage = storage::read(storage);
        let roles = roles::read(role);
        let (listeners, listener_roles) = listeners::read(listener, &roles.all).into_iter().unzip();
        Self {
            network: network::read(network),
            netstack: NetstackSettings { listeners },
            broker: BrokerSettings {
                roles: roles.all,
                listener_roles,
                operator_role: roles::OPERATOR,
                max_packet_bytes: read_packet_limit(limits),
                telemetry_topics: storage.telemetry_topics,
            },
            storage: storage.mode,
            telemetry: storage.telemetry,
            drills_enabled: read_drills(drills),
            tls: read_tls(tls),
            control_keys: read_control_keys(control),
            operators_line: roles.operators_line,
        }
    }
}

fn read_tls(tls: Option<Value>) -> TlsFiles {
    let [certificate, key, client_ca, min_version, crl] =
        section(tls, ["certificate", "key", "client_ca", "min_version", "crl"]);
    if let Some(version) = min_version.filter(|v| v.choice(&["1.3", "1.2"]) == Some("1.2")) {
        version.lacks("TLS 1.2", "use \"1.3\"");
    }
    if let Some(crl) = crl.filter(|path| path.string().is_some()) {
        crl.lacks("revocation lists", "remove the line");
    }
    TlsFiles {
        certificate: NamedFile::new("tls.certificate", certificate, layout::SERVER_CERTIFICATE),
        key: NamedFile::new("tls.key", key, layout::SERVER_KEY),
        client_ca: NamedFile::new("tls.client_ca", client_ca, layout::CA_CERTIFICATE),
    }
}

fn read_auth(auth: Option<Value>) {
    let [password_file] = section(auth, ["password_file"]);
    if let Some(file) = password_file.filter(|path| path.string().is_some()) {
        file.lacks("password logins", "remove the line");
    }
}

fn read_control_keys(control: Option<Value>) -> Vec<NamedFile> {
    const KEY: &str = "control.keys";
    let [Some(keys)] = section(control, ["keys"]) else {
        return Vec::from_iter(NamedFile::new(KEY, None, layout::CONTROL_PUBLIC_KEY));
    };
    let paths = keys.list(MAX_CONTROL_KEYS);
    if paths.as_ref().is_some_and(Vec::is_empty) {
        keys.error("the operator could never sign a command; list at least one key");
    }
    paths.iter().flatten().filter_map(|path| NamedFile::given(KEY, path)).collect()
}

fn read_packet_limit(limits: Option<Value>) -> u32 {
    let [limit] = section(limits, ["max_packet_bytes"]);
    limit.and_then(|limit| limit.integer(PACKET_LIMIT_BYTES)).unwrap_or(DEFAULT_MAX_PACKET_BYTES)
}

fn read_metrics(metrics: Option<Value>) {
    let [port, allow_from] = section(metrics, ["port", "allow_from"]);
    if let Some(networks) = allow_from {
        network::read_allowed(&networks);
        if port.is_none() {
            networks.warn("has no effect, because metrics are off without a port");
        }
    }
    if let Some(port) = port.filter(|port| port.integer(1..=u16::MAX).is_some()) {
        port.lacks("the metrics endpoint", "remove the line, and use `bulkhead status`");
    }
}

fn read_drills(drills: Option<Value>) -> bool {
    let [enabled] = section(drills, ["enabled"]);
    enabled.and_then(|enabled| enabled.boolean()).unwrap_or(false)
}
