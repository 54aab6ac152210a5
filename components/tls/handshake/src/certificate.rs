//! The identity in a client's certificate, and what else a shard is told of it.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_protocol_net::stream::{MAX_CREDENTIAL_BYTES, MAX_IDENTITY_BYTES};
use bulkhead_settings::{Chain, Credential};
use bulkhead_trust::{Fault, fields};
use der::asn1::AnyRef;
use der::{Decode, Reader, SliceReader, Tag, Tagged};
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

use crate::cause::Cause;

/// id-at-commonName, 2.5.4.3 (RFC 5280, A.1).
const COMMON_NAME: &[u8] = &[0x55, 4, 3];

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
    let identity = match common_names(subject).map_err(|_| Cause::BadIdentity)?[..] {
        [] => parsed.and_then(|it| it.valid_uri_names().next()).ok_or(Cause::NoIdentity)?.into(),
        [name] => text(name).ok_or(Cause::BadIdentity)?,
        _ => return Err(Cause::BadIdentity),
    };
    let usable = (1..=MAX_IDENTITY_BYTES).contains(&identity.len())
        && !identity.chars().any(char::is_control);
    if usable { Ok(identity) } else { Err(Cause::BadIdentity) }
}

/// What a shard is told of a client, so that it can give it a role and cut it off later.
pub(crate) fn credential(own: &[u8], chain: Chain) -> Result<Vec<u8>, Cause> {
    let mut issuer = issuer_name(own).unwrap_or_default();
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

fn issuer_name(certificate: &[u8]) -> Option<String> {
    text(*common_names(fields::issuer(certificate)?).ok()?.first()?)
}

/// A name is a sequence of sets of pairs of a type and a value (RFC 5280, 4.1.2.4).
fn common_names(subject: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
    let mut names = Vec::new();
    for set in elements(subject)? {
        for pair in elements(set?.value())? {
            let mut reader = SliceReader::new(pair?.value())?;
            let kind = AnyRef::decode(&mut reader)?;
            if kind.tag() == Tag::ObjectIdentifier && kind.value() == COMMON_NAME {
                let name = AnyRef::decode(&mut reader)?;
                names.push(reader.finish(name)?);
            }
        }
    }
    Ok(names)
}

fn text(name: AnyRef<'_>) -> Option<String> {
    let bytes = name.value();
    match name.tag() {
        Tag::Utf8String => str::from_utf8(bytes).ok().map(String::from),
        Tag::PrintableString | Tag::Ia5String | Tag::VisibleString => {
            bytes.is_ascii().then(|| bytes.iter().copied().map(char::from).collect())
        }
        // In practice this holds Latin-1, which is also how OpenSSL reads it.
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => match bytes.as_chunks() {
            (units, []) => {
                units.iter().map(|&unit| char::from_u32(u16::from_be_bytes(unit).into())).collect()
            }
            _ => None,
        },
        _ => None,
    }
}

/// The values that follow one another in `bytes`. Stop at the first error.
fn elements(bytes: &[u8]) -> der::Result<impl Iterator<Item = der::Result<AnyRef<'_>>>> {
    let mut reader = SliceReader::new(bytes)?;
    Ok(core::iter::from_fn(move || (!reader.is_finished()).then(|| AnyRef::decode(&mut reader))))
}
