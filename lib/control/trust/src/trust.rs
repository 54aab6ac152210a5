//! Whom a site trusts, and the path from a client's certificate to one of its authorities.

use alloc::vec::Vec;
use core::cell::Cell;

use bulkhead_settings::{CertificateHash, CertificateId, Chain, Exceptions, Mark, Revocations};
use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use crate::fault::Fault;
use crate::fields::{self, Validity};
use crate::issuers::possible_issuers;
use crate::signatures::Checks;
use crate::version_1::Upgraded;

const MALFORMED: Fault = Fault::Other(webpki::Error::BadDer);

/// What a trust anchor leaves out of its certificate.
#[derive(Debug)]
struct Authority {
    mark: Mark,
    /// A root has none. Its serial number is often given to a device too, such as 1, and the
    /// revocation of that device must not shut out the fleet.
    id: Option<CertificateId>,
    validity: Validity,
}

#[derive(Debug)]
pub struct Trust {
    anchors: Vec<TrustAnchor<'static>>,
    /// In the order of the anchors.
    details: Vec<Authority>,
    exceptions: Exceptions,
    revocations: Revocations,
}

pub struct Verified {
    pub chain: Chain,
    /// When the first certificate of the path ends.
    pub ends_unix_s: u64,
}

impl Trust {
    pub fn new(exceptions: Exceptions, revocations: Revocations) -> Self {
        Self { anchors: Vec::new(), details: Vec::new(), exceptions, revocations }
    }

    pub fn add_authority(&mut self, der: &[u8]) -> Result<(), webpki::Error> {
        let anchor = webpki::anchor_from_trusted_cert(&der.into())?.to_owned();
        let validity = fields::validity(der).ok_or(webpki::Error::BadDerTime)?;
        let id = fields::id(der).filter(|_| !fields::is_self_issued(der));
        self.anchors.push(anchor);
        self.details.push(Authority { mark: Mark::authority(der), id, validity });
        Ok(())
    }

    /// The names of all issuers that are accepted. There are none if self-signed clients are, as
    /// some clients show no certificate whose issuer a list lacks.
    pub fn issuers(&self) -> impl Iterator<Item = &[u8]> {
        let is_complete = self.exceptions.self_signed_clients.is_empty();
        self.anchors.iter().filter(move |_| is_complete).map(|anchor| &*anchor.subject)
    }

    pub fn verify(
        &self,
        own: &[u8],
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<Verified, Fault> {
        if !fields::is_self_issued(own) {
            return self.verify_path(own, intermediates, now);
        }
        let hash = CertificateHash::of(own);
        if self.exceptions.self_signed_clients.binary_search(&hash).is_ok() {
            return self.verify_listed(own, hash, now.as_secs());
        }
        // An authority may have issued a certificate under its own name.
        let has_its_name = |anchor: &TrustAnchor<'_>| fields::issuer(own) == Some(&anchor.subject);
        match self.verify_path(own, intermediates, now) {
            Err(Fault::IsAuthority) => Err(Fault::NotListed),
            Err(_) if !self.anchors.iter().any(has_its_name) => Err(Fault::NotListed),
            outcome => outcome,
        }
    }

    /// It is trusted byte for byte and is no trust anchor, so whatever it says, it issues nothing.
    fn verify_listed(
        &self,
        own: &[u8],
        hash: CertificateHash,
        now_unix_s: u64,
    ) -> Result<Verified, Fault> {
        let (start, ends_unix_s) = fields::validity(own).ok_or(MALFORMED)?.into_inner();
        if now_unix_s < start {
            return Err(Fault::NotYetValid);
        }
        if now_unix_s > ends_unix_s {
            return Err(Fault::Expired);
        }
        self.unless_revoked(fields::id(own).ok_or(MALFORMED)?)?;
        let chain = Chain {
            // No role can name this among its authorities.
            authorities: Vec::from([hash.into()]),
            // `bulkhead revoke --cert` revokes a certificate with CA:TRUE by this mark.
            certificates: Vec::from([Mark::authority(own)]),
            ends_unix_s,
        };
        Ok(Verified { chain, ends_unix_s })
    }

    fn verify_path(
        &self,
        own: &[u8],
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<Verified, Fault> {
        let upgraded = match fields::is_version_1(own) {
            true => Some(Upgraded::new(own).ok_or(Fault::OtherVersion)?),
            false => None,
        };
        if upgraded.is_some() && !self.exceptions.allows_x509_v1 {
            return Err(Fault::Version1);
        }
        let own = CertificateDer::from(upgraded.as_ref().map_or(own, |it| &it.certificate));
        let parsed = EndEntityCert::try_from(&own)?;
        let intermediates = possible_issuers(intermediates);

        // webpki looks for another path if one is turned down, and knows no fault of ours.
        let verdict = Cell::new(None);
        let judge = |path: &VerifiedPath<'_>| {
            let judged = self.judge(path, now.as_secs());
            let is_sound = judged.is_ok();
            verdict.set(Some(judged));
            if is_sound { Ok(()) } else { Err(webpki::Error::UnknownIssuer) }
        };
        let checks = Checks::new(upgraded.as_ref());
        let algorithms = checks.algorithms();
        let built = parsed.verify_for_usage(
            &algorithms.each_ref().map(|it| it as &dyn SignatureVerificationAlgorithm),
            &self.anchors,
            &intermediates,
            now,
            KeyUsage::client_auth(),
            None,
            Some(&judge),
        );
        match (built.map(drop), verdict.take()) {
            (Ok(()), Some(Ok(verified))) => Ok(verified),
            (_, Some(Err(fault))) => Err(fault),
            (Err(error), _) => Err(error.into()),
            (Ok(()), None) => Err(Fault::UnknownAuthority),
        }
    }

    /// Adds what webpki leaves out: it checks neither the dates nor the revocation of an anchor.
    fn judge(&self, path: &VerifiedPath<'_>, now_unix_s: u64) -> Result<Verified, Fault> {
        let index = self.anchors.iter().position(|it| core::ptr::eq(it, path.anchor()));
        let authority = &self.details[index.ok_or(Fault::UnknownAuthority)?];
        if !authority.validity.contains(&now_unix_s) {
            return Err(Fault::AuthorityOutOfDate);
        }
        let read = |der: &[u8]| {
            let validity = fields::validity(der).ok_or(MALFORMED)?;
            let id = fields::id(der).ok_or(MALFORMED)?;
            self.unless_revoked(id).map(|mark| (mark, *validity.end()))
        };
        let (_, own_end) = read(&path.end_entity().der())?;

        let mut chain = Chain { ends_unix_s: *authority.validity.end(), ..Chain::default() };
        for der in path.intermediate_certificates().map(|it| it.der()) {
            let (mark, end) = read(&der)?;
            chain.certificates.push(mark);
            chain.authorities.push(Mark::authority(&der));
            chain.ends_unix_s = chain.ends_unix_s.min(end);
        }
        chain.certificates.extend(authority.id.map(|id| self.unless_revoked(id)).transpose()?);
        chain.authorities.push(authority.mark);
        Ok(Verified { ends_unix_s: chain.ends_unix_s.min(own_end), chain })
    }

    fn unless_revoked(&self, id: CertificateId) -> Result<Mark, Fault> {
        if self.revocations.contains(id) { Err(Fault::Revoked) } else { Ok(id.into()) }
    }
}
