//! Whether the appliance would accept a client's certificate, given all that is revoked.

use bulkhead_settings::{Chain, Exceptions, Revocations};
use time::OffsetDateTime;

use crate::pki::trust::{serial_mark, verify_client, with_those_below};
use crate::{Certificate, Findings, Revoked};

/// What a site's settings say of clients' certificates.
pub(crate) struct Trusted<'a> {
    pub authorities: &'a [Certificate],
    pub exceptions: &'a Exceptions,
    pub listed: &'a Revocations,
    pub revoked: &'a Revoked,
    pub now: OffsetDateTime,
}

pub(crate) enum Rejection {
    /// With the rest of a sentence about the certificate.
    Untrusted(String),
    InCrl,
    Revoked,
}

impl Trusted<'_> {
    /// Gives the path above a client's certificate.
    pub fn admit(&self, chain: &[Certificate]) -> Result<Chain, Rejection> {
        let path = verify_client(chain, self.authorities, self.exceptions, self.now);
        let above = Vec::from_iter(path.iter().flat_map(Chain::marks));
        if self.listed.contains(chain[0].id()) || above.iter().any(|&it| self.listed.has_mark(it)) {
            return Err(Rejection::InCrl);
        }
        if self.revoked.shuts_out(chain) || above.iter().any(|&it| self.revoked.contains(it)) {
            return Err(Rejection::Revoked);
        }
        path.map_err(Rejection::Untrusted)
    }

    /// A path ends at the first trusted authority, so a revocation above that would go unnoticed.
    pub fn check_revoked_authorities(&self, findings: &mut Findings) {
        let is_revoked = |it: &Certificate| {
            let mut marks = serial_mark(it).into_iter().chain([it.authority_mark()]);
            marks.any(|it| self.revoked.contains(it) || self.listed.has_mark(it))
        };
        let (revoked, others): (Vec<_>, Vec<_>) =
            self.authorities.iter().cloned().partition(|it| is_revoked(it));
        for root in others.iter().filter(|it| self.revoked.contains(it.id().into())) {
            findings.push(root.warning(
                "is still trusted, though its serial number is revoked; to shut out its clients, \
                 give its file to `bulkhead revoke --cert`",
            ));
        }
        for authority in with_those_below(&revoked, self.authorities) {
            findings.push(match is_revoked(&authority) {
                true => authority.warning("is revoked and admits nobody; take it out of this file"),
                false => authority.error("is from a revoked authority; take it out of this file"),
            });
        }
    }
}
