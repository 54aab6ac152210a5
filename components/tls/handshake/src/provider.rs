//! The signatures and key exchanges that a server's handshake may use.

use alloc::vec;

use bulkhead_trust::{ALGORITHMS, Curve, Ecdsa, Hash};
use rustls::SignatureScheme;
use rustls::crypto::ring::kx_group;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use webpki::ring as verify;

use crate::hybrid::X25519MlKem768;

pub static SIGNATURES: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    // On certificates.
    all: &ALGORITHMS,
    // Offered to clients. rustls never takes PKCS#1 for a TLS 1.3 handshake's own signature, and
    // there takes only the first of each list: in TLS 1.2, a scheme names no curve.
    mapping: &[
        (
            SignatureScheme::ECDSA_NISTP256_SHA256,
            &[
                verify::ECDSA_P256_SHA256,
                verify::ECDSA_P384_SHA256,
                &Ecdsa(Curve::P521, Hash::Sha256),
            ],
        ),
        (
            SignatureScheme::ECDSA_NISTP384_SHA384,
            &[
                verify::ECDSA_P384_SHA384,
                verify::ECDSA_P256_SHA384,
                &Ecdsa(Curve::P521, Hash::Sha384),
            ],
        ),
        (SignatureScheme::ED25519, &[verify::ED25519]),
        (SignatureScheme::RSA_PSS_SHA256, &[verify::RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (SignatureScheme::RSA_PSS_SHA384, &[verify::RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (SignatureScheme::RSA_PSS_SHA512, &[verify::RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
        (SignatureScheme::RSA_PKCS1_SHA256, &[verify::RSA_PKCS1_2048_8192_SHA256]),
        (SignatureScheme::RSA_PKCS1_SHA384, &[verify::RSA_PKCS1_2048_8192_SHA384]),
        (SignatureScheme::RSA_PKCS1_SHA512, &[verify::RSA_PKCS1_2048_8192_SHA512]),
        // Last, because it is the slowest.
        (
            SignatureScheme::ECDSA_NISTP521_SHA512,
            &[
                &Ecdsa(Curve::P521, Hash::Sha512),
                &Ecdsa(Curve::P256, Hash::Sha512),
                &Ecdsa(Curve::P384, Hash::Sha512),
            ],
        ),
    ],
};

pub fn provider() -> CryptoProvider {
    let groups = vec![&X25519MlKem768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    bulkhead_tls_provider::provider(groups, SIGNATURES)
}
