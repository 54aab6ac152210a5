//! The key of a server or of a link, and the four things that it signs.
//!
//! No two of these forms overlap, and none is that of a certificate. So no request yields a signature
//! that is of use in another role, even where a link has been given the server's own key.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_protocol_net::tls::{SIGNED_PREFIX, Scheme};
use bulkhead_protocol_net::tls_client::CLIENT_SIGNED_PREFIX;
use ring::digest::{SHA256_OUTPUT_LEN, SHA384_OUTPUT_LEN};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaEncoding, RsaKeyPair};

/// Any ServerKeyExchange that is signed here is shorter, and any transcript with a client's
/// certificate is longer.
const MIN_TRANSCRIPT_BYTES: usize = 256;

pub enum PrivateKey {
    P256(EcdsaKeyPair),
    P384(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl PrivateKey {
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
        self.sign_hash(SIGNED_PREFIX, scheme, transcript_hash)
    }

    /// The same for a client's.
    pub fn sign_client_handshake(&self, scheme: Scheme, transcript_hash: &[u8]) -> Option<Vec<u8>> {
        self.sign_hash(CLIENT_SIGNED_PREFIX, scheme, transcript_hash)
    }

    /// Signs a client's CertificateVerify of TLS 1.2, which covers all messages so far. They are not
    /// parsed: it is enough that they begin as a ClientHello does, and as nothing else that is signed.
    pub fn sign_transcript(&self, scheme: Scheme, transcript: &[u8]) -> Option<Vec<u8>> {
        let is_transcript = matches!(transcript, [1, 0, _, _, 3, 3, ..]);
        (is_transcript && transcript.len() >= MIN_TRANSCRIPT_BYTES)
            .then(|| self.sign(scheme, transcript))?
    }

    fn sign_hash(
        &self,
        prefix: [&[u8]; 2],
        scheme: Scheme,
        transcript_hash: &[u8],
    ) -> Option<Vec<u8>> {
        use Scheme::{RsaPkcs1Sha256, RsaPkcs1Sha384, RsaPkcs1Sha512};

        if ![SHA256_OUTPUT_LEN, SHA384_OUTPUT_LEN].contains(&transcript_hash.len())
            || matches!(scheme, RsaPkcs1Sha256 | RsaPkcs1Sha384 | RsaPkcs1Sha512)
        {
            return None;
        }
        self.sign(scheme, &[prefix[0], prefix[1], transcript_hash].concat())
    }

    /// Signs a PrivateKeyExchange of TLS 1.2. Its fixed length, and the fixed bytes after the
    /// randoms, keep it from passing for anything that TLS 1.3 signs.
    pub fn sign_key_exchange(&self, scheme: Scheme, content: &[u8]) -> Option<Vec<u8>> {
        const RANDOMS_BYTES: usize = 64;
        // A named curve, which is X25519, P-256 or P-384, and the length of its points.
        let (head, share) = content.get(RANDOMS_BYTES..)?.split_first_chunk()?;
        let is_share = matches!(head, [3, 0, 29, 32] | [3, 0, 23, 65] | [3, 0, 24, 97]);
        (is_share && share.len() == head[3].into()).then(|| self.sign(scheme, content))?
    }

    fn sign(&self, scheme: Scheme, content: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        let rsa = |key: &RsaKeyPair, padding: &'static dyn RsaEncoding| {
            let mut signature = vec![0; key.public().modulus_len()];
            key.sign(padding, &random, content, &mut signature).ok().map(|()| signature)
        };
        match (self, scheme) {
            (Self::P256(key), Scheme::EcdsaP256Sha256)
            | (Self::P384(key), Scheme::EcdsaP384Sha384) => {
                Some(key.sign(&random, content).ok()?.as_ref().to_vec())
            }
            (Self::Ed25519(key), Scheme::Ed25519) => Some(key.sign(content).as_ref().to_vec()),
            (Self::Rsa(key), Scheme::RsaPssSha256) => rsa(key, &signature::RSA_PSS_SHA256),
            (Self::Rsa(key), Scheme::RsaPssSha384) => rsa(key, &signature::RSA_PSS_SHA384),
            (Self::Rsa(key), Scheme::RsaPssSha512) => rsa(key, &signature::RSA_PSS_SHA512),
            (Self::Rsa(key), Scheme::RsaPkcs1Sha256) => rsa(key, &signature::RSA_PKCS1_SHA256),
            (Self::Rsa(key), Scheme::RsaPkcs1Sha384) => rsa(key, &signature::RSA_PKCS1_SHA384),
            (Self::Rsa(key), Scheme::RsaPkcs1Sha512) => rsa(key, &signature::RSA_PKCS1_SHA512),
            _ => None,
        }
    }
}
