//! The authorities that a link trusts with its server.
//!
//! The settings keep only each one's name, key and constraints. That is a third of a certificate, so
//! an operating system's whole bundle fits.

use std::collections::BTreeSet;

use bulkhead_settings::{MAX_TRUST_ANCHORS, TrustAnchor};
use rustls_pki_types::CertificateDer;
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509Name};

use crate::certificate_files::read_certificates;
use crate::config::NamedFile;
use crate::{Files, Finding, Findings};

/// Mozilla's, as of this release.
pub(crate) fn public_authorities() -> Vec<TrustAnchor> {
    let all = BTreeSet::from_iter(webpki_roots::TLS_SERVER_ROOTS.iter().map(owned));
    all.into_iter().collect()
}

fn owned(anchor: &rustls_pki_types::TrustAnchor<'_>) -> TrustAnchor {
    TrustAnchor {
        subject: anchor.subject.to_vec(),
        subject_public_key_info: anchor.subject_public_key_info.to_vec(),
        name_constraints: anchor.name_constraints.as_ref().map(|it| it.to_vec()),
    }
}

pub(crate) fn subject_of(anchor: &TrustAnchor) -> Option<String> {
    // An anchor has the content of its name, without the sequence around it.
    let der =
        yasna::construct_der(|der| der.write_sequence(|it| it.next().write_der(&anchor.subject)));
    Some(X509Name::from_der(&der).ok()?.1.to_string())
}

/// In an order of their own, so that no change of a file's order is one of the settings.
pub(super) fn read(
    files: &dyn Files,
    named: &[NamedFile],
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Vec<TrustAnchor> {
    let Some(last) = named.last() else { return public_authorities() };
    let mut anchors = BTreeSet::new();
    for file in named {
        let Some(certificates) = read_certificates(files, Some(file), findings) else { continue };
        // A bundle that is some months old has a few that have expired, and that harms nobody.
        if certificates.iter().all(|it| it.not_after() < now) {
            let last_day = certificates[0].not_after().date();
            findings.push(certificates[0].error(format_args!("expired on {last_day}; replace it")));
        }
        if !certificates.iter().any(|it| it.is_authority() || it.is_self_issued()) {
            findings.push(certificates[0].error(
                "is no certificate authority; give the one that has issued the server's \
                 certificate, or the server's own if it is self-signed",
            ));
        }
        for certificate in &certificates {
            match webpki::anchor_from_trusted_cert(&CertificateDer::from(certificate.der())) {
                Ok(anchor) => _ = anchors.insert(owned(&anchor)),
                Err(why) => {
                    findings
                        .push(certificate.error(format_args!("is malformed ({why}); remove it")));
                }
            }
        }
    }
    if anchors.len() > MAX_TRUST_ANCHORS {
        let why =
            format!("a link trusts up to {MAX_TRUST_ANCHORS} authorities, not {}", anchors.len());
        findings.push(Finding::error(&last.path, why));
    }
    anchors.into_iter().collect()
}
