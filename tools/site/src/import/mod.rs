//! Carries a Mosquitto setup into a site.
//!
//! What has no equal here is named in a warning. If leaving it out would let somebody do more than
//! before, its whole listener is left out, or the import fails.

mod acl;
mod bridges;
mod conf;
mod copies;
mod dynamic_security;
mod limits;
mod lines;
mod listeners;
mod origin;
mod passwords;
mod plugins;
mod report;
mod rights;
mod roles;
mod settings;
mod trust;
mod user_names;

use crate::certificate_files::read_optional;
use crate::{Amended, Files, Finding, Findings, Life, NewFile, layout};
pub use bridges::bridge_of_mosquitto_client;
use conf::Conf;
use copies::Copies;
use limits::Limits;
use listeners::Listener;
pub use origin::Origin;
use passwords::Passwords;
use report::Report;
use roles::{Accesses, Roles};
use settings::Draft;
pub use user_names::{UserName, user_names_of_mosquitto};

pub struct Import {
    /// They replace any that are there.
    pub files: Vec<NewFile>,
    pub listeners: usize,
    pub roles: usize,
}

/// Gives files with which the site passes its check, or nothing if any finding is an error.
pub fn import_mosquitto(
    site: &dyn Files,
    origin: &Origin<'_>,
    life: Life,
    findings: &mut Findings,
) -> Option<Import> {
    let mut report = Report::default();
    let folder = Conf::find_working_folder(origin, &mut report);
    let made =
        import(site, &Origin { working_folder: Some(&folder), ..*origin }, life, &mut report);
    report.add_to(findings);
    made
}

fn import(
    site: &dyn Files,
    origin: &Origin<'_>,
    life: Life,
    report: &mut Report,
) -> Option<Import> {
    let Conf { mut options, listeners, connections, .. } = Conf::read(origin, report)?;
    let listeners = listeners::carry(listeners, origin.local_clients, report);
    let limits = Limits::take(&mut options, &mut report.stops);
    options.list_as_lost(report);
    if listeners.is_empty() {
        report.stops.push(Finding::error(origin.conf, "has no listener that can be carried over"));
    }
    let (accesses, mut copies) = (Accesses::read(origin, &listeners, report), Copies::new(origin));
    let servers = copy_servers(&listeners, &mut copies, report);
    let passwords = Passwords::copy(origin, &listeners, &mut copies, report);
    let trust = copies.client_trust(
        site,
        &listeners,
        |listener, name| accesses.of(listener).users.contains_key(name),
        report,
    );
    let trust = report.stops.note(trust).unwrap_or_default();

    let present = read_optional(site, &layout::client_certificate(layout::OPERATOR));
    let present = present.first().and_then(|certificate| certificate.identity());
    let mut operator = present.unwrap_or(layout::OPERATOR.into());
    let trusts_others = trust.client_ca.is_some() || trust.self_signed_clients.is_some();
    if trusts_others && operator == layout::OPERATOR {
        let renamed = copies.rename_operator(site, life, &mut report.changes);
        operator = report.stops.note(renamed)?;
    }
    let roles = Roles::new(&listeners, &accesses, (&passwords, &trust), &operator, report);
    if report.has_errors() {
        return None;
    }
    let (passwords, sole_operator) = (passwords.path, trusts_others.then_some(operator));
    let draft =
        Draft { listeners: &listeners, servers, trust, passwords, roles, limits, sole_operator };
    warn_of_additions(&draft, report);
    let check = |copies: &Copies<'_>, settings: &str| {
        let (mut faults, added) =
            (Findings::default(), &[NewFile::public(layout::SETTINGS, settings.to_owned())]);
        let base = &Amended { base: site, added: &copies.referenced };
        let base = &Amended { base, added: &copies.files };
        crate::check(&Amended { base, added }, life.now, &mut faults);
        faults
    };
    let settings = report.stops.note(draft.merge_into(site))?;
    let settings = bridges::add(connections, settings, &mut copies, check, report);
    let faults = check(&copies, &settings);
    faults.iter().for_each(|fault| report.changes.push(copies.at_original(fault)));
    let ports = listeners.iter().filter_map(|it| Some((it.port, it.user_name?)));
    copies.files.extend(user_names::record(site, ports));
    copies.files.push(NewFile::public(layout::SETTINGS, settings));
    (faults.error_count() == 0).then_some(Import {
        files: copies.files,
        listeners: listeners.len(),
        roles: draft.roles.all.len(),
    })
}

/// Gives the paths of each listener's chain and key.
fn copy_servers<'a>(
    listeners: &'a [Listener],
    copies: &mut Copies<'_>,
    report: &mut Report,
) -> Vec<Option<[String; 2]>> {
    let mut servers: Vec<Option<[String; 2]>> = Vec::new();
    let originals =
        |it: &'a Listener| it.server.as_ref().map(|it| [&it.certificate.value, &it.key.value]);
    for listener in listeners {
        let earlier =
            listeners.iter().zip(&servers).find(|(it, _)| originals(it) == originals(listener));
        servers.push(match earlier {
            Some((_, paths)) => paths.clone(),
            None => listener.server.as_ref().and_then(|server| {
                let paths = copies.server(listener, server, report);
                report.stops.note(paths)
            }),
        });
    }
    servers
}

fn warn_of_additions(draft: &Draft<'_>, report: &mut Report) {
    let mut warn =
        |message: String| report.changes.push(Finding::warning(layout::SETTINGS, message));
    if let Some(port) = draft.operators_port() {
        warn(format!("port {port} is added for the operator; other logins get no more by it"));
    }
    if let Some(file) = &draft.trust.client_ca {
        warn(format!("{file} also holds the site's authority, whose certificates get in too"));
    }
    let mut with_tls = draft.listeners.iter().filter(|listener| listener.server.is_some());
    if with_tls.clone().any(|it| it.needs_tls_1_3) && with_tls.any(|it| !it.needs_tls_1_3) {
        let message = "one listener needs TLS 1.3, so now all do; see tls.min_version";
        report.stops.push(Finding::warning(layout::SETTINGS, message));
    }
}
