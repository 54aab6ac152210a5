//! The certificates in `clients/`, and whether each would get in.

use std::io::ErrorKind;

use bulkhead_settings::{Exceptions, Login, Mark, Revocations};
use time::OffsetDateTime;

use crate::admission::{Rejection, Trusted};
use crate::certificate_files::{read_at, read_certificates};
use crate::config::Config;
use crate::pki::revocation;
use crate::{
    Certificate, Files, Finding, Findings, Listing, Revoked, allow_list, layout, self_signed,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateStatus {
    Valid,
    Expired,
    /// By `tls.crl`, or by `bulkhead revoke`.
    Revoked,
    /// `tls.client_ca` does not vouch for it as a client.
    Untrusted,
    /// `auth.allow_list` lacks its identity.
    Unlisted,
}

impl CertificateStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::Untrusted => "untrusted",
            Self::Unlisted => "unlisted",
        }
    }
}

pub struct Holder {
    /// That of its files.
    pub name: String,
    pub certificate: Certificate,
    pub status: CertificateStatus,
}

/// What the settings say of clients' certificates.
pub(crate) struct ClientPolicy {
    authorities: Vec<Certificate>,
    exceptions: Exceptions,
    revocations: Revocations,
    revoked: Revoked,
    /// Packed marks, if there is an allow-list.
    allowed: Option<Vec<u8>>,
    now: OffsetDateTime,
}

impl ClientPolicy {
    /// Gives `None` after any error, as a list that cannot be read may revoke anybody.
    pub fn read(files: &dyn Files, now: OffsetDateTime, findings: &mut Findings) -> Option<Self> {
        let Config { tls, allow_list, .. } = Config::read(files, findings)?;
        let allowed = allow_list.and_then(|it| allow_list::read(files, &it, findings));
        let authorities = read_certificates(files, tls.client_ca.as_ref(), findings)?;
        let exceptions = self_signed::read_exceptions(files, &tls, now, findings);
        let revocations =
            tls.crl.map(|it| revocation::read(files, &it, &authorities, now, findings));
        let revocations = revocations.unwrap_or_default();
        let revoked = findings.note(Revoked::read(files))?;
        (findings.error_count() == 0).then_some(Self {
            authorities,
            exceptions,
            revocations,
            revoked,
            allowed,
            now,
        })
    }

    pub fn holder(&self, files: &dyn Files, name: &str) -> Result<Holder, Finding> {
        let mut chain = read_at(files, &layout::client_certificate(name))?;
        let Self { authorities, exceptions, revocations: listed, revoked, allowed, now } = self;
        let name_mark = Mark::name(Login::Certificate, &chain[0].identity().unwrap_or_default());
        let status =
            match (Trusted { authorities, exceptions, listed, revoked, now: *now }).admit(&chain) {
                Ok(_) if allowed.as_ref().is_some_and(|it| !name_mark.is_in(it)) => {
                    CertificateStatus::Unlisted
                }
                Ok(_) => CertificateStatus::Valid,
                Err(Rejection::InCrl | Rejection::Revoked) => CertificateStatus::Revoked,
                Err(Rejection::Untrusted(_)) if chain[0].not_after() < *now => {
                    CertificateStatus::Expired
                }
                Err(Rejection::Untrusted(_)) => CertificateStatus::Untrusted,
            };
        Ok(Holder { name: name.into(), certificate: chain.swap_remove(0), status })
    }
}

/// In the order of their names. A file that cannot be read is passed over with a warning.
pub fn inventory(
    files: &dyn Listing,
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Option<Vec<Holder>> {
    let policy = ClientPolicy::read(files, now, findings)?;
    let listed = match files.list(layout::CLIENTS) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => {
            listed.map_err(|why| Finding::error(layout::CLIENTS, format!("cannot be read: {why}")))
        }
    };
    let listed = findings.note(listed)?;
    let mut names = Vec::from_iter(listed.iter().filter_map(|file| file.strip_suffix(".crt")));
    names.sort_unstable();
    let holders = names.into_iter().map(|name| policy.holder(files, name));
    Some(holders.filter_map(|it| findings.note(it.map_err(Finding::into_warning))).collect())
}
