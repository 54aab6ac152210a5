//! Why a stream has failed, in words for the operator.

use alloc::string::String;
use core::fmt::{self, Display};

use bulkhead_protocol_net::tls_client::ClientCertificate;
use bulkhead_tls_records::wire::End;

use crate::handshake::HANDSHAKE_TIMEOUT;

pub enum Failure {
    /// With the first bytes that the server has sent.
    NotTls([u8; 5]),
    /// The server has closed the connection, or let the time pass, before it sent a record.
    ClosedAtOnce,
    Silent,
    ClosedInHandshake(ClientCertificate),
    SlowHandshake,
    /// It is tls-client that has let the time pass.
    NoAnswer,
    Restart,
    /// In tls-client's words.
    Handshake(String),
    Alert(u8, ClientCertificate),
    Renegotiation,
    Record(End),
    Snapshot,
}

impl From<End> for Failure {
    fn from(end: End) -> Self {
        Self::Record(end)
    }
}

/// Follows what the server has done.
const WANTS_CERTIFICATE: &str = "it wants a client certificate, and the link has none that it takes; set `certificate` and `key`";
const MAYBE_PLAIN: &str =
    "it may not speak TLS on this port; check the port and the scheme in `to`";

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ClientCertificate::{Missing, NotRequested, Shown};

        let seconds = HANDSHAKE_TIMEOUT.as_secs();
        match self {
            Self::NotTls(start) => f.write_str(match start {
                b"HTTP/" => "the server does not speak TLS on this port, but plain HTTP; check the port and the scheme in `to`",
                b"INFO " => "the server does not speak TLS at once, but greets as NATS does; leave `tls_first` out",
                _ => "the server does not speak TLS on this port; check the port and the scheme in `to`",
            }),
            Self::ClosedAtOnce => write!(f, "the server closed the connection at the start of the TLS handshake: {MAYBE_PLAIN}"),
            Self::Silent => write!(f, "the server did not answer the TLS handshake in {seconds} s: {MAYBE_PLAIN}"),
            Self::ClosedInHandshake(certificate) => {
                f.write_str("the server closed the connection during the TLS handshake")?;
                match certificate {
                    NotRequested => Ok(()),
                    Missing => write!(f, ": {WANTS_CERTIFICATE}"),
                    Shown => f.write_str(": it may have refused the link's certificate"),
                }
            }
            Self::SlowHandshake => write!(f, "the server did not finish the TLS handshake in {seconds} s"),
            Self::NoAnswer => write!(f, "tls-client did not answer in {seconds} s; see `bulkhead status`"),
            Self::Restart => f.write_str("tls-client restarted during the TLS handshake"),
            Self::Handshake(sentence) => f.write_str(sentence),
            Self::Alert(alert, certificate) => explain_alert(*alert, *certificate, f),
            Self::Renegotiation => f.write_str("the server insists on renegotiating TLS, which is never done; have it ask for a client certificate in the first handshake"),
            Self::Record(end) => f.write_str(explain_end(*end)),
            Self::Snapshot => f.write_str("the machine was restored from a snapshot, so its TLS keys are void"),
        }
    }
}

/// RFC 8446, 6.2. Servers differ in the alert by which they miss or refuse a certificate.
fn explain_alert(
    alert: u8,
    certificate: ClientCertificate,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    use ClientCertificate::{Missing, Shown};

    const REFUSED: &str = "the server refused the link's certificate";
    match (alert, certificate) {
        (40 | 42 | 46 | 49 | 116, Missing) => write!(f, "the server gave up: {WANTS_CERTIFICATE}"),
        (44, Shown) => write!(f, "{REFUSED} as revoked; give the link a new one"),
        (45, Shown) => write!(f, "{REFUSED} as expired or not yet valid; renew it, or check the server's clock"),
        (48, Shown) => write!(f, "{REFUSED}, as it does not trust its authority; add that at the server, or the intermediates to `certificate`"),
        (40 | 42 | 43 | 46 | 49 | 51 | 116, Shown) => write!(f, "{REFUSED}; its log should say why"),
        (40 | 71, _) => f.write_str("the server has no algorithm in common with the link, or no certificate for its name; it needs ECDHE with AES-GCM or ChaCha20"),
        (70, _) => f.write_str("the server speaks neither TLS 1.3 nor TLS 1.2; turn one of them on there"),
        (112, _) => f.write_str("the server does not know the name that the link asks for; check `to` and `server_name`"),
        (120, _) => f.write_str("the server wants another application protocol; check `alpn`"),
        _ => f.write_str("the server ended the TLS connection; its log should say why"),
    }?;
    write!(f, " (TLS alert {alert})")
}

fn explain_end(end: End) -> &'static str {
    match end {
        End::CloseNotify | End::StreamClosed | End::PeerAlert => {
            "the server ended the TLS connection"
        }
        End::BadMac => "a TLS record from the server was damaged or forged on its way",
        End::Overflow => "the server sent a TLS record that is too long",
        End::UnexpectedRecord | End::MalformedMessage | End::IllegalKeyUpdate => {
            "the server sent a record that TLS does not allow there"
        }
        End::NoProgress => "the server sent too many TLS records without data",
        End::KeyWornOut => {
            "the TLS key has protected all that it may, so a new connection is needed"
        }
        End::SlowRecord => "the server did not finish a TLS record",
        End::OutOfMemory => "the connector has no memory for the TLS records",
    }
}
