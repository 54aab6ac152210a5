//! Tells the authorities in a `cafile` from the self-signed devices in it.
//!
//! OpenSSL lets a self-signed certificate that it trusts log in, and if that has CA:TRUE or is of
//! version 1, also sign others. The usual command for a device's certificate gives it CA:TRUE, and
//! the same command makes authorities. So only the rest of the setup can tell which one it is.

use bulkhead_settings::MAX_AUTHORITIES;

use crate::{Certificate, Findings, self_signed};

#[derive(Default)]
pub(super) struct Trusted {
    pub authorities: Vec<Certificate>,
    pub self_signed: Vec<Certificate>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Authority,
    Device,
    /// It may sign others, and nothing shows whether it does.
    Either,
    /// Such as a server's certificate, which Mosquitto has no use for there.
    Neither,
}

/// `server_chain` is the listener's own. `is_user` says whether the ACL has rules for a name.
pub(super) fn sort(
    all: &[Certificate],
    server_chain: &[Certificate],
    is_user: impl Fn(&str) -> bool,
    findings: &mut Findings,
) -> Trusted {
    let issued = Vec::from_iter(all.iter().chain(server_chain).filter(|it| !it.is_self_issued()));
    let kinds = Vec::from_iter(all.iter().map(|it| kind_of(it, &issued, &is_user)));
    // Nobody has so many authorities. One place is for the site's own.
    let may_sign = kinds.iter().filter(|kind| matches!(kind, Kind::Authority | Kind::Either));
    let is_fleet = may_sign.count() >= MAX_AUTHORITIES;

    let mut trusted = Trusted::default();
    for (certificate, kind) in all.iter().zip(kinds) {
        let kind = if kind == Kind::Either && is_fleet { Kind::Device } else { kind };
        match kind {
            Kind::Authority => {}
            Kind::Device => findings.push(certificate.warning(
                "is taken for a device's, which logs in and can sign no others; if it is an \
                 authority's, add it to tls.client_ca",
            )),
            Kind::Either => findings.push(certificate.warning(
                "can sign other certificates, as it could in Mosquitto; if it is a device's, take \
                 it out of tls.client_ca, and tls.self_signed_clients still lets it in",
            )),
            Kind::Neither => findings.push(certificate.warning(
                "is left out, as it is neither an authority's nor a self-signed client's",
            )),
        }
        if matches!(kind, Kind::Authority | Kind::Either) {
            trusted.authorities.push(certificate.clone());
        }
        if self_signed::check(certificate).is_ok() {
            trusted.self_signed.push(certificate.clone());
        }
    }
    trusted
}

fn kind_of(
    certificate: &Certificate,
    issued: &[&Certificate],
    is_user: impl Fn(&str) -> bool,
) -> Kind {
    let may_sign = certificate.is_authority();
    if issued.iter().any(|it| it.is_issued_by(certificate)) {
        Kind::Authority
    } else if self_signed::check(certificate).is_err() {
        if may_sign { Kind::Authority } else { Kind::Neither }
    } else if !may_sign || certificate.identity().is_some_and(|name| is_user(&name)) {
        Kind::Device
    } else if certificate.has_key_usage() {
        Kind::Authority
    } else {
        Kind::Either
    }
}
