//! What a client has offered, for `bulkhead why` to say when nothing of it is accepted.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::framing;
use crate::hello::ClientHello;

/// RFC 8446, 4.2.1.
const SUPPORTED_VERSIONS: u16 = 43;
const SSL_3: u16 = 0x0300;
const TLS_1_2: u16 = 0x0303;
const TLS_1_3: u16 = 0x0304;

/// The cipher suites that are supported, by their numbers in IANA's registry.
const OF_TLS_1_3: [u16; 3] = [0x1301, 0x1302, 0x1303];
const WITH_ECDSA: [u16; 3] = [0xc02b, 0xc02c, 0xcca9];
const WITH_RSA: [u16; 3] = [0xc02f, 0xc030, 0xcca8];

/// A name for some suites that are not, and a test for them.
type Family = (&'static str, fn(u16) -> bool);

#[rustfmt::skip]
const FAMILIES: [Family; 5] = [
    ("CBC", |suite| matches!(suite,
        0x06..=0x16 | 0x2f..=0x3a | 0x3c..=0x46 | 0x67..=0x6d | 0x84..=0x89 | 0x8b..=0x8d
        | 0x8f..=0x91 | 0x93..=0x9b | 0xae | 0xaf | 0xb2 | 0xb3 | 0xb6 | 0xb7 | 0xba..=0xc5
        | 0xc003..=0xc005 | 0xc008..=0xc00a | 0xc00d..=0xc00f | 0xc012..=0xc014
        | 0xc017..=0xc02a | 0xc034..=0xc038 | 0xc03c..=0xc04f | 0xc072..=0xc079)),
    ("static RSA", |suite| matches!(suite,
        0x01..=0x0a | 0x2f | 0x35 | 0x3b..=0x3d | 0x41 | 0x84 | 0x96 | 0x9c | 0x9d | 0xba | 0xc0
        | 0xc03c | 0xc03d | 0xc050 | 0xc051 | 0xc07a | 0xc07b | 0xc09c | 0xc09d | 0xc0a0 | 0xc0a1)),
    ("DHE", |suite| matches!(suite,
        0x33 | 0x39 | 0x67 | 0x6b | 0x9e | 0x9f | 0xa2 | 0xa3 | 0xc09e | 0xc09f | 0xccaa)),
    ("CCM", |suite| matches!(suite, 0x1304 | 0x1305 | 0xc09c..=0xc0af)),
    ("PSK", |suite| matches!(suite, 0x8a..=0x95 | 0xa8..=0xb9 | 0xc033..=0xc03b | 0xccab..=0xccae)),
];

/// TLS_EMPTY_RENEGOTIATION_INFO_SCSV, which is no cipher suite (RFC 5746, 3.3).
const RENEGOTIATION_SIGNAL: u16 = 0xff;
const LISTED_SUITES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The highest.
    version: u16,
    /// Whether a suite is supported with the server's key, and whether one is with the other kind.
    has_usable_suite: bool,
    suits_other_key: bool,
    has_rsa_server: bool,
    families: [bool; FAMILIES.len()],
    first_suites: [Option<u16>; LISTED_SUITES + 1],
}

impl Offer {
    pub fn of(hello: &ClientHello<'_>, has_rsa_server: bool) -> Self {
        let listed = hello.extension(SUPPORTED_VERSIONS).and_then(|it| it.get(1..));
        let listed = framing::words(listed.unwrap_or_default());
        let version = listed.filter(|it| (SSL_3..=TLS_1_3).contains(it)).max();
        let version = version.unwrap_or(hello.legacy_version().min(TLS_1_2));
        let has = |wanted: [u16; 3]| hello.cipher_suites().any(|it| wanted.contains(&it));
        let (own, other) =
            if has_rsa_server { (WITH_RSA, WITH_ECDSA) } else { (WITH_ECDSA, WITH_RSA) };
        let mut suites = hello.cipher_suites().filter(|&it| it != RENEGOTIATION_SIGNAL);
        Self {
            version,
            has_usable_suite: has(if version == TLS_1_3 { OF_TLS_1_3 } else { own }),
            suits_other_key: version == TLS_1_2 && has(other),
            has_rsa_server,
            families: FAMILIES.map(|(_, is_one)| hello.cipher_suites().any(is_one)),
            first_suites: core::array::from_fn(|_| suites.next()),
        }
    }

    pub fn is_below_tls_1_2(&self) -> bool {
        self.version < TLS_1_2
    }

    /// What it was, and what would let the client in. It fits the 128 bytes that `why` keeps.
    pub fn explain(&self, allows_tls_1_2: bool) -> String {
        let version = match self.version.checked_sub(SSL_3 + 1) {
            Some(minor) => format!("TLS 1.{minor}"),
            None => "SSL".into(),
        };
        if self.is_below_tls_1_2() || !(self.has_usable_suite || self.suits_other_key) {
            format!("it offered {version} with {}; it needs a TLS proxy", self.suites())
        } else if !self.has_usable_suite {
            let key = if self.has_rsa_server { "ECDSA" } else { "RSA" };
            format!("it offered {version} with {}; it needs an {key} tls.key", self.suites())
        } else if self.version == TLS_1_2 && !allows_tls_1_2 {
            format!("it offered {version}; tls.min_version = \"1.2\" lets it in")
        } else {
            format!("it offered {version} and a cipher that fits, but no group or signature scheme")
        }
    }

    fn suites(&self) -> String {
        let families = FAMILIES.iter().zip(self.families).filter(|(_, is_offered)| *is_offered);
        let mut names = Vec::from_iter(families.map(|((name, _), _)| *name)).join(", ");
        if names.is_empty() {
            names = "the".into();
        }
        let [listed @ .., next] = self.first_suites;
        let numbers = listed.iter().flatten().map(|suite| format!("{suite:04X}"));
        let numbers = Vec::from_iter(numbers.chain(next.map(|_| "...".into()))).join(" ");
        format!("{names} ciphers ({numbers})")
    }
}
