//! Tells the authorities in a `cafile` from the self-signed devices in it.
//!
//! OpenSSL lets a self-signed certificate that it trusts log in, and if that has CA:TRUE or is of
//! version 1, also sign others. The usual command for a device's certificate gives it CA:TRUE, and
//! the same command makes authorities. So only the rest of the setup can tell which one it is,
//! and where that shows nothing, it is taken for a device's.

use std::cell::LazyCell;
use std::path::Path;

use super::origin::Origin;
use super::report::Report;
use crate::{Certificate, self_signed};

/// The files beside a `cafile` that are looked into.
const MAX_NEIGHBOURS: usize = 2000;

#[derive(Default)]
pub(super) struct Trusted {
    pub authorities: Vec<Certificate>,
    pub self_signed: Vec<Certificate>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Authority,
    Device,
    /// It could sign others, and nothing shows whether it does.
    Unproven,
    /// Such as a server's certificate, which Mosquitto has no use for there.
    Neither,
}

/// What the rest of the setup says about a listener's certificates.
pub(super) struct Evidence<'a> {
    pub origin: &'a Origin<'a>,
    /// The path of its `cafile`.
    pub file: Option<String>,
    /// The listener's own.
    pub server_chain: &'a [Certificate],
    /// Those that the operator has named as authorities.
    pub named: &'a [Certificate],
    /// Whether the ACL has rules for a name.
    pub is_user: &'a dyn Fn(&str) -> bool,
}

impl Evidence<'_> {
    /// The certificates in the folder of `cafile`, and in the folders within it.
    fn neighbours(&self) -> Vec<Certificate> {
        let Some(folder) = self.file.as_ref().and_then(|it| Path::new(it).parent()?.to_str())
        else {
            return Vec::new();
        };
        let list = |folder: &str| {
            let mut names = self.origin.files.list(folder).unwrap_or_default();
            names.sort();
            Vec::from_iter(names.iter().map(|name| format!("{folder}/{name}")))
        };
        let own = list(folder);
        let paths = own.iter().cloned().chain(own.iter().flat_map(|inner| list(inner)));
        let paths =
            paths.filter(|path| [".crt", ".pem", ".cer"].iter().any(|it| path.ends_with(it)));
        let read = |path: String| crate::certificates(self.origin.files, &path).unwrap_or_default();
        paths.take(MAX_NEIGHBOURS).flat_map(read).filter(|it| !it.is_self_issued()).collect()
    }
}

pub(super) fn sort(all: &[Certificate], evidence: &Evidence<'_>, report: &mut Report) -> Trusted {
    let issued = all.iter().chain(evidence.server_chain).filter(|it| !it.is_self_issued());
    let (issued, neighbours) = (Vec::from_iter(issued), LazyCell::new(|| evidence.neighbours()));
    let mut trusted = Trusted::default();
    for certificate in all {
        let kind = match kind_of(certificate, &issued, evidence) {
            Kind::Unproven if neighbours.iter().any(|it| it.is_issued_by(certificate)) => {
                report.changes.push(certificate.warning(
                    "is taken for an authority's, since it has signed a certificate in its folder",
                ));
                Kind::Authority
            }
            kind => kind,
        };
        match kind {
            Kind::Authority => trusted.authorities.push(certificate.clone()),
            Kind::Device => report.changes.push(certificate.warning(
                "is taken for a device's, which logs in and can sign no others; if it is an \
                 authority's, import again with --authority FILE",
            )),
            Kind::Unproven => report.stops.push(certificate.warning(
                "is taken for a device's, so no certificate that it has signed gets in; if it is \
                 your fleet's authority, import again with --authority FILE",
            )),
            Kind::Neither => report.changes.push(certificate.warning(
                "is left out, as it is neither an authority's nor a self-signed client's",
            )),
        }
        if self_signed::check(certificate).is_ok() {
            trusted.self_signed.push(certificate.clone());
        }
    }
    trusted
}

fn kind_of(certificate: &Certificate, issued: &[&Certificate], evidence: &Evidence<'_>) -> Kind {
    let may_sign = certificate.is_authority();
    let is_named = may_sign && certificate.is_among(evidence.named);
    if is_named || issued.iter().any(|it| it.is_issued_by(certificate)) {
        Kind::Authority
    } else if self_signed::check(certificate).is_err() {
        if may_sign { Kind::Authority } else { Kind::Neither }
    } else if !may_sign || certificate.identity().is_some_and(|name| (evidence.is_user)(&name)) {
        Kind::Device
    } else if certificate.has_key_usage() {
        Kind::Authority
    } else {
        Kind::Unproven
    }
}
