//! Verifies the signature of a certificate, a revocation list or a signing request.

use bulkhead_trust::{Curve, Ecdsa, Hash};
use rustls_pki_types::SignatureVerificationAlgorithm;
use x509_parser::asn1_rs::BitString;
use x509_parser::error::X509Error;
use x509_parser::oid_registry::{
    OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, OID_SIG_ECDSA_WITH_SHA256,
    OID_SIG_ECDSA_WITH_SHA384, OID_SIG_ECDSA_WITH_SHA512,
};
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo};

/// Continues a sentence about what is signed.
pub(super) const UNSUPPORTED_ALGORITHM: &str = "has a signature that cannot be verified; have it \
    signed with Ed25519, or with SHA-256, SHA-384 or SHA-512 and RSA, P-256, P-384 or P-521";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SignatureError {
    Wrong,
    /// It may be right or wrong.
    UnsupportedAlgorithm,
}

pub(super) fn verify(
    key: &SubjectPublicKeyInfo<'_>,
    algorithm: &AlgorithmIdentifier<'_>,
    signature: &BitString<'_>,
    signed: &[u8],
) -> Result<(), SignatureError> {
    match x509_parser::verify::verify_signature(key, algorithm, signature, signed) {
        Ok(()) => Ok(()),
        Err(X509Error::SignatureUnsupportedAlgorithm) => {
            verify_ecdsa(key, algorithm, &signature.data, signed)
        }
        Err(_) => Err(SignatureError::Wrong),
    }
}

/// For what ring lacks: ECDSA with SHA-512, and P-521.
fn verify_ecdsa(
    key: &SubjectPublicKeyInfo<'_>,
    algorithm: &AlgorithmIdentifier<'_>,
    signature: &[u8],
    signed: &[u8],
) -> Result<(), SignatureError> {
    let hash = match &algorithm.algorithm {
        it if *it == OID_SIG_ECDSA_WITH_SHA256 => Hash::Sha256,
        it if *it == OID_SIG_ECDSA_WITH_SHA384 => Hash::Sha384,
        it if *it == OID_SIG_ECDSA_WITH_SHA512 => Hash::Sha512,
        _ => return Err(SignatureError::UnsupportedAlgorithm),
    };
    let curve = curve_of(key).ok_or(SignatureError::UnsupportedAlgorithm)?;
    let verified =
        Ecdsa(curve, hash).verify_signature(&key.subject_public_key.data, signed, signature);
    verified.map_err(|_| SignatureError::Wrong)
}

pub(super) fn curve_of(key: &SubjectPublicKeyInfo<'_>) -> Option<Curve> {
    match key.algorithm.parameters.as_ref()?.as_oid().ok()? {
        curve if curve == OID_EC_P256 => Some(Curve::P256),
        curve if curve == OID_NIST_EC_P384 => Some(Curve::P384),
        curve if curve == OID_NIST_EC_P521 => Some(Curve::P521),
        _ => None,
    }
}
