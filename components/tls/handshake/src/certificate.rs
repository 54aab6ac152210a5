//! The identity in a client's certificate, and what else a shard is told of it.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_protocol_net::stream::{MAX_CREDENTIAL_BYTES, MAX_IDENTITY_BYTES};
use bulkhead_settings::{Chain, Credential};
use bulkhead_trust::{Fault, fields, names};
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

use crate::cause::Cause;

const MAX_ISSUER_BYTES: usize = 64;

/// The subject's common name, or else the first URI name.
///
/// Rights hang on this, so nothing is guessed. Of several common names, some software takes the
/// first and some the last, and an authority may have checked only one: they are refused.
pub fn identity(certificate: &CertificateDer<'_>) -> Result<String, Cause> {
    // Version 1 has no URI names, and webpki does not parse it.
    let parsed = (!fields::is_version_1(certificate)).then(|| EndEntityCert::try_from(certificate));
    let parsed = parsed.transpose().map_err(|error| Cause::from(&Fault::from(error)))?;
    let subject = fields::subject(certificate).ok_or(Cause::BadCertificate)?;
    let identity = match names::common_names(subject).map_err(|_| Cause::BadIdentity)?[..] {
        [] => parsed.and_then(|it| it.valid_uri_names().next()).ok_or(Cause::NoIdentity)?.into(),
        [name] => names::text(name).ok_or(Cause::BadIdentity)?,
        _ => return Err(Cause::BadIdentity),
    };
    let usable = (1..=MAX_IDENTITY_BYTES).contains(&identity.len())
        && !identity.chars().any(char::is_control);
    if usable { Ok(identity) } else { Err(Cause::BadIdentity) }
}

/// What a shard is told of a client, so that it can give it a role and cut it off later.
pub(crate) fn credential(own: &[u8], chain: Chain) -> Result<Vec<u8>, Cause> {
    let mut issuer = names::issuer(own).unwrap_or_default();
    issuer.truncate(issuer.floor_char_boundary(MAX_ISSUER_BYTES));
    let credential = Credential {
        certificate: fields::id(own).ok_or(Cause::BadCertificate)?.into(),
        ends_unix_s: *fields::validity(own).ok_or(Cause::BadCertificate)?.end(),
        issuer,
        chain,
    };
    let bytes = postcard::to_allocvec(&credential).map_err(|_| Cause::Internal)?;
    if bytes.len() > MAX_CREDENTIAL_BYTES { Err(Cause::TooLarge) } else { Ok(bytes) }
}
