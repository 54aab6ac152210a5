//! Keeps rustls's transcript equal to the messages on the wire, where it has seen others.
//!
//! rustls cannot be told to ignore an extension, or to send one that it does not know. So a name is
//! hidden from it in the ClientHello, and the answer to a request for small records is added to its
//! flight afterwards. Such a handshake uses the cipher suites of this module, whose hash undoes the
//! first change and makes the second. The signatures, the keys and both Finished messages so cover
//! exactly the bytes on the wire. A mistake here fails the handshake at the client's Finished.
//!
//! This relies on rustls hashing whole messages, apart from the start of a ClientHello for a binder.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::crypto::ring::cipher_suite as by_ring;
use rustls::{SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};

use crate::framing;
use crate::hello::{self, ClientHello};
use crate::record_limit::{Request, Version};

/// Turns the messages that rustls has seen into those on the wire, in their order.
#[derive(Clone, Copy)]
struct Translation {
    version: Version,
    /// That of the last ClientHello.
    request: Option<Request>,
}

impl Translation {
    fn translate(&mut self, seen: &[u8], mut take: impl FnMut(&[u8])) {
        for message in framing::messages(seen) {
            if let Some(hello) = ClientHello::parse(message) {
                self.request = Request::of(&hello).ok().flatten();
                take(&hello::reveal(message));
            } else {
                let answered = self.request.and_then(|it| it.answered_in(message, self.version));
                take(answered.as_deref().unwrap_or(message));
            }
        }
    }
}

/// What a client of TLS 1.2 has signed, where rustls takes it for `seen` (RFC 5246, 7.4.8).
pub fn signed_by_client(seen: &[u8]) -> Vec<u8> {
    let mut signed = Vec::with_capacity(seen.len() + 8);
    let mut translation = Translation { version: Version::Tls12, request: None };
    translation.translate(seen, |message| signed.extend_from_slice(message));
    signed
}

/// The hash of one of ring's suites, over the translated messages.
struct TranslatingHash(&'static SupportedCipherSuite);

impl TranslatingHash {
    fn parts(&self) -> (&'static dyn Hash, Version) {
        match self.0 {
            SupportedCipherSuite::Tls12(suite) => (suite.common.hash_provider, Version::Tls12),
            SupportedCipherSuite::Tls13(suite) => (suite.common.hash_provider, Version::Tls13),
        }
    }
}

impl Hash for TranslatingHash {
    fn start(&self) -> Box<dyn Context> {
        let (hash, version) = self.parts();
        let translation = Translation { version, request: None };
        Box::new(Transcript { hash: hash.start(), translation })
    }

    /// This is never asked of a transcript.
    fn hash(&self, data: &[u8]) -> Output {
        self.parts().0.hash(data)
    }

    fn output_len(&self) -> usize {
        self.parts().0.output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.parts().0.algorithm()
    }
}

struct Transcript {
    hash: Box<dyn Context>,
    translation: Translation,
}

impl Context for Transcript {
    fn fork_finish(&self) -> Output {
        self.hash.fork_finish()
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(Self { hash: self.hash.fork(), translation: self.translation })
    }

    fn finish(self: Box<Self>) -> Output {
        self.hash.finish()
    }

    fn update(&mut self, seen: &[u8]) {
        self.translation.translate(seen, |message| self.hash.update(message));
    }
}

/// One of ring's suites, with a [`TranslatingHash`].
macro_rules! translating {
    ($version:ident, $type:ident, $name:ident) => {{
        static HASH: TranslatingHash = TranslatingHash(&by_ring::$name);
        static SUITE: $type = match by_ring::$name {
            SupportedCipherSuite::$version(suite) => $type {
                common: CipherSuiteCommon { hash_provider: &HASH, ..suite.common },
                ..*suite
            },
            _ => panic!("the suite is of the other version"),
        };
        SupportedCipherSuite::$version(&SUITE)
    }};
}

pub static SUITES: [SupportedCipherSuite; 9] = [
    translating!(Tls13, Tls13CipherSuite, TLS13_AES_128_GCM_SHA256),
    translating!(Tls13, Tls13CipherSuite, TLS13_AES_256_GCM_SHA384),
    translating!(Tls13, Tls13CipherSuite, TLS13_CHACHA20_POLY1305_SHA256),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    translating!(Tls12, Tls12CipherSuite, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];
