//! The site that every machine here serves. It is made anew in each process, from a fixed seed.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bulkhead_bundle::{Architecture, Bundle, CD_SECTOR_BYTES, names};
use bulkhead_control::SigningKey;
use bulkhead_greed::{HOG, WALLBOARD, WALLBOARD_ROLE};
use bulkhead_ipc::Peer;
use bulkhead_ipc::services::settings::{FromConfig, Stamp};
use bulkhead_platform::Inventory;
use bulkhead_programs::blueprint::MANIFESTS;
use bulkhead_settings::Settings;
use bulkhead_site::{Findings, NewFile, OffsetDateTime, layout};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig, SupportedProtocolVersion};

use crate::chance::{Dice, stand_in_for_the_system};

/// 2030-01-01, 00:00 UTC.
pub const UNIX_START: Duration = Duration::from_secs(1_893_456_000);
pub const DEVICES: [&str; 3] = ["meter", "lamp", "pump"];
/// A device that connects only when a greedy one has taken all that it can.
pub const NEWCOMER: &str = "newcomer";
pub const USER: &str = "panel";
pub const PASSWORD: &[u8] = b"correct horse";
/// That password with the salt `saltsaltsalt`, as `mosquitto_passwd -H sha512` writes it.
const PASSWORD_FILE: &str = "panel:$6$c2FsdHNhbHRzYWx0$wubETsBLUkdA8YhllItOiVnq5vju3IomjkYfpjX2ElbiG8Z0MqfqXCSOtEODPK1eih3eRPQRJvZ/u5TFhojR6Q==\n";

pub struct Site {
    pub settings: Settings,
    pub files: BTreeMap<String, Vec<u8>>,
    /// The same settings in later generations.
    pub editions: [Vec<u8>; 3],
    blobs: BTreeMap<&'static str, Vec<u8>>,
}

pub static SITE: LazyLock<Site> = LazyLock::new(|| Site::with(""));
pub static EXPORTING_SITE: LazyLock<Site> =
    LazyLock::new(|| Site::with(include_str!("exports.toml")));
pub static BRIDGING_SITE: LazyLock<Site> =
    LazyLock::new(|| Site::with(include_str!("bridge.toml")));

impl Site {
    /// With more settings after those of `site.toml`. The keys are always the same.
    pub fn with(settings: &str) -> Self {
        let before = stand_in_for_the_system(Some(Dice::new("site")));
        let site = Self::new(settings);
        stand_in_for_the_system(before);
        site
    }

    fn new(settings: &str) -> Self {
        let (now, findings) = (OffsetDateTime::UNIX_EPOCH + UNIX_START, &mut Findings::default());
        let entry = |file: NewFile| (file.path, file.contents.into_bytes());
        let made = bulkhead_site::init(&[], 3650, now).expect("a site can be made");
        let mut files = BTreeMap::from_iter(made.into_iter().map(entry));
        files.insert(
            layout::SETTINGS.into(),
            [include_str!("site.toml"), WALLBOARD_ROLE, settings].concat().into(),
        );
        files.insert(layout::PASSWORDS.into(), PASSWORD_FILE.into());
        let names = DEVICES.into_iter().chain([NEWCOMER, HOG, WALLBOARD]).map(String::from);
        let (names, life) = (Vec::from_iter(names), bulkhead_site::Life { now, days: 3650 });
        let issued = bulkhead_site::issue(&files, &names, life, &|_| {}, findings);
        files.extend(issued.into_iter().flatten().map(entry));
        let site = bulkhead_site::check(&files, now, findings);
        let site = site.unwrap_or_else(|| panic!("{:?}", Vec::from_iter(findings.iter())));
        // Manifests name them without their kind.
        let own = site.entries().into_iter().map(|(name, content)| {
            (name.leak().split_once('/').expect("it is a blob or a secret").1, content)
        });
        let editions = [1, 2, 3].map(|generation| site.edition(generation).expect("it has a seal"));
        let blobs = [(names::SYSTEM, image(&site.blob)), (names::INVENTORY, inventory())];
        Self {
            settings: site.settings,
            files,
            editions,
            blobs: blobs.into_iter().chain(own).collect(),
        }
    }

    pub fn blob(&self, name: &str) -> &[u8] {
        &self.blobs[name]
    }

    pub fn has_blob(&self, name: &str) -> bool {
        self.blobs.contains_key(name)
    }

    /// What `config` would send that instance.
    pub fn part_for(&self, Peer { name, program, .. }: &Peer) -> Vec<u8> {
        let manifest = MANIFESTS.iter().find(|it| it.name == *program).expect("it is a component");
        let bytes = match &manifest.settings {
            Some(part) => self.settings.part_for(part, name).expect("its manifest names a part"),
            None => Vec::new(),
        };
        let part = FromConfig::Part { stamp: Stamp::default(), bytes };
        postcard::to_allocvec(&part).expect("settings are plain data")
    }

    pub fn control_key(&self) -> SigningKey {
        let seed = bulkhead_site::signing_key(&self.files, layout::CONTROL_KEY);
        SigningKey::from_seed(&seed.expect("the site has one"))
    }

    pub fn answer_key(&self) -> SigningKey {
        SigningKey::from_seed(self.blob("answer-key").try_into().expect("it is a seed"))
    }

    pub fn certificate(&self, path: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(&self.files[path]).expect("the site has made it")
    }

    /// For a client with that certificate, or with none.
    pub fn tls(
        &self,
        identity: Option<&str>,
        version: &'static SupportedProtocolVersion,
        dice: &mut Dice,
    ) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut authorities = RootCertStore::empty();
        authorities.add(self.certificate(layout::CA_CERTIFICATE))?;
        #[allow(deprecated, reason = "ring is the provider that the project builds")]
        let mut provider = rustls::crypto::ring::default_provider();
        let first = dice.below(provider.cipher_suites.len());
        provider.cipher_suites.rotate_left(first);
        // P-384, which comes first otherwise, takes many times as long.
        if !dice.one_in(256) {
            provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
        }
        let builder = ClientConfig::builder_with_details(provider.into(), Arc::new(StoppedClock))
            .with_protocol_versions(&[version])?
            .with_root_certificates(authorities);
        let Some(identity) = identity else { return Ok(builder.with_no_client_auth().into()) };
        let key = PrivateKeyDer::from_pem_slice(&self.files[&layout::client_key(identity)]);
        let chain = vec![self.certificate(&layout::client_certificate(identity))];
        // ring draws a part of each signature's nonce when it loads the key.
        let before = stand_in_for_the_system(Some(Dice::new(identity)));
        let settings = builder.with_client_auth_cert(chain, key.expect("the site has made it"));
        stand_in_for_the_system(before);
        Ok(settings?.into())
    }

    /// For a link's server. It shows that certificate of the site, with that key.
    pub fn tls_server(
        &self,
        [certificate, key]: [String; 2],
        version: &'static SupportedProtocolVersion,
        needs_certificate: bool,
    ) -> ServerConfig {
        #[allow(deprecated, reason = "ring is the provider that the project builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_details(provider.clone(), Arc::new(StoppedClock));
        let builder = builder.with_protocol_versions(&[version]).expect("ring has both");
        let builder = if needs_certificate {
            let mut authorities = RootCertStore::empty();
            authorities.add(self.certificate(layout::CA_CERTIFICATE)).expect("it is an authority");
            let verifier =
                WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
            builder.with_client_cert_verifier(verifier.build().expect("it has an authority"))
        } else {
            builder.with_no_client_auth()
        };
        let key = PrivateKeyDer::from_pem_slice(&self.files[&key]);
        let chain = vec![self.certificate(&certificate)];
        // ring draws a part of each signature's nonce when it loads the key.
        let before = stand_in_for_the_system(Some(Dice::new("server")));
        let settings = builder.with_single_cert(chain, key.expect("the site has made it"));
        stand_in_for_the_system(before);
        settings.expect("the key is the certificate's")
    }
}

#[derive(Debug)]
struct StoppedClock;

impl TimeProvider for StoppedClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(UNIX_START))
    }
}

/// As much of an image as the installer needs.
fn image(settings: &[u8]) -> Vec<u8> {
    let (name, filler) = (names::blob("settings"), [7; 2 * CD_SECTOR_BYTES]);
    let loaders = Architecture::ALL.map(names::uefi_loader);
    let parts = loaders.into_iter().chain([names::BIOS_LOADER, names::SYSTEM_PARTITION]);
    let entries = parts.map(|part| (part, &filler[..])).chain([(&*name, settings)]);
    Bundle { entries: entries.collect() }.to_bytes()
}

fn inventory() -> Vec<u8> {
    let inventory = Inventory {
        architecture: "x86_64".into(),
        firmware: "none".into(),
        cpu_model: "simulated".into(),
        cpus: 2,
        memory_bytes: 128 << 20,
        counter_hz: 1000,
        devices: Vec::new(),
    };
    inventory.to_bytes()
}
