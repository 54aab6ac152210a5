//! X.509 certificates (RFC 5280).

use std::fmt::Display;
use std::net::IpAddr;

use bulkhead_settings::{CertificateId, Mark};
use bulkhead_trust::Curve;
use time::OffsetDateTime;
use x509_parser::asn1_rs::Any;
use x509_parser::prelude::{
    FromDer, GeneralName, ParsedExtension, X509Certificate, X509Name, X509Version,
};

use super::armor::{self, Block};
use super::private_key::PrivateKey;
use super::public_key::PublicKey;
use super::signature::{self, SignatureError};
use crate::Finding;

/// A certificate that parses, and where it was found.
#[derive(Clone, Debug)]
pub struct Certificate {
    der: Vec<u8>,
    file: String,
    line: Option<usize>,
}

impl Certificate {
    /// Every certificate in a file, each once, and no other byte of it. There is at least one.
    pub(crate) fn read_all(path: &str, bytes: &[u8]) -> Result<Vec<Self>, Finding> {
        let is_wanted = |label: &str| label.ends_with("CERTIFICATE");
        let mut found: Vec<Self> = Vec::new();
        for block in armor::blocks(path, bytes, "certificate", is_wanted)? {
            if block.label.is_empty() && PrivateKey::is_one(&block.der) {
                continue;
            }
            let certificate = Self::from_block(path, block)?;
            if found.iter().all(|earlier| earlier.der != certificate.der) {
                found.push(certificate);
            }
        }
        if found.is_empty() {
            return Err(Finding::error(path, "holds no certificate, only a private key"));
        }
        Ok(found)
    }

    pub(super) fn from_block(
        path: &str,
        Block { mut der, line, label, .. }: Block,
    ) -> Result<Self, Finding> {
        // The parser accepts a name that is shorter than it claims to be.
        let is_whole = |name: &X509Name<'_>| Any::from_der(name.as_raw()).is_ok();
        let parsed = X509Certificate::from_der(&der).ok();
        let Some((rest, _)) =
            parsed.filter(|(_, it)| is_whole(it.issuer()) && is_whole(it.subject()))
        else {
            let message = if label.is_empty() {
                "is no X.509 certificate; convert PKCS#12 with `openssl pkcs12 -noenc`, and PKCS#7 \
                 with `openssl pkcs7 -inform der -print_certs`"
            } else {
                "this block is no valid X.509 certificate; copy the file again"
            };
            return Err(Finding::error(path, message).on_line(line));
        };
        // OpenSSL's TRUSTED CERTIFICATE appends data of its own.
        der.truncate(der.len() - rest.len());
        Ok(Self { der, file: path.into(), line })
    }

    /// The first of `certificates` that one of `keys` belongs to: its index, and that key in the
    /// PKCS#8 that ring accepts.
    pub(crate) fn find_for_keys(
        path: &str,
        keys: &[PrivateKey],
        certificates: &[Self],
    ) -> Result<(usize, Vec<u8>), Finding> {
        for (index, certificate) in certificates.iter().enumerate() {
            let Ok(public) = certificate.public_key() else { continue };
            for key in keys {
                if let Some(pkcs8) = key.to_pkcs8(&public).map_err(|e| Finding::error(path, e))? {
                    return Ok((index, pkcs8));
                }
            }
        }
        let Some(first) = certificates.first() else {
            return Err(Finding::error(path, "has no certificate"));
        };
        first.public_key()?;
        let remedy = "give the key that the certificate was issued for";
        let message =
            format!("the key does not match the certificate in {}; {remedy}", first.file());
        Err(Finding::error(path, message))
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn join_as_pem<'a>(all: impl IntoIterator<Item = &'a Self>) -> String {
        all.into_iter().map(|one| armor::to_pem("CERTIFICATE", &one.der)).collect()
    }

    pub(crate) fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.der == self.der)
    }

    /// In hexadecimal digits, as OpenSSL shows it.
    pub fn serial(&self) -> String {
        self.parsed().serial.to_bytes_be().iter().map(|byte| format!("{byte:02X}")).collect()
    }

    pub fn issuer(&self) -> String {
        self.parsed().issuer().to_string()
    }

    /// Relative to the site.
    pub fn file(&self) -> &str {
        &self.file
    }

    pub(super) fn parsed(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.der).expect("it parsed when it was read").1
    }

    /// Its SubjectPublicKeyInfo, in DER.
    pub fn public_key_info(&self) -> Vec<u8> {
        self.parsed().public_key().raw.to_vec()
    }

    /// The host names and addresses that it is valid for.
    pub fn hosts(&self) -> Vec<String> {
        let address = |bytes: &[u8]| {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
        };
        self.alternative_names(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            GeneralName::IPAddress(bytes) => Some(address(bytes)?.to_string()),
            _ => None,
        })
    }

    /// Its subject's common name, or else its first URI name.
    pub fn identity(&self) -> Option<String> {
        let parsed = self.parsed();
        let common_name = parsed.subject().iter_common_name().next();
        common_name.and_then(|name| name.as_str().ok()).map(str::to_owned).or_else(|| {
            let uris = self.alternative_names(|name| match name {
                GeneralName::URI(uri) => Some((*uri).to_owned()),
                _ => None,
            });
            uris.into_iter().next()
        })
    }

    fn alternative_names(&self, pick: impl Fn(&GeneralName) -> Option<String>) -> Vec<String> {
        let parsed = self.parsed();
        let extension = parsed.subject_alternative_name().ok().flatten();
        extension.iter().flat_map(|names| &names.value.general_names).filter_map(pick).collect()
    }

    pub(crate) fn public_key(&self) -> Result<PublicKey, Finding> {
        PublicKey::from_info(&self.public_key_info()).map_err(|why| self.error(why))
    }

    /// Whether the appliance can verify its key's signatures. It makes none with P-521 itself.
    pub(crate) fn check_key_verifies(&self) -> Result<(), Finding> {
        match signature::curve_of(self.parsed().public_key()) {
            Some(Curve::P521) => Ok(()),
            Some(Curve::P256 | Curve::P384) | None => self.public_key().map(drop),
        }
    }

    pub(crate) fn id(&self) -> CertificateId {
        let parsed = self.parsed();
        certificate_id(parsed.issuer(), parsed.raw_serial())
    }

    /// What the appliance knows an authority by: its name and its key.
    pub(crate) fn authority_mark(&self) -> Mark {
        Mark::authority(&self.der)
    }

    /// Whether both certify one name and key.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.authority_mark() == other.authority_mark()
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        let parsed = self.parsed();
        parsed.issuer().as_raw() == parsed.subject().as_raw()
    }

    /// That of the certificate with this serial number, which this one has issued.
    pub(crate) fn id_of_issued(&self, serial: &[u8]) -> CertificateId {
        certificate_id(self.parsed().subject(), serial)
    }

    pub(crate) fn subject(&self) -> String {
        self.parsed().subject().to_string()
    }

    pub(crate) fn subject_der(&self) -> Vec<u8> {
        self.parsed().subject().as_raw().to_vec()
    }

    pub(crate) fn key_identifier(&self) -> Option<Vec<u8>> {
        self.parsed().iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.to_vec()),
            _ => None,
        })
    }

    pub(crate) fn not_before(&self) -> OffsetDateTime {
        self.parsed().validity().not_before.to_datetime()
    }

    pub fn not_after(&self) -> OffsetDateTime {
        self.parsed().validity().not_after.to_datetime()
    }

    pub(crate) fn is_version_1(&self) -> bool {
        self.parsed().version() == X509Version::V1
    }

    /// Whether it may sign certificates (RFC 5280, 4.2.1.3 and 4.2.1.9). Version 1 has no way to
    /// say so, and there a certificate that signs itself is taken for an authority.
    pub(crate) fn is_authority(&self) -> bool {
        if self.is_version_1() {
            return self.is_issued_by(self);
        }
        let parsed = self.parsed();
        let may_sign = parsed.key_usage().is_ok_and(|u| u.is_none_or(|u| u.value.key_cert_sign()));
        parsed.is_ca() && may_sign
    }

    pub(crate) fn has_key_usage(&self) -> bool {
        matches!(self.parsed().key_usage(), Ok(Some(_)))
    }

    pub(crate) fn may_sign_authorities(&self) -> bool {
        let parsed = self.parsed();
        let constraints = parsed.basic_constraints().ok().flatten();
        self.is_authority() && constraints.is_none_or(|it| it.value.path_len_constraint != Some(0))
    }

    pub(crate) fn may_log_in(&self) -> bool {
        let parsed = self.parsed();
        parsed.extended_key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.client_auth))
    }

    pub(crate) fn may_serve(&self) -> bool {
        let parsed = self.parsed();
        let usage = parsed.extended_key_usage();
        usage.is_ok_and(|usage| usage.is_none_or(|u| u.value.server_auth || u.value.any))
    }

    /// Whether it names `issuer`, and that one's signature has been verified.
    pub(crate) fn is_issued_by(&self, issuer: &Self) -> bool {
        self.parsed().issuer().as_raw() == issuer.parsed().subject().as_raw()
            && self.is_signed_by(issuer)
    }

    pub(crate) fn is_signed_by(&self, issuer: &Self) -> bool {
        self.verify_signature(issuer).is_ok()
    }

    pub(super) fn verify_signature(&self, issuer: &Self) -> Result<(), SignatureError> {
        let own = self.parsed();
        signature::verify(
            issuer.parsed().public_key(),
            &own.signature_algorithm,
            &own.signature_value,
            own.tbs_certificate.as_ref(),
        )
    }

    /// A fault at this certificate's place. `message` continues a sentence about it.
    pub(crate) fn error(&self, message: impl Display) -> Finding {
        Finding::error(&self.file, self.describe(message)).on_line(self.line)
    }

    pub(crate) fn warning(&self, message: impl Display) -> Finding {
        Finding::warning(&self.file, self.describe(message)).on_line(self.line)
    }

    fn describe(&self, message: impl Display) -> String {
        format!("the certificate \"{}\" {message}", self.parsed().subject())
    }
}

pub(super) fn certificate_id(issuer: &X509Name<'_>, serial: &[u8]) -> CertificateId {
    let (_, name) = Any::from_der(issuer.as_raw()).expect("it has been parsed");
    CertificateId::new(name.data, serial)
}
