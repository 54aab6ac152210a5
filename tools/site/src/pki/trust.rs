//! Whether certificates will do their job: as the server's chain, as authorities, as a login.

use std::time::Duration as StdDuration;

use bulkhead_settings::{
    Chain, Exceptions, MAX_AUTHORITIES, MAX_CHAIN_CERTIFICATES, Mark, Revocations,
};
use bulkhead_trust::{Fault, Trust};
use rustls_pki_types::{CertificateDer, UnixTime};
use time::{Duration, OffsetDateTime};

use super::Certificate;
use super::signature::{SignatureError, UNSUPPORTED_ALGORITHM};
use crate::{Finding, Findings};

const EXPIRY_NOTICE: Duration = Duration::days(14);
/// How far ahead of this clock the one that issued a certificate may be.
const CLOCK_TOLERANCE: Duration = Duration::minutes(5);

const CHAIN_ORDER: &str = "put the server's own certificate first, and after each its issuer";

/// `own` is the index of the certificate that the server's key belongs to, if that is known.
pub(crate) fn check_chain(
    chain: &[Certificate],
    own: Option<usize>,
    now: OffsetDateTime,
    findings: &mut Findings,
) {
    check_count(chain, MAX_CHAIN_CERTIFICATES, findings);
    chain.iter().for_each(|certificate| check_dates(certificate, now, findings));
    let server = &chain[own.unwrap_or(0)];
    if own.is_some_and(|index| index != 0) {
        findings.push(server.error(format_args!("is out of order; {CHAIN_ORDER}")));
    } else if let Some([issued, next]) = chain.array_windows().find(|[a, b]| !a.is_issued_by(b)) {
        findings.push(match issued.verify_signature(next) {
            Err(SignatureError::UnsupportedAlgorithm) if issued.issuer() == next.subject() => {
                issued.error(UNSUPPORTED_ALGORITHM)
            }
            _ => next.error(format_args!(
                "did not issue the one before it, so the chain is out of order; {CHAIN_ORDER}"
            )),
        });
    }
    if !server.may_serve() {
        findings.push(server.error("is not for servers; issue one with the serverAuth usage"));
    } else if server.hosts().is_empty() {
        findings.push(server.warning("has no subjectAltName, so most clients will refuse it"));
    }
}

pub(crate) fn check_authorities(all: &[Certificate], now: OffsetDateTime, findings: &mut Findings) {
    check_count(all, MAX_AUTHORITIES, findings);
    for authority in all {
        check_dates(authority, now, findings);
        findings.note(authority.check_key_verifies());
        if !authority.is_authority() {
            findings.push(not_an_authority(authority));
        } else if let Err(why) = webpki::anchor_from_trusted_cert(&authority.der().into()) {
            findings.push(authority.error(format_args!("is malformed ({why}); issue it again")));
        }
    }
}

pub(crate) fn not_an_authority(certificate: &Certificate) -> Finding {
    certificate.error(
        "is no certificate authority (it lacks CA:TRUE or keyCertSign); give the certificate \
         that signs the clients' certificates, and put a self-signed client's into \
         tls.self_signed_clients",
    )
}

pub(crate) fn check_count(certificates: &[Certificate], most: usize, findings: &mut Findings) {
    if let Some(extra) = certificates.get(most) {
        let message = format!("holds {} certificates; keep to {most}", certificates.len());
        findings.push(Finding::error(extra.file(), message));
    }
}

pub(crate) fn check_dates(certificate: &Certificate, now: OffsetDateTime, findings: &mut Findings) {
    let (start, end) = (certificate.not_before(), certificate.not_after());
    let (first_day, last_day) = (start.date(), end.date());
    findings.push(if end < now {
        certificate.error(format_args!("expired on {last_day}; replace it"))
    } else if start - now > CLOCK_TOLERANCE {
        certificate.error(format_args!("is not valid before {first_day}; is this clock right?"))
    } else if end - now < EXPIRY_NOTICE {
        certificate.warning(format_args!("expires on {last_day}; replace it soon"))
    } else {
        return;
    });
}

/// `roots`, and those of `candidates` that they have signed, directly or through one another.
pub(crate) fn with_those_below(
    roots: &[Certificate],
    candidates: &[Certificate],
) -> Vec<Certificate> {
    let mut all = Vec::from(roots);
    let is_next = |it: &Certificate, all: &[Certificate]| {
        !it.is_among(all) && all.iter().any(|above| it.is_signed_by(above))
    };
    while let Some(next) = candidates.iter().find(|it| is_next(it, &all)) {
        all.push(next.clone());
    }
    all
}

/// A root is never revoked by its serial number, which some tools also give to a device.
pub(crate) fn serial_mark(authority: &Certificate) -> Option<Mark> {
    (!authority.is_self_issued()).then(|| authority.id().into())
}

/// The path from a client's certificate to one of the authorities of some settings, if there is one.
pub fn path_under(
    chain: &[Certificate],
    authorities: &[Vec<u8>],
    now: OffsetDateTime,
) -> Option<Chain> {
    let parsed = authorities.iter().filter_map(|der| Certificate::read_all("", der).ok());
    verify_client(chain, &Vec::from_iter(parsed.flatten()), &Exceptions::default(), now).ok()
}

/// Judges a client's chain as the appliance does. The error continues a sentence about the
/// certificate.
pub(crate) fn verify_client(
    chain: &[Certificate],
    authorities: &[Certificate],
    exceptions: &Exceptions,
    now: OffsetDateTime,
) -> Result<Chain, String> {
    let mut trust = Trust::new(exceptions.clone(), Revocations::default());
    for authority in authorities {
        // One that is malformed vouches for nobody, and `check_authorities` says so.
        let _ = trust.add_authority(authority.der());
    }
    let intermediates = Vec::from_iter(chain[1..].iter().map(|it| CertificateDer::from(it.der())));
    let seconds = now.unix_timestamp().try_into().unwrap_or(0);
    let time = UnixTime::since_unix_epoch(StdDuration::from_secs(seconds));
    let verified = trust.verify(chain[0].der(), &intermediates, time);
    verified.map(|it| it.chain).map_err(|fault| match fault {
        Fault::Expired => "has expired".into(),
        Fault::NotYetValid => "is not valid yet".into(),
        Fault::UnknownAuthority
        | Fault::NotListed
        | Fault::AuthorityOutOfDate
        | Fault::BadSignature => "was not issued by a valid authority in tls.client_ca".into(),
        Fault::Version1 | Fault::OtherVersion => "is not of X.509 version 3".into(),
        Fault::Revoked => "is revoked".into(),
        Fault::WrongPurpose => "lacks the clientAuth usage".into(),
        Fault::IsAuthority => "has CA:TRUE, which no client's may have".into(),
        Fault::UnsupportedAlgorithm => "has a signature that cannot be verified".into(),
        Fault::Other(error) => format!("would be refused ({error})"),
    })
}
