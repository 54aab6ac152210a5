//! The common names in a certificate's subject and issuer.

use alloc::string::String;
use alloc::vec::Vec;

use der::asn1::AnyRef;
use der::{Decode, Reader, SliceReader, Tag, Tagged};

use crate::fields;

/// id-at-commonName, 2.5.4.3 (RFC 5280, A.1).
const COMMON_NAME: &[u8] = &[0x55, 4, 3];

pub fn issuer(certificate: &[u8]) -> Option<String> {
    text(*common_names(fields::issuer(certificate)?).ok()?.first()?)
}

/// A name is a sequence of sets of pairs of a type and a value (RFC 5280, 4.1.2.4).
pub fn common_names(subject: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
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

pub fn text(name: AnyRef<'_>) -> Option<String> {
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
