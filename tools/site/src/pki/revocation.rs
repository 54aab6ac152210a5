//! Certificate revocation lists (RFC 5280, 5). The appliance gets only what they come to.

use bulkhead_settings::{CertificateId, MAX_REVOCATIONS, Revocations};
use time::OffsetDateTime;
use x509_parser::asn1_rs::Any;
use x509_parser::error::X509Error;
use x509_parser::prelude::{CertificateRevocationList, FromDer, ReasonCode, X509Name};

use super::Certificate;
use super::armor::{self, Block};
use crate::config::NamedFile;
use crate::{Files, Finding, Findings};

pub(super) fn id(issuer: &X509Name<'_>, serial: &[u8]) -> CertificateId {
    let (_, name) = Any::from_der(issuer.as_raw()).expect("it has been parsed");
    CertificateId::new(name.data, serial)
}

pub(crate) fn read(
    files: &dyn Files,
    file: &NamedFile,
    authorities: &[Certificate],
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Revocations {
    let is_wanted = |label: &str| label.ends_with("CRL");
    let blocks = file
        .read(files)
        .and_then(|bytes| armor::blocks(&file.path, &bytes, "revocation list", is_wanted));
    let mut all = Revocations::default();
    for block in findings.note(blocks).unwrap_or_default() {
        let warnings = add(&mut all, &block, authorities, now);
        let warnings = warnings.map_err(|why| Finding::error(&file.path, why).on_line(block.line));
        for warning in findings.note(warnings).unwrap_or_default() {
            findings.push(Finding::warning(&file.path, warning).on_line(block.line));
        }
    }
    all.certificates.sort_unstable();
    all.certificates.dedup();
    if all.certificates.len() > MAX_REVOCATIONS {
        let count = all.certificates.len();
        let message = format!("revokes {count} certificates; keep to {MAX_REVOCATIONS}");
        findings.push(Finding::error(&file.path, message));
    }
    for authority in authorities.iter().filter(|authority| all.contains(authority.id())) {
        findings.push(authority.error("is revoked in tls.crl; take it out of tls.client_ca"));
    }
    all
}

/// Gives warnings.
fn add(
    all: &mut Revocations,
    block: &Block,
    authorities: &[Certificate],
    now: OffsetDateTime,
) -> Result<Vec<String>, String> {
    let (_, list) = CertificateRevocationList::from_der(&block.der)
        .map_err(|_| "is no valid revocation list; is it the right file?")?;
    let (issuer, mut warnings) = (list.issuer(), Vec::new());
    let named = authorities.iter().map(Certificate::parsed);
    let named: Vec<_> = named.filter(|it| it.subject().as_raw() == issuer.as_raw()).collect();
    let mut verdicts = named.iter().map(|authority| list.verify_signature(authority.public_key()));
    if named.is_empty() {
        // It may be an intermediate that clients bring along, and a list can only keep them out.
        warnings
            .push(format!("\"{issuer}\" is not in tls.client_ca, so its list applies unchecked"));
    } else if !verdicts
        .any(|it| matches!(it, Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)))
    {
        return Err(format!("the list of \"{issuer}\" is not signed by that authority"));
    }
    if let Some(due) = list.next_update().map(|time| time.to_datetime()) {
        let due_s = due.unix_timestamp().try_into().unwrap_or(0);
        all.due_unix_s = all.due_unix_s.into_iter().chain([due_s]).min();
        if due < now {
            let day = due.date();
            warnings.push(format!("the list of \"{issuer}\" expired on {day}; it still applies"));
        }
    }
    let revoked = list.iter_revoked_certificates();
    let revoked =
        revoked.filter(|it| !matches!(it.reason_code(), Some((_, ReasonCode::RemoveFromCRL))));
    all.certificates.extend(revoked.map(|entry| id(issuer, entry.raw_serial())));
    Ok(warnings)
}
