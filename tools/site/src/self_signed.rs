//! `tls.self_signed_clients`: certificates that log in as themselves, and issue nothing.

use bulkhead_settings::{CertificateHash, Exceptions, MAX_SELF_SIGNED_CLIENTS};
use time::OffsetDateTime;

use crate::certificate_files::read_certificates;
use crate::config::TlsFiles;
use crate::pki::trust;
use crate::{Certificate, Files, Finding, Findings};

pub(crate) fn read_exceptions(
    files: &dyn Files,
    tls: &TlsFiles,
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Exceptions {
    let listed = read_certificates(files, tls.self_signed_clients.as_ref(), findings);
    let listed = listed.unwrap_or_default();
    trust::check_count(&listed, MAX_SELF_SIGNED_CLIENTS, findings);
    for certificate in &listed {
        findings.note(check(certificate));
        // One device must not stand in the way of the site.
        if certificate.not_after() < now {
            let last_day = certificate.not_after().date();
            findings.push(certificate.warning(format_args!("expired on {last_day}; replace it")));
        }
    }
    let mut hashes = Vec::from_iter(listed.iter().map(|it| CertificateHash::of(it.der())));
    hashes.sort_unstable();
    Exceptions { allows_x509_v1: tls.allows_x509_v1, self_signed_clients: hashes }
}

/// Whether a client could log in with it once it is listed.
pub(crate) fn check(certificate: &Certificate) -> Result<(), Finding> {
    if !certificate.is_self_issued() {
        return Err(certificate.error("is not self-signed; add its authority to tls.client_ca"));
    }
    if !certificate.may_log_in() {
        return Err(certificate.error("lacks the clientAuth usage, so it cannot log in"));
    }
    if certificate.identity().is_none() {
        return Err(certificate.error("has no common name and no URI name to log in by"));
    }
    certificate.check_key_verifies()
}
