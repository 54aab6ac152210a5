//! Turns a link's settings into a configuration of rustls, for one handshake.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use bulkhead_protocol_net::tls_client::{LinkNumber, MAX_CHAIN_BYTES};
use bulkhead_settings::{Host, LinkInstance, LinkKind, Links};
use bulkhead_tls_provider::provider;
use rustls::client::Resumption;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::{Ipv4Addr, Ipv6Addr, ServerName};
use rustls::{ClientConfig, version};

use crate::failure::Failure;
use crate::notes::SharedNotes;
use crate::signer::{Identity, SharedSigner};
use crate::verifier::{SIGNATURES, Verifier};

/// Also gives the name that the server must prove. rustls sends it as SNI unless it is an address.
pub fn build(
    links: &Arc<Links>,
    number: LinkNumber,
    destination: u8,
    signer: &SharedSigner,
    notes: &Arc<SharedNotes>,
) -> Result<(ClientConfig, ServerName<'static>), Failure> {
    let kind = *LinkKind::ALL.get(usize::from(number.kind)).ok_or(Failure::SettingsChanged)?;
    let instance = LinkInstance { kind, number: number.number };
    let link = links.of(instance).ok_or(Failure::SettingsChanged)?;
    let (Some(tls), Some(endpoint)) = (&link.tls, link.endpoints.get(usize::from(destination)))
    else {
        return Err(Failure::SettingsChanged);
    };
    let name = match tls.server_name.as_ref().unwrap_or(&endpoint.destination.host) {
        Host::Address(IpAddr::V4(address)) => Ipv4Addr::from(address.octets()).into(),
        Host::Address(IpAddr::V6(address)) => Ipv6Addr::from(address.segments()).into(),
        Host::Name(name) => {
            ServerName::try_from(name.clone()).map_err(|_| Failure::UnusableName(name.clone()))?
        }
    };
    let chain = tls.client.iter().flat_map(|client| &client.certificate_chain);
    if chain.map(Vec::len).sum::<usize>() > MAX_CHAIN_BYTES {
        return Err(Failure::LongChain);
    }

    let groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let verifier = Verifier { links: links.clone(), instance, notes: notes.clone() };
    let identity = Identity::new(tls.client.as_ref(), number, signer, notes);
    let mut config =
        ClientConfig::builder_with_details(Arc::new(provider(groups, SIGNATURES)), notes.clone())
            .with_protocol_versions(&[&version::TLS13, &version::TLS12])
            .map_err(|_| Failure::Internal)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(identity));
    config.alpn_protocols = tls.alpn.iter().map(|name| name.as_bytes().into()).collect();
    // A link's connection lasts, and each one checks the server's certificate anew.
    config.resumption = Resumption::disabled();
    config.key_log = notes.clone();
    config.enable_secret_extraction = true;
    Ok((config, name))
}
