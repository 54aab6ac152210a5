//! How the tool proves that it is the operator, and knows the site's appliance.

use std::sync::Arc;

use anyhow::{Context, Result};
use bulkhead_site::{Certificate, OperatorLogin};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, PeerIncompatible, RootCertStore, SignatureScheme,
};

pub fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.der().to_vec().into()
}

/// One for each of the operator's certificates, with the present one last.
pub fn configure(login: &OperatorLogin, accepts_any: bool) -> Result<Vec<Arc<ClientConfig>>> {
    #[allow(deprecated, reason = "ring is the provider that the project builds")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = SiteVerifier::new(login, provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(SiteVerifier { accepts_any, ..verifier }));
    let showing = |chain: &[Certificate]| {
        let key = PrivatePkcs8KeyDer::from(login.key.clone()).into();
        builder.clone().with_client_auth_cert(chain.iter().map(der).collect(), key).map(Arc::new)
    };
    let present = showing(&login.chain).context("cannot log in with clients/operator.crt")?;
    Ok(login.renewed.chunks(1).flat_map(showing).chain([present]).collect())
}

/// Accepts the site's own server certificate, byte for byte, at any address. That covers a
/// certificate from a public authority, and an appliance behind a tunnel or in `bulkhead run`.
/// Any other certificate must come from the site's authorities and name the host.
#[derive(Debug)]
pub struct SiteVerifier {
    own: Option<Certificate>,
    /// See `Client::by_answer_key`.
    accepts_any: bool,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SiteVerifier {
    pub fn new(login: &OperatorLogin, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(login.server_authorities.iter().map(der));
        Self { own: login.server.clone(), accepts_any: false, authorities, algorithms }
    }

    fn own_if(&self, presented: &CertificateDer) -> Option<&Certificate> {
        self.own.as_ref().filter(|own| own.der() == presented.as_ref())
    }
}

impl ServerCertVerifier for SiteVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.own_if(presented).is_none() && !self.accepts_any {
            let parsed = ParsedCertificate::try_from(presented)?;
            let (roots, all) = (&self.authorities, &bulkhead_trust::ALGORITHMS);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(own) = self.own_if(presented) else {
            return crypto::verify_tls13_signature(message, presented, signature, &self.algorithms);
        };
        // By its bare key, because rustls parses no version 1 certificate.
        let key = own.public_key_info().into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
