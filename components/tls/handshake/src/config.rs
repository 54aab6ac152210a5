//! Turns the settings into a configuration of rustls for each listener.

use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};

use bulkhead_ipc::Refusal;
use bulkhead_ipc::services::settings::Stamp;
use bulkhead_protocol_net::tls::ODD_REVISION;
use bulkhead_settings::{HandshakePart, KeyKind, Mark, Server, TlsListener, TlsSettings};
use bulkhead_trust::Trust;
use ring::digest;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, version};

use crate::notes::SharedNotes;
use crate::provider::provider;
use crate::signer::{RemoteKey, SharedSigner};
use crate::tickets::Tickets;
use crate::transcript;
use crate::verifier::Verifier;

/// Every full handshake carries the server's chain.
const MAX_CHAIN_BYTES: usize = 32 * 1024;

pub struct Listener {
    pub settings: TlsListener,
    pub tls: Option<Tls>,
}

pub struct Tls {
    pub config: Arc<ServerConfig>,
    /// The same, with the suites of [`transcript`].
    pub translating_config: Arc<ServerConfig>,
    pub needs_certificate: bool,
    pub allows_tls_1_2: bool,
    pub has_rsa_key: bool,
}

pub fn build(
    HandshakePart { tls: settings, listeners, .. }: HandshakePart,
    stamp: Stamp,
    signer: &SharedSigner,
    shared: &SharedNotes,
) -> Result<Vec<Listener>, Refusal> {
    let translating = CryptoProvider { cipher_suites: transcript::SUITES.into(), ..provider() };
    let (provider, translating) = (Arc::new(provider()), Arc::new(translating));
    let trust_digest = digest_of_trust(&settings);
    let mut trust = Trust::new(settings.exceptions, settings.revocations);
    for (number, der) in (1..).zip(&settings.client_authorities) {
        let added = trust.add_authority(der);
        added.map_err(|error| Refusal(format!("client authority {number}: {error}")))?;
    }
    let verifier = Arc::new(Verifier::new(trust, shared.clone()));
    let key_kinds = Vec::from_iter(settings.servers.iter().map(|server| server.key_kind));
    let first = if stamp.settings.is_multiple_of(2) { 0 } else { ODD_REVISION };
    let servers = (first..=u8::MAX).zip(settings.servers);
    let servers = servers.map(|(number, it)| server(number, it, signer, shared));
    let servers = servers.collect::<Result<Vec<_>, _>>()?;
    let versions = [&version::TLS13, &version::TLS12];
    let versions = &versions[..1 + usize::from(settings.allows_tls_1_2)];

    let listener = |(listener, own): (u8, TlsListener)| {
        let Some(tls) = own.tls else { return Ok(Listener { settings: own, tls: None }) };
        let server = servers.get(usize::from(tls.server));
        let server = server.ok_or_else(|| Refusal::new("a listener has no server certificate"))?;
        let scope = [&[listener], trust_digest.as_ref()].concat();
        let tickets = Arc::new(Tickets { signer: signer.clone(), shared: shared.clone(), scope });
        let config_with = |provider: &Arc<CryptoProvider>| {
            let builder =
                ServerConfig::builder_with_details(provider.clone(), Arc::new(shared.clone()))
                    .with_protocol_versions(versions)
                    .map_err(Refusal::new)?;
            let builder = match tls.needs_certificate {
                true => builder.with_client_cert_verifier(verifier.clone()),
                false => builder.with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(server.clone());
            config.alpn_protocols = vec![b"mqtt".to_vec()];
            config.alpn_protocols.extend(tls.is_http.then(|| b"http/1.1".to_vec()));
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.ticketer = tickets.clone();
            config.send_tls13_tickets = 1;
            config.max_early_data_size = 0;
            config.key_log = Arc::new(shared.clone());
            config.enable_secret_extraction = true;
            Ok::<_, Refusal>(Arc::new(config))
        };
        let tls = Tls {
            config: config_with(&provider)?,
            translating_config: config_with(&translating)?,
            needs_certificate: tls.needs_certificate,
            allows_tls_1_2: settings.allows_tls_1_2,
            has_rsa_key: key_kinds[usize::from(tls.server)] == KeyKind::Rsa,
        };
        Ok(Listener { settings: own, tls: Some(tls) })
    };
    (0..=u8::MAX).zip(listeners).map(listener).collect()
}

/// Of all that the verifier goes by.
fn digest_of_trust(settings: &TlsSettings) -> digest::Digest {
    let mut hash = digest::Context::new(&digest::SHA256);
    settings.client_authorities.iter().for_each(|der| hash.update(der));
    settings.revocations.certificates.iter().for_each(|&id| hash.update(&Mark::from(id).0));
    hash.update(&[settings.exceptions.allows_x509_v1.into()]);
    settings.exceptions.self_signed_clients.iter().for_each(|it| hash.update(&it.0));
    hash.finish()
}

fn server(
    server: u8,
    settings: Server,
    signer: &SharedSigner,
    shared: &SharedNotes,
) -> Result<Arc<SingleCertAndKey>, Refusal> {
    let chain_bytes: usize = settings.certificate_chain.iter().map(Vec::len).sum();
    if !(1..=MAX_CHAIN_BYTES).contains(&chain_bytes) {
        return Err(Refusal(format!(
            "the server's certificates take {chain_bytes} bytes, not 1 to {MAX_CHAIN_BYTES}"
        )));
    }
    let chain = settings.certificate_chain.into_iter().map(Into::into).collect();
    let key = RemoteKey {
        server,
        kind: settings.key_kind,
        signer: signer.clone(),
        shared: shared.clone(),
    };
    Ok(Arc::new(CertifiedKey::new(chain, Arc::new(key)).into()))
}
