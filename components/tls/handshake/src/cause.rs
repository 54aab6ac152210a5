//! Why handshakes fail, and the count and the log of each reason.

use alloc::string::String;
use core::net::SocketAddr;

use bulkhead_ipc::admin::RejectionLog;
use bulkhead_ipc::{Instant, LogThrottle, Report};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_trust::Fault;
use rustls::{AlertDescription, CertificateError, Error, PeerIncompatible};

use crate::counters::RefusedHandshakes;

macro_rules! causes {
    ($($cause:ident, $($counter:ident).+, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause { $($cause),* }

        /// Each cause's words in the log.
        const CAUSES: &[&str] = &[$($text),*];

        impl Refusals {
            fn counter(&mut self, cause: Cause) -> &mut u64 {
                match cause {
                    $(Cause::$cause => &mut self.$($counter).+,)*
                }
            }
        }
    };
}

causes! {
    BadProxyHeader, counters.refused_proxy_header, "it is a listed proxy, but sent no valid PROXY header";
    NotAllowed, counters.refused_address, "its address is not in allow_from";
    NotTls, counters.refused_not_tls, "it does not speak TLS";
    Malformed, counters.refused_malformed, "it broke the TLS protocol";
    TooLarge, counters.refused_too_large, "its handshake is too large";
    OldVersion, counters.refused_old_version, "its TLS is older than tls.min_version";
    Incompatible, counters.refused_incompatible, "no cipher suite, group or signature scheme is in common";
    OtherProtocol, counters.refused_alpn, "its ALPN list lacks the listener's protocol";
    NoCertificate, counters.refused_no_certificate, "it showed no certificate";
    UnknownAuthority, counters.refused_unknown_authority, "its certificate is from an unknown authority";
    Expired, counters.refused_expired, "its certificate has expired";
    AuthorityOutOfDate, counters.refused_expired_authority, "its authority has expired, or is not valid yet";
    Revoked, counters.refused_revoked, "its certificate or its authority is revoked";
    NotYetValid, counters.refused_not_yet_valid, "its certificate is not valid yet; check the clocks";
    WrongPurpose, counters.refused_wrong_purpose, "its certificate is not for client authentication";
    BadSignature, counters.refused_bad_signature, "its certificate or its proof of the key is badly signed";
    OldCertificate, counters.refused_old_certificate, "its certificate is not X.509 version 3";
    BadCertificate, counters.refused_bad_certificate, "its certificate is malformed or not supported";
    NoIdentity, counters.refused_no_identity, "its certificate has no common name and no URI name";
    BadIdentity, counters.refused_bad_identity, "its certificate's name is ambiguous, too long or not text";
    PeerAlert, counters.refused_by_peer, "it sent an alert; it may not trust the server's certificate";
    PeerLeft, abandoned, "it left during the handshake";
    Timeout, counters.refused_timeout, "its handshake took too long";
    GaveWay, counters.refused_gave_way, "its place was needed for a newer handshake";
    Overloaded, counters.refused_overloaded, "there is no memory for its handshake";
    SignerFailed, counters.refused_signer_failed, "the signer gave no signature";
    Restored, counters.refused_restored, "its keys may come from a snapshot of the machine";
    Internal, counters.refused_internal, "of an internal error";
}

impl Cause {
    /// The alert for a client that is refused before rustls has seen it. Those that only took too
    /// long are reset instead, which leaves nothing behind in the netstack.
    pub fn early_alert(self) -> Option<AlertDescription> {
        match self {
            Self::NotTls => Some(AlertDescription::UnexpectedMessage),
            Self::TooLarge => Some(AlertDescription::RecordOverflow),
            Self::Overloaded => Some(AlertDescription::InternalError),
            _ => None,
        }
    }

    /// From this, rustls chooses the alert for a certificate that is refused.
    pub fn certificate_error(self) -> CertificateError {
        match self {
            Self::UnknownAuthority => CertificateError::UnknownIssuer,
            Self::Expired | Self::AuthorityOutOfDate => CertificateError::Expired,
            Self::NotYetValid => CertificateError::NotValidYet,
            Self::Revoked => CertificateError::Revoked,
            Self::WrongPurpose => CertificateError::InvalidPurpose,
            Self::BadSignature => CertificateError::BadSignature,
            _ => CertificateError::BadEncoding,
        }
    }
}

impl From<&Error> for Cause {
    fn from(error: &Error) -> Self {
        use PeerIncompatible::{
            SupportedVersionsExtensionRequired, Tls12NotOffered, Tls12NotOfferedOrEnabled,
        };
        match error {
            Error::NoCertificatesPresented => Self::NoCertificate,
            Error::InvalidCertificate(CertificateError::BadSignature) => Self::BadSignature,
            Error::InvalidCertificate(_) => Self::BadCertificate,
            Error::PeerIncompatible(
                SupportedVersionsExtensionRequired | Tls12NotOffered | Tls12NotOfferedOrEnabled,
            ) => Self::OldVersion,
            Error::PeerIncompatible(_) => Self::Incompatible,
            Error::NoApplicationProtocol => Self::OtherProtocol,
            Error::AlertReceived(_) => Self::PeerAlert,
            Error::PeerSentOversizedRecord => Self::TooLarge,
            Error::General(_) | Error::FailedToGetRandomBytes => Self::Internal,
            _ => Self::Malformed,
        }
    }
}

impl From<&Fault> for Cause {
    fn from(fault: &Fault) -> Self {
        match fault {
            Fault::UnknownAuthority | Fault::NotListed => Self::UnknownAuthority,
            Fault::Version1 | Fault::OtherVersion => Self::OldCertificate,
            Fault::Expired => Self::Expired,
            Fault::NotYetValid => Self::NotYetValid,
            Fault::AuthorityOutOfDate => Self::AuthorityOutOfDate,
            Fault::Revoked => Self::Revoked,
            Fault::WrongPurpose => Self::WrongPurpose,
            Fault::BadSignature => Self::BadSignature,
            Fault::IsAuthority | Fault::UnsupportedAlgorithm | Fault::Other(_) => {
                Self::BadCertificate
            }
        }
    }
}

/// What a cause leaves unsaid about a certificate, and the setting that would let it in.
pub fn explain(fault: &Fault) -> &'static str {
    match fault {
        Fault::UnknownAuthority => "tls.client_ca lists the authorities that are trusted",
        Fault::NotListed => "it is self-signed; add it to tls.self_signed_clients to let it in",
        Fault::Version1 => "it is of version 1, which tls.allow_x509_v1 = true lets in",
        Fault::IsAuthority => "it has CA:TRUE, so it is an authority's; issue one without",
        Fault::UnsupportedAlgorithm => "its chain has an unsupported key or signature, like SHA-1",
        Fault::OtherVersion
        | Fault::Expired
        | Fault::NotYetValid
        | Fault::AuthorityOutOfDate
        | Fault::Revoked
        | Fault::WrongPurpose
        | Fault::BadSignature
        | Fault::Other(_) => "",
    }
}

/// What is known of a client that is refused.
#[derive(Default)]
pub struct Particulars {
    /// The name in its certificate, whether or not that is trusted.
    pub identity: String,
    pub detail: String,
}

#[derive(Default)]
pub struct Refusals {
    counters: RefusedHandshakes,
    pub abandoned: u64,
    throttle: LogThrottle<{ CAUSES.len() }>,
    pub rejections: RejectionLog,
}

impl Refusals {
    pub fn record(&mut self, cause: Cause, peer: Endpoint, now: Instant) {
        self.record_with(cause, peer, &Particulars::default(), now);
    }

    pub fn record_with(&mut self, cause: Cause, peer: Endpoint, known: &Particulars, now: Instant) {
        let index = cause as usize;
        *self.counter(cause) += 1;
        // Health checks and port scans connect and leave all day.
        if cause == Cause::PeerLeft {
            return;
        }
        let (peer, text, count) = (SocketAddr::from(peer), CAUSES[index], *self.counter(cause));
        self.rejections.note(peer, [&known.identity, ""], text, &known.detail, now.as_millis());
        if self.throttle.allows(index, now) {
            log::warn!("refused {peer} because {text} ({count} so far)");
        }
    }

    pub fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}
