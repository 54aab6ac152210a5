//! The files of a new site, and of new clients.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use bulkhead_settings::Login;
use rustls_pki_types::DnsName;
use time::OffsetDateTime;

use crate::login::read_pair;
use crate::pki::authority::{Authority, Credentials, Life, generate_ed25519};
use crate::pki::trust;
use crate::{Files, Finding, Findings, files, layout};

/// Long, because a device whose certificate has expired is often out of reach.
pub const DEFAULT_DAYS: u32 = 3650;
pub const MAX_DAYS: u32 = 36_500;
/// An authority lives at least this long, so that it outlasts certificates that it signs later.
const MIN_AUTHORITY_DAYS: u32 = 3 * DEFAULT_DAYS;

/// `ub-common-name` (RFC 5280, A.1).
const MAX_NAME_CHARACTERS: usize = 64;
/// With its extension, a name must fit the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 251;

const DEFAULT_HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];
const STARTER_SETTINGS: &str = include_str!("starter.toml");

/// A file to write, where none exists yet. It has no `Debug`, because it may hold a secret.
pub struct NewFile {
    /// Relative to the site.
    pub path: String,
    pub contents: String,
    /// Only its owner may read it.
    pub is_secret: bool,
}

fn pair(public_path: &str, private_path: &str, credentials: Credentials) -> [NewFile; 2] {
    [
        NewFile { path: public_path.into(), contents: credentials.public, is_secret: false },
        NewFile { path: private_path.into(), contents: credentials.private, is_secret: true },
    ]
}

fn failure(file: &str) -> impl Fn(rcgen::Error) -> Finding {
    move |error| Finding::error(file, format!("cannot be made: {error}"))
}

/// The files of a new site, whose server answers to `hosts`, or without any to this host alone.
pub fn init(hosts: &[String], days: u32, now: OffsetDateTime) -> Result<Vec<NewFile>, Finding> {
    let hosts = if hosts.is_empty() { &DEFAULT_HOSTS.map(String::from) } else { hosts };
    let hosts = hosts.iter().map(|host| normalise_host(host)).collect::<Result<Vec<_>, _>>()?;
    let life = Life { now, days };
    let root = Authority::generate(Life { now, days: days.max(MIN_AUTHORITY_DAYS) })
        .map_err(failure(layout::CA_CERTIFICATE))?;
    let mut made = Vec::from(pair(layout::CA_CERTIFICATE, layout::CA_KEY, root));
    let so_far: BTreeMap<String, Vec<u8>> =
        made.iter().map(|file| (file.path.clone(), file.contents.clone().into())).collect();
    let authority = open_authority(&so_far, life, &mut Findings::default())?;
    let server =
        authority.issue_server(&hosts, life).map_err(failure(layout::SERVER_CERTIFICATE))?;
    made.extend(pair(layout::SERVER_CERTIFICATE, layout::SERVER_KEY, server));
    for (public, private) in [
        (layout::CONTROL_PUBLIC_KEY, layout::CONTROL_KEY),
        (layout::ANSWER_PUBLIC_KEY, layout::ANSWER_KEY),
    ] {
        made.extend(pair(public, private, generate_ed25519().map_err(failure(private))?));
    }
    for name in [layout::OPERATOR, layout::BACKEND] {
        made.extend(client_files(&authority, name, life)?);
    }
    let contents = STARTER_SETTINGS.into();
    made.push(NewFile { path: layout::SETTINGS.into(), contents, is_secret: false });
    Ok(made)
}

fn normalise_host(host: &str) -> Result<String, Finding> {
    let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    let is_name = DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)).is_ok();
    if is_name || name.parse::<IpAddr>().is_ok() {
        return Ok(name);
    }
    let message = format!(
        "{host:?} is no host name or IP address; give one without a scheme or port, such as \
         mqtt.example.com, and an international name in its xn-- form"
    );
    Err(Finding::error(layout::SERVER_CERTIFICATE, message))
}

/// A certificate and a key for each name, or nothing at all if any finding is an error.
pub fn issue(
    files: &dyn Files,
    names: &[String],
    days: u32,
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Option<Vec<NewFile>> {
    let mut seen = BTreeSet::new();
    for name in names {
        let repeated = || (!seen.insert(name)).then_some("it is given twice");
        if let Some(why) = name_fault(name).or_else(repeated) {
            findings.push(Finding::error("clients", format!("cannot issue {name:?}: {why}")));
            continue;
        }
        let paths = [layout::client_certificate(name), layout::client_key(name)];
        if let Some(path) = paths.iter().find(|path| files::exists(files, path)) {
            let remedy = "choose another name, or remove its .crt and .key first";
            findings.push(Finding::error(path, format!("already exists; {remedy}")));
        }
    }
    let life = Life { now, days };
    let opened = open_authority(files, life, findings);
    let authority = findings.note(opened).filter(|_| findings.error_count() == 0)?;
    let made = names.iter().map(|name| client_files(&authority, name, life));
    Some(findings.note(made.collect::<Result<Vec<_>, _>>())?.into_flattened())
}

fn name_fault(name: &str) -> Option<&'static str> {
    Some(if name.is_empty() {
        "a name cannot be empty"
    } else if name.contains(['/', '\\']) || name.starts_with('.') {
        "a name is also a file's name in clients/, so it holds no / or \\ and starts with no dot"
    } else if name.contains(['+', '#', '*']) {
        "+, # and * are wildcards in topics and members, so leave them out"
    } else if name.contains(char::is_control) || name.trim() != name {
        "a name holds no control characters, and has no space at either end"
    } else if name.chars().count() > MAX_NAME_CHARACTERS || name.len() > MAX_NAME_BYTES {
        "a certificate's common name has at most 64 characters"
    } else if name.starts_with('$') {
        "topics that start with $ are the broker's own, so {id} would grant it nothing"
    } else if Login::of_member(name).0 != Login::Certificate {
        "members that start with password: or address: are not certificates"
    } else {
        return None;
    })
}

fn open_authority(
    files: &dyn Files,
    life: Life,
    findings: &mut Findings,
) -> Result<Authority, Finding> {
    let (all, index, key) = read_pair(files, layout::CA_CERTIFICATE, layout::CA_KEY)?;
    let certificate = &all[index];
    if !certificate.is_authority() {
        return Err(trust::not_an_authority(certificate));
    }
    trust::check_dates(certificate, life.now, findings);
    if (life.now..life.end()).contains(&certificate.not_after()) {
        let day = certificate.not_after().date();
        findings.push(certificate.warning(format_args!("ends on {day}, before the new ones do")));
    }
    Authority::new(certificate, &key)
        .map_err(|error| Finding::error(layout::CA_KEY, format!("cannot sign: {error}")))
}

fn client_files(authority: &Authority, name: &str, life: Life) -> Result<[NewFile; 2], Finding> {
    let path = layout::client_certificate(name);
    let credentials = authority.issue_client(name, life).map_err(failure(&path))?;
    Ok(pair(&path, &layout::client_key(name), credentials))
}
