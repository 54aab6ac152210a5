//! The signature schemes of a key that only the signer has.

use bulkhead_protocol_net::tls::Scheme;
use bulkhead_settings::KeyKind;
use rustls::{SignatureAlgorithm, SignatureScheme};

pub fn choose(kind: KeyKind, offered: &[SignatureScheme]) -> Option<Scheme> {
    let schemes: &[Scheme] = match kind {
        KeyKind::EcdsaP256 => &[Scheme::EcdsaP256Sha256],
        KeyKind::EcdsaP384 => &[Scheme::EcdsaP384Sha384],
        KeyKind::Ed25519 => &[Scheme::Ed25519],
        KeyKind::Rsa => &[
            Scheme::RsaPssSha256,
            Scheme::RsaPssSha384,
            Scheme::RsaPssSha512,
            Scheme::RsaPkcs1Sha256,
            Scheme::RsaPkcs1Sha384,
            Scheme::RsaPkcs1Sha512,
        ],
    };
    schemes.iter().copied().find(|&scheme| offered.contains(&on_the_wire(scheme)))
}

pub fn algorithm(kind: KeyKind) -> SignatureAlgorithm {
    match kind {
        KeyKind::EcdsaP256 | KeyKind::EcdsaP384 => SignatureAlgorithm::ECDSA,
        KeyKind::Ed25519 => SignatureAlgorithm::ED25519,
        KeyKind::Rsa => SignatureAlgorithm::RSA,
    }
}

pub fn on_the_wire(scheme: Scheme) -> SignatureScheme {
    match scheme {
        Scheme::EcdsaP256Sha256 => SignatureScheme::ECDSA_NISTP256_SHA256,
        Scheme::EcdsaP384Sha384 => SignatureScheme::ECDSA_NISTP384_SHA384,
        Scheme::Ed25519 => SignatureScheme::ED25519,
        Scheme::RsaPssSha256 => SignatureScheme::RSA_PSS_SHA256,
        Scheme::RsaPssSha384 => SignatureScheme::RSA_PSS_SHA384,
        Scheme::RsaPssSha512 => SignatureScheme::RSA_PSS_SHA512,
        Scheme::RsaPkcs1Sha256 => SignatureScheme::RSA_PKCS1_SHA256,
        Scheme::RsaPkcs1Sha384 => SignatureScheme::RSA_PKCS1_SHA384,
        Scheme::RsaPkcs1Sha512 => SignatureScheme::RSA_PKCS1_SHA512,
    }
}
