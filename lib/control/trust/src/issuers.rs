//! Which of the certificates that a peer sends are tried as issuers.

use alloc::vec::Vec;

use rustls_pki_types::CertificateDer;

use crate::fields;

/// A peer that sends more is refused. Each one can cost signature checks.
pub const MAX_INTERMEDIATES: usize = 8;

/// A change of an authority's key needs three (RFC 4210, 4.4.1).
const MAX_OF_ONE_NAME: usize = 3;

/// webpki tries every order of certificates that name each other, before it checks any signature.
/// Eight of one name make 29,000 paths, so a stranger could stall all handshakes with no key at all.
///
/// It takes none of version 1 for an issuer either, but would blame the version.
pub fn possible_issuers<'a>(intermediates: &'a [CertificateDer<'_>]) -> Vec<CertificateDer<'a>> {
    let mut issuers = Vec::<CertificateDer<'a>>::new();
    for der in intermediates.iter().filter(|der| !fields::is_version_1(der)) {
        let name = fields::subject(der);
        let namesakes = issuers.iter().filter(|it| fields::subject(it) == name).count();
        if name.is_some() && namesakes < MAX_OF_ONE_NAME {
            issuers.push(der[..].into());
        }
    }
    issuers
}
