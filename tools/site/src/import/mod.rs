//! Carries a Mosquitto setup into a site.
//!
//! What has no equal here is named in a warning. If leaving it out would let somebody do more than
//! before, its whole listener is left out, or the import fails.

mod acl;
mod conf;
mod copies;
mod limits;
mod lines;
mod listeners;
mod origin;
mod roles;
mod settings;
mod trust;

use crate::certificate_files::read_optional;
use crate::{Amended, Files, Finding, Findings, Life, NewFile, layout};
use conf::Conf;
use copies::Copies;
use limits::Limits;
use listeners::Listener;
pub use origin::Origin;
use roles::Roles;
use settings::Draft;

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
    let Conf { mut options, listeners, .. } = Conf::read(origin, findings)?;
    let listeners = listeners::carry(listeners, findings);
    let limits = Limits::take(&mut options, findings);
    options.list_as_lost(findings);
    if listeners.is_empty() {
        findings.push(Finding::error(origin.conf, "has no listener that can be carried over"));
    }
    let mut copies = Copies::new(origin);
    let mut draft = copy_files(site, &listeners, limits, &mut copies, findings);

    let present = read_optional(site, &layout::client_certificate(layout::OPERATOR));
    let present = present.first().and_then(|certificate| certificate.identity());
    let mut operator = present.unwrap_or(layout::OPERATOR.into());
    if draft.trust.client_ca.is_some() || draft.trust.self_signed_clients.is_some() {
        if operator == layout::OPERATOR {
            let renamed = copies.rename_operator(site, life, findings);
            operator = findings.note(renamed)?;
        }
        draft.sole_operator = Some(operator.clone());
    }
    draft.roles = Roles::new(origin, &listeners, &operator, findings);
    if findings.error_count() > 0 {
        return None;
    }
    warn_of_additions(&draft, findings);
    copies.files.push(NewFile::public(layout::SETTINGS, findings.note(draft.merge_into(site))?));

    let mut faults = Findings::default();
    let checked =
        crate::check(&Amended { base: site, added: &copies.files }, life.now, &mut faults);
    faults.iter().for_each(|fault| findings.push(copies.at_original(fault)));
    checked.map(|_| Import {
        files: copies.files,
        listeners: listeners.len(),
        roles: draft.roles.all.len(),
    })
}

fn copy_files<'a>(
    site: &dyn Files,
    listeners: &'a [Listener],
    limits: Limits,
    copies: &mut Copies<'_>,
    findings: &mut Findings,
) -> Draft<'a> {
    let mut servers: Vec<Option<[String; 2]>> = Vec::new();
    let originals =
        |it: &'a Listener| it.server.as_ref().map(|it| [&it.certificate.value, &it.key.value]);
    for listener in listeners {
        let earlier =
            listeners.iter().zip(&servers).find(|(it, _)| originals(it) == originals(listener));
        servers.push(match earlier {
            Some((_, paths)) => paths.clone(),
            None => {
                listener.server.as_ref().and_then(|it| findings.note(copies.server(listener, it)))
            }
        });
    }
    // Listeners that disagree on these have been left out.
    let verifier = listeners.iter().find(|listener| listener.login.needs_certificate());
    let passwords = listeners.iter().find_map(|listener| listener.passwords.as_ref());
    let crl = verifier.and_then(|listener| listener.trust.revoked.as_ref());
    let trust = verifier.map(|it| copies.client_trust(site, it, findings));
    Draft {
        listeners,
        servers,
        trust: trust.and_then(|it| findings.note(it)).unwrap_or_default(),
        crl: crl.and_then(|line| findings.note(copies.text("revoked.crl", line))),
        passwords: passwords.and_then(|line| findings.note(copies.text("passwords", line))),
        roles: Roles::default(),
        limits,
        sole_operator: None,
    }
}

fn warn_of_additions(draft: &Draft<'_>, findings: &mut Findings) {
    let mut warn = |message: String| findings.push(Finding::warning(layout::SETTINGS, message));
    if let Some(port) = draft.operators_port() {
        warn(format!("port {port} is added for the operator; other logins get no more by it"));
    }
    if let Some(file) = &draft.trust.client_ca {
        warn(format!("{file} also holds the site's authority, whose certificates get in too"));
    }
    let mut with_tls = draft.listeners.iter().filter(|listener| listener.server.is_some());
    if with_tls.clone().any(|it| it.needs_tls_1_3) && with_tls.any(|it| !it.needs_tls_1_3) {
        warn("one listener needs TLS 1.3, so now all do; see tls.min_version".into());
    }
}
