//! Completes the bridges and exports with the files that they name.

mod authorities;
mod logins;

use bulkhead_link_secrets::{LinkSecrets, MAX_SECRETS_BYTES, join};
use bulkhead_protocol_net::tls_client::MAX_CHAIN_BYTES;
use bulkhead_settings::{
    ClientCertificate, Link, LinkProtocol, Links, MAX_CHAIN_CERTIFICATES, TrustAnchor,
};
use time::OffsetDateTime;

use crate::certificate_files::read_certificates;
use crate::config::{LinkConfig, NamedFile};
use crate::pki::{Certificate, PrivateKey, trust};
use crate::{Files, Finding, Findings, layout};
pub(crate) use authorities::{public_authorities, subject_of};

#[derive(Default)]
pub(crate) struct SiteLinks {
    pub links: Links,
    /// For the signer.
    pub secrets: Vec<LinkSecrets>,
    /// Those whose keys are among the secrets.
    pub certificates: Vec<Certificate>,
}

struct Client {
    /// Its own certificate comes first.
    chain: Vec<Certificate>,
    public: ClientCertificate,
    key: Vec<u8>,
}

/// `site_mark` is a few characters that no other site has.
pub(crate) fn read(
    files: &dyn Files,
    configs: Vec<LinkConfig>,
    site_mark: &str,
    now: OffsetDateTime,
    findings: &mut Findings,
) -> SiteLinks {
    let mut all = SiteLinks::default();
    for LinkConfig { mut link, line, authorities, certificate_and_key, login } in configs {
        let client = certificate_and_key.and_then(|it| read_client(files, &it, now, findings));
        if let Some(tls) = &mut link.tls {
            tls.authorities = all.share(authorities::read(files, &authorities, now, findings));
            tls.client = client.as_ref().map(|client| client.public.clone());
        }
        if let LinkProtocol::Bridge(bridge) = &mut link.protocol
            && bridge.client_id.is_empty()
        {
            // A broker that knows its clients by their certificates often demands this.
            let identity = client.as_ref().and_then(|client| client.chain[0].identity());
            bridge.client_id = identity.unwrap_or_else(|| format!("{}-{site_mark}", link.name));
        }
        findings.note(all.check_client_id(&link).map_err(|fault| fault.on_line(Some(line))));
        let login = logins::read(files, &link, &login, findings);
        let (login, nats_seed) = findings.note(login).unwrap_or_default();
        all.certificates.extend(client.as_ref().map(|client| client.chain[0].clone()));
        if link.has_secrets() {
            all.secrets.push(LinkSecrets {
                link: link.name.clone(),
                binding: all.links.binding(&link),
                login,
                client_key: client.map(|client| client.key),
                nats_seed,
            });
        }
        all.links.all.push(link);
    }
    if join(&[], &all.secrets).len() > MAX_SECRETS_BYTES {
        let why =
            format!("the links' logins and keys take more than {MAX_SECRETS_BYTES} bytes together");
        findings.push(Finding::error(layout::SETTINGS, why));
    }
    all
}

impl SiteLinks {
    /// Gives the index of the set.
    fn share(&mut self, set: Vec<TrustAnchor>) -> u8 {
        let sets = &mut self.links.authorities;
        let known = sets.iter().position(|other| *other == set);
        known.unwrap_or_else(|| {
            sets.push(set);
            sets.len() - 1
        }) as u8
    }

    /// A broker closes a connection when another comes with its client id.
    fn check_client_id(&self, link: &Link) -> Result<(), Finding> {
        let client_id = |link: &Link| match &link.protocol {
            LinkProtocol::Bridge(bridge) => Some(bridge.client_id.clone()),
            LinkProtocol::Nats(_) | LinkProtocol::Http(_) => None,
        };
        let Some(own) = client_id(link) else { return Ok(()) };
        let is_rival = |other: &&Link| {
            client_id(other).as_ref() == Some(&own)
                && other.endpoints.iter().any(|endpoint| link.endpoints.contains(endpoint))
        };
        let Some(rival) = self.links.all.iter().find(is_rival) else { return Ok(()) };
        let message = format!(
            "bridge: {:?} and {:?} both have the client id {own:?} at the same broker, and would \
             cut each other off; give one another client_id, or join them",
            rival.name, link.name
        );
        Err(Finding::error(layout::SETTINGS, message))
    }
}

fn read_client(
    files: &dyn Files,
    (certificate, key): &(NamedFile, NamedFile),
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Option<Client> {
    let chain = read_certificates(files, Some(certificate), findings);
    let keys = findings.note(key.read(files).and_then(|it| PrivateKey::read_all(&key.path, &it)));
    let mut chain = chain?;
    let (own, key) = findings.note(Certificate::find_for_keys(&key.path, &keys?, &chain))?;
    chain[..=own].rotate_right(1);
    trust::check_count(&chain, MAX_CHAIN_CERTIFICATES, findings);
    trust::check_dates(&chain[0], now, findings);
    if !chain[0].may_log_in() {
        findings.push(chain[0].warning("lacks the clientAuth usage, so most servers refuse it"));
    }
    let certificate_chain = Vec::from_iter(chain.iter().map(|it| it.der().to_vec()));
    if certificate_chain.iter().map(Vec::len).sum::<usize>() > MAX_CHAIN_BYTES {
        let why =
            format!("holds more than {MAX_CHAIN_BYTES} bytes of certificates; leave out the root");
        findings.push(Finding::error(&certificate.path, why));
    }
    let key_kind = findings.note(chain[0].public_key())?.kind;
    Some(Client { chain, public: ClientCertificate { certificate_chain, key_kind }, key })
}
