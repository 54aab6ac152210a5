//! What is known of a client's certificate, and the lists that shut clients out.
//!
//! A shard judges its clients with these. So does the command, to foretell whom a change cuts off.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Login, Mark, MarkSet, TlsSettings};

/// What a shard is told of a client's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: Mark,
    pub ends_unix_s: u64,
    /// The issuer's common name.
    pub issuer: String,
    pub chain: Chain,
}

/// The verified path above a client's certificate. What else the client has sent is no part of it.
/// A self-signed client has one mark in each list, and both stand for its own certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// Each by its name and key: the issuer first, and the trusted authority last.
    pub authorities: Vec<Mark>,
    /// Their certificates but a root's, each by its issuer and serial number.
    pub certificates: Vec<Mark>,
    /// When the first of them expires.
    pub ends_unix_s: u64,
}

impl Chain {
    /// The revocation of any of these shuts the client out.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        self.authorities.iter().chain(&self.certificates).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    Revoked,
    NotOnAllowList,
    UntrustedAuthority,
}

#[derive(Default)]
pub struct Lists {
    /// By `bulkhead revoke`.
    pub revoked: MarkSet,
    /// By `tls.crl`.
    pub listed: MarkSet,
    /// These two shut out nobody while they are empty.
    pub authorities: MarkSet,
    pub allowed: MarkSet,
}

impl Lists {
    /// `start` is a certificate's mark, or its first bytes.
    pub fn judge_certificate(&self, start: &[u8]) -> Result<(), Exclusion> {
        if self.revoked.has(start) || self.listed.has(start) {
            return Err(Exclusion::Revoked);
        }
        Ok(())
    }

    pub fn judge_chain(&self, chain: &Chain) -> Result<(), Exclusion> {
        chain.marks().try_for_each(|mark| self.judge_certificate(&mark.0))?;
        let is_trusted = chain.authorities.iter().any(|mark| self.authorities.has(&mark.0));
        if !is_trusted && !self.authorities.is_empty() {
            return Err(Exclusion::UntrustedAuthority);
        }
        Ok(())
    }

    pub fn judge_name(&self, login: Login, identity: &str) -> Result<(), Exclusion> {
        if login == Login::Anonymous || (self.revoked.is_empty() && self.allowed.is_empty()) {
            return Ok(());
        }
        let Mark(mark) = Mark::name(login, identity);
        if self.revoked.has(&mark) {
            return Err(Exclusion::Revoked);
        }
        if login == Login::Certificate && !self.allowed.is_empty() && !self.allowed.has(&mark) {
            return Err(Exclusion::NotOnAllowList);
        }
        Ok(())
    }
}

impl TlsSettings {
    /// The packed marks for [`Lists::listed`].
    pub fn listed_marks(&self) -> Vec<u8> {
        Mark::pack(self.revocations.certificates.iter().map(|&id| id.into()))
    }

    /// The packed marks for [`Lists::authorities`].
    pub fn authority_marks(&self) -> Vec<u8> {
        let authorities = self.client_authorities.iter().map(|der| Mark::authority(der));
        let self_signed = self.exceptions.self_signed_clients.iter().map(|&hash| hash.into());
        Mark::pack(authorities.chain(self_signed))
    }
}
