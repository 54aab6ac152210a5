//! Why a handshake has failed, in words for the operator.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{self, Display};

use bulkhead_ipc::abi::Timestamp;
use bulkhead_protocol_net::tls_client::{MAX_CHAIN_BYTES, MAX_FAILURE_BYTES, MAX_HANDSHAKE_BYTES};
use bulkhead_trust::MAX_INTERMEDIATES;
use rustls::{CertificateError, Error, PeerIncompatible};

/// 2025-01-01. This program is younger, so an earlier time is that of a clock that was never set.
const EARLIEST_UNIX_S: u64 = 1_735_689_600;

/// Of a server's own text, so that the advice after it still fits.
const MAX_NAME_CHARACTERS: usize = 64;
const MAX_NAMES: usize = 3;

#[derive(Clone)]
pub enum Failure {
    Certificate(Distrust),
    Tls(Error),
    TooLarge,
    UnusableName(String),
    LongChain,
    NoSignature,
    SettingsChanged,
    Snapshot,
    OutOfMemory,
    Internal,
}

/// What is wrong with a server's certificate. Times are Unix times in seconds.
#[derive(Clone)]
pub enum Distrust {
    /// With the common name of the issuer at which the chain ends.
    UnknownAuthority(Option<String>),
    SelfSigned,
    WrongName {
        expected: String,
        presented: Vec<String>,
    },
    Expired {
        end: u64,
        now: u64,
    },
    NotYetValid {
        start: u64,
        now: u64,
    },
    BadSignature,
    OldVersion,
    IsAuthority,
    WrongPurpose,
    UnsupportedAlgorithm,
    LongChain,
    Other(webpki::Error),
}

impl Failure {
    /// It is printable ASCII, whatever a server has put into its certificate.
    pub fn sentence(&self) -> String {
        let printable = |it| if (' '..='~').contains(&it) { it } else { '?' };
        self.to_string().chars().map(printable).take(MAX_FAILURE_BYTES).collect()
    }
}

impl Distrust {
    pub fn for_the_alert(&self) -> CertificateError {
        match self {
            Self::UnknownAuthority(_) | Self::SelfSigned => CertificateError::UnknownIssuer,
            Self::WrongName { .. } => CertificateError::NotValidForName,
            Self::Expired { .. } => CertificateError::Expired,
            Self::NotYetValid { .. } => CertificateError::NotValidYet,
            Self::BadSignature => CertificateError::BadSignature,
            Self::WrongPurpose => CertificateError::InvalidPurpose,
            Self::OldVersion
            | Self::IsAuthority
            | Self::UnsupportedAlgorithm
            | Self::LongChain
            | Self::Other(_) => CertificateError::BadEncoding,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Certificate(distrust) => distrust.fmt(f),
            Self::Tls(Error::PeerIncompatible(
                PeerIncompatible::ServerDoesNotSupportTls12Or13
                | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
            )) => f.write_str("the server speaks neither TLS 1.3 nor TLS 1.2; turn one of them on there"),
            Self::Tls(Error::InvalidCertificate(_)) => f.write_str(
                "the server did not prove that it has its certificate's key, or that key is too weak; RSA needs 2048 bits",
            ),
            Self::Tls(error) => write!(f, "the server broke the rules of the TLS handshake ({error})"),
            Self::TooLarge => write!(
                f,
                "the server's TLS handshake is longer than {} KiB; have it send fewer certificates, or name fewer authorities",
                MAX_HANDSHAKE_BYTES / 1024
            ),
            Self::UnusableName(name) => {
                write!(f, "no certificate can be for the name {name}; set `server_name`")
            }
            Self::LongChain => {
                write!(f, "the link's own certificates take more than {} KiB", MAX_CHAIN_BYTES / 1024)
            }
            Self::NoSignature => f.write_str(
                "signer did not sign with the link's key; see its lines in the log, and check `key`",
            ),
            Self::SettingsChanged => f.write_str("the settings changed during the TLS handshake"),
            Self::Snapshot => f.write_str("the machine was restored from a snapshot during the TLS handshake"),
            Self::OutOfMemory => f.write_str(
                "tls-client has no memory for the server's TLS handshake; have it send fewer certificates, or name fewer authorities",
            ),
            Self::Internal => f.write_str("tls-client has lost the handshake"),
        }
    }
}

impl Display for Distrust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ITS: &str = "the server's certificate";
        const CUT: usize = MAX_NAME_CHARACTERS;
        match self {
            Self::UnknownAuthority(issuer) => {
                write!(f, "{ITS} is from an unknown authority")?;
                issuer.iter().try_for_each(|name| write!(f, ", \"{name:.CUT$}\""))?;
                f.write_str("; name that authority's certificate in `authority`, or have the server send its intermediates")
            }
            Self::SelfSigned => write!(
                f,
                "{ITS} is self-signed, so its authority is unknown; to trust it, name a copy of it in `authority`"
            ),
            Self::WrongName { expected, presented } if presented.is_empty() => write!(
                f,
                "{ITS} has no subjectAltName, and a common name does not count; issue it again for the name {expected}"
            ),
            Self::WrongName { expected, presented } => {
                write!(f, "{ITS} is not for the name {expected:.CUT$}, but for ")?;
                for (index, name) in presented.iter().take(MAX_NAMES).enumerate() {
                    write!(f, "{}{name:.CUT$}", if index == 0 { "" } else { ", " })?;
                }
                if presented.len() > MAX_NAMES {
                    write!(f, " and {} more", presented.len() - MAX_NAMES)?;
                }
                f.write_str("; use such a name in `to` or `server_name`")
            }
            &Self::Expired { end, now } => write!(
                f,
                "{ITS}, or one of its chain, expired at {}, and it is now {}; renew it",
                Timestamp(end),
                Timestamp(now)
            ),
            &Self::NotYetValid { now, .. } if now < EARLIEST_UNIX_S => write!(
                f,
                "the appliance's clock is not set yet (it says {}), so {ITS} cannot be checked; set the machine's clock, or `time.servers`",
                Timestamp(now)
            ),
            &Self::NotYetValid { start, now } => write!(
                f,
                "{ITS}, or one of its chain, is not valid before {}, and the appliance's clock says {}; check the clock",
                Timestamp(start),
                Timestamp(now)
            ),
            Self::BadSignature => write!(
                f,
                "{ITS} has the name of a trusted authority, but not its signature; if that authority has a new key, update `authority`"
            ),
            Self::OldVersion => write!(
                f,
                "{ITS}, or one of its chain, is not X.509 version 3; issue it again, with a subjectAltName"
            ),
            Self::IsAuthority => write!(
                f,
                "{ITS} is an authority's (CA:TRUE); issue it again without that, or name it in `authority`"
            ),
            Self::WrongPurpose => write!(
                f,
                "{ITS} is not for servers; issue it again with the extended key usage serverAuth"
            ),
            Self::UnsupportedAlgorithm => write!(
                f,
                "{ITS} is signed with an algorithm that is not supported; use P-256, P-384, Ed25519 or RSA, with SHA-256 or SHA-384"
            ),
            Self::LongChain => {
                write!(f, "the server sent more than {MAX_INTERMEDIATES} intermediate certificates")
            }
            Self::Other(error) => write!(f, "{ITS} is not valid ({error})"),
        }
    }
}
