//! The server's key, and the one thing that it signs.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_ipc::messages::tls::{SIGNED_PREFIX, Scheme};
use ring::digest::{SHA256_OUTPUT_LEN, SHA384_OUTPUT_LEN};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaEncoding, RsaKeyPair};

pub enum ServerKey {
    P256(EcdsaKeyPair),
    P384(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl ServerKey {
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let ecdsa = |curve| EcdsaKeyPair::from_pkcs8(curve, der, &SystemRandom::new());
        (ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING).map(Self::P256))
            .or_else(|_| ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING).map(Self::P384))
            // OpenSSL leaves the public half out of an Ed25519 key.
            .or_else(|_| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).map(Self::Ed25519))
            .or_else(|_| RsaKeyPair::from_pkcs8(der).map(Self::Rsa))
            .ok()
    }

    /// Signs a server's CertificateVerify. The caller chooses only the hash at its end, so the
    /// signature is worth nothing as a certificate, a client's proof or anything else.
    pub fn sign_handshake(&self, scheme: Scheme, transcript_hash: &[u8]) -> Option<Vec<u8>> {
        if ![SHA256_OUTPUT_LEN, SHA384_OUTPUT_LEN].contains(&transcript_hash.len()) {
            return None;
        }
        let content = [SIGNED_PREFIX[0], SIGNED_PREFIX[1], transcript_hash].concat();
        let random = SystemRandom::new();
        let rsa = |key: &RsaKeyPair, padding: &'static dyn RsaEncoding| {
            let mut signature = vec![0; key.public().modulus_len()];
            key.sign(padding, &random, &content, &mut signature).ok().map(|()| signature)
        };
        match (self, scheme) {
            (Self::P256(key), Scheme::EcdsaP256Sha256)
            | (Self::P384(key), Scheme::EcdsaP384Sha384) => {
                Some(key.sign(&random, &content).ok()?.as_ref().to_vec())
            }
            (Self::Ed25519(key), Scheme::Ed25519) => Some(key.sign(&content).as_ref().to_vec()),
            (Self::Rsa(key), Scheme::RsaPssSha256) => rsa(key, &signature::RSA_PSS_SHA256),
            (Self::Rsa(key), Scheme::RsaPssSha384) => rsa(key, &signature::RSA_PSS_SHA384),
            (Self::Rsa(key), Scheme::RsaPssSha512) => rsa(key, &signature::RSA_PSS_SHA512),
            _ => None,
        }
    }
}
