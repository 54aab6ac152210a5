//! What the page shows of a draft.

use std::collections::BTreeMap;

use bulkhead_site::{Certificate, Finding, Findings, OffsetDateTime, Severity, Site, layout};
use serde::Serialize;

use crate::authorities::{self, Trusted};
use crate::draft::Draft;
use crate::folder::Folder;
use crate::server::{Part, Server};
use crate::{clients, network};

const MAX_NAMES_SHOWN: usize = 50;
/// Of the faults, and of the warnings.
const MAX_FINDINGS_SHOWN: usize = 500;

/// `page/engine.d.ts` gives the page this type.
#[derive(Serialize)]
pub struct Review<'a> {
    /// Only a site without a fault has one.
    pub fingerprint: Option<String>,
    pub faults: usize,
    /// The faults come before the warnings.
    pub findings: Vec<Shown>,
    pub server: Option<ShownServer>,
    /// Whether the host field leaves the server's certificate alone.
    pub is_server_users: bool,
    pub authorities: Vec<Trusted>,
    /// Or why the settings cannot be edited by fields.
    pub network: Result<BTreeMap<&'static str, network::Field>, String>,
    pub clients: List<'a>,
    pub other_files: List<'a>,
}

#[derive(Debug, Serialize)]
pub struct Shown {
    pub is_fault: bool,
    /// With its file and line.
    pub text: String,
    /// Without them.
    pub message: String,
    /// In the settings.
    pub line: Option<usize>,
    /// The id of the field in the simple mode that it is about.
    pub field: Option<&'static str>,
}

#[derive(Serialize)]
pub struct ShownServer {
    pub hosts: Vec<String>,
    issuer: String,
    last_day: String,
}

#[derive(Serialize)]
pub struct List<'a> {
    first: Vec<&'a str>,
    count: usize,
}

fn list<'a>(all: impl Iterator<Item = &'a str> + Clone) -> List<'a> {
    List { first: all.clone().take(MAX_NAMES_SHOWN).collect(), count: all.count() }
}

impl Shown {
    fn new(severity: Severity, message: String, field: Option<&'static str>) -> Self {
        let is_fault = severity == Severity::Error;
        Self { is_fault, text: message.clone(), message, line: None, field }
    }
}

/// The fields that take a file, each with the path of its file.
fn file_fields(folder: &Folder) -> Vec<(&'static str, String)> {
    let server = Part::ALL.map(|part| (part.name(), part.path(folder)));
    server.into_iter().chain([(authorities::KEY, authorities::path(folder))]).collect()
}

fn field_of(finding: &Finding, file_fields: &[(&'static str, String)]) -> Option<&'static str> {
    if finding.file != layout::SETTINGS {
        return file_fields.iter().find(|(_, path)| *path == finding.file).map(|(field, _)| *field);
    }
    // A finding in the settings begins with its key.
    match finding.message.split([' ', ':']).next()?.split_once('.')? {
        (network::TABLE, key) => network::KEYS.into_iter().find(|it| *it == key),
        ("tls", key) => file_fields.iter().map(|(field, _)| *field).find(|it| *it == key),
        _ => None,
    }
}

fn of_severity(findings: &Findings, severity: Severity, folder: &Folder) -> Vec<Shown> {
    let (fields, mut all) =
        (file_fields(folder), findings.iter().filter(|it| it.severity == severity));
    let mut shown = Vec::from_iter(all.by_ref().take(MAX_FINDINGS_SHOWN).map(|finding| Shown {
        text: finding.to_string(),
        line: finding.line.filter(|_| finding.file == layout::SETTINGS),
        ..Shown::new(severity, finding.message.clone(), field_of(finding, &fields))
    }));
    if let more @ 1.. = all.count() {
        shown.push(Shown::new(severity, format!("And {more} more."), None));
    }
    shown
}

/// The page has no field for the files of a bridge or an export.
fn hint_at_link_files(findings: &Findings) -> Option<Shown> {
    const KEYS: [&str; 7] = [
        "authority",
        "certificate",
        "key",
        "password_file",
        "token_file",
        "headers_file",
        "credentials_file",
    ];
    let text = "To give a bridge or an export its files, put them into the site's folder, and open \
                that folder here again.";
    let lacks_file =
        |it: &Finding| it.message.split_once(": ").is_some_and(|(key, _)| KEYS.contains(&key));
    findings.iter().any(lacks_file).then(|| Shown::new(Severity::Warning, text.into(), None))
}

/// Those that `bulkhead check` does not give.
fn own_warnings(draft: &Draft, site: Option<&Site>) -> Vec<Shown> {
    let mut warnings = Vec::new();
    let mut warn = |text: &str| warnings.push(Shown::new(Severity::Warning, text.into(), None));
    if site.is_some_and(Site::names_only_this_host) {
        warn("The server's certificate names only this host, so other machines will refuse it.");
    }
    if let Some(text) = site.and_then(|site| draft.clients.kept_out(site)) {
        warn(&text);
    }
    warnings
}

fn server(certificate: Certificate) -> ShownServer {
    let last_day = certificate.not_after().date().to_string();
    ShownServer { hosts: certificate.hosts(), issuer: certificate.issuer(), last_day }
}

pub fn of(draft: &Draft, now: OffsetDateTime) -> Review<'_> {
    let (folder, mut found) = (&draft.folder, Findings::default());
    let site = bulkhead_site::check(&folder.files, now, &mut found);
    let hosts_fault = draft.server.hosts_fault(folder);
    let faults = found.error_count() + usize::from(hosts_fault.is_some());
    let mut findings =
        Vec::from_iter(hosts_fault.map(|text| Shown::new(Severity::Error, text, Some("hosts"))));
    findings.extend(of_severity(&found, Severity::Error, folder));
    findings.extend(of_severity(&found, Severity::Warning, folder));
    findings.extend(hint_at_link_files(&found));
    findings.extend(own_warnings(draft, site.as_ref()));
    let paths = folder.files.keys().map(String::as_str);
    Review {
        fingerprint: site.filter(|_| faults == 0).map(|it| it.fingerprint.to_string()),
        faults,
        findings,
        server: Server::certificate(folder).map(server),
        is_server_users: draft.server.is_users(folder),
        authorities: authorities::trusted(folder),
        network: network::fields(folder).map_err(|why| why.to_string()),
        clients: list(clients::in_folder(folder)),
        other_files: list(paths.filter(|it| clients::in_clients(it).is_none())),
    }
}
