//! Whether a server's certificate is the one that a link expects. Paths are checked by webpki.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Debug};
use core::net::{Ipv4Addr, Ipv6Addr};

use bulkhead_settings::{LinkInstance, Links, TrustAnchor};
use bulkhead_trust::{MAX_INTERMEDIATES, fields, names, possible_issuers};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{self, CertificateDer, IpAddr, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme as Scheme};
use webpki::{EndEntityCert, KeyUsage, ring as by_ring};

use crate::failure::{Distrust, Failure};
use crate::notes::SharedNotes;

/// Only what ring has. Public authorities do not use P-521, which would double this program's size.
pub static SIGNATURES: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: &[
        by_ring::ECDSA_P256_SHA256,
        by_ring::ECDSA_P256_SHA384,
        by_ring::ECDSA_P384_SHA256,
        by_ring::ECDSA_P384_SHA384,
        by_ring::ED25519,
        by_ring::RSA_PKCS1_2048_8192_SHA256,
        by_ring::RSA_PKCS1_2048_8192_SHA384,
        by_ring::RSA_PKCS1_2048_8192_SHA512,
        by_ring::RSA_PKCS1_2048_8192_SHA256_ABSENT_PARAMS,
        by_ring::RSA_PKCS1_2048_8192_SHA384_ABSENT_PARAMS,
        by_ring::RSA_PKCS1_2048_8192_SHA512_ABSENT_PARAMS,
        by_ring::RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
        by_ring::RSA_PSS_2048_8192_SHA384_LEGACY_KEY,
        by_ring::RSA_PSS_2048_8192_SHA512_LEGACY_KEY,
    ],
    // TLS 1.3 takes only the first of each list. In TLS 1.2, a scheme names no curve.
    mapping: &[
        (Scheme::ECDSA_NISTP256_SHA256, &[by_ring::ECDSA_P256_SHA256, by_ring::ECDSA_P384_SHA256]),
        (Scheme::ECDSA_NISTP384_SHA384, &[by_ring::ECDSA_P384_SHA384, by_ring::ECDSA_P256_SHA384]),
        (Scheme::ED25519, &[by_ring::ED25519]),
        (Scheme::RSA_PSS_SHA256, &[by_ring::RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA384, &[by_ring::RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA512, &[by_ring::RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
        (Scheme::RSA_PKCS1_SHA256, &[by_ring::RSA_PKCS1_2048_8192_SHA256]),
        (Scheme::RSA_PKCS1_SHA384, &[by_ring::RSA_PKCS1_2048_8192_SHA384]),
        (Scheme::RSA_PKCS1_SHA512, &[by_ring::RSA_PKCS1_2048_8192_SHA512]),
    ],
};

pub struct Verifier {
    pub links: Arc<Links>,
    pub instance: LinkInstance,
    pub notes: Arc<SharedNotes>,
}

impl Verifier {
    fn verify(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Distrust> {
        if intermediates.len() > MAX_INTERMEDIATES {
            return Err(Distrust::LongChain);
        }
        let link = self.links.of(self.instance);
        let authorities = link.map_or(&[][..], |link| self.links.authorities_of(link));
        let explain = |error| explain(error, own, intermediates);
        let parsed = EndEntityCert::try_from(own).map_err(explain)?;
        if authorities.iter().any(|authority| is_itself(authority, own)) {
            check_dates(own, now.as_secs())?;
        } else {
            let anchors = Vec::from_iter(authorities.iter().map(borrow));
            let (issuers, usage) = (possible_issuers(intermediates), KeyUsage::server_auth());
            (parsed.verify_for_usage(SIGNATURES.all, &anchors, &issuers, now, usage, None, None))
                .map_err(explain)?;
        }
        parsed.verify_is_valid_for_subject_name(name).map_err(explain)
    }
}

fn borrow(authority: &TrustAnchor) -> pki_types::TrustAnchor<'_> {
    pki_types::TrustAnchor {
        subject: authority.subject[..].into(),
        subject_public_key_info: authority.subject_public_key_info[..].into(),
        name_constraints: authority.name_constraints.as_deref().map(Into::into),
    }
}

/// Whether the server shows the authority's own certificate, as one with a self-signed certificate
/// does. It then proves that it has the key with which it could have issued any other, unless the
/// authority may issue only some names.
fn is_itself(authority: &TrustAnchor, own: &CertificateDer<'_>) -> bool {
    authority.name_constraints.is_none()
        && fields::subject(own) == Some(&authority.subject)
        && webpki::anchor_from_trusted_cert(own)
            .is_ok_and(|it| *it.subject_public_key_info == *authority.subject_public_key_info)
}

fn check_dates(own: &[u8], now: u64) -> Result<(), Distrust> {
    let validity = fields::validity(own).ok_or(Distrust::Other(webpki::Error::BadDerTime))?;
    match validity.into_inner() {
        (start, _) if now < start => Err(Distrust::NotYetValid { start, now }),
        (_, end) if now > end => Err(Distrust::Expired { end, now }),
        _ => Ok(()),
    }
}

fn explain(error: webpki::Error, own: &[u8], intermediates: &[CertificateDer<'_>]) -> Distrust {
    use webpki::Error as Why;
    match error {
        Why::UnknownIssuer | Why::CaUsedAsEndEntity if fields::is_self_issued(own) => {
            Distrust::SelfSigned
        }
        Why::UnknownIssuer => {
            let last = intermediates.last().map_or(own, |it| &it[..]);
            Distrust::UnknownAuthority(names::issuer(last))
        }
        Why::CertExpired { time, not_after } => {
            Distrust::Expired { end: not_after.as_secs(), now: time.as_secs() }
        }
        Why::CertNotValidYet { time, not_before } => {
            Distrust::NotYetValid { start: not_before.as_secs(), now: time.as_secs() }
        }
        Why::CertNotValidForName(names) => Distrust::WrongName {
            expected: text_of(&names.expected),
            presented: names.presented.iter().filter_map(|it| host(it)).collect(),
        },
        Why::InvalidSignatureForPublicKey => Distrust::BadSignature,
        Why::UnsupportedCertVersion => Distrust::OldVersion,
        Why::CaUsedAsEndEntity => Distrust::IsAuthority,
        Why::RequiredEkuNotFoundContext(_) => Distrust::WrongPurpose,
        Why::UnsupportedSignatureAlgorithmContext(_)
        | Why::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            Distrust::UnsupportedAlgorithm
        }
        other => Distrust::Other(other),
    }
}

fn text_of(name: &ServerName<'_>) -> String {
    match name {
        ServerName::DnsName(name) => name.as_ref().into(),
        ServerName::IpAddress(IpAddr::V4(address)) => Ipv4Addr::from(*address.as_ref()).to_string(),
        ServerName::IpAddress(IpAddr::V6(address)) => Ipv6Addr::from(*address.as_ref()).to_string(),
        other => format!("{other:?}"),
    }
}

/// webpki writes each of a certificate's names with its kind.
fn host(name: &str) -> Option<String> {
    let name = name.strip_prefix("DnsName(").or_else(|| name.strip_prefix("IpAddress("))?;
    Some(name.trim_matches(['"', ')']).into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Err(distrust) = self.verify(end_entity, intermediates, server_name, now) {
            let error = distrust.for_the_alert();
            self.notes.lock().failure = Some(Failure::Certificate(distrust));
            return Err(error.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &SIGNATURES)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &SIGNATURES)
    }

    fn supported_verify_schemes(&self) -> Vec<Scheme> {
        SIGNATURES.supported_schemes()
    }
}

impl Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Verifier").finish_non_exhaustive()
    }
}
