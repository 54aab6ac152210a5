//! What rustls asks about a client's certificate: that it names somebody, and that it is trusted.

use alloc::vec::Vec;

use bulkhead_trust::{MAX_INTERMEDIATES, Trust, Verified, fields};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme, crypto,
};
use webpki::RawPublicKeyEntity;

use crate::cause::{self, Cause};
use crate::notes::SharedNotes;
use crate::provider::SIGNATURES;
use crate::{certificate, tickets, transcript};

/// Authorities whose names are longer than this together are not named to clients.
const MAX_AUTHORITY_NAMES_BYTES: usize = 4 * 1024;

#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    names: Vec<DistinguishedName>,
    shared: SharedNotes,
}

impl Verifier {
    pub fn new(trust: Trust, shared: SharedNotes) -> Self {
        let mut names = Vec::from_iter(trust.issuers().map(DistinguishedName::in_sequence));
        if names.iter().map(|name| name.as_ref().len()).sum::<usize>() > MAX_AUTHORITY_NAMES_BYTES {
            names = Vec::new();
        }
        Self { trust, names, shared }
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Cause> {
        if intermediates.len() > MAX_INTERMEDIATES {
            return Err(Cause::TooLarge);
        }
        self.shared.notes().claimed_identity = certificate::identity(own)?;
        let verified = self.trust.verify(own, intermediates, now);
        let mut notes = self.shared.notes();
        let Verified { chain, ends_unix_s } = verified.map_err(|fault| {
            notes.detail = cause::explain(&fault);
            Cause::from(&fault)
        })?;
        notes.chain = Some(chain);
        notes.resumable_until = ends_unix_s.min(now.as_secs() + tickets::MAX_LIFETIME_SECONDS);
        Ok(())
    }
}

impl ClientCertVerifier for Verifier {
    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Err(cause) = self.verify(end_entity, intermediates, now) {
            self.shared.notes().cause = Some(cause);
            return Err(cause.certificate_error().into());
        }
        Ok(ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.names
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let translated =
            self.shared.notes().is_translated.then(|| transcript::signed_by_client(message));
        let message = translated.as_deref().unwrap_or(message);
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // A scheme names no curve here. All but one of its algorithms refuse the key unseen.
        let schemes = SIGNATURES.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|&it| key.verify_signature(it, message, signature.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &SIGNATURES)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SIGNATURES.supported_schemes()
    }
}

/// Signatures are checked with the bare key, because rustls parses no certificate of version 1.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, Error> {
    Ok(fields::public_key_info(certificate).ok_or(CertificateError::BadEncoding)?.into())
}
