//! The keys in force, and for a short time the servers' keys before them.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_control::{Holder, SealKey};
use bulkhead_ipc::services::settings::Attachment;
use bulkhead_ipc::{Delivery, Instant, Refusal, Wiring};
use bulkhead_protocol_net::tls::ODD_REVISION;
use bulkhead_settings::SignerPart;
use zeroize::Zeroizing;

use crate::key::PrivateKey;
use crate::links::Links;

/// By then every handshake that began with the old certificate is over.
const OVERLAP: Duration = Duration::from_secs(30);

pub struct Keyring {
    in_image: &'static [u8],
    seal: Option<SealKey>,
    /// For even and for odd revisions of the settings.
    banks: [Vec<PrivateKey>; 2],
    /// Which is out of date, and when it is emptied.
    retiring: Option<(usize, Instant)>,
    pub links: Links,
}

impl Keyring {
    pub fn new(wiring: &mut Wiring, settings: &SignerPart, now: Instant) -> Result<Self, Refusal> {
        let mut keyring = Self {
            in_image: wiring.blob("server-key").unwrap_or_default(),
            seal: SealKey::from_secret(wiring.blob(Holder::Signer.secret())),
            banks: Default::default(),
            retiring: None,
            links: Links::default(),
        };
        keyring.renew(settings, core::mem::take(&mut wiring.delivery), now)?;
        keyring.retiring = None;
        Ok(keyring)
    }

    pub fn renew(
        &mut self,
        settings: &SignerPart,
        mut delivery: Delivery,
        now: Instant,
    ) -> Result<(), Refusal> {
        let mut sealed = delivery.take(Attachment::Sealed).map(|it| Zeroizing::new(it.concat()));
        let der = match &mut sealed {
            None => self.in_image,
            Some(sealed) => (self.seal.and_then(|seal| seal.open(sealed, &[])))
                .ok_or_else(|| Refusal::new("the server key was sealed by another site"))?,
        };
        let unusable =
            || Refusal::new("the server key is no P-256, P-384, Ed25519 or RSA key in PKCS#8");
        // The old ones make room for the new.
        self.links = Links::default();
        let (keys, links) = bulkhead_link_secrets::split(der).ok_or_else(unusable)?;
        if keys.is_empty() {
            return Err(Refusal::new("the image holds no server key"));
        }
        let bank = delivery.stamp.settings as usize % 2;
        let keys = keys.into_iter().map(PrivateKey::from_pkcs8).collect::<Option<_>>();
        self.banks[bank] = keys.ok_or_else(unusable)?;
        self.links = Links::new(settings, &links);
        self.retiring = Some((1 - bank, now + OVERLAP));
        Ok(())
    }

    pub fn get(&self, server: u8) -> Option<&PrivateKey> {
        self.banks[usize::from(server >= ODD_REVISION)].get(usize::from(server & !ODD_REVISION))
    }

    /// Gives the time at which it must be called again.
    pub fn retire(&mut self, now: Instant) -> Option<Instant> {
        if let Some((bank, _)) = self.retiring.take_if(|(_, at)| *at <= now) {
            self.banks[bank] = Vec::new();
        }
        self.retiring.map(|(_, at)| at)
    }
}
