//! The fields of a certificate of any version (RFC 5280, 4.1). Nothing here checks one.

use core::ops::RangeInclusive;

use bulkhead_settings::CertificateId;
use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader, Tag, Tagged};

/// The places of fields after the version, which a certificate of version 1 lacks.
const SERIAL: usize = 0;
const ISSUER: usize = 2;
const VALIDITY: usize = 3;
const SUBJECT: usize = 4;
pub(crate) const PUBLIC_KEY: usize = 5;

/// With its tag and its length.
fn encoded_field(certificate: &[u8], index: usize) -> Option<&[u8]> {
    let signed = element(certificate, 0)?;
    element(signed, index + usize::from(!is_version_1(certificate)))
}

fn field(certificate: &[u8], index: usize) -> Option<&[u8]> {
    Some(AnyRef::from_der(encoded_field(certificate, index)?).ok()?.value())
}

/// The encoding of a value inside an encoded one.
pub(crate) fn element(parent: &[u8], index: usize) -> Option<&[u8]> {
    let mut reader = SliceReader::new(AnyRef::from_der(parent).ok()?.value()).ok()?;
    core::iter::from_fn(|| reader.tlv_bytes().ok()).nth(index)
}

/// Whether the serial number comes first, where later versions have the version.
pub fn is_version_1(certificate: &[u8]) -> bool {
    let first = element(certificate, 0).and_then(|signed| element(signed, 0));
    first.is_some_and(|it| it.first() == Some(&Tag::Integer.octet()))
}

/// What a revocation list knows it by.
pub fn id(certificate: &[u8]) -> Option<CertificateId> {
    Some(CertificateId::new(issuer(certificate)?, field(certificate, SERIAL)?))
}

pub fn issuer(certificate: &[u8]) -> Option<&[u8]> {
    field(certificate, ISSUER)
}

pub fn subject(certificate: &[u8]) -> Option<&[u8]> {
    field(certificate, SUBJECT)
}

pub fn is_self_issued(certificate: &[u8]) -> bool {
    issuer(certificate).is_some_and(|name| subject(certificate) == Some(name))
}

/// The whole SubjectPublicKeyInfo.
pub fn public_key_info(certificate: &[u8]) -> Option<&[u8]> {
    encoded_field(certificate, PUBLIC_KEY)
}

/// In seconds of Unix time.
pub type Validity = RangeInclusive<u64>;

pub fn validity(certificate: &[u8]) -> Option<Validity> {
    let dates = encoded_field(certificate, VALIDITY)?;
    // Some makers' authorities start before 1970, which `der` does not read.
    let start = unix_seconds(element(dates, 0)?).unwrap_or(0);
    Some(start..=unix_seconds(element(dates, 1)?)?)
}

fn unix_seconds(encoded: &[u8]) -> Option<u64> {
    let time = AnyRef::from_der(encoded).ok()?;
    let since_epoch = match time.tag() {
        Tag::UtcTime => time.decode_as::<UtcTime>().ok()?.to_unix_duration(),
        _ => time.decode_as::<GeneralizedTime>().ok()?.to_unix_duration(),
    };
    Some(since_epoch.as_secs())
}
