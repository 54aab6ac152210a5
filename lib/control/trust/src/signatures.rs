//! The signatures that a certificate may have, and how many one client can have checked.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use rustls_pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};
use webpki::ring as by_ring;

use crate::ecdsa::{Curve, Ecdsa, Hash};
use crate::version_1::Upgraded;

pub static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 19] = [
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
    &Ecdsa(Curve::P256, Hash::Sha512),
    &Ecdsa(Curve::P384, Hash::Sha512),
    &Ecdsa(Curve::P521, Hash::Sha256),
    &Ecdsa(Curve::P521, Hash::Sha384),
    &Ecdsa(Curve::P521, Hash::Sha512),
];

/// [`Ecdsa`] is several times slower than ring, and webpki lets a stranger's chain cost 100 checks.
/// The longest path has 7 signatures.
const MAX_SLOW_CHECKS: u8 = 12;

/// The signature checks for one client's chain.
#[derive(Debug)]
pub(crate) struct Checks<'a> {
    upgraded: Option<&'a Upgraded<'a>>,
    slow_checks_left: AtomicU8,
}

impl<'a> Checks<'a> {
    pub fn new(upgraded: Option<&'a Upgraded<'a>>) -> Self {
        Self { upgraded, slow_checks_left: AtomicU8::new(MAX_SLOW_CHECKS) }
    }

    pub fn algorithms(&self) -> [Check<'_>; 19] {
        ALGORITHMS.map(|algorithm| Check { algorithm, checks: self })
    }
}

#[derive(Debug)]
pub(crate) struct Check<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    checks: &'a Checks<'a>,
}

impl SignatureVerificationAlgorithm for Check<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Checks { upgraded, slow_checks_left } = self.checks;
        if self.public_key_alg_id() == alg_id::ECDSA_P521
            || self.signature_alg_id() == alg_id::ECDSA_SHA512
        {
            let taken = slow_checks_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            taken.map_err(|_| InvalidSignature)?;
        }
        let message = upgraded.map_or(message, |it| it.as_signed(message));
        self.algorithm.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
