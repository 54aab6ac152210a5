//! The secrets of bridges and exports, each under the instance that serves its link.

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::Shared;
use bulkhead_link_secrets::LinkSecrets;
use bulkhead_settings::{LinkInstance, SignerLink, SignerPart};
use ring::digest;
use ring::signature::Ed25519KeyPair;

use crate::key::PrivateKey;

pub struct Secrets {
    instance: LinkInstance,
    pub binding: [u8; 32],
    /// As it is sent.
    pub login: Shared,
    /// Of all three. The link knows its login, and the keys cannot be guessed.
    pub digest: u64,
    pub client_key: Option<PrivateKey>,
    pub nkey: Option<Ed25519KeyPair>,
}

impl Secrets {
    /// A link's faulty secret must not stop the signer, and with it the servers.
    fn new(link: &SignerLink, sealed: &[LinkSecrets]) -> Self {
        let name = &link.name;
        let found = sealed.iter().find(|it| it.link == *name && it.binding == link.binding);
        if found.is_none() && link.has_secrets {
            log::warn!(
                "no secrets were sealed for the link {name} as it is set; apply the site again"
            );
        }
        let none = LinkSecrets::default();
        let LinkSecrets { login, client_key, nats_seed, .. } = found.unwrap_or(&none);
        let login = login.encode();

        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(&login);
        client_key.iter().for_each(|der| hash.update(der));
        nats_seed.iter().for_each(|seed| hash.update(seed));
        let digest = *hash.finish().as_ref().first_chunk().expect("a hash is longer");

        let parsed = client_key.as_deref().and_then(PrivateKey::from_pkcs8);
        if client_key.is_some() && parsed.is_none() {
            log::warn!(
                "the key of the link {name} is no P-256, P-384, Ed25519 or RSA key in PKCS#8"
            );
        }
        Self {
            instance: link.instance,
            binding: link.binding,
            login: Rc::new(login),
            digest: u64::from_le_bytes(digest),
            client_key: parsed,
            nkey: nats_seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok()),
        }
    }
}

#[derive(Default)]
pub struct Links(Vec<Secrets>);

impl Links {
    pub fn new(settings: &SignerPart, sealed: &[LinkSecrets]) -> Self {
        Self(settings.links.iter().map(|link| Secrets::new(link, sealed)).collect())
    }

    /// There are none for an instance without a link.
    pub fn of(&self, instance: LinkInstance) -> Option<&Secrets> {
        self.0.iter().find(|secrets| secrets.instance == instance)
    }
}
