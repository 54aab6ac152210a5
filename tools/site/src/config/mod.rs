//! `bulkhead.toml`: its keys, their defaults, and what each may hold.
//!
//! A value with a fault is noted and replaced by its default, so that one pass finds every fault.

mod links;
mod listeners;
mod named_file;
mod network;
mod reader;
mod roles;
mod services;
mod storage;

use bulkhead_settings::{
    BrokerSection, DEFAULT_LOGIN_SECONDS, DEFAULT_RECEIVE_MAXIMUM, LOGIN_SECONDS, Listener,
    MAX_CONTROL_KEYS, NetworkSettings, PACKET_LIMIT_BYTES, Services, StorageMode,
    TelemetrySettings,
};

use crate::{Files, Finding, Findings, files, layout, text};
pub use links::is_private_name;
pub(crate) use links::{LinkConfig, LoginFiles};
pub(crate) use named_file::{NamedFile, ServerFiles};
use reader::{Document, Value, section};

const DEFAULT_MAX_PACKET_BYTES: u32 = 1 << 20;

/// The settings, before the files that they name are read.
pub(crate) struct Config {
    pub network: NetworkSettings,
    pub listeners: Vec<Listener>,
    pub broker: BrokerSection,
    pub storage: StorageMode,
    pub telemetry: TelemetrySettings,
    pub services: Services,
    pub links: Vec<LinkConfig>,
    pub allow_list: Option<NamedFile>,
    pub drills_enabled: bool,
    pub tls: TlsFiles,
    pub password_file: Option<NamedFile>,
    pub control_keys: Vec<NamedFile>,
    /// The index of each role that names its authorities, and their files.
    pub role_authorities: Vec<(usize, Vec<NamedFile>)>,
    /// The line that changes the operator role's members, if one does.
    pub operators_line: Option<usize>,
}

pub(crate) struct TlsFiles {
    /// That of `[tls]`, and then those of single listeners.
    pub servers: Vec<ServerFiles>,
    pub client_ca: Option<NamedFile>,
    pub crl: Option<NamedFile>,
    pub allows_tls_1_2: bool,
    pub allows_x509_v1: bool,
    pub self_signed_clients: Option<NamedFile>,
}

impl Config {
    /// Gives `None` if the file cannot be read as TOML at all.
    pub fn read(files: &dyn Files, findings: &mut Findings) -> Option<Self> {
        let bytes = files::read(files, layout::SETTINGS).map_err(|why| {
            let remedy = "give the folder that `bulkhead init` made as the site";
            Finding::error(layout::SETTINGS, format!("{why}; {remedy}"))
        });
        let text = findings.note(bytes.and_then(|it| text::read(layout::SETTINGS, &it)))?;
        let (config, found) = match Document::parse(&text) {
            Ok(document) => (Some(Self::from_document(&document)), document.into_findings()),
            Err(faults) => (None, faults),
        };
        found.into_iter().for_each(|finding| findings.push(finding));
        config
    }

    /// The index of the server that the operator meets.
    pub fn operators_server(&self) -> usize {
        let listener = self.listeners.iter().find(|listener| listener.admits_operator());
        listener.and_then(|it| it.tls_server).map_or(0, usize::from)
    }

    fn from_document(document: &Document) -> Self {
        let [
            network,
            tls,
            listener,
            auth,
            control,
            role,
            limits,
            storage,
            metrics,
            log,
            time,
            drills,
            bridge,
            export,
        ] = document.root().fields([
            "network", "tls", "listener", "auth", "control", "role", "limits", "storage",
            "metrics", "log", "time", "drills", "bridge", "export",
        ]);
        let (network, dns) = network::read(network);
        let [password_file, allow_list] = section(auth, ["password_file", "allow_list"]);
        let storage = storage::read(storage);
        if let Some(link) = bridge.as_ref().or(export.as_ref())
            && storage.mode == StorageMode::Memory
        {
            link.key_warning(
                "with storage.mode = \"memory\", what waits for the other side is lost at a \
                 reboot; write mode = \"disk\" to keep it",
            );
        }
        let roles = roles::read(role);
        let mut tls = read_tls(tls);
        let listeners = listeners::read(listener, &roles.all, &mut tls.servers);
        let [packet, keep_alive, receive, login] = section(
            limits,
            ["max_packet_bytes", "max_keep_alive_seconds", "receive_maximum", "login_seconds"],
        );
        Self {
            network,
            services: services::read([metrics, log, time, dns], &listeners),
            links: links::read(bridge, export),
            allow_list: allow_list.and_then(|path| NamedFile::given("auth.allow_list", &path)),
            broker: BrokerSection {
                roles: roles.all,
                operator_role: roles::OPERATOR,
                max_packet_bytes: packet
                    .and_then(|it| it.integer(PACKET_LIMIT_BYTES))
                    .unwrap_or(DEFAULT_MAX_PACKET_BYTES),
                max_keep_alive_s: keep_alive.and_then(|it| it.integer(1..=u16::MAX)),
                receive_maximum: receive
                    .and_then(|it| it.integer(1..=u16::MAX))
                    .unwrap_or(DEFAULT_RECEIVE_MAXIMUM),
                telemetry_topics: storage.telemetry_topics,
                login_s: login
                    .and_then(|it| it.integer(LOGIN_SECONDS))
                    .unwrap_or(DEFAULT_LOGIN_SECONDS),
            },
            password_file: read_password_file(password_file, &listeners),
            listeners,
            storage: storage.mode,
            telemetry: storage.telemetry,
            drills_enabled: read_drills(drills),
            tls,
            control_keys: read_control_keys(control),
            role_authorities: roles.authorities,
            operators_line: roles.operators_line,
        }
    }
}

fn read_tls(tls: Option<Value>) -> TlsFiles {
    let [certificate, key, client_ca, min_version, crl, version_1, self_signed] = section(
        tls,
        [
            "certificate",
            "key",
            "client_ca",
            "min_version",
            "crl",
            "allow_x509_v1",
            "self_signed_clients",
        ],
    );
    let server = ServerFiles {
        certificate: NamedFile::new("tls.certificate", certificate, layout::SERVER_CERTIFICATE),
        key: NamedFile::new("tls.key", key, layout::SERVER_KEY),
    };
    TlsFiles {
        servers: vec![server],
        client_ca: NamedFile::new("tls.client_ca", client_ca, layout::CA_CERTIFICATE),
        crl: crl.and_then(|path| NamedFile::given("tls.crl", &path)),
        allows_tls_1_2: min_version.is_some_and(|it| it.choice(&["1.3", "1.2"]) == Some("1.2")),
        allows_x509_v1: version_1.and_then(|it| it.boolean()).unwrap_or(false),
        self_signed_clients: self_signed
            .and_then(|path| NamedFile::given("tls.self_signed_clients", &path)),
    }
}

fn read_password_file(file: Option<Value>, listeners: &[Listener]) -> Option<NamedFile> {
    let is_needed = listeners.iter().any(|listener| listener.login.needs_password());
    if let Some(file) = file.as_ref().filter(|_| !is_needed) {
        file.warn("has no effect, because no listener has login = \"password\"");
    }
    let is_named = is_needed || file.is_some();
    NamedFile::new("auth.password_file", file, layout::PASSWORDS).filter(|_| is_named)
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

fn read_drills(drills: Option<Value>) -> bool {
    let [enabled] = section(drills, ["enabled"]);
    enabled.and_then(|enabled| enabled.boolean()).unwrap_or(false)
}
