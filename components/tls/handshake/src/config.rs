//! Turns the settings into rustls's configuration.

use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};

use bulkhead_ipc::Refusal;
use bulkhead_settings::TlsSettings;
use rustls::crypto::CryptoProvider;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, version};

use crate::notes::Desk;
use crate::provider::provider;
use crate::signer::{RemoteKey, SharedSigner};
use crate::tickets::Tickets;
use crate::verifier::Verifier;

/// Every full handshake carries the server's chain.
const MAX_CHAIN_BYTES: usize = 32 * 1024;

/// Authorities whose names are longer than this together are not named to clients.
const MAX_AUTHORITY_NAMES_BYTES: usize = 4 * 1024;

pub fn build(
    settings: TlsSettings,
    signer: &SharedSigner,
    desk: &Desk,
) -> Result<ServerConfig, Refusal> {
    let chain_bytes: usize = settings.certificate_chain.iter().map(Vec::len).sum();
    if !(1..=MAX_CHAIN_BYTES).contains(&chain_bytes) {
        return Err(Refusal(format!(
            "the server's certificates take {chain_bytes} bytes, not 1 to {MAX_CHAIN_BYTES}"
        )));
    }
    let chain = settings.certificate_chain.into_iter().map(Into::into).collect();
    let key = RemoteKey { kind: settings.key_kind, signer: signer.clone(), desk: desk.clone() };
    let certified = SingleCertAndKey::from(CertifiedKey::new(chain, Arc::new(key)));

    let provider = Arc::new(provider());
    let verifier = verifier(settings.client_authorities, &provider, desk)?;
    let mut config = ServerConfig::builder_with_details(provider, Arc::new(desk.clone()))
        .with_protocol_versions(&[&version::TLS13])
        .map_err(Refusal::new)?
        .with_client_cert_verifier(Arc::new(verifier))
        .with_cert_resolver(Arc::new(certified));
    config.alpn_protocols = vec![b"mqtt".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Arc::new(Tickets { signer: signer.clone(), desk: desk.clone() });
    config.send_tls13_tickets = 1;
    config.max_early_data_size = 0;
    config.key_log = Arc::new(desk.clone());
    config.enable_secret_extraction = true;
    Ok(config)
}

fn verifier(
    authorities: Vec<Vec<u8>>,
    provider: &Arc<CryptoProvider>,
    desk: &Desk,
) -> Result<Verifier, Refusal> {
    let mut roots = RootCertStore::empty();
    for (number, authority) in (1..).zip(authorities) {
        (roots.add(authority.into()))
            .map_err(|error| Refusal(format!("client authority {number}: {error}")))?;
    }
    let names_bytes: usize = roots.roots.iter().map(|root| root.subject.len()).sum();
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    if names_bytes > MAX_AUTHORITY_NAMES_BYTES {
        builder = builder.clear_root_hint_subjects();
    }
    let webpki =
        builder.build().map_err(|error| Refusal(format!("client authorities: {error}")))?;
    Ok(Verifier { webpki, desk: desk.clone() })
}
