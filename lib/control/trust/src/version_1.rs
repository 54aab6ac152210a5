//! Certificates of X.509 version 1, which webpki does not parse.
//!
//! Such a certificate says what one of version 3 without extensions says. So webpki is shown that
//! one, and applies all its rules to it, while the signature is checked over the original bytes.
//! Without extensions it has no CA:TRUE, so it can issue nothing wherever it stands in a chain.

use alloc::vec::Vec;

use der::asn1::AnyRef;
use der::{Decode, Encode, Header, Tag};

use crate::fields::{PUBLIC_KEY, element};

/// `[0] EXPLICIT INTEGER 2` (RFC 5280, 4.1).
const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];

#[derive(Debug)]
pub(crate) struct Upgraded<'a> {
    pub certificate: Vec<u8>,
    /// Its TBSCertificate, and the one that the issuer has signed.
    signed: Vec<u8>,
    original_signed: &'a [u8],
}

impl<'a> Upgraded<'a> {
    pub fn new(original: &'a [u8]) -> Option<Self> {
        let original_signed = element(original, 0)?;
        let fields = AnyRef::from_der(original_signed).ok()?.value();
        // Version 1 ends with the key. Extensions after it would take effect in version 3.
        let lengths = (0..=PUBLIC_KEY).map(|at| element(original_signed, at).map(<[u8]>::len));
        if lengths.sum::<Option<usize>>()? != fields.len() {
            return None;
        }
        let signature = AnyRef::from_der(original).ok()?.value().strip_prefix(original_signed)?;
        let signed = sequence([VERSION_3, fields])?;
        Some(Self { certificate: sequence([&signed, signature])?, signed, original_signed })
    }

    /// What has been signed, where webpki takes it for `message`.
    pub fn as_signed<'m>(&'m self, message: &'m [u8]) -> &'m [u8] {
        if message == self.signed { self.original_signed } else { message }
    }
}

fn sequence([first, second]: [&[u8]; 2]) -> Option<Vec<u8>> {
    let mut room = [0; 8];
    let header = Header::new(Tag::Sequence, first.len() + second.len()).ok()?;
    Some([header.encode_to_slice(&mut room).ok()?, first, second].concat())
}
